from dataclasses import replace

import pytest


def assert_same_outputs(ours, theirs):
    """In every field. Two loads of one model can round a confidence differently."""
    assert ours == [replace(each, confidence=pytest.approx(each.confidence, abs=1e-5)) for each in theirs]

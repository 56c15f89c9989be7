"""OpenMP itself says what it was told."""

import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP on Linux alone")


@pytest.mark.parametrize(
    ("given", "spins"), [({}, 1000), ({"GOMP_SPINCOUNT": "77"}, 77), ({"OMP_WAIT_POLICY": "passive"}, 0)]
)
def test_threads_spin_briefly_unless_the_user_chose(given, spins):
    others = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command, environment = [sys.executable, "-c", "import penskill, torch"], others | {"OMP_DISPLAY_ENV": "verbose"}
    shown = subprocess.run(command, env=environment | given, capture_output=True, text=True, check=True).stderr
    assert re.search(r"GOMP_SPINCOUNT = '(\d+)'", shown)[1] == str(spins)

"""Learn a writing skill from a few examples, and write with it."""

import os
import sys

from penskill.version import __version__ as __version__

# Scoring and `--help` should not wait for torch.
lazy from penskill.decoding.output import Output
lazy from penskill.errors import PenskillError
lazy from penskill.skills.skill import Skill
lazy from penskill.text.examples import read_examples
lazy from penskill.text.metrics import score
lazy from penskill.text.rows import Example, Input
lazy from penskill.writer import Writer, load

__all__ = ["Example", "Input", "Output", "PenskillError", "Skill", "Writer", "load", "read_examples", "score"]

# On Linux, torch's threads spin for milliseconds while they wait for each other. Beside one busy process, that can make
# a job tens of times as slow. OpenMP reads this limit once, when torch is imported.
if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

"""The help text of the commands."""

import re
import subprocess
import sys

import pytest

from uwsep.analysis.confidence import DEFAULT_MIN_CONFIDENCE

HELP_SCRIPT = """
import atexit, sys
from uwsep.cli.main import main
atexit.register(lambda: print(sorted({"numpy", "torch"} & sys.modules.keys()), file=sys.stderr))
main()
"""


@pytest.mark.parametrize("command", ["separate", "report"])
def test_help_shows_default_min_confidence_without_loading_numpy_or_torch(command):
    process = subprocess.run(
        [sys.executable, "-c", HELP_SCRIPT, command, "--help"],
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    default_match = re.search(r"--min-confidence .*?\[default:\s+([\d.]+)\]", process.stdout, re.S)
    assert float(default_match[1]) == DEFAULT_MIN_CONFIDENCE
    assert process.stderr.strip() == "[]"

"""A short run of tests/soak, with every kind of request and of upheaval."""

import subprocess
import sys
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[1] / "soak" / "run.py"


def test_every_request_gets_its_answer_or_an_error_that_is_due_and_nothing_is_left(tenon):
    options = ["--seconds=8", "--clients=30", "--idle=100", "--wave=0.5", "--rounds=1"]
    result = subprocess.run(
        [sys.executable, PROGRAM, tenon, *options], capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "the same as alone" in result.stdout

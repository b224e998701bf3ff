"""Runs the programs that tests need besides `ingot`."""

import subprocess
from pathlib import Path


def output_of(*command: object, cwd: Path | None = None, stdin: str | None = None) -> str:
    """What a command prints. If it fails, so does the test, with all that it said."""
    words = list(map(str, command))
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout

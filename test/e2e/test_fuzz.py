"""Replays each fuzzer's corpus under ASan and UBSan. See docs/fuzzing.md."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CORPORA = ROOT / "test" / "fuzz" / "corpus"
PROGRAMS = ROOT / "build" / "bin" / "fuzz"


@pytest.mark.skipif(not PROGRAMS.exists(), reason="built without libFuzzer")
@pytest.mark.parametrize("name", sorted(corpus.name for corpus in CORPORA.iterdir()))
def test_corpus(name, tmp_path):
    inputs = sorted((CORPORA / name).iterdir())
    command = [PROGRAMS / name, "-timeout=60", "-malloc_limit_mb=1024", *inputs]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("\nExecuted ") == len(inputs)

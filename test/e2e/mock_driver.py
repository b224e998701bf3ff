"""Runs commands against the mock CUDA driver of test/mock."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from bench.toolchain import compiler_path


def run_on_mock(
    *command: object, status: int = 0, **variables: object
) -> subprocess.CompletedProcess[str]:
    """Fails unless the command exits with `status` and the mock saw no broken rule or leak."""
    mock = compiler_path().parents[1] / "test" / "mock"
    if not (mock / "libcuda.so.1").exists():
        pytest.skip("the mock driver is not built")
    environment = os.environ | {
        k: str(v) for k, v in {"LD_LIBRARY_PATH": mock, **variables}.items()
    }
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
    assert done.returncode == status and "mock driver" not in done.stderr, done.stderr
    return done


def launches(library: Path, inputs: dict[str, np.ndarray], **variables: object) -> list[str]:
    """The trace of one run, without the addresses, which differ between processes."""
    with tempfile.TemporaryDirectory() as folder:
        given, trace, output = (
            Path(folder) / name for name in ("in.npz", "trace", "out.safetensors")
        )
        np.savez(given, allow_pickle=False, **inputs)
        command = compiler_path(), "run", library, "--input", given, "--output", output
        run_on_mock(*command, status=0, INGOT_MOCK_TRACE=trace, **variables)
        return re.sub(r"0x[0-9a-f]+", "@", trace.read_text()).splitlines()

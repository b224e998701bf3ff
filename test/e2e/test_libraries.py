"""What a compiled library depends on, and that its bytes depend only on what went into it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import run_ingot

ARCHIVE = Path(__file__).parents[2] / "examples" / "transformer" / "transformer.pt2"

pytestmark = pytest.mark.parametrize("target", ["cpu", "sm_90a"])


def test_needs_only_libc_and_libm(check):
    library = check.compile(ARCHIVE).library
    listing = subprocess.run(["ldd", library], capture_output=True, text=True, check=True).stdout
    needed = set(re.findall(r"([\w+.-]+)\.so", listing))
    assert needed <= {"libc", "libm", "ld-linux-x86-64", "linux-vdso"}


def test_is_byte_identical_at_any_parallelism_and_from_any_folder(target, tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE", "0")
    first, second = tmp_path / "first", tmp_path / "the second" / "one"
    for folder in first, second:
        folder.mkdir(parents=True)
    run_ingot("compile", ARCHIVE, "-o", first / "libm1.so", "--target", target, "-j", 1)
    shutil.copy(ARCHIVE, second)
    run_ingot("compile", ARCHIVE.name, "-o", "libm1.so", "--target", target, "-j", 4, cwd=second)
    for name in "libm1.so", "m1.h":
        identical = (first / name).read_bytes() == (second / name).read_bytes()
        assert identical, f"{name} differs"

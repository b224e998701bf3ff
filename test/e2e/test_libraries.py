"""What a compiled library depends on, what decides its bytes, and the sizes that it refuses."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch.export import Dim

import ingot
from harness import run_ingot

ARCHIVE = Path(__file__).parents[2] / "examples" / "transformer" / "transformer.pt2"

each_target = pytest.mark.parametrize("target", ["cpu", "sm_90a"])


@each_target
def test_needs_only_libc_and_libm(check):
    library = check.compile(ARCHIVE).library
    listing = subprocess.run(["ldd", library], capture_output=True, text=True, check=True).stdout
    needed = set(re.findall(r"([\w+.-]+)\.so", listing))
    assert needed <= {"libc", "libm", "ld-linux-x86-64", "linux-vdso"}


@each_target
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


@pytest.mark.parametrize("target", ["cpu"])
@pytest.mark.parametrize(
    "function", [lambda x: (x @ x.T).softmax(-1).sum(), lambda x: (x @ x.T).flatten()[:, None].T]
)
def test_sizes_whose_product_wraps_around_are_refused(check, function):
    compiled = check(function, torch.randn(3, 4), dynamic_shapes=({0: Dim.AUTO, 1: Dim("k")},))
    with pytest.raises(ingot.InputError, match="past 63 bits"):
        check.load(compiled)(torch.empty(2**32, 0))

"""A lazy library on the mock driver, when memory, the disk or the process itself gives out."""

import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from torch.export import Dim

import ingot
from bench.toolchain import compiler_path
from harness import Checker
from mock_driver import run_on_mock
from test_custom_ops import EXAMPLE, example_model
from test_runtime import Workshop

NO_NVRTC = "/absent/libnvrtc.so.13"

SCRIPT = """
import ctypes, resource, signal, sys
import ingot, numpy as np

library, action, room = sys.argv[1:]
x = np.ones((8, 4), np.float32)
if action in ("is killed", "has no room"):
    # A write at the limit raises this signal, or else fails as on a full disk.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if action == "is killed" else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), int(room)))

stack = resource.getrlimit(resource.RLIMIT_STACK)
with ingot.load(library) as model:
    model(x)
assert resource.getrlimit(resource.RLIMIT_STACK) == stack

if action == "fails while tuning":
    driver = ctypes.CDLL("libcuda.so.1")
    fail_after = driver.mockFailAfter
    fail_after.argtypes, fail_after.restype = [ctypes.c_long], ctypes.c_long
    allowed, left, failures = 0, -1, 0
    while left < 0:
        with ingot.load(library) as model:
            fail_after(allowed)
            try:
                model(x)
            except ingot.IngotError as error:
                assert "out of memory" in str(error) or "cannot allocate" in str(error), error
                failures += 1
            left = fail_after(-1)
            model(x)
        assert driver.mockLiveObjects() == 0
        driver.mockTakeTrace()
        # The later rounds of a contest repeat the calls of the first.
        allowed += 1 + allowed // 100 * 23
    assert failures > 100
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Has a product to tune, state, and a custom operator, whose graphs are made by capture."""
    check, model = Checker("sm_90a", tmp_path_factory.mktemp("lazy")), example_model()()
    archive = check.export(model, torch.ones(8, 4), dynamic_shapes=({0: Dim("rows", max=64)},))
    flags = "--kernels", "lazy", "--custom-ops", str(EXAMPLE / "ops.json")
    library = check.compile(archive, *flags).library
    save_file(model.state_dict(), library.with_name("weights.safetensors"))
    return library


def perform(library: Path, action: str, cache: Path, room: int = 0, **variables: object) -> None:
    status = -signal.SIGXFSZ if action == "is killed" else 0
    variables |= {"INGOT_CACHE": cache, "PYTHONPATH": Path(ingot.__file__).parents[1]}
    command = sys.executable, "-B", "-c", SCRIPT, library, action, room
    run_on_mock(*command, status=status, **variables)


def files(cache: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (cache / "lazy").iterdir()}


@pytest.fixture(scope="module")
def cache(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    perform(library, "runs", folder)
    return folder


@pytest.mark.parametrize("action", ["is killed", "has no room"])
def test_the_cache_holds_whole_files_or_none(library, cache, tmp_path, action):
    whole, copy = files(cache), shutil.copytree(cache, tmp_path / "cache")
    cubin = min((name for name in whole if len(whole[name]) > 1000), key=lambda n: len(whole[n]))
    (copy / "lazy" / cubin).unlink()
    # There is room for all but the checksum.
    perform(library, action, copy, room=len(whole[cubin]) - 16, INGOT_RETUNE=1)
    left = files(copy)
    if action == "is killed":
        (temporary,) = left.keys() - whole.keys()
        del left[temporary]
    assert left == {name: whole[name] for name in whole if name != cubin}
    perform(library, "runs", copy, INGOT_RETUNE=1)
    assert whole.items() <= files(copy).items()


def test_any_call_of_the_driver_may_fail_while_tuning(library, cache):
    perform(library, "fails while tuning", cache, INGOT_RETUNE=1, INGOT_NVRTC=NO_NVRTC)


def test_any_allocation_may_fail(library, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = Workshop(tmp_path).program("failures", None)
    copy = shutil.copytree(cache, tmp_path / "cache")
    run_on_mock(client, library, library.with_name("weights.safetensors"), INGOT_CACHE=copy)


def test_another_library_is_not_taken_for_nvrtc(library):
    command = compiler_path(), "bench", library, "--shape", "x=8x4"
    done = run_on_mock(*command, status=4, INGOT_CACHE=0, INGOT_NVRTC="libm.so.6")
    assert "libm.so.6 is not NVRTC 13" in done.stderr

"""Lazy libraries, tuning files and several targets, against the mock driver and its clock."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from bench.toolchain import compiler_path
from harness import Checker, run_ingot
from mock_driver import launches, run_on_mock

INPUTS = {"x": np.zeros((200, 64), np.float32)}
NO_NVRTC = "/absent/libnvrtc.so.13"


class Model(torch.nn.Module):
    """One problem to tune, a loop, a folded weight and state."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(96, 64))
        self.calls = torch.nn.Buffer(torch.zeros(()))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        return x @ self.weight.exp().T


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    return Checker("sm_90a", tmp_path_factory.mktemp("tuning"))


@pytest.fixture(scope="module")
def archive(check):
    return check.export(Model(), torch.zeros(200, 64))


@pytest.fixture(scope="module")
def lazy(check, archive):
    with pytest.MonkeyPatch.context() as patched:
        patched.setenv("INGOT_NVRTC", NO_NVRTC)
        return check.compile(archive, "--kernels", "lazy")


@pytest.fixture(scope="module")
def gemm(lazy):
    return next(kernel for kernel in lazy.inspect()["kernels"] if "problem" in kernel)


@pytest.fixture(scope="module")
def cache(lazy, tmp_path_factory):
    """Filled by one first call."""
    folder = tmp_path_factory.mktemp("cache") / "not yet there"
    assert len(launches(lazy.library, INPUTS, INGOT_CACHE=folder)) > 20
    return folder


def tuning_file(path, gemm, schedule, **more):
    choice = {"target": "sm_90a", "problem": gemm["problem"], "schedule": schedule, **more}
    path.write_text(json.dumps({"format": 1, "choices": [choice]}))
    return path


def test_a_later_process_needs_neither_trials_nor_nvrtc(lazy, cache):
    trace = launches(lazy.library, INPUTS, INGOT_CACHE=cache, INGOT_NVRTC=NO_NVRTC)
    assert len(trace) == len(lazy.inspect()["kernels"])


def test_a_first_call_without_nvrtc_says_so(lazy):
    command = compiler_path(), "bench", lazy.library
    done = run_on_mock(*command, status=4, INGOT_CACHE=0, INGOT_NVRTC=NO_NVRTC)
    assert "needs NVRTC 13" in done.stderr


def test_racing_processes_repair_a_damaged_cache(lazy, cache, tmp_path):
    expected = launches(lazy.library, INPUTS, INGOT_CACHE=cache)
    copy = shutil.copytree(cache, tmp_path / "cache")
    verdict, loop, *_ = sorted((copy / "lazy").iterdir(), key=lambda path: path.stat().st_size)
    verdict.write_bytes(b"\x7f" + verdict.read_bytes()[1:])
    loop.write_bytes(loop.read_bytes()[:100])
    with ThreadPoolExecutor(3) as pool:
        traces = pool.map(lambda _: launches(lazy.library, INPUTS, INGOT_CACHE=copy), range(3))
    assert all(trace[-len(expected) :] == expected for trace in traces)
    assert launches(lazy.library, INPUTS, INGOT_CACHE=copy, INGOT_NVRTC=NO_NVRTC) == expected


def test_tune_writes_what_compile_replays(check, archive, lazy, gemm, cache, tmp_path):
    file = tmp_path / "tuning.json"
    run_on_mock(compiler_path(), "tune", archive, "-o", file, INGOT_CACHE=cache)
    (choice,) = json.loads(file.read_text())["choices"]
    assert (choice["problem"], choice["untuned"]) == (gemm["problem"], gemm["schedules"][0])
    assert (choice["saved_us"] > 0) == (choice["schedule"] != choice["untuned"])

    first, second = (check.compile(archive, "--tuning", file).library for _ in range(2))
    assert first.read_bytes() == second.read_bytes()
    assert b"nvrtcCompileProgram" not in first.read_bytes()
    assert launches(first, INPUTS) == launches(lazy.library, INPUTS, INGOT_CACHE=cache)


def test_a_file_fixes_a_choice_for_compile_and_for_tune(check, archive, gemm, cache, tmp_path):
    last = gemm["schedules"][-1]
    file = tuning_file(tmp_path / "tuning.json", gemm, last)
    file.write_text(file.read_text() + "\r\n", encoding="utf-16")
    kernels = check.compile(archive, "--kernels", "lazy", "--tuning", file).inspect()["kernels"]
    assert [kernel["schedules"] for kernel in kernels if "problem" in kernel] == [[last]]
    done = run_on_mock(compiler_path(), "tune", archive, "--tuning", file, INGOT_CACHE=cache)
    assert [choice["schedule"] for choice in json.loads(done.stdout)["choices"]] == [last]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON"),
        ("[" * 100_000, "nests over"),
        ("[]", "not a JSON object"),
        ("{}", 'lacks "format"'),
        ('{"format": 2}', "has format 2"),
        ('{"format": 1, "choices": [3]}', "choice 0 lacks"),
    ],
    ids=range(6),
)
def test_a_bad_tuning_file_is_named(archive, tmp_path, text, cause):
    (tmp_path / "bad.json").write_text(text)
    options = "--target", "sm_90a", "--emit", "plan", "--tuning", tmp_path / "bad.json"
    assert cause in run_ingot("compile", archive, *options, status=2).stderr


def test_a_stale_tuning_file_is_noticed(archive, gemm, tmp_path):
    command = "compile", archive, "--target", "sm_90a", "--emit", "plan", "--tuning"
    file = tuning_file(tmp_path / "tuning.json", gemm, "retired")
    assert "no such candidate" in run_ingot(*command, file, status=2).stderr
    tuning_file(file, {"problem": "another model's"}, "any")
    assert "has no schedule for 1 of the 1 problems" in run_ingot(*command, file).stderr


def test_a_measured_file_outlives_its_release(archive, gemm, cache, tmp_path):
    file, library = tmp_path / "tuning.json", tmp_path / "libm.so"

    def schedules(*choices):
        rows = [{"target": "sm_90a", "problem": p, "schedule": s, "untuned": s} for p, s in choices]
        file.write_text(json.dumps({"format": 1, "choices": rows}))
        options = "--target", "sm_90a", "--kernels", "lazy", "--tuning", file
        run_ingot("compile", archive, "-o", library, *options)
        kernels = json.loads(run_ingot("inspect", library, "--json").stdout)["kernels"]
        return next(kernel["schedules"] for kernel in kernels if "problem" in kernel)

    def drifted(by):
        pattern = r"(epilogue=\d+/\d+/)(\d+)"
        return re.sub(pattern, lambda found: f"{found[1]}{int(found[2]) + by}", gemm["problem"])

    near, far = gemm["schedules"][-2:]
    assert schedules((drifted(9), near), (drifted(10), far)) == [near]
    assert schedules((drifted(1), near), (drifted(0), far)) == [far]
    assert schedules((drifted(1).replace("epilogue=", "epilogue=1"), near)) == gemm["schedules"]
    assert schedules((drifted(0), "retired")) == gemm["schedules"]
    done = run_on_mock(compiler_path(), "tune", archive, "--tuning", file, INGOT_CACHE=cache)
    (choice,) = json.loads(done.stdout)["choices"]
    assert choice["schedule"] in gemm["schedules"]


def test_each_gpu_takes_its_own_target_and_they_share_weights(check, archive, tmp_path):
    both, alone = tmp_path / "libboth.so", tmp_path / "libalone.so"
    run_ingot("compile", archive, "-o", both, "--target", "9.0,sm_80")
    facts = json.loads(run_ingot("inspect", both, "--json").stdout)
    assert (facts["target"], facts["weight_bytes"]) == ("sm_80,sm_90a", 96 * 64 * 4)
    for arch, target in (86, "sm_80"), (90, "sm_90a"):
        run_ingot("compile", archive, "-o", alone, "--target", target)
        expected = launches(alone, INPUTS, INGOT_MOCK_ARCH=arch)
        assert launches(both, INPUTS, INGOT_MOCK_ARCH=arch) == expected
    done = run_on_mock(compiler_path(), "bench", both, status=4, INGOT_MOCK_ARCH=120)
    assert "compiled for sm_80,sm_90a, but GPU 0 (Mock GPU) is sm_120" in done.stderr


@pytest.mark.parametrize("flags", [("cpu,sm_80",), ("cpu", "--kernels", "lazy")])
def test_the_cpu_is_neither_mixed_nor_tuned(archive, tmp_path, flags):
    run_ingot("compile", archive, "-o", tmp_path / "libm.so", "--target", *flags, status=2)

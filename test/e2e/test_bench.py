"""tools/bench, on tiny cases."""

import json
import os
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest

from bench import jobs, timing
from bench.toolchain import ROOT


@pytest.fixture
def bench(check, tmp_path):
    def run(*arguments, status=0):
        check.require_device()
        output = tmp_path / "results.json"
        options = ["--tiny", "--rounds=2", "--target", check.target, "--cache", tmp_path]
        command = [sys.executable, ROOT / "tools" / "bench", *arguments, *options, "-o", output]
        assert subprocess.run(command).returncode == status
        return json.loads(output.read_text())

    return run


@pytest.mark.parametrize(
    ("mode", "case"), [("suite", "llama_decode"), ("attention", "32x12x12x512x64-padding")]
)
def test_checks_and_times_a_case(bench, mode, case):
    (row,) = bench(mode, case, "--peers=eager", "--profile")["cases"]
    assert row["right"]
    assert row["speedup"] == row["ms"][row["best_peer"]] / row["ms"]["ingot"]
    assert len(row["samples_ms"]["ingot"]) == 2
    assert row["live_peak_bytes"] <= row["workspace_bytes"] <= 1.15 * row["live_peak_bytes"]


def test_a_quantized_case_meets_the_unquantized_library(bench):
    (row,) = bench("suite", "llama_decode-int4", "--from-c")["cases"]
    assert row["right"]
    assert row["best_peer"] == "unquantized"
    assert row["from_c"].keys() == {"median_ms", "host_ms", "load_ms"}


def test_checks_and_times_training(bench):
    (row,) = bench("train", "gpt2", "--peers=eager", "--dtype=float32")["cases"]
    assert row["right"]
    assert row["peers"]["eager"]["right"]
    assert len(row["samples_ms"]["ingot"]) == 2


def test_a_failing_case_does_not_stop_the_others(bench):
    results = bench("gemm", "nonsense", "8192x768x3072-kn", status=1)
    bad, good = results["cases"]
    assert "MxNxK" in bad["error"]
    assert results["geomean_speedup"] == pytest.approx(good["speedup"])


def test_the_chart_shows_only_right_cases_with_a_peer(tmp_path):
    row = {"right": True, "best_peer": "eager", "ms": {"eager": 3.0, "ingot": 2.0}, "speedup": 1.5}
    cases = [row | {"name": "a<b"}, row | {"name": "wrong", "right": False}]
    cases.append(row | {"name": "dynamic", "best_peer": "static"})
    file = tmp_path / "suite.json"
    file.write_text(json.dumps({"machine": {"cpu": "any"}, "cases": cases}))
    svg = subprocess.check_output([sys.executable, ROOT / "tools/bench/chart.py", file])
    words = set(ElementTree.fromstring(svg).itertext())
    assert {"a<b", "1.50x", "3.00", "2.00"} <= words
    assert not {"wrong", "dynamic"} & words


def test_overlapping_kernels_are_charged_once():
    spans = [("a", 0, 10), ("b", 2, 14), ("a", 20, 30), ("b", 22, 34)]
    assert timing.summarize_kernels(spans, calls=2) == [
        {"name": "a", "launches": 1, "us": 10},
        {"name": "b", "launches": 1, "us": 4},
    ]


def job(ending):
    yield {"prepared": time.monotonic()}
    yield jobs.QUIET
    yield {"resumed": time.monotonic()}
    if ending == "hang":
        time.sleep(600)
    if ending == "crash":
        os.kill(os.getpid(), signal.SIGKILL)


def test_jobs_survive_a_hang_and_a_crash_and_run_only_once_all_are_prepared():
    work = [jobs.Job(ending, f"{__name__}:job", (ending,)) for ending in ("hang", "crash", "well")]
    hang, crash, well = (done.result for done in jobs.run(work, 3, 300, 3, lambda job: None))
    assert "timed out" in hang["error"]
    assert "died" in crash["error"]
    assert "error" not in well
    assert max(result["prepared"] for result in (hang, crash, well)) < hang["resumed"]

"""`ingot bench --profile`, NVTX ranges, and the page of `ingot explain` in a browser."""

import html
import inspect
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

from bench.toolchain import compiler_path
from harness import Checker, run_ingot
from mock_driver import run_on_mock

MARKUP = "<!--</script><img src=x onerror=alert(1)>"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(64, 64), nn.LayerNorm(64)

    def forward(self, x):
        h = self.fc(x).relu()  # </script><img src=x onerror=alert(1)>
        return self.norm(h)


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(2))
        self.heads = nn.ModuleDict({MARKUP: nn.Linear(64, 8)})

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.heads[MARKUP](x)


def line_of(cls, text):
    lines, first = inspect.getsourcelines(cls)
    return f"test_explain.py:{first + next(i for i, line in enumerate(lines) if text in line)}"


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    """The model compiled for each target."""
    checks = {name: Checker(name, tmp_path_factory.mktemp(name)) for name in ("cpu", "sm_90a")}
    dynamic = ({0: Dim("rows", min=2, max=4096)},)
    archive = checks["cpu"].export(Tower(), torch.randn(32, 64), dynamic_shapes=dynamic)
    return {name: check.compile(archive) for name, check in checks.items()}


def bench(compiled, *flags, **variables):
    """On the mock driver for a GPU."""
    command = compiler_path(), "bench", compiled.library, "--shape=x=100x64", "--rounds=3", *flags
    if compiled.target != "cpu":
        return run_on_mock(*command, "--calls=1", **variables).stdout
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([*command, "--calls=1"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", ["cpu", "sm_90a"])
def test_profile(tower, name):
    profile = json.loads(bench(tower[name], "--profile", "--json"))["profile"]
    rows, kernels = profile["kernels"], tower[name].inspect()["kernels"]
    assert [row["symbol"] for row in rows] == [kernel["symbol"] for kernel in kernels]
    assert list(profile["sizes"].values()) == [100] and all(row["us"] > 0 for row in rows)
    gemm, norm = rows[:2]
    assert (gemm["module"], gemm["flops"]) == ("blocks.0.fc", 2 * 100 * 64 * 64)
    assert gemm["bytes"] == 4 * (2 * 100 * 64 + 64 * 64 + 64)
    assert norm["bound"] == "memory"
    if name == "sm_90a":
        assert norm["floor_us"] == pytest.approx(1e6 * norm["bytes"] / profile["bytes_per_second"])
        assert profile["bytes_per_second"] == pytest.approx(3.35e12, rel=0.01)
    assert re.search(rf" 2  {gemm['symbol']} +blocks\.0\.fc\n", bench(tower[name], "--profile"))


PROFILER = r"""
#include <stdio.h>
typedef void (*Function)(void);
typedef struct { size_t size; int (*get)(int, Function ***, unsigned *); } Callbacks;
static int push(const char *name) { return printf("push %s\n", name); }
static int pop(void) { return puts("pop"); }
int InitializeInjectionNvtx2(const void *(*table)(unsigned)) {
  setvbuf(stdout, NULL, _IONBF, 0);
  Function **slots;
  unsigned size;
  if (!((const Callbacks *)table(1))->get(1, &slots, &size) || size < 16)
    return 0;
  *slots[9] = (Function)push;
  *slots[11] = (Function)pop;
  return 1;
}
"""


@pytest.mark.parametrize("name", ["cpu", "sm_90a"])
def test_a_profiler_gets_nested_ranges(tower, tmp_path, name):
    profiler = tmp_path / "libprofiler.so"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", profiler]
    subprocess.run(build, input=PROFILER, text=True, check=True)

    def ranges(**variables):
        printed = bench(tower[name], NVTX_INJECTION64_PATH=profiler, **variables)
        return re.findall(r"(?m)^(?:push (.*)|pop)$", printed)

    call = ["model", "blocks"]
    for block in ("blocks.0", "blocks.1"):
        call += [block, f"{block}.fc", "", f"{block}.norm", "", ""]
    call += ["", "heads", f"heads.{MARKUP}", "", "", ""]
    seen = ranges()
    assert len(seen) >= 6 * len(call) and seen == call * (len(seen) // len(call))
    assert ranges(INGOT_NVTX=0) == []


def browse(page, steps):
    """Opens the page, runs the body of an asynchronous function there, and gives its result."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    driver = Path(__file__).with_name("explain_driver.js").read_text()
    before, _, after = page.read_text().rpartition("</body>")
    driven = page.with_name("driven.html")
    driven.write_text(f"{before}<script>{driver}\ndrive(async () => {{{steps}}});</script>{after}")
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    command = ["chromium", *flags.split(), f"--user-data-dir={page.parent / 'browser'}"]
    command += ["--window-size=1400,900", "--virtual-time-budget=20000", driven.as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    found = re.search(r'<output id="result">(.*)</output>', done.stdout)
    assert found, done.stderr[-2000:]
    result = json.loads(html.unescape(found[1]))
    assert "error" not in result, result["error"]
    return result


def test_the_page_leads_from_source_to_code_and_back(tower, tmp_path):
    page, profile, compiled = tmp_path / "page.html", tmp_path / "profile.json", tower["sm_90a"]
    profile.write_text(bench(compiled, "--profile", "--json"))
    run_ingot("explain", compiled.archive, "--profile", profile, "-o", page)
    assert not re.search(r"<(link|img|iframe)|<script[^>]* src|url\(|/root|/tmp", page.read_text())
    seen = browse(
        page,
        """
        const seen = { all: texts("#kernels .row .mono"), boxes: texts(".buffer").length };
        await click("#source .row", "self.fc(x)");
        const nodes = texts("#detail .listing .statement > a:first-child");
        seen.ofLine = [texts("#kernels .row .mono"), nodes];
        await click("#source .row", "x = block(x)");
        seen.ofCaller = texts("#kernels .row").length;
        await click("#modules .toggle[aria-label='1']");
        await click("#modules a", "norm");
        seen.ofModule = texts("#detail h2, #kernels .row .path");
        await click("#kernels .row");
        seen.marked = texts("#source .related .figure, #modules .related a");
        seen.detail = texts("#detail")[0];
        await press("Escape");
        await press("ArrowDown");
        await press("ArrowDown");
        seen.stepped = [location.hash, texts("#code")[0]];
        await click("#timeline a:has(.buffer)");
        seen.ofBox = location.hash;
        await click("#order button", "By cost");
        seen.grouped = texts("#kernels .row .figure:first-child").sort();
        await click("#modules a", "heads");
        seen.markup = [texts("#detail h2")[0], texts("img").length];
        return seen;
        """,
    )
    gemm, norm = "gemm_bias_relu", "reduction_layer_norm"
    assert seen["all"] == [gemm, norm, gemm, norm, "gemm_bias"] and seen["boxes"] >= 4
    assert seen["ofLine"] == [[gemm, gemm], ["linear", "relu", "linear_1", "relu_1"]]
    assert seen["ofCaller"] == 4
    assert seen["ofModule"] == ["blocks.1.norm"] * 2
    assert seen["marked"] == ["norm", line_of(Block, "self.norm(h)").split(":")[1]]
    for text in ("layer_norm_1 = layer_norm(relu_1, [64]", "needs whole rows", "Floor (memory)"):
        assert text in seen["detail"]
    assert seen["stepped"][0] == "#kernel=1"
    assert f"void {compiled.inspect()['kernels'][1]['symbol']}(" in seen["stepped"][1]
    assert seen["ofBox"] == "#kernel=0"
    assert seen["grouped"] == ["1×", "2×", "2×"]  # noqa: RUF001
    assert seen["markup"] == [f"heads.{MARKUP}", 0]


def test_sizes_can_be_changed_and_a_library_explained(tower, tmp_path):
    page, compiled = tmp_path / "page.html", tower["cpu"]
    steps = """
        await click("#kernels .row");
        const field = document.querySelector("#sizes input");
        field.value = 1024;
        field.dispatchEvent(new Event("input"));
        const [note] = texts("#timeline-note");
        return { code: texts("#code"), note, lines: texts("#source .row") };
        """
    run_ingot("explain", compiled.archive, "--target=cpu", "-o", page)
    seen = browse(page, steps)
    assert "@gemm_bias_relu_" in seen["code"][0] and seen["note"].endswith("at most 512 KiB")

    assert "explain its archive" in run_ingot("explain", compiled.library, "-o", page).stderr
    seen = browse(page, steps)
    assert seen["code"] == [] and seen["lines"][0].endswith("linear, relu")


def test_refusals(tower, tmp_path):
    page, profile, compiled = tmp_path / "page.html", tmp_path / "profile.json", tower["cpu"]
    explain = "explain", compiled.archive, "--target=cpu", "-o", page, "--profile", profile
    assert "No such file" in run_ingot(*explain, status=2).stderr
    for text, cause in [
        ("[", "not a JSON object"),
        ("[" * 100_000, "nests over"),
        (bench(compiled, "--json"), "bench --profile --json"),
    ]:
        profile.write_text(text)
        assert cause in run_ingot(*explain, status=2).stderr
    # As PowerShell's `>` saves it
    profile.write_text(bench(compiled, "--profile", "--json"), encoding="utf-16", newline="\r\n")
    assert "another library" in run_ingot(*explain, "--no-fuse", status=2).stderr
    assert not page.exists()
    for path in (compiled.archive, compiled.library):
        assert "overwrite" in run_ingot("explain", path, "-o", path, status=2).stderr

"""Adds the folder of the compiler's release to releases/. docs/compatibility.md says when to.

PYTHONPATH=runtime/python:tools:test/e2e python test/compat/make_samples.py
"""

import argparse
import copy
import json
import re
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim

import ingot
import surfaces
from bench.toolchain import ROOT, compiler_path
from commands import output_of
from harness import run_ingot
from layouts import describe_headers
from mock_driver import run_on_mock
from samples import INSPECTED, RELEASES, STORED, Libraries, library_in


class Sample(nn.Module):
    """On small whole numbers it is exact, in any order of summation and in bfloat16 products."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 16)
        self.total = nn.Buffer(torch.zeros(16))
        for parameter in self.parameters():
            parameter.data = torch.randint(-2, 3, parameter.shape).float()

    def forward(self, x):
        y = self.down(self.up(x).relu())
        self.total += y.detach().sum(0)
        return y


class Pick(nn.Module):
    """Has each kind of argument and result, a guard, a fault and random numbers."""

    def forward(self, x, index, limit, *, scale):
        torch._check(limit < x.shape[0])
        x.add_(x.index_select(0, index))
        noise = torch.rand(4)
        return {"kept": x[x > 0] * scale, "count": limit * 2, "noise": noise, "label": "picked"}


class Tuned(nn.Module):
    """Has each kind of problem."""

    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(16, 64, 3, padding=1), nn.Linear(64, 64)

    def forward(self, images):
        x = self.patches(images).flatten(2).mT[:, None]
        return self.head(nn.functional.scaled_dot_product_attention(x, x, x)).relu()


def rows(count):
    """The input that client.c has too."""
    return (torch.arange(count * 16) % 5 - 2.0).view(count, 16)


def export(path, module, *args, **options):
    program = torch.export.export(copy.deepcopy(module), args, **options)
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
    program.example_inputs = None
    torch.export.save(program, path)


def write_archives(folder, sample):
    export(folder / "model.pt2", sample, rows(3), dynamic_shapes=({0: Dim("rows", max=512)},))
    sizes = {"x": {0: Dim.DYNAMIC}, "index": None, "limit": Dim.DYNAMIC, "scale": None}
    args = rows(3).flatten(), torch.tensor(1), 5
    export(folder / "pick.pt2", Pick(), *args, kwargs={"scale": 0.5}, dynamic_shapes=sizes)
    export(folder / "tuned.pt2", Tuned().bfloat16(), torch.zeros(2, 16, 16, 16).bfloat16())


def write_custom_operator(folder):
    """The CPU's function is stored as an object, so that it keeps this release's op.h."""
    example = ROOT / "examples/custom_op"
    folder.mkdir()
    for name in "detrend.c", "detrend.cu":
        shutil.copy(example / name, folder)
    output_of("cc", "-c", "-O2", "-fPIC", "-I", ROOT / "include", "detrend.c", cwd=folder)
    operators = json.loads((example / "ops.json").read_text())
    operators["operators"][0]["sharding"] = "_c, c -> _c, c"
    operators["cpu"] = {"sources": ["detrend.o"], "link_flags": ["-lm"]}
    operators["cuda"]["compile_flags"] = ["-I{folder}"]
    (folder / "ops.json").write_text(json.dumps(operators, indent=2) + "\n")

    module, x = runpy.run_path(f"{example}/export.py")["Model"](), torch.randn(8, 4)
    with torch.no_grad():
        export(folder / "model.pt2", module, x)
        return {"custom.x": x, "custom.y": module(x)}


def write_tuning(folder):
    """The times are the mock driver's, which are good enough to choose other schedules by."""
    path = folder / "tuning.json"
    run_on_mock(compiler_path(), "tune", folder / "tuned.pt2", "--target", "sm_90a", "-o", path)
    choices = json.loads(path.read_text())["choices"]
    assert any(choice["schedule"] != choice["untuned"] for choice in choices)


def write_checkpoint(folder, sample, library):
    """Two steps of the library. Eager takes three, and gives the parameters after the last."""
    eager = copy.deepcopy(sample)
    optimizer = torch.optim.AdamW(eager.parameters(), lr=0.01)
    with ingot.load(library) as model:
        for count in 2, 4:
            model.step(model.backward(model(rows(count)).detach()), lr=0.01)
        model.save_state(folder / "checkpoint.safetensors")
    for count in 2, 4, 3:
        optimizer.zero_grad()
        (eager(rows(count)).square().sum() / 2).backward()
        optimizer.step()
    return {f"trained.{name}": value for name, value in eager.state_dict().items()}


def eager_results(sample, library):
    module, written = copy.deepcopy(sample), rows(3).flatten()
    y = module(rows(3))
    kept = Pick()(written, torch.tensor(1), 5, scale=0.5)["kept"]
    # Only the random numbers are ingot's own.
    with ingot.load(library) as model:
        model.seed(7, 1)
        noise = model.entry("pick")(rows(3).flatten(), torch.tensor(1), 5, scale=0.5)["noise"]
    results = {"x": rows(3), "y": y, "total": module.total, "unbiased": y - module.down.bias}
    return results | {"kept": kept, "written": written, "noise": noise}


def write_interface(folder, libraries, scratch):
    documents = surfaces.json_outputs(folder, {name: libraries[name] for name in INSPECTED})
    types = surfaces.json_types(documents)
    facts = {
        "symbols": set().union(*(surfaces.symbols(libraries[name]) for name in STORED)),
        "command_line": surfaces.command_line(),
        "variables": surfaces.variables(),
        "operators": surfaces.operators(),
        "python": surfaces.python_names(libraries["cpu"]),
        "json": (f"{path} {'|'.join(sorted(kinds))}" for path, kinds in types.items()),
    }
    (folder / "interface").mkdir()
    for name, lines in facts.items():
        (folder / f"interface/{name}.txt").write_text("\n".join(sorted(set(lines))) + "\n")
    (folder / "interface/layouts.c").write_text(describe_headers(ROOT / "include", scratch))
    (folder / "profile.json").write_text(json.dumps(documents["bench"][0], indent=2) + "\n")


def write_release(folder, scratch):
    torch.manual_seed(0)
    sample, libraries = Sample(), Libraries(folder, scratch)
    write_archives(folder, sample)
    write_tuning(folder)
    expected = write_custom_operator(folder / "custom")
    expected |= write_checkpoint(folder, sample, libraries["train"])
    expected |= eager_results(sample, libraries["cpu"])
    save_file({k: v.detach().clone() for k, v in expected.items()}, folder / "expected.safetensors")

    # The second call is large enough for its tensors to go in a file of their own.
    ingot.record_golden(
        sample, libraries["cpu"], folder / "golden", (rows(3),), then=[(rows(257),)]
    )
    for name in STORED:
        shutil.copytree(libraries[name].parent, folder / name, ignore=shutil.ignore_patterns("*.h"))
    shutil.copy(libraries["cpu"].with_name("model.h"), library_in(folder, "cpu").parent)
    write_interface(folder, libraries, scratch)

    private = [str(path).encode() for path in (ROOT, Path.home(), scratch, Path(sys.prefix))]
    for file in filter(Path.is_file, folder.rglob("*")):
        assert not any(path in file.read_bytes() for path in private), f"{file} holds a path"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="redo a release that is not out yet")
    options = parser.parse_args()
    version = run_ingot("--version").stdout.split()[-1]
    folder = RELEASES / version
    if folder.exists() and not options.replace:
        sys.exit(f"{folder} exists, and the samples of a release that is out never change")
    latest = max(RELEASES.glob("[0-9]*"), key=lambda path: list(map(int, path.name.split("."))))
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, version)
        shutil.copytree(latest / "sources", draft / "sources")
        write_release(draft, Path(scratch))
        shutil.rmtree(folder, ignore_errors=True)
        shutil.move(draft, folder)


if __name__ == "__main__":
    main()

"""`--custom-ops`: the example on every target, and the rest of the interface on a CPU."""

import functools
import json
import re
import runpy
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.export import Dim

import ingot
from bench.toolchain import ROOT
from harness import Call, run_ingot
from mock_driver import launches

EXAMPLE = ROOT / "examples" / "custom_op"
PROBE = Path(__file__).parent / "custom_ops" / "probe.c"
on_cpu = pytest.mark.parametrize("target", ["cpu"])


@functools.cache
def example_model():
    return runpy.run_path(str(EXAMPLE / "export.py"))["Model"]


def spell(value):
    if isinstance(value, Tensor):
        return [1, value.numel() + value.flatten()[1].item()]
    if isinstance(value, str):
        return [5, *value.encode()]
    if isinstance(value, torch.dtype):
        return [6, 8 * value.itemsize]
    if isinstance(value, list):
        return [7, *(number for item in value for number in spell(item))]
    return [0] if value is None else [{int: 2, bool: 3, float: 4}[type(value)], value]


@torch.library.custom_op("probe::echo", mutates_args=())
def echo(
    x: Tensor,
    others: list[Tensor],
    absent: Tensor | None,
    sizes: Sequence[int],
    text: str,
    dtype: torch.dtype,
    real: float,
    *,
    flag: bool = True,
    count: int = -7,
) -> Tensor:
    numbers = spell([x, others, absent, list(sizes), text, dtype, real, flag, count])[1:]
    return torch.tensor(numbers + [0] * (64 - len(numbers)), dtype=torch.float64)


@torch.library.custom_op("probe::spread", mutates_args=("targets", "extra"))
def spread(targets: list[Tensor], x: Tensor, extra: Tensor | None) -> None:
    for target in [*targets, *([] if extra is None else [extra])]:
        target += x


@torch.library.custom_op("probe::powers", mutates_args=())
def powers(x: Tensor, count: int) -> list[Tensor]:
    return [functools.reduce(torch.mul, [x] * k, x.contiguous().clone()) for k in range(count)]


echo.register_fake(lambda x, *args, **kwargs: x.new_empty(64, dtype=torch.float64))
powers.register_fake(lambda x, count: [x.new_empty(x.shape) for _ in range(count)])


def declare(folder: Path, **changes) -> Path:
    symbols = {"echo": "echo", "spread": "state", "powers": "powers"}
    operators = [
        {"schema": str(getattr(torch.ops.probe, name).default._schema), "cpu": symbol}
        for name, symbol in symbols.items()
    ]
    path = folder / "ops.json"
    contents = {"format": 1, "operators": operators, "cpu": {"sources": [str(PROBE)]}}
    path.write_text(json.dumps(contents | changes))
    return path


@pytest.mark.parametrize("wrapper", [None, "auto_functionalized", "auto_functionalized_v2"])
def test_the_example(check, tmp_path, wrapper):
    model = example_model()()
    with torch.no_grad():
        program = torch.export.export(model, (torch.ones(8, 4),), dynamic_shapes=({0: Dim("n")},))
    if wrapper:
        second = wrapper.endswith("v2")
        with torch._export.config.patch(enable_auto_functionalized_v2_for_export=second):
            program = program.run_decompositions()
        assert f"{wrapper}]" in str(program.graph)
    torch.export.save(program, tmp_path / "model.pt2")
    compiled = check.compile(tmp_path / "model.pt2", "--custom-ops", str(EXAMPLE / "ops.json"))
    kernels = compiled.inspect()["kernels"]
    assert [k["name"] for k in kernels if k["kind"] == "external"] == ["demo.detrend.default"]
    assert "copy" not in [kernel["kind"] for kernel in kernels]
    # Repeated shapes replay a graph, with new values.
    check.compare(compiled, model, [Call((torch.randn(n, 4),)) for n in (8, 8, 8, 8, 3, 8, 3)])


@pytest.mark.parametrize("target", ["sm_90a"])
def test_a_graph_holds_the_same_launches(check):
    archive = check.export(example_model()(), torch.ones(8, 4))
    library = check.compile(archive, "--custom-ops", str(EXAMPLE / "ops.json")).library
    inputs = {"x": np.ones((8, 4), np.float32)}
    replayed = launches(library, inputs)
    assert sum(line.startswith("detrend ") or " detrend " in line for line in replayed) == 1
    assert replayed == launches(library, inputs, INGOT_GRAPHS="0")


class Probes(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.nn.Buffer(torch.ones(2, 3))

    def forward(self, x, y):
        text = 'a"\\\n*/ é'
        said = echo(x.T, [x + 1, y], None, [x.shape[0] * 2, 5], text, torch.bfloat16, 1, count=3)
        before = self.total * 2
        scratch = y * 3
        spread([self.total[1], scratch], y, None)
        spread([y], scratch, self.total[0])
        first, _, third = powers(x.T, 3)
        return said, before, scratch, first, third + 1, powers(self.total, 1)[0]


@on_cpu
@pytest.mark.parametrize("decomposed", [False, True])
def test_every_kind_of_argument(check, tmp_path, decomposed):
    calls = [Call((torch.randn(rows, 2), torch.randn(3))) for rows in (4, 7)]
    example = tuple(tensor.clone() for tensor in calls[0].args)
    program = torch.export.export(Probes(), example, dynamic_shapes=({0: Dim("n", min=2)}, None))
    torch.export.save(program.run_decompositions() if decomposed else program, tmp_path / "m.pt2")
    compiled = check.compile(tmp_path / "m.pt2", "--custom-ops", str(declare(tmp_path)))
    check.compare(compiled, Probes(), calls, exact=True)


@on_cpu
def test_failures(check, tmp_path):
    archive = check.export(lambda x: powers(x, 2)[1] + 1, torch.ones(3))
    model = check.load(check.compile(archive, "--custom-ops", str(declare(tmp_path))))
    with pytest.raises(ingot.IngotError, match=r"probe\.powers\.default failed: x is too large"):
        model(torch.full((3,), 200.0))
    assert model(torch.full((3,), 2.0)).tolist() == [5, 5, 5]

    def refusal(status, *flags, **changes):
        flags = flags or ("--custom-ops", declare(tmp_path, **changes))
        output = tmp_path / "libx.so"
        return run_ingot(
            "compile", archive, "-o", output, "--target=cpu", *flags, status=status
        ).stderr

    def only(schema, **fields):
        return [{"schema": schema, **fields}]

    schema = "probe::powers(Tensor x, SymInt count) -> Tensor[]"
    (tmp_path / "bad.c").write_text("int broken(")
    assert "docs/custom-ops.md" in refusal(3, "--no-fuse")
    assert "no implementation for this target" in refusal(3, operators=only(schema, cuda="f"))
    assert "reads format 1" in refusal(2, format=2)
    assert '"source" is none of' in refusal(2, cpu={"source": []})
    assert "there is no file" in refusal(2, cpu={"sources": ["absent.c"]})
    assert "bad.c:1" in refusal(2, cpu={"sources": ["bad.c"]})
    assert "missing" in refusal(4, operators=only(schema, cpu="missing"))
    assert "must name a C function" in refusal(2, operators=only(schema, cpu='f"); abort('))
    assert "declared twice" in refusal(2, operators=only(schema) * 2)
    assert "namespace" in refusal(2, operators=only("powers(Tensor x) -> Tensor"))
    assert "new Tensor" in refusal(2, operators=only("a::b(Tensor(a) x) -> Tensor(a)"))
    assert "'count'" in refusal(3, operators=only("probe::powers(Tensor x) -> Tensor[]", cpu="f"))


@on_cpu
def test_the_docs_and_the_folder(check, tmp_path):
    page = (ROOT / "docs" / "custom-ops.md").read_text()
    listed = re.search(r"```json\n(.*?)```", page, re.S)[1]
    assert json.loads(listed) == json.loads((EXAMPLE / "ops.json").read_text())

    archive = check.export(example_model()(), torch.ones(8, 4))
    libraries = []
    for name in "one", "t w o":
        folder = shutil.copytree(EXAMPLE, tmp_path / name)
        (folder / "twice.c").write_text(re.search(r"```c\n(.*?)```", page, re.S)[1])
        (folder / "ops.json").write_text(listed.replace('"detrend.c"', '"detrend.c", "twice.c"'))
        libraries.append(check.compile(archive, "--custom-ops", str(folder / "ops.json")).library)
    assert libraries[0].read_bytes() == libraries[1].read_bytes()

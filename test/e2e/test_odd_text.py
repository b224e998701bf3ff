"""Strings from an archive or the command line stay text in all that ingot writes and runs."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch.export import Dim

import ingot
from bench.toolchain import compiler_path
from harness import Checker, run_ingot

ODD = '"\'\\" */ /* // \n#error x\r\n??/ ??) %s%n{0} $(x) `x`; é😀\u202e\t if int \\'
# Python quotes this as it is, so a guard can name it.
MILD = "*/ /* // ??/ %s%n{0} é"
# Each could be taken for something of ingot's, or of C's.
CLASHES = ["int", "NULL", "forward", "prepare", "#fold0.0", "weights", "s0"]


class Model(torch.nn.Module):
    """Each name with "zz" in it gets ODD, and each with "yy" MILD."""

    def __init__(self):
        super().__init__()
        self.zzleft, self.zzright = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)
        self.register_buffer("zztotal", torch.ones(8))
        for index in range(len(CLASHES)):
            self.register_buffer(f"clash{index}x", torch.randn(8))

    def forward(self, zzx, ids, *, more, zzmode):
        torch._assert_async(zzx[0, 0] < 100, "zzmessage")
        self.zztotal += more["zzkey"][0]
        y = (self.zzleft(zzx) * self.zzright(zzx))[ids] * self.zztotal
        for index in range(len(CLASHES)):
            y = (y + getattr(self, f"clash{index}x")) * 0.5
        count = ids[0].item()
        torch._check(count >= 0), torch._check(count <= 2)
        if more["yykey"].shape[0] % 5 != 0:
            y = y + zzx.new_ones(count).sum()
        return {"zzresult": y}


def example(rows: int = 3):
    return (torch.randn(rows, 8), torch.tensor([2, 1])), {
        "more": {"zzkey": torch.randn(4, 8), "yykey": torch.ones(rows)},
        "zzmode": "zzvalue",
    }


def renamed(text: str, odd: str = ODD) -> str:
    for index, clash in enumerate(CLASHES):
        text = clash if text == f"clash{index}x" else text
    return text.replace("zz", f"z{odd}z").replace("yy", MILD)


def rewrite(source: Path, target: Path, odd: str = ODD, more: str = "\0") -> Path:
    """Puts `odd` in every string that a user can choose, and `more` too in those only shown."""

    def visit(value, nodes: set[str], key: str = ""):
        if isinstance(value, list):
            return [visit(item, nodes, key) for item in value]
        if isinstance(value, dict):
            # The name of an operator's argument is its schema's.
            kept = {"name"} if {"arg", "kind"} <= value.keys() else set()
            return {
                visit(k, nodes if key.endswith("_values") else set()): v
                if k in kept
                else visit(v, nodes, k)
                for k, v in value.items()
            }
        if not isinstance(value, str):
            return value
        if key in ("in_spec", "out_spec", "context"):
            return json.dumps(visit(json.loads(value), set()))
        if key == "stack_trace":
            file = re.sub(r"[\n/\\]", "", more + odd)
            return f'File "/home/{file}.py", line 7, in {odd}\n  {odd}{more}'
        if key == "nn_module_stack" or (key == "as_string" and value != "zzvalue"):
            return renamed(value.replace("Runtime", "zz"), odd + more)
        return (
            value + more + odd
            if value in nodes and key != "forward_arg_names"
            else renamed(value, odd)
        )

    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            contents = old.read(name)
            if name.endswith(".json"):
                document = json.loads(contents)
                graph = document.get("graph_module", {}).get("graph", {})
                nodes = {node["name"] for node in graph.get("nodes", ())}
                text = json.dumps(visit(document, nodes), ensure_ascii=False)
                contents = text.encode(errors="surrogateescape")
            new.writestr(name, contents)
    return target


@pytest.fixture(scope="module")
def exported(tmp_path_factory) -> tuple[Model, Path]:
    model, (args, kwargs), rows = Model(), example(), {0: Dim.DYNAMIC}
    shapes = {"zzx": rows, "ids": None, "more": {"zzkey": None, "yykey": rows}, "zzmode": None}
    checker = Checker("cpu", tmp_path_factory.mktemp("odd"))
    archive = checker.export(model, *args, kwargs=kwargs, dynamic_shapes=shapes)
    model.zztotal.fill_(1)
    return model, archive


LISTER = r"""
#include "net.h"
#include <stdio.h>

static void list(const ingot_tensor_info *const *tensors, size_t count) {
  for (size_t i = 0; i < count; ++i)
    printf("%s%c", tensors[i]->name, 0);
}

int main(void) {
  const ingot_model_info *info = net_get_api()->info;
  list(info->entries[0]->inputs, info->entries[0]->num_inputs);
  list(info->states, info->num_states);
  list(info->weights, info->num_weights);
  return 0;
}
"""


@pytest.mark.parametrize("target, weights", [("cpu", "external"), ("sm_90a", "embed")])
def test_an_archives_strings_come_back_intact(exported, tmp_path, target, weights):
    module, library = exported[0], tmp_path / "libnet.so"
    archive = rewrite(exported[1], tmp_path / "odd.pt2")
    run_ingot("compile", archive, "-o", library, "--target", target, "--weights", weights)

    metadata = json.loads(run_ingot("inspect", library, "--json").stdout)
    (entry,) = metadata["entries"]
    inputs = [tensor["name"] for tensor in entry["inputs"]]
    assert inputs == [renamed(name) for name in ("zzx", "ids", "more_zzkey", "more_yykey")]
    assert "linear\0" + ODD in [node["name"] for node in entry["nodes"]]
    assert len(entry["guards"]) == 1 and MILD in entry["guards"][0]
    (tmp_path / "main.c").write_text(LISTER)
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
    subprocess.run(
        ["cc", *strict, "main.c", library, "-Wl,-rpath,$ORIGIN"], cwd=tmp_path, check=True
    )
    listed = subprocess.check_output(tmp_path / "a.out").decode().split("\0")[:-1]
    assert listed[:4] == inputs and set(listed[4:]) == set(map(renamed, module.state_dict()))

    (x, ids), kwargs = example(6)
    more = {renamed(key): value for key, value in kwargs["more"].items()}
    if target != "cpu":
        assert (
            "#error" not in run_ingot("compile", archive, "--emit=cuda", "--target", target).stdout
        )
        return

    assert load_file(tmp_path / "net.weights.safetensors").keys() == set(listed[4:])
    model = ingot.load(library)
    keywords = {"more": more, renamed("zzmode"): renamed("zzvalue")}
    result = model(x, ids, **keywords)
    torch.testing.assert_close(result, {renamed("zzresult"): module(x, ids, **kwargs)["zzresult"]})
    for arguments, text in [
        ((x + 1000, ids), f"z{ODD}\\0zmessage"),
        ((x, torch.tensor([1, 99])), "%s%n{0}"),
        ((x, torch.tensor([3, 1])), "%s%n{0}"),
        ((x.double(), ids), inputs[0]),
    ]:
        with pytest.raises(ingot.IngotError) as refusal:
            model(*arguments, **keywords)
        assert text in str(refusal.value)
    more[renamed("yykey")] = torch.ones(5)
    with pytest.raises(ingot.InputError) as refusal:
        model(x, ids, **keywords)
    assert MILD in str(refusal.value)


@pytest.mark.parametrize(
    "odd, status, message", [("\0", 3, "has a NUL character"), ("\udcff", 2, "not valid JSON")]
)
def test_a_name_that_cannot_come_back_is_refused(exported, tmp_path, odd, status, message):
    archive = rewrite(exported[1], tmp_path / "odd.pt2", odd)
    command = "compile", archive, "-o", tmp_path / "libnet.so", "--target=cpu"
    assert message in run_ingot(*command, status=status).stderr
    assert os.listdir(tmp_path) == ["odd.pt2"]


class Counts(torch.nn.Module):
    """The 33rd size that depends on data is called u32, which is also a type in generated CUDA."""

    def forward(self, x, counts, weight):
        return x.split(counts.tolist())[-1] @ weight


def test_size_symbols_clash_with_nothing(tmp_path):
    checker = Checker("sm_90a", tmp_path)
    inputs = torch.ones(66, 7), torch.full((33,), 2), torch.ones(7, 5)
    assert "i64 u32_" in checker.compile(checker.export(Counts(), *inputs)).emit("cuda")


@pytest.mark.parametrize(
    "target, name",
    [("cpu", "-a b,é;$x%s=\"'\\\n*\udcff"), ("sm_90a", "@a,b"), ("cpu", "libatomic")],
)
def test_paths_and_names_on_the_command_line(tmp_path, target, name):
    net, x = (
        torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).eval(),
        torch.ones(2, 4),
    )
    folder = tmp_path / name
    folder.mkdir()
    shutil.move(Checker(target, tmp_path).export(net, x), folder / f"{name}.pt2")
    entries = [f"{entry}={name}/{name}.pt2" for entry in ("int", "load")]
    for output, weights in (f"{name}.a", "embed"), (f"{name}.so", "external"):
        options = f"--output={name}/{output}", f"--target={target}", f"--weights={weights}"
        environment = os.environ | {"TMPDIR": name, "INGOT_CACHE": name}
        subprocess.run(
            [compiler_path(), "compile", *entries, *options],
            cwd=tmp_path,
            env=environment,
            check=True,
        )
    stem = name.removeprefix("lib")
    made = {f"{name}.a", f"{name}.so", f"{stem}.h", f"{stem}.weights.safetensors", "kernels"}
    assert set(os.listdir(folder)) == made | {f"{name}.pt2"}
    assert len(os.listdir(folder / "kernels")) > 2
    header = (folder / f"{stem}.h").read_bytes()
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-"],
        input=header,
        check=True,
    )
    if target == "cpu":
        torch.testing.assert_close(ingot.load(folder / f"{name}.so").entry("int")(x), net(x))

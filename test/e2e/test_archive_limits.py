"""An archive past a limit of docs/limits.md is refused, with 1 GB of address space."""

import json
import struct
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
from torch.export import Dim

from archives import GRAPH, WEIGHTS, edited, files_of, pack
from bench.toolchain import compiler_path

MIB = 1 << 20


@pytest.fixture(scope="module")
def good(tmp_path_factory) -> Path:
    path = tmp_path_factory.mktemp("good") / "model.pt2"
    dynamic = ({0: Dim("batch")},)
    exported = torch.export.export(
        torch.nn.Linear(4, 4), (torch.ones(2, 4),), dynamic_shapes=dynamic
    )
    torch.export.save(exported, path)
    return path


def compile_capped(archive: Path) -> subprocess.CompletedProcess[str]:
    command = compiler_path(), "compile", archive, "--emit", "aten", "--target", "cpu", "-j", "1"
    return subprocess.run(["prlimit", f"--as={10**9}", *command], capture_output=True, text=True)


def graph_of(program):
    return program["graph_module"]["graph"]


def with_file(name, data):
    return lambda good: files_of(good) | {name: data()}


def with_graph(edit):
    return lambda good: edited(good, GRAPH, edit)


def with_guards(*guards):
    return with_graph(lambda program: program["guards_code"].extend(guards))


def with_sizes(tensor, sizes):
    """Each is a number or a formula."""
    written = [{"as_int": s} if isinstance(s, int) else {"as_expr": {"expr_str": s}} for s in sizes]
    return with_graph(lambda p: graph_of(p)["tensor_values"][tensor].update(sizes=written))


def with_weight(**meta):
    def edit(weights):
        weights["config"]["weight"]["tensor_meta"].update(meta)

    return lambda good: edited(good, WEIGHTS, edit)


def with_pickle(good):
    inner = pack(good.with_name("inner.zip"), {"a/data.pkl": b"N" * 5_000_000 + b"."})
    files = {name: data for name, data in files_of(good).items() if name != WEIGHTS}
    return files | {"model/data/weights/model.pt": inner.read_bytes()}


def nest_inputs(program):
    program["graph_module"]["module_call_graph"][0]["signature"]["in_spec"] = "[" * 100_000


def nest_loops(program):
    """A loop whose condition is a loop, and so on: each level doubles the work."""
    flag = {"as_tensor": {"name": "flag"}}
    types = {"flag": {"dtype": 12, "sizes": [], "layout": 7}}
    plain = graph = {"inputs": [flag], "outputs": [flag], "nodes": [], "tensor_values": types}
    for _ in range(30):
        arguments = [{"as_graph": {"graph": inner}} for inner in (graph, plain)]
        arguments += [{"as_tensors": [{"name": "flag"}]}, {"as_tensors": []}]
        loop = {"target": "torch.ops.higher_order.while_loop", "outputs": [flag]}
        graph = plain | {"nodes": [loop | {"inputs": [{"arg": arg} for arg in arguments]}]}
    one = {"name": "s", "arg": {"as_bool": True}}
    first = {"target": "torch.ops.aten.scalar_tensor.default", "inputs": [one], "outputs": [flag]}
    graph_of(program)["nodes"] += [first, *graph["nodes"]]
    graph_of(program)["tensor_values"] |= types


N = "L['input'].size()[0]"
SUM = "+".join(f"s{i}" for i in range(30))
FORMULA = "too long, too intricate or too large"
CASES = {
    "compressed weight": (
        with_file("model/data/weights/weight_0", lambda: bytes(500 * MIB)),
        "more than 100 times its size",
    ),
    "file name": (with_file("x" * 1025, bytes), "longer than 1024 bytes"),
    "JSON size": (with_file(GRAPH, lambda: b" " * 257 * MIB), "larger than 256 MiB"),
    "JSON depth": (with_file(GRAPH, lambda: b"[" * 50 * MIB), "nests more than 256"),
    "JSON values": (with_file(GRAPH, lambda: b"[" + b"[]," * 8_000_001), "16000000 values"),
    "depth of inputs": (with_graph(nest_inputs), "its inputs nests more than 256"),
    "pickle": (with_pickle, "more than 4000000 opcodes"),
    "rank of a weight": (with_weight(sizes=[{"as_int": 1}] * 65), "more than 64 axes"),
    "rank": (with_sizes("linear", [1] * 100_000), "more than 64 axes"),
    "elements": (with_sizes("input", [2**24, 2**25]), "spans more than 2^48"),
    "elements that wrap": (with_sizes("linear", [2**32, 2**32]), "spans more than 2^48"),
    "product of sizes": (with_sizes("input", [SUM] * 30), "too intricate"),
    "symbols": (with_sizes("input", [f"s{i}" for i in range(1025)]), "1024 dynamic sizes"),
    "power": (with_sizes("input", [f"({SUM})**16"]), FORMULA),
    "long division": (with_sizes("input", [f"s0**16 // ({SUM})"]), FORMULA),
    "overflow": (with_guards(f"{N} * 4294967296 * 4294967296 == 0"), FORMULA),
    "doubling": (with_guards("abs(" * 100 + N + " % 7 - 3)" * 100), FORMULA),
    "formula depth": (with_guards("(" * 100_000), FORMULA),
    "formula size": (with_guards(f"{N} + " * 20_000 + "1"), FORMULA),
    "guards": (with_guards(*[f"{N} != {i}" for i in range(4097)]), "more than 4096 guards"),
    "nested loops": (with_graph(nest_loops), "more than 1024 times"),
}


def check_refused(archive: Path, cause: str) -> None:
    done = compile_capped(archive)
    assert done.returncode == 2, done.stderr
    assert cause in done.stderr
    assert "docs/limits.md" in done.stderr


@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(good, case, tmp_path):
    make, cause = CASES[case]
    check_refused(pack(tmp_path / "model.pt2", make(good), zipfile.ZIP_DEFLATED), cause)


def test_too_many_files(good, tmp_path):
    # Writing that many takes long, so this changes the counts in the zip64 end record.
    data = bytearray(good.read_bytes())
    struct.pack_into("<QQ", data, data.rindex(b"PK\6\6") + 24, 250_001, 250_001)
    (tmp_path / "model.pt2").write_bytes(data)
    check_refused(tmp_path / "model.pt2", "more than 250000 files")


def test_at_the_limits(good, tmp_path):
    def edit(program):
        program["nested"] = json.loads("[" * 255 + "]" * 255)
        program["guards_code"] = [f"{N} > 0"] * 4096

    files = edited(good, GRAPH, edit) | {"x" * 1024: bytes(200 * MIB)}
    done = compile_capped(pack(tmp_path / "model.pt2", files, zipfile.ZIP_DEFLATED))
    assert done.returncode == 0, done.stderr

"""Where kernels came from: their origins, fragments and names, and what becomes of each node."""

import json
import operator
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ingot
from bench import workloads
from bench.modes import SUITE
from harness import Checker, run_ingot

# A lazy library has the same kernels as any other, and takes no time to compile.
BUILDS = [
    ("cpu",),
    ("cpu", "--no-fuse"),
    ("sm_90a", "--kernels=lazy"),
    ("sm_90a", "--kernels=lazy", "--no-fuse"),
]


def describe(archive, folder, target="cpu", *flags):
    library = folder / "libmodel.so"
    run_ingot("compile", archive, "-o", library, "--target", target, *flags)
    return json.loads(run_ingot("inspect", library, "--json").stdout)


def ops(kernel):
    return [origin["op"].split(".")[1] for origin in kernel["origins"]]


def only_shapes(node):
    """The operands whose elements a node does not read."""
    name = str(node.target).split(".")[1] if str(node.target).startswith("aten.") else ""
    if name.endswith("_like") or name.startswith(("new_", "sym_", "_assert_tensor_metadata")):
        return node.args[:1]
    return node.args[1:2] if name.endswith("_as") else ()


def is_seen_write(node, schema):
    """Whether a node writes to an input, a buffer or a view, and not to a temporary by name."""
    if not (schema and schema.is_mutable):
        return False
    target = getattr(node.args[0].target, "_schema", None)
    return node.args[0].op == "placeholder" or bool(target and target.returns[0].alias_info)


def live_nodes(graph):
    """The operators on tensors that an output or a write depends on, according to PyTorch."""
    schemas = {node: getattr(node.target, "_schema", None) for node in graph.nodes}
    pending = [n for n, s in schemas.items() if n.op == "output" or is_seen_write(n, s)]
    live = set()
    while pending:
        if (node := pending.pop()) not in live:
            live.add(node)
            pending += set(node.all_input_nodes) - set(only_shapes(node))
    return [
        node
        for node in graph.nodes
        if node in live and schemas[node] and node.target is not operator.getitem
    ]


def depends_on_data(program):
    found = {n for n in program.graph.nodes if n.name in program.graph_signature.user_inputs}
    for node in program.graph.nodes:
        if found & (set(node.all_input_nodes) - set(only_shapes(node))):
            found.add(node)
    return {node.name for node in found}


def assert_complete_fragments(metadata):
    nodes = metadata["entries"][0]["nodes"]
    available = {n["name"] for n in nodes if n.get("fate", "folded") == "folded"}
    for kernel in metadata["kernels"]:
        defined, read = set(), set()
        for line in kernel["fragment"].splitlines():
            if given := re.match(r"given (\S+): ", line):
                defined.add(given[1])
                assert given[1] in available or "# not read" in line, kernel["fragment"]
            elif statement := re.match(r"(?:(\S+): .* = )?\w+\.[\w.]+\((.*)\)$", line):
                mentioned = set(re.findall(r"[A-Za-z_][\w.#]*", statement[2]))
                assert mentioned & {n["name"] for n in nodes} <= defined, kernel["fragment"]
                defined.add(statement[1])
            else:
                assert set(line.removeprefix("return ").split(", ")) <= defined
        own = [nodes[origin["index"]] for origin in kernel["origins"]]
        assert own, f"{kernel['name']} has no origin"
        for node in own:
            read |= {nodes[operand]["name"] for operand in node["operands"]}
        available |= {node["name"] for node in own}
        assert read <= defined, kernel["fragment"]


def assert_accounted_for(program, metadata):
    fates = {n["name"]: n["fate"] for n in metadata["entries"][0]["nodes"] if "fate" in n}
    in_kernels = {origin["node"] for k in metadata["kernels"] for origin in k["origins"]}
    varying = depends_on_data(program)
    live = live_nodes(program.graph)
    assert live
    for node in live:
        fate = fates.get(node.name)
        if fate == "folded":
            assert node.name not in varying, f"{node.name} depends on an input"
        elif fate == "alias":
            assert node.target._schema.returns[0].alias_info, f"{node.name} is no view"
        else:
            assert fate == "kernel" and node.name in in_kernels, f"{node.name} is {fate}"


def assert_honest_names(metadata):
    own_words = "bias|conv|grouped|causal|masked|copy|cast|fill|pad|sdpa"
    for kernel in metadata["kernels"]:
        words = "|".join({own_words, *(name.strip("_") for name in ops(kernel))})
        assert not re.search("_(view|reshape|unsqueeze|expand|transpose|slice)", kernel["name"])
        if kernel["kind"] in ("gemm", "attention"):
            assert ops(kernel).count("scaled_dot_product_attention") <= 1
        assert re.fullmatch(f"{kernel['kind']}(_({words}))*", kernel["name"]), ops(kernel)
        assert kernel["kind"] == "copy" or kernel["symbol"].startswith(kernel["name"] + "_")


@pytest.mark.parametrize("name", [name for name in SUITE if name != "bert_b32"])
def test_every_node_of_a_workload_is_accounted_for(check, tmp_path, name):
    case = workloads.build(name, tiny=True, dtype=torch.bfloat16)
    archive = check.export(case.module, *case.draw(), strict=case.strict)
    program = torch.export.load(archive)
    for build in BUILDS:
        metadata = describe(archive, tmp_path, *build)
        assert_accounted_for(program, metadata)
        assert_complete_fragments(metadata)
        assert_honest_names(metadata)
        for kernel in metadata["kernels"]:
            assert "linear" not in ops(kernel) or "gemm" in kernel["name"] or "--no-fuse" in build


class Vanishing(nn.Module):
    """Nodes of each kind that leave no operation behind."""

    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(4))
        self.register_buffer("last", torch.zeros(3, 4))

    def forward(self, x, y):
        scaled = F.dropout(x, training=False).t().t().contiguous() * self.w.unsqueeze(0)
        self.last.copy_(scaled)
        x.cos()
        y[0].add_(1)
        return (
            (scaled.sum(0) * 1 + self.w.exp().sin()).view(2, 2),
            y.tanh(),
            x.clone(),
            torch.zeros(5),
        )


def test_nodes_that_leave_no_operation(check, tmp_path):
    archive = check.export(Vanishing(), torch.randn(3, 4), torch.randn(2, 7))
    for build in [*BUILDS, ("cpu", "--no-functionalize")]:
        metadata = describe(archive, tmp_path, *build)
        assert_accounted_for(torch.export.load(archive), metadata)
        assert_complete_fragments(metadata)

    metadata = describe(archive, tmp_path)
    fates = {node["name"]: node.get("fate") for node in metadata["entries"][0]["nodes"]}
    assert [fates[name] for name in ("cos", "exp", "sin", "view")] == [
        *("unused", "folded", "folded", "alias")
    ]
    origins = [ops(kernel) for kernel in metadata["kernels"]]
    assert ["zeros"] in origins and ["clone"] in origins
    assert any({"select", "add_"} <= set(names) for names in origins)
    first = next(kernel for kernel in metadata["kernels"] if "unsqueeze" in ops(kernel))
    assert first["fragment"].startswith(
        "given x: float32[3, 4]\n"
        "given w: float32[4]\n"
        "given last: float32[3, 4]\n"
        "dropout: float32[3, 4] = aten.dropout.default(x, 0.5, False)\n"
        "t: float32[4, 3] = aten.t.default(dropout)\n"
        "t_1: float32[3, 4] = aten.t.default(t)\n"
        "unsqueeze: float32[1, 4] = aten.unsqueeze.default(w, 0)\n"
        "mul: float32[3, 4] = aten.mul.Tensor(t_1, unsqueeze)\n"
        "copy_: float32[3, 4] = aten.copy_.default(last, mul)\n"
    )


class Block(nn.Module):
    def __init__(self, views=False):
        super().__init__()
        self.views, self.fc = views, nn.Linear(64, 64)

    def forward(self, x, gain):
        h = self.fc(x)
        if self.views:
            h = h.unsqueeze(0).flatten(0, 1).t().t()
        return F.gelu(h) * gain.unsqueeze(0)


class Stack(nn.Module):
    def __init__(self, changed):
        super().__init__()
        first = [nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 64)] if changed else []
        self.first = nn.Sequential(*first)
        self.blocks = nn.ModuleList(Block(changed) for _ in range(2))

    def forward(self, x, gain):
        x = self.first(x)
        for block in self.blocks:
            x = block(x, gain)
        return x.softmax(-1)


def test_names_and_origins_do_not_depend_on_other_layers(check, tmp_path):
    args = torch.randn(8, 64), torch.randn(64)
    plain, changed = (
        describe(check.export(Stack(flag), *args), tmp_path)["kernels"] for flag in (False, True)
    )
    assert [k["name"] for k in plain] == [*["gemm_bias_gelu_mul"] * 2, "reduction_softmax"]
    assert [k["symbol"] for k in changed[2:]] == [k["symbol"] for k in plain]
    for layer in (0, 1):
        # The layers share their constants and their view of `gain`, but not their origins.
        modules = {origin["module"] for origin in plain[layer]["origins"]}
        assert modules == {f"blocks.{layer}", f"blocks.{layer}.fc"}
        assert ops(plain[layer]) == ["linear", "gelu", "unsqueeze", "mul"]
    (producer,) = plain[2]["producers"]
    assert producer["kernel"] == 1 and "needs whole rows" in producer["reason"]


def test_an_operator_is_named_only_where_it_runs(tmp_path):
    check = Checker("cpu", tmp_path)
    archive = check.export(nn.Conv2d(8, 8, 3, padding=1), torch.randn(2, 8, 6, 6))
    for flags in ([], ["--no-fuse"]):
        kernels = describe(archive, tmp_path, "cpu", *flags)["kernels"]
        assert all(ops(kernel) == ["conv2d"] for kernel in kernels) and len(kernels) > 1
        assert not any("conv" in k["name"] for k in kernels if k["kind"] != "gemm")
        assert sum("bias" in kernel["name"] for kernel in kernels) == 1


class Steered(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        def on_true(x):
            return self.a(x).relu()

        def on_false(x):
            return self.b(x).t().t().sin()

        y = torch.cond(x.sum() > 0, on_true, on_false, (x + 1,))
        start = torch.zeros((), dtype=torch.int64), y
        _, z = torch.while_loop(lambda i, z: i < 3, lambda i, z: (i + 1, z.tanh()), start)
        return z[z > 0.1].exp()


def test_branches_loops_and_sizes_from_data(tmp_path):
    archive = Checker("cpu", tmp_path).export(Steered(), torch.ones(4, 8))
    metadata = describe(archive, tmp_path)
    fates = {node["name"]: node.get("fate") for node in metadata["entries"][0]["nodes"]}
    assert fates["cond"] == fates["while_loop"] == "control"
    kernels = [kernel for kernel in metadata["kernels"] if kernel["kind"] != "copy"]
    origins = [ops(kernel) for kernel in kernels]
    for names in (["sum", "gt"], ["linear", "relu"], ["linear", "t", "t", "sin"], ["tanh"]):
        assert names in origins
    assert all(origins)
    reasons = {producer["reason"] for kernel in kernels for producer in kernel["producers"]}
    assert "between them, the host decides a size, a branch or a loop" in reasons

    library = tmp_path / "libmodel.so"
    timed = json.loads(run_ingot("bench", library, "--profile", "--json", "--calls=2").stdout)
    launches = {row["name"]: row["launches"] for row in timed["profile"]["kernels"]}
    assert launches["pointwise_tanh"] == 3
    assert ("gemm_bias_relu" in launches) != ("gemm_bias_sin" in launches)
    assert ingot.find_departure(archive, library, (torch.ones(4, 8),)) is None


def test_a_backward_kernel_names_only_the_layers_near_it(tmp_path):
    """All the norms divide by one count, whose operation has the origins of them all."""
    layers = [layer for _ in range(6) for layer in (nn.Linear(16, 16), nn.LayerNorm(16))]
    archive = Checker("cpu", tmp_path).export(nn.Sequential(*layers), torch.randn(32, 16))
    norms = [
        {origin["module"] for origin in kernel["origins"] if "layer_norm" in origin["op"]}
        for kernel in describe(archive, tmp_path, "cpu", "--train")["kernels"]
        if kernel["entry"] == "backward"
    ]
    assert len(set().union(*norms)) == 6
    assert max(map(len, norms)) < 6

"""Finds the first kernel of a library whose result departs from eager PyTorch's."""

import ast
import ctypes
import importlib
import itertools
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _abi
from ._errors import InputError
from ._golden import choose_entry
from ._model import Model, load

# Relative L2 errors that a whole network's rounding stays below, from the narrowest type on.
_TOLERANCES = {"bfloat16": 0.05, "float16": 0.01, "float32": 1e-4, "float64": 1e-10}
# Beyond this error, values are unrelated: either very wrong, or in a layout that was not tried.
_UNRELATED = 0.5

_Json = Mapping[str, Any]


@dataclass(frozen=True)
class Departure:
    """A kernel, and the node whose value it stores wrongly."""

    kernel: int
    """Its place among the `kernels` of the library's metadata."""
    name: str
    node: str
    op: str
    module: str
    source: str
    error: float
    """The relative L2 error, or for integers the share of elements that differ."""
    tolerance: float
    fragment: str

    def __str__(self) -> str:
        return (
            f"{self.source or 'no source line'}: kernel {self.kernel} ({self.name}) departs from "
            f"eager at {self.node} ({self.op}, in {self.module or 'the root module'}): "
            f"the error is {self.error:.3g}, and {self.tolerance:.3g} is allowed\n{self.fragment}"
        )


@contextmanager
def _observed(model: Model, observe: Callable[[_abi.KernelEvent], None]) -> Iterator[None]:
    """Lends the model a context of its own that calls `observe` after each kernel."""
    library, failures = model._library, []

    def report(user: int, event: Any) -> None:
        try:
            observe(event.contents)
        except BaseException as failure:  # ctypes would print it and carry on.
            failures.append(failure)

    options = _abi.ContextOptions(ctypes.sizeof(_abi.ContextOptions))
    options.observer = _abi.Observer(report)
    context = ctypes.c_void_p()
    library.call("context_create", library.model, options, context)
    usual, library.context.value = library.context.value, context.value
    try:
        yield
    finally:
        library.context.value = usual
        library.free("context_free", context)
    if failures:
        raise failures[0]


def _evaluate(size: int | str, symbols: Mapping[str, int]) -> int:
    """Raises KeyError for a formula with a size that is not among `symbols`."""
    functions: dict[Any, Callable[..., int]] = {
        ast.Add: operator.add,
        ast.Sub: operator.sub,
        ast.Mult: operator.mul,
        ast.FloorDiv: lambda a, b: a // b if b else 0,
        ast.Mod: lambda a, b: a % b if b else 0,
        "min": min,
        "max": max,
    }

    def value(node: Any) -> int:
        if isinstance(node, ast.BinOp):
            return functions[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Call):
            return functions[ast.unparse(node.func)](*map(value, node.args))
        if isinstance(node, ast.UnaryOp):
            return -value(node.operand)
        return symbols[node.id] if isinstance(node, ast.Name) else int(node.value)

    return value(ast.parse(str(size), mode="eval").body)


def _run_eager(
    program: Any, args: Sequence[Any], kwargs: Mapping[str, Any], wanted: set[str]
) -> dict[str, list[Any]]:
    """The tensors that each of the wanted nodes gives, on the CPU."""
    torch = importlib.import_module("torch")
    pytree = importlib.import_module("torch.utils._pytree")
    values: dict[str, list[Any]] = {}
    views: list[tuple[str, Any, int]] = []

    class Recorder(torch.fx.Interpreter):  # type: ignore[name-defined]
        def run_node(self, node: Any) -> Any:
            result = super().run_node(node)
            if node.op == "get_attr" and all("wrap_with" in str(u.target) for u in node.users):
                # The body of a `no_grad` or `autocast` block is a graph of its own.
                return Recorder(result).run
            if node.name in wanted:
                leaves = [leaf for leaf in pytree.tree_leaves(result) if torch.is_tensor(leaf)]
                values[node.name] = [leaf.to("cpu", copy=True) for leaf in leaves]
                views.extend((node.name, v, v._version) for v in leaves if v._base is not None)
            return result

    keywords = {name: kwargs[name] for name in program.call_spec.in_spec.child(1).context}
    given = iter(pytree.tree_leaves((tuple(args), keywords)))
    held = {**program.state_dict, **program.constants}
    inputs = []
    for spec, node in zip(program.graph_signature.input_specs, program.graph.nodes, strict=False):
        value = next(given) if spec.kind.name == "USER_INPUT" else held[spec.target]
        if torch.is_tensor(value):
            value = value.detach().to(node.meta["val"].device, copy=spec.kind.name != "PARAMETER")
        inputs.append(value)
    with torch.no_grad():
        Recorder(program.graph_module).run(*inputs)
    # A kernel stores a view as it is when it is read, which may be after a write.
    for name, view, version in views:
        if view._version != version:
            values[name].append(view.cpu())
    return values


def _error(actual: Any, expected: Any) -> float:
    if not expected.is_floating_point():
        return float((actual != expected).double().mean())
    actual, expected = actual.double(), expected.double()
    finite = actual.isfinite() & expected.isfinite()
    if not (finite | (actual == expected) | (actual.isnan() & expected.isnan())).all():
        return math.inf
    actual, expected = actual[finite], expected[finite]
    return float((actual - expected).norm() / max(expected.norm(), actual.norm(), 1e-300))


def _error_in_any_layout(actual: Any, expected: Any) -> float:
    """A kernel may store its result with the axes in another order, such as channels last."""
    torch = importlib.import_module("torch")
    actual, expected = actual.flatten(), expected.squeeze()
    sample = torch.randint(len(actual), (512,), generator=torch.Generator().manual_seed(0))
    orders = itertools.islice(itertools.permutations(range(expected.ndim)), 120)
    layouts = [expected.permute(order) for order in orders]
    layouts.sort(key=lambda layout: _error(actual[sample], layout.take(sample)))
    return min(_error(actual, layout.flatten()) for layout in [expected, layouts[0]])


def _matches(actual: Any, nodes: Sequence[tuple[int, Any]]) -> Iterator[tuple[float, int]]:
    """Each node's error, under each reading of a stored tensor as the value of some of `nodes`."""
    for index, expected in nodes:
        if expected.numel() == actual.numel():
            yield _error_in_any_layout(actual, expected), index
    # Merged projections lie side by side.
    widths = [expected.shape[-1] if expected.ndim else 0 for _, expected in nodes]
    if 1 < len(dict(nodes)) == len(nodes) and actual.ndim and sum(widths) == actual.shape[-1]:
        for part, (index, expected) in zip(actual.split(widths, -1), nodes, strict=True):
            if part.numel() == expected.numel():
                yield _error(part.flatten(), expected.flatten()), index


class _Search:
    """Compares what each kernel stores with eager's values of the nodes that it completes."""

    def __init__(self, model: Model, entry: _Json) -> None:
        self.model, self.entry = model, entry
        self.kernels: list[_Json] = model.metadata["kernels"]
        self.nodes: list[_Json] = entry["nodes"]
        self.last = {
            (kernel["target"], origin.get("index")): number
            for number, kernel in enumerate(self.kernels)
            if kernel["entry"] == entry["name"]
            for origin in kernel["origins"]
        }
        self.eager: dict[str, list[Any]] = {}
        # For each kernel that ran, in order: the least error that any of its results has, by node.
        self.errors: dict[int, dict[int, float]] = {}
        self.symbols: dict[str, int] = {}

    def wanted(self) -> set[str]:
        ambiguous = {
            node["node"] for node in self.nodes if node.get("node", node["name"]) != node["name"]
        }
        stored = {
            self.nodes[index]["node"]
            for kernel in self.kernels
            if kernel["entry"] == self.entry["name"]
            for result in kernel.get("results", [])
            for index in result["nodes"]
        }
        return stored - ambiguous

    def compare(self, number: int, result: _Json, actual: Any) -> None:
        kernel = self.kernels[number]
        absorbed = {
            operand for index in result["nodes"] for operand in self.nodes[index]["operands"]
        }
        nodes = [
            (index, tensor)
            for index in result["nodes"]
            if self.last.get((kernel["target"], index)) == number and index not in absorbed
            for tensor in self.eager.get(self.nodes[index]["node"], [])
            if tensor.is_floating_point() == actual.is_floating_point() and tensor.numel() > 0
        ]
        for error, index in _matches(actual, nodes):
            # Of a node that only this kernel uses, the result may hold no more than a step.
            if index in kernel["outputs"] or result["offset"] is None:
                self.errors[number][index] = min(self.errors[number].get(index, math.inf), error)

    def observe(self, event: _abi.KernelEvent) -> None:
        torch, library = importlib.import_module("torch"), self.model._library
        names = (symbol["name"] for symbol in self.entry["symbols"] + self.entry["data_symbols"])
        self.symbols = dict(zip(names, event.sizes[: event.num_sizes], strict=False))
        self.errors[event.kernel] = {}
        for result in self.kernels[event.kernel].get("results", []):
            shape, offset = self.evaluate(result["shape"]), result["offset"]
            if offset is None or shape is None or 0 in shape:
                continue
            actual = torch.empty(shape, dtype=getattr(torch, result["dtype"]), device="cpu")
            for start in self.evaluate([offset]) or []:
                place = actual.data_ptr(), event.workspace + start, actual.nbytes
                library.call("device_copy", library.model, *place, _abi.COPY_TO_HOST)
                self.compare(event.kernel, result, actual)

    def evaluate(self, sizes: Sequence[int | str]) -> list[int] | None:
        try:
            return [_evaluate(size, self.symbols) for size in sizes]
        except KeyError:
            return None

    def consumers(self, number: int) -> list[int]:
        return [
            other
            for other in self.errors
            if any(p["kernel"] == number for p in self.kernels[other].get("producers", []))
        ]

    def compare_remains(self, tensors: Sequence[Any]) -> None:
        """What is stored outside the workspace ends up in an output, an input or the state."""

        def outside(number: int) -> list[_Json]:
            return [r for r in self.kernels[number].get("results", []) if r["offset"] is None]

        def identify(result: _Json) -> tuple[str, int]:
            shape = self.evaluate(result["shape"])
            return "torch." + result["dtype"], -1 if shape is None else math.prod(shape)

        for number in self.errors:
            # One that a later kernel may have updated in place is no longer there to see.
            later = [self.kernels[other] for other in self.consumers(number)]
            scatters = (kernel for kernel in later if kernel["kind"] == "scatter")
            updated = {identify(result) for kernel in scatters for result in kernel["results"]}
            for result, tensor in itertools.product(outside(number), tensors):
                kind = str(tensor.dtype), tensor.numel()
                if kind == identify(result) and kind not in updated:
                    self.compare(number, result, tensor)

    def first(self, tolerance: float) -> Departure | None:
        def allowed(index: int) -> float:
            return tolerance if "float" in self.nodes[index]["type"] else 0

        def failures(number: int) -> list[tuple[float, int]]:
            return [(e, i) for i, e in self.errors[number].items() if not e <= allowed(i)]

        def is_vouched_for(number: int) -> bool:
            """Whether what is computed from the kernel's results agrees with eager."""
            users = self.consumers(number)
            return bool(users) and all(
                not failures(user) if self.errors[user] else is_vouched_for(user) for user in users
            )

        for number in self.errors:
            found = failures(number)
            if not found or (_UNRELATED < min(found)[0] < math.inf and is_vouched_for(number)):
                continue
            error, index = max(found)
            kernel, node = self.kernels[number], self.nodes[index]
            return Departure(
                kernel=number,
                name=kernel["name"],
                error=error,
                tolerance=allowed(index),
                fragment=kernel["fragment"],
                **{key: node[key] for key in ("node", "op", "module", "source")},
            )
        return None


def find_departure(
    program: Any,
    library: str | os.PathLike[str],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    entry: str | None = None,
    tolerance: float | None = None,
) -> Departure | None:
    """The first kernel of `library` whose result departs from eager's, or None if none does.

    `program` is the ExportedProgram or the archive that the library was compiled from, or a module
    that exports to the same graph. `tolerance` bounds each result's relative L2 error; by default
    it suits the narrowest floating type that a kernel stores. Neither `program` nor the arguments
    change.
    """
    torch = importlib.import_module("torch")
    pytree = importlib.import_module("torch.utils._pytree")
    if torch.is_tensor(args):
        raise InputError("`args` is a tuple of arguments, as in (x,)")

    def copies(device: Any = None) -> tuple[Any, Any]:
        call = tuple(args), dict(kwargs or {})
        return pytree.tree_map_only(torch.Tensor, lambda t: t.detach().to(device, copy=True), call)

    if isinstance(program, str | os.PathLike):
        program = torch.export.load(program)
    elif isinstance(program, torch.nn.Module):
        program = torch.export.export(program, *copies())

    with load(library) as model:
        described = choose_entry(model.metadata, entry)
        search = _Search(model, described)
        _require_same_graph(program, search.nodes)
        own_args, own_kwargs = copies("cuda" if model._library.on_gpu else "cpu")
        # An unobserved call first, so that the library refuses bad arguments in its own words.
        model.entry(described["name"])(*own_args, **own_kwargs)
        search.eager = _run_eager(program, *copies(), search.wanted())
        own_args, own_kwargs = copies("cuda" if model._library.on_gpu else "cpu")
        with _observed(model, search.observe):
            outputs = model.entry(described["name"])(*own_args, **own_kwargs)
            model.synchronize()
            remains = pytree.tree_leaves((outputs, own_args, own_kwargs, model.state()))
        search.compare_remains([leaf.cpu() for leaf in remains if torch.is_tensor(leaf)])

    if not any(search.errors.values()):
        raise InputError("no kernel stores a value that could be compared with eager's")
    stored = {r["dtype"] for n in search.errors for r in search.kernels[n].get("results", [])}
    default = next((limit for dtype, limit in _TOLERANCES.items() if dtype in stored), 0)
    return search.first(default if tolerance is None else tolerance)


def _require_same_graph(program: Any, nodes: Sequence[_Json]) -> None:
    graphs = (m.graph for m in program.graph_module.modules() if hasattr(m, "graph"))
    known = {(node.name, str(node.target)) for graph in graphs for node in graph.nodes}
    for node in nodes:
        if node.get("op", "").startswith("aten.") and (node["node"], node["op"]) not in known:
            raise InputError(
                f"the library has the node {node['node']} ({node['op']}), and the program does "
                "not; pass the archive that the library was compiled from"
            )

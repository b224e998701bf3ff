"""The backend behind `torch.compile(module, backend="ingot")`.

AOTAutograd turns each graph that Dynamo captures into ATen operators, and sees to gradients and to
aliased inputs. The graph is then exported and compiled at its first call. Parameters are inputs
like any other, so a library is right whatever becomes of them.
"""

import contextlib
import functools
import json
import operator
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention import SDPBackend, sdpa_kernel

from ._compile import compile as compile_library
from ._compile import run_command
from ._errors import InputError
from ._library import Library
from ._model import _RANDOM_STATE, Model

aten = torch.ops.aten
convert_element_type = torch.ops.prims.convert_element_type.default


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own formulas for the operators that ingot lacks, which are mostly gradients."""
    supported = {row["name"] for row in json.loads(run_command("ops", "--json"))["operators"]}
    # The other modules' formulas are in terms of `prims`.
    formulas = dict(torch._decomp.core_aten_decompositions().items()) | {
        op: formula
        for op, formula in torch._decomp.decomposition_table.items()
        if formula.__module__ == "torch._decomp.decompositions"
        and isinstance(op, torch._ops.OpOverload)
        and not op._schema.is_mutable
    }
    return {op: formula for op, formula in formulas.items() if str(op) not in supported}


def _value(node: fx.Node) -> Any:
    return node.meta.get("val")


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))


def _memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes from outermost to innermost, at the sizes that were traced."""
    strides = [s.node.hint or 0 if isinstance(s, torch.SymInt) else s for s in tensor.stride()]
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


def _use_portable_operators(graph: fx.Graph) -> None:
    """Replaces what tracing brings in that no exported model has."""
    for node in graph.find_nodes(op="call_function", target=convert_element_type):
        node.target, node.kwargs = aten._to_copy.default, {"dtype": node.args[1]}
        node.args = node.args[:1]

    for kernel in "flash", "efficient", "cudnn":
        op = getattr(aten, f"_scaled_dot_product_{kernel}_attention").default
        for node in graph.find_nodes(op="call_function", target=op):
            names = (argument.name for argument in op._schema.arguments)
            given = dict(zip(names, node.args, strict=False)) | node.kwargs
            query, key = (_value(x).shape for x in node.args[:2])
            causal = given.get("is_causal", False)
            # Flash attention aligns the mask of unequal lengths in another way.
            if kernel == "flash" and causal and query[2] != key[2]:
                continue
            if any(user.args[1] != 0 for user in node.users):
                continue
            with graph.inserting_before(node):
                result = graph.call_function(
                    aten.scaled_dot_product_attention.default,
                    (*node.args[:3], given.get("attn_bias"), given.get("dropout_p", 0.0), causal),
                    {"scale": given.get("scale"), "enable_gqa": bool(query[1] != key[1])},
                )
            result.meta["val"] = _value(node)[0]
            for user in list(node.users):
                user.replace_all_uses_with(result)
                graph.erase_node(user)
            graph.erase_node(node)


def _read_sizes_from_tensors(graph: fx.Graph) -> None:
    """Dynamo passes each dynamic size as an integer too, which export would take for another."""
    inputs = graph.find_nodes(op="placeholder")
    places = {
        size.node.expr: (node, axis)
        for node in inputs
        if isinstance(_value(node), torch.Tensor)
        for axis, size in enumerate(_value(node).shape)
        if isinstance(size, torch.SymInt)
    }
    for node in list(graph.nodes):
        value = _value(node)
        if isinstance(value, torch.SymInt) and value.node.expr in places:
            with graph.inserting_after(inputs[-1]):
                size = graph.call_function(aten.sym_size.int, places[value.node.expr])
            size.meta["val"] = value
            node.replace_all_uses_with(size)


def _find_computed(graph: fx.Graph) -> tuple[list[fx.Node], set[fx.Node]]:
    """The values that the library returns, and the nodes that make the graph's results of them.

    A library's outputs never share memory, so views and arithmetic on sizes stay with PyTorch.
    """
    computed: list[fx.Node] = []
    kept: set[fx.Node] = set()

    def visit(node: fx.Node) -> None:
        if node in kept or node in computed:
            return
        is_size = isinstance(_value(node), torch.SymInt | torch.SymBool | torch.SymFloat) and all(
            source.op == "placeholder" or not isinstance(_value(source), torch.Tensor)
            for source in node.all_input_nodes
        )
        if node.op != "call_function" or _is_view(node) or is_size:
            kept.add(node)
            for source in node.all_input_nodes:
                visit(source)
        else:
            computed.append(node)

    visit(graph.output_node())
    return computed, kept


def _dynamic_sizes(value: Any) -> Any:
    """What varies in a traced input, in the form that export takes."""
    varying = torch.export.Dim.AUTO
    if isinstance(value, torch.Tensor):
        return {axis: varying for axis, n in enumerate(value.shape) if isinstance(n, torch.SymInt)}
    return varying if isinstance(value, torch.SymInt) else None


def _call(model: Model, inputs: Sequence[Any]) -> Any:
    # Otherwise all graphs would draw the same numbers, whatever torch.manual_seed was told.
    if _RANDOM_STATE in model._storages:
        model.seed(int(torch.randint(2**63 - 1, (), device="cpu")))
    return model(*inputs)


class _Compiled:
    """Runs a graph that takes flat inputs, with a library for each case that it has met."""

    def __init__(self, module: fx.GraphModule, options: Mapping[str, Any]) -> None:
        self._module = module
        self._options = options
        self._models: list[Model] = []
        self._lock = threading.Lock()
        values = [_value(node) for node in module.graph.nodes]
        self._device = next(
            (v.device for v in values if isinstance(v, torch.Tensor) and v.device.type != "cpu"),
            torch.device("cpu"),
        )
        inputs = module.graph.find_nodes(op="placeholder")
        self._dynamic = [_dynamic_sizes(_value(node)) for node in inputs]

    def __call__(self, *given: Any) -> Any:
        # Beside tensors on a GPU there may be scalars on the host.
        inputs = [x.to(self._device) if isinstance(x, torch.Tensor) else x for x in given]
        for model in self._models:
            # Export may have assumed more about the sizes than Dynamo did.
            with contextlib.suppress(InputError):
                return _call(model, inputs)
        with self._lock:
            model = self._compile(given)
            self._models.append(model)
        return _call(model, inputs)

    def _compile(self, inputs: Sequence[Any]) -> Model:
        # Export reads no values. Fresh tensors share no memory, as later calls' need not.
        examples = tuple(
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
            if isinstance(x, torch.Tensor)
            else x
            for x in inputs
        )
        # A library takes a variable integer as a size, so a negative one has to be a constant.
        dynamic = tuple(
            None if isinstance(x, int) and x < 0 else sizes
            for x, sizes in zip(inputs, self._dynamic, strict=True)
        )
        with torch.no_grad(), torch.autocast(self._device.type, enabled=False):
            program = torch.export.export(self._module, examples, dynamic_shapes=dynamic)
        program.example_inputs = None
        target = "cpu"
        if self._device.type == "cuda":
            target = "sm_{}{}".format(*torch.cuda.get_device_capability(self._device))
        with tempfile.TemporaryDirectory(prefix="ingot-") as folder:
            path = Path(folder, "libgraph.so")
            compile_library(program, path, **{"target": target, **self._options})
            library = Library(str(path), self._device.index, torch.get_num_threads(), True)
        return Model(library)


def _extract(module: fx.GraphModule, computed: Sequence[fx.Node]) -> fx.GraphModule:
    """The graph up to `computed`, with each tensor's axes in the order that eager stores them."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    graph.graph_copy(module.graph, copies)
    graph.output(
        tuple(
            graph.call_function(aten.permute.default, (copies[node], _memory_order(_value(node))))
            if isinstance(_value(node), torch.Tensor)
            else copies[node]
            for node in computed
        )
    )
    inner = fx.GraphModule(module, graph)
    graph.eliminate_dead_code()
    inner.recompile()
    return inner


def _restore(tensor: torch.Tensor, axes: list[int], device: torch.device) -> torch.Tensor:
    """Undoes the permutation of `_extract`. Autograd must not take the result for a view."""
    shape, strides = ([sizes[axis] for axis in axes] for sizes in (tensor.shape, tensor.stride()))
    if axes != sorted(axes):
        tensor = tensor.new_empty(0).set_(tensor.untyped_storage(), 0, shape, strides)
    return tensor.to(device)


def _compile_graph(
    module: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[[list[Any]], Any]:
    _use_portable_operators(module.graph)
    _read_sizes_from_tensors(module.graph)
    computed, kept = _find_computed(module.graph)
    inner = _extract(module, computed)
    inputs = inner.graph.find_nodes(op="placeholder")
    used = [bool(node.users) for node in inputs]
    for node in inputs:
        if not node.users:
            inner.graph.erase_node(node)
    inner.recompile()

    root = torch.nn.Module()
    graph = fx.Graph()
    copies = {node: graph.node_copy(node) for node in module.graph.find_nodes(op="placeholder")}
    if len(inner.graph.nodes) > 1:
        root.compiled = _Compiled(inner, options)  # type: ignore[assignment]
        arguments = [node for node, is_used in zip(copies.values(), used, strict=True) if is_used]
        results = graph.call_method("__call__", (graph.get_attr("compiled"), *arguments))
    for index, node in enumerate(computed):
        copies[node] = graph.call_function(operator.getitem, (results, index))
        if isinstance(value := _value(node), torch.Tensor):
            order = _memory_order(value)
            axes = [order.index(axis) for axis in range(value.ndim)]
            copies[node] = graph.call_function(_restore, (copies[node], axes, value.device))
    for node in module.graph.nodes:
        if node in kept and node not in copies:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.op == "get_attr":
                setattr(root, node.target, getattr(module, node.target))
    outer = fx.GraphModule(root, graph)

    def run(arguments: list[Any]) -> Any:
        return outer.forward(*arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def backend(
    graph: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of `ingot.compile`."""
    compiler = functools.partial(_compile_graph, options=options or {})
    capture = aot_autograd(
        fw_compiler=compiler, decompositions=_decompositions(), keep_inference_input_mutations=True
    )
    # Written out, attention has a gradient that needs none of PyTorch's own kernels.
    trains = torch.is_grad_enabled() and any(
        isinstance(x, torch.Tensor) and x.requires_grad for x in example_inputs
    )
    with sdpa_kernel(SDPBackend.MATH) if trains else contextlib.nullcontext():
        return capture(graph, example_inputs)

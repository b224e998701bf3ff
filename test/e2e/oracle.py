"""Runs a module eagerly and records everything that a compiled library must reproduce."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from bench.accuracy import Copier, tensors_in, wider_dtype


@dataclass(frozen=True)
class Call:
    """The arguments of one call."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """What one call returned, and what its inputs and the module's tensors held afterwards."""

    outputs: Any
    inputs: Any
    state: dict[str, torch.Tensor]
    # For each storage of the module that the call changed, the names it goes by.
    written: list[set[str]]


def _module_tensors(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    found = dict(module.named_buffers(remove_duplicate=False))
    found |= module.named_parameters(remove_duplicate=False)
    for prefix, child in module.named_modules(remove_duplicate=False):
        for name, value in vars(child).items():
            if isinstance(value, torch.Tensor):
                found[f"{prefix}.{name}".lstrip(".")] = value
    return found


def _snapshot(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), tree)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def _run(
    module: torch.nn.Module,
    calls: Sequence[Call],
    floats: torch.dtype | None = None,
    mode: AbstractContextManager[Any] | None = None,
) -> list[Outcome]:
    module = Copier(floats).module(module)
    before = _snapshot(_module_tensors(module))
    outcomes = []
    for call in calls:
        args, kwargs = Copier(floats).tree((call.args, dict(call.kwargs)))
        with torch.no_grad(), mode or nullcontext():
            outputs = module(*args, **kwargs)
        state = {}
        written: dict[int, set[str]] = {}
        for name, tensor in _module_tensors(module).items():
            if name in before and not torch.equal(_bytes(tensor), _bytes(before[name])):
                written.setdefault(tensor.untyped_storage().data_ptr(), set()).add(name)
                before[name] = tensor.detach().clone()
            state[name] = before.get(name, tensor)
        outcomes.append(Outcome(_snapshot(outputs), (args, kwargs), state, [*written.values()]))
    return outcomes


def run_eager(module: torch.nn.Module, calls: Sequence[Call]) -> list[Outcome]:
    """Makes the calls in order on one copy of `module`. Neither it nor the arguments change."""
    return _run(module, calls)


class _WidenOperands(TorchDispatchMode):
    """Widens the operands of an operator that refuses a mixture of dtypes."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return op(*args, **(kwargs or {}))
        except RuntimeError:
            in_place = op._schema.is_mutable
            dtype = args[0].dtype if in_place else self.dtype
            args, kwargs = pytree.tree_map_only(
                torch.Tensor, lambda t: t.to(dtype) if t.is_floating_point() else t, (args, kwargs)
            )
            return op(*args, **(kwargs or {}))


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def run_wide(module: torch.nn.Module, calls: Sequence[Call]) -> list[Outcome]:
    """As `run_eager`, with weights and inputs widened. Casts that the program spells out stay."""
    dtype = wider_dtype([*module.parameters(), *tensors_in((calls[0].args, dict(calls[0].kwargs)))])
    with _default_dtype(dtype):
        try:
            return _run(module, calls, dtype)
        except RuntimeError:
            # The program makes or captures narrow tensors of its own. The mode is a second
            # resort because higher-order operators such as `cond` do not run under it.
            return _run(module, calls, dtype, _WidenOperands(dtype))

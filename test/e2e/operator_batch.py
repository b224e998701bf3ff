"""Gathers many independent calls into one module, so that they cost one export and one compile."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true
from torch.utils import _pytree as pytree

from bench.accuracy import tensors_in
from harness import Checker
from oracle import Call


def _predicts(traced: torch.Tensor, eager: torch.Tensor) -> bool:
    """A size that depends on data is symbolic, and predicts any in its range."""
    return (traced.dtype, traced.ndim) == (eager.dtype, eager.ndim) and all(
        not statically_known_true(size != actual)
        for size, actual in zip(traced.shape, eager.shape, strict=True)
    )


def traces_as_it_runs(function: Callable[..., Any], call: Call) -> bool:
    """Whether eager accepts the call, and PyTorch's tracing predicts the types of its results."""
    arguments = call.args, dict(call.kwargs)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, arguments)
            eager = function(*args, **kwargs)
            with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
                args, kwargs = pytree.tree_map_only(torch.Tensor, mode.from_tensor, arguments)
                traced = tensors_in(function(*args, **kwargs))
                return all(_predicts(*pair) for pair in zip(traced, tensors_in(eager), strict=True))
    except Exception:
        return False


class Batch:
    """The module takes every call's tensors, and returns each call's result under its label."""

    def __init__(self) -> None:
        self._calls: dict[str, tuple[Callable[..., Any], list[Any], pytree.TreeSpec]] = {}
        self.inputs: list[torch.Tensor] = []

    @property
    def labels(self) -> list[str]:
        return list(self._calls)

    def add(self, label: str, function: Callable[..., Any], call: Call) -> None:
        leaves, structure = pytree.tree_flatten((call.args, dict(call.kwargs)))
        self._calls[label] = function, leaves, structure
        self.inputs += [tensor.detach().clone() for tensor in tensors_in(leaves)]

    def offer(self, label: str, function: Callable[..., Any], call: Call) -> None:
        if traces_as_it_runs(function, call):
            self.add(label, function, call)

    def _run(self, tensors: tuple[torch.Tensor, ...]) -> dict[str, Any]:
        remaining = iter(tensors)
        results = {}
        for label, (function, leaves, structure) in self._calls.items():
            filled = [next(remaining) if isinstance(x, torch.Tensor) else x for x in leaves]
            args, kwargs = pytree.tree_unflatten(filled, structure)
            results[label] = function(*args, **kwargs)
        return results

    def program(self) -> Callable[..., dict[str, Any]]:
        return lambda *tensors: self._run(tensors)

    def check(self, check: Checker) -> None:
        if self._calls:
            check(self.program(), *self.inputs)

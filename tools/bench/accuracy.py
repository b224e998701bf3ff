"""What "right" means, for the tests and the benchmarks alike.

Eager PyTorch defines the result. Integers, NaNs and infinities match it exactly. A floating
result's relative L2 error against a wider reference is at most twice eager's own, plus 4 epsilon
of its dtype.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch.utils import _pytree as pytree

T = TypeVar("T")


class Mismatch(AssertionError):
    """A result departs from eager by more than the contract allows."""


@dataclass(frozen=True)
class Errors:
    """Relative L2 errors against the wider reference."""

    actual: float = 0.0
    eager: float = 0.0
    allowed: float = 0.0


def tensors_in(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def wider_dtype(tensors: Iterable[torch.Tensor]) -> torch.dtype:
    """float32 if every floating tensor is 16-bit, else float64."""
    widths = {tensor.element_size() for tensor in tensors if tensor.is_floating_point()}
    return torch.float32 if widths and max(widths) <= 2 else torch.float64


class Copier:
    """Copies modules and arguments to another device or floating dtype.

    Unlike `Tensor.to`, it keeps strides, offsets and the sharing of storage, on which a program
    that writes in place depends. One copier serves one set of values.
    """

    def __init__(self, floats: torch.dtype | None = None, device: str | None = None) -> None:
        self._floats = floats
        self._device = device
        # The source stays alive beside its copy, so that its address cannot be reused.
        self._storages: dict[tuple[int, torch.dtype], tuple[torch.Tensor, torch.Tensor]] = {}

    def tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        dtype = self._floats if self._floats and tensor.is_floating_point() else tensor.dtype
        storage = tensor.untyped_storage()
        key = (storage.data_ptr(), tensor.dtype)
        if key not in self._storages:
            whole = tensor.detach().as_strided(
                (storage.nbytes() // tensor.element_size(),), (1,), 0
            )
            self._storages[key] = whole, whole.to(self._device or tensor.device, dtype, copy=True)
        copied = self._storages[key][1]
        return copied.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def tree(self, tree: T) -> T:
        return pytree.tree_map_only(torch.Tensor, self.tensor, tree)

    def module(self, module: torch.nn.Module) -> torch.nn.Module:
        # The memo finds tensors that `Module.to` misses, such as those inside a key/value cache.
        memo: dict[int, object] = {}
        copied = copy.deepcopy(module, memo)
        if self._floats or self._device:
            for value in memo.values():
                if isinstance(value, torch.Tensor):
                    value.data = self.tensor(value)
        return copied


@contextmanager
def poisoned_allocations() -> Iterator[None]:
    """Makes `torch.empty` hold NaN or the largest integer, so that an unwritten output shows."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def _require_equal(
    what: str, differs: torch.Tensor, actual: torch.Tensor, eager: torch.Tensor
) -> None:
    if differs.any():
        raise Mismatch(f"{what} differs from eager {_locate(differs, actual, eager)}")


def _locate(differs: torch.Tensor, actual: torch.Tensor, eager: torch.Tensor) -> str:
    """The box around the wrong elements usually names the tile or the edge at fault."""
    places = differs.nonzero()
    first = tuple(places[0].tolist())
    box = ", ".join(f"{axis.min()}:{axis.max() + 1}" for axis in places.unbind(1))
    return (
        f"in {len(places)} elements within [{box}] of {list(differs.shape)}; "
        f"at {list(first)} it is {actual[first].item()} and eager has {eager[first].item()}"
    )


def compare(
    what: str, actual: torch.Tensor, eager: torch.Tensor, wide: torch.Tensor | None
) -> Errors:
    """Raises Mismatch unless `actual` is right. Without `wide`, it must equal `eager`."""
    if actual.shape != eager.shape or actual.dtype != eager.dtype:
        raise Mismatch(
            f"{what} is {actual.dtype}{list(actual.shape)}, "
            f"but eager's is {eager.dtype}{list(eager.shape)}"
        )
    actual = actual.to(eager.device)
    if not eager.is_floating_point():
        _require_equal(what, actual != eager, actual, eager)
        return Errors()

    epsilon = torch.finfo(eager.dtype).eps
    # No wider than needed: a language model's logits take gigabytes.
    exact = torch.float64 if wide is None else torch.promote_types(wide.dtype, eager.dtype)
    exact = torch.promote_types(exact, torch.float32)
    actual, eager = actual.to(exact), eager.to(exact)
    differs = (actual != eager) & ~(actual.isnan() & eager.isnan())
    if wide is None:
        _require_equal(what, differs, actual, eager)
        return Errors()
    _require_equal(what, differs & ~(actual.isfinite() & eager.isfinite()), actual, eager)

    # Where only the reference overflows or is undefined, eager stands in for it.
    wide = torch.where(wide.isfinite(), wide.to(exact), eager)
    finite = eager.isfinite()
    actual, eager, wide = (torch.where(finite, values, 0) for values in (actual, eager, wide))
    if wide.numel() == 0:
        return Errors()
    # Scaling keeps the squares of large values from overflowing.
    scale = wide.abs().max().item() or 1.0
    size = (wide / scale).norm().item()
    error, own = (((values - wide) / scale).norm().item() for values in (actual, eager))
    allowed = 2 * own + 4 * epsilon * size
    errors = Errors(*(norm / (size or 1.0) for norm in (error, own, allowed)))
    if not error <= allowed:
        distance = (actual - wide).abs()
        raise Mismatch(
            f"{what} has relative error {errors.actual:.3g}, but eager's own is {errors.eager:.3g} "
            f"and {errors.allowed:.3g} is allowed; it is furthest off "
            + _locate(distance >= distance.max() / 8, actual, eager)
        )
    return errors

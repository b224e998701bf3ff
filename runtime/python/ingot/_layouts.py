"""Refuses strides that would change what a model computes, as they do under `as_strided`."""

from collections.abc import Mapping
from typing import Any

from ._errors import InputError
from ._tensors import dense_strides


def check_layout(name: str, exported: Mapping[str, Any], tensor: Any) -> None:
    """`exported` is the "layout" of an input's "calling" metadata."""
    if hasattr(tensor, "stride"):
        strides, offset = tensor.stride(), tensor.storage_offset()
    elif hasattr(tensor, "strides"):
        strides, offset = [stride // tensor.itemsize for stride in tensor.strides], 0
    else:
        raise InputError(f"'{name}' must be a tensor or an array that tells its strides")
    shape = tuple(tensor.shape)
    # The library words the refusal of a wrong rank.
    if 0 in shape or len(exported.get("order", exported.get("strides", shape))) != len(shape):
        return

    def equals(wanted: Any) -> bool:
        return all(n == 1 or a == b for n, a, b in zip(shape, strides, wanted, strict=True))

    if "order" in exported or "strides" in exported:
        wanted = exported.get("strides") or dense_strides(shape, exported["order"])
        problem = None if equals(wanted) else f"the strides {list(wanted)}, not {list(strides)}"
    else:
        dense = equals(dense_strides(shape, range(len(shape))))
        problem = "gaps in its storage, as the example had" if dense else None
    if not problem and exported.get("offset", offset) != offset:
        problem = f"the storage offset {exported['offset']}, not {offset}"
    if problem:
        raise InputError(
            f"'{name}' must have {problem}: its layout decides what `as_strided` reads, "
            "or whether a tensor that the model writes is a view or a copy"
        )

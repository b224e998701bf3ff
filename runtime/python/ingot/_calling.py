"""Turns a Python call into an entry's flat tensors, and its outputs into eager's result."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from ._errors import InputError
from ._layouts import check_layout
from ._structure import Structure


def _constant(leaf: Mapping[str, Any]) -> Any:
    return float(leaf["value"]) if leaf.get("float") else leaf["value"]


def _is_same(given: Any, baked: Any) -> bool:
    # 2 and 2.0 are equal, but promote a tensor's dtype differently.
    if not isinstance(given, type(baked)) or isinstance(given, bool) != isinstance(baked, bool):
        return False
    # As text, one NaN equals another, and the two zeros differ.
    return bool(given.hex() == baked.hex() if isinstance(baked, float) else given == baked)


def _check_constant(leaf: Mapping[str, Any], given: Any) -> None:
    baked = _constant(leaf)
    if _is_same(given, baked):
        return
    shown = repr(given) if isinstance(given, numbers.Number | str | None) else type(given).__name__
    raise InputError(f"'{leaf['name']}' was exported as the constant {baked!r}, but is {shown}")


class Calling:
    """An entry's "calling" metadata."""

    def __init__(self, entry: str, metadata: Mapping[str, Any]) -> None:
        named_tuples = metadata.get("namedtuple_fields", {})
        positional, keyword = Structure.parse(metadata["in_spec"], named_tuples).children
        self._entry = entry
        self._positional = len(positional.children)
        self._arguments = [*positional.children, *keyword.children]
        self._names = [*metadata["arg_names"][: self._positional], *(keyword.keys or [])]
        self._result = Structure.parse(metadata["out_spec"], named_tuples)
        self._inputs = metadata["inputs"]
        self._outputs = metadata["outputs"]

    def _refuse(self, problem: str) -> InputError:
        names = list(self._names)
        if len(names) > self._positional:
            names.insert(self._positional, "*")
        return InputError(f"{self._entry}({', '.join(names)}) {problem}")

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        # The archive does not say where in the signature the example's keyword arguments were.
        if len(args) > self._positional:
            raise self._refuse(f"got {len(args)} positional arguments")
        rest = self._names[len(args) :]
        for name in kwargs:
            if name not in rest:
                reason = "twice" if name in self._names else "which it was not exported with"
                raise self._refuse(f"got the argument '{name}', {reason}")
        if len(kwargs) < len(rest):
            missing = ", ".join(f"'{name}'" for name in rest if name not in kwargs)
            raise self._refuse(f"is missing {missing}")
        return [*args, *(kwargs[name] for name in rest)]

    def flatten(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[dict[int, Any], dict[int, int]]:
        """The tensors and the variable integers of a call, each by the index of its input."""
        leaves: list[Any] = []
        values = self._bind(args, kwargs)
        for name, structure, value in zip(self._names, self._arguments, values, strict=True):
            structure.flatten(value, name, leaves)

        tensors, sizes = {}, {}
        for leaf, value in zip(self._inputs, leaves, strict=True):
            if leaf["kind"] == "tensor":
                tensors[leaf["index"]] = value
                if "layout" in leaf:
                    check_layout(leaf["name"], leaf["layout"], value)
            elif leaf["kind"] == "constant":
                _check_constant(leaf, value)
            elif isinstance(value, numbers.Integral) and int(value) >= 0:
                sizes[leaf["index"]] = int(value)
            else:
                raise InputError(f"'{leaf['name']}' must be a non-negative integer, not {value!r}")
        return tensors, sizes

    def result(self, outputs: Sequence[Any]) -> Any:
        def value(leaf: Mapping[str, Any]) -> Any:
            if leaf["kind"] == "constant":
                return _constant(leaf)
            output = outputs[leaf["index"]]
            return output.item() if leaf["kind"] == "scalar" else output

        return self._result.build(map(value, self._outputs))

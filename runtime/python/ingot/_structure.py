"""PyTorch's serialized pytree specs: nested values to flat leaves, and back.

Built-in containers are handled here, so that PyTorch is optional. Registered classes, such as
transformers' outputs, go through PyTorch's own registry when the program has imported it.
"""

import collections
import contextlib
import functools
import importlib
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._errors import InputError

_SEQUENCES: dict[str, Callable[[Any], Any]] = {
    "builtins.tuple": tuple,
    "builtins.list": list,
    "torch.fx.immutable_collections.immutable_list": list,
}
_MAPPINGS: dict[str, Callable[[Any], Any]] = {
    "builtins.dict": dict,
    "collections.OrderedDict": collections.OrderedDict,
    "torch.fx.immutable_collections.immutable_dict": dict,
}
_NAMED_TUPLE = "collections.namedtuple"
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


class Structure:
    """One node of a spec."""

    def __init__(self, node: dict[str, Any], named_tuples: Mapping[str, Sequence[str]]) -> None:
        self._type: str | None = node["type"]
        self._context = node["context"]
        self._fields = named_tuples.get(self._context) if self._type == _NAMED_TUPLE else None
        self.children = [Structure(child, named_tuples) for child in node["children_spec"]]
        self.keys = self._read_keys()

    @staticmethod
    def parse(text: str, named_tuples: Mapping[str, Sequence[str]]) -> "Structure":
        _protocol, root = json.loads(text)
        return Structure(root, named_tuples)

    def _read_keys(self) -> list[Any] | None:
        """The children's names, for a dictionary, a dataclass or a class that flattens like one."""
        try:
            keys = json.loads(self._context) if isinstance(self._context, str) else self._context
        except ValueError:
            return None
        if isinstance(keys, dict):
            keys = keys.get("dict_context")
        if not isinstance(keys, list):
            return None
        if self._type not in _MAPPINGS and len(keys) == 2 and isinstance(keys[0], list):
            keys = keys[0]
        # JSON turned tuple keys into lists.
        keys = [tuple(key) if isinstance(key, list) else key for key in keys]
        return keys if len(keys) == len(self.children) else None

    @functools.cached_property
    def _registered(self) -> Any:
        """This level alone as PyTorch's TreeSpec, or None if PyTorch does not know the class."""
        pytree = sys.modules.get("torch.utils._pytree")
        if pytree is None or self._type is None:
            return None
        # The name comes from an archive, so it may not choose what else gets imported.
        if self._type.startswith("transformers."):
            with contextlib.suppress(ImportError):
                importlib.import_module(self._type.rpartition(".")[0])
        level = {
            "type": self._type,
            "context": self._context,
            "children_spec": [_LEAF] * len(self.children),
        }
        try:
            return pytree.treespec_loads(json.dumps([1, level]))
        except (NotImplementedError, KeyError):
            return None

    @functools.cached_property
    def _make(self) -> Callable[[list[Any]], Any]:
        keys = self.keys
        if self._type in _SEQUENCES:
            return _SEQUENCES[self._type]
        if self._type not in _MAPPINGS and self._registered is not None:
            return self._registered.unflatten
        if self._fields is not None:
            name = self._context.rpartition(".")[2]
            name = name if name.isidentifier() else "Result"
            factory: Any = collections.namedtuple
            return factory(name, self._fields, rename=True)._make
        if keys is None:
            return tuple
        mapping = _MAPPINGS.get(self._type or "", dict)
        return lambda values: mapping(zip(keys, values, strict=True))

    def build(self, leaves: Iterator[Any]) -> Any:
        if self._type is None:
            return next(leaves)
        return self._make([child.build(leaves) for child in self.children])

    def flatten(self, value: Any, path: str, leaves: list[Any]) -> None:
        """Appends the leaves of `value`, which messages call `path`."""
        if self._type is None:
            leaves.append(value)
            return
        labels = range(len(self.children)) if self.keys is None else self.keys
        for label, child, item in zip(labels, self.children, self._split(value, path), strict=True):
            child.flatten(item, f"{path}[{label!r}]", leaves)

    def _split(self, value: Any, path: str) -> Sequence[Any]:
        count = len(self.children)
        if self.keys is not None and isinstance(value, Mapping):
            if set(value) != set(self.keys):
                raise InputError(f"{path} must have the keys {self.keys}, not {list(value)}")
            return [value[key] for key in self.keys]
        if self.keys is None and isinstance(value, tuple | list | collections.deque):
            if len(value) != count:
                raise InputError(f"{path} must have {count} items, not {len(value)}")
            return value
        if self._registered is not None and isinstance(value, self._registered.type):
            pytree = sys.modules["torch.utils._pytree"]
            items, level = pytree.tree_flatten(value, is_leaf=lambda item: item is not value)
            if level != self._registered:
                raise InputError(f"{path} must hold {self._context}, not {level.context}")
            return list(items)
        wanted = (self._type or "").removeprefix("builtins.")
        raise InputError(f"{path} must be a {wanted} of {count} items, not {type(value).__name__}")

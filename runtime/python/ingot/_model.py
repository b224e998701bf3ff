"""A loaded library as a callable object."""

import ctypes
import json
import numbers
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from . import _abi
from ._calling import Calling
from ._errors import InputError
from ._launch import Launcher
from ._library import Library, TensorInfo, read_tensor_infos
from ._tensors import HOST, Device, Framework, arrays_among, describe, framework_of, item_bytes

_RANDOM_STATE = "ingot.random"


class Entry:
    """One entry point. Call it as the exported module was called."""

    def __init__(self, launcher: Launcher, calling: Mapping[str, Any]) -> None:
        self.name = launcher.name.decode()
        self._launcher = launcher
        self._run: Callable[[Framework, Sequence[Any]], Sequence[Any]] = launcher.run
        self._calling = Calling(self.name, calling)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        launcher = self._launcher
        tensors, sizes = self._calling.flatten(args, kwargs)
        framework = framework_of(list(tensors.values()))
        inputs = [
            framework.adopt(tensors[index], info.name, info.written)
            if index in tensors
            else framework.empty((sizes[index], 0), (0, 1), "uint8", launcher.library.device)
            for index, info in enumerate(launcher.inputs)
        ]
        # Among PyTorch's tensors, an array that the model only reads was adopted as a copy.
        if not framework.host_only and (arrays := arrays_among(tensors)):
            launcher.refuse_overlap([arrays.get(index, each) for index, each in enumerate(inputs)])
        return self._calling.result(self._run(framework, inputs))


class Model:
    """A library with its own copy of the mutable state. Calls from several threads take turns."""

    def __init__(self, library: Library) -> None:
        self._library = library
        info = library.info
        self.name: str = info.name.decode()
        self.target: str = info.target.decode()
        self.rank, self.num_ranks = library.rank, library.num_ranks
        self.metadata: dict[str, Any] = library.metadata
        self._storages = {s.name: s for s in read_tensor_infos(info.states, info.num_states)}
        # The C interface copies whole storages, and several buffers may be views of one.
        self._state_views = {
            view["name"]: (storage["name"], view)
            for storage in self.metadata["state"]
            for view in storage["tensors"]
        }
        weights = read_tensor_infos(info.weights, info.num_weights)
        self.weights: Mapping[str, TensorInfo] = {weight.name: weight for weight in weights}
        self._entries: dict[str, Entry] = {}
        for index, described in enumerate(self.metadata["entries"]):
            entry = Entry(Launcher(library, info.entries[index].contents), described["calling"])
            self._entries[entry.name] = entry

    @property
    def entries(self) -> list[str]:
        return list(self._entries)

    def entry(self, name: str) -> Entry:
        if name not in self._entries:
            raise InputError(f"there is no entry point '{name}'; the model has {self.entries}")
        return self._entries[name]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the only entry point, or else the one named "forward"."""
        name = next(iter(self._entries)) if len(self._entries) == 1 else "forward"
        return self.entry(name)(*args, **kwargs)

    def state(self) -> dict[str, Any]:
        """A copy of every buffer that the model writes, by name."""
        framework = framework_of([])
        with self._library.lock:
            copies = {name: self._read(name, framework) for name in self._storages}
        return {
            name: framework.view(copies[storage], view["shape"], view["strides"], view["offset"])
            for name, (storage, view) in self._state_views.items()
        }

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Writes all state, a training library's parameters included, as a safetensors file."""
        self._library.call("state_save", self._library.context, os.fsencode(path))

    def load_state(self, values: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Overwrites the named buffers, or all state from a file that `save_state` wrote.

        If one of them is refused, none changes.
        """
        if not isinstance(values, Mapping):
            self._library.call("state_load", self._library.context, os.fsencode(values))
            return
        framework = framework_of(list(values.values()))
        copies: dict[str, Any] = {}
        with self._library.lock:
            for name, value in values.items():
                if name not in self._state_views:
                    raise InputError(f"there is no state '{name}', only {list(self._state_views)}")
                storage, view = self._state_views[name]
                tensor = framework.adopt(value, name, written=False)
                layout, dtype = framework.layout(tensor, name), self._storages[storage].dtype
                if (layout.dtype, list(layout.shape)) != (dtype, view["shape"]):
                    raise InputError(
                        f"the state '{name}' must be {dtype}{view['shape']}, "
                        f"not {layout.dtype}{list(layout.shape)}"
                    )
                if storage not in copies:
                    copies[storage] = self._read(storage, framework)
                part = framework.view(
                    copies[storage], layout.shape, view["strides"], view["offset"]
                )
                framework.copy(part, tensor)
            for storage, copy in copies.items():
                self._transfer("state_write", storage, framework, copy)

    def reset_state(self) -> None:
        """Gives every state the value it had at export."""
        self._library.call("state_reset", self._library.context, None, None)

    def seed(self, seed: int, offset: int = 0) -> None:
        """Restarts the model's random numbers. Does nothing for a model that draws none."""
        for name, value in (("seed", seed), ("offset", offset)):
            if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**64:
                raise InputError(f"the {name} must be an integer in [0, 2**64), not {value!r}")
        if _RANDOM_STATE in self._storages:
            self._transfer_random("state_write", int(seed), int(offset))

    def random_state(self) -> tuple[int, int] | None:
        """The seed and offset of the next call, or None for a model that draws no numbers."""
        if _RANDOM_STATE not in self._storages:
            return None
        return self._transfer_random("state_read", 0, 0)

    def _transfer_random(self, function: str, seed: int, offset: int) -> tuple[int, int]:
        library, words = self._library, (ctypes.c_uint64 * 2)(seed, offset)
        argument = _abi.DLTensor(ctypes.addressof(words))
        describe(argument, "int64", (2,), (0,), HOST)
        library.call(function, library.context, _RANDOM_STATE.encode(), argument, None)
        return words[0], words[1]

    def load_weights(self, values: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Replaces weights by name, from tensors or a safetensors file, and folds them again.

        If one of them is refused, none changes. A buffer that the model writes takes its new value
        now, and again at each `reset_state`.
        """
        library = self._library
        with library.lock:
            if isinstance(values, Mapping):
                self._write_weights(values)
            else:
                library.call("weights_load", library.model, os.fsencode(values))
                with open(values, "rb") as file:
                    values = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            for storage in {s for name, (s, _) in self._state_views.items() if name in values}:
                library.call("state_reset", library.context, storage.encode(), None)

    def _write_weights(self, values: Mapping[str, Any]) -> None:
        library = self._library
        framework = framework_of(list(values.values()))
        tensors = [framework.adopt(value, name, False) for name, value in values.items()]
        arguments = (_abi.DLTensor * len(values))()
        for name, tensor, argument in zip(values, tensors, arguments, strict=True):
            dtype, shape, strides, device = framework.layout(tensor, name)
            if any(stride % item_bytes(dtype) for stride in strides):
                raise InputError(f"the strides of '{name}' are not whole elements")
            describe(argument, dtype, shape, range(len(shape)), device)
            for axis, stride in enumerate(strides):
                argument.strides[axis] = stride // item_bytes(dtype)
            argument.data = framework.address(tensor)
        names = (ctypes.c_char_p * len(values))(*(name.encode() for name in values))
        library.call("weights_write", library.model, names, arguments, len(values))

    def _state_device(self, framework: Framework) -> Device:
        return HOST if framework.host_only else self._library.device

    def _read(self, storage: str, framework: Framework) -> Any:
        info = self._storages[storage]
        copy = framework.empty(info.shape, info.order, info.dtype, self._state_device(framework))
        self._transfer("state_read", storage, framework, copy)
        return copy

    def _transfer(self, function: str, storage: str, framework: Framework, tensor: Any) -> None:
        library, info = self._library, self._storages[storage]
        device = self._state_device(framework)
        argument = _abi.DLTensor(framework.address(tensor))
        describe(argument, info.dtype, info.shape, info.order, device)
        library.call(
            function, library.context, storage.encode(), argument, framework.stream(device)
        )

    def synchronize(self) -> None:
        """Waits for queued GPU work, and raises FaultError if a kernel met bad data."""
        self._library.call("synchronize", self._library.context)

    def save_tuning(self, path: str | os.PathLike[str]) -> None:
        """Writes the schedules that a lazy library has chosen so far, as a tuning file."""
        library, length = self._library, ctypes.c_size_t()
        with library.lock:
            library.call("tuning", library.model, None, 0, length)
            text = ctypes.create_string_buffer(length.value + 1)
            library.call("tuning", library.model, text, len(text), length)
        target = Path(path)
        with tempfile.TemporaryDirectory(prefix=".ingot-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(text.value)
            draft.replace(target)

    def close(self) -> None:
        """Frees the model and unloads its library now, not when it is garbage collected."""
        self._library.close()

    def __reduce__(self) -> Any:
        raise TypeError("a loaded model cannot be pickled or copied: load its library again")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ingot.Model {self.name!r} for {self.target}, entries {self.entries}>"


def load(
    path: str | os.PathLike[str],
    *,
    device: int | None = None,
    threads: int = 0,
    cuda_graphs: bool = True,
    weights: str | os.PathLike[str] | None = None,
    communicator: int | None = None,
) -> Model:
    """Loads the library at `path`, which is never searched for.

    `device` is a GPU's ordinal, by default PyTorch's current one. `threads` limits a CPU library;
    0 means as many as the process may use. `weights` is a safetensors file to use instead of the
    library's own weights, or of some of them. If the program has imported PyTorch, the model is
    also a torch.nn.Module. For a sharded library, `communicator` is the address of an MPI_Comm, or
    an ncclComm_t; by default the ranks are all the processes that the launcher started.
    """
    from ._training import TrainingModel  # It builds on this module.

    file = None if weights is None else os.fsencode(weights)
    library = Library(os.fsdecode(path), device, threads, cuda_graphs, file, communicator)
    trains = "training" in library.metadata
    if sys.modules.get("torch") is None:
        return TrainingModel(library) if trains else Model(library)
    from ._autograd import TrainingModule
    from ._module import Module

    return TrainingModule(library) if trains else Module(library)

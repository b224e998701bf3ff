"""Opens a compiled library, and owns the C handles of one model and one context."""

import ctypes
import itertools
import os
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO

from . import _abi
from ._errors import IngotError, InputError

_dlclose = ctypes.CDLL(None).dlclose
_dlclose.argtypes = [ctypes.c_void_p]
_load_numbers = itertools.count()


@dataclass(frozen=True)
class TensorInfo:
    """An input, output or state as the library declares it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    order: tuple[int, ...]
    written: bool
    sized_by_data: bool


def read_tensor_infos(pointers: Any, count: int) -> list[TensorInfo]:
    return [
        TensorInfo(
            info.name.decode(),
            _abi.DTYPE_NAMES[info.dtype.code, info.dtype.bits],
            tuple(info.shape[: info.ndim]),
            tuple(info.order[: info.ndim]),
            bool(info.flags & _abi.TENSOR_WRITTEN),
            bool(info.flags & _abi.TENSOR_SIZED_BY_DATA),
        )
        for info in (pointers[index].contents for index in range(count))
    ]


def _check_elf(file: BinaryIO, path: str) -> None:
    header = file.read(64)
    if header.startswith(b"PK"):
        raise InputError(f"{path} is an archive, not a library: ingot.compile makes one from it")
    if len(header) < 64 or not header.startswith(b"\x7fELF"):
        raise InputError(f"{path} is not a shared library")
    # The loader would map the missing pages, and the process would die when it touched them.
    sections_at, entry_bytes, entries = struct.unpack_from("<Q10xHH", header, 40)
    if sections_at + entry_bytes * entries > os.fstat(file.fileno()).st_size:
        raise InputError(f"{path} is truncated")


def _unique_spelling(path: str) -> str:
    """Spells `path` in a way that this process has never loaded.

    The loader answers a name that it has seen with the library it found then. For a new name it
    looks at the file, so a library rebuilt at the same path loads afresh.
    """
    folder, name = os.path.split(os.path.realpath(path))
    detour = "".join(".//" if bit == "1" else "./" for bit in f"{next(_load_numbers):b}")
    return f"{folder}/{detour}{name}"


def _current_cuda_device() -> int:
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


class Library:
    """A loaded library with one model and one context. Hold `lock` to use them."""

    def __init__(
        self,
        path: str,
        device: int | None,
        threads: int,
        cuda_graphs: bool,
        weights: bytes | None = None,
        communicator: int | None = None,
    ) -> None:
        self.lock = threading.RLock()
        self._error = _abi.Error()
        self.model = ctypes.c_void_p()
        self.context = ctypes.c_void_p()
        with ExitStack() as undo:
            self._api = api = self._open(path, undo)
            self.info = api.info.contents
            self.on_gpu = self.info.device_type == _abi.CUDA
            if device is None:
                device = _current_cuda_device() if self.on_gpu else 0
            self.device = (self.info.device_type, device)

            model_options = _abi.ModelOptions(
                ctypes.sizeof(_abi.ModelOptions), None, device, weights, communicator
            )
            self.call(api.model_load, model_options, self.model)
            undo.callback(api.model_free, self.model)
            rank, ranks, place = ctypes.c_int32(0), ctypes.c_int32(1), (ctypes.c_int32 * 2)()
            if api.struct_size > _abi.Api.model_rank.offset:
                self.call(api.model_rank, self.model, rank, ranks, place)
                self.device = (place[0], place[1])
            self.rank, self.num_ranks = rank.value, ranks.value

            flags = 0 if cuda_graphs else _abi.CONTEXT_NO_GRAPHS
            options = _abi.ContextOptions(ctypes.sizeof(_abi.ContextOptions), threads, flags)
            self.call(api.context_create, self.model, options, self.context)
            undo.callback(api.context_free, self.context)
            # Tensors on the context's own memory hold this too, and so outlast `close`.
            self.owner: object = ExitStack()
            release = weakref.finalize(self.owner, undo.pop_all().close)
        # At exit a daemon thread may still be inside a call.
        release.atexit = False
        self._closed = False

    @staticmethod
    def _open(path: str, undo: ExitStack) -> _abi.Api:
        with open(path, "rb") as file:
            _check_elf(file, path)
        spelling = _unique_spelling(path)
        try:
            shared = ctypes.CDLL(spelling)
        except OSError as error:
            raise InputError(str(error).replace(spelling, path)) from None
        undo.callback(_dlclose, shared._handle)
        if not hasattr(shared, "ingot_get_api"):
            raise InputError(f"{path} is a shared library, but ingot did not compile it")
        shared.ingot_get_api.restype = ctypes.POINTER(_abi.Api)
        api: _abi.Api = shared.ingot_get_api().contents
        return api

    @property
    def api(self) -> _abi.Api:
        # The table itself is unmapped with the library.
        if self._closed:
            raise InputError("the model is closed")
        return self._api

    def require(self, member: str, feature: str) -> Any:
        """A function of the table that an old library may lack."""
        if self.api.struct_size <= getattr(_abi.Api, member).offset:
            raise InputError(f"the library is from a version of ingot that had no {feature}")
        return getattr(self.api, member)

    def call(self, function: Callable[..., int], *arguments: Any) -> None:
        """Calls a function of the table, and raises its failure."""
        status = function(*arguments, self._error)
        if status:
            message = self._error.message.decode(errors="replace")
            raise _abi.EXCEPTIONS.get(status, IngotError)(message)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self.owner = None

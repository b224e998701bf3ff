"""Opens a compiled library, and owns the C handles of one model and one context."""

import ctypes
import json
import os
import struct
import sys
import threading
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO

from . import _abi
from ._errors import IngotError, InputError

_loader = ctypes.CDLL(None)
_loader.dlclose.argtypes = [ctypes.c_void_p]
_loader.dladdr.argtypes = [ctypes.c_void_p, ctypes.c_void_p]
_METADATA_FORMAT = 1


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


def _spell_for_loader(path: str, file: os.stat_result) -> str:
    """Spells `path` in a way that differs for each file that has had that name.

    The loader answers a name that it has seen with the library it found then. For a new name it
    looks at the file, so a library rebuilt at the same path loads afresh. It also remembers each
    name until the library is unloaded, so one file must not get a new name at every load.
    """
    folder, name = os.path.split(os.path.realpath(path))
    detour = "".join(".//" if bit == "1" else "./" for bit in f"{file.st_ino:b}")
    return f"{folder}/{detour}{name}"


def _require_own_folder(api: _abi.Api, path: str) -> None:
    """The loader takes hard links for one library, which looks for weights beside the first."""
    found = (ctypes.c_char_p * 4)()  # A Dl_info, which begins with the file's name
    if not _loader.dladdr(ctypes.addressof(api), found):
        return
    first = os.path.normpath(os.fsdecode(found[0] or path))
    if os.path.dirname(os.path.realpath(first)) != os.path.dirname(os.path.realpath(path)):
        raise InputError(
            f"{path} is already loaded as {first}, and would take its weights from that folder; "
            "load a copy of the library, or pass weights="
        )


def _current_cuda_device() -> int:
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


class Library:
    """A loaded library with one model and one context. Hold `lock` to join several calls."""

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
        self._closed = False
        self.model = ctypes.c_void_p()
        self.context = ctypes.c_void_p()
        with ExitStack() as undo:
            self._api = api = self._open(path, undo)
            self.info = api.info.contents
            self.metadata: dict[str, Any] = json.loads(self.info.metadata)
            if self.metadata["format"] > _METADATA_FORMAT:
                version = api.compiler_version.decode()
                raise InputError(f"{path} needs the Python package of ingot {version} or later")
            if self.metadata["weights_file"] and not weights:
                _require_own_folder(api, path)
            self.on_gpu = self.info.device_type == _abi.CUDA
            if device is None:
                device = _current_cuda_device() if self.on_gpu else 0

            model_options = _abi.ModelOptions(
                ctypes.sizeof(_abi.ModelOptions), None, device, weights, communicator
            )
            self.call("model_load", model_options, self.model)
            undo.callback(api.model_free, self.model)
            rank, ranks, place = ctypes.c_int32(), ctypes.c_int32(), _abi.DLDevice()
            self.call("model_rank", self.model, rank, ranks, place)
            self.device: tuple[int, int] = (place.device_type, place.device_id)
            self.rank, self.num_ranks = rank.value, ranks.value

            flags = 0 if cuda_graphs else _abi.CONTEXT_NO_GRAPHS
            options = _abi.ContextOptions(ctypes.sizeof(_abi.ContextOptions), threads, flags)
            self.call("context_create", self.model, options, self.context)
            undo.callback(api.context_free, self.context)
            # Tensors on the context's own memory hold this too, and so outlast `close`.
            self.owner: object = ExitStack()
            release = weakref.finalize(self.owner, undo.pop_all().close)
        # At exit a daemon thread may still be inside a call.
        release.atexit = False

    @staticmethod
    def _open(path: str, undo: ExitStack) -> _abi.Api:
        with open(path, "rb") as file:
            _check_elf(file, path)
            spelling = _spell_for_loader(path, os.fstat(file.fileno()))
        try:
            shared = ctypes.CDLL(spelling)
        except OSError as error:
            raise InputError(str(error).replace(spelling, path)) from None
        undo.callback(_loader.dlclose, shared._handle)
        if not hasattr(shared, "ingot_get_api"):
            raise InputError(f"{path} is a shared library, but ingot did not compile it")
        shared.ingot_get_api.restype = ctypes.POINTER(_abi.Api)
        api: _abi.Api = shared.ingot_get_api().contents
        return api

    def require_open(self) -> None:
        if self._closed:
            raise InputError("the model is closed")

    def call(self, function: str, *arguments: Any) -> None:
        """Calls a function of the table, and raises its failure."""
        with self.lock:
            # The table itself is unmapped with the library.
            self.require_open()
            status = getattr(self._api, function)(*arguments, self._error)
            if status:
                message = self._error.message.decode(errors="replace")
                raise _abi.EXCEPTIONS.get(status, IngotError)(message)

    def free(self, function: str, *arguments: Any) -> None:
        """Calls a function of the table that cannot fail."""
        with self.lock:
            self.require_open()
            getattr(self._api, function)(*arguments)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            self.owner = None

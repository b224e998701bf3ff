"""include/ingot/ingot.h in ctypes. The members keep that header's names and order."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from ._errors import FaultError, IngotError, InputError, UnavailableError

CPU, CUDA = 1, 2
TENSOR_WRITTEN, TENSOR_SIZED_BY_DATA = 1, 2
CONTEXT_NO_GRAPHS = 1
COPY_TO_DEVICE, COPY_TO_HOST, COPY_ON_DEVICE = 0, 1, 2
CUDA_ALIGNMENT = 16

EXCEPTIONS: dict[int, type[IngotError]] = {
    1: InputError,
    2: InputError,
    3: UnavailableError,
    4: UnavailableError,
    5: FaultError,
}

# DLPack's type code and width, by the name that PyTorch and NumPy share.
DTYPES = {
    "bool": (6, 8),
    "uint8": (1, 8),
    "int8": (0, 8),
    "int16": (0, 16),
    "int32": (0, 32),
    "int64": (0, 64),
    "float16": (2, 16),
    "bfloat16": (4, 16),
    "float32": (2, 32),
    "float64": (2, 64),
}
DTYPE_NAMES = {value: name for name, value in DTYPES.items()}


class DLDevice(Structure):
    _fields_ = (("device_type", c_int32), ("device_id", c_int32))


class DLDataType(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int32),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Error(Structure):
    _fields_ = (("message", c_char * 1024),)


class TensorInfo(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("dtype", DLDataType),
        ("ndim", c_int32),
        ("shape", POINTER(c_int64)),
        ("order", POINTER(c_int32)),
        ("flags", c_uint32),
    )


class EntryInfo(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("num_inputs", c_size_t),
        ("inputs", POINTER(POINTER(TensorInfo))),
        ("num_outputs", c_size_t),
        ("outputs", POINTER(POINTER(TensorInfo))),
    )


class ModelInfo(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("target", c_char_p),
        ("metadata", c_char_p),
        ("device_type", c_int32),
        ("num_entries", c_size_t),
        ("entries", POINTER(POINTER(EntryInfo))),
        ("num_states", c_size_t),
        ("states", POINTER(POINTER(TensorInfo))),
        ("num_weights", c_size_t),
        ("weights", POINTER(POINTER(TensorInfo))),
    )


class ModelOptions(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("allocator", c_void_p),
        ("device_id", c_int64),
        ("weights", c_char_p),
        ("communicator", c_void_p),
    )


class KernelEvent(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("kernel", c_size_t),
        ("seconds", c_double),
        ("num_sizes", c_size_t),
        ("sizes", POINTER(c_int64)),
        ("workspace", c_void_p),
    )


Observer = CFUNCTYPE(None, c_void_p, POINTER(KernelEvent))


class ContextOptions(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("num_threads", c_int32),
        ("flags", c_uint32),
        ("observer", Observer),
        ("observer_user", c_void_p),
    )


def _fallible(*parameters: Any) -> Any:
    return CFUNCTYPE(c_int32, *parameters, POINTER(Error))


_HANDLE = _STREAM = c_void_p
_TENSORS = (POINTER(DLTensor), c_size_t)


class Api(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("api_version", c_uint32),
        ("compiler_version", c_char_p),
        ("info", POINTER(ModelInfo)),
        ("model_load", _fallible(POINTER(ModelOptions), POINTER(_HANDLE))),
        ("model_free", CFUNCTYPE(None, _HANDLE)),
        ("context_create", _fallible(_HANDLE, POINTER(ContextOptions), POINTER(_HANDLE))),
        ("context_free", CFUNCTYPE(None, _HANDLE)),
        ("output_shapes", _fallible(_HANDLE, c_char_p, *_TENSORS, *_TENSORS)),
        ("run", _fallible(_HANDLE, c_char_p, *_TENSORS, *_TENSORS, _STREAM)),
        ("synchronize", _fallible(_HANDLE)),
        ("state_read", _fallible(_HANDLE, c_char_p, POINTER(DLTensor), _STREAM)),
        ("state_write", _fallible(_HANDLE, c_char_p, POINTER(DLTensor), _STREAM)),
        ("state_reset", _fallible(_HANDLE, c_char_p, _STREAM)),
        ("device_allocate", _fallible(_HANDLE, c_size_t, POINTER(c_void_p))),
        ("device_free", CFUNCTYPE(None, _HANDLE, c_void_p)),
        ("device_copy", _fallible(_HANDLE, c_void_p, c_void_p, c_size_t, c_int32)),
        ("tuning", _fallible(_HANDLE, c_char_p, c_size_t, POINTER(c_size_t))),
        ("weights_write", _fallible(_HANDLE, POINTER(c_char_p), *_TENSORS)),
        ("weights_load", _fallible(_HANDLE, c_char_p)),
        ("model_rank", _fallible(_HANDLE, POINTER(c_int32), POINTER(c_int32), POINTER(DLDevice))),
        ("state_view", _fallible(_HANDLE, c_char_p, POINTER(DLTensor))),
        ("state_save", _fallible(_HANDLE, c_char_p)),
        ("state_load", _fallible(_HANDLE, c_char_p)),
    )

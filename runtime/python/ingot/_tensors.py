"""PyTorch's tensors and NumPy's arrays behind one interface. Neither is imported until needed."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Hashable, Mapping, Sequence
from ctypes import c_int64
from typing import Any, NamedTuple, Protocol

from . import _abi
from ._errors import InputError

Device = tuple[int, int]
HOST: Device = (_abi.CPU, 0)


class Layout(NamedTuple):
    """Everything about a tensor but its address. Strides count bytes."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: Device

    def is_dense(self, order: Sequence[int]) -> bool:
        if 0 in self.shape:
            return True
        wanted = dense_strides(self.shape, order)
        return all(
            size == 1 or stride == dense * item_bytes(self.dtype)
            for size, stride, dense in zip(self.shape, self.strides, wanted, strict=True)
        )

    def span(self, address: int) -> range:
        """The addresses from the tensor's lowest byte to its highest."""
        if 0 in self.shape:
            return range(0)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return range(address + low, address + high + item_bytes(self.dtype))


def item_bytes(dtype: str) -> int:
    return _abi.DTYPES[dtype][1] // 8


def dense_strides(shape: Sequence[int], order: Sequence[int]) -> tuple[int, ...]:
    """Strides in elements, for axes that lie in memory in `order` from outermost to innermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def describe(
    tensor: _abi.DLTensor, dtype: str, shape: Sequence[int], order: Sequence[int], device: Device
) -> None:
    """Fills in all of a dense DLTensor but its address."""
    tensor.device = _abi.DLDevice(*device)
    tensor.ndim = len(shape)
    tensor.dtype = _abi.DLDataType(*_abi.DTYPES[dtype], 1)
    tensor.shape = (c_int64 * len(shape))(*shape)
    tensor.strides = (c_int64 * len(shape))(*dense_strides(shape, order))


class Framework(Protocol):
    # Whether its tensors can only be in host memory, so that a GPU library works on copies.
    host_only: bool

    def adopt(self, tensor: Any, name: str, written: bool) -> Any:
        """`tensor` as one of this framework's, on the same memory."""

    def key(self, tensor: Any) -> Hashable:
        """A value that is quick to get, and equal only for tensors of equal layout."""

    def layout(self, tensor: Any, name: str) -> Layout: ...

    def address(self, tensor: Any) -> int: ...

    def empty(self, shape: Sequence[int], order: Sequence[int], dtype: str, device: Device) -> Any:
        """A dense tensor whose axes lie in memory in `order`."""

    def view(self, tensor: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        """A view of the memory of a tensor from `empty`. Strides and offset count elements."""

    def copy(self, target: Any, source: Any) -> None: ...

    def mark_written(self, tensor: Any) -> None: ...

    def stream(self, device: Device) -> int | None: ...


def _known_dtype(dtype: str, name: str) -> str:
    if dtype not in _abi.DTYPES:
        raise InputError(f"'{name}' has the dtype {dtype}, which no ingot library takes")
    return dtype


def _from_dlpack(consumer: Any, tensor: Any, name: str, written: bool) -> Any:
    """Takes another library's array. `consumer` is NumPy or PyTorch, which also orders streams."""
    kind = type(tensor).__name__
    if not hasattr(tensor, "__dlpack__"):
        raise InputError(f"'{name}' must be a tensor or an array, not {kind}")
    # DLPack lets a producer hand over a copy, or memory that it takes to be immutable.
    if written:
        raise InputError(f"the model writes to '{name}', so pass PyTorch's or NumPy's, not {kind}")
    try:
        return consumer.from_dlpack(tensor)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"{consumer.__name__} cannot take '{name}', a {kind}: {error}") from error


def _is_identity(order: Sequence[int]) -> bool:
    return all(axis == position for position, axis in enumerate(order))


class Numpy:
    host_only = True

    def __init__(self) -> None:
        self._numpy = importlib.import_module("numpy")

    def adopt(self, tensor: Any, name: str, written: bool) -> Any:
        if not isinstance(tensor, self._numpy.ndarray | self._numpy.generic):
            tensor = _from_dlpack(self._numpy, tensor, name, written)
        if written and not tensor.flags.writeable:
            raise InputError(f"the model writes to '{name}', but the array is read-only")
        return self._numpy.asarray(tensor)

    def key(self, tensor: Any) -> Hashable:
        return tensor.shape, tensor.strides, tensor.dtype

    def layout(self, tensor: Any, name: str) -> Layout:
        # The string of a dtype in the other byte order is not its name, so it is refused.
        return Layout(_known_dtype(str(tensor.dtype), name), tensor.shape, tensor.strides, HOST)

    def address(self, tensor: Any) -> int:
        return int(tensor.__array_interface__["data"][0])

    def empty(self, shape: Sequence[int], order: Sequence[int], dtype: str, device: Device) -> Any:
        if dtype == "bfloat16":
            if not importlib.util.find_spec("ml_dtypes"):
                raise InputError("NumPy has no bfloat16: pass torch tensors, or install ml_dtypes")
            importlib.import_module("ml_dtypes")
        if _is_identity(order):
            return self._numpy.empty(shape, dtype)
        stored = self._numpy.empty([shape[axis] for axis in order], dtype)
        return stored.transpose([order.index(axis) for axis in range(len(order))])

    def view(self, tensor: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        size, memory = tensor.itemsize, tensor.ravel("K").view("uint8")
        steps = [stride * size for stride in strides]
        return self._numpy.ndarray(shape, tensor.dtype, memory, offset * size, steps)

    def copy(self, target: Any, source: Any) -> None:
        self._numpy.copyto(target, source)

    def mark_written(self, tensor: Any) -> None:
        pass

    def stream(self, device: Device) -> int | None:
        return None


class Torch:
    host_only = False

    def __init__(self) -> None:
        self._torch = importlib.import_module("torch")

    def adopt(self, tensor: Any, name: str, written: bool) -> Any:
        if not isinstance(tensor, self._torch.Tensor):
            return self._adopt_foreign(tensor, name, written)
        if tensor.layout is not self._torch.strided or tensor.is_nested or tensor.is_neg():
            raise InputError(f"'{name}' must be a plain strided tensor")
        return tensor

    def _adopt_foreign(self, tensor: Any, name: str, written: bool) -> Any:
        if hasattr(tensor, "__dlpack_device__") and tensor.__dlpack_device__()[0] == _abi.CUDA:
            return _from_dlpack(self._torch, tensor, name, written)
        array = numpy_framework().adopt(tensor, name, written)
        dtype = numpy_framework().layout(array, name).dtype
        # PyTorch takes neither read-only memory, nor negative strides, nor ml_dtypes' bfloat16.
        if not written:
            array = array.copy()
        elif any(stride < 0 or stride % array.itemsize for stride in array.strides):
            raise InputError(f"PyTorch cannot write to '{name}', given its strides")
        if dtype == "bfloat16":
            return self._torch.from_numpy(array.view("int16")).view(self._torch.bfloat16)
        return self._torch.from_numpy(array)

    def key(self, tensor: Any) -> Hashable:
        return tensor.shape, tensor.stride(), tensor.dtype, tensor.device

    def layout(self, tensor: Any, name: str) -> Layout:
        if tensor.device.type not in ("cpu", "cuda"):
            raise InputError(f"'{name}' is on the device {tensor.device}, not on a CPU or a GPU")
        return Layout(
            _known_dtype(str(tensor.dtype).removeprefix("torch."), name),
            tuple(tensor.shape),
            tuple(stride * tensor.element_size() for stride in tensor.stride()),
            (_abi.CUDA, tensor.device.index) if tensor.is_cuda else HOST,
        )

    def address(self, tensor: Any) -> int:
        return int(tensor.data_ptr())

    def empty(self, shape: Sequence[int], order: Sequence[int], dtype: str, device: Device) -> Any:
        where = self._torch.device("cuda", device[1]) if device[0] == _abi.CUDA else "cpu"
        element = getattr(self._torch, dtype)
        if _is_identity(order):
            return self._torch.empty(shape, dtype=element, device=where)
        return self._torch.empty_permuted(shape, order, dtype=element, device=where)

    def view(self, tensor: Any, shape: Sequence[int], strides: Sequence[int], offset: int) -> Any:
        return tensor.as_strided(shape, strides, offset)

    def copy(self, target: Any, source: Any) -> None:
        with self._torch.no_grad():
            target.copy_(source)

    def mark_written(self, tensor: Any) -> None:
        # Lets autograd notice that a tensor it saved has changed.
        self._torch.autograd.graph.increment_version(tensor)

    def stream(self, device: Device) -> int | None:
        if device[0] != _abi.CUDA:
            return None
        return int(self._torch.cuda.current_stream(device[1]).cuda_stream)


@functools.cache
def numpy_framework() -> Framework:
    return Numpy()


@functools.cache
def torch_framework() -> Framework:
    return Torch()


def framework_of(values: Sequence[Any]) -> Framework:
    """NumPy if the program has not imported PyTorch or passes only arrays, and else PyTorch."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch is None:
        return numpy_framework()
    if numpy and values and all(isinstance(v, numpy.ndarray | numpy.generic) for v in values):
        return numpy_framework()
    return torch_framework()


def arrays_among(values: Mapping[int, Any]) -> dict[int, Any]:
    numpy = sys.modules.get("numpy")
    return {i: v for i, v in values.items() if numpy and isinstance(v, numpy.ndarray)}

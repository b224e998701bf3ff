"""Runs an entry point on flat tensors."""

import ctypes
import math
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from typing import Any

from . import _abi
from ._errors import InputError
from ._library import Library, TensorInfo, read_tensor_infos
from ._tensors import Framework, Layout, describe, framework_of, item_bytes

# A server that sees every sequence length must not grow without bound.
_MAX_PREPARED = 256


class _Prepared:
    """The C arguments of calls whose inputs have given layouts. Only the addresses change."""

    def __init__(self, launcher: "Launcher", framework: Framework, tensors: Sequence[Any]) -> None:
        library = launcher.library
        self.layouts: list[Layout] = []
        self.dense: list[bool] = []
        self.inputs = (_abi.DLTensor * len(tensors))()
        for info, tensor, argument in zip(launcher.inputs, tensors, self.inputs, strict=True):
            layout = framework.layout(tensor, info.name)
            # The library words the refusal of a wrong rank.
            order = info.order if len(layout.shape) == len(info.order) else range(len(layout.shape))
            device = library.device if framework.host_only else layout.device
            describe(argument, layout.dtype, layout.shape, order, device)
            self.layouts.append(layout)
            self.dense.append(layout.is_dense(order))

        self.outputs = (_abi.DLTensor * len(launcher.outputs))()
        for info, argument in zip(launcher.outputs, self.outputs, strict=True):
            describe(argument, info.dtype, info.shape, info.order, library.device)
        self.arguments = (self.inputs, len(self.inputs), self.outputs, len(self.outputs))
        library.call("output_shapes", library.model, launcher.name, *self.arguments)
        self.output_shapes = [
            (0,) * output.ndim if info.sized_by_data else tuple(output.shape[: output.ndim])
            for info, output in zip(launcher.outputs, self.outputs, strict=True)
        ]


class Launcher:
    def __init__(self, library: Library, info: _abi.EntryInfo) -> None:
        self.library = library
        self.name: bytes = info.name
        self.inputs = read_tensor_infos(info.inputs, info.num_inputs)
        self.outputs = read_tensor_infos(info.outputs, info.num_outputs)
        self._written = [index for index, input in enumerate(self.inputs) if input.written]
        self._lent = [index for index, output in enumerate(self.outputs) if output.sized_by_data]
        self._prepared: dict[Hashable, _Prepared] = {}

    def run(self, framework: Framework, given: Sequence[Any]) -> list[Any]:
        library = self.library
        with library.lock:
            prepared = self._prepare(framework, given)
            inputs = self._lay_out(framework, prepared, given)
            outputs = [
                framework.empty(shape, info.order, info.dtype, library.device)
                for shape, info in zip(prepared.output_shapes, self.outputs, strict=True)
            ]
            if framework.host_only and library.on_gpu:
                self._run_on_copies(framework, prepared, inputs, outputs)
            else:
                addresses = [framework.address(tensor) for tensor in (*inputs, *outputs)]
                self._run(prepared, addresses, framework.stream(library.device))
            for index in self._lent:
                outputs[index] = self._collect(
                    framework, prepared.outputs[index], self.outputs[index]
                )
            for index in self._written:
                if inputs[index] is not given[index]:
                    framework.copy(given[index], inputs[index])
                framework.mark_written(given[index])
        return outputs

    def _prepare(self, framework: Framework, tensors: Sequence[Any]) -> _Prepared:
        key = (framework, *map(framework.key, tensors))
        prepared = self._prepared.get(key)
        if prepared is None:
            if len(self._prepared) == _MAX_PREPARED:
                del self._prepared[next(iter(self._prepared))]
            prepared = self._prepared[key] = _Prepared(self, framework, tensors)
        return prepared

    def _lay_out(
        self, framework: Framework, prepared: _Prepared, given: Sequence[Any]
    ) -> list[Any]:
        """The inputs, with a copy in place of each that the library cannot read where it lies."""
        inputs = list(given)
        on_gpu = self.library.on_gpu and not framework.host_only
        copies = self.library.on_gpu and framework.host_only
        for index, (tensor, layout) in enumerate(zip(given, prepared.layouts, strict=True)):
            alignment = _abi.CUDA_ALIGNMENT if on_gpu else item_bytes(layout.dtype)
            if not prepared.dense[index] or framework.address(tensor) % alignment:
                order = self.inputs[index].order
                inputs[index] = framework.empty(layout.shape, order, layout.dtype, layout.device)
                framework.copy(inputs[index], tensor)
                copies = True
        if copies:
            self.refuse_overlap(given)
        return inputs

    def refuse_overlap(self, tensors: Sequence[Any]) -> None:
        """Makes the library's check for aliased inputs, which copies would hide from it."""
        if not self._written:
            return
        layouts, spans = [], []
        for info, tensor in zip(self.inputs, tensors, strict=True):
            framework = framework_of([tensor])
            layouts.append(framework.layout(tensor, info.name))
            spans.append(layouts[-1].span(framework.address(tensor)))
        for index in self._written:
            name, span, layout = self.inputs[index].name, spans[index], layouts[index]
            if span and any(
                n > 1 and not s for n, s in zip(layout.shape, layout.strides, strict=True)
            ):
                raise InputError(f"the model writes to '{name}', whose elements share memory")
            for other, reach in enumerate(spans):
                if other != index and max(span.start, reach.start) < min(span.stop, reach.stop):
                    raise InputError(
                        f"the model writes to '{name}', which overlaps '{self.inputs[other].name}'"
                    )

    def _run(
        self, prepared: _Prepared, addresses: Sequence[int | None], stream: int | None
    ) -> None:
        library = self.library
        for argument, address in zip((*prepared.inputs, *prepared.outputs), addresses, strict=True):
            argument.data = address
        for index in self._lent:
            prepared.outputs[index].data = None
        library.call("run", library.context, self.name, *prepared.arguments, stream)

    def _collect(self, framework: Framework, lent: _abi.DLTensor, info: TensorInfo) -> Any:
        """Copies an output whose size depends on data out of the context's memory."""
        library, shape = self.library, lent.shape[: lent.ndim]
        tensor = framework.empty(shape, info.order, info.dtype, library.device)
        kind = _abi.COPY_TO_HOST if framework.host_only else _abi.COPY_ON_DEVICE
        size = math.prod(shape) * item_bytes(info.dtype)
        library.call("synchronize", library.context)
        library.call("device_copy", library.model, framework.address(tensor), lent.data, size, kind)
        return tensor

    def _run_on_copies(
        self, framework: Framework, prepared: _Prepared, inputs: list[Any], outputs: list[Any]
    ) -> None:
        """Runs a GPU library on host arrays."""
        library = self.library
        arrays = [*inputs, *outputs]
        infos: list[TensorInfo] = [*self.inputs, *self.outputs]
        buffers = [ctypes.c_void_p() for _ in arrays]

        def copy(index: int, kind: int) -> None:
            host, device = framework.address(arrays[index]), buffers[index]
            ends = (device, host) if kind == _abi.COPY_TO_DEVICE else (host, device)
            if arrays[index].nbytes:
                library.call("device_copy", library.model, *ends, arrays[index].nbytes, kind)

        with ExitStack() as cleanup:
            for array, buffer in zip(arrays, buffers, strict=True):
                library.call("device_allocate", library.model, max(array.nbytes, 1), buffer)
                cleanup.callback(library.free, "device_free", library.model, buffer)
            for index in range(len(inputs)):
                copy(index, _abi.COPY_TO_DEVICE)
            self._run(prepared, [buffer.value for buffer in buffers], None)
            library.call("synchronize", library.context)
            for index, info in enumerate(infos):
                if info.written or index >= len(inputs):
                    copy(index, _abi.COPY_TO_HOST)

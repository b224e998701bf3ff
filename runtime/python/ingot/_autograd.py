"""A training library as a torch.nn.Module, whose calls take part in autograd."""

import ctypes
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import torch

from . import _abi
from ._errors import InputError
from ._library import Library
from ._module import Module
from ._tensors import Framework, dense_strides, item_bytes, torch_framework
from ._training import TrainingModel


class IngotCall(torch.autograd.Function):
    """Takes the model and its inputs, then the inputs again and the parameters, for autograd."""

    @staticmethod
    def forward(ctx: Any, model: "TrainingModule", inputs: Sequence[Any], *_: Any) -> Any:
        # The model keeps these. With their history, which may lead to the model, neither could go.
        outputs, ctx.call = model._forward(torch_framework(), [x.detach() for x in inputs])
        ctx.model = model
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for i, y in enumerate(outputs) if i not in model._losses))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> Any:
        if torch.is_grad_enabled():
            raise InputError("a library's backward pass has no gradient, so create_graph fails")
        model, call = ctx.model, ctx.call
        gradients = model._backward(call, [given[index] for index in model._losses])
        names = [info.name for info in model._launch_forward.inputs]
        for name, needed in zip(names, ctx.needs_input_grad[2:], strict=False):
            if needed and name not in gradients:
                raise InputError(f"'{name}' requires a gradient: compile with --input-grad {name}")
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            call.saved = None
        return (None, None, *map(gradients.get, (*names, *model._parameters)))


class _DeviceMemory:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
            "version": 2,
        }


class TrainingModule(TrainingModel, Module):
    """Its parameters are the library's own memory, so any optimizer can update them in place."""

    __call__ = torch.nn.Module.__call__

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        for name in dict.fromkeys(self._aliases.values()):
            self._parameters[name] = torch.nn.Parameter(self._view(name))

    def _view(self, name: str) -> torch.Tensor:
        """A tensor on the state's own memory, which it keeps from being freed."""
        storage, view = self._state_views[name]
        info, library = self._storages[storage], self._library
        described = _abi.DLTensor()
        described.shape = (ctypes.c_int64 * len(info.shape))()
        library.call("state_view", library.context, storage.encode(), described)
        shape = tuple(described.shape[: described.ndim])
        size = math.prod(shape) * item_bytes(info.dtype)
        memory: Any
        if library.on_gpu:
            memory = _DeviceMemory(described.data, size)
            flat = torch.as_tensor(memory, device=f"cuda:{library.device[1]}")
        else:
            memory = (ctypes.c_uint8 * size).from_address(described.data)
            flat = torch.frombuffer(memory, dtype=torch.uint8)
        memory.owner = library.owner
        typed = flat.view(getattr(torch, info.dtype))
        if shape != info.shape:  # A rank of a sharded model holds only its part.
            return typed.as_strided(shape, dense_strides(shape, info.order))
        return typed.as_strided(view["shape"], view["strides"], view["offset"])

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`to` and its kin would part the parameters from the library."""
        return self

    def step(self, gradients: Any = None, **settings: float) -> None:
        """Updates the parameters, from `gradients` or else from each one's `grad`."""
        if gradients is None:
            gradients = {n: p.grad for n, p in self.named_parameters() if p.grad is not None}
        super().step(gradients, **settings)

    def close(self) -> None:
        """The memory goes once no other holder of a parameter, such as an optimizer, is left."""
        super().close()
        self._parameters.clear()

    def _versions(self, inputs: Sequence[Any]) -> Hashable:
        infos = self._launch_forward.inputs
        read = [x for x, info in zip(inputs, infos, strict=True) if not info.written]
        tensors = [x for x in (*read, *self._parameters.values()) if isinstance(x, torch.Tensor)]
        return super()._versions(inputs), sum(x._version for x in tensors if not x.is_inference())

    def _call(self, framework: Framework, inputs: Sequence[Any]) -> Sequence[Any]:
        if framework.host_only or not torch.is_grad_enabled():
            return super()._call(framework, inputs)
        for info, tensor in zip(self._launch_forward.inputs, inputs, strict=True):
            if info.written and tensor.requires_grad:
                raise InputError(
                    f"the model writes to '{info.name}', which autograd cannot follow; detach it"
                )
        outputs: Sequence[Any] = IngotCall.apply(self, inputs, *inputs, *self._parameters.values())
        return outputs

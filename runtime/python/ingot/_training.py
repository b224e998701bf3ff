"""A library that was compiled with --train: gradients, autograd and the optimizer's step."""

import copy
import ctypes
import functools
import importlib
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _abi
from ._errors import InputError
from ._launch import Launcher
from ._library import Library
from ._model import Entry, Model
from ._tensors import HOST, Framework, framework_of, item_bytes, torch_framework


class Gradients(dict[str, Any]):
    """Gradients by name. A tied weight is listed once, and found under any of its names."""

    def __init__(self, items: Any, aliases: Mapping[str, str]) -> None:
        super().__init__(items)
        self._aliases = aliases

    def __missing__(self, name: str) -> Any:
        if self._aliases.get(name, name) not in self:
            raise KeyError(name)
        return self[self._aliases[name]]


@dataclass
class _Pass:
    """What one forward call leaves for the backward pass."""

    framework: Framework
    inputs: Sequence[Any]
    saved: Any
    shapes: list[tuple[int, ...]]
    versions: Hashable
    finished: bool = False


@functools.cache
def _autograd_function() -> Any:
    torch: Any = importlib.import_module("torch")

    def forward(ctx: Any, model: "TrainingModel", inputs: Sequence[Any], *_: Any) -> Any:
        outputs, ctx.call = model._forward(torch_framework(), inputs)
        ctx.model = model
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for i, y in enumerate(outputs) if i not in model._losses))
        return tuple(outputs)

    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *given: Any) -> Any:
        model, call = ctx.model, ctx.call
        names = [*model._input_names, *model._parameters]
        gradients = model._backward(call, [given[index] for index in model._losses])
        for name, needed in zip(model._input_names, ctx.needs_input_grad[2:], strict=False):
            if needed and name not in gradients:
                raise InputError(f"'{name}' requires a gradient: compile with --input-grad {name}")
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            call.saved = None
        return (None, None, *map(gradients.get, names))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Ingot", (torch.autograd.Function,), methods)


class _Recorder(Launcher):
    """Stands in for the forward entry's launcher, and keeps its saved values."""

    def __init__(self, model: "TrainingModel") -> None:
        vars(self).update(vars(model._launch_forward))
        self._model = model

    def run(self, framework: Framework, given: Sequence[Any]) -> list[Any]:
        return list(self._model._call(framework, given))


class TrainingModel(Model):
    """Calling it also keeps what `backward` needs, and records the call in PyTorch's autograd."""

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        training = self.metadata["training"]
        self._launch_forward = self._entries["forward"]._launcher
        self._launch_backward = self._entries["backward"]._launcher
        self._input_names = [info.name for info in self._launch_forward.inputs]
        self._losses: list[int] = training["outputs"]
        self._aliases = {name: names[0] for names in training["parameters"] for name in names}
        self._last: _Pass | None = None
        self._updates = 0
        self._settings: tuple[Hashable, Any] = (None, None)

    def entry(self, name: str) -> Entry:
        entry = super().entry(name)
        if name == "forward":
            entry = copy.copy(entry)
            entry._launcher = _Recorder(self)
        return entry

    @functools.cached_property
    def _parameters(self) -> dict[str, Any]:
        torch = importlib.import_module("torch")
        firsts = dict.fromkeys(self._aliases.values())
        return {name: torch.nn.Parameter(self._view(name)) for name in firsts}

    def named_parameters(self) -> Iterator[tuple[str, Any]]:
        """The trained parameters, as torch.nn.Parameters on the library's own memory."""
        return iter(self._parameters.items())

    def parameters(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def backward(self, *output_grads: Any) -> Gradients:
        """The gradients of the last call, by the name of each parameter and input.

        Takes the gradient of each output, or of each that has one. None stands for zeros. A lone
        loss of one element needs no argument.
        """
        call, losses = self._last, self._losses
        if call is None:
            raise InputError("backward needs a call of the model first")
        given = list(output_grads)
        if not given and len(losses) == 1 and all(n == 1 for n in call.shapes[losses[0]]):
            given = [self._filled(call, losses[0], 1)]
        elif len(given) == len(call.shapes):
            given = [given[index] for index in losses]
        elif len(given) != len(losses):
            raise InputError(
                f"backward takes the gradients of the outputs {losses}, but got {len(given)}"
            )
        gradients = self._backward(call, given)
        call.finished = True
        return gradients

    def step(self, gradients: Mapping[str, Any] | None = None, **settings: float) -> None:
        """Updates the parameters, from `gradients` or else from each one's `grad`.

        The settings and their defaults are those of the metadata's "optimizer", such as `lr`.
        """
        if "optimizer" not in self.metadata:
            raise InputError("the library has no optimizer: compile it with --optimizer")
        launcher = self._entries["step"]._launcher
        if gradients is None:
            gradients = {n: p.grad for n, p in self.named_parameters() if p.grad is not None}
        names = [info.name for info in launcher.inputs[:-1]]
        if missing := [name for name in names if name not in gradients]:
            raise InputError(f"step got no gradient for '{missing[0]}'")
        framework = framework_of([gradients[name] for name in names])
        inputs = [framework.adopt(gradients[name], name, written=False) for name in names]
        launcher.run(framework, [*inputs, self._pack_settings(framework, settings)])
        self._updates += 1

    def load_state(self, values: Mapping[str, Any]) -> None:
        super().load_state(values)
        self._updates += 1

    def load_weights(self, values: Any) -> None:
        super().load_weights(values)
        self._updates += 1

    def reset_state(self) -> None:
        super().reset_state()
        self._updates += 1

    def _pack_settings(self, framework: Framework, given: Mapping[str, float]) -> Any:
        usual = {each["name"]: each["default"] for each in self.metadata["optimizer"]["settings"]}
        if unknown := [name for name in given if name not in usual]:
            raise InputError(f"the optimizer has no setting '{unknown[0]}', only {list(usual)}")
        values = [float(value) for value in {**usual, **given}.values()]
        if self._settings[0] != (framework, values):
            packed = framework.empty([len(values)], [0], "float64", HOST)
            for index, value in enumerate(values):
                packed[index] = value
            device = self._state_device(framework)
            placed = framework.empty([len(values)], [0], "float64", device)
            framework.copy(placed, packed)
            self._settings = ((framework, values), placed)
        return self._settings[1]

    def _call(self, framework: Framework, inputs: Sequence[Any]) -> Sequence[Any]:
        # The last call's outputs may still be held, and with them its place in autograd's graph.
        if self._last and self._last.finished:
            self._last.saved = None
        self._last = None
        if (
            not hasattr(_abi.Api, "state_view")
            or framework.host_only
            or not importlib.import_module("torch").is_grad_enabled()
        ):
            return self._forward(framework, inputs)[0]
        for info, tensor in zip(self._launch_forward.inputs, inputs, strict=True):
            if info.written and tensor.requires_grad:
                raise InputError(
                    f"the model writes to '{info.name}', which autograd cannot follow; detach it"
                )
        outputs: Sequence[Any] = _autograd_function().apply(
            self, inputs, *inputs, *self._parameters.values()
        )
        return outputs

    def _forward(self, framework: Framework, inputs: Sequence[Any]) -> tuple[list[Any], _Pass]:
        *outputs, saved = self._launch_forward.run(framework, inputs)
        shapes = [tuple(output.shape) for output in outputs]
        self._last = _Pass(framework, inputs, saved, shapes, self._versions(inputs))
        return outputs, self._last

    def _versions(self, inputs: Sequence[Any]) -> Hashable:
        """Changes when something that the backward pass reads in place is written."""
        infos = self._launch_forward.inputs
        tensors = [x for x, info in zip(inputs, infos, strict=True) if not info.written]
        counts = [x._version for x in tensors if hasattr(x, "_version") and not x.is_inference()]
        parameters = vars(self).get("_parameters", {}).values()
        return (self._updates, sum(p._version for p in parameters), *counts)

    def _filled(self, call: _Pass, output: int, value: int) -> Any:
        info, device = self._launch_forward.outputs[output], self._state_device(call.framework)
        tensor = call.framework.empty(call.shapes[output], info.order, info.dtype, device)
        tensor[...] = value
        return tensor

    def _backward(self, call: _Pass, given: Sequence[Any]) -> Gradients:
        if call.saved is None:
            raise InputError("the saved values of this call were freed by its first backward pass")
        if call.versions != self._versions(call.inputs):
            raise InputError("a parameter or an input has changed since the forward pass")
        framework, launcher = call.framework, self._launch_backward
        tangents = [
            self._filled(call, index, 0)
            if tangent is None
            else framework.adopt(tangent, f"grad_output_{index}", written=False)
            for index, tangent in zip(self._losses, given, strict=True)
        ]
        results = launcher.run(framework, [*call.inputs, *tangents, call.saved])
        names = (info.name for info in launcher.outputs)
        return Gradients(zip(names, results, strict=True), self._aliases)

    def _view(self, name: str) -> Any:
        """A tensor on the state's own memory, which it keeps from being freed."""
        torch = importlib.import_module("torch")
        storage, view = self._state_views[name]
        info, library = self._storages[storage], self._library
        described = _abi.DLTensor()
        with library.lock:
            library.call(library.api.state_view, library.context, storage.encode(), described)
        size = math.prod(info.shape) * item_bytes(info.dtype)
        memory: Any = (
            _Memory() if library.on_gpu else (ctypes.c_uint8 * size).from_address(described.data)
        )
        memory.owner = library.keep_open()
        if library.on_gpu:
            memory.__cuda_array_interface__ = {
                "shape": (size,),
                "typestr": "|u1",
                "data": (described.data, False),
                "version": 2,
            }
            flat = torch.as_tensor(memory, device=f"cuda:{library.device[1]}")
        else:
            flat = torch.frombuffer(memory, dtype=torch.uint8)
        typed = flat.view(getattr(torch, info.dtype))
        return typed.as_strided(view["shape"], view["strides"], view["offset"])


class _Memory:
    """Memory on a GPU, as other libraries take it."""

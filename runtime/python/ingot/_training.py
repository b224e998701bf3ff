"""A library that was compiled with --train: gradients, the optimizer's step and checkpoints."""

import copy
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ._errors import InputError
from ._library import Library
from ._model import Entry, Model
from ._tensors import HOST, Framework, framework_of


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


class TrainingModel(Model):
    """Calling it also keeps what `backward` needs."""

    def __init__(self, library: Library) -> None:
        super().__init__(library)
        training = self.metadata["training"]
        self._launch_forward = self._entries["forward"]._launcher
        self._launch_backward = self._entries["backward"]._launcher
        self._losses: list[int] = training["outputs"]
        self._aliases = {name: names[0] for names in training["parameters"] for name in names}
        self._last: _Pass | None = None
        self._updates = 0
        self._settings: tuple[object, Any] = (None, None)

    def entry(self, name: str) -> Entry:
        entry = super().entry(name)
        if name == "forward":
            entry = copy.copy(entry)
            entry._run = self._call
        return entry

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

    def step(self, gradients: Mapping[str, Any], **settings: float) -> None:
        """Updates the parameters, from their gradients by name.

        The settings and their defaults are those of the metadata's "optimizer", such as `lr`.
        """
        if "optimizer" not in self.metadata:
            raise InputError("the library has no optimizer: compile it with --optimizer")
        launcher = self._entries["step"]._launcher
        names = [info.name for info in launcher.inputs[:-1]]
        if missing := [name for name in names if name not in gradients]:
            raise InputError(f"step got no gradient for '{missing[0]}'")
        framework = framework_of([gradients[name] for name in names])
        inputs = [framework.adopt(gradients[name], name, written=False) for name in names]
        with self._updating():
            launcher.run(framework, [*inputs, self._pack_settings(framework, settings)])

    def load_state(self, values: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        with self._updating():
            super().load_state(values)

    def load_weights(self, values: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        with self._updating():
            super().load_weights(values)

    def reset_state(self) -> None:
        with self._updating():
            super().reset_state()

    def close(self) -> None:
        super().close()
        self._last, self._settings = None, (None, None)

    @contextmanager
    def _updating(self) -> Iterator[None]:
        """Changes parameters, so that no earlier forward pass can be taken backward."""
        with self._library.lock:
            yield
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
        return self._forward(framework, inputs)[0]

    def _forward(self, framework: Framework, inputs: Sequence[Any]) -> tuple[list[Any], _Pass]:
        with self._library.lock:
            # The last call's outputs may still be held, and with them its node of autograd's graph.
            if self._last and self._last.finished:
                self._last.saved = None
            self._last = None
            *outputs, saved = self._launch_forward.run(framework, inputs)
            shapes = [tuple(output.shape) for output in outputs]
            self._last = _Pass(framework, inputs, saved, shapes, self._versions(inputs))
            return outputs, self._last

    def _versions(self, inputs: Sequence[Any]) -> Hashable:
        """Changes when something that the backward pass reads in place is written."""
        return self._updates

    def _filled(self, call: _Pass, output: int, value: int) -> Any:
        info, device = self._launch_forward.outputs[output], self._state_device(call.framework)
        tensor = call.framework.empty(call.shapes[output], info.order, info.dtype, device)
        # Assigning to a tensor of rank 0 would wait for its GPU.
        (tensor.fill if call.framework.host_only else tensor.fill_)(value)
        return tensor

    def _backward(self, call: _Pass, given: Sequence[Any]) -> Gradients:
        framework, launcher = call.framework, self._launch_backward
        tangents = [
            self._filled(call, index, 0)
            if tangent is None
            else framework.adopt(tangent, f"grad_output_{index}", written=False)
            for index, tangent in zip(self._losses, given, strict=True)
        ]
        with self._library.lock:
            self._library.require_open()
            if call.saved is None:
                raise InputError("this call's saved values were freed by its first backward pass")
            if call.versions != self._versions(call.inputs):
                raise InputError("a parameter or an input has changed since the forward pass")
            results = launcher.run(framework, [*call.inputs, *tangents, call.saved])
        names = (info.name for info in launcher.outputs)
        return Gradients(zip(names, results, strict=True), self._aliases)

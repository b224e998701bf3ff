"""A module and a way to draw its inputs: the one thing that every benchmark mode measures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

Inputs = tuple[torch.Tensor, ...]


@dataclass
class Case:
    module: torch.nn.Module
    # Returns fresh inputs of the same shapes, on the default device.
    draw: Callable[[], Inputs]
    strict: bool = False
    dynamic_shapes: Any = None
    flops: float | None = None

    def __post_init__(self) -> None:
        self.module.eval().requires_grad_(False)

    def export(self, inputs: Inputs, static: bool = False) -> torch.export.ExportedProgram:
        sizes = None if static else self.dynamic_shapes
        with torch.no_grad():
            return torch.export.export(
                self.module, inputs, dynamic_shapes=sizes, strict=self.strict
            )


class FirstOutput(torch.nn.Module):
    """Gives a transformers model a plain tensors-in, tensor-out signature."""

    def __init__(self, model: torch.nn.Module, **options: object) -> None:
        super().__init__()
        self.model = model
        self.options = options

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs, **self.options)[0]

"""Many cases in one exported module, since each export and load costs more than its kernels."""

from collections.abc import Callable
from typing import Any

import torch

from harness import Checker, Compiled

# Makes one input afresh each time that it is called.
Draw = Callable[[], torch.Tensor]


def normal(dtype: torch.dtype, *shape: int, scale: float = 1.0) -> Draw:
    return lambda: (torch.randn(shape) * scale).to(dtype)


def integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> Draw:
    return lambda: torch.randint(low, high, shape).to(dtype)


class Bundle(torch.nn.Module):
    """Its inputs and outputs are keyed by case, so a failure names each case that is wrong."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleDict()
        self.functions: dict[str, Callable[..., Any]] = {}
        self.draws: dict[str, tuple[Draw, ...]] = {}

    def add(self, name: str, program: Callable[..., Any], *draws: Draw) -> None:
        assert name not in self.draws
        (self.layers if isinstance(program, torch.nn.Module) else self.functions)[name] = program
        self.draws[name] = draws

    def forward(self, inputs: dict[str, tuple[torch.Tensor, ...]]) -> dict[str, Any]:
        programs = {**self.layers, **self.functions}
        return {name: programs[name](*arguments) for name, arguments in inputs.items()}

    def draw(self) -> dict[str, tuple[torch.Tensor, ...]]:
        return {name: tuple(draw() for draw in draws) for name, draws in self.draws.items()}

    def check(self, check: Checker, exact: bool = False) -> Compiled:
        """The second call meets a used workspace, and tensors at other addresses."""
        return check(self, self.draw(), also=[(self.draw(),)], exact=exact)

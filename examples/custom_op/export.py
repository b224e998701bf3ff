"""Exports a model that uses the custom operator demo::detrend: `python export.py OUT.pt2`."""

import sys

import torch


@torch.library.custom_op("demo::detrend", mutates_args=["trend"])
def detrend(x: torch.Tensor, trend: torch.Tensor, decay: float = 0.9) -> torch.Tensor:
    out = torch.empty_like(x)
    for i, row in enumerate(x):
        trend.mul_(decay).add_(row, alpha=1 - decay)
        out[i] = row - trend
    return out


@detrend.register_fake
def _(x: torch.Tensor, trend: torch.Tensor, decay: float = 0.9) -> torch.Tensor:
    return torch.empty_like(x)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Linear(4, 200)
        self.head = torch.nn.Linear(200, 2)
        self.trend = torch.nn.Buffer(torch.zeros(200))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores: torch.Tensor = self.head(detrend(self.embed(x), self.trend).relu())
        return scores


if __name__ == "__main__":
    steps = torch.export.Dim("steps")
    with torch.no_grad():
        program = torch.export.export(Model(), (torch.ones(8, 4),), dynamic_shapes=({0: steps},))
    torch.export.save(program, sys.argv[1])

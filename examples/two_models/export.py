"""Writes the two archives of this example beside this file."""

from pathlib import Path

import torch
from torch import nn


def make_models() -> dict[str, tuple[nn.Module, torch.Tensor]]:
    """Each model by name, with an input for it."""
    torch.manual_seed(0)
    return {
        "encoder": (nn.Sequential(nn.Linear(4, 8), nn.GELU()), torch.randn(4)),
        "classifier": (nn.Sequential(nn.Linear(8, 3), nn.Softmax(0)), torch.randn(8)),
    }


if __name__ == "__main__":
    for name, (model, x) in make_models().items():
        archive = Path(__file__).with_name(f"{name}.pt2")
        torch.export.save(torch.export.export(model.eval(), (x,)), archive)

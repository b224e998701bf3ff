"""One product of an activation and a weight. Eager hands it straight to cuBLAS."""

import re

import torch

from bench.case import Case


class Product(torch.nn.Module):
    def __init__(self, weight: torch.Tensor, transposed: bool) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(weight)
        self.transposed = transposed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ (self.weight.t() if self.transposed else self.weight)


def build(name: str, tiny: bool, dtype: torch.dtype) -> Case:
    """The weight is N x K as in nn.Linear, or with `-kn`, K x N as in GPT-2."""
    match = re.fullmatch(r"(\d+)x(\d+)x(\d+)(-kn)?", name)
    if not match:
        raise ValueError(f"{name} is not of the form MxNxK or MxNxK-kn")
    m, n, k = (-(-int(size) // 64) if tiny else int(size) for size in match.groups()[:3])
    transposed = not match[4]
    weight = torch.randn((n, k) if transposed else (k, n), dtype=dtype) / k**0.5
    module = Product(weight, transposed)
    return Case(module, lambda: (torch.randn(m, k, dtype=dtype),), flops=2 * m * n * k)

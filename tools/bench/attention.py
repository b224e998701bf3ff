"""One call of scaled dot-product attention."""

import re

import torch
import torch.nn.functional as F

from bench.case import Case, Inputs


class Attention(torch.nn.Module):
    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal

    def forward(
        self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, keep: torch.Tensor | None = None
    ) -> torch.Tensor:
        grouped = q.shape[1] != k.shape[1]
        return F.scaled_dot_product_attention(
            q, k, v, keep, is_causal=self.causal, enable_gqa=grouped
        )


def build(name: str, tiny: bool, dtype: torch.dtype) -> Case:
    match = re.fullmatch(r"(\d+)x(\d+)x(\d+)x(\d+)x(\d+)(?:-(causal|padding))?", name)
    if not match:
        raise ValueError(
            f"{name} is not of the form BATCHxHEADSxKV_HEADSxLENGTHxSIZE[-causal|-padding]"
        )
    batch, heads, kv_heads, length, size = map(int, match.groups()[:5])
    mask = match[6]
    if tiny:
        batch, length = min(batch, 2), min(length, 40)

    def draw() -> Inputs:
        qkv = [
            torch.randn(batch, n, length, size, dtype=dtype) for n in (heads, kv_heads, kv_heads)
        ]
        if mask != "padding":
            return tuple(qkv)
        lengths = torch.randint(length * 3 // 4, length, (batch, 1, 1, 1))
        return *qkv, torch.arange(length) < lengths

    flops = 4 * batch * heads * length * length * size / (2 if mask == "causal" else 1)
    return Case(Attention(causal=mask == "causal"), draw, flops=flops)

"""What `--quantize` does to a model's weights, in PyTorch. Eager on the result is the yardstick."""

import copy

import torch

GROUP = 64


def _divide(x: torch.Tensor, by: float) -> torch.Tensor:
    # On a GPU, dividing by a Python number multiplies by its rounded inverse.
    return x / torch.full_like(x, by)


def _int4(x: torch.Tensor, half: torch.dtype) -> torch.Tensor:
    low, high = x.aminmax(dim=-1, keepdim=True)
    scale, offset = _divide(high - low, 15).to(half).float(), low.to(half).float()
    return ((x - offset) / scale).nan_to_num(0).clamp(0, 15).round() * scale + offset


def dequantized_rows(weight: torch.Tensor, encoding: str) -> torch.Tensor:
    """The values that stand for `weight`, whose last axis is the one that products sum over."""
    x = weight.float()
    if encoding == "int4":
        half = torch.float16 if weight.dtype == torch.float16 else torch.bfloat16
        return torch.cat([_int4(group, half) for group in x.split(GROUP, -1)], -1).to(weight.dtype)
    most = {"int8": 127, "fp8": 448}[encoding]
    scale = _divide(x.abs().amax(-1, keepdim=True), most)
    steps = (x / scale).nan_to_num(0).clamp(-most, most)
    codes = steps.round() if encoding == "int8" else steps.to(torch.float8_e4m3fn).float()
    return (codes * scale).to(weight.dtype)


def _summed_axis(layer: torch.nn.Module, name: str, weight: torch.Tensor) -> int | None:
    """The compiler follows the graph. For the usual layers, their type tells the same."""
    kind = type(layer).__name__
    if kind == "Conv1D" and name == "weight":
        return 0
    multiplies = isinstance(layer, torch.nn.Linear | torch.nn.MultiheadAttention)
    return -1 if weight.ndim > 1 and (multiplies or kind.endswith(("Experts", "Router"))) else None


@torch.no_grad()
def dequantized(module: torch.nn.Module, encoding: str) -> torch.nn.Module:
    """A copy of `module`, with the values that a quantized library has for its weights."""
    module = copy.deepcopy(module)
    axes = {
        weight: axis
        for layer in module.modules()
        for name, weight in layer.named_parameters(recurse=False)
        if (axis := _summed_axis(layer, name, weight)) is not None
    }
    for weight, axis in axes.items():
        rows = weight.movedim(axis, -1)
        if rows.shape[-1] >= GROUP and rows.numel() >= 16 * rows.shape[-1]:
            rows.copy_(dequantized_rows(rows, encoding))
    return module

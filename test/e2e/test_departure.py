"""`ingot.find_departure`."""

import copy
import inspect

import pytest
import torch
from torch import nn
from torch.export import Dim

import ingot
from bench import workloads


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(16, 16) for _ in range(3))
        self.register_buffer("total", torch.zeros(16))

    def forward(self, x, *, gain):
        for layer in self.layers:
            x = torch.tanh(layer(x)) * gain
        self.total += x.sum(0)
        return x


def nudged(module, name, by):
    other = copy.deepcopy(module)
    weight = other.state_dict()[name]
    weight += by * weight.abs().mean() * torch.randn_like(weight)
    return other


def test_the_kernel_with_the_wrong_weight_is_found(check):
    module, kwargs = Chain(), {"gain": torch.ones(16)}
    dynamic = {"x": {0: Dim("rows")}, "gain": None}
    archive = check.export(module, torch.randn(5, 16), kwargs=kwargs, dynamic_shapes=dynamic)
    library, args = check.compile(archive).library, (torch.randn(37, 16),)
    check.require_device()
    assert ingot.find_departure(archive, library, args, kwargs) is None

    lines, first = inspect.getsourcelines(Chain)
    line = first + next(i for i, text in enumerate(lines) if "tanh" in text)
    for layer, by in enumerate([10, 0.01, 0.01]):
        other = nudged(module, f"layers.{layer}.weight", by)
        found = ingot.find_departure(other, library, args, kwargs)
        assert (found.kernel, found.name) == (layer, "gemm_bias_tanh_mul")
        assert str(found).startswith(f"test_departure.py:{line}: kernel {layer} ")
        assert f"layers.{layer}.weight" in found.fragment
    assert ingot.find_departure(other, library, args, kwargs, tolerance=0.5) is None

    other = copy.deepcopy(module)
    other.total += 1
    assert ingot.find_departure(other, library, args, kwargs).op == "aten.add_.Tensor"
    assert other.total.tolist() == [1] * 16

    with pytest.raises(ingot.InputError, match="the program does not"):
        ingot.find_departure(nn.ReLU(), library, args)
    with pytest.raises(ingot.InputError, match="gain"):
        ingot.find_departure(archive, library, args)


@pytest.mark.parametrize(
    ("name", "dtype", "weight"),
    [
        ("bert_b1", torch.float32, "layer.1.attention.self.key.weight"),
        ("llama_decode", torch.bfloat16, "layers.1.mlp.up_proj.weight"),
        ("resnet50", torch.float32, "layer2.0.conv2.weight"),
    ],
)
def test_merged_and_rearranged_results_are_compared(check, name, dtype, weight):
    case = workloads.build(name, tiny=True, dtype=dtype)
    args = case.draw()
    archive = check.export(case.module, *args, strict=case.strict)
    library, program = check.compile(archive).library, torch.export.load(archive)
    check.require_device()
    assert ingot.find_departure(program, library, args) is None

    (tensor,) = (value for key, value in program.state_dict.items() if key.endswith(weight))
    tensor.data = tensor.data * (1 + 0.3 * torch.randn_like(tensor))
    assert weight in ingot.find_departure(program, library, args).fragment

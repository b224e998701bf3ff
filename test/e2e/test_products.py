"""Convolutions in each of their forms, and grouped products."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.export import Dim

from bundle import Bundle, normal

BF16, F32 = torch.bfloat16, torch.float32


def with_statistics(channels):
    norm = nn.BatchNorm2d(channels)
    for tensor in norm.weight, norm.bias, norm.running_mean:
        nn.init.normal_(tensor)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow, self.wide = nn.Conv2d(32, 64, 1), nn.Conv2d(32, 24, 3, padding=1)
        self.mix = nn.Conv2d(120, 16, 3)

    def forward(self, x):
        return self.mix(torch.cat([self.narrow(x).relu(), x, self.wide(x).relu()], 1))


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_convolutions(check, dtype):
    normalized = nn.Sequential(nn.Conv2d(64, 72, 3, padding=1), with_statistics(72), nn.ReLU())
    layers = {
        "normalized": (normalized, (3, 64, 13, 17)),
        "strided": (nn.Conv2d(32, 64, 3, 2, 1), (2, 32, 15, 14)),
        "pointwise_strided": (nn.Conv2d(64, 128, 1, 2), (2, 64, 9, 9)),
        "dilated": (nn.Conv2d(16, 8, (3, 5), (1, 2), (0, 4), 2), (1, 16, 11, 23)),
        "odd_channels": (nn.Conv2d(19, 7, 3, padding=2), (2, 19, 6, 5)),
        "stem": (nn.Conv2d(3, 64, 7, 2, 3), (2, 3, 37, 40)),
        "patches": (nn.Conv2d(3, 32, 8, 8), (2, 3, 24, 32)),
        "depthwise": (nn.Conv2d(48, 48, 7, padding=3, groups=48), (2, 48, 9, 10)),
        "grouped": (nn.Conv2d(64, 32, 3, padding=1, groups=4), (2, 64, 8, 8)),
        "groups_of_tiles": (nn.Conv2d(96, 192, 3, 2, 1, groups=3), (2, 96, 19, 21)),
        "narrow_groups": (nn.Conv2d(80, 80, 3, padding=1, groups=5), (3, 80, 12, 13)),
        "groups_on_one_axis": (nn.Conv1d(96, 96, 8, padding=4, groups=2), (2, 96, 77)),
        "one_axis": (nn.Conv1d(80, 64, 3, 2, 1), (2, 80, 101)),
        "three_axes": (nn.Conv3d(16, 8, 3, padding=1), (1, 16, 4, 5, 6)),
        "transposed": (nn.ConvTranspose2d(32, 16, 4, 2, 1), (2, 32, 7, 6)),
        "concatenated": (Branches(), (2, 32, 10, 9)),
    }
    bundle = Bundle()
    for name, (layer, shape) in layers.items():
        bundle.add(name, layer.to(dtype).eval(), normal(dtype, *shape))
    bundle.check(check)


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_transposed_convolutions(check, dtype):
    layers = {
        "uneven_phases": (nn.ConvTranspose2d(32, 24, 3, 2, 1, 1), (2, 32, 7, 6)),
        "apart": (nn.ConvTranspose2d(16, 8, (2, 1), (2, 3), 0, (1, 2)), (1, 16, 5, 4)),
        "cropped": (nn.ConvTranspose2d(16, 8, 3, (1, 2), (3, 5)), (1, 16, 9, 11)),
        "dilated": (nn.ConvTranspose2d(16, 8, 3, (2, 3), 1, dilation=2), (1, 16, 5, 4)),
        "grouped": (nn.ConvTranspose2d(32, 48, (4, 3), 2, 1, groups=2), (2, 32, 5, 6)),
        "depthwise": (nn.ConvTranspose2d(8, 8, 3, 2, groups=8, bias=False), (1, 8, 4, 5)),
        "one_axis": (nn.ConvTranspose1d(64, 32, 16, 8, 4), (2, 64, 21)),
        "three_axes": (nn.ConvTranspose3d(4, 6, 3, (2, 1, 2), 1), (1, 4, 3, 4, 5)),
    }
    bundle = Bundle()
    for name, (layer, shape) in layers.items():
        bundle.add(name, layer.to(dtype), normal(dtype, *shape))
    bundle.check(check)


def test_a_nan_reaches_only_the_windows_that_hold_it(check):
    def picture(channels):
        x = torch.randn(1, channels, 21, 22, dtype=BF16)
        x[0, 1, 10, 11] = x[0, 2, 5, 4] = torch.nan
        return x

    bundle = Bundle()
    bundle.add("stem", nn.Conv2d(3, 16, 7, 2, 3, dtype=BF16), partial(picture, 3))
    bundle.add("grouped", nn.Conv2d(64, 64, 3, groups=4, dtype=BF16), partial(picture, 64))
    bundle.add("transposed", nn.ConvTranspose2d(16, 8, 3, 2, dtype=BF16), partial(picture, 16))
    bundle.check(check)


def test_a_convolution_of_any_picture(check):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 7, 2, 3),
        nn.ReLU(),
        nn.Conv2d(32, 40, 3, 2, 1),
        nn.ConvTranspose2d(40, 8, 3, 2, 1),
    )
    picture = partial(torch.randn, dtype=BF16)
    check(
        model.to(BF16),
        picture(2, 3, 30, 34),
        dynamic_shapes=({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},),
        also=[(picture(5, 3, 61, 17),), (picture(3, 3, 12, 90),)],
    )


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_a_norm_before_a_product_of_few_rows(check, dtype):
    bundle = Bundle()
    for rows, depth in (1, 128), (2, 128), (2, 2048), (2, 4104), (3, 256):
        layers = nn.Sequential(nn.LayerNorm(depth), nn.Linear(depth, 72), nn.GELU())
        bundle.add(f"{rows}x{depth}", layers.to(dtype), normal(dtype, rows, depth))
    bundle.check(check)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_up = nn.Parameter(torch.randn(6, 128, 64) / 8)
        self.down = nn.Parameter(torch.randn(6, 64, 72) / 8)

    def forward(self, x, ends):
        gate, up = torch._grouped_mm(x, self.gate_up.mT, offs=ends).chunk(2, -1)
        return torch._grouped_mm(nn.functional.silu(gate) * up, self.down, offs=ends)


def test_groups_of_any_size(check):
    def call(*counts):
        return torch.randn(400, 64, dtype=BF16), torch.tensor(counts).cumsum(0).int()

    check(
        Experts().to(BF16),
        *call(0, 1, 127, 129, 0, 143),
        also=[call(400, 0, 0, 0, 0, 0), call(0, 0, 0, 0, 1, 399), call(64, 64, 64, 64, 64, 80)],
    )


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_transposes_and_reductions_of_few_rows(check, dtype):
    t = partial(normal, dtype)
    bundle = Bundle()
    bundle.add("square", lambda x, y: y + x.t(), t(96, 264), t(264, 96))
    bundle.add("to_planes", lambda x: x.permute(0, 3, 1, 2).contiguous(), t(3, 8, 24, 40))
    bundle.add("everything", lambda x: (x.sum(), x.amax()), t(300_007))
    bundle.add("columns", lambda x: (x.mean(0), x.amin(0)), t(5003, 72))
    bundle.check(check)

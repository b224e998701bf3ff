"""What cuts across operators: type promotion, dynamic sizes, faults, refusals and torch.nn."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import ingot
from harness import Checker, run_ingot
from operator_batch import Batch
from oracle import Call

DTYPES = [
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.half,
    torch.bfloat16,
    torch.double,
]


@pytest.mark.parametrize("op", [operator.add, operator.truediv, operator.lt])
def test_promotion(check: Checker, op: Callable[..., Any]) -> None:
    def sample(dtype: torch.dtype, *shape: int) -> torch.Tensor:
        return (torch.rand(shape) * 120 + 1).to(dtype)

    batch = Batch()
    for left, right in itertools.combinations(DTYPES, 2):
        batch.offer(f"{left} {right}", op, Call((sample(left, 16), sample(right, 16))))
        batch.offer(f"{left} 0-d {right}", op, Call((sample(left, 16), sample(right))))
    for dtype, number in itertools.product(DTYPES, [True, 200, 60.7]):
        batch.offer(f"{dtype} {number}", op, Call((sample(dtype, 16), number)))
    batch.check(check)


def test_scalars_are_rounded_for_comparison_but_not_for_arithmetic(check: Checker) -> None:
    x = torch.cat([torch.randn(200), torch.tensor([0.1])]).bfloat16()
    check(lambda x: (x * 0.1, x / 0.3, x == 0.1, x.half() / 1e5), x, exact=True)


def test_in_place_computes_in_the_promoted_type(check: Checker) -> None:
    x, y = torch.tensor([100, -100, 7], dtype=torch.int8), torch.tensor([300, 300, 2])
    check(lambda x, y: x.floor_divide_(y), x, y)


def test_argmax_of_a_computed_value(check: Checker) -> None:
    x = torch.randperm(48).view(4, 12).bfloat16()
    check(lambda x: ((x * 1.37 + 0.11).argmax(1), (x.float() * 1.37 + 0.11).argmin(0)), x)


DYNAMIC: dict[str, Callable[[torch.Tensor], Any]] = {
    "sizes as numbers": lambda x: (
        x * x.shape[2] + x.shape[3] ** -0.5,
        torch.full((x.shape[0],), x.shape[2] - 5),
        torch.arange(2, x.shape[3], 3),
        x.clamp(max=x.shape[0] - 3),
    ),
    "reductions": lambda x: (x.mean((0, 2)), x.var(3), x.argmax(), x.cumsum(2), x.logsumexp(3)),
    "movement": lambda x: (
        torch.cat([x, x.flip(2)], 2).roll(3, 2),
        x.repeat(2, 1, 1, 2).tril(-1),
        F.pad(x, (1, 2, 2, 1), "reflect"),
        F.pad(x, (1, -2, 2, 1)),
        x[:, :, torch.tensor([-1, 0, 2])],
    ),
    "pooling": lambda x: (
        F.max_pool2d(x, 3, 2, 1, return_indices=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_avg_pool2d(x, 3),
    ),
    "convolution": lambda x: (
        F.conv2d(x, x[:1, :, :3, :3], stride=2, padding=1),
        F.conv_transpose2d(x, x[0, :, None, :3, :3], stride=2, padding=1),
    ),
    "resampling": lambda x: (
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, size=(5, 9), mode="bilinear"),
        F.interpolate(x, size=(3, 4), mode="bicubic", antialias=True),
    ),
    "products": lambda x: (
        x @ x.mT,
        torch.einsum("bchw,bdhw->bcd", x, x),
        F.scaled_dot_product_attention(x, x, x, is_causal=True),
    ),
    "normalization": lambda x: (F.group_norm(x, 2), F.layer_norm(x, x.shape[-2:]), x.softmax(2)),
    "sorting": lambda x: (*x.sort(2), *x.topk(3), *x.median(3)),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_sizes(check: Checker, name: str) -> None:
    check(
        DYNAMIC[name],
        torch.randn(3, 4, 9, 12),
        dynamic_shapes=({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},),
        also=[(torch.randn(2, 4, 13, 10),)],
    )


def test_an_axis_that_keeps_its_size_is_not_interpolated(check: Checker) -> None:
    def program(x: torch.Tensor) -> Any:
        return [
            F.interpolate(x, scale_factor=(1, 1.125), mode="bilinear", antialias=antialias)
            for antialias in (False, True)
        ]

    sizes = ({3: Dim.DYNAMIC},)
    check(
        program, torch.randn(1, 2, 3, 12), dynamic_shapes=sizes, also=[(torch.randn(1, 2, 3, 5),)]
    )


def test_an_empty_batch(check: Checker) -> None:
    def program(x: torch.Tensor, mean: torch.Tensor, variance: torch.Tensor) -> Any:
        torch.batch_norm(x, None, None, mean, variance, True, 0.1, 1e-5, False)
        # Eager lets an empty tensor through whatever its rank.
        nothing = F.batch_norm(mean[:0], mean[:0], variance[:0])
        return torch.trapezoid(x, dim=0), nothing

    x, statistics = torch.randn(4, 3), (torch.ones(3), torch.ones(3))
    sizes = ({0: Dim("batch", min=0)}, None, None)
    check(program, x, *statistics, dynamic_shapes=sizes, also=[(x[:0], *statistics)])


def test_the_median_of_an_empty_batch(check: Checker) -> None:
    def program(x: torch.Tensor) -> Any:
        return x.median(), x.nanmedian(), x.int().median(), x.log().nanmedian()

    x, sizes = torch.randn(7, 3) * 9, ({0: Dim("batch", min=0)},)
    check(program, x, dynamic_shapes=sizes, also=[(x[:0],), (x[:1],), (x[:4],)])


def test_sizes_that_eager_rejects_fail_the_call(check: Checker) -> None:
    def program(x: torch.Tensor) -> Any:
        return F.pad(x, (1, 1), "reflect"), x.argmax(0)

    sizes = ({0: Dim("batch", min=0), 1: Dim.DYNAMIC},)
    model = check.load(check(program, torch.randn(3, 4), dynamic_shapes=sizes))
    for shape, cause in [((3, 1), "pad.default needs more"), ((0, 4), "at least one element")]:
        with pytest.raises(ingot.InputError, match=cause):
            model(torch.ones(shape, device=check.device))


def test_extreme_arguments(check: Checker) -> None:
    def program(x: torch.Tensor, exponent: torch.Tensor, grid: torch.Tensor) -> Any:
        return (
            torch.ldexp(x * 1e-30, exponent),
            x.triu(-(2**63)),
            F.interpolate(x, (1, 2), mode="bilinear", antialias=True, align_corners=True),
            F.grid_sample(x, grid, padding_mode="border", align_corners=False),
        )

    grid = torch.tensor([[[[torch.nan, 0.3], [torch.inf, -2]]]])
    check(program, torch.randn(1, 2, 3, 4), torch.tensor([150, 140, 130, 149]), grid)


MODULES: dict[str, Callable[[], nn.Module]] = {
    "GRU": lambda: nn.GRU(8, 6, 2, bias=False),
    "encoder": lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
    "training batch norm": lambda: nn.BatchNorm1d(5),
    "tracking instance norm": lambda: nn.InstanceNorm1d(5, track_running_stats=True),
}


@pytest.mark.parametrize("name", MODULES)
def test_module(check: Checker, name: str) -> None:
    check(MODULES[name](), torch.randn(3, 5, 8), also=[(torch.randn(3, 5, 8),)])


def test_lstm(check: Checker) -> None:
    class Sequence(nn.LSTM):
        def forward(self, x: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
            return super().forward(x)[0]

    check(
        Sequence(8, 6, 2, batch_first=True, bidirectional=True, proj_size=4), torch.randn(3, 5, 8)
    )


def test_every_refusal_is_reported_in_one_run(check: Checker) -> None:
    def program(x: torch.Tensor) -> Any:
        return torch.linalg.matrix_power(x, -2), torch.linalg.norm(x[0], "nuc")

    archive = check.export(program, torch.randn(2, 4, 4))
    errors = run_ingot("compile", archive, "--emit", "prim", status=3).stderr
    assert "aten.linalg_matrix_power.default is not supported with" in errors
    assert "aten.linalg_norm.ord_str is not supported with an order that needs" in errors


def test_the_ex_solvers_report_a_failure_instead_of_faulting(check: Checker) -> None:
    def program(x: torch.Tensor) -> Any:
        return torch.linalg.inv_ex(x).info, torch.linalg.cholesky_ex(x).info

    check(program, torch.tensor([[1.0, 2, 3], [4, 0, 1], [1, 2, -1]]).diag_embed())

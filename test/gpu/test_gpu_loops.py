"""Generated elementwise, reduction, gather and scatter kernels."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from bundle import Bundle, integers, normal

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
both_widths = pytest.mark.parametrize("dtype", [BF16, F32], ids=str)


def with_specials(draw):
    def spoiled():
        x = draw()
        x.view(-1)[[1, x.numel() // 2, -1]] = torch.tensor([torch.nan, torch.inf, -torch.inf]).to(x)
        return x

    return spoiled


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
def test_elementwise(check, dtype):
    t = partial(normal, dtype)
    bundle = Bundle()
    for size in 1, 7, 8, 1025, 300_007:
        bundle.add(f"length{size}", lambda x, y: x * y + x, t(size), t(size))
    bundle.add("scalar", torch.mul, t(), t(5, 24))
    bundle.add("broadcast", lambda x, r, c: (x + r) * c, t(3, 37, 40), t(40), t(37, 1))
    bundle.add("odd_rows", torch.add, t(33, 509), t(509))
    bundle.add("transposed", lambda x, y: x.t() - y, t(72, 130), t(130, 72))
    bundle.add("unaligned", lambda x: x[1:, 3:] * x[:-1, :-3], t(20, 67))
    bundle.add("select", lambda x, y: (torch.where(x > y, x, 0.5), x <= 0), t(9, 40), t(9, 40))
    bundle.add("in_place", lambda x, y: x[:, 8:32].mul_(y).neg(), t(10, 40), t(24))
    bundle.add("specials", lambda x: (x.relu(), x.clamp(-1, 1), x.tanh()), with_specials(t(100)))
    functions = torch.exp, torch.sin, torch.cos, torch.erf, torch.sigmoid, F.gelu, F.silu
    bundle.add("functions", lambda x: [f(x) for f in functions], t(4000, scale=2))
    roots = torch.log, torch.sqrt, torch.rsqrt, torch.reciprocal
    bundle.add("roots", lambda x: [f(x.abs() + 0.5) for f in roots], t(4000))
    bundle.check(check)


@both_widths
def test_data_movement(check, dtype):
    t = partial(normal, dtype)
    bundle = Bundle()
    bundle.add("permute", lambda x: x.permute(2, 0, 3, 1).contiguous(), t(3, 33, 5, 40))
    bundle.add("cat_rows", lambda x, y: torch.cat([x, y]), t(3, 40), t(70, 40))
    bundle.add("cat_columns", lambda x, y: torch.cat([x, y, x], 1), t(9, 13), t(9, 64))
    bundle.add("rotate_half", lambda x: torch.cat([-x[..., 32:], x[..., :32]], -1), t(4, 9, 64))
    bundle.add("pad", lambda x: F.pad(x, (1, 2, 0, 3), value=7), t(10, 21))
    bundle.add("repeat", lambda x: x[:, None].expand(-1, 4, -1).reshape(24, 32), t(6, 32))
    bundle.add("every_third", lambda x: x[::2, 1::3].clone(), t(11, 100))
    bundle.add(
        "casts", lambda x: [x.to(to) for to in (F16, BF16, F32, torch.int32)], t(999, scale=9)
    )
    bundle.check(check, exact=True)


def test_integers(check):
    bundle = Bundle()
    for dtype in torch.int8, torch.int32, torch.int64:
        n, d = integers(-100, 100, 515, dtype=dtype), integers(1, 9, 515, dtype=dtype)
        name = f"int{dtype.itemsize * 8}"
        bundle.add(name, lambda n, d: (n * n - d, n // d, n % -d, n & d, n.sum()), n, d)
    flags = integers(0, 2, 37, 50, dtype=torch.bool)
    bundle.add("bools", lambda a, b: (a & ~b, a.any(0), (a | b).all(1), a.sum(1)), flags, flags)
    bundle.add("wide", lambda x: x + torch.arange(40) * 900_000_011, integers(0, 2**45, 40))
    bundle.add("running", lambda x: x.cumsum(1), integers(0, 5, 3, 700))
    bundle.check(check)


@both_widths
def test_reductions(check, dtype):
    t = partial(normal, dtype)
    bundle = Bundle()
    for rows, columns in (1, 1), (1000, 3), (37, 33), (130, 768), (3, 4099), (1, 200_003):
        # A sum of squares does not cancel, so its relative error is meaningful even for one row.
        bundle.add(f"rows{rows}x{columns}", lambda x: (x * x).sum(1), t(rows, columns))
    bundle.add("columns", lambda x: x.sum(0), t(1031, 72))
    bundle.add("middle", lambda x: x.mean(1), t(5, 67, 24))
    bundle.add("outer_axes", lambda x: x.amax((0, 2)), t(7, 13, 50))
    bundle.add("everything", lambda x: x.abs().mean(), t(300, 301))
    bundle.add("variance", lambda x: (x + 30).var(-1), t(19, 520))
    bundle.add("extremes", lambda x: (*x.max(1), x.argmin(1), x.amin(0)), with_specials(t(9, 1500)))
    bundle.add("ties", lambda x: x.argmax(1), integers(0, 3, 17, 3000, dtype=dtype))
    bundle.check(check)


@both_widths
def test_softmax_and_norms(check, dtype):
    t = partial(normal, dtype)
    bundle = Bundle()
    for rows, n in (300, 5), (33, 197), (17, 768), (2, 50257):
        bundle.add(f"softmax{n}", lambda x: x.softmax(-1), t(rows, n, scale=4))
        bundle.add(
            f"norm{n}", lambda x, *wb: F.layer_norm(x, x.shape[1:], *wb), t(rows, n), t(n), t(n)
        )
    bundle.add("softmax_columns", lambda x: x.softmax(0), t(70, 40))
    bundle.add("log_softmax", lambda x: x.log_softmax(-1), t(9, 1000, scale=30))
    bundle.add("rms_norm", lambda x, w: F.rms_norm(x, (2048,), w, 1e-6), t(5, 2048), t(2048))
    pair = t(40, 256), t(40, 256)
    bundle.add("residual_norm", lambda x, r: (y := x + r, F.layer_norm(y, (256,))), *pair)
    bundle.check(check)


@both_widths
def test_gather_and_scatter(check, dtype):
    t = partial(normal, dtype)

    def distinct(limit, count):
        return lambda: torch.randperm(limit)[:count].clone()

    def permutations():
        return torch.rand(9, 40).argsort(1)[:, :11].contiguous()

    bundle = Bundle()
    bundle.add("embedding", F.embedding, integers(0, 500, 3, 17), t(500, 128))
    bundle.add("odd_embedding", F.embedding, integers(0, 50, 70, dtype=torch.int32), t(50, 13))
    bundle.add("negative", lambda x, i: x[:, i], t(12, 31), integers(-31, 31, 45))
    bundle.add("two_indices", lambda x, i, j: x[i, j], t(8, 9, 16), *[integers(0, 8, 20)] * 2)
    bundle.add("gather", lambda x, i: x.gather(1, i), t(9, 40), integers(0, 40, 9, 70))
    bundle.add("scatter", lambda x, i, v: x.scatter(1, i, v), t(9, 40), permutations, t(9, 11))
    bundle.add("put", lambda x, i, v: x.index_put((i,), v), t(50, 24), distinct(50, 20), t(20, 24))
    cache = t(1, 3, 64, 32), distinct(64, 2), t(1, 3, 2, 32)
    bundle.add("cache", lambda x, i, v: x.index_copy_(2, i, v).amax(2), *cache)
    # Small integers add up exactly in any order.
    amounts = partial(integers, -2, 3, dtype=dtype)
    repeats = amounts(6, 40), integers(0, 6, 100), amounts(100, 40)
    bundle.add("index_add", lambda x, i, v: x.index_add(0, i, v), *repeats)
    bundle.add("accumulate", lambda x, i, v: x.index_put((i,), v, accumulate=True), *repeats)
    bundle.check(check, exact=True)


@both_widths
def test_dynamic_sizes(check, dtype):
    def program(x, y, i):
        return x * y, x.softmax(-1), x.amax(0), (x * x).sum(-1), x[i], x.t().contiguous()

    first, *rest = (
        (normal(dtype, m, n)(), normal(dtype, n)(), integers(0, m, 5)())
        for m, n in [(6, 40), (1, 1), (301, 7), (3, 5003), (64, 1024)]
    )
    m, n = Dim("m", min=1, max=4096), Dim("n", min=1, max=8192)
    check(program, *first, dynamic_shapes=({0: m, 1: n}, {0: n}, None), also=rest)

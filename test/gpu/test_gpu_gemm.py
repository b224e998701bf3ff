"""Matrix products. Tiles are 64 to 256 wide, and TMA takes only rows of 16-byte multiples."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from bundle import Bundle, normal

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
every_dtype = pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
both_kernels = pytest.mark.parametrize("dtype", [BF16, F32], ids=str)

SIZES = {
    "ones": [(1, 1, 1), (1, 256, 512), (200, 1, 64), (72, 136, 1), (1, 1, 1000), (3, 520, 2056)],
    "primes": [(7, 13, 5), (131, 67, 257), (251, 509, 128), (97, 128, 61)],
    "tile_edges": [
        (63, 64, 64),
        (65, 72, 56),
        (127, 120, 72),
        (128, 256, 128),
        (129, 264, 136),
        (255, 255, 64),
        (257, 257, 192),
        (128, 128, 63),
        (128, 128, 65),
    ],
    # More tiles than an H100 has multiprocessors, and more steps than a pipeline has stages.
    "large": [(2310, 2184, 72), (136, 200, 4104), (1100, 1032, 520)],
}


def product(transpose_a, transpose_b, a, b):
    return (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)


def linear(dtype, n, k, bias=True):
    return torch.nn.Linear(k, n, bias, dtype=dtype)


@both_kernels
@pytest.mark.parametrize("group", SIZES)
def test_sizes(check, group, dtype):
    bundle = Bundle()
    for m, n, k in SIZES[group]:
        bundle.add(f"m{m}_n{n}_k{k}", F.linear, normal(dtype, m, k), normal(dtype, n, k))
    bundle.check(check)


@every_dtype
def test_transpositions(check, dtype):
    bundle = Bundle()
    shapes = {
        "aligned": ((), 200, 136, 152),
        "batched": ((3,), 72, 264, 88),
        "odd": ((), 45, 51, 37),
    }
    for (name, (batch, m, n, k)), ta, tb in itertools.product(shapes.items(), (0, 1), (0, 1)):
        a = normal(dtype, *batch, *((k, m) if ta else (m, k)))
        b = normal(dtype, *batch, *((n, k) if tb else (k, n)))
        bundle.add(f"{name}_{'nt'[ta]}{'nt'[tb]}", partial(product, ta, tb), a, b)
    bundle.check(check)


@both_kernels
def test_batches_and_views(check, dtype):
    t = partial(normal, dtype)
    bundle = Bundle()
    bundle.add("two_batch_axes", torch.matmul, t(2, 3, 40, 64), t(2, 3, 64, 72))
    bundle.add("shared_left", torch.matmul, t(136, 64), t(5, 64, 72))
    bundle.add("shared_right", torch.matmul, t(5, 33, 64), t(64, 72))
    bundle.add("crossed_broadcast", torch.matmul, t(2, 1, 40, 64), t(1, 3, 64, 48))
    bundle.add("many_small", torch.bmm, t(300, 8, 16), t(300, 16, 8))
    bundle.add(
        "heads", lambda q, k: q.transpose(1, 2) @ k.permute(0, 2, 3, 1), *[t(2, 72, 3, 32)] * 2
    )
    bundle.add("aligned_slice", lambda a, b: a[8:, 64:128] @ b[:64, 8:], t(144, 192), t(80, 136))
    bundle.add("unaligned_slice", lambda a, b: a[1:, 3:67] @ b[:64, 1:73], t(130, 72), t(80, 80))
    bundle.add("transposed_result", lambda a, b: (a @ b).t().contiguous(), t(136, 64), t(64, 72))
    bundle.add("gram", lambda a: a @ a.t(), t(136, 96))
    bundle.check(check)


@every_dtype
def test_epilogues(check, dtype):
    m, n, k = 200, 264, 136
    t = partial(normal, dtype)
    x, w, bias, residual = t(m, k), t(n, k, scale=k**-0.5), t(n), t(m, n)
    bundle = Bundle()
    bundle.add("bias", F.linear, x, w, bias)
    bundle.add("relu", lambda *xwb: F.linear(*xwb).relu(), x, w, bias)
    bundle.add("gelu", lambda *xwb: F.gelu(F.linear(*xwb)), x, w, bias)
    bundle.add("residual", lambda r, *xwb: F.linear(*xwb) + r, residual, x, w, bias)
    bundle.add("in_place", lambda r, *xw: r.add_(F.linear(*xw)), residual, x, w)
    bundle.add("gate", lambda x, g, u: F.silu(F.linear(x, g)) * F.linear(x, u), x, w, w)
    bundle.add("row_scale", lambda s, *xw: F.linear(*xw) * s, t(m, 1), x, w)
    bundle.add("addmm", partial(torch.addmm, beta=0.5, alpha=-2), bias, x, t(k, n))
    bundle.add("two_results", lambda *xwb: (y := F.linear(*xwb), y.tanh()), x, w, bias)
    odd = t(m, 509), x, t(509, k, scale=k**-0.5), t(509)
    bundle.add("unaligned", lambda r, *xwb: F.gelu(F.linear(*xwb), approximate="tanh") + r, *odd)
    bundle.check(check)


@both_kernels
def test_constant_weights(check, dtype):
    bundle = Bundle()
    for m, n, k in (1, 1024, 512), (200, 264, 136), (130, 509, 128), (40, 72, 147):
        bundle.add(f"m{m}_n{n}_k{k}", linear(dtype, n, k), normal(dtype, m, k))
    chain = torch.nn.Sequential(linear(dtype, 512, 128), torch.nn.GELU(), linear(dtype, 128, 512))
    bundle.add("chain", chain, normal(dtype, 3, 100, 128))
    bundle.check(check)


@both_kernels
def test_dynamic_rows(check, dtype):
    first, *rest = (
        (normal(dtype, batch, length, 136)(),)
        for batch, length in [(2, 50), (1, 1), (1, 127), (3, 43), (9, 300), (2, 50)]
    )
    module = torch.nn.Sequential(linear(dtype, 264, 136), torch.nn.ReLU())
    sizes = {0: Dim("batch", min=1, max=64), 1: Dim("length", min=1, max=512)}
    check(module, *first, dynamic_shapes=(sizes,), also=rest)


@both_kernels
def test_every_size_dynamic(check, dtype):
    """Whether TMA can take the operands is known only at the call."""
    first, *rest = (
        (normal(dtype, b, m, k)(), normal(dtype, b, k, n)())
        for b, m, n, k in [(2, 40, 48, 56), (1, 1, 1, 1), (3, 129, 67, 31), (2, 256, 264, 320)]
    )
    b, m, n, k = (Dim(name, min=1, max=1024) for name in "bmnk")
    sizes = {0: b, 1: m, 2: k}, {0: b, 1: k, 2: n}
    check(lambda x, y: x @ y, *first, dynamic_shapes=sizes, also=rest)

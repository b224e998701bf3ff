"""Sizes at the edges: 0, 1, and past 2^31 elements."""

import os

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim


def test_sizes_zero_and_one(check):
    def program(x, w, index):
        rows = x[:, 0]
        attended = F.scaled_dot_product_attention(w[None, None], x[None, None], x[None, None])
        return (
            (x @ w).softmax(-1),
            x.T @ x,
            x.sum(0),
            x.mean(0),
            x.prod(),
            x.cumsum(0),
            x.softmax(0),
            x.logsumexp(0),
            (x > 0).all(0),
            x.norm(dim=0),
            F.layer_norm(x, (4,)),
            F.conv1d(x[:, None], w[:, None]),
            F.pad(x, (0, 0, 1, 2)),
            F.embedding(index, w),
            torch.cat([x, w, x]),
            x.flip(0).roll(1, 0).repeat(2, 1),
            x.argsort(dim=0, stable=True),
            x.tril(),
            w.index_add(0, index, x),
            torch.searchsorted(rows.sort().values, w),
            attended,
        )

    def call(rows):
        return torch.randn(rows, 4), torch.randn(4, 4), torch.randint(4, (rows,))

    rows = {0: Dim("rows", min=0)}
    check(program, *call(5), dynamic_shapes=(rows, None, rows), also=[call(0), call(1), call(2)])


def test_a_dim_that_appears_only_in_derived_sizes(check):
    shapes = {0: 8 * Dim("k", min=1, max=9)}, {0: Dim("j", min=0, max=9) + 3}
    ones = torch.ones
    also = [(ones(8), ones(3))]
    check(lambda x, y: x.sum() + y, ones(16), ones(6), dynamic_shapes=shapes, also=also)


def test_a_size_padded_to_whole_blocks(check):
    def program(x):
        padded = F.pad(x, (0, 32 - x.shape[1] % 32))
        return padded.view(3, padded.shape[1] // 32, -1).softmax(-1)

    also = [(torch.randn(3, length),) for length in (33, 95, 300)]
    compiled = check(program, torch.randn(3, 70), dynamic_shapes=({1: Dim.AUTO},), also=also)
    (output,) = compiled.inspect()["entries"][0]["outputs"]
    assert output["shape"][-1] == 32


def test_sizes_scaled_by_a_decimal(check):
    def program(x):
        kept = x[..., : torch.sym_int(x.shape[-1] * 0.3)]
        return kept + 1, F.interpolate(x, scale_factor=1.2, mode="linear")

    also = [(torch.randn(1, 2, length),) for length in (10, 33, 90)]
    check(program, torch.randn(1, 2, 20), dynamic_shapes=({2: Dim.AUTO},), also=also)


@pytest.mark.parametrize("dynamic", [False, True])
def test_past_two_to_the_31(check, dynamic):
    """Every element is 0 but for a few, so that what to expect needs no second copy."""
    rows, columns = 2**21 + 3, 2**10

    def program(x, index):
        flat = x.flatten()
        return x.flip(0) + 1, x.sum(), x.amax(1)[-2:], x.amax(0)[-1], flat[index], flat.argmax()

    with torch.device("meta"):
        example = torch.empty(rows, columns, dtype=torch.uint8), torch.empty(2, dtype=torch.int64)
    shapes = ({0: Dim("rows", min=2)}, None) if dynamic else None
    compiled = check.compile(check.export(program, *example, dynamic_shapes=shapes))
    model = check.load(compiled)
    free = os.sysconf("SC_AVPHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if check.device == "cpu" and (free < 6 * 2**30 or not dynamic):
        pytest.skip("needs 6 GiB, and on a CPU static sizes take no other path")

    x = torch.zeros(rows, columns, dtype=torch.uint8, device=check.device)
    x[0, 0], x[-1, -1] = 3, 7
    last = x.numel() - 1
    flipped, *rest = model(x, torch.tensor([last, -x.numel()], device=check.device))
    model.synchronize()
    assert [value.tolist() for value in rest] == [10, [0, 7], 7, [7, 3], last]
    assert (flipped[0, -1], flipped[-1, 0]) == (8, 4)
    flipped[0, -1] = flipped[-1, 0] = 1
    assert (flipped.min(), flipped.max()) == (1, 1)

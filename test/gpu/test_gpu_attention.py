"""Scaled dot-product attention."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from bundle import Bundle, normal

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32

attend = F.scaled_dot_product_attention
causal = partial(attend, is_causal=True)


def qkv(dtype, batch, heads, queries, keys, size, kv_heads=None):
    # Scores this large make the softmax peaked, so that one misplaced key shows.
    kv = normal(dtype, batch, kv_heads or heads, keys, size)
    return normal(dtype, batch, heads, queries, size, scale=2), kv, kv


def padding(batch, keys):
    return lambda: torch.arange(keys) < torch.randint(1, keys + 1, (batch, 1, 1, 1))


@pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=str)
def test_masks(check, dtype):
    # Eager computes float16 slowly on most processors.
    length = 140 if dtype == F16 else 300
    inputs = qkv(dtype, 2, 3, length, length, 64)

    def window(q, k, v):
        distance = torch.arange(length)[:, None] - torch.arange(length)
        return attend(q, k, v, (distance >= 0) & (distance < 70))

    def with_empty_rows():
        return (torch.rand(length, length) < 0.5) & (torch.arange(length)[:, None] % 7 != 0)

    def lowest(q, k, v, keep):
        return attend(q, k, v, (~keep).to(q.dtype) * torch.finfo(dtype).min)

    bundle = Bundle()
    bundle.add("unmasked", partial(attend, scale=0.2), *inputs)
    bundle.add("causal", causal, *inputs)
    bundle.add("padding", attend, *inputs, padding(2, length))
    bundle.add("additive_padding", lowest, *inputs, padding(2, length))
    bundle.add("bias", attend, *inputs, normal(dtype, 1, 3, length, length))
    bundle.add("window", window, *inputs)
    bundle.add("empty_rows", attend, *inputs, with_empty_rows)
    bundle.check(check)


def test_masks_with_cells(check):
    """From 512 keys, whole blocks are skipped or left unmasked."""
    length = 600
    distance = torch.arange(length)[:, None] - torch.arange(length)

    def window(q, k, v):
        return attend(q, k, v, (distance >= 0) & (distance < 200))

    def causal_and_padding(q, k, v, keep):
        scores = (q @ k.mT / 8).masked_fill(distance < 0, -1e35) + (~keep).to(q.dtype) * -1e4
        return scores.softmax(-1) @ v

    def hidden_nan(q, k, v):
        odd = torch.arange(length) % 50 == 7
        scores = q @ k.masked_fill(odd[:, None], torch.nan).mT / 8
        return scores.masked_fill(odd, -torch.inf).softmax(-1) @ v

    inputs = qkv(BF16, 2, 2, length, length, 32)
    bundle = Bundle()
    bundle.add("window", window, *inputs)
    bundle.add("causal_and_padding", causal_and_padding, *inputs, padding(2, length))
    bundle.add("hidden_nan", hidden_nan, *inputs)
    bundle.check(check)


def test_head_sizes(check):
    bundle = Bundle()
    for size in 20, 32, 80, 96, 128, 192, 256:
        bundle.add(f"size{size}", causal, *qkv(BF16, 1, 2, 200, 200, size))
    bundle.check(check)


def test_lengths(check):
    bundle = Bundle()
    for queries, keys in (1, 1), (1, 1000), (127, 129), (197, 197), (257, 64):
        bundle.add(f"q{queries}_k{keys}", attend, *qkv(BF16, 2, 2, queries, keys, 64))
    bundle.add("causal_oblong", causal, *qkv(BF16, 1, 2, 130, 260, 64))
    bundle.add("many_blocks", causal, *qkv(BF16, 5, 12, 520, 520, 64))
    bundle.check(check)


def test_grouped_heads_and_layouts(check):
    def packed(x):
        q, k, v = x.unflatten(-1, (3, 4, 64)).permute(2, 0, 3, 1, 4)
        return attend(q, k, v).transpose(1, 2).flatten(2)

    def repeated(q, k, v):
        k, v = (x[:, :, None].expand(-1, -1, 4, -1, -1).flatten(1, 2) for x in (k, v))
        return causal(q, k, v)

    grouped = partial(attend, enable_gqa=True)
    bundle = Bundle()
    bundle.add("grouped", partial(grouped, is_causal=True), *qkv(BF16, 2, 8, 200, 200, 64, 2))
    bundle.add("one_kv_head", grouped, *qkv(BF16, 1, 6, 140, 140, 128, 1))
    bundle.add("decode", grouped, *qkv(BF16, 2, 8, 1, 1024, 64, 2), padding(2, 1024))
    bundle.add("repeated", repeated, *qkv(BF16, 1, 8, 150, 150, 64, 2))
    bundle.add("packed", packed, normal(BF16, 2, 197, 3 * 4 * 64))
    bundle.check(check)


def test_dynamic_batch_and_length(check):
    first, *rest = (
        tuple(draw() for draw in (*qkv(BF16, batch, 2, length, length, 64), padding(batch, length)))
        for batch, length in [(2, 40), (1, 1), (3, 129), (1, 512)]
    )
    batch, length = Dim("batch", min=1, max=16), Dim("length", min=1, max=1024)
    sizes = [{0: batch, 2: length}] * 3 + [{0: batch, 3: length}]

    def program(q, k, v, keep):
        return attend(q, k, v, keep), causal(q, k, v)

    check(program, *first, dynamic_shapes=tuple(sizes), also=rest)

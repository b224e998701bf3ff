"""Attention that a model writes out, and the masks that the compiler reads ahead of time."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from harness import run_ingot

BF16 = torch.bfloat16
LOWEST = torch.finfo(BF16).min
LENGTH = 70


def qkv(*batch, length=LENGTH, dtype=BF16):
    return [torch.randn(*batch, length, 16, dtype=dtype) for _ in range(3)]


def keep(length=LENGTH):
    """The first sequence sees no key at all."""
    return torch.arange(length) < torch.tensor([0, length // 2]).view(2, 1, 1, 1)


def plain(q, k, v):
    return (q @ k.mT / 4).softmax(-1) @ v


def causal(q, k, v):
    future = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).triu(1)
    return (q @ k.mT * 0.25).masked_fill(future, -math.inf).softmax(-1) @ v


def keys_first(q, k, v):
    return torch.einsum("bhkq,bhkd->bhqd", torch.einsum("bhkd,bhqd->bhkq", k, q).softmax(-2), v)


@pytest.mark.parametrize("function", [plain, causal, keys_first])
@pytest.mark.parametrize("dtype", [BF16, torch.float32], ids=str)
def test_written_out(check, function, dtype):
    check(function, *qkv(2, 3, dtype=dtype))


@pytest.mark.parametrize("batch", [(), (3,), (2, 2, 3)], ids=str)
def test_any_batch_axes(check, batch):
    check(causal, *qkv(*batch))


@pytest.mark.parametrize("fill", [-math.inf, LOWEST, -1e4])
def test_a_query_that_sees_no_key(check, fill):
    """Eager gives it NaN for minus infinity, and the mean of the values for a finite fill."""

    def filled(q, k, v, seen):
        return (q @ k.mT).masked_fill(~seen, fill).softmax(-1) @ v

    check(filled, *qkv(2, 3), keep())


@pytest.mark.parametrize("fill", [-math.inf, LOWEST])
def test_a_filled_key_keeps_its_nan_to_itself(check, fill):
    def filled(q, k, v, seen):
        return (q @ k.mT).masked_fill(~seen, fill).softmax(-1) @ v

    q, k, v = qkv(2, 3)
    k[:, :, 40] = math.nan
    check(filled, q, k, v, torch.arange(LENGTH) != 40)


def test_causal_masks_in_disguise(check):
    """Each is seen to be causal, unless a row without keys would then differ from eager's."""

    def disguised(q, k, v, seen):
        past = torch.arange(LENGTH)[:, None] >= torch.arange(LENGTH)
        padding = (~seen).to(q.dtype) * LOWEST
        literal = torch.where(past, torch.tensor(0.0, dtype=q.dtype), LOWEST)
        scores = [
            q @ k.mT + literal,
            (k @ v.mT).masked_fill(~past, -math.inf) + padding,
            (v @ q.mT + padding).masked_fill(~past, -math.inf),
            (q @ v.mT).masked_fill(~past, LOWEST) + padding.float(),
        ]
        return [x.softmax(-1).to(v.dtype) @ v for x in scores]

    seen = torch.arange(LENGTH) >= torch.tensor([0, 9]).view(2, 1, 1, 1)
    archive = check(disguised, *qkv(2, 3), seen).archive
    fusions = run_ingot("compile", archive, "--target", "sm_90a", "--emit", "kernel").stdout
    names = re.findall(r'kernel.fusion attention "(\w+)"', fusions)
    assert names == ["attention_causal", *["attention_causal_masked"] * 2, "attention_masked"]


def test_bias_then_scale(check):
    def biased(q, k, v, bias, seen):
        scores = (q @ k.mT + bias) * 0.5 + (1 - seen.to(q.dtype)) * LOWEST
        return scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v

    check(biased, *qkv(2, 3), torch.randn(3, LENGTH, LENGTH, dtype=BF16), keep())


def test_dynamic_length(check):
    length = {2: Dim("length", min=2, max=600)}
    check(causal, *qkv(2, 3), dynamic_shapes=[length] * 3, also=[qkv(2, 3, length=131)])


def test_lookalikes(check):
    def near_misses(q, k, v):
        weights = (q @ k.mT).softmax(-1)
        over_queries = (q @ v.mT).softmax(-2) @ v
        capped = (k @ v.mT).tanh().softmax(-1) @ v
        return weights, weights @ v, over_queries, capped

    check(near_misses, *qkv(2, 3))


def test_masks_with_hidden_blocks(check):
    length = 700

    def masked(q, k, v, document, seen):
        distance = torch.arange(length)[:, None] - torch.arange(length)
        same = document[:, None, :, None] == document[:, None, None, :]
        window = (distance >= 0) & (distance < 200)
        finite = torch.where(window & seen, 0, LOWEST).to(q.dtype)
        masks = window, same, same & (distance >= 0), finite, finite + (distance / 99).to(q.dtype)
        return [F.scaled_dot_product_attention(q, k, v, mask) for mask in masks]

    document = torch.arange(length) // torch.tensor([[150], [333]])
    check(masked, *qkv(2, 2, length=length), document, keep(length))

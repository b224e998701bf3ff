"""Sorts that are long enough to take several merges."""

import torch
from torch.export import Dim


def keys(rows, length):
    values = torch.randint(-40, 40, (rows, length)).float()
    values[:, ::97] = torch.nan
    values[:, 5::89] = torch.inf
    return values


def both_ways(x):
    return *x.sort(stable=True), *x.sort(stable=True, descending=True)


def test_ties_keep_their_order_across_merges(check):
    def sorts(a, b, c):
        return both_ways(a), both_ways(b), *c.sort(stable=True)

    check(sorts, keys(3, 257), keys(2, 1000), torch.randint(128, (20011,)), exact=True)


def test_a_dynamic_length(check):
    check(
        both_ways,
        keys(2, 300),
        dynamic_shapes=({1: Dim("length", min=1, max=20000)},),
        also=[(keys(2, length),) for length in (1, 255, 256, 16385)],
        exact=True,
    )

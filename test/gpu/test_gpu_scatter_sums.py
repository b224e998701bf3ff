"""Sums of rows by index, which a GPU sorts first."""

import torch
from torch.export import Dim

from bundle import Bundle, normal


def add_rows(table, index, rows):
    return table.index_add(0, index, rows)


def test_runs_of_any_length(check):
    count = 1000

    def into_zeros(table, index, rows):
        return table + torch.zeros_like(table).index_add(0, index, rows)

    bundle = Bundle()
    for dtype, width in (torch.bfloat16, 24), (torch.float32, 5):
        for name, draw in {
            "rare": lambda: torch.randint(700, (count,)),
            "skewed": lambda: (700 ** torch.rand(count)).long() - 1,
            "equal": lambda: torch.full((count,), 699),
        }.items():
            inputs = normal(dtype, 700, width), draw, normal(dtype, count, width)
            bundle.add(f"{name}{width}", add_rows, *inputs)
        bundle.add(f"zeros{width}", into_zeros, *inputs)
    bundle.check(check)


def test_a_dynamic_count(check):
    first, *rest = (
        (torch.randn(9, 2, 4), torch.randint(9, (count,)), torch.randn(count, 2, 4))
        for count in (70, 1, 64, 65, 1025)
    )
    count = {0: Dim("count", min=1)}
    check(add_rows, *first, dynamic_shapes=(None, count, count), also=rest)

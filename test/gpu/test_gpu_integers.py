"""Products of narrow integers, whose buffers are declared without a sign."""

import torch

from bundle import Bundle, integers


def test_products_of_bytes(check):
    bundle = Bundle()
    for dtype, low in (torch.uint8, 0), (torch.int8, -128):
        for rows in 1, 40:
            left, right = (integers(low, low + 256, 3, n, 18, dtype=dtype) for n in (rows, 24))
            bundle.add(f"{dtype} {rows}", lambda a, b: a @ b.mT, left, right)
    bundle.check(check)

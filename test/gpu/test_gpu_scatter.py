"""Of the updates that land together the last wins, as in eager on a CPU."""

import torch

from bundle import Bundle, integers, normal

F32, BF16 = torch.float32, torch.bfloat16


def test_indices_that_repeat(check):
    # With more threads, eager's own winner is arbitrary.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    bundle = Bundle()
    bundle.add(
        "rows",
        lambda x, i, v: x.index_put((i,), v),
        *(normal(BF16, 50, 64), integers(-50, 50, 20000), normal(BF16, 20000, 64)),
    )
    bundle.add(
        "cache",
        lambda x, i, v: x.index_copy_(2, i, v) * 2,
        *(normal(BF16, 2, 3, 9, 16), integers(0, 9, 700), normal(BF16, 2, 3, 700, 16)),
    )
    bundle.add(
        "elements",
        lambda x, i, v: x.scatter(1, i, v),
        *(normal(F32, 7, 30), integers(0, 30, 7, 5001), normal(F32, 7, 5001)),
    )
    bundle.add(
        "two_indices",
        lambda x, i, j, v: x.index_put((i, j), v),
        *(normal(F32, 5, 6, 3), *[integers(0, 5, 90, 100)] * 2, normal(F32, 90, 100, 3)),
    )
    bundle.add(
        "from_a_product",
        lambda x, i, a, b: x.index_copy(0, i, a.to(BF16) @ b.to(BF16).t()),
        *(normal(BF16, 20, 128), integers(0, 20, 512)),
        *(integers(-1, 2, 512, 64), integers(-1, 2, 128, 64)),
    )
    try:
        bundle.check(check, exact=True)
    finally:
        torch.set_num_threads(threads)

"""Higher-order operators, which the importer inlines."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim

from harness import run_ingot


def test_grad_mode_regions(check):
    def program(x):
        with torch.enable_grad():
            y = x.cos()
            x.add_(1)
        return x + y

    check(program, torch.randn(3))


def test_autocast(check):
    def program(x, w):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            low = nn.functional.linear(x, w)
            mixed = low @ w
            with torch.autocast("cpu", enabled=False):
                full = x @ w.t()
            return low, mixed + 1, full, nn.functional.mse_loss(low, full)

    # 257 becomes 256 in bfloat16, and every other value and sum here is exact in it.
    x = torch.tensor([[257.0, 0.0], [1.0, 2.0]])
    check(program, x, torch.tensor([[1.0, 0.0], [2.0, 1.0]]), exact=True)


def test_nested_compile_regions(check):
    @torch.compiler.nested_compile_region
    def block(x, y):
        return x.sin() + y

    check(lambda x, y: block(block(x, y), y), torch.randn(3), torch.randn(3), strict=True)


def test_cond_on_a_tensor(check):
    def program(x):
        def positive(t):
            return torch.cond(t.max() > 5, lambda u: u * 2, lambda u: u * 3, (t,)), t + 1

        return torch.cond(x.sum() > 0, positive, lambda t: (t.log(), -t), (x,))

    also = [(torch.tensor([9.0, 1.0]),), (torch.tensor([-9.0, 1.0]),)]
    check(program, torch.tensor([1.0, 2.0]), also=also)


def test_cond_on_a_size(check):
    def program(x):
        return torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,))

    check(program, torch.randn(3), dynamic_shapes=({0: Dim("n")},), also=[(torch.randn(7),)])


def test_scan_and_map(check):
    def program(start, xs):
        last, sums = scan(lambda total, x: (total + x, total * x), start, xs)
        return last, sums, map_rows(lambda row, y: row.cos() + y, xs, start)

    check(program, torch.randn(3), torch.randn(4, 3))


def loop(x):
    return torch.while_loop(lambda t: t.sum() < 9, lambda t: (t + 1,), (x,))


def ragged(x):
    return torch.cond(x.sum() > 0, lambda t: t[:1].clone(), lambda t: t.clone(), (x,))


@pytest.mark.parametrize(
    ("program", "message"),
    [(loop, "higher_order.while_loop is not supported"), (ragged, "results differ in shape")],
)
def test_refusals(check, program, message):
    archive = check.export(program, torch.ones(3))
    assert message in run_ingot("compile", archive, "--emit", "aten", status=3).stderr

"""Higher-order operators: regions, branches and loops."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim

import ingot

ROUTES = pytest.mark.parametrize("flags", [(), ("--no-functionalize",)])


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


@ROUTES
def test_cond_on_a_tensor(check, flags):
    def program(x):
        def positive(t):
            return torch.cond(t.max() > 5, lambda u: u * 2, lambda u: u * 3, (t,)), t + 1

        return torch.cond(x.sum() > 0, positive, lambda t: (t.log(), -t), (x,))

    also = [(torch.tensor([9.0, 1.0]),), (torch.tensor([-9.0, 1.0]),)]
    check(program, torch.tensor([1.0, 2.0]), also=also, flags=flags)


def test_cond_on_a_size(check):
    def program(x):
        return torch.cond(x.shape[0] > 4, torch.sin, torch.cos, (x,))

    compiled = check(
        program, torch.randn(3), dynamic_shapes=({0: Dim("n")},), also=[(torch.randn(7),)]
    )
    assert "ingot_fetch" not in compiled.emit("shim")


def test_the_branch_not_taken_does_not_fault(check):
    def program(x, index):
        return torch.cond(index.max() < 3, lambda: x[index], lambda: x[:1] * 0)

    x = torch.randn(3)
    model = check.load(check(program, x, torch.tensor([2]), also=[(x, torch.tensor([99]))]))
    with pytest.raises(ingot.FaultError, match="out of range"):
        model(x.to(check.device), torch.tensor([-9], device=check.device))
        model.synchronize()


def test_branches_of_different_shapes(check):
    def program(x):
        def some(t):
            return t[t[:, 0] > 0], t.t().sin()

        rows, other = torch.cond(x[0, 1] > 0, some, lambda t: (t[:1] * 2, t.t().cos()), (x,))
        return rows + 1, rows @ other, rows.shape[0]

    also = [(torch.randn(rows, 3) + shift,) for rows, shift in ((90, 0), (4, -9), (5, 9), (30, 0))]
    check(program, torch.randn(6, 3), dynamic_shapes=({0: Dim("n", min=2)},), also=also)


def test_branches_with_weights_and_state(check):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)).eval()
            self.second = nn.Linear(8, 8)
            self.total = nn.Buffer(torch.zeros(2, 4, 8))

        def forward(self, x):
            self.total += x
            y = torch.cond(x.sum() > 0, self.first, lambda t: self.second(t + self.total), (x,))
            self.total *= 0.5
            return y

    x = torch.randn(2, 4, 8)
    check(Model(), x, also=[(-x,), (x,), (-x,), (x,)])


@ROUTES
def test_while_loop(check, flags):
    def program(x, w, limit):
        scale = w.cumsum(0).tanh()

        def body(i, a, b, log):
            inner = torch.while_loop(lambda t: t.abs().sum() > 2, lambda t: (t / 2,), (a @ scale,))
            a = torch.cond(i % 2 == 0, torch.sin, lambda t: t + t[t > 0].sum(), inner)
            return i + 1, b.clone(), a, log.index_put((i[None],), a.sum())

        start = torch.tensor(0), x, x * 2, torch.zeros(9)
        return torch.while_loop(lambda i, *_: i < limit, body, start), x + 1

    x, w = torch.randn(2, 3), torch.randn(3, 3)
    also = [(x, w, torch.tensor(limit)) for limit in (0, 1, 9)]
    check(program, x, w, torch.tensor(4), also=also, flags=flags)


def test_a_fault_ends_a_loop(check):
    def program(x):
        def body(i, total):
            return i + 1, total + x.index_select(0, i[None]).sum()

        return torch.while_loop(lambda i, _: i >= 0, body, (torch.tensor(0), torch.tensor(0.0)))

    model = check.load(check.compile(check.export(program, torch.ones(3))))
    with pytest.raises(ingot.FaultError, match="out of range"):
        model(torch.ones(3, device=check.device))


def test_random_numbers_in_branches_and_loops(check):
    def program(x):
        def body(i, rows):
            row = torch.cond(i != 1, torch.rand_like, torch.zeros_like, (x,))
            return i + 1, rows.index_put((i[None],), row)

        start = torch.tensor(0), torch.rand(4, 5)
        return torch.while_loop(lambda i, _: i < 3, body, start)[1], torch.rand(5)

    x = torch.ones(5)
    plain = check.compile(check.export(lambda x: torch.rand_like(x), x))
    model, plain = check.load(check.compile(check.export(program, x))), check.load(plain)
    x = x.to(check.device)
    plain.seed(0, 1)
    rows, last = model(x)
    assert torch.equal(rows[:3], torch.stack([plain(x), x * 0, plain(x)]))
    assert torch.equal(last, plain(x))
    assert model.random_state() == (0, 4)


@pytest.mark.parametrize("steps", [None, Dim("steps")])
def test_scan_and_map(check, steps):
    def program(start, xs):
        last, sums = scan(lambda total, x: (total + x, total * x), start, xs)
        return last, sums, map_rows(lambda row, y: row.cos() + y, xs, start)

    start = torch.randn(3)
    also = [(start, torch.randn(length, 3)) for length in (1, 50) if steps]
    compiled = check(
        program, start, torch.randn(4, 3), dynamic_shapes=(None, {0: steps}), also=also
    )
    assert "ingot_fetch" not in compiled.emit("shim")

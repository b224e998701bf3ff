"""Views, in-place operators and state: every write lands where eager's does, and nowhere else."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from harness import Call, run_ingot
from routes import BothRoutes


@pytest.fixture
def check(target, tmp_path):
    return BothRoutes(target, tmp_path)


def ramp(*shape: int) -> torch.Tensor:
    """Distinct small integers as floats, on which the arithmetic here is exact."""
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape)


VIEWS = {
    "reshapes": lambda x: [
        x.view(6, 4),
        x.flatten(1),
        x.unflatten(2, (2, 2)),
        x.unsqueeze(1).squeeze(),
        x.ravel(),
        *torch.atleast_3d(x[0], x[1, 0]),
    ],
    "permutations": lambda x: [
        x.permute(2, 0, 1),
        x.transpose(-1, 0),
        x[0].t(),
        x[1].T,
        x.mT,
        x.movedim((0, 2), (2, 1)),
        x.swapaxes(0, 1),
    ],
    "slices": lambda x: [
        x[:, 1:],
        x[..., ::3],
        x[:, -2:9, -9:-1],
        x[:, 2:1],
        x[-1, :, 2],
        x.narrow(2, -3, 2),
    ],
    "splits": lambda x: [
        *x.split(3, -1),
        *x.split([1, 2], 1),
        *x.chunk(2, 1),
        *x.tensor_split(3, 2),
        *x.tensor_split([3, 1], 2),
        *x.hsplit(3),
        *x.unbind(1),
    ],
    "diagonals": lambda x: [x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(-1, 1, 2)],
    "windows": lambda x: [x.unfold(2, 2, 2), x.unfold(1, 1, 2)],
    "strided": lambda x: [
        x.as_strided((2, 3), (1, 7), 2),
        x[1].as_strided((3, 2), (4, 2)),
        x.mT[1, 1:].as_strided((4,), (3,)),
    ],
    "no_op_conversions": lambda x: [
        x.contiguous(),
        x.to(x.dtype),
        x.type_as(x),
        x.detach(),
        F.dropout(x, training=False),
        x[:, 1:].reshape(2, 8),
    ],
    "copies": lambda x: [
        x.mT.contiguous(),
        x.mT.reshape(-1),
        x[..., ::2].ravel(),
        x.to(x.dtype, copy=True),
        x.double(),
        x.clone(),
        torch.select_copy(x, 1, 1),
    ],
}


@pytest.mark.parametrize("family", VIEWS)
def test_a_write_through_each_view(check, family):
    def program(x):
        views = VIEWS[family](x)
        for step, view in enumerate(views):
            view.add_(100 * (step + 1))
        return [view * 1 for view in views]

    check(program, ramp(2, 3, 4), exact=True)


def test_broadcast_views_see_later_writes(check):
    def program(x, y):
        views = [x.expand(2, 3), *torch.broadcast_tensors(x, y[:, None])]
        views += torch.meshgrid(x, y, indexing="xy")
        x[1] = -5
        y.neg_()
        return views

    check(program, ramp(3), ramp(2), exact=True)


def random_view(rng: random.Random, x: torch.Tensor) -> torch.Tensor:
    if x.dim() == 0:
        return x.unsqueeze(0)
    dim, other = rng.randrange(x.dim()), rng.randrange(x.dim())
    size = x.shape[dim]
    return rng.choice(
        [
            lambda: x.transpose(dim, other),
            lambda: x.select(dim, rng.randrange(-size, size)),
            lambda: x[
                (slice(None),) * dim + (slice(rng.randrange(size), None, rng.randint(1, 2)),)
            ],
            lambda: x.unflatten(dim, (2, -1)) if size % 2 == 0 else x.unsqueeze(dim),
            lambda: x.reshape(-1),
            lambda: x.contiguous(),
            lambda: x.diagonal(0, dim, other) if dim != other else x.flip(dim),
            lambda: rng.choice(x.chunk(2, dim)),
        ]
    )()


@pytest.mark.parametrize("seed", range(6))
def test_random_views_and_writes(check, seed):
    def program(x, y):
        rng = random.Random(seed)
        tensors = [x, y, x + 1]
        for _ in range(30):
            tensor = rng.choice(tensors)
            if rng.random() < 0.6:
                tensors.append(random_view(rng, tensor))
            elif rng.random() < 0.5:
                tensor.add_(rng.randint(1, 99))
            else:
                tensor.copy_(random_view(rng, rng.choice(tensors)).amax() - tensor)
        return tensors

    check(program, ramp(4, 3, 6), ramp(6, 4).t(), exact=True)


def test_setitem(check):
    def program(x, rows, row):
        x[0] = 7
        x[1:, 1] = row[:3]
        x[rows, 2:] = -1.0
        x[2] += row
        return x.sum(0)

    check(program, ramp(4, 5), torch.tensor([3, 1]), ramp(5), exact=True)


def test_in_place_operators_keep_their_dtype(check):
    def program(half, whole, flags, wide):
        half.add_(wide).pow_(2)
        whole //= 3
        whole.copy_(wide * 1.5)
        flags &= whole > 2
        return wide.clone().lt_(2)

    check(program, ramp(4).half(), torch.arange(4), torch.ones(4).bool(), ramp(4), exact=True)


def test_scatter_forms_leave_their_argument(check):
    def program(x, row):
        return (
            x.slice_scatter(row.expand(2, 4), 0, 1, None, 2),
            x.select_scatter(row, 1, -1),
            x.diagonal_scatter(row[:3], 1),
            x.as_strided_scatter(row, (4,), (3,), 2),
        )

    check(program, ramp(4, 4), -ramp(4), exact=True)


def test_views_of_another_dtype(check):
    def program(x):
        bits = x.view(torch.int32)
        bits[0] ^= 1 << 22
        x.view(torch.uint8)[1, 3] = 0xC1
        return (
            bits,
            x.view(torch.int64),
            x.view(torch.int16),
            x.view(torch.int8).view(torch.float64),
        )

    check(program, ramp(2, 4) - 2.5, exact=True)


def test_operators_that_change_only_metadata(check):
    def program(x):
        a, b = x.clone(), x + 1
        flat = a.view(-1)
        a.t_().unsqueeze_(0)
        b.set_(a)
        b[0, 1] = -1
        return a, b.squeeze_(0), flat

    check(program, ramp(2, 3), exact=True)


def test_out_forms(check):
    def program(x, y, into):
        torch.add(x, y, alpha=2, out=into[1])
        resized = torch.mm(x, y.t(), out=torch.empty(0))
        values, where = torch.empty(2), torch.empty(2, dtype=torch.int64)
        torch.max(x, 1, out=(values, where))
        torch.sum(x, 0, out=into[0, 1])
        return resized, values, where

    check(program, ramp(2, 3), ramp(2, 3) + 1, torch.zeros(2, 2, 3), exact=True)


def test_foreach_forms(check):
    def program(weights, grads):
        torch._foreach_add_(weights, grads, alpha=-2)
        torch._foreach_mul_(grads, [2.0, 4.0])
        torch._foreach_addcmul_(weights, grads, grads, value=0.5)
        return torch._foreach_neg(weights), torch._foreach_norm(grads)

    check(program, [ramp(3), ramp(2, 2)], [ramp(3) + 1, ramp(2, 2) - 1])


def test_a_literal_is_fresh_in_each_call(check):
    def program(x):
        return torch.tensor([1.0, 2.0]).add_(x)

    check(program, ramp(2), also=[(ramp(2),)], exact=True)


def test_dynamic_sizes(check):
    def program(x):
        x[-1] = 0
        x[1:, ::2].mul_(2)
        x.view(-1)[: x.shape[0]] += 1
        return x.t().reshape(-1, 2)

    also = [(ramp(rows, 4),) for rows in (3, 4, 9)]
    check(program, ramp(5, 4), dynamic_shapes=({0: Dim.DYNAMIC},), also=also, exact=True)


def test_views_at_positions_that_depend_on_data(check):
    def program(cache, new, position):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start + 2 <= cache.shape[2])
        cache[1].narrow(1, start, 2).copy_(new)
        cache[0, :, start : start + 2][1:].neg_()
        column = cache.select(2, (position - 3).item())
        position.add_(1)
        column.mul_(2)
        return column

    def args(position):
        return ramp(2, 3, 6), ramp(3, 2) + 100, torch.tensor(position)

    check(program, *args(0), also=[args(4), args(2)], exact=True)


class Stateful(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        pool = ramp(3, 4)
        self.register_buffer("pool", pool)
        self.register_buffer("column", pool[:, 1])
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64), persistent=False)
        self.register_buffer("transposed", ramp(2, 3).t())
        self.plain = ramp(3)
        self.weight = nn.Parameter(ramp(3))

    def forward(self, x):
        before = self.pool[0].clone()
        self.column.add_(x)
        self.calls += 1
        self.transposed[1:].sub_(1)
        self.plain.add_(x)
        self.weight.neg_()
        return before, self.pool * self.calls, self.plain + self.weight


def test_state(check):
    check(Stateful(), ramp(3), also=[(ramp(3) + 1,), (ramp(3) + 2,)], exact=True)


def test_normalization_in_training_mode_updates_its_statistics(check):
    model = nn.Sequential(
        nn.BatchNorm1d(3), nn.ReLU(), nn.InstanceNorm1d(3, track_running_stats=True)
    )
    check(model.train(), torch.randn(4, 3, 5), also=[(torch.randn(4, 3, 5) + 1,)])


class Swap(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("held", ramp(3))

    def forward(self, x):
        old = self.held.clone()
        self.held.copy_(x)
        x.copy_(old)
        return old + x


def test_a_decomposed_export_returns_its_mutations(check, tmp_path):
    exported = torch.export.export(Swap(), (torch.ones(3),)).run_decompositions()
    torch.export.save(exported, tmp_path / "swap.pt2")
    calls = [Call((ramp(3) + 10 * step,)) for step in range(3)]
    check.compare(check.compile(tmp_path / "swap.pt2"), Swap(), calls, exact=True)


def write_through_einsum(x):
    torch.einsum("ij->ji", x).add_(1)
    return x


@pytest.mark.parametrize(
    ("program", "example", "message"),
    [
        (write_through_einsum, ramp(2, 3), "aten.einsum.default may return a view"),
        (lambda x: x.t_(), ramp(2, 3), "aten.t_ changes the shape or storage of an input"),
        (lambda x: x.as_strided((2,), (1,)) + 1, ramp(8)[::2], "gaps or overlaps"),
    ],
)
def test_refuses_aliasing_that_it_cannot_reproduce(check, program, example, message):
    archive = check.export(program, example)
    assert message in run_ingot("compile", archive, "--emit", "prim", status=3).stderr

"""Corners of mutation, each of which must match eager on both routes or be refused by name."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ingot
from bundle import Bundle, integers
from harness import run_ingot
from routes import BothRoutes

CORNERS = Bundle()


@pytest.fixture
def check(target, tmp_path):
    return BothRoutes(target, tmp_path)


def corner(program):
    CORNERS.add(program.__name__, program, *[integers(-9, 9, 3, 4, dtype=torch.float32)] * 2)


@corner
def restriding_in_place(x, y):
    a, b = x + 1, y + 1
    flat, row = a.view(-1), b[0]
    a.as_strided_((3,), (5,)).zero_()
    b.resize_(5).add_(1)
    return a, flat, b, row, (x * 2).resize_as_(y.t()), x.new_empty(0).resize_(3, 4).copy_(y)


@corner
def views_outlive_a_set(x, y):
    a = x + 1
    row = a[1]
    a.set_(y[1:]).add_(1)
    return a, row


@corner
def names_of_one_tensor_follow_its_transposition(x, y):
    a = x + 1
    same, other = a.add_(1), a.detach()
    a.t_()
    return same + 0, other + 0


@corner
def out_is_an_operand_or_a_view(x, y):
    torch.add(x, y, out=x)
    torch.sub(y.t(), 1, out=y.t())
    torch.matmul(y, y.t(), out=x[:, :3])
    torch.arange(4.0, out=y[1])
    return torch.div(x.long(), 2, out=torch.empty_like(x))


@corner
def foreach_goes_in_order(x, y):
    torch._foreach_add_([x, y], [y, x])
    torch._foreach_mul_([x[0], x[:, 0]], 2)
    torch._foreach_copy_([y[0], y[1]], [x[1], x[2]])
    return torch._foreach_max([x, y])


@corner
def overlaps_that_any_order_agrees_on(x, y):
    x[:, ::2].add_(x[:, 1::2])
    x.mul_(x).copy_(x)
    y[0].expand(2, 4).fill_(3)
    y.unfold(1, 2, 1)[1].zero_()
    return y[2].fill_(y[2, 1])


@corner
def diagonals(x, y):
    tall = y.reshape(6, 2).clone()
    return x.fill_diagonal_(5), y.t().fill_diagonal_(-1), tall.fill_diagonal_(7, wrap=True)


@corner
def equal_results_are_separate_tensors(x, y):
    a, b, c, d = x + 1, x + 1, torch.zeros_like(y), torch.zeros_like(y)
    a[0].zero_()
    c.add_(y)
    before = x * 2
    x.add_(1)
    return a, b, c, d, before, x * 2


@corner
def swap_through_a_copy(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    x[[0, 1]] = x[[1, 0]]
    return old, x[1], x, x.t()


@corner
def a_read_between_indexed_writes(x, y):
    rows = torch.arange(2, device=x.device) * 2
    x.index_copy_(0, rows, y[:2])
    seen = x + 0
    x.index_add_(1, rows * 0, y[:, :2])
    return seen


@corner
def a_write_to_a_temporary_that_nothing_reads(x, y):
    (x + y).relu_()[0].zero_()
    return x


def test_corners(check):
    CORNERS.check(check, exact=True)


def test_a_position_from_data_is_not_taken_for_an_overlap(check):
    def program(x, position):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start <= 200)
        x[:, 2:6].copy_(x.narrow(1, start, 4))
        x.narrow(1, start, 100).add_(x[:, :100])
        return x.sum(0)

    x = torch.arange(600.0).reshape(2, 300)
    check(program, x, torch.tensor(100), also=[(x, torch.tensor(200))], exact=True)


class Delay(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.ones(3))

    def forward(self, x):
        previous = self.last
        self.last = previous * 2 + x
        return previous, previous[1:], self.last


def test_assigning_a_buffer_leaves_its_old_value(check):
    check(Delay(), torch.ones(3), also=[(torch.zeros(3),)], exact=True)


def resize_in_use(x):
    out = x.new_zeros(12)
    return out[:4], torch.add(x, 1, out=out)


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: x.unfold(1, 2, 1).add_(1), "holds some element twice"),
        (lambda x: x[:, 1:].copy_(x[:, :-1]), "Clone the operand"),
        (lambda x: x.sub_(x[:, :1]), "Clone the operand"),
        (lambda x: x[:, :3].add_(x[:, :3].t()), "Clone the operand"),
        (resize_in_use, "resizes an `out` tensor"),
    ],
)
def test_refuses_a_write_whose_result_is_an_accident_of_eager(check, program, message):
    archive = check.export(program, torch.ones(3, 4))
    for flags in (), ("--no-functionalize",):
        assert message in run_ingot("compile", archive, "--emit", "prim", *flags, status=3).stderr


def test_refuses_strides_only_where_they_change_the_result(check):
    def program(strided, reshaped, shifted, plain):
        (doubled := reshaped * 2).flatten().add_(1)
        plain[:, :-1] = plain[:, 1:]
        return strided.as_strided((3,), (2,)) + shifted.as_strided((3,), (1,), 1), doubled

    def ramp(*shape):
        return torch.arange(float(torch.Size(shape).numel())).reshape(shape).clone()

    args = [ramp(3, 4) for _ in range(4)]
    also = [(ramp(5, 4)[2:], *args[1:3], ramp(3, 8)[:, ::2])]
    model = check.load(check(program, *args, also=also, exact=True))
    for index, other, message in [
        (0, lambda x: x.t().contiguous().t(), r"'strided' must have the strides \[4, 1\]"),
        (1, lambda x: x.repeat(1, 2)[:, :4], "'reshaped' must have the strides"),
        (2, lambda x: x.repeat(2, 1)[3:], "'shifted' must have the storage offset 0"),
    ]:
        given = [x.to(check.device) for x in args]
        given[index] = other(given[index])
        with pytest.raises(ingot.InputError, match=message):
            model(*given)


def test_a_written_input_may_not_overlap_another(check):
    model = check.load(check(lambda x, y, z: x.add_(1) + y * z, *torch.ones(3, 4), exact=True))
    pool = torch.ones(12, device=check.device)
    assert model(pool[:4], pool[4:8], pool[4:8]).tolist() == [3] * 4
    for x, y in (pool[:4], pool[:4]), (pool[2:6], pool[4:8]), (pool[:8:2], pool[2:6]):
        with pytest.raises(ingot.InputError, match="overlap"):
            model(x, y, pool[8:])


class Classifier(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.lstm, self.linear = nn.LSTM(3, 4, 2, bidirectional=True), nn.Linear(8, 5)
        self.head = head

    def forward(self, x):
        return self.head(self, *self.lstm(x)[1])


def test_the_final_state_of_an_lstm(check):
    def head(self, h, c):
        scores = self.linear(F.dropout(torch.cat([h[-2], h[-1]], -1), training=False))
        return h, c.mean(0), scores.log_softmax(dim=1), scores.argmax(1), h.view(2, 2, -1, 4)[1]

    sizes = ({1: torch.export.Dim.DYNAMIC},)
    check(
        Classifier(head), torch.randn(5, 6, 3), dynamic_shapes=sizes, also=[(torch.randn(5, 2, 3),)]
    )

    archive = check.export(Classifier(lambda _, h, c: h.view(h.size(1), -1)), torch.randn(5, 6, 3))
    assert (
        "final state of an LSTM" in run_ingot("compile", archive, "--emit", "prim", status=3).stderr
    )

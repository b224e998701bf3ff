"""Inputs, outputs, weights, size symbols and guards, as an archive declares them."""

import collections

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

import ingot
from harness import Call, run_ingot

Pair = collections.namedtuple("Pair", "left right")
pytree._register_namedtuple(Pair, serialized_type_name="test_signature.Pair")


def test_nested_and_keyword_arguments(check):
    def program(pair, items, scale=1, bias=None, mode="sum"):
        total = pair.left * scale + pair.right + items["a"][1] - items["b"] + bias
        return {"total": total, "rest": (None, 2.0, mode, [pair.left])}

    def tensor():
        return torch.randn(3)

    items = {"a": [tensor(), tensor()], "b": tensor()}
    kwargs = {"mode": "mean", "bias": tensor(), "scale": 3}
    check(program, Pair(tensor(), tensor()), items, kwargs=kwargs)


def test_numbers_in_and_out(check):
    def program(x, count):
        total = x.sum().item()
        return x * count + x.shape[0] ** 0.5, count * x.shape[0], total * 2

    shapes = ({0: Dim.DYNAMIC}, Dim.DYNAMIC)
    check(program, torch.ones(4), 3, dynamic_shapes=shapes, also=[(torch.ones(2), 7)])


def test_derived_sizes(check):
    def program(x, y, z):
        return x + y[1:] + z.view(-1, 2).sum(1), F.interpolate(x[None, None], scale_factor=1.5)

    def args(n):
        return torch.randn(n), torch.randn(n + 1), torch.randn(2 * n)

    n = Dim("n", min=2, max=32)
    shapes = ({0: n}, {0: n + 1}, {0: 2 * n})
    check(program, *args(4), dynamic_shapes=shapes, also=[args(2), args(31)])


@pytest.mark.parametrize("strict", [False, True])
def test_guards(check, strict):
    def program(x, pair, extra):
        if x.shape[0] > pair.left.shape[0] and extra["k"][0].shape[0] % 2 == 0:
            return x + 1
        return x - 1

    def call(a, b, c):
        extra = {"k": [torch.ones(c)]}
        return Call((torch.ones(a), Pair(torch.ones(b), torch.ones(1))), {"extra": extra})

    free = {0: Dim.DYNAMIC}
    shapes = {"x": free, "pair": Pair(free, None), "extra": {"k": [free]}}
    first = call(9, 5, 4)
    compiled = check(
        program,
        *first.args,
        kwargs=first.kwargs,
        dynamic_shapes=shapes,
        strict=strict,
        also=[call(4, 3, 10)],
    )
    model = check.load(compiled)
    for wrong, guard in [(call(5, 5, 4), r"x.size\(\)\[0\] >"), (call(9, 5, 3), "% 2")]:
        args, kwargs = pytree.tree_map(lambda t: t.to(check.device), (wrong.args, wrong.kwargs))
        with pytest.raises(ingot.InputError, match=guard):
            model(*args, **kwargs)


def test_guards_on_keys_that_python_escapes(check):
    keys = "a\\n", "a\n", 'it\'s "a"'

    def program(rows):
        return sum(rows[key][: rows["least"].shape[0]] for key in keys)

    def call(*sizes):
        return (dict(zip(("least", *keys), map(torch.randn, sizes), strict=True)),)

    shapes = ({key: {0: Dim.DYNAMIC} for key in ("least", *keys)},)
    compiled = check(program, *call(4, 5, 6, 7), dynamic_shapes=shapes, also=[call(3, 9, 4, 5)])
    model = check.load(compiled)
    for sizes in (4, 3, 6, 7), (4, 5, 3, 7), (4, 5, 6, 3):
        with pytest.raises(ingot.InputError, match="<="):
            model(*pytree.tree_map(lambda t: t.to(check.device), call(*sizes)))


@pytest.mark.parametrize(
    "program",
    [lambda x: x[1] * 2, lambda x: x[:2] * 2, lambda x: x.squeeze() * 2],
    ids=["select", "slice", "squeeze"],
)
def test_size_one_is_refused_where_tracing_assumed_more(check, program):
    shapes = ({0: Dim.AUTO},)
    compiled = check(program, torch.randn(4, 3), dynamic_shapes=shapes, also=[(torch.randn(2, 3),)])
    with pytest.raises(ingot.InputError):
        check.load(compiled)(torch.randn(1, 3, device=check.device))


def test_size_one_is_refused_where_it_would_turn_a_written_copy_into_a_view(check):
    def program(x):
        return x[0:4:3].flatten().fill_(1)

    compiled = check(program, torch.randn(6, 7), dynamic_shapes=({1: Dim.AUTO},))
    with pytest.raises(ingot.InputError, match="to make a copy"):
        check.load(compiled)(torch.randn(6, 1, device=check.device))


def test_automatic_sizes_accept_one(check):
    model = nn.Linear(3, 2)
    check(model, torch.randn(4, 3), dynamic_shapes=({0: Dim.AUTO},), also=[(torch.randn(1, 3),)])


def test_assertions_on_data(check):
    def program(x, limit):
        torch._check(limit.item() < 5)
        torch._assert_async((x >= 0).all(), "x is negative")
        return x + limit

    model = check.load(check(program, torch.ones(2), torch.tensor(3)))
    for x, limit, message in [(1.0, 5, "Runtime assertion"), (-1.0, 3, "x is negative")]:
        with pytest.raises(ingot.IngotError, match=message):
            model(torch.full((2,), x).to(check.device), torch.tensor(limit).to(check.device))
            model.synchronize()


def test_odd_weights(check):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.filter = nn.Parameter(
                torch.randn(2, 3, 2, 2).to(memory_format=torch.channels_last)
            )
            self.register_buffer("repeated", torch.randn(3).expand(2, 3))
            self.register_buffer("nothing", torch.zeros(0, 3))
            self.register_buffer("unused", torch.ones(2, dtype=torch.complex64))
            self.forward_scale = torch.tensor(2.0)

        def forward(self, x):
            rows = torch.cat([self.nothing, self.repeated, x])
            return rows * self.forward_scale, self.filter.flatten(1)

    check(Model(), torch.randn(1, 3))


def test_a_channels_last_input_is_taken_as_it_lies(check):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    compiled = check(lambda x: x.relu_().sum(1), x)
    assert "ingot.order = array<i64: 0, 2, 3, 1>" in compiled.emit("prim")


def test_entries_may_not_disagree_on_a_weight(check):
    first, second = (check.export(nn.Linear(2, 2), torch.ones(2)) for _ in range(2))
    done = run_ingot("compile", f"a={first}", f"b={second}", "--emit", "aten", status=2)
    assert "parameter 'weight' differs between" in done.stderr


class Counter(nn.Module):
    def __init__(self, start: float, step: float) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor([start]))
        self.step = torch.tensor([step])
        self.literal = [step * 100]

    def forward(self, x):
        return x + self.count.add_(self.step) + torch.tensor(self.literal)


def test_entries_share_state_but_keep_their_own_constants(check, tmp_path):
    first, second = (
        check.export(Counter(*pair), torch.ones(1)) for pair in [(0.0, 1.0), (7.0, 2.0)]
    )
    library = tmp_path / "libboth.so"
    run_ingot("compile", f"a={first}", f"b={second}", "-o", library, "--target", check.target)
    check.require_device()
    model, zero = ingot.load(library), torch.zeros(1, device=check.device)
    assert [model.entry(name)(zero).item() for name in "aba"] == [101, 203, 104]


def test_origins_name_module_and_line_but_no_folder(check):
    class Block(nn.Module):
        def forward(self, x):
            return x.cos()

    model = nn.Sequential(collections.OrderedDict(encoder=nn.Sequential(Block())))
    text = run_ingot("compile", check.export(model, torch.ones(2)), "--emit", "aten").stdout
    assert '"encoder.0"' in text
    assert f'"test_signature.py":{Block.forward.__code__.co_firstlineno + 1}' in text

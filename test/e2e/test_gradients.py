"""Gradients of views, kinks, mutation and detached values, many cases to an export."""

import torch
import torch.nn.functional as F
from torch.export import Dim

from gradients import Trial


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def on_own_inputs(check, cases, example, **options):
    """Gives each case an input of its own, so that a failure names the case."""
    inputs = {name: example.detach().clone().requires_grad_() for name in cases}
    return Trial(check, lambda x: {name: cases[name](x[name]) for name in cases}, inputs, **options)


VIEWS = {
    "reshape": lambda x: x.reshape(8, 3, -1),
    "permuted_reshape": lambda x: x.reshape(-1, 6, 2, 4).permute(2, 0, 3, 1).flatten(1),
    "broadcast": lambda x: x[:, None, 2].expand(-1, 5, -1),
    "repeat": lambda x: x.repeat(2, 1, 3),
    "repeat_interleave": lambda x: x.repeat_interleave(3, 1),
    "steps": lambda x: x[:, 1::3, 2:7:2],
    "flip": lambda x: x.flip(0, 2)[:, :, ::2],
    "split": lambda x: [part * k for k, part in enumerate(x.split([2, 5, 1], -1))],
    "part_of_split": lambda x: x.chunk(4, -1)[1:3],
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "windows": lambda x: x.unfold(2, 3, 2),
    "spaced_windows": lambda x: x.unfold(2, 2, 3),
    "pad": lambda x: F.pad(x, (2, -3, 0, 1), value=2),
    "heads": lambda x: x.reshape(-1, 6, 2, 4)[..., 2:],
    "flat_slice": lambda x: x.flatten(1)[:, 5:31],
    "pool": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "max_pool": lambda x: F.max_pool2d(x, 3, 2, 1),
}


def test_the_gradient_of_a_view_needs_no_scatter(check):
    compiled = on_own_inputs(check, VIEWS, leaf(4, 6, 8)).run()
    assert "prim.scatter" not in compiled.emit("prim")


def test_views_at_dynamic_sizes(check):
    cases = {name: case for name, case in VIEWS.items() if name != "reshape"}
    rows = Dim("rows", min=2, max=9)
    on_own_inputs(
        check,
        cases,
        leaf(4, 6, 8),
        dynamic_shapes=({name: {0: rows} for name in cases},),
        also=[({name: leaf(7, 6, 8) for name in cases},)],
    ).run()


def test_irregular_views_and_lookups(check):
    rows = torch.tensor([[5, 1, 1], [0, 5, 2]])
    cases = {
        "bag": lambda x: F.embedding_bag(rows, x[0], padding_idx=-1),
        "fill_twice": lambda x: x.index_fill(1, rows[0], x[0, 0, 0]),
        "misaligned": lambda x: x.reshape(4, 6, 8).transpose(1, 2).reshape(4, 6, 8),
        "strided": lambda x: x.as_strided((5, 7, 2), (3, 2, 11), 4),
        "reflect": lambda x: F.pad(x, (3, 2), mode="reflect"),
        "replicate": lambda x: F.pad(x, (3, 2), mode="replicate"),
        "roll": lambda x: x.roll(3, 2),
        "nearest": lambda x: F.interpolate(x, size=19),
    }
    on_own_inputs(check, cases, leaf(4, 6, 8)).run()


KINKS = {
    **{
        function.__name__: function
        for function in (
            *(F.relu, F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.leaky_relu, F.elu, F.selu),
            *(F.celu, F.softplus, F.logsigmoid, F.silu, F.mish, F.gelu, F.softshrink, F.hardshrink),
            *(torch.sigmoid, torch.abs, torch.sinc, torch.max, torch.median, torch.prod),
        )
    },
    "clamp": lambda x: x.clamp(-1, 3),
    "clamp_tensor": lambda x: x.clamp(x.flip(1), x.roll(1, 1)),
    "maximum": lambda x: torch.maximum(x, x.flip(0)),
    "fmin": lambda x: torch.fmin(x, x.flip(0)),
    "amax": lambda x: x.amax(1),
    "max_dim": lambda x: x.max(1).values,
    "cummin": lambda x: x.cummin(1).values,
    "max_pool1d": lambda x: F.max_pool1d(x, 3, 1),
    "row_products": lambda x: x.prod(1),
    "cumprod": lambda x: x.cumprod(1),
    "norm": lambda x: x.norm(dim=1),
    "normalize": lambda x: F.normalize(x, p=3),
    "std": lambda x: x.std(1),
    "pow": lambda x: x.abs() ** x.flip(0).clamp(0, 2),
    "pow_0": lambda x: x**0,
    "logaddexp": lambda x: torch.logaddexp(x, x.flip(0)),
    "logsumexp": lambda x: x.logsumexp(0),
    "smooth_l1": lambda x: F.smooth_l1_loss(x, x.flip(0), beta=0.0, reduction="none"),
    "bce": lambda x: F.binary_cross_entropy_with_logits(x, x.detach().sigmoid().flip(1)),
}


def test_ties_zeros_and_kinks(check):
    example = torch.tensor(
        [
            [0, 0, 0, 0, 0, 0],
            [-3, 3, 3, 6, -1, 1],
            [100, -100, 0.5, 0, 100, -0.5],
            [0, 3, 2, 0, 1, 1],
        ]
    )
    on_own_inputs(check, KINKS, example).run_both()


def scale_without_grad(x):
    with torch.no_grad():
        scale = x.abs().amax() + 1
        view = x[1]
    return x / scale + view


def write_without_grad(x):
    y = x * 2
    with torch.no_grad():
        y.clamp_(-1, 1)
    return y * x


def write_through_detached(x):
    y = x + 1
    y.detach()[1].mul_(3)
    return y * x


def add_to_detached(x):
    y = x.exp().detach()
    y += x
    return y


def enable_grad_again(x):
    with torch.no_grad():
        first = x * x
        with torch.enable_grad():
            second = x.sin()
    return first * second


def test_detach_and_no_grad(check):
    cases = {
        "detach": lambda x: x * x.detach(),
        "view_of_detached": lambda x: x.detach().t()[1:].sum() * x,
        "detach_": lambda x: x.exp().detach_() * x,
        "straight_through": lambda x: x + (x.round() - x).detach(),
        "only_detached": lambda x: x.detach().cos(),
        "no_gradient_needed": lambda x: x * torch.floor_divide(x.detach(), 0.3),
        **{
            case.__name__: case
            for case in (
                scale_without_grad,
                write_without_grad,
                write_through_detached,
                add_to_detached,
                enable_grad_again,
            )
        },
    }
    trial = on_own_inputs(check, cases, leaf(3, 4))
    trial.run()
    trial.run("--no-functionalize")


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        def positive(x):
            inner = torch.cond(x[0, 0] > 0, lambda x: x.sqrt(), lambda x: x * x.detach(), (x,))
            return self.layer(inner).relu(), x.exp()

        # The square root would give NaN gradients, were its branch not skipped.
        return torch.cond(x.sum() > 0, positive, lambda x: (x.sin(), torch.ones_like(x)), (x,))


def test_only_the_branch_that_ran_is_differentiated(check):
    x = torch.rand(3, 4) + 1
    mixed = x.clone()
    mixed[0, 0] = -1
    calls = [(each.requires_grad_(),) for each in (mixed, -x)]
    Trial(check, Branching(), x.requires_grad_(), also=calls).run_both()


def test_saturated_gates_and_running_statistics(check):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.norm = torch.nn.GRUCell(4, 4), torch.nn.BatchNorm1d(4)

        def forward(self, x):
            return self.cell(x * 1000) + self.norm(x) * self.norm.running_var.clone()

    Trial(check, Model(), leaf(5, 4)).run()


class Mutating(torch.nn.Module):
    """Overwrites an input, a buffer and temporaries after the gradient has a use for them."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(4, 4))
        self.scale = torch.nn.Buffer(torch.rand(4) + 1)

    def forward(self, x, counts):
        y = (x @ self.weight) * self.scale.clone() * counts.clone()
        with torch.no_grad():
            self.scale.mul_(0.5).add_(y.mean(0))
        counts += 1
        z = y.clone()
        row = z[1]
        z[:, 2] = y[:, 0].sin()
        row.mul_(3)
        return z.relu_() * self.weight[0]


def test_mutation(check):
    trial = Trial(
        check, Mutating(), leaf(3, 4), torch.rand(3, 1), also=[(leaf(3, 4), torch.rand(3, 1))]
    )
    trial.run_both()
    assert trial.run("--no-functionalize").inspect()["training"]["partition"] == "default"


def test_convolutions_and_an_input_with_channels_last(check):
    nn = torch.nn
    layers = nn.Sequential(
        nn.Conv2d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2),
        nn.BatchNorm2d(6),
        nn.ConvTranspose2d(6, 8, 3, stride=2, output_padding=1),
        nn.GroupNorm(2, 8),
        nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False),
    ).to(memory_format=torch.channels_last)

    def image(*shape):
        return torch.randn(shape).to(memory_format=torch.channels_last).requires_grad_()

    sizes = {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    Trial(
        check, layers, image(2, 4, 9, 10), dynamic_shapes=(sizes,), also=[(image(3, 4, 12, 7),)]
    ).run()

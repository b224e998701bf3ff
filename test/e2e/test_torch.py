"""ingot inside PyTorch: a loaded model as a module, and the backend of torch.compile."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn, randn
from torch.utils._python_dispatch import TorchDispatchMode

import ingot
from ingot import _backend


@pytest.fixture
def device(check) -> str:
    check.require_device()
    torch._dynamo.reset()
    return check.device


class Counted(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 8)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.linear(x) * self.calls


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.append(str(operator))
        return operator(*args, **(kwargs or {}))


def test_a_loaded_model_is_a_module(check, device):
    inner, x = Counted(), randn(3, 4)
    model = check.load(check.compile(check.export(inner, x)))
    eager = nn.Sequential(nn.Tanh(), inner, nn.Linear(8, 2)).to(device)
    mixed = nn.Sequential(eager[0], model, eager[2]).to(device).eval()
    x, hooked = x.to(device), []
    model.register_forward_hook(lambda module, inputs, output: hooked.append(output.shape))
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else nullcontext():
        if device == "cuda":
            torch.cuda.synchronize()
        torch.testing.assert_close(mixed(x), eager(x))
    assert hooked == [(3, 8)]
    assert {name: value.numel() for name, value in mixed.state_dict().items()} == {
        "1.calls": 1,
        "2.weight": 16,
        "2.bias": 2,
    }

    nn.init.normal_(inner.linear.weight)
    inner.calls.fill_(5)
    mixed.load_state_dict(eager.state_dict())
    torch.testing.assert_close(torch.compile(mixed, backend="eager")(x), eager(x))
    with pytest.raises(RuntimeError, match=r"Unexpected key.*1\.lnear"):
        mixed.load_state_dict(eager.state_dict() | {"1.lnear.bias": x})
    with pytest.raises(TypeError, match="load its library again"):
        copy.deepcopy(mixed)
    with pytest.raises(ingot.InputError, match="trace"):
        torch.jit.trace(lambda x: model(x), x)

    with Operators() as operators:
        model(x)
    assert operators.seen == ["aten.empty.memory_format"]


def mutates(x, y):
    x[1:].add_(y)
    doubled = x * 2
    return x.t(), doubled, doubled[1], doubled.t().sin()


def branches(x):
    y = x.sin()
    return y + 1 if y.sum() > 0 else y.t().cos()


def convolutional():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)
    return nn.Sequential(*layers).eval().to(memory_format=torch.channels_last)


# A program, its calls, and the number of libraries that they take.
CASES = {
    "dynamic rows": (nn.Linear(4, 8), [(randn(n, 4),) for n in (3, 5, 7, 9)], 2),
    "integers": (
        lambda x, n: (x[:n] * n, len(x) * 2 + n),
        [(randn(9 - n, 4), n) for n in (2, 3, 4)],
        2,
    ),
    "negative integers": (lambda x, n: x * n, [(randn(3), n) for n in (3, 4, -5, 6)], 3),
    "floats": (lambda x, s: x * s, [(randn(3), s) for s in (3.0, 4.5, -5.0)], 2),
    "mutation and views": (mutates, [(randn(n, 4), randn(4)) for n in (3, 5)], 2),
    "a graph break": (branches, [(torch.full((3, 4), s),) for s in (1.0, -1.0)], 3),
    "only a view": (lambda x: x.t(), [(randn(3, 4),)], 0),
    "constants": (lambda: (torch.arange(4) * 2, torch.tensor([1, 2])), [()], 1),
    "attention": (
        lambda q, k: nn.functional.scaled_dot_product_attention(q, k, k, is_causal=True, scale=0.1),
        [(randn(1, 2, 8, 64), randn(1, 2, 8, 64))],
        1,
    ),
    "channels last": (convolutional(), [(randn(2, 3, 8, 8),)], 1),
}


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_torch_compile(case, device, monkeypatch):
    program, calls, libraries = CASES[case]
    program = program.to(device) if isinstance(program, nn.Module) else program
    made = []
    monkeypatch.setattr(
        _backend, "compile_library", lambda *a, **k: made.append(ingot.compile(*a, **k))
    )
    compiled = torch.compile(program, backend="ingot")
    for call in calls:
        ours, theirs = (
            [x.to(device, copy=True) if isinstance(x, torch.Tensor) else x for x in call]
            for _ in range(2)
        )
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = program(*theirs)
        torch.testing.assert_close(compiled(*ours), expected, check_stride=True)
        torch.testing.assert_close(ours, theirs)
    assert len(made) == libraries


def test_torch_compile_keeps_aliases(device):
    x, y = randn(3, 4, device=device), randn(4, device=device)
    transposed, doubled, row, _ = torch.compile(mutates, backend="ingot")(x, y)
    assert transposed.data_ptr() == x.data_ptr() and row.data_ptr() == doubled[1].data_ptr()


def test_torch_compile_follows_the_seed(device):
    x = torch.ones(256, device=device)
    one = torch.compile(lambda x: nn.functional.dropout(x), backend="ingot")
    other = torch.compile(lambda x: +nn.functional.dropout(x), backend="ingot")
    draws = []
    for _ in range(2):
        torch.manual_seed(1)
        draws.append(torch.stack([one(x), other(x), one(x)]))
    assert torch.equal(*draws) and len(draws[0].unique(dim=0)) == 3


def test_torch_compile_trains(device):
    eager = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.GELU(), nn.LayerNorm(8)).to(device)
    twin = copy.deepcopy(eager)
    compiled = torch.compile(twin, backend="ingot", dynamic=True)
    optimizer = torch.optim.SGD([*eager.parameters(), *twin.parameters()], lr=0.01)
    for rows in 6, 9, 12:
        x, goal = randn(rows, 4, device=device), randn(rows, 8, device=device)
        optimizer.zero_grad()
        for model in eager, compiled:
            (model(x) - goal).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(twin.state_dict(), eager.state_dict())


@pytest.mark.parametrize("trains", [False, True])
def test_torch_compile_takes_a_transformer_in_bfloat16(device, trains):
    layer = nn.TransformerEncoderLayer(128, 2, 64, dropout=0, batch_first=True).to(device)
    x = randn(2, 16, 128, device=device)

    def results(model, x):
        with torch.set_grad_enabled(trains):
            y = model(x)
        return [y, *torch.autograd.grad(y, model.linear1.weight, x)] if trains else [y]

    wide = results(layer, x)
    narrow = results(layer.bfloat16(), x.bfloat16())
    compiled = results(torch.compile(layer, backend="ingot"), x.bfloat16())
    for ours, eagers, reference in zip(compiled, narrow, wide, strict=True):
        assert (ours - reference).norm() <= 2 * (eagers - reference).norm()


def test_torch_compile_passes_options_and_refusals_on(device):
    x = randn(4, 4, device=device)
    with pytest.raises(ingot.InputError, match="--precision"):
        torch.compile(lambda x: x @ x, backend="ingot", options={"precision": "bf15"})(x)
    with pytest.raises(ingot.UnsupportedError, match="linalg_matrix_exp"):
        torch.compile(lambda x: torch.linalg.matrix_exp(x), backend="ingot")(x)

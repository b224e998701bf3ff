"""`--numerics eager`: the same bits on every route, and eager's own wherever that is promised.

The oracle here is eager on the target's device, since eager rounds differently on each.
"""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree

import ingot
from bench.accuracy import Copier
from bench.workloads import llama_prefill
from bundle import Bundle, normal

EAGER = ("--numerics", "eager")
ROUTES = [
    (*EAGER, *first, *second)
    for first, second in itertools.product([(), ("--no-functionalize",)], [(), ("--no-fuse",)])
]
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def update_in_place(x, y, z):
    x = x.clone()
    x[:, ::2].mul_(y[:, 1::2]).add_(z[:, :1])
    x.t()[1:].div_(3).sub_(y.t()[1:])
    return x * y + z


EXACTLY_ROUNDED = {
    "chain": lambda x, y, z: ((x * y + z) / y - x) * z,
    "numbers": lambda x, y, z: [x + 0.1, x - 0.7, 0.3 - x, x * 0.1, x / 0.7, 0.3 / x, x / 3],
    "scalar_tensors": lambda x, y, z: [
        op(*pair)
        for op in (torch.add, torch.mul, torch.div)
        for pair in itertools.permutations([x, y[0, 0].float() * 0.3])
    ],
    "alpha": lambda x, y, z: [x.add(y, alpha=0.1), x.sub(y, alpha=3), torch.rsub(x, y, alpha=0.7)],
    "addcmul": lambda x, y, z: [
        x.addcmul(y, z, value=0.3),
        x.addcdiv(y, z, value=0.3),
        x.addcmul(y, z),
    ],
    "lerp": lambda x, y, z: [x.lerp(y, 0.1), x.lerp(y, 0.9), x.lerp(y, z)],
    "powers": lambda x, y, z: [x**2, x**3, x**-1, x**-2, x.square() + y.reciprocal()],
    "casts": lambda x, y, z: (x.float() * y).to(x.dtype) + (x.double() * z).half().to(x.dtype),
    "rounding": lambda x, y, z: [(x * 9).floor(), (x * y * 9).round(), x % y, x.fmod(0.3)],
    "choices": lambda x, y, z: [
        torch.where(x * y > 0.1, x * z, y + z).clamp(-0.3, 0.7),
        F.leaky_relu(x * y, 0.1),
        x.maximum(y * z).relu(),
    ],
    "mutation": update_in_place,
}

# These take eager's steps on rows that are contiguous.
REPRODUCED = {
    "sum": lambda x, y, z: [(x * y).sum(-1), x[:, :5].contiguous().sum(-1), x.view(-1, 12).sum(-1)],
    "mean": lambda x, y, z: x.float().pow(2).mean(-1),
    "softmax": lambda x, y, z: [x[:, :1088].softmax(-1), (x + y).view(-1, 6).softmax(-1)],
    "activations": lambda x, y, z: [F.silu(x) * y, x.sigmoid()],
}

OTHERS = {
    "columns": lambda x, y, z: [(x * y).sum(0), x.t().mean(), x.var(0), x.float().cumsum(1)],
    "norms": lambda x, y, z: (
        F.layer_norm(x + y, z[0].shape, z[0], z[1]) + F.rms_norm(x, z[0].shape)
    ),
    "functions": lambda x, y, z: F.gelu(x).tanh() * y.exp() + z.sin().erf(),
    "products": lambda x, y, z: F.gelu(F.linear(x * 2, y.flip(0), z[:, 0])) @ z + x,
    "attention": lambda x, y, z: F.scaled_dot_product_attention(
        *(t[:, :128].reshape(1, -1, 2, 64).transpose(1, 2) for t in (x, y, z)), is_causal=True
    ),
    "convolution": lambda x, y, z: F.conv1d(x[None] * 2, y[:8, :48].reshape(8, 16, 3)).relu() + 1,
}


def has_avx2_kernels():
    """With AVX-512, eager has other vector widths and other products."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def bits(tensor):
    """NaNs count as one value."""
    tensor = torch.as_tensor(tensor).cpu()
    return torch.where(tensor != tensor, torch.nan, tensor.double()).view(torch.int64)


def differences(actual, expected):
    found, wanted = (pytree.tree_leaves_with_path(t) for t in (actual, expected))
    counts = {
        pytree.keystr(path): int((bits(a) != bits(b)).sum())
        for (path, a), (_, b) in zip(found, wanted, strict=True)
    }
    return {name: count for name, count in counts.items() if count}


def run_routes(check, module, args, routes=ROUTES):
    """Eager's result, and then each route's."""
    archive = check.export(module, *args)
    libraries = [check.compile(archive, *flags) for flags in routes]
    models = [check.load(library) for library in libraries]
    copier = Copier(device=check.device)
    with torch.no_grad():
        return [model(*copier.tree(args)) for model in (copier.module(module), *models)]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_operators(check, dtype):
    bundle = Bundle()
    for name, program in {**EXACTLY_ROUNDED, **REPRODUCED, **OTHERS}.items():
        bundle.add(name, program, *[normal(dtype, 16, 1092)] * 3)
    eager, first, *others = run_routes(check, bundle, (bundle.draw(),))
    assert [differences(other, first) for other in others] == [{}] * len(others)

    print("unlike eager:", differences(first, eager))
    promised = [*EXACTLY_ROUNDED]
    if check.device == "cuda" or has_avx2_kernels():
        promised += REPRODUCED
    assert not differences(
        *({name: result[name] for name in promised} for result in (first, eager))
    )
    for name in [*REPRODUCED, *OTHERS]:
        torch.testing.assert_close(
            first[name], eager[name], rtol=0.02, atol=1 if name == "products" else 0.05
        )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_llama(check, dtype):
    case = llama_prefill(True, dtype)
    eager, first, *others = run_routes(check, case.module.eval(), case.draw())
    assert [differences(other, first) for other in others] == [{}] * len(others)
    print("unlike eager:", differences(first, eager))
    torch.testing.assert_close(first, eager, rtol=0.02, atol=0.02 if dtype.itemsize == 2 else 1e-5)
    if dtype.itemsize == 2 and check.device == "cpu" and has_avx2_kernels():
        assert not differences(first, eager)


class CallRecorder(torch.fx.Interpreter):
    """Bundles each distinct call of an exported graph, on the operands that it has in eager."""

    def __init__(self, graph):
        super().__init__(graph)
        self.bundle = Bundle()

    def call_function(self, target, args, kwargs):
        if isinstance(target, torch._ops.HigherOrderOperator):
            nested = next(i for i, a in enumerate(args) if isinstance(a, torch.fx.GraphModule))
            inner = CallRecorder(args[nested])
            inner.bundle = self.bundle
            return inner.run(*args[nested + 1 :])
        result = target(*args, **kwargs)
        places = [i for i, value in enumerate(args) if isinstance(value, torch.Tensor)]
        name = f"{target} {[list(args[i].shape) for i in places]}"
        computes = isinstance(target, torch._ops.OpOverload) and not target.is_view
        if (
            computes
            and places
            and "device" not in kwargs
            and isinstance(result, torch.Tensor)
            and result.is_floating_point()
            and name not in self.bundle.draws
        ):

            def call(*tensors):
                given = dict(zip(places, tensors, strict=True))
                return target(*(given.get(i, value) for i, value in enumerate(args)), **kwargs)

            self.bundle.add(name, call, *(args[i].detach().clone for i in places))
        return result


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_which_of_llamas_operators_differ(check, dtype):
    """docs/numerics.md has what this prints."""
    case = llama_prefill(True, dtype)
    inputs = case.draw()
    recorder = CallRecorder(case.export(inputs).module(check_guards=False))
    recorder.run(*inputs)
    eager, actual = run_routes(check, recorder.bundle, (recorder.bundle.draw(),), [EAGER])
    found = differences(actual, eager)
    for name, result in eager.items():
        print(f"{name}: {found.get(f'[{name!r}]', 0)} of {result.numel()} differ")
    allowed = {"linear", "scaled_dot_product_attention"}
    if check.device == "cpu":
        allowed |= {"cos", "sin"} if has_avx2_kernels() else {"cos", "sin", "silu"}
    assert {name.split(".")[1] for name in found} <= allowed


def test_an_infinite_scale_after_a_product(check):
    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.scale

    module = Scaled(16, 4)
    module.register_buffer("scale", torch.tensor([torch.inf, -torch.inf, 0, 2]))
    check(module, torch.randn(32, 16))


def test_integer_division_by_zero_is_a_fault(check):
    def program(n, a, b, c, d):
        return n // a, n % b, n.fmod(c), n.div(d, rounding_mode="trunc")

    model = check.load(check(program, torch.arange(5), *torch.randint(1, 9, (4, 5))))
    for which in range(4):
        divisors = torch.ones(4, 5, dtype=torch.int64)
        divisors[which, 3] = 0
        with pytest.raises(ingot.FaultError, match="integer division by zero"):
            model(*(x.to(check.device) for x in (torch.arange(5), *divisors)))
            model.synchronize()

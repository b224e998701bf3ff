"""The yardstick itself: a comparison that cannot fail would make every other test worthless."""

import pytest
import torch

from bench.accuracy import Copier, Mismatch, compare
from oracle import Call, run_eager, run_wide

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_allows_twice_eagers_error_and_four_epsilon(dtype):
    epsilon = torch.finfo(dtype).eps
    wide = torch.ones(8, dtype=torch.float64)
    eager = (wide + 3 * epsilon).to(dtype)
    compare("x", (wide + 9 * epsilon).to(dtype), eager, wide)
    with pytest.raises(Mismatch, match="relative error"):
        compare("x", (wide + 11 * epsilon).to(dtype), eager, wide)


@pytest.mark.parametrize(
    ("actual", "eager"),
    [
        ([1.0, NAN], [1.0, 2.0]),
        ([1.0, 2.0], [1.0, NAN]),
        ([1.0, INF], [1.0, -INF]),
        ([1e-30, 0.0], [0.0, 0.0]),
        ([1e38, 3e38], [3e38, 3e38]),
        ([2**60, 1], [2**60 + 1, 1]),
        ([1.0], [1.0, 1.0]),
        ([1], [1.0]),
    ],
)
def test_refuses(actual, eager):
    eager = torch.tensor(eager)
    with pytest.raises(Mismatch):
        compare("x", torch.tensor(actual), eager, eager.double())


def test_a_nan_does_not_hide_an_error_elsewhere():
    eager = torch.tensor([NAN, -INF, 1.0])
    compare("x", eager, eager, eager.double())
    with pytest.raises(Mismatch, match=r"at \[2\]"):
        compare("x", torch.tensor([NAN, -INF, 1.1]), eager, eager.double())


def test_widening_keeps_strides_and_aliases():
    base = torch.randn(4, 6)
    whole, part = Copier(torch.float64).tree((base, base[1:, ::2].t()))
    assert part.dtype == torch.float64
    assert part.stride() == (2, 6)
    part.zero_()
    assert whole[1:, ::2].count_nonzero() == 0
    assert base.count_nonzero() == base.numel()


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("mix", torch.eye(2))

    def forward(self, x):
        self.total += x.float() @ self.mix
        return x.neg_()


def test_the_oracle_records_state_and_inputs_after_each_call():
    module, calls = Accumulator(), [Call((torch.ones(2),))] * 2
    for run in (run_eager, run_wide):
        outcomes = run(module, calls)
        assert [outcome.state["total"].tolist() for outcome in outcomes] == [[1, 1], [2, 2]]
        assert outcomes[1].written == [{"total"}]
        assert outcomes[1].inputs[0][0].tolist() == [-1, -1]
    assert outcomes[0].outputs.dtype == torch.float64
    assert module.total.tolist() == [0, 0]

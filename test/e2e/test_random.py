"""Random operators: the generator's bits, each distribution, and the caller's control of both."""

import math

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim

import ingot
from harness import run_ingot

N = 20_000


def philox(key: int, counter: int) -> int:
    """The first two words of Philox4x32-10."""
    mask = 2**32 - 1
    keys, words = [key & mask, key >> 32], [counter >> 32 * i & mask for i in range(4)]
    for _ in range(10):
        a, b = 0xD2511F53 * words[0], 0xCD9E8D57 * words[2]
        words = [b >> 32 ^ words[1] ^ keys[0], b & mask, a >> 32 ^ words[3] ^ keys[1], a & mask]
        keys = [keys[0] + 0x9E3779B9 & mask, keys[1] + 0xBB67AE85 & mask]
    return words[0] | words[1] << 32


def expected_rand(seed: int, offset: int, count: int) -> torch.Tensor:
    return torch.tensor([philox(seed, offset | i << 64) % 2**24 / 2**24 for i in range(count)])


def test_the_reference_gives_the_published_answers():
    assert philox(0, 0) == 0xE169C58D_6627E8D5
    assert philox(2**64 - 1, 2**128 - 1) == 0x41C83B0E_408F276D


def test_seed_and_offset(check, tmp_path):
    def program(x):
        return torch.rand_like(x), x + torch.rand(x.shape)

    x = torch.zeros(37)
    compiled = check.compile(check.export(program, x, dynamic_shapes=({0: Dim("n")},)))
    model, x = check.load(compiled), x.to(check.device)

    def expect(seed, offset):
        for draw, result in enumerate(model(x)):
            assert torch.equal(result.cpu(), expected_rand(seed, offset + draw, len(x)))

    for call in range(4):  # The later ones replay a graph.
        expect(0, 2 * call)
    assert model.random_state() == (0, 8)
    assert model.state() == {}
    model.seed(2**64 - 3, 2**32 - 1)
    expect(2**64 - 3, 2**32 - 1)
    model.reset_state()
    expect(0, 0)
    with pytest.raises(ingot.InputError, match="the seed must be"):
        model.seed(-1)

    files = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"x": x.cpu()}, files[0])
    run_ingot("run", compiled.library, "-i", files[0], "-o", files[1], "--seed", 5, "--offset", 7)
    assert torch.equal(load_file(files[1])["output_1"], expected_rand(5, 8, len(x)))


def samples(x):
    """`x` is a vector of ones."""
    weights = torch.tensor([0.0, 1, 5, 2, 0, 8]) * x[:, None]
    drawn = {
        "rand": torch.rand(N),
        "rand bf16": torch.rand(N, dtype=torch.bfloat16),
        "rand f64": torch.rand_like(x, dtype=torch.float64),
        "randn": torch.randn(N),
        "randn f16": torch.randn_like(x.half()),
        "product of two": torch.randn(N) * torch.randn(N),
        "randint": torch.randint(-3, 4, (N,)),
        "randint_like": torch.randint_like(x, 5),
        "randint wide": torch.randint(-(2**63), 2**63 - 1, (N,)),
        "random_": x.to(torch.int8).random_(),
        "random_ bool": x.bool().random_(),
        "random_ to": x.clone().random_(9),
        "uniform_": x.clone().uniform_(-2, 5),
        "normal_": x.clone().normal_(3, 2),
        "normal": torch.normal(x, 3 * x),
        "normal of numbers": torch.normal(1.0, 0.5, (N,)),
        "log_normal_": x.clone().log_normal_(0.5, 0.7),
        "exponential_": x.clone().exponential_(3),
        "cauchy_": x.clone().cauchy_(1, 2),
        "geometric_": x.clone().geometric_(0.3),
        "bernoulli": torch.bernoulli(0.3 * x),
        "bernoulli_": x.clone().bernoulli_(),
        "bernoulli_ tensor": x.long().bernoulli_(0.8 * x),
        "multinomial": torch.multinomial(weights, 1),
        "multinomial second": torch.multinomial(weights, 3)[:, 1],
        "multinomial replaced": torch.multinomial(weights[0], N, replacement=True),
        "gumbel_softmax": F.gumbel_softmax(weights)[:, 2],
        "randperm": torch.randperm(N),
        "rrelu": F.rrelu(-x, training=True),
        "dropout": F.dropout(x, 0.25),
        "dropout in place": F.dropout(x + 1, 0.5, inplace=True),
        "dropout of all": F.dropout(x, 1.0),
        "dropout2d": F.dropout2d(x.view(-1, 4, 2, 1), 0.5).sum(2),
        "alpha_dropout": F.alpha_dropout(x, 0.2, training=True).round(decimals=4),
        "dirichlet": torch._sample_dirichlet(weights + 0.5)[:, 1],
    }
    for scale in (0.2, 7, 11, 900):
        drawn[f"poisson {scale}"] = torch.poisson(scale * x)
    for scale in (0.3, 4):
        drawn[f"gamma {scale}"] = torch._standard_gamma(scale * x)
    rows = x.view(-1, 2, 4, 1)
    attended = F.scaled_dot_product_attention(rows, rows, rows, dropout_p=0.5, is_causal=True)
    drawn["attention"] = attended.round(decimals=4)
    return drawn


def distance(a: torch.Tensor, b: torch.Tensor) -> float:
    """Kolmogorov and Smirnov's statistic, which exceeds 2.7 once in a million tests."""
    a, b = a.double().flatten().sort().values, b.double().flatten().sort().values
    both = torch.cat([a, b])
    gap = torch.searchsorted(a, both, right=True) - torch.searchsorted(b, both, right=True)
    return gap.abs().max().item() / math.sqrt(2 * len(a))


def test_distributions_match_eager(check):
    x = torch.ones(N)
    model = check.load(check.compile(check.export(samples, x)))
    actual = {name: value.cpu() for name, value in model(x.to(check.device)).items()}
    model.synchronize()
    torch.manual_seed(0)
    eager = samples(x)
    assert actual["rand bf16"].max() < 1
    assert torch.equal(actual["randperm"].sort().values, torch.arange(N))
    assert abs(torch.corrcoef(torch.stack([actual["randperm"], torch.arange(N)]))[0, 1]) < 0.03
    for name, value in actual.items():
        assert (value.shape, value.dtype) == (eager[name].shape, eager[name].dtype), name
        assert distance(value, eager[name]) < 2.7, name


def test_dropout_between_recurrent_layers(check):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(4, 4, num_layers=2, dropout=1.0)

        def forward(self, x):
            return self.gru(x)[0]

    check(Stack(), torch.randn(3, 2, 4))


def test_bad_probabilities_are_a_fault(check):
    model = check.load(check.compile(check.export(lambda p: p.multinomial(1), torch.ones(3))))
    for bad, message in ((torch.zeros(3), "all 0"), (torch.tensor([1, math.nan, 1]), "multinom")):
        with pytest.raises(ingot.FaultError, match=message):
            model(bad.to(check.device))
            model.synchronize()

"""Graph replay, capture, streams, threads and faults on a real driver."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.export import Dim

import ingot
from harness import Checker

WIDTH = 1024


class Chain(torch.nn.Module):
    """Descriptors of the input and of the workspace, loops between them, and a plain copy."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = x
        for layer in self.layers:
            hidden = torch.nn.functional.layer_norm(layer(hidden), (WIDTH,))
        return hidden, x


def rows(count: int) -> torch.Tensor:
    return torch.randn(count, WIDTH, dtype=torch.bfloat16, device="cuda")


def same(first, second) -> bool:
    return all(map(torch.equal, first, second))


@pytest.fixture(scope="module")
def library(target, tmp_path_factory):
    check = Checker(target, tmp_path_factory.mktemp("chain"))
    example = torch.randn(4096, WIDTH).bfloat16()
    archive = check.export(Chain().bfloat16(), example, dynamic_shapes=({0: Dim("rows", min=1)},))
    compiled = check.compile(archive)
    check.require_device()
    return compiled.library


@pytest.fixture
def plain(library, monkeypatch):
    """The yardstick: the same kernels, one at a time."""
    with monkeypatch.context() as patched:
        patched.setenv("INGOT_OVERLAP", "0")
        return ingot.load(library, cuda_graphs=False)


@pytest.mark.parametrize("graphs", [True, False])
def test_addresses_and_sizes_change_while_earlier_calls_run(library, plain, graphs):
    model = ingot.load(library, cuda_graphs=graphs)
    counts = [4096] * 6 + [1 + step * 397 % 9000 for step in range(40)] + [4096, 1]
    inputs = [rows(count) for count in counts]
    outputs = [model(x) for x in inputs]
    assert all(same(output, plain(x)) for output, x in zip(outputs, inputs, strict=True))


def test_a_thousand_replays_are_identical(library, plain):
    model, x = ingot.load(library), rows(300)
    expected = plain(x)
    assert all(same(model(x), expected) for _ in range(1000))


@pytest.mark.parametrize("warm", [True, False])
def test_the_caller_captures(library, plain, warm):
    model, x, graph = ingot.load(library), rows(300), torch.cuda.CUDAGraph()
    if warm:
        model(x)
    with torch.cuda.graph(graph):
        captured = model(x)
    model(rows(8000))
    x.copy_(rows(300))
    graph.replay()
    assert same(captured, plain(x))


def test_calls_on_different_streams_take_turns(library, plain):
    model, inputs = ingot.load(library), [rows(8000) for _ in range(8)]
    torch.cuda.synchronize()
    outputs = []
    for x in inputs:
        with torch.cuda.stream(torch.cuda.Stream()):
            outputs.append(model(x))
    model.synchronize()
    assert all(same(output, plain(x)) for output, x in zip(outputs, inputs, strict=True))


def test_eight_threads(library, plain):
    inputs = [rows(100 + 500 * thread) for thread in range(8)]
    torch.cuda.synchronize()

    def work(x):
        with ingot.load(library) as model, torch.cuda.stream(torch.cuda.Stream()):
            return [model(x) for _ in range(20)][-1]

    with ThreadPoolExecutor(8) as pool:
        outputs = list(pool.map(work, inputs))
    assert all(same(output, plain(x)) for output, x in zip(outputs, inputs, strict=True))


def test_a_fault_is_reported_once(check):
    table = torch.nn.Embedding(10, 8)
    model = check.load(check.compile(check.export(table, torch.tensor([1, 2]))))
    model(torch.tensor([1, 10], device="cuda"))
    with pytest.raises(ingot.FaultError):
        model.synchronize()
    result = model(torch.tensor([9, 0], device="cuda"))
    model.synchronize()
    assert torch.equal(result.cpu(), table.weight[[9, 0]])

"""Random numbers and staged calls under CUDA graphs, streams and tensor-core kernels."""

import pytest
import torch
from torch import nn

import ingot


def test_a_captured_call_draws_new_numbers(check):
    compiled = check.compile(check.export(lambda x: x + torch.rand_like(x), torch.zeros(99)))
    model, plain = check.load(compiled), check.load(compiled)
    x, graph = torch.zeros(99, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = model(x)
    for _ in range(3):
        graph.replay()
        assert torch.equal(drawn, plain(x))


def test_a_staged_call_takes_any_stream_but_no_capture(check):
    def program(x):
        return torch.cond(x.sum() > 0, lambda: x[x > 0], lambda: x[x < -1])

    model = check.load(check.compile(check.export(program, torch.ones(4000))))
    for shift in (1, -1, 1, -1):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.randn(4000, device="cuda") + shift
            assert torch.equal(model(x), x[x > 0] if shift > 0 else x[x < -1])
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x += 1
        with pytest.raises(ingot.InputError, match="cannot be captured"):
            model(x)


class Chosen(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(128, 256), nn.Linear(256, 128)

    def forward(self, x, chosen):
        def block(rows):
            return rows + self.down(self.up(rows).relu())

        start = torch.tensor(0), x
        _, x = torch.while_loop(lambda i, _: i < 2, lambda i, rows: (i + 1, block(rows)), start)
        return block(x[chosen])


@pytest.mark.parametrize("flags", [(), ("--kernels", "lazy")])
def test_products_of_as_many_rows_as_the_data_chooses(check, flags):
    x, rows = torch.randn(300, 128).bfloat16(), torch.arange(300)
    also = [(x, rows < count) for count in (0, 1, 300, 129)]
    check(Chosen().bfloat16(), x, rows % 3 == 0, also=also, flags=flags)

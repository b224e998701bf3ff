import torch

ELSEWHERE = {"opinfo_gradients.py -j": "test/e2e/test_gradients_opinfo.py"}


class NextToken(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Embedding(8, 4), torch.nn.Linear(4, 8))

    def forward(self, tokens):
        return torch.nn.functional.cross_entropy(self.layers(tokens[:-1]), tokens[1:])


def setup(page):
    tokens = torch.arange(8)
    page.names |= {"model": NextToken(), "tokens": tokens, "batches": [tokens] * 3}
    page.names |= {"stem": torch.nn.Linear(4, 4), "head": torch.nn.Linear(4, 2)}
    page.export(page.names["model"], tokens)
    page.names["labels"] = torch.tensor([0, 1, 1])


def verify(page):
    assert page.names["stem"].weight.grad.any()
    assert page.names["head"].get_parameter("weight").grad.any()

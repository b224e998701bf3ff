import torch


class Projected(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = torch.nn.Embedding(10, 64), torch.nn.Linear(64, 64)

    def forward(self, ids):
        return self.head(self.table(ids[:1, :2]))


def setup(page):
    page.export(Projected().bfloat16(), torch.randint(10, (8, 512)))

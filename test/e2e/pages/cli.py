import numpy as np
import torch
from safetensors.torch import save_file


class Masked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(10, 16)

    def forward(self, ids, mask):
        return self.table(ids) * mask.unsqueeze(-1)


def setup(page):
    inputs = {"ids": torch.randint(10, (8, 128)), "mask": torch.ones(8, 128)}
    page.export(Masked(), *inputs.values())
    page.run("cp model.pt2 a.pt2 && cp model.pt2 b.pt2")
    save_file(inputs, "in.safetensors")
    np.save("tokens.npy", inputs["ids"].numpy())
    np.save("mask.npy", inputs["mask"].numpy())

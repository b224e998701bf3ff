from collections import OrderedDict

import torch
from safetensors.torch import save_file


def setup(page):
    page.export(torch.nn.Sequential(OrderedDict(fc=torch.nn.Linear(4, 8))), page.names["x"])
    save_file({"fc.weight": torch.zeros(8, 4)}, "tuned.safetensors")


def verify(page):
    assert not page.names["model"](page.names["x"]).any()

import torch


def setup(page):
    page.names["model"] = page.names["model"].requires_grad_(False)
    page.export(page.names["model"], torch.randn(1, 4))
    page.run("ingot compile model.pt2 -o libbert.so --target cpu")
    page.save("c", "main.c")


def verify(page):
    expected = page.names["model"](torch.tensor([[1.0, 2, 3, 4]]))[0, 0]
    assert abs(float(page.run("./main")) - expected) < 1e-4

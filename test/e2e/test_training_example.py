"""The C example that trains, built and run as examples/README.md says."""

import runpy
import subprocess

import torch

from bench.toolchain import ROOT
from harness import run_ingot

EXAMPLE = ROOT / "examples" / "train"


def eager_losses(model, text, steps):
    """The same rows and settings as train.c."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.01)
    windows, losses = torch.tensor(list(text)).unfold(0, 65, 1), []
    for step in range(steps):
        loss = model(windows[(step * 8 + torch.arange(8)) * 7919 % len(windows)])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def test_the_loss_follows_eager_for_100_steps(check, tmp_path):
    script, text = runpy.run_path(str(EXAMPLE / "export.py")), EXAMPLE / "opticks.txt"
    script["export"](tmp_path / "bytes.pt2")
    flags = "--target", check.target, "--train", "--optimizer", "adamw"
    run_ingot("compile", "bytes.pt2", "-o", "libbytes.so", *flags, cwd=tmp_path)
    strict = "-std=c99", "-Wall", "-Wextra", "-Werror"
    paths = f"-I{tmp_path}", f"-I{ROOT / 'include'}", f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}"
    program = tmp_path / "train"
    subprocess.run(
        ["cc", *strict, EXAMPLE / "train.c", *paths, "-lbytes", "-o", program], check=True
    )
    check.require_device()

    def train(*arguments):
        return subprocess.check_output([program, text, *arguments], text=True).splitlines()

    lines = train("100")
    losses = torch.tensor([float(line.split()[-1]) for line in lines])
    expected = eager_losses(script["ByteModel"](), text.read_bytes(), 100)
    torch.testing.assert_close(losses, expected, rtol=1e-3, atol=0)
    assert losses[-1] < 0.6 * losses[0]
    checkpoint = tmp_path / "bytes.safetensors"
    assert train("7", checkpoint) + train("5", checkpoint) == lines[:12]

"""Real GPU libraries against the mock driver."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.export import Dim

from bench.toolchain import compiler_path
from mock_driver import launches, run_on_mock

ROOT = Path(__file__).parents[2]


class Block(torch.nn.Module):
    """Has a gather, a norm, GEMMs, attention and state."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(100, 128)
        self.norm = torch.nn.LayerNorm(128)
        self.qkv = torch.nn.Linear(128, 384)
        self.head = torch.nn.Linear(128, 101)
        self.calls = torch.nn.Buffer(torch.zeros(()))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        self.calls += 1
        x = self.embedding(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 64)).permute(2, 0, 3, 1, 4)
        mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.head(x + mixed.transpose(1, 2).flatten(2))


@pytest.mark.parametrize("target", ["sm_90a"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_every_launch_is_valid_at_every_size(check, dtype):
    sizes = {0: Dim("batch", min=1, max=64), 1: Dim("length", min=1, max=2048)}
    ids = torch.zeros(3, 70, dtype=torch.int64)
    library = check.compile(check.export(Block().to(dtype), ids, dynamic_shapes=(sizes,))).library
    for shape in (1, 1), (3, 70), (7, 129), (64, 2048):
        inputs = {"ids": np.zeros(shape, np.int64)}
        replayed = launches(library, inputs)
        assert replayed == launches(library, inputs, INGOT_GRAPHS="0")
        assert any("overlaps=1" in line for line in replayed)
        assert any("map[" in line for line in replayed) == (dtype == torch.bfloat16)


@pytest.mark.parametrize("target", ["cpu", "sm_90a"])
def test_the_program_in_the_docs(check, target, tmp_path):
    model = torch.nn.Linear(4, 3)
    archive = check.export(model, torch.ones(1, 4))
    compile_ = compiler_path(), "compile", archive, "-o", "libbert.so", "--target", target
    subprocess.run(compile_, cwd=tmp_path, check=True)
    page = (ROOT / "docs" / "c-api.md").read_text()
    program, command = re.findall(r"```c\n(.*?)```\n\n    (cc [^\n]*)", page, re.DOTALL)[0]
    (tmp_path / "main.c").write_text(program)
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)

    printed = float(run_on_mock(tmp_path / "main").stdout)
    if target == "cpu":
        assert printed == pytest.approx(model(torch.arange(1.0, 5.0))[0].item(), abs=1e-4)

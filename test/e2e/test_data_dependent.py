"""Sizes that depend on data."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.export import Dim

import ingot
from harness import run_ingot
from mock_driver import launches

ROWS = {0: Dim("rows", min=2)}


def grid(rows: int, shift: float = 0) -> torch.Tensor:
    return (torch.randn(rows, 3) * 2).round() + shift


def test_selections(check):
    def program(x):
        mask, rows = x > 0, x[:, 0] > 0
        written, scattered = x.clone(), x.clone()
        written[mask] = written[mask] * 2
        scattered[:2][torch.tensor([True, True]), torch.tensor([2, 0])] = -7.0
        return (
            x.relu().nonzero(),
            torch.where(mask),
            torch.argwhere(x[0, 0] > 0),
            x[mask].exp().sum(),
            x[mask].cumsum(0),
            x[mask].shape[0] * 2,
            x[rows].softmax(-1) @ x.T,
            x[:, x[0] > 0],
            x[rows, 1:][:2],
            x.masked_select(x[0] > 0),
            torch.cat([x[rows], x]).argsort(dim=0, stable=True),
            x.masked_scatter(mask, x[mask] * 2),
            x[rows][x[rows][:, 1] > 0].unique(),
            written,
            scattered,
        )

    also = [(grid(300),), (grid(4, -99),), (grid(2, 99),), (grid(40),)]
    check(program, grid(5), dynamic_shapes=(ROWS,), also=also)


@pytest.mark.parametrize("flags", [(), ("--no-functionalize", "--dce")])
def test_unique_and_repeats(check, flags):
    def program(x):
        counts = x[:, 0].abs().long()
        return (
            x.unique(return_inverse=True, return_counts=True),
            x.clamp(0, 1).unique(dim=0, return_inverse=True, return_counts=True),
            x.unique_consecutive(return_inverse=True, return_counts=True),
            counts.unique().shape[0],
            x.repeat_interleave(counts, 0),
            counts.bincount(),
        )

    check(program, grid(20), also=[(grid(20, 50),), (torch.zeros(20, 3),)], flags=flags)


def test_counts_that_were_traced_as_floats(check):
    def program(x):
        values, counts = x.unique(return_counts=True)
        return values * counts, counts / 2, counts > 1, counts.long() + 1

    check(program, grid(9))
    archive = check.export(lambda x: x.unique(return_counts=True)[1] + 1, grid(9))
    assert "call .long()" in run_ingot("compile", archive, "--emit", "aten", status=3).stderr


def test_numbers_as_sizes(check):
    def program(x, numbers):
        n, shift = numbers.tolist()
        return x[:n] + 1, x[n:], x[1:n:2], x[shift], x.roll(shift, 0), torch.arange(n * n) * 2

    also = [(grid(rows), torch.tensor(pair)) for rows, pair in ((9, (-2, -1)), (3, (70, 0)))]
    check(program, grid(5), torch.tensor([2, 1]), dynamic_shapes=(ROWS, None), also=also)


def test_experts_take_the_rows_that_chose_them(check):
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.experts = nn.ModuleList(nn.Linear(64, 64) for _ in range(3))

        def forward(self, x):
            choice, out = x[:, :3].argmax(1), torch.zeros_like(x)
            for number, expert in enumerate(self.experts):
                (rows,) = torch.where(choice == number)
                out.index_add_(0, rows, expert(x[rows]).relu())
            counts = (choice[:, None] == torch.arange(3)).sum(0)
            pieces = x[choice.argsort(stable=True)].split(counts.tolist())
            return out, torch.cat([f(x) for f, x in zip(self.experts, pieces, strict=True)])

    also = [(torch.randn(200, 64),), (torch.eye(64)[:1].repeat(3, 1),)]
    check(Mixture(), torch.randn(9, 64), dynamic_shapes=(ROWS,), also=also)


def test_the_workspace_grows_under_what_it_holds(check):
    def program(x, count):
        kept = x.exp().cumsum(0)
        return kept + torch.arange(count.item()).cumsum(0).flip(0).sum(), kept[kept > 2]

    x = torch.rand(500)
    check(program, x, torch.tensor(3), also=[(x, torch.tensor(n)) for n in (4000, 0, 90000)])


def test_assertions_are_bounds_and_are_checked(check):
    def program(x, count):
        n = count.item()
        torch._check(n >= 1)
        torch._check(n <= x.shape[0])
        torch._check(n % 2 == 0)
        return x[:n].amax(0), torch.ones(n + 1)

    compiled = check(program, grid(6), torch.tensor(4), dynamic_shapes=(ROWS, None))
    (entry,) = compiled.inspect()["entries"]
    assert entry["outputs"][1]["shape"] == ["u0 + 1"]
    assert entry["data_symbols"] == [{"name": "u0", "max": entry["symbols"][0]["name"]}]

    model, x = check.load(compiled), grid(6).to(check.device)
    for count, message in ((0, "at least . in aten.item"), (8, "u0 <= s"), (3, "Mod")):
        with pytest.raises(ingot.FaultError, match=message):
            model(x, torch.tensor(count, device=check.device))
    assert len(model(x, torch.tensor(2, device=check.device))[1]) == 3


def test_a_size_beyond_any_memory(check):
    def program(count):
        n = count.item()
        return torch.ones(n, n)

    model = check.load(check.compile(check.export(program, torch.tensor(2))))
    for count, message in (
        (2**32, "more bytes than any memory"),
        (2**62, "at most"),
        (-1, "least"),
    ):
        with pytest.raises(ingot.IngotError, match=message):
            model(torch.tensor(count, device=check.device))
    assert model(torch.tensor(3, device=check.device)).sum() == 9


def test_a_number_that_no_shape_needs_is_not_waited_for(check):
    compiled = check(lambda x, n: x[n.item()] * n.item(), grid(4), torch.tensor(2))
    assert "plan.fetch" not in compiled.emit("plan")


def test_from_the_command_line(check, tmp_path):
    x = grid(7)
    compiled = check.compile(check.export(lambda x: (x[x > 0], x[x > 99]), x))
    check.require_device()
    files = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"x": x}, files[0])
    run_ingot("run", compiled.library, "-i", files[0], "-o", files[1])
    outputs = load_file(files[1])
    assert torch.equal(outputs["output_0"], x[x > 0])
    assert outputs["output_1"].shape == (0,)
    run_ingot("bench", compiled.library, "-i", files[0])


def test_from_c(check):
    def program(x):
        return (x > 0).nonzero(), torch.arange(x.max().item())

    folder = check.compile(
        check.export(program, torch.ones(8, 8, dtype=torch.int64))
    ).library.parent
    client = Path(__file__).with_name("sized_by_data.c")
    command = "cc", client, "-I.", "-L.", "-lmodel", f"-Wl,-rpath,{folder}", "-o", "client"
    subprocess.run(command, cwd=folder, check=True)
    check.require_device()
    done = subprocess.run(folder / "client", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("target", ["sm_90a"])
def test_stages_are_valid_for_the_driver(check):
    def program(x, count):
        y = torch.cond(count > 0, torch.sin, torch.cos, (x,)).cumsum(0)
        return torch.arange(count.item()).flip(0)[:, None] + y

    library = check.compile(check.export(program, torch.ones(4), torch.tensor(3))).library
    inputs = {"x": np.ones(4, np.float32), "count": np.array(5000)}
    replayed = launches(library, inputs)
    assert replayed
    assert replayed == launches(library, inputs, INGOT_GRAPHS="0")

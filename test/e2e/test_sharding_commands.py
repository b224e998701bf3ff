"""Sharded libraries from the command line and from C, per-rank archives, and every refusal."""

import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch.testing._internal.distributed.fake_pg import FakeStore

from bench.toolchain import ROOT, compiler_path
from harness import run_ingot
from ranks import mpirun
from sharded_models import LLAMA_PLAN, Logits, Mlp, llama, write_plan
from test_custom_ops import declare, powers

pytestmark = pytest.mark.parametrize("target", ["cpu"])
PLAN = {"up": "colwise", "down": "rowwise"}


@pytest.fixture
def mlp(check, tmp_path):
    module, x = Mlp(), torch.randn(3, 7)
    np.savez(tmp_path / "in.npz", x=x.numpy())
    return module, x, check.export(module, x)


def run_command(library, folder, given="in.npz", output="out.npz"):
    return compiler_path(), "run", library, "--input", folder / given, "--output", folder / output


def test_the_commands_in_the_docs(check, tmp_path):
    page = (ROOT / "docs" / "sharding.md").read_text()
    module, tokens = Logits(llama()), torch.randint(101, (1, 8))
    shutil.copy(check.export(module, tokens), tmp_path / "model.pt2")
    (tmp_path / "plan.json").write_text(re.search(r"```json\n(.*?)```", page, re.S)[1])
    np.savez(tmp_path / "in.npz", tokens=tokens.numpy())
    compile_, run = map(shlex.split, re.search(r"```sh\n(.*?)\n```", page, re.S)[1].splitlines())
    run_ingot(*compile_[1:], "--target=cpu", cwd=tmp_path)
    mpirun(int(run[2]), "--wdir", tmp_path, compiler_path(), *run[4:])
    logits = torch.from_numpy(np.load(tmp_path / "out.npz")["output_0"])
    torch.testing.assert_close(logits, module(tokens).detach(), rtol=1e-4, atol=1e-4)

    printed = run_ingot("inspect", tmp_path / "libmodel.so").stdout
    shown = re.search(r"```text\n(.*?)```", page, re.S)[1]
    for line in shown.splitlines():
        assert line == "  ..." or line in printed, printed
    linked = subprocess.check_output(["readelf", "-d", tmp_path / "libmodel.so"], text=True)
    assert "mpi" not in linked
    assert b"MPI_Init" not in check.compile(tmp_path / "model.pt2").library.read_bytes()


def test_bad_meshes_and_plans(check, mlp, tmp_path):
    def refusal(mesh, plan=None, *flags):
        shard = plan if plan in ("auto", None) else write_plan(tmp_path, plan)
        flags = *flags, *(["--mesh", mesh] if mesh else []), *(["--shard", shard] if shard else [])
        return run_ingot("compile", mlp[2], "--emit=plan", "--target=cpu", *flags, status=2).stderr

    for mesh in "2", "tp=0", "tp=2,", "t p=2", "tp=99999999999999999999":
        assert "a name and a positive size" in refusal(mesh, "auto")
    assert "two axes are named tp" in refusal("tp=2,tp=2", "auto")
    assert "at most 4 axes" in refusal("a=1,b=1,c=1,d=1,e=1", "auto")
    assert "needs the ranks" in refusal(None, "auto")
    assert "needs --shard" in refusal("tp=2")
    assert "but not pp" in refusal("pp=2", "auto")
    assert re.search(
        '"upp" matches no module.* nearest module is up', refusal("tp=2", {"upp": "colwise"})
    )
    assert '"columnwise" is no style' in refusal("tp=2", {"up": "columnwise"})
    assert '"dp" is no axis of the mesh' in refusal("tp=2", {"x": {"dp": "Shard(0)"}})
    assert "an entry for each axis" in refusal("tp=2", {"x": ["Shard(0)", "Replicate"]})
    assert "Shard(2), but up.weight has 2 axes" in refusal("tp=2", {"up.weight": "Shard(2)"})
    assert "reads format 1" in refusal("tp=2", {"format": 2})
    assert "matches no input or output" in refusal("tp=2", {"format": 1, "local": ["y"]})
    assert "not a JSON object" in refusal("tp=2", [])


def test_ranks_that_are_missing_or_die(check, mlp, tmp_path):
    library = check.compile(mlp[2], "--mesh", "tp=2", "--shard", write_plan(tmp_path, PLAN)).library
    command = run_command(library, tmp_path)
    assert "needs 2 ranks, but there is 1" in run_ingot(*command[1:], status=2).stderr
    assert "needs 2 ranks, but there are 3" in mpirun(3, *command, succeeds=False).stderr
    absent = mpirun(2, *command, succeeds=False, INGOT_MPI=tmp_path / "absent.so")
    assert "needs Open MPI or MPICH" in absent.stderr

    other = check.compile(mlp[2], "--mesh", "dp=2,tp=1", "--shard", "auto").library
    mixed = mpirun(1, *command, ":", "-n", 1, *run_command(other, tmp_path), succeeds=False)
    assert "different meshes" in mixed.stderr
    # One rank has no input, and leaves while the other waits for it.
    np.savez(tmp_path / "in0.npz", x=mlp[1].numpy())
    assert (
        "in1.npz"
        in mpirun(2, *run_command(library, tmp_path, "in{rank}.npz"), succeeds=False).stderr
    )
    assert not (tmp_path / "out.npz").exists()


PROGRAM = r"""
#include "model.h"
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
  int rank;
  MPI_Comm pair;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &pair);

  float x[21], y[15];
  for (int i = 0; i < 21; ++i)
    x[i] = rank % 2;
  DLTensor in = {x, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){3, 7}};
  DLTensor out = {y, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){3, 5}};
  ingot_model_options options = {.struct_size = sizeof options, .communicator = &pair};
  ingot_error error;
  ingot_model *model;
  ingot_context *context;
  if (model_load(&options, &model, &error) || ingot_context_create(model, NULL, &context, &error))
    return 1;
  if (rank == 3 && !strcmp(argv[1], "dies"))
    raise(SIGKILL);
  if (rank != 3 || strcmp(argv[1], "idles"))
    for (int i = 0; i < 2; ++i)
      if (ingot_run(context, NULL, &in, 1, &out, 1, NULL, &error))
        printf("%s\n", error.message);
      else
        printf("%d %.9g\n", rank, y[14]);
  fflush(stdout);
  MPI_Barrier(MPI_COMM_WORLD);
  ingot_context_free(context);
  ingot_model_free(model);
  MPI_Finalize();
}
"""


def test_the_callers_communicator(check, mlp, tmp_path):
    folder = check.compile(mlp[2], "--mesh", "tp=2", "--shard", "auto").library.parent
    (folder / "main.c").write_text(PROGRAM)
    options = "main.c", "-L.", "-lmodel", f"-Wl,-rpath,{folder}", "-o", "main"
    subprocess.run(["mpicc", *options], cwd=folder, check=True, env=os.environ | {"OMPI_CC": "cc"})
    rows = [line.split() for line in mpirun(4, folder / "main", "runs").stdout.splitlines()]
    assert len(rows) == 8
    for rank, value in rows:
        wanted = mlp[0](torch.full((7,), int(rank) % 2.0))[4].item()
        assert float(value) == pytest.approx(wanted, abs=1e-5)

    printed = mpirun(4, folder / "main", "idles", INGOT_TIMEOUT=3).stdout
    assert "rank 0 has waited 3 s for the others" in printed
    assert "an earlier collective was given up" in printed
    assert "signal 9" in "".join(
        vars(mpirun(4, folder / "main", "dies", succeeds=False))[s] for s in ("stdout", "stderr")
    )


class OneRank(torch.nn.Module):
    def __init__(self, rank):
        super().__init__()
        self.rank = rank
        self.weight = torch.nn.Parameter(torch.full((3,), rank + 2.0))

    def forward(self, x):
        world, x = dist.group.WORLD, x * self.weight
        total = x.clone()
        dist.all_reduce(total)
        # Only one rank looks at this, but both must take part.
        largest = collectives.all_reduce(x, "max", world)
        return (
            total,
            largest if self.rank == 0 else x,
            collectives.all_reduce(x.to(torch.int16), "product", world),
            collectives.all_gather_tensor(x, 1, world),
            collectives.reduce_scatter_tensor(x, "avg", 0, world),
            collectives.all_to_all_single(x, None, None, world),
            collectives.broadcast(x, 1, world),
        )


def test_archives_that_hold_collectives(check, tmp_path):
    inputs, archives = torch.randint(-9, 9, (2, 4, 3)).float(), []
    for rank in 0, 1:
        np.savez(tmp_path / f"in{rank}.npz", x=inputs[rank].numpy())
        dist.init_process_group("fake", rank=rank, world_size=2, store=FakeStore())
        try:
            archives.append(check.export(OneRank(rank), inputs[rank]))
        finally:
            dist.destroy_process_group()
    first, second = (
        run_command(
            check.compile(archive, "--mesh", "tp=2").library,
            tmp_path,
            "in{rank}.npz",
            "out{rank}.npz",
        )
        for archive in archives
    )
    mpirun(1, *first, ":", "-n", 1, *second)

    a, b = held = inputs[0] * 2, inputs[1] * 3
    for rank in 0, 1:
        rows = slice(2 * rank, 2 * rank + 2)
        wanted = [a + b, b if rank else a.maximum(b), (a * b).short(), torch.cat(held, 1)]
        wanted += [(a + b)[rows] / 2, torch.cat([a[rows], b[rows]]), b]
        found = np.load(tmp_path / f"out{rank}.npz")
        for index, tensor in enumerate(wanted):
            np.testing.assert_array_equal(found[f"output_{index}"], tensor.numpy(), strict=True)

    def refusal(*flags):
        return run_ingot("compile", archives[0], "--emit=plan", *flags, status=2).stderr

    assert "not supported" not in run_ingot("inspect", archives[0]).stdout
    assert "as in --mesh tp=2" in refusal()
    assert "has 2 ranks, but --mesh gives it 4" in refusal("--mesh", "tp=4")
    plan = write_plan(tmp_path, {"format": 1, "groups": {"0": "tp"}})
    described = check.compile(archives[0], "--mesh", "dp=3,tp=2", "--shard", plan).inspect()
    assert {call["mesh_axis"] for call in described["sharding"]["collectives"]} == {"tp"}


def test_a_custom_operators_rule(check, tmp_path):
    x = torch.rand(4, 3)
    np.savez(tmp_path / "in.npz", x=x.numpy())
    archive = check.export(lambda x: powers(x + 1, 2)[1].sum(0), x)
    flags = "--mesh", "dp=2", "--shard", "auto", "--custom-ops"
    operator = {"schema": str(torch.ops.probe.powers.default._schema), "cpu": "powers"}
    for rule, kind in ({}, "all_gather"), ({"sharding": "rc -> rc"}, "all_reduce"):
        compiled = check.compile(archive, *flags, declare(tmp_path, operators=[operator | rule]))
        assert [call["kind"] for call in compiled.inspect()["sharding"]["collectives"]] == [kind]
        mpirun(2, *run_command(compiled.library, tmp_path))
        np.testing.assert_allclose(
            np.load(tmp_path / "out.npz")["output_0"], ((x + 1) ** 2).sum(0), rtol=1e-6
        )

    x[3, 0] = 200
    np.savez(tmp_path / "in.npz", x=x.numpy())
    failed = mpirun(2, *run_command(compiled.library, tmp_path, output="no.npz"), succeeds=False)
    assert re.search("x is too large|another rank has failed", failed.stderr)
    assert not (tmp_path / "no.npz").exists()
    bad = declare(tmp_path, operators=[operator | {"sharding": "abc -> abc"}])
    assert (
        "does not fit" in run_ingot("compile", archive, "--emit=plan", *flags, bad, status=2).stderr
    )


def test_llama_70b_on_eight_ranks(check, tmp_path):
    """Four of its 80 layers, unless INGOT_70B_LAYERS says otherwise."""
    layers = int(os.environ.get("INGOT_70B_LAYERS", "4"))
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "vocab_size": 128256}
    with torch.device("meta"):
        module = Logits(llama(64, 8, **sizes, num_hidden_layers=layers).bfloat16())
        program = torch.export.export(module, (torch.zeros(1, 2048, dtype=torch.int64),))
    torch.export.save(program, tmp_path / "model.pt2")
    flags = "--mesh", "tp=8", "--shard", write_plan(tmp_path, LLAMA_PLAN), "--weights", "external"
    command = compiler_path(), "compile", "model.pt2", "-o", "lib70b.so", "--target=sm_90a", *flags
    subprocess.run(["prlimit", f"--data={4 << 30}", *command], cwd=tmp_path, check=True)

    described = json.loads(run_ingot("inspect", tmp_path / "lib70b.so", "--json").stdout)
    divided = sum(2 * p.numel() for name, p in module.named_parameters() if "proj" in name)
    whole = sum(2 * p.numel() for p in module.parameters())
    assert described["weight_bytes"] == pytest.approx(whole - divided * 7 / 8, rel=1e-3)
    activations = 2048 * 8192 * 2
    calls = described["sharding"]["collectives"]
    assert [(call["kind"], call["bytes"]) for call in calls] == [
        ("all_reduce", activations)
    ] * 2 * layers
    assert described["sharding"]["sent_bytes"] == {"forward": len(calls) * activations * 2 * 7 // 8}

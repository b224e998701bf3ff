"""What one GPU can show of sharding: NCCL with one rank, and each of two ranks by itself."""

import ctypes
import os
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import ingot
from bench.accuracy import compare
from bench.toolchain import ROOT, compiler_path
from gradients import export
from harness import Call, Checker
from mock_driver import run_on_mock
from oracle import run_eager, run_wide
from ranks import mpirun
from sharded_models import LLAMA_PLAN, Cached, Logits, llama, write_plan

SOURCES = Path(__file__).parent / "collectives"


@pytest.fixture(autouse=True)
def _stay_on_this_machine(monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(64, 128), torch.nn.Linear(128, 64, bias=False)
        self.again, self.turn = torch.nn.Linear(64, 64), torch.nn.Tanh()
        self.total = torch.nn.Buffer(torch.zeros(24, 128))

    def forward(self, x):
        hidden = self.up(x).relu()
        self.total += hidden
        return self.again(self.turn(self.down(hidden)))


@pytest.mark.parametrize("mesh", ["tp=1", "dp=1,tp=1"])
def test_nccl_with_one_rank(check, tmp_path, mesh):
    plan = {"up": "colwise", "down.weight": "Shard(1)", "linear_1": "Shard(0)", "turn": "Shard(1)"}
    plan |= {"again": "rowwise", "x": {mesh[:2]: "Shard(0)" if "dp" in mesh else "Replicate"}}
    module = Everything().bfloat16()
    calls = [Call((torch.randn(24, 64).bfloat16(),)) for _ in range(4)]
    archive = check.export(module, *calls[0].args)
    compiled = check.compile(archive, "--mesh", mesh, "--shard", write_plan(tmp_path, plan))
    kinds = {call["kind"] for call in compiled.inspect()["sharding"]["collectives"]}
    assert kinds >= {"all_reduce", "reduce_scatter", "all_to_all"}
    # The runtime's own graphs, made at the first call and replayed at the others.
    check.compare(compiled, module, calls)

    # The caller's communicator, inside the caller's graph.
    nccl, communicator = ctypes.CDLL("libnccl.so.2"), ctypes.c_void_p()
    assert nccl.ncclCommInitAll(ctypes.byref(communicator), 1, None) == 0
    with ingot.load(compiled.library, communicator=communicator.value) as model:
        x, graph = calls[0].args[0].cuda(), torch.cuda.CUDAGraph()
        model(x)
        with torch.cuda.graph(graph):
            output = model(x)
        x.copy_(calls[1].args[0])
        graph.replay()
        compare(
            "replayed", output, *(run(module, calls)[1].outputs for run in (run_eager, run_wide))
        )
        del graph
    nccl.ncclCommDestroy(communicator)


def test_nonblocking_nccl(check, tmp_path):
    """NCCL reads the variable once, so this takes a process of its own."""
    module, x = Everything().bfloat16(), torch.randn(24, 64).bfloat16()
    plan = write_plan(tmp_path, {"up": "colwise", "down": "rowwise", "turn": "Shard(1)"})
    compiled = check.compile(check.export(module, x), "--mesh", "dp=1,tp=1", "--shard", plan)
    expected = check.load(compiled)(x.cuda())
    save_file({"x": x}, tmp_path / "in.safetensors")
    files = "-i", tmp_path / "in.safetensors", "-o", tmp_path / "out.safetensors"
    maps = Path("/proc/self/maps").read_text().split()
    variables = {
        "NCCL_COMM_BLOCKING": "0",
        "INGOT_NCCL": next(m for m in maps if "libnccl.so" in m),
    }
    command = compiler_path(), "run", compiled.library, *files
    subprocess.run(command, check=True, env=os.environ | variables, timeout=60)
    assert torch.equal(load_file(tmp_path / "out.safetensors")["output_0"], expected.cpu())


def test_a_call_that_takes_too_long_is_given_up(check, tmp_path, monkeypatch):
    module, x = Everything().bfloat16(), torch.randn(24, 64).bfloat16()
    plan = write_plan(tmp_path, {"up": "colwise", "down": "rowwise"})
    compiled = check.compile(check.export(module, x), "--mesh", "dp=1,tp=1", "--shard", plan)
    monkeypatch.setenv("INGOT_TIMEOUT", "1")
    with check.load(compiled) as model:
        x = x.cuda()
        expected = model(x)
        # About three seconds, which stand in for a rank that is late.
        torch.cuda._sleep(6_000_000_000)
        model(x)
        with pytest.raises(ingot.IngotError, match="has waited 1 s"):
            model.synchronize()
    with check.load(compiled) as model:
        assert torch.equal(model(x), expected)


def read(path, dtype):
    return torch.frombuffer(bytearray(path.read_bytes()), dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_rank_with_the_cpu_runs_collectives(check, tmp_path, dtype):
    sizes = {"hidden_size": 256, "intermediate_size": 384, "initializer_range": 0.05}
    module = Cached(llama(**sizes).to(dtype), length=128)
    inputs = {"tokens": torch.randint(101, (1, 70)), "position": torch.tensor([0])}
    (eager,), (wide,) = (
        run(module, [Call(tuple(inputs.values()))]) for run in (run_eager, run_wide)
    )
    save_file(inputs, tmp_path / "in.safetensors")
    archive = check.export(module, *inputs.values())
    plan = write_plan(tmp_path, LLAMA_PLAN | {"lm_head": "colwise", "embed_tokens": "rowwise"})
    (tmp_path / "cpu").mkdir()
    on_cpu, on_gpu = (
        each.compile(archive, "--mesh", "tp=2", "--shard", plan)
        for each in (Checker("cpu", tmp_path / "cpu"), check)
    )

    def run(compiled):
        files = "-i", tmp_path / "in.safetensors", "-o", tmp_path / "out{rank}.safetensors"
        return compiler_path(), "run", compiled.library, *files

    recorder, nccl = tmp_path / "librecord.so", tmp_path / "libnccl.so"
    for compiler, source, library in (
        ("mpicc", "record_mpi.c", recorder),
        ("cc", "replay_nccl.c", nccl),
    ):
        options = "-shared", "-fPIC", f"-I{ROOT / 'runtime'}", SOURCES / source, "-o", library
        subprocess.run([compiler, *options], check=True, env=os.environ | {"OMPI_CC": "cc"})
    mpirun(2, "env", f"LD_PRELOAD={recorder}", *run(on_cpu), COLLECTIVES=tmp_path)

    # MPI adds 16-bit floats as float32.
    types = [
        [getattr(torch, call["dtype"]) for call in compiled.inspect()["sharding"]["collectives"]]
        for compiled in (on_cpu, on_gpu)
    ]
    assert len(types[0]) == len(types[1]) == 6
    has_gpu = torch.cuda.is_available()
    for rank in 0, 1:
        stems = [tmp_path / f"{rank}.{number}" for number in range(6)]
        for stem, recorded, replayed in zip(stems, *types, strict=True):
            result = read(Path(f"{stem}.result"), recorded).to(replayed)
            Path(f"{stem}.replay").write_bytes(result.view(torch.uint8).numpy().tobytes())
        variables = {"RANK": str(rank), "WORLD_SIZE": "2", "NCCL_COMM_ID": "unused"}
        variables |= {"INGOT_NCCL": str(nccl), "COLLECTIVES": str(tmp_path)}
        (tmp_path / f"out{rank}.safetensors").unlink()
        # The stand-in needs the driver's symbols.
        variables["LD_PRELOAD"] = "libcuda.so.1"
        if not has_gpu:
            run_on_mock(*run(on_gpu), **variables)
            assert all(Path(f"{stem}.sent").stat().st_size for stem in stems)
            continue
        subprocess.run(run(on_gpu), check=True, env=os.environ | variables)
        for stem, recorded, replayed in zip(stems, *types, strict=True):
            given = read(Path(f"{stem}.given"), recorded).double()
            sent = read(Path(f"{stem}.sent"), replayed).double()
            # Both are a few roundings away from the truth.
            assert (sent - given).norm() <= max(4 * torch.finfo(dtype).eps, 1e-5) * given.norm(), (
                stem
            )
        logits = load_file(tmp_path / f"out{rank}.safetensors")["output_0"]
        compare("logits", logits, eager.outputs, wide.outputs)
    check.require_device()


def test_training_keeps_heads_apart(check, tmp_path):
    """Attention's own gradient kernels exist only on a GPU."""
    module = Logits(llama(hidden_size=256, num_hidden_layers=1, initializer_range=0.05)).bfloat16()
    tokens = torch.randint(101, (2, 64))
    archive = export(check, module, tokens)
    two, one = (
        check.compile(archive, "--train", "--mesh", f"tp={n}", "--shard", "auto") for n in (2, 1)
    )
    described = two.inspect()
    assert [call["kind"] for call in described["sharding"]["collectives"]] == ["all_reduce"] * 4
    assert any("attention" in k["kind"] for k in described["kernels"] if k["entry"] == "backward")

    results = []
    for compiled in one, check.compile(archive, "--train"):
        with check.load(compiled) as model, torch.no_grad():
            results.append(model.backward(model(tokens.cuda())))
    for name, gradient in results[1].items():
        assert (results[0][name] - gradient).float().norm() <= 0.03 * gradient.float().norm(), name

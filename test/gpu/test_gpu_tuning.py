"""Every candidate schedule at awkward sizes, and tuning on a real GPU."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import ingot
from bench.accuracy import Mismatch, compare
from harness import Call, Compiled, run_ingot
from oracle import run_eager, run_wide

BF16 = torch.bfloat16
# One, primes, and each tile size less and plus one.
SIZES = 1, 7, 63, 65, 127, 129, 191, 193, 255, 257, 521


class Problems(torch.nn.Module):
    """The cost model offers other candidates for each of these."""

    def __init__(self) -> None:
        super().__init__()
        self.wide = torch.nn.Linear(136, 520, dtype=BF16)
        self.prime = torch.nn.Linear(200, 257, dtype=BF16)
        self.deep = torch.nn.Linear(2056, 136, dtype=BF16)
        self.vector = torch.nn.Linear(1032, 129, dtype=BF16)
        self.single = torch.nn.Linear(131, 67)

    def forward(self, x, y, single, q, k, v, deep, vector, token):
        return {
            "wide": F.gelu(self.wide(x)),
            "prime": self.prime(y),
            "single": self.single(single),
            "deep": self.deep(deep),
            "vector": self.vector(vector),
            "attention": F.scaled_dot_product_attention(q, k, v, is_causal=True),
            "decode": F.scaled_dot_product_attention(token, k, v, enable_gqa=True),
        }


def draw(size: int) -> tuple[torch.Tensor, ...]:
    def half(*shape: int) -> torch.Tensor:
        return torch.randn(shape).to(BF16)

    rows = half(size, 136), half(size, 200), torch.randn(size, 131)
    heads = [half(1, 2, size, 64) for _ in "qkv"]
    return *rows, *heads, half(127, 2056), half(1, 1032), half(1, 8, 1, 64)


@pytest.fixture
def one_thread():
    """PyTorch's threads spin as they wait, which is very slow beside a dozen compilers."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("one_thread")
def test_every_candidate(check, tmp_path):
    model, size = Problems(), Dim("size", min=1, max=4096)
    dynamic = [{0: size}] * 3 + [{2: size}] * 3 + [None] * 3
    archive = check.export(model, *draw(300), dynamic_shapes=dynamic)
    kernels = check.compile(archive, "--kernels", "lazy").inspect()["kernels"]
    offered = {kernel["problem"]: kernel["schedules"] for kernel in kernels if "problem" in kernel}
    assert len(offered) == 7
    check.require_device()

    def force(rank: int) -> tuple[Path, list[str]]:
        """Compiles each problem's candidate of this rank, or else its last."""
        chosen = {problem: names[min(rank, len(names) - 1)] for problem, names in offered.items()}
        choices = [{"target": check.target, "problem": p, "schedule": s} for p, s in chosen.items()]
        file, library = tmp_path / f"{rank}.json", tmp_path / f"librank{rank}.so"
        file.write_text(json.dumps({"format": 1, "choices": choices}))
        options = "--target", check.target, "--tuning", file, "-j", 2
        run_ingot("compile", archive, "-o", library, *options)
        return library, list(chosen.values())

    failures = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        libraries = pool.map(force, range(max(map(len, offered.values()))))
        calls = [Call(draw(size)) for size in SIZES]
        references = list(zip(run_eager(model, calls), run_wide(model, calls), strict=True))
        for library, schedules in libraries:
            print(*schedules, flush=True)  # Names the suspects if a kernel hangs or crashes.
            loaded = ingot.load(library)
            for size, call, (eager, wide) in zip(SIZES, calls, references, strict=True):
                for name, actual in loaded(*(x.cuda() for x in call.args)).items():
                    try:
                        compare(name, actual, eager.outputs[name], wide.outputs[name])
                    except Mismatch as mismatch:
                        failures.append(f"size {size} with {schedules}: {mismatch}")
                    # The next library gets this memory, and must not find the answer in it.
                    actual.copy_(torch.full(actual.shape, torch.nan, dtype=actual.dtype))
    assert not failures, "\n".join(failures)


class Step(torch.nn.Module):
    """A trial that touched the real input, cache or position would show in the first result."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(512, 512, dtype=BF16)
        self.cache = torch.nn.Buffer(torch.zeros(3, 640, 512, dtype=BF16))
        self.position = torch.nn.Buffer(torch.zeros(1, dtype=torch.int64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.linear(x)
        self.cache.index_copy_(0, self.position, y[None])
        self.position += 1
        x *= 0.5
        return y


def test_lazy_tuning_disturbs_nothing_and_can_be_replayed(check, tmp_path, monkeypatch):
    monkeypatch.setenv("INGOT_CACHE", str(tmp_path / "cache"))
    x = torch.randn(640, 512).to(BF16)
    lazy = check(Step(), x, also=[(x,), (x,)], flags=["--kernels", "lazy"])

    model, file = ingot.load(lazy.library), tmp_path / "saved.json"
    expected = model(x.cuda())
    model.save_tuning(file)
    replayed = ingot.load(check.compile(lazy.archive, "--tuning", str(file)).library)
    assert torch.equal(replayed(x.cuda()), expected)

    (choice,) = json.loads(run_ingot("tune", lazy.archive).stdout)["choices"]
    assert choice["gpu"] == torch.cuda.get_device_name()


def test_a_library_for_several_gpus(check, tmp_path):
    model, x = torch.nn.Linear(256, 256, dtype=BF16), torch.randn(300, 256).to(BF16)
    archive, library = check.export(model, x), tmp_path / "libseveral.so"
    run_ingot("compile", archive, "-o", library, "--target", f"sm_80,{check.target},sm_120")
    check.compare(Compiled(archive, library, check.target, ()), model, [Call((x,))])

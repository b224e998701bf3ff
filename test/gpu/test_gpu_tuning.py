"""Every candidate schedule at awkward sizes, and tuning on a real GPU."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import ingot
from harness import Call, Compiled, run_ingot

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


def test_every_candidate(check, tmp_path):
    model, size = Problems(), Dim("size", min=1, max=4096)
    dynamic = [{0: size}] * 3 + [{2: size}] * 3 + [None] * 3
    archive = check.export(model, *draw(300), dynamic_shapes=dynamic)
    kernels = check.compile(archive, "--kernels", "lazy").inspect()["kernels"]
    offered = {kernel["problem"]: kernel["schedules"] for kernel in kernels if "problem" in kernel}
    assert len(offered) == 7
    check.require_device()

    def force(rank: int) -> tuple[Compiled, list[dict[str, str]]]:
        choices = [
            {"target": check.target, "problem": problem, "schedule": schedules[rank]}
            for problem, schedules in offered.items()
            if rank < len(schedules)
        ]
        file, library = tmp_path / f"{rank}.json", tmp_path / f"librank{rank}.so"
        file.write_text(json.dumps({"format": 1, "choices": choices}))
        run_ingot("compile", archive, "-o", library, "--target", check.target, "--tuning", file)
        return Compiled(archive, library, check.target, ()), choices

    calls, failures = [Call(draw(size)) for size in SIZES], []
    with ThreadPoolExecutor() as pool:
        for compiled, choices in pool.map(force, range(max(map(len, offered.values())))):
            try:
                check.compare(compiled, model, calls)
            except pytest.fail.Exception as failure:
                failures.append(f"with {[choice['schedule'] for choice in choices]}:\n{failure}")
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

"""Tuning on a real GPU."""

import json

import torch

import ingot
from harness import Call, Compiled, run_ingot
from test_bench import bench as bench

BF16 = torch.bfloat16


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


def test_the_benchmark_checks_a_tuned_library(bench):
    (row,) = bench("gemm", "16384x3072x3072", "--tune")["cases"]
    assert row["right"]
    assert row["tuning_ms"].keys() == {"untuned", "tuned"}


def test_a_library_for_several_gpus(check, tmp_path):
    model, x = torch.nn.Linear(256, 256, dtype=BF16), torch.randn(300, 256).to(BF16)
    archive, library = check.export(model, x), tmp_path / "libseveral.so"
    run_ingot("compile", archive, "-o", library, "--target", f"sm_80,{check.target},sm_120")
    check.compare(Compiled(archive, library, check.target, ()), model, [Call((x,))])

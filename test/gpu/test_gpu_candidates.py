"""Forces every schedule of every kind of problem, at awkward sizes."""

import json
import os
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import ingot
from bench.accuracy import Mismatch, compare, poisoned_allocations
from harness import run_ingot

# One, primes, and each tile size less and plus one.
SIZES = 1, 7, 15, 17, 31, 33, 47, 49, 63, 65, 95, 97, 127, 129, 159, 161, 191, 193, 223, 225, 255
SIZES += 257, 521
M, N, K = (Dim(name, min=1, max=32768) for name in "mnk")


def half(*shape: int) -> torch.Tensor:
    return torch.randn(shape).bfloat16()


def single(*shape: int) -> torch.Tensor:
    return torch.randn(shape)


def linear_in_tf32(*operands: torch.Tensor) -> torch.Tensor:
    """cuBLAS ignores the request for small products, so this rounds the operands itself."""
    return F.linear(*(((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(x.dtype) for x in operands))


def product(make, m: int, n: int, k: int):
    return make(m, k), make(n, k)


def crossed(make, unit: int = 8, least: int = 2):
    """Each size on each axis, and then more tiles than a GPU has processors, several times over."""
    turned = SIZES[7:] + SIZES[:7]
    sizes = [(300, 200, least + 9), *zip(SIZES, turned, reversed(SIZES), strict=True)]
    sizes.append((3203, 3089, 9))
    return [product(make, m, n, unit * max(k, least)) for m, n, k in sizes]


def gate(x, w, residual):
    halves = F.linear(x, w).unflatten(1, (-1, 2, 32))
    return (F.silu(halves[:, :, 0]) * halves[:, :, 1]).flatten(1) + residual


def pictures(channels: int, filter: torch.Tensor):
    shapes = (2, 20, 30), (1, 1, 1), (1, 7, 9), (1, 5, 13), (1, 1, 127), (3, 1, 43), (37, 41, 43)
    return [(half(b, channels, h, w), filter) for b, h, w in shapes]


def experts():
    sizes = [(100, 50, 0, 70, 1), (1, 0, 0, 0, 0), (63, 65, 127, 129, 7), (191, 193, 255, 257, 0)]
    sizes.append((9001, 0, 7919, 1, 3001))
    weights = half(5, 264, 136)
    return [(half(sum(rows), 136), weights, torch.tensor(rows).cumsum(0).int()) for rows in sizes]


def grouped(x, weights, ends):
    if x.dtype == torch.bfloat16:
        return torch._grouped_mm(x, weights.mT, ends)
    parts = x.tensor_split(ends[:-1].tolist())
    return torch.cat([F.linear(*pair) for pair in zip(parts, weights, strict=True)])


def heads(size: int, queries: int | None = None):
    return [
        (half(2, 4, queries or keys, size), half(2, 2, keys, size), half(2, 2, keys, size))
        for keys in (300, *SIZES)
    ]


@dataclass
class Problem:
    function: Callable[..., torch.Tensor]
    calls: Callable[[], list[tuple[torch.Tensor, ...]]]
    dynamic: Any = None
    flags: tuple[str, ...] = ()
    # The schedules that must be among its candidates.
    expected: str = ""


ROWS, PICTURES = {0: M}, ({0: M, 2: N, 3: K}, None)
DEEP = Dim("deep", min=65, max=1024)
attention = partial(F.scaled_dot_product_attention, enable_gqa=True)
PROBLEMS = {
    "any_size": Problem(
        F.linear,
        lambda: crossed(half),
        ({0: M, 1: 8 * K}, {0: N, 1: 8 * K}),
        expected="wgmma_128x256_cluster2x1 wgmma_128x128_pingpong wgmma_64x16 mma_128x128",
    ),
    "deep": Problem(
        F.linear,
        lambda: crossed(half, least=65),
        ({0: M, 1: 8 * DEEP}, {0: N, 1: 8 * DEEP}),
        expected="wgmma_64x32_split4",
    ),
    "transposed": Problem(
        lambda a, b: a.T @ b,
        lambda: [(half(k, 264), half(k, 3080)) for k in (300, *SIZES)],
        (ROWS, ROWS),
    ),
    "one_wave": Problem(F.linear, lambda: [product(half, 257, 520, 1032)]),
    "gate": Problem(
        gate,
        lambda: [(*product(half, m, 576, 136), half(m, 288)) for m in (300, *SIZES, 8191)],
        (ROWS, None, ROWS),
    ),
    "few_rows": Problem(
        F.linear,
        lambda: [product(half, m, 257, 1032) for m in (5, 1, 7, 9, 16)],
        ({0: Dim("few", min=1, max=16)}, None),
        expected="gemv_8_warps8",
    ),
    "float32": Problem(
        F.linear,
        lambda: crossed(single, unit=1, least=1),
        ({0: M, 1: K}, {0: N, 1: K}),
        expected="fma_128x128",
    ),
    "tf32": Problem(
        F.linear,
        lambda: crossed(single, unit=4),
        ({0: M, 1: 4 * K}, {0: N, 1: 4 * K}),
        ("--precision", "tf32"),
        expected="wgmma_128x128 mma_64x64",
    ),
    "convolution": Problem(
        partial(F.conv2d, padding=1), lambda: pictures(32, half(136, 32, 3, 3)), PICTURES
    ),
    "grouped_convolution": Problem(
        partial(F.conv2d, padding=1, groups=2),
        lambda: pictures(32, half(384, 16, 3, 3)),
        PICTURES,
        expected="wgmma_128x16 wgmma_128x192 mma_64x64",
    ),
    "experts": Problem(grouped, experts, (ROWS, None, None)),
    "attention_64": Problem(partial(attention, is_causal=True), lambda: heads(64), [{2: M}] * 3),
    "attention_128": Problem(attention, lambda: heads(128), [{2: M}] * 3),
    "decode": Problem(attention, lambda: heads(64, queries=1), [None, {2: M}, {2: M}]),
}


@pytest.fixture
def one_thread():
    """PyTorch's threads spin as they wait, which is very slow beside a dozen compilers."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("name", PROBLEMS)
def test_every_candidate(check, tmp_path, name):
    problem = PROBLEMS[name]
    calls = problem.calls()
    dynamic = problem.dynamic and [tuple(problem.dynamic)]
    archive = check.export(lambda *xs: problem.function(*xs), *calls[0], dynamic_shapes=dynamic)
    kernels = check.compile(archive, *problem.flags).inspect()["kernels"]
    (key,) = {kernel["problem"] for kernel in kernels if "problem" in kernel}

    def force(schedule: str, status: int = 0):
        file, library = tmp_path / f"{schedule}.json", tmp_path / f"lib{schedule}.so"
        choice = {"target": check.target, "problem": key, "schedule": schedule}
        file.write_text(json.dumps({"format": 1, "choices": [choice]}))
        options = "--target", check.target, "--tuning", file, *problem.flags
        return library, run_ingot("compile", archive, "-o", library, *options, status=status)

    schedules = re.search("candidates are (.*)", force("unknown", 2)[1].stderr)[1].split(", ")
    assert check.target != "sm_90a" or set(problem.expected.split()) <= set(schedules)
    check.require_device()

    failures = []
    with ThreadPoolExecutor(max(os.cpu_count() // 4, 1)) as pool:
        libraries = pool.map(force, schedules)
        calls = [[x.cuda() for x in call] for call in calls]
        widened = [[x.double() if x.is_floating_point() else x for x in call] for call in calls]
        yardstick = linear_in_tf32 if "tf32" in problem.flags else problem.function
        eager = [yardstick(*call) for call in calls]
        wide = [problem.function(*call) for call in widened]
        accepted = eager
        for schedule, (library, _) in zip(schedules, libraries, strict=True):
            print(schedule, flush=True)  # Names the suspect if a kernel hangs or crashes.
            loaded = ingot.load(library)
            with poisoned_allocations():
                results = [loaded(*call) for call in calls]
            # Many schedules give the same bits, which is much quicker to see.
            if torch.stack([(a == b).all() for a, b in zip(results, accepted, strict=True)]).all():
                continue
            try:
                for call, *outcomes in zip(calls, results, eager, wide, strict=True):
                    compare(f"{schedule} on {[list(x.shape) for x in call]}", *outcomes)
                accepted = results
            except Mismatch as mismatch:
                failures.append(str(mismatch))
    assert not failures, "\n".join(failures)

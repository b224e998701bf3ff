"""The tiny forms of the benchmark suite's models."""

import pytest
import torch

from bench import workloads
from bench.modes import SUITE, WORKLOADS

# Eager has no grouped product in float64, so the float32 mixture of experts lacks a reference.
CASES = [(name, dtype) for name in SUITE for dtype in ("float32", "bfloat16")]
CASES.remove(("moe_prefill", "float32"))


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_tiny_workload(check, name, dtype):
    case = workloads.build(name, tiny=True, dtype=getattr(torch, dtype))
    calls = [case.draw() for _ in range(3)]
    if name == "llama_decode":
        # Each step then reads what the one before it wrote to the cache.
        calls = [(token, position + step) for step, (token, position) in enumerate(calls)]
    check(case.module, *calls[0], strict=case.strict, also=calls[1:])


def test_every_listed_workload_is_defined():
    assert set(WORKLOADS) <= set(dir(workloads))

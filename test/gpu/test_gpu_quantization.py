"""Quantized products on a GPU. Most tests are those of test/e2e, with this folder's target."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.export import Dim

from bench.quantization import dequantized
from harness import Call, Checker, Compiled, run_ingot
from test_quantization import (
    BF16,
    F16,
    F32,
    Gate,
    test_a_weight_that_is_not_finite_spoils_only_its_row,
    test_every_use_of_a_weight_sees_exactly_the_formulas_values,
    test_grouped_experts,
    test_products_of_any_size,
    test_rows_may_be_dynamic,
)
from test_quantized_operators import (
    test_an_archive_may_hold_float8_weights,
    test_float8_conversions_are_exact,
    test_int8_weights_stay_int8,
    test_integer_products_with_a_weight_are_exact,
    test_scaled_products_by_rows,
)

__all__ = [
    "test_a_weight_that_is_not_finite_spoils_only_its_row",
    "test_an_archive_may_hold_float8_weights",
    "test_every_use_of_a_weight_sees_exactly_the_formulas_values",
    "test_float8_conversions_are_exact",
    "test_grouped_experts",
    "test_int8_weights_stay_int8",
    "test_integer_products_with_a_weight_are_exact",
    "test_products_of_any_size",
    "test_rows_may_be_dynamic",
    "test_scaled_products_by_rows",
]


@pytest.mark.parametrize(
    ("gpu", "dtype", "encoding", "rows"),
    [
        ("sm_90a", BF16, "int4", (7, 2)),
        ("sm_90a", F16, "int8", (40, 3)),
        ("sm_90a", BF16, "fp8", (300, 129, 2)),
        ("sm_90a", F32, "int4", (40, 3)),
        # The main loop of sm_80, in a form that an H100 can run.
        ("sm_90", BF16, "int4", (300, 129, 2)),
    ],
    ids=str,
)
def test_every_candidate(tmp_path, target, gpu, dtype, encoding, rows):
    if target != "sm_90a" and gpu != "sm_90":
        pytest.skip("these are the schedules of sm_90a")
    check, module = (
        Checker(gpu if target == "sm_90a" else target, tmp_path),
        Gate(dtype, 1096, 2112),
    )
    calls = [Call((torch.randn(m, 1096).to(dtype),)) for m in rows]
    archive = check.export(module, *calls[0].args, dynamic_shapes=({0: Dim("m", max=rows[0])},))
    kernels = check.compile(archive, "--quantize", encoding).inspect()["kernels"]
    problems = [kernel["problem"] for kernel in kernels if "problem" in kernel]

    def force(name: str, schedules: dict[str, str], status: int = 0):
        file, library = tmp_path / f"{name}.json", tmp_path / f"lib{name}.so"
        choices = [
            {"target": check.target, "problem": problem, "schedule": schedule}
            for problem, schedule in schedules.items()
        ]
        file.write_text(json.dumps({"format": 1, "choices": choices}))
        options = "--target", check.target, "--tuning", file, "--quantize", encoding
        done = run_ingot("compile", archive, "-o", library, *options, status=status)
        return done.stderr if status else Compiled(archive, library, check.target, ())

    lists = {
        problem: re.search("candidates are (.*)", force("x", {problem: "x"}, 2))[1].split(", ")
        for problem in problems
    }
    assert len(lists) == 2
    assert all(len(schedules) > 1 for schedules in lists.values())
    check.require_device()

    turns = [
        {problem: schedules[turn % len(schedules)] for problem, schedules in lists.items()}
        for turn in range(max(map(len, lists.values())))
    ]
    with ThreadPoolExecutor(4) as pool:
        libraries = list(pool.map(force, map("turn{}".format, range(len(turns))), turns))
    reference = dequantized(module, encoding)
    for schedules, compiled in zip(turns, libraries, strict=True):
        print(*schedules.values(), flush=True)  # Names the suspects if a kernel fails.
        check.compare(compiled, reference, calls)

"""Compares random programs with eager. A failure is shrunk, and printed as Python.

INGOT_SEEDS=0:10000 tools/dev test test/e2e/test_generated.py -n auto --target cpu
"""

import os
import re

import pytest

from generator.moves import generate
from generator.search import Search

PROGRAMS_PER_MODULE = 20
SEEDS = range(*map(int, os.environ.get("INGOT_SEEDS", "0:60").split(":")))
BATCHES = [SEEDS[i : i + PROGRAMS_PER_MODULE] for i in range(0, len(SEEDS), PROGRAMS_PER_MODULE)]


@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"{seeds.start}:{seeds.stop}")
def test_programs_match_eager(target, seeds, record_property):
    search = Search(target)
    failures = [search.shrink(f) for f in search.failures([generate(seed) for seed in seeds])]
    if failures:
        pytest.fail("\n\n".join(map(str, failures)), pytrace=False)
    record_property("skipped", [program.seed for program in search.skipped])
    assert len(search.skipped) <= max(1, len(seeds) // 4), "PyTorch exports too few programs"
    if not search.can_run:
        pytest.skip(f"compiled for {target}, but there is no GPU to run it on")


PLANTED = {
    "a write through a view is lost": (r"(v\d+)\.copy_\(", r"\1.clone().copy_("),
    "a reshape takes elements in the wrong order": (r"\.flatten\(0, 1\)", ".transpose(0, 1)\\g<0>"),
    "padding has the wrong value": (r"value=1", "value=0"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_found_and_shrunk(bug):
    pattern, replacement = PLANTED[bug]
    search = Search("cpu", rewrite=lambda text: re.sub(pattern, replacement, text))
    programs = (generate(seed) for seed in range(5000))
    affected = (p for p in programs if len(p.steps) <= 6 and re.search(pattern, p.text()))
    failure = search.shrink(next(f for program in affected for f in search.failures([program])))
    assert failure.kind == "differs"
    assert len(failure.program.steps) <= 2, failure

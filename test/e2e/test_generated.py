"""Compares random programs with eager. A failure is shrunk, and printed as Python."""

import os

import pytest

from bench.toolchain import compiler_path
from generator.batches import batches_of, try_batch
from generator.moves import generate
from generator.search import Search


@pytest.mark.parametrize(
    "seeds",
    batches_of(os.environ.get("INGOT_SEEDS", "0:100")),
    ids=lambda seeds: f"{seeds.start}:{seeds.stop}",
)
def test_programs_match_eager(target, seeds):
    outcome = try_batch(target, seeds)
    if outcome.failures:
        pytest.fail("".join(outcome.failures), pytrace=False)
    assert outcome.skipped <= max(1, len(seeds) // 4), "PyTorch exports too few programs"
    if not outcome.ran:
        pytest.skip(f"compiled for {target}, but there is no GPU to run it on")


@pytest.mark.parametrize("bug", ["stale-view", "lost-tail", "unsigned-cast"])
def test_a_bug_planted_in_the_compiler_is_found_and_shrunk(bug, monkeypatch):
    """test/planted builds a compiler with these bugs. The search knows nothing about them."""
    planted = compiler_path().with_name("ingot-planted")
    if not planted.exists():
        pytest.skip("ingot-planted is not built")
    monkeypatch.setenv("INGOT_PLANTED_BUG", bug)
    search = Search("cpu", compiler=planted)
    batches = ([generate(seed) for seed in seeds] for seeds in batches_of("0:1000"))
    failure = search.shrink(next(f for batch in batches for f in search.failures(batch)))
    print(failure)
    assert failure.kind == "differs"
    assert len(failure.program.steps) <= 4

    monkeypatch.delenv("INGOT_PLANTED_BUG")
    assert not list(search.failures([failure.program]))

"""Divides seeds into batches, each of which is one export and takes its turn at the routes."""

from dataclasses import dataclass

from generator.moves import generate
from generator.search import Route, Search

PROGRAMS_PER_BATCH = 20
ORDERED, EAGER = ("--no-functionalize",), ("--numerics", "eager")
TURNS: list[list[Route]] = [
    [()],
    [ORDERED],
    [EAGER, (*EAGER, *ORDERED, "--no-fuse")],
    [()],
    [(*ORDERED, "--dce", "--cse")],
    [()],
    [("--no-fuse",)],
    [()],
    [ORDERED],
    [()],
]


@dataclass(frozen=True)
class Outcome:
    seeds: range
    # Each is shrunk, and printed as Python.
    failures: list[str]
    skipped: int
    ran: bool

    def counts(self) -> dict[str, int]:
        rest = len(self.seeds) - len(self.failures) - self.skipped
        counts = {"equal" if self.ran else "compiled": rest, "failed": len(self.failures)}
        return {what: n for what, n in (counts | {"skipped": self.skipped}).items() if n}


def batches_of(text: str) -> list[range]:
    seeds = range(*map(int, text.split(":")))
    return [seeds[i : i + PROGRAMS_PER_BATCH] for i in range(0, len(seeds), PROGRAMS_PER_BATCH)]


def try_batch(target: str, seeds: range) -> Outcome:
    search = Search(target, TURNS[seeds.start // PROGRAMS_PER_BATCH % len(TURNS)])
    failures = [search.shrink(f) for f in search.failures([generate(seed) for seed in seeds])]
    return Outcome(seeds, [f"\n{f}\n" for f in failures], len(search.skipped), search.can_run)

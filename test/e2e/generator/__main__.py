"""A long run on many cores: `python -m generator 0:10000`, with test/e2e on the path."""

import argparse
import gc
import logging
import multiprocessing
import os
import sys
import time
from collections import Counter

import torch
import torch.export._trace

from generator.batches import Outcome, batches_of, try_batch


def _work(job: tuple[str, range, float]) -> Outcome | None:
    target, seeds, deadline = job
    return try_batch(target, seeds) if time.time() < deadline else None


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares generated programs with eager.")
    parser.add_argument("seeds", help="FIRST:END")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=1e9, help="start no batch after this")
    options = parser.parse_args()

    torch.set_num_threads(1)
    logging.disable(logging.ERROR)
    # Export makes many objects, and PyTorch's own would be scanned again and again.
    gc.freeze()
    gc.set_threshold(200_000)
    deadline = time.time() + options.seconds
    jobs = [(options.target, seeds, deadline) for seeds in batches_of(options.seeds)]
    totals: Counter[str] = Counter()
    with multiprocessing.get_context("fork").Pool(options.processes) as pool:
        for outcome in filter(None, pool.imap_unordered(_work, jobs)):
            counts = outcome.counts()
            totals.update(counts)
            print(
                f"{outcome.seeds.start}:{outcome.seeds.stop}", counts, *outcome.failures, flush=True
            )
    print("in all", dict(totals))
    return 1 if totals["failed"] or 4 * totals["skipped"] > totals.total() else 0


if __name__ == "__main__":
    sys.exit(main())

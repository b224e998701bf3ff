"""Turns the rows that `measure` yields into text."""

import statistics
from collections.abc import Iterator
from typing import Any

from bench.modes import THROUGHPUT

Row = dict[str, Any]

_MESSAGE_LIMIT = 600


def passed(row: Row) -> bool:
    return "error" not in row and row.get("right", False)


def geomean_speedup(rows: list[Row]) -> float | None:
    """Over the cases that are right: a wrong answer has no speed."""
    speedups = [row["speedup"] for row in rows if row.get("right") and "speedup" in row]
    return statistics.geometric_mean(speedups) if speedups else None


def _time(ms: float) -> str:
    return f"{ms * 1e3:.1f} us" if ms < 0.2 else f"{ms:.3f} ms"


def headline(row: Row) -> str:
    verdict = "FAILED" if "error" in row else "right" if row.get("right") else "WRONG"
    parts = [f"{row['name']:<24}{verdict:<6}"]
    if ms := row.get("ms"):
        parts.append(f"ingot {_time(ms['ingot']):>10}")
        if best := row.get("best_peer"):
            parts.append(f"{best:>16} {_time(ms[best]):>10}  {row['speedup']:.2f}x")
        if row.get("flops"):
            parts.append(f"{row['flops'] / ms['ingot'] / 1e9:4.0f} TFLOP/s")
    if "kernels" in row:
        parts.append(f"{row['kernels']} kernels, compiled in {row['compile_s']:.1f} s")
    if "compile_alone_s" in row:
        parts.append(f"({row['compile_alone_s']:.1f} s alone)")
    if peak := row.get("live_peak_bytes"):
        parts.append(f"workspace {row['workspace_bytes'] / peak:.2f}x live")
    if peaks := row.get("peak_bytes"):
        parts.append("peak MB: " + ", ".join(f"{who} {n / 1e6:.0f}" for who, n in peaks.items()))
    if "static" in row.get("ms", {}):
        parts.append(f"takes {row['ms']['ingot'] / row['ms']['static']:.2f}x static's time")
    if sass := row.get("sass"):
        parts.append(" ".join(name if count else f"no-{name}" for name, count in sass.items()))
    # Nobody should quote a ratio without knowing that a peer is missing from it.
    parts += [f"WITHOUT {peer}" for peer, facts in row.get("peers", {}).items() if "error" in facts]
    return "  ".join(parts)


def details(row: Row, kernel_limit: int) -> Iterator[str]:
    if "error" in row:
        yield f"in {row.get('stage', 'start-up')}: {row['error'][:_MESSAGE_LIMIT]}"
    if "mismatch" in row:
        yield row["mismatch"]
    for peer, facts in row.get("peers", {}).items():
        if problem := facts.get("error") or facts.get("mismatch"):
            yield f"peer {peer}: {problem[:_MESSAGE_LIMIT]}"
    if times := row.get("from_c"):
        yield (
            f"from C: {_time(times['median_ms'])} a call, of which {_time(times['host_ms'])} "
            f"on the host; loaded in {times['load_ms']:.0f} ms"
        )
    if ms := row.get("tuning_ms"):
        ratio = ms["untuned"] / ms["tuned"]
        yield f"tuned {_time(ms['tuned'])}; untuned {_time(ms['untuned'])}, {ratio:.3f}x as long"
    if profile := row.get("profile"):
        total = sum(kernel["us"] for kernel in profile)
        launches = sum(kernel["launches"] for kernel in profile)
        yield f"{total:9.1f} us in {launches:g} launches"
        for kernel in profile[:kernel_limit]:
            share = f"{kernel['us']:9.1f} us {kernel['us'] / total:4.0%}"
            each = f"{kernel['launches']:4g} x {kernel['us'] / kernel['launches']:7.1f}"
            yield f"{share} {each}  {kernel['name'][:60]}"


def summary(rows: list[Row]) -> Iterator[str]:
    yield from map(headline, rows)
    line = f"{sum(map(passed, rows))} of {len(rows)} right"
    if speedup := geomean_speedup(rows):
        line += f"; geometric mean of their speed over the best peer's: {speedup:.3f}x"
    yield line
    throughput = [row for row in rows if row["name"] in THROUGHPUT and passed(row)]
    if len(throughput) == len(THROUGHPUT) and (speedup := geomean_speedup(throughput)):
        yield f"over {', '.join(THROUGHPUT)}: {speedup:.3f}x"

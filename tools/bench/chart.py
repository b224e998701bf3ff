"""Draws a suite's results as SVG: python tools/bench/chart.py suite.json > chart.svg."""

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Row = dict[str, Any]

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 150, 150, 58, 30
ROW, BAR = 26, 16
INK, FAINT, RULE, FILL = "#1f2328", "#59636e", "#d8dee4", "#b8621b"


def against_a_peer(row: Row) -> bool:
    """A wrong answer has no speed, and ingot's own other libraries are no peers."""
    return bool(row.get("right")) and row.get("best_peer") not in (None, "static", "unquantized")


def text(x: float, y: float, words: str, anchor: str = "start", color: str = INK) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{color}">{escape(words)}</text>'


def draw(rows: list[Row], machine: str) -> Iterator[str]:
    most = max(2, math.ceil(max(row["speedup"] for row in rows)))
    unit, floor = (WIDTH - LEFT - RIGHT) / most, TOP + ROW * len(rows)
    title = f"Speed relative to the best peer, on {machine}"
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {floor + BOTTOM}" '
        f'width="{WIDTH}" role="img" font-family="sans-serif" font-size="13">'
    )
    yield f"<title>{escape(title)}</title>"
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield f'<g font-size="15" font-weight="bold">{text(16, 24, title)}</g>'
    yield text(LEFT + unit, TOP - 8, "the best peer", "middle", FAINT)
    yield text(WIDTH - 16, TOP - 8, "ms: peer, ingot", "end", FAINT)
    for tick in range(most + 1):
        yield f'<path d="M{LEFT + tick * unit:.1f} {TOP}V{floor}" stroke="{RULE}"/>'
        yield text(LEFT + tick * unit, floor + 18, f"{tick}x", "middle", FAINT)
    for index, row in enumerate(rows):
        top, length = TOP + ROW * index + (ROW - BAR) / 2, row["speedup"] * unit
        line, ms = top + BAR - 3, row["ms"]
        yield text(LEFT - 10, line, row["name"], "end")
        yield f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{BAR}" fill="{FILL}"/>'
        yield text(LEFT + length + 6, line, f"{row['speedup']:.2f}x")
        yield text(WIDTH - 66, line, f"{ms[row['best_peer']]:#.3g}", "end", FAINT)
        yield text(WIDTH - 16, line, f"{ms['ingot']:#.3g}", "end")
    yield f'<path d="M{LEFT + unit:.1f} {TOP}V{floor}" stroke="{INK}" stroke-dasharray="3 3"/>'
    yield "</svg>"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    results = json.loads(Path(sys.argv[1]).read_text())
    rows = list(filter(against_a_peer, results["cases"]))
    if not rows:
        sys.exit("no case is right and has a peer")
    machine = results["machine"]
    print(*draw(rows, machine.get("gpu", machine["cpu"])), sep="\n")


if __name__ == "__main__":
    main()

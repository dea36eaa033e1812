"""Draws docs/performance.svg from the lines that `bench.py wide ctr hot` prints, read from standard input."""

import re
import sys
from pathlib import Path

_PART = {
    "wide": "wide.sql, nested logs",
    "ctr": "ctr.sql, flat logs",
    "hot": "hot_key.sql, half of all rows on one key",
}
_ENGINES = ("shardjoin", "Flink streaming", "Flink batch", "DuckDB")


def main() -> None:
    rows: list[tuple[str, float | None]] = []
    for part, lines in re.findall(r"(?m)^(\w+)\n((?: .*\n)+)", sys.stdin.read()):
        if part in _PART:
            firsts = {engine: re.search(rf"(?m)^  {engine}[^:\n]*: ([\d.]+) s", lines) for engine in _ENGINES}
            rows += [(_PART[part], None), *((engine, float(found[1])) for engine, found in firsts.items() if found)]
    scale = 460 / max(seconds or 0 for _, seconds in rows)
    shapes = []
    for number, (label, seconds) in enumerate(rows):
        y = 26 + 26 * number
        if seconds is None:
            shapes.append(f'<text x="12" y="{y}" font-weight="bold">{label}</text>')
        else:
            colour, width = "#3b5bdb" if label == "shardjoin" else "#adb5bd", round(seconds * scale)
            shapes += [
                f'<text x="140" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="150" y="{y - 14}" width="{width}" height="18" fill="{colour}"/>',
                f'<text x="{158 + width}" y="{y}">{seconds} s</text>',
            ]
    size = f'width="690" height="{26 * len(rows) + 16}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#212529">'
    lines = [svg, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"]
    (Path(__file__).resolve().parent.parent / "docs/performance.svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()

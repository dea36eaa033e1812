"""The parts of a report, which the terminal and the HTML page each draw in their own way."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..terminal import harmless

_WIDTH = 110
_BAR_WIDTH = 40


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 1


@dataclass(frozen=True)
class Code:
    text: str
    label: str


@dataclass(frozen=True)
class Row:
    """`bar` is a length from 0 to 1. A `faint` bar lies outside what the script now takes."""

    cells: tuple[str, ...]
    remark: str = ""
    bar: float | None = None
    faint: bool = False


@dataclass(frozen=True)
class ReportTable:
    header: tuple[str, ...]
    rows: Sequence[Row]


@dataclass(frozen=True)
class Curve:
    """A value at each label, with `marks` that say which are present and recommended. Only a page draws it."""

    title: str
    labels: Sequence[str]
    values: Sequence[float]
    spelled: Sequence[str]
    marks: Mapping[str, int]


Part = Heading | Code | ReportTable | tuple[Curve, ...] | str


def as_text(parts: Sequence[Part]) -> str:
    return harmless("\n\n".join("\n".join(lines) for part in parts if (lines := list(_lines(part)))))


def _lines(part: Part) -> Iterator[str]:
    match part:
        case Heading(text, level):
            yield from (text, "=-"[level - 1] * min(len(text), _WIDTH))
        case Code(text):
            yield textwrap.indent(text, "    ")
        case ReportTable(header, rows):
            widths = [max(map(len, column)) for column in zip(header, *(row.cells for row in rows), strict=True)]
            for row in (Row(header), *rows):
                cells = [cell.rjust(width) for cell, width in zip(row.cells, widths, strict=True)]
                if row.bar is not None:
                    cells.append(("█░"[row.faint] * max(round(row.bar * _BAR_WIDTH), row.bar > 0)).ljust(_BAR_WIDTH))
                yield "  ".join(["", *cells, row.remark]).rstrip()
        case str():
            yield from textwrap.wrap(part, _WIDTH, break_on_hyphens=False, break_long_words=False)

"""A report as one HTML file. It has no script, loads nothing, and escapes every text."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from ..terminal import harmless
from .blocks import Code, Curve, Heading, Part, ReportTable, Row

_HEIGHT, _TOP, _FLOOR = 220, 62, 190  # of a curve, in pixels; its width is that of the page
_SIDE, _EDGE = 4, 15  # percent: the margin, and how near a side a text cannot be centred
_NARROW, _WIDE, _CHARACTER = (
    290,
    480,
    7.6,
)  # pixels: the least widths of a curve on a phone and elsewhere, and of a digit
_FEW_COLUMNS = 3  # these fit a phone side by side


def as_page(title: str, parts: Sequence[Part]) -> str:
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
        f"<title>{_text(title)}</title><style>{Path(__file__).with_suffix('.css').read_text('utf-8')}</style>"
    )
    body = "\n".join([f"<h1>{_text(title)}</h1>", *map(_element, parts)])
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body><main>\n{body}\n</main></body></html>\n'


def _text(text: str) -> str:
    return escape(harmless(text))


def _element(part: Part) -> str:
    match part:
        case Heading(text, level):
            return f"<h{level + 1}>{_text(text)}</h{level + 1}>"
        case Code(text, label):  # a field takes the keyboard's focus, and "select all" then means its text
            rows = text.count("\n") + 2
            return f'<textarea readonly rows="{rows}" aria-label="{_text(label)}">{_text(text)}</textarea>'
        case ReportTable():
            return _table(part)
        case str():
            return f"<p>{_text(part)}</p>"
    return f'<div class="curves">{"".join(map(_figure, part))}</div>'


def _table(table: ReportTable) -> str:
    kinds = ["few" if len(table.header) <= _FEW_COLUMNS else "many"]
    kinds += ["bars"] * any(row.bar is not None for row in table.rows)
    names = "".join(f'<th scope="col">{_text(name)}</th>' for name in table.header)
    rows = "".join(_row(table.header, row) for row in table.rows)
    return f'<table class="{" ".join(kinds)}"><thead><tr>{names}</tr></thead><tbody>{rows}</tbody></table>'


def _row(header: Sequence[str], row: Row) -> str:
    pairs = zip(header, row.cells, strict=True)
    cells = "".join(f'<td data-label="{_text(name)}">{_text(cell)}</td>' for name, cell in pairs)
    if row.bar is not None:
        kind, width = "faint" if row.faint else "main", max(row.bar, 0.003 * (row.bar > 0))
        bar = f'<rect class="{kind}" width="{width:.1%}" height="100%" rx="2"/>'
        cells += f'<td class="bar"><svg aria-hidden="true">{bar}</svg></td>'
    return f'<tr>{cells}<td class="remark">{_text(row.remark)}</td></tr>'


def _figure(curve: Curve) -> str:
    """Places across are in percent, so that the text keeps its size at any width."""
    highest, last = max(curve.values) or 1, len(curve.values) - 1
    xs = [_SIDE + (100 - 2 * _SIDE) * at / last if last else 50 for at in range(last + 1)]
    ys = [round(_FLOOR - value / highest * (_FLOOR - _TOP)) for value in curve.values]
    narrow, wide = (_labelled(curve, xs, width) for width in (_NARROW, _WIDE))
    shapes = []
    for line, (name, at) in enumerate(curve.marks.items()):
        x, y = f"{xs[at]:.2f}%", 12 + 15 * line
        words = f'<text x="{x}" y="{y}" {_anchor(xs[at], 25)}>{name}: {_text(curve.labels[at])}</text>'
        rule = (
            f'<line x1="{x}" x2="{x}" y1="{ys[at]}" y2="{_FLOOR}"/><circle cx="{x}" cy="{ys[at]}" r="{6 + 3 * line}"/>'
        )
        shapes.append(f'<g class="{name}">{rule}{words}</g>')
    for at, (label, spelled) in enumerate(zip(curve.labels, curve.spelled, strict=True)):
        x, kinds = f"{xs[at]:.2f}%", " ".join(["label", *["narrow"] * (at in narrow), *["wide"] * (at in wide)])
        places = (ys[at] - 14, spelled), (_FLOOR + 22, label)
        texts = "".join(f'<text x="{x}" y="{y}" {_anchor(xs[at])}>{_text(text)}</text>' for y, text in places)
        hint = f"<title>{_text(label)}: {_text(spelled)}</title>"
        shapes.append(f'<circle cx="{x}" cy="{ys[at]}" r="3.5">{hint}</circle><g class="{kinds}">{texts}</g>')
    points = " ".join(f"{x:.2f},{y}" for x, y in zip(xs, ys, strict=True))
    axis = f'<line class="axis" x2="100%" y1="{_FLOOR}" y2="{_FLOOR}"/>'
    path = f'<svg viewBox="0 0 100 {_HEIGHT}" preserveAspectRatio="none"><polyline points="{points}"/></svg>'
    marked = (f"{curve.spelled[at]} at the {name} bound of {curve.labels[at]}" for name, at in curve.marks.items())
    described = f'role="img" aria-label="{_text(curve.title)}: {_text(", and ".join(marked))}"'
    drawing = f'<svg height="{_HEIGHT}" {described}>{axis}{path}{"".join(shapes)}</svg>'
    return f"<figure><figcaption>{_text(curve.title)}</figcaption>{drawing}</figure>"


def _anchor(x: float, edge: float = _EDGE) -> str:
    """Text near an edge runs inward."""
    return 'class="first" dx="-10"' if x < edge else 'class="last" dx="10"' if x > 100 - edge else 'class="middle"'


def _labelled(curve: Curve, xs: Sequence[float], width: int) -> set[int]:
    """The points whose texts fit beside each other at this width, the marked ones first."""
    taken: dict[int, tuple[float, float]] = {}
    for at in (*reversed(list(curve.marks.values())), 0, len(xs) - 1, *range(len(xs))):
        length, x = _CHARACTER * max(len(curve.labels[at]), len(curve.spelled[at])) + 6, xs[at] * width / 100
        start = x - 10 if xs[at] < _EDGE else x + 10 - length if xs[at] > 100 - _EDGE else x - length / 2
        if all(start >= end or start + length <= begin for begin, end in taken.values()):
            taken[at] = start, start + length
    return set(taken)

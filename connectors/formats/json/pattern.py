"""Flat JSON records that one program wrote, read by position instead of being parsed.

Such records differ only in their values. Once every byte around the values is shown to equal the first record's,
and no value holds a comma, a quote or an escape, the commas alone say where each value is.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....plan.core.arrays import Ints, as_mask, cut_at, only
from ..arrays import bytes_of, find_byte, is_utf8, matches, offsets_of, pieces_of

_BARE = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false"

_MEMBER = re.compile(rb'"([^"]*)" *: *(?:"([^",]*)"|([-+.\w]+))')
_FRAME = re.compile(rb' *\{ *"[^",]*" *: *(?:""|0)(?: *, *"[^",]*" *: *(?:""|0))* *\}[ \r]*\n')
MIN_RECORDS = 2048  # below this, parsing is as quick
_TRIAL_RECORDS = 256


@dataclass(frozen=True)
class _Pattern:
    """`gaps` are the texts before, between and after the values."""

    keys: tuple[str, ...]
    is_quoted: tuple[bool, ...]
    gaps: tuple[bytes, ...]


def read_by_pattern(records: pa.Array, names: Sequence[str]) -> list[pa.Array] | None:
    """The named fields as text, or None unless the records are alike and certainly valid."""
    pattern = _pattern_of(records[0].as_py())
    if pattern is None or any(pattern.keys.count(name) != 1 for name in names):
        return None
    return None if _read(records[:_TRIAL_RECORDS], pattern, ()) is None else _read(records, pattern, names)


def _pattern_of(record: bytes) -> _Pattern | None:
    members = list(_MEMBER.finditer(record))
    is_quoted = tuple(member[2] is not None for member in members)
    edges = [0, *(edge for member in members for edge in member.span(member.lastindex or 0)), len(record)]
    gaps = tuple(record[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    frame = b"".join(gap + (b"" if quoted else b"0") for gap, quoted in zip(gaps, is_quoted, strict=False)) + gaps[-1]
    if b"\\" in record or not _FRAME.fullmatch(frame) or any(min(member[1], default=32) < 32 for member in members):
        return None
    return _Pattern(tuple(member[1].decode(errors="replace") for member in members), is_quoted, gaps)


def _read(records: pa.Array, pattern: _Pattern, names: Sequence[str]) -> list[pa.Array] | None:
    data, count, gaps = bytes_of(records), len(records), pattern.gaps
    commas = find_byte(data, ord(","))
    if len(commas) != count * (len(gaps) - 2) or _special_bytes(data) != count * _special_bytes(b"".join(gaps)):
        return None
    lines = offsets_of(records).astype(np.int64)
    inner = [commas[at :: len(gaps) - 2] - gap.index(b",") for at, gap in enumerate(gaps[1:-1])]
    starts = [lines[:-1], *inner, lines[1:] - len(gaps[-1])]
    spans = [(start + len(gap), end) for gap, start, end in zip(gaps, starts, starts[1:], strict=False)]
    if any((start > end).any() for start, end in spans) or not is_utf8(data):
        return None
    for gap, start in zip(gaps, starts, strict=True):
        windows = np.ndarray(data.size - len(gap) + 1, f"V{len(gap)}", data, strides=(1,))
        if windows[start].tobytes() != gap * count:
            return None
    columns = {}
    for key, is_quoted, (start, end) in zip(pattern.keys, pattern.is_quoted, spans, strict=True):
        if key in names or not is_quoted:
            text = _between(data, start, end)
            columns[key] = text if is_quoted else _bare_values(text)
            if columns[key] is None:
                return None
    return [columns[name] for name in names]


def _special_bytes(data: bytes | pa.Buffer) -> int:
    """Counts the bytes that a plain string cannot hold."""
    found = ((codes == ord('"')) | (codes == ord("\\")) | (codes < 32) for codes in pieces_of(data))
    return sum(int(np.count_nonzero(special)) for special in found)


def _between(data: pa.Buffer, start: Ints, end: Ints) -> pa.Array:
    edges = np.empty(2 * len(start), np.int32)
    edges[::2], edges[1::2] = start, end
    return cut_at(data, edges).take(np.arange(0, len(edges), 2, dtype=np.int32)).view(pa.string())


def _bare_values(text: pa.Array) -> pa.Array | None:
    """None if any is not a number, a boolean or null."""
    doubtful = ~as_mask(pc.ascii_is_decimal(text)) | as_mask(pc.starts_with(text, "0"))
    if not doubtful.any():
        return text
    return (
        only(pc.not_equal(text, "null"), text) if matches(text.filter(doubtful), f"^(?:{_BARE}|null)$").all() else None
    )

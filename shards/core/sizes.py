"""The sizes of rows, so that rows which multiply can pass through in pieces of bounded bytes."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...plan.core.arrays import Ints, codes_of

BATCH_ROWS = 1 << 16
BATCH_BYTES = 32 << 20


def row_bytes(rows: pa.RecordBatch) -> Ints:
    return sum(map(_value_bytes, rows.columns), np.zeros(len(rows), np.int64))


def widest_row_bytes(rows: pa.RecordBatch) -> int:
    """No row is wider than this."""
    return sum(map(_widest_bytes, rows.columns))


def cut(counts: Ints, limit: int) -> Iterator[slice]:
    """Cuts a list into slices whose counts add up to `limit` at most, or that have one member."""
    totals = np.cumsum(counts)
    start = 0
    while start < len(counts):
        end = max(int(totals.searchsorted(totals[start] - counts[start] + limit, "right")), start + 1)
        yield slice(start, end)
        start = end


def pieces_of(sizes: Ints) -> Iterator[slice]:
    """Cuts rows of these sizes into batches."""
    return cut(np.maximum(sizes, BATCH_BYTES // BATCH_ROWS), BATCH_BYTES)


def repeats_of(counts: Ints, sizes: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Cuts the repeats of rows of these sizes into batches. Gives each repeat's row, and its number there from 0."""
    ends, total = np.cumsum(counts), int(counts.sum())
    for start in range(0, total, BATCH_ROWS):
        positions = np.arange(start, min(start + BATCH_ROWS, total))
        owners = ends.searchsorted(positions, "right")
        numbers = positions - ends[owners] + counts[owners]
        yield from ((owners[piece], numbers[piece]) for piece in pieces_of(sizes[owners]))


def _is_fixed(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind)) and not pa.types.is_null(kind)


def _widest_bytes(values: pa.Array) -> int:
    kind = values.type
    if _is_fixed(kind):
        return int(kind.bit_width // 8 + 1)
    if pa.types.is_struct(kind):
        return sum(_widest_bytes(values.field(at)) for at in range(kind.num_fields))
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        offsets = codes_of(values)[1]
        return int((offsets[1:] - offsets[:-1]).max(initial=0)) + 4
    return int(_value_bytes(values).max(initial=0))


def _value_bytes(values: pa.Array) -> Ints:
    kind = values.type
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        lengths = pc.binary_length(values)
        return np.asarray((lengths.fill_null(0) if lengths.null_count else lengths).to_numpy() + 4)
    if pa.types.is_struct(kind):
        return sum(map(_value_bytes, values.flatten()), np.zeros(len(values), np.int64))
    if (pa.types.is_list(kind) or pa.types.is_map(kind)) and len(values):
        offsets = values.offsets.to_numpy()
        items = _value_bytes(values.values[offsets[0] : offsets[-1]])
        return np.asarray(np.diff(np.concatenate([[0], np.cumsum(items)])[offsets - offsets[0]]) + 4)
    return np.full(len(values), kind.bit_width // 8 + 1 if _is_fixed(kind) else 0)

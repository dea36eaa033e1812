"""The order in which FIRST_VALUE, LISTAGG and their like take rows. A row's sequence is bytes that compare in it.

It begins with three numbers: the time by which the row merges with those of other partitions, which is the same for
all rows of a table that has only one; its position; and its time, for a merge that comes later. The rest breaks ties.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import Ints, to_numpy
from ...core.types import BYTES
from ..functions import kernel
from ..tree import Call, Expression, Literal
from .packing import PACK, as_binary, joined

_NUMBER = 8
_HEAD = 3 * _NUMBER


def first_sequence(position: Expression, time: Expression | None) -> Expression:
    """Of a row in a table of one partition."""
    return Call("SEQUENCE", (position, time) if time else (position,), BYTES)


def combined(sequences: list[Expression], ties: list[Expression]) -> Expression:
    """By each sequence that is not NULL, and then by some BIGINTs or BYTES."""
    if len(sequences) == 1 and not ties:
        return sequences[0]
    return Call("SEQUENCES", (*(sequences or [Literal(None, BYTES)]), *ties), BYTES, (len(sequences),))


def merged(sequence: Expression, branch: Expression) -> Expression:
    """By time, and then by a BIGINT, for rows that come from several tables."""
    return Call("MERGED SEQUENCE", (sequence, branch), BYTES)


def of_group(sequence: Expression, keys: list[Expression], window_time: Expression | None) -> Expression:
    """From that of one of its rows, which other groups may share. Windows go by their time."""
    ours = combined([sequence], [Call(PACK, (key,), BYTES) for key in keys])
    return Call("SEQUENCE AT", (ours, window_time), BYTES) if window_time else ours


def at_times(sequences: pa.Array, times_ms: Ints, merges: bool) -> pa.Array:
    times = _ascending(times_ms)
    first = times if merges else _part(sequences, 0, _NUMBER)
    return joined(first, _part(sequences, _NUMBER, 2 * _NUMBER), times, _part(sequences, _HEAD))


def _ascending(*numbers: Ints) -> pa.Array:
    unsigned = np.stack(numbers, axis=1).view(np.uint64) ^ np.uint64(1 << 63)
    return as_binary(unsigned.astype(">u8").view(np.uint8))


def _part(sequences: pa.Array, start: int, stop: int = (1 << 31) - 1) -> pa.Array:
    return pc.binary_slice(sequences, start, stop)


@kernel("SEQUENCE")
def _first(_: Call, positions: pa.Array, times: pa.Array | None = None) -> pa.Array:
    never = np.full(len(positions), np.iinfo(np.int64).min)
    return _ascending(never, to_numpy(positions), never if times is None else to_numpy(times))


@kernel("SEQUENCES")
def _combined(call: Call, *parts: pa.Array) -> pa.Array:
    count = max(int(str(call.constants[0])), 1)
    heads = joined(*(each.fill_null(b"") for each in parts[:count]))
    heads = pc.if_else(pc.equal(pc.binary_length(heads), 0), bytes(_HEAD), heads)
    ties = (each.fill_null(b"") if each.type == pa.binary() else _ascending(to_numpy(each)) for each in parts[count:])
    return joined(heads, *ties)


@kernel("MERGED SEQUENCE")
def _merged(_: Call, sequences: pa.Array, branches: pa.Array) -> pa.Array:
    times = _part(sequences, 2 * _NUMBER, _HEAD)
    return joined(times, _ascending(to_numpy(branches)), times, sequences)


kernel("SEQUENCE AT")(lambda _, sequences, times: at_times(sequences, to_numpy(times), True))

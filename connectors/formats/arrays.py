"""Small steps between Arrow's text arrays, their bytes and numpy."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...plan.core.arrays import Ints, Mask, as_mask, codes_of, cut_at

_CACHED_BYTES = 1 << 18


def matches(values: pa.Array, pattern: str) -> Mask:
    return as_mask(pc.match_substring_regex(values, pattern))


def offsets_of(values: pa.Array) -> NDArray[np.int32]:
    """Where each string begins among `bytes_of`, and where the last one ends."""
    return codes_of(values)[1]


def bytes_of(values: pa.Array) -> pa.Buffer:
    """All strings, end to end, without a copy."""
    return pa.py_buffer(codes_of(values)[0])


def pieces_of(data: bytes | pa.Buffer) -> list[NDArray[np.uint8]]:
    """The bytes in pieces that fit the processor's cache, which makes a scan of them quicker."""
    codes = np.frombuffer(data, np.uint8)
    return [codes[start : start + _CACHED_BYTES] for start in range(0, len(codes) + 1, _CACHED_BYTES)]


def count_byte(data: bytes | pa.Buffer, byte: int) -> int:
    return sum(int(np.count_nonzero(codes == byte)) for codes in pieces_of(data))


def find_byte(data: bytes | pa.Buffer, byte: int) -> Ints:
    pieces = enumerate(pieces_of(data))
    return np.concatenate([(codes == byte).nonzero()[0] + number * _CACHED_BYTES for number, codes in pieces])


def find_rare_byte(data: bytes, byte: int) -> Ints:
    """As `find_byte`, and quicker if it is under one in a hundred, since eight places are ruled out at a time."""
    found = []
    for number, codes in enumerate(pieces_of(data)):
        eights = np.packbits(codes == byte)
        (used,) = (eights != 0).nonzero()
        (bits,) = np.unpackbits(eights.take(used)).view(bool).nonzero()
        found.append((used.take(bits >> 3) << 3) + (bits & 7) + number * _CACHED_BYTES)
    return np.concatenate(found)


def is_utf8(data: pa.Buffer) -> bool:
    try:
        cut_at(data, np.array([0, data.size])).cast(pa.string())
    except pa.ArrowInvalid:
        return False
    return True


def relist(lists: pa.Array, elements: pa.Array) -> pa.Array:
    """The lists' shape over new elements, one for each element of `lists.flatten()`."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, elements, mask=lists.is_null())


def entries_of(maps: pa.Array) -> pa.Array:
    """Maps as lists of keys and values, which more of Arrow's functions take."""
    return maps.cast(pa.list_(pa.struct([maps.type.key_field, maps.type.item_field])))

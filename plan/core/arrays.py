"""Small steps on Arrow arrays that many kernels share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Bytes = NDArray[np.uint8]


def codes_of(texts: pa.Array) -> tuple[Bytes, NDArray[np.int32]]:
    """The bytes of all texts without a copy, and where among them each begins and the last one ends."""
    if not len(texts):
        return np.zeros(0, np.uint8), np.zeros(1, np.int32)
    _, places, data = texts.buffers()
    offsets = np.frombuffer(places, np.int32, len(texts) + 1, texts.offset * 4)
    codes = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return codes, offsets - offsets[0] if offsets[0] else offsets


def cut_at(data: bytes | Bytes, offsets: Ints | NDArray[np.int32], type: pa.DataType | None = None) -> pa.Array:
    """The pieces of `data` between the offsets, without a copy. They are binary, unless `type` says otherwise."""
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(type or pa.binary(), len(offsets) - 1, buffers)


def as_integers(values: pa.Array) -> pa.Array:
    """Times as their counts of days or of fractions of a second, and integers as they are, in 64 bits."""
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    return values.cast(pa.int64())


def literal_values(values: pa.Array) -> list[Any]:
    """The values as a Literal holds them. Python's own times have no room for nanoseconds."""
    return list((as_integers(values) if pa.types.is_temporal(values.type) else values).to_pylist())


def to_numpy(values: pa.Array) -> Ints:
    """The counts of `as_integers`, with 0 for NULL."""
    counts: Ints = as_integers(values).fill_null(0).to_numpy()
    return counts


def from_numpy(values: NDArray[Any], like: pa.Array) -> pa.Array:
    """The values, with NULL wherever `like` has one."""
    return pa.array(values, mask=like.is_null().to_numpy(zero_copy_only=False) if like.null_count else None)


def from_integers(counts: pa.Array, type: pa.DataType) -> pa.Array:
    return counts.cast(pa.int64() if type.bit_width == 64 else pa.int32()).view(type)


def as_mask(condition: pa.Array) -> Mask:
    """True where a condition is true, and so neither false nor NULL."""
    mask: Mask = (condition.fill_null(False) if condition.null_count else condition).to_numpy(zero_copy_only=False)
    return mask


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Except for NULLs."""
    return not pc.match_substring_regex(texts, pattern).false_count


def only(condition: pa.Array, values: pa.Array) -> pa.Array:
    """The values, with NULL wherever the condition does not hold."""
    return pc.if_else(condition, values, pa.scalar(None, values.type))


def concat(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def padded(numbers: pa.Array, width: int) -> pa.Array:
    return pc.ascii_lpad(numbers.cast(pa.string()), width, "0")


def on_distinct(values: pa.Array, kernel: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """For a slow kernel on values that tend to repeat. It never sees a NULL."""
    encoded = values.dictionary_encode()
    return kernel(encoded.dictionary).take(encoded.indices)


def for_each_distinct(values: pa.Array, function: Callable[[Any], Any], type: pa.DataType) -> pa.Array:
    """For what Arrow has no kernel for."""
    return on_distinct(values, lambda distinct: pa.array([function(value) for value in distinct.to_pylist()], type))


def groups(keys: Sequence[pa.Array]) -> Iterator[tuple[list[Any], pa.Array]]:
    """Each distinct combination of keys, with the positions of its rows."""
    columns = {f"key{index}": key for index, key in enumerate(keys)}
    table = pa.table({**columns, "row": np.arange(len(keys[0]))})
    grouped = table.group_by(list(columns), use_threads=False).aggregate([("row", "list")])
    for *key, rows in zip(*(grouped[name].to_pylist() for name in columns), grouped["row_list"], strict=True):
        yield key, rows.values


def gather(pieces: Sequence[tuple[pa.Array, pa.Array]], length: int, type: pa.DataType) -> pa.Array:
    """Puts each piece's values at its positions. Other positions are NULL."""
    if not pieces:
        return pa.nulls(length, type)
    positions = pa.concat_arrays([positions.cast(pa.int64()) for positions, _ in pieces])
    values = pa.concat_arrays([values.cast(type) for _, values in pieces])
    return values.take(pc.inverse_permutation(positions, max_index=length - 1)) if length else values


def items_of(values: pa.Array) -> list[pa.Array]:
    """The fields of rows, or the elements of all arrays, or the keys and the values of all maps."""
    if pa.types.is_struct(values.type):
        return list(values.flatten())
    if pa.types.is_map(values.type):
        return items_of(_as_lists(values).flatten())
    return [values.flatten()]


def lengths_of(values: pa.Array) -> pa.Array:
    """How many items each array or map has."""
    return pc.list_value_length(_as_lists(values))


def offsets_of(values: pa.Array) -> pa.Array:
    """Where each array's or map's items start among those of `items_of`, and where the last ones end."""
    return pa.array(np.append(0, np.cumsum(to_numpy(lengths_of(values)))), pa.int32())


def as_lists(items: pa.Array, like: pa.Array) -> pa.Array:
    """Groups items as those of `like` are grouped."""
    return pa.ListArray.from_arrays(offsets_of(like), items, mask=like.is_null())


def _as_lists(values: pa.Array) -> pa.Array:
    return values.view(pa.list_(values.type.field(0))) if pa.types.is_map(values.type) else values

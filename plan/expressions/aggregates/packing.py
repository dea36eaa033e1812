"""Values of any type as bytes and back, since Arrow can neither group by nested values nor pick one by an order.

A value is a byte that says whether it is there, and then its content. Snapshots store this format.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import Bytes, Ints, Mask, as_lists, codes_of, cut_at, items_of, lengths_of, only, to_numpy
from ...core.ranks import owners_of, ranks
from ..functions import kernel

PACK = "PACK"
_SIZE = 4  # the bytes of a length


def pack(values: pa.Array, sorts_maps: bool = True) -> pa.Array:
    """Equal values give equal bytes, for which a map's entries go by their keys. NULL stays NULL."""
    encoded = _encode(values, sorts_maps)
    return only(values.is_valid(), encoded) if values.null_count else encoded


kernel(PACK)(lambda _, values: pack(values))


def unpack(packed: pa.Array, kind: pa.DataType) -> pa.Array:
    data, offsets = contents(packed)
    return _decode(data, offsets[:-1], offsets[1:], kind)


def pack_behind(orders: pa.Array | bytes, values: pa.Array) -> pa.Array:
    """Bytes that compare as the orders do, and from which `unpack_last` gets the values."""
    packed = pack(values, sorts_maps=False)
    return joined(orders, packed, _sizes(pc.binary_length(packed)))


def unpack_last(packed: pa.Array, kind: pa.DataType) -> pa.Array:
    data, offsets = contents(packed)
    is_there = np.diff(offsets) > 0
    ends = offsets[1:] - _SIZE * is_there
    return _decode(data, ends - _read_sizes(data, ends, is_there), ends, kind)


def joined(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")


def as_binary(table: Bytes) -> pa.Array:
    """One value for each row of the table."""
    return cut_at(table, np.arange(len(table) + 1, dtype=np.int32) * table.shape[1])


def contents(values: pa.Array) -> tuple[Bytes, Ints]:
    """All bytes, and where each value starts among them. A NULL has none."""
    if values.null_count == len(values):
        return np.empty(0, np.uint8), np.zeros(len(values) + 1, np.int64)
    codes, starts = codes_of(values.fill_null(b"") if values.null_count else values)
    return codes, starts.astype(np.int64)


def _sizes(lengths: pa.Array) -> pa.Array:
    return as_binary(to_numpy(lengths).astype("<i4").view(np.uint8).reshape(-1, _SIZE))


def _encode(values: pa.Array, sorts_maps: bool) -> pa.Array:
    if values.null_count == len(values):
        return pa.repeat(b"\0", len(values))
    encoded = joined(b"\1", *_parts(values, sorts_maps))
    return pc.if_else(values.is_valid(), encoded, b"\0") if values.null_count else encoded


def _parts(values: pa.Array, sorts_maps: bool) -> list[pa.Array]:
    kind = values.type
    if pa.types.is_struct(kind):
        fields = (_encode(field, sorts_maps) for field in values.flatten())
        return [part for field in fields for part in (_sizes(pc.binary_length(field)), field)]
    if kind.num_fields:
        items = items_of(values)
        encoded = _encode(pa.StructArray.from_arrays(items, ["key", "value"]) if items[1:] else items[0], sorts_maps)
        if sorts_maps and pa.types.is_map(kind):
            encoded = encoded.take(np.lexsort((ranks(items[0]), owners_of(values))))
        lists = (as_lists(each, values) for each in (_sizes(pc.binary_length(encoded)), encoded))
        return [_sizes(lengths_of(values)), *(pc.binary_join(each, b"") for each in lists)]
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        return [values.cast(pa.binary())]
    values = values.cast(pa.int8()) if pa.types.is_boolean(kind) else values
    width = values.type.bit_width // 8
    data = np.frombuffer(values.buffers()[1], np.uint8, len(values) * width, values.offset * width)
    return [as_binary(data.reshape(-1, width))]


def _read_sizes(data: Bytes, places: Ints, is_there: Mask) -> Ints:
    sizes = np.zeros(len(places), np.int64)
    sizes[is_there] = data[places[is_there, None] + np.arange(_SIZE)].view("<i4")[:, 0]
    return sizes


def _decode(data: Bytes, starts: Ints, ends: Ints, kind: pa.DataType) -> pa.Array:
    """The values lie in order. One without any bytes is NULL too."""
    is_there = starts < ends
    is_there[is_there] = data[starts[is_there]] == 1
    if not is_there.any():
        return pa.nulls(len(starts), kind)
    places = starts + 1
    if pa.types.is_struct(kind):
        fields = []
        for field in kind:
            sizes = _read_sizes(data, places, is_there)
            fields.append(_decode(data, places + _SIZE, places := places + _SIZE + sizes, field.type))
        return pa.StructArray.from_arrays(fields, type=kind, mask=pa.array(~is_there))
    if kind.num_fields:
        return _decode_lists(data, places, is_there, kind)
    edges = np.stack([places[is_there], ends[is_there]], axis=1).ravel().astype(np.int32)
    with_gaps = pa.Array.from_buffers(pa.binary(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(data)])
    values = with_gaps.take(np.arange(0, len(edges), 2))
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        values = values.view(kind)
    else:
        stored = pa.int8() if pa.types.is_boolean(kind) else kind
        values = pa.Array.from_buffers(stored, len(values), [None, values.buffers()[2]]).cast(kind)
    return values if is_there.all() else values.take(pa.array(np.cumsum(is_there) - 1, mask=~is_there))


def _decode_lists(data: Bytes, places: Ints, is_there: Mask, kind: pa.DataType) -> pa.Array:
    """Each has its length, then the size of each item, and then the items."""
    lengths = _read_sizes(data, places, is_there)
    offsets, owners = np.append(0, np.cumsum(lengths)), np.repeat(np.arange(len(lengths)), lengths)
    numbers = np.arange(len(owners)) - offsets[owners]
    sizes = _read_sizes(data, places[owners] + _SIZE * (numbers + 1), np.ones(len(owners), bool))
    before = np.cumsum(sizes) - sizes
    starts = (places + _SIZE * (lengths + 1))[owners] + before - before[offsets[owners]]
    items = _decode(data, starts, starts + sizes, kind.field(0).type)
    edges, nulls = pa.array(offsets, pa.int32()), pa.array(~is_there)
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(edges, *items.flatten(), mask=nulls)
    return pa.ListArray.from_arrays(edges, items, mask=nulls)

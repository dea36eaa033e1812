"""Messages as bytes. A batch of rows travels in Arrow's own format, and is read where it lies."""

import io
import pickle
import struct
from typing import Any

import pyarrow as pa

LENGTH = struct.Struct("<Q")  # comes before each frame

_ALIGNMENT = 8
_JOINED_BYTES = 64 << 10  # up to here, one copy costs less than several writes


def encode(message: object) -> list[memoryview]:
    """The length, and then the frame: how many parts it has, their sizes, and the parts."""
    head, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = pickle.Pickler(head, 5, buffer_callback=buffers.append)
    pickler.dispatch_table = {pa.RecordBatch: _reduce_batch}
    pickler.dump(message)
    parts = [head.getbuffer(), *(buffer.raw() for buffer in buffers)]
    pieces = [memoryview(struct.pack(f"<{1 + len(parts)}Q", len(parts), *map(len, parts)))]
    for part in parts:
        pieces += [part, memoryview(bytes(-len(part) % _ALIGNMENT))]
    size = sum(map(len, pieces))
    pieces.insert(0, memoryview(LENGTH.pack(size)))
    return [memoryview(b"".join(pieces))] if size <= _JOINED_BYTES else [piece for piece in pieces if piece]


def decode(frame: pa.Buffer) -> Any:
    """What it gives is read-only, as one message may be given to several."""
    view = memoryview(frame).toreadonly()
    (count,) = LENGTH.unpack_from(view)
    start, parts = LENGTH.size * (1 + count), []
    for size in struct.unpack_from(f"<{count}Q", view, LENGTH.size):
        parts.append(view[start : start + size])
        start += size + -size % _ALIGNMENT
    return pickle.loads(parts[0], buffers=parts[1:])


def _reduce_batch(rows: pa.RecordBatch) -> tuple[Any, ...]:
    """Arrow's own pickling is slow for each column, and takes along the whole of a batch that is a slice."""
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_batch(rows)
    return _read_batch, (pickle.PickleBuffer(stream.getvalue()),)


def _read_batch(data: memoryview) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()

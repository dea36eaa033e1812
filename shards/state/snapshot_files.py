"""The files in which states are saved, and how they are read back. docs/snapshots.md describes them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...plan.core.arrays import Ints
from .base import Json, Marks, SnapshotFiles, unmarked

ID = "$entry id"  # numbers the entries of a keyed state as they were put. In a file it is last, under any name.

_FILE_BYTES = 32 << 20
_SMALL_BATCH_BYTES = 1 << 20


def write_batches(files: SnapshotFiles, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> list[Json]:
    """Each file lists the numbers of its `batches`."""
    written, waiting = [], iter(batches)
    for first in waiting:
        # Arrow's own pool gives its pages back at once, and a round would wait while they are faulted in again.
        stream, count = pa.BufferOutputStream(pa.system_memory_pool()), 0
        with pa.ipc.new_file(stream, schema) as writer:
            for rows in itertools.chain([first], waiting):
                writer.write_batch(rows)
                count += 1
                if stream.tell() >= _FILE_BYTES:
                    break
        written.append(files.write(stream.getvalue(), "arrow") | {"batches": list(range(count))})
    return written


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Makes one of several small batches, since each has a header in a file."""
    waiting, size = [], 0
    for rows in batches:
        if rows.nbytes >= _SMALL_BATCH_BYTES:
            yield rows
            continue
        waiting.append(rows)
        if (size := size + rows.nbytes) >= _SMALL_BATCH_BYTES:
            yield pa.concat_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def write_marks(files: SnapshotFiles, marks: Marks) -> Json:
    return files.write(pa.compress(pa.py_buffer(marks), "zstd"), "marks") | {"rows": len(marks)}


def write_ids(files: SnapshotFiles, ids: Ints) -> Json:
    return files.write(pa.compress(pa.py_buffer(np.diff(np.sort(ids), prepend=0)), "zstd"), "ids") | {"rows": len(ids)}


def read_ids(files: SnapshotFiles, saved: Sequence[Json]) -> Ints:
    gaps = (np.frombuffer(pa.decompress(files.read(file), 8 * file["rows"], "zstd"), np.int64) for file in saved)
    return np.sort(np.concatenate([np.empty(0, np.int64), *map(np.cumsum, gaps)]))


def read_state(files: SnapshotFiles, entry: Json) -> Iterator[tuple[pa.RecordBatch, Marks]]:
    """What one partition saved of a state. Chunks include the rows that are marked as gone."""
    if "marks" in entry:
        marks = np.frombuffer(pa.decompress(files.read(entry["marks"]), entry["marks"]["rows"], "zstd"), np.uint8)
        for file in entry["files"]:
            for rows in _read_batches(files, file):
                yield rows, marks[: len(rows)]
                marks = marks[len(rows) :]
        return
    removed = read_ids(files, entry.get("removed", ()))
    for file in entry["files"]:
        for rows in _read_batches(files, file):
            ids = rows.columns[-1].to_numpy()
            held = ids >= file.get("from_id", 0)
            if len(removed):
                held &= removed.take(removed.searchsorted(ids), mode="clip") != ids
            rows = rows if held.all() else rows.filter(held)
            yield rows.remove_column(rows.num_columns - 1), unmarked(rows)


def files_of(entry: Json) -> list[Json]:
    return [*entry["files"], *entry.get("removed", ()), *([entry["marks"]] if "marks" in entry else ())]


def _read_batches(files: SnapshotFiles, file: Json) -> Iterator[pa.RecordBatch]:
    return map(pa.ipc.open_file(files.read(file)).get_batch, file["batches"])

"""What a format does for files and for messages, and the formats by name. Each is imported on first use."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from itertools import accumulate, groupby
from typing import ClassVar, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...plan.core.errors import UserError
from ...plan.core.types import TIMESTAMPS, SqlType
from ...plan.stages.tables import DELETED_FIELD, Field, Table
from ..base import Decoded, Record, Rejected
from ..options import TableOptions

FORMATS = {
    "avro": "avro.format:AvroFormat",
    "avro-confluent": "avro.confluent:ConfluentAvroFormat",
    "canal-json": "changes.canal:CanalFormat",
    "csv": "csv.format:CsvFormat",
    "debezium-json": "changes.debezium:DebeziumFormat",
    "json": "json.format:JsonFormat",
    "parquet": "parquet.format:ParquetFormat",
    "raw": "raw:RawFormat",
}

MAX_RECORD_BYTES = 16 << 20
MAX_NESTING = 100
COPIED_BYTES = 8 << 20  # at a time


class Format:
    """Reads all its options when it is built, and touches no file or network until it is used.

    `options` are under the format's prefix, such as `value.json.`. `declared` are all the columns that a
    record carries, in order: no metadata columns, and only the key's or the value's share of a Kafka table.
    """

    skips_bad_records = False
    gives_changes = False  # its records add and delete rows. It reads DELETED_FIELD, and writes rows that have RETRACT.
    metadata: ClassVar[Mapping[str, SqlType]] = {}  # what a record carries beside its columns

    def __init__(self, options: TableOptions, declared: tuple[Field, ...]) -> None:
        self.options = options
        self.declared = declared

    def metadata_key(self, column: Field) -> str | None:
        """Which of the format's metadata a column holds, if any. Kafka's tables put `value.` before the key."""
        key = (column.metadata or "").removeprefix("value.")
        return key if key in self.metadata else None

    def provides(self, column: Field) -> bool:
        return (
            column in self.declared
            or bool(self.metadata_key(column))
            or (self.gives_changes and column == DELETED_FIELD)
        )

    def check_metadata(self, column: Field) -> None:
        kind = self.metadata[self.metadata_key(column) or ""]
        fits = column.type.name in TIMESTAMPS if kind.name in TIMESTAMPS else column.type.name == kind.name
        if not fits:
            cause = f"column {column.name} cannot hold '{column.metadata}' as {column.type}."
            raise UserError(self.options.table.place, cause, f"Declare it as {kind}.")

    def check_writable(self) -> None:
        """Refuses the options that are only for reading."""

    def reject(self, record: Record, cause: str, fix: str = "Mend the record.") -> Rejected:
        """Raises, unless bad records are to be set aside."""
        if self.skips_bad_records:
            return Rejected(record, cause)
        option = self.options.name("ignore-parse-errors")
        raise UserError(record.position, cause, f"{fix} To set bad records aside and go on, add '{option}' = 'true'.")


def public(keys: Sequence[str]) -> str:
    """Metadata keys for a message, less those that only a plan asks for."""
    return ", ".join(key for key in keys if "$" not in key)


@dataclass(frozen=True)
class Parsed:
    """`origins` holds each row's message number, in rising order. A message may give no row, or several."""

    rows: pa.RecordBatch
    origins: NDArray[np.int64]
    rejected: tuple[Rejected, ...] = ()


class MessageFormat(Format, ABC):
    @abstractmethod
    def decode(self, values: Sequence[bytes], fields: tuple[Field, ...], position: Callable[[int], str]) -> Parsed:
        """Decodes `fields`, some of the declared ones, from messages that are not tombstones.

        `position` names a message by its number in `values`. With no fields, `origins` still counts the rows.
        """

    @abstractmethod
    def encode(self, rows: pa.RecordBatch) -> list[bytes]:
        """One value for each row. The rows have the declared columns."""


class InputFile(Protocol):
    """A file's bytes, after any decompression. `name` is for messages."""

    name: str
    is_streamed: bool  # compressed or transcoded: cheap to read forwards, and `size` costs a pass

    @property
    def size(self) -> int: ...

    def line_at(self, offset: int) -> int:
        """The number of the line that holds a byte."""

    def read(self, start: int, end: int) -> bytes:
        """The bytes in a range, cut short at the file's end."""

    def open(self) -> pa.NativeFile:
        """The same bytes as a seekable file, which the caller does not close."""


@dataclass(frozen=True)
class Part:
    """A range of a file in the format's own units, with an estimate of the bytes to decode."""

    start: int
    end: int
    size: int


class FileEncoder(Protocol):
    def write(self, rows: pa.RecordBatch) -> None: ...

    def close(self) -> None:
        """Ends the file's content, and leaves the stream open."""


class FileFormat(Format, ABC):
    ending: str  # of the files it writes, such as ".json"
    charset = "utf-8"  # a file in any other is turned into UTF-8 before the format sees it

    @abstractmethod
    def cut(self, file: InputFile, size: int) -> list[Part]:
        """Cuts a file that is not empty into parts of about `size` bytes. Every record is in exactly one."""

    def compare(self, files: Iterable[InputFile]) -> None:
        """Refuses files of one table that cannot be read side by side. They are opened only if iterated."""

    @abstractmethod
    def read(self, file: InputFile, part: Part, fields: tuple[Field, ...]) -> Decoded:
        """Decodes `fields`, some of the declared ones. With none, the batch still has its number of rows."""

    def read_all(
        self, pieces: Sequence[tuple[InputFile, Part]], fields: tuple[Field, ...]
    ) -> tuple[Decoded, list[int]]:
        """Decodes parts of several files as one batch, and says how many rows each gave."""
        decoded = [self.read(file, part, fields) for file, part in pieces]
        return joined(decoded), [each.rows.num_rows for each in decoded]

    @abstractmethod
    def encoder(self, stream: pa.NativeFile) -> FileEncoder:
        """Begins a file of rows with the declared columns."""

    def empty_bytes(self) -> int:
        """The size of a file without rows."""
        stream = pa.BufferOutputStream()
        self.encoder(stream).close()
        return int(stream.tell())

    def merge(self, files: Iterable[pa.NativeFile], stream: pa.NativeFile) -> None:
        """Writes one file with the rows of several that `encoder` has written, in order."""
        header_bytes = self.empty_bytes()
        for number, file in enumerate(files):
            file.seek(header_bytes if number else 0)
            while data := file.read(COPIED_BYTES):
                stream.write(data)


_Kind = TypeVar("_Kind", bound=Format)


def message_format(options: TableOptions, declared: tuple[Field, ...], prefix: str = "") -> MessageFormat:
    """The format that `{prefix}format` names, set up by `{prefix}{name}.*`. A prefix is `key.` or `value.`."""
    return _open(options.under(prefix), declared, MessageFormat, "messages")  # type: ignore[type-abstract]


def file_format(options: TableOptions, declared: tuple[Field, ...]) -> FileFormat:
    return _open(options, declared, FileFormat, "files")  # type: ignore[type-abstract]


def carries_changes(table: Table) -> bool:
    """True if the table's format can write withdrawals."""
    name = table.options.get("value.format") or table.options.get("format") or ""
    return FORMATS.get(name.strip().lower(), "").startswith("changes.")


def _open(options: TableOptions, declared: tuple[Field, ...], kind: type[_Kind], carrier: str) -> _Kind:
    options.required("format", "json")
    name = options.choice("format", sorted(FORMATS), "")
    module, _, attribute = FORMATS[name].partition(":")
    found = getattr(import_module(f".{module}", __package__), attribute)
    if not issubclass(found, kind):
        raise options.error("format", f"the {name} format is not for {carrier}.", "Use 'json', 'csv' or 'avro'.")
    opened: _Kind = found(options.under(f"{name}."), declared)
    return opened


def batch_of(columns: Sequence[pa.Array], fields: Sequence[Field], length: int) -> pa.RecordBatch:
    """A batch that keeps its length even if it has no column."""
    if not fields:
        return pa.record_batch([pa.nulls(length)], ["_"]).select([])
    return pa.record_batch(list(columns), [column.name for column in fields])


def joined(pieces: Sequence[Decoded]) -> Decoded:
    if len(pieces) == 1:
        return pieces[0]
    starts = [0, *accumulate(piece.rows.num_rows for piece in pieces)]

    def trace(rows: Sequence[int]) -> list[Record]:
        runs = groupby(rows, lambda row: bisect_right(starts, row) - 1)
        return [record for at, run in runs for record in pieces[at].trace([row - starts[at] for row in run])]

    rejected = tuple(bad for piece in pieces for bad in piece.rejected)
    tombstones = sum(piece.tombstones for piece in pieces)
    return Decoded(pa.concat_batches([piece.rows for piece in pieces]), trace, rejected, tombstones)


def encode_json_lines(rows: pa.RecordBatch) -> bytes:
    """Rows as the JSON format writes them by default."""
    from .text_out import JsonStyle, json_objects, lines

    return bytes(lines(json_objects(rows, JsonStyle())))


def encode_csv(rows: pa.RecordBatch, header: bool) -> bytes:
    """Rows as the CSV format writes them by default, except that nested values are JSON."""
    from .text_out import CsvStyle, csv_header, csv_records, lines

    style = CsvStyle()
    return (csv_header(rows.schema.names, style) if header else b"") + bytes(lines(csv_records(rows, style)))

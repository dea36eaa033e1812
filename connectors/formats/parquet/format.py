"""Parquet files. Columns go by name, and a part is a run of row groups."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ....plan.core.errors import UserError
from ....plan.core.types import SqlType
from ....plan.stages.tables import Field, schema_of
from ...base import Decoded, Record
from ...options import TableOptions
from ...storage.store_faults import is_store_fault
from ..arrays import entries_of, relist
from ..base import FileEncoder, FileFormat, InputFile, Part, batch_of, encode_json_lines
from ..conversion import Converter
from ..faults import Faults, rowless
from ..names import find_name
from ..time_text import TimeForms

_ROW_GROUP_BYTES = 16 << 20
_CODECS = {"snappy": "snappy", "zstd": "zstd", "gzip": "gzip", "lz4_raw": "lz4", "uncompressed": "none"}


class ParquetFormat(FileFormat):
    ending = ".parquet"

    def __init__(self, options: TableOptions, declared: tuple[Field, ...]) -> None:
        super().__init__(options, declared)
        self.skips_bad_records = options.flag("ignore-parse-errors")
        self._allows_missing = options.flag("allow-missing-columns")
        self._int96_is_wall_clock = options.flag("utc-timezone")
        self._codec = _CODECS[options.choice("compression", list(_CODECS), "snappy")]
        self._converter = Converter(TimeForms.of(options), self.skips_bad_records)
        options.without_meaning(
            "write.int64.timestamp", "timestamp.time.unit", why="timestamps are written as INT64, in the column's unit"
        )
        options.without_meaning(
            "batch-size", "block.size", "page.size", "enable.dictionary", why="the job sizes its own batches and pages"
        )

    def cut(self, file: InputFile, size: int) -> list[Part]:
        with _explained(file):
            metadata = _open(file).metadata
        parts: list[Part] = []
        for index in range(metadata.num_row_groups):
            group = metadata.row_group(index)
            # Dictionaries make a group far smaller on disk than in memory.
            weight = max(group.total_byte_size, group.num_rows * group.num_columns * 8)
            if parts and parts[-1].size + weight <= size:
                parts[-1] = Part(parts[-1].start, index + 1, parts[-1].size + weight)
            else:
                parts.append(Part(index, index + 1, weight))
        return parts

    def read(self, file: InputFile, part: Part, fields: tuple[Field, ...]) -> Decoded:
        groups = range(part.start, part.end)
        with _explained(file):
            parquet = _open(file)
            declared = [column.name for column in self.declared]
            names = [self._find(file, column.name, parquet.schema_arrow.names, declared) for column in fields]
            table = parquet.read_row_groups(groups, [name for name in names if name is not None], use_threads=False)
        faults: Faults = {}
        int96 = {column.path.partition(".")[0] for column in parquet.schema if column.physical_type == "INT96"}
        columns = []
        for column, name in zip(fields, names, strict=True):
            values = pa.nulls(table.num_rows) if name is None else table[name].combine_chunks()
            try:
                arranged = self._arranged(file, values, column.type, name in int96)
                columns.append(self._converter.convert(arranged, column.type, column.name, faults))
            except pa.ArrowException:
                cause = f"the column {name} holds {values.type}, which cannot be read as {column.type}."
                raise UserError(file.name, cause, "Declare the type that it has.") from None

        def records(rows: Sequence[int]) -> list[Record]:
            above = sum(parquet.metadata.row_group(index).num_rows for index in range(part.start))
            whole = parquet.read_row_groups(groups, use_threads=False).take(pa.array(rows, pa.int64()))
            whole = whole.cast(pa.schema(_usual(pa.struct(whole.schema))))
            texts = [text for batch in whole.to_batches() for text in encode_json_lines(batch).splitlines()]
            return [Record(f"{file.name} row {above + row + 1}", text) for row, text in zip(rows, texts, strict=True)]

        bad = sorted(faults)
        found = zip(bad, records(bad) if bad else [], strict=True)
        rejected = tuple(self.reject(record, faults[row].cause, faults[row].fix) for row, record in found)
        rows, kept = batch_of(columns, fields, table.num_rows), np.delete(np.arange(table.num_rows), rowless(faults))
        return Decoded(rows.take(kept) if bad else rows, lambda at: records(kept[list(at)].tolist()), rejected)

    def encoder(self, stream: pa.NativeFile) -> FileEncoder:
        schema = schema_of(self.declared)
        # Flink reads neither a dictionary of short decimals nor the booleans of later page versions.
        texts = [column.name for column in self.declared if column.type.name == "STRING"]
        writer = pq.ParquetWriter(
            stream, schema, compression=self._codec, use_dictionary=texts, data_page_version="1.0"
        )
        return _Encoder(writer)

    def merge(self, files: Iterable[pa.NativeFile], stream: pa.NativeFile) -> None:
        """Encodes the rows anew, so that those of small files share their row groups."""
        encoder = self.encoder(stream)
        for file in files:
            for rows in pq.ParquetFile(file).iter_batches(use_threads=False):
                encoder.write(rows)
        encoder.close()

    def _find(self, file: InputFile, name: str, found: list[str], declared: list[str]) -> str | None:
        places = find_name(name, found, declared)
        if len(places) > 1 or not (places or self._allows_missing):
            option = self.options.name("allow-missing-columns")
            raise UserError(
                file.name,
                f"this file has {'more than one' if places else 'no'} column {name}; it has {', '.join(found)}.",
                f"Make the names agree, or read a missing column as NULL with '{option}' = 'true'.",
            )
        return found[places[0]] if places else None

    def _arranged(self, file: InputFile, values: pa.Array, kind: SqlType, is_int96: bool) -> pa.Array:
        """The values with each ROW's members in declared order."""
        have = values.type
        if isinstance(have, pa.UuidType) and kind.name == "STRING":
            return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
        if isinstance(have, pa.BaseExtensionType):
            return values.storage
        if kind.name == "ROW" and pa.types.is_struct(have):
            declared = [name for name, _ in kind.members]
            children = dict(zip(have.names, values.flatten(), strict=True))
            members = []
            for name, member in kind.members:
                found = self._find(file, name, have.names, declared)
                child = pa.nulls(len(values)) if found is None else children[found]
                members.append(self._arranged(file, child, member, is_int96))
            return pa.StructArray.from_arrays(members, declared, mask=values.is_null())
        if kind.name == "MAP" and pa.types.is_map(have):
            entries = entries_of(values)
            pairs = zip(entries.flatten().flatten(), kind.members, strict=True)
            members = [self._arranged(file, child, member, is_int96) for child, (_, member) in pairs]
            return relist(entries, pa.StructArray.from_arrays(members, ["key", "value"]))
        if kind.name == "ARRAY":
            return (
                values
                if pa.types.is_null(have)
                else relist(values, self._arranged(file, pc.list_flatten(values), kind.members[0][1], is_int96))
            )
        if is_int96 and pa.types.is_timestamp(have) and (kind.name == "TIMESTAMP_LTZ" or not self._int96_is_wall_clock):
            return values.cast(pa.timestamp(have.unit, "UTC"))  # Flink, Hive and Spark store an instant
        return values


class _Encoder:
    """Gathers small batches, since each write makes a row group."""

    def __init__(self, writer: pq.ParquetWriter) -> None:
        self._writer = writer
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0

    def write(self, rows: pa.RecordBatch) -> None:
        self._held.append(rows.cast(self._writer.schema))
        self._held_bytes += rows.nbytes
        if self._held_bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._writer.close()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.Table.from_batches(self._held))
        self._held, self._held_bytes = [], 0


def _usual(kind: pa.DataType) -> pa.DataType:
    """The type that SQL would use for the same values, where a file's writer chose another of Arrow's."""
    if isinstance(kind, pa.BaseExtensionType):
        return _usual(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _usual(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([(member.name, _usual(member.type)) for member in kind])
    if pa.types.is_map(kind):
        return pa.map_(_usual(kind.key_type), _usual(kind.item_type))
    if pa.types.is_nested(kind):
        return pa.list_(_usual(kind.value_type))
    return pa.binary() if "binary" in str(kind) else pa.string() if "string" in str(kind) else kind


def _open(file: InputFile) -> pq.ParquetFile:
    # In nanoseconds, an INT96 past the year 2262 would wrap around.
    return pq.ParquetFile(file.open(), coerce_int96_timestamp_unit="us", page_checksum_verification=True)


@contextmanager
def _explained(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow calls damage an OSError too, but gives it no number. A store's own faults may pass.
        if getattr(error, "errno", None) or is_store_fault(error):
            raise
        fix = "Check 'format', and keep other files out of the folder or start their names with an underscore."
        raise UserError(file.name, f"this file is damaged, or is not Parquet: {str(error).strip()}", fix) from None

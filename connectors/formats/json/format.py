"""JSON Lines, by the quickest reader that is sure of a record: by position, by column, or one at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....plan.core.arrays import Ints, Mask
from ....plan.stages.tables import Field, schema_of
from ...options import TableOptions
from ..arrays import bytes_of, offsets_of, pieces_of
from ..base import MAX_NESTING, InputFile, batch_of
from ..conversion import Converter
from ..faults import Fault, Faults, add_fault
from ..text_format import BOM, ParsedRows, Records, TextFormat
from ..text_out import JsonStyle, json_objects
from .names import HEAD_BYTES, Spellings
from .pattern import MIN_RECORDS, read_by_pattern
from .records import UNION_CHOICES, RecordReader
from .selection import selected

_MIN_COLUMN_BYTES = 1 << 12  # less is read sooner one record at a time
_CHUNK_BYTES, _CHUNK_RECORDS = 1 << 22, 1 << 14
_FIRST_RECORDS = 64
JSON_STRING = r'"(?:[^"\\\x00-\x1f]|\\.)*"'
_TOO_DEEP = Fault(f"this record is nested deeper than the limit of {MAX_NESTING} levels.")


class JsonFormat(TextFormat):
    ending = ".json"

    def __init__(self, options: TableOptions, declared: tuple[Field, ...]) -> None:
        super().__init__(options, declared)
        if options.flag("fail-on-missing-field") and self.skips_bad_records:
            names = f"'{options.name('fail-on-missing-field')}' and '{options.name('ignore-parse-errors')}'"
            raise options.error("fail-on-missing-field", f"{names} cannot both be true.", "Remove one.")
        standard = options.choice("timestamp-format.standard", ("SQL", "ISO-8601"))
        self.style = JsonStyle(standard == "ISO-8601", options.flag("encode.ignore-null-fields"))
        if not options.flag("encode.decimal-as-plain-number", True):
            options.without_meaning("encode.decimal-as-plain-number", why="decimals are always written plainly")
        options.without_meaning("map-null-key.mode", "map-null-key.literal", why="a map never has a NULL key")
        options.without_meaning("decode.json-parser.enabled", why="there is one JSON parser")
        self.converter = Converter(self.times, self.skips_bad_records)
        options.choice("avro-unions", UNION_CHOICES)
        style = options.choice("field-names", ("exact", "any-style"))
        self._in_messages = Spellings(style, options.name("field-names"), learns=True)
        self._in_files: WeakKeyDictionary[InputFile, Spellings] = WeakKeyDictionary()
        self._parsers: dict[Any, Any] = {}  # for ColumnReader

    def layout(self, file: InputFile) -> Spellings:
        if file not in self._in_files:
            declared = [(column.name, column.type) for column in self.in_record(self.declared)]
            self._in_files[file] = self._in_messages.of_file(file.read(0, HEAD_BYTES).removeprefix(BOM), declared)
        return self._in_files[file]

    def in_record(self, fields: tuple[Field, ...]) -> tuple[Field, ...]:
        """What to parse of a record, in order to give these fields."""
        return fields

    def rows_of(
        self, records: Records, found: ParsedRows, reader: RecordReader, fields: tuple[Field, ...], faults: Faults
    ) -> ParsedRows:
        """From what was parsed of some of the records to rows of the declared types."""
        reader.envelopes.refuse(records, found, faults, self.skips_bad_records)
        return self._typed(found, fields, faults)

    def render(self, rows: pa.RecordBatch) -> pa.Array:
        return json_objects(rows, self.style)

    def parse(self, records: Records, fields: tuple[Field, ...], file: InputFile | None, faults: Faults) -> ParsedRows:
        if len(records):
            records = records.refuse(_too_deep(records.text), _TOO_DEEP, faults)
        if not len(records):
            return ParsedRows(pa.RecordBatch.from_pylist([], schema_of(fields)), records.numbers)
        fields, spellings = tuple(map(selected, fields)), self.layout(file) if file else self._in_messages
        reader = RecordReader(self.in_record(fields), self.in_record(self.declared), self.options, spellings)
        found = self._by_pattern(records, reader)
        if found is None:
            records = self.only_utf8(records, faults)
            if bytes_of(records.text).size < _MIN_COLUMN_BYTES:
                found = self._by_record(records, reader, faults)
            else:
                found = _in_order(list(self._by_column(records, reader, spellings, faults)))
        return self.rows_of(records, found, reader, fields, faults)

    def _by_pattern(self, records: Records, reader: RecordReader) -> ParsedRows | None:
        if len(records) < MIN_RECORDS or any(kind.members for _, kind in reader.members):
            return None
        keys = reader.keys_in(records.text[0].as_py())
        columns = read_by_pattern(records.text, keys) if keys else None
        return ParsedRows(batch_of(columns, reader.fields, len(records)), records.numbers) if columns else None

    def _by_column(
        self, records: Records, reader: RecordReader, spellings: Spellings, faults: Faults
    ) -> Iterator[ParsedRows]:
        from .columns import ColumnReader  # a job that reads little never loads the parser

        step = min(len(records) // (bytes_of(records.text).size // _CHUNK_BYTES + 1) + 1, _CHUNK_RECORDS)
        cuts = {*range(0, len(records), step), len(records)}
        if spellings.learns and not spellings.keys and not spellings.style:  # it learns from one record at a time
            cuts.add(min(_FIRST_RECORDS, len(records)))
        for start, end in pairwise(sorted(cuts)):
            chunk = Records(records.text[start:end], records.numbers[start:end])
            columns, doubtful = ColumnReader(reader, spellings, self._parsers).read(chunk)
            if not doubtful.all():
                yield ParsedRows(batch_of(columns, reader.fields, len(chunk)), chunk.numbers).where(~doubtful)
            if doubtful.any():
                yield self._by_record(chunk.where(doubtful), reader, faults)

    def _by_record(self, records: Records, reader: RecordReader, faults: Faults) -> ParsedRows:
        return ParsedRows(
            *reader.read(records.text.to_pylist(), records.numbers.tolist(), faults, self.skips_bad_records)
        )

    def _typed(self, found: ParsedRows, fields: tuple[Field, ...], faults: Faults) -> ParsedRows:
        by_row: Faults = {}
        columns = [
            self.converter.convert(values, column.type, column.name, by_row)
            for values, column in zip(found.batch.columns, fields, strict=True)
        ]
        for row, fault in by_row.items():
            add_fault(faults, int(found.origins[row]), fault)
        return ParsedRows(batch_of(columns, fields, len(found.origins)), found.origins)


def _in_order(pieces: list[ParsedRows]) -> ParsedRows:
    if len(pieces) == 1:
        return pieces[0]
    origins = np.concatenate([piece.origins for piece in pieces])
    if not pieces[0].batch.num_columns:
        return ParsedRows(batch_of([], (), len(origins)), np.sort(origins))
    batch = pa.concat_batches([piece.batch for piece in pieces])
    if (origins[1:] >= origins[:-1]).all():
        return ParsedRows(batch, origins)
    order = np.argsort(origins, kind="stable")
    return ParsedRows(batch.take(order), origins[order])


def _most_openers(text: pa.Array) -> Ints:
    """How many `{` and `[`, which differ by one bit, are in the blocks of 64 bytes that each record touches."""
    bits = [np.packbits(codes | 0x20 == ord("{")) for codes in pieces_of(bytes_of(text))]
    padded = np.concatenate([np.zeros(8, np.uint8), *bits, np.zeros(16 - len(bits[-1]) % 8, np.uint8)])
    before = np.cumsum(np.bitwise_count(padded.view(np.uint64)), dtype=np.int64)
    blocks = offsets_of(text) >> 6
    counts: Ints = before[blocks[1:] + 1] - before[blocks[:-1]]
    return counts


def _too_deep(text: pa.Array) -> Mask:
    offsets = offsets_of(text)
    deep: Mask = np.diff(offsets) > 2 * MAX_NESTING
    if deep.any():
        deep &= _most_openers(text) > MAX_NESTING
    if deep.any():
        bare = pc.replace_substring_regex(text.filter(deep), JSON_STRING, "")
        codes, starts = np.frombuffer(bytes_of(bare), np.uint8) | 0x20, offsets_of(bare)[:-1]
        steps = (codes == ord("{")).astype(np.int8) - (codes == ord("}"))
        depths = np.concatenate([np.zeros(1, np.int32), np.cumsum(steps, dtype=np.int32)])
        deep[deep] = np.maximum.reduceat(depths, starts) - depths[starts] > MAX_NESTING
    return deep

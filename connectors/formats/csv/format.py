"""CSV, by position as in Flink, or by name below a header."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ....plan.core.arrays import Ints, as_mask, only
from ....plan.core.errors import UserError
from ....plan.core.types import SqlType
from ....plan.stages.tables import Field, schema_of
from ...options import TableOptions
from ..arrays import bytes_of, matches, pieces_of, relist
from ..base import MAX_RECORD_BYTES, FileEncoder, InputFile, Part, batch_of
from ..conversion import Converter
from ..faults import Fault, Faults, Spoils, add_fault
from ..names import find_name
from ..numbers import NumberForms
from ..text_format import Excerpt, ParsedRows, Records, TextFormat, too_long
from ..text_out import CsvStyle, csv_header, csv_records
from .grammar import Grammar, literal
from .layout import HEAD_BYTES, CsvLayout, LayoutFinder
from .sieve import Sieve
from .text_headers import NULL_WORDS

_END = r"(?:\r\n?|\n)*$"


class CsvFormat(TextFormat):
    ending = ".csv"

    def __init__(self, options: TableOptions, declared: tuple[Field, ...]) -> None:
        super().__init__(options, declared)
        self._style = _style_of(options)
        self._trims = None if options.text("trim-spaces") is None else options.flag("trim-spaces")
        self._numbers = NumberForms.of(options)
        # Without the option, a file may use any delimiter that has no other job in it.
        taken = {self._style.quote, self._style.escape}
        taken |= {self._style.element_delimiter for column in declared if column.type.members}
        delimiters = (
            [self._style.delimiter] if options.text("field-delimiter") else [c for c in ",;\t|" if c not in taken]
        )
        styles = [replace(self._style, delimiter=delimiter) for delimiter in delimiters]
        self._finder = LayoutFinder(options, declared, styles, self._numbers.decimal)
        self._sieve = Sieve(options, self._finder)
        self._layouts: WeakKeyDictionary[InputFile, CsvLayout] = WeakKeyDictionary()
        if options.flag("write-bigdecimal-in-scientific-notation"):
            options.without_meaning(
                "write-bigdecimal-in-scientific-notation", why="decimals are always written plainly"
            )
        for column in declared:
            if column.type.name == "MAP" or any(member.members for _, member in column.type.members):
                cause = f"CSV has no form for {column.name}, which is {column.type}."
                raise UserError(options.table.place, cause, "Use 'json', 'avro' or 'parquet'.")

    def render(self, rows: pa.RecordBatch) -> pa.Array:
        return csv_records(rows, self._style)

    def encoder(self, stream: pa.NativeFile) -> FileEncoder:
        if self._finder.header in ("names", "skip"):
            stream.write(csv_header([column.name for column in self.declared], self._style))
        return super().encoder(stream)

    def excerpt(self, file: InputFile, part: Part) -> Excerpt:
        layout = self.layout(file)
        start = max(part.start, layout.top_bytes)
        data = file.read(start, part.end) if start < part.end else b""
        return Excerpt(file, start, data, Grammar(layout.style).boundaries(data, layout.terminator, is_whole=True))

    def next_cut(self, file: InputFile, start: int, size: int) -> int:
        """Only a scan from a known boundary can tell a line break in quotes from one that ends a record."""
        layout = self.layout(file)
        grammar = Grammar(layout.style)
        length = max(size, layout.top_bytes - start)
        while len(data := file.read(start, start + length)) == length:
            if end := int(grammar.boundaries(data, layout.terminator, is_whole=False)[-1]):
                return start + end
            if length > MAX_RECORD_BYTES:
                if layout.terminator not in data:
                    raise too_long(file, start)
                return start + data.index(layout.terminator) + 1  # a quote that is never closed
            length *= 2
        return start + len(data)

    def parse(self, records: Records, fields: tuple[Field, ...], file: InputFile | None, faults: Faults) -> ParsedRows:
        layout = CsvLayout(self._style, is_plain=True) if file is None else self.layout(file)
        names = layout.names or tuple(column.name for column in self.declared)
        places = [self._place(column.name, names, file) for column in fields]
        records = self._sieve.data(self.only_utf8(self._sieve.uncommented(records), faults), layout, file, faults)
        cells = widths = None
        if len(records) and not _has_quotes(records, layout.style):
            with suppress(pa.ArrowInvalid):
                cells = _whole_lines(records.text, layout.style) if len(names) == 1 else None
                cells = _read(records.text, layout.style, len(names), places) if cells is None else cells
        if len(records) and (cells is None or cells.num_rows != len(records)):
            records, widths = self._well_formed(records, layout.style, len(names), faults)
            cells = _read(records.text, layout.style, len(names), places) if len(records) else None
        if cells is None:
            return ParsedRows(pa.RecordBatch.from_pylist([], schema_of(fields)), records.numbers)
        by_row: Faults = {}
        converter = self._converter(layout)
        columns = []
        for column, place in zip(fields, places, strict=True):
            text = cells[str(place)].combine_chunks()
            if widths is not None and widths.min() <= place:
                text = only(widths > place, text)
            text = self._text(text, column, layout, by_row)
            columns.append(converter.convert(text, column.type, column.name, by_row))
        for row, fault in by_row.items():
            add_fault(faults, int(records.numbers[row]), fault)
        return ParsedRows(batch_of(columns, fields, len(records)), records.numbers)

    def layout(self, file: InputFile) -> CsvLayout:
        if file not in self._layouts:
            head = file.read(0, HEAD_BYTES)
            self.refuse_other_content(file, head)
            self._layouts[file] = self._finder.find(file, head)
        return self._layouts[file]

    def compare(self, files: Iterable[InputFile]) -> None:
        for file in files if self._finder.header == "auto" else ():
            with suppress(FileNotFoundError):  # a followed folder may lose a file that has been read
                self.layout(file)

    def _converter(self, layout: CsvLayout) -> Converter:
        numbers = replace(
            self._numbers,
            doubts_integers=self._numbers.doubts_integers and not layout.is_plain,
            doubts_fractions=self._numbers.doubts_fractions and layout.may_group_by_point,
        )
        return Converter(self.times, self.skips_bad_records, numbers, self._fix_for)

    def _place(self, name: str, names: tuple[str, ...], file: InputFile | None) -> int:
        places = find_name(name, names, [column.name for column in self.declared])
        if len(places) == 1:
            return places[0]
        assert file is not None
        raise UserError(
            f"{file.name}:{file.line_at(self.layout(file).top_bytes - 1)}",
            f"the header has {'more than one' if places else 'no'} column {name}; it has {', '.join(names)}.",
            f"Make the names agree, or read by position with '{self.options.name('header')}' = 'skip'.",
        )

    def _well_formed(self, records: Records, style: CsvStyle, width: int, faults: Faults) -> tuple[Records, Ints]:
        """The records that can be put in a form that Arrow reads, and how many cells of its own each has."""
        grammar, delimiter = Grammar(style), literal(style.delimiter)
        whole = grammar.record(width)
        good = matches(records.text, whole + _END)
        if good.all():
            return records, np.full(len(records), width)
        others = grammar.tightened(records.text.filter(~good))
        trailing = matches(others, whole + delimiter + _END)  # Flink, too, lets a record end with a delimiter
        others = pc.if_else(trailing, pc.replace_substring_regex(others, delimiter + _END, "\n"), others)
        usable = matches(others, whole + _END)
        lacking = np.zeros(len(others), np.int64)
        numbers = records.numbers[~good]
        for at in np.flatnonzero(~usable)[: None if self.skips_bad_records else 1].tolist():
            text = others[at].as_py().decode()
            cells = grammar.cells(text)
            faults[int(numbers[at])] = fault = self._misshapen(text, cells, style, width)
            if cells and fault.spoils == Spoils.FIELD:
                lacking[at] = width - len(cells)
        padding = pc.binary_repeat(style.delimiter.encode(), lacking)
        others = pc.binary_join_element_wise(pc.replace_substring_regex(others, r"[\r\n]+$", ""), padding, b"\n", b"")
        kept, widths = good.copy(), np.full(len(records), width)
        kept[~good], widths[~good] = usable | (lacking > 0), width - lacking
        return Records(pc.replace_with_mask(records.text, ~good, others), records.numbers).where(kept), widths[kept]

    def _misshapen(self, text: str, cells: list[str] | None, style: CsvStyle, width: int) -> Fault:
        """A short record keeps its row, as in Flink."""
        if cells is None:
            fix = f"Double each quote inside quotes, or set '{self.options.name('disable-quote-character')}' = 'true'."
            fault = Fault("a quote or a line break is out of place in this record.", fix)
        else:
            fix = f"Check the table's columns and '{self.options.name('field-delimiter')}'."
            cause = f"this record has {len(cells)} fields where {width} are expected."
            fault = Fault(cause, fix, Spoils.FIELD if len(cells) < width else Spoils.RECORD)
        if not style.escape and any(char and f"\\{char}" in text for char in (style.quote, style.delimiter)):
            option = self.options.name("escape-character")
            return Fault(fault.cause, f"If its backslash is an escape, as Spark writes it, add '{option}' = '\\'.")
        return fault

    def _text(self, text: pa.Array, column: Field, layout: CsvLayout, faults: Faults) -> pa.Array:
        trims = layout.is_padded if self._trims is None else self._trims
        text = self._nulls(pc.utf8_trim_whitespace(text) if trims else text, column.type)
        return self._elements(text, column, faults) if column.type.members else text

    def _nulls(self, text: pa.Array, kind: SqlType) -> pa.Array:
        """An empty cell is NULL, except that it is an empty STRING or ARRAY, as in Flink."""
        for null in {self._style.null, None if kind.name in ("STRING", "BYTES", "ARRAY") else ""} - {None}:
            if (present := pc.not_equal(text, null)).false_count:
                text = only(present, text)
        return text

    def _elements(self, text: pa.Array, column: Field, faults: Faults) -> pa.Array:
        lists = pc.split_pattern(text, self._style.element_delimiter)
        kinds = [kind for _, kind in column.type.members]
        if column.type.name == "ARRAY":
            lists = pc.if_else(pc.equal(text, ""), pa.scalar([], lists.type), lists)
            return relist(lists, self._nulls(lists.flatten(), kinds[0]))
        misfit = as_mask(pc.not_equal(pc.list_value_length(lists), len(kinds)))
        fault = Fault(f"{column.name} does not have the {len(kinds)} fields of {column.type}.", spoils=Spoils.FIELD)
        for row in np.flatnonzero(misfit).tolist():
            add_fault(faults, row, fault)
        lists = pc.list_slice(lists, 0, len(kinds), return_fixed_size_list=True)  # fills up with NULLs, as Flink does
        members = [self._nulls(pc.list_element(lists, at), kind) for at, kind in enumerate(kinds)]
        return pa.StructArray.from_arrays(members, column.type.arrow.names, mask=lists.is_null())

    def _fix_for(self, text: str) -> str | None:
        if text.lower() in NULL_WORDS:
            return f"If it stands for no value, add '{self.options.name('null-literal')}' = '{text}'."
        return None


def _style_of(options: TableOptions) -> CsvStyle:
    def character(key: str, default: str | None = None) -> str | None:
        value = options.text(key, default or "") or None
        if value and (escape := re.fullmatch(r"\\t|\\u([0-9a-fA-F]{4})", value)):
            value = chr(int(escape[1], 16)) if escape[1] else "\t"
        if value is None and options.text(key) is None:
            return None
        if not value or len(value) != 1 or not value.isascii() or value in "\r\n\0":
            raise options.invalid(key, "one ASCII character")
        return value

    quote = character("quote-character", '"')
    if options.flag("disable-quote-character"):
        if options.text("quote-character") is not None:
            raise options.error("quote-character", "quotes are both set and turned off.", "Remove one of the options.")
        quote = None
    delimiter, escape = character("field-delimiter") or ",", character("escape-character")
    if delimiter in (quote, escape):
        raise options.invalid("field-delimiter", "different from the quote and the escape character")
    elements = options.text("array-element-delimiter") or ";"
    # A quote that escapes itself is what plain CSV does anyway.
    return CsvStyle(delimiter, quote, None if escape == quote else escape, options.text("null-literal"), elements)


def _has_quotes(records: Records, style: CsvStyle) -> bool:
    """Arrow makes the best of misplaced quotes, so records with quotes are checked first."""
    return bool(style.quote and (np.frombuffer(bytes_of(records.text), np.uint8) == ord(style.quote)).any())


def _whole_lines(text: pa.Array, style: CsvStyle) -> pa.Table | None:
    """The one cell of each line, if none has anything to be parsed. This is how scripts read raw text."""
    cells = pc.ascii_rtrim(text.view(pa.string()), "\r\n")
    marks = {style.delimiter, style.escape or style.delimiter}
    for codes in pieces_of(bytes_of(cells)):
        if codes.min(initial=255) < ord(" ") or any((codes == ord(mark)).any() for mark in marks if mark >= " "):
            return None
    return pa.table({"0": cells})


def _read(text: pa.Array, style: CsvStyle, width: int, places: list[int]) -> pa.Table:
    data = bytes_of(text)
    names, wanted = [str(place) for place in range(width)], [str(place) for place in set(places) or [0]]
    return pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=style.delimiter,
            quote_char=style.quote or False,
            escape_char=style.escape or False,
            newlines_in_values=True,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
        ),
    )

"""What JSON and CSV share: records are lines of text, in a file or one to a message."""

import codecs
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...plan.core.arrays import Bytes, Ints, Mask, codes_of, cut_at
from ...plan.core.errors import UserError
from ...plan.stages.tables import Field
from ..base import Decoded, Record, Rejected
from ..options import TableOptions
from .arrays import bytes_of, find_byte, find_rare_byte, is_utf8, matches
from .base import MAX_RECORD_BYTES, FileEncoder, FileFormat, InputFile, MessageFormat, Parsed, Part, joined
from .faults import Fault, Faults, Spoils, rowless
from .text_out import UnwritableError, lines
from .time_text import TimeForms

NEWLINE = ord("\n")
BOM = codecs.BOM_UTF8
TOO_LONG = Fault(
    f"this record is longer than the limit of {MAX_RECORD_BYTES >> 20} MiB.", "Put each record on a line of its own."
)
_PROBE_BYTES = 1 << 12
_UTF8 = (
    r"^(?:[\x00-\x7f]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|(?:[\xe1-\xec\xee\xef]"
    r"|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf])*$"
)


@dataclass(frozen=True)
class Records:
    """Some of a batch's records, each with its line break, and their numbers in that batch."""

    text: pa.Array
    numbers: Ints

    def __len__(self) -> int:
        return len(self.numbers)

    def where(self, keep: Mask) -> "Records":
        return self if keep.all() else Records(self.text.filter(keep), self.numbers[keep])

    def refuse(self, bad: Mask, fault: Fault, faults: Faults) -> "Records":
        """The other records."""
        faults.update(dict.fromkeys(self.numbers[bad].tolist(), fault))
        return self.where(~bad)

    def first_bytes(self) -> Bytes:
        codes, offsets = codes_of(self.text)
        return codes.take(offsets[:-1])


@dataclass(frozen=True)
class ParsedRows:
    """Rows, and for each the number of its record."""

    batch: pa.RecordBatch
    origins: Ints

    def where(self, keep: Mask) -> "ParsedRows":
        return self if keep.all() else ParsedRows(self.batch.filter(keep), self.origins[keep])


@dataclass(frozen=True)
class Excerpt:
    """A file's bytes from `start` on, and where in them each record begins and the last one ends."""

    file: InputFile
    start: int
    data: bytes
    offsets: Ints

    def texts(self) -> pa.Array:
        if len(self.data) > MAX_RECORD_BYTES and (lengths := np.diff(self.offsets)).max() > MAX_RECORD_BYTES:
            raise too_long(self.file, self.start + int(self.offsets[lengths.argmax()]))
        if not self.data or self.data.endswith(b"\n"):
            return cut_at(self.data, self.offsets)
        return cut_at(self.data + b"\n", np.append(self.offsets[:-1], len(self.data) + 1))

    def record(self, number: int) -> Record:
        raw = self.data[self.offsets[number] : self.offsets[number + 1]].removesuffix(b"\n").removesuffix(b"\r")
        return Record(f"{self.file.name}:{self._line_numbers[number]}", raw)

    @cached_property
    def _line_numbers(self) -> Ints:
        breaks = find_byte(self.data, NEWLINE)
        above = np.searchsorted(breaks, self.offsets) if len(breaks) else np.arange(len(self.offsets))
        return above + self.file.line_at(self.start)


class TextFormat(FileFormat, MessageFormat):
    def __init__(self, options: TableOptions, declared: tuple[Field, ...]) -> None:
        super().__init__(options, declared)
        self.skips_bad_records = options.flag("ignore-parse-errors")
        self.times = TimeForms.of(options)
        try:
            self.charset = codecs.lookup(options.text("charset", "utf-8")).name
            "".encode(self.charset)
        except LookupError:
            raise options.invalid("charset", "the name of an encoding, such as 'GBK' or 'windows-1252'") from None

    @abstractmethod
    def parse(self, records: Records, fields: tuple[Field, ...], file: InputFile | None, faults: Faults) -> ParsedRows:
        """The rows of records that are not blank, in order. Rows of records in `faults` may be among them."""

    @abstractmethod
    def render(self, rows: pa.RecordBatch) -> pa.Array:
        """Each row's text, without a line break."""

    def layout(self, file: InputFile) -> object:
        """Equal for files whose records are parsed alike."""
        return None

    def excerpt(self, file: InputFile, part: Part) -> Excerpt:
        data = file.read(part.start, part.end)
        if part.start == 0:
            self.refuse_other_content(file, data)
        return Excerpt(file, part.start, data, line_boundaries(data, NEWLINE))

    def next_cut(self, file: InputFile, start: int, size: int) -> int:
        """The end of a part that begins at `start`, which is `start` itself at the file's end."""
        probed = start + size - 1
        length = _PROBE_BYTES
        while (found := (data := file.read(probed, probed + length)).find(NEWLINE)) < 0:
            if len(data) < length:
                return file.size
            if length > MAX_RECORD_BYTES:
                raise too_long(file, probed)
            length *= 4
        return probed + found + 1

    def cut(self, file: InputFile, size: int) -> list[Part]:
        if not file.is_streamed and file.size <= size:
            return [Part(0, file.size, file.size)]
        parts, start = [], 0
        while (end := self.next_cut(file, start, size)) > start:
            parts.append(Part(start, end, end - start))
            start = end
        return parts

    def read(self, file: InputFile, part: Part, fields: tuple[Field, ...]) -> Decoded:
        return self.read_all([(file, part)], fields)[0]

    def read_all(
        self, pieces: Sequence[tuple[InputFile, Part]], fields: tuple[Field, ...]
    ) -> tuple[Decoded, list[int]]:
        """Files that are laid out alike are parsed in one call, which costs far more than a small file does."""
        runs = groupby(pieces, lambda piece: self.layout(piece[0]))
        found = [self._read_alike([self.excerpt(*piece) for piece in run], fields) for _, run in runs]
        return joined([decoded for decoded, _ in found]), [count for _, counts in found for count in counts]

    def decode(self, values: Sequence[bytes], fields: tuple[Field, ...], position: Callable[[int], str]) -> Parsed:
        faults: Faults = {}
        texts = [*(values if self.charset == "utf-8" else self._transcoded(values, faults)), b""]
        lengths = np.fromiter(map(len, texts), np.int64, len(texts) - 1)
        for number in np.flatnonzero(lengths > MAX_RECORD_BYTES).tolist():
            faults[number], texts[number], lengths[number] = Fault(TOO_LONG.cause), b"", 0
        text = cut_at(b"\n".join(texts), np.append(0, (lengths + 1).cumsum()))
        rows, rejected = self._decode(text, fields, None, lambda at: Record(position(at), values[at]), faults)
        return Parsed(rows.batch, rows.origins, rejected)

    def encode(self, rows: pa.RecordBatch) -> list[bytes]:
        values: list[bytes] = self.text_of(rows).cast(pa.binary()).to_pylist()
        return values

    def encoder(self, stream: pa.NativeFile) -> FileEncoder:
        return _LineEncoder(self, stream)

    def text_of(self, rows: pa.RecordBatch) -> pa.Array:
        if self.charset != "utf-8":
            raise self.options.error("charset", "output is always UTF-8.", f"Remove '{self.options.name('charset')}'.")
        try:
            return self.render(rows)
        except UnwritableError as error:
            fix = "Choose other delimiters or quotes, or another format."
            raise UserError(self.options.table.place, f"cannot write {self.options.table.name}: {error}", fix) from None

    def only_utf8(self, records: Records, faults: Faults) -> Records:
        if is_utf8(bytes_of(records.text)):  # no character can span two records, since each ends in a line break
            return records
        return records.refuse(~matches(records.text, _UTF8), self._not_utf8("this record"), faults)

    def refuse_other_content(self, file: InputFile, head: bytes) -> None:
        """A whole file of another kind is a mistake in the script, and not a run of bad records."""
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head[:8].count(0) == 4:
            fault = self._not_utf8("this file", "UTF-16")
            raise UserError(f"{file.name}:1", fault.cause, fault.fix)
        for magic, kind, fix in (
            (b"PAR1\x15", "Parquet", "Use 'format' = 'parquet'."),
            (b"Obj\x01", "Avro", "Use 'format' = 'avro'."),
            (b"\x1f\x8b", "gzip", "End its name with .gz."),
            (b"\x28\xb5\x2f\xfd", "Zstandard", "End its name with .zst."),
            (b"\xfd7zXZ", "xz", "Unpack it, or compress it with gzip, bzip2 or zstd."),
            (b"PK\x03\x04", "a zip archive or a spreadsheet", "Unpack it, or export it as text."),
        ):
            if head.startswith(magic):
                raise UserError(f"{file.name}:1", f"this file is {kind}, not {self.ending[1:].upper()}.", fix)

    def _not_utf8(self, subject: str, example: str = "windows-1252") -> Fault:
        option = self.options.name("charset")
        return Fault(f"{subject} is not UTF-8 text.", f"Name its encoding, such as '{option}' = '{example}'.")

    def _transcoded(self, values: Sequence[bytes], faults: Faults) -> list[bytes]:
        texts = []
        for number, value in enumerate(values):
            try:
                texts.append(value.decode(self.charset).encode())
            except UnicodeError:
                texts.append(b"")
                faults[number] = Fault(f"this record is not {self.charset} text.")
        return texts

    def _read_alike(self, excerpts: list[Excerpt], fields: tuple[Field, ...]) -> tuple[Decoded, list[int]]:
        firsts = [0, *accumulate(len(excerpt.offsets) - 1 for excerpt in excerpts)]

        def record(number: int) -> Record:
            at = bisect_right(firsts, number) - 1
            return excerpts[at].record(number - firsts[at])

        texts = [excerpt.texts() for excerpt in excerpts]
        text = texts[0] if len(texts) == 1 else pa.concat_arrays(texts)
        rows, rejected = self._decode(text, fields, excerpts[0].file, record, {})
        decoded = Decoded(rows.batch, lambda numbers: [record(rows.origins[row]) for row in numbers], rejected)
        return decoded, np.diff(np.searchsorted(rows.origins, firsts)).tolist()

    def _decode(
        self,
        text: pa.Array,
        fields: tuple[Field, ...],
        file: InputFile | None,
        record: Callable[[int], Record],
        faults: Faults,
    ) -> tuple[ParsedRows, tuple[Rejected, ...]]:
        rows = self.parse(_tidied(Records(text, np.arange(len(text)))), fields, file, faults)
        rejected = tuple(self._set_aside(record(at), fault) for at, fault in sorted(faults.items()))
        return rows.where(~np.isin(rows.origins, rowless(faults))) if faults else rows, rejected

    def _set_aside(self, record: Record, fault: Fault) -> Rejected:
        if fault.spoils == Spoils.INPUT:
            raise UserError(record.position, fault.cause, fault.fix)
        return self.reject(record, fault.cause, fault.fix)


@dataclass(frozen=True)
class _LineEncoder:
    format: TextFormat
    stream: pa.NativeFile

    def write(self, rows: pa.RecordBatch) -> None:
        self.stream.write(lines(self.format.text_of(rows)))

    def close(self) -> None:
        pass


def line_boundaries(data: bytes, terminator: int) -> Ints:
    ends = find_rare_byte(data, terminator) + 1
    return np.concatenate([[0], ends, [len(data)]] if data and data[-1] != terminator else [[0], ends])


def too_long(file: InputFile, offset: int) -> UserError:
    return UserError(f"{file.name}:{file.line_at(offset)}", TOO_LONG.cause, TOO_LONG.fix)


def _tidied(records: Records) -> Records:
    """Without blank lines and byte-order marks, which joined files have in their middle too."""
    if not len(records):
        return records
    first = records.first_bytes()
    if (marked := first == BOM[0]).any():
        bare = pc.replace_substring_regex(records.text.filter(marked), r"^\xef\xbb\xbf", "")
        records = Records(pc.replace_with_mask(records.text, marked, bare), records.numbers)
    blank = marked | (first <= ord(" "))
    if blank.any():
        blank[blank] = matches(records.text.filter(blank), r"^[ \t\r\n\x1a]*$")
    return records.where(~blank)

"""The lines of a CSV file that are no records: comments, empty rows, repeated headers and totals.

Each line is judged by itself, so that it fares alike however the file is cut, and whether or not it is still growing.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....plan.core.arrays import Mask, as_mask
from ....plan.core.types import NUMBERS
from ...options import TableOptions
from ..arrays import bytes_of, count_byte, find_byte, matches, offsets_of
from ..base import InputFile
from ..faults import Fault, Faults, Spoils
from ..names import find_name, folded, spelled_pattern
from ..text_format import Records
from .grammar import Grammar, literal
from .layout import CsvLayout, LayoutFinder

_TOTAL = (
    "totals?|totale|totales|totaal|totalt|sum|summe|suma|summa|somme|soma|gesamt(?:summe|ergebnis|betrag)?|insgesamt"
    "|zwischensumme|ergebnis|razem|toplam|итого?|всего|合计|总计|小计|汇总|合計|総計|總計|小計|합계|총계"
)
_SCOPE = "grand|sub|sous|gran|overall|net|running|account|campaign|report|page|daily|weekly|monthly|period"
# A sure label stands for a total in any row. A loose one, as in "Total Wine", needs an empty cell beside it.
_SURE_LABEL = (
    rf"(?i:(?:(?:{_SCOPE})[ -]?)?(?:{_TOTAL})"
    r"(?: ?[:：(]TEXT| (?:-|of|for|all|général|general|geral|cost|spend|amount)(?: TEXT)?)?|overall|summary)"
)
_LOOSE_LABEL = rf"(?i:(?:TEXT )?(?:{_TOTAL})(?: TEXT)?|average|avg|mean)"
_NUMBER = r"[-+(]?(?:[$€£¥] ?)?\d[\d.,' ]*(?:[%€)])?"
_EPOCH = r"1\d{9}(?:\d{3}){0,3}"


class Sieve:
    def __init__(self, options: TableOptions, finder: LayoutFinder) -> None:
        self._finder = finder
        self._totals = options.choice("total-rows", ("stop", "skip", "keep"), "stop")
        option = options.name("total-rows")
        self._total_fault = Fault(
            "this line looks like a row of totals, which would count the other rows twice.",
            f"Add '{option}' = 'skip' to pass over such lines, or '{option}' = 'keep' if they are records.",
        )
        self._names = [column.name for column in finder.declared]

    def uncommented(self, records: Records) -> Records:
        has_some = self._finder.has_comments and len(records)
        return records.where(records.first_bytes() != ord("#")) if has_some else records

    def data(self, records: Records, layout: CsvLayout, file: InputFile | None, faults: Faults) -> Records:
        """The records that hold data. Every message does, and every line with a time of day."""
        if file is None or not len(records):
            return records
        has_one_column = len(layout.names or self._names) == 1
        if has_one_column and not count_byte(bytes_of(records.text), ord(layout.style.delimiter)):
            return records.where(~as_mask(pc.equal(records.text, layout.header))) if layout.header else records
        suspect = ~_has_time_of_day(records.text)
        if not suspect.any():
            return records
        suspects = records.where(suspect)
        text, patterns = suspects.text.cast(pa.string()), _Patterns(layout)
        names, totals = patterns.names(self._names), self._total_patterns(layout, patterns)
        # One pass leaves few lines for the closer looks.
        suspect[suspect] = is_near = matches(text, "|".join([patterns.empty, names, *totals]))
        filler = as_mask(pc.equal(records.text, layout.header)) if layout.header else np.zeros(len(records), bool)
        if is_near.any():
            text, numbers = text.filter(is_near), suspects.numbers[is_near]
            found = self._empty(text, layout, patterns) | self._headers(text, layout, names, numbers, faults)
            if totals:
                is_total = ~found & self._is_total(text, totals, patterns)
                if self._totals == "stop":
                    faults.update(dict.fromkeys(numbers[is_total].tolist(), self._total_fault))
                found |= is_total
            filler[suspect] |= found
        return records.where(~filler)

    def _empty(self, text: pa.Array, layout: CsvLayout, patterns: "_Patterns") -> Mask:
        if self._finder.header == "none" or (layout.is_plain and not layout.header):
            return np.zeros(len(text), bool)
        return matches(text, patterns.empty) & ~matches(text, patterns.written_empty)

    def _headers(self, text: pa.Array, layout: CsvLayout, pattern: str, numbers: np.ndarray, faults: Faults) -> Mask:
        """Joined files have headers in their middle, which may be quoted or ordered in another way."""
        found = np.zeros(len(text), bool)
        finder = self._finder
        if finder.header in ("none", "skip") or layout.is_plain or len(layout.names or self._names) == 1:
            return found
        for line in pc.unique(text.filter(matches(text, pattern))).to_pylist():
            cells = [cell.strip() for cell in Grammar(layout.style).cells(line) or []]
            if finder.names_most_columns(cells) and not any(map(str.isdigit, cells)) and not finder.is_record(cells):
                found |= (same := as_mask(pc.equal(text, line)))
                if [*map(folded, cells)] != [*map(folded, layout.names or self._names)]:
                    cause = "this line is a header, with other columns than the lines above it."
                    fault = Fault(cause, "Begin a new file here, in the same folder.", Spoils.INPUT)
                    faults.update(dict.fromkeys(numbers[same].tolist(), fault))
        return found

    def _total_patterns(self, layout: CsvLayout, patterns: "_Patterns") -> list[str]:
        if self._totals == "keep" or layout.is_plain or len(layout.names or self._names) == 1:
            return []
        found = [patterns.label(_SURE_LABEL) + "|" + patterns.first("All"), patterns.label(_LOOSE_LABEL)]
        others = [column.name for column in self._finder.declared if column.type.name not in NUMBERS]
        if layout.names and len(others) > 1:
            places = {at for name in others for at in find_name(name, layout.names, self._names)}
            if 0 in places:
                found.append(patterns.only_numbers(len(layout.names), places))
        return found

    @staticmethod
    def _is_total(text: pa.Array, totals: list[str], patterns: "_Patterns") -> Mask:
        sure, loose, *unlabelled = (matches(text, pattern) for pattern in totals)
        has_number, has_blank = matches(text, patterns.any(_NUMBER)), matches(text, patterns.any(r"(?:-+)?"))
        is_labelled = (sure | (loose & has_blank)) & ~matches(text, patterns.any(_EPOCH))
        found: Mask = has_number & np.logical_or.reduce([is_labelled, *unlabelled])
        return found | (sure & matches(text, patterns.lone_cell))


class _Patterns:
    """Patterns over whole lines, each with its line break."""

    def __init__(self, layout: CsvLayout) -> None:
        self._delimiter = delimiter = literal(layout.style.delimiter)
        self._quote = quote = literal(layout.style.quote or '"')
        self._space = "" if layout.style.delimiter == " " else " *"
        self._end = r"[\r\n]*$"
        blank = self._cell("")
        self.empty = rf"^(?:{blank}{delimiter})+{blank}{self._end}"
        self.written_empty = rf"^{quote} *{quote}(?:{delimiter} *)+{self._end}"  # the sink's row of empty values
        self.lone_cell = rf"^[^{delimiter}]*(?:{delimiter}{blank})*{self._end}"

    def any(self, content: str) -> str:
        return f"(?:^|{self._delimiter}){self._cell(content)}(?:{self._delimiter}|{self._end})"

    def first(self, content: str) -> str:
        return f"^{self._cell(content)}{self._delimiter}"

    def label(self, words: str) -> str:
        return self.any(rf"[*=]* ?(?:{words}) ?[*=]*".replace("TEXT", rf"[^{self._delimiter}\r\n]*"))

    def names(self, names: list[str]) -> str:
        """A line with two of the names, or with the only one."""
        cell = self._cell(f"(?i:{'|'.join(map(spelled_pattern, names))})")
        second = f"{self._delimiter}(?:.*{self._delimiter})?{cell}" if len(names) > 1 else ""
        return f"(?:^|{self._delimiter}){cell}{second}(?:{self._delimiter}|{self._end})"

    def only_numbers(self, width: int, blanks: set[int]) -> str:
        cells = (self._cell("" if at in blanks else f"(?:{_NUMBER})?") for at in range(width))
        return f"^{self._delimiter.join(cells)}{self._end}"

    def _cell(self, content: str) -> str:
        space = self._space
        return f"{space}(?:{self._quote} *(?:{content}) *{self._quote}|(?:{content})){space}"


def _has_time_of_day(text: pa.Array) -> Mask:
    """Which records have a colon between digits."""
    data, offsets = bytes_of(text), offsets_of(text)
    codes, colons = np.frombuffer(data, np.uint8), find_byte(data, ord(":"))
    zero = np.uint8(ord("0"))
    colons = colons[(codes[colons - 1] - zero < 10) & (codes.take(colons + 1, mode="clip") - zero < 10)]
    found: Mask = np.diff(np.searchsorted(colons, offsets)) > 0
    return found

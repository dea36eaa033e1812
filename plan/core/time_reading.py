"""Times from text, by Java's patterns. Each stretch between optional sections is one regular expression."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Ints, Mask, all_match, as_mask, for_each_distinct, groups, only, to_numpy
from .moments import DAY_SECONDS, Moments, month_start
from .time_patterns import MODIFIED_JULIAN_1970, ZONE_LETTERS, Field, Part, fields_of, names_for, parts_of
from .time_writing import weekdays
from .zones import read_zone

_DAY = r"(?P<y>\d{4})-(?P<M>\d\d?)-(?P<d>\d\d?)"
_TIME = r"(?P<H>\d\d?):(?P<m>\d\d?):(?P<s>\d\d?)(?:\.(?P<S>\d{0,9}))?"
# What CAST reads.
_FORMS = {
    "DATE": r"^(?P<y>\d{1,4})(?:-(?P<M>\d\d?)(?:-(?P<d>\d\d?))?)?(?: |$)",
    "TIME": r"^(?P<H>[01]?\d|2[0-3])(?::(?P<m>\d\d?)(?::(?P<s>\d\d?)(?:\.(?P<S>\d{0,9}))?)?)?$",
    "TIMESTAMP": f"^{_DAY}(?: {_TIME})?$",
}
_USUAL_TIMESTAMP = r"^[1-9]\d{3}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d{1,6})?$"  # Arrow reads it in the same way, and sooner
_OFFSET = r"[+-]\d\d(?::?\d\d){0,2}"
_NAMED_OFFSET = r"(?:GMT|UTC?)(?:[+-]\d\d?(?::\d\d){0,2})?"
# The short names of zones that are in common use, in hours ahead of UTC. As in Java, CST is that of America.
_ZONE_HOURS = {
    "EST": -5,
    "EDT": -4,
    "CST": -6,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "HST": -10,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "JST": 9,
    "KST": 9,
    "HKT": 8,
    "SGT": 8,
}
_MOST_DIGITS = {"y": 4, "u": 4, "Y": 4, "D": 3, "g": 7, "A": 8, "n": 9, "N": 14, "S": 9, "e": 1, "c": 1, "W": 1, "F": 1}
_SAME = {"L": "M", "u": "y", "q": "Q", "e": "E", "c": "E"}
_Found = list[tuple[Field, pa.Array]]  # the text of each field, which is NULL or empty where it is missing


@dataclass(frozen=True)
class Readings:
    """Times as they are written, and how far each is ahead of UTC if it says so."""

    moments: Moments
    offsets: pa.Array | None = None

    def instants(self, zone: str, later: bool = False) -> Moments:
        """`zone` is for those that name none."""
        local = self.moments.instants(zone, later)
        if self.offsets is None:
            return local
        own = self.moments.seconds - to_numpy(self.offsets)
        return replace(local, seconds=np.where(as_mask(self.offsets.is_valid()), own, local.seconds))


def read_standard(texts: pa.Array, type_name: str) -> Moments:
    if type_name.startswith("TIMESTAMP") and all_match(texts, _USUAL_TIMESTAMP):
        with suppress(pa.ArrowInvalid):
            return Moments.of(texts.cast(pa.timestamp("us")))
    matches = pc.extract_regex(texts, _FORMS[type_name.removesuffix("_LTZ")])
    found = [(Field(name, 1), column) for name, column in zip(matches.type.names, matches.flatten(), strict=True)]
    return _Numbers(found, as_mask(matches.is_valid()), False).moments()


def read_times(texts: pa.Array, pattern: str, simple: bool = False) -> Readings:
    """A `simple` pattern needs no leading zeros, takes names in any form, and ignores what follows it."""
    parts = parts_of(pattern, simple)
    _require_a_day({field.letter for field in fields_of(parts)}, simple)
    found, rest = _match(pc.ascii_ltrim(texts, " ") if simple else texts, parts, simple)
    fits = as_mask(rest.is_valid() if simple else pc.equal(rest, ""))
    moments = _Numbers([each for each in found if each[0].letter not in ZONE_LETTERS], fits, simple).moments()
    zones = [_present(text) for field, text in found if field.letter in ZONE_LETTERS]
    return _in_zones(moments, pc.coalesce(*zones)) if zones else Readings(moments)


def _require_a_day(letters: set[str], simple: bool) -> None:
    """Java would take these, and give a day that the text does not mean."""
    if "Y" in letters and "w" not in letters:
        raise ValueError("Y is the year of a week, and this time pattern has no week\nWrite yyyy for the year.")
    if letters & {*"wWF"} and not letters & {*"dD"} and not ("w" in letters and (simple or letters & {*"Eec"})):
        raise ValueError("this time pattern has a week but no day\nAdd dd, or write YYYY-ww-e.")


def _match(texts: pa.Array, parts: tuple[Part, ...], simple: bool) -> tuple[_Found, pa.Array]:
    """Also gives the text that follows, or NULL where they do not fit. An optional section that fits is taken."""
    found: _Found = []
    for is_optional, run in itertools.groupby(parts, lambda part: isinstance(part, tuple)):
        stretch = list(run)
        for section in (each for each in stretch if isinstance(each, tuple)):
            inner, rest = _match(texts, section, simple)
            found += [(field, only(rest.is_valid(), text)) for field, text in inner]
            texts = pc.coalesce(rest, texts)
        if not is_optional:
            regex = "".join(_regexes(stretch, simple))
            *columns, texts = pc.extract_regex(texts, f"^{regex}(?P<rest>(?s:.*))").flatten()
            found += zip(fields_of(tuple(stretch)), columns, strict=True)
    return found, texts


def _regexes(parts: list[Part], simple: bool) -> Iterator[str]:
    for number, part in enumerate(parts):
        if isinstance(part, Field):
            yield f"{f' {{0,{part.padded}}}' if part.padded else ''}(?P<field{number}>{_regex(part, simple)})"
        elif isinstance(part, str):
            yield re.escape(part)


def _regex(field: Field, simple: bool) -> str:
    letter, width = field.letter, field.width
    if letter in ZONE_LETTERS:
        if letter in "Vvz":
            return rf"{_NAMED_OFFSET}\b|{_OFFSET}|[A-Za-z][\w+-]*(?:/[\w+-]+)*"
        return f"Z|{_OFFSET}|{_NAMED_OFFSET}" + "".join(f"|{name}" for name in _ZONE_HOURS if simple)
    if names := names_for(field, simple):
        if len(set(names)) < len(names):
            raise ValueError(
                f"{field} gives one letter, which cannot be read back\nWrite {letter * 3} or {letter * 4}."
            )
        if not simple:
            return "|".join(names)
        return f"(?i:{'|'.join(name for form in (4, 3) for name in names_for(Field(letter, form), True) or ())})"
    if _is_short_year(field, simple):
        return r"\d\d(?:\d\d)??" if simple else r"\d\d"
    if letter == "S" and not simple:
        return rf"\d{{{width}}}"
    most = 1 if simple and letter == "u" else _MOST_DIGITS.get(letter, 2)
    least = most if letter in "yY" and width > 2 else 1 if simple else min(width, most)
    return rf"\d{{{least},{max(most, width if letter in 'yuYec' and not simple else 0)}}}"


def _is_short_year(field: Field, simple: bool) -> bool:
    return field.width == 2 and field.letter in ("yY" if simple else "yYu")


def _present(texts: pa.Array) -> pa.Array:
    is_empty = pc.equal(texts, "")
    return only(pc.invert(is_empty), texts) if is_empty.true_count else texts


class _Numbers:
    """What the fields say. One that a pattern has twice must say the same."""

    def __init__(self, found: _Found, fits: Mask, simple: bool) -> None:
        self._fits, self._simple = fits, simple
        by_letter: dict[str, list[pa.Array]] = defaultdict(list)
        for field, texts in found:
            letter = "E" if simple and field.letter == "u" else _SAME.get(field.letter, field.letter)
            by_letter[letter].append(self._read(field, _present(texts)))
        self._values = {letter: pc.coalesce(*values) for letter, values in by_letter.items()}
        for letter, (_, *others) in by_letter.items():
            for other in others:
                self._fits = self._fits & ~as_mask(pc.not_equal(other, self._values[letter]))

    def moments(self) -> Moments:
        (midnights, is_day), (seconds, nanos, is_time) = self._days(), self._times()
        return Moments(midnights + seconds, nanos, self._fits & is_day & is_time)

    def _read(self, field: Field, texts: pa.Array) -> pa.Array:
        """Months, quarters and days of the week count from 1."""
        if names := names_for(Field(field.letter, 3) if self._simple and field.width > 2 else field, self._simple):
            if self._simple:
                texts, names = pc.ascii_upper(pc.utf8_slice_codeunits(texts, 0, 3)), [name.upper() for name in names]
            return pc.add(pc.index_in(texts, pa.array(names)).cast(pa.int64()), int(field.letter not in "aBG"))
        if field.letter == "S":
            return pc.ascii_rpad(texts, 9, "0").cast(pa.int64())
        numbers = texts.cast(pa.int64())
        if _is_short_year(field, self._simple):
            first = 1950 if self._simple else 2000
            return pc.if_else(
                pc.less(numbers, 100), pc.add(pc.modulo(pc.subtract(numbers, first), 100), first), numbers
            )
        return pc.add(pc.remainder(numbers, 7), 1) if self._simple and field.letter == "u" else numbers

    def _of(self, letter: str, default: Ints | int = 0) -> Ints:
        if letter not in self._values:
            return np.full(len(self._fits), default)
        values = self._values[letter]
        return np.where(self._has(letter), to_numpy(values), default) if values.null_count else to_numpy(values)

    def _has(self, letter: str) -> Mask:
        return as_mask(self._values[letter].is_valid()) if letter in self._values else np.zeros(len(self._fits), bool)

    def _days(self) -> tuple[Ints, Mask]:
        year, month, day = self._of("y", self._of("Y", 1970)), self._of("M", 1), self._of("d", 1)
        januaries = (year - 1970) * 12
        midnights = month_start(januaries + month - 1) + (day - 1) * DAY_SECONDS
        real = (month >= 1) & (month <= 12) & (day >= 1) & (midnights < month_start(januaries + month))
        if self._values.keys().isdisjoint("GDwgE"):
            return midnights, real
        new_year, lacks_day = month_start(januaries), ~self._has("d")
        by_day = new_year + (self._of("D", 1) - 1) * DAY_SECONDS
        by_week = new_year + (7 * self._of("w", 1) + self._of("E", 1) - 8 - weekdays(new_year)) * DAY_SECONDS
        by_count = (self._of("g") - MODIFIED_JULIAN_1970) * DAY_SECONDS
        choices = [self._has(letter) & lacks_day for letter in "gDw"]
        midnights = np.select(choices, [by_count, by_day, by_week], midnights)
        real &= (by_day >= new_year) & (by_day < month_start(januaries + 12)) & (self._of("G", 1) == 1)
        real &= (self._of("w", 1) >= 1) & (self._of("w", 1) <= 53) & (self._of("E", 1) >= 1) & (self._of("E") <= 7)
        if not self._simple:
            is_dated = self._has("y") & (self._has("D") | (self._has("M") & ~lacks_day))
            real &= ~(is_dated & self._has("E")) | (self._of("E") == weekdays(midnights) + 1)
        return midnights, real

    def _times(self) -> tuple[Ints, Ints, Mask]:
        hour, minute, second, nanos = self._of("H"), self._of("m"), self._of("s"), self._of("S", self._of("n"))
        if not self._values.keys().isdisjoint("hKk"):
            written, period = self._of("h", self._of("K")), self._of("B")
            is_later = (self._of("a") == 1) | np.isin(period, (1, 3, 4)) | ((period == 5) & (written % 12 >= 6))
            on_the_dial = np.where(self._has("a") | self._has("B"), written % 12 + 12 * is_later, written)
            hour = self._of("H", np.where((of_day := self._of("k", on_the_dial)) == 24, 0, of_day))
        seconds = hour * 3600 + minute * 60 + second
        if not self._values.keys().isdisjoint("AN"):
            of_day = self._of("N", np.where(self._has("A"), self._of("A") * 10**6, seconds * 10**9 + nanos))
            seconds, nanos = np.divmod(of_day, 10**9)
        return seconds, nanos, (minute < 60) & (second < 60) & (seconds <= DAY_SECONDS)


def _in_zones(moments: Moments, zones: pa.Array) -> Readings:
    """A time in a zone that is not known is no time."""
    offsets = for_each_distinct(zones, _fixed_offset, pa.int64())
    known, seconds = as_mask(offsets.is_valid()), to_numpy(offsets).copy()
    named = pc.indices_nonzero(pc.and_(zones.is_valid(), offsets.is_null()))
    for (name,), rows in groups([zones.take(named)]):
        if name != "default" and (zone := read_zone(name)):
            at = named.take(rows).to_numpy()
            ours = Moments(moments.seconds[at], moments.nanos[at], moments.valid[at])
            seconds[at], known[at] = ours.seconds - ours.instants(zone).seconds, True
    valid = moments.valid & (known | as_mask(zones.is_null()))
    return Readings(replace(moments, valid=valid), pa.array(seconds, mask=~known))


def _fixed_offset(text: str) -> int | None:
    if text in _ZONE_HOURS:
        return _ZONE_HOURS[text] * 3600
    if match := re.fullmatch(r"(?:Z|GMT|UTC?)?(?:([+-])(\d\d?)(?::?(\d\d))?(?::?(\d\d))?)?", text):
        sign, hours, minutes, seconds = match.groups("0")
        return (int(hours) * 3600 + int(minutes) * 60 + int(seconds)) * (-1 if sign == "-" else 1)
    return None

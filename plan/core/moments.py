"""Calendars and time zones, on whole arrays."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .arrays import Ints, from_integers, only, to_numpy
from .types import SqlType
from .zones import zone_offset_ms

DAY_SECONDS = 86_400
DAY_MS = DAY_SECONDS * 1000
_NANOS = 10**9
UNIT_MS = {"WEEK": 604_800_000, "DAY": 86_400_000, "HOUR": 3_600_000, "MINUTE": 60_000, "SECOND": 1000}
UNIT_MONTHS = {"YEAR": 12, "QUARTER": 3, "MONTH": 1}
_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": _NANOS}
_FIRST_SECOND, _LAST_SECOND = -62_167_219_200, 253_402_300_799  # the years 0 to 9999


def ticks_per_second(type: pa.DataType) -> int:
    return _PER_SECOND[type.unit]


@dataclass(frozen=True)
class Moments:
    """Dates or times of any precision, counted from 1970. `valid` is false for NULL."""

    seconds: Ints
    nanos: Ints
    valid: NDArray[np.bool_]

    @classmethod
    def of(cls, values: pa.Array) -> Self:
        counts, valid = to_numpy(values), values.is_valid().to_numpy(zero_copy_only=False)
        if pa.types.is_date(values.type):
            return cls(counts * DAY_SECONDS, np.zeros_like(counts), valid)
        seconds, rest = np.divmod(counts, ticks_per_second(values.type))
        return cls(seconds, rest * (_NANOS // ticks_per_second(values.type)), valid)

    def to_arrow(self, type: SqlType) -> pa.Array:
        """Drops the digits that the type has no room for. NULL for a year that it cannot hold."""
        valid = self.valid & (self.seconds >= _FIRST_SECOND) & (self.seconds <= _LAST_SECOND)
        if type.name == "DATE":
            counts = self.seconds // DAY_SECONDS
        else:
            per_second = ticks_per_second(type.arrow)
            seconds = self.seconds % DAY_SECONDS if type.name == "TIME" else self.seconds
            valid &= np.abs(seconds) < 2**63 // per_second
            fraction = self.nanos // 10 ** (9 - type.precision) * (per_second // 10**type.precision)
            counts = seconds * per_second + fraction
        return from_integers(pa.array(counts, mask=~valid), type.arrow)

    def whole_seconds(self) -> pa.Array:
        """For Arrow's calendar functions, whose years have 16 bits. NULL beyond those."""
        return pa.array(self.seconds, pa.timestamp("s"), mask=~self.valid | (np.abs(self.seconds) > 9 * 10**11))

    def shifted(self, seconds: Ints | int) -> Self:
        return replace(self, seconds=self.seconds + seconds)

    def months(self) -> Ints:
        return self.seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)

    def plus_months(self, count: Ints) -> Self:
        """A day that the new month lacks becomes its last."""
        months = self.months()
        day, time = np.divmod(self.seconds - month_start(months), DAY_SECONDS)
        start, end = month_start(months + count), month_start(months + count + 1)
        return replace(self, seconds=np.minimum(start + day * DAY_SECONDS, end - DAY_SECONDS) + time)

    def wall_clock(self, zone: str) -> Self:
        """What the clocks of a zone show at these instants."""
        return self.shifted(offsets(self.seconds, zone))

    def instants(self, zone: str, later: bool = False) -> Self:
        """When the clocks of a zone show these times. As in Java, one that they skip moves on by the gap.

        Of two instants with the same reading this gives the earlier, unless told otherwise.
        """
        before, after = (offsets(self.seconds + days * DAY_SECONDS, zone) for days in (-1, 1))
        if np.array_equal(before, after):
            return self.shifted(-before)
        fits_before, fits_after = (offsets(self.seconds - offset, zone) == offset for offset in (before, after))
        return self.shifted(-np.where(fits_after & (later | ~fits_before), after, before))


def from_epoch(counts: pa.Array, per_second: int, type: pa.DataType) -> pa.Array:
    """Counts of steps since 1970 as timestamps whose own steps are no longer. NULL for a year that they cannot hold."""
    factor = ticks_per_second(type) // per_second
    limit = (2**63 - 1) // factor
    first, last = max(_FIRST_SECOND * per_second, -limit), min((_LAST_SECOND + 1) * per_second - 1, limit)
    held = pc.and_(pc.greater_equal(counts, first), pc.less_equal(counts, last))
    return pc.multiply(only(held, counts) if held.false_count else counts, factor).view(type)


def to_wall_clock(instants: pa.Array, zone: str) -> pa.Array:
    """Timestamps with a zone as what that zone's clocks show, in the same unit."""
    return _moved(instants, Moments.of(instants).wall_clock(zone), None)


def to_instants(readings: pa.Array, zone: str) -> pa.Array:
    """The reverse of `to_wall_clock`."""
    return _moved(readings, Moments.of(readings).instants(zone), "UTC")


def _moved(times: pa.Array, moved: Moments, zone: str | None) -> pa.Array:
    per_second = ticks_per_second(times.type)
    counts = moved.seconds * per_second + moved.nanos // (_NANOS // per_second)
    return pa.array(counts, pa.timestamp(times.type.unit, zone), mask=~moved.valid)


def month_start(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[s]").astype(np.int64)


def offsets(seconds: Ints, zone: str) -> Ints:
    """How far a zone is ahead of UTC at each instant. Arrow's own tables know of no summer time after 2037."""
    if zone == "UTC" or not len(seconds):
        return np.zeros_like(seconds)
    days = pa.array(seconds // DAY_SECONDS).dictionary_encode()
    rules = np.array([_rule_of_day(zone, day) for day in days.dictionary.to_pylist()])
    first, change, last = (column[days.indices.to_numpy()] for column in rules.T)
    return np.asarray(np.where(seconds < change, first, last))


@lru_cache(maxsize=1 << 16)
def _rule_of_day(zone: str, day: int) -> tuple[int, int, int]:
    """The offset as the day begins, the second at which it changes if it does, and the offset from then on."""

    def offset(second: int) -> int:
        return zone_offset_ms(zone, second * 1000) // 1000

    seconds = range(day * DAY_SECONDS, (day + 1) * DAY_SECONDS)
    first, last = offset(seconds[0]), offset(seconds[-1])
    unchanged = 0 if first == last else bisect_left(seconds, True, key=lambda second: offset(second) != first)
    return first, seconds[unchanged], last

"""Text to dates and times. What cannot be read comes back as NULL, for the caller to report."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...plan.core.arrays import Ints, Mask, as_mask, only
from ...plan.core.moments import to_instants, to_wall_clock
from ..options import TableOptions

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[AaPp][Mm])?"
_ZONE = r" ?(?P<utc>[Zz]|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?"
_DATES = {
    None: r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    "day-first": r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})",
    "month-first": r"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.](?P<year>\d{4})",
}
_EPOCH = r"^(?P<sign>-?)(?P<whole>\d{1,19})(?:\.(?P<fraction>\d+))?$"


@dataclass(frozen=True)
class TimeForms:
    """How to read times that do not explain themselves. `prefix` is that of the format's options."""

    zone: str
    prefix: str
    epoch_unit: str | None = None
    date_order: str | None = None

    @classmethod
    def of(cls, options: TableOptions) -> Self:
        epoch_unit = options.choice("epoch-unit", list(PER_SECOND))
        date_order = options.choice("date-order", ("day-first", "month-first"))
        return cls(options.table.zone, options.prefix, epoch_unit, date_order)

    def fix_for(self, text: str) -> str | None:
        """The option that would settle what an unreadable time means, if there is one."""
        if not self.epoch_unit and re.match(_EPOCH, text):
            return (
                f"If it counts from 1970, give its unit: '{self.prefix}epoch-unit' = 's', 'ms', 'us' or 'ns'. "
                "Or declare a BIGINT and use TO_TIMESTAMP_LTZ."
            )
        if not self.date_order and re.match(_DATES["day-first"], text):
            return f"Say which number is the day: '{self.prefix}date-order' = 'day-first' or 'month-first'."
        return None


def parse_timestamps(text: pa.Array, target: pa.DataType, forms: TimeForms) -> pa.Array:
    if forms.epoch_unit and not pc.ascii_is_decimal(text).false_count:
        return retime(_from_epoch(text, forms.epoch_unit, target.unit), target, forms.zone)
    for unit in (target.unit, "ns"):
        for zone in (target.tz, None if target.tz else "UTC"):
            try:
                # A cast that fails is slow, so the first few values choose the form.
                text[:8].cast(pa.timestamp(unit, zone))
                return retime(text.cast(pa.timestamp(unit, zone)), target, forms.zone)
            except pa.ArrowInvalid:
                continue
    text = pc.utf8_trim_whitespace(text)
    times = _from_calendar(text, _DATES[None], target, forms.zone)
    if forms.date_order:
        times = pc.coalesce(times, _from_calendar(text, _DATES[forms.date_order], target, forms.zone))
    if forms.epoch_unit:
        instants = _from_epoch(text, forms.epoch_unit, target.unit)
        times = pc.coalesce(times, retime(instants, target, forms.zone))
    return times


def parse_dates(text: pa.Array, forms: TimeForms) -> pa.Array:
    """A time of day after the date must be midnight, as written or in the job's zone, or it would be lost."""
    forms = replace(forms, epoch_unit=None)
    if (pc.max(pc.binary_length(text)).as_py() or 0) <= len("2026-01-31"):
        return _whole_days(parse_timestamps(text, pa.timestamp("us"), forms))
    without_offset = pc.replace_substring_regex(text, rf"(:\d\d(?:[.,]\d+)? ?(?:[AaPp][Mm])?){_ZONE}\s*$", r"\1")
    return pc.coalesce(*(_whole_days(parse_timestamps(t, pa.timestamp("us"), forms)) for t in (without_offset, text)))


def to_dates(times: pa.Array, zone: str) -> pa.Array:
    """The dates of timestamps that are at midnight in their own zone or in the job's."""
    clocks = (retime(times, pa.timestamp(times.type.unit), each) for each in (times.type.tz or zone, zone))
    return pc.coalesce(*map(_whole_days, clocks))


def _whole_days(times: pa.Array) -> pa.Array:
    days = times.cast(pa.date32())
    return only(pc.equal(days.cast(times.type), times), days)


def parse_times_of_day(text: pa.Array) -> pa.Array:
    parts = pc.extract_regex(pc.utf8_trim_whitespace(text), f"^{_CLOCK}$")
    seconds, valid = _seconds_of_day(parts)
    return pa.array((seconds * 1000 + _fraction(parts, "ms")).astype(np.int32), pa.time32("ms"), mask=~valid)


def retime(times: pa.Array, target: pa.DataType, zone: str) -> pa.Array:
    """Moves between instants and the wall clock of `zone`, and drops digits that the target has no room for."""
    if times.type == target:
        return times
    have, want = PER_SECOND[times.type.unit], PER_SECOND[target.unit]
    if have != want:
        ticks, valid = times.cast(pa.int64()).fill_null(0).to_numpy(), as_mask(times.is_valid())
        if have > want:
            ticks = ticks // (have // want)
        else:
            valid = valid & (np.abs(ticks) < 2**63 // (want // have))
            ticks = ticks * (want // have)
        times = pa.array(ticks, pa.timestamp(target.unit, times.type.tz), mask=~valid)
    if zone == "UTC" or bool(times.type.tz) == bool(target.tz):
        return times.cast(target)
    return (to_instants if target.tz else to_wall_clock)(times, zone)


def _from_calendar(text: pa.Array, date: str, target: pa.DataType, zone: str) -> pa.Array:
    parts = pc.extract_regex(text, f"^{date}(?:(?:[Tt]|,? +){_CLOCK}{_ZONE})?$")
    year, month, day, zone_hour, zone_minute = (
        _number(parts, name) for name in ("year", "month", "day", "zone_hour", "zone_minute")
    )
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    seconds, valid = _seconds_of_day(parts)
    valid &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    valid &= (zone_hour <= 18) & (zone_minute < 60)
    offset = (zone_hour * 3600 + zone_minute * 60) * np.where(_is(parts, "sign", "-"), -1, 1)
    seconds += days.astype(np.int64) * 86_400 - offset
    valid &= np.abs(seconds) < 2**63 // PER_SECOND[target.unit]
    ticks = seconds * PER_SECOND[target.unit] + _fraction(parts, target.unit)
    is_local = _is(parts, "sign", "") & _is(parts, "utc", "")
    local = pa.array(ticks, pa.timestamp(target.unit), mask=~(valid & is_local))
    instants = pa.array(ticks, pa.timestamp(target.unit, "UTC"), mask=~(valid & ~is_local))
    return pc.coalesce(retime(local, target, zone), retime(instants, target, zone))


def _from_epoch(text: pa.Array, have: str, want: str) -> pa.Array:
    parts = pc.extract_regex(text, _EPOCH)
    whole = pc.struct_field(parts, "whole").fill_null("0").cast(pa.uint64()).to_numpy()
    seconds, rest = (part.astype(np.int64) for part in np.divmod(whole, np.uint64(PER_SECOND[have])))
    nanos = (rest * 10**9 + _fraction(parts, "ns")) // PER_SECOND[have]
    # Past the year 9999, the unit is surely wrong.
    valid = as_mask(parts.is_valid()) & (seconds >= 0) & (seconds < min(253_402_300_800, 2**63 // PER_SECOND[want]))
    sign = np.where(_is(parts, "sign", "-"), -1, 1)
    ticks = sign * seconds * PER_SECOND[want] + sign * nanos // (10**9 // PER_SECOND[want])
    return pa.array(ticks, pa.timestamp(want, "UTC"), mask=~valid)


def _seconds_of_day(parts: pa.Array) -> tuple[Ints, Mask]:
    hour, minute, second = (_number(parts, name) for name in ("hour", "minute", "second"))
    is_24_hour = _is(parts, "half", "")
    valid = as_mask(parts.is_valid()) & (hour <= np.where(is_24_hour, 23, 12)) & (minute < 60) & (second < 60)
    hour = np.where(is_24_hour, hour, hour % 12 + 12 * _is(parts, "half", "pm"))
    return hour * 3600 + minute * 60 + second, valid


def _fraction(parts: pa.Array, unit: str) -> Ints:
    digits = pc.utf8_slice_codeunits(pc.ascii_rpad(parts.field("fraction"), 9, "0"), 0, 9)
    nanos: Ints = digits.cast(pa.int64()).fill_null(0).to_numpy()
    return nanos // (10**9 // PER_SECOND[unit])


def _number(parts: pa.Array, name: str) -> Ints:
    numbers: Ints = pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.int64()).fill_null(0).to_numpy()
    return numbers


def _is(parts: pa.Array, name: str, text: str) -> Mask:
    return as_mask(pc.equal(pc.ascii_lower(parts.field(name)), text))

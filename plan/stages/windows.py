"""Window arithmetic. Windows lie on the wall clock, so a local day is a day even when clocks change."""

import math
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ..core.arrays import Ints
from ..core.moments import DAY_MS, Moments, offsets
from ..core.types import TIMESTAMP_LTZ
from ..core.zones import zone_offset_ms
from .columns import WINDOW_END, WINDOW_START, WINDOW_TIME
from .edges import Window

_Times = TypeVar("_Times", int, Ints)


def milliseconds(column: pa.Array) -> Ints:
    """A time column as numbers, with 0 for NULL."""
    numbers = column.view(pa.int64())
    values: Ints = (numbers.fill_null(0) if numbers.null_count else numbers).to_numpy()
    return values


def ranges(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Spells out ranges of numbers: for each number, the range it is from, and the number."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def wall_clock(window: Window, times: pa.Array) -> Ints:
    instants = milliseconds(times)
    return instants if window.zone in (None, "UTC") else instants + offsets(instants // 1000, str(window.zone)) * 1000


def wall_clock_watermark(window: Window, watermark_ms: int) -> int:
    """The earliest that the wall clock can read from this instant on. It matters when clocks go back."""
    if window.zone is None:
        return watermark_ms
    now, tomorrow = (zone_offset_ms(window.zone, watermark_ms + ahead) for ahead in (0, DAY_MS))
    if tomorrow >= now:
        return watermark_ms + now
    before, change = watermark_ms, watermark_ms + DAY_MS
    while change - before > 1:
        middle = (before + change) // 2
        before, change = (middle, change) if zone_offset_ms(window.zone, middle) == now else (before, middle)
    return min(watermark_ms + now, change + tomorrow)


def slice_starts(window: Window, times: Ints) -> Ints:
    """A slice is the longest span whose rows all fall in the same windows."""
    return _floor(times, math.gcd(window.size_ms, window.step_ms), window.offset_ms)


def last_ends(window: Window, times: Ints) -> Ints:
    """The end of the last window that each time can fall in."""
    period = window.size_ms if window.kind == "cumulate" else window.step_ms
    return _floor(times, period, window.offset_ms) + window.size_ms


def first_ends(window: Window, times: Ints) -> Ints:
    """The first window end above each time. Ends are `step_ms` apart."""
    return _floor(times, window.step_ms, window.offset_ms + window.size_ms) + window.step_ms


def starts_of(window: Window, ends: Ints) -> Ints:
    return _floor(ends - 1, window.size_ms, window.offset_ms) if window.kind == "cumulate" else ends - window.size_ms


def ends_between(window: Window, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Every window end from each `first` to its `last`, beside the number of its pair."""
    owners, steps = ranges(np.zeros_like(first), np.maximum((last - first) // window.step_ms + 1, 0))
    return owners, first[owners] + steps * window.step_ms


def window_columns(window: Window, ends: Ints) -> dict[str, pa.Array]:
    times = pa.array(ends - 1, pa.timestamp("ms"))
    if window.zone is not None:
        # The later of two readings, because the window stays open until then.
        times = Moments.of(times).instants(window.zone, later=True).to_arrow(TIMESTAMP_LTZ)
    return {
        WINDOW_START: pa.array(starts_of(window, ends), pa.timestamp("ms")),
        WINDOW_END: pa.array(ends, pa.timestamp("ms")),
        WINDOW_TIME: times,
    }


def last_end(window: Window, time_ms: int) -> int:
    """Of the windows that are closed at this time."""
    return _floor(time_ms, window.step_ms, window.offset_ms + window.size_ms)


def shared_edge(windows: Iterable[Window], time_ms: int) -> int | None:
    """The first time from this one on at which a window of each kind ends: for a CUMULATE, the last of its period."""
    period_ms, edge_ms = 1, 0
    for window in windows:
        own_ms = window.size_ms if window.kind == "cumulate" else window.step_ms
        gaps, rest = divmod(window.offset_ms + window.size_ms - edge_ms, common := math.gcd(period_ms, own_ms))
        if rest:
            return None
        edge_ms += gaps * pow(period_ms // common, -1, own_ms // common) * period_ms
        period_ms = math.lcm(period_ms, own_ms)
    return _floor(time_ms - 1, period_ms, edge_ms) + period_ms


def _floor(times: _Times, period_ms: int, offset_ms: int) -> _Times:
    return (times - offset_ms) // period_ms * period_ms + offset_ms

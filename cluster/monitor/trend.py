"""Tells a figure that keeps rising from one that only swings."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

# A time is cut into so many parts of so many seconds. The longer ones find a slower rise.
_PARTS = ((3, 10), (4, 40), (4, 150))


class Rise(NamedTuple):
    amount: float
    seconds: int


class Trend:
    """Goes by the lowest value of each part, since input that comes in batches makes a lag climb between them."""

    def __init__(self) -> None:
        self._lows: deque[tuple[int, float]] = deque(maxlen=max(count * seconds for count, seconds in _PARTS) + 1)

    def note(self, value: float, now_s: int) -> None:
        if self._lows and self._lows[-1][0] >= now_s:
            now_s, low = self._lows.pop()
            value = min(value, low)
        self._lows.append((now_s, value))

    def rise(self, least: float) -> Rise | None:
        """If each part lies above the one before, and the last by `least` above the first."""
        for count, seconds in _PARTS:
            if not self._lows or self._lows[-1][0] - self._lows[0][0] < count * seconds:
                break
            lows, now_s = [math.inf] * count, self._lows[-1][0]
            for second, value in reversed(self._lows):
                if (part := (now_s - second) // seconds) >= count:
                    break
                lows[part] = min(lows[part], value)
            is_steady = all(later - earlier >= least / 5 for later, earlier in pairwise(lows))
            if is_steady and least <= lows[0] - lows[-1] < math.inf:
                return Rise(lows[0] - lows[-1], (count - 1) * seconds)
        return None

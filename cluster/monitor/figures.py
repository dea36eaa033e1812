"""Rates and lag, and their last few minutes, from a job's statuses."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ...plan.core.zones import zone_offset_ms
from ...plan.stages.plan import Plan
from ..inputs.alignment import wall_clocks_ms
from ..inputs.present import wall_clock_for
from ..protocol.status import JoinStatus, Status

_POINT_MS, _POINTS = 2_000, 150
_RATE_MS, _SHARE_MS = 10_000, 60_000  # how far back a rate, and the share matched, look
_NEAR_MS = 1_800_000
_SHARES = 6  # a chart has no more lines


@dataclass(frozen=True)
class Point:
    at_ms: int
    rows_in_per_s: float
    rows_out_per_s: float
    lag_s: float | None  # of the watermark behind the wall clock; None for finite input
    share_matched: float | None  # in the first join
    later_shares: tuple[float | None, ...]  # in the next few


@dataclass(frozen=True)
class Zone:
    """The one in which a job's times are shown."""

    name: str = "UTC"
    offset_ms: int = 0


def zone_of(plan: Plan, status: Status, now_ms: int) -> Zone:
    """The job's own, unless its times have no zone and evidently keep to UTC."""
    zone = Zone(plan.settings.zone, zone_offset_ms(plan.settings.zone, now_ms))
    if status.watermark_ms is None or not any(scan.zone and not scan.finite for scan in plan.scans.values()):
        return zone
    from_utc_ms = abs(now_ms - status.watermark_ms)
    return Zone() if from_utc_ms < min(abs(now_ms + zone.offset_ms - status.watermark_ms), _NEAR_MS) else zone


class Figures:
    def __init__(self, plan: Plan) -> None:
        self._clocked = next((scan for scan in plan.scans.values() if scan.time and not scan.finite), None)
        self._recent: deque[tuple[int, Status]] = deque(maxlen=_SHARE_MS // _POINT_MS)
        self.points: deque[Point] = deque(maxlen=_POINTS)
        self.shard_rates: list[float] = []
        self.stage_rates = [0.0] * len(plan.stages)
        self.output_rates = [0.0] * len(plan.outputs)

    def note(self, status: Status, now_ms: int) -> None:
        if self.points and now_ms - self.points[-1].at_ms < _POINT_MS:
            return
        if self._recent and _is_set_back(status, self._recent[-1][1]):
            self._recent.clear()
        self._recent.append((now_ms, status))
        while self._recent[0][0] < now_ms - _SHARE_MS:
            self._recent.popleft()
        then_ms, before = next(entry for entry in self._recent if entry[0] >= now_ms - _RATE_MS)

        def rates(counts: Sequence[int], earlier: Sequence[int]) -> list[float]:
            pairs = zip(counts, earlier if len(earlier) == len(counts) else counts, strict=True)
            return [round(max(new - old, 0) * 1000 / max(now_ms - then_ms, 1), 1) for new, old in pairs]

        self.shard_rates = rates(*([shard.rows_in for shard in each.shards] for each in (status, before)))
        self.stage_rates = rates(*([stage.rows_in for stage in each.stages] for each in (status, before)))
        self.output_rates = rates(status.rows_by_output, before.rows_by_output)
        rate_in, rate_out = rates(*([each.rows_in, each.rows_out] for each in (status, before)))
        first, *later = [*map(_share_matched, status.joins[:_SHARES], self._recent[0][1].joins)] or [None]
        self.points.append(Point(now_ms, rate_in, rate_out, self._lag_s(status, now_ms), first, tuple(later)))

    def _lag_s(self, status: Status, now_ms: int) -> float | None:
        if self._clocked is None or status.watermark_ms is None:
            return None
        wall_ms = wall_clock_for(status.watermark_ms, wall_clocks_ms(self._clocked, now_ms))
        return (wall_ms - status.watermark_ms) / 1000


def _is_set_back(status: Status, before: Status) -> bool:
    """By a recovery or a rescale."""
    stages = zip(status.stages, before.stages, strict=False)
    return status.rows_in < before.rows_in or any(new.rows_in < old.rows_in for new, old in stages)


def _share_matched(new: JoinStatus, old: JoinStatus) -> float | None:
    # Rows that came earlier may have matched since, so the quotient can pass 1 when input stops.
    return min((new.matched - old.matched) / (new.rows - old.rows), 1) if new.rows > old.rows else None

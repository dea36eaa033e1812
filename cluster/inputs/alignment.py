"""The watermark of unbounded input, from what the routers report of each partition."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...connectors.base import Json
from ...plan.stages.plan import Plan
from ...plan.stages.scan import Scan
from ...shards.core.watermarks import END, START
from ..protocol.messages import PartitionId, PartitionReport
from ..protocol.status import PartitionStatus
from .present import home_offsets_ms, wall_clock_for

DRIFT_MS = 60_000  # how far a partition may run ahead of one that still has rows to read


@dataclass(frozen=True)
class Basis:
    """The watermarks that were known before a round's routers looked."""

    partitions: Mapping[PartitionId, int]
    scans: Mapping[int, int]


@dataclass
class _Partition:
    router: int
    first_mark: Json  # where this attempt has found it
    report: PartitionReport
    last_row_ms: int
    moved_ms: int
    paused: bool = False
    idle: bool = False
    listed_ms: int = END  # its watermark when its source was last listed, if that can gain partitions
    followed_ms: int = START  # where the stream had brought it when it was last caught up
    caught_up_ms: int = START

    @property
    def reached_ms(self) -> int:
        return max(self.report.watermark_ms, self.followed_ms)


class Alignment:
    """Scans that meet in a stage share one watermark: the lowest of their partitions that are not idle.

    A scan that only gives versions has its own, so that it never holds the stream's time still.
    """

    def __init__(self, plan: Plan, positions: Mapping[int, Json], routers: int, now_ms: int) -> None:
        self._plan, self._routers = plan, routers
        self._groups = meeting_scans(plan, [index for index in positions if plan.scans[index].time])
        streams = ([index for index in group if index not in plan.followers] for group in self._groups)
        self._stream_groups = [group for group in streams if group]
        self._followers = [index for group in self._groups for index in group if index in plan.followers]
        self._partitions: dict[PartitionId, _Partition] = {}
        self._unassigned: list[PartitionId] = []
        self._listed_at_ms: dict[int, int] = {}
        self.watermarks_ms: dict[int, int] = {scan: position["watermark_ms"] for scan, position in positions.items()}
        for scan, position in positions.items():
            for name, mark in position["partitions"].items():
                self.add(scan, name, mark, now_ms)

    def add(self, scan: int, name: str, mark: Json, now_ms: int) -> None:
        loads = Counter(partition.router for partition in self._partitions.values())
        of_scan = Counter(partition.router for (index, _), partition in self._partitions.items() if index == scan)
        router = min(range(self._routers), key=lambda router: (of_scan[router], loads[router]))
        self._partitions[scan, name] = _Partition(router, mark, PartitionReport(None, START), now_ms, now_ms)
        self._unassigned.append((scan, name))

    def note_listing(self, scan: int, now_ms: int | None) -> None:
        """Rows read so far were read before this listing, so no unknown partition has rows as early as theirs.

        Call with None before the first listing of a source that can gain partitions.
        """
        self._listed_at_ms[scan] = START if now_ms is None else now_ms
        for (index, _), partition in self._partitions.items():
            if index == scan:
                partition.listed_ms = partition.report.watermark_ms

    def awaits_listing(self, scan: int) -> bool:
        ours = (partition for (index, _), partition in self._partitions.items() if index == scan)
        return any(partition.report.watermark_ms > partition.listed_ms for partition in ours)

    def marks(self, scan: int) -> dict[str, Json]:
        return {name: partition.first_mark for (index, name), partition in self._partitions.items() if index == scan}

    def take_assignments(self) -> list[dict[PartitionId, Json]]:
        shares: list[dict[PartitionId, Json]] = [{} for _ in range(self._routers)]
        for key in self._unassigned:
            shares[self._partitions[key].router][key] = self._partitions[key].first_mark
        self._unassigned.clear()
        return shares

    def pause(self, every: bool = False) -> frozenset[PartitionId]:
        """Partitions far ahead wait for those behind, but only while those have rows to read."""
        for group in self._groups:
            members = self._members(group).values()
            lagging = [partition.reached_ms for partition in members if not partition.report.caught_up]
            for partition in members:
                partition.paused = bool(lagging) and partition.report.watermark_ms > min(lagging) + DRIFT_MS
        return frozenset(key for key, partition in self._partitions.items() if every or partition.paused)

    def basis(self, scans: Mapping[int, int]) -> Basis:
        return Basis({key: partition.report.watermark_ms for key, partition in self._partitions.items()}, scans)

    def note_round(self, reports: Mapping[PartitionId, PartitionReport], basis: Basis, now_ms: int) -> None:
        """`basis` is what was known, and `now_ms` the time, before the round's routers looked."""
        timeout_ms = self._plan.settings.idle_timeout_ms
        for key, partition in self._partitions.items():
            report = reports.get(key) or replace(partition.report, rows=0, caught_up=False, is_reading_ahead=False)
            if report.rows:
                partition.last_row_ms = now_ms
            if report.is_reading_ahead or report.watermark_ms > partition.report.watermark_ms:
                partition.moved_ms = now_ms
            if report.caught_up:
                partition.caught_up_ms = now_ms
            partition.report = report
            partition.idle = bool(timeout_ms and report.caught_up and now_ms - partition.last_row_ms >= timeout_ms)
        for scan in self._followers:
            self.watermarks_ms[scan] = max(self.watermarks_ms[scan], self._follow(scan, basis, now_ms))
        for group in self._stream_groups:
            watermark_ms = self._watermark_ms(group, basis, now_ms)
            for scan in group:
                self.watermarks_ms[scan] = max(self.watermarks_ms[scan], watermark_ms)

    def caught_up_ms(self, scan: int) -> int:
        """Each of the scan's partitions has been read to its end at this time or since."""
        return min((partition.caught_up_ms for partition in self._members([scan]).values()), default=START)

    @property
    def has_backlog(self) -> bool:
        return any(_has_backlog(partition.report) for partition in self._partitions.values())

    def status(self) -> tuple[PartitionStatus, ...]:
        return tuple(
            PartitionStatus(
                self._plan.scans[scan].table.name,
                name,
                partition.reached_ms if partition.reached_ms > START else None,
                partition.moved_ms,
                partition.report.lag,
                partition.report.caught_up,
                partition.idle,
                partition.paused,
                timed=self._plan.scans[scan].time is not None
                and not (scan in self._followers and partition.report.caught_up),
            )
            for (scan, name), partition in self._partitions.items()
        )

    def _watermark_ms(self, group: list[int], basis: Basis, now_ms: int) -> int:
        members = self._members(group)
        active = {key: partition for key, partition in members.items() if not partition.idle}
        unpartitioned = set(group) - {scan for scan, _ in members}
        if unpartitioned and not self._plan.settings.idle_timeout_ms:
            return START
        none_idle = len(active) == len(members)
        # Being idle vouches only for the moment its router looked. Rows read since then may be later still.
        reached = {
            key: min(
                partition.listed_ms, partition.report.watermark_ms if none_idle else basis.partitions.get(key, START)
            )
            for key, partition in members.items()
        }
        if active:
            return min(reached[key] for key in active)
        highest_ms = max(reached.values(), default=START)
        if not self._plan.settings.advance_when_idle:
            return highest_ms
        return max(highest_ms, min(self._wall_clock_ms(index, highest_ms, now_ms) for index in group))

    def _follow(self, scan: int, basis: Basis, now_ms: int) -> int:
        """While a partition of versions is caught up, its watermark is at least the stream's less its own delay."""
        stream_ms = min(basis.scans[index] for index in self._plan.followers[scan]) - self._plan.scans[scan].delay_ms
        members = self._members([scan]).values()
        for partition in members:
            if partition.report.caught_up and stream_ms > partition.followed_ms:
                partition.followed_ms, partition.moved_ms = stream_ms, now_ms
        return min(
            (max(min(each.report.watermark_ms, each.listed_ms), each.followed_ms) for each in members), default=START
        )

    def _wall_clock_ms(self, index: int, highest_ms: int, now_ms: int) -> int:
        """Where a scan's watermark would be if its rows went on."""
        scan, now_ms = self._plan.scans[index], min(now_ms, self._listed_at_ms.get(index, END))
        if now_ms == START:
            return START
        offsets = (partition.report.offset_ms for partition in self._members([index]).values())
        known = [now_ms + offset_ms for offset_ms in offsets if offset_ms is not None]
        return min(known, default=wall_clock_for(highest_ms, wall_clocks_ms(scan, now_ms))) - scan.delay_ms

    def _members(self, group: list[int]) -> dict[PartitionId, _Partition]:
        return {key: partition for key, partition in self._partitions.items() if key[0] in group}


def first_position() -> Json:
    return {"watermark_ms": START, "partitions": {}}


def wall_clocks_ms(scan: Scan, now_ms: int) -> list[int]:
    """What the scan's time column may read at this moment."""
    return [now_ms + offset_ms for offset_ms in home_offsets_ms(scan.zone, now_ms)]


def _has_backlog(report: PartitionReport) -> bool:
    """A busy partition always has a few rows on their way. Overlapping rounds for those would only queue up."""
    if report.is_reading_ahead:
        return True
    return report.rows > 0 and not report.caught_up and (report.lag is None or report.lag >= report.rows)


def meeting_scans(plan: Plan, scans: list[int]) -> list[list[int]]:
    linked = [{index} for index in range(len(plan.stages))]
    for index, stage in enumerate(plan.stages):
        merged = linked[index].union(*(linked[feed.stage] for source in stage.inputs for feed in source.feeds))
        for member in merged:
            linked[member] = merged
    return [list(group) for group in {tuple(scan for scan in scans if scan in linked[index]) for index in scans}]

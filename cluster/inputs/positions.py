"""Where a job stands in all its input, and what the routers are to read next."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing

from ...connectors.base import FiniteSource, Json, LiveSource
from ...connectors.filesystem.source import FileSource, unbundled
from ...connectors.outage import wait_out
from ...connectors.registry import open_source
from ...plan.core.errors import UserError
from ...plan.stages.normalize import CHANGE_ID, PARTITION
from ...plan.stages.plan import Plan
from ...shards.core.watermarks import END, START, Watermarks
from ..protocol.job import JobGraph
from ..protocol.messages import PartitionId, Reading
from ..snapshots.state_folder import Manifest
from .alignment import Alignment, Basis
from .backlog import Backlog, position_anew
from .primary_keys import require_unique_keys

_LISTING_MS = 250


class Inputs:
    def __init__(self, job: JobGraph, manifest: Manifest, now_ms: int) -> None:
        plan, routers = job.plan, job.layout.routers
        self._plan, self._scans = plan, plan.scans
        positions = {index: manifest.sources[str(index)] for index in self._scans}
        finite = {index: position for index, position in positions.items() if "unread" in position}
        live = {index: position for index, position in positions.items() if index not in finite}
        for index in plan.reloaded & finite.keys() if not manifest.finished else ():
            finite[index] = _listed_anew(plan, index, finite[index])
        for index in finite if not manifest.finished else ():
            if index in plan.reloaded or not manifest.epoch:
                require_unique_keys(plan, index)
        self._interleaved = frozenset(index for index, position in finite.items() if is_interleaved(position))
        self.reloaded_bytes = {index: finite[index]["bytes"] for index in plan.reloaded & finite.keys()}
        self.backlog = Backlog(finite, routers, plan.settings.read_bytes * job.layout.reads_per_round, plan.reloaded)
        self.alignment = Alignment(plan, live, routers, now_ms)
        self.now_ms = manifest.now_ms  # processing time. It never goes back, and stands still for finite input.
        self.ended = manifest.finished
        self._sent_ms = dict(self.alignment.watermarks_ms)
        sources = {index: open_source(self._scans[index].table, self._scans[index].fields) for index in live}
        self._sources = {index: source for index, source in sources.items() if isinstance(source, LiveSource)}
        self._listed_at_ms = dict.fromkeys(live, START)
        sources = {index: open_source(scan.table, scan.fields) for index, scan in self._scans.items() if plan.finite}
        self._files = {index: source for index, source in sources.items() if isinstance(source, FileSource)}

    def discover(self, now_ms: int) -> None:
        """Looks for new partitions where that is due: at the source's interval, or sooner if the watermark waits."""
        for index, source in self._sources.items():
            is_first, interval_s = self._listed_at_ms[index] == START, source.discovery_interval_s
            interval_ms = _LISTING_MS if self.alignment.awaits_listing(index) else 1000 * (interval_s or 0)
            if is_first or (interval_s and now_ms - self._listed_at_ms[index] >= interval_ms):
                self._listed_at_ms[index] = now_ms
                found = source.discover(self.alignment.marks(index))
                for name, position in (found or {}).items():
                    self.alignment.add(index, name, {"position": position}, now_ms)
                if interval_s and (is_first or found is not None):
                    self.alignment.note_listing(index, None if found is None else now_ms)

    def next_round(self, now_ms: int, drain: bool) -> list[Reading]:
        """One reading for each router. To drain is to treat unbounded input as having ended."""
        if not self._plan.finite:
            self.now_ms = max(self.now_ms, now_ms)
        is_loading, splits = self.backlog.is_loading, self.backlog.next_round()
        late_below_ms, self._sent_ms = self._sent_ms, dict(self.alignment.watermarks_ms)
        watermarks = {index: self._watermarks(index, drain) for index in self._scans}
        self.ended = all(promise.ended for promise in watermarks.values())
        paused = self.alignment.pause(is_loading)
        interleaved = self._interleaved | {index for index in self._sources if len(self.alignment.marks(index)) > 1}
        return [
            Reading(watermarks, self.now_ms, tuple(share), assigned, paused, late_below_ms, interleaved)
            for share, assigned in zip(splits, self.alignment.take_assignments(), strict=True)
        ]

    def basis(self) -> Basis:
        """Call as a round is issued."""
        times = {index: self._time_ms(index) for index in self._scans}
        return self.alignment.basis(
            {index: END - 1 if time_ms is None else time_ms for index, time_ms in times.items()}
        )

    @property
    def watermark_ms(self) -> int | None:
        times = [
            self._time_ms(index)
            for index, scan in self._scans.items()
            if scan.time and index not in self._plan.followers
        ]
        lowest_ms = min((time_ms for time_ms in times if time_ms is not None), default=END)
        return lowest_ms if START < lowest_ms < END else None

    def issued(self) -> dict[int, Json]:
        """The positions as far as issuing rounds settles them. `reported` completes them."""
        return self.backlog.positions() | {index: {"watermark_ms": time_ms} for index, time_ms in self._sent_ms.items()}

    def reported(self, issued: Mapping[int, Json]) -> dict[str, Json]:
        """Call once the rounds before `issued` have ended. `with_marks` then adds what the routers know."""
        for index, files in self._files.items():
            files.require_unchanged(issued[index]["versions"])
        return {
            str(index): position | ({"partitions": self.alignment.marks(index)} if index in self._sources else {})
            for index, position in issued.items()
        }

    def commit(self, positions: Mapping[str, Json]) -> None:
        if self._plan.is_preview or self._plan.ends:  # a look at a topic must not move its consumer group
            return
        for index, source in self._sources.items():
            source.commit({name: mark["position"] for name, mark in positions[str(index)]["partitions"].items()})

    def close(self) -> None:
        for source in self._sources.values():
            source.close()

    def _time_ms(self, index: int) -> int | None:
        return self.backlog.watermark_ms(index) if self._scans[index].finite else self._sent_ms[index]

    def _watermarks(self, index: int, drain: bool) -> Watermarks:
        scan, time_ms = self._scans[index], self._time_ms(index)
        if time_ms is None or (drain and not scan.finite):
            return Watermarks(ended=True)
        times = {scan.time: time_ms} if scan.time else {}
        if scan.proctime and not scan.finite:
            times[scan.proctime] = self.now_ms
        if scan.gives_changes and not scan.finite:
            marked = (field.name for field in (CHANGE_ID, PARTITION) if field in scan.fields)
            times |= dict.fromkeys(marked, self.alignment.caught_up_ms(index))
        return Watermarks(times)


def with_marks(positions: Mapping[str, Json], marks: Mapping[PartitionId, Json]) -> dict[str, Json]:
    """A partition that no router has been given yet stays where it was found."""
    by_scan: dict[str, dict[str, Json]] = defaultdict(dict)
    for (scan, name), mark in marks.items():
        by_scan[str(scan)][name] = mark
    moved = {
        scan: positions[scan] | {"partitions": positions[scan]["partitions"] | each} for scan, each in by_scan.items()
    }
    return {**positions, **moved}


def is_interleaved(position: Json) -> bool:
    """Whether a scan has several partitions or files, whose rows have no order between them but that of their times."""
    if "interleaved" in position:  # a replay reads only some of them
        return bool(position["interleaved"])
    if "versions" in position:
        return len(unbundled(position["versions"])) > 1
    return len(position["partitions"]) > 1 or any("interleaved" in mark for mark in position["partitions"].values())


def _listed_anew(plan: Plan, index: int, saved: Json) -> Json:
    """A dimension is in no snapshot. The answer of a finite job must not mix two states of it."""
    scan = plan.scans[index]
    with closing(open_source(scan.table, scan.fields)) as source:
        assert isinstance(source, FiniteSource)
        if isinstance(source, FileSource) and not plan.finite:  # half of it would serve until the job next starts
            wait_out(scan.table.name, source.require_whole)
        position = position_anew(saved, source.splits(plan.settings.read_bytes))
    if plan.finite and unbundled(position["versions"]) != unbundled(saved["versions"]):
        fix = "Put it back as it was, or remove the job's output and run it again with --fresh."
        raise UserError(scan.table.place, f"{scan.table.name} has changed while the job ran.", fix)
    return position

"""One partition of unbounded input, as its router holds it: its clock, and the rows that it has read ahead."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...connectors.base import Decoded, Json, Polled, Source
from ...connectors.replay import Replayable
from ...plan.core.arrays import Ints
from ...plan.stages.scan import Scan
from ...shards.core.watermarks import END, START
from ..protocol.messages import PartitionReport
from ..protocol.spool import Spool, Spooled
from .clock import PartitionClock
from .deletions import Added, last_added
from .scanning import Scanned, added_times, at_proctime, clock_times, live_positions, lowest_time_ms, scan_rows

_PROOF_AGE_MS = 1_000  # of a source that says only whether it is caught up


@dataclass(frozen=True)
class Taken:
    """What a round gets of a partition. `decode` gives the records behind the rows, and may be slow."""

    report: PartitionReport
    scanned: Scanned | None = None
    decode: Callable[[], Decoded] | None = None
    strays: int = 0


@dataclass(frozen=True)
class _Ahead:
    spooled: Spooled[Taken]
    lowest_ms: int
    decode: Callable[[], Decoded]


class LivePartition:
    """Files that wait in a folder may hold any times. So all that are listed are read first, and their rows then
    pass on in the same order, with the watermark no higher than the lowest time that is still to come.
    """

    def __init__(self, name: str, scan: Scan, source: Source, mark: Json, spool: Spool) -> None:
        self._name, self._scan, self._source, self._spool = name, scan, source, spool
        self._clock = PartitionClock(scan.delay_ms, scan.zone, mark.get("clock"))
        self._rows: int = mark.get("rows", 0)
        self._added = Added(mark.get("added_ms", START), mark.get("written_ms", 0))
        self._position, self._times = mark["position"], mark.get("times")
        self._report = PartitionReport(mark, START)
        self._ahead: deque[_Ahead] = deque()
        self._lowest_ms: deque[int] = deque()  # of each of those and all after it, once the listing has been read
        self._ceilings_ms: dict[str, int] = {}  # for each unfinished file, the watermark when it was first seen
        self._before_listing_ms = START

    @property
    def mark(self) -> Json:
        """Just after the rows that rounds have taken."""
        return self._report.mark

    @property
    def is_passing_on(self) -> bool:
        """While true, its source is not polled."""
        return bool(self._lowest_ms)

    def take(self, polled: Polled, proctime_ms: int, now_ms: int) -> Taken:
        taken = self._scan_poll(polled, proctime_ms, now_ms)
        if polled.listed is None or not self._scan.time or not (polled.listed.has_more or self._ahead):
            self._report = taken.report
            return taken
        lowest_ms = lowest_time_ms(self._scan, taken.scanned.rows) if taken.scanned else END
        self._ahead.append(_Ahead(self._spool.put(replace(taken, decode=None)), lowest_ms, polled.listed.read_again))
        if not polled.listed.has_more:
            lowest = np.minimum.accumulate([END, *(ahead.lowest_ms for ahead in reversed(self._ahead))])
            self._lowest_ms = deque(lowest[-2::-1].tolist())
        return Taken(replace(self._report, rows=0, caught_up=False, is_reading_ahead=True))

    def pass_on(self, proctime_ms: int) -> Taken:
        """The watermark of the processing time has moved on since the rows were read, so they get this round's."""
        ahead, floor_ms = self._ahead.popleft(), self._lowest_ms.popleft()
        taken = ahead.spooled.take()
        scanned = taken.scanned and at_proctime(self._scan, taken.scanned, proctime_ms)
        watermark_ms = min(taken.report.watermark_ms, floor_ms, *self._ceilings_ms.values())
        self._report = replace(taken.report, watermark_ms=watermark_ms, caught_up=False, is_reading_ahead=True)
        return replace(taken, report=self._report, scanned=scanned, decode=ahead.decode)

    def _scan_poll(self, polled: Polled, proctime_ms: int, now_ms: int) -> Taken:
        scanned, decoded, clock = None, polled.decoded, self._clock
        if decoded is not None:
            positions = live_positions(self._name, self._rows)
            scanned = scan_rows(self._scan, self._source, decoded, proctime_ms, positions, self._added)
            self._rows += len(decoded.rows)
        if not self._ahead:
            self._before_listing_ms = clock.watermark_ms
        if polled.listed and not polled.listed.has_more:
            seen = self._ceilings_ms
            self._ceilings_ms = {name: seen.get(name, self._before_listing_ms) for name in polled.listed.unfinished}
        if polled.behind_s is not None:
            read_until_ms = now_ms - int(polled.behind_s * 1000)
        else:
            read_until_ms = now_ms - _PROOF_AGE_MS if polled.caught_up else START
        times = added_times(self._scan, scanned.rows) if scanned else np.empty(0, np.int64)
        told = clock_times(self._scan, scanned.rows) if scanned else times
        strays = clock.observe(told[told > START], now_ms, read_until_ms, polled.caught_up)
        self._note_times(polled.position, times)
        mark = {"position": polled.position, "rows": self._rows, "clock": clock.save(), "times": self._times}
        if polled.listed and polled.listed.has_several_files:
            mark["interleaved"] = True
        if self._scan.gives_changes:
            self._added = last_added(self._scan, scanned.rows, self._added) if scanned else self._added
            mark["added_ms"], mark["written_ms"] = self._added
        report = PartitionReport(
            mark,
            min([clock.watermark_ms, *self._ceilings_ms.values()]),
            len(decoded.rows) + len(decoded.rejected) + decoded.tombstones if decoded else 0,
            polled.caught_up,
            polled.lag,
            clock.present.offset_ms,
        )
        return Taken(report, scanned, (lambda: decoded) if decoded else None, strays)

    def _note_times(self, position: Json, times: Ints) -> None:
        """For a replay. Rows without a time count as the earliest."""
        if position != self._position and isinstance(self._source, Replayable):
            self._times = self._source.noted(self._times, self._position, position, int(times.max(initial=START)))
        self._position = position

"""A router: reads its splits and partitions, and deals the rows out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa

from ...connectors.base import FiniteSource, LiveSource, Split
from ...connectors.registry import open_source
from ...connectors.replay import Replayable
from ...plan.core.garbage import no_collection
from ...plan.expressions.aggregates.sequence import at_times
from ...plan.expressions.volatile import Draws
from ...plan.stages.columns import FIRST_SEQUENCE
from ...plan.stages.scan import Scan
from ...plan.stages.windows import milliseconds
from ...shards.core.batches import concatenate, with_columns
from ...shards.core.late import LATE
from ...shards.core.watermarks import START
from ..inputs.backlog import Reread
from ..inputs.deletions import times_for_lateness
from ..inputs.live_partition import LivePartition, Taken
from ..inputs.scanning import (
    Scanned,
    ScannedPart,
    added_before,
    lowest_time_ms,
    scan_rows,
    split_positions,
    with_watermark,
)
from ..protocol import records
from ..protocol.job import JobGraph, WorkerId
from ..protocol.messages import Orders, PartitionId, Reading, Report, Saved, Task
from ..protocol.recent import strays_counter
from ..protocol.spool import Spooled
from ..snapshots.state_files import Writes
from ..snapshots.state_folder import Stamp
from .failed_rows import ScanGuard
from .member import Surroundings
from .worker import READ, Worker

_REPLAYED_SPLITS = 1 << 30  # so that rows which are read again stand before all that follow


class Router(Worker):
    def __init__(self, job: JobGraph, identity: WorkerId, stamp: Stamp, surroundings: Surroundings) -> None:
        super().__init__(job, identity, stamp, surroundings)
        self._scans = job.plan.scans
        self._sources = {index: open_source(scan.table, scan.fields) for index, scan in self._scans.items()}
        self._spooled: dict[tuple[int, Split], Spooled[Scanned]] = {}
        self._partitions: dict[PartitionId, LivePartition] = {}
        self._late_rows: dict[int, records.LateRow] = {}

    def survey(self, splits: Sequence[tuple[int, Split]], now_ms: int) -> list[int]:
        """Each split's lowest time. What was decoded to learn it waits on disk for the split's round."""
        lowest = []
        for index, split in splits:
            scanned, scan = self._decode_split(index, split, now_ms), self._scans[index]
            self._spooled[index, split] = self._spool.put(scanned)
            lowest.append(lowest_time_ms(scan, scanned.rows) if scan.time else START)
        return lowest

    def has_input(self) -> bool:
        return any(source.has_input() for source in self._sources.values() if isinstance(source, LiveSource))

    def read(self, orders: Orders, reading: Reading) -> dict[Task, Report]:
        self._begin_round(orders)
        self._set_clock(reading.now_ms)
        batches: dict[int, list[pa.RecordBatch]] = defaultdict(list)
        parts: dict[int, list[ScannedPart]] = defaultdict(list)
        for index, split in reading.splits:
            spooled = self._spooled.pop((index, split), None)  # none, if it was surveyed before a restore
            scanned = spooled.take() if spooled else self._decode_split(index, split, reading.now_ms)
            self._count(index, scanned)
            batches[index].append(scanned.rows)
            read_again = partial(cast(FiniteSource, self._sources[index]).read, split)
            parts[index].append(ScannedPart(scanned, read_again, isinstance(split, Reread)))
        reports = {}
        for (index, name), taken in self._poll(reading):
            reports[index, name] = taken.report
            if taken.strays:
                self._counters.update({"stray_rows": taken.strays, strays_counter(index, name): taken.strays})
            if taken.scanned and taken.decode:
                parts[index].append(ScannedPart(taken.scanned, taken.decode))
                self._count(index, taken.scanned)
                batches[index].append(self._tag_late(self._scans[index], taken, reading.late_below_ms[index]))
        interleaved = reading.interleaved | {
            index for (index, _), each in reports.items() if "interleaved" in each.mark
        }
        for index, scanned_rows in batches.items():
            rows = _in_sequence(self._scans[index], concatenate(scanned_rows), reading.now_ms, index in interleaved)
            self._pass_on(index, [rows], ScanGuard(self._job.plan, index, self._reject, rows, parts[index]))
        late_rows, self._late_rows = self._late_rows, {}
        given = reading.watermarks
        watermarks = {index: given[index].held_back(scan.time, scan.lateness_ms) for index, scan in self._scans.items()}
        bare = {key: replace(report, mark=None) for key, report in reports.items()}
        return {READ: self._end_task(watermarks, late_rows, partitions=bare)}

    def close(self) -> None:
        for source in self._sources.values():
            source.close()
        super().close()

    def _save(self, writes: Writes) -> Saved:
        return Saved({}, {}, marks={key: partition.mark for key, partition in self._partitions.items()})

    @no_collection()  # until the split's messages are gone again
    def _decode_split(self, index: int, split: Split, now_ms: int) -> Scanned:
        source, scan = self._sources[index], self._scans[index]
        assert isinstance(source, FiniteSource | Replayable)
        positions = split_positions(split.number - (0 if scan.finite else _REPLAYED_SPLITS))
        decoded = source.read(split)
        before = added_before(scan, source, split, decoded, self._job.plan.settings.read_bytes)
        # A finite split that is decoded again after a restore must have the times that its survey found.
        draws = Draws(now_ms, f"{self._job.run_id} {index}", split.number << 32) if scan.finite else self._draws
        with draws.in_use():
            scanned = scan_rows(scan, source, decoded, now_ms, positions, before)
        return replace(scanned, rejected=[], tombstones=0) if isinstance(split, Reread) else scanned

    def _poll(self, reading: Reading) -> Iterator[tuple[PartitionId, Taken]]:
        live = {index: source for index, source in self._sources.items() if isinstance(source, LiveSource)}
        for (index, name), mark in reading.assigned.items():
            live[index].assign(name, mark["position"])
            self._partitions[index, name] = LivePartition(name, self._scans[index], live[index], mark, self._spool)
        for index, source in live.items():
            ours = {name: partition for (scan, name), partition in self._partitions.items() if scan == index}
            if not ours or reading.watermarks[index].ended:
                continue
            paused = {name for scan, name in reading.paused if scan == index}
            passing_on = {name for name, partition in ours.items() if partition.is_passing_on}
            for name in passing_on - paused:
                yield (index, name), ours[name].pass_on(reading.now_ms)
            polls = source.poll(paused | passing_on, self._job.plan.settings.read_bytes)
            now_ms = self._surroundings.now_ms()
            for polled in polls:
                with self._draws.in_use():
                    taken = ours[polled.partition].take(polled, reading.now_ms, now_ms)
                yield (index, polled.partition), taken

    def _tag_late(self, scan: Scan, taken: Taken, watermark_ms: int) -> pa.RecordBatch:
        assert taken.scanned and taken.decode
        rows, kept = with_watermark(scan, taken.scanned.rows, watermark_ms), taken.scanned.kept
        if not scan.time:
            return rows
        times, can_be_late = times_for_lateness(scan, rows)
        if not (is_late := (times < watermark_ms - scan.lateness_ms) & can_be_late).any():
            return rows
        late = np.flatnonzero(is_late)
        self._counters["late_rows"] += len(late)
        numbers = (self._identity.number << 32) + len(self._late_rows) + np.cumsum(is_late)
        found = taken.decode().trace((late if kept is None else kept[late]).tolist())
        for number, record, time_ms in zip(numbers[late].tolist(), found, times[late].tolist(), strict=True):
            self._late_rows[number] = records.LateRow(scan.table.name, record, time_ms, watermark_ms)
        return rows.append_column(LATE, pa.array(numbers, mask=~is_late))

    def _count(self, index: int, scanned: Scanned) -> None:
        rows = len(scanned.rows)
        self._counters.update(rows_in=rows, tombstones=scanned.tombstones)
        self._count_for(index, Counter(rows=rows, **{f"filled.{name}": 1 for name in scanned.filled}))
        self._reject(self._scans[index].table.name, scanned.rejected)


def _in_sequence(scan: Scan, rows: pa.RecordBatch, now_ms: int, is_interleaved: bool) -> pa.RecordBatch:
    """Rows of different partitions go by their event time or, if a stream has none, by when they were read."""
    if FIRST_SEQUENCE not in rows.schema.names or not (is_interleaved if scan.time else not scan.finite):
        return rows
    times_ms = milliseconds(rows.column(scan.time)) if scan.time else np.full(len(rows), now_ms)
    return with_columns(rows, {FIRST_SEQUENCE: at_times(rows.column(FIRST_SEQUENCE), times_ms, is_interleaved)})

"""A shard or an aggregator: one partition of each stage that has its role."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from ...connectors.base import FiniteSource, Json
from ...connectors.registry import open_source
from ...shards.core.late import LateOutcomes
from ...shards.core.watermarks import END, START, Watermarks, lowest
from ...shards.operators.base import OperatorContext
from ...shards.operators.registry import make_operator
from ...shards.state.disk import Disk
from ..inputs.scanning import locate
from ..protocol.job import JobGraph, WorkerId
from ..protocol.mail import Topic
from ..protocol.messages import Orders, Parcel, Report, Saved, Task
from ..snapshots.lineage import Renames
from ..snapshots.restoring import StageSnapshot
from ..snapshots.state_files import StateFiles, Writes
from ..snapshots.state_folder import CHUNKS, Stamp
from .lookups import Lookups
from .member import Steps, Surroundings
from .worker import READ, Worker, parcels_of


class Shard(Worker):
    def __init__(self, job: JobGraph, identity: WorkerId, stamp: Stamp, surroundings: Surroundings) -> None:
        super().__init__(job, identity, stamp, surroundings)
        ours = {index: stage for index, stage in enumerate(job.plan.stages) if stage.role == identity.role}
        partitions = len(job.workers_of(min(ours)))
        self._context = OperatorContext(Disk(self._scratch.folder()), identity.number, partitions, job.plan.finite)
        self._lookups = Lookups()
        self._context.locate, self._context.open_lookup = self._locate, self._lookups.open
        self._operators = {index: make_operator(stage, self._context) for index, stage in ours.items()}
        self._saved = {index: operator for index, operator in self._operators.items() if index not in job.plan.reloaded}
        self._at_rest: dict[int, Watermarks] = {}  # the stages that have nothing to do, with their promises
        # Those that may hold rows away from their key's home.
        edges = (edge for edge in job.edges if edge.stage in ours)
        self._spread_stages = {
            edge.stage for edge in edges if ours[edge.stage].distribution(edge.port).kind == "forward"
        }

    def process(self, orders: Orders) -> Steps[dict[Task, Report]]:
        """A round of all its stages. Rows that stay on this worker reach the next stage without being copied."""
        self._begin_round(orders)
        self._context.now_ms = orders.now_ms
        for stage, heated in orders.heated.items():
            if stage in self._operators:
                yield from self._copy_heated(stage, heated)
        reports: dict[Task, Report] = {}
        for stage in self._operators:
            reports[stage] = self._process(stage, (yield from self._receive(self._parcels_for(stage))))
            if stage in orders.spreads and (report := (yield from self._pad_copies(stage))):
                reports[_padding(stage)] = report
        return reports

    def restore(
        self, saved: Mapping[str, list[Json]], renames: Mapping[int, list[Renames]], now_ms: int
    ) -> Counter[str]:
        """Takes this partition's key groups from a snapshot that had any number of partitions."""
        assert self._job.state
        files, context = StateFiles(self._job.state / CHUNKS), self._context
        context.now_ms = now_ms
        for stage in sorted(self._saved.keys() & renames.keys()):
            operator = self._saved[stage]
            snapshot = StageSnapshot(files, saved[str(stage)], renames[stage], context.partition, context.partitions)
            operator.watermarks = snapshot.watermarks
            operator.restore(snapshot)
            self._count_for(stage, operator.counters)
        counters, self._counters = self._counters, Counter()
        return counters

    def close(self) -> None:
        self._lookups.close()
        self._context.disk.close()
        super().close()

    def _parcels_for(self, stage: int) -> list[tuple[WorkerId, Topic]]:
        job, tasks = self._job, dict[Task, list[WorkerId]]()
        producers = sorted({edge.feed.stage for edge in job.edges if edge.stage == stage})
        for producer in sorted(producers, key=lambda index: index not in job.plan.scans):
            tasks[READ if producer in job.plan.scans else producer] = job.workers_of(producer)
            if producer in self._spreads:
                tasks[_padding(producer)] = job.workers_of(producer)[-1:]
        return [(sender, parcels_of(task, stage)) for task, senders in tasks.items() for sender in senders]

    def _process(self, stage: int, parcels: Sequence[Parcel]) -> Report:
        """A round's rows and its watermarks are taken together, so a watermark cannot overtake rows."""
        operator, self._task = self._operators[stage], stage
        self._context.guard = self._guard(stage)
        self._set_clock(self._context.now_ms)
        self._outcomes = operator.outcomes = LateOutcomes()
        rows_in, watermarks = self._run_unless_at_rest(stage, parcels)
        self._count_for(stage, operator.counters)
        of_hot_keys: dict[str, Any] = {}
        if stage in self._spreads:
            self._spread_stages.add(stage)
            spreading = operator.spreading
            of_hot_keys = {"join_watermark_ms": spreading.watermark_ms, "held_until_ms": spreading.held_until_ms}
        times = [time for incoming in operator.watermarks for time in incoming.times.values() if START < time < END]
        return self._end_task(
            {stage: watermarks},
            rows_in=rows_in,
            rows_held=operator.rows_held,
            peak_rows_held=operator.peak_rows_held,
            bytes_held=operator.bytes_held,
            peak_bytes_held=operator.peak_bytes_held,
            file_bytes=self._context.disk.file_bytes,
            watermark_ms=min(times, default=None),
            is_behind=operator.is_behind,
            **of_hot_keys,
        )

    def _copy_heated(self, stage: int, heated: Sequence[Sequence[int]]) -> Steps[None]:
        """What is held of a key that has just heated goes to every shard."""
        spreading, shards, topic = self._operators[stage].spreading, self._job.workers_of(stage), ("heated", stage)
        ours = [copies for port, hashes in enumerate(heated) for copies in spreading.hand_over(port, hashes)]
        self._post(shards, topic, ours)
        for copies in itertools.chain(*(yield from self._receive([(shard, topic) for shard in shards]))):
            spreading.adopt(copies)

    def _pad_copies(self, stage: int) -> Steps[Report | None]:
        """The last shard does it for all. Its parcels are taken with those of the stage, so they promise nothing."""
        operator, shards, topic = self._operators[stage], self._job.workers_of(stage), ("expired", stage)
        self._post(shards[-1:], topic, operator.spreading.take_expired_copies())
        if self._identity != shards[-1]:
            return None
        expired = yield from self._receive([(shard, topic) for shard in shards])
        self._task = _padding(stage)
        self._pass_on(stage, operator.spreading.pad_copies(expired))
        self._count_for(stage, operator.counters)
        return self._end_task({stage: Watermarks(ended=True)})

    def _save(self, writes: Writes) -> Saved:
        assert self._job.state
        states, written, changed = {}, 0, 0
        for stage, operator in self._saved.items():
            operator.flush()
            entries = {}
            for name, state in operator.states.items():
                files = StateFiles(self._job.state / CHUNKS, f"{self._tag}-{stage}-{name}", writes)
                saved = state.save(files)
                entries[name] = saved.entry
                written, changed = written + files.bytes_written, changed + saved.changed_bytes
            watermarks = [{"times": dict(incoming.times), "ended": incoming.ended} for incoming in operator.watermarks]
            states[stage] = {"watermarks": watermarks, "states": entries, "spread": stage in self._spread_stages}
        return Saved(states, {}, written, changed)

    def _promise(self, stage: int, column: str, given: Watermarks) -> int:
        """A join that drops its time gives no watermark for it. Unless it is behind, it holds just its range."""
        operator, join = self._operators[stage], self._job.plan.joins.get(stage)
        if not join or not column or column in given.times or given.ended or operator.is_behind:
            return given.of(column)
        sides = zip(join.sides, operator.watermarks, strict=True)
        return join.watermarks([{side.time or "": each.of(side.time)} for side, each in sides]).get(column, START)

    def _locate(self, index: int, position: int) -> str:
        scan = self._job.plan.scans[index]
        with closing(open_source(scan.table, scan.fields)) as source:
            assert isinstance(source, FiniteSource)
            return locate(source, source.splits(self._job.plan.settings.read_bytes), position)

    def _run_unless_at_rest(self, stage: int, parcels: Sequence[Parcel]) -> tuple[int, Watermarks]:
        """Says how many rows the operator got, and what it promises now.

        One that was given nothing new, asked for no clock and has nothing left over would only do the same again.
        """
        operator = self._operators[stage]
        promises = [(feed[0], promise) for parcel in parcels for feed, promise in parcel.watermarks.items()]
        ports = range(len(operator.watermarks))
        watermarks = [lowest(promise for to, promise in promises if to == port) for port in ports]
        raised = list(map(Watermarks.raised_to, operator.watermarks, watermarks))
        has_rows = any(parcel.rows for parcel in parcels)
        is_quiet = not has_rows and raised == operator.watermarks and stage not in self._spreads
        if is_quiet and stage in self._at_rest:
            return 0, self._at_rest[stage]
        self._at_rest.pop(stage, None)
        self._context.has_read_clock = False
        count = self._feed_rows(stage, parcels, watermarks)
        promised = operator.watermarks_out()
        if is_quiet and not self._context.has_read_clock and not operator.is_behind:
            self._at_rest[stage] = promised
        return count, promised

    def _feed_rows(self, stage: int, parcels: Sequence[Parcel], watermarks: Sequence[Watermarks]) -> int:
        """A bounded piece at a time, and the watermarks with the last."""
        operator, size, count = self._operators[stage], 0, 0
        inputs: list[list[pa.RecordBatch]] = [[] for _ in watermarks]
        for port in range(len(watermarks)):
            for rows in (rows for parcel in parcels for rows in parcel.rows.get(port, ())):
                if size > self._round_bytes:
                    self._pass_on(stage, operator.process(inputs, operator.watermarks))
                    inputs, size = [[] for _ in watermarks], 0
                inputs[port].append(rows)
                size, count = size + rows.nbytes, count + len(rows)
        self._pass_on(stage, operator.process(inputs, watermarks))
        return count


def _padding(stage: int) -> Task:
    return f"copies of {stage}"

"""What routers, shards and aggregators share: passing rows on, and writing to sinks."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

import pyarrow as pa

from ...connectors.base import Cut, Gathered, Json, PartitionEnds, Rejected, Sink, Writer
from ...connectors.registry import open_sink
from ...plan.expressions.volatile import Draws
from ...shards.core.failures import Guard
from ...shards.core.late import LateOutcomes, untagged
from ...shards.core.steps import Branches, watermarks_after
from ...shards.core.watermarks import Watermarks
from ...shards.exchange.buffers import ChangeBuffer
from ...shards.exchange.senders import Sender, Shares, make_sender
from ...shards.operators.copies import Copies
from ...shards.operators.spreading import Spread
from ..protocol import records
from ..protocol.job import Edge, JobGraph, WorkerId, is_shown
from ..protocol.messages import Parcel, Pieces, Report, Saved, Shown, Spreads, Stashed
from ..protocol.scratch import Scratch
from ..snapshots.state_folder import Stamp
from .failed_rows import SavedRecords, StageGuard
from .sampling import sample

ROUND_BYTES = 64 << 20  # of the rows that a worker holds in memory for one receiver, or takes in at once


class Surroundings(Protocol):
    """What a worker needs of its runtime."""

    def now_ms(self) -> int: ...

    def stash(self, batches: list[pa.RecordBatch]) -> Stashed: ...


class Worker:
    """A round's call answers with a report, rows to show, a trace, expired copies, and parcels for each route."""

    def __init__(self, job: JobGraph, identity: WorkerId, stamp: Stamp, surroundings: Surroundings) -> None:
        self._job, self._identity, self._surroundings = job, identity, surroundings
        self._round_bytes = ROUND_BYTES * job.layout.reads_per_round
        self._stashed: dict[tuple[int, int, int], Pieces] = defaultdict(list)  # by stage, input and partition
        self._shown_bytes = 0
        self._stamp = stamp  # of the snapshot that will cover what happens now
        self._began_cpu_s = time.process_time()
        self._sinks: dict[str, Sink] = {}
        self._writers: dict[str, Writer] = {}
        self._ends: Mapping[str, PartitionEnds] = {}
        self._senders: dict[tuple[int, int], Sender] = {}  # by stage and input
        self._changes = {
            index: ChangeBuffer() for index, output in enumerate(job.plan.outputs) if output.input.changes.updates
        }
        self._counters: Counter[str] = Counter()
        self._shown: Shown = defaultdict(list)
        self._spreads: Spreads = {}
        self._latest: dict[int, pa.RecordBatch] = {}
        self._outcomes = LateOutcomes()
        self._draws = Draws(0, f"{identity} {self._entropy()}")
        self._feeds: dict[int, Branches] = defaultdict(Branches)
        for edge in job.edges:
            self._feeds[edge.feed.stage].add(edge.feed.steps, partial(self._send, edge))
        for index, output in enumerate(job.plan.outputs):
            for feed in output.input.feeds:
                self._feeds[feed.stage].add(feed.steps, partial(self._output, index))

    def relay(self, *sent: list[Parcel]) -> list[list[Parcel]]:
        """From each sender's parcels for a group of partitions to each partition's parcels from all senders."""
        return [list(parcels) for parcels in zip(*sent, strict=True)]

    def settle(self, *traces: records.Trace) -> Report:
        """Writes a round's late rows, now that every stage has said what became of them."""
        if any(trace.rows for trace in traces):
            self._write(records.LATE, records.late_rows(traces))
        return Report(Counter(), False, time.process_time() - self._began_cpu_s)

    def close_partitions(self, ends: Mapping[str, PartitionEnds]) -> None:
        """The next snapshot marks these partitions as complete, so they take no row from now on."""
        self._ends = ends

    def snapshot(self) -> Saved:
        self._stamp = self._stamp.next()
        return Saved({}, {name: writer.stage() for name, writer in self._writers.items()})

    def gather(self, cut: Cut, outputs: Mapping[str, Gathered]) -> dict[str, Gathered]:
        return {
            name: self._sink(name).gather(self._job.delivery(name), cut, given, self._ends.get(name))
            for name, given in outputs.items()
        }

    def publish(self, stamp: Stamp, staged: Mapping[str, list[Json]], final: bool) -> dict[str, str | None]:
        """Makes a committed snapshot's output visible. At the end of input, says what each sink then holds."""
        for name in self._job.sinks:
            delivery = self._job.delivery(name)
            if final or not delivery.overwrite:
                if staged.get(name) or (final and name in self._job.outputs):
                    self._sink(name).publish(delivery, stamp.epoch, staged.get(name, []), final)
                self._sink(name).sweep(delivery, stamp.covers)
        return {name: self._sink(name).contents() for name in self._job.outputs if final}

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.close()
        if "_scratch" in self.__dict__:
            self._scratch.close()

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    @property
    def _tag(self) -> str:
        return f"{self._stamp}-{self._identity.role}{self._identity.number}"

    def _pass_on(self, stage: int, batches: Iterable[pa.RecordBatch], guard: Guard | None = None) -> None:
        """Runs the feeds that start at a stage, a batch at a time, so that a large result never stands whole."""
        guard = guard or self._guard(stage)
        with self._draws.in_use():  # an operator works as its batches are asked for
            for batch in self._without_cancelled(batches) if self._job.plan.stages[stage].changes.updates else batches:
                self._feeds[stage].push(batch, self._outcomes, guard)

    def _entropy(self) -> str:
        """No two workers may draw the same values, nor one that takes the place of another."""
        return secrets.token_hex(16)

    def _set_clock(self, now_ms: int) -> None:
        self._draws = replace(self._draws, now_ms=self._job.fixed_now_ms or now_ms)

    def _guard(self, stage: int) -> Guard:
        return StageGuard(self._job.plan, stage, self._reject)

    def _reject(self, table: str, rejected: Sequence[Rejected]) -> None:
        if not rejected:
            return
        rows = records.rejected_rows(table, rejected)
        if len(rows := self._rejected_before.without(rows) if self._job.is_replay else rows):
            self._counters["rejected_rows"] += len(rows)
            self._write(records.REJECTED, rows)

    @cached_property
    def _rejected_before(self) -> SavedRecords:
        assert self._job.state
        return SavedRecords(self._job.state / records.REJECTED)

    def _without_cancelled(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        buffer = ChangeBuffer()
        for rows in batches:
            buffer.add(rows, self._counters, self._outcomes)
            if buffer.buffered_bytes > self._round_bytes:
                yield from buffer.drain()
        yield from buffer.drain()

    def _count_for(self, stage: int, counters: Counter[str]) -> None:
        self._counters.update({f"{stage}.{name}": count for name, count in counters.items()})
        counters.clear()

    def _answer(
        self,
        watermarks: Mapping[int, Watermarks],
        late_rows: dict[int, records.LateRow] | None = None,
        expired: Sequence[Copies] = (),
        **figures: Any,
    ) -> tuple[object, ...]:
        edges = [edge for edge in self._job.edges if edge.feed.stage in watermarks]
        ports = {(edge.stage, edge.port) for edge in edges}
        shares = {port: self._drain(*port) for port in ports}
        for index in self._changes:
            self._deliver_changes(index)
        promises = [(edge, watermarks_after(edge.feed.steps, watermarks[edge.feed.stage])) for edge in edges]

        def parcel(stage: int, partition: int) -> Parcel:
            return Parcel(
                {
                    port: [*self._stashed.pop((stage, port, partition), ()), *dealt[partition]]
                    for (consumer, port), dealt in shares.items()
                    if consumer == stage
                },
                {(edge.port, edge.number): promise for edge, promise in promises if edge.stage == stage},
            )

        parcels = [[parcel(stage, member) for member in group] for stage, group in self._job.routes(list(watermarks))]
        loads = {port: load for port in ports if (load := self._sender(*port).take_load())}
        samples = {index: sample(rows) for index, rows in self._latest.items()}
        report = Report(
            self._counters,
            bool(self._shown),
            time.process_time() - self._began_cpu_s,
            loads=loads,
            samples=samples,
            promises={
                (stage, column): self._promise(stage, column, watermarks[stage])
                for ends in self._ends.values()
                for stage, column in ends.watermarks
                if stage in watermarks
            },
            **figures,
        )
        answer = (report, self._shown, records.Trace(late_rows or {}, self._outcomes), expired, *parcels)
        self._counters, self._shown, self._latest, self._outcomes = Counter(), defaultdict(list), {}, LateOutcomes()
        self._shown_bytes = 0
        return answer

    def _promise(self, stage: int, column: str, given: Watermarks) -> int:
        return given.of(column)

    def _send(self, edge: Edge, rows: pa.RecordBatch) -> None:
        sender = self._sender(edge.stage, edge.port)
        sender.add(rows, self._counters, self._outcomes)
        if sender.buffered_bytes > self._round_bytes:
            for partition, share in enumerate(self._drain(edge.stage, edge.port)):
                if share:
                    self._stashed[edge.stage, edge.port, partition].append(self._surroundings.stash(share))

    def _drain(self, stage: int, port: int) -> Shares:
        return self._sender(stage, port).drain(self._spreads.get(stage, Spread()))

    def _output(self, index: int, rows: pa.RecordBatch) -> None:
        if (ends := self._ends.get(str(index))) and (is_too_late := ends.are_complete(rows)).any():
            self._counters["rejected_rows"] += int(is_too_late.sum())
            refused = untagged(rows.filter(is_too_late))
            self._write(records.REJECTED, records.rows_after_the_end(self._job.plan.outputs[index].label, refused))
            if not len(rows := rows.filter(~is_too_late)):
                return
        if index not in self._changes:
            self._outcomes.note(rows)
            self._deliver(index, untagged(rows))
            return
        self._changes[index].add(rows, self._counters, self._outcomes)
        if self._changes[index].buffered_bytes > self._round_bytes:
            self._deliver_changes(index)

    def _deliver_changes(self, index: int) -> None:
        for rows in self._changes[index].drain():
            self._deliver(index, rows)

    def _deliver(self, index: int, rows: pa.RecordBatch) -> None:
        self._counters["rows_out"] += len(rows)
        self._counters[f"output {index}"] += len(rows)
        self._latest[index] = rows
        if is_shown(self._job.plan.outputs[index]):
            self._shown_bytes += rows.nbytes
            self._shown[index].append(
                self._surroundings.stash([rows]) if self._shown_bytes > self._round_bytes else rows
            )
        else:
            self._write(str(index), rows)

    def _write(self, sink: str, rows: pa.RecordBatch) -> None:
        if sink not in self._writers:
            self._writers[sink] = self._sink(sink).writer(self._job.delivery(sink))
        self._writers[sink].write(rows, self._tag)

    def _sink(self, name: str) -> Sink:
        if name not in self._sinks:
            self._sinks[name] = open_sink(self._job.sinks[name])
        return self._sinks[name]

    def _sender(self, stage: int, port: int) -> Sender:
        if (stage, port) not in self._senders:
            partitions, worker = len(self._job.workers_of(stage)), self._job.workers.index(self._identity)
            home = self._identity.number if self._identity in self._job.workers_of(stage) else None
            self._senders[stage, port] = make_sender(self._job.plan.stages[stage], port, partitions, worker, home)
        return self._senders[stage, port]

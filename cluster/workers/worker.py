"""What routers, shards and aggregators share: passing rows on, and writing to sinks."""

import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa

from ...connectors.base import Rejected, Writer
from ...plan.expressions.volatile import Draws
from ...shards.core.failures import Guard
from ...shards.core.late import LateOutcomes, untagged
from ...shards.core.steps import Branches, watermarks_after
from ...shards.core.watermarks import Watermarks
from ...shards.exchange.buffers import ChangeBuffer
from ...shards.exchange.senders import Sender, Shares, make_sender
from ...shards.operators.spreading import Spread
from ..protocol import records
from ..protocol.job import COORDINATOR, Edge, JobGraph, WorkerId, is_shown
from ..protocol.mail import Letter, Topic
from ..protocol.messages import SHOWN, Orders, Parcel, Report, Saved, Shown, Spreads, Task
from ..snapshots.state_files import Writes
from ..snapshots.state_folder import Stamp
from .failed_rows import SavedRecords, StageGuard
from .member import Member, Steps, Surroundings, round_bytes
from .sampling import sample

READ = "read"  # the task of a router, which runs all scans at once
_TRACES = ("traces",)


def parcels_of(task: Task, stage: int) -> Topic:
    return "parcel", task, stage


class Worker(Member):
    """In a round it does its tasks in turn. Each posts a parcel to every partition that it feeds, and has a report."""

    def __init__(self, job: JobGraph, identity: WorkerId, stamp: Stamp, surroundings: Surroundings) -> None:
        super().__init__(job, identity, surroundings)
        self._round_bytes = round_bytes(job)
        self._task: Task = READ
        self._rounds = 0
        self._traces: list[records.Trace] = []  # since late rows were last written
        self._shown_bytes = 0
        self._stamp = stamp  # of the snapshot that will cover what happens now
        self._began_cpu_s = time.process_time()
        self._writers: dict[str, Writer] = {}
        self._senders: dict[tuple[int, int], Sender] = {}  # by stage and input
        self._changes = {
            index: ChangeBuffer() for index, output in enumerate(job.plan.outputs) if output.input.changes.updates
        }
        self._counters: Counter[str] = Counter()
        self._shown: Shown = defaultdict(list)
        self._shows_rows = False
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

    def settle(self) -> Steps[None]:
        """One worker writes the late rows of the rounds so far, now that every stage has said what became of them."""
        traces, self._traces, writer = self._traces, [], self._job.workers[-1]
        self._post([writer], _TRACES, traces)
        if self._identity == writer:
            sent = yield from self._receive([(worker, _TRACES) for worker in self._job.workers])
            if any(sent):
                self._write(records.LATE, records.late_rows([trace for traces in sent for trace in traces]))

    def snapshot(self) -> Steps[Future[Saved]]:
        """Rounds go on while the files are written. The answer comes once they would survive a power cut."""
        if not self._job.plan.finite:
            yield from self.settle()
        writes = Writes(self._surroundings.aside)
        saved = replace(self._save(writes), staged={name: each.stage() for name, each in self._writers.items()})
        self._stamp = self._stamp.next()
        return writes.then(saved)

    def _save(self, writes: Writes) -> Saved:
        raise NotImplementedError

    def _begin_round(self, orders: Orders) -> None:
        self._spreads, self._rounds = orders.spreads, self._rounds + 1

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

    def _end_task(
        self, watermarks: Mapping[int, Watermarks], late_rows: dict[int, records.LateRow] | None = None, **figures: Any
    ) -> Report:
        """`watermarks` are those of the stages that the task has run."""
        edges = [edge for edge in self._job.edges if edge.feed.stage in watermarks]
        ports = sorted({(edge.stage, edge.port) for edge in edges})
        for stage in dict.fromkeys(stage for stage, _ in ports):
            promises = {
                (edge.port, edge.number): watermarks_after(edge.feed.steps, watermarks[edge.feed.stage])
                for edge in edges
                if edge.stage == stage
            }
            self._post_parcels(stage, [port for consumer, port in ports if consumer == stage], promises)
        for index in self._changes:
            self._deliver_changes(index)
        if self._shows_rows:
            self._post_shown(is_last=True)
        if late_rows or self._outcomes.reached or self._outcomes.held:
            self._traces.append(records.Trace(self._rounds, late_rows or {}, self._outcomes))
        loads = {port: load for port in ports if (load := self._sender(*port).take_load())}
        samples = {index: sample(rows) for index, rows in self._latest.items()}
        report = Report(
            self._counters,
            self._shows_rows,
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
        self._counters, self._shows_rows, self._latest, self._outcomes = Counter(), False, {}, LateOutcomes()
        return report

    def _promise(self, stage: int, column: str, given: Watermarks) -> int:
        return given.of(column)

    def _send(self, edge: Edge, rows: pa.RecordBatch) -> None:
        sender = self._sender(edge.stage, edge.port)
        sender.add(rows, self._counters, self._outcomes)
        if sender.buffered_bytes > self._round_bytes:
            self._post_parcels(edge.stage, [edge.port], None)

    def _post_parcels(
        self, stage: int, ports: Sequence[int], promises: Mapping[tuple[int, int], Watermarks] | None
    ) -> None:
        """Without `promises`, more will follow in this round."""
        spread, topic, letters = self._spreads.get(stage, Spread()), parcels_of(self._task, stage), {}
        shares: dict[int, Shares] = {port: self._sender(stage, port).drain(spread) for port in ports}
        for partition, receiver in enumerate(self._job.workers_of(stage)):
            rows = {port: dealt[partition] for port, dealt in shares.items() if dealt[partition]}
            if rows or promises is not None:
                size = sum(batch.get_total_buffer_size() for batches in rows.values() for batch in batches)
                parcel = Parcel(rows, promises or {})
                letters[receiver] = Letter(self._identity, topic, parcel, size, is_last=promises is not None)
        self._surroundings.post(letters)

    def _post_shown(self, is_last: bool) -> None:
        self._surroundings.post({COORDINATOR: Letter(self._identity, SHOWN, self._shown, self._shown_bytes, is_last)})
        self._shown, self._shown_bytes = defaultdict(list), 0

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
            self._shown[index].append(rows)
            self._shown_bytes, self._shows_rows = self._shown_bytes + rows.nbytes, True
            if self._shown_bytes > self._round_bytes:
                self._post_shown(is_last=False)
        else:
            self._write(str(index), rows)

    def _write(self, sink: str, rows: pa.RecordBatch) -> None:
        if sink not in self._writers:
            self._writers[sink] = self._sink(sink).writer(self._job.delivery(sink))
        self._writers[sink].write(rows, self._tag)

    def _sender(self, stage: int, port: int) -> Sender:
        if (stage, port) not in self._senders:
            partitions, worker = len(self._job.workers_of(stage)), self._job.workers.index(self._identity)
            home = self._identity.number if self._identity in self._job.workers_of(stage) else None
            self._senders[stage, port] = make_sender(self._job.plan.stages[stage], port, partitions, worker, home)
        return self._senders[stage, port]

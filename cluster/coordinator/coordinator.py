"""The coordinator: drives rounds and snapshots. It gives orders and takes reports; rows pass it by."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

from ...connectors.base import Json, PartitionEnds
from ...shards.core.watermarks import END
from ..change.change import Change
from ..change.cuts import bridges, cuts_of, with_cuts
from ..inputs.alignment import Basis
from ..inputs.backlog import Splits
from ..inputs.positions import Inputs, with_marks
from ..protocol.job import JobGraph, WorkerId
from ..protocol.messages import Orders, Report, Saved, Shown
from ..protocol.status import JobState, Status
from ..snapshots.lineage import fit
from ..snapshots.state_folder import Manifest, Stamp, StateFolder
from ..workers.runtime import Answers, Runtime, to_each
from .gathering import Gathering
from .hot_keys import HotKeys
from .pace import IN_FLIGHT, Pace
from .results import Sample
from .round import issue_round, reports_in, take_shown
from .saving import Saver, Steps, stages_in
from .statistics import Statistics

_TURN_MS = 250  # how long `advance` runs before it reports, unless rounds are rarer
_LATE_ROWS = 10_000  # the workers keep about this many in memory, unless a snapshot has them written sooner
_SAVEPOINT_MS = 30_000  # for this long no sink holds rows back, so that a savepoint finds a snapshot without any


class _Phase(Enum):
    """A job only ever moves down this list, and skips what does not apply."""

    READING = auto()
    DRAINING = auto()  # unbounded input counts as ended; finite input is read on
    STOPPING = auto()  # no more rounds; a snapshot in flight is waited for
    FLUSHING = auto()  # all input has ended; a large state takes several rounds to flush
    CLOSING = auto()  # the last snapshot is in flight
    CLOSED = auto()


@dataclass(frozen=True)
class Start:
    """What a coordinator begins from: the newest snapshot, and what the present script makes of it."""

    job: JobGraph
    claim: str
    manifest: Manifest
    description: Json
    digest: str
    gathering: Mapping[str, PartitionEnds | None]
    change: Change | None = None  # if the snapshot is that of another script


@dataclass(frozen=True)
class Progress:
    status: Status
    shown: list[Shown]
    samples: list[Sample]
    warnings: list[str]
    epoch: int  # of the snapshot that will cover the shown rows
    saved_epoch: int  # of the last one that is committed


@dataclass(frozen=True)
class _Pending:
    """Calls in flight, and what to do with their answers."""

    answers: Answers
    then: Callable[[list[Any]], None]


class Coordinator:
    def __init__(self, start: Start, runtime: Runtime, inputs: type[Inputs] = Inputs) -> None:
        self._start, self._runtime = start, runtime
        self._folder = StateFolder(start.job.state) if start.job.state else None
        self._next_epoch = start.manifest.epoch + 1
        self._inputs = inputs(start.job, start.manifest, runtime.now_ms())
        self._cuts = cuts_of(start.manifest)
        plan = with_cuts(start.job.plan.sized(self._inputs.reloaded_bytes), self._cuts)
        self._job = replace(start.job, plan=plan)
        self._statistics = Statistics(self._job, start.manifest.counters)
        if not start.manifest.finished:
            self._statistics.forget_reloaded()
        self._pending: deque[_Pending] = deque()  # handled in the order of issue
        self._saving: _Pending | None = None  # the step that a snapshot is at, once the rounds before it have ended
        self._is_saving = self._has_published = False
        self._shown: list[Shown] = []
        self._samples: list[Sample] = []
        self._phase = _Phase.FLUSHING if self._inputs.ended else _Phase.READING
        self._pace = Pace(self._job.plan.settings.advance_when_idle)
        spread = {
            edge.stage for edge in self._job.edges if self._job.plan.stages[edge.stage].distribution(edge.port).spread
        }
        self._hot_keys = {index: HotKeys(self._job.layout.shards) for index in spread}
        self._gathering = Gathering(start.gathering, start.manifest)
        self._saver = Saver(runtime, start.claim, start.manifest, self._gathering)
        self._surveys = self._rounds_since_snapshot = self._next_snapshot_ms = 0
        self._round_s, self._unwritten_late_rows = 0.0, 0

    def begin(self) -> None:
        """Commits the snapshot again under this run's claim, which settles what the run builds on."""
        manifest, now_ms = self._start.manifest, self._runtime.now_ms()
        self._runtime.start(self._job, Stamp(self._start.claim, manifest.epoch).next())
        if manifest.stages and not manifest.finished:
            renames = fit(manifest.description, self._start.description, self._job.plan.finite)
            for output, bridge in bridges(len(renames), self._cuts).items():
                renames[bridge] = renames[self._job.plan.outputs[output].input.feeds[0].stage]
            self._pending.append(_Pending(self._restore(manifest.stages, renames), self._end_restore))
        self._close_partitions()
        self._inputs.discover(now_ms)  # start positions such as "latest" must outlast a crash
        manifest = replace(manifest, sources=self._inputs.reported(self._inputs.issued()))
        if self._folder:
            self._folder.commit(manifest, self._start.claim)
            self._is_saving = True
            self._save_on(self._saver.publish(self._folder, manifest), None)
        self._next_snapshot_ms = now_ms + self._job.snapshot_interval_ms

    def advance(self) -> Progress:
        """Works for a moment, or until there are rows to show."""
        until_ms = self._runtime.now_ms() + max(_TURN_MS, self._pace.pause_ms)
        while self._phase is not _Phase.CLOSED and (now_ms := self._runtime.now_ms()) < until_ms:
            self._issue(now_ms)
            if self._shown:  # they must be handed over before a snapshot says that they were
                break
            self._wait(now_ms, until_ms)
            if self._saving and self._saving.answers.is_settled:
                step, self._saving = self._saving, None
                step.then(step.answers.result())
            elif self._pending and self._pending[0].answers.is_settled:
                step = self._pending.popleft()
                step.then(step.answers.result())
        epochs = self._next_epoch, self._saver.manifest.epoch
        progress = Progress(self._status(), self._shown, self._samples, self._runtime.take_warnings(), *epochs)
        self._shown, self._samples = [], []
        return progress

    def stop(self, drain: bool) -> None:
        """A plain stop takes a snapshot and flushes no stage. Draining flushes as the end of input does."""
        if not drain:
            self._saver.publishes_all_until_ms = END
            self.pause()
        elif self._phase is _Phase.READING:
            self._phase = _Phase.DRAINING

    def pause(self) -> None:
        """Stops for another attempt to go on at once, so sinks keep the rows that they hold."""
        if self._phase in (_Phase.READING, _Phase.DRAINING):
            self._phase = _Phase.STOPPING

    def snapshot_soon(self) -> None:
        self._next_snapshot_ms, until_ms = 0, self._runtime.now_ms() + _SAVEPOINT_MS
        self._saver.publishes_all_until_ms = max(self._saver.publishes_all_until_ms, until_ms)

    def close(self) -> None:
        self._runtime.close()
        self._inputs.close()

    def _issue(self, now_ms: int) -> None:
        """Makes the calls that are due in this phase, or moves on to the next."""
        match self._phase:
            case _Phase.READING | _Phase.DRAINING:
                if not self._inputs.backlog.surveyed:
                    self._issue_surveys()
                elif self._is_snapshot_due(now_ms):
                    self._issue_snapshot(now_ms)
                else:
                    while self._may_read(now_ms) and self._pace.allows_round(len(self._pending), now_ms):
                        self._issue_round(now_ms)
            case _Phase.FLUSHING if self._pending:
                pass
            case _Phase.FLUSHING if self._pace.workers_are_behind:
                self._issue_round(now_ms)
            case _Phase.FLUSHING | _Phase.STOPPING if not self._is_saving:
                self._begin_closing(now_ms)
            case _Phase.CLOSING if not self._pending and not self._is_saving:
                self._phase = _Phase.CLOSED

    def _may_read(self, now_ms: int) -> bool:
        """Rounds go on beside a snapshot until the next is due, so that little piles up before a sink that is down.

        They wait for the output that an earlier attempt has left.
        """
        is_held_up = self._is_saving and (now_ms >= self._next_snapshot_ms or not self._has_published)
        return self._phase in (_Phase.READING, _Phase.DRAINING) and not self._inputs.ended and not is_held_up

    def _wait(self, now_ms: int, until_ms: int) -> None:
        """For the answers that are next, and between rounds also for the next to fall due."""
        awaited = [step.answers for step in (self._saving, self._pending and self._pending[0]) if step]
        if not self._pending and self._may_read(now_ms):
            timeout_ms = max(min(self._pace.next_round_ms, until_ms) - now_ms, 0)
            if self._runtime.wait(awaited, timeout_ms / 1000, or_input=self._pace.is_idle):
                self._pace.note_input()
        elif awaited:
            self._runtime.wait(awaited, (until_ms - now_ms) / 1000)

    def _call(self, workers: Iterable[WorkerId], method: str, *arguments: object) -> Answers:
        return self._runtime.call(to_each(workers, method, *arguments))

    def _await(self, answers: Answers) -> None:
        """For calls that only need to succeed."""
        self._pending.append(_Pending(answers, lambda _: None))

    def _restore(self, *saved: object) -> Answers:
        keepers = (worker for worker in self._job.workers if worker.role != "router")
        return self._call(keepers, "restore", *saved, self._runtime.now_ms())

    def _end_restore(self, counts: list[Counter[str]]) -> None:
        self._statistics.counters.update(sum(counts, Counter()))

    def _begin_closing(self, now_ms: int) -> None:
        self._phase = _Phase.CLOSING
        if not self._saver.manifest.finished and (self._inputs.ended or self._can_resume):
            self._issue_snapshot(now_ms)

    def _issue_surveys(self) -> None:
        backlog, routers = self._inputs.backlog, self._job.layout.routers
        while len(self._pending) < IN_FLIGHT * routers and (splits := backlog.next_survey(self._surveys % routers)):
            answers = self._call([WorkerId("router", self._surveys % routers)], "survey", splits, self._inputs.now_ms)
            self._pending.append(_Pending(answers, partial(self._end_survey, splits)))
            self._surveys += 1

    def _end_survey(self, splits: Splits, answers: list[list[int]]) -> None:
        self._inputs.backlog.note_survey(splits, *answers)

    def _issue_round(self, now_ms: int) -> None:
        hot = {index: hot_keys.next_round() for index, hot_keys in self._hot_keys.items()}
        spreads = {index: spread for index, (spread, _) in hot.items() if self._hot_keys[index].ever_hot}
        orders = Orders(now_ms, spreads, {index: heated for index, (_, heated) in hot.items() if any(heated)})
        self._inputs.discover(now_ms)
        readings = self._inputs.next_round(now_ms, drain=self._phase in (_Phase.DRAINING, _Phase.FLUSHING))
        answers = issue_round(self._job, self._runtime, orders, readings)
        self._pending.append(_Pending(answers, partial(self._end_round, self._inputs.basis(), now_ms)))
        self._rounds_since_snapshot += 1
        if self._inputs.ended:
            self._phase = _Phase.FLUSHING

    def _end_round(self, basis: Basis, issued_ms: int, answers: list[Any]) -> None:
        reports = reports_in(self._job, answers)
        self._statistics.note_round(reports)
        self._unwritten_late_rows += sum(report.counters["late_rows"] for report in reports.values())
        if self._unwritten_late_rows >= _LATE_ROWS and self._phase is not _Phase.CLOSING:
            self._unwritten_late_rows = 0
            self._await(self._call(self._job.workers, "settle"))
        self._shown += take_shown(self._runtime, reports)
        self._samples += [Sample(*sample) for report in reports.values() for sample in report.samples.items()]
        for index, hot_keys in self._hot_keys.items():
            hot_keys.note_round(
                index, [report for (_, stage), report in reports.items() if stage == index], reports.values()
            )
        if self._phase is _Phase.READING:  # a drain that is cut short must leave its partitions open
            self._gathering.note_round(reports.values())
        self._pace.note_round(any(report.is_behind for report in reports.values()))
        self._round_s = (self._runtime.now_ms() - issued_ms) / 1000
        if not self._job.plan.finite:
            self._align(reports.values(), basis, issued_ms)

    def _align(self, reports: Collection[Report], basis: Basis, issued_ms: int) -> None:
        """Moves the watermark of unbounded input on, and sets the pace of the next round."""
        alignment = self._inputs.alignment
        before = dict(alignment.watermarks_ms)
        partitions = {key: value for report in reports for key, value in report.partitions.items()}
        alignment.note_round(partitions, basis, issued_ms)
        self._pace.adjust(
            issued_ms,
            has_backlog=alignment.has_backlog or self._inputs.backlog.share_done < 1,
            had_rows=any(partition.rows for partition in partitions.values()),
            time_moved=alignment.watermarks_ms != before,
        )

    def _is_snapshot_due(self, now_ms: int) -> bool:
        """Never twice without a round between, or slow snapshots could leave no time for rounds."""
        is_due = now_ms >= self._next_snapshot_ms and self._rounds_since_snapshot > 0
        return is_due and self._can_resume and not self._is_saving

    def _issue_snapshot(self, now_ms: int) -> None:
        """One more call to each worker, queued behind the same round, and so a consistent cut."""
        self._next_snapshot_ms = now_ms + self._job.snapshot_interval_ms
        self._rounds_since_snapshot = 0
        if self._folder:
            self._gathering.advance()
            self._close_partitions()
            self._is_saving, parts = True, self._call(self._job.workers, "snapshot")
            cut = partial(self._cut, parts, self._inputs.issued(), self._inputs.now_ms, self._inputs.ended)
            self._pending.append(_Pending(Answers(), cut))

    def _close_partitions(self) -> None:
        if ends := self._gathering.ends:
            self._await(self._call(self._job.members, "close_partitions", ends))

    def _cut(self, parts: Answers, issued: Mapping[int, Json], now_ms: int, ended: bool, _: object) -> None:
        """The rounds before the snapshot have ended, and no later one has."""
        assert self._folder
        manifest = replace(
            self._saver.manifest,
            description=self._start.description,
            digest=self._start.digest,
            sources=self._inputs.reported(issued),
            now_ms=now_ms,
            epoch=self._next_epoch,
            finished=ended,
            counters=dict(self._statistics.counters),
            contents=None,
        )
        self._next_epoch, self._unwritten_late_rows = manifest.epoch + 1, 0
        self._save_on(self._saver.save(self._folder, parts, partial(self._with_parts, manifest)), None)

    def _with_parts(self, manifest: Manifest, parts: Sequence[Saved]) -> Manifest:
        written = sum(part.bytes_written for part in parts), sum(part.bytes_new for part in parts)
        counters = manifest.counters | self._statistics.snapshot_counters(*written)
        sources = with_marks(manifest.sources, {key: mark for part in parts for key, mark in part.marks.items()})
        whole = replace(manifest, sources=sources, stages=stages_in(parts), counters=counters)
        return whole.following(self._saver.manifest)

    def _save_on(self, steps: Steps, values: Any) -> None:
        try:
            self._saving = _Pending(steps.send(values), partial(self._save_on, steps))
        except StopIteration:
            self._is_saving, self._has_published = False, True
            self._inputs.commit(self._saver.manifest.sources)
        self._statistics.note_committed(self._saver.manifest.counters)

    @property
    def _can_resume(self) -> bool:
        return self._inputs.backlog.surveyed and not self._job.holds_output_back

    @property
    def _state(self) -> JobState:
        if self._phase is not _Phase.CLOSED:
            return "running"
        return "finished" if self._inputs.ended else "stopped"

    def _status(self) -> Status:
        return replace(
            self._statistics.status({index: hot_keys.names for index, hot_keys in self._hot_keys.items()}),
            state=self._state,
            share_done=self._inputs.backlog.share_done if self._job.plan.finite else None,
            round_s=self._round_s,
            watermark_ms=self._inputs.watermark_ms,
            follows_wall_clock=self._job.plan.settings.advance_when_idle,
            partitions=self._inputs.alignment.status(),
        )

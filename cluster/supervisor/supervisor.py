"""Sees a job through: claims its state folder, starts a coordinator, and starts another after a fault."""

import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pyarrow as pa

from ...connectors.base import OutageError
from ...connectors.outage import Outages, giving_up_when, wait_out
from ...connectors.storage.store_faults import is_outage
from ...plan.core.errors import JobError, ShardjoinError, UserError
from ..change.change import Change
from ..coordinator.coordinator import Coordinator, Progress, Start
from ..coordinator.replayer import make_coordinator
from ..coordinator.results import HeldBack, Rows, Sample
from ..coordinator.statistics import Statistics
from ..protocol.job import JobGraph, Layout
from ..protocol.status import JobState, Status
from ..snapshots.filter_history import with_filters_noted
from ..snapshots.published_output import require_output
from ..snapshots.state_folder import Manifest, Stamp, StateFolder
from ..workers.runtime import InlineRuntime, Runtime
from .failures import Failure
from .opening import Decision, Opening, discard_staged
from .stores import check_state_store, check_table_stores
from .write_faults import explaining_write_faults, lasting_fault

_TRIES = 10  # in a row, with no new snapshot between them
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.2, 30.0
_SURVEY_S = 15  # a survey of finite input that lasts longer counts as work, though no round has ended
# These come from the code or the data, so the same replay would only meet them again.
_REPEATING = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


@dataclass(frozen=True)
class Note:
    text: str


Event = Status | Rows | Sample | Note


class LostError(Exception):
    """An actor, or the machine under it, has died."""


class Host(Protocol):
    """Where a coordinator and its workers live."""

    def start(self, start: Start) -> None: ...

    def call(self, method: str, *arguments: object) -> Any: ...

    def discard(self) -> None: ...

    def sleep(self, seconds: float) -> None: ...


class InlineHost:
    """Its coordinator is in this process. So are the workers, unless it is given another runtime."""

    def __init__(self, runtime: Runtime | None = None) -> None:
        self._runtime = runtime or InlineRuntime()
        self._coordinator: Coordinator | None = None

    def start(self, start: Start) -> None:
        self._coordinator = make_coordinator(start, self._runtime)

    def call(self, method: str, *arguments: object) -> Any:
        return getattr(self._coordinator, method)(*arguments)

    def discard(self) -> None:
        if self._coordinator:
            self._coordinator.close()
        self._coordinator = None

    def sleep(self, seconds: float) -> None:
        self._runtime.sleep(seconds)


class Supervisor:
    """`stop`, `snapshot_soon` and `rescale` may be called from a signal handler or another thread."""

    def __init__(
        self, job: JobGraph, opening: Opening, host: Host, on_claim: Callable[[str], None] | None = None
    ) -> None:
        self._job, self._opening, self._host, self._on_claim = job, opening, host, on_claim
        self._layout = job.layout  # for the next attempt
        self._attempts = 0
        self.attempt = 0  # the number of the attempt that is at work; 0 while one starts its actors or restores
        self._folder = StateFolder(job.state) if job.state else None
        self._change: Change | None = None  # until its replay has been committed
        self._requests: list[tuple[Any, ...]] = []
        self._stopping = self._draining = False
        self._claim = Stamp().claim
        self._restarts = self._rows_in_before = 0
        self._began_s = time.monotonic()

    def stop(self, drain: bool = False) -> None:
        self._stopping, self._draining = self._stopping or not drain, self._draining or drain
        self._requests.append(("stop", drain))

    def snapshot_soon(self) -> None:
        self._requests.append(("snapshot_soon",))

    def rescale(self, layout: Layout) -> None:
        """Stops with a snapshot and restores it. New actors are made even for the same layout, on the nodes of now."""
        self._layout = layout

    def run(self, decision: Decision) -> Generator[Event, None, None]:
        """`decision` was made before any claim. The last event is a status that is stopped or finished."""
        if decision.is_provisional:  # it takes the folder first, so that its status can tell of the wait
            assert self._folder
            with explaining_write_faults(self._job.name):
                self._claim = self._folder.claim()
                if self._on_claim:
                    self._on_claim(self._claim)
            yield Note(f"{self._job.name} {decision.note}")
            yield self._timed(self._status_at(decision.manifest, "recovering"))
        try:
            with explaining_write_faults(self._job.name), giving_up_when(lambda: self._stopping):
                decision = self._open(decision)
        except OutageError:
            yield self._timed(self._status_at(decision.manifest, "stopped"))
            return
        self._rows_in_before = decision.manifest.counters.get("rows_in", 0)
        if decision.note:
            yield Note(f"{self._job.name} {decision.note}")
        with closing(HeldBack(self._job.plan)) as held_back:
            status = yield from self._see_through(decision.manifest, held_back)
            try:
                require_output(self._job, forget=status.state == "finished")
            except OSError as fault:
                if status.state == "finished" or not is_outage(fault):  # else the resume looks
                    raise
            if status.state == "finished" and not decision.manifest.finished:
                with explaining_write_faults(self._job.name):
                    yield from held_back.release()
        yield self._timed(status)

    def _see_through(self, manifest: Manifest, held_back: HeldBack) -> Generator[Event, None, Status]:
        failures: list[Failure] = []
        while True:
            try:
                if self._attempts or failures:
                    manifest, earlier = self._reopen(manifest), manifest
                    if self._change and manifest.epoch > self._change.draft.epoch:
                        self._change = None
                        yield Note(f"{self._job.name} has rebuilt its state, and goes on with the changed script.")
                    if manifest.counters.get("rows_in") != earlier.counters.get("rows_in"):
                        del failures[:-1]
                yield from held_back.saved(manifest.epoch)
                if manifest.complete:
                    return self._status_at(manifest, "finished")
                if not manifest.finished:
                    yield from held_back.rewind(manifest.epoch)
                status = yield from self._attempt(manifest, held_back)
                if status.state != "stopped" or self._stopping:
                    return status
                if self._layout is not self._job.layout:
                    yield Note(f"{self._job.name} is rescaling to {self._layout.shards} shards.")
                continue
            except Exception as fault:
                if self._stopping and isinstance(fault, OutageError):
                    break
                failures.append(Failure.of(fault))
                if (verdict := self._verdict(fault, failures)) is not None:
                    self._unstage()
                    raise verdict from (None if verdict is fault else fault)
            if not self._stopping:
                self._restarts += 1
                yield Note(f"{self._job.name} is recovering from its last snapshot, after {failures[-1].text}.")
                yield self._timed(self._status_at(manifest, "recovering"))
                self._wait(min(_FIRST_WAIT_S * 2 ** (len(failures) - 1), _LONGEST_WAIT_S))
                if issubclass(failures[-1].kind, OSError):
                    self._await_stores()
            if self._stopping:
                return self._status_at(manifest, "stopped")
        yield Note(f"{self._job.name} cannot take a snapshot during the outage, so its last one stands.")
        return self._status_at((self._folder and self._folder.newest()) or manifest, "stopped")

    def _open(self, decision: Decision) -> Decision:
        if self._folder and not decision.nothing_to_do:
            has_claim = decision.is_provisional
            if has_claim:
                wait_out("", self._opening.check_tables)
            self._folder.folder.make_private()  # it holds rows
            self._claim = self._folder.claim(again=has_claim)
            decision = self._opening.decide()  # again, because another run may have committed until the claim
            if not decision.change:
                decision = replace(decision, manifest=with_filters_noted(decision.manifest, self._job.plan))
            self._opening.prepare(decision.manifest)
            if decision.dropped:  # first, because only its manifest says where its staged files are
                self._opening.clear(decision.dropped)
            self._folder.commit(decision.manifest, self._claim)
            if self._on_claim and not has_claim:
                self._on_claim(self._claim)
        self._job, self._change = decision.run_of(self._job), decision.change
        return decision

    def _reopen(self, manifest: Manifest) -> Manifest:
        if self._folder is None:
            return manifest
        self._claim = self._folder.claim(again=True)
        newest = self._folder.newest()
        if newest is None or newest.run_id != manifest.run_id:
            raise JobError(str(self._job.state), "the job's snapshots have been removed or replaced while it ran.")
        return newest

    def _attempt(self, manifest: Manifest, held_back: HeldBack) -> Generator[Event, None, Status]:
        self._job = replace(self._job, layout=self._layout)
        self._attempts += 1
        outages = Outages()
        try:
            with giving_up_when(lambda: self._stopping):
                wait_out("", lambda: self._begin(manifest))
            began_s = time.monotonic()
            if self._draining:
                self._host.call("stop", True)
            while True:
                while self._requests:
                    self._host.call(*self._requests.pop(0))
                if self._layout is not self._job.layout and not self._draining:
                    self._host.call("pause")
                with giving_up_when(lambda: self._stopping):  # for the workers that are in this process
                    progress: Progress = self._host.call("advance")
                # The first round waits for the actors, so its figures are old by the time it ends.
                has_rounds = progress.status.rounds > manifest.counters.get("rounds", 0) + 1
                if has_rounds or (self._job.plan.finite and time.monotonic() > began_s + _SURVEY_S):
                    self.attempt = self._attempts
                for shown in progress.shown:
                    yield from held_back.take(shown, progress.epoch)
                yield from held_back.saved(progress.saved_epoch)
                if held_back.has_enough and not self._stopping:
                    self.stop()
                yield from progress.samples
                yield from map(Note, progress.warnings)
                if progress.status.state != "running":
                    return progress.status
                for warning in progress.warnings:
                    outages.note(warning)
                if self._stopping and outages.sentences:
                    raise OutageError(outages.sentences[0])
                yield self._timed(progress.status)
        finally:
            self.attempt = 0
            self._host.discard()

    def _begin(self, manifest: Manifest) -> None:
        try:
            script = self._opening.description, self._opening.digest, self._opening.gathering
            self._host.start(Start(self._job, self._claim, manifest, *script, self._change))
            self._host.call("begin")
        except OutageError:
            self._host.discard()
            raise

    def _verdict(self, fault: Exception, failures: list[Failure]) -> ShardjoinError | None:
        """The error to end with, or None to recover."""
        if isinstance(fault, ShardjoinError):
            return fault
        name, again = self._job.name, "The same command resumes from the last snapshot."
        if lasting := lasting_fault(fault, name):
            return JobError(lasting.place, lasting.cause, f"{lasting.fix} {again}")
        is_repeated = len(failures) > 1 and failures[-1].repeats(failures[-2])
        if is_repeated and isinstance(fault, (*_REPEATING, pa.ArrowException)):
            return JobError(name, f"the same fault came twice, and would come again: {failures[-1].text}.", again)
        if len(failures) >= _TRIES:
            return JobError(name, f"{_TRIES} tries in a row have failed, the last with {failures[-1].text}.", again)
        return None

    def _unstage(self) -> None:
        """A run that fails before its first snapshot leaves nothing in its output, not even hidden files."""
        with suppress(Exception):  # the fault at hand is the one to report
            if self._folder and (newest := self._folder.newest()) and not newest.epoch:
                self._folder.check_claim(self._claim)
                discard_staged(self._job)

    def _wait(self, seconds: float) -> None:
        for _ in range(round(seconds / _FIRST_WAIT_S)):
            if not self._stopping:
                self._host.sleep(_FIRST_WAIT_S)

    def _await_stores(self) -> None:
        """An outage uses up no tries. A store that refuses the job is left to the next one, which says so."""
        with giving_up_when(lambda: self._stopping), suppress(OutageError, UserError):
            wait_out("", lambda: check_state_store(self._job.state))
            wait_out("", lambda: check_table_stores(self._job.plan))

    def _status_at(self, manifest: Manifest, state: JobState) -> Status:
        return replace(Statistics(self._job, manifest.counters).status(), state=state)

    def _timed(self, status: Status) -> Status:
        seconds = time.monotonic() - self._began_s
        return replace(status, rows_in_before=self._rows_in_before, restarts=self._restarts, seconds=seconds)

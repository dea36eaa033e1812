"""Hands a job to a cluster. Its supervisor is a detached actor on the head, so it outlives clients and workers."""

import threading
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace

from ...plan.core.errors import JobError, ShardjoinError, UserError
from ...plan.stages.plan import Plan
from ..monitor.job_record import JobRecord
from ..monitor.known_jobs import KnownJob
from ..monitor.wording import job_command
from ..protocol.status import Status
from ..ray.detached import DetachedActor, is_restarted
from ..ray.lean import keep_lean
from ..ray.sharing import ClusterHost, require_shared
from ..supervisor.supervisor import LostError, Note
from .run import Run, RunOptions, state_folder_of

_CLIENT_S = 60  # how long a job that has ended at once waits for its client to hear of it


@dataclass(frozen=True)
class _Submission:
    plan: Plan
    options: RunOptions
    record: JobRecord | None
    checked: Collection[str]  # the nodes that the client has found fit
    earlier_claim: str  # that of the status in the state folder before this submission

    def run(self) -> Run:
        return Run(self.plan, self.options, self.record)

    def run_again(self) -> Run:
        """Ray repeats the order after a crash, but the job must not start afresh or from its savepoint twice."""
        state = state_folder_of(self.plan, self.options)
        view, record = KnownJob(state).view(), JobRecord.load(state)
        if not (view and record and view["is_lost"] and view["claim"] != self.earlier_claim):
            raise JobError(self.options.name, "the job had not begun, has ended, or runs elsewhere.")
        plan = replace(self.plan, settings=replace(self.plan.settings, savepoint=None))
        return Run(plan, replace(self.options, fresh=False, append=False, shards=record.shards), record)


class SubmittedJob:
    """The actor in which a submitted job's supervisor runs."""

    def __init__(self, order: _Submission) -> None:
        if not order.plan.calls_python:
            keep_lean()
        self._itself = DetachedActor.current()
        self._start: Future[list[str] | ShardjoinError] = Future()
        self._released = threading.Event()
        self._is_again = is_restarted()
        threading.Thread(target=self._supervise, args=(order,), daemon=True).start()

    def started(self) -> list[str] | ShardjoinError:
        """The notes so far, once a first round has gone through every actor."""
        return self._start.result()

    def release(self) -> None:
        self._released.set()

    def _supervise(self, order: _Submission) -> None:
        notes: list[str] = []
        outcome: list[str] | ShardjoinError = notes
        try:
            run = order.run_again() if self._is_again else order.run()
            for event in run.events(ClusterHost(run.say, order.checked)):
                if self._start.done():
                    continue
                if isinstance(event, Note):
                    notes.append(event.text)
                elif isinstance(event, Status) and (run.is_at_work or event.restarts or event.state == "recovering"):
                    self._start.set_result(notes)
        except Exception as error:
            outcome = error if isinstance(error, ShardjoinError) else JobError(order.options.name, repr(error))
        finally:
            if not self._start.done():
                self._start.set_result(outcome)
            if not self._is_again:
                self._released.wait(_CLIENT_S)
            self._itself.kill()


def submit(run: Run) -> list[str]:
    """Call while connected. Returns the job's first notes, or raises what ended it at its start."""
    assert run.job.state
    name, options = run.job.name, replace(run.options, state_dir=run.job.state.location)
    earlier = KnownJob(run.job.state).view()
    order = _Submission(run.job.plan, options, run.record, require_shared(run.job), earlier["claim"] if earlier else "")
    if (actor := DetachedActor.start(name, "supervisor", SubmittedJob, order)) is None:
        raise UserError("--name", f"a job named {name} already runs on this cluster.", "Stop it, or choose another.")
    try:
        outcome = actor.call("started")
    except LostError as error:
        cause = f"the job's supervisor was lost as it started ({error})."
        raise JobError(name, cause, f"See: shardjoin cluster status, and {job_command('status', name)}") from None
    with suppress(LostError):
        actor.call("release")
    if isinstance(outcome, ShardjoinError):
        raise outcome
    return list(outcome)

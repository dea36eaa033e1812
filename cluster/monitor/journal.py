"""A running job's side of its state folder: it writes its status and its log there, and takes requests from there.

Status and requests bear the name of the run's first claim. So a run that was replaced hides no newer
status, and a request never reaches a later run than the one it was meant for.
"""

import json
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Self

from ...connectors.base import Json
from ...connectors.formats.base import encode_json_lines
from ...connectors.outage import Outages
from ...plan.core.errors import ShardjoinError
from ...plan.core.wall_clock import wall_clock_ms
from ..coordinator.results import Rows, Sample
from ..coordinator.statistics import Statistics
from ..protocol.job import JobGraph
from ..protocol.status import Status
from ..snapshots.state_folder import ReplacedError, StateFolder
from ..supervisor.supervisor import Event, Note
from .diagnosis import SetAsideNotes, Verdict, cautions, set_aside, verdict
from .figures import Figures, zone_of
from .job_record import JobRecord
from .known_jobs import LOG, REQUESTS, STATUS, KnownJob, beat_s, this_process
from .latest_results import LatestResults
from .outline import Outline
from .watch import Watch

_LOG_LINES, PRINTED_LINES = 1000, 200


class Journal:
    """Writes nothing until it is opened. A thread does the writing, so a slow store never holds the job up."""

    def __init__(self, job: JobGraph, record: JobRecord, obey: Callable[[Json], None], submitted: bool) -> None:
        assert job.state
        self._job, self._state, self._record = job, job.state, record
        self._obey, self._submitted = obey, submitted
        self._status = Statistics(job, {}).status()
        self._figures = Figures(job.plan)
        self._outline, self._watch = Outline(job.plan), Watch(job.plan)
        self._results = self._results_after([])
        self._results_shown: list[Json] = []
        self._log: deque[Json] = deque(maxlen=_LOG_LINES)
        self._printed: deque[Json] = deque(maxlen=PRINTED_LINES)
        self._log_is_saved = False
        self._claim = self._error = ""
        self._attempt = self._rows_in_carried = 0
        self._began_ms = self._moved_ms = wall_clock_ms()
        self._is_stalled, self._set_aside = False, SetAsideNotes()
        self._outages = Outages()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="journal", daemon=True)

    def open(self, claim: str) -> None:
        self._claim = claim
        known = KnownJob(self._state)
        self._log = deque([*(line for line in known.log() if line["kind"] != "row"), *self._log], _LOG_LINES)
        self._record.save(self._state)
        self._carry_on_from(known)
        self._say(f"{self._job.name} started.")
        self._write()
        for folder in (self._state / STATUS, self._state / REQUESTS):
            for name in folder.names():
                if name < claim:
                    folder.delete(name)
        if self._submitted or not (self._job.plan.finite and known.is_in_current_folder):
            known.register()
        self._thread.start()

    def note(self, event: Event, attempt: int) -> None:
        self._attempt = min(self._attempt, attempt)  # only a status shows that a new attempt is at work
        match event:
            case Note(text):
                self._say(text)
                self._outages.note(text)
            case Sample(output, batch):
                self._results[output].add(batch)
            case Rows(_, batch) if self._submitted:
                lines = bytes(encode_json_lines(batch[-PRINTED_LINES:])).splitlines()
                self._printed.extend({"at_ms": wall_clock_ms(), "kind": "row", "text": line.decode()} for line in lines)
                self._log_is_saved = False
            case Status():
                if event.state == "recovering":  # what came after the snapshot will come again, and may differ
                    self._results = self._results_after(self._results_shown)
                    self._outages.forget()
                if self._rows_in_carried and event.state == "running":
                    if not event.rows_in_before:  # it had claimed the folder before it could begin a new run there
                        self._results = self._results_after([])
                    self._rows_in_carried = 0
                if event.rounds != self._status.rounds:
                    self._moved_ms = wall_clock_ms()
                if event.state == "running" and event.restarts and not attempt:
                    event = replace(event, state="recovering")
                self._status, self._attempt = event, attempt
                if attempt or event.state != "running":
                    for text in self._watch.note(event, wall_clock_ms()):
                        self._say(text)

    def keep_shards(self, shards: int) -> None:
        """A later resume takes the same number."""
        self._record = replace(self._record, shards=shards)
        self._record.save(self._state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, fault: BaseException | None, __: object) -> None:
        if not self._thread.ident:
            return
        self._closing.set()
        self._thread.join()
        if isinstance(fault, ReplacedError):  # the job goes on, and its new run reports for it
            return
        if isinstance(fault, Exception):
            self._error = str(fault) if isinstance(fault, ShardjoinError) else f"{type(fault).__name__}: {fault}"
            self._status = replace(self._status, state="failed")
            self._say(f"{self._job.name} failed: {self._error}")
        else:
            self._status = replace(self._status, state="finished" if self._status.state == "finished" else "stopped")
            rows = f"{self._status.rows_in:,} rows in, {self._status.rows_out:,} rows out"
            self._say(f"{self._job.name} {self._status.state}: {rows}.")
        with suppress(OSError):  # the job's own fault is the one to report
            if self._is_newest():
                self._write()

    def _carry_on_from(self, known: KnownJob) -> None:
        """A job that goes on from a snapshot begins with its counts, and with the results that it last showed."""
        with suppress(ShardjoinError):  # a damaged status must not keep a job from starting
            if (manifest := StateFolder(self._state).newest()) and manifest.epoch:
                self._status = Statistics(self._job, manifest.counters).status()
                self._rows_in_carried = self._status.rows_in
                if last := known.view():
                    is_exact = last["state"] == "stopped" and last["rows_out"] == self._status.rows_out
                    self._results = self._results_after(last["results"], is_exact)

    def _results_after(self, shown: list[Json], is_exact: bool = False) -> list[LatestResults]:
        earlier = {view["label"]: view for view in shown}
        plan = self._job.plan
        return [LatestResults(plan, output, earlier.get(output.label), is_exact) for output in plan.outputs]

    def _beat(self) -> None:
        while not self._closing.wait(beat_s(self._state)):
            with suppress(OSError):  # the store may come back, and the job itself will say if it does not
                if not self._is_newest():
                    return
                self._take_requests()
                self._write()

    def _is_newest(self) -> bool:
        names = [name for name in (self._state / STATUS).names() if name.endswith(".json")]
        return names[-1:] == [f"{self._claim}.json"]

    def _take_requests(self) -> None:
        folder = self._state / REQUESTS
        for name in folder.names():
            if name.startswith(self._claim) and name.endswith(".json"):
                request = json.loads(folder.read(name).to_pybytes())
                folder.delete(name)
                self._say(f"Asked to {' '.join(map(str, request))}.")
                self._obey(request)

    def _write(self) -> None:
        view = self._view(self._status, wall_clock_ms())
        if not self._log_is_saved:
            self._log_is_saved = True
            lines = sorted([*self._log.copy(), *self._printed.copy()], key=lambda line: line["at_ms"])
            self._state.write(LOG, "".join(json.dumps(line) + "\n" for line in lines).encode())
        (self._state / STATUS).write(f"{self._claim}.json", json.dumps(view).encode())

    def _view(self, status: Status, now_ms: int) -> Json:
        if self._attempt:
            self._figures.note(status, now_ms)
        concerns = self._watch.concerns if status.state == "running" else []
        still_ms, without_output_ms = now_ms - self._moved_ms, self._watch.without_output_ms(now_ms)
        found = verdict(status, self._job, bool(self._attempt), still_ms, now_ms, concerns, without_output_ms)
        outages = self._outages.sentences if status.state in ("running", "recovering") else ()
        if outages:
            found = Verdict("stalled", f"{' '.join(outages)} The job goes on by itself once that is over.")
        if self._error:
            found = Verdict("failed", self._error)
        if (found.health == "stalled") != self._is_stalled and self._attempt and status.state == "running":
            self._is_stalled = not self._is_stalled
            self._say(found.sentence)
        if note := self._set_aside.note_for(status):
            self._say(note)
        self._results_shown = [results.view() for results in self._results]
        return asdict(status) | {
            **asdict(found),
            "warning": "; ".join(filter(None, [*(each.warning for each in concerns), set_aside(status)])) or None,
            "concerns": [asdict(concern) for concern in concerns],
            "outages": outages,
            "cautions": [*(concern.caution for concern in concerns), *cautions(status, self._job)],
            "zone": asdict(zone_of(self._job.plan, status, now_ms)),
            "outline": self._outline.view(status, self._figures),
            "beat_s": beat_s(self._state),
            "began_ms": self._began_ms,
            "updated_ms": now_ms,
            "process": this_process(),
            "submitted": self._submitted,
            "attempt": self._attempt,
            "takes_snapshots": not self._job.holds_output_back,
            "history": [asdict(point) for point in self._figures.points],
            "shard_rates": self._figures.shard_rates,
            "results": self._results_shown,
        }

    def _say(self, text: str) -> None:
        self._log.append({"at_ms": wall_clock_ms(), "kind": "note", "text": text})
        self._log_is_saved = False

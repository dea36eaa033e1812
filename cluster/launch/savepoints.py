"""Savepoints: copies of a snapshot that stand alone, and new runs that start from one."""

import copy
import secrets
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace

from ...connectors.base import Json, Sink
from ...connectors.registry import open_sink
from ...connectors.storage.folder import Folder
from ...connectors.storage.s3 import with_keys, without_keys
from ...plan.core.errors import JobError, UserError
from ...plan.core.options import option_for
from ...plan.stages.plan import Plan
from ...plan.stages.tables import Table
from ...shards.state.snapshot_files import files_of
from ..inputs.starts import copy_starts
from ..monitor.known_jobs import KnownJob, beat_s, is_live, state_folder_at
from ..monitor.redaction import has_secret
from ..protocol.job import JobGraph, Layout
from ..snapshots import lineage
from ..snapshots.state_files import read_checked
from ..snapshots.state_folder import CHUNKS, MANIFESTS, Manifest, Stamp, StateFolder, decode_manifest, encode_manifest
from ..supervisor.opening import Decision, Opening

_MANIFEST, _ORIGIN = "savepoint.json", "origin.txt"
_SUCCESSOR = "successor-{run_id}.txt"  # in the saved job's state folder: who has taken its output over
_ID = "savepoint_id"  # a counter, so every later snapshot of a run says which savepoint it began from
_TRIES = 20


def take_savepoint(job: KnownJob, view: Json, target: Folder, plan: Plan | None) -> Manifest:
    """The job runs on meanwhile, and may delete a file before it is copied. Copying then moves to its next snapshot.

    Without the job's plan, what its sinks hold stays unknown.
    """
    if target.names():
        raise UserError(str(target), "this folder is not empty.", "Give --to a new folder.")
    _ask_for_snapshot(job, view)
    copied: set[str] = set()
    for tries_left in reversed(range(_TRIES)):
        manifest = _published(job, JobGraph("", plan, Layout(), None).sinks if plan else {})
        files = {file["name"]: file for file in _files(manifest.stages)}
        try:
            for name in sorted(files.keys() - copied, key=lambda name: not name.endswith(".marks")):
                (target / CHUNKS).write(name, read_checked(job.state / CHUNKS, files[name]))
                copied.add(name)
            break
        except JobError:
            if not tries_left or StateFolder(job.state).newest() == manifest:
                raise
    for name in copied - files.keys():
        (target / CHUNKS).delete(name)
    manifest = replace(manifest, counters=manifest.counters | {_ID: secrets.randbits(48)})
    copy_starts(job.state, target)
    origin = without_keys(job.state.location)
    target.write(_ORIGIN, b"" if has_secret(origin) else origin.encode())
    target.write(_MANIFEST, encode_manifest(manifest))
    return manifest


def _ask_for_snapshot(job: KnownJob, view: Json) -> None:
    if is_live(view) and view["takes_snapshots"]:
        job.ask(view, "snapshot")
        taken = view["snapshots"]["taken"]
        job.wait(view, lambda now: now["snapshots"]["taken"] > taken)


def _published(job: KnownJob, sinks: Mapping[str, Table]) -> Manifest:
    """The newest snapshot once its output is out, with a digest of what each sink then holds."""
    folder, place = StateFolder(job.state), str(job.state)
    while True:
        live, manifest = is_live(job.view()), folder.newest()
        if manifest is None or not manifest.epoch:
            raise UserError(place, "the job has no snapshot.", "A job that prints a finite result never takes one.")
        if manifest.finished:
            raise UserError(place, "the job has finished, so nothing is left to go on from.", "Its output is complete.")
        if manifest.description["overwrites"]:
            cause = "INSERT OVERWRITE holds all output back until the end, and a savepoint carries no output."
            raise UserError(place, cause, "Use stop and resume.")
        if manifest.held and live:
            _ask_for_snapshot(job, job.view())
        elif manifest.held:
            cause = "the job holds rows back for larger files, and a savepoint carries no output."
            raise UserError(place, cause, "Resume the job first. A savepoint of a running job, or a stop, writes them.")
        elif manifest.contents is not None:
            contents = {}
            for name, table in sinks.items():
                with closing(open_sink(table)) as sink:
                    contents[name] = sink.contents()
            # The next output comes only after the next manifest.
            if (newest := folder.newest()) and newest.epoch == manifest.epoch:
                return replace(manifest, contents=contents)
        elif not live:
            raise UserError(place, "the last snapshot's output is not all published.", "Resume the job first.")
        time.sleep(beat_s(job.state) / 20)


def refuse_if_succeeded(state: Folder, manifest: Manifest, by_other_than: Folder | None = None) -> None:
    """Only one job may go on in a run's output."""
    name = _SUCCESSOR.format(run_id=manifest.run_id)
    with suppress(FileNotFoundError, NotADirectoryError):
        if (successor := state.read(name).to_pybytes().decode()) != str(by_other_than):
            cause = (
                f"the job in {successor} has gone on in this job's output from a savepoint; another would double it."
            )
            raise UserError(
                str(state), cause, f"Use that job. If it and all that it wrote are gone, delete {state / name}."
            )


class SavepointOpening(Opening):
    """Begins a new run from the script's savepoint. Once that run has begun, the same command resumes it."""

    def __init__(self, job: JobGraph, location: str, fresh: bool, append: bool, accepts_partial: bool) -> None:
        super().__init__(job, fresh, append, accepts_partial)
        self._folder = state_folder_at(location, option_for("savepoint"))
        try:
            self.saved = decode_manifest(self._folder.read(_MANIFEST).to_pybytes(), self._folder / _MANIFEST)
            origin = self._folder.read(_ORIGIN).to_pybytes().decode()
        except (FileNotFoundError, NotADirectoryError):
            fix = "Give the folder that shardjoin savepoint printed. Flink's savepoints cannot be read."
            raise UserError(str(self._folder), "there is no savepoint here.", fix) from None
        self._origin = None
        with suppress(UserError):  # without its keys, the origin is out of reach
            self._origin = Folder.at(with_keys(origin, job.plan.settings.s3)) if origin else None
        self._imports = False

    @property
    def needs_state(self) -> bool:
        return True

    def decide(self) -> Decision:
        saved, prior = self.saved, self._prior()
        self._imports, self._remade = False, []
        if prior and self._durable and not self._fresh:
            is_itself = (prior.run_id, prior.epoch) == (saved.run_id, saved.epoch)
            if is_itself or prior.counters.get(_ID) == saved.counters[_ID]:
                return self._resumed(prior)
            cause = f"this state folder holds other progress than the savepoint in {self._folder}."
            fix = "Drop the savepoint to resume. To go back to it, pass --fresh, or choose another --name."
            raise UserError(str(self._job.state), cause, fix)
        description = self._fitted()
        remarks = [self._check_output(name, sink) for name, sink in self._durable.items()]
        stages = copy.deepcopy(saved.stages)
        for file in _files(stages):  # with the lowest stamp, it is collected once a snapshot no longer needs it
            file["name"] = f"{Stamp()}-{secrets.token_hex(8)}"
        self._imports = True
        manifest = replace(
            saved,
            job=self._job.name,
            run_id=secrets.token_hex(6),
            description=description,
            written_to=sorted({*self._written_to(saved), *(self._written_to(prior) if prior else ())}),
            stages=stages,
            published=[],
            unmarked={
                name: partitions
                for name, partitions in saved.unmarked.items()
                if name in self._durable and self._target_before(name) == self._durable[name].identity
            },
            contents=None,
        )
        return Decision(manifest, " ".join([f"starts from the savepoint in {self._folder}.", *remarks]).strip(), prior)

    def prepare(self, manifest: Manifest) -> None:
        assert self._job.state
        if not self._imports:
            super().prepare(manifest)
            return
        copy_starts(self._folder, self._job.state)
        for old, new in zip(_files(self.saved.stages), _files(manifest.stages), strict=True):
            (self._job.state / CHUNKS).write(new["name"], read_checked(self._folder / CHUNKS, old))
        if self._origin and any(self._target_before(name) == sink.identity for name, sink in self._durable.items()):
            with suppress(OSError):  # the origin may be out of reach
                if self._origin.names():
                    self._origin.write(_SUCCESSOR.format(run_id=self.saved.run_id), str(self._job.state).encode())

    def _target_before(self, name: str) -> str:
        return str(self.saved.description["outputs"][int(name)]["shape"]["target"])

    def _prior(self) -> Manifest | None:
        assert self._job.state
        try:
            return StateFolder(self._job.state).newest()
        except JobError:
            is_half_copied = not (self._job.state / MANIFESTS).names() and all(
                map(Stamp().covers, (self._job.state / CHUNKS).names())
            )
            if self._fresh or is_half_copied:
                return None
            raise

    def _resumed(self, prior: Manifest) -> Decision:
        if decision := self._build_on(prior, str(self._job.state)):
            return decision
        cause = "the run that began from this savepoint is over, or its output is gone."
        raise UserError(str(self._job.state), cause, "Drop the savepoint, or pass --fresh to start from it again.")

    def _fitted(self) -> Json:
        """The savepoint's description, with this script's sinks: a new run may write elsewhere."""
        description = self._succession(self.saved).readdressed()
        for old, new in zip(description["outputs"], self.description["outputs"], strict=False):
            old["shape"]["target"] = new["shape"]["target"]
        try:
            lineage.fit(description, self.description, self._job.plan.finite)
            if change := self._changed_input(self.saved, False):
                raise UserError(None, f"the input has changed under a saved position: {change}.")
        except UserError as misfit:
            fix = (
                "Undo the change. Or drop the savepoint, move the output away, "
                f"and run with --fresh in the state folder of {self.saved.job}."
            )
            raise UserError(str(self._folder), misfit.cause, fix) from None
        return description

    def _check_output(self, name: str, sink: Sink) -> str:
        """Refuses a sink in which the rows from the savepoint on would not follow exactly on those before it."""
        saved, place = self.saved, self._job.outputs[name].place
        before = self._target_before(name)
        if before != sink.identity:
            self._refuse_doubling(name, sink, self._written_to(saved))
            return f"The output from before it stays in {before}; {sink.identity} gets only what follows."
        with suppress(OSError):  # the origin may be out of reach
            if self._origin and is_live(view := KnownJob(self._origin).view()):
                cause = f"{view['name']} still writes to {sink.identity}, so each row would be written twice."
                raise UserError(place, cause, "Stop it and take a new savepoint, or write somewhere else.")
            if self._origin:
                refuse_if_succeeded(self._origin, saved, by_other_than=self._job.state)
        contents, then = sink.contents(), (saved.contents or {}).get(name)
        if contents is not None and contents == then:
            return ""
        if self._append:
            return f"{sink.identity} is taken as it is: whatever it got after the savepoint will be there twice."
        if contents == "":
            cause = f"the output from before the savepoint is gone from {sink.identity}, and will not be written again."
        elif then is None:
            cause = f"{sink.identity} may have got rows after the savepoint, and those would be written twice."
        else:
            cause = f"{sink.identity} has changed since the savepoint, so rows would be written twice or be missing."
        fix = f"Put it back as it was at snapshot {saved.epoch}, write somewhere else, or pass --append to accept that."
        raise UserError(place, cause, fix)


def _files(stages: dict[str, list[Json]]) -> list[Json]:
    entries = [entry for parts in stages.values() for part in parts for entry in part["states"].values()]
    return [file for entry in entries for file in files_of(entry)]

"""Jobs as others see them: through their state folders alone, with or without a cluster."""

import hashlib
import json
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import psutil

from ...connectors.base import Json
from ...connectors.storage.folder import Folder
from ...connectors.storage.s3 import configured, is_s3, with_keys, without_keys
from ...plan.core.errors import JobError, UserError
from ...plan.core.s3 import S3Settings
from ...plan.core.settings import Settings
from ..protocol.home import home, write_private
from .redaction import has_secret
from .wording import job_command, spell_elapsed

STATUS, REQUESTS, LOG = "status", "requests", "log.jsonl"
DEFAULT_ROOT = ".shardjoin"
SILENCE_MS = 30_000  # a job that has written no status for this long is taken for lost
_READS = 5


def beat_s(state: Folder) -> float:
    return 0.5 if state.is_local else 5  # an object store bills each request


def is_live(view: Json) -> bool:
    return view is not None and view["state"] in ("running", "recovering")


def this_process() -> Json:
    return {"machine": _machine(), "pid": os.getpid()}


@dataclass(frozen=True)
class KnownJob:
    state: Folder

    @property
    def is_in_current_folder(self) -> bool:
        return self.state.is_local and Path(self.state.path).parent == Path(DEFAULT_ROOT).absolute()

    def register(self) -> None:
        """Lets this user find the job by name from any folder of this machine. Keys are not stored."""
        location = without_keys(self.state.location)
        entry = home() / "jobs" / hashlib.sha256(os.fsencode(location)).hexdigest()[:32]
        if not has_secret(location):
            with suppress(OSError):  # a job runs without a home too
                write_private(entry, json.dumps(location))

    def view(self) -> Json:
        """The job's last status, or None if it has none."""
        folder, tries = self.state / STATUS, 0
        while names := [name for name in folder.names() if name.endswith(".json")]:
            try:
                view = json.loads(folder.read(names[-1]).to_pybytes())
            except (OSError, ValueError) as error:  # a read can straddle a write, on NFS or an object store
                if (tries := tries + 1) < _READS:
                    continue
                raise JobError(str(folder / names[-1]), f"cannot read the job's status: {error}") from None
            view |= {"claim": names[-1].removesuffix(".json"), "state_dir": str(self.state), "is_lost": False}
            return view | self._lost(view) if is_live(view) else view
        return None

    def log(self) -> list[Json]:
        try:
            return [json.loads(line) for line in self.state.read(LOG).to_pybytes().splitlines()]
        except (FileNotFoundError, ValueError):  # a damaged log must not keep a job from starting
            return []

    def ask(self, view: Json, *request: object) -> None:
        name = f"{view['claim']}-{time.time_ns()}-{secrets.token_hex(2)}.json"
        (self.state / REQUESTS).write(name, json.dumps(request).encode())

    def wait(self, before: Json, is_done: Callable[[Json], bool] = lambda view: False) -> Json:
        """Returns once the run that `before` shows is done with something, has ended, or has been replaced."""
        while True:
            if (view := self.view()) is None:
                raise JobError(str(self.state), "the job's state folder has been removed.")
            if not is_live(view) or view["claim"] != before["claim"] or is_done(view):
                return view
            time.sleep(beat_s(self.state) / 5)

    def _lost(self, view: Json) -> Json:
        silent_s = int(time.time() - view["updated_ms"] / 1000)
        is_dead = view["process"]["machine"] == _machine() and not _is_running(view["process"]["pid"])
        if not is_dead and silent_s * 1000 < SILENCE_MS:
            return {}
        silence = spell_elapsed(silent_s)
        cause = f"The job has not reported for {silence}: its process, or the cluster's head, was lost."
        fix = f"To go on from its last snapshot: {job_command('resume', view['name'], self.state)}"
        return {"state": "failed", "health": "failed", "is_lost": True, "sentence": f"{cause} {fix}"}


def known_jobs(on_fault: Callable[[str], None], s3: S3Settings | None = None) -> list[tuple[KnownJob, Json]]:
    """Those under ./.shardjoin and those that were registered here, by name."""
    entries: dict[Folder, Path | None] = {Folder.at(str(path)): None for path in Path(DEFAULT_ROOT).glob("*/")}
    for path, stored in _registered():
        try:
            entries[Folder.at(with_keys(stored, s3 or S3Settings()))] = path
        except UserError as error:
            on_fault(str(error))
    found = []
    for job in map(KnownJob, entries):
        try:
            if view := job.view():
                found.append((job, view))
            elif (entry := entries[job.state]) and not job.state.names():
                entry.unlink(missing_ok=True)
        except (OSError, JobError) as error:
            on_fault(f"Cannot read the job in {job.state}: {error}")
    return sorted(found, key=lambda entry: (entry[1]["name"], entry[1]["state_dir"]))


def find_job(name: str, state_dir: str | None, settings: Settings) -> tuple[KnownJob, Json]:
    """Of several jobs of one name, that of the current folder is meant, and else the one that runs."""
    if state_dir:
        job = KnownJob(known_folder_at(state_dir, settings.s3))
        if (view := job.view()) is None:
            raise UserError("--state-dir", f"{job.state} holds no job.", "Name the folder that has job.json.")
        if view["name"] != name:
            raise UserError("--state-dir", f"{job.state} holds the job {view['name']}, not {name}.", "Use that name.")
        return job, view
    if settings.state_dir and (view := (job := KnownJob(folder_of_job(name, settings))).view()):
        return job, view
    faults: list[str] = []
    every = known_jobs(faults.append, settings.s3)
    named = [(job, view) for job, view in every if view["name"] == name]
    meant = [entry for entry in named if entry[0].is_in_current_folder] or [e for e in named if is_live(e[1])] or named
    if len(meant) > 1:
        places = ", ".join(str(job.state) for job, _ in meant)
        raise UserError(None, f"several jobs are named {name}, in {places}.", "Choose one with --state-dir.")
    if not meant:
        close = [f"Did you mean {other}?" for other in get_close_matches(name, [view["name"] for _, view in every], 1)]
        fix = (
            "shardjoin list shows the jobs known here. Name any other with --state-dir, or its cluster with --address."
        )
        cause = f"there is no job named {name}{' among those that can be read' * bool(faults)}."
        raise UserError(None, cause, "\n".join([*close, *faults, fix]))
    return meant[0]


def known_folder_at(location: str, s3: S3Settings) -> Folder:
    """A URI that names no store means the store of the job that was started here with it, if there is one."""
    location = configured(location, s3)
    if is_s3(location) and "endpoint_override=" not in location:
        place = Folder.at(without_keys(location)).uri.partition("?")[0].rstrip("/")
        same = [stored for _, stored in _registered() if stored.partition("?")[0] == place]
        if len(same) == 1 and ("@" not in location or s3.keys):
            location = with_keys(same[0], s3)
    return state_folder_at(location)


def folder_of_job(name: str, settings: Settings) -> Folder:
    root = configured(settings.state_dir or DEFAULT_ROOT, settings.s3)
    return state_folder_at(root, "execution.checkpointing.dir") / name


def state_folder_at(location: str, place: str = "--state-dir") -> Folder:
    """Arrow's own message for a bad URI would show the keys in it."""
    folder = Folder.at(location)
    try:
        folder.filesystem  # noqa: B018
    except ValueError:
        raise UserError(place, "this is not a known kind of URI.", "Use a path, or s3://bucket/folder.") from None
    return folder


def _registered() -> Iterator[tuple[Path, str]]:
    for path in (home() / "jobs").glob("[!.]*"):
        with suppress(OSError, ValueError):
            yield path, json.loads(path.read_text())


def _machine() -> str:
    """The same for processes that see each other's ids. Containers may share a host's name, but not this."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return socket.gethostname()


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)

"""Jobs that outlive their program, on a standing cluster."""

import io
import logging
import os
import pickle
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING

import msgspec

from shardjoin.children import child_running, messages_of
from shardjoin.cli.flags import FormatName
from shardjoin.cli.targets import check_folder, client_folders, require_visible
from shardjoin.cluster.launch.run import Run, RunOptions, state_folder_of
from shardjoin.cluster.monitor.job_record import JobRecord
from shardjoin.cluster.monitor.known_jobs import KnownJob, beat_s, is_live
from shardjoin.cluster.protocol.status import Status
from shardjoin.connectors.base import Json
from shardjoin.connectors.storage.folder import Folder
from shardjoin.plan.core.errors import JobError, UserError
from shardjoin.plan.python.tracebacks import caller
from shardjoin.plan.stages.plan import Plan
from shardjoin.shipping import pickled, with_own_modules

if TYPE_CHECKING:
    from shardjoin.cluster.remote.client import Head

_log = logging.getLogger("shardjoin")


class SubmittedJob:
    """A job on a cluster. It runs on whatever becomes of this object or of the program."""

    def __init__(self, name: str, state: str, head: "Head | None") -> None:
        self.name = name
        self._state, self._head = state, head

    def __repr__(self) -> str:
        return f"SubmittedJob({self.name})"

    @property
    def status(self) -> Status:
        """The figures that the job has last reported."""
        return msgspec.convert(self._call(_view_of), Status)

    def wait(self, timeout_s: float | None = None) -> Status:
        """Returns when the job has ended. Raises JobError if it has failed, or TimeoutError."""
        view = self._call(_last_view_of, timeout_s)
        if is_live(view):
            raise TimeoutError(f"{self.name} is still {view['state']} after {timeout_s} s")
        if view["state"] == "failed":
            raise JobError(self.name, view["sentence"])
        return msgspec.convert(view, Status)

    def stop(self, timeout_s: float | None = None) -> Status:
        """Takes a snapshot and flushes nothing, so that the job can resume."""
        self._call(_ask, "stop")
        return self.wait(timeout_s)

    def drain(self, timeout_s: float | None = None) -> Status:
        """Treats the input as having ended: unmatched rows time out, and every window closes."""
        self._call(_ask, "drain")
        return self.wait(timeout_s)

    def _call(self, function: Callable[..., Json], *arguments: object) -> Json:
        if self._head:
            return self._head.call(function, self._state, *arguments, is_passive=True)
        return function(self._state, *arguments)


def submit_plan(plan: Plan, options: RunOptions, record: JobRecord, has_code: bool) -> SubmittedJob:
    from shardjoin.cluster.launch.standing import known_address  # these load slowly, and few programs need them
    from shardjoin.cluster.ray.connection import remote_head

    if not (address := known_address(options.address)):
        fix = "Run shardjoin cluster start, or pass address='HOST:PORT'."
        raise UserError(caller(), "no cluster is running on this machine.", fix)
    if head := remote_head(address):
        if has_code:
            head.require_same_python()
        with with_own_modules():
            orders = pickled(options.name, (plan, replace(options, address=head.address), record))
        state, notes = head.call(_start_on_head, orders, client_folders())
    else:
        with with_own_modules():
            orders = pickled(options.name, (_start_in_child, plan, replace(options, address=address), record))
        death = JobError(options.name, "the process that submits the job has died.", "See: shardjoin list")
        with child_running(orders) as child:
            ((state, notes),) = messages_of(child, death)
    for note in notes:
        _log.warning(note)
    return SubmittedJob(options.name, state, head)


# The rest runs on a node of the cluster.


def _start_in_child(parent: Connection, plan: Plan, options: RunOptions, record: JobRecord) -> None:
    parent.send(_start(plan, options, record))


def _start_on_head(orders: bytes, folders: list[str]) -> tuple[str, list[str]]:
    try:
        plan, options, record = pickle.loads(orders)
    except ImportError as error:
        fix = "Install that package on every node, or put that module beside the program."
        raise UserError(None, f"the cluster's head cannot load the job's functions: {error}.", fix) from None
    require_visible(plan, state_folder_of(plan, options), folders)
    state, notes = _start(plan, options, replace(record, folder=os.getcwd()))
    return state, [f"The head runs the job in {os.getcwd()}, where relative paths start.", *notes]


def _start(plan: Plan, options: RunOptions, record: JobRecord) -> tuple[str, list[str]]:
    """Gives the job's state folder, and the notes on its start."""
    from shardjoin.cli.control import start_job

    state = state_folder_of(plan, options)
    check_folder("state_dir" if options.state_dir else "execution.checkpointing.dir", state, plan)
    if plan.finite and plan.calls_python and not options.append and Run(plan, options).nothing_to_do:
        options = replace(options, fresh=True)  # nothing says whether a function still does the same
    with redirect_stderr(io.StringIO()) as said:
        view = start_job(plan, options, record, FormatName.table)
    if view and view["state"] == "failed":
        raise JobError(options.name, view["sentence"])
    return state.location, said.getvalue().splitlines()


def _view_of(state: str) -> Json:
    if (view := KnownJob(folder := Folder.at(state)).view()) is None:
        raise JobError(str(folder), "this folder holds no status of the job.")
    return view


def _last_view_of(state: str, timeout_s: float | None) -> Json:
    began_s = time.monotonic()
    while is_live(view := _view_of(state)) and (timeout_s is None or time.monotonic() < began_s + timeout_s):
        time.sleep(beat_s(Folder.at(state)) / 5)
    return view


def _ask(state: str, request: str) -> None:
    if is_live(view := _view_of(state)):
        KnownJob(Folder.at(state)).ask(view, request)
    elif request == "drain" and view["state"] == "stopped":
        raise UserError(view["name"], "only a running job can be drained, and it is stopped.", "Submit it again first.")

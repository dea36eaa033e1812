"""Runs a job in this process or, if it is on Ray, in a process of its own."""

import pickle
import threading
from collections.abc import Generator
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from shardjoin.children import child_running, messages_of
from shardjoin.cluster.coordinator.results import Rows, Sample
from shardjoin.cluster.fixtures.run import FixtureRun
from shardjoin.cluster.launch.run import Run, RunOptions
from shardjoin.cluster.monitor.job_record import JobRecord
from shardjoin.cluster.protocol.scratch import Scratch
from shardjoin.cluster.protocol.status import Status
from shardjoin.cluster.supervisor.supervisor import Note
from shardjoin.plan.core.errors import JobError
from shardjoin.plan.stages.plan import Plan
from shardjoin.plan.stages.tables import ArrowTable
from shardjoin.shipping import pickled, with_own_modules

Event = Status | Note | tuple[str, pa.RecordBatch]  # rows come with their output's label


class Driver(Protocol):
    def events(self) -> Generator[Event, None, None]: ...

    def stop(self, drain: bool) -> None: ...


class LocalDriver:
    def __init__(self, run: Run | FixtureRun) -> None:
        self._run = run

    def events(self) -> Generator[Event, None, None]:
        with closing(self._run.events()) as events:
            for event in events:
                if isinstance(event, Rows):
                    yield event.output.label, event.batch
                elif not isinstance(event, Sample):
                    yield event

    def stop(self, drain: bool) -> None:
        self._run.stop(drain)


class ChildDriver:
    """The child stops its job and its Ray when the connection closes, as it does if this process is killed."""

    def __init__(self, plan: Plan, options: RunOptions, record: JobRecord | None) -> None:
        self._name = options.name
        self._sending = threading.Lock()
        with ExitStack() as stack:
            if not options.address:  # other machines could not map the files
                plan = _spooled(plan, stack.enter_context(closing(Scratch())).path)
            with with_own_modules() if options.address else nullcontext():
                orders = pickled(options.name, (_drive, plan, replace(options, runtime="ray"), record))
            self._connection = stack.enter_context(child_running(orders))
            stack.callback(self._close)
            self._resources = stack.pop_all()

    def events(self) -> Generator[Event, None, None]:
        fix = "If it has a sink, the same pipeline resumes from its last snapshot."
        with self._resources:
            yield from messages_of(
                self._connection, JobError(self._name, "the process that ran the job has died.", fix)
            )

    def stop(self, drain: bool) -> None:
        with self._sending, suppress(OSError):  # the job has ended, and `events` says how
            self._connection.send_bytes(pickle.dumps(drain))

    def _close(self) -> None:
        with self._sending:
            self._connection.close()


def _drive(parent: Connection, plan: Plan, options: RunOptions, record: JobRecord | None) -> None:
    driver = LocalDriver(Run(plan, options, record))
    threading.Thread(target=_obey, args=(parent, driver), daemon=True).start()
    with closing(driver.events()) as events:
        for event in events:
            parent.send(event)


def _obey(parent: Connection, driver: LocalDriver) -> None:
    with suppress(EOFError, OSError):
        while True:
            driver.stop(parent.recv())
    driver.stop(False)


def _spooled(plan: Plan, folder: Path) -> Plan:
    """Moves the program's tables to files, so that the actors share one copy."""
    moved = {}
    for index, scan in plan.scans.items():
        if isinstance(table := scan.table, ArrowTable):
            assert isinstance(table.rows, pa.Table)
            with pa.ipc.new_file(str(folder / str(index)), table.rows.schema) as writer:
                writer.write_table(table.rows)
            moved[index] = replace(scan, table=replace(table, rows=folder / str(index)))
    return plan.with_stages(moved)

"""From a pipeline's outputs to a job."""

import os
import threading
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, get_args
from weakref import WeakValueDictionary

import pyarrow as pa

from shardjoin.cli.explain import as_text
from shardjoin.cli.flags import named_by_sinks
from shardjoin.cluster.fixtures.run import FixtureRun
from shardjoin.cluster.fixtures.tables import lacking_fixtures, require_known
from shardjoin.cluster.launch.run import Run, RunOptions, RuntimeName
from shardjoin.cluster.monitor.stored_plan import is_frame
from shardjoin.cluster.protocol.job import is_shown
from shardjoin.connectors.fixture import Fixture
from shardjoin.connectors.registry import check_partitions
from shardjoin.drivers import ChildDriver, LocalDriver
from shardjoin.job import Collectable, Job, OutputName
from shardjoin.plan.core.errors import UserError
from shardjoin.plan.explain import explain
from shardjoin.plan.physical.outputs import Target
from shardjoin.plan.python.tracebacks import caller
from shardjoin.plan.stages.plan import Plan
from shardjoin.planner import Planner
from shardjoin.recording import record_of
from shardjoin.shipping import program_file
from shardjoin.submitting import SubmittedJob, submit_plan


class RunArguments(TypedDict, total=False):
    """The flags of `shardjoin run`."""

    name: str
    shards: int
    runtime: RuntimeName
    address: str
    state_dir: str | os.PathLike[str]
    fresh: bool
    append: bool
    accept_partial: bool
    changes: bool


class _Explanation(str):
    """A notebook shows it as it reads, without quotes and escapes."""

    __repr__ = str.__str__


_jobs: WeakValueDictionary[str, Job] = WeakValueDictionary()  # by their state folders
_starting = threading.Lock()


def start(
    planner: Planner, targets: Sequence[Target], streams: Mapping[Collectable, Target], given: RunArguments
) -> Job:
    """Runs the targets and the streams. The job's outputs are the printed queries, and then the streams."""
    plan = planner.plan_for(targets := [*targets, *streams.values()], caller())
    labels = [output.label for output in plan.outputs if is_shown(output)]
    outputs: dict[OutputName, str] = dict(enumerate(labels))
    outputs.update(zip(reversed(list(streams)), reversed(labels), strict=False))
    return _launch(planner, targets, plan, outputs, given)


def submit(planner: Planner, given: RunArguments) -> SubmittedJob:
    if planner.fixtures is not None or given.get("changes"):
        raise UserError(caller(), "a test on fixtures runs in this program.", "Use run(), or drop the fixtures.")
    if not (targets := [target for target in planner.targets if target.table]):
        cause = "the pipeline writes to no table, and a submitted job cannot hand rows to this program."
        raise UserError(caller(), cause, "Add an INSERT, or call write_to on a stream. Or use start().")
    plan = planner.plan_for(targets, caller())
    if frames := [table for table in plan.input_tables if is_frame(table)]:
        cause = f"{frames[0].name} is in this program's memory, which a submitted job must outlive."
        fix = "Write it to a file, as with pyarrow.parquet.write_table, and declare a table on that. Or use start()."
        raise UserError(frames[0].place, cause, fix)
    if len(targets) < len(planner.targets):
        plan = replace(plan, notes=(*plan.notes, "A submitted job leaves out the pipeline's bare SELECTs."))
    options = _options(given, _default_name(planner, plan))
    if options.runtime == "inline":
        raise UserError(caller(), "a submitted job runs on Ray.", "Drop runtime='inline', or use start().")
    return submit_plan(plan, options, record_of(options.name, planner, targets, plan), planner.calls_python)


def table_of(planner: Planner, targets: Sequence[Target], given: RunArguments) -> pa.Table:
    plan, outputs = _plan_one(planner, targets)
    if not plan.ends and planner.fixtures is None:
        cause = "this input is unbounded, so its table would never be complete."
        fix = "Add LIMIT if its rows only append. Or read batches(), or start() a job and stop it later."
        raise UserError(caller(), cause, fix)
    with _launch(planner, targets, plan, outputs, given) as job:
        return job.table()


def batches_of(
    planner: Planner, targets: Sequence[Target], given: RunArguments
) -> Generator[pa.RecordBatch, None, None]:
    plan, outputs = _plan_one(planner, targets)

    def batches() -> Generator[pa.RecordBatch, None, None]:
        with _launch(planner, targets, plan, outputs, given) as job:
            yield from job.batches()

    return batches()


def explanation_of(planner: Planner, targets: Sequence[Target]) -> str:
    check_partitions(plan := planner.plan_for(targets, caller()))
    return _Explanation(as_text(explain(plan)))


def _plan_one(planner: Planner, targets: Sequence[Target]) -> tuple[Plan, dict[OutputName, str]]:
    plan = planner.plan_for(targets, caller())
    labels = [output.label for output in plan.outputs if is_shown(output)]
    if len(labels) != 1:
        cause = f"this needs exactly one bare SELECT, but the pipeline has {len(labels)}."
        raise UserError(caller(), cause, "Use run() or start(), and read each output from the job.")
    return plan, {0: labels[0]}


def _launch(
    planner: Planner, targets: Sequence[Target], plan: Plan, outputs: Mapping[OutputName, str], given: RunArguments
) -> Job:
    options = _options(given, _default_name(planner, plan))
    if planner.fixtures is not None:
        require_known(planner.fixtures, planner.names, str(caller()))
        return _launch_on_fixtures(plan, planner.fixtures, outputs, options, given.get("changes", False))
    if given.get("changes"):
        raise UserError(caller(), "changes=True is for a test on fixtures.", "Give the pipeline fixtures, or drop it.")
    with _starting:
        is_query = plan.ends and "name" not in given and not any(output.table for output in plan.outputs)
        record = None if is_query else record_of(options.name, planner, targets, plan)  # a job with one is listed
        run = Run(plan, options, record)
        if run.nothing_to_do and (outputs or plan.calls_python) and not options.append:
            # Collected rows were not kept, and nothing says whether a function still does the same.
            # A fresh run overwrites or refuses, but one that appends would count the same input twice.
            options = replace(options, fresh=True)
            run = Run(plan, options, record)
        folder = str(run.job.state)
        if run.job.state and (other := _jobs.get(folder)) and other.status.state in ("running", "recovering"):
            cause = f"another job of this program is running with the state folder {folder}."
            raise UserError(caller(), cause, "Stop it first, or give each job its own name=...")
        driver = ChildDriver(run.job.plan, options, record) if run.on_ray else LocalDriver(run)
        job = _jobs[folder] = Job(options.name, plan, driver, outputs, plan.ends)
        return job


def _launch_on_fixtures(
    plan: Plan, fixtures: Mapping[str, Fixture], outputs: Mapping[OutputName, str], options: RunOptions, changes: bool
) -> Job:
    """The job also collects each sink, and the late and rejected rows, by name."""
    if lacking := lacking_fixtures(plan, fixtures):
        cause = f"there is no fixture for {', '.join(table.name for table in lacking)}, and a test reads no real table."
        fix = f"Add it, as in fixtures={{{lacking[0].name!r}: rows}}. For a table without rows, pass []."
        raise UserError(lacking[0].place, cause, fix)
    run = FixtureRun(plan, fixtures, options.name, options.shards, changes)
    named: dict[OutputName, str] = {output.label: output.label for output in run.plan.outputs}
    return Job(options.name, run.plan, LocalDriver(run), {**named, **outputs}, ends=True)


def _options(given: RunArguments, name: str) -> RunOptions:
    if unknown := given.keys() - RunArguments.__annotations__:
        known = ", ".join(RunArguments.__annotations__)
        raise UserError(caller(), f"there is no argument {min(unknown)}.", f"A run takes: {known}.")
    runtime, state_dir = given.get("runtime", "auto"), given.get("state_dir")
    if runtime not in get_args(RuntimeName):
        raise UserError(caller(), f"there is no runtime {runtime!r}.", "Use 'auto', 'inline' or 'ray'.")
    return RunOptions(
        given.get("name", name),
        given.get("shards"),
        runtime,
        given.get("address"),
        os.fspath(state_dir) if state_dir else None,
        given.get("fresh", False),
        given.get("append", False),
        given.get("accept_partial", False),
    )


def _default_name(planner: Planner, plan: Plan) -> str:
    """As on the command line, if there is a script file. A program may hold several jobs, so its sinks count too."""
    named = plan.settings.name or (planner.file and planner.file.stem)
    if named and any(output.table for output in plan.outputs):
        return named
    program = named or (program_file() or Path("python")).stem
    # A look at one stream must not take over the state folder of the job that writes.
    return named_by_sinks(program, plan)

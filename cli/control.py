"""Job control: what submit, list, status, logs, stop, resume, savepoint and rescale do."""

import json
import sys
import time
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

from ..cluster.launch.run import Run, RunOptions, check_shards, state_folder_of
from ..cluster.launch.savepoints import take_savepoint
from ..cluster.monitor.job_record import JobRecord
from ..cluster.monitor.journal import PRINTED_LINES
from ..cluster.monitor.known_jobs import (
    KnownJob,
    beat_s,
    find_job,
    is_live,
    known_folder_at,
    known_jobs,
    state_folder_at,
)
from ..cluster.monitor.wording import job_command
from ..cluster.protocol.job import is_shown
from ..cluster.protocol.status import Status
from ..cluster.snapshots.state_folder import StateFolder
from ..connectors.base import Json
from ..connectors.storage.folder import Folder
from ..connectors.storage.s3 import configured, is_s3
from ..plan.core.durations import spell_moment
from ..plan.core.errors import JobError, UserError
from ..plan.core.settings import Settings
from ..plan.stages.plan import Plan
from .flags import FormatName
from .listing import print_records
from .status_text import overview, status_text
from .targets import check_folder
from .terminal import harmless, say

_INNER = ("claim", "process", "attempt", "takes_snapshots", "is_lost")


def submit_job(
    plan: Plan, options: RunOptions, record: JobRecord, output_format: FormatName, report: Path | None = None
) -> None:
    view = start_job(plan, options, record, output_format)
    if report and view:
        view = wait_for_end(KnownJob(state_folder_of(plan, options)))
    conclude_submission(view, output_format, report)


def start_job(plan: Plan, options: RunOptions, record: JobRecord, output_format: FormatName) -> Json:
    """Returns the job's status once it is at work, if it has one."""
    from ..cluster.launch.standing import cluster_address
    from ..cluster.ray.connection import connected_ray

    if options.runtime == "inline":
        raise UserError("--runtime", "a submitted job runs on Ray.", "Drop the flag, or use shardjoin run.")
    for note in plan.notes:
        say(note)
    job = KnownJob(state_folder_of(plan, options))
    if is_live(view := job.view()) and (plan.finite or options.fresh or record.has_script_of(job.state)):
        raise UserError(
            str(job.state), f"{view['name']} is already running.", "Stop it first, or choose another --name."
        )
    address = cluster_address(options.address)
    options = replace(options, address=address, runtime="ray", submitted=True)
    run = Run(plan, options, record)
    if is_live(view):
        run = _take_over(job, view, run, output_format)
    if run.nothing_to_do:
        say(f"{options.name} has finished, and its script, input and output are unchanged: nothing to write.")
    else:
        if any(map(is_shown, plan.outputs)):
            say(f"The log keeps only the last {PRINTED_LINES} printed rows. To keep all, INSERT INTO a table.")
        with connected_ray(address):
            from ..cluster.launch.submission import submit

            notes = submit(run)
        job.register()
        for note in notes:
            say(note)
        view = job.wait(job.view(), lambda now: now["attempt"] or now["restarts"] or now["outages"])
    return view


def wait_for_end(job: KnownJob) -> Json:
    view = job.view()
    while is_live(view):
        view = job.wait(view)
    return view


def conclude_submission(view: Json, output_format: FormatName, report: Path | None, address: str | None = None) -> None:
    """`address` is that of a cluster of which this machine is no node."""
    if report and view:
        names = [field.name for field in fields(Status) if field.name in view]  # an earlier release wrote fewer
        report.write_text(json.dumps({name: view[name] for name in names}, indent=2) + "\n")
    if view:
        command = job_command("status", view["name"], address=address)
        _conclude(view, f"{view['name']} is {view['state']}. See: {command}", output_format)


def _take_over(job: KnownJob, view: Json, run: Run, output_format: FormatName) -> Run:
    """Stops the running job. If its last snapshot does not let the change through after all, it is resumed."""
    old, name, settings = JobRecord.load(job.state), view["name"], run.job.plan.settings
    if not run.decision.manifest.epoch or not old:
        raise UserError(str(job.state), f"{name} is running, and has no snapshot to go on from.", "Stop it first.")
    stop_job(name, job.state.location, settings, False, FormatName.table)
    try:
        return Run(run.job.plan, run.options, run.record)
    except UserError:
        submit_job(old.plan(settings.s3), replace(run.options, shards=old.shards), old, output_format)
        raise


def state_of(name: str, state_dir: str | None, settings: Settings) -> Folder:
    """A folder that is named need not have a status."""
    return known_folder_at(state_dir, settings.s3) if state_dir else find_job(name, None, settings)[0].state


def restart_job(
    name: str,
    state_dir: str | None,
    settings: Settings,
    address: str | None,
    shards: int | None,
    output_format: FormatName,
) -> Json:
    """As `start_job`, from the job's record."""
    state = state_of(name, state_dir, settings)
    record = JobRecord.load(state)
    if record is None or record.name != name:
        cause = f"this folder holds the job {record.name}, not {name}." if record else "this folder holds no job."
        raise UserError(str(state), cause, "Check the name and --state-dir.")
    if (manifest := StateFolder(state).newest()) and manifest.complete and not _has_failed(state):
        say(f"{name} has finished, so there is nothing to resume.")
        return None
    options = RunOptions(name, record.shards if shards is None else shards, address=address, state_dir=state.location)
    return start_job(record.plan(settings.s3), options, record, output_format)


def list_jobs(settings: Settings, output_format: FormatName) -> None:
    jobs = known_jobs(say, settings.s3)
    print_records([overview(view) for _, view in jobs], output_format)
    if not jobs:
        say("No job is known here.")


def show_status(name: str, state_dir: str | None, settings: Settings, output_format: FormatName) -> None:
    view = find_job(name, state_dir, settings)[1]
    match output_format:
        case FormatName.table:
            print(status_text(view))
        case FormatName.json:
            print_records([{key: value for key, value in view.items() if key not in _INNER}], output_format)
        case FormatName.csv:
            print_records([{**overview(view), "sentence": view["sentence"]}], output_format)


def show_log(name: str, state_dir: str | None, settings: Settings, follow: bool, output_format: FormatName) -> None:
    if follow and output_format == FormatName.csv:
        raise UserError("--follow", "CSV has one header, so it cannot be followed.", "Use --format json.")
    job, view = find_job(name, state_dir, settings)
    shown: set[tuple[int, str]] = set()
    while True:
        log = job.log()
        lines = [line for line in log if (line["at_ms"], line["text"]) not in shown]
        shown = {(line["at_ms"], line["text"]) for line in log}
        if output_format == FormatName.table:
            print(
                "".join(harmless(f"{spell_moment(line['at_ms'])}Z  {line['text']}\n") for line in lines),
                end="",
                flush=True,
            )
        else:
            print_records(lines, output_format)
        if not (follow and is_live(view)):
            return
        time.sleep(beat_s(job.state))
        view = job.view()


def stop_job(name: str, state_dir: str | None, settings: Settings, drain: bool, output_format: FormatName) -> None:
    job, view = find_job(name, state_dir, settings)
    if drain and view["state"] != "finished":
        _require_live(view, "drained")
    if not is_live(view):
        say(f"{name} is not running: its state is {view['state']}.")
        return
    job.ask(view, "drain" if drain else "stop")
    view = job.wait(view)
    if is_live(view):
        raise JobError(name, "another run has taken the job over.", "Give the command again to stop that one.")
    _conclude(
        view, f"{name} {view['state']}: {view['rows_in']:,} rows in, {view['rows_out']:,} rows out.", output_format
    )


def rescale_job(name: str, state_dir: str | None, settings: Settings, shards: int, output_format: FormatName) -> None:
    check_shards(shards)
    job, before = find_job(name, state_dir, settings)
    _require_live(before, "rescaled")
    if not before["shards"]:
        raise UserError(name, "this job has no join or keep-first, and so no shards.", "Set 'shardjoin.routers'.")

    def is_done(now: Json) -> bool:
        return bool(now["attempt"] > before["attempt"] and len(now["shards"]) == shards and now["state"] == "running")

    job.ask(before, "rescale", shards)
    view = job.wait(before, is_done)
    for line in job.log():
        if line["kind"] == "note" and line["at_ms"] >= before["updated_ms"] and not line["text"].startswith("Asked"):
            say(line["text"])
    _conclude(view, f"{name} is {view['state']}, on {len(view['shards'])} shards.", output_format)


def save_job(
    name: str, state_dir: str | None, settings: Settings, target: str | None, output_format: FormatName
) -> None:
    job, view = find_job(name, state_dir, settings)
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    plan, record = None, JobRecord.load(job.state)
    with suppress(UserError):  # a savepoint can do without the job's secrets
        plan = record.plan(settings.s3) if record else None
    s3 = record.s3_settings(settings.s3, is_s3(target)) if record and target else settings.s3
    folder = state_folder_at(configured(target, s3), "--to") if target else job.state / "savepoints" / now
    if plan and target:
        check_folder("--to", folder, plan)
    folder.make_private()
    manifest = take_savepoint(job, view, folder, plan)
    say(f"Saved snapshot {manifest.epoch} of {name}. To start from it: --set execution.state-recovery.path=FOLDER")
    if output_format == FormatName.table:
        print(harmless(str(folder)))
    else:
        print_records([{"name": name, "savepoint": str(folder), "snapshot": manifest.epoch}], output_format)


def _has_failed(state: Folder) -> bool:
    """A job can fail after its last snapshot, on finding output gone."""
    return bool((view := KnownJob(state).view()) and view["state"] == "failed" and not view["is_lost"])


def _require_live(view: Json, done: str) -> None:
    if not is_live(view):
        cause = f"only a running job can be {done}, and its state is {view['state']}."
        raise UserError(view["name"], cause, f"First run: {job_command('resume', view['name'])}")


def _conclude(view: Json, words: str, output_format: FormatName) -> None:
    if output_format != FormatName.table:
        print_records([overview(view)], output_format)
    if view["state"] == "failed":
        say(f"{view['name']} failed: {view['sentence']}")
        sys.exit(JobError.exit_code)
    say(words)

"""Answers "why is there no output?" and "can the numbers be trusted?" from a job's status."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from ...plan.core.durations import spell_duration
from ...plan.stages.plan import Plan
from ..protocol import records
from ..protocol.job import JobGraph
from ..protocol.scratch import is_scratch
from ..protocol.status import PartitionStatus, Status, StrayPartition
from .figures import Zone, zone_of
from .wording import job_command, source_of, spell_elapsed

COUNTS_EACH_MATCH = "and the result counts such a row once for each match"
STALL_MS = 10_000
CALM_S = 60
_FLOWING_MS = 60_000  # output flows if some has come within this time
_START_MS = 120_000
_ROWS_TO_JUDGE = 10_000  # a join that has seen so many without a match is likely wrong
_NAMED_PARTITIONS = 5

Health = Literal["good", "degraded", "stalled", "failed", "ended"]


@dataclass(frozen=True)
class Stall:
    subject: str  # the same for as long as the same thing holds the job up
    sentence: str


@dataclass(frozen=True)
class Verdict:
    health: Health
    sentence: str


@dataclass(frozen=True)
class Concern:
    """One with a `warning` degrades the job, and `effect` says how. Any other is only a caution."""

    kind: Literal["silent", "idle", "behind"]
    caution: str
    warning: str = ""
    effect: str = ""
    table: str | None = None


class SetAsideNotes:
    """Says when the warning begins, and when it has been gone for a while, so that a job near 1% fills no log."""

    def __init__(self) -> None:
        self._seen_s: float | None = None

    def note_for(self, status: Status) -> str | None:
        if status.state != "running":  # at the end, the summary says it
            return None
        if warning := set_aside(status):
            is_new, self._seen_s = self._seen_s is None, status.seconds
            return f"{status.name}: {warning}." if is_new else None
        if self._seen_s is None or status.seconds - self._seen_s < CALM_S:
            return None
        self._seen_s = None
        return f"{status.name}: at most 1% of recent rows are set aside now."


def verdict(
    status: Status,
    job: JobGraph,
    is_at_work: bool,
    still_ms: int,
    now_ms: int,
    concerns: Sequence[Concern] = (),
    without_output_ms: int = 0,
) -> Verdict:
    """`still_ms` is the time since the job last ended a round."""
    match status.state:
        case "finished":
            return Verdict("ended", "All input has been processed, and all output is published.")
        case "stopped":
            return Verdict("ended", f"The job was stopped. {_way_on(job)}")
        case "recovering":
            logs = job_command("logs", job.name, job.state)
            return Verdict("stalled", f"The job is restoring its last snapshot. See: {logs}")
    if not is_at_work:
        health: Health = "good" if still_ms < _START_MS else "stalled"
        return Verdict(health, "The job is starting its actors and restoring its state.")
    if status.is_replaying:
        return Verdict(
            "good", f"The job has replayed {status.share_done:.0%} of the rows that its changed script needs."
        )
    losses = " ".join(_losses(status, job))
    if status.share_done is not None:
        done = f"The job has read {status.share_done:.0%} of its finite input."
        return Verdict("degraded", f"{done} {losses}") if losses else Verdict("good", done)
    found = stall(status, now_ms, job.plan)
    if still_ms >= (STALL_MS // 2 if found else 2 * STALL_MS):  # without rounds, no partition is to blame
        causes = "a node may be cut off, or a source, a sink or the state folder may be slow to answer"
        return Verdict("stalled", f"No round has ended for {spell_elapsed(still_ms // 1000)}: {causes}.")
    if found:
        return Verdict("stalled", found.sentence)
    effects = [*(concern.effect for concern in concerns), losses and f"The result may be incomplete. {losses}"]
    if any(effects):
        return Verdict("degraded", " ".join(filter(None, dict.fromkeys(effects))))
    if not status.rows_in:
        return Verdict("good", "No row has arrived yet.")
    if not status.rows_out:
        return Verdict("good", f"Rows are arriving, but none is due yet. {_waits(job)}")
    if without_output_ms >= _FLOWING_MS:
        return Verdict("good", f"No row has come out for {spell_elapsed(without_output_ms / 1000)}. {_waits(job)}")
    every = spell_duration(job.plan.settings.snapshot_interval_ms)
    return Verdict("good", f"Output is flowing. Sinks publish it with each snapshot, every {every}.")


def can_go_on(job: JobGraph) -> bool:
    """True if a stopped job keeps its place. One whose output does not last, or waits for the end, starts anew."""
    lasts = any(output.table.options.get("connector") != "blackhole" for output in job.outputs.values() if output.table)
    return lasts and not job.holds_output_back and not _is_temporary(job)


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMED_PARTITIONS
    return ", ".join([*names[:_NAMED_PARTITIONS], *[f"{more:,} more"] * (more > 0)])


def set_aside(status: Status) -> str | None:
    """A warning, if over 1% of the recent rows were late or rejected."""
    recent = status.recent
    if not recent.sets_much_aside():
        return None
    kinds = {"late": recent.late_rows, "rejected": recent.rejected_rows}
    counts = " and ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
    return f"over 1% of recent rows are set aside ({counts}, against {recent.rows:,} read)"


def stray_partitions(status: Status) -> str | None:
    names = listed([_name(partition) for partition in status.stray_partitions])
    fix = "Check the clocks of their senders."
    return f"Nearly all recent rows of {names} have a time far ahead. {fix}" if names else None


def cautions(status: Status, job: JobGraph) -> list[str]:
    """What may make the numbers differ from those that the user expects."""
    assert job.state
    found = [
        (status.late_rows, f"rows came late and may be missing from the result. See {job.state / records.LATE}."),
        (status.rejected_rows, f"records were rejected, in whole or in part. See {job.state / records.REJECTED}."),
        (status.stray_rows, "rows had a time far ahead of the others. Check the senders' clocks."),
        (status.rows_without_window, "rows had a NULL time, and so fell in no window."),
        (status.rows_without_dimension, "rows found no row in a dimension."),
    ]
    joins = zip(status.joins, job.inflating_joins, job.plan.joins.values(), strict=False)  # an early status has none
    for join, inflates, stage in joins:
        if inflates:
            again = f"rows matched more than once at {join.place}, {COUNTS_EACH_MATCH}. See: shardjoin explain"
            found.append((join.matched_more_than_once, again))
        if not join.matched and join.rows >= _ROWS_TO_JUDGE and not stage.semi:  # a blacklist may well miss all
            found.append((join.rows, f"rows have reached the join at {join.place}, and none has matched."))
    return [*filter(None, [stray_partitions(status)]), *(f"{count:,} {text}" for count, text in found if count)]


def stall(status: Status, now_ms: int, plan: Plan | None = None) -> Stall | None:
    """What has kept the watermark from moving for a while, if anything has."""
    timed = [partition for partition in status.partitions if partition.timed]
    active = [partition for partition in timed if not partition.idle]
    if not timed or status.state != "running":
        return None
    if not active:
        if status.follows_wall_clock:
            return None
        fix = "SET 'shardjoin.advance-when-idle' = 'true' lets it follow the wall clock."
        return Stall("idle", f"Every partition is idle, so time stands still and no window closes. {fix}")
    slowest = min(active, key=lambda partition: (partition.watermark_ms is not None, partition.watermark_ms))
    seconds = (now_ms - slowest.moved_at_ms) // 1000
    if seconds * 1000 < STALL_MS:
        return None
    name, zone = _name(slowest), zone_of(plan, status, now_ms) if plan else Zone()
    since = f"{datetime.fromtimestamp((slowest.moved_at_ms + zone.offset_ms) // 1000, UTC):%H:%M:%S} {zone.name}"
    held = f"The watermark has been held for {spell_elapsed(seconds)}, since {since}"
    return Stall(name, f"{held}, by {name}: {_reason(slowest, status, plan)}")


def _way_on(job: JobGraph) -> str:
    if _is_temporary(job):
        return "Its state was temporary, so there is nothing to resume."
    resume = job_command("resume", job.name, job.state)
    return f"To go on: {resume}" if can_go_on(job) else f"It keeps no place in its input. To start it anew: {resume}"


def _is_temporary(job: JobGraph) -> bool:
    return job.state is not None and job.state.is_local and is_scratch(job.state.path)


def _losses(status: Status, job: JobGraph) -> Iterator[str]:
    assert job.state
    if status.recent.sets_much_aside():
        if status.recent.late_rows:
            fix = "Check their senders' clocks, or lengthen the WATERMARK delay; shardjoin tune compares delays."
            yield f"Rows come late, and are saved in {job.state / records.LATE}. {fix}"
        if status.recent.rejected_rows:
            yield f"Records are rejected, and are saved with the cause in {job.state / records.REJECTED}."


def _name(partition: PartitionStatus | StrayPartition) -> str:
    return f"{partition.partition} of table {partition.table}"


def _reason(partition: PartitionStatus, status: Status, plan: Plan | None) -> str:
    if StrayPartition(partition.table, partition.partition) in status.stray_partitions:
        return "nearly all its recent rows have a time far ahead. Check the clocks of their senders."
    if not partition.caught_up:
        return "it is not known to be caught up. Check that its source can be reached and that it is being read."
    rows = "no row with a trusted time yet" if partition.watermark_ms is None else "no newer row"
    fix = "If it may fall silent, SET 'table.exec.source.idle-timeout' = '1 min'; windows then close without it."
    if plan and plan.settings.idle_timeout_ms:
        fix = f"It counts as idle after {spell_duration(plan.settings.idle_timeout_ms)} without a row."
    sources = (source_of(scan) for scan in (plan.scans.values() if plan else ()) if scan.table.name == partition.table)
    return f"it has had {rows}. Check what writes to {next(sources, 'it')}. {fix}"


def _waits(job: JobGraph) -> str:
    waits = [stage.longest_wait for stage in job.plan.stages if stage.longest_wait]
    return f"The watermark may first have to pass {' and '.join(waits)}." if waits else "Check the query's filters."

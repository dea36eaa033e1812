"""What a run did, in a few lines."""

from ..cluster.monitor.diagnosis import COUNTS_EACH_MATCH, can_go_on, set_aside
from ..cluster.monitor.wording import spell_elapsed
from ..cluster.protocol import records
from ..cluster.protocol.job import JobGraph
from ..cluster.protocol.status import Status


def summary(status: Status, job: JobGraph, seconds: float) -> str:
    rate = (status.rows_in - status.rows_in_before) / seconds
    rows = f"{status.rows_in:,} rows in, {status.rows_out:,} rows out, {rate:,.0f} rows/s"
    took = f"{seconds:.1f} s" if seconds < 120 else spell_elapsed(seconds)
    lines = [f"{status.name} {status.state} after {took}: {rows}."]
    lines += [f"Mind: {warning}."] if (warning := set_aside(status)) else []
    for join, inflates in zip(status.joins, job.inflating_joins, strict=False):
        line = f"Join at {join.place}: {join.matched / max(join.rows, 1):.1%} of {join.rows:,} rows matched"
        again = join.matched_more_than_once
        lines.append(
            f"{line}, {again:,} of them more than once" + (f", {COUNTS_EACH_MATCH}." if again and inflates else ".")
        )
    if status.shards:
        shards = f"{len(status.shards)} shard{'s' * (len(status.shards) > 1)}"
        lines.append(f"At most {status.peak_rows_held:,} rows were held at once, on {shards}.")
    remarks = [
        (status.late_rows, f"rows were late; they are in {job.state and job.state / records.LATE}."),
        (
            status.rejected_rows,
            f"records were rejected, in whole or in part; they are in {job.state and job.state / records.REJECTED}.",
        ),
        (status.stray_rows, "rows had a stray time far ahead; they were processed but did not move the watermark."),
        (status.tombstones, "tombstones were skipped."),
        (status.rows_without_window, "rows had a NULL time, and so fell in no window."),
        (status.rows_without_dimension, "rows found no row in a dimension."),
        (status.restarts, "restarts were needed."),
    ]
    lines += [f"{count:,} {text}" for count, text in remarks if count]
    lines += [empty_columns(status)] if status.empty_columns else []
    if status.state == "stopped" and can_go_on(job):
        lines.append("The same command resumes it.")
    return "\n".join(lines)


def empty_columns(status: Status) -> str:
    return f"NULL in every row read: {', '.join(status.empty_columns)}. Check that the input spells the name that way."

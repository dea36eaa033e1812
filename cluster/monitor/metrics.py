"""Jobs' statuses in Prometheus's text format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from ...connectors.base import Json
from ..protocol.status import JobState, RowCounts
from .known_jobs import is_live

Parts = Callable[[Json], Iterable[tuple[dict[str, object], Json]]]  # the things in a job, each with its labels


@dataclass(frozen=True)
class Metric:
    """A name that ends in _total is a counter. A value of None is left out."""

    name: str
    help: str
    parts: Parts
    value: Callable[[Json], float | None]


def _job(view: Json) -> list[tuple[dict[str, object], Json]]:
    return [({}, view)]


def _states(view: Json) -> list[tuple[dict[str, object], Json]]:
    return [({"state": state}, view["state"] == state) for state in get_args(JobState)]


def _latest(view: Json) -> list[tuple[dict[str, object], Json]]:
    return [({}, point) for point in view["history"][-1:] if view["state"] == "running"]


def _shards(view: Json) -> list[tuple[dict[str, object], Json]]:
    return [({"shard": number}, shard) for number, shard in enumerate(view["shards"])]


def _joins(view: Json) -> list[tuple[dict[str, object], Json]]:
    return [({"join": number, "place": join["place"]}, join) for number, join in enumerate(view["joins"])]


def _partitions(view: Json) -> Iterable[tuple[dict[str, object], Json]]:
    # A table that is read twice has each partition twice, but a series may appear only once.
    named = {(partition["table"], partition["partition"]): partition for partition in view["partitions"]}
    return [({"table": table, "partition": name}, partition) for (table, name), partition in named.items()]


def _recent(view: Json) -> list[tuple[dict[str, object], Json]]:
    return [({}, view["recent"])] if "recent" in view else []  # a status that an earlier release wrote has none


def _stray_partitions(view: Json) -> list[tuple[dict[str, object], Json]]:
    return [(partition, 1) for partition in view.get("stray_partitions", ()) if is_live(view)]


def _sets_aside(view: Json) -> bool:
    return is_live(view) and RowCounts(**view.get("recent", {})).sets_much_aside()


def _concerns(view: Json, kind: str) -> list[Json]:
    return [concern for concern in view.get("concerns", ()) if concern["kind"] == kind and is_live(view)]


def _falls_behind(view: Json) -> bool:
    return bool(_concerns(view, "behind"))


def _inputs(view: Json) -> list[tuple[dict[str, object], Json]]:
    silent = {concern["table"] for concern in _concerns(view, "silent") if concern["warning"]}
    tables = dict.fromkeys(stage["table"] for stage in view.get("outline", ()) if "table" in stage)
    return [({"table": table}, table in silent) for table in tables]


def _field(name: str) -> Callable[[Json], float | None]:
    return lambda part: part[name]


def _seconds(name: str) -> Callable[[Json], float | None]:
    return lambda part: None if part[name] is None else part[name] / 1000


METRICS = (
    Metric("job_state", "1 for the state that the job is in.", _states, int),
    Metric("job_stalled", "1 while something holds the job's output up.", _job, lambda v: v["health"] == "stalled"),
    Metric("job_setting_aside", "1 while over 1% of the recent rows are late or rejected.", _job, _sets_aside),
    Metric("job_falling_behind", "1 while the job's lag keeps growing.", _job, _falls_behind),
    Metric("input_silent", "1 while the job goes on without rows from this table.", _inputs, int),
    Metric("job_start_timestamp_seconds", "When the job was last started.", _job, _seconds("began_ms")),
    Metric("rows_in_total", "Rows read.", _job, _field("rows_in")),
    Metric("rows_out_total", "Rows of the result.", _job, _field("rows_out")),
    Metric("late_rows_total", "Rows that came below the watermark.", _job, _field("late_rows")),
    Metric("rejected_rows_total", "Records that were rejected.", _job, _field("rejected_rows")),
    Metric("stray_rows_total", "Rows with a time far ahead of the others.", _job, _field("stray_rows")),
    Metric("recent_rows", "Rows read recently.", _recent, _field("rows")),
    Metric("recent_late_rows", "Of those, the rows that came below the watermark.", _recent, _field("late_rows")),
    Metric("recent_rejected_rows", "Records that were rejected, recently.", _recent, _field("rejected_rows")),
    Metric("restarts_total", "Recoveries since the job was last started.", _job, _field("restarts")),
    Metric("watermark_timestamp_seconds", "The job's watermark.", _job, _seconds("watermark_ms")),
    Metric("watermark_lag_seconds", "How far the watermark is behind the wall clock.", _latest, _field("lag_s")),
    Metric("rows_in_per_second", "Rows read, over the last 10 s.", _latest, _field("rows_in_per_s")),
    Metric("rows_out_per_second", "Rows of the result, over the last 10 s.", _latest, _field("rows_out_per_s")),
    Metric("snapshots_total", "Snapshots taken.", _job, lambda view: view["snapshots"]["taken"]),
    Metric("snapshot_timestamp_seconds", "The last snapshot.", _job, lambda v: _seconds("last_at_ms")(v["snapshots"])),
    Metric("shard_rows_in_total", "Rows that the shard took in.", _shards, _field("rows_in")),
    Metric("shard_rows_held", "Rows in the shard's state.", _shards, _field("rows_held")),
    Metric("shard_held_bytes", "The size of those rows.", _shards, _field("bytes_held")),
    Metric("shard_file_bytes", "The size of the shard's working file.", _shards, _field("file_bytes")),
    Metric("shard_watermark_timestamp_seconds", "The shard's watermark.", _shards, _seconds("watermark_ms")),
    Metric("join_rows_total", "Rows of the join's outer side, or else of its left.", _joins, _field("rows")),
    Metric("join_matched_total", "Of those, the rows that matched.", _joins, _field("matched")),
    Metric("join_matched_again_total", "Rows that matched more than once.", _joins, _field("matched_more_than_once")),
    Metric("join_hot_keys", "Keys that are now spread over the shards.", _joins, lambda join: len(join["hot_keys"])),
    Metric("partition_lag_records", "Records that wait to be read.", _partitions, _field("lag")),
    Metric("partition_idle", "1 while the partition is idle.", _partitions, _field("idle")),
    Metric("partition_far_ahead", "1 while nearly all its recent rows are strays.", _stray_partitions, int),
    Metric("partition_watermark_timestamp_seconds", "The partition's own.", _partitions, _seconds("watermark_ms")),
)


def exposition(views: Sequence[Json]) -> str:
    return "".join(f"{line}\n" for metric in METRICS for line in _lines(metric, views))


def _lines(metric: Metric, views: Sequence[Json]) -> Iterator[str]:
    name = f"shardjoin_{metric.name}"
    yield f"# HELP {name} {metric.help}"
    yield f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"
    for view in views:
        for labels, part in metric.parts(view):
            if (value := metric.value(part)) is not None:
                every = {"name": view["name"], "state_dir": view["state_dir"], **labels}
                yield f"{name}{{{','.join(f'{key}={_quoted(text)}' for key, text in every.items())}}} {value + 0}"


def _quoted(value: object) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

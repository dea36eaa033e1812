"""What the page is given of a job: its status, with all times in one zone, and a word for each part's state."""

from datetime import UTC, datetime, timedelta, timezone

from ...cluster.monitor.diagnosis import STALL_MS
from ...cluster.monitor.wording import is_overdue, partition_state, shown_ms
from ...connectors.base import Json
from ...plan.core.wall_clock import wall_clock_ms

# A status that an earlier release wrote lacks these.
_DEFAULTS: Json = {"zone": {"name": "UTC", "offset_ms": 0}, "outline": [], "concerns": [], "warning": None}
_PARTITIONS = 50
_WORST_FIRST = ("far ahead", "reading", "paused", "caught up", "idle")


def page_view(view: Json) -> Json:
    view = _DEFAULTS | view
    partitions = sorted(view["partitions"], key=lambda each: (each["idle"], each["watermark_ms"] or 0))

    def timed(part: Json) -> Json:
        return part | {"shown_ms": shown_ms(view, part) if "watermark_ms" in part else None}

    return timed(view) | {
        "now_ms": wall_clock_ms(),
        "is_overdue": is_overdue(view),
        "standing": view["health"] if view["state"] == "running" and view["health"] != "good" else view["state"],
        "shards": list(map(timed, view["shards"])),
        "partitions": [timed(each) | {"state": partition_state(view, each)} for each in partitions[:_PARTITIONS]],
        "more_partitions": len(partitions[_PARTITIONS:]),
        "outline": [timed(stage) | {"state": _source_state(view, stage)} for stage in view["outline"]],
        "results": [_in_zone(result, view["zone"]["offset_ms"]) for result in view["results"]],
    }


def _source_state(view: Json, stage: Json) -> str | None:
    if stage["kind"] != "source":
        return None
    if view["state"] != "running":
        return partition_state(view, stage)
    if any(each["kind"] == "silent" and each["table"] == stage["table"] for each in view["concerns"]):
        return "silent"
    partitions = [each for each in view["partitions"] if each["table"] == stage["table"]]
    moves_ms = [each["moved_at_ms"] for each in partitions if each["timed"] and not (each["idle"] or each["paused"])]
    if view["health"] == "stalled" and any(view["updated_ms"] - moved_ms >= STALL_MS for moved_ms in moves_ms):
        return "stalled"
    return min((partition_state(view, each) for each in partitions), key=_WORST_FIRST.index, default=None)


def _in_zone(result: Json, offset_ms: int) -> Json:
    """Instants come in UTC."""
    if not offset_ms:
        return result
    zone, instants = timezone(timedelta(milliseconds=offset_ms)), result.get("instants", ())
    rows = [
        [_shifted(cell, zone) if cell and column in instants else cell for column, cell in enumerate(row)]
        for row in result["rows"]
    ]
    return result | {"rows": rows}


def _shifted(instant: str, zone: timezone) -> str:
    try:
        local = str(datetime.fromisoformat(instant[:19]).replace(tzinfo=UTC).astimezone(zone))
    except (ValueError, OverflowError):  # a year that Python lacks
        return instant
    return local[:19] + instant[19:].removesuffix("Z") + local[19:]

"""A job's status, for a person."""

import json
import time

from ..cluster.monitor.known_jobs import is_live
from ..cluster.monitor.wording import is_overdue, partition_state, shown_ms, spell_elapsed
from ..connectors.base import Json
from ..plan.core.durations import spell_moment
from .listing import Record, aligned
from .terminal import harmless

_PARTITIONS = 8


def overview(view: Json) -> Record:
    """A job's line in `list`."""
    latest = _latest(view)
    return {
        "name": view["name"],
        "state": view["state"],
        "health": view["health"],
        "shards": len(view["shards"]),
        "rows_in": view["rows_in"],
        "rows_out": view["rows_out"],
        "rows_per_s": latest.get("rows_in_per_s"),
        "lag_s": latest.get("lag_s"),
        "restarts": view["restarts"],
        "state_dir": view["state_dir"],
        "warning": view.get("warning"),  # a status that an earlier release wrote has none
    }


def status_text(view: Json) -> str:
    since = f", started {_ago(view['began_ms'])}" if is_live(view) else ""
    if not is_live(view) or is_overdue(view):
        since += f", last heard {_ago(view['updated_ms'])}"
    warning = f"; {view['warning']}" if view.get("warning") else ""
    headline = f"{view['name']}: {view['state']}{since}{warning}"
    sections = [
        [headline, view["sentence"], *(f"Mind: {text}" for text in view["cautions"])],
        [f"{label:<12}{text}" for label, text in _facts(view)],
    ]
    if view["shards"]:
        rates = view["shard_rates"] if is_live(view) else []
        sections.append(aligned([_shard(view, number, shard, rates) for number, shard in enumerate(view["shards"])]))
    if partitions := sorted(view["partitions"], key=lambda p: (p["idle"], not p["timed"], p["watermark_ms"] or 0)):
        sections.append(aligned([_partition(view, partition) for partition in partitions[:_PARTITIONS]]))
        if len(partitions) > _PARTITIONS:
            sections[-1].append(f"{len(partitions) - _PARTITIONS:,} more are ahead of these; --format json has all.")
    return harmless("\n\n".join("\n".join(lines) for lines in sections))


def _facts(view: Json) -> list[tuple[str, str]]:
    latest, snapshots = _latest(view), view["snapshots"]
    facts = [
        (f"Rows {way}", f"{view[f'rows_{way}']:,}" + (f", {latest[f'rows_{way}_per_s']:,.0f}/s" if latest else ""))
        for way in ("in", "out")
    ]
    if view["watermark_ms"] is not None:
        lag = "" if latest.get("lag_s") is None else f", {spell_elapsed(latest['lag_s'])} behind the clock"
        facts.append(("Watermark", f"{_watermark(view, view)} {view.get('zone', {}).get('name', '')}".strip() + lag))
    facts.append(("Held", f"{view['rows_held']:,} rows, {_size(sum(shard['bytes_held'] for shard in view['shards']))}"))
    for join in view["joins"]:
        share = f"{join['matched'] / max(join['rows'], 1):.1%} of {join['rows']:,} rows"
        facts.append(("Matched", f"{share} at {join['place']}, {join['matched_more_than_once']:,} more than once"))
        if join["hot_keys"]:
            keys = ", ".join(json.dumps(key, ensure_ascii=False) for key in join["hot_keys"])
            facts.append(("Hot keys", f"{keys}, spread over the shards"))
    last = f"number {snapshots['taken']:,}, {_ago(snapshots['last_at_ms'])}" if snapshots["last_at_ms"] else "none yet"
    return [
        *facts,
        ("Late", f"{view['late_rows']:,} rows"),
        ("Rejected", f"{view['rejected_rows']:,} records"),
        ("Snapshot", last),
        ("Restarts", f"{view['restarts']:,}"),
        ("State", view["state_dir"]),
    ]


def _shard(view: Json, number: int, shard: Json, rates: list[float]) -> Record:
    return {
        "shard": number,
        "rows in": shard["rows_in"],
        "rows/s": rates[number] if number < len(rates) else None,
        "rows held": shard["rows_held"],
        "bytes held": shard["bytes_held"],
        "watermark": _watermark(view, shard),
    }


def _partition(view: Json, partition: Json) -> Record:
    return {
        "table": partition["table"],
        "partition": partition["partition"],
        "watermark": _watermark(view, partition),
        "moved": _ago(partition["moved_at_ms"]),
        "lag": partition["lag"],
        "state": partition_state(view, partition),
    }


def _watermark(view: Json, part: Json) -> str | None:
    return None if (time_ms := shown_ms(view, part)) is None else spell_moment(time_ms)


def _latest(view: Json) -> Json:
    return view["history"][-1] if view["history"] and view["state"] == "running" else {}


def _ago(time_ms: int) -> str:
    return f"{spell_elapsed(time.time() - time_ms / 1000)} ago"


def _size(count: int) -> str:
    return f"{count / (1 << 20):,.1f} MiB" if count >> 20 else f"{count / 1024:.0f} KiB"

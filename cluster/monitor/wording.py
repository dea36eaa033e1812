"""What the page, the commands and the log all say in the same words."""

import shlex
import time

from ...connectors.base import Json
from ...connectors.storage.folder import Folder
from ...connectors.storage.s3 import is_s3, without_keys
from ...plan.stages.scan import Scan

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def job_command(verb: str, name: str, state: Folder | str | None = None, address: str | None = None) -> str:
    """Fit to paste into a shell. With the state folder it finds the job from anywhere, and no other of that name."""
    flags = [*(["--state-dir", str(state)] if state else []), *(["--address", address] if address else [])]
    return shlex.join(["shardjoin", verb, *([*flags, "--", name] if name.startswith("-") else [name, *flags])])


def spell_elapsed(seconds: float) -> str:
    """As people say it: `90 s`, `2 min 10 s`, `12 min`, `3 h 5 min`."""
    whole = max(round(seconds), 0)
    if whole < 120:
        return f"{whole} s"
    at = next(at for at, (size, _) in enumerate(_UNITS) if whole >= size)
    (size, unit), (small_size, small_unit) = _UNITS[at : at + 2]
    count, rest = whole // size, whole % size // small_size
    return f"{count:,} {unit}" + f" {rest} {small_unit}" * (count < 10 and rest > 0)


def source_of(scan: Scan) -> str:
    """Where its rows come from, without any secret."""
    options = scan.table.options
    if path := options.get("path"):
        return without_keys(path).partition("?")[0] if is_s3(path) else path.replace("/./", "/")
    if topic := options.get("topic") or options.get("topic-pattern"):
        return f"topic {topic}"
    return f"its {options.get('connector')} source"


def partition_state(view: Json, partition: Json) -> str:
    """No partition is read unless its job runs."""
    if view["state"] != "running":
        return {"recovering": "waiting", "finished": "finished"}.get(view["state"], "stopped")
    if {"table": partition["table"], "partition": partition["partition"]} in view.get("stray_partitions", ()):
        return "far ahead"
    return next((flag.replace("_", " ") for flag in ("idle", "paused", "caught_up") if partition[flag]), "reading")


def shown_ms(view: Json, part: Json) -> int | None:
    """The watermark of a job, or of one of its stages, shards or partitions, as a clock in the job's zone reads it."""
    if part["watermark_ms"] is None:
        return None
    sources = [stage for stage in view.get("outline", ()) if stage["kind"] == "source"]
    own = [stage for stage in sources if stage["table"] == part.get("table")] or sources
    has_instants = part.get("has_instants", bool(own) and all(stage["has_instants"] for stage in own))
    return int(part["watermark_ms"] + (view["zone"]["offset_ms"] if has_instants else 0))


def is_overdue(view: Json) -> bool:
    """True if a job that counts as running has missed several reports, though it is not yet taken for lost."""
    silent_s = time.time() - view["updated_ms"] / 1000
    return view["state"] in ("running", "recovering") and bool(silent_s > 5 + 2 * view.get("beat_s", 5))

"""What the page, the commands and the log all say in the same words."""

import shlex

from ...connectors.base import Json
from ...connectors.storage.folder import Folder

_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def job_command(verb: str, name: str, state: Folder | str | None = None) -> str:
    """Fit to paste into a shell. With the state folder it finds the job from anywhere, and no other of that name."""
    flags = ["--state-dir", str(state)] if state else []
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


def partition_state(view: Json, partition: Json) -> str:
    """No partition is read unless its job runs."""
    if view["state"] != "running":
        return {"recovering": "waiting", "finished": "finished"}.get(view["state"], "stopped")
    if {"table": partition["table"], "partition": partition["partition"]} in view.get("stray_partitions", ()):
        return "far ahead"
    return next((flag.replace("_", " ") for flag in ("idle", "paused", "caught_up") if partition[flag]), "reading")

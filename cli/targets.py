"""Keeps what a flag writes away from all that the job reads and writes, under whatever name it is reached."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..cluster.monitor.known_jobs import LOG, REQUESTS, STATUS
from ..cluster.protocol import records
from ..cluster.snapshots.state_folder import CHUNKS, CLAIMS, MANIFESTS
from ..connectors.registry import CONNECTORS
from ..connectors.storage.folder import Folder
from ..connectors.storage.listing import HIDDEN
from ..plan.core.errors import Place, UserError
from ..plan.stages.plan import Plan
from ..plan.stages.tables import Table

_STATE = ("job.json", LOG, STATUS, REQUESTS, CLAIMS, MANIFESTS, CHUNKS, records.LATE, records.REJECTED, "staged")


def check_file(
    flag: str, target: Path, plan: Plan | None, state: Folder | None, script: Path, conf: Path | None = None
) -> None:
    """For a flag that writes one file, and replaces what is there. A job on other machines has no plan here."""
    real = Path(os.path.realpath(target))
    if real.is_dir() or real.is_symlink() or not os.access(target if target.exists() else real.parent, os.W_OK):
        raise UserError(flag, f"cannot write {target}.", "Name a file in a folder that exists.")
    places = [
        ("the script", Folder.at(str(script))),
        *([("the --conf file", Folder.at(str(conf)))] if conf else []),
        *([("the savepoint", Folder.at(plan.settings.savepoint))] if plan and plan.settings.savepoint else []),
        *(("the job's state", state / name) for name in _STATE if state),
        *((what, place) for what, place, _ in (_places(plan) if plan else ())),
    ]
    for what, place in places:
        if place.is_local and _reaches(place.path, real, through_hidden=True):
            harm = f"lies in {what}" if os.path.isdir(place.path) or not target.exists() else f"would replace {what}"
            raise UserError(
                flag, f"{target} {harm}.", "Name a file that is apart from the job's own files and folders."
            )


def check_folder(flag: str, target: Folder, plan: Plan) -> None:
    """For a flag that fills a folder. Readers skip a hidden one, so that may lie anywhere."""
    for what, place, table in _places(plan):
        if "source.path.regex-pattern" in table.options or place.is_local != target.is_local:
            continue
        if target.is_local:
            is_inside = _reaches(place.path, Path(os.path.realpath(target.path)), through_hidden=False)
        else:
            is_inside = _is_below(_bucket_path(place), _bucket_path(target), through_hidden=False)
        if is_inside:
            cause = f"{target} lies in {what}, where its files would be taken for rows."
            raise UserError(flag, cause, "Name a folder elsewhere, or one whose name begins with a dot.")


def client_folders() -> list[str]:
    """A path below one of these is meant for this machine, unless the head has that folder too."""
    return [os.path.expanduser("~"), os.getcwd()]


def require_visible(plan: Plan, state: Folder, folders: list[str]) -> None:
    """On the head, for a client's job: `folders` are its `client_folders`."""
    sinks = [output.table.options for output in plan.outputs if output.table]
    written = {Folder.at(options["path"]) for options in sinks if "path" in options}
    for what, place, table in _places(plan):
        if place in written:
            require_on_head(table.place, what, place, folders)
        elif place.is_local and not os.path.exists(place.path):
            raise UserError(table.place, f"{what} is {place}, which the cluster's head does not have.", _on_head())
    require_on_head(None, "the state folder", state, folders)


def require_on_head(where: Place | str | None, what: str, target: Folder, folders: list[str]) -> None:
    """Writing would make any missing folders, and so put the client's paths on a disk where nobody looks for them."""
    if target.is_local:
        path = Path(target.path)
        for folder in (Path(*path.parts[:2]), *map(Path, folders)):
            if path.is_relative_to(folder) and not folder.exists():
                raise UserError(where, f"{what} is {target}, but the cluster's head has no {folder}.", _on_head())


def _on_head() -> str:
    return f"Paths are the cluster's, and relative ones start at {os.getcwd()}. Use a folder of the nodes, or s3://."


def _places(plan: Plan) -> Iterator[tuple[str, Folder, Table]]:
    tables = [("input", table) for table in plan.input_tables]
    tables += [("output", output.table) for output in plan.outputs if output.table]
    for role, table in tables:
        for key in CONNECTORS[table.options["connector"].strip().lower()].paths:
            if location := table.options.get(key):
                yield f"the {role if key == 'path' else repr(key)} of table {table.name}", Folder.at(location), table


def _reaches(place: str, target: Path, through_hidden: bool) -> bool:
    """True if `target`, a real path, is the place or lies below it, also by way of links that lie there."""
    is_linked = target.is_file() and target.stat().st_nlink > 1
    waiting, seen = [place], set()
    while waiting:
        real = Path(os.path.realpath(waiting.pop()))
        if real in seen:
            continue
        seen.add(real)
        if _is_below(real, target, through_hidden) or (is_linked and real.exists() and real.samefile(target)):
            return True
        if real.is_dir() and os.access(real, os.R_OK | os.X_OK):
            with os.scandir(real) as entries:
                visible = (entry for entry in entries if not entry.name.startswith(HIDDEN))
                waiting += [entry.path for entry in visible if is_linked or entry.is_symlink() or entry.is_dir()]
    return False


def _is_below(place: Path, target: Path, through_hidden: bool) -> bool:
    if not target.is_relative_to(place):
        return False
    return through_hidden or not any(name.startswith(HIDDEN) for name in target.relative_to(place).parts)


def _bucket_path(folder: Folder) -> Path:
    """Without the scheme, which has several spellings, the keys and the options."""
    bucket, _, path = folder.location.partition("://")[2].partition("?")[0].partition("/")
    return Path(bucket.rpartition("@")[2], path)

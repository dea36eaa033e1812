"""Folders in which not every visible file counts: tables that keep a log of their files, and unfinished writes."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from urllib.parse import unquote

from pyarrow import fs

from ...plan.core.errors import UserError
from ..storage.folder import Folder
from ..storage.listing import Listed, describe, path_of
from ..storage.store_faults import is_outage

READ_ALL = "source.read-all-files"

_DELTA, _SPARK, _ICEBERG = "a Delta table", "the output of a Spark stream", "an Iceberg table"
_MARKERS = {
    _DELTA: r"_delta_log",
    _SPARK: r"_spark_metadata",
    _ICEBERG: r"metadata/[^/]+\.metadata\.json(?:\.gz)?",
    "a Hudi table": r"\.hoodie|\.hoodie_partition_metadata[^/]*",
    "a Paimon table": r"snapshot/snapshot-\d+",
    "a transactional Hive table": r"(?:delete_)?delta_\d{7,}_\d{7,}[\d_v]*(?:/[^/]+)?",
}
_MARKER = re.compile(f"/(?:{'|'.join(f'({marker})' for marker in _MARKERS.values())})$")
_LOG_FOLDERS = ("metadata", "snapshot")
_INSIDE_A_TABLE = re.compile(r".+=.*|bucket-\d+|data")
# Where Hadoop, Spark, Hive and Flink's batch jobs keep the files that they have yet to move into view.
_WORK_FOLDER = re.compile(r"_temporary|__magic.*|\.spark-staging-.+|\.hive-staging.*|\.staging_.+")
_BEING_COPIED = "._COPYING_"
_EXPORT = "Have its own engine write its rows to a new folder of plain Parquet files, and read that."


class TableLogs:
    def __init__(self, folder: Folder, is_followed: bool, error: Callable[[str, str], UserError]) -> None:
        self._folder, self._is_followed, self._error = folder, is_followed, error
        self._spark_batches: dict[str, set[str]] = {}  # by the path of a log's file, which never changes

    def committed(self, files: list[Listed], hidden: set[str], is_read: Callable[[str], bool]) -> list[Listed]:
        """Those of the listed files that the job reads and that count. `is_read` takes a whole path."""
        folder = self._folder
        names = [path_of(folder, inner) for inner in (*hidden, *(file.inner for file in files))]
        tables = self._tables_above | _tables(names)
        chosen = {path: file for file in files if file.size and is_read(path := path_of(folder, file.inner))}
        for root, kind in sorted(tables):
            inside = [path for path in chosen if path.startswith(f"{root}/")]
            if kind == _SPARK:
                live = self._spark_files(f"{root}/_spark_metadata")
                dead = [path for path in inside if posixpath.basename(path) not in live]
            elif kind == _DELTA and not self._is_followed:
                dead = list(set(inside) - self._delta_files(root, set(names), is_read))
            elif any(not path.startswith(f"{root}/metadata/") for path in inside) or kind == _DELTA:
                how = "cannot be followed" if kind == _DELTA else "is not read here"
                raise self._refusal(root, f"{kind}, whose log {how}")
            else:
                continue
            for path in dead:
                del chosen[path]
        if not self._is_followed:
            self._refuse_unfinished(list(chosen.values()), hidden, {root for root, _ in tables})
        return [file for file in chosen.values() if not file.inner.endswith(_BEING_COPIED)]

    def refuse_as_output(self) -> None:
        for root, kind in sorted(self._tables_above | _tables(self._names_in(self._folder.path))):
            cause = f"{self._shown(root)} is {kind}, and its log would not list the files that this job writes."
            raise self._error(cause, "Write to a folder of its own, and load the table from there.")

    @cached_property
    def _tables_above(self) -> set[tuple[str, str]]:
        """The path may name a partition of a table, or Iceberg's folder of data."""
        path, found = self._folder.path, set[tuple[str, str]]()
        while _INSIDE_A_TABLE.fullmatch(name := posixpath.basename(path)) and (path := posixpath.dirname(path)):
            found |= {table for table in _tables(self._names_in(path)) if name != "data" or table[1] == _ICEBERG}
            if name == "data":
                break
        return found

    def _names_in(self, path: str) -> Iterator[str]:
        try:
            found = self._folder.filesystem.get_file_info(fs.FileSelector(path))
        except OSError as error:
            if is_outage(error):  # taken for plain files, a table would give rows that its log has removed
                raise
            return  # it may not exist, or be closed to us
        for info in found:
            yield info.path
            if info.base_name in _LOG_FOLDERS and not info.is_file:
                yield from self._names_in(info.path)

    def _delta_files(self, root: str, listed: set[str], is_read: Callable[[str], bool]) -> set[str]:
        from .delta_log import UnreadableLogError, live_files

        try:
            live = {f"{root}/{inner}" for inner in live_files(self._folder.filesystem, f"{root}/_delta_log")}
        except UnreadableLogError as error:
            raise self._refusal(root, f"{_DELTA} {error}, which is not read here") from None
        for path in sorted(live - listed):
            if path.startswith(f"{self._folder.path}/") and is_read(path):
                cause = f"{self._shown(path)} belongs to {_DELTA} by its log, but is missing or hidden."
                raise self._error(cause, "Run again if the table was being written just now. Otherwise restore it.")
        return live

    def _spark_files(self, log: str) -> set[str]:
        """Their names alone, which are unique: the log has whole URIs, but the folder may have been copied since."""
        filesystem = self._folder.filesystem
        names = [info.base_name for info in filesystem.get_file_info(fs.FileSelector(log))]
        batches = sorted((int(found[1]), name) for name in names if (found := re.fullmatch(r"(\d+)(\.compact)?", name)))
        start = max((number for number, name in batches if name.endswith(".compact")), default=0)
        paths = [f"{log}/{name}" for number, name in batches if number >= start]
        known = self._spark_batches
        for path in [path for path in known if path.startswith(f"{log}/") and path not in paths]:
            del known[path]
        for path in set(paths) - known.keys():
            with filesystem.open_input_stream(path, compression=None) as stream:
                lines = stream.read().splitlines()[1:]  # the first has the format's version
            try:
                known[path] = {unquote(posixpath.basename(json.loads(line)["path"])) for line in lines if line.strip()}
            except (ValueError, KeyError, TypeError):
                raise self._refusal(posixpath.dirname(log), f"{_SPARK} whose log is damaged") from None
        return set[str]().union(*(known[path] for path in paths))

    def _refuse_unfinished(self, files: list[Listed], hidden: set[str], logged: set[str]) -> None:
        """A success file vouches for the files that are no newer than itself."""
        copies = [file.inner for file in files if file.inner.endswith(_BEING_COPIED)]
        for inner in [*copies, *sorted(name for name in hidden if _WORK_FOLDER.fullmatch(posixpath.basename(name)))]:
            prefix = inner.removesuffix(posixpath.basename(inner))
            success = describe(self._folder, f"{prefix}_SUCCESS")
            newest_ns = max((file.modified_ns for file in files if file.inner.startswith(prefix)), default=0)
            is_vouched_for = success and success.modified_ns >= newest_ns and inner not in copies
            if not is_vouched_for and path_of(self._folder, prefix).rstrip("/") not in logged:
                path = self._shown(path_of(self._folder, inner))
                cause = f"{path} belongs to a write that is under way or has failed, so rows may be missing."
                fix = f"Wait for it, or repeat it. If the other files are complete, add '{READ_ALL}' = 'true'."
                raise self._error(cause, fix if inner not in copies else "Wait for it, or remove the file.")

    def _refusal(self, root: str, what: str) -> UserError:
        cause = f"{self._shown(root)} is {what}. Its files may hold rows that were since replaced or deleted."
        ever = f"If rows were only ever added to it, and never compacted, add '{READ_ALL}' = 'true'"
        return self._error(cause, f"{_EXPORT} {ever} and 'source.path.regex-pattern' = '.*\\.parquet'.")

    def _shown(self, path: str) -> str:
        return path if self._folder.is_local else f"{self._folder.uri.partition('://')[0]}://{path}"


def _tables(paths: Iterable[str]) -> set[tuple[str, str]]:
    """The folder and the kind of each table that one of these paths gives away."""
    markers = filter(None, map(_MARKER.search, paths))
    return {(found.string[: found.start()], list(_MARKERS)[(found.lastindex or 1) - 1]) for found in markers}

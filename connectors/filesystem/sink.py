"""The filesystem sink. Files are written in a hidden folder, and moved into view once their snapshot exists."""

import hashlib
import os
import posixpath
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import pyarrow as pa

from ...plan.core.errors import JobError, UserError
from ...plan.stages.columns import RETRACT
from ...plan.stages.plan import Output, Plan
from ..base import Cut, Delivery, Gathered, Json, PartitionEnds, Sink, Writer
from ..formats.base import FileEncoder
from ..options import TableOptions
from ..storage.folder import Folder, writing
from ..storage.listing import HIDDEN, describe, list_files
from .held_rows import HELD, HeldRows, folder_for
from .partitions import by_partition
from .published_files import START_OVER, Published, files_of, prefix_of, require_every_file, require_folder
from .table import FileTable

_OPEN_FILES = 200  # for each writer; well below the usual limit of 1,024 descriptors
_CLOSING_THREADS = 32
_MAX_NAME_BYTES = 255
_PIECE_BYTES = 16 << 20  # a file's size is looked at after each piece of rows


class FileSink(Sink):
    def __init__(self, options: TableOptions) -> None:
        self._files = FileTable(options)
        table = options.table
        for column in table.fields:
            if column.metadata and not column.virtual:
                cause = f"{column.name} is a file's metadata, which cannot be written."
                raise UserError(table.place, cause, "Declare it METADATA VIRTUAL.")
            if column.name in table.partitioned_by and column.name.startswith(HIDDEN):
                cause = f"readers would skip the folders of {column.name}, because of its first character."
                raise UserError(table.place, cause, "Rename the column.")
        self._files.format.check_writable()
        outside = [name for name in table.partitioned_by if name not in table.primary_key]
        if self._files.format.gives_changes and table.primary_key and outside:
            cause = (
                f"a change of {outside[0]} would move a key to another folder, and its changes would lose their order."
            )
            raise UserError(
                table.place, cause, f"Add {outside[0]} to the PRIMARY KEY, or take it out of PARTITIONED BY."
            )
        if self._files.format.charset != "utf-8":
            raise UserError(table.place, "output is always UTF-8.", f"Remove the charset option of {table.name}.")
        self.gathers = self._files.rolling.holds_rows or self._files.commit is not None
        self._writers: list[_FileWriter] = []

    @cached_property
    def identity(self) -> str:  # type: ignore[override]  # parsing a URI may use the network
        return repr(self._files.connect())

    def check(self) -> None:
        folder, options, name = self._files.connect(), self._files.options, self._files.name_of()
        nearest = folder.path
        while folder.is_local and not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        with self._files.explained():
            is_file = folder.filesystem.get_file_info(nearest).is_file
        if is_file:
            cause = f"{name if nearest == folder.path else nearest} is a file, but output goes into a folder."
            raise options.error("path", cause, "Give a folder, or a path at which one can be made.")
        if folder.is_local and not os.access(nearest, os.W_OK | os.X_OK):
            raise options.error(
                "path", f"there is no permission to write to {name}.", "Grant it, or give another path."
            )
        self._files.logs.refuse_as_output()

    def contents(self) -> str:
        found = list_files(self._files.connect(), follow_links=False)
        listing = "".join(f"{file.inner}\0{file.size}\0" for file in found or [])
        return hashlib.sha256(os.fsencode(listing)).hexdigest() if listing else ""

    def writer(self, delivery: Delivery) -> Writer:
        self._writers.append(writer := _FileWriter(self._files, self._staging(delivery), delivery))
        return writer

    def partition_ends(self, plan: Plan, output: Output) -> PartitionEnds | None:
        if self._files.commit is None or plan.finite:
            return None
        from .partition_ends import FolderEnds

        return FolderEnds.of(plan, output, self._files.commit, self._files.null_name)

    def gather(self, delivery: Delivery, cut: Cut, given: Gathered, ends: PartitionEnds | None) -> Gathered:
        files, staging = self._files, self._staging(delivery)
        with files.explained(), writing(staging):
            unmarked = self._unmarked(delivery, cut, given)
            complete = {each for each in unmarked if cut.final or (ends and ends.is_complete(each))}
            rows = HeldRows(files, staging, cut, given.held)
            due = rows.add(given.staged, complete) if files.rolling.holds_rows else [*rows.add([], ()), *given.staged]
        if files.commit is None:
            return Gathered(due, rows.held)
        markers = [{"partition": each, "marker": files.commit.name} for each in sorted(complete)]
        return Gathered([*due, *markers], rows.held, sorted(unmarked - complete))

    def publish(self, delivery: Delivery, epoch: int, staged: Sequence[Json], final: bool) -> None:
        folder, staging = self._files.connect(), self._staging(delivery)
        targets = {self._target(delivery, epoch, file): file for file in staged if "name" in file}
        require_folder(delivery, folder)
        # Listed first, so that a caller that stalls cannot remove what a later run has written since.
        earlier = self._earlier_output(targets) if delivery.overwrite else []
        with writing(folder):
            self._move(delivery, epoch, targets)
            if final:
                _make_folder(folder, folder.path)
            for inner in earlier:
                _remove(folder, inner)
            _sync_folders(folder, earlier)
            self._mark([entry["partition"] + entry["marker"] for entry in staged if "marker" in entry])
        for entry in staged:
            if "merged_to" in entry:
                _remove_pieces(staging / folder_for(entry["partition"]), entry["merged_to"])
        if final:  # all that is left there comes from attempts that failed
            with suppress(FileNotFoundError):
                folder.filesystem.delete_dir(staging.path)

    def sweep(self, delivery: Delivery, is_stale: Callable[[str], bool]) -> None:
        staging = self._staging(delivery)
        for name in filter(is_stale, staging.names()):
            if name == HELD:
                with suppress(FileNotFoundError):
                    staging.filesystem.delete_dir((staging / HELD).path)
            else:
                staging.delete(name)
        if is_stale(Published.name(delivery)):
            self.forget_published(delivery)
        for each in (staging / HELD, staging):
            _remove_if_empty(each)

    def require_published(self, delivery: Delivery, whole: bool) -> None:
        with self._files.explained():
            (require_every_file if whole else require_folder)(delivery, self._files.connect())

    def forget_published(self, delivery: Delivery) -> None:
        delivery.folder.delete(Published.name(delivery))

    def close(self) -> None:
        while self._writers:
            self._writers.pop().abandon()

    def _staging(self, delivery: Delivery) -> Folder:
        return self._files.connect() / f".staging-{delivery.run_id}"

    def _target(self, delivery: Delivery, epoch: int, file: Json) -> str:
        name = posixpath.basename(file["name"]).removesuffix(".staged")
        return f"{file['partition']}{prefix_of(delivery, epoch)}{name}{file.get('ending', self._files.format.ending)}"

    def _unmarked(self, delivery: Delivery, cut: Cut, given: Gathered) -> set[str]:
        """The partitions that have rows and no success file. A run that so far wrote none looks for its own."""
        if self._files.commit is None:
            return set()
        found = {*(given.unmarked or ()), *(given.held or ()), *(file["partition"] for file in given.staged)}
        if given.unmarked is None and cut.epoch > 1:
            depth = len(self._files.table.partitioned_by)
            found |= {_top_folders(file.inner, depth) for file in files_of(delivery, self._files.folder)}
        return found if self._files.table.partitioned_by or not cut.final else {""}

    def _mark(self, markers: Sequence[str]) -> None:
        """An empty file appears at once, so it needs no draft."""
        folder = self._files.folder
        for inner in markers:
            if not describe(folder, inner):
                _make_folder(folder, posixpath.dirname(f"{folder.path}/{inner}"))
                folder.filesystem.open_output_stream(f"{folder.path}/{inner}", compression=None).close()
        _sync_folders(folder, markers)

    def _move(self, delivery: Delivery, epoch: int, targets: dict[str, Json]) -> None:
        """Counts the files as it goes, so that a second call does not miss those that a reader has taken since."""
        folder, staging = self._files.folder, self._staging(delivery)
        published = Published.before(epoch, delivery, folder)
        # Looked for first. One that is there while a file of its partition still waits is from an earlier run.
        markers = self._markers_in({file["partition"] for file in targets.values()})
        counted = published.moved if published.epoch == epoch else len(targets)
        waiting = {
            target
            for number, (target, file) in enumerate(targets.items())
            if (number >= counted or describe(staging, file["name"])) and self._is_waiting(staging, file, target)
        }
        outdated = [markers[each] for each in markers.keys() & {targets[target]["partition"] for target in waiting}]
        for inner in outdated:
            folder.delete(inner)
        _sync_folders(folder, outdated)
        sizes: list[int] = []
        try:
            for target, file in targets.items():
                if target in waiting:
                    _make_folder(folder, posixpath.dirname(f"{folder.path}/{target}"))
                    try:
                        folder.filesystem.move(f"{staging.path}/{file['name']}", f"{folder.path}/{target}")
                    except OSError:
                        if self._is_waiting(staging, file, target):  # else another caller was faster
                            raise
                sizes.append(file["size"])
        finally:
            _sync_folders(folder, list(targets))
            published.save_with(sizes[counted:], delivery)

    def _markers_in(self, partitions: set[str]) -> dict[str, str]:
        commit = self._files.commit
        markers = {each: each + commit.name for each in partitions} if commit else {}
        return {each: inner for each, inner in markers.items() if describe(self._files.folder, inner)}

    def _is_waiting(self, staging: Folder, file: Json, target: str) -> bool:
        """True if the staged file is whole and still to be moved, false if it has been."""
        found = describe(staging, file["name"])
        if found and found.size == file["size"]:
            return True
        published, taken = describe(self._files.folder, target), f"{file['name']}.taken"
        if (published and published.size == file["size"]) or describe(staging, taken):
            return False
        if found:
            cause = f"this file of committed output has {found.size} bytes instead of {file['size']}."
            raise JobError(str(staging / file["name"]), cause, f"Put it back if you can. Otherwise {START_OVER}")
        raise JobError(
            str(staging / file["name"]),
            "this file of committed output is missing.",
            f"Put it back if you can. If a reader has already taken it as {target}, make an empty file "
            f"{staging / taken} and resume. Otherwise {START_OVER}",
        )

    def _earlier_output(self, targets: dict[str, Json]) -> list[str]:
        """As in Flink, a partitioned table keeps the partitions that get no new row."""
        found = [file.inner for file in list_files(self._files.folder, follow_links=False) or []]
        if depth := len(self._files.table.partitioned_by):
            partition_of = cache(lambda folders: self._files.partitions.partition_of(folders) or folders)
            replaced = {partition_of(file["partition"]) for file in targets.values()}
            found = [inner for inner in found if partition_of(_top_folders(inner, depth)) in replaced]
        return [inner for inner in found if inner not in targets]


@dataclass(frozen=True)
class _OpenFile:
    name: str
    stream: pa.NativeFile
    encoder: FileEncoder

    def end(self) -> int:
        """Gives the file's size. The stream is closed even if this fails."""
        with self.stream:
            self.encoder.close()
            return int(self.stream.tell())


class _FileWriter(Writer):
    def __init__(self, files: FileTable, staging: Folder, delivery: Delivery) -> None:
        self._files, self._staging, self._delivery = files, staging, delivery
        self._open: dict[str, _OpenFile] = {}  # by partition, the least recently written first
        self._closed: list[Json] = []
        self._begun = 0

    def write(self, rows: pa.RecordBatch, tag: str) -> None:
        if not rows.num_rows:
            return
        table = self._files.table
        names = [column.name for column in table.fields if not column.virtual]
        rows = rows.rename_columns([*names, RETRACT] if RETRACT in rows.schema.names else names)
        step = max(rows.num_rows * min(_PIECE_BYTES, self._files.rolling.file_bytes // 8) // max(rows.nbytes, 1), 1)
        with self._files.explained(), writing(self._staging):
            for partition, share in by_partition(rows, table.partitioned_by, self._files.null_name):
                for start in range(0, share.num_rows, step):
                    file = self._open.pop(partition) if partition in self._open else self._begin(partition, tag)
                    self._open[partition] = file
                    file.encoder.write(share.slice(start, step))
                    if file.stream.tell() >= self._files.rolling.file_bytes:
                        self._close(partition)

    def stage(self) -> list[Json]:
        with self._files.explained(), writing(self._staging):
            for partition in list(self._open):
                self._close(partition)
        staged, self._closed = self._closed, []
        if staged:
            inner = {posixpath.dirname(f"{self._staging.path}/{file['name']}") for file in staged}
            above = {os.path.dirname(path) for path in inner}
            output = self._files.folder.path
            for path in {*inner, *above, self._staging.path, output, os.path.dirname(output)}:
                with suppress(PermissionError):  # the folder above the output may be closed to us
                    self._staging.sync(path)
        return staged

    def abandon(self) -> None:
        """Arrow would end an open upload when it is collected, and at the end of a process that waits for ever."""
        files, self._open = self._open.values(), {}
        if files and not self._staging.is_local:
            with ThreadPoolExecutor(_CLOSING_THREADS) as pool:  # in an outage, each takes seconds to fail
                pool.map(_OpenFile.end, files)

    def _begin(self, partition: str, tag: str) -> _OpenFile:
        for name in partition.split("/"):
            if len(name.encode()) > _MAX_NAME_BYTES:
                cause = f"the partition {name[:40]}... is longer than a folder's name can be, {_MAX_NAME_BYTES} bytes."
                raise UserError(self._files.table.place, cause, "Shorten the value, or partition by another column.")
        if len(self._open) >= _OPEN_FILES:
            self._close(next(iter(self._open)))
        self._begun += 1
        turn = (
            f"{self._begun:08}-" if self._files.format.gives_changes else ""
        )  # changes are read in the order of names
        name = f"{tag}-{turn}{uuid.uuid4().hex[:12]}.staged"
        if self._files.rolling.holds_rows:
            name = f"{folder_for(partition)}/{name}"
        stream = None
        while stream is None:
            require_folder(self._delivery, self._files.folder)
            try:
                _make_folder(self._staging, posixpath.dirname(f"{self._staging.path}/{name}"))
                stream = self._staging.filesystem.open_output_stream(f"{self._staging.path}/{name}", compression=None)
            except FileNotFoundError:
                if not self._staging.is_local:  # else a sweep has just removed the empty folder
                    raise
        return _OpenFile(name, stream, self._files.format.encoder(stream))

    def _close(self, partition: str) -> None:
        file = self._open.pop(partition)
        size = file.end()
        self._staging.sync(f"{self._staging.path}/{file.name}")
        self._closed.append({"name": file.name, "size": size, "partition": partition})


def _top_folders(inner: str, depth: int) -> str:
    return "".join(f"{name}/" for name in inner.split("/")[:-1][:depth])


def _make_folder(folder: Folder, path: str) -> None:
    if folder.filesystem.type_name in ("s3", "gcs"):
        return  # an object store has no folders
    folder.create(path)


def _sync_folders(folder: Folder, files: Sequence[str]) -> None:
    """Makes the changes to every folder above these files durable."""
    paths = {"/".join(inner.split("/")[:depth]) for inner in files for depth in range(inner.count("/") + 1)}
    for path in paths:
        with suppress(FileNotFoundError):
            folder.sync(f"{folder.path}/{path}")


def _remove_pieces(folder: Folder, last: str) -> None:
    """Those that were merged, and those of failed attempts among them."""
    for name in folder.names():
        if name <= last:
            folder.delete(name)
    _remove_if_empty(folder)


def _remove_if_empty(folder: Folder) -> None:
    if folder.is_local:
        with suppress(OSError):  # it is in use, or gone
            os.rmdir(folder.path)


def _remove(folder: Folder, inner: str) -> None:
    """Removes a file, and the local folders that this leaves empty."""
    folder.delete(inner)
    with suppress(OSError):
        while folder.is_local and (inner := posixpath.dirname(inner)):
            os.rmdir(f"{folder.path}/{inner}")

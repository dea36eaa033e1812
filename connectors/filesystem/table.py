"""The options of a filesystem table, which may be both read and written."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ...plan.core.errors import UserError
from ...plan.core.types import BIGINT, STRING, TIMESTAMP_LTZ
from ..formats.base import file_format, public
from ..options import TableOptions
from ..storage.folder import Folder
from ..storage.listing import Listed, Walk, path_of
from ..storage.locations import as_written
from ..storage.store_faults import is_refusal
from .commit_policy import CommitPolicy
from .partition_values import PartitionValues
from .rolling_policy import RollingPolicy
from .table_logs import READ_ALL, TableLogs

METADATA = {"file.path": STRING, "file.name": STRING, "file.size": BIGINT, "file.modification-time": TIMESTAMP_LTZ}


class FileTable:
    def __init__(self, options: TableOptions) -> None:
        self.options = options
        self.table = table = options.table
        location = options.required("path", "events/")
        self.folder = Folder.at(location)
        self._written = as_written(location).rstrip("/")
        stored = tuple(col for col in table.fields if col.metadata is None and col.name not in table.partitioned_by)
        if not stored:
            cause = f"table {table.name} has no column to keep in its files."
            raise UserError(table.place, cause, "Add one that is neither metadata nor in PARTITIONED BY.")
        self.format = file_format(options, stored)
        self.null_name = options.text("partition.default-name", "__DEFAULT_PARTITION__")
        self.monitor_interval_ms = options.duration_ms("source.monitor-interval")
        if self.monitor_interval_ms == 0:
            raise options.invalid("source.monitor-interval", "above zero")
        try:
            self.pattern = re.compile(options.text("source.path.regex-pattern", "(?s).*"))
        except re.error:
            raise options.invalid("source.path.regex-pattern", "a regular expression") from None
        for column in table.fields:
            if self.format.metadata_key(column):
                self.format.check_metadata(column)
            elif column.metadata is not None and column.metadata not in METADATA:
                cause = f"files have no metadata '{column.metadata}', which {column.name} asks for."
                raise UserError(table.place, cause, f"Use one of: {public([*METADATA, *self.format.metadata])}.")
            if column.name in table.partitioned_by and column.type.members:
                cause = f"{column.name} is {column.type}, which cannot name a folder."
                raise UserError(table.place, cause, "Partition by a column of a plain type.")
        self.partitions = PartitionValues(table, self.null_name)
        self.logs = TableLogs(self.folder, self.monitor_interval_ms is not None, partial(options.error, "path"))
        self._reads_all = options.flag(READ_ALL)
        self.rolling, self.commit = RollingPolicy.of(options, self.folder), CommitPolicy.of(options)
        options.without_meaning(
            "sink.parallelism",
            "compaction.parallelism",
            "sink.shuffle-by-partition.enable",
            "source.report-statistics",
            why="the job shares out its own work",
        )

    def name_of(self, inner: str = "") -> str:
        """A file as messages name it: as the script does, less any keys."""
        root = self._written if self.folder.is_local else repr(self.folder)
        return f"{root}/{inner}" if inner else root

    def list(self) -> list[Listed]:
        """The files that the job reads, by name."""
        folder, keys = self.connect(), tuple(f"{key.lower()}=" for key in self.table.partitioned_by)
        walk = Walk(folder, is_needed=self.partitions.is_needed, shown=keys)
        with self.explained():
            found = walk.files()
        if found is None:
            name = self.name_of()
            fix = "Give a file or a folder. A relative path starts from the folder in which the job is started."
            if any(character in os.path.basename(name) for character in "*?["):
                fix = "Give the folder, and choose among its files with 'source.path.regex-pattern'."
            raise self.options.error("path", f"there is no file or folder {name}.", fix)
        if self._reads_all or (found and not found[0].inner):  # a file that is named outright is meant
            return [file for file in found if file.size and self.is_read(path_of(folder, file.inner))]
        with self.explained():
            return self.logs.committed(found, walk.hidden, self.is_read)

    def is_read(self, path: str) -> bool:
        return bool(self.pattern.fullmatch(path)) and self.partitions.is_needed(path) is not False

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Tells a refusal, which trying again will not mend, from a passing fault of the store."""
        try:
            yield
        except OSError as error:
            if not isinstance(error, PermissionError) and not is_refusal(error):
                raise
            fix = "Check the path, and the permissions or keys that the job has."
            raise self.options.error("path", f"{self.name_of()} cannot be used: {error}", fix) from None

    def connect(self) -> Folder:
        """The folder, once its URI is known to be usable. Arrow's own message would show the keys in it."""
        try:
            self.folder.filesystem  # noqa: B018
        except ValueError:
            fix = "Use a local path or a URI such as s3://bucket/folder, with special characters percent-encoded."
            raise self.options.error(
                "path", f"the path of {self.table.name} is not a known kind of URI.", fix
            ) from None
        return self.folder


def by_number(file: Listed) -> list[str | int]:
    """The order of the files of a log, in which part-9 comes before part-10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split("([0-9]+)", file.inner))]

"""A folder on any filesystem that Arrow knows, with durable and atomic writes."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from .s3 import open_uri


@contextmanager
def writing(place: object) -> Iterator[None]:
    """Puts the place on a failed write. The system names a file only when it cannot be opened."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            raise OSError(error.errno, os.strerror(error.errno), str(place)) from error
        raise


@dataclass(frozen=True)
class Folder:
    """`uri` is an absolute path or a URI, which may hold keys. `inner` is a path below it."""

    uri: str
    inner: str = ""

    @classmethod
    def at(cls, location: str) -> "Folder":
        """A relative path is taken from the current folder, so that other processes find the same place."""
        location = location.removeprefix("file://").removeprefix("file:")
        location = re.sub(r"(?i)^s3[anp]?://", "s3://", location)  # Hadoop's and Presto's names for the same store
        return cls(location if "://" in location else os.path.abspath(os.path.expanduser(location)))

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.uri, f"{self.inner}/{name}")

    def __repr__(self) -> str:
        return self.path if self.is_local else f"{self.uri.partition('://')[0]}://{self.path}"

    @property
    def location(self) -> str:
        """As a 'path' option would name it, keys included."""
        base, mark, query = self.uri.partition("?") if not self.is_local else (self.uri, "", "")
        return f"{base.rstrip('/')}{self.inner}{mark}{query}"

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @cached_property
    def _root(self) -> tuple[fs.FileSystem, str]:
        return (fs.LocalFileSystem(), self.uri) if self.is_local else open_uri(self.uri)

    @property
    def filesystem(self) -> fs.FileSystem:
        return self._root[0]

    @property
    def path(self) -> str:
        return self._root[1].rstrip("/") + self.inner

    def names(self) -> list[str]:
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(info.base_name for info in found)

    def read(self, name: str) -> pa.Buffer:
        with self.filesystem.open_input_file(f"{self.path}/{name}") as file:
            return file.read_buffer()

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        """The file appears whole or not at all, and survives a power cut."""
        target = f"{self.path}/{name}"
        if self.filesystem.type_name in ("s3", "gcs"):  # an upload is atomic
            with self.filesystem.open_output_stream(target, compression=None) as stream:
                stream.write(data)
            return
        draft = f"{target}.{uuid.uuid4().hex[:8]}.draft"
        with writing(self / name):
            self.create(self.path)
            try:
                with self.filesystem.open_output_stream(draft, compression=None) as stream:
                    stream.write(data)
                self.sync(draft)
                self.filesystem.move(draft, target)
            except OSError:
                with suppress(OSError):  # it would take up room on a disk that may be full
                    self.filesystem.delete_file(draft)
                raise
            self.sync(self.path)

    def create(self, path: str) -> None:
        """Makes a folder and those above it, so that they too survive a power cut."""
        missing = [each for each in (Path(path), *Path(path).parents) if not each.exists()] if self.is_local else []
        self.filesystem.create_dir(path)
        for each in missing:
            self.sync(each.parent)

    def make_private(self) -> None:
        """Makes a local folder that only this user can enter. One that exists keeps its permissions."""
        if self.is_local:
            os.makedirs(self.path, 0o700, exist_ok=True)

    def sync(self, path: str | Path) -> None:
        """Flushes a local file, or a local folder's list of names, to the disk."""
        if self.is_local:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                with writing(path):
                    os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.path}/{name}")

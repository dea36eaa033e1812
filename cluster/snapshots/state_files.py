"""The files of a snapshot's states, each with a checksum."""

import zlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ...connectors.base import Json
from ...connectors.storage.folder import Folder
from .state_folder import damaged

T = TypeVar("T")

_WAITING_BYTES = 64 << 20


class Writes:
    """Files that are written in order by `aside`. Whoever adds one waits only if many bytes are before it."""

    def __init__(self, aside: Callable[[Callable[[], Any]], Future[Any]]) -> None:
        self._aside = aside
        self._waiting: deque[tuple[Future[None], int]] = deque()
        self._waiting_bytes = 0

    def add(self, folder: Folder, name: str, data: pa.Buffer) -> None:
        while self._waiting_bytes > _WAITING_BYTES:
            self._await_oldest()
        self._waiting.append((self._aside(partial(folder.write, name, data)), len(data)))
        self._waiting_bytes += len(data)

    def then(self, value: T) -> Future[T]:
        """It has the value once all are written, or else the first fault."""

        def finish() -> T:
            while self._waiting:
                self._await_oldest()
            return value

        return self._aside(finish)

    def _await_oldest(self) -> None:
        write, size = self._waiting.popleft()
        write.result()
        self._waiting_bytes -= size


class StateFiles:
    """The names of the files that it writes begin with `prefix`."""

    def __init__(self, folder: Folder, prefix: str = "", writes: Writes | None = None) -> None:
        self.bytes_written = self._written = 0
        self._folder, self._prefix, self._writes = folder, prefix, writes

    def write(self, data: pa.Buffer, ending: str) -> Json:
        name = f"{self._prefix}-{self._written}.{ending}"
        (self._writes.add if self._writes else Folder.write)(self._folder, name, data)
        self.bytes_written, self._written = self.bytes_written + len(data), self._written + 1
        return {"name": name, "bytes": len(data), "crc32": zlib.crc32(data)}

    def read(self, file: Json) -> pa.Buffer:
        if self._writes and file["name"].startswith(self._prefix):
            self._writes.then(None).result()
        return read_checked(self._folder, file)


def read_checked(folder: Folder, file: Json) -> pa.Buffer:
    try:
        data = folder.read(file["name"])
    except FileNotFoundError:
        raise damaged(folder / file["name"], "is missing") from None
    if len(data) != file["bytes"] or zlib.crc32(data) != file["crc32"]:
        raise damaged(folder / file["name"], "does not match its checksum")
    return data

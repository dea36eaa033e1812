"""Ranges of a file's bytes, whether it is stored plainly, compressed, or in another encoding."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pyarrow as pa
from pyarrow import fs

from ...plan.core.errors import UserError
from .store_faults import is_store_fault

_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd", ".lz4": "lz4"}
_STEP_BYTES = 1 << 20


class StoredFile:
    """A file that can be read anywhere at the same cost. Bytes past `size` are not seen."""

    is_streamed = False

    def __init__(self, filesystem: fs.FileSystem, path: str, name: str, size: int) -> None:
        self.name = name
        self._filesystem, self._path, self._size = filesystem, path, size
        self._file: pa.NativeFile | None = None
        self._lines = {0: 1}  # by offset, so that each part of a file is counted once

    @property
    def size(self) -> int:
        return self._size

    def decoded(self, charset: str) -> "StoredFile":
        """The file's content, uncompressed and in UTF-8."""
        codec = _CODECS.get(os.path.splitext(self._path)[1].lower())
        if codec or charset != "utf-8":
            return StreamedFile(self._filesystem, self._path, self.name, codec, charset)
        return self

    def open(self) -> pa.NativeFile:
        if self._file is None:
            self._file = self._filesystem.open_input_file(self._path)
            if self._size <= _STEP_BYTES:  # one request, and no descriptor left open
                with self._file as small:
                    self._file = pa.BufferReader(small.read(self._size))
        return self._file

    def read(self, start: int, end: int) -> bytes:
        length = min(end, self._size) - start
        data: bytes = self.open().read_at(length, start) if length > 0 else b""
        return data

    def line_at(self, offset: int) -> int:
        known = max(at for at in self._lines if at <= offset)
        steps = range(known, offset, _STEP_BYTES)
        breaks = sum(self.read(at, min(at + _STEP_BYTES, offset)).count(b"\n") for at in steps)
        return self._lines.setdefault(offset, self._lines[known] + breaks)


class StreamedFile(StoredFile):
    """A file that can only be decoded from its start. It is read forwards, a little of it in memory at a time.

    A reader that goes back gets a plain copy in a temporary file, so no order of reading takes over two passes.
    """

    is_streamed = True

    def __init__(self, filesystem: fs.FileSystem, path: str, name: str, codec: str | None, charset: str) -> None:
        super().__init__(filesystem, path, name, -1)
        self._codec, self._charset = codec, charset
        self._stream: pa.NativeFile | None = None
        self._held = b""  # the last bytes before `_position`
        self._position = 0
        self._line = 1
        self._copy: IO[bytes] | None = None

    @property
    def size(self) -> int:
        if self._size < 0:
            self._size = sum(len(data) for data in self._pass())
        return self._size

    def open(self) -> pa.NativeFile:
        if self._file is None:
            self._copy = tempfile.TemporaryFile()  # noqa: SIM115
            self._copy.writelines(self._pass())
            self._size = self._copy.tell()
            self._copy.seek(0)
            self._file, self._stream, self._held = pa.PythonFile(self._copy, "r"), None, b""
        return self._file

    def read(self, start: int, end: int) -> bytes:
        if self._file is not None or start < self._position - len(self._held):
            self.open()
            return super().read(start, end)
        while self._position < start and (skipped := self._advance(min(start - self._position, _STEP_BYTES))):
            self._held = skipped
        # The one byte more finds the file's end, and so closes it, with the last read.
        data = self._held + self._advance(end - self._position + 1) if end > self._position else self._held
        self._held = data[-_STEP_BYTES:]
        data = data[max(0, len(data) - (self._position - start)) :]
        self._lines[start] = self._line - data.count(b"\n")
        return data[: end - start]

    def _advance(self, length: int) -> bytes:
        if self._position == self._size:
            return b""
        with self._explained():
            self._stream = self._stream or self._new_stream()
            data: bytes = self._stream.read(length)
        self._position += len(data)
        self._line += data.count(b"\n")
        if len(data) < length:
            self._size, self._stream = self._position, None
        return data

    def _pass(self) -> Iterator[bytes]:
        with self._explained(), self._new_stream() as stream:
            while data := stream.read(_STEP_BYTES):
                yield data

    def _new_stream(self) -> pa.NativeFile:
        stream = self._filesystem.open_input_stream(self._path, compression=self._codec)
        return pa.transcoding_input_stream(stream, self._charset, "utf-8")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise UserError(self.name, f"this file is not {self._charset} text.", "Name its true encoding.") from None
        except OSError as error:
            if is_store_fault(error) or not any(word in str(error).lower() for word in ("compress", "inflate")):
                raise
            cause = f"this file is cut short, damaged, or not {self._codec}: {error}"
            raise UserError(self.name, cause, "Copy it again, or mend the ending of its name.") from None

"""Folders for working files. Each is locked while its process lives, so whatever a crash leaves can be swept."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "shardjoin-scratch-"


def scratch_root() -> Path:
    # /tmp is often held in memory, which would defeat keeping state on disk.
    return Path(os.environ.get("TMPDIR") or "/var/tmp")


def is_scratch(path: str) -> bool:
    """True if it goes when its process ends."""
    return any(part.startswith(_PREFIX) for part in Path(path).parts)


class Scratch:
    def __init__(self, root: Path | None = None) -> None:
        while True:
            self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=root or scratch_root()))
            with suppress(FileNotFoundError):  # another process may sweep it before it is locked
                self._lock = os.open(self.path, os.O_RDONLY)
                fcntl.flock(self._lock, fcntl.LOCK_EX)
                if self.path.exists():
                    return
                os.close(self._lock)

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


class LazyScratch:
    """Makes its folder only once that is asked for."""

    def __init__(self) -> None:
        self._scratch: Scratch | None = None

    def folder(self) -> Path:
        self._scratch = self._scratch or Scratch()
        return self._scratch.path

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()
        self._scratch = None


def sweep(root: Path | None = None) -> None:
    """Removes the folders of processes that have ended."""
    for path in (root or scratch_root()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # in use, gone, or another user's
            lock = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(lock).st_uid == os.getuid():
                    shutil.rmtree(path)
            finally:
                os.close(lock)

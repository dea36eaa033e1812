"""Runs one client's call on the head, in a process of its own. It ends when its input does."""

import io
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from ...plan.core.errors import JobError, ShardjoinError
from .messages import error_line, line


class _Stream(io.BufferedIOBase):
    """Stands in for standard output or standard error."""

    def __init__(self, name: str, send: Callable[[bytes], None]) -> None:
        self.name, self._send = name, send

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self._send(line(**{self.name: bytes(content).decode(errors="replace")}))
        return len(content)


def answer(folder: str) -> None:
    to_client = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # what a library writes there by itself goes to the node's log

    def send(message: bytes) -> None:
        to_client.write(message)
        to_client.flush()

    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_Stream(name, send), "utf-8", "backslashreplace", write_through=True)
        for name in ("stdout", "stderr")
    )
    try:
        function, arguments = pickle.load(sys.stdin.buffer)
        threading.Thread(target=_end_with_input, daemon=True).start()
        _enter(folder)
        send(line(result=function(*arguments)))
    except ShardjoinError as error:
        send(error_line(error))
    except SystemExit as error:
        send(line(exit=error.code))
    except OSError as error:
        send(error_line(JobError("on the head", str(error))))
    except Exception:
        send(error_line(JobError("on the head", traceback.format_exc())))


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        cause = f"the head cannot enter the folder that it was started in: {error.strerror}."
        raise JobError(folder, cause, "Put the folder back, or start the head in another.") from None


def _end_with_input() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    answer(sys.argv[1])

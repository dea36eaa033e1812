"""Waits out a server that cannot be reached, and lets others see the wait and end it."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from ..plan.core.errors import UserError
from .base import OutageError
from .options import TableOptions

_Result = TypeVar("_Result")

STATE_FOLDER = ""  # stands where a table's name does, since no table has this one
_STEP_S, _LONGEST_PAUSE_S, _REMINDER_S = 0.1, 5.0, 60
_NOTE = re.compile(r"Table (.+?) (?:(waits): .*|answers again\.)", re.DOTALL)
_log = logging.getLogger("shardjoin")
_gives_up: ContextVar[Callable[[], bool]] = ContextVar("gives_up", default=lambda: False)
_waits: dict[int, str] = {}  # by thread


class UnreachableError(UserError, OutageError):
    """A server fails its check: more likely a wrong address if the job is new, and an outage if it resumes."""


def unreachable(options: TableOptions, cause: str, fix: str) -> UnreachableError:
    error = UnreachableError(options.error("url", cause).place, cause, fix)
    vars(error)["table"] = options.table.name
    return error


def wait_out(table: str, request: Callable[[], _Result]) -> _Result:
    """Repeats a request for as long as it raises OutageError, with ever longer pauses.

    `table` is its name in the script. An error that another wait has given up on keeps the name from there.
    """
    thread, pause_s, reminder_s = threading.get_ident(), _STEP_S, 0.0
    try:
        while True:
            try:
                result = request()
            except OutageError as error:
                table = vars(error).setdefault("table", table)
                if _gives_up.get()():
                    raise
                cause = error.cause if isinstance(error, UnreachableError) else str(error)
                _waits[thread] = f"{_subject(table)} waits: {cause.rstrip('.')}."
                if time.monotonic() >= reminder_s:
                    _log.warning("%s", _waits[thread])
                    reminder_s = time.monotonic() + _REMINDER_S
                for _ in range(round(pause_s / _STEP_S)):
                    time.sleep(_STEP_S)
                    if _gives_up.get()():
                        raise
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            else:
                if reminder_s:
                    _log.warning("%s answers again.", _subject(table))
                return result
    finally:
        _waits.pop(thread, None)


def _subject(table: str) -> str:
    return "The state folder" if table == STATE_FOLDER else f"Table {table}"


@contextmanager
def giving_up_when(condition: Callable[[], bool]) -> Iterator[None]:
    """Within this, a wait ends with its OutageError once the condition holds."""
    token = _gives_up.set(condition)
    try:
        yield
    finally:
        _gives_up.reset(token)


class Outages:
    """What a job waits for: in the thread that makes this, or in other processes, whose warnings it is shown."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._elsewhere: dict[str, tuple[str, float]] = {}  # by table, with the time when it was heard

    def note(self, warning: str) -> None:
        if found := _NOTE.fullmatch(warning):
            others = {table: heard for table, heard in self._elsewhere.items() if table != found[1]}
            self._elsewhere = others | {found[1]: (warning, time.monotonic())} if found[2] else others

    def forget(self) -> None:
        """The other processes have ended."""
        self._elsewhere = {}

    @property
    def sentences(self) -> tuple[str, ...]:
        """A wait that goes on is told of again, so one that is not has ended unheard."""
        recent = (text for text, heard_s in self._elsewhere.values() if time.monotonic() < heard_s + 3 * _REMINDER_S)
        return tuple(filter(None, (_waits.get(self._thread), *recent)))

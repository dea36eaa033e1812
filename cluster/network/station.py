"""A worker in a process of its own: runs the coordinator's calls in order, and carries the worker's letters."""

import itertools
import logging
import socket
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from ..protocol.job import COORDINATOR, JobGraph, WorkerId
from ..protocol.mail import Letter
from ..snapshots.state_folder import Stamp
from ..supervisor.supervisor import LostError
from ..workers.runtime import WATCH_S, Call, WallClock, make_worker, steps_of
from .endpoint import Directory, Endpoint, Tls
from .messages import Answer, Failed, Logged, Watch

T = TypeVar("T")


class Station(WallClock, logging.Handler):
    """It also sends the coordinator what is logged. A report would not do: a call that waits out an outage has none."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._thread = 0  # the one that serves, once the coordinator has dialled
        self._calls: deque[Call] = deque()
        self._is_watching = False
        self._writer = ThreadPoolExecutor(1)
        self._unanswered: deque[tuple[int, Future[Any]]] = deque()
        self._logged: deque[Logged] = deque()

    def build(self, job: JobGraph, identity: WorkerId, stamp: Stamp) -> None:
        self._identity, self._worker = identity, make_worker(job, identity, stamp, self)

    def serve(self, directory: Directory, listener: socket.socket, tls: Tls | None) -> None:
        """Ends only with a fault. Its connections stay open, so that nobody takes the fault for a lost process."""
        self._endpoint = Endpoint(self._identity, directory, self._take, listener, tls)
        try:
            for number in itertools.count():
                self._await_call()
                self._thread = threading.get_ident()
                self._run(number, self._calls.popleft())
        except Exception:
            with suppress(LostError):
                if self._thread:
                    self._tell(Failed())
            raise

    def post(self, letters: Mapping[WorkerId, Letter]) -> None:
        if self._identity in letters:
            self._worker.mailbox.put(letters[self._identity])
        self._endpoint.send(each for each in letters.items() if each[0] != self._identity)
        self._endpoint.flush()

    def aside(self, work: Callable[[], T]) -> Future[T]:
        return self._writer.submit(work)

    def emit(self, record: logging.LogRecord) -> None:
        self._logged.append(Logged(record.getMessage()))
        if self._thread == threading.get_ident():
            self._tell()
        elif self._thread:
            self._endpoint.wake()

    def _take(self, sender: WorkerId, size: int, message: object) -> None:
        if isinstance(message, Letter):
            self._worker.mailbox.put(message._replace(size=size))
        elif isinstance(message, Call):
            self._calls.append(message)
            self._is_watching = False
        else:
            self._is_watching = True

    def _await_call(self) -> None:
        while not self._calls:
            if self._is_watching and self._worker.has_input():
                self._is_watching = False
                self._tell(Watch())
            else:
                self._wait(WATCH_S if self._is_watching else None)

    def _run(self, number: int, call: Call) -> None:
        steps = steps_of(self._worker, call)
        try:
            while True:
                next(steps)
                self._wait(None)
        except StopIteration as end:
            value = end.value
        if isinstance(value, Future):
            self._unanswered.append((number, value))
            value.add_done_callback(lambda _: self._endpoint.wake())
            self._tell()
        else:
            self._tell(Answer(number, value))

    def _wait(self, timeout_s: float | None) -> None:
        """Whatever `_tell` reads may be just what is awaited, so the caller then looks again."""
        if self._thread and (self._logged or (self._unanswered and self._unanswered[0][1].done())):
            self._tell()
        else:
            self._endpoint.wait(timeout_s)

    def _tell(self, *messages: object) -> None:
        """Sends the coordinator these, after what other threads have left for it."""
        due: list[object] = [self._logged.popleft() for _ in range(len(self._logged))]
        while self._unanswered and self._unanswered[0][1].done() and Failed not in map(type, messages):
            number, future = self._unanswered.popleft()
            due.append(Answer(number, future.result()))
        self._endpoint.send((COORDINATOR, message) for message in (*due, *messages))
        self._endpoint.flush()

"""The coordinator's end: calls workers that are in other processes, and gathers their answers."""

import contextvars
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from ..protocol.job import COORDINATOR, JobGraph, WorkerId
from ..protocol.mail import Letter, Mailbox
from ..protocol.scratch import LazyScratch
from ..protocol.spool import Spool
from ..snapshots.state_folder import Stamp
from ..supervisor.supervisor import LostError
from ..workers.member import round_bytes
from ..workers.runtime import Answers, Calls, WallClock
from .endpoint import Address, Directory, Endpoint, Tls
from .messages import Answer, Failed, Logged, Watch

_CHECK_S = 1.0  # a machine that is cut off closes no connection, so its loss is asked about this often


class Processes(Protocol):
    """Those of one attempt's workers, each of which runs a Station."""

    def start(self, job: JobGraph, stamp: Stamp) -> None: ...

    def addresses(self, timeout_s: float) -> Mapping[WorkerId, Address] | None:
        """None unless all listen by then."""

    def serve(self, directory: Directory) -> None: ...

    def ended(self) -> list[WorkerId]: ...

    def fault_of(self, worker: WorkerId) -> Exception:
        """For one that has ended, or said that it has failed. It is a LostError if the process is gone."""

    def kill(self) -> None: ...


class NetworkRuntime(WallClock):
    """For one attempt. Calls that are made while the processes start wait for them."""

    mailbox: Mailbox

    def __init__(self, processes: Processes, tls: Tls | None = None) -> None:
        self.warnings: list[str] = []
        self._processes, self._tls = processes, tls
        self._endpoint: Endpoint | None = None
        self._early: list[tuple[WorkerId, object]] = []
        self._calls = Counter[WorkerId]()
        self._unanswered: dict[WorkerId, dict[int, Answers]] = defaultdict(dict)
        self._faults: dict[WorkerId, Exception] = {}
        self._routers: list[WorkerId] = []
        self._is_watching = self._has_input = False
        self._checked_s = 0.0
        self._scratch, self._writer = LazyScratch(), ThreadPoolExecutor(1)
        self._aside: list[tuple[Future[object], Answers]] = []

    def start(self, job: JobGraph, stamp: Stamp) -> None:
        self.mailbox = Mailbox(Spool(self._scratch.folder), round_bytes(job))
        self._routers = [worker for worker in job.workers if worker.role == "router"]
        self._processes.start(job, stamp)

    def call(self, calls: Calls) -> Answers:
        answers = Answers(calls)
        for worker in calls:
            self._unanswered[worker][self._calls[worker]] = answers
            self._calls[worker] += 1
            if worker in self._faults:
                answers.fail(self._faults[worker])
        if not answers.awaited.isdisjoint(self._routers):
            self._is_watching = self._has_input = False
        if self._endpoint:
            self._endpoint.send(calls.items())
        else:
            self._early += calls.items()
        return answers

    def call_aside(self, work: Callable[[], object]) -> Answers:
        future = self._writer.submit(contextvars.copy_context().run, work)
        future.add_done_callback(self._wake)
        self._aside.append((future, Answers([COORDINATOR])))
        return self._aside[-1][1]

    def wait(self, any_of: Collection[Answers], timeout_s: float, or_input: bool = False) -> bool:
        until_s = time.monotonic() + timeout_s
        if not (endpoint := self._endpoint or self._connect(timeout_s)):
            return False
        if or_input and not self._is_watching:
            self._is_watching, watch = True, Watch()
            endpoint.send((router, watch) for router in self._routers)
        while True:
            self._look_around()
            if or_input and self._has_input:
                return True
            if any(answers.is_settled for answers in any_of) or (left_s := until_s - time.monotonic()) <= 0:
                return False
            endpoint.wait(min(left_s, _CHECK_S))

    def take_warnings(self) -> list[str]:
        return list(dict.fromkeys(self.warnings.pop(0) for _ in range(len(self.warnings))))

    def close(self) -> None:
        self._processes.kill()
        self._writer.shutdown(cancel_futures=True)
        if self._endpoint:
            self._endpoint.close()
        self._scratch.close()

    def _connect(self, timeout_s: float) -> Endpoint | None:
        if (addresses := self._processes.addresses(timeout_s)) is not None:
            directory = Directory({COORDINATOR: None, **addresses})
            self._processes.serve(directory)
            self._endpoint = Endpoint(COORDINATOR, directory, self._take, tls=self._tls)
            self._endpoint.send(self._early)
            self._early = []
        return self._endpoint

    def _wake(self, _: object) -> None:
        if self._endpoint:
            self._endpoint.wake()

    def _look_around(self) -> None:
        while self._aside and self._aside[0][0].done():
            future, answers = self._aside.pop(0)
            answers.give(COORDINATOR, future.result())
        if time.monotonic() > self._checked_s + _CHECK_S:
            self._checked_s = time.monotonic()
            for worker in self._processes.ended():
                self._fail(worker)

    def _take(self, sender: WorkerId, size: int, message: object) -> None:
        match message:
            case Answer(call, value):
                self._unanswered[sender].pop(call).give(sender, value)
            case Letter():
                self.mailbox.put(message._replace(size=size))
            case Logged(text):
                self.warnings.append(text)
            case Watch():
                self._has_input = self._is_watching
            case Failed():
                self._fail(sender)

    def _fail(self, worker: WorkerId) -> None:
        """The calls before the one that has failed still end, so that the first fault in the input is reported."""
        if worker not in self._faults:
            self._faults[worker] = fault = self._processes.fault_of(worker)
            if isinstance(fault, LostError):
                raise fault
            for answers in self._unanswered[worker].values():
                answers.fail(fault)

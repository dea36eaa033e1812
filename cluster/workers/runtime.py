"""How the coordinator reaches its workers, and the inline way: plain calls in one process."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol, TypeVar

from ...plan.core.wall_clock import wall_clock_ms
from ..protocol.job import COORDINATOR, JobGraph, WorkerId
from ..protocol.mail import Letter, Mailbox
from ..protocol.scratch import LazyScratch
from ..protocol.spool import Spool
from ..snapshots.state_folder import Stamp
from .member import Member, Steps, Surroundings, round_bytes
from .publisher import Publisher
from .router import Router
from .shard import Shard

T = TypeVar("T")

WATCH_S = 0.02  # how often a router with nothing to do looks for input


class Call(NamedTuple):
    method: str
    arguments: tuple[object, ...] = ()


Calls = Mapping[WorkerId, Call]


def to_each(workers: Iterable[WorkerId], method: str, *arguments: object) -> Calls:
    return dict.fromkeys(workers, Call(method, arguments))


class Answers:
    """Those to one call of each of some workers. One that fails settles it, since others may wait for its letters."""

    def __init__(self, workers: Collection[WorkerId] = ()) -> None:
        self.awaited = set(workers)
        self._values: dict[WorkerId, Any] = dict.fromkeys(workers)
        self._fault: BaseException | None = None

    @property
    def is_settled(self) -> bool:
        return not self.awaited or self._fault is not None

    def give(self, worker: WorkerId, value: object) -> None:
        self._values[worker] = value
        self.awaited.remove(worker)

    def fail(self, fault: BaseException) -> None:
        self._fault = self._fault or fault

    def result(self) -> list[Any]:
        """In the order of the calls."""
        if self._fault:
            raise self._fault
        return list(self._values.values())


class Runtime(Protocol):
    """Calls to one worker run in the order in which they were made. Its letters to another arrive in order too."""

    @property
    def mailbox(self) -> Mailbox:
        """The coordinator's. A call's letters are here before its answer."""

    def start(self, job: JobGraph, stamp: Stamp) -> None: ...

    def call(self, calls: Calls) -> Answers: ...

    def call_aside(self, work: Callable[[], object]) -> Answers:
        """Has the coordinator's own work done without holding up rounds. Once `close` has returned, none goes on."""

    def wait(self, any_of: Collection[Answers], timeout_s: float, or_input: bool = False) -> bool:
        """Says whether it has ended because a router has input."""

    def take_warnings(self) -> list[str]:
        """What has been logged in other processes."""

    def now_ms(self) -> int: ...

    def sleep(self, seconds: float) -> None: ...

    def close(self) -> None: ...


def make_worker(job: JobGraph, identity: WorkerId, stamp: Stamp, surroundings: Surroundings) -> Member:
    if identity.role == "publisher":
        return Publisher(job, identity, surroundings)
    return (Router if identity.role == "router" else Shard)(job, identity, stamp, surroundings)


def steps_of(worker: Member, call: Call) -> Steps[Any]:
    """A method that waits for letters is a generator. One whose work goes on aside gives a Future."""
    result = getattr(worker, call.method)(*call.arguments)
    return (yield from result) if isinstance(result, Generator) else result


class WallClock:
    def now_ms(self) -> int:
        return wall_clock_ms()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class InlineRuntime(WallClock):
    """Runs each call at once, as far as the letters for it have come."""

    mailbox: Mailbox

    def __init__(self) -> None:
        self.workers: dict[WorkerId, Member] = {}
        self._scratch = LazyScratch()

    def start(self, job: JobGraph, stamp: Stamp) -> None:
        self.mailbox = Mailbox(Spool(self._scratch.folder), round_bytes(job))
        for identity in job.members:
            self.workers[identity] = self._make_worker(job, identity, stamp)

    def call(self, calls: Calls) -> Answers:
        answers = Answers(calls)
        running = {worker: steps_of(self.workers[worker], call) for worker, call in calls.items()}
        while running:
            for worker, steps in list(running.items()):
                try:
                    next(steps)
                except StopIteration as end:
                    answers.give(worker, end.value.result() if isinstance(end.value, Future) else end.value)
                    del running[worker]
        return answers

    def call_aside(self, work: Callable[[], object]) -> Answers:
        answers = Answers([COORDINATOR])
        answers.give(COORDINATOR, work())
        return answers

    def wait(self, any_of: Collection[Answers], timeout_s: float, or_input: bool = False) -> bool:
        until_s = time.monotonic() + timeout_s
        while not any_of and (left_s := until_s - time.monotonic()) > 0:
            if or_input and self._has_input():
                return True
            self.sleep(min(left_s, WATCH_S) if or_input else left_s)
        return False

    def take_warnings(self) -> list[str]:
        return []

    def close(self) -> None:
        while self.workers:
            self.workers.popitem()[1].close()
        self._scratch.close()

    def post(self, letters: Mapping[WorkerId, Letter]) -> None:
        for receiver, letter in letters.items():
            (self if receiver == COORDINATOR else self.workers[receiver]).mailbox.put(letter)

    def aside(self, work: Callable[[], T]) -> Future[T]:
        done: Future[T] = Future()
        done.set_result(work())
        return done

    def _make_worker(self, job: JobGraph, identity: WorkerId, stamp: Stamp) -> Member:
        return make_worker(job, identity, stamp, self)

    def _has_input(self) -> bool:
        return any(worker.has_input() for worker in self.workers.values())

"""What every process of a job has that the coordinator calls: a mailbox, working files and sinks."""

from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from ...connectors.base import PartitionEnds, Sink
from ...connectors.registry import open_sink
from ..protocol.job import JobGraph, WorkerId
from ..protocol.mail import Letter, Mailbox, Topic
from ..protocol.scratch import LazyScratch
from ..protocol.spool import Spool

T = TypeVar("T")
Steps = Generator[WorkerId, None, T]  # a call that pauses for letters, and names the sender that it waits for

ROUND_BYTES = 64 << 20  # of the rows that a worker holds in memory to send, or to take in


def round_bytes(job: JobGraph) -> int:
    return ROUND_BYTES * job.layout.reads_per_round


class Surroundings(Protocol):
    """What a worker needs of its runtime."""

    def now_ms(self) -> int: ...

    def post(self, letters: Mapping[WorkerId, Letter]) -> None:
        """By their receivers. It returns once they have left."""

    def aside(self, work: Callable[[], T]) -> Future[T]:
        """For work that waits on a disk or a store. It is done in order, while calls go on."""


class Member:
    def __init__(self, job: JobGraph, identity: WorkerId, surroundings: Surroundings) -> None:
        self._job, self._identity, self._surroundings = job, identity, surroundings
        self._scratch = LazyScratch()
        self._spool = Spool(self._scratch.folder)
        self.mailbox = Mailbox(self._spool, round_bytes(job))
        self._sinks: dict[str, Sink] = {}
        self._ends: Mapping[str, PartitionEnds] = {}

    def has_input(self) -> bool:
        """Whether a round would now find something to read."""
        return False

    def close_partitions(self, ends: Mapping[str, PartitionEnds]) -> None:
        """The next snapshot marks these partitions as complete, so they take no row from now on."""
        self._ends = ends

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.close()
        self._scratch.close()

    def _post(self, receivers: Sequence[WorkerId], topic: Topic, content: object) -> None:
        self._surroundings.post(dict.fromkeys(receivers, Letter(self._identity, topic, content)))

    def _receive(self, expected: Sequence[tuple[WorkerId, Topic]]) -> Steps[list[Any]]:
        """In the order given, whenever they came."""
        for sender, topic in expected:
            while not self.mailbox.has(sender, topic):
                yield sender
        return [content for sender, topic in expected for content in self.mailbox.take(sender, topic)]

    def _sink(self, name: str) -> Sink:
        if name not in self._sinks:
            self._sinks[name] = open_sink(self._job.sinks[name])
        return self._sinks[name]

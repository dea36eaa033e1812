"""A runtime for the real coordinator in which time, the order of calls and every fault follow a seed."""

from collections import defaultdict, deque
from concurrent.futures import Future
from contextlib import contextmanager
from inspect import GEN_CREATED, getgeneratorstate
from unittest.mock import patch

from pyarrow import fs

from shardjoin.cluster.protocol.job import COORDINATOR
from shardjoin.cluster.workers.runtime import Answers, InlineRuntime, steps_of
from shardjoin.connectors.storage.folder import Folder


class PowerCut(BaseException):
    """The whole process tree dies."""


class Simulation(InlineRuntime):
    """Calls wait in each worker's queue, so that one worker can be rounds ahead of another, as on Ray.

    The coordinator has a queue too, for what it does aside. `fault` is asked at every step, with the step's name, and
    may raise.
    """

    def __init__(self, random, fault=lambda step: None):
        super().__init__()
        self.random, self.fault = random, fault
        self.clock_ms = 1_800_000_000_000
        self.queues = defaultdict(deque)  # of each call's method, steps and answers
        self.ended = deque(maxlen=1)  # the method of the last call that has ended

    def call(self, calls):
        answers = Answers(calls)
        for worker, call in calls.items():
            self.fault(f"issue {call.method}")
            self.queues[worker].append((call.method, self._steps(worker, self.copied(call)), answers))
            if self.random.random() < 0.3:
                self.step(self.random.choice(self.busy_workers()))
        return answers

    def call_aside(self, work):
        def steps():
            yield from ()
            return work()

        self.queues[COORDINATOR].append(("aside", steps(), answers := Answers([COORDINATOR])))
        return answers

    def wait(self, any_of, timeout_s, or_input=False):
        if not any_of:
            self.sleep(timeout_s)
            return False
        self.clock_ms += 10
        answers = self.random.choice(any_of)
        while not answers.is_settled:
            stuck = self.step(self.random.choice(sorted(answers.awaited)))
            assert not stuck
        return False

    def take_warnings(self):
        self.clock_ms += 10  # the supervisor's turn
        return []

    def post(self, letters):
        for receiver, letter in letters.items():
            super().post({receiver: self.copied(letter)})
            self.fault(f"post {letter.topic[0]}")

    def now_ms(self):
        return self.clock_ms

    def sleep(self, seconds):
        self.clock_ms += round(seconds * 1000)

    def close(self):
        self.queues.clear()
        super().close()

    def copied(self, message):
        return message

    def busy_workers(self):
        return [worker for worker, queue in self.queues.items() if queue]

    def step(self, worker):
        """Runs a worker's call on until it needs a letter, and then likewise the worker that owes that.

        Gives the worker that is stuck, if one waits for another that has no call.
        """
        while True:
            method, steps, answers = self.queues[worker][0]
            if getgeneratorstate(steps) == GEN_CREATED:  # a fault here leaves the call for a zombie
                self.fault(f"before {method}")
            try:
                awaited = next(steps)
            except StopIteration as end:
                self.queues[worker].popleft()
                return answers.give(worker, end.value)
            except BaseException:
                self.queues[worker].clear()  # as on Ray, it does nothing more
                raise
            if not self.queues[awaited]:
                return worker
            worker = awaited

    def _steps(self, worker, call):
        value = yield from steps_of(self.workers[worker], call)
        self.fault(f"after {call.method}")
        self.ended.append(call.method)
        return self.copied(value.result() if isinstance(value, Future) else value)


class _FaultyFiles:
    def __init__(self, fault):
        self._fault, self._files = fault, fs.LocalFileSystem()

    def __getattr__(self, name):
        return getattr(self._files, name)

    def move(self, source, target):
        self._fault(f"before move {kind_of(target)}")
        self._files.move(source, target)
        self._fault(f"after move {kind_of(target)}")

    def delete_file(self, path):
        self._files.delete_file(path)
        self._fault(f"after delete {kind_of(path)}")


def kind_of(path):
    if ".published" in path:
        return "marker"
    return next((kind for kind in ("manifest", "chunk", "claim") if f"/{kind}s/" in path), "output")


@contextmanager
def faulty_files(fault):
    """Every local move and delete becomes a step. Nothing is synced, since no real power is cut."""
    with patch.object(Folder, "filesystem", _FaultyFiles(fault)), patch.object(Folder, "sync"):
        yield

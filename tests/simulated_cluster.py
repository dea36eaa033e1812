"""A host whose processes share nothing but pickled messages, and whose workers may outlive their attempt."""

import threading
from contextlib import suppress

import pyarrow as pa
from simulation import PowerCut, Simulation

from shardjoin.cluster.network.frames import LENGTH, decode, encode
from shardjoin.cluster.protocol.job import COORDINATOR
from shardjoin.cluster.supervisor.supervisor import InlineHost
from shardjoin.cluster.workers.runtime import make_worker

_PAUSES_MS = (300, 1_200, 4_200, 4_200)  # the longest lets a partition's clock pass its rows
# A zombie may lie still until its successor comes to such a step, and so has files that are open to harm.
_ZOMBIE_CUES = (None, None, "after snapshot", "during write output", "before move output", "before send")


class SimulatedCluster:
    """Time leaps whenever the job sleeps, so that few rounds are idle. `step` is as Simulation's `fault`."""

    def __init__(self, random, step=lambda step: None):
        self._random, self._step = random, step
        self._attempt = _Attempt(random, step)
        self._host = InlineHost(self._attempt)
        self._zombies = []
        self._leaves_zombie = False
        self.zombie_calls = set()  # the methods that zombies have run

    @property
    def clock_ms(self):
        return self._attempt.clock_ms

    def start(self, start):
        clock_ms, self._attempt = self._attempt.clock_ms, _Attempt(self._random, self._step)
        self._attempt.clock_ms = clock_ms
        self._host = InlineHost(self._attempt)
        self._host.start(_copy(start))

    def call(self, method, *arguments):
        return _copy(self._host.call(method, *arguments))

    def sleep(self, seconds):
        self._attempt.clock_ms += round(seconds * 1000)

    def discard(self):
        self._attempt.survives = self._leaves_zombie
        self._host.discard()
        if self._leaves_zombie:
            self._zombies.append(_Zombie(self._attempt, self.zombie_calls))
        self._leaves_zombie = False

    def leave_zombie(self):
        """The workers of this attempt will go on with their queues once it has been discarded."""
        self._leaves_zombie = True

    def wake_zombies(self, step):
        for zombie in self._zombies:
            zombie.take_turn(step)

    def end_zombies(self, kill):
        while self._zombies:
            self._zombies.pop().end(kill)


def pause_if_zombie():
    """Call at every step. In a zombie it waits for the next turn, and then returns True."""
    if is_zombie := isinstance(thread := threading.current_thread(), _Zombie):
        thread.pause()
    return is_zombie


class _Attempt(Simulation):
    survives = False

    def _make_worker(self, job, identity, stamp):
        own_job, own_stamp = _copy((job, stamp))
        return make_worker(own_job, identity, own_stamp, self)

    def sleep(self, seconds):
        self.clock_ms += self.random.choice(_PAUSES_MS)

    def close(self):
        self.queues.pop(COORDINATOR, None)
        if not self.survives:
            super().close()

    def copied(self, message):
        return _copy(message)


class _Zombie(threading.Thread):
    """The workers of a discarded attempt. A thread lets them stall in the middle of a call; two never run at once."""

    def __init__(self, attempt, calls):
        super().__init__(daemon=True)
        self._attempt, self._random, self._calls = attempt, attempt.random, calls
        self._pace, self._waits_for = self._random.choice((0.02, 0.1, 0.5)), self._random.choice(_ZOMBIE_CUES)
        self._its_turn, self._our_turn = threading.Semaphore(0), threading.Semaphore(0)
        self._steps = 0
        self._is_killed = self._is_over = False
        attempt.fault = lambda step: self.pause()
        self.start()
        self._advance(self._random.choice((2, 2, 5, 10)))

    def run(self):
        self._its_turn.acquire()
        try:
            with suppress(PowerCut):
                while busy := self._attempt.busy_workers():
                    self._run_next(self._random.choice(busy))
            self._attempt.survives = False
            self._attempt.close()
        finally:
            self._is_over = True
            self._our_turn.release()

    def take_turn(self, step):
        if self._waits_for is None:
            if self._random.random() < self._pace:
                self._advance(self._random.choice((1, 1, 3, 12)))
        elif step == self._waits_for:
            self._waits_for = None
            self._advance(self._random.choice((3, 12, 50, -1)))

    def pause(self):
        self._steps -= 1
        if not self._steps:
            self._our_turn.release()
            self._its_turn.acquire()
        if self._is_killed:
            raise PowerCut

    def end(self, kill):
        self._is_killed = kill
        self._advance(-1)
        self.join()

    def _advance(self, steps):
        """With -1, it runs to its end."""
        if not self._is_over:
            self._steps = steps
            self._its_turn.release()
            self._our_turn.acquire()

    def _run_next(self, worker):
        self._attempt.ended.clear()
        with suppress(Exception):  # nobody listens
            if stuck := self._attempt.step(worker):
                self._attempt.queues[stuck].clear()
        self._calls.update(self._attempt.ended)


def _copy(message):
    """As the connections do it."""
    return decode(pa.py_buffer(b"".join(encode(message))[LENGTH.size :]))

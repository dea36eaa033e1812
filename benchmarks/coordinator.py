"""The coordinator's CPU time on ctr.sql, for layouts that no one machine could run.

The coordinator, its connections and its messages are the real ones. Each worker is a thread of one other process, which
reads no rows and answers every call with what a real worker of its role once reported.
"""

import argparse
import contextlib
import multiprocessing
import os
import threading
import time
from collections import deque
from dataclasses import replace

from measure import HERE, logs

from shardjoin.cluster.coordinator.coordinator import Coordinator, Start
from shardjoin.cluster.inputs.backlog import first_position
from shardjoin.cluster.launch.run import Run, RunOptions, layout_for
from shardjoin.cluster.network.endpoint import Endpoint, listen
from shardjoin.cluster.network.messages import Answer
from shardjoin.cluster.network.runtime import NetworkRuntime
from shardjoin.cluster.protocol.job import COORDINATOR
from shardjoin.cluster.supervisor.supervisor import InlineHost, LostError
from shardjoin.cluster.workers.runtime import InlineRuntime
from shardjoin.connectors.base import Split
from shardjoin.connectors.registry import inspect
from shardjoin.plan.script import plan_script

ROUNDS = 10


class Recording(InlineRuntime):
    """Keeps each role's answer in the first round, which has the most rows."""

    def __init__(self):
        super().__init__()
        self.by_role = {}

    def call(self, calls):
        answers = super().call(calls)
        for (worker, call), answer in zip(calls.items(), answers.result(), strict=True):
            if call.method in ("read", "process"):
                self.by_role.setdefault(worker.role, answer)
        return answers


def stand_in(identity, directory, listener, report):
    calls, answered = deque(), 0
    endpoint = Endpoint(identity, directory, lambda sender, size, call: calls.append(call), listener)
    with contextlib.suppress(LostError):
        while True:
            while not calls:
                endpoint.wait(None)
            call = calls.popleft()
            answer = [split.number for _, split in call.arguments[0]] if call.method == "survey" else report
            endpoint.send([(COORDINATOR, Answer(answered, answer))])
            answered += 1


def stand_ins(workers, reports, pipe):
    listeners = {worker: listen("127.0.0.1") for worker in workers}
    pipe.send({worker: listener.getsockname() for worker, listener in listeners.items()})
    directory = pipe.recv()
    for worker, listener in listeners.items():
        threading.Thread(target=stand_in, args=(worker, directory, listener, reports[worker.role])).start()


class StandIns:
    def __init__(self, reports):
        self._reports = reports

    def start(self, job, stamp):
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.Process(target=stand_ins, args=(job.workers, self._reports, theirs))
        self._process.start()

    def addresses(self, timeout_s):
        return self._pipe.recv()

    def serve(self, directory):
        self._pipe.send(directory)

    def ended(self):
        return []

    def kill(self):
        self._process.kill()


def measure(run, reports, layout):
    """CPU seconds for the first pass and for the second, over as many splits as fill ROUNDS rounds."""
    job, size = replace(run.job, layout=layout, state=None), run.job.plan.settings.read_bytes
    count = layout.routers * layout.reads_per_round * ROUNDS
    sources = {}
    for (index, real), share in zip(
        run.decision.manifest.sources.items(), (count - count // 20, count // 20), strict=True
    ):
        splits = [Split(*real["unread"][0][:2], number * size, (number + 1) * size, size) for number in range(share)]
        sources[index] = first_position(splits)
    start = Start(job, "", replace(run.decision.manifest, sources=sources), {}, "", {})
    with contextlib.closing(Coordinator(start, NetworkRuntime(StandIns(reports)))) as coordinator:
        coordinator.begin()
        began_s = time.thread_time()
        issue_round, first_round_s = coordinator._issue_round, []
        coordinator._issue_round = lambda now_ms: (first_round_s.append(time.thread_time()), issue_round(now_ms))
        while (status := coordinator.advance().status).state == "running":
            pass
        ended_s = time.thread_time()
    return count, first_round_s[0] - began_s, (ended_s - first_round_s[0]) / status.rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpus", default="16,80,800", help="of each cluster, whose default layout is measured")
    arguments = parser.parse_args()
    os.chdir(logs(100_000))
    script = (HERE / "ctr.sql").read_text().replace("'filesystem', 'path' = 'out', 'format' = 'json'", "'blackhole'")
    plan = plan_script(script, "ctr.sql", inspect=inspect)
    run, recording = Run(plan, RunOptions("coordinator", 2, "inline")), Recording()
    deque(run.events(InlineHost(recording)), maxlen=0)
    print("| CPUs | Routers, shards, aggregators | Splits in a round | Their first pass, ms | The round, ms |")
    print("|---|---|---|---|---|")
    for cpus in map(int, arguments.cpus.split(",")):
        layout = layout_for(plan, None, cpus, 1 << 50)
        splits, survey_s, round_s = measure(run, recording.by_role, layout)
        sizes = f"{layout.routers}, {layout.shards}, {layout.aggregators}"
        print(f"| {cpus} | {sizes} | {splits // ROUNDS:,} | {survey_s / ROUNDS * 1000:.1f} | {round_s * 1000:.1f} |")


if __name__ == "__main__":
    main()

"""The calls of one round, and what comes back of it."""

from collections.abc import Mapping, Sequence

from ..protocol.job import JobGraph
from ..protocol.messages import SHOWN, Orders, Reading, Report, Reporter, Shown, Task
from ..workers.runtime import Answers, Call, Runtime, to_each


def issue_round(job: JobGraph, runtime: Runtime, orders: Orders, readings: Sequence[Reading]) -> Answers:
    """One call to each worker. The workers post rows and watermarks straight to each other."""
    reads = {router: Call("read", (orders, reading)) for router, reading in zip(job.workers, readings, strict=False)}
    return runtime.call({**reads, **to_each(job.workers[len(readings) :], "process", orders)})


def reports_in(job: JobGraph, answers: Sequence[Mapping[Task, Report]]) -> dict[Reporter, Report]:
    pairs = zip(job.workers, answers, strict=True)
    return {(worker, task): report for worker, reports in pairs for task, report in reports.items()}


def take_shown(runtime: Runtime, reports: Mapping[Reporter, Report]) -> list[Shown]:
    senders = (worker for (worker, _), report in reports.items() if report.shows_rows)
    return [shown for worker in senders for shown in runtime.mailbox.take(worker, SHOWN)]

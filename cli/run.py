"""Runs a job in the foreground: its rows, its progress, its signals and its summary."""

import json
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from types import FrameType

from ..cluster.coordinator.results import Rows
from ..cluster.launch.run import Run, RunOptions
from ..cluster.monitor.job_record import JobRecord
from ..cluster.protocol.status import Status
from ..cluster.supervisor.supervisor import Note
from ..plan.core.errors import JobError, ShardjoinError
from ..plan.stages.plan import Plan
from .flags import FormatName
from .progress import ProgressLine
from .rows import RowPrinter
from .summary import summary
from .terminal import exit_at_broken_pipe, say


def run_script(
    plan: Plan, options: RunOptions, record: JobRecord | None, output_format: FormatName, report: Path | None = None
) -> None:
    began_s = time.monotonic()
    for note in plan.notes:
        say(note)
    status = Status(options.name)
    try:
        run = Run(plan, options, record)
        printer = RowPrinter(plan, output_format)
        line = ProgressLine(options.name, run.job.plan)
        with _stopping_on_signals(run) as signals, closing(run.events()) as events, line:
            for event in events:
                match event:
                    case Note(text):
                        line.say(text)
                    case Rows():
                        line.make_way(for_good=plan.finite)
                        printer.print(event)
                    case Status():
                        status = event
                        line.show(status if run.is_at_work else replace(status, partitions=()))
    except BrokenPipeError:
        exit_at_broken_pipe()
    except (ShardjoinError, OSError) as error:
        status = replace(status, state="failed")
        raise error if isinstance(error, ShardjoinError) else JobError(options.name, str(error)) from None
    finally:
        if report:
            report.write_text(json.dumps(asdict(status), indent=2) + "\n")
    if not run.nothing_to_do:
        say(summary(status, run.job, time.monotonic() - began_s))
    if plan.finite and status.state != "finished":  # a pipeline must not take half a job for the whole
        sys.exit(128 + signals[0] if signals else JobError.exit_code)


@contextmanager
def _stopping_on_signals(run: Run) -> Iterator[list[int]]:
    """The first signal stops the job with a snapshot. A second does not wait for it."""
    received: list[int] = []

    def stop(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 2:
            raise KeyboardInterrupt
        run.stop()

    handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

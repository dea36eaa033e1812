"""The progress bar. Without a terminal it shows nothing, but still says what holds a job up or spoils it."""

import sys
from typing import TYPE_CHECKING, Self

from ..cluster.monitor.diagnosis import SetAsideNotes, stall, stray_partitions
from ..cluster.monitor.watch import Watch
from ..cluster.protocol.status import Status, StrayPartition
from ..plan.core.durations import spell_moment
from ..plan.core.wall_clock import wall_clock_ms
from ..plan.stages.plan import Plan
from .summary import empty_columns
from .terminal import harmless, say

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressLine:
    def __init__(self, name: str, plan: Plan | None = None) -> None:
        self._plan, self._watch = plan, plan and Watch(plan)
        self._bar: Progress | None = None
        self._stall, self._said_empty = "", False
        self._set_aside = SetAsideNotes()
        self._said_strays: set[StrayPartition] = set()
        if sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TextColumn("{task.fields[figures]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
                refresh_per_second=4,
            )
            self._task = self._bar.add_task(harmless(name), total=None, figures="starting")

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.make_way(for_good=True)

    def show(self, status: Status) -> None:
        found = stall(status, wall_clock_ms(), self._plan)
        if found and found.subject != self._stall:
            self.say(found.sentence)
        self._stall = found.subject if found else ""
        self._warn(status)
        if status.share_done is None and status.seconds > 30 and status.empty_columns and not self._said_empty:
            self._said_empty = True  # an unbounded job may not reach its summary for months
            self.say(empty_columns(status))
        if self._bar:
            figures = f"{status.rows_in:,} in, {status.rows_out:,} out, {status.rows_held:,} held"
            if status.watermark_ms is not None:
                figures += f", at {spell_moment(status.watermark_ms)}"
            if status.recent.sets_much_aside():
                figures += ", over 1% set aside"
            if self._watch:
                figures += "".join(f", {each.warning}" for each in self._watch.concerns if each.warning)
            total = None if status.share_done is None else 1
            self._bar.update(self._task, total=total, completed=status.share_done, figures=figures)
            self._bar.start()

    def say(self, text: str) -> None:
        self.make_way()
        say(text)

    def make_way(self, for_good: bool = False) -> None:
        """Clears the bar off the screen until the next status."""
        if self._bar:
            self._bar.stop()
        if for_good:
            self._bar = None

    def _warn(self, status: Status) -> None:
        if note := self._set_aside.note_for(status):
            self.say(note)
        if self._watch and status.partitions:  # a job that is still starting has none
            for text in self._watch.note(status, wall_clock_ms()):
                self.say(text)
        if not self._said_strays.issuperset(status.stray_partitions) and (strays := stray_partitions(status)):
            self._said_strays.update(status.stray_partitions)
            self.say(strays)

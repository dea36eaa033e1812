"""Finds what no single status shows: an input that has fallen silent, and a job that falls behind."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...plan.stages.plan import Plan
from ...plan.stages.scan import Scan
from ..protocol.status import Status
from .diagnosis import CALM_S, Concern, listed, stall
from .trend import Trend
from .wording import source_of, spell_elapsed

_SILENT_MS = 60_000  # for an input that no idle timeout judges
_LOST_S = 5  # so much lag must be gained to count as falling behind
_FEWEST_WAITING = 1_000


@dataclass
class _Flow:
    rows: int
    moved_ms: int

    def note(self, rows: int, now_ms: int) -> None:
        self.moved_ms = now_ms if rows > self.rows else self.moved_ms  # a recovery sets the count back
        self.rows = rows


class Watch:
    """Is given each status of a job that is at work."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._scans = {index: scan for index, scan in plan.scans.items() if not scan.finite}
        self._inputs: dict[int, _Flow] = {}
        self._output: _Flow | None = None
        self._lag, self._backlog = Trend(), Trend()
        self._seen_ms: dict[str, int] = {}  # when each warning that has been told last held
        self.concerns: list[Concern] = []

    def note(self, status: Status, now_ms: int) -> list[str]:
        """Gives what is worth a line in a log: each concern as it begins, and once it has been gone for a while."""
        if status.state != "running" or status.share_done is not None or not status.stages:
            self._lag, self._backlog, self.concerns = Trend(), Trend(), []
            return []
        self._output = self._output or _Flow(status.rows_out, now_ms)
        self._output.note(status.rows_out, now_ms)
        for index in self._scans:
            self._inputs.setdefault(index, _Flow(0, now_ms)).note(status.stages[index].rows_in, now_ms)
        tables = {scan.table.name: index for index, scan in self._scans.items()}  # one may be read twice
        silent = [concern for index in tables.values() for concern in self._silence(index, status, now_ms)]
        self.concerns = [*silent, *self._falling_behind(status, now_ms)]
        return self._news(status.name, now_ms)

    def without_output_ms(self, now_ms: int) -> int:
        return now_ms - self._output.moved_ms if self._output else 0

    def _news(self, name: str, now_ms: int) -> list[str]:
        holding = {each.warning: each for each in self.concerns if each.warning}
        begun = [f"{name}: {text}. {each.caution}" for text, each in holding.items() if text not in self._seen_ms]
        self._seen_ms |= dict.fromkeys(holding, now_ms)
        ended = [text for text, seen_ms in self._seen_ms.items() if now_ms - seen_ms >= CALM_S * 1000]
        for text in ended:
            del self._seen_ms[text]
        return [*begun, *(f"{name}: the warning has ended: {text}." for text in ended)]

    def _silence(self, index: int, status: Status, now_ms: int) -> Iterator[Concern]:
        scan, name = self._scans[index], self._scans[index].table.name
        if index in self._plan.followers or (scan.gives_changes and not scan.time):  # a dimension is mostly quiet
            return
        partitions = {each.partition: each for each in status.partitions if each.table == name}.values()
        idle = [each.partition for each in partitions if each.idle]
        silent_ms = now_ms - self._inputs[index].moved_ms
        if partitions and scan.time:  # until it is idle it holds the watermark, which is a stall
            is_silent = len(idle) == len(partitions)
        else:
            limit_ms = self._plan.settings.idle_timeout_ms or _SILENT_MS
            is_silent = silent_ms >= limit_ms and all(each.caught_up for each in partitions)
        if is_silent:
            yield _silent(scan, silent_ms, bool(partitions))
        elif idle and scan.time:
            count = f"{len(idle):,} of the {len(partitions):,} partitions of table {name}"
            verb = "is" if len(idle) == 1 else "are"
            yield Concern("idle", f"{count} {verb} idle, and no window waits for {listed(idle)}.", table=name)

    def _falling_behind(self, status: Status, now_ms: int) -> Iterator[Concern]:
        """By the watermark or, if the job has none, by the records that wait."""
        if status.watermark_ms is not None:
            self._lag.note((now_ms - status.watermark_ms) / 1000, now_ms // 1000)
            if not (rise := self._lag.rise(_LOST_S)) or stall(status, now_ms):
                return
            loss = f"The watermark has lost {spell_elapsed(rise.amount)} against the clock"
        else:
            self._backlog.note(sum(each.lag or 0 for each in status.partitions), now_ms // 1000)
            rate = (status.rows_in - status.rows_in_before) / max(status.seconds, 1)
            if not (rise := self._backlog.rise(max(_LOST_S * rate, _FEWEST_WAITING))):
                return
            loss = f"The records that wait to be read have grown by {rise.amount:,.0f}"
        if all(each.caught_up for each in status.partitions):
            cause = "The job has read all there is, so the rows reach it ever later. Check what writes its input."
        else:
            cause = "Rows wait to be read, so the job may need more shards or routers."
        caution = f"{loss} in {spell_elapsed(rise.seconds)}. {cause}"
        yield Concern("behind", caution, "falling behind", "Results come ever later.")


def _silent(scan: Scan, silent_ms: int, is_found: bool) -> Concern:
    name, fix = scan.table.name, "Check what writes there." if is_found else "No partition of it has been found."
    caution = f"Table {name} has had no row for {spell_elapsed(silent_ms / 1000)} from {source_of(scan)}. {fix}"
    if not (scan.time or scan.proctime):  # it may well be a table that seldom changes
        return Concern("silent", caution, table=name)
    effect = "The result may be incomplete: the job goes on without the rows of a silent input."
    return Concern("silent", caution, f"table {name} is silent", effect, name)

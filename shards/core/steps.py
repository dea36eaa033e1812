"""Runs a feed's filters and projections, on rows and on watermarks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...plan.core.arrays import Ints, Mask, as_mask
from ...plan.expressions.batch_cache import batch_cache
from ...plan.expressions.tree import Column
from ...plan.stages import windows
from ...plan.stages.columns import FINAL, RETRACT, WINDOW_TIME
from ...plan.stages.edges import (
    AddWindows,
    Apply,
    Between,
    Filter,
    OnlyFinal,
    OnlyLate,
    Project,
    Step,
    Unnest,
    Window,
    WithoutLate,
)
from .batches import columns_by_name
from .changes import flagged
from .failures import Guard, Watch
from .late import LATE, LateOutcomes, tags_of, untagged
from .sizes import BATCH_ROWS, cut, pieces_of, row_bytes
from .unnesting import unnested
from .watermarks import Watermarks

Consumer = Callable[[pa.RecordBatch], None]


class Branches:
    """The feeds that start at one stage, as a tree, so that steps which they share run once."""

    def __init__(self) -> None:
        self._consumers: list[Consumer] = []
        self._branches: list[tuple[Step, Branches]] = []

    def add(self, steps: Sequence[Step], consumer: Consumer) -> None:
        node = self
        for step in steps:
            if not any(step == known for known, _ in node._branches):
                node._branches.append((step, Branches()))
            node = next(branch for known, branch in node._branches if step == known)
        node._consumers.append(consumer)

    def push(self, rows: pa.RecordBatch, outcomes: LateOutcomes, guard: Guard) -> None:
        """No consumer gets an empty batch. A row that is rejected is lost only to the feeds that it fails in."""
        watch = Watch(guard, rows, {})
        self._push(rows, outcomes, watch)
        watch.finish()

    def _push(self, rows: pa.RecordBatch, outcomes: LateOutcomes, watch: Watch) -> None:
        if not len(rows):
            return
        for consumer in self._consumers:
            consumer(rows)
        for step, branch in self._branches:
            if isinstance(step, Apply):  # what a user's function gives cannot be traced to what it took
                outcomes.note(rows)
                for result in _called(step, untagged(rows)):
                    branch.push(result, outcomes, watch.guard)
            else:
                for result, later in _apply(step, rows, watch):
                    branch._push(result, outcomes, later)


def _apply(step: Step, rows: pa.RecordBatch, watch: Watch) -> Iterator[tuple[pa.RecordBatch, Watch]]:
    match step:
        case OnlyFinal(condition) if RETRACT in rows.schema.names:
            yield _filtered(rows.drop_columns([RETRACT]), watch.evaluate(condition, rows, []), watch)
        case Filter(condition):
            yield _filtered(rows, watch.evaluate(condition, rows, []), watch)
        case Project():
            rows, failed = project(step, rows, watch)
            yield (rows, watch) if failed is None else _filtered(rows, pa.array(~failed), watch)
        case AddWindows(window):
            yield from _add_windows(window, *_filtered(rows, rows.column(window.time).is_valid(), watch))
        case Unnest():
            yield from unnested(step, rows, watch)
        case OnlyLate():
            yield from (_filtered(untagged(rows), tags.is_valid(), watch) for tags in tags_of(rows).values())
        case WithoutLate():
            yield _filtered(untagged(rows), rows.column(LATE).is_null(), watch) if tags_of(rows) else (rows, watch)
        case Between(column, after_ms, until_ms):
            times = windows.milliseconds(rows.column(column))
            kept = ((after_ms < times) & (times <= until_ms)) | as_mask(rows.column(column).is_null())
            yield _filtered(rows, pa.array(kept), watch)


def _filtered(rows: pa.RecordBatch, kept: pa.Array, watch: Watch) -> tuple[pa.RecordBatch, Watch]:
    return rows.filter(kept), watch.after_filter(kept)


def _called(step: Apply, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Calls the function on the rows that are marked alike, withdrawals first, and marks what it gives."""
    mark = next((name for name in (RETRACT, FINAL) if name in rows.schema.names), None)
    if mark is None:
        yield step.function(rows)
        return
    for value in (True, False):
        if len(part := rows.filter(as_mask(rows.column(mark)) == value)):
            yield from (flagged(result, mark, value) for result in _called(step, part.drop_columns([mark])))


def project(step: Project, rows: pa.RecordBatch, watch: Watch) -> tuple[pa.RecordBatch, Mask | None]:
    """Also says which rows are rejected, if any. They have NULL where they failed."""
    failed: list[Ints] = []
    passed = {name: rows.column(name) for name in (LATE, RETRACT) if name in rows.schema.names}
    with batch_cache():
        result = pa.record_batch({name: watch.evaluate(value, rows, failed) for name, value in step.columns} | passed)
    return result, np.bincount(np.concatenate(failed), minlength=len(rows)) > 0 if failed else None


def watermarks_after(steps: Sequence[Step], watermarks: Watermarks) -> Watermarks:
    times = watermarks.times
    for step in steps:
        match step:
            case Project(columns):
                bare = ((name, value.name) for name, value in columns if isinstance(value, Column))
                times = {name: times[source] for name, source in bare if source in times}
            case AddWindows(window) if window.time in times:
                times = {**times, WINDOW_TIME: times[window.time]}
            case OnlyLate() | Apply():
                times = {}
    return Watermarks(times, watermarks.ended)


def _add_windows(window: Window, rows: pa.RecordBatch, watch: Watch) -> Iterator[tuple[pa.RecordBatch, Watch]]:
    times = windows.wall_clock(window, rows.column(window.time))
    firsts, lasts = windows.first_ends(window, times), windows.last_ends(window, times)
    for part in cut((lasts - firsts) // window.step_ms + 1, BATCH_ROWS):
        owners, ends = windows.ends_between(window, firsts[part], lasts[part])
        for piece in pieces_of(row_bytes(rows[part])[owners]):
            repeated = rows[part].take(owners[piece])
            columns = columns_by_name(repeated) | windows.window_columns(window, ends[piece])
            yield pa.record_batch(columns), watch.after_take(owners[piece] + part.start)

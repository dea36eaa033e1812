"""Holds back the changes of rows that are not final, until they may be shown."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ...plan.stages.edges import Firing
from ...plan.stages.keep import UpdatingKeep
from ...plan.stages.ordered.top import UpdatingTop
from ..core.batches import Batches, concatenate, with_columns
from ..core.changes import marked, net_counts, repeated, row_hashes, withdrawals
from ..core.hashing import group_rows
from ..core.watermarks import END, START, Watermarks
from ..state.block import TimesOf
from ..state.keyed import KeyedState
from .base import Operator, OperatorContext

_COUNT = "$count"  # how many of a row the waiting changes add, or withdraw if it is negative


class _Lane:
    """Changes that go out together, at most every `delay_ms`. Those that cancel meanwhile never do."""

    def __init__(self, context: OperatorContext, delay_ms: int | None, state: KeyedState) -> None:
        self._context, self._delay_ms, self.state = context, delay_ms, state
        self._columns = state.schema.names[:-1]
        self._next_ms = START

    @property
    def is_due(self) -> bool:
        return self._delay_ms is not None and self._context.now_ms >= self._next_ms

    def pause(self, for_ms: int) -> None:
        self._next_ms = max(self._next_ms, self._context.now_ms + for_ms)

    def hold(self, changes: pa.RecordBatch) -> None:
        rows, gains = net_counts(changes, self._columns)
        held = self.state.get(rows, self._columns)
        counts = held.column_for(_COUNT, len(rows)) + gains
        self.state.put(with_columns(rows, {_COUNT: counts}).filter(counts != 0), held.addresses)

    def pass_on(self, changes: Batches, watermark_ms: int) -> Iterator[pa.RecordBatch]:
        """Whatever the delay, the changes of rows that the watermark has passed go out."""
        if not self.is_due:
            for rows in changes:
                self.hold(rows)
            yield from self._release(watermark_ms)
        elif changes or self.state.rows_held:
            self._next_ms = self._context.now_ms + (self._delay_ms or 0)
            yield from self._release(END)
            yield from changes

    def take_withdrawals(self, keys: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        held = self.state.range(keys)
        held = held.take(held.rows.column(_COUNT).to_numpy() < 0)
        self.state.put(held.rows[:0], held.addresses)
        return self._changes(held.rows)

    def _release(self, watermark_ms: int) -> Iterator[pa.RecordBatch]:
        """Withdrawals go first, since one that followed its key's new row would delete that from a table."""
        added = []
        for rows in self.state.pop_due(watermark_ms):
            is_withdrawn = rows.column(_COUNT).to_numpy() < 0
            yield from self._changes(rows.filter(is_withdrawn))
            added.append(rows.filter(~is_withdrawn))
        for rows in added:
            yield from self._changes(rows)

    def _changes(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        counts = rows.column(_COUNT).to_numpy()
        return repeated(marked(rows.select(self._columns), counts < 0), np.abs(counts)) if len(rows) else iter(())


class Throttle:
    """`due` gives the last watermark at which a row is open. Without it, every row is open until the input ends.

    If a row `replaces` one of its key that is due at another time, the withdrawal of that one goes out with it.
    """

    def __init__(
        self,
        context: OperatorContext,
        firing: Firing,
        schema: pa.Schema,
        keys: Sequence[str],
        due: TimesOf | None = None,
        replaces: bool = False,
    ) -> None:
        def lane(delay_ms: int | None) -> _Lane:
            counted = schema.append(pa.field(_COUNT, pa.int64()))
            return _Lane(context, delay_ms, KeyedState(context.disk, counted, keys, order=row_hashes(schema), due=due))

        self._open, self._late = lane(firing.early_ms), lane(firing.late_ms)
        has_delay = firing.early_ms != 0 or firing.late_ms != 0
        self._due = due if firing.lateness_ms and has_delay else None
        self._replaced_keys = keys if replaces and has_delay else None
        self._closed_ms = START
        self.states = {"open changes": self._open.state, "late changes": self._late.state}

    @property
    def shows_open_rows(self) -> bool:
        return self._open.is_due

    def pause(self, for_ms: int) -> None:
        """Meanwhile, whatever the delay, only the changes that the watermark has passed go out."""
        if for_ms > 0:
            self._open.pause(for_ms)
            self._late.pause(for_ms)

    def hold(self, changes: Batches) -> None:
        for lane, ours in self._by_lane(changes):
            for rows in ours:
                lane.hold(rows)

    def pass_on(self, changes: Batches, closed_ms: int, final_ms: int) -> Iterator[pa.RecordBatch]:
        """Takes a round's changes, and gives those that may be shown now that the watermarks stand here."""
        if self._replaced_keys is not None:
            self.hold(changes)
            changes = []
        for (lane, ours), watermark_ms in zip(self._by_lane(changes), (final_ms, closed_ms), strict=True):
            for rows in lane.pass_on(ours, watermark_ms):
                if self._replaced_keys is not None and not withdrawals(rows).any():
                    keys = rows.take(group_rows(rows, self._replaced_keys)[0])
                    yield from (each for held in (self._late, self._open) for each in held.take_withdrawals(keys))
                yield rows
        self._closed_ms = closed_ms

    def _by_lane(self, changes: Batches) -> tuple[tuple[_Lane, Batches], ...]:
        changes, late = list(filter(len, changes)), []
        if changes and self._due and (is_late := self._due(rows := concatenate(changes)) < self._closed_ms).any():
            changes, late = list(filter(len, [rows.filter(~is_late)])), [rows.filter(is_late)]
        return (self._late, late), (self._open, changes)


class UpdatingOperator(Operator):
    """Applies each round's rows to the states in `rows`, and passes the changes on as the stage's delay allows."""

    def __init__(
        self,
        stage: UpdatingKeep | UpdatingTop,
        context: OperatorContext,
        rows: Mapping[str, KeyedState],
        apply: Callable[[pa.RecordBatch], pa.RecordBatch],
    ) -> None:
        self._rows, self._apply = rows, apply
        self._throttle = Throttle(context, Firing(stage.delay_ms), stage.schema, stage.keys)
        states = {**rows, **self._throttle.states}
        super().__init__(1, states, dict.fromkeys(states, 0))

    def _take(self, inputs: Sequence[Batches], coming: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]:
        for state in self._rows.values():
            state.expire()
        changed, end_ms = [], coming[0].of(None)
        if inputs[0]:
            self.outcomes.note(rows := concatenate(inputs[0]))
            changed.append(self._apply(rows))
        return self._throttle.pass_on(changed, end_ms, end_ms)

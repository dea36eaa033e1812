"""Keep-first and keep-last: one winner for each key."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ...plan.core.arrays import Ints, Mask
from ...plan.stages.edges import Order
from ...plan.stages.keep import FinalKeep, Keep, UpdatingKeep
from ...plan.stages.windows import milliseconds
from ..core.batches import Batches, concatenate, with_columns
from ..core.changes import changes, finals, net_counts
from ..core.hashing import group_rows, have_nulls
from ..core.late import LateOutcomes
from ..core.ordering import ranked, sort_keys
from ..core.watermarks import END, START, Watermarks
from ..state.keyed import Entries, KeyedState, Ttl
from .base import Combiner, Operator, OperatorContext, SavedStage
from .throttle import UpdatingOperator

COUNT = "$count"  # how many equal rows an entry stands for

CANDIDATE_BYTES = 32 << 20  # an ordinary round has fewer, and is not worth reducing


class FinalKeepOperator(Operator):
    """Holds each key's best row until no other can beat it.

    If the time is part of the key, a key is then done with. If it only orders the rows, the key is
    remembered, so that later rows lose: for ever, or for the TTL after its winner. Finite input
    need not remember, because it can wait for its end.
    """

    def __init__(self, stage: FinalKeep, context: OperatorContext) -> None:
        self._stage, schema = stage, stage.schema
        self._time = stage.time if stage.time in stage.keys or not context.finite else None
        self._best = KeyedState(context.disk, schema, stage.keys, due=self._final_after)
        states = {"rows": self._best}
        self._done: KeyedState | None = None
        if self._time and self._time not in stage.keys:
            remembered = pa.schema([schema.field(name) for name in (*stage.keys, self._time)])
            states["done"] = self._done = KeyedState(context.disk, remembered, stage.keys, due=self._remembered_until)
        super().__init__(1, states, dict.fromkeys(states, 0))

    @classmethod
    def combiner(cls, stage: Keep) -> Combiner:
        return _Candidates(stage)

    def watermarks_out(self) -> Watermarks:
        incoming = self.watermarks[0]
        times = {
            column: time_ms if column == self._time else min(time_ms, self._best.lowest_time(column))
            for column, time_ms in incoming.times.items()
        }
        return Watermarks(times, incoming.ended)

    def restore(self, saved: SavedStage) -> None:
        """Format 1 held several candidates for a key, and some for keys that were done."""
        if self._done:
            self._restore_state(saved, "done")
        for rows, _ in saved.rows("rows", self._best.schema, self._stage.keys, 0):
            self._offer(rows)

    def _take(self, inputs: Sequence[Batches], coming: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]:
        if inputs[0]:
            self._offer(concatenate(inputs[0]))
        return iter(())

    def _advance(self, watermarks: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]:
        watermark_ms = watermarks[0].of(self._time)
        for rows in self._best.pop_due(watermark_ms):
            if self._done:
                self._done.put(rows)
            yield rows
        if self._done:
            self._done.expire(watermark_ms)

    def _offer(self, rows: pa.RecordBatch) -> None:
        rows, beaten = _contest(self._stage, self._best, self._of_open_keys(rows))
        self.outcomes.note(rows)
        self._best.put(rows, beaten.addresses)

    def _of_open_keys(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        is_open = np.ones(len(rows), bool)
        if self._done:
            is_open[self._done.get_one(rows).probes] = False
        else:  # a late row's key may have had its winner, and must not get a second
            is_open = self._final_after(rows) >= self.watermarks[0].of(self._time)
        return rows if is_open.all() else rows.filter(is_open)

    def _final_after(self, rows: pa.RecordBatch) -> Ints:
        if self._time is None:
            return np.full(len(rows), END - 1)
        # No watermark ends a key whose time is NULL, while a NULL that sorts first cannot be beaten.
        at_once = self._time not in self._stage.keys and self._stage.order[0].nulls_first
        times = milliseconds(rows.column(self._time))
        return np.where(have_nulls(rows, [self._time]), START if at_once else END - 1, times)

    def _remembered_until(self, rows: pa.RecordBatch) -> Ints:
        if not (ttl_ms := self._stage.ttl_ms) or self._time is None:
            return np.full(len(rows), END - 1)
        return np.where(have_nulls(rows, [self._time]), END - 1, milliseconds(rows.column(self._time)) + ttl_ms)


class Contenders:
    """The rows that may yet be their key's winner: the best of those that stay, and all that may be withdrawn."""

    def __init__(self, stage: Keep, best: KeyedState, context: OperatorContext, ttl: Ttl | None = None) -> None:
        self._stage, self._columns, self._best, order = stage, stage.schema.names, best, stage.total_order
        counted = stage.schema.append(pa.field(COUNT, pa.int64()))
        self.standing = KeyedState(
            context.disk, counted, stage.keys, order=lambda rows: sort_keys(rows, order), ttl=ttl
        )

    def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Gives the changes to the winners."""
        if not self._stage.input.changes.updates:
            rows, beaten = _contest(self._stage, self._best, rows)
            self._best.put(rows, beaten.addresses)
            return changes(beaten.rows.select(self._columns), rows.select(self._columns))
        keys, stays = rows.take(group_rows(rows, self._stage.keys)[0]), finals(rows)
        before = self.winners_of(keys, self._best.get_one(keys).rows)
        if stays.any():
            better, beaten = _contest(self._stage, self._best, rows.filter(stays))
            self._best.put(better, beaten.addresses)
        if not stays.all():
            rows, gains = net_counts(rows.filter(~stays), self._columns)
            held = self.standing.get(rows, self._columns)
            counts = held.column_for(COUNT, len(rows)) + gains
            self.standing.put(with_columns(rows, {COUNT: counts}).filter(counts > 0), held.addresses)
        return changes(before, self.winners_of(keys, self._best.get_one(keys).rows))

    def winners_of(self, keys: pa.RecordBatch, best: pa.RecordBatch) -> pa.RecordBatch:
        rivals = [each.select(self._columns) for each in (best, self.standing.earliest(keys).rows)]
        rows = pa.concat_batches(rivals)
        return rows.take(winners(self._stage, rows)) if all(map(len, rivals)) else rows


class UpdatingKeepOperator(UpdatingOperator):
    def __init__(self, stage: UpdatingKeep, context: OperatorContext) -> None:
        ttl = context.ttl(stage.ttl_ms)
        best = KeyedState(context.disk, stage.schema, stage.keys, ttl=ttl)
        contenders = Contenders(stage, best, context, ttl)
        rows = {"rows": contenders.standing, "final": best} if stage.input.changes.updates else {"rows": best}
        super().__init__(stage, context, rows, contenders.apply)

    @classmethod
    def combiner(cls, stage: Keep) -> Combiner:
        return _Candidates(stage)


class _Candidates:
    """A sender passes on only the rows that it has not seen beaten, so the pairs of a join never pile up."""

    def __init__(self, stage: Keep) -> None:
        self.buffered_bytes = self._compared_bytes = 0
        self._stage = stage
        self._batches: list[pa.RecordBatch] = []

    def add(self, rows: pa.RecordBatch, counters: Counter[str], outcomes: LateOutcomes) -> None:
        self._batches.append(rows)
        self.buffered_bytes += rows.nbytes
        if self._batches[1:] and self.buffered_bytes > 2 * self._compared_bytes + CANDIDATE_BYTES:
            rows = concatenate(self._batches)
            self._batches = [rows.take(winners(self._stage, rows))]
            self.buffered_bytes = self._compared_bytes = self._batches[0].nbytes

    def drain(self) -> Batches:
        batches, self._batches, self.buffered_bytes, self._compared_bytes = self._batches, [], 0, 0
        return batches


def _contest(stage: Keep, best: KeyedState, rows: pa.RecordBatch) -> tuple[pa.RecordBatch, Entries]:
    """The rows that are better than all that their keys have had, and the entries that they beat."""
    rows = rows.take(winners(stage, rows))
    held, names = best.get_one(rows), stage.schema.names
    if not (count := len(held.probes)):
        return rows, held
    has_won = np.zeros(2 * count, bool)
    has_won[winners(stage, pa.concat_batches([held.rows.select(names), rows.select(names).take(held.probes)]))] = True
    stays = np.ones(len(rows), bool)
    stays[held.probes] = has_won[count:]
    return rows.filter(stays), held.take(has_won[count:])


def winners(stage: Keep, rows: pa.RecordBatch) -> Ints:
    """The row number of each key's winner, in order."""
    firsts, groups = group_rows(rows, stage.keys)
    if len(firsts) == len(rows):
        return firsts
    order = stage.total_order
    rivals = np.flatnonzero(_may_win(rows.column(order[0].column), order[0], groups))
    is_tied = np.bincount(groups[rivals])[groups[rivals]] > 1
    tied = rivals[is_tied]
    contest = with_columns(rows.select(list({each.column for each in order})).take(tied), {"$group": groups[tied]})
    tied = tied[ranked(contest, [Order("$group"), *order])]
    return np.sort(np.concatenate([rivals[~is_tied], tied[np.diff(groups[tied], prepend=-1) != 0]]))


def _may_win(values: pa.Array, order: Order, groups: Ints) -> Mask:
    """Most rivals lose by their time alone, which spares sorting them."""
    if not pa.types.is_timestamp(values.type) or values.null_count or not len(values):
        return np.ones(len(values), bool)
    times = -milliseconds(values) if order.descending else milliseconds(values)
    lowest = np.full(groups.max() + 1, np.iinfo(np.int64).max)
    np.minimum.at(lowest, groups, times)
    return np.equal(times, lowest[groups])

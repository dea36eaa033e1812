"""Top-N that gives the top so far, and then its changes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ....plan.stages.columns import FINAL
from ....plan.stages.ordered.top import TOP_RANK, EarlyTop, Top, UpdatingTop
from ...core.batches import Batches, concatenate, no_rows, with_columns
from ...core.changes import changes, finals, made_final, net_counts, with_finality
from ...core.hashing import group_rows
from ...core.watermarks import Watermarks
from ...state.block import TimesOf
from ...state.keyed import Entries, KeyedState, Ttl
from ..base import Combiner, OperatorContext
from ..throttle import Throttle, UpdatingOperator
from .top import FinalTopOperator
from .top_rows import Candidates, order_keys, rank_rows, top_rows

_COUNT = "$count"  # how many equal rows an entry stands for


class _Tops:
    """Each key's top, with TOP_RANK. If no reader needs that, it only says whether a row is from the first rank on.

    Under a TTL a top is written whole, so that it is also forgotten whole and never has a gap.
    """

    def __init__(self, stage: Top, context: OperatorContext, due: TimesOf | None, ttl: Ttl | None) -> None:
        self._stage, self._has_ttl = stage, ttl is not None
        schema = stage.row_schema.append(pa.field(TOP_RANK, pa.int64()))
        self._columns = schema.names
        self.state = KeyedState(context.disk, schema, stage.keys, due=due, ttl=ttl)

    def offer(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Lets in the rows that belong there, and gives the changes."""
        stage, names = self._stage, self._stage.row_schema.names
        rows = top_rows(stage, rows.select(names))
        held = self.state.get(_one_of_each_key(stage, rows))
        count, both = len(held.probes), pa.concat_batches([held.rows.select(names), rows])
        ranks = rank_rows(stage, both)
        has_newcomer = np.bincount(ranks.groups[ranks.numbers[ranks.numbers >= count]], minlength=len(both)) > 0
        tops = ranks.take(both).filter(has_newcomer[ranks.groups[ranks.numbers]])
        return self.replace(held.take(has_newcomer[ranks.groups[:count]]), tops)

    def replace(self, held: Entries, tops: pa.RecordBatch) -> pa.RecordBatch:
        """Puts new tops in the place of the held ones, and gives the changes."""
        first, count = self._stage.ranks.start, len(held.probes)
        if not self._stage.gives_ranks:
            tops = with_columns(tops, {TOP_RANK: np.minimum(tops.column(TOP_RANK).to_numpy(), first)})
        both = changes(held.rows.select(self._columns), tops := tops.select(self._columns))
        groups = group_rows(both, self._columns)[1]
        differs = (np.bincount(groups, np.where(np.arange(len(both)) < count, -1, 1)) != 0)[groups]
        is_written = differs | self._has_ttl
        self.state.put(tops.filter(is_written[count:]), held.addresses[is_written[:count]])
        both = both.filter(differs & (both.column(TOP_RANK).to_numpy() >= first))
        return both if self._stage.gives_ranks else both.drop_columns(TOP_RANK)


class _Contenders:
    """The rows that may yet be in a top: the best of those that stay, and in order all that may be withdrawn."""

    def __init__(self, stage: Top, context: OperatorContext, due: TimesOf | None, ttl: Ttl | None) -> None:
        self._stage, self._columns, order = stage, stage.row_schema.names, stage.total_order
        self._best, self._shown = _Tops(stage, context, due, ttl), _Tops(stage, context, due, ttl)
        counted = stage.row_schema.append(pa.field(_COUNT, pa.int64()))
        self._standing = KeyedState(
            context.disk, counted, stage.keys, order=lambda rows: order_keys(rows, order), due=due, ttl=ttl
        )
        self.states = {"rows": self._best.state, "standing": self._standing, "shown": self._shown.state}

    def apply(self, rows: pa.RecordBatch, with_ranks: Callable[[pa.RecordBatch], pa.RecordBatch]) -> pa.RecordBatch:
        """Gives the changes to the tops."""
        keys = _one_of_each_key(self._stage, rows)
        stays = finals(rows) if self._stage.input.changes.updates else np.ones(len(rows), bool)
        if stays.any():
            self._best.offer(rows.filter(stays))
        if not stays.all():
            rows, gains = net_counts(rows.filter(~stays), self._columns)
            held = self._standing.get(rows, self._columns)
            counts = held.column_for(_COUNT, len(rows)) + gains
            self._standing.put(with_columns(rows, {_COUNT: counts}).filter(counts > 0), held.addresses)
        rivals = [self._best.state.get(keys).rows, *self._first_standing(keys)]
        tops = with_ranks(pa.concat_batches([each.select(self._columns) for each in rivals]))
        return self._shown.replace(self._shown.state.get(keys), tops)

    def _first_standing(self, keys: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Reads one entry more than a key has ranks, and further only while ties keep them all in its top."""
        stage, count = self._stage, min(self._stage.last_rank, self._standing.rows_held) + 1
        while len((found := self._standing.earliest(keys, count=count)).probes):
            found = found.take(rank_rows(stage, found.rows).numbers)
            goes_on = np.bincount(found.probes, minlength=len(keys)) == count
            repeats = found.rows.column(_COUNT).to_numpy() * ~goes_on[found.probes]
            repeats = np.minimum(repeats, stage.last_rank) if stage.function == "ROW_NUMBER" else repeats
            yield found.rows.take(np.repeat(np.arange(len(repeats)), repeats))
            keys, count = keys.filter(goes_on), 4 * count


class UpdatingTopOperator(UpdatingOperator):
    def __init__(self, stage: UpdatingTop, context: OperatorContext) -> None:
        ttl = context.ttl(stage.ttl_ms)
        if stage.input.changes.updates:
            contenders = _Contenders(stage, context, None, ttl)
            apply = partial(contenders.apply, with_ranks=lambda rivals: rank_rows(stage, rivals).take(rivals))
            super().__init__(stage, context, contenders.states, apply)
        else:
            tops = _Tops(stage, context, None, ttl)
            super().__init__(stage, context, {"rows": tops.state}, tops.offer)

    @classmethod
    def combiner(cls, stage: Top) -> Combiner:
        return Candidates(stage)


class EarlyTopOperator(FinalTopOperator):
    """The final rows of its input alone decide the final tops."""

    def __init__(self, stage: EarlyTop, context: OperatorContext) -> None:
        super().__init__(stage, context)
        self._contenders, self._lateness_ms = (
            _Contenders(stage, context, self._final_after, None),
            stage.firing.lateness_ms,
        )
        self._rows, self._standing, self._shown = self._contenders.states.values()
        self._given = pa.schema([field for field in stage.schema if field.name != FINAL])
        self._throttle = Throttle(context, stage.firing, self._given, stage.keys, self._final_after)
        self._changes: list[pa.RecordBatch] = []
        self._add_states(self._contenders.states | self._throttle.states, 0)

    def _take(self, inputs: Sequence[Batches], coming: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]:
        if inputs[0]:
            rows, final_ms = self._of_open_keys(concatenate(inputs[0])), self.watermarks[0].of(self._stage.time)
            if FINAL in rows.schema.names:  # no watermark says when a late row is withdrawn, so it counts once final
                rows = rows.filter(finals(rows) | (self._final_after(rows) >= final_ms))
            self.outcomes.note(rows)
            self._changes = [self._contenders.apply(rows, self._ranked)] if len(rows) else []
        return iter(())

    def _advance(self, watermarks: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]:
        final_ms, changed, self._changes = watermarks[0].of(self._stage.time), self._changes, []
        schema, names, nothing = self._stage.schema, self._given.names, no_rows(self._given)
        for rows in self._throttle.pass_on(changed, final_ms + self._lateness_ms, final_ms):
            yield with_finality(rows, schema, False)
        self._standing.expire(final_ms)
        yield from (made_final(rows.select(names), nothing, schema) for rows in self._shown.pop_due(final_ms))
        yield from (made_final(nothing, rows.select(names), schema) for rows in self._final_rows(watermarks[0]))


def _one_of_each_key(stage: Top, rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.take(group_rows(rows, stage.keys)[0])

"""Where the frame of each row begins and ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .....plan.core.arrays import Ints, Mask, as_integers
from .....plan.core.moments import DAY_MS
from .....plan.stages.edges import Order
from .....plan.stages.ordered.over import Frame, Offset
from .....plan.stages.windows import milliseconds
from ....core.hashing import equal_keys
from ....core.watermarks import END
from ..waiting import SortedRows

Side = Literal["left", "right"]

_PER_MS = {"ms": 1, "us": 1000, "ns": 1_000_000}
_DIGITS = 74


@dataclass(frozen=True)
class Frames:
    """The frames of the rows of `piece`, as ranges of entries. Those are its rows, and what stands for earlier ones.

    Entries go by their `groups`. Each has the number within its key of its last row, and that row's value in the first
    column of `order`. `places` says which entry each row of the piece is.
    """

    piece: SortedRows
    order: Sequence[Order]
    groups: Ints
    numbers: Ints
    values: pa.Array
    places: Ints

    @classmethod
    def within(cls, piece: SortedRows, order: Sequence[Order]) -> Self:
        """Of keys that have no other rows."""
        places, values = np.arange(len(piece.groups)), piece.rows.column(order[0].column if order else 0)
        return cls(piece, order, piece.groups, places, values, places)

    def of(self, frame: Frame) -> tuple[Ints, Ints]:
        """Each row's first entry, and the one after its last."""
        lows = self._edge(frame.unit, frame.start, "left")
        return lows, np.maximum(self._edge(frame.unit, frame.end, "right"), lows)

    @cached_property
    def is_first_peer(self) -> Mask:
        """Peers are equal in their key and all of their order."""
        rows, columns = self.piece.rows, [self.piece.rows.column(each.column) for each in self.order]
        is_peer = equal_keys([each[1:] for each in columns], [each[:-1] for each in columns], len(rows) - 1)
        return np.append(True, ~is_peer | (np.diff(self.piece.groups) != 0))

    def _edge(self, unit: str, offset: Offset, side: Side) -> Ints:
        if offset is None:
            counts = np.bincount(self.groups)
            return (np.cumsum(counts) - counts * (side == "left"))[self.piece.groups]
        if offset == 0 and (unit == "rows" or self.is_first_peer.all()):
            return self.places + (side == "right")
        if offset == 0:
            firsts = np.flatnonzero(self.is_first_peer)
            ends = (
                self.places[firsts] if side == "left" else self.places[np.append(firsts[1:], len(self.places)) - 1] + 1
            )
            return np.repeat(ends, np.diff(firsts, append=len(self.places)))
        if unit == "rows":
            return self._search(self.numbers, self.numbers[self.places] + int(offset), side)
        values, sign = self.values, -1 if self.order[0].descending else 1
        if pa.types.is_timestamp(values.type) and values.type.unit == "ms" and not values.null_count:
            times = sign * milliseconds(values)
            if (int(times.max()) - int(times.min()) + 3) * len(times) < END:
                return self._search(times, times[self.places] + int(offset), side)
        ranks = _ranks(*_with_shifted(values, self.places, sign * offset), self.order[0])
        return self._search(ranks[: len(values)], ranks[len(values) :], side)

    def _search(self, held: Ints, wanted: Ints, side: Side) -> Ints:
        """Within each row's own key."""
        lowest, highest = int(held.min()) - 1, int(held.max()) + 1
        span = highest - lowest + 1
        wanted = self.piece.groups * span + (wanted.clip(lowest, highest) - lowest)
        found: Ints = (self.groups * span + (held - lowest)).searchsorted(wanted, side)
        return found


def _with_shifted(values: pa.Array, places: Ints, offset: int | Decimal) -> tuple[pa.Array, pa.Array]:
    """The values, and those at the places with the offset added, in a type in which nothing overflows."""
    kind, exact = values.type, Context(prec=_DIGITS)
    if pa.types.is_floating(kind):
        values = pc.add(values.cast(pa.float64()), 0.0)  # -0.0 becomes 0.0
        return values, pc.add(values.take(places), float(offset))
    if pa.types.is_temporal(kind):
        values = as_integers(values)
        offset = exact.divide(offset, DAY_MS) if pa.types.is_date(kind) else offset * _PER_MS[kind.unit]
    scale = max(kind.scale if pa.types.is_decimal(kind) else 0, 12)
    narrow, wide = pa.decimal256(_DIGITS, scale), pa.decimal256(_DIGITS + 1, scale)
    shift = pa.scalar(exact.quantize(offset, Decimal(1).scaleb(-scale)), narrow)
    return values.cast(wide), pc.add(values.take(places).cast(narrow), shift)


def _ranks(values: pa.Array, shifted: pa.Array, order: Order) -> Ints:
    """Of both together. So the frame of a row with a NULL is the rows with a NULL."""
    both = pa.concat_arrays([values, shifted])
    ranks = pc.rank(both, tiebreaker="dense").to_numpy().astype(np.int64) * (-1 if order.descending else 1)
    is_null = both.is_null().to_numpy(zero_copy_only=False)
    return np.where(is_null, (len(both) + 1) * (-1 if order.nulls_first else 1), ranks)

"""The aggregates that need all of a group's values."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import Ints, Mask, as_mask, concat, only, to_numpy
from ...core.errors import Place, UserError
from ...core.ranks import owners_of
from ...core.types import SqlType
from .packing import pack
from .variances import VARIANCES, term_functions, terms, variance

LISTS = ("listagg", "array_agg", "json_arrayagg", "json_objectagg", "collect", "percentile")
MAX_VALUES = 1_000_000  # in the result of one group


class Described(Protocol):
    @property
    def function(self) -> str: ...

    @property
    def type(self) -> SqlType: ...

    @property
    def distinct(self) -> bool: ...

    @property
    def constants(self) -> tuple[Hashable, ...]: ...


@dataclass(frozen=True)
class Values:
    """The values of some `groups`, by group and then in order. None is NULL, and each stands for `counts` rows.

    Unless they `are_settled`, a row may still stand beside the one that replaces it.
    """

    groups: int
    owners: Ints
    items: pa.Array
    counts: Ints
    are_settled: bool = True

    @property
    def offsets(self) -> Ints:
        return self.owners.searchsorted(np.arange(self.groups + 1))

    def take(self, chosen: Ints | Mask) -> Self:
        places = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return replace(self, owners=self.owners[places], items=self.items.take(places), counts=self.counts[places])

    def sorted_by(self, keys: pa.Array) -> tuple[Self, Ints, Ints]:
        """Also gives each one's former place, and where each run of equal keys starts. Ties keep their order."""
        keys = pack(keys) if keys.type.num_fields else keys
        directions = [("owner", "ascending"), ("key", "ascending")]
        order = to_numpy(pc.sort_indices(pa.record_batch({"owner": self.owners, "key": keys}), directions))
        keys, is_first = keys.take(order), np.diff(self.owners[order], prepend=-1) != 0
        is_first[1:] |= as_mask(pc.not_equal(keys[1:], keys[:-1]) if len(keys) else pa.array([], pa.bool_()))
        if pa.types.is_floating(keys.type):
            is_nan = as_mask(pc.is_nan(keys))
            is_first[1:] &= ~(is_nan[1:] & is_nan[:-1] & (np.diff(self.owners[order]) == 0))
        return self.take(order), order, np.flatnonzero(is_first)

    def once_each(self) -> Self:
        _, order, firsts = self.sorted_by(self.items)
        return replace(self.take(np.sort(order[firsts])), counts=np.ones(len(firsts), np.int64))

    def as_lists(self, items: pa.Array, null_if_empty: bool = True) -> pa.Array:
        offsets = self.offsets
        nulls = pa.array(np.diff(offsets) == 0) if null_if_empty else None
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=nulls)


def aggregate_lists(call: Described, lists: pa.Array, place: Place | None) -> pa.Array:
    """One result for each list, which has the values of the call's argument in order. It may have NULLs, or be NULL."""
    owners = owners_of(lists)
    values = Values(len(lists), owners, lists.flatten(), np.ones(len(owners), np.int64))
    return aggregate_values(call, values.take(as_mask(values.items.is_valid())), place)


def aggregate_values(call: Described, values: Values, place: Place | None) -> pa.Array:
    result = _FINISHERS[call.function](call, values.once_each() if call.distinct else values, place)
    return result if result.type == call.type.arrow else result.cast(call.type.arrow)


def too_many_values(function: str, limit: str, place: Place | None) -> UserError:
    fix = "Group by more keys or by a shorter window, or leave rows out with WHERE or FILTER."
    return UserError(place, f"{function.upper()} has more than {limit} in one group.", fix)


def more_than_one_row(place: Place | None) -> UserError:
    cause = "a subquery that stands for one value, or SINGLE_VALUE, has more than one row."
    return UserError(place, cause, "Make one value of them with an aggregate, such as MAX.")


def _check_lengths(call: Described, values: Values, counts: Ints | None, place: Place | None) -> None:
    if np.bincount(values.owners, counts).max(initial=0) > MAX_VALUES:
        raise too_many_values(call.function, f"{MAX_VALUES:,} values", place)


def _spelled_out(call: Described, values: Values, place: Place | None) -> Values:
    """Each value as often as it has come."""
    _check_lengths(call, values, values.counts, place)
    if (values.counts == 1).all():
        return values
    places = np.repeat(np.arange(len(values.counts)), values.counts)
    return replace(values.take(places), counts=np.ones(len(places), np.int64))


def _at_one_end(call: Described, values: Values, place: Place | None) -> pa.Array:
    offsets = values.offsets
    places = offsets[1:] - 1 if call.function == "last_value" else offsets[:-1]
    return values.items.take(pa.array(places, mask=np.diff(offsets) == 0))


def _single(call: Described, values: Values, place: Place | None) -> pa.Array:
    if (np.bincount(values.owners, values.counts) > 1).any():
        raise more_than_one_row(place)
    return _at_one_end(call, values, place).flatten()[0]


def _text(call: Described, values: Values, place: Place | None) -> pa.Array:
    values = _spelled_out(call, values, place)
    return pc.binary_join(values.as_lists(values.items), call.constants[0])


def _array(call: Described, values: Values, place: Place | None) -> pa.Array:
    values = _spelled_out(call, values, place)
    return values.as_lists(values.items.flatten()[0])


def _json_array(call: Described, values: Values, place: Place | None) -> pa.Array:
    values = _spelled_out(call, values, place)
    return concat("[", pc.binary_join(values.as_lists(_unbracketed(values.items), False), ","), "]")


def _json_object(call: Described, values: Values, place: Place | None) -> pa.Array:
    if (keys := values.items.flatten()[0]).null_count:
        raise UserError(place, "a key of JSON_OBJECTAGG is NULL.", "Give it a value with COALESCE.")
    values, _, firsts = values.sorted_by(keys)
    is_repeated, values = np.add.reduceat(values.counts, firsts) > 1, values.take(firsts)
    keys, names, texts = values.items.flatten()
    if values.are_settled and is_repeated.any():
        cause = f"JSON_OBJECTAGG has the key {keys[int(is_repeated.argmax())].as_py()[:80]!r} twice in one group."
        raise UserError(place, cause, "Leave one row for each key first, by a GROUP BY in a subquery.")
    _check_lengths(call, values, None, place)
    return concat("{", pc.binary_join(values.as_lists(concat(names, ":", _unbracketed(texts)), False), ","), "}")


def _unbracketed(arrays: pa.Array) -> pa.Array:
    """The JSON of each value comes as an array of that one."""
    return pc.binary_slice(arrays.view(pa.binary()), 1, -1).view(pa.string())


def _multiset(call: Described, values: Values, place: Place | None) -> pa.Array:
    values, _, firsts = values.sorted_by(values.items)
    counts, values = np.add.reduceat(values.counts, firsts), values.take(firsts)
    _check_lengths(call, values, None, place)
    if counts.max(initial=0) > np.iinfo(np.int32).max:
        raise too_many_values(call.function, "2,147,483,647 equal values", place)
    return pa.MapArray.from_arrays(pa.array(values.offsets, pa.int32()), values.items, pa.array(counts, pa.int32()))


def _percentiles(call: Described, values: Values, place: Place | None) -> pa.Array:
    """Interpolates as Flink does, to the last bit."""
    if pa.types.is_struct(values.items.type):
        items, frequencies = values.items.flatten()
        values = replace(values, items=items, counts=values.counts * to_numpy(frequencies))
    shares: Any = np.array(call.constants, np.float64)
    if not len(values.items) or not len(shares):
        return pa.nulls(values.groups, call.type.arrow)
    values = values.sorted_by(values.items)[0]
    if values.counts.sum(dtype=np.float64) >= 2.0**53:
        raise UserError(place, "the frequencies of PERCENTILE add up to more than 2^53.", "Divide them by a constant.")
    numbers, reached = values.items.to_numpy(), np.cumsum(values.counts)
    edges = np.append(0, reached)[values.offsets][:, None]
    before, totals = edges[:-1], np.diff(edges, axis=0)
    ranks = shares * (totals - 1) + 1
    lower, upper = np.floor(ranks), np.ceil(ranks)
    low, high = (numbers[np.minimum(reached.searchsorted(before + each), len(numbers) - 1)] for each in (lower, upper))
    with np.errstate(all="ignore"):
        found = pa.array(np.where(low == high, low, (upper - ranks) * low + (ranks - lower) * high).ravel())
    if call.type.name == "ARRAY":
        found = pa.ListArray.from_arrays(pa.array(np.arange(values.groups + 1) * len(shares), pa.int32()), found)
    return only(pa.array(totals[:, 0] > 0), found)


def _variance(call: Described, values: Values, place: Place | None) -> pa.Array:
    values = values.take(np.repeat(np.arange(len(values.counts)), values.counts))
    columns = {str(number): term for number, term in enumerate(terms(values.items, place))}
    calls = list(zip(columns, term_functions(values.items.type), strict=True))
    totals = pa.table(columns | {"owner": values.owners}).group_by("owner", use_threads=False).aggregate(calls)
    totals = totals.take(pc.index_in(np.arange(values.groups), totals.column("owner").combine_chunks()))
    found = [totals.column(f"{name}_{function}").combine_chunks() for name, function in calls]
    return variance(call.function, found, values.items.type, call.type, place)


_FINISHERS: dict[str, Callable[[Described, Values, Place | None], pa.Array]] = {
    "first_value": _at_one_end,
    "last_value": _at_one_end,
    "single_value": _single,
    "listagg": _text,
    "array_agg": _array,
    "json_arrayagg": _json_array,
    "json_objectagg": _json_object,
    "collect": _multiset,
    "percentile": _percentiles,
    **dict.fromkeys(VARIANCES, _variance),
}

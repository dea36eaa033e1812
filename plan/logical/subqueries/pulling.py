"""Pulls the outer columns out of a correlated subquery, so that it can be computed once for all outer rows.

Conditions move up through projections, filters and inner joins. An equality also passes a grouping or a ranking, as
one more key. Where something else is in the way, the rows are first joined to the domain: the distinct values of the
outer columns. The conditions are then equalities with those.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import count

from ...core.errors import UserError
from ...core.types import BOOLEAN, BYTES
from ...expressions.internal_calls import packed, unpacked
from ...expressions.predicates import filled, is_millisecond_time
from ...expressions.tree import Call, Column, Expression, Literal
from ...stages.columns import position_of, watermark_of
from ...stages.spelling import numbered
from ..ordered.over_windows import Framed
from ..ordered.sessions import Sessioned
from ..outer import OuterColumns, own_columns
from ..relations import (
    Current,
    Filtered,
    Grouped,
    Joined,
    Projected,
    Ranked,
    Relation,
    Unioned,
    Windowed,
    exactly,
    where,
)
from ..table_calls import Unnested
from ..values import is_one_row
from .relations import CombinedByCounts, Deduplicated, GroupedByRow, Joiner, WithMoments, not_distinct, nullable

# The aggregates that are not NULL then. A nested value is packed.
_OF_NO_ROWS = {"count": 0, "json_arrayagg": "[]", "json_objectagg": "{}", "collect": b"\1\0\0\0\0"}


@dataclass(frozen=True)
class Pulled:
    """For an outer row, the rows of `relation` that meet the `conditions`, with `values` as their columns.

    If there is `always` one, as in an aggregate without keys, it is all NULL where the relation has none. That row must
    then meet the conditions in `having`.
    """

    relation: Relation
    values: Mapping[str, Expression]
    conditions: tuple[Expression, ...] = ()
    always: bool = False
    having: tuple[Expression, ...] = ()


class Puller:
    """For one subquery, `root`, of the rows `left`. Join the result to `self.left`, which may have more columns."""

    def __init__(self, left: Relation, root: Relation, depth: int, joiner: Joiner) -> None:
        self.left, self.outer = left, OuterColumns(depth)
        self._root, self._depth, self._joiner = root, depth, joiner
        self._numbers = count()
        self._pulled: dict[Relation, Pulled] = {}

    def pull(self, relation: Relation) -> Pulled:
        if relation not in self._pulled:
            self._pulled[relation] = self._pull(relation)
        return self._pulled[relation]

    def plain(self, pulled: Pulled) -> Pulled:
        """Its relation has each row itself, with every value under its name."""
        return pulled if _is_plain(pulled) else self._with_domain(pulled)[0]

    def _pull(self, relation: Relation) -> Pulled:
        if not self.outer.below(self._root if is_one_row(relation) else relation):
            return Pulled(relation, relation.all_columns())
        match relation:
            case Current():  # the one row of a SELECT without FROM, whose columns only number it
                zeros = {
                    name: Literal(b"" if kind.name == "BYTES" else 0, kind) for name, kind in relation.columns.items()
                }
                return Pulled(relation, zeros, always=True)
            case Filtered():
                return self._filtered(self.pull(relation.sources[0]), relation.conditions)
            case Projected():
                return self._projected(relation, self.pull(relation.sources[0]))
            case Joined():
                return self._joined(relation)
            case Unioned() | CombinedByCounts():
                return self._combined(relation)
            case Grouped():
                return self._grouped(relation)
            case Ranked() | Sessioned() | Deduplicated():
                pulled, keys = self._keyed(self.pull(relation.sources[0]))
                return _over(replace(relation, keys=(*relation.keys, *keys)), pulled, keys)
            case Framed():
                pulled, keys = self._keyed(self.pull(relation.sources[0]))
                calls = tuple((replace(window, keys=(*window.keys, *keys)), call) for window, call in relation.calls)
                return _over(replace(relation, calls=calls), pulled, keys)
            case Unnested():
                return self._unnested(relation)
            case Windowed() | WithMoments():
                pulled = self.plain(self.pull(relation.sources[0]))
                return _over(relation, pulled, own_columns(*pulled.conditions))
        raise self._refusal("under MATCH_RECOGNIZE")

    def _filtered(self, pulled: Pulled, conditions: Sequence[Expression]) -> Pulled:
        conditions = [filled(condition, pulled.values) for condition in conditions]
        if pulled.always:
            return replace(pulled, having=(*pulled.having, *conditions))
        own, lifted = self._split(conditions, pulled.relation)
        return replace(pulled, relation=where(pulled.relation, own), conditions=(*pulled.conditions, *lifted))

    def _projected(self, relation: Projected, pulled: Pulled) -> Pulled:
        values = {name: filled(value, pulled.values) for name, value in relation.expressions.items()}
        if pulled.always:
            return replace(pulled, values=values)
        later = {name: value for name, value in values.items() if self.outer.within(value)}
        read = own_columns(*pulled.conditions, *later.values())
        aliases = {name: self._fresh(name, column) for name, column in read.items()}
        now = {name: value for name, value in values.items() if name not in later}
        rows = exactly(pulled.relation, now | {aliases[name].name: column for name, column in read.items()})
        rows = replace(rows, clock=relation.clock if relation.clock in now else None, early_ms=relation.early_ms)
        values = {name: filled(later[name], aliases) if name in later else rows.column(name) for name in values}
        return Pulled(rows, values, tuple(filled(condition, aliases) for condition in pulled.conditions))

    def _grouped(self, relation: Grouped) -> Pulled:
        pulled, keys = self._keyed(self.pull(relation.sources[0]))
        if () in relation.sets and not relation.window:
            raise self._refusal("under grouping sets with a grand total")
        grouped = replace(relation, keys=(*relation.keys, *keys), sets=tuple((*each, *keys) for each in relation.sets))
        if not (grouped.window or grouped.sets):
            grouped = GroupedByRow(**{each.name: getattr(grouped, each.name) for each in fields(Grouped)})
        pulled = _over(grouped, pulled, keys)
        if relation.keys or relation.window:
            return pulled
        values: dict[str, Expression] = {name: Column(name, kind) for name, kind in nullable(relation.columns).items()}
        for each in relation.measures:
            if (empty := _OF_NO_ROWS.get(each.function)) is not None:
                constant = (
                    unpacked(Literal(empty, BYTES), each.type) if each.type.members else Literal(empty, each.type)
                )
                values[each.name] = Call("COALESCE", (values[each.name], constant), each.type)
        return replace(pulled, values=values, always=True)

    def _unnested(self, relation: Unnested) -> Pulled:
        pulled, step = self.pull(relation.sources[0]), relation.step
        pulled, domain = self._with_domain(pulled) if self.outer.at(relation) else (self.plain(pulled), {})
        step = replace(step, condition=step.condition and filled(step.condition, domain))
        return _over(replace(relation, step=step), pulled, own_columns(*pulled.conditions))

    def _combined(self, relation: Unioned | CombinedByCounts) -> Pulled:
        shared, branches = self._domain_columns(), []
        for source in relation.sources:
            pulled = self._with_domain(self.pull(source))[0]
            columns = {name: pulled.values[name] for name in relation.columns}
            columns |= zip(
                (each.name for each in shared.values()), own_columns(*pulled.conditions).values(), strict=True
            )
            branches.append(exactly(pulled.relation, columns, relation.clock))
        columns_of_all = {**relation.columns, **{column.name: column.type for column in shared.values()}}
        rows = replace(relation, sources=tuple(branches), columns=columns_of_all)
        rows = replace(rows, keys=tuple(columns_of_all)) if isinstance(rows, CombinedByCounts) else rows
        return Pulled(rows, relation.all_columns(), self._equalities(shared))

    def _joined(self, join: Joined) -> Pulled:
        if all(join.outer):
            raise self._refusal("in or under a FULL JOIN")
        sides = [self.plain(self.pull(source)) for source in join.sources]
        main, conditions = int(join.outer[1]), list(join.conditions)
        lifted: list[Expression] = []
        if not (any(join.outer) or join.semi):
            conditions, lifted = self._split(conditions, join)
            lifted += sides[1].conditions
        elif sides[1 - main].conditions or self.outer.at(join):  # they decide which rows are padded
            sides[main], domain = self._with_domain(sides[main])
            conditions = [filled(condition, domain) for condition in (*conditions, *sides[1 - main].conditions)]
        lifted += sides[main].conditions
        columns = {**join.columns, **{name: column.type for name, column in own_columns(*lifted).items()}}
        sources = tuple(side.relation for side in sides)
        joined = replace(join, sources=sources, columns=columns, conditions=tuple(conditions))
        return Pulled(joined, join.all_columns(), tuple(lifted))

    def _split(self, conditions: Sequence[Expression], rows: Relation) -> tuple[list[Expression], list[Expression]]:
        """Those without outer columns, and the others. Windows that end together also have the same window time."""
        lifted = [condition for condition in conditions if self.outer.within(condition)]
        own = [condition for condition in conditions if condition not in lifted]
        for pair in list(map(self._equated, lifted)):
            match pair:
                case Column(ours), Column(theirs) if theirs.startswith(self.outer.prefix):
                    time, their_time = rows.window_time(ours), self.left.window_time(theirs[len(self.outer.prefix) :])
                    if time and their_time and rows.columns[time].name == self.left.columns[their_time].name:
                        lifted.append(Call("=", (rows.column(time), self._outer_column(their_time)), BOOLEAN))
        return own, lifted

    def _equated(self, condition: Expression) -> tuple[Expression, Expression] | None:
        """The inner and the outer operand of an equality."""
        if isinstance(condition, Call) and condition.function in ("=", "IS NOT DISTINCT FROM"):
            for ours, theirs in condition.arguments, condition.arguments[::-1]:
                if not (self.outer.within(ours) or own_columns(theirs)):
                    return ours, theirs
        return None

    def _keyed(self, pulled: Pulled) -> tuple[Pulled, list[str]]:
        """Its conditions read only the columns that it names, and all rows that meet them agree on those."""
        if not _is_plain(pulled) or any(own_columns(each) and not self._equated(each) for each in pulled.conditions):
            pulled = self._with_domain(pulled)[0]
        keys: dict[Expression, Column] = {}
        conditions = []
        for condition in pulled.conditions:
            if isinstance(condition, Call) and own_columns(condition) and (pair := self._equated(condition)):
                key = keys.setdefault(pair[0], self._fresh(next(iter(own_columns(pair[0])), "$key"), pair[0]))
                condition = replace(condition, arguments=(key, pair[1]))
            conditions.append(condition)
        rows = pulled.relation
        rows = exactly(rows, rows.all_columns() | {key.name: value for value, key in keys.items()}, rows.clock)
        return Pulled(rows, pulled.values, tuple(conditions)), [key.name for key in keys.values()]

    def _with_domain(self, pulled: Pulled) -> tuple[Pulled, dict[str, Expression]]:
        """Also gives what now stands for each outer column."""
        keys = self._domain_columns()
        domain = {self.outer.prefix + name: unpacked(key, self.left.columns[name]) for name, key in keys.items()}
        rows: Relation = exactly(self._domain, {key.name: self._domain.column(name) for name, key in keys.items()})
        if not pulled.always or own_columns(*pulled.values.values(), *pulled.having):
            conditions = [filled(condition, domain) for condition in pulled.conditions]
            rows = self._joiner.join(rows, pulled.relation, conditions, pulled.always)
        rows = where(rows, [filled(condition, domain) for condition in pulled.having])
        values = {name: filled(value, domain) for name, value in pulled.values.items()}
        clock = pulled.relation.clock if pulled.relation.clock in values else None
        rows = exactly(rows, values | {key.name: key for key in keys.values()}, clock)
        return Pulled(rows, {name: rows.column(name) for name in values}, self._equalities(keys)), domain

    def _domain_columns(self) -> dict[str, Column]:
        return {name: self._fresh(name, column) for name, column in self._domain.all_columns().items()}

    def _equalities(self, keys: Mapping[str, Column]) -> tuple[Expression, ...]:
        return tuple(not_distinct(key, packed(self._outer_column(name))) for name, key in keys.items())

    @cached_property
    def _domain(self) -> Relation:
        """It takes along a time with a watermark, so that the groups and joins after it can end."""
        left, names = self.left, list(self.outer.below(self._root))
        names += filter(None, map(left.window_time, list(names)))
        times = [name for name, kind in left.columns.items() if is_millisecond_time(kind)]
        window_times = set(map(left.window_time, times))
        # Only the planner's rules know which have a watermark. These are likely to, and a processing time comes last.
        likely = [name for name in times if watermark_of(name) in left.columns or name in window_times]
        times = likely or sorted(times, key=lambda name: position_of(name) in left.columns)
        has_time = any(name in likely or position_of(name) in left.columns for name in names)
        moments = {self._fresh(name, left.column(name)).name: name for name in times if not has_time}
        columns = {**left.columns, **{moment: left.columns[name] for moment, name in moments.items()}}
        self.left = left = WithMoments((left,), columns, left.clock, moments, tuple(names))
        rows = exactly(left, {name: packed(left.column(name)) for name in (*names, *moments)})
        place, ttl_ms = self._joiner.place, self._joiner.ttl_ms
        return GroupedByRow((rows,), rows.columns, None, tuple(rows.columns), None, (), place, ttl_ms)

    def _outer_column(self, name: str) -> Column:
        return Column(self.outer.prefix + name, self.left.columns[name])

    def _fresh(self, name: str, value: Expression) -> Column:
        return Column(numbered(name, self._depth, next(self._numbers)), value.type)

    def _refusal(self, where: str) -> UserError:
        cause = f"this subquery reads a column of the query around it {where}, which is not supported."
        fix = "Put that part in a view or a subquery of its own, and compare with the outer column after it."
        return UserError(self._joiner.place, cause, fix)


def _is_plain(pulled: Pulled) -> bool:
    return not pulled.always and all(getattr(value, "name", None) == name for name, value in pulled.values.items())


def _over(relation: Relation, pulled: Pulled, passed: Iterable[str]) -> Pulled:
    """The relation over another source, with some more columns of that."""
    columns = {**relation.columns, **{name: pulled.relation.columns[name] for name in passed}}
    rows = replace(relation, sources=(pulled.relation,), columns=columns)
    return Pulled(rows, relation.all_columns(), pulled.conditions)

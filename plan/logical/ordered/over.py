"""The calls of one SELECT that have OVER."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from sqlglot import exp

from ...core.errors import Place, UserError
from ...expressions.binder import bind
from ...expressions.functions import Site
from ...expressions.internal_calls import packed
from ...expressions.tree import Column, Expression
from ...sql.syntax import Select, SelectItem
from ...stages.ordered.over import Frame, OverCall
from ..aggregates import AGGREGATES, AggregateCall, read_aggregate
from ..relations import Relation, exactly
from ..scopes import RowScope, function_of, needs_groups
from .over_functions import NUMBERINGS, OVER_FUNCTIONS
from .over_windows import Framed, OverWindow, read_frame, spelled_out
from .ranking import RANK, Ranking, bind_sort_key, order_by, read_ranking


class OverCalls:
    def __init__(self, query: Select) -> None:
        self._query = query
        self._values: dict[Expression, str] = {}  # what the calls need of each row
        self._calls: dict[tuple[OverWindow, OverCall], str] = {}
        self._rankings: dict[Hashable, tuple[Ranking, Column]] = {}
        self._place: Place | None = None

    def bind(self, node: exp.Window, scope: RowScope) -> Expression:
        place = scope.place(node)
        node, around, scope = spelled_out(node, self._query.windows, place), scope, copy(scope)
        scope.bind_over, scope.is_selecting = None, False
        if bind_subquery := around.bind_subquery:  # it is joined to the rows of the scope that it was bound in
            scope.bind_subquery = lambda subquery, _: bind_subquery(subquery, around)
        call, condition = (
            (node.this.this, node.this.expression) if isinstance(node.this, exp.Filter) else (node.this, None)
        )
        _check_call(node, name := function_of(call), place)
        if name in NUMBERINGS and node.args.get("order") and not call.expressions:
            return self._rank(node, scope)

        self._place = self._place or place
        items = node.args["order"].expressions if node.args.get("order") else []
        keys = [self._key(packed(bind(item, scope))) for item in node.args["partition_by"]]
        columns = [self._key(bind_sort_key(item, scope)) for item in items]
        order = tuple(order_by(column.name, item) for column, item in zip(columns, items, strict=True))
        compute = partial(self._compute, OverWindow(tuple(dict.fromkeys(key.name for key in keys)), order))
        if name in OVER_FUNCTIONS:
            arguments = tuple(bind(each, scope) for each in call.expressions)
            return OVER_FUNCTIONS[name](Site(name, arguments, scope.zone, place), compute)
        found = read_aggregate(call, scope, scope.conditions(condition, "FILTER"))
        return found.result(compute(found, read_frame(node, [column.type for column in columns], scope)))

    def qualify(self, items: Sequence[SelectItem], scope: RowScope) -> list[Expression]:
        """It sees the aliases of the SELECT."""
        if self._query.qualify is None:
            return []
        aliased = {item.alias: item.node for item in items if item.alias}
        whole = exp.Paren(this=self._query.qualify.copy())
        for column in list(whole.find_all(exp.Column)):
            if not column.table and column.name in aliased and _may_replace(column, aliased[column.name]):
                column.replace(exp.Paren(this=aliased[column.name].copy()))
        return scope.conditions(whole, "QUALIFY")

    def add_to(self, relation: Relation) -> Relation:
        """Call it once every expression is bound.

        Rankings come last, so that a later filter can bound them. But they must not wait for the watermark of a LEAD.
        """
        if any(call.frame.looks_rows_ahead for _, call in self._calls):
            return self._with_calls(self._with_rankings(relation))
        return self._with_rankings(self._with_calls(relation))

    def _with_calls(self, relation: Relation) -> Relation:
        if not self._place:
            return relation
        values = {name: value for value, name in self._values.items()}
        rows = exactly(relation, relation.all_columns() | values, relation.clock)
        calls = tuple((window, replace(call, name=name)) for (window, call), name in self._calls.items())
        columns = {**rows.columns, **{call.name: call.type for _, call in calls}}
        return Framed((rows,), columns, rows.clock, calls, self._place)

    def _with_rankings(self, relation: Relation) -> Relation:
        for ranking, column in self._rankings.values():
            ranked = ranking.rank(relation)
            relation = exactly(ranked, relation.all_columns() | {column.name: RANK}, ranked.clock)
        return relation

    def _rank(self, node: exp.Window, scope: RowScope) -> Column:
        """The one that is named last, as by QUALIFY, is added last."""
        ranking, column = read_ranking(node, scope), replace(RANK, name=f"$rank{len(self._rankings)}")
        meaning = node.this.name, ranking.keys, ranking.order, tuple(ranking.values.items())
        self._rankings[meaning] = found = self._rankings.pop(meaning, (ranking, column))
        return found[1]

    def _key(self, value: Expression) -> Column:
        return Column(self._name_of(value), value.type)

    def _name_of(self, value: Expression) -> str:
        return self._values.setdefault(
            value, value.name if isinstance(value, Column) else f"$framed{len(self._values)}"
        )

    def _compute(self, window: OverWindow, found: AggregateCall, frame: Frame) -> Column:
        argument = self._name_of(found.argument) if found.argument else None
        call = OverCall("", found.function, argument, found.type, found.distinct, found.constants, frame=frame)
        return Column(self._calls.setdefault((window, call), f"$over{len(self._calls)}"), found.type)


def _check_call(node: exp.Window, name: str, place: Place) -> None:
    if name not in AGGREGATES and name not in OVER_FUNCTIONS:
        fix = f"OVER follows an aggregate, or one of {', '.join(OVER_FUNCTIONS)}. Put other functions around the whole."
        raise UserError(place, f"{name or 'CAST'}(...) OVER is not supported.", fix)
    if name in OVER_FUNCTIONS and (node.args.get("spec") or isinstance(node.this, exp.Filter)):
        raise UserError(place, f"{name} takes neither a frame nor a FILTER.", "Give it only PARTITION BY and ORDER BY.")
    usual = "RESPECT" if name in ("LAG", "LEAD") else "IGNORE" if name in ("FIRST_VALUE", "LAST_VALUE") else None
    if (nulls := node.args.get("first")) and nulls != usual:
        fix = (
            "LAG and LEAD count NULLs, and aggregates pass over them. For the last earlier value that is not NULL, "
            "write LAST_VALUE(x) OVER (... ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)."
        )
        raise UserError(place, f"{name}(...) {nulls} NULLS is not supported.", fix)


def _may_replace(column: exp.Column, aliased: exp.Expr) -> bool:
    """Where an alias could not stand, the name is that of an input column."""
    around: exp.Expr | None = column
    while around is not None and not needs_groups(around):
        if isinstance(around, exp.Window) and aliased.find(exp.Window):
            return False
        around = around.parent
    return around is None

"""Joins the rows of a query to those of a subquery."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...core.errors import UserError
from ...expressions.predicates import conjunction, filled
from ...expressions.tree import Call, Column, Expression, Literal
from ...stages.spelling import unnumbered
from ..outer import OuterColumns, own_columns
from ..relations import Joined, Relation, exactly, unused_name, where
from .pulling import Pulled, Puller
from .relations import TRUE, Joiner, is_found


class SubqueryJoin:
    """Each result has the columns of `left`, and those that are asked for."""

    def __init__(self, left: Relation, subquery: Relation, depth: int, joiner: Joiner) -> None:
        self._left, self._subquery, self.joiner = left, subquery, joiner
        self._puller = Puller(left, subquery, depth, joiner)

    def rows(self) -> tuple[Relation, Relation, dict[str, Expression], list[Expression]]:
        """The two sides of a join, the subquery's columns on the right one, and the conditions."""
        pulled = self._puller.plain(self._puller.pull(self._subquery))
        pulled = self._beside_left(pulled)
        return self._puller.left, pulled.relation, dict(pulled.values), list(pulled.conditions)

    def finished(self, rows: Relation, added: Mapping[str, Expression]) -> Relation:
        return exactly(rows, {**self._left.all_columns(), **added}, self._left.clock)

    def join(self, on: Sequence[Expression], outer: bool) -> Relation:
        """A row for each of the subquery's, with its columns. `on` may read those and the left ones."""
        pulled = self._beside_left(self._puller.pull(self._subquery))
        left, right, values = self._puller.left, pulled.relation, pulled.values
        tests = [*pulled.having, *(filled(condition, values) for condition in on)]
        if pulled.always:
            is_read = own_columns(*values.values(), *tests).keys() & right.columns.keys()
            rows = self.joiner.join(left, right, pulled.conditions, True) if is_read else left
            if not (outer and tests):
                return self.finished(where(rows, tests), values)
            return self.finished(rows, {name: _only_if(conjunction(tests), value) for name, value in values.items()})
        marker = unused_name("$found", {**left.columns, **right.columns})
        right = exactly(right, right.all_columns() | {marker: TRUE})
        rows = self.joiner.join(left, right, [*pulled.conditions, *tests], outer)
        columns: dict[str, Expression] = {}
        for name, value in values.items():
            if isinstance(value, Column) and value.name in right.columns:
                columns[name] = rows.column(value.name)
            else:
                columns[name] = _only_if(is_found(marker), value) if outer else value
        return self.finished(rows, columns)

    def _beside_left(self, pulled: Pulled) -> Pulled:
        """Gives the outer columns their own names, and the others the plainest that the left side leaves them."""
        left, prefix = self._puller.left, self._puller.outer.prefix
        read = own_columns(*pulled.conditions, *pulled.values.values(), *pulled.having)
        taken, names = {**left.columns}, {prefix + name: left.column(name) for name in left.columns}
        for name, column in read.items():
            names[name] = Column(unused_name(unnumbered(name), taken), column.type)
            taken[names[name].name] = column.type
        return Pulled(
            exactly(pulled.relation, {names[name].name: pulled.relation.column(name) for name in read}),
            {name: filled(value, names) for name, value in pulled.values.items()},
            tuple(filled(condition, names) for condition in pulled.conditions),
            pulled.always,
            tuple(filled(condition, names) for condition in pulled.having),
        )


def join_lateral(join: Joined, depth: int) -> Relation:
    """`join` is what it would be if its right side did not read the left one."""
    left, right = join.sources
    if not OuterColumns(depth).below(right):
        return join
    if join.outer[1]:
        cause = "a LATERAL subquery that reads the tables before it cannot follow RIGHT or FULL JOIN."
        raise UserError(join.place, cause, "Write JOIN, or LEFT JOIN to keep the rows for which it is empty.")
    rows = SubqueryJoin(left, right, depth, Joiner(join.place, join.ttls_ms[1])).join(join.conditions, join.outer[0])
    values = {name: Column(name, kind) for name, kind in join.columns.items()}
    return exactly(rows, values, join.clock)


def _only_if(condition: Expression, value: Expression) -> Expression:
    kind = replace(value.type, nullable=True)
    return Call("CASE", (condition, value, Literal(None, kind)), kind)

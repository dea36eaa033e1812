"""The aggregate calls of one query."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from ..core.errors import UserError
from ..core.types import BIGINT, BYTES
from ..expressions.aggregates.sequence import combined, merged
from ..expressions.tree import Column, Expression, Literal, columns_of
from ..stages.base import Measure
from ..stages.columns import FIRST_SEQUENCE
from .aggregates import AGGREGATES, ORDERED, read_aggregate
from .outer import own_columns
from .relations import Joined, Relation, Unioned
from .scopes import RowScope, function_of

_ORDER = "$row_order"


class Measures:
    """Collects the calls, and the arguments that they need of each row."""

    def __init__(self, rows: RowScope) -> None:
        self._rows = rows
        self._arguments: dict[Expression, str] = {}
        self._measures: dict[Measure, str] = {}

    def over(self, source: Relation) -> tuple[tuple[Measure, ...], dict[str, Expression]]:
        """The calls, and their arguments by name. Call it once every expression is bound.

        A hidden one gives each group the sequence of the row that last changes it.
        """
        measures = [replace(measure, name=name) for measure, name in self._measures.items()]
        sequence = Measure(FIRST_SEQUENCE, "max" if measures else "min", _ORDER, BYTES)
        arguments = {name: value for value, name in self._arguments.items()} | {_ORDER: sequence_of(source)}
        # GROUP BY () still gives a row, which needs a column.
        return (*(measures or [Measure("$count", "count", None, BIGINT)]), sequence), arguments

    def bind(self, node: exp.Expr, conditions: Sequence[Expression]) -> Expression:
        if function_of(node) not in AGGREGATES:
            cause = f"FILTER belongs to an aggregate, which {node.name} is not."
            raise UserError(self._rows.place(node), cause, "Use CASE WHEN instead.")
        call = read_aggregate(node, self._rows, conditions)
        if call.argument and columns_of(call.argument) and not own_columns(call.argument):
            cause = "an aggregate of only the outer query's columns is not supported in a subquery."
            raise UserError(self._rows.place(node), cause, "Compute it in a view, and read that column here.")
        column = None
        if call.argument:
            column = self._arguments.setdefault(call.argument, f"$argument{len(self._arguments)}")
        order = _ORDER if call.function in ORDERED else None
        measure = Measure("", call.function, column, call.type, call.distinct, call.constants, order)
        name = self._measures.setdefault(measure, f"${call.function}{len(self._measures)}")
        return call.result(Column(name, call.type))


def sequence_of(relation: Relation) -> Expression:
    """Bytes that compare as the relation's rows follow each other."""
    arrivals: list[Expression] = list(map(relation.column, relation.arrivals))
    sequence = combined(list(map(relation.column, relation.sequences)), arrivals)
    return merged(sequence, (*arrivals, Literal(0, BIGINT))[0]) if _has_several_tables(relation) else sequence


def _has_several_tables(relation: Relation) -> bool:
    """True if the rows' first sequences do not all come from one."""
    while not (isinstance(relation, Unioned) or (isinstance(relation, Joined) and relation.outer[1])):
        if not relation.sources:
            return False
        relation = relation.sources[0]
    return True

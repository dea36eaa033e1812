"""VALUES, as a finite table whose rows travel with the plan."""

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from ..core.errors import UserError
from ..core.types import INT
from ..expressions.binder import bind, call, cast, common_type
from ..expressions.kernels import ONE_ROW, evaluate
from ..expressions.tree import Call, Column, Expression, Literal
from ..sql.syntax import Values
from ..stages.tables import ArrowTable, Field
from .catalog import adopt, rows_of
from .relations import Current, Projected, Read, Relation, Result, select
from .scopes import Context, RowScope, function_of

_NUMBER = Column("row", INT)


def bind_values(values: Values, context: Context) -> Result:
    scope, place, zone = RowScope(context), values.place, context.zone
    rows = [[bind(item, scope) for item in _items(node)] for node in values.rows]
    for node, row in zip(values.rows, rows, strict=True):
        if len(row) != len(rows[0]):
            cause = f"this row of VALUES has {len(row)} columns, and the first has {len(rows[0])}."
            raise UserError(scope.place(node), cause, "Give every row the same columns, with NULL for a missing one.")
    stored = {_NUMBER: pa.array(range(len(rows)), INT.arrow)}
    columns: dict[str, Expression] = {}
    for position, given in enumerate(zip(*rows, strict=True)):
        name, kind = f"EXPR${position}", common_type([cell.type for cell in given], place)
        if all(cell == given[0] for cell in given):
            columns[name] = given[0]
            continue
        cells, column = [cast(cell, kind, zone, place) for cell in given], Column(name, kind)
        constants = (cell if _is_constant(cell) else Literal(None, kind) for cell in cells)
        stored[column] = pa.concat_arrays([evaluate(cell, ONE_ROW).cast(kind.arrow) for cell in constants])
        branches = [
            part
            for number, cell in enumerate(cells)
            if not _is_constant(cell)
            for part in (call("=", [_NUMBER, Literal(number, INT)], zone, place), cell)
        ]
        columns[name] = call("CASE", [*branches, column], zone, place) if branches else column
    fields = tuple(Field(column.name, column.type) for column in stored)
    arrays = pa.table(list(stored.values()), [field.name for field in fields])
    relation = rows_of(adopt(ArrowTable.of("VALUES", fields, arrays, place, "VALUES"), context)).relation
    return select(relation, list(columns), list(columns.values()))


def is_one_row(relation: Relation) -> bool:
    """True for a SELECT without FROM, or VALUES of one row."""
    while isinstance(relation, Projected | Current):
        relation = relation.sources[0]
    table = relation.table if isinstance(relation, Read) else None
    return isinstance(table, ArrowTable) and table.identity == "VALUES" and len(pa.table(table.rows)) == 1


def _items(row: exp.Expr) -> Sequence[exp.Expr]:
    return row.expressions if isinstance(row, exp.Tuple) or function_of(row) == "ROW" else [row]


def _is_constant(cell: Expression) -> bool:
    """The binder has made a literal of all else that is the same in every run."""
    if isinstance(cell, Call):
        return cell.function in ("ROW", "ARRAY", "MAP", "CAST") and all(map(_is_constant, cell.arguments))
    return isinstance(cell, Literal)

"""What the planner must know of bound expressions in order to move them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..core.types import BOOLEAN, INTEGERS, SqlType
from .tree import Call, Column, Expression, Literal, as_instant
from .typing_rules import whole_digits

MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEVER_FAIL = {*MIRRORED, "AND", "OR", "NOT", "IS NULL", "IS NOT DISTINCT FROM", "IN", "FIELD", "COALESCE", "CASE"}


def conjuncts(condition: Expression) -> list[Expression]:
    if isinstance(condition, Call) and condition.function == "AND":
        return [part for argument in condition.arguments for part in conjuncts(argument)]
    return [] if isinstance(condition, Literal) and condition.value is True else [condition]


def conjunction(conditions: Sequence[Expression]) -> Expression:
    if len(conditions) == 1:
        return conditions[0]
    middle = len(conditions) // 2
    return Call("AND", (conjunction(conditions[:middle]), conjunction(conditions[middle:])), BOOLEAN)


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    for argument in expression.arguments if isinstance(expression, Call) else ():
        yield from walk(argument)


def substitute(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    """`values` must have every column."""
    return _with_columns(expression, lambda column: values[column.name])


def filled(expression: Expression, values: Mapping[str, Expression]) -> Expression:
    """Puts `values` in the place of their columns, and leaves the others."""
    return _with_columns(expression, lambda column: values.get(column.name, column))


def _with_columns(expression: Expression, value_of: Callable[[Column], Expression]) -> Expression:
    if isinstance(expression, Call):
        return replace(expression, arguments=tuple(_with_columns(each, value_of) for each in expression.arguments))
    return value_of(expression) if isinstance(expression, Column) else expression


def is_millisecond_time(kind: SqlType) -> bool:
    return kind.name in ("TIMESTAMP", "TIMESTAMP_LTZ") and kind.precision <= 3


def without_widening(expression: Expression) -> Expression:
    """Looks through casts that keep every value as it is."""
    if not (isinstance(expression, Call) and expression.function == "CAST"):
        return expression
    old, new = expression.arguments[0].type, expression.type
    if old.name in INTEGERS:
        widens = (new.name in INTEGERS or new.name == "DECIMAL") and whole_digits(old) <= whole_digits(new)
    else:
        widens = (
            old.name == new.name and not old.members and 0 <= new.scale - old.scale <= new.precision - old.precision
        )
    return without_widening(expression.arguments[0]) if widens else expression


def shifted_time(expression: Expression) -> tuple[Expression, int]:
    """Takes `time + interval` apart into the time and the milliseconds."""
    inner = without_widening(expression)
    match inner:
        case Call("+", (time, Literal(int(shift_ms), SqlType("INTERVAL")))) if is_millisecond_time(time.type):
            base, earlier_ms = shifted_time(time)
            return base, earlier_ms + shift_ms
    return (inner if is_millisecond_time(inner.type) else expression), 0


def can_fail(expression: Expression) -> bool:
    """False only if no row can make it fail, so that it may see rows that the query would have dropped first."""
    expression = without_widening(shifted_time(as_instant(expression))[0])
    if not isinstance(expression, Call):
        return False
    return expression.function not in _NEVER_FAIL or any(map(can_fail, expression.arguments))


def never_null(conditions: Iterable[Expression]) -> set[str]:
    """The columns that are not NULL in any row that meets the conditions."""
    operands: list[Expression] = []
    for condition in conditions:
        match condition:
            case Call("NOT", (Call("IS NULL", arguments),)):
                operands += arguments
            case Call(function, arguments) if function in MIRRORED:
                operands += arguments
    bare = (without_widening(shifted_time(as_instant(operand))[0]) for operand in operands)
    return {operand.name for operand in bare if isinstance(operand, Column)}

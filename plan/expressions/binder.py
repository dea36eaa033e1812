"""Turns parsed expressions into typed ones."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from sqlglot import exp

from ..core.arrays import literal_values
from ..core.errors import Place, UserError
from ..core.types import INT, MAX_DEPTH, NESTED, STRING, SYMBOL, SqlType
from .casts import cast as build_cast
from .functions import KERNELS, RULES, Site
from .kernels import ONE_ROW, evaluate
from .literals import read_interval, read_literal, read_type
from .tree import Call, Expression, Literal
from .typing_rules import aggregate_type, assignable, common_type
from .user_functions import UserFunction
from .volatile import is_volatile

__all__ = [
    "Scope",
    "UserFunction",
    "aggregate_type",
    "assign",
    "bind",
    "call",
    "call_users",
    "cast",
    "common_type",
    "field_of",
    "interval_ms",
    "read_type",
]

MAX_TERMS = 100_000
_OPERATORS: dict[type[exp.Expr], str] = {
    exp.And: "AND",
    exp.Or: "OR",
    exp.Not: "NOT",
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.Neg: "-",
    exp.DPipe: "||",
    exp.Tuple: "ROW",
}
_AGGREGATES = ("COUNT", "SUM", "MIN", "MAX", "AVG")
# What other databases call our functions, where the spelling gives no hint.
_ELSEWHERE = {
    **dict.fromkeys(("LENGTH", "LEN"), "CHAR_LENGTH"),
    **dict.fromkeys(("STRING_AGG", "GROUP_CONCAT"), "LISTAGG"),
    **dict.fromkeys(("COLLECT_LIST", "COLLECT_SET"), "ARRAY_AGG"),
    **dict.fromkeys(("MEDIAN", "PERCENTILE_CONT", "PERCENTILE_APPROX", "APPROX_PERCENTILE"), "PERCENTILE"),
    "ANY_VALUE": "FIRST_VALUE",
    "DATE_TRUNC": "FLOOR(time TO unit)",
    "NVL": "COALESCE",
    "STDEV": "STDDEV",
}
# Flink's functions, by how their names begin, that need what is not here, and what to do instead.
_NEEDS = {
    ("PARSE_JSON", "TRY_PARSE_JSON"): ("the type VARIANT", "Keep the JSON in a STRING, and read it with JSON_VALUE."),
    ("BITMAP_",): ("the type BITMAP", "Use COUNT(DISTINCT ...), or an ARRAY."),
    ("OBJECT_OF", "OBJECT_UPDATE"): ("structured types", "Use a ROW."),
    ("ML_", "VECTOR_SEARCH"): ("a model", "Call the model from a Python function."),
}


class Scope(Protocol):
    """What an expression can see where it stands."""

    @property
    def zone(self) -> str: ...

    @property
    def user_functions(self) -> Mapping[str, UserFunction]: ...

    def place(self, node: exp.Expr) -> Place: ...

    def resolve(self, node: exp.Expr) -> Expression | None:
        """The meaning of a column, an aggregate or a group key. None for any other node."""


def bind(node: exp.Expr, scope: Scope) -> Expression:
    expression = _bind(node, scope, 0)
    # Views nest expressions and BETWEEN repeats one, so a short text can stand for a very large tree.
    level, terms = [expression], 0
    for _ in range(2 * MAX_DEPTH):
        terms += sum(len(term.arguments) for term in level if isinstance(term, Call))
        if terms > MAX_TERMS:
            raise UserError(scope.place(node), f"this expression has more than {MAX_TERMS:,} terms.", "Simplify it.")
        level = [argument for term in level if isinstance(term, Call) for argument in term.arguments]
        if not level:
            return expression
    raise _too_deep(scope.place(node))


def _too_deep(place: Place) -> UserError:
    return UserError(place, f"this expression is nested more than {MAX_DEPTH} levels deep.", "Simplify it.")


def _bind(node: exp.Expr, scope: Scope, depth: int) -> Expression:
    if (resolved := scope.resolve(node)) is not None:
        return resolved
    place = scope.place(node)
    if depth > MAX_DEPTH:
        raise _too_deep(place)

    def bound(child: exp.Expr) -> Expression:
        return _bind(child, scope, depth + 1)

    def apply(name: str, *arguments: Expression) -> Expression:
        return call(name, arguments, scope.zone, place)

    if (literal := read_literal(node, place)) is not None:
        return literal
    if name := _OPERATORS.get(type(node)):
        return apply(name, *map(bound, node.iter_expressions()))
    match node:
        case exp.Paren():
            return bound(node.this)
        case exp.Var():
            return Literal(node.name, SYMBOL)
        case exp.Is():
            return apply("IS NULL", bound(node.this))
        case exp.Dot() if isinstance(node.expression, exp.Identifier):
            return field_of(bound(node.this), node.expression.name, place)
        case exp.In() if node.expressions:
            return apply("IN", bound(node.this), *map(bound, node.expressions))
        case exp.Between():
            value, low, high = (bound(node.args[part]) for part in ("this", "low", "high"))
            ends = [(low, high), (high, low)] if node.args.get("symmetric") else [(low, high)]
            return apply("OR", *(apply("AND", apply(">=", value, a), apply("<=", value, b)) for a, b in ends))
        case exp.Case():
            subject = bound(node.this) if node.this else None
            parts = []
            for branch in node.args["ifs"]:
                tests = branch.this.expressions if subject and isinstance(branch.this, exp.Tuple) else [branch.this]
                parts.append(apply("IN", subject, *map(bound, tests)) if subject else bound(branch.this))
                parts.append(bound(branch.args["true"]))
            return apply("CASE", *parts, bound(node.args.get("default") or exp.Null()))
        case exp.Cast():
            return _bind_cast(node, bound(node.this), scope.zone, place)
        case exp.Anonymous() if function := _users_scalar(node.name, scope, place):
            return call_users(function, [bound(argument) for argument in node.expressions], scope.zone, place)
        case exp.Anonymous():
            _check_known(node.name, list(scope.user_functions), place)
            return apply(node.name, *map(bound, node.expressions))
    raise _unsupported(node, place)


def _unsupported(node: exp.Expr, place: Place) -> UserError:
    if isinstance(node, exp.Filter | exp.Distinct):
        return UserError(place, f"{node.key.upper()} belongs to an aggregate, such as COUNT or SUM.")
    return UserError(place, f"{node.sql()[:80]} is not supported here.")


def _bind_cast(node: exp.Cast, value: Expression, zone: str, place: Place) -> Expression:
    target = read_type(node.to, place)
    result = _fold(build_cast(value, target, zone, place, or_null=isinstance(node, exp.TryCast)), [value])
    # Types here have no lengths, so the cast itself cuts and pads.
    for part in node.to.find_all(exp.DataType):
        kind = part.args["kind"]
        fixed = kind in ("CHAR", "CHARACTER", "BINARY")
        if (fixed or part.expressions) and (name := read_type(part, place).name) in ("STRING", "BYTES"):
            if part is not node.to or name == "BYTES":
                raise UserError(place, f"this CAST cannot keep to the length of {kind}.", f"Write {name} instead.")
            length = Literal(int(part.expressions[0].name) if part.expressions else 1, INT)
            arguments = [result, length, Literal(" ", STRING)] if fixed else [result, length]
            result = call("RPAD" if fixed else "LEFT", arguments, zone, place)
    return result


def call_users(function: UserFunction, arguments: list[Expression], zone: str, place: Place) -> Call:
    if function.arguments is not None:
        if len(arguments) != len(function.arguments) or not all(
            assignable(argument.type, type) for argument, type in zip(arguments, function.arguments, strict=True)
        ):
            site = Site(function.name, tuple(arguments), zone, place)
            raise site.misuse(f"It takes ({', '.join(map(str, function.arguments))}).")
        arguments = [cast(value, type, zone, place) for value, type in zip(arguments, function.arguments, strict=True)]
    return function.called(Site(function.name, tuple(arguments), zone, place))


def _users_scalar(name: str, scope: Scope, place: Place) -> UserFunction | None:
    function = scope.user_functions.get(name.upper())
    if function and function.is_table and name not in RULES:
        raise UserError(place, f"{name} is a table function.", f"Call it in FROM: ..., LATERAL TABLE({name}(...))")
    return None if function and function.is_table else function


def _check_known(name: str, others: list[str], place: Place | None) -> None:
    if name in RULES:
        return
    if lacking := next((type for prefix, type in _NEEDS.items() if name.startswith(prefix)), None):
        raise UserError(place, f"the function {name} is not supported, since it needs {lacking[0]}.", lacking[1])
    if name in _AGGREGATES:
        raise UserError(place, f"the aggregate {name} cannot stand here.", "Use it in SELECT or HAVING.")
    closest = _ELSEWHERE.get(name) or next(iter(difflib.get_close_matches(name, [*RULES, *_AGGREGATES, *others])), "")
    fix = f"The closest known function is {closest}." if closest else "docs/functions.md lists the known functions."
    raise UserError(place, f"the function {name} is not supported.", fix)


def call(name: str, arguments: Sequence[Expression], zone: str, place: Place | None) -> Expression:
    _check_known(name, [], place)
    return _fold(RULES[name](Site(name, tuple(arguments), zone, place)), arguments)


def cast(expression: Expression, type: SqlType, zone: str, place: Place | None) -> Expression:
    return _fold(build_cast(expression, type, zone, place), [expression])


def assign(expression: Expression, type: SqlType, zone: str, place: Place | None) -> Expression:
    """The expression as a value for a column of this type."""
    if not assignable(expression.type, type):
        raise UserError(place, f"a column of type {type} cannot take {expression.type}.", f"Add CAST(... AS {type}).")
    return cast(expression, type, zone, place)


def field_of(row: Expression, name: str, place: Place | None) -> Expression:
    members = dict(row.type.members) if row.type.name == "ROW" else {}
    if name not in members:
        fix = f"Its fields are {', '.join(members)}." if members else "Only a ROW has fields."
        raise UserError(place, f"{row.type} has no field {name}.", fix)
    return Call("FIELD", (row,), members[name].lenient, (name,), place)


def interval_ms(node: exp.Expr, place: Place) -> int:
    interval = read_interval(inner, place) if isinstance(inner := node.unnest(), exp.Interval) else None
    if interval is None or interval.type.name != "INTERVAL":
        raise UserError(place, "expected an interval in weeks, days or less.", "Write one like INTERVAL '15' MINUTE.")
    assert isinstance(interval.value, int)
    return interval.value


def _fold(expression: Expression, given: Sequence[Expression]) -> Expression:
    """Computes the constant parts of what was just built around `given`, and tries out constant settings."""
    done = {id(argument) for argument in given}

    def fold(term: Expression) -> Expression:
        if id(term) in done or not isinstance(term, Call) or is_volatile(term):
            return term
        term = replace(term, arguments=tuple(map(fold, term.arguments)))
        if term.function in KERNELS and KERNELS[term.function].settings:
            blanks = tuple(a if isinstance(a, Literal) else Literal(None, a.type) for a in term.arguments)
            evaluate(replace(term, arguments=blanks), ONE_ROW[:0])
        # As a literal, one JSON_OBJECT inside another would be taken for a string, and quoted.
        if term.function in ("JSON", "JSON_OBJECT", "JSON_ARRAY"):
            return term
        if not all(isinstance(a, Literal) for a in term.arguments):
            return term
        try:
            values = evaluate(term, ONE_ROW)
        except UserError:
            return term  # A guard may keep every row away from it.
        if term.type.name in NESTED and not values.null_count:
            return term
        return Literal(literal_values(values)[0], term.type)

    return fold(expression)

"""Logic, comparisons, conditions and arithmetic. kernels.py computes those that skip rows: AND, OR, CASE, COALESCE."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from ..core import decimals
from ..core.arrays import as_integers, from_integers, from_numpy, literal_values, only, to_numpy
from ..core.moments import DAY_MS, Moments, ticks_per_second
from ..core.ranks import ranks_together
from ..core.types import (
    BOOLEAN,
    FLOATS,
    INTEGERS,
    INTERVALS,
    MAX_DIGITS,
    NESTED,
    NULL,
    NUMBERS,
    TIMES,
    SqlType,
)
from .casts import convert
from .functions import Site, define, kernel, rule
from .tree import BY_WALL_CLOCK, Call, Column, Expression, Literal
from .typing_rules import arithmetic_type, common_type, decimal, is_ordered, whole_digits
from .wall_clock import by_wall_clock, compares_wall_clocks, ordered_instants

_COMPARISONS = {
    "=": pc.equal,
    "<>": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}
_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "%": "remainder"}


def _flattened(function: str, arguments: Sequence[Expression]) -> list[Expression]:
    """Merges a chain of one associative function into one call, so that its length adds no depth."""
    nested = (
        a.arguments if isinstance(a, Call) and a.function == function and not a.constants else (a,) for a in arguments
    )
    return [term for terms in nested for term in terms]


@rule("AND", "OR")
def _connective(site: Site) -> Expression:
    terms = _flattened(site.name, site.take("BOOLEAN..."))
    return terms[0] if len(terms) == 1 else site.make(terms, BOOLEAN)


@rule("||")
def _concatenation(site: Site) -> Expression:
    return site.call("CONCAT", *_flattened("CONCAT", site.take("STRING, STRING")))


define("NOT", "BOOLEAN", BOOLEAN)(pc.invert)


@rule("IS NULL")
def _is_null(site: Site) -> Expression:
    return site.make(site.take("ANY"), BOOLEAN)


kernel("IS NULL")(lambda _, values: values.is_null())


@rule("IS TRUE", "IS FALSE")
def _is_truth(site: Site) -> Expression:
    (value,) = site.take("BOOLEAN")
    return site.call("COALESCE", value if site.name == "IS TRUE" else site.call("NOT", value), Literal(False, BOOLEAN))


# Comparisons


def _comparable(site: Site, arguments: Sequence[Expression]) -> list[Expression]:
    types = [argument.type for argument in arguments]
    if any(type.name in TIMES for type in types):
        types = [type for type in types if type.name != "STRING"]  # Text is read as a time.
    type = common_type(sorted(types, key=lambda type: type.name != "TIMESTAMP_LTZ"), site.place)
    if compares_wall_clocks(site, arguments):
        return [by_wall_clock(site, position, argument, type) for position, argument in enumerate(arguments)]
    if type.name in NESTED:
        if site.name in ("<", "<=", ">", ">=") and not is_ordered(type):
            raise site.misuse("Maps have no order.")
        return [site.cast(argument, type) for argument in arguments]
    if type.name == "DECIMAL":
        # The common type may have given up decimals, and rounding would make unequal values equal.
        type = decimal(whole_digits(type), max(other.scale for other in types))
    elif type.name == "NULL":
        type = BOOLEAN
    return [a if a.type.name == type.name and a.type.arrow == type.arrow else site.cast(a, type) for a in arguments]


@rule(*_COMPARISONS, "IS NOT DISTINCT FROM")
def _comparison(site: Site) -> Expression:
    match site.name, site.take("ANY, ANY"):
        case "=", [Call("ROW", left), Call("ROW", right)] if len(left) == len(right):
            return site.call("AND", *(site.call("=", *pair) for pair in zip(left, right, strict=True)))
        case "<>", [Call("ROW"), Call("ROW")]:
            return site.call("NOT", site.call("=", *site.arguments))
    return site.make(_comparable(site, site.arguments), BOOLEAN)


def _compare(operator: str, left: pa.Array, right: pa.Array) -> pa.Array:
    """Inside an array, a map or a row, NULL equals NULL and comes first."""
    if pa.types.is_nested(left.type):
        left, right = map(from_numpy, ranks_together(left, right), (left, right))
    return _COMPARISONS[operator](left, right)


kernel(*_COMPARISONS)(lambda call, left, right: _compare(call.function, left, right))
rule("IS DISTINCT FROM")(lambda site: site.call("NOT", site.call("IS NOT DISTINCT FROM", *site.arguments)))


@kernel("IS NOT DISTINCT FROM")
def _not_distinct(_: Call, left: pa.Array, right: pa.Array) -> pa.Array:
    return pc.coalesce(_compare("=", left, right), pc.and_(left.is_null(), right.is_null()))


@rule("IN")
def _in(site: Site) -> Expression:
    value, *choices = site.take("ANY, ANY...")
    constants: dict[SqlType, list[Hashable]] = {}
    for choice in choices:
        if not isinstance(choice, Literal) or len(choices) == 1 or value.type.name in NESTED:
            return site.call("OR", *(site.call("=", value, choice) for choice in choices))
        constants.setdefault(choice.type, []).append(choice.value)
    # A list may hold thousands of constants, so those of one type are cast together.
    value, *casts = _comparable(site, [value, *(Column("", type) for type in constants)])
    members: list[Hashable] = []
    for (type, values), cast in zip(constants.items(), casts, strict=True):
        if isinstance(cast, Call):
            compute = ordered_instants if cast.function == BY_WALL_CLOCK else convert
            values = literal_values(compute(cast, pa.array(values, type.arrow)))
        members += values
    return site.make([value], BOOLEAN, *members)


@kernel("IN")
def _is_among(call: Call, values: pa.Array) -> pa.Array:
    members = pa.array(call.constants, values.type)
    if pa.types.is_floating(values.type):
        values, members = pc.add(values, 0), pc.add(members, 0)  # Arrow's sets tell -0.0 from 0.0.
    found = pc.is_in(values, members, skip_nulls=True)
    return only(found if members.null_count else values.is_valid(), found)


@rule("GREATEST", "LEAST")
def _extreme(site: Site) -> Expression:
    arguments = site.unify(site.take("ANY..."))
    if arguments[0].type.name in (*NESTED, "NULL"):
        raise site.misuse("It takes numbers, strings or times.")
    return site.make(arguments, arguments[0].type)


@kernel("GREATEST", "LEAST")
def _pick_extreme(call: Call, first: pa.Array, *others: pa.Array) -> pa.Array:
    beats = pc.greater if call.function == "GREATEST" else pc.less
    return reduce(lambda best, other: pc.if_else(beats(other, best), other, best), others, first)


# Conditions


@rule("CASE")
def _case(site: Site) -> Expression:
    arguments = list(site.arguments)
    arguments[:-1:2] = replace(site, name="WHEN", arguments=site.arguments[:-1:2]).take("BOOLEAN...")
    *arguments[1::2], arguments[-1] = site.unify([*arguments[1::2], arguments[-1]])
    return site.make(arguments, arguments[-1].type)


@rule("COALESCE")
def _coalesce(site: Site) -> Expression:
    arguments = site.unify(site.take("ANY..."))
    return site.make(arguments, arguments[0].type)


rule("IF")(lambda site: site.call("CASE", *site.take("BOOLEAN, ANY, ANY")))
rule("IFNULL")(lambda site: site.call("COALESCE", *site.take("ANY, ANY")))


@rule("NULLIF")
def _null_if(site: Site) -> Expression:
    value, other = site.take("ANY, ANY")
    return site.call("CASE", site.call("=", value, other), Literal(None, NULL), value)


# Arithmetic


@rule(*_ARITHMETIC)
def _arithmetic(site: Site) -> Expression:
    if len(site.arguments) == 1 and site.arguments[0].type.name in (*NUMBERS, *INTERVALS):
        return site.make(site.arguments, site.arguments[0].type)
    names = [argument.type.name for argument in site.arguments]
    if any(name in (*TIMES, *INTERVALS) for name in names):
        return _time_arithmetic(site)
    if len(names) == 1 or not {*names} <= {*NUMBERS, "NULL"}:
        raise site.misuse("It takes numbers. Use CAST to change a type, or || to join strings.")
    left, right = site.take("NUMBER, NUMBER")
    type, common = arithmetic_type(site.name, left.type, right.type), common_type([left.type, right.type], site.place)
    if common.name == "DECIMAL":
        return site.make([site.cast(a, decimal(whole_digits(a.type), a.type.scale)) for a in (left, right)], type)
    if common.name in FLOATS and site.name == "%":
        raise site.misuse("It takes integers and decimals.")
    return site.make(site.unify([left, right]), type)


rule("MOD")(lambda site: site.call("%", *site.take("NUMBER, NUMBER")))


def _time_arithmetic(site: Site) -> Expression:
    left, right = site.take("ANY, ANY")
    if (site.name == "+" and right.type.name in TIMES) or (site.name == "*" and right.type.name in INTERVALS):
        left, right = right, left
    names = left.type.name, right.type.name
    if site.name in "+-" and names[0] in TIMES and names[1] in INTERVALS and names != ("TIME", "INTERVAL MONTH"):
        return site.make([left, right if site.name == "+" else site.call("-", right)], left.type, name="+")
    if names[0] in INTERVALS and (names[1] == names[0] if site.name in "+-" else names[1] in INTEGERS):
        return site.make([left, right], left.type)
    raise site.misuse("Add an interval to a time, such as INTERVAL '1' MINUTE. TIMESTAMPDIFF subtracts two times.")


@kernel(*_ARITHMETIC)
def _compute(call: Call, left: pa.Array, right: pa.Array | None = None) -> pa.Array:
    if right is None:
        return pc.negate_checked(left)
    if call.type.name in TIMES:
        return _move(left, right, call.type, months=call.arguments[1].type.name == "INTERVAL MONTH")
    if pa.types.is_decimal(left.type):
        whole = call.type.arrow if call.type.name == "DECIMAL" else pa.decimal128(MAX_DIGITS, 0)
        return decimals.compute(call.function, left, right, whole)
    # Floats overflow to Infinity, as in Flink.
    return pc.call_function(
        _ARITHMETIC[call.function] + ("" if call.type.name in FLOATS else "_checked"), [left, right]
    )


def _move(times: pa.Array, amounts: pa.Array, type: SqlType, months: bool) -> pa.Array:
    if months:
        # Clipping keeps numpy from wrapping, and is still out of range.
        moved = Moments.of(times).plus_months(to_numpy(amounts).clip(-(10**6), 10**6)).to_arrow(type)
        if moved.null_count > times.null_count:
            raise OverflowError
        return only(amounts.is_valid(), moved)
    if type.name == "DATE":
        amounts = pc.divide(amounts, DAY_MS)
    elif (ticks_per_ms := ticks_per_second(type.arrow) // 1000) > 1:
        amounts = pc.multiply_checked(amounts, ticks_per_ms)
    counts = pc.add_checked(as_integers(times), amounts)
    return from_integers(pc.modulo(counts, DAY_MS) if type.name == "TIME" else counts, type.arrow)

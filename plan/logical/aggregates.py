"""The table of aggregate functions: their names, their types, and what each needs of a row."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from sqlglot import exp

from ..core.errors import UserError
from ..core.types import BIGINT, BOOLEAN, BYTES, DOUBLE, INT, NUMBERS, STRING, SYMBOL, SqlType, multiset_of
from ..expressions.aggregates.packing import PACK
from ..expressions.aggregates.variances import EXACT_DIGITS
from ..expressions.binder import Scope, aggregate_type, bind, call, cast
from ..expressions.functions import Site, symbol_of
from ..expressions.kernels import evaluate
from ..expressions.predicates import conjunction
from ..expressions.tree import Call, Expression, Literal, columns_of
from ..expressions.volatile import is_volatile

# The functions whose result depends on the order of the rows.
ORDERED = ("first_value", "last_value", "listagg", "array_agg", "json_arrayagg")


@dataclass(frozen=True)
class AggregateCall:
    """It passes over the rows in which `argument` is NULL, so one that takes NULLs has them inside a ROW.

    Unless `function` is count, sum, min, max or avg, `aggregate_lists` computes it. COUNT(*) has no argument.
    """

    function: str
    argument: Expression | None
    type: SqlType
    distinct: bool = False
    constants: tuple[Hashable, ...] = ()
    if_null: Expression | None = None

    def result(self, computed: Expression) -> Expression:
        return Call("COALESCE", (computed, self.if_null), self.type) if self.if_null else computed


def read_aggregate(node: exp.Expr, scope: Scope, conditions: Sequence[Expression] = ()) -> AggregateCall:
    """`node` calls one of the AGGREGATES, and `conditions` are those of its FILTER."""
    place, nodes = scope.place(node), list(node.expressions)
    if nodes and isinstance(nodes[-1], exp.Order):
        fix = "Remove it: the values come in the order of the rows. For another order, use ARRAY_SORT on the result."
        raise UserError(place, f"ORDER BY inside {node.name} is not supported.", fix)
    if distinct := bool(nodes) and isinstance(nodes[0], exp.Distinct):
        nodes[:1] = nodes[0].expressions
    counts_rows = node.name == "COUNT" and not distinct and len(nodes) == 1
    if counts_rows and isinstance(nodes[0], exp.Star | exp.Literal):
        found = AggregateCall("count", None, BIGINT)
    else:
        site = Site(node.name, tuple(bind(each, scope) for each in nodes), scope.zone, place)
        found = AGGREGATES[node.name](site, distinct)
    if conditions:
        value = found.argument or Literal(True, BOOLEAN)
        nothing = Literal(None, replace(value.type, nullable=True))
        found = replace(found, argument=call("CASE", [conjunction(conditions), value, nothing], scope.zone, place))
    return found


def _value(site: Site, signature: str = "ANY") -> Expression:
    value = site.take(signature)[0]
    if value.type.name in ("NULL", "SYMBOL"):
        raise site.misuse("Use CAST to give it a type.")
    return value


def _only(site: Site, condition: Expression, value: Expression) -> Expression:
    return site.call("CASE", condition, value, Literal(None, value.type.lenient))


def _has_value(site: Site, value: Expression) -> Expression:
    return site.call("NOT", site.call("IS NULL", value))


def _plain(site: Site, distinct: bool) -> AggregateCall:
    function: Any = site.name.lower()
    if len(site.arguments) != 1:
        raise UserError(site.place, f"{site.name} takes one argument.", "Give it one value of each row.")
    (value,) = site.arguments
    kind = aggregate_type(function, value.type, site.place)
    return AggregateCall(function, value, kind, distinct and function not in ("min", "max"))


def _count(site: Site, distinct: bool) -> AggregateCall:
    """Of several values, it takes the rows in which none is NULL."""
    if not site.arguments:
        raise UserError(site.place, f"{site.name} takes one argument or more.", "Write COUNT(*) to count rows.")
    value, *others = site.arguments
    if others:
        are_there = conjunction([_has_value(site, each) for each in site.arguments])
        value = _only(site, are_there, site.call("ROW", *site.arguments) if distinct else Literal(True, BOOLEAN))
    packed = Call(PACK, (value,), BYTES) if distinct and value.type.members else value
    return AggregateCall("count", packed, BIGINT, distinct)


def _sum_or_zero(site: Site, distinct: bool) -> AggregateCall:
    total = _plain(replace(site, name="SUM"), distinct)
    return replace(total, if_null=cast(Literal(0, INT), total.type, site.zone, site.place))


def _at_one_end(site: Site, distinct: bool) -> AggregateCall:
    if distinct and site.name == "LAST_VALUE":
        raise UserError(site.place, "LAST_VALUE(DISTINCT ...) is not supported.", "Remove DISTINCT.")
    value = _value(site)
    return AggregateCall(site.name.lower(), value, value.type.lenient)


def _single(site: Site, distinct: bool) -> AggregateCall:
    if distinct:
        raise UserError(site.place, "SINGLE_VALUE(DISTINCT ...) is not supported.", "Use SELECT DISTINCT before it.")
    (value,) = site.take("ANY")
    return AggregateCall("single_value", site.call("ROW", value), value.type.lenient)


def _text(site: Site, distinct: bool) -> AggregateCall:
    value, separator, *_ = *site.take("STRING, STRING?"), Literal(",", STRING)
    if not isinstance(separator, Literal) or separator.value is None:
        raise site.misuse("Its separator is a constant string.")
    return AggregateCall("listagg", value, STRING, distinct, (separator.value,))


def _array(site: Site, distinct: bool) -> AggregateCall:
    nulls = symbol_of(site.arguments[-1]) if site.arguments else ""
    value = _value(replace(site, arguments=site.arguments[:-1]) if nulls else site)
    row = site.call("ROW", value)
    argument = _only(site, _has_value(site, value), row) if nulls == "IGNORE" else row
    return AggregateCall("array_agg", argument, _array_of(value.type), distinct)


def _array_of(element: SqlType) -> SqlType:
    return SqlType("ARRAY", members=(("element", element.lenient),))


def _multiset(site: Site, distinct: bool) -> AggregateCall:
    value = _value(site)
    return AggregateCall("collect", value, multiset_of(value.type.lenient), distinct)


def _json(site: Site, distinct: bool) -> AggregateCall:
    """The first argument says what to do on a NULL."""
    is_object = site.name == "JSON_OBJECTAGG"
    *keys, value = replace(site, arguments=site.arguments[1:]).take("STRING, ANY" if is_object else "ANY")
    member = site.call("JSON_ARRAY", Literal("NULL", SYMBOL), value)
    if keys:
        member = site.call("ROW", *keys, site.call("JSON_STRING", *keys), member)
    if symbol_of(site.arguments[0]) != "NULL":
        member = _only(site, _has_value(site, value), member)
    return AggregateCall(site.name.lower(), member, STRING)


def _variance(function: str, site: Site, distinct: bool) -> AggregateCall:
    value = _value(site, "NUMBER")
    kind = aggregate_type("avg", value.type, site.place)
    return AggregateCall(
        function, site.cast(value, DOUBLE) if value.type.precision > EXACT_DIGITS else value, kind, distinct
    )


def _percentile(site: Site, distinct: bool) -> AggregateCall:
    value, given, *frequency = site.take("DOUBLE, ANY, INTEGER?")
    is_array = given.type.name == "ARRAY"
    is_constant = not columns_of(given) and not is_volatile(given)
    if not is_constant or (given.type.members[0][1] if is_array else given.type).name not in NUMBERS:
        raise site.misuse("Its percentage is a constant, such as 0.95 or ARRAY[0.5, 0.95].")
    kind = _array_of(DOUBLE) if is_array else DOUBLE
    (shares,) = evaluate(site.cast(given, kind), pa.record_batch({"row": pa.nulls(1)})).to_pylist()
    shares = tuple(shares) if isinstance(shares, list) else (shares,)
    if wrong := [share for share in shares if share is None or not 0 <= share <= 1]:
        cause = f"a percentage of PERCENTILE lies from 0 to 1, but this is {'NULL' if wrong[0] is None else wrong[0]}."
        raise UserError(site.place, cause, "Write 0.95 for the 95th percentile.")
    if frequency:
        counts = conjunction([_has_value(site, value), site.call(">", *frequency, Literal(0, INT))])
        value = _only(site, counts, site.call("ROW", value, *frequency))
    return AggregateCall("percentile", value, kind, distinct, shares)


# Each takes the call, and whether it has DISTINCT.
AGGREGATES: Mapping[str, Callable[[Site, bool], AggregateCall]] = {
    "COUNT": _count,
    **dict.fromkeys(("SUM", "MIN", "MAX", "AVG"), _plain),
    **dict.fromkeys(("SUM0", "$SUM0"), _sum_or_zero),
    "APPROX_COUNT_DISTINCT": lambda site, _: _count(site, True),
    **dict.fromkeys(("FIRST_VALUE", "LAST_VALUE"), _at_one_end),
    "SINGLE_VALUE": _single,
    "LISTAGG": _text,
    "ARRAY_AGG": _array,
    "COLLECT": _multiset,
    **dict.fromkeys(("JSON_ARRAYAGG", "JSON_OBJECTAGG"), _json),
    "VAR_POP": partial(_variance, "var_pop"),
    **dict.fromkeys(("VAR_SAMP", "VARIANCE"), partial(_variance, "var_samp")),
    "STDDEV_POP": partial(_variance, "stddev_pop"),
    **dict.fromkeys(("STDDEV_SAMP", "STDDEV"), partial(_variance, "stddev_samp")),
    "PERCENTILE": _percentile,
}

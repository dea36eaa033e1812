"""CAST and TRY_CAST. Each conversion gives NULL for a value that it cannot take, and CAST stops on those."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import (
    Ints,
    all_match,
    as_lists,
    as_mask,
    concat,
    for_each_distinct,
    items_of,
    lengths_of,
    offsets_of,
    only,
    to_numpy,
)
from ..core.decimals import JAVA_NUMERAL, fit, read_decimals, spell_decimals, spell_floats, to_floats, to_integers
from ..core.errors import Place, UserError
from ..core.moments import Moments
from ..core.ranks import owners_of
from ..core.time_patterns import STANDARD
from ..core.time_reading import read_standard
from ..core.time_writing import write_times
from ..core.types import FLOATS, INTEGERS, INTERVALS, NESTED, NUMBERS, STRING, TIMES, TIMESTAMPS, SqlType
from .row_errors import Faults, RowError
from .tree import Call, Expression, Literal

_TRUE, _FALSE = ["t", "true", "y", "yes", "1"], ["f", "false", "n", "no", "0"]
_SHOWN_CHARACTERS = 80


def cast(expression: Expression, type: SqlType, zone: str, place: Place | None, or_null: bool = False) -> Expression:
    source, target = expression.type.lenient, type.lenient
    if source == target:
        return expression
    if source.name == "NULL":
        return Literal(None, target)
    if not _castable(source, target):
        fix = ""
        if source.name in NUMBERS and target.name in TIMESTAMPS:
            fix = "Use TO_TIMESTAMP_LTZ(milliseconds, 3) or TO_TIMESTAMP_LTZ(seconds, 0)."
        elif source.name in TIMESTAMPS and target.name in NUMBERS:
            fix = "Use UNIX_TIMESTAMP(CAST(time AS STRING)) or TIMESTAMPDIFF."
        raise UserError(place, f"{'TRY_CAST' if or_null else 'CAST'} cannot turn {source} into {target}.", fix)
    # Snapshots compare constants, so a zone is named only where it matters.
    zoned = "TIMESTAMP_LTZ" in f"{source} {target}" and not source.name == target.name == "TIMESTAMP_LTZ"
    return Call("TRY_CAST" if or_null else "CAST", (expression,), target, (zone,) if zoned else (), place)


def _castable(source: SqlType, target: SqlType) -> bool:
    names = {source.name, target.name}
    if source.name == "NULL" or (target.name == "STRING" and source.name not in (*INTERVALS, "SYMBOL")):
        return True
    if names & {*NESTED}:
        pairs = zip(source.members, target.members, strict=False)
        same_shape = len(names) == 1 and len(source.members) == len(target.members)
        return same_shape and all(_castable(ours, theirs) for (_, ours), (_, theirs) in pairs)
    if source.name == "STRING":
        return target.name not in (*INTERVALS, "NULL")
    return len(names) == 1 or names <= {*NUMBERS, "BOOLEAN"} or (names <= {*TIMES} and names != {"DATE", "TIME"})


def convert(call: Call, values: pa.Array) -> pa.Array:
    zone = str(call.constants[0]) if call.constants else "UTC"

    def checked(values: pa.Array, source: SqlType, target: SqlType) -> pa.Array:
        if target.name in NESTED and source.name != "NULL":
            parts = zip(items_of(values), source.members, target.members, strict=True)
            try:
                members = [checked(items, ours, theirs) for items, (_, ours), (_, theirs) in parts]
            except RowError as error:
                lengths = 1 if target.name == "ROW" else to_numpy(lengths_of(values))
                raise error.renumbered(np.repeat(np.arange(len(values)), lengths)) from None
            if call.function == "TRY_CAST":
                return _rebuild_whole(values, members, target)
            return _rebuild(values, members, target)
        result = _convert(values, source, target, zone)
        if call.function == "CAST" and result.null_count > values.null_count:
            bad = np.flatnonzero(as_mask(pc.and_(result.is_null(), values.is_valid())))

            def causes(rows: Ints) -> list[str]:
                return [f"cannot cast {text} to {target}." for text in show(values.take(rows), source)]

            fix = "Use a type that holds it, or TRY_CAST to get NULL for such values."
            raise RowError(call.place, causes(bad[:1])[0], fix, int(bad[0]), lambda: Faults(bad, causes(bad)))
        return result

    return checked(values, call.arguments[0].type.lenient, call.type)


def show(values: pa.Array, type: SqlType) -> list[str]:
    """Each value, for an error message."""

    def shown(text: str) -> str:
        text = text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."
        return repr(text) if type.name == "STRING" else text

    return ["NULL" if text is None else shown(text) for text in spell_values(values, type, "UTC").to_pylist()]


def _rebuild(like: pa.Array, items: list[pa.Array], type: SqlType) -> pa.Array:
    if type.name == "ROW":
        return pa.StructArray.from_arrays(items, type=type.arrow, mask=like.is_null())
    if type.name == "MAP":
        return pa.MapArray.from_arrays(offsets_of(like), *items, mask=like.is_null())
    return as_lists(items[0], like)


def _rebuild_whole(like: pa.Array, items: list[pa.Array], type: SqlType) -> pa.Array:
    """NULL for a value of which any part has failed."""
    owners = np.arange(len(like)) if type.name == "ROW" else owners_of(like)
    is_whole = as_mask(like.is_valid())
    for before, after in zip(items_of(like), items, strict=True):
        is_whole[owners[as_mask(pc.and_(before.is_valid(), after.is_null()))]] = False
    kept = like.take(pa.array(np.arange(len(like)), mask=~is_whole))
    return _rebuild(kept, items if type.name == "ROW" else [each.filter(is_whole[owners]) for each in items], type)


def _convert(values: pa.Array, source: SqlType, target: SqlType, zone: str) -> pa.Array:
    if source == target or source.name == "NULL" or target.name == "BYTES":
        return values.cast(target.arrow)
    if target.name == "STRING":
        return spell_values(values, source, zone)
    if target.name in TIMES:
        return _to_times(values, source, target, zone)
    if target.name == "BOOLEAN":
        if source.name != "STRING":
            return pc.not_equal(pc.sign(values), 0)
        words = pc.ascii_lower(values)
        return only(pc.is_in(words, pa.array(_TRUE + _FALSE)), pc.is_in(words, pa.array(_TRUE)))
    if source.name == "STRING" and target.name == "DECIMAL" and all_match(values, _plain_decimal(target)):
        return values.cast(target.arrow)
    if source.name == "BOOLEAN":
        values = values.cast(pa.int8())
    elif source.name == "STRING":
        values = _read_numbers(pc.ascii_trim_whitespace(values), target)
    if target.name in INTEGERS:
        return to_integers(values, target.arrow)
    if target.name in FLOATS:
        if pa.types.is_decimal(values.type):
            return to_floats(values, target.arrow)
        result = values.cast(target.arrow, safe=False)
        return only(pc.equal(pc.is_inf(result), pc.is_inf(values)), result) if source.name == "DOUBLE" else result
    if source.name in FLOATS:
        # Java rounds the shortest text of a double, so 2.675 gives 2.68 although the double lies just below.
        values = read_decimals(values.cast(pa.float64()).cast(pa.string()), target.scale)
    return fit(values, target.arrow)


def _plain_decimal(type: SqlType) -> str:
    """The numerals that fit a type as they are."""
    whole = rf"\d{{1,{type.precision - type.scale}}}" if type.precision > type.scale else "0"
    return rf"^-?{whole}(?:\.\d{{1,{type.scale}}})?$" if type.scale else f"^-?{whole}$"


def _read_numbers(texts: pa.Array, target: SqlType) -> pa.Array:
    def matching(regex: str) -> pa.Array:
        return only(pc.match_substring_regex(texts, f"^({regex})$"), texts)

    if target.name in FLOATS:
        floats = pc.ascii_rtrim(matching(JAVA_NUMERAL), "dDfF").cast(target.arrow)
        return only(pc.equal(pc.is_inf(floats), pc.ends_with(texts, "Infinity")), floats)
    if target.name == "DECIMAL":
        return read_decimals(pc.ascii_rtrim(matching(JAVA_NUMERAL), "dDfF"), target.scale)
    if (short := matching(r"-?\d{1,18}")).null_count == texts.null_count:
        return short.cast(pa.int64())
    return read_decimals(matching(r"[+-]?\d*\.?\d*"), 0)


def _to_times(values: pa.Array, source: SqlType, target: SqlType, zone: str) -> pa.Array:
    if source.name == target.name and source.precision <= target.precision and values.type == target.arrow:
        return values
    moments = read_standard(values, target.name) if source.name == "STRING" else Moments.of(values)
    if source.name == "TIMESTAMP_LTZ" != target.name:
        moments = moments.wall_clock(zone)
    elif target.name == "TIMESTAMP_LTZ" != source.name:
        moments = moments.instants(zone)
    return moments.to_arrow(target)


def spell_values(values: pa.Array, type: SqlType, zone: str) -> pa.Array:
    """The text that Flink's CAST gives."""
    match type.name:
        case "BOOLEAN":
            return pc.if_else(values, "TRUE", "FALSE")
        case "DECIMAL":
            return spell_decimals(values)
        case "FLOAT" | "DOUBLE":
            return spell_floats(values)
        case "TIME" | "TIMESTAMP" | "TIMESTAMP_LTZ":
            fraction = "." + "S" * type.precision if type.precision else ""
            moments = Moments.of(values).wall_clock(zone if type.name == "TIMESTAMP_LTZ" else "UTC")
            if type.name == "TIME":
                return pc.replace_substring_regex(write_times(moments, f"HH:mm:ss{fraction}"), r"(\.\d+?)0*$", r"\1")
            return write_times(moments, STANDARD + fraction)
        case "BYTES":
            return for_each_distinct(values, lambda value: value.decode(errors="replace"), STRING.arrow)
        case "ROW" | "ARRAY" | "MAP":
            members = zip(items_of(values), type.members, strict=True)
            texts = [spell_values(items, member, zone).fill_null("NULL") for items, (_, member) in members]
            if type.name == "ROW":
                return only(values.is_valid(), concat("(", pc.binary_join_element_wise(*texts, ", "), ")"))
            opening, closing = "[]" if type.name == "ARRAY" else "{}"
            entries = pc.binary_join_element_wise(*texts, "=")
            return concat(opening, pc.binary_join(as_lists(entries, values), ", "), closing)
    return values.cast(STRING.arrow)

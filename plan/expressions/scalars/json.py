"""JSON in strings. Python parses each distinct document of a batch, except where a plain path is followed in bulk."""

import base64
import json
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import Mask, as_lists, as_mask, concat, for_each_distinct, gather, items_of, on_distinct, only
from ...core.decimals import spell_floats
from ...core.moments import Moments
from ...core.ranks import owners_of, ranks
from ...core.time_writing import write_times
from ...core.types import BOOLEAN, NUMBERS, STRING, TIMESTAMPS, SqlType
from ..batch_cache import cached
from ..functions import Site, define, kernel, rule, symbol_of
from ..tree import Call, Expression, Literal
from .text import join_present

_STEP = re.compile(
    r"""(?P<deep>\.(?=\.))?(?:\.(?P<name>[^.\[\]\s*()]+)|\.\*|\.?\[(?:'(?P<single>[^']*)'|"(?P<double>[^"]*)"|\*"""
    r"""|(?P<indexes>-?\d+(?: *, *-?\d+)*)|(?P<range>(?:-?\d+)?:(?:-?\d+)?))\])"""
)
_MISSING, _STOP = object(), "ERROR"
_COLLECTIONS: dict[str, Hashable] = {"NULL": None, "EMPTY ARRAY": "[]", "EMPTY OBJECT": "{}"}
_WRAPPERS: dict[str, Hashable] = {
    f"{words}{array}": words
    for words in ("WITHOUT", "WITH", "WITH CONDITIONAL", "WITH UNCONDITIONAL")
    for array in ("", " ARRAY")
}
# Each function's clauses, and what the keywords in them stand for. The first is the default.
_CLAUSES: dict[str, dict[str, dict[str, Hashable]]] = {
    "JSON_VALUE": {"ON EMPTY": {"NULL": None}, "ON ERROR": {"NULL": None}},
    "JSON_QUERY": {"ON EMPTY": _COLLECTIONS, "ON ERROR": _COLLECTIONS, "WRAPPER": _WRAPPERS},
    "JSON_EXISTS": {"ON ERROR": {"FALSE": False, "TRUE": True, "UNKNOWN": None}},
}
_RETURNED: dict[str, tuple[type, ...]] = {"BOOLEAN": (bool,), "INT": (int,), "BIGINT": (int,), "DOUBLE": (int, Decimal)}
_MIN_BULK_BYTES = 1 << 12
_TRIAL_ROWS = 256
# The numbers that Python would write in the same way, by the type that is returned.
_PLAIN_NUMBER = r"^(?:0|-?[1-9]\d*(?:\.\d+)?|-?0\.0{0,5}[1-9]\d*|-?0\.0{1,5})$"
_AS_WRITTEN = {"STRING": _PLAIN_NUMBER, "DOUBLE": _PLAIN_NUMBER, "INT": r"^-?\d{1,9}$", "BIGINT": r"^-?\d{1,18}$"}
# Compact JSON that Python would write in another way, or may find too deep to write.
_WRITTEN_OTHERWISE = r"\\u|[:,\[]-?(?:0\.0{6}|[\d.]+[eE])|^(?:[\[{][^\[{]*){200}"


def _refuse(constant: str) -> None:
    raise ValueError(constant)


_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=_refuse)


def _parse(text: str) -> Any:
    try:
        # Flink ignores what follows an object or an array.
        return _DECODER.raw_decode(text)[0] if text.startswith(("{", "[")) else _DECODER.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return _MISSING


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _dump(value: Any, in_order: Callable[[Any], list[str]] = list) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_dump(key)}:{_dump(value[key], in_order)}" for key in in_order(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_dump(item, in_order) for item in value) + "]"
    if isinstance(value, Decimal):
        return str(value)
    text = _encodable(json.dumps(value, ensure_ascii=False))
    return re.sub(r"\\(?:u(....)|.)", lambda escape: f"\\u{escape[1].upper()}" if escape[1] else escape[0], text)


def _within(value: Any) -> Iterator[Any]:
    """The value, and all that it holds at any depth."""
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _within(item)


def _read_step(step: re.Match[str]) -> tuple[Callable[[Any], list[Any]], bool]:
    """A function that gives what the step finds in a value, and whether that is never more than one thing."""
    name = next((text for text in step.group("name", "single", "double") if text is not None), None)
    indexes = [int(text) for text in (step["indexes"] or "").split(",") if text]
    part = slice(*(int(text) if text else None for text in (step["range"] or ":").split(":")))

    def find(value: Any) -> list[Any]:
        if isinstance(value, dict):
            return [value[name]] if name in value else [] if step.lastgroup not in (None, "deep") else [*value.values()]
        if name is not None or not isinstance(value, list):
            return []
        return [value[index] for index in indexes if -len(value) <= index < len(value)] if indexes else value[part]

    if step["deep"]:
        return lambda value: [found for each in _within(value) for found in find(each)], False
    return find, name is not None or len(indexes) == 1


def _plain_step(step: re.Match[str]) -> str | int | None:
    """The key or the position, of a step that takes just one."""
    if step["deep"]:
        return None
    if re.fullmatch(r"-?\d{1,9}", step["indexes"] or ""):
        return int(step["indexes"])
    return next((text for text in step.group("name", "single", "double") if text is not None), None)


def _read_path(path: str) -> tuple[bool, Callable[[Any], Any], list[str | int | None]]:
    """Whether the path is lax, a function that follows it, and its plain steps.

    From a step that may find many on, the function gives a list.
    """
    match = re.fullmatch(rf"\s*(?i:(lax|strict)\s+)?\$((?:{_STEP.pattern})*)\s*", path)
    if not match:
        raise ValueError("this JSON path is not supported\nWrite one like $.a.b, $.a[0], $['a b'] or $.a[*].b.")
    steps = [_read_step(step) for step in _STEP.finditer(match[2])]

    def follow(value: Any) -> Any:
        for index, (find, finds_one) in enumerate(steps):
            if not finds_one:
                found = [value]
                for find, _ in steps[index:]:
                    found = [item for each in found for item in find(each)]
                return (
                    found
                    if isinstance(value, dict | list) or (index == 0 and value not in (None, _MISSING))
                    else _MISSING
                )
            if not (found := find(value)):
                return _MISSING
            value = found[0]
        return value

    return (match[1] or "").lower() == "lax", follow, list(map(_plain_step, _STEP.finditer(match[2])))


@rule("IS JSON")
def _is_json_rule(site: Site) -> Expression:
    text, shape = site.take("STRING, SYMBOL")
    return site.make([text], BOOLEAN, symbol_of(shape))


@kernel("IS JSON")
def _is_json(call: Call, texts: pa.Array) -> pa.Array:
    def fits(text: str) -> bool:
        value = _parse(text)
        shape = "OBJECT" if isinstance(value, dict) else "ARRAY" if isinstance(value, list) else "SCALAR"
        return value is not _MISSING and call.constants[0] in ("VALUE", shape)

    return for_each_distinct(texts, fits, pa.bool_()).fill_null(False)


@rule(*_CLAUSES)
def _search_rule(site: Site) -> Expression:
    """Each clause becomes a constant: its name, and a tuple of its value or else _STOP."""
    text, path = site.take("STRING, STRING, ANY?...")[:2]
    given = dict(zip_longest(map(symbol_of, site.arguments[2::2]), site.arguments[3::2]))
    type = BOOLEAN if site.name == "JSON_EXISTS" else STRING
    if site.name == "JSON_VALUE" and "RETURNING" in given:
        type = given.pop("RETURNING").type
        if type.name not in (*_RETURNED, "STRING"):
            raise site.misuse(f"It can return STRING, {', '.join(_RETURNED)}. CAST the result for another type.")
    if site.name == "JSON_QUERY" and "RETURNING" in given:
        type = given.pop("RETURNING").type
        if str(type) not in ("STRING", "ARRAY<STRING>"):
            raise site.misuse("It can return STRING or ARRAY<STRING>. CAST the result for another type.")
    constants: list[Hashable] = []
    for clause, keywords in _CLAUSES[site.name].items():
        if type.name == "ARRAY" and keywords is _COLLECTIONS:
            keywords = {"NULL": None, "EMPTY ARRAY": ()}
        choice = given.pop(clause, None)
        word = symbol_of(choice) if choice else next(iter(keywords))
        if word in keywords or (word == _STOP and clause != "WRAPPER"):
            constants.append((clause, (keywords[word],) if word in keywords else _STOP))
        elif site.name == "JSON_VALUE" and isinstance(choice, Literal) and _suits(choice, type):
            constants.append((clause, (float(str(choice.value)) if type.name == "DOUBLE" else choice.value,)))
        else:
            default = f" or DEFAULT with a constant {type}" if site.name == "JSON_VALUE" else ""
            raise site.misuse(f"{clause} takes {', '.join(keywords)}{default}.")
    if given:
        raise site.misuse(f"It has no clause {next(iter(given))}.")
    return site.make([text, path], type, *constants)


def _suits(default: Literal, type: SqlType) -> bool:
    wider = {"BIGINT": ("INT",), "DOUBLE": NUMBERS}.get(type.name, ())
    return default.value is not None and default.type.name in (type.name, *wider)


def _element(value: Any) -> str | None:
    return None if value is None else _encodable(value) if isinstance(value, str) else _dump(value, sorted)


@kernel(*_CLAUSES, settings=(1,))
def _search(call: Call, texts: pa.Array, path: str) -> pa.Array:
    lax, follow, steps = _read_path(path)
    clauses: dict[str, Any] = dict(constant for constant in call.constants if isinstance(constant, tuple))

    def fallback(clause: str) -> Any:
        if clauses[clause] == _STOP:
            raise ValueError(f"the path gives no such value\nTo get NULL instead, leave out ERROR {clause}.")
        return clauses[clause][0]

    def search(text: str) -> Any:
        document = _parse(text)
        return fallback("ON ERROR") if document is None else answer(follow(document))

    def answer(found: Any) -> Any:
        value = None if found is _MISSING else found
        if value is None and not lax:
            return fallback("ON ERROR")
        if call.function == "JSON_EXISTS":
            return value is not None
        if value is None:
            return fallback("ON EMPTY")
        if call.function == "JSON_QUERY":
            (wrapper,) = clauses["WRAPPER"]
            if wrapper != "WITHOUT" and not (wrapper == "WITH CONDITIONAL" and isinstance(value, list)):
                value = [value]
        if isinstance(value, dict | list) != (call.function == "JSON_QUERY"):
            return fallback("ON EMPTY" if lax else "ON ERROR")
        if call.type.name == "ARRAY":
            return list(map(_element, value)) if isinstance(value, list) else fallback("ON ERROR")
        if call.type.name == "STRING":
            return _encodable(value) if isinstance(value, str) else _dump(value)
        if type(value) not in _RETURNED[call.type.name]:
            raise ValueError(f"the value is not of type {call.type}\nLeave out RETURNING, and use TRY_CAST.")
        return float(str(value)) if call.type.name == "DOUBLE" else value

    def search_all(texts: pa.Array) -> pa.Array:
        if steps and None not in steps and texts.nbytes >= _MIN_BULK_BYTES:
            return _search_in_bulk(call, texts, tuple(step for step in steps if step is not None), search, answer)
        return for_each_distinct(texts, search, call.type.arrow)

    try:
        repeats = len(texts[:_TRIAL_ROWS].unique()) * 2 < _TRIAL_ROWS < len(texts)
        return on_distinct(texts, search_all) if repeats else search_all(texts)
    except RecursionError:
        raise ValueError("the document is nested too deeply") from None


def _search_in_bulk(
    call: Call,
    texts: pa.Array,
    steps: tuple[str | int, ...],
    search: Callable[[str], Any],
    answer: Callable[[Any], Any],
) -> pa.Array:
    """`search` gives the result for a document, and `answer` for what the path finds. They get what is not plain."""
    # A job that searches little never loads the parser.
    from ..json_documents import Documents
    from ..json_values import suits_parser

    type = call.type.arrow
    if not all(suits_parser(str(step)) for step in steps):
        return for_each_distinct(texts, search, type)
    values, unknown = cached(Documents, texts).find(steps)
    waiting = ~unknown & as_mask(texts.is_valid())
    pieces = []

    def settle(rows: Mask, results: pa.Array) -> None:
        pieces.append((pa.array(np.flatnonzero(rows)), results))
        waiting[rows] = False

    # Values of these kinds have the same result, whatever they hold.
    alike: dict[str, Any] = {"n\n": None, "t": True, "f": False}
    alike |= {} if call.function == "JSON_QUERY" else {"{[": []}
    alike |= {'"-0123456789': ""} if call.function == "JSON_EXISTS" else {}
    for first, value in alike.items():
        if (rows := waiting & values.begin_with(first)).any():
            settle(rows, pa.array([answer(value)], type).take(np.zeros(np.count_nonzero(rows), np.int32)))
    if call.function == "JSON_VALUE" and call.type.name in _AS_WRITTEN and waiting.any():
        scalars, is_string = values.scalars(), values.begin_with('"')
        rows = waiting & is_string & (call.type.name == "STRING")
        if (numbers := waiting & ~is_string).any():
            rows[numbers] = as_mask(pc.match_substring_regex(scalars.filter(numbers), _AS_WRITTEN[call.type.name]))
        if rows.all():
            return scalars.cast(type)
        settle(rows, scalars.filter(rows).cast(type))
    elif ("WRAPPER", ("WITHOUT",)) in call.constants and call.type.name == "STRING":
        rows = waiting & values.begin_with("{[")
        compact = values[rows].compact()
        is_same = as_mask(pc.invert(pc.match_substring_regex(compact, _WRITTEN_OTHERWISE)))
        rows[np.flatnonzero(rows)] = is_same
        settle(rows, compact.filter(is_same))
    if waiting.any():
        found = values[waiting].lines()
        settle(waiting.copy(), for_each_distinct(found, lambda text: answer(_DECODER.decode(text)), type))
    if unknown.any():
        settle(unknown, for_each_distinct(texts.filter(unknown), search, type))
    return gather(pieces, len(texts), type)


# Writing


@rule("JSON_STRING")
def _json_string_rule(site: Site) -> Expression:
    def writable(type: SqlType) -> bool:
        plain = type.name in (*NUMBERS, *TIMESTAMPS, "STRING", "BYTES", "BOOLEAN", "NULL", "ROW", "ARRAY")
        plain = plain or (type.name == "MAP" and type.members[0][1].name == "STRING")
        return plain and all(writable(member) for _, member in type.members)

    (value,) = site.take("ANY")
    if not writable(value.type):
        raise site.misuse("It cannot write DATE, TIME, or the keys of a MAP unless they are strings. Use CAST.")
    return site.make([value], STRING, name="JSON_STRING")


@kernel("JSON_STRING")
def _json_string(_: Call | None, values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type):
        items = [_json_string(None, item).fill_null("null") for item in items_of(values)]
        if pa.types.is_list(values.type):
            return concat("[", pc.binary_join(as_lists(items[0], values), ","), "]")
        if pa.types.is_map(values.type):
            order = np.lexsort((ranks(items_of(values)[0]), owners_of(values)))
            entries = pc.binary_join_element_wise(*items, ":").take(order)
            return concat("{", pc.binary_join(as_lists(entries, values), ","), "}")
        fields = dict(zip(values.type.names, items, strict=True))
        members = [concat(f"{_dump(name)}:", fields[name]) for name in sorted(fields)]
        return only(values.is_valid(), concat("{", join_present(",", *members), "}"))
    if pa.types.is_binary(values.type):
        return concat('"', for_each_distinct(values, base64.b64encode, pa.string()), '"')
    if pa.types.is_timestamp(values.type):
        exact = write_times(Moments.of(values), "yyyy-MM-dd'T'HH:mm:ss.SSSSSSSSS")
        return concat('"', pc.ascii_rtrim(pc.ascii_rtrim(exact, "0"), "."), 'Z"' if values.type.tz else '"')
    if pa.types.is_floating(values.type):
        if not pc.all(pc.is_finite(values), min_count=0).as_py():
            raise ValueError("JSON has no NaN or Infinity")
        return for_each_distinct(spell_floats(values.cast(pa.float64())), lambda text: str(Decimal(text)), pa.string())
    return for_each_distinct(values, _dump, pa.string()) if values.type == pa.string() else values.cast(pa.string())


@define("JSON", "STRING", STRING)
def _as_json(texts: pa.Array) -> pa.Array:
    """Text that JSON_OBJECT and JSON_ARRAY take as it is, and do not quote."""

    def rewritten(text: str) -> str | None:
        if (value := _parse(text)) is _MISSING and text.strip():
            raise ValueError("the text is not JSON\nTest it first, with IS JSON.")
        try:
            return None if value is _MISSING else _dump(value, sorted)
        except RecursionError:
            raise ValueError("the document is nested too deeply") from None

    return for_each_distinct(texts, rewritten, pa.string())


@define("JSON_QUOTE", "STRING", STRING)
def _quote(texts: pa.Array) -> pa.Array:
    return for_each_distinct(texts, lambda text: json.dumps(text).replace("/", "\\/"), pa.string())


@define("JSON_UNQUOTE", "STRING", STRING)
def _unquote(texts: pa.Array) -> pa.Array:
    def unquoted(text: str) -> str:
        value = _parse(text) if text.startswith('"') and text.endswith('"') else None
        return _encodable(value) if isinstance(value, str) else text

    return for_each_distinct(texts, unquoted, pa.string())


@rule("JSON_OBJECT", "JSON_ARRAY")
def _json_collection(site: Site) -> Expression:
    if not site.arguments:
        return site.make([Literal(None, STRING)], STRING)
    on_null, *values = site.take("SYMBOL, ANY...")

    def member(value: Expression) -> Expression:
        text = value if _is_collection(value) else _json_string_rule(replace(site, arguments=(value,)))
        return site.call("COALESCE", text, Literal("null", STRING)) if symbol_of(on_null) == "NULL" else text

    if site.name == "JSON_ARRAY":
        return site.make([member(value) for value in values], STRING)
    keys = [key.value if isinstance(key, Literal) else None for key in values[::2]]
    if not all(isinstance(key, str) for key in keys):
        raise site.misuse("Each key is a constant string.")
    entries = sorted(dict(zip(map(str, keys), values[1::2], strict=True)).items())
    members = [site.call("CONCAT", Literal(f"{_dump(key)}:", STRING), member(value)) for key, value in entries]
    return site.make(members, STRING)


def _is_collection(value: Expression) -> bool:
    return isinstance(value, Call) and value.function in ("JSON", "JSON_OBJECT", "JSON_ARRAY")


@kernel("JSON_OBJECT", "JSON_ARRAY")
def _enclose(call: Call, *members: pa.Array) -> pa.Array:
    opening, closing = "{}" if call.function == "JSON_OBJECT" else "[]"
    return concat(opening, join_present(",", *members), closing)

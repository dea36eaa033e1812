"""JSON records one at a time. This reader has every rule, and the quicker ones leave to it what they are unsure of."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa

from ....plan.core.arrays import Ints
from ....plan.core.types import SqlType
from ....plan.stages.tables import Field
from ...options import TableOptions
from ..base import batch_of
from ..faults import Fault, Faults, Spoils, add_fault
from .names import Members, Spellings
from .selection import Selection, fields_read
from .wrappers import PANDAS_FIX, Envelopes, is_union


class _Number(str):
    """A number as it was written, so that no digit is lost."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number)
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
UNION_CHOICES = ("unwrap", "keep")
_ONE_PER_LINE = "Put each record on one line; jq -c '.[]?' turns a JSON array into lines, and jq -c . a run of objects."


class RecordReader:
    def __init__(
        self, fields: tuple[Field, ...], declared: tuple[Field, ...], options: TableOptions, spellings: Spellings
    ) -> None:
        self.fields = fields
        self.members = [(column.name, column.type) for column in fields]
        self.declared = [(column.name, column.type) for column in declared]
        self.needs_all = options.flag("fail-on-missing-field")
        self._unions = options.choice("avro-unions", UNION_CHOICES)
        self.finds_unions = self._unions != "keep"
        self._unions_option = options.name("avro-unions")
        self._spellings = spellings
        self.envelopes = Envelopes(declared)
        self._found: list[Fault] = []  # in the record being read

    def keys_in(self, text: bytes) -> list[str] | None:
        """Where a record has the fields, if it has them all and spells them as the input does."""
        try:
            record = _DECODER.decode(text.decode())
        except ValueError:
            return None
        keys = []
        for name, _ in self.members:
            key = self._spellings.key_in(record, name, self.declared) if type(record) is dict else None
            if key is None or not self._spellings.is_settled("", name, key):
                return None
            keys.append(key)
        return keys

    def read(
        self, texts: list[bytes], numbers: list[int], faults: Faults, finds_all: bool
    ) -> tuple[pa.RecordBatch, Ints]:
        """Rows with text for every scalar, and each row's record number."""
        rows: list[tuple[Any, ...]] = []
        origins: list[int] = []
        for text, number in zip(texts, numbers, strict=True):
            self._found = []
            found = self._rows_of(text.decode())
            rows += found
            origins += [number] * len(found)
            for fault in self._found:
                add_fault(faults, number, fault)
            if self._found and not finds_all:
                break
        columns = [pa.array([row[at] for row in rows], text_type(kind)) for at, (_, kind) in enumerate(self.members)]
        return batch_of(columns, self.fields, len(rows)), np.array(origins, np.int64)

    def _rows_of(self, text: str) -> list[tuple[Any, ...]]:
        try:
            value = _DECODER.decode(text)
        except json.JSONDecodeError as error:
            self._found.append(_syntax_fault(error))
            return []
        if _SURROGATE.search(text):
            value = _without_lone_surrogates(value)
        rows = []
        for record in value if type(value) is list else [value]:
            if type(record) is not dict:
                fix = PANDAS_FIX if type(record) is list else _ONE_PER_LINE
                self._found.append(Fault(f"a record must be a JSON object, not {_kind_of(record)}.", fix))
                return []
            if self._holds_objects(record) and (fault := self.envelopes.table_fault(record)):
                self._found.append(fault)
                return []
            rows.append(self._row(record, self.members, self.declared, ""))
        return rows

    def _holds_objects(self, record: dict[str, Any]) -> bool:
        return any(type(record.get(name)) is dict and not kind.members for name, kind in self.members)

    def _row(self, record: dict[str, Any], wanted: Members, siblings: Members, above: str) -> tuple[Any, ...]:
        row, spellings = [], self._spellings
        for name, kind in wanted:
            key = name if name in record else spellings.key_in(record, name, siblings)
            if key is None and self.needs_all:
                fix = "Add it, or drop 'fail-on-missing-field'."
                self._found.append(Fault(f"the field {above}{name} is missing.", fix))
            if key is not None and (key != name or spellings.keys or spellings.learns) and "{}" not in above:
                path = above.replace("[]", "") + name
                if (expected := spellings.expected(path, name, key)) != key:
                    self._found.append(spellings.doubt(path, key, expected, name))
                    key = None
            value = None if key is None else record[key]
            is_plain = value is None or (isinstance(value, str) and not kind.members)
            row.append(value if is_plain else self._value(value, kind, above + name))
        return tuple(row)

    def _value(self, value: Any, kind: SqlType, path: str) -> Any:
        if type(value) is dict and self.finds_unions and is_union(value, kind):
            if self._unions is None and kind.name in ("STRING", "MAP"):  # which could also take the object itself
                cause = f"{path} is {_as_json(value)[:60]}, which is how Avro's JSON wraps the value of a union."
                option = self._unions_option
                fix = f"Add '{option}' = 'unwrap' to read the value, or '{option}' = 'keep' to read the object."
                self._found.append(Fault(cause, fix, Spoils.FIELD))
                return None
            (value,) = value.values()
        match kind.name, value:
            case _, None:
                return None
            case "ROW", dict() if isinstance(kind, Selection):
                return dict(zip(kind.names, self._row(value, fields_read(kind), kind.members, f"{path}."), strict=True))
            case "ROW", dict():
                return self._row(value, kind.members, kind.members, f"{path}.")
            case "MAP", dict():
                keys = filter(value.__contains__, kind.names) if isinstance(kind, Selection) else value
                return [(key, self._value(value[key], kind.members[1][1], path + "{}")) for key in keys]
            case "ARRAY", list():
                return [self._value(item, kind.members[0][1], f"{path}[]") for item in value]
            case _, str() | bool() if not kind.members:
                return value if isinstance(value, str) else _as_json(value)
            case "STRING", _:
                return _as_json(value)
        cause = f"{path} is {_kind_of(value)}, which {kind} cannot hold."
        self._found.append(Fault(cause, "Declare the type that it has.", Spoils.FIELD))
        return None


def _without_lone_surrogates(value: Any) -> Any:
    """Half of an emoji is no character. It becomes a question mark, as in Flink."""
    if isinstance(value, dict):
        return {_without_lone_surrogates(key): _without_lone_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_lone_surrogates, value))
    return value.encode(errors="replace").decode() if type(value) is str else value


def text_type(kind: SqlType) -> pa.DataType:
    match kind.name:
        case "ROW":
            return pa.struct([(name, text_type(member)) for name, member in kind.members])
        case "ARRAY":
            return pa.list_(text_type(kind.members[0][1]))
        case "MAP":
            return pa.list_(pa.struct([("key", pa.string()), ("value", text_type(kind.members[1][1]))]))
    return pa.string()


def _as_json(value: Any) -> str:
    """A value as compact JSON, which is what Flink puts in a STRING column."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(key)}:{_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_json, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _kind_of(value: Any) -> str:
    kinds = {dict: "an object", list: "an array", str: "a string", _Number: "a number", bool: "a boolean"}
    return kinds.get(type(value), "null")


def _syntax_fault(error: json.JSONDecodeError) -> Fault:
    text = error.doc.strip()
    if text in ("{", "[", "[{") or text.endswith("},") or error.msg == "Extra data":
        return Fault("this line is not one whole JSON record.", _ONE_PER_LINE)
    if error.pos >= len(error.doc.rstrip()):
        return Fault("this is not valid JSON: the record ends too soon.")
    return Fault(f"this is not valid JSON: {error.msg.removesuffix(' at').lower()} at character {error.pos + 1}.")

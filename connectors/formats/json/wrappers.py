"""JSON whose columns lie deeper than the table says: in an envelope, in a table of pandas, or in Avro's unions."""

import json
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from ....plan.core.arrays import Ints, Mask, as_mask
from ....plan.core.types import SqlType
from ....plan.stages.tables import Field
from ..arrays import bytes_of, matches, pieces_of
from ..faults import Fault, Faults
from ..names import folded, spelled_pattern
from ..text_format import ParsedRows, Records

PANDAS_FIX = "Write a record on each line. In pandas: to_json(path, orient='records', lines=True, date_format='iso')."
_ENVELOPES = {"payload", "after", "before", "data", "value", "_source", "message", "detail", "body", "event", "record"}
_LISTS = ("data", "records", "results", "rows", "items")
_AVRO_SCALARS = {"string", "int", "long", "float", "double", "boolean", "bytes"}
_AVRO_NAME = re.compile(r"(?:[A-Za-z_]\w*\.)+[A-Z]\w*")
# Finds, in compact text, at least the objects that `is_union` takes for a scalar.
SCALAR_UNION = rf'^\{{"(?:{"|".join(sorted(_AVRO_SCALARS))}|[^"]*\.[A-Z][^"]*)":(?:"(?:[^"\\]|\\.)*"|[^",]*)\}}$'


def names_a_type(key: str) -> bool:
    return key[:1].isupper() or bool(_AVRO_NAME.fullmatch(key))


def is_union(value: dict[str, Any], kind: SqlType) -> bool:
    """Avro's JSON puts a value that may be null in an object, under the name of its type."""
    if len(value) != 1:
        return False
    ((key, inner),) = value.items()
    match kind.name:
        case "ARRAY":
            return key == "array" and isinstance(inner, list)
        case "MAP":
            return key == "map" and isinstance(inner, dict)
        case "ROW":
            members = {folded(name) for name, _ in kind.members}
            return names_a_type(key) and folded(key) not in members and bool(members & _keys(inner))
    return isinstance(inner, str | bool) and (key in _AVRO_SCALARS or bool(_AVRO_NAME.fullmatch(key)))


class Envelopes:
    """Finds the records that would give NULLs, or one row for many, because their columns are a level down."""

    def __init__(self, declared: tuple[Field, ...]) -> None:
        self._declared = {folded(column.name): column.type for column in declared}
        self._wrapping_keys = {key for key in (*_ENVELOPES, *_LISTS) if folded(key) not in self._declared}
        self._unwrapped: list[Ints] = []
        starts = [key for key in ("columns", "schema", *_LISTS) if key not in self._declared]
        indexed = r'"(?:\d+"\s*:\s*\{|[^"]*"\s*:\s*\{\s*"\d+"\s*:)'
        self._whole_table = rf'^\s*\{{\s*(?:"(?:{"|".join(starts)})"\s*:\s*[\[{{]|{indexed})'

    def note_keys(self, numbers: Ints, keys: Collection[str]) -> None:
        """These records are objects with no other keys, and none is a table with one of the columns."""
        if self._wrapping_keys.isdisjoint(keys):
            self._unwrapped.append(numbers)

    def _suspects(self, records: Records, found: ParsedRows) -> Mask:
        """The rows in which half of the columns came out NULL, although their record has the name of one."""
        batch, suspect = found.batch, np.zeros(len(found.origins), bool)
        nulls = {name: as_mask(values.is_null()) for name, values in _with_nulls(batch)}
        if len(nulls) * 2 < batch.num_columns or not len(suspect):
            return suspect
        is_sparse = np.sum([*nulls.values(), suspect], axis=0) * 2 >= batch.num_columns
        if self._unwrapped and batch.num_columns:  # under any other key, only all columns together are an envelope
            scalars = [as_mask(values.is_valid()) for values in batch.columns if not values.type.num_fields]
            is_sparse &= ~(
                np.isin(found.origins, np.concatenate(self._unwrapped)) & np.any([*scalars, suspect], axis=0)
            )
        if not is_sparse.any():
            return suspect
        is_same = np.array_equal(records.numbers, found.origins)
        text = records.text if is_same else records.text.take(np.searchsorted(records.numbers, found.origins))
        if _are_flat(text):
            return suspect
        if not batch.num_columns:
            return matches(text, self._whole_table)
        for name, is_null in nulls.items():
            if (rows := is_null & is_sparse).any():
                spelled = spelled_pattern(name)
                suspect[rows] |= matches(text.filter(rows), rf'(?i)"{spelled}\\?"\s*(?::\s*[^n\s]|[,\]])')
        return suspect

    def refuse(self, records: Records, found: ParsedRows, faults: Faults, finds_all: bool) -> None:
        """`found` are the rows that some of the records gave."""
        if not (suspect := self._suspects(records, found)).any():
            return
        records = records.where(np.isin(records.numbers, found.origins[suspect]))
        for text, number in zip(records.text.to_pylist(), records.numbers.tolist(), strict=True):
            record = json.loads(text, parse_int=str, parse_float=str)
            record = record[0] if isinstance(record, list) and record else record
            if isinstance(record, dict) and (fault := self.table_fault(record) or self._envelope_fault(record)):
                faults[number] = fault
                if not finds_all:
                    return

    def table_fault(self, record: dict[str, Any]) -> Fault | None:
        cause = "this line holds a whole table, as pandas writes it, and not one record."
        return Fault(cause, PANDAS_FIX) if self._is_table(record) else None

    def _envelope_fault(self, record: dict[str, Any]) -> Fault | None:
        outside = self._count(_keys(record))
        if outside * 2 > len(self._declared):
            return None
        for key, value in record.items():
            inside = 0 if folded(key) in self._declared else self._count(_keys(_unquoted(value, key)))
            is_usual = key in _ENVELOPES or (key in _LISTS and isinstance(value, list))
            is_plain = not outside and inside > 1 and inside * 2 > len(self._declared)
            if (is_usual and inside > outside) or is_plain:
                return _enveloped(record, key)
        payload = record.get("payload")
        if "payload" not in self._declared and not outside and self._count(_keys(payload, ("after", "before"))):
            return _enveloped(record, "payload")
        return None

    def _is_table(self, record: dict[str, Any]) -> bool:
        if isinstance(record.get("data"), list) and "data" not in self._declared:  # 'split' and 'table'
            return isinstance(record.get("columns"), list) or "fields" in _keys(record.get("schema"))
        inners = list(record.values())
        if not inners or not all(isinstance(inner, dict) and inner for inner in inners):
            return False
        if all(key.isdigit() and key not in self._declared for key in record):  # 'index'
            return bool(self._count(_keys(inners[0])))
        kinds = [kind for key in record if (kind := self._declared.get(folded(key))) and not kind.members]
        if not kinds or any(inner.keys() != inners[0].keys() or is_union(inner, kinds[0]) for inner in inners):
            return False
        has_typed = len(inners) > 1 and any(kind.name != "STRING" for kind in kinds)
        return has_typed or all(key.isdigit() for key in inners[0])  # 'columns'

    def _count(self, keys: Collection[str]) -> int:
        return sum(key in self._declared for key in keys)


def _enveloped(record: dict[str, Any], key: str) -> Fault:
    value = record[key]
    cause = f"the table's columns are not at the top of this record, but inside its field {key}."
    if name := _change_format(record):
        schema = " and 'debezium-json.schema-include' = 'true'" * (key == "payload")
        fix = f"This is a change to a table. Read it with 'format' = '{name}'{schema}."
        return Fault(cause, f"{fix} To take each change as an event, declare the envelope's own fields.")
    if isinstance(value, list):
        return Fault(cause, f"Put each element on a line of its own, as jq -c '.{key}[]' does.")
    if isinstance(value, str):
        return Fault(cause, f"Declare `{key}` STRING, and compute each column from it with JSON_VALUE.")
    fix = f"Declare `{key}` ROW<...> with the columns in it, and compute each from that, as in: c AS `{key}`.c."
    return Fault(cause, fix)


def _change_format(record: dict[str, Any]) -> str | None:
    if any("op" in keys and keys & {"after", "before"} for keys in (_keys(record), _keys(record.get("payload")))):
        return "debezium-json"
    is_canal = isinstance(record.get("data"), list) and record.get("type") in ("INSERT", "UPDATE", "DELETE")
    return "canal-json" if is_canal else None


def _keys(value: Any, below: tuple[str, ...] = ()) -> set[str]:
    """The folded keys of an object or of an array's first one, or those of the objects under some of its keys."""
    value = value[0] if isinstance(value, list) and value else value
    if not isinstance(value, dict):
        return set()
    return {key for name in below for key in _keys(value.get(name))} if below else {*map(folded, value)}


def _unquoted(value: Any, key: str) -> Any:
    """An envelope may hold its record as text."""
    if key in _ENVELOPES and isinstance(value, str) and value.startswith("{"):
        return dict.fromkeys(re.findall(r'"([^"\\]*)"\s*:', value))
    return value


def _with_nulls(batch: pa.RecordBatch) -> list[tuple[str, pa.Array]]:
    return [(name, values) for name, values in zip(batch.schema.names, batch.columns, strict=True) if values.null_count]


def _are_flat(records: pa.Array) -> bool:
    pieces = pieces_of(bytes_of(records))
    return sum(np.count_nonzero(codes | 0x20 == ord("{")) for codes in pieces) == len(records)  # [ differs by that bit

"""JSON records of any shape, read a column at a time.

A record gives just what `RecordReader` would give, or else it is marked as doubtful and left to that reader. So every
fault is found and worded there.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....plan.core.arrays import Ints, Mask, as_mask
from ....plan.core.types import SqlType
from ....plan.expressions.json_values import JsonItems, JsonValues, MemberParser
from ..arrays import matches
from ..names import folded
from ..text_format import Records
from .names import Members, Spellings
from .objects import ObjectParser, Objects, keys_of_map
from .records import RecordReader, text_type
from .selection import Selection, fields_read
from .wrappers import SCALAR_UNION, names_a_type


@dataclass(frozen=True)
class _Column:
    values: pa.Array
    doubtful: Mask


@dataclass(frozen=True)
class ColumnReader:
    """`parsers` are kept from one batch to the next."""

    rules: RecordReader
    spellings: Spellings
    parsers: dict[tuple[str, Members], ObjectParser]

    def read(self, records: Records) -> tuple[list[pa.Array], Mask]:
        """Columns with text for every scalar, and the doubtful records. They are UTF-8, and not nested too deeply."""
        wanted = self.rules.members
        objects = self._parse(records.text, wanted, "")
        doubtful, holds_object = objects.refused.copy(), np.zeros(len(records), bool)
        columns = []
        fields = self._fields(objects.members, wanted, self.rules.declared, "", doubtful)
        for values, (name, kind) in zip(fields, wanted, strict=True):
            column = self._column(values, kind, name)
            columns.append(column.values)
            doubtful |= column.doubtful
            if not kind.members:
                holds_object |= values.begin_with("{")
        doubtful |= _may_be_tables(records.text, objects, holds_object)
        if objects.keys is not None:
            self.rules.envelopes.note_keys(records.numbers[~doubtful], objects.keys)
        return columns, doubtful

    def _parse(self, lines: pa.Array, wanted: Members, above: str) -> Objects:
        key = above, tuple(wanted)
        if key not in self.parsers:
            self.parsers[key] = ObjectParser(wanted, is_row=bool(above))
        return self.parsers[key].parse(lines)

    def _fields(
        self, members: dict[str, JsonValues], wanted: Members, declared: Members, above: str, doubtful: Mask
    ) -> list[JsonValues]:
        """Each under its own name, or else under another spelling that is not declared. Adds to `doubtful`."""
        others = defaultdict(list)
        if self.spellings.style != "exact":
            for key in members.keys() - dict(declared).keys():
                others[folded(key)].append(key)
        fields = []
        for name, _ in wanted:
            values = members[name] if name in members else JsonValues.absent(len(doubtful))
            has_name = is_found = values.are_present()
            if not self.spellings.is_settled(above, name, name):
                doubtful |= has_name
            for key in others[folded(name)]:
                if (is_used := members[key].are_present() & ~has_name).any():
                    doubtful |= is_used & is_found if self.spellings.is_settled(above, name, key) else is_used
                    values = members[key][is_used].spread(is_used, values) if is_found.any() else members[key]
                    is_found = is_found | is_used
            if self.rules.needs_all:
                doubtful |= ~is_found
            fields.append(values)
        return fields

    def _column(self, values: JsonValues, kind: SqlType, path: str) -> _Column:
        if not kind.members:
            return self._scalars(values, kind)
        fits = values.begin_with("[" if kind.name == "ARRAY" else "{")
        read = {"ROW": self._rows, "ARRAY": self._arrays, "MAP": self._maps}[kind.name]
        if fits.all():
            return read(values, kind, path)
        found, doubtful = read(values[fits], kind, path), ~values.are_null()
        doubtful[fits] = found.doubtful
        return _Column(found.values.take(pa.array(np.cumsum(fits) - 1, mask=~fits)), doubtful)

    def _scalars(self, values: JsonValues, kind: SqlType) -> _Column:
        texts, is_nested = values.scalars(), values.begin_with("{[")
        if kind.name != "STRING" or not is_nested.any():
            return _Column(texts, is_nested)
        compact, doubtful = values[is_nested].compact(), is_nested.copy()
        doubtful[is_nested] = as_mask(compact.is_null()) | (self.rules.finds_unions and matches(compact, SCALAR_UNION))
        return _Column(pc.replace_with_mask(texts, is_nested, compact), doubtful)

    def _rows(self, values: JsonValues, kind: SqlType, path: str) -> _Column:
        members, doubtful = values.members, np.zeros(len(values), bool)
        wanted = fields_read(kind)
        if members is None:
            objects = self._parse(values.lines(), wanted, f"{path}.")
            members, doubtful = objects.members, objects.refused
        fields = self._fields(members, wanted, kind.members, f"{path}.", doubtful)
        if self.rules.finds_unions:
            for key in filter(names_a_type, members):
                doubtful |= members[key].begin_with("{[") & ~np.any([each.are_present() for each in fields], axis=0)
        columns = {name: pa.nulls(len(values), text_type(member)) for name, member in kind.members}
        for field, (name, field_kind) in zip(fields, wanted, strict=True):
            column = self._column(field, field_kind, f"{path}.{name}")
            columns[name] = column.values
            doubtful |= column.doubtful
        return _Column(pa.StructArray.from_arrays(list(columns.values()), list(columns)), doubtful)

    def _arrays(self, values: JsonValues, kind: SqlType, path: str) -> _Column:
        items = JsonItems.of_valid_arrays(values.lines())
        return _grouped(self._column(items.values, kind.members[0][1], f"{path}[]"), items)

    def _maps(self, values: JsonValues, kind: SqlType, path: str) -> _Column:
        if isinstance(kind, Selection):
            return self._some_entries(values, kind, path)
        items = JsonItems.of_objects(values.lines())
        keys, column = items.keys.scalars(), self._column(items.values, kind.members[1][1], path + "{}")
        doubtful = column.doubtful
        if self.rules.finds_unions and (is_object := items.values.begin_with("{")).any():
            doubtful = doubtful | (is_object & as_mask(pc.equal(keys, "map")))
        return _grouped(_Column(pa.StructArray.from_arrays([keys, column.values], ["key", "value"]), doubtful), items)

    def _some_entries(self, values: JsonValues, kind: Selection, path: str) -> _Column:
        members, doubtful = values.members, np.zeros(len(values), bool)
        if members is None:
            if (parser := _parser_of_map(kind)) is None:
                return _Column(pa.nulls(len(values), text_type(kind)), ~doubtful)
            members, doubtful = parser.parse(values.lines())
        if self.rules.finds_unions:
            doubtful |= members["map"].begin_with("{")
        columns = [self._column(members[key], kind.members[1][1], path + "{}") for key in kind.names]
        doubtful |= np.any([column.doubtful for column in columns], axis=0)
        owners, numbers = np.column_stack([members[key].are_present() for key in kind.names]).nonzero()
        items = pa.concat_arrays([column.values for column in columns]).take(numbers * len(values) + owners)
        entries = pa.StructArray.from_arrays([pa.array(kind.names).take(numbers), items], ["key", "value"])
        return _Column(_lists(entries, owners, len(values)), doubtful)


@lru_cache(maxsize=64)
def _parser_of_map(kind: Selection) -> MemberParser | None:
    return MemberParser(keys) if (keys := keys_of_map(kind)) else None


def _lists(items: pa.Array, owners: Ints, length: int) -> pa.Array:
    offsets = np.append(0, np.bincount(owners, minlength=length).cumsum())
    return pa.ListArray.from_arrays(pa.array(offsets.astype(np.int32)), items)


def _grouped(column: _Column, items: JsonItems) -> _Column:
    lists = _lists(column.values, items.owners, len(items.refused))
    return _Column(lists, items.refused | _owning(items, column.doubtful))


def _owning(items: JsonItems, chosen: Mask) -> Mask:
    found = np.zeros(len(items.refused), bool)
    found[items.owners[chosen]] = True
    return found


def _may_be_tables(records: pa.Array, objects: Objects, among: Mask) -> Mask:
    """A table of pandas has nothing but objects, or else a list of data beside its columns or its schema."""
    if not among.any():
        return among
    suspect = among.copy()
    keys = objects.keys
    if keys is not None and ("data" not in keys or not ("columns" in keys or "schema" in keys)):
        for values in objects.members.values():
            suspect &= values.begin_with("{\n")
    if suspect.any():
        items = JsonItems.of_objects(records.filter(suspect))
        is_data = as_mask(pc.equal(items.keys.scalars(), "data")) & items.values.begin_with("[")
        suspect[suspect] = ~_owning(items, ~items.values.begin_with("{")) | _owning(items, is_data)
    return suspect

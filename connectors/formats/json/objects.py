"""Finds the members of JSON objects that may hold some fields, under any spelling."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ....plan.core.arrays import Mask
from ....plan.core.types import SqlType
from ....plan.expressions.json_values import DICTS, REFUSALS, JsonValues, Keys, MemberParser, keys_in, suits_parser
from ..arrays import matches
from ..names import folded, spelled_pattern
from .names import Members
from .selection import Selection, fields_read
from .wrappers import names_a_type

_MAX_KEYS = 128  # the parser goes through its list for each key that is out of order
_LESSON_RECORDS = _MAX_KEYS + 1  # enough to see at once that each has a key of its own


@dataclass(frozen=True)
class Objects:
    """`members` has those that may be fields. A refused line has none.

    `keys` has all that occur, and perhaps more, if they are known.
    """

    keys: Collection[str] | None
    members: dict[str, JsonValues]
    refused: Mask


class _Place:
    """The objects at one place of an input.

    While each has all fields under their own names, no other key matters. Once one `lacks` a field, their keys are
    learnt, and the parser refuses any other. So no record need be searched for other spellings.
    """

    def __init__(self, fields: Members, is_row: bool) -> None:
        self._fields, self._is_row = dict(fields), is_row
        self._spellings = Counter(map(folded, self._fields))
        self.keys: dict[str, None] = dict.fromkeys(self._fields)
        self.lacks = False
        self.has_many_keys = False  # too many to be listed, so `keys` has only those that may be fields
        alone = [(folded(name), kind) for name, kind in fields if self._spellings[folded(name)] == 1]
        self._rows = {name: _Place(fields_read(kind), is_row=True) for name, kind in alone if kind.name == "ROW"}
        self._maps = {name: keys for name, kind in alone if (keys := keys_of_map(kind))}

    def suits_parser(self) -> bool:
        return len(self.keys) <= len(self._fields) + _MAX_KEYS and all(map(suits_parser, self.keys))

    def lacking(self, members: dict[str, JsonValues], among: Mask) -> Mask:
        """A record counts too if it may be a table or an envelope: by an object for a scalar, or by many NULLs."""
        found = np.zeros(len(among), bool)
        for name, kind in self._fields.items():
            found |= members[name].begin_with("\n" if kind.members or self._is_row else "\n{")
        if not self._is_row and self._fields:
            found |= np.sum([members[name].are_null() for name in self._fields], axis=0) * 2 >= len(self._fields)
        return found & among

    def note_lacks(self, members: dict[str, JsonValues], among: Mask) -> bool:
        """True if these are the first to lack a field, here or in a ROW below."""
        if is_new := not self.lacks and bool(self.lacking(members, among).any()):
            self.lacks, self.keys = True, {}
        for key, values in members.items():
            if values.members is not None and (row := self._rows.get(folded(key))):
                is_new |= row.note_lacks(values.members, values.begin_with("{"))
        return is_new

    def note_keys(self, text: Any) -> bool:
        """True if this object has something new."""
        is_new = False
        with suppress(*REFUSALS):
            members = DICTS.decode(text)
            if is_new := self.lacks and not self.has_many_keys and not members.keys() <= self.keys.keys():
                self.keys |= dict.fromkeys(members)
                if not self.suits_parser():
                    self.has_many_keys, self.keys = True, dict.fromkeys(self._fields)
            for key, value in members.items() if self._rows else ():
                is_new |= folded(key) in self._rows and self._rows[folded(key)].note_keys(value)
        return is_new

    def note_wanted_keys(self, lines: pa.Array) -> bool:
        """True if they have a new one."""
        keys, known = pa.array(list(keys_in(lines)), pa.string()), len(self.keys)
        spelled = f"^(?i:{'|'.join(map(spelled_pattern, self._fields))})$"
        near = keys.filter(matches(keys, rf"{spelled}|^[^a-z0-9]|\." if self._is_row else spelled))
        self.keys |= dict.fromkeys(sorted(filter(self._wants, near.to_pylist())))
        return len(self.keys) > known

    def for_parser(self) -> Keys:
        spellings = Counter(map(folded, self.keys))
        members: dict[str, bool | Keys] = {}
        for key in self.keys:
            row, inner = self._rows.get(folded(key)), self._maps.get(folded(key))
            inner = row.for_parser() if row and not row.has_many_keys and row.suits_parser() else inner
            members[key] = inner if inner and spellings[folded(key)] == 1 else self._wants(key)
        return Keys(members, are_closed=self.lacks and not self.has_many_keys)

    def _wants(self, key: str) -> bool:
        """In place of a ROW there may be one of Avro's unions."""
        return folded(key) in self._spellings or (self._is_row and names_a_type(key))


def keys_of_map(kind: SqlType) -> Keys | None:
    """Those to take, if only some are read. One of Avro's unions would have the key `map`."""
    if isinstance(kind, Selection) and kind.name == "MAP" and all(map(suits_parser, kind.names)):
        return Keys(dict.fromkeys([*kind.names, "map"], True))
    return None


class ObjectParser:
    """For the objects at one place of an input, and the ROWs in them."""

    def __init__(self, fields: Members, is_row: bool) -> None:
        self._place = _Place(fields, is_row)
        self._parser: MemberParser | None = None

    def parse(self, lines: pa.Array) -> Objects:
        while self._parser or self._place.suits_parser():
            self._parser = self._parser or MemberParser(self._place.for_parser())
            members, refused = self._parser.parse(lines)
            if not self._learn(lines, members, refused):
                return Objects(self._place.keys if self._parser.keys.are_closed else None, members, refused)
            self._parser = None
        return Objects(None, {}, np.ones(len(lines), bool))

    def _learn(self, lines: pa.Array, members: dict[str, JsonValues], refused: Mask) -> bool:
        """True if the lines must be parsed again."""
        place = self._place
        if place.note_lacks(members, ~refused):
            self._note_keys(lines[:_LESSON_RECORDS])
            return True
        if refused.any() and self._note_keys(lines.filter(refused)):
            return True
        if place.has_many_keys and (lacking := place.lacking(members, ~refused)).any():
            return place.note_wanted_keys(lines.filter(lacking))
        return False

    def _note_keys(self, lines: pa.Array) -> bool:
        for start in range(0, len(lines), _LESSON_RECORDS):
            if sum(map(self._place.note_keys, lines[start : start + _LESSON_RECORDS].to_pylist())):
                return True
        return False

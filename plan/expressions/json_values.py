"""Many JSON values at once, taken apart and left as they were written.

msgspec checks the syntax and finds each member. It takes nothing that Python's parser refuses, and of two equal keys it
also keeps the last. What it refuses, such as NaN or half of an emoji, is left to the caller.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count, pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw
from msgspec.json import Decoder, Encoder

from ..core.arrays import Bytes, Ints, Mask, codes_of, cut_at, only

REFUSALS = (msgspec.DecodeError, RecursionError)
DICTS = Decoder(dict[str, Raw])
_STRINGS, _LISTS, _TREES = Decoder(str), Decoder(list[Raw]), Decoder(float_hook=Raw)
_ENCODER = Encoder()
_PIECE_BYTES = 1 << 15  # the objects made of more would leave the processor's cache, and take three times as long
_NEWLINE = ord("\n")
_ABSENT = Raw(b"")
_NO_FIELD_NAME = re.compile(r'["\\\x00-\x1f]')
_CHANGED_AS_INTEGER = r"[:,\[]\s*(?:-0[\s,\]}]|-?\d{100})"


@dataclass(frozen=True)
class Keys:
    """For each key: True to take its value, False to pass over it, or what to do with the members of its object.

    If they `are_closed`, an object may have no others.
    """

    members: Mapping[str, "bool | Keys"]
    are_closed: bool = False


@dataclass(frozen=True)
class JsonValues:
    """Valid values in `codes`, in their order there. Each is followed by a line break, and is absent if it is empty.

    Values whose `members` were taken with them have lost their text. All but objects and null then look like a number.
    """

    codes: Bytes
    starts: Ints
    ends: Ints
    first: Bytes
    members: "dict[str, JsonValues] | None" = None

    @staticmethod
    def of_text(pieces: list[bytes]) -> "JsonValues":
        codes = np.frombuffer(b"".join(pieces), np.uint8)
        (ends,) = (codes == _NEWLINE).nonzero()
        starts = np.zeros(len(ends), np.int64)
        np.add(ends[:-1], 1, out=starts[1:])
        return JsonValues(codes, starts, ends, codes.take(starts))

    @staticmethod
    def absent(length: int) -> "JsonValues":
        zeros = np.zeros(length, np.int64)
        return JsonValues(np.zeros(0, np.uint8), zeros, zeros, np.full(length, _NEWLINE, np.uint8))

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Mask | Ints | slice) -> "JsonValues":
        members = self.members and {key: values[chosen] for key, values in self.members.items()}
        first = np.ascontiguousarray(self.first[chosen])
        return JsonValues(self.codes, self.starts[chosen], self.ends[chosen], first, members)

    def spread(self, places: Mask | Ints, over: "JsonValues") -> "JsonValues":
        """The values `over`, with these in some places. Those are absent, or were parsed together with these."""
        starts, ends, first = over.starts.copy(), over.ends.copy(), over.first.copy()
        starts[places], ends[places], first[places] = self.starts, self.ends, self.first
        return JsonValues(self.codes, starts, ends, first)

    def begin_with(self, characters: str) -> Mask:
        found: Mask = self.first == ord(characters[0])
        for character in characters[1:]:
            found |= self.first == ord(character)
        return found

    def are_present(self) -> Mask:
        return ~self.begin_with("\n")

    def are_null(self) -> Mask:
        """Also true for those that are absent."""
        return self.begin_with("n\n")

    def lines(self) -> pa.Array:
        """Each value's JSON and a line break."""
        return _between(self.codes, self.starts, self.ends + 1, self.begin_with("\n"))

    def scalars(self) -> pa.Array:
        """What each string says, and numbers and booleans as written. NULL for all else."""
        is_string = self.begin_with('"')
        texts = _between(self.codes, self.starts + is_string, self.ends - is_string, self.begin_with("n\n{["))
        codes, offsets = codes_of(texts)
        if not (is_backslash := codes == ord("\\")).any():
            return texts
        is_escaped = np.zeros(len(self), bool)
        is_escaped[is_string] = np.logical_or.reduceat(np.append(is_backslash, False), offsets[:-1][is_string])
        said = pa.array(_STRINGS.decode_lines(codes_of(self[is_escaped].lines())[0].data), pa.string())
        return said if len(said) == len(self) else pc.replace_with_mask(texts, is_escaped, said)

    def compact(self) -> pa.Array:
        """Of objects and arrays: no spaces, needless escapes or repeated keys. NULL where a number would change."""
        lines = self.lines()
        changes = pc.match_substring_regex(lines, _CHANGED_AS_INTEGER)
        refused = np.zeros(len(self), bool)
        pieces = _decoded(pc.if_else(changes, "{}\n", lines), _TREES, {}, refused)
        written = JsonValues.of_text(list(map(_ENCODER.encode_lines, pieces)))
        return only(pc.invert(changes), _between(written.codes, written.starts, written.ends, refused))


@dataclass(frozen=True)
class JsonItems:
    """The elements of arrays or the members of objects. `owners` has the line of each. A refused line has none."""

    keys: JsonValues
    values: JsonValues
    owners: Ints
    refused: Mask

    @staticmethod
    def of_arrays(lines: pa.Array) -> "JsonItems":
        return JsonItems._of(lines, _LISTS, [], lambda _: (), iter)

    @staticmethod
    def of_valid_arrays(lines: pa.Array) -> "JsonItems":
        """If they hold only scalars, without escapes or odd spaces, the commas outside strings say where each is."""
        codes = codes_of(lines)[0].copy()
        if any((codes == ord(character)).any() for character in "{\\"):
            return JsonItems.of_arrays(lines)
        (marks,) = ((codes == ord(",")) | (codes == ord("[")) | (codes == ord("]")) | (codes == ord('"'))).nonzero()
        if (is_quote := codes.take(marks) == ord('"')).any():
            marks = marks.compress(~(is_quote | np.logical_xor.accumulate(is_quote)))
        is_opening = codes.take(marks) == ord("[")
        (places,) = (~is_opening).nonzero()
        starts, ends, owners = marks.take(places - 1) + 1, marks.take(places), places - np.arange(len(places)) - 1
        starts += codes.take(starts) == ord(" ")
        first = codes.take(starts)
        if len(marks) - len(places) > len(lines) or (np.minimum(first, codes.take(ends - 1)) <= ord(" ")).any():
            return JsonItems.of_arrays(lines)
        codes[ends] = _NEWLINE
        (kept,) = (starts < ends).nonzero()
        values = JsonValues(codes, starts, ends, first)[kept]
        return JsonItems(JsonValues.absent(0), values, owners.take(kept), np.zeros(len(lines), bool))

    @staticmethod
    def of_objects(lines: pa.Array) -> "JsonItems":
        return JsonItems._of(lines, DICTS, {}, iter, dict.values)

    @staticmethod
    def _of(lines: pa.Array, decoder: "Decoder[Any]", blank: Any, *parts: Callable[[Any], Any]) -> "JsonItems":
        refused = np.zeros(len(lines), bool)
        lengths: list[int] = []
        texts: tuple[list[bytes], list[bytes]] = [], []
        for piece in _decoded(lines, decoder, blank, refused):
            lengths += map(len, piece)
            for text, part in zip(texts, parts, strict=True):
                text.append(_ENCODER.encode_lines(list(chain.from_iterable(map(part, piece)))))
        owners = np.arange(len(lines)).repeat(np.array(lengths, np.int64))
        keys, values = map(JsonValues.of_text, texts)
        if len(values) > len(owners):
            return JsonItems._of(_without_inner_breaks(lines), decoder, blank, *parts)
        return JsonItems(keys, values, owners, refused)


def suits_parser(key: str) -> bool:
    return not _NO_FIELD_NAME.search(key)


class MemberParser:
    """Takes some members of objects. It refuses other values, and other keys wherever `keys` are closed."""

    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self._names: dict[str, Any] = {"OBJECT": Raw(b"{"), "NULL": Raw(b"n"), "OTHER": Raw(b"0"), "ABSENT": _ABSENT}
        self._steps: list[str] = []
        self._taken: list[str] = []
        self._decoder = Decoder(self._struct(keys, "top"))
        # Written out, a loop gets fields several times as fast as attrgetter does. No key is in its text.
        steps = [*self._steps, f"values += ({''.join(f'{value}, ' for value in self._taken)})"]
        body = "".join(f"        {step}\n" for step in steps)
        exec(f"def flatten(rows):\n    values = []\n    for top in rows:\n{body}    return values", self._names)
        self._flatten = self._names["flatten"]

    def parse(self, lines: pa.Array) -> tuple[dict[str, JsonValues], Mask]:
        """The members, and which lines are refused and so have none. A line is UTF-8, and ends in a line break."""
        refused = np.zeros(len(lines), bool)
        pieces = _decoded(lines, self._decoder, self._decoder.type(), refused)
        values = JsonValues.of_text(list(map(_ENCODER.encode_lines, map(self._flatten, pieces))))
        if len(values) > len(lines) * len(self._taken):
            return self.parse(_without_inner_breaks(lines))
        columns = count()

        def members(keys: Keys) -> dict[str, JsonValues]:
            found = {}
            for key, inner in keys.members.items():
                if inner is not False:
                    column = values[next(columns) :: len(self._taken)]
                    found[key] = column if inner is True else replace(column, members=members(inner))
            return found

        return members(self.keys), refused

    def _struct(self, keys: Keys, variable: str) -> Any:
        fields: list[tuple[str, Any, Any]] = []
        for number, inner in enumerate(keys.members.values()):
            name, value = f"field{number}", f"{variable}.field{number}"
            if isinstance(inner, bool):
                self._taken += [value] * inner
                fields.append((name, Raw, _ABSENT))
            else:
                below = f"{variable}_{number}"
                other = f"NULL if {below} is None else ABSENT if {below} is ABSENT else OTHER"
                self._taken.append(f"kind_{below}")
                self._steps += [
                    f"if type({below} := {value}) is type_{below}: kind_{below} = OBJECT",
                    f"else: kind_{below}, {below} = {other}, blank_{below}",
                ]
                struct = self._struct(inner, below)
                self._names |= {f"type_{below}": struct, f"blank_{below}": struct()}
                fields.append((name, struct | str | float | bool | list[Raw] | None, _ABSENT))
        renamed = {f"field{number}": key for number, key in enumerate(keys.members)}
        return msgspec.defstruct("Members", fields, rename=renamed, forbid_unknown_fields=keys.are_closed, gc=False)


def keys_in(lines: pa.Array) -> set[str]:
    """Those of all objects."""
    keys: set[str] = set()
    for piece in _decoded(lines, DICTS, {}, np.zeros(len(lines), bool)):
        keys.update(*piece)
    return keys


def _decoded(lines: pa.Array, decoder: "Decoder[Any]", blank: Any, refused: Mask) -> Iterator[list[Any]]:
    """What the lines hold, a few at a time. Those that are refused give `blank`, and are marked."""
    codes, offsets = codes_of(lines)
    cuts = sorted({*offsets.searchsorted(np.arange(0, len(codes), _PIECE_BYTES)).tolist(), len(lines)})
    last = offsets[1:] - 2
    last -= codes.take(last, mode="clip") == ord("\r")
    # A line in brackets cannot run on into the next such: no string holds a line break, and a comma would be missing.
    is_enclosed = (codes.take(offsets[:-1]) | 0x20 == ord("{")) & (codes.take(last, mode="clip") | 0x20 == ord("}"))
    are_enclosed, data = is_enclosed.all(), codes.data
    for (start, end), (low, high) in zip(pairwise(cuts), pairwise(offsets[cuts].tolist()), strict=True):
        found = []
        if are_enclosed or is_enclosed[start:end].all():
            try:  # noqa: SIM105
                found = decoder.decode_lines(bytes(data[low:high]))
            except REFUSALS:
                pass
        if len(found) != end - start:
            found, remaining = [], iter(lines[start:end].view(pa.binary()).to_pylist())
            while len(found) < end - start:
                try:
                    found.extend(map(decoder.decode, remaining))
                except REFUSALS:
                    refused[start + len(found)] = True
                    found.append(blank)
        yield found


def _without_inner_breaks(lines: pa.Array) -> pa.Array:
    """A carriage return is allowed in just the same places, and does not end a value."""
    codes, offsets = codes_of(lines)
    codes = np.where(codes == _NEWLINE, np.uint8(ord("\r")), codes)
    codes[offsets[1:] - 1] = _NEWLINE
    return cut_at(codes, offsets)


def _between(codes: Bytes, starts: Ints, ends: Ints, is_null: Mask) -> pa.Array:
    edges = np.zeros(2 * len(starts) + 1, np.int32)
    edges[1::2], edges[2::2] = starts, ends
    if has_nulls := is_null.any():
        edges[1::2] *= ~is_null
        edges[2::2] *= ~is_null
        edges = np.maximum.accumulate(edges)
    chosen = pa.array(np.arange(1, len(edges), 2, dtype=np.int32), mask=is_null if has_nulls else None)
    return pc.take(cut_at(codes, edges, pa.string()), chosen, boundscheck=False)

"""Follows plain JSON paths through a column of documents, which the calls of one batch parse only once."""

from functools import lru_cache
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import Mask, as_mask, codes_of, concat
from .json_values import JsonItems, JsonValues, Keys, MemberParser

Steps = tuple[str | int, ...]  # keys and positions

_MAX_PATHS = 64
_MAX_KEYS_AT_ONCE = 8  # of a path
_CACHED_BYTES = 1 << 18
_HUGE_NUMBER = r"(?:^|[:,\[])\s*-?(?:[\d.]+[eE][-+]?\d{16}|\d{100})"  # Python may refuse a whole document for one


class _Asked:
    """The runs of keys that calls have wanted below one path. From the second batch on, one call takes them all."""

    def __init__(self) -> None:
        self._known: tuple[frozenset[Steps], MemberParser] | None = None

    def parser_with(self, keys: Steps) -> MemberParser:
        known = self._known
        if known is None or keys not in known[0]:
            paths = frozenset([keys, *(known[0] if known and len(known[0]) < _MAX_PATHS else ())])
            known = self._known = paths, MemberParser(_tree(list(paths)))
        return known[1]


@lru_cache(maxsize=256)
def _asked_below(steps: Steps) -> _Asked:
    return _Asked()


def _tree(paths: list[Steps]) -> Keys:
    """Where one path ends and another goes on, the value is taken whole."""
    below = {str(key): [path[1:] for path in paths if path[0] == key] for key, *_ in sorted(paths)}
    return Keys({key: () in rests or _tree(rests) for key, rests in below.items()})


class Documents:
    def __init__(self, texts: pa.Array) -> None:
        self._lines = concat(texts.fill_null("{}") if texts.null_count else texts, "\n")
        self._is_odd = _have_huge_numbers(self._lines)
        self._found: dict[Steps, tuple[JsonValues, Mask]] = {}

    def find(self, steps: Steps) -> tuple[JsonValues, Mask]:
        """What lies at the end of one step or more, and the documents for which that is not known."""
        while steps not in self._found:
            length = max((at for at in range(len(steps)) if steps[:at] in self._found), default=0)
            self._go_on(steps[:length], steps[length:])
        return self._found[steps]

    def _go_on(self, above: Steps, steps: Steps) -> None:
        """Takes the first of the steps, and perhaps more."""
        if above:
            values, unknown = self._found[above]
            fits = values.begin_with("{" if isinstance(steps[0], str) else "[")
            lines = values[fits].lines()
        else:
            lines, unknown, fits = self._lines, self._is_odd, np.ones(len(self._lines), bool)
        found, refused = _element(lines, steps[0]) if isinstance(steps[0], int) else _members(lines, above, steps)
        unknown = unknown.copy()
        unknown[fits] |= refused
        for path, values in found.items():
            aligned = values if fits.all() else values.spread(fits, JsonValues.absent(len(fits)))
            self._found[above + path] = aligned, unknown


def _members(lines: pa.Array, above: Steps, steps: Steps) -> tuple[dict[Steps, JsonValues], Mask]:
    keys = tuple(takewhile(lambda step: isinstance(step, str), steps[:_MAX_KEYS_AT_ONCE]))
    members, refused = _asked_below(above).parser_with(keys).parse(lines)
    return _leaves(members, ()), refused


def _leaves(members: dict[str, JsonValues], above: Steps) -> dict[Steps, JsonValues]:
    found: dict[Steps, JsonValues] = {}
    for key, values in members.items():
        found |= {(*above, key): values} if values.members is None else _leaves(values.members, (*above, key))
    return found


def _element(lines: pa.Array, position: int) -> tuple[dict[Steps, JsonValues], Mask]:
    items = JsonItems.of_arrays(lines)
    bounds = items.owners.searchsorted(np.arange(len(lines) + 1))
    wanted = (bounds[1:] if position < 0 else bounds[:-1]) + position
    is_found = (bounds[:-1] <= wanted) & (wanted < bounds[1:])
    return {(position,): items.values[wanted[is_found]].spread(is_found, JsonValues.absent(len(lines)))}, items.refused


def _have_huge_numbers(lines: pa.Array) -> Mask:
    """Only the lines with 16 digits in a row are searched. Those are found with a bit for each byte."""
    codes, offsets = codes_of(lines)
    cuts = range(_CACHED_BYTES, len(codes), _CACHED_BYTES)
    parts = [np.packbits(part - ord("0") < 10, bitorder="little") for part in np.split(codes, cuts)]
    runs = np.concatenate([*parts, np.zeros(16 - len(parts[-1]) % 8, np.uint8)]).view("<u8")
    for shift in (1, 2, 4, 8):
        runs[:-1] &= (runs[:-1] >> shift) | (runs[1:] << (64 - shift))
    before = np.append(0, np.cumsum(runs != 0))
    suspect: Mask = before[(offsets[1:] >> 6) + 1] > before[offsets[:-1] >> 6]
    if suspect.any():
        suspect[suspect] = as_mask(pc.match_substring_regex(lines.filter(suspect), _HUGE_NUMBER))
    return suspect

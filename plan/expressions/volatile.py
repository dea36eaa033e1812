"""Clocks and random values: calls that may give another value each time they are computed.

Each function is a pure expression around a draw, which takes no argument and cannot fail. A worker says what its draws
give by putting its `Draws` in use. The planner sees to it that each is made once for a row: see physical/volatile.
"""

import hashlib
import itertools
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa

from ..core.arrays import Ints, from_numpy, only, to_numpy
from ..core.types import BIGINT, DATE, DOUBLE, INT, STRING, TIMESTAMP, TIMESTAMP_LTZ, SqlType
from ..core.wall_clock import wall_clock_ms
from .functions import Site, kernel, rule
from .java_random import MOST_BITS, as_doubles, below, first_states, following, sequence
from .predicates import walk
from .tree import Call, Column, Expression, Literal

_CLOCKS = {
    **dict.fromkeys(("NOW", "CURRENT_TIMESTAMP", "CURRENT_ROW_TIMESTAMP"), TIMESTAMP_LTZ),
    **dict.fromkeys(("CURRENT_TIME", "LOCALTIME"), SqlType("TIME")),
    "CURRENT_DATE": DATE,
    "LOCALTIMESTAMP": TIMESTAMP,
}
VOLATILE = {*_CLOCKS, "RAND", "RAND_INTEGER", "UUID", "UNIX_TIMESTAMP"}
_HEX_PAIRS = np.frombuffer("".join(f"{byte:02x}" for byte in range(256)).encode(), np.uint16)
_SITES = itertools.count()


@dataclass(frozen=True)
class Use:
    """The constant of a draw. With a `seed` it follows Java's sequence, for whole numbers below `bound`.

    Draws that are written alike are equal, so that a SELECT can name a key of its GROUP BY; `site` tells them apart.
    The planner then gives each its own `number`.
    """

    is_volatile: ClassVar[bool] = True

    seed: int | None = None
    bound: int | None = None
    number: int = 0
    site: int = field(default_factory=lambda: next(_SITES), compare=False)

    def __str__(self) -> str:
        parts = {"seed ": self.seed, "below ": self.bound, "#": self.number or None}
        return ", ".join(f"{label}{value}" for label, value in parts.items() if value is not None)


def is_volatile(expression: Expression) -> bool:
    """True of a draw, and of any call with a constant that `is_volatile`, as a user's function may be."""
    return isinstance(expression, Call) and any(getattr(each, "is_volatile", False) for each in expression.constants)


def volatile_calls(expressions: Iterable[Expression]) -> list[Call]:
    return [part for each in expressions for part in walk(each) if isinstance(part, Call) and is_volatile(part)]


def is_clock(call: Call) -> bool:
    return call.function == "NOW"


def site_of(call: Call) -> int | None:
    """Where the script has a random draw."""
    return use.site if isinstance(use := call.constants[0], Use) and not is_clock(call) else None


class DrawnColumns:
    """Takes draws out of expressions, into columns of their own. All clocks share one."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self.values: dict[str, Expression] = {}
        self._numbers = numbers
        self._columns: dict[int | None, Column] = {}

    def without_draws(self, expression: Expression) -> Expression:
        match expression:
            case Call(constants=(Use() as use,)):
                if (site := site_of(expression)) not in self._columns:
                    number = next(self._numbers)
                    self._columns[site] = self._add(
                        replace(expression, constants=(replace(use, number=number),)), number
                    )
                return self._columns[site]
            case Call(arguments=arguments) if volatile_calls(arguments):
                return replace(expression, arguments=tuple(map(self.without_draws, arguments)))
        return expression

    def column_for(self, expression: Expression) -> Column:
        return self._add(expression, next(self._numbers))

    def _add(self, expression: Expression, number: int) -> Column:
        self.values[f"$drawn {number}"] = expression
        return Column(f"$drawn {number}", expression.type)


@dataclass(frozen=True)
class Draws:
    """The time, and for each draw an endless series of values that depends only on `seed`. They begin at `start`."""

    now_ms: int
    seed: str
    start: int = 0
    taken: Counter[Call] = field(default_factory=Counter)

    @staticmethod
    def current() -> "Draws":
        return _IN_USE.get() or Draws(wall_clock_ms(), secrets.token_hex(16))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)

    def values(self, call: Call, use: Use, count: int) -> pa.Array:
        if is_clock(call):
            return pa.array(np.full(count, self.now_ms), call.type.arrow)
        if use.seed is not None:
            return pa.array(self._of_java(call, use.seed, use.bound, count))
        key = hashlib.sha256(f"{self.seed} {call.function} {use}".encode()).digest()[:16]
        series = np.random.Philox(key=int.from_bytes(key), counter=self._take(call, count))
        words = series.random_raw(4 * count).reshape(count, 4)  # one step of its counter for each row
        if call.function == "UUID":
            return _uuids(words[:, :2].copy().view(np.uint8))
        bits = (words[:, 0] >> np.uint64(11)).astype(np.int64)
        return pa.array(bits / 2**53 if call.type == DOUBLE else bits)

    def _take(self, call: Call, count: int) -> int:
        self.taken[call] += count
        return self.start + self.taken[call] - count

    def _of_java(self, call: Call, seed: int, bound: int | None, count: int) -> np.ndarray:
        if bound is None:
            states = sequence(seed, 2 * self._take(call, count), 2 * count)
            return as_doubles(states[::2], states[1::2])
        found: Ints = np.empty(0, np.int64)
        while missing := count - len(found):
            numbers, is_fair = below(sequence(seed, self._take(call, missing), missing), np.full(missing, bound))
            found = np.append(found, numbers[is_fair])
        return found


_IN_USE: ContextVar[Draws | None] = ContextVar("draws", default=None)


def _uuids(random: np.ndarray) -> pa.Array:
    """Version 4, from 16 random bytes for each."""
    random[:, 6], random[:, 8] = random[:, 6] & 0x0F | 0x40, random[:, 8] & 0x3F | 0x80
    texts = np.insert(_HEX_PAIRS[random].view(np.uint8), [8, 12, 16, 20], ord("-"), axis=1)
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(36), len(texts), [None, pa.py_buffer(texts.tobytes())])


def _draw(site: Site, name: str, type: SqlType, seed: int | None = None, bound: int | None = None) -> Call:
    return site.make([], type, Use(seed, bound), name=name)


def _constant(value: Expression) -> int | None:
    return value.value if isinstance(value, Literal) and isinstance(value.value, int) else None


@rule(*_CLOCKS)
def _clock(site: Site) -> Expression:
    site.take("")
    return site.cast(_draw(site, "NOW", TIMESTAMP_LTZ), _CLOCKS[site.name])


@rule("UUID")
def _uuid(site: Site) -> Expression:
    site.take("")
    return _draw(site, "UUID", STRING)


@rule("RAND")
def _rand(site: Site) -> Expression:
    """As in Flink, a seed that is no constant starts the sequence anew for each row."""
    if not (seeds := site.take("INTEGER?")):
        return _draw(site, "RAND", DOUBLE)
    return site.make(seeds, DOUBLE) if (seed := _constant(seeds[0])) is None else _draw(site, "RAND", DOUBLE, seed)


@kernel("RAND")
def _first_double(_: Call, seeds: pa.Array) -> pa.Array:
    states = first_states(to_numpy(seeds))
    return from_numpy(as_doubles(states, following(states)), seeds)


@rule("RAND_INTEGER")
def _rand_integer(site: Site) -> Expression:
    *seeds, bound = site.take("INTEGER, INTEGER?")
    if (most := _constant(bound)) is not None and not 0 < most < 2**MOST_BITS:
        raise site.misuse("Its last argument is an INT above 0, and the values are below it.")
    if seeds and _constant(seeds[0]) is None:
        return site.make([seeds[0], bound], INT)
    if seeds and most:
        return _draw(site, site.name, INT, _constant(seeds[0]), most)
    source = (
        _draw(site, site.name, BIGINT, _constant(seeds[0]), 2**MOST_BITS) if seeds else _draw(site, site.name, BIGINT)
    )
    return site.make([source, bound], INT)


@kernel("RAND_INTEGER")
def _first_integer(_: Call, seeds: pa.Array, bounds: pa.Array) -> pa.Array:
    limits = to_numpy(bounds.fill_null(1))
    if ((limits <= 0) | (limits >= 2**MOST_BITS)).any():
        raise ValueError("the bound is not an INT above 0\nGive it one, such as GREATEST(n, 1).")
    states = first_states(to_numpy(seeds))
    numbers, is_fair = below(states, limits)
    while len(again := np.flatnonzero(~is_fair)):
        states[again] = following(states[again])
        numbers[again], is_fair[again] = below(states[again], limits[again])
    return only(bounds.is_valid(), from_numpy(numbers, seeds))

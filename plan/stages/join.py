"""The stages that pair the rows of two inputs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import pyarrow as pa

from ..core.durations import spell_duration
from ..expressions.predicates import conjuncts, walk
from ..expressions.tree import Call, Expression, Literal, columns_of, spell
from .base import Distribution, Due, Identity, InputPruner, Lineage, PlanView, Section, Stage, Times, listed
from .columns import FINAL, PROCTIME
from .edges import Changes, Input, only_columns
from .spelling import as_sql, label, spell_holding

SIDES = ("left", "right")
FROM_THE_RIGHT = " from the right of "


@dataclass(frozen=True)
class Bounds:
    """How far a partner's time may lie from a row's own, both ends included."""

    lower_ms: int
    upper_ms: int

    def mirrored(self) -> Self:
        """The same range as the other side sees it."""
        return replace(self, lower_ms=-self.upper_ms, upper_ms=-self.lower_ms)


@dataclass(frozen=True)
class JoinSide:
    """`keys` have the types of the other side's keys. `time` counts milliseconds; it is None without bounds.

    An `outer` side's unmatched rows are padded. `wait` names a BIGINT column of milliseconds: a row
    is then held for that long after its time, if that is shorter than the bounds allow.
    `written` has each computed key or time in the names of the script's ON clause, for messages.
    """

    input: Input
    keys: tuple[str, ...]
    time: str | None
    outer: bool
    wait: str | None = None
    written: tuple[tuple[str, Expression], ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Join(Stage):
    """Pairs rows with equal keys, `right.time - left.time` within `bounds`, and `condition` true.

    The sides share no column name, and `schema` picks from both. Without bounds, rows are held until
    the input ends. `null_safe` is true for each key compared by IS NOT DISTINCT FROM.

    A `semi` join gives a left row only once, however many partners it has. Of the right side, its `schema` has at most
    a column that is always TRUE. A join that is `for_subquery` is the planner's own, and repeats no row by mistake.
    """

    left: JoinSide
    right: JoinSide
    bounds: Bounds | None
    null_safe: tuple[bool, ...]
    condition: Expression | None
    semi: bool = False
    for_subquery: bool = False

    @property
    def sides(self) -> tuple[JoinSide, JoinSide]:
        return self.left, self.right

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.left.input, self.right.input

    @property
    def leading_port(self) -> int:
        """The outer side, or else the left one."""
        return int(self.right.outer and not self.left.outer)

    def goes_by_marks(self, port: int) -> bool:
        """True if what it gives for a row of this side depends on whether that has had a match."""
        return self.sides[port].outer or (self.semi and port == 0)

    def time_of(self, port: int) -> str | None:
        return self.sides[port].time

    @property
    def unchecked_tables(self) -> Sequence[Input]:
        """Its inputs in which a PRIMARY KEY must not recur, though it would not notice. Events may recur."""
        return () if self.bounds or self.semi else self.inputs

    @property
    def finds_one_row(self) -> bool:
        """True if its dimension is declared to have at most one partner for a row."""
        return False

    def with_inputs(self, inputs: Sequence[Input]) -> Self:
        return replace(self, left=replace(self.left, input=inputs[0]), right=replace(self.right, input=inputs[1]))

    def distribution(self, port: int) -> Distribution:
        """Each copy of a left row would have a first match of its own."""
        side = self.sides[port]
        return Distribution("hash", side.keys, True, tuple(never_null(self, side)), self.semi and port == 1)

    def pruned(self, needed: set[str], prune: InputPruner) -> Self:
        return self._pruned(needed, set(), prune)

    def _pruned(self, needed: set[str], own: set[str], prune: InputPruner) -> Self:
        reads = needed | own | {FINAL} | (columns_of(self.condition) if self.condition else set())
        inputs = [
            prune(side.input, reads | {*side.keys, side.time or ""}, f"${name}_row")
            for name, side in zip(SIDES, self.sides, strict=True)
        ]
        cheapest = inputs[0].schema.field(self.left.time or 0)
        return replace(self.with_inputs(inputs), schema=only_columns(self.schema, needed) or pa.schema([cheapest]))

    def carried(self, port: int) -> Collection[str]:
        if self.bounds is None or self.dimension_port is not None or self.changes.updates:
            return ()
        side = self.sides[port]
        compared = {*side.keys, *(columns_of(self.condition) if self.condition else ())}
        return () if side.input.changes.updates else set(side.input.schema.names) - compared

    def filters_before(self, port: int) -> tuple[Collection[str], Expression | None]:
        # To lose a partner pads an outer row, and an outer row that fails ON is padded too.
        side, other = self.sides[port], self.sides[1 - port]
        return () if other.outer else side.input.schema.names, None if side.outer else self.condition

    def watermarks(self, inputs: Sequence[Times]) -> Times:
        bounds, now_ms = self.bounds or Bounds(0, 0), self.watermark_ms(inputs)
        waits_ms = bounds.upper_ms, -bounds.lower_ms
        return {
            name: min(time_ms, now_ms - max(wait_ms, 0))
            for times, wait_ms in zip(inputs, waits_ms, strict=True)
            for name, time_ms in times.items()
        }

    @property
    def version_columns(self) -> tuple[str, str] | None:
        """If the right rows are versions: the time from which each holds, and whether it deletes its key."""
        return None

    def watermark_ms(self, inputs: Sequence[Times]) -> int:
        return min(times.get(side.time or "", 0) for side, times in zip(self.sides, inputs, strict=True))

    @property
    def due(self) -> Due:
        if not (self.goes_by_marks(0) or self.goes_by_marks(1)):
            return Due("by watermark" if self.changes.updates else "at once")
        return Due("when padded" if self.bounds and not self.changes.updates else "by watermark")

    def history(self, wanted: Times, inputs: Sequence[Times]) -> Sequence[Times | None]:
        """Whether a row is padded depends on all its partners, even on those that are no longer held."""
        left, right, bounds = self.left.time or "", self.right.time or "", self.bounds
        if bounds is None or wanted.keys() - {left, right}:
            return None, None
        now_ms = self.watermark_ms(inputs)
        left_ms = min(held_ms := now_ms - max(bounds.upper_ms, 0), wanted.get(left, held_ms))
        right_ms = min(held_ms := now_ms + min(bounds.lower_ms, 0), wanted.get(right, held_ms))
        return (
            {left: min(left_ms, right_ms - bounds.upper_ms) if self.right.outer or right in wanted else left_ms},
            {right: min(right_ms, left_ms + bounds.lower_ms) if self.goes_by_marks(0) or left in wanted else right_ms},
        )

    def identity(self, index: int, inputs: Sequence[Lineage]) -> Identity:
        shape = {"range": f"{self.bounds.lower_ms} to {self.bounds.upper_ms} ms" if self.bounds else "unbounded"}
        for name, side, lineage in zip(SIDES, self.sides, inputs, strict=True):
            inner = "semi" if self.semi and side is self.left else "inner"
            shape |= {
                f"{name} key": lineage.of(side.keys),
                f"{name} time": lineage.of([column for column in (side.time, side.wait) if column]),
                f"{name} side": "outer" if side.outer else inner,
                f"{name} filter": listed(lineage.filters),
            }
        # A table joined to itself has the same origins on both sides, so those of the right side get a mark.
        both = inputs[0].origins | {name: f"{each}{FROM_THE_RIGHT}{index}" for name, each in inputs[1].origins.items()}
        shape["condition"] = spell(self.condition, both.__getitem__) if self.condition else "none"
        shape["treatment of NULL keys"] = listed(["equal" if safe else "unequal" for safe in self.null_safe])
        return Identity("semi join" if self.semi else "join", shape, {name: both[name] for name in self.schema.names})

    def explain(self, plan: PlanView) -> Section:
        kind = ("INNER", "RIGHT", "LEFT", "FULL")[2 * self.left.outer + self.right.outer]
        kind = ("mark" if self.left.outer else "semi") if self.semi else kind
        is_interval = self.bounds and not (self.left.time or "").startswith(PROCTIME)
        left, right = self.inputs
        keys = [
            f"{label(left, first)} {'IS NOT DISTINCT FROM' if null_safe else '='} {label(right, second)}"
            for first, second, null_safe in zip(self.left.keys, self.right.keys, self.null_safe, strict=True)
        ]
        lines = (
            *plan.feeds("Left from", left),
            *plan.feeds("Right from", right),
            f"Keys: {', '.join(keys)}." if keys else self._explain_no_key(),
            *([f"Further condition: {as_sql(self.condition)}."] if self.condition else []),
            *self._explain_time(),
            *(["A left row appears once, however many partners it has."] if self.semi else []),
            *(["The subquery's column is TRUE at a match, and otherwise NULL."] if kind == "mark" else []),
        )
        return Section("join", f"{kind} interval join" if is_interval else f"{kind} join", lines, tuple(self._traps()))

    def explain_wait(self, index: int, time: str) -> str | None:
        if self.bounds is None:
            return None
        is_left = time in self.left.input.schema.names
        side, hold_ms = (self.left, self.bounds.upper_ms) if is_left else (self.right, -self.bounds.lower_ms)
        start, hold = f"The join of stage {index + 1} holds that watermark back", spell_duration(max(hold_ms, 0))
        if time == side.time:
            return f"{start} by {hold}." if hold_ms > 0 else None
        if (side.time or "").startswith(PROCTIME):
            return f"{start} to its oldest row, so the output also waits for the state TTL: {hold} by the clock."
        until = f"the watermark passes {label(side.input, side.time or '')} + {hold}"
        return f"{start} to its oldest row, so the output also waits until {until}."

    def explain_recurring(self, port: int) -> str:
        """What follows if a side's key recurs."""
        keys = ", ".join(label(self.inputs[port], key) for key in self.sides[port].keys)
        return (
            f"If a value of ({keys}) recurs, as an ad's or a user's id does, one {SIDES[1 - port]} row matches every "
            f"{SIDES[port]} row with that value in range: one click counts for every showing. Join on an id that is "
            f"unique to each {SIDES[port]} row, or keep one match of each {SIDES[1 - port]} row with ROW_NUMBER()."
        )

    def explain_counting(self, index: int) -> str:
        """Why counting its pairs does not count the rows of its outer side."""
        kept, other = self.sides[self.leading_port], self.sides[1 - self.leading_port]
        identity = ", ".join(label(kept.input, name) for name in (*kept.keys, *filter(None, [kept.time])))
        first = label(other.input, other.time or other.input.schema.names[0])
        return (
            f"This counts the pairs that stage {index + 1} joins, so an impression with three clicks counts as three "
            "impressions. A run's summary reports how many rows matched more than once. To count each row once, "
            "keep its first match before you aggregate:\n"
            "SELECT * FROM (\n"
            f"  SELECT ..., ROW_NUMBER() OVER (PARTITION BY {identity or '...'} ORDER BY {first}) AS rn\n"
            "  FROM ... JOIN ... ON ...\n"
            ") WHERE rn = 1"
        )

    @property
    def longest_wait(self) -> str | None:
        bounds = self.bounds
        return f"a join's range of {spell_duration(max(bounds.upper_ms, -bounds.lower_ms))}" if bounds else None

    def _explain_time(self) -> Iterator[str]:
        if (bounds := self.bounds) is None:
            yield "No time bounds: both sides are held until the input ends."
        else:
            first, second = (label(side.input, side.time or "") for side in self.sides)
            ends = f"{spell_duration(bounds.lower_ms)} to {spell_duration(bounds.upper_ms)}"
            yield f"Bounds: {second} lies {ends} after {first}, both ends included."
            if first == second == "PROCTIME()":
                yield "The bounds come from the state TTL, by the clock: rows read further apart do not match."
            for name, time, hold_ms in ("left", first, bounds.upper_ms), ("right", second, -bounds.lower_ms):
                until = f"{time} {'-' if hold_ms < 0 else '+'} {spell_duration(abs(hold_ms))}"
                yield f"A {name} row is held until the watermark passes {until}."
        yield "A match appears at once."
        for name, side in zip(SIDES, self.sides, strict=True):
            if side.outer:
                yield f"A {name} row without a match {self._explain_padding()}."

    def _explain_no_key(self) -> str:
        return (
            "No key." if self.semi and not self.condition else "No key: every row is compared with every row in range."
        )

    def _explain_padding(self) -> str:
        return "appears once, padded with NULLs, when it is no longer held"

    def _traps(self) -> Iterator[str]:
        if self.bounds and self.bounds.lower_ms > self.bounds.upper_ms:
            yield "The lower bound lies above the upper one, so no rows can match."
        for condition in conjuncts(self.condition) if self.condition else ():
            one_sided = any(columns_of(condition) <= set(each.schema.names) for each in self.inputs)
            if one_sided and any(
                isinstance(part, Call) and part.function in ("HASH_CODE", "%") for part in walk(condition)
            ):
                yield _sampling_trap(condition)


@dataclass(frozen=True, kw_only=True)
class RegularJoin(Join):
    """A join without bounds of unbounded input, which may update. An outer row is padded while it has no match.

    A side's rows are held for ever, or for its TTL.
    """

    ttls_ms: tuple[int | None, int | None] = (None, None)

    def distribution(self, port: int) -> Distribution:
        return Distribution("hash", self.sides[port].keys)

    @property
    def changes(self) -> Changes:
        updates = any(side.outer or side.input.changes.updates for side in self.sides)
        return Changes("retract" if updates else "append")

    def on_finite_input(self) -> Stage:
        return Join(**{each.name: getattr(self, each.name) for each in fields(Join)})

    def watermarks(self, inputs: Sequence[Times]) -> Times:
        return {}

    def _explain_time(self) -> Iterator[str]:
        yield "No time bounds on columns with a watermark."
        for name, ttl_ms in zip(SIDES, self.ttls_ms, strict=True):
            yield spell_holding(f"Each {name} row", ttl_ms)
        yield "A match appears at once."
        for name, side in zip(SIDES, self.sides, strict=True):
            if side.outer:
                yield f"A {name} row without a match is padded with NULLs at once, and withdrawn at its first match."


def never_null(stage: Join, side: JoinSide) -> list[str]:
    """The columns in which a NULL rules out every match."""
    strict = [key for key, null_safe in zip(side.keys, stage.null_safe, strict=True) if not null_safe]
    return [*strict, side.time] if side.time else strict


def _sampling_trap(condition: Expression) -> str:
    loss = "the rows that fail it lose their matches, so a CTR comes out too low"
    match condition:
        case Call("=", (Call("%", (_, Literal(int(parts)))), Literal())) if parts > 1:
            loss = f"about {parts - 1} rows in {parts} lose their matches, so a CTR falls to 1/{parts} of its value"
    return (
        f"{as_sql(condition)} is a filter, not a cure for skew: {loss}. Remove it. Skew needs no change to the query."
    )

"""What a stage says of itself. The planner's passes, the runtime and `explain` ask this, and never for its kind."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Protocol, Self

import pyarrow as pa

from ..core.errors import Place
from ..core.types import SqlType
from ..expressions.tree import Call, Expression
from .edges import Changes, Input, Window

Role = Literal["router", "shard", "aggregator"]
Origins = dict[str, str]  # how each column is made from the columns of the sources
Times = Mapping[str, int]  # the watermark of each column that has one


@dataclass(frozen=True)
class Distribution:
    """How an input's rows reach the partitions of a stage: by the hash of `keys`, and so all to one if there are none.

    A `broadcast` input goes whole to every partition, and a `forward` one to any, so mostly stays on its worker.
    A `partial` input is first reduced by its sender, in the way that the operator offers. The operator may also offer
    to `spread` hot keys. A row with a NULL in one of `never_null` meets no other, and may go anywhere.
    An input `stays_whole` if its hot keys cannot be spread, because the other input's rows must not be copied.
    A `partial` input that `rolls_up` is sent once for each of its stage's grouping sets.
    """

    kind: Literal["hash", "partial", "broadcast", "forward"]
    keys: tuple[str, ...]
    spread: bool = False
    never_null: tuple[str, ...] = ()
    stays_whole: bool = False
    rolls_up: bool = False


@dataclass(frozen=True)
class Lineage:
    """What an input's columns mean and which filters it has passed, free of the names that a script gives things."""

    origins: Origins
    filters: tuple[str, ...] = ()

    def of(self, columns: Sequence[str]) -> str:
        return listed([self.origins[name] for name in columns])


@dataclass(frozen=True)
class Identity:
    """A snapshot fits a stage of the same `kind` and `shape`. Their spelling is part of the stored format."""

    kind: str
    shape: Mapping[str, str]
    origins: Origins


@dataclass(frozen=True)
class Due:
    """When a stage gives a row, which decides whose it is if the script changes. The rules are in the stored format.

    `at once` is with its last input row. The input's watermark of `time` closes a row `by window`, or passes a key
    that has that time (`by time`), or the row that comes `as first` of its `keys`. An outer row comes `when padded`.
    Any other waits `by watermark`, which a replay repeats, or `by clock`, which it does not.
    """

    rule: Literal["at once", "by window", "by time", "as first", "when padded", "by watermark", "by clock"]
    time: str | None = None
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Section:
    """A part of `explain`. `kind` is job, output, or that of a stage. A trap may span several lines."""

    kind: str
    title: str
    lines: tuple[str, ...]
    traps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measure:
    """One aggregate call. It skips NULLs, so FILTER is a CASE in the input. COUNT(*) has no `argument`.

    `order` is a column of BYTES, by which it takes the rows if that matters.
    """

    name: str
    function: str
    argument: str | None
    type: SqlType
    distinct: bool = False
    constants: tuple[Hashable, ...] = ()
    order: str | None = None


@dataclass(frozen=True)
class Aggregation:
    """Beside `keys`, it goes by those that are `rolled_up`, which some of its grouping sets replace with NULL."""

    input: Input
    keys: tuple[str, ...]
    measures: tuple[Measure, ...]
    rolled_up: tuple[str, ...] = ()


class PlanView(Protocol):
    """What `explain` knows of the rest of the plan."""

    def feeds(self, label: str, source: Input) -> Iterator[str]: ...

    def waits(self, source: Input, time: str) -> Iterator[str]: ...

    def is_finite(self, source: Input) -> bool: ...


class InputPruner(Protocol):
    def __call__(self, source: Input, needed: Collection[str], filler: str = ...) -> Input:
        """If no column is needed, the rows still count, and a constant named `filler` carries them."""


@dataclass(frozen=True, kw_only=True)
class Stage(ABC):
    role: ClassVar[Role] = "shard"
    keeps_rows: ClassVar[bool] = True  # each row that it gives is made of one row of each input, at most
    delays_rows: ClassVar[bool] = True  # false if it gives all that a row brings about in that row's round

    schema: pa.Schema
    place: Place | None = field(default=None, compare=False)

    @classmethod
    def among(cls, stages: Sequence["Stage"]) -> dict[int, Self]:
        return {index: stage for index, stage in enumerate(stages) if isinstance(stage, cls)}

    @property
    @abstractmethod
    def inputs(self) -> tuple[Input, ...]: ...

    @abstractmethod
    def with_inputs(self, inputs: Sequence[Input]) -> Self: ...

    @abstractmethod
    def distribution(self, port: int) -> Distribution: ...

    @property
    def changes(self) -> Changes:
        """Those that it gives. Its inputs say which it takes."""
        return Changes()

    @property
    def row_key(self) -> tuple[str, ...] | None:
        """The columns on which no two of its standing rows agree, if it has such. WINDOW_END stands for a window."""
        return None

    def needs_late_rows(self, port: int) -> bool:
        """True if an input's rows replace earlier ones, so that to leave out a late one would falsify later results."""
        return False

    def on_finite_input(self) -> "Stage":
        """The stage that gives its last result at once, if no input updates."""
        return self

    def sized(self, input_bytes: Sequence[int | None]) -> "Stage":
        """The stage for a run, in which each input that is read anew comes from sources of this size."""
        return self

    @abstractmethod
    def pruned(self, needed: set[str], prune: InputPruner) -> Self:
        """The stage without the columns that neither it nor its readers need."""

    def sources_of(self, column: str) -> list[tuple[Input, str]]:
        return [(source, column) for source in self.inputs if column in source.schema.names]

    def carried(self, port: int) -> Collection[str]:
        """The columns of an input that it passes on under their names, and never looks into."""
        return ()

    def filters_before(self, port: int) -> tuple[Collection[str], Expression | None]:
        """The columns on which a later filter may as well come before this input, and a filter of its own that may."""
        return (), None

    @abstractmethod
    def watermarks(self, inputs: Sequence[Times]) -> Times:
        """Where its watermarks stand in a steady flow, if those of its inputs stand as given."""

    def history(self, wanted: Times, inputs: Sequence[Times]) -> Sequence[Times | None]:
        """The rows of each input that bear on its state at these watermarks, or on its rows from the `wanted` times on.

        A row counts if one of the columns is at its time or later. None stands for all rows.
        """
        return [None] * len(self.inputs)

    @property
    def due(self) -> Due:
        return Due("by watermark" if self.delays_rows and self.inputs else "at once")

    def saved_key(self, column: str) -> str | None:
        """What all its states call a column by which it updates its rows. A window's columns keep their names."""
        return None

    @abstractmethod
    def identity(self, index: int, inputs: Sequence[Lineage]) -> Identity: ...

    @abstractmethod
    def explain(self, plan: PlanView) -> Section: ...

    def explain_wait(self, index: int, time: str) -> str | None:
        """How it holds back the watermark of a column that passes through."""
        return None

    def explain_drop(self) -> str | None:
        """Why a row that goes in may not come out, if it chooses among rows."""
        return None

    @property
    def longest_wait(self) -> str | None:
        """What the watermark must pass before there is output."""
        return None

    @property
    def windows(self) -> tuple[Window, ...]:
        return ()

    @property
    def session_window(self) -> Window | None:
        """If it gives the window columns of sessions."""
        return None

    @property
    def new_times(self) -> tuple[str, ...]:
        """The columns with a watermark that are neither an input's nor a window's."""
        return ()

    @property
    def volatile_calls(self) -> Sequence[Call]:
        """Those that it answers by the wall clock or by chance, so that a replay would give other values."""
        return ()

    def require_sink_key(self, made_of: set[str], key: Sequence[str], place: Place) -> None:  # noqa: B027
        """Refuses a PRIMARY KEY that is made of these of its columns, if its rows would replace each other."""

    def with_window(self, window: Window) -> Self:
        """Only for a stage whose rows fall due by window."""
        raise NotImplementedError

    @property
    def column_labels(self) -> Mapping[str, str]:
        """What a message calls those of its columns that the script gave no name."""
        return {}

    @property
    def aggregation(self) -> Aggregation | None:
        """What it computes, if each of its rows stands for a group."""
        return None

    @property
    def dimension_port(self) -> int | None:
        """The input that is a table in which the rows of the other find their partners."""
        return None

    def time_of(self, port: int) -> str | None:
        """The column by which it bounds how long it holds an input's rows, even if it does not give that column."""
        return None


@dataclass(frozen=True, kw_only=True)
class KeyedStage(Stage):
    """A stage of one input, whose rows meet only those with the same `keys`."""

    input: Input
    keys: tuple[str, ...]

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.input,)

    def with_inputs(self, inputs: Sequence[Input]) -> Self:
        return replace(self, input=inputs[0])

    def distribution(self, port: int) -> Distribution:
        return Distribution("hash", self.keys)

    def filters_before(self, port: int) -> tuple[Collection[str], Expression | None]:
        return self.keys, None

    def watermarks(self, inputs: Sequence[Times]) -> Times:
        return {}

    def saved_key(self, column: str) -> str | None:
        return column if column in self.keys else None


def listed(texts: Sequence[str]) -> str:
    return ", ".join(texts) or "none"

"""What the runtime asks of an operator."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from ...plan.stages.lookup import LookupJoin
from ..core.batches import Batches
from ..core.failures import Guard
from ..core.late import LateOutcomes
from ..core.watermarks import Watermarks
from ..state.base import Marks, State
from ..state.disk import Disk
from ..state.keyed import Ttl
from .copies import Copies

SavedRows = Iterator[tuple[pa.RecordBatch, Marks]]
EVERY_PORT = -1  # of a state that holds joined rows
# From distinct keys without NULLs, and the processing time, to the rows of a table that have one of them.
LookUp = Callable[[pa.RecordBatch, int], Batches]


def _no_lookup(stage: LookupJoin) -> LookUp:
    raise NotImplementedError("this context opens no tables")


@dataclass
class OperatorContext:
    """`finite` is true if all of the job's input is.

    `locate` names the record at a position of a scan, for a message. `guard` is that of the stage at work.
    """

    disk: Disk
    partition: int = 0
    partitions: int = 1
    finite: bool = False
    locate: Callable[[int, int], str] = lambda scan, position: f"row {position % (1 << 32) + 1}"
    open_lookup: Callable[[LookupJoin], LookUp] = _no_lookup
    guard: Guard = field(default_factory=Guard)
    has_read_clock: bool = False
    _now_ms: int = 0

    @property
    def now_ms(self) -> int:
        """The processing time of the round. An operator that asks for it is run even in rounds that bring nothing."""
        self.has_read_clock = True
        return self._now_ms

    @now_ms.setter
    def now_ms(self, now_ms: int) -> None:
        self._now_ms = now_ms

    def ttl(self, ttl_ms: int | None) -> Ttl | None:
        return Ttl(ttl_ms, lambda: self.now_ms) if ttl_ms else None


class SavedStage(Protocol):
    """The held rows of a snapshot that belong to this partition, whatever number of partitions wrote it."""

    @property
    def names(self) -> Collection[str]: ...

    def rows(self, name: str, schema: pa.Schema, partition_key: Sequence[str], port: int | None) -> SavedRows:
        """`port` is the input whose columns the state holds, which a changed script may have renamed."""

    def rows_by_writer(
        self, name: str, schema: pa.Schema, partition_key: Sequence[str], port: int
    ) -> list[SavedRows]: ...


class Combiner(Protocol):
    """Reduces the rows of a `partial` input where they are made."""

    @property
    def buffered_bytes(self) -> int: ...

    def add(self, rows: pa.RecordBatch, counters: Counter[str], outcomes: LateOutcomes) -> None: ...

    def drain(self) -> Batches: ...


class Spreading(Protocol):
    """Lets a hot key's heavy side go to any partition, while its light side is copied to all."""

    @property
    def watermark_ms(self) -> int: ...

    @property
    def held_until_ms(self) -> int: ...

    def hand_over(self, port: int, hashes: Sequence[int]) -> list[Copies]: ...

    def adopt(self, copies: Copies) -> None: ...

    def take_expired_copies(self) -> list[Copies]: ...

    def pad_copies(self, expired: Sequence[Sequence[Copies]]) -> Iterator[pa.RecordBatch]: ...


class Operator(ABC):
    """One partition of a stage. All that it remembers is in `states` and `watermarks`.

    It is built from its stage and an OperatorContext. `ports` names the input whose columns a state holds, if any.
    """

    def __init__(self, inputs: int, states: Mapping[str, State], ports: Mapping[str, int]) -> None:
        self.states, self._ports = dict(states), dict(ports)
        self.watermarks = [Watermarks()] * inputs
        self.counters: Counter[str] = Counter()
        self.outcomes = LateOutcomes()
        self.peak_rows_held = self.peak_bytes_held = 0  # within the last round

    @classmethod
    def combiner(cls, stage: Any) -> Combiner:
        """Only for a stage with a `partial` input."""
        raise NotImplementedError

    @property
    def spreading(self) -> Spreading:
        """Only for a stage whose inputs `spread`."""
        raise NotImplementedError

    def process(self, inputs: Sequence[Batches], watermarks: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]:
        """One round: takes each input's rows, and only then moves on to its watermarks."""
        raised = [old.raised_to(new) for old, new in zip(self.watermarks, watermarks, strict=True)]
        yield from self._take(inputs, raised)
        self.peak_rows_held, self.peak_bytes_held = self.rows_held, self.bytes_held
        yield from self._advance(raised)
        self.watermarks = raised

    @property
    def rows_held(self) -> int:
        return sum(state.rows_held for state in self.states.values())

    @property
    def bytes_held(self) -> int:
        return sum(state.bytes_held for state in self.states.values())

    @property
    def is_behind(self) -> bool:
        """True if output that is due had to wait for the next round."""
        return False

    def watermarks_out(self) -> Watermarks:
        return Watermarks(ended=all(incoming.ended for incoming in self.watermarks))

    def flush(self) -> None:  # noqa: B027
        """Puts into `states` whatever waits in memory. A snapshot follows."""

    def restore(self, saved: SavedStage) -> None:
        """`watermarks` have been restored already. A state that the snapshot's release did not have stays empty."""
        for name in self.states:
            if name in saved.names:
                self._restore_state(saved, name)

    def _add_states(self, states: Mapping[str, State], port: int) -> None:
        self.states |= states
        self._ports |= dict.fromkeys(states, port)

    def _restore_state(self, saved: SavedStage, name: str) -> None:
        state = self.states[name]
        for rows, marks in saved.rows(name, state.schema, state.partition_key, self._ports.get(name)):
            state.load(rows, marks)

    @abstractmethod
    def _take(self, inputs: Sequence[Batches], coming: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]: ...

    def _advance(self, watermarks: Sequence[Watermarks]) -> Iterator[pa.RecordBatch]:
        return iter(())

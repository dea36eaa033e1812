"""What the runtime asks of a source and of a sink.

Sources and sinks are built from a table in each process that needs them, and connect on first use.
A `UserError` or `JobError` stops the job. After any other exception, it restores its last snapshot.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from ..plan.core.arrays import Mask
from ..plan.stages.plan import Output, Plan
from ..plan.stages.tables import Field
from .storage.folder import Folder

Json = Any  # whatever survives json.dumps and json.loads unchanged; it is stored, so it holds no secret
StageColumn = tuple[int, str]


class OutageError(Exception):
    """A server cannot be reached just now, and the same call may be made again. The text names it, without secrets."""


@dataclass(frozen=True)
class Record:
    """A record as its source holds it. `position` reads `clicks.jsonl:17` or `clicks partition 2 offset 17`."""

    position: str
    raw: bytes


@dataclass(frozen=True)
class Rejected:
    record: Record
    cause: str


@dataclass(frozen=True)
class Decoded:
    """Rows with exactly the fields asked for. `trace` finds the records behind row numbers; it may be slow."""

    rows: pa.RecordBatch
    trace: Callable[[Sequence[int]], list[Record]]
    rejected: tuple[Rejected, ...] = ()
    tombstones: int = 0


@dataclass(frozen=True)
class Split:
    """A part of a finite input that one router reads at once.

    `origin` names the file or partition, and `version` changes whenever its content does.
    `start` and `end` are the source's own units; `size` estimates the bytes to decode.
    """

    origin: str
    version: str
    start: int
    end: int
    size: int
    number: int = 0  # its place among the source's splits; the runtime fills it in


class Source(ABC):
    identity: str  # names the data without secrets, such as its absolute path; positions hold for it alone
    skips_bad_records: bool = False  # ignore-parse-errors: bad records are returned as rejected, not raised
    gives_changes: bool = False  # its rows are a log, and DELETED_FIELD is among the fields that it is asked for
    stamps: tuple[Field, ...] = ()  # of a log in partitions: the metadata that order the changes of different ones

    def before(self, split: Split, size: int) -> Iterator[Split]:
        """Of a log: what precedes a split in its partition, in splits of up to `size` bytes, the nearest first."""
        return iter(())


class FiniteSource(Source):
    # True if a resumed job should keep its saved splits without listing again, as for a topic that has grown since.
    keeps_splits: bool = False

    @abstractmethod
    def splits(self, size: int) -> list[Split]:
        """Cuts the whole input into splits of about `size` bytes. Every record is in exactly one."""

    @abstractmethod
    def read(self, split: Split) -> Decoded: ...

    def close(self) -> None:
        """Frees connections."""


@dataclass(frozen=True)
class Listing:
    """What a partition that is made of files knows of its unread rows. The watermark must not pass them."""

    has_more: bool  # further polls will give rows that are there already
    unfinished: frozenset[str]  # names for what is there, but cannot be read until its writer is done
    read_again: Callable[[], Decoded]
    has_several_files: bool  # counting those that have gone


@dataclass(frozen=True)
class Polled:
    """One partition's share of a poll. `position` is where reading goes on after these rows.

    `caught_up` needs fresh proof that nothing is left to read: never a mere lack of records.
    `behind_s` is a weaker proof: all that was sent longer ago than this has been read.
    """

    partition: str
    decoded: Decoded | None
    position: Json
    caught_up: bool
    lag: int | None = None
    behind_s: float | None = None
    listed: Listing | None = None


class LiveSource(Source):
    discovery_interval_s: float | None = None

    @abstractmethod
    def discover(self, known: Collection[str]) -> dict[str, Json] | None:
        """The partitions not yet known, each with the exact position to start from. At a job's start, none is known.

        None says that the source could not be listed just now.
        """

    @abstractmethod
    def assign(self, partition: str, position: Json) -> None:
        """Has this instance read a partition from a position on."""

    @abstractmethod
    def poll(self, paused: Collection[str], size: int) -> list[Polled]:
        """Reads about `size` bytes at most, of what is at hand. Answers for all but the paused."""

    def has_input(self) -> bool:
        """Whether a poll would be worth its round now. An idle job asks often, and also polls now and then."""
        return False

    def commit(self, positions: Mapping[str, Json]) -> None:
        """Tells other tools of the positions in a snapshot. Nothing depends on it, so it never raises."""

    def close(self) -> None:
        """Frees connections."""


class LookupSource(Source):
    """Answers for the present rows of a table."""

    @abstractmethod
    def check(self) -> None:
        """Refuses a table that is missing, that lacks a column, or whose login is wrong."""

    @abstractmethod
    def look_up(self, keys: pa.RecordBatch) -> pa.RecordBatch:
        """The rows, with exactly the fields asked for, that have one of the keys. The caller pairs them.

        `keys` are distinct and never NULL, and have the names and types of some of those fields.
        """

    def close(self) -> None:
        """Frees connections."""


@dataclass(frozen=True)
class Delivery:
    """Whose output a sink writes.

    `run_id` is new for each new run and lasts through its recoveries and resumes. `folder` is the part of
    the state folder that belongs to this output.
    """

    job: str
    run_id: str
    folder: Folder
    overwrite: bool = False


class Writer(ABC):
    """Takes one worker's rows. An updating result ends with the column RETRACT, and one key stays with one writer."""

    @abstractmethod
    def write(self, rows: pa.RecordBatch, tag: str) -> None:
        """`tag` is the same for all rows between two snapshots. It is unique, and begins each staged file's name."""

    @abstractmethod
    def stage(self) -> list[Json]:
        """Makes the rows written since the last call durable, but not visible, and says how to find them."""


class PartitionEnds(ABC):
    """Says which of an output's partitions can get no more rows, as far as time has passed. It never changes."""

    @property
    @abstractmethod
    def watermarks(self) -> Collection[StageColumn]:
        """Those that it follows."""

    @property
    @abstractmethod
    def passed(self) -> Json:
        """How far time has come, for a snapshot."""

    @abstractmethod
    def resumed(self, passed: Json) -> Self: ...

    @abstractmethod
    def advanced(self, watermarks: Mapping[StageColumn, int]) -> Self:
        """Time never goes back."""

    @abstractmethod
    def is_complete(self, partition: str) -> bool: ...

    @abstractmethod
    def are_complete(self, rows: pa.RecordBatch) -> Mask:
        """The same for the partition of each row."""


@dataclass(frozen=True)
class Cut:
    """A snapshot that is about to be committed. Its `tag` sorts above those of all earlier ones.

    Whatever an `attempt` staged before one of its committed snapshots is committed too.
    `publishes_all` asks that no rows be held, and `final` marks the end of input.
    """

    attempt: str
    epoch: int
    tag: str
    now_ms: int
    publishes_all: bool
    final: bool


@dataclass(frozen=True)
class Gathered:
    """What a snapshot publishes, the rows that are `held` for a later one, and the partitions that await their end."""

    staged: list[Json]
    held: Json = None
    unmarked: list[str] | None = None


class Sink(ABC):
    """Stages output in a snapshot, and publishes it once the snapshot's manifest exists."""

    identity: str  # names the target without secrets
    durable: bool = True  # false if nothing lasts, so that there is nothing to resume or to double
    gathers: bool = False  # true if it needs `gather` at each snapshot

    @abstractmethod
    def check(self) -> None:
        """Refuses a target that cannot take the output exactly once. Writes nothing."""

    @abstractmethod
    def contents(self) -> str | None:
        """A digest of the output that the target holds: empty if it holds none, None if that cannot be known."""

    @abstractmethod
    def writer(self, delivery: Delivery) -> Writer: ...

    def partition_ends(self, plan: Plan, output: Output) -> PartitionEnds | None:
        """None unless it marks the complete partitions of unbounded input. Raises if none would ever be complete."""
        return None

    def gather(self, delivery: Delivery, cut: Cut, given: Gathered, ends: PartitionEnds | None) -> Gathered:
        """Chooses what a snapshot publishes, from what its writers staged and what the last one kept.

        It may stage further files. It deletes none, because the snapshot may yet fail.
        """
        return given

    @abstractmethod
    def publish(self, delivery: Delivery, epoch: int, staged: Sequence[Json], final: bool) -> None:
        """Makes a snapshot's staged output visible. Epochs rise within a run, and `final` marks the end of input.

        After a crash the last call is repeated with the same arguments, perhaps while the first still runs.
        With `delivery.overwrite` there is one call only, the final one, with all that the run staged.
        """

    @abstractmethod
    def sweep(self, delivery: Delivery, is_stale: Callable[[str], bool]) -> None:
        """Deletes the staged files whose names `is_stale` accepts."""

    def require_published(self, delivery: Delivery, whole: bool) -> None:  # noqa: B027
        """Raises if published output is known to be lost. Unless it must be `whole`, readers may take it away."""

    def forget_published(self, delivery: Delivery) -> None:  # noqa: B027
        """The run is over, and its output is the user's to move."""

    def close(self) -> None:  # noqa: B027
        """Frees connections."""

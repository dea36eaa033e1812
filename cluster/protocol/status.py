"""A job's figures, as plain data."""

from dataclasses import dataclass, field
from typing import Literal, Self

JobState = Literal["running", "recovering", "stopped", "finished", "failed"]

_FEWEST_STRAYS = 10  # fewer say nothing of their partition


@dataclass(frozen=True)
class RowCounts:
    """A part of the input. A rejected record is also one of `rows` if only a field of it was bad."""

    rows: int = 0
    late_rows: int = 0
    rejected_rows: int = 0
    stray_rows: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*(sum(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True)))

    def scaled_to(self, records: int) -> Self:
        return type(self)(*(count * records // self.records for count in vars(self).values()))

    @property
    def records(self) -> int:
        """The fewest that can have been read."""
        return max(self.rows, self.rejected_rows)

    def sets_much_aside(self) -> bool:
        """Over 1%. Rejected records are not added to the rows, since they may be among them already."""
        return 100 * (self.late_rows + self.rejected_rows) > self.rows

    def is_nearly_all_strays(self) -> bool:
        return self.stray_rows >= max(0.9 * self.rows, _FEWEST_STRAYS)


@dataclass(frozen=True)
class StrayPartition:
    """A partition whose recent rows are nearly all far ahead."""

    table: str
    partition: str


@dataclass(frozen=True)
class PartitionStatus:
    table: str
    partition: str
    watermark_ms: int | None
    moved_at_ms: int  # by the wall clock
    lag: int | None
    caught_up: bool
    idle: bool
    paused: bool
    timed: bool  # false if the table has no watermark


@dataclass(frozen=True)
class WorkerStatus:
    rows_in: int = 0
    rows_held: int = 0
    bytes_held: int = 0
    file_bytes: int = 0
    watermark_ms: int | None = None
    cpu_s: float = 0.0


@dataclass(frozen=True)
class StageStatus:
    """Over all its partitions. `rows_in` counts from the last start or recovery. A scan's partitions have its time."""

    rows_in: int = 0
    rows_held: int = 0
    bytes_held: int = 0
    watermark_ms: int | None = None


@dataclass(frozen=True)
class JoinStatus:
    """The figures of the join's outer side, or else of its left side."""

    place: str
    rows: int
    matched: int
    matched_more_than_once: int
    pairs: int
    hot_keys: tuple[str, ...] = ()  # those that are now spread over the shards


@dataclass(frozen=True)
class SnapshotStatus:
    """`taken` and the bytes count the whole run."""

    taken: int = 0
    last_at_ms: int | None = None
    bytes_written: int = 0
    bytes_new: int = 0


@dataclass(frozen=True)
class Status:
    """Row counts cover the whole run, across recoveries and resumes, and count each row once."""

    name: str
    state: JobState = "running"
    share_done: float | None = None  # of finite input, or of a replay
    is_replaying: bool = False  # to rebuild its state for a changed script
    rows_in: int = 0
    rows_in_before: int = 0  # of those, the rows that earlier commands had read
    rows_out: int = 0
    late_rows: int = 0
    rejected_rows: int = 0
    stray_rows: int = 0
    recent: RowCounts = field(default_factory=RowCounts)
    stray_partitions: tuple[StrayPartition, ...] = ()
    tombstones: int = 0
    rows_without_window: int = 0
    rows_without_dimension: int = 0  # those that found no row in a finite, versioned or looked-up table
    empty_columns: tuple[str, ...] = ()  # those that the job reads and that were NULL in every row so far
    rows_held: int = 0
    peak_rows_held: int = 0
    peak_bytes_held: int = 0
    rounds: int = 0
    round_s: float = 0.0  # from issuing the last round to its last report
    coordinator_cpu_s: float = 0.0  # since its first round
    watermark_ms: int | None = None
    follows_wall_clock: bool = False  # when every partition is idle
    restarts: int = 0
    seconds: float = 0.0
    joins: tuple[JoinStatus, ...] = ()
    stages: tuple[StageStatus, ...] = ()
    rows_by_output: tuple[int, ...] = ()  # since the last start or recovery
    routers: tuple[WorkerStatus, ...] = ()
    shards: tuple[WorkerStatus, ...] = ()
    aggregators: tuple[WorkerStatus, ...] = ()
    partitions: tuple[PartitionStatus, ...] = ()
    snapshots: SnapshotStatus = field(default_factory=SnapshotStatus)

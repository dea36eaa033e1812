"""What the coordinator and the workers say to each other."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from ...connectors.base import Json, Split, StageColumn
from ...shards.core.watermarks import END, START, Watermarks
from ...shards.operators.spreading import Load, Spread
from .job import WorkerId

SHOWN = ("shown",)  # the topic of those that follow
Shown = dict[int, list[pa.RecordBatch]]  # rows for whoever runs the job, by the number of their output
Spreads = Mapping[int, Spread]  # the hot keys of each join
Task = int | str  # a part of a worker's round: a stage, or the name of other work
Reporter = tuple[WorkerId, Task]
PartitionId = tuple[int, str]  # a scan, and a partition of its source


@dataclass(frozen=True)
class Orders:
    """Those of every worker for a round. `heated` are a join's new hot keys, for each input whose rows are copied."""

    now_ms: int
    spreads: Spreads = field(default_factory=dict)
    heated: Mapping[int, Sequence[Sequence[int]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    """What a router is to read in a round. `watermarks` hold for each scan once the round's rows are in."""

    watermarks: Mapping[int, Watermarks]
    now_ms: int
    splits: tuple[tuple[int, Split], ...] = ()
    assigned: Mapping[PartitionId, Json] = field(default_factory=dict)  # partitions new to it, with their marks
    paused: frozenset[PartitionId] = frozenset()
    late_below_ms: Mapping[int, int] = field(default_factory=dict)
    interleaved: frozenset[int] = frozenset()  # the scans of several partitions or files


@dataclass(frozen=True)
class Parcel:
    """One round of one producer for one partition of a stage: rows by input, and watermarks by input and feed."""

    rows: Mapping[int, list[pa.RecordBatch]]
    watermarks: Mapping[tuple[int, int], Watermarks] = field(default_factory=dict)


@dataclass(frozen=True)
class PartitionReport:
    """`offset_ms` is that of its wall clock, if known.

    `mark` is all that another router needs to go on from here. It is large, so it is sent only with a snapshot.
    """

    mark: Json
    watermark_ms: int
    rows: int = 0
    caught_up: bool = False
    lag: int | None = None
    offset_ms: int | None = None
    is_reading_ahead: bool = False


@dataclass(frozen=True)
class Report:
    """The outcome of one task in one round. Counters count that alone."""

    counters: Counter[str]
    shows_rows: bool
    cpu_s: float
    rows_in: int = 0
    rows_held: int = 0
    peak_rows_held: int = 0
    bytes_held: int = 0
    peak_bytes_held: int = 0
    file_bytes: int = 0
    watermark_ms: int | None = None
    join_watermark_ms: int = END
    is_behind: bool = False
    held_until_ms: int = START
    loads: Mapping[tuple[int, int], Load] = field(default_factory=dict)  # by the stage and input that it sent to
    samples: Mapping[int, pa.RecordBatch] = field(default_factory=dict)  # a few of each output's latest rows
    partitions: Mapping[PartitionId, PartitionReport] = field(default_factory=dict)
    promises: Mapping[StageColumn, int] = field(default_factory=dict)  # the watermarks that end an output's partitions


@dataclass(frozen=True)
class Saved:
    """A worker's part of a snapshot."""

    states: Mapping[int, Json]
    staged: Mapping[str, list[Json]]
    bytes_written: int = 0
    bytes_new: int = 0
    marks: Mapping[PartitionId, Json] = field(default_factory=dict)

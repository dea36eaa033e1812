"""The sending end of an exchange: cuts a round's rows into one share for each partition of the next stage."""

import itertools
from collections import Counter
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...plan.stages.aggregate import Aggregate
from ...plan.stages.base import Distribution, Stage
from ..core.hashing import HASH, hash_keys, have_nulls, partitions_of
from ..core.late import LateOutcomes
from ..operators.base import Combiner
from ..operators.registry import make_combiner
from ..operators.spreading import COPY, Load, Spread, among
from .buffers import ChangeBuffer, RowBuffer
from .rollup import RollupCombiner

Shares = list[list[pa.RecordBatch]]


class Sender:
    """Deals what its combiner gives out by key."""

    def __init__(self, distribution: Distribution, partitions: int, combiner: Combiner) -> None:
        self._distribution, self._partitions, self._combiner = distribution, partitions, combiner

    @property
    def buffered_bytes(self) -> int:
        return self._combiner.buffered_bytes

    def add(self, rows: pa.RecordBatch, counters: Counter[str], outcomes: LateOutcomes) -> None:
        self._combiner.add(rows, counters, outcomes)

    def drain(self, spread: Spread) -> Shares:
        shares: Shares = [[] for _ in range(self._partitions)]
        for rows in filter(len, self._combiner.drain()):
            self._deal(rows, spread, shares)
        return shares

    def take_load(self) -> Load | None:
        return None

    def _deal(self, rows: pa.RecordBatch, spread: Spread, shares: Shares) -> None:
        if self._partitions == 1:
            shares[0].append(rows)
        else:
            _deal(rows, partitions_of(hash_keys(rows, self._distribution.keys), self._partitions), shares)


class BroadcastSender(Sender):
    def _deal(self, rows: pa.RecordBatch, spread: Spread, shares: Shares) -> None:
        for share in shares:
            share.append(rows)


class ForwardSender(Sender):
    """Keeps its rows on the partition `home`, if it is one. Otherwise whole batches go to the partitions in turn."""

    def __init__(self, distribution: Distribution, partitions: int, worker: int, home: int | None) -> None:
        super().__init__(distribution, partitions, RowBuffer())
        self._targets = itertools.count(worker) if home is None else itertools.repeat(home)

    def _deal(self, rows: pa.RecordBatch, spread: Spread, shares: Shares) -> None:
        shares[next(self._targets) % self._partitions].append(rows)


class SpreadingSender(Sender):
    """Also finds hot keys, and spreads or copies their rows. `first_copy` begins the numbers of its copied rows."""

    def __init__(self, distribution: Distribution, partitions: int, port: int, first_copy: int) -> None:
        super().__init__(distribution, partitions, RowBuffer())
        self._port, self._next_copy = port, first_copy
        self._load, self._turn = Load(), 0

    def take_load(self) -> Load:
        load, self._load = self._load, Load()
        return load

    def _deal(self, rows: pa.RecordBatch, spread: Spread, shares: Shares) -> None:
        keys = self._distribution.keys
        hashes = hash_keys(rows, keys)
        rows = rows.append_column(HASH, pa.array(hashes))
        if self._partitions == 1:
            shares[0].append(rows)
            return
        targets = partitions_of(hashes, self._partitions)
        # A row that cannot match may go anywhere, so NULL keys do not pile up on one shard.
        hopeless = anywhere = have_nulls(rows, self._distribution.never_null)
        able = np.empty(0, np.int64) if self._distribution.stays_whole else np.flatnonzero(~hopeless)
        self._load.observe(rows, keys, hashes, able, self._partitions)
        if heavy := spread.spread[self._port]:
            anywhere = hopeless | among(hashes, heavy)
        places = np.flatnonzero(anywhere)
        targets[places] = (self._turn + np.arange(len(places))) % self._partitions
        self._turn += len(places)
        if (copied := spread.copied[self._port]) and (light := among(hashes, copied) & ~hopeless).any():
            numbers = self._next_copy + np.arange(np.count_nonzero(light))
            self._next_copy += len(numbers)
            copies = rows.filter(light).append_column(COPY, pa.array(numbers))
            for share in shares:
                share.append(copies)
            rows, targets = rows.filter(~light), targets[~light]
        _deal(rows, targets, shares)


def make_sender(stage: Stage, port: int, partitions: int, worker: int = 0, home: int | None = None) -> Sender:
    """`worker` is the sender's number in the job, and `home` the partition of the stage that it runs itself."""
    distribution = stage.distribution(port)
    if distribution.kind == "broadcast":
        return BroadcastSender(distribution, partitions, RowBuffer())
    if distribution.kind == "forward":
        return ForwardSender(distribution, partitions, worker, home)
    if distribution.spread:
        return SpreadingSender(distribution, partitions, port, worker << 48)
    if distribution.rolls_up:
        return Sender(distribution, partitions, RollupCombiner(cast(Aggregate, stage), make_combiner(stage)))
    if distribution.kind == "partial":
        return Sender(distribution, partitions, make_combiner(stage))
    return Sender(distribution, partitions, ChangeBuffer() if stage.inputs[port].changes.updates else RowBuffer())


def _deal(rows: pa.RecordBatch, targets: NDArray[np.uint16], shares: Shares) -> None:
    if len(targets) and (targets == targets[0]).all():  # as between two stages that share their key
        shares[targets[0]].append(rows)
        return
    order = np.argsort(targets, kind="stable")
    ends = np.cumsum(np.bincount(targets, minlength=len(shares)))
    for share, members in zip(shares, np.split(order, ends[:-1]), strict=True):
        if len(members):
            share.append(rows.take(members))  # a slice would drag the whole batch through the exchange

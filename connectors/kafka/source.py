"""Kafka as a source: live, or finite if the table has a `scan.bounded.mode`."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent import futures
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message
from confluent_kafka.admin import OffsetSpec

from ...plan.core.errors import JobError, UserError
from ...plan.stages.tables import Field
from ..base import Decoded, FiniteSource, Json, LiveSource, Polled, Split
from ..options import TableOptions
from ..replay import Past, Replayable, ranges_from, with_range
from .bounded import BoundedKafka
from .cluster import Cluster, Partition, log
from .input import KafkaInput
from .listing import NO_ID
from .options import KafkaOptions
from .reader import Fetched, Reader, offset_of
from .records import Batch, position_of
from .starts import Position

_PROOF_INTERVAL_S = 0.25
_PROOF_LIFE_S = 0.5
_BRIEF_TIMEOUT_S = 2.0  # for questions that can be put again later
# Brokers would answer a fetch at every write, though rounds take the records only every 40 ms. These two go together:
# a table's own longer wait would delay records, and its own smaller fetches would never fill.
_BATCHED_FETCHES = {"fetch.min.bytes": 64 << 10, "fetch.wait.max.ms": 10}


def open_kafka(options: TableOptions, fields: tuple[Field, ...], upsert: bool = False) -> FiniteSource | LiveSource:
    kafka = KafkaOptions(options, upsert)
    return LiveKafka(kafka, fields) if kafka.end.mode == "unbounded" else BoundedKafka(kafka, fields)


def open_upsert_kafka(options: TableOptions, fields: tuple[Field, ...]) -> FiniteSource | LiveSource:
    return open_kafka(options, fields, upsert=True)


class LiveKafka(KafkaInput, LiveSource, Replayable):
    may_be_compacted = True

    def __init__(self, kafka: KafkaOptions, fields: tuple[Field, ...]) -> None:
        super().__init__(kafka, fields)
        self.discovery_interval_s = min(kafka.discovery_ms / 1000, 1.0) if kafka.discovery_ms > 0 else None
        self._ends = _Ends(kafka.cluster)
        self._positions: dict[Partition, Position] = {}
        self._confirmed: Collection[str] = ()  # the topics that had the right ids at `_confirmed_s`
        self._confirmed_s = float("-inf")
        self._ended: set[str] = set()  # the deleted topics of a pattern
        self._failure: JobError | None = None

    @cached_property
    def _reader(self) -> Reader:
        is_tuned = any("fetch" in name for name in self._cluster.properties.consumer)
        return Reader(self._kafka, {} if is_tuned else _BATCHED_FETCHES)

    @cached_property
    def _committer(self) -> Consumer:
        group, told = self._kafka.group or "", set()

        def report(error: KafkaError | None, offsets: object) -> None:
            if error and error.code() not in told:
                told.add(error.code())
                log.warning("Offsets were not committed to group %s: %s", group, error.str())

        return self._cluster.consumer(group, {"on_commit": report})

    @cached_property
    def _bounded(self) -> BoundedKafka:
        return BoundedKafka(self._kafka, self._fields)

    def discover(self, known: Collection[str]) -> dict[str, Json] | None:
        if not known:
            return {str(partition): position.saved() for partition, position in self._starts().items()}
        if (topics := self._lister.topics()) is None:
            return None
        listed = [Partition(name, number) for name, topic in topics.items() for number in range(topic.partitions)]
        if not (new := [partition for partition in listed if str(partition) not in known]):
            return {}
        # All that a new partition holds was sent after the job's start.
        asked = self._cluster.ask_offsets(new, OffsetSpec.earliest(), _PROOF_LIFE_S, False)
        try:
            offsets = {partition: answer.result().offset for partition, answer in asked.items()}
        except KafkaException:  # it is listed before its leader serves it
            self._cluster.close()  # the client would go on with its old list of leaders
            return None
        return {str(key): Position(offset, topics[key.topic].id, offset).saved() for key, offset in offsets.items()}

    def assign(self, partition: str, position: Json) -> None:
        key = Partition.named(partition)
        self._positions[key], self._confirmed_s = Position.of(position), float("-inf")
        self._reader.assign(key, self._positions[key].offset)

    def poll(self, paused: Collection[str], size: int) -> list[Polled]:
        reader = self._reader
        wanted = {partition: held for partition, held in reader.partitions.items() if str(partition) not in paused}
        if not wanted:
            return []
        existing = [partition for partition in reader.partitions if partition.topic not in self._ended]
        self._ends.ask(existing)
        try:
            if self._failure:
                raise self._failure
            reader.fetch_until(wanted, size)
            if reader.holds_many(wanted, size):  # or else the ends can be on their way while the records are decoded
                reader.even_out(wanted, size, self._ends.fresh(existing))
        except JobError:
            self._confirm_topics()  # a topic that was made anew is the better explanation
            raise
        if time.monotonic() - self._confirmed_s > _PROOF_INTERVAL_S:
            self._confirm_topics()
        share = _fair_share([len(fetched.messages) for fetched in wanted.values()], reader.count_for(size) * 3 // 2)
        usable = {*self._confirmed, *self._ended}
        taken = [fetched.messages[:share] if key.topic in usable else [] for key, fetched in wanted.items()]
        batch = self._decode(taken) if any(taken) else None
        ends = self._ends.fresh(existing)
        polled = []
        for (partition, fetched), run, stop in zip(wanted.items(), taken, accumulate(map(len, taken)), strict=True):
            del fetched.messages[: len(run)]
            lag = self._advance(partition, fetched, ends) if partition.topic in usable else None
            decoded = batch.share(stop - len(run), stop) if batch and run else None
            position, caught_up = self._positions[partition].saved(), lag == 0 and not fetched.messages
            behind_s = None if lag is None or partition not in ends else self._ends.behind_s(partition, ends, lag)
            polled.append(Polled(str(partition), decoded, position, caught_up, lag, behind_s))
        return polled

    def has_input(self) -> bool:
        if not self._positions:
            return False
        try:
            return self._failure is not None or self._reader.fetch(1, 0)
        except JobError as error:  # the next poll explains it
            self._failure = error
            return True

    def commit(self, positions: Mapping[str, Json]) -> None:
        if self._kafka.group and positions:
            offsets = [
                Partition.named(name).at(position.offset, position.commit_note)
                for name, position in zip(positions, map(Position.of, positions.values()), strict=True)
            ]
            try:
                self._committer.poll(0)  # hears how the last commit went
                self._committer.commit(offsets=offsets, asynchronous=True)
            except KafkaException as error:
                self._cluster.warn(error.args[0])

    def noted(self, times: Json, before: Json, after: Json, highest_ms: int) -> Json:
        position = Position.of(before)
        return with_range(times, position.start, position.offset, highest_ms)

    def past(self, partition: str, position: Json, times: Json, from_ms: int, size: int) -> Past:
        key, saved = Partition.named(partition), Position.of(position)
        if not (ranges := list(ranges_from(times, saved.start, saved.offset, from_ms))):
            return Past(())
        earliest = self._cluster.earliest([key])[key]
        lost_ms = max(
            (highest_ms for start, _, highest_ms in ranges if start is None or start < earliest), default=None
        )
        left = [(max(start, earliest), end) for start, end, _ in ranges if start is not None and end > earliest]
        return Past(self._bounded.cut(key, saved.topic_id or NO_ID, left, size), lost_ms)

    def before(self, split: Split, size: int) -> Iterator[Split]:
        return self._bounded.before(split, size)

    def read(self, split: Split) -> Decoded:
        return self._bounded.read(split)

    def close(self) -> None:
        for name in ("_reader", "_committer", "_bounded"):
            if client := vars(self).pop(name, None):
                client.close()
        self._cluster.close()

    def _ids_in(self, saved: Json) -> Iterable[tuple[str, str]]:
        positions = {name: Position.of(mark["position"]) for name, mark in saved["partitions"].items()}
        return [(Partition.named(name).topic, each.topic_id) for name, each in positions.items() if each.topic_id]

    def _confirm_topics(self) -> None:
        """The client goes on at the same offsets in a topic that was made anew, so its records wait for this."""
        asked_s, names = time.monotonic(), {partition.topic for partition in self._positions}
        topics = self._lister.topics(names)
        self._confirmed = topics or {}
        if topics is None:
            return
        for partition, position in self._positions.items():
            if position.topic_id is None and partition.topic in topics:
                self._positions[partition] = replace(position, topic_id=topics[partition.topic].id)
        self._check_ids({(key.topic, str(each.topic_id)) for key, each in self._positions.items()}, topics)
        self._confirmed_s = asked_s
        for name in filter(self._lister.is_deleted, names - self._ended):
            if not self._kafka.pattern:
                raise self._deleted(name)
            log.warning("Topic %s has been deleted, with any records that the job had not read yet.", name)
            self._ended.add(name)

    def _advance(self, partition: Partition, fetched: Fetched, ends: Mapping[Partition, int]) -> int | None:
        """Moves the position past what has been taken, and gives the lag if that is known."""
        offset = offset_of(fetched.messages[0]) if fetched.messages else fetched.offset
        self._positions[partition] = replace(self._positions[partition], offset=offset)
        if partition.topic in self._ended:
            return len(fetched.messages)
        return max(ends[partition] - offset, 0) if partition in ends else None

    def _decode(self, runs: list[list[Message]]) -> Batch:
        """If a bad record follows others of its partition, `runs` are cut to those, as one may be bad in its time."""
        try:
            return self._kafka.layout.decode(list(chain.from_iterable(runs)), self._fields)
        except UserError as error:
            for run in runs:
                if error.place in (positions := list(map(position_of, run)))[1:]:
                    runs[:] = [run[: positions.index(str(error.place))] if each is run else [] for each in runs]
                    return self._decode(runs)
            raise


def _fair_share(counts: list[int], total: int) -> int:
    """The most that one may give, so that all give `total` between them. What some lack, the others make up."""
    for index, count in enumerate(sorted(counts)):
        if count > (share := total // (len(counts) - index)):
            return max(share, 1)
        total -= count
    return max(counts)


class _Ends:
    """Where the brokers say that partitions end. Records of open transactions count, since they may yet be read."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._asked_s = float("-inf")
        self._answers: dict[Partition, futures.Future[Any]] = {}
        self._aims: dict[Partition, tuple[int, float]] = {}  # an end that is not yet reached, and when it was the end

    def ask(self, partitions: Collection[Partition]) -> None:
        is_due = time.monotonic() - self._asked_s > _PROOF_INTERVAL_S
        if partitions and is_due and all(answer.done() for answer in self._answers.values()):
            if any(answer.exception() for answer in self._answers.values()):
                self._cluster.close()  # the client would go on with its old list of partitions and leaders
            self._asked_s, self._admin = time.monotonic(), self._cluster.admin  # a dropped client never answers
            self._answers = self._cluster.ask_offsets(partitions, OffsetSpec.latest(), _BRIEF_TIMEOUT_S, False)

    def fresh(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        self.ask(partitions)
        left_s = self._asked_s + _PROOF_LIFE_S - time.monotonic()
        if left_s < 0:
            return {}
        done = futures.wait(self._answers.values(), left_s).done
        return {key: end.result().offset for key, end in self._answers.items() if end in done and not end.exception()}

    def behind_s(self, partition: Partition, ends: Mapping[Partition, int], lag: int) -> float | None:
        """A writer that always has a transaction open leaves a lag for ever, but each earlier end is reached."""
        latest = ends[partition], self._asked_s
        end, asked_s = self._aims.setdefault(partition, latest) if lag else latest
        if ends[partition] - lag < end:
            return None
        self._aims[partition] = latest
        return time.monotonic() - asked_s

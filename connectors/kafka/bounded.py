"""A Kafka table with a `scan.bounded.mode`, which is finite."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from confluent_kafka import Message

from ..base import Decoded, FiniteSource, Json, Split
from ..formats.base import joined
from ..replay import cut_ranges
from . import offsets as kafka_offsets
from .cluster import Partition
from .input import KafkaInput
from .reader import Reader, offset_of

_FEW_RECORDS = 100
_PIECE_BYTES = 4 << 20


class BoundedKafka(KafkaInput, FiniteSource):
    """A split is a range of one partition's offsets, and its version is the topic's id."""

    keeps_splits = True
    _sampled = ""

    @cached_property
    def _reader(self) -> Reader:
        # What is fetched past a split's end is wasted, and the next split waits for the running fetch.
        ahead = {"queued.max.messages.kbytes": _PIECE_BYTES >> 10, "fetch.queue.backoff.ms": 1}
        return Reader(self._kafka, {**ahead, "fetch.wait.max.ms": 10})

    def splits(self, size: int) -> list[Split]:
        starts = self._starts()
        splits: list[Split] = []
        for partition, end in sorted(kafka_offsets.ends(self._kafka, list(starts)).items()):
            if (first := starts[partition].offset) < end:
                splits += self.cut(partition, str(starts[partition].topic_id), [(first, end)], size)
        return splits

    def cut(self, partition: Partition, topic_id: str, ranges: Sequence[tuple[int, int]], size: int) -> list[Split]:
        """The first few records of each topic say how many make up `size` bytes."""
        if ranges and partition.topic != self._sampled:
            self._sampled, (first, end) = partition.topic, ranges[0]
            list(self._pieces(partition, topic_id, first, min(first + _FEW_RECORDS, end)))
        step = self._reader.count_for(size) if self._reader.message_bytes else 100_000
        return list(cut_ranges(str(partition), topic_id, ranges, step, size))

    def before(self, split: Split, size: int) -> Iterator[Split]:
        partition, end, count = Partition.named(split.origin), split.start, _FEW_RECORDS
        earliest = self._cluster.earliest([partition])[partition] if end else 0
        while end > earliest:
            yield replace(split, start=max(end - count, earliest), end=end)
            end, count = end - count, min(8 * count, max(self._reader.count_for(size), _FEW_RECORDS))

    def read(self, split: Split) -> Decoded:
        pieces = self._pieces(Partition.named(split.origin), split.version, split.start, split.end)
        return joined([self._kafka.layout.decode(each, self._fields).share(0, len(each)) for each in pieces])

    def close(self) -> None:
        if reader := vars(self).pop("_reader", None):
            reader.close()
        self._sampled = ""
        self._cluster.close()

    def _ids_in(self, saved: Json) -> Iterable[tuple[str, str]]:
        return [(Partition.named(origin).topic, version) for origin, version in saved["versions"].items()]

    def _pieces(self, partition: Partition, topic_id: str, start: int, end: int) -> Iterator[list[Message]]:
        """While one is decoded, the client fetches the next."""
        self._confirm(partition.topic, topic_id)
        self._reader.assign(partition, start)
        fetched = self._reader.partitions[partition]
        while fetched.offset < end:
            if (wanted := self._reader.count_for(_PIECE_BYTES) - len(fetched.messages)) <= 0:
                yield fetched.messages
                fetched.messages = []
            elif not self._reader.fetch(min(wanted, end - fetched.offset), 0.5):
                self._confirm(partition.topic, topic_id)
        self._reader.release(partition)
        self._confirm(partition.topic, topic_id)
        yield fetched.messages[: bisect_left(fetched.messages, end, key=offset_of)]

    def _confirm(self, name: str, topic_id: str) -> None:
        """Waits out an outage."""
        while not (topics := self._lister.topics([name])):
            if self._lister.is_deleted(name):
                raise self._deleted(name)
            time.sleep(0.1)
        self._check_ids([(name, topic_id)], topics)

"""Fetches the messages of assigned partitions, and keeps them by partition until they are taken."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import compress, groupby
from typing import Any, cast

from confluent_kafka import KafkaError, Message

from ...plan.core.errors import JobError
from ...plan.core.garbage import no_collection
from .cluster import Partition
from .options import KafkaOptions

_MOST_MESSAGES = 1_000_000  # in one call of the client
_OVERHEAD_BYTES = 30  # so that empty messages fill a read too
_BACKLOG_MESSAGES = 1000  # fewer than this, in the fullest partition, starve no other
_TURN_WAIT_S = 0.25  # for a partition's turn at the brokers; longer than a fetch waits
_SPARE_BYTES = 4 << 20  # a partition may hold this much, however small the reads
# The client gives up on these. It retries after any other error.
_LASTING = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError._FATAL,
}


@dataclass
class Fetched:
    """`offset` is the next to fetch. It can be above the last message's, as transaction markers take up offsets."""

    offset: int
    messages: list[Message] = field(default_factory=list)
    fetching: bool = False
    missed_at: int | None = None  # the offset at which it was last awaited in vain


class Reader:
    def __init__(self, kafka: KafkaOptions, defaults: Mapping[str, Any]) -> None:
        self._cluster = kafka.cluster
        self._one_topic = len(kafka.topics) == 1
        self._consumer = kafka.cluster.consumer(kafka.group or "shardjoin", defaults)
        self.partitions: dict[Partition, Fetched] = {}
        self.message_bytes: int | None = None  # the recent mean

    def assign(self, partition: Partition, offset: int) -> None:
        if partition in self.partitions:
            self.set_fetching(partition, False)
        self.partitions[partition] = Fetched(offset)
        self.set_fetching(partition, True)

    def release(self, partition: Partition) -> None:
        self.set_fetching(partition, False)
        del self.partitions[partition]

    def set_fetching(self, partition: Partition, fetching: bool) -> None:
        """Stopping drops what the client has read ahead, which is then fetched again."""
        fetched = self.partitions[partition]
        if fetched.fetching != fetching:
            change = self._consumer.incremental_assign if fetching else self._consumer.incremental_unassign
            change([partition.at(fetched.offset)])
            fetched.fetching = fetching

    def count_for(self, size: int) -> int:
        """How many messages make `size` bytes. Until one has been seen, few are risked."""
        return max(1, min(size // self.message_bytes, _MOST_MESSAGES)) if self.message_bytes else 16

    def fetch(self, count: int, wait_s: float) -> bool:
        """Takes what the client has at hand, waiting only for the first message. False if nothing came."""
        with no_collection():
            messages = self._consumer.consume(min(count, _MOST_MESSAGES), 0)
            if not messages and wait_s > 0 and (first := self._consumer.poll(wait_s)) is not None:
                messages = [first, *self._consumer.consume(min(count, _MOST_MESSAGES) - 1, 0)]
        if not messages:
            return False
        errors = list(map(Message.error, messages))
        events = list(compress(messages, errors))
        if events:
            messages = [message for message, error in zip(messages, errors, strict=True) if error is None]
        self._keep(messages)
        for event in events:
            self._heed(event)
        return True

    def fetch_until(self, wanted: Collection[Partition], size: int) -> None:
        """Fetches about `size` bytes, or less as soon as a wanted partition has messages and no more are at hand."""
        while True:
            have = sum(len(self.partitions[partition].messages) for partition in wanted)
            count = self.count_for(size)
            for partition, fetched in self.partitions.items():
                if len(fetched.messages) < count:
                    self.set_fetching(partition, fetched.fetching or partition in wanted)
                elif partition not in wanted:
                    self.set_fetching(partition, False)
            before = sum(len(fetched.messages) for fetched in self.partitions.values())
            if have >= count or not self.fetch(count - have, 0):
                return
            came = sum(len(fetched.messages) for fetched in self.partitions.values()) - before
            if came < count - have and any(self.partitions[partition].messages for partition in wanted):
                return

    def holds_many(self, wanted: Mapping[Partition, Fetched], size: int) -> bool:
        """Whether one partition has so many messages at hand that it might starve another."""
        fullest = max(len(fetched.messages) for fetched in wanted.values())
        return fullest >= min(self.count_for(size) // len(wanted), _BACKLOG_MESSAGES)

    def even_out(self, wanted: Mapping[Partition, Fetched], size: int, ends: Mapping[Partition, int]) -> None:
        """In a backlog, fetches on until each wanted partition has its share of `size`, or all that it holds.

        The client delivers one partition's run after another's, so a read of its queue's head is lopsided.
        """
        count, most = self.count_for(size), self.count_for(max(2 * size, _SPARE_BYTES))
        busy = [key for key, fetched in wanted.items() if fetched.messages or fetched.offset < ends.get(key, 0)]
        share = count // max(len(busy), 1) + 1
        fullest = max(len(fetched.messages) for fetched in wanted.values())
        if fullest < min(share, _BACKLOG_MESSAGES):
            return
        deadline_s = time.monotonic() + _TURN_WAIT_S
        while short := [
            fetched
            for partition, fetched in wanted.items()
            if len(fetched.messages) < share and fetched.missed_at != fetched.offset < ends.get(partition, 0)
        ]:
            for partition, fetched in self.partitions.items():
                if len(fetched.messages) >= most:
                    self.set_fetching(partition, False)
            awaited = [fetched for fetched in short if fullest >= share or not fetched.messages]
            if not self.fetch(max(share, _BACKLOG_MESSAGES), deadline_s - time.monotonic() if awaited else 0):
                for fetched in awaited:  # behind an open transaction, or its broker is down
                    fetched.missed_at = fetched.offset
                return

    def close(self) -> None:
        self._consumer.close()

    def _keep(self, messages: list[Message]) -> None:
        if sample := messages[:: 1 + len(messages) // 16]:
            self.message_bytes = sum(map(len, sample)) // len(sample) + _OVERHEAD_BYTES
        for _, of_topic in [(None, messages)] if self._one_topic else groupby(messages, Message.topic):
            for _, group in groupby(of_topic, Message.partition):
                run = list(group)
                fetched = self.partitions[_partition_of(run[0])]
                fetched.messages += run
                fetched.offset = offset_of(run[-1]) + 1

    def _heed(self, event: Message) -> None:
        error = cast(KafkaError, event.error())
        if error.code() == KafkaError._PARTITION_EOF:
            fetched = self.partitions[_partition_of(event)]
            fetched.offset = max(fetched.offset, offset_of(event))
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            partition = _partition_of(event)
            raise JobError(
                f"{partition} offset {self.partitions[partition].offset}",
                "Kafka does not hold this offset. Its records were deleted before they were read, "
                "or the topic was made anew.",
                "To count what Kafka still holds, set 'scan.startup.mode' = 'earliest-offset', "
                "move the output away and run with --fresh.",
            )
        elif error.code() in _LASTING:
            raise self._cluster.refusal(error)
        else:
            self._cluster.warn(error)


def offset_of(message: Message) -> int:
    return cast(int, message.offset())


def _partition_of(message: Message) -> Partition:
    return Partition(cast(str, message.topic()), cast(int, message.partition()))

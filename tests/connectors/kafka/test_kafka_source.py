"""The Kafka source against a real broker."""

import json
import uuid
from datetime import UTC, datetime
from functools import partial

import pytest
from confluent_kafka import Producer, TopicPartition
from harness import wait_for

from shardjoin.plan.core.errors import JobError, UserError

SIZE = 1 << 20


def numbers(*values):
    return [json.dumps({"n": value}) for value in values]


def started(source):
    for partition, position in source.discover([]).items():
        source.assign(partition, position)
    return source


def drain(source, paused=(), size=SIZE):
    """Polls until all is caught up. Gives what was decoded, and the last positions."""
    decoded = []

    def caught_up():
        polled = source.poll(paused, size)
        decoded.extend(share.decoded for share in polled if share.decoded)
        return all(share.caught_up for share in polled) and {share.partition: share.position for share in polled}

    return decoded, wait_for(caught_up)


def rows_of(decoded):
    return [row for each in decoded for row in each.rows.to_pylist()]


def read(source, **keywords):
    return [row["n"] for row in rows_of(drain(source, **keywords)[0])]


def read_bounded(source, size=SIZE):
    return [row["n"] for row in rows_of(map(source.read, source.splits(size)))]


@pytest.fixture(scope="module")
def timed(kafka):
    """0 to 4 in the first partition, at seconds 1 to 5, and 10 in the second. The group has read two."""
    topic = kafka.topic(2)
    for n in range(5):
        topic.send(*numbers(n), timestamp=1000 * (n + 1))
    topic.send(*numbers(10), partition=1, timestamp=500)
    with topic.group() as consumer:
        consumer.commit(offsets=[TopicPartition(topic.name, 0, 2)], asynchronous=False)
    return topic


@pytest.mark.parametrize(
    ("mode", "more", "expected"),
    [
        ("earliest-offset", {}, [0, 1, 2, 3, 4, 10]),
        ("latest-offset", {}, []),
        (None, {}, [2, 3, 4, 10]),
        ("group-offsets", {"properties.auto.offset.reset": "latest"}, [2, 3, 4]),
        ("timestamp", {"scan.startup.timestamp-millis": 4000}, [3, 4]),
        ("specific-offsets", {"scan.startup.specific-offsets": "partition:0,offset:4;partition:1,offset:1"}, [4]),
        ("specific-offsets", {"scan.startup.specific-offsets": "partition:1,offset:0"}, [2, 3, 4, 10]),
    ],
)
def test_startup_modes(source, timed, mode, more, expected):
    options = timed.options({"scan.startup.mode": mode, "properties.group.id": timed.name} | more)
    assert sorted(read(started(source("n INT", options)))) == expected


@pytest.mark.parametrize(
    ("mode", "more", "expected"),
    [
        ("latest-offset", {}, [0, 1, 2, 3, 4, 10]),
        ("group-offsets", {}, [0, 1]),
        ("timestamp", {"scan.bounded.timestamp-millis": 4000}, [0, 1, 2, 10]),
        ("specific-offsets", {"scan.bounded.specific-offsets": "partition:0,offset:3"}, [0, 1, 2]),
    ],
)
def test_bounded_modes(source, timed, mode, more, expected):
    options = timed.options({"scan.bounded.mode": mode, "properties.group.id": timed.name} | more)
    assert read_bounded(source("n INT", options), size=80) == expected


def test_an_end_that_does_not_exist_yet_is_refused(source, timed):
    far = {"scan.bounded.mode": "specific-offsets", "scan.bounded.specific-offsets": f"partition:0,offset:{10**15}"}
    with pytest.raises(UserError, match="partition 0 ends at offset 5"):
        source("n INT", timed.options(far)).splits(SIZE)


def test_with_no_mode_and_no_group_it_starts_at_the_earliest_and_says_so(source, timed, caplog):
    positions = source("n INT", timed.options({"scan.startup.mode": None})).discover([]).values()
    assert {position["offset"] for position in positions} == {0}
    assert "starts at the earliest record" in caplog.text
    with pytest.raises(UserError, match="no offset is stored"):
        source("n INT", timed.options({"scan.startup.mode": None, "properties.auto.offset.reset": "none"})).discover([])


def test_a_missing_topic_is_refused_and_not_created(source, kafka, timed):
    with pytest.raises(UserError, match=f"Is '{timed.name}' meant"):
        source("n INT", timed.options({"topic": timed.name + "x"})).discover([])
    assert timed.name + "x" not in kafka.admin.list_topics().topics


def test_lists_patterns_and_discovery(source, kafka):
    prefix = uuid.uuid4().hex
    first, second = kafka.topic(prefix=prefix), kafka.topic(prefix=prefix)
    first.send(*numbers(1))
    second.send(*numbers(2))
    assert sorted(read(started(source("n INT", first.options({"topic": f"{first.name};{second.name}"}))))) == [1, 2]

    pattern = {"topic": None, "topic-pattern": f"{prefix}-.*", "scan.startup.mode": "latest-offset"}
    following = started(source("n INT", first.options(pattern)))
    known = drain(following)[1]
    first.grow(2)
    first.send(*numbers(3), partition=1)
    kafka.topic(prefix=prefix).send(*numbers(4))
    for partition, position in wait_for(lambda: following.discover(known)).items():
        following.assign(partition, position)
    assert sorted(read(following)) == [3, 4]


def test_a_listing_is_never_stale(source, kafka):
    topic = kafka.topic()
    live = source("n INT", topic.options())
    known = live.discover([])
    for count in (2, 3):
        assert live.discover(known) in ({}, None)
        topic.grow(count)
        found = live.discover(known)
        assert found != {}
        known.update(found or wait_for(partial(live.discover, known)))
        assert len(known) == count


@pytest.mark.parametrize("size", [20_000, 400_000])
def test_each_partition_of_a_backlog_gets_its_share_of_a_poll(source, kafka, size):
    topic = kafka.topic(4)
    for partition in range(3):
        topic.send(*numbers(*range(30_000)), partition=partition)
    live = started(source("n INT", topic.options()))

    def shares():
        return [len(share.decoded.rows) if share.decoded else 0 for share in live.poll([], size)][:3]

    wait_for(lambda: all(shares()))
    for counts in (shares() for _ in range(3)):
        assert min(counts) >= max(counts) / 2 > 0


def test_positions_resume_and_reach_the_group(source, kafka):
    topic = kafka.topic()
    options = topic.options({"properties.group.id": topic.name})
    topic.send(*numbers(1, 2))
    positions = drain(started(source("n INT", options)))[1]
    topic.send(*numbers(3))
    resumed = source("n INT", options)
    resumed.assign(*next(iter(positions.items())))
    assert read(resumed) == [3]

    resumed.commit(positions)
    resumed.close()
    assert topic.committed() == [2]


def test_an_offset_that_is_gone_stops_the_job_whatever_the_reset_policy(source, kafka):
    topic = kafka.topic()
    topic.send(*numbers(0, 1, 2))
    next(iter(kafka.admin.delete_records([TopicPartition(topic.name, 0, 2)]).values())).result()
    resumed = source("n INT", topic.options({"properties.auto.offset.reset": "latest"}))
    resumed.assign(f"{topic.name} partition 0", 1)
    with pytest.raises(JobError, match="partition 0 offset 1: Kafka does not hold this offset"):
        drain(resumed)


def test_aborted_records_are_hidden_and_an_open_transaction_is_not_caught_up(source, kafka):
    topic = kafka.topic()
    producer = Producer(kafka.config | {"transactional.id": topic.name})
    producer.init_transactions()
    for n, end in [(1, producer.commit_transaction), (2, producer.abort_transaction), (3, None)]:
        producer.begin_transaction()
        producer.produce(topic.name, *numbers(n))
        producer.flush()
        if end:
            end()
    wait_for(lambda: topic.ends() == [4])
    assert read_bounded(source("n INT", topic.options({"scan.bounded.mode": "latest-offset"}))) == [1]

    live = started(source("n INT", topic.options()))
    waiting = wait_for(lambda: [share for share in live.poll([], SIZE) if share.position["offset"] == 4 and share.lag])
    assert not waiting[0].caught_up
    producer.commit_transaction()
    assert read(live) == [3]


def test_pausing_loses_and_repeats_nothing_and_reads_keep_their_size(source, kafka):
    topic = kafka.topic(2)
    for partition in (0, 1):
        topic.send(*numbers(*range(20_000)), partition=partition)
    live = started(source("n INT", topic.options({"properties.max.partition.fetch.bytes": 20_000})))
    names, seen, turn = [f"{topic.name} partition {number}" for number in (0, 1)], ([], []), 0
    while min(map(len, seen)) < 20_000:
        paused = names[turn // 5 % 3 :][:1]
        turn += 1
        for share in live.poll(paused, 30_000):
            assert share.partition not in paused
            own = seen[names.index(share.partition)]
            if share.decoded:
                assert len(share.decoded.rows) < 2000
                own += share.decoded.rows["n"].to_pylist()
            assert share.position["offset"] == len(own)
            assert not share.caught_up or len(own) == 20_000
    assert seen == (list(range(20_000)),) * 2


def test_metadata_columns(source, kafka):
    topic = kafka.topic(2)
    topic.send('[{"n": 1}, {"n": 2}]', partition=1, timestamp=1500, headers=[("via", b"web")])
    columns = """n INT, topic STRING METADATA VIRTUAL, `partition` BIGINT METADATA VIRTUAL,
        `offset` BIGINT METADATA VIRTUAL, headers MAP<STRING, BYTES> METADATA, epoch INT METADATA FROM 'leader-epoch',
        instant TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', kind STRING METADATA FROM 'timestamp-type'"""
    same = {"topic": topic.name, "partition": 1, "offset": 0, "headers": [("via", b"web")], "epoch": 0}
    same |= {"instant": datetime(1970, 1, 1, 0, 0, 1, 500_000, UTC), "kind": "CreateTime"}
    assert rows_of(drain(started(source(columns, topic.options())))[0]) == [{"n": 1} | same, {"n": 2} | same]

    columns = "n INT, wall TIMESTAMP(3) METADATA FROM 'timestamp'"
    local = started(source(columns, topic.options(), zone="Asia/Shanghai", only=["wall"]))
    assert rows_of(drain(local)[0]) == [{"wall": datetime(1970, 1, 1, 8, 0, 1, 500_000)}] * 2


def test_key_columns(source, kafka):
    topic = kafka.topic()
    for n, key in enumerate(['{"n": 7}', None, "{broken", '{"n": 9}']):
        topic.send(*numbers(n), key=key)
    keyed = {"key.format": "json", "key.fields": "k_n", "key.fields-prefix": "k_", "value.fields-include": "EXCEPT_KEY"}
    with pytest.raises(UserError, match="partition 0 offset 2"):
        drain(started(source("k_n INT, n INT", topic.options(keyed))))
    decoded, _ = drain(started(source("k_n INT, n INT", topic.options(keyed | {"key.json.ignore-parse-errors": True}))))
    assert rows_of(decoded) == [{"k_n": 7, "n": 0}, {"k_n": None, "n": 1}, {"k_n": 9, "n": 3}]
    assert [bad.record.raw for each in decoded for bad in each.rejected] == [b'{"n": 2}']


def test_tombstones_are_counted_and_bad_records_named(source, kafka):
    topic = kafka.topic(2)
    topic.send(*numbers(0))
    topic.send(*numbers(1), None, "{broken", *numbers(2), partition=1)
    with pytest.raises(UserError, match=f"{topic.name} partition 1 offset 2"):
        drain(started(source("n INT", topic.options())))

    decoded, _ = drain(started(source("n INT", topic.options({"json.ignore-parse-errors": True}))))
    assert sum(each.tombstones for each in decoded) == 1
    assert [(bad.record.position, bad.record.raw) for each in decoded for bad in each.rejected] == [
        (f"{topic.name} partition 1 offset 2", b"{broken")
    ]
    traced = {record.raw: record.position for each in decoded for record in each.trace(range(len(each.rows)))}
    assert traced[b'{"n": 2}'] == f"{topic.name} partition 1 offset 3"


def test_a_split_that_is_decoded_in_pieces_keeps_each_records_order_and_place(source, kafka):
    topic, padding = kafka.topic(), "x" * 100_000
    values = [json.dumps({"n": n, "padding": padding}) for n in range(130)]
    values[3] = values[120] = None
    values[7] = values[125] = "{broken"
    topic.send(*values)
    bounded = source("n INT", topic.options({"scan.bounded.mode": "latest-offset", "json.ignore-parse-errors": True}))
    [split] = bounded.splits(64 << 20)
    topic.send(*numbers(130))
    decoded, good = bounded.read(split), [n for n in range(130) if n not in (3, 7, 120, 125)]
    assert (decoded.rows["n"].to_pylist(), decoded.tombstones) == (good, 2)
    places = [record.position for record in [*decoded.trace(range(126)), *(bad.record for bad in decoded.rejected)]]
    assert places == [f"{topic.name} partition 0 offset {n}" for n in [*good, 7, 125]]


@pytest.mark.parametrize("format", ["json", "csv", "avro", "raw"])
def test_a_batch_of_tombstones_alone(source, kafka, format):
    topic = kafka.topic()
    topic.send(None)
    (decoded,), _ = drain(started(source("n INT", topic.options({"format": format}))))
    assert (len(decoded.rows), decoded.tombstones) == (0, 1)


def test_a_longer_wait_of_the_tables_own_holds_no_record_back(source, kafka):
    """If the brokers were still told to gather bytes, a single record would wait all that time."""
    topic = kafka.topic()
    topic.send(*numbers(0))
    live = started(source("n INT", topic.options({"properties.fetch.max.wait.ms": 50_000})))
    assert wait_for(lambda: rows_of(share.decoded for share in live.poll([], SIZE) if share.decoded), 45) == [{"n": 0}]


def test_an_idle_source_tells_of_input_and_loses_none_by_that(kafka, source):
    topic = kafka.topic(2)
    live = started(source("n INT", topic.options()))
    assert read(live) == []
    wait_for(lambda: not live.has_input())
    topic.send(*numbers(1, 2, 3), partition=1)
    wait_for(live.has_input)
    assert read(live) == [1, 2, 3]

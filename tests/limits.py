"""Layouts and limits for random jobs."""

from shardjoin.cluster.coordinator import hot_keys
from shardjoin.cluster.inputs import clock
from shardjoin.shards.operators import interval_join, keep, window_aggregate
from shardjoin.shards.operators.ordered import sessions, top_rows, waiting
from shardjoin.shards.operators.ordered.over import history
from shardjoin.shards.state import block, change_log, disk, keyed, runs, store


def random_layout(random, most_shards=4):
    shards, routers = random.randint(1, most_shards), random.randint(1, most_shards - 1)
    return {"shards": shards, "routers": routers, "aggregators": random.randint(1, 2)}


def shrink_limits(monkeypatch, random):
    """At random, brings within reach of a few rows what otherwise takes millions, or many shards."""
    monkeypatch.setattr("shardjoin.cluster.coordinator.coordinator._LATE_ROWS", random.choice((1, 10_000)))
    monkeypatch.setattr("shardjoin.cluster.workers.member.ROUND_BYTES", random.choice((100, 1 << 26, 1 << 26)))
    monkeypatch.setattr(clock, "FOLLOW_MS", random.choice((0, 0, 0, 0, clock.FOLLOW_MS)))
    monkeypatch.setattr(interval_join, "PADDED_ROWS", random.choice((1, 10**6)))
    monkeypatch.setattr(disk, "FILE_BYTES", random.choice((1, 1 << 24, 1 << 24, 1 << 24)))
    monkeypatch.setattr(store, "_LASTING_MS", random.choice((0, 60_000)))
    monkeypatch.setattr(store, "_TAIL_BYTES", random.choice((0, 1 << 16)))
    monkeypatch.setattr(hot_keys, "WINDOW_ROWS", random.choice((1, 8, 10**6, 10**6)))
    monkeypatch.setattr(hot_keys, "COOL_WINDOWS", random.choice((1, 3)))
    if random.random() < 0.3:
        monkeypatch.setattr(keep, "CANDIDATE_BYTES", 0)
        monkeypatch.setattr(top_rows, "CANDIDATE_BYTES", 0)
        monkeypatch.setattr(window_aggregate, "BUFFER_BYTES", 0)
        monkeypatch.setattr(sessions, "BUFFER_BYTES", 0)
        monkeypatch.setattr(window_aggregate, "SHORT_RANGE", 1)
        monkeypatch.setattr(runs, "SMALL_ROWS", 2)
        monkeypatch.setattr(runs, "BLOCK_ROWS", 8)
        monkeypatch.setattr(keyed, "DUE_ROWS", 4)
        monkeypatch.setattr(waiting, "STEP_ROWS", 4)
        monkeypatch.setattr(history, "FAN_IN", 2)
        monkeypatch.setattr(block, "_SCANS", 1)
        monkeypatch.setattr(change_log, "MERGED_FILES", 2)
        monkeypatch.setattr(change_log, "MOST_FILES", 3)
        monkeypatch.setattr(change_log, "SMALL_BYTES", 5000)

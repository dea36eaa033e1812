"""Rows that multiply pass through in pieces of bounded bytes."""

import pyarrow as pa
import pytest
from harness import plan_of, run_plan, write_json_lines

from shardjoin.shards.core.sizes import row_bytes, widest_row_bytes

TABLES = "".join(
    f"CREATE TABLE {name} (k STRING, text STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) "
    f"WITH ('connector' = 'filesystem', 'path' = '{name}.json', 'format' = 'json');"
    for name in "icp"
)
PAIRS = "i JOIN c ON i.k = c.k AND c.ts BETWEEN i.ts AND i.ts + INTERVAL '5' MINUTE"
HOPS = "TABLE(HOP(TABLE i, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '100' SECOND))"
WIDE = "SUM(CAST(CHAR_LENGTH(i.text) AS BIGINT)) / 50000 AS n"


@pytest.fixture
def peak_mb(here, monkeypatch):
    """Of Arrow's memory. The pairs take 500 MB, and the limits are an eighth of the usual."""
    monkeypatch.setattr("shardjoin.shards.core.sizes.BATCH_BYTES", 4 << 20)
    monkeypatch.setattr("shardjoin.cluster.workers.member.ROUND_BYTES", 8 << 20)
    monkeypatch.setattr("shardjoin.shards.operators.keep.CANDIDATE_BYTES", 4 << 20)
    for name, rows, text in (("i", 100, "x" * 50_000), ("c", 100, ""), ("p", 1, "")):
        write_json_lines(f"{name}.json", [{"k": "k", "text": text, "ts": "2026-01-01 00:00:00"}] * rows)
    usual, pool = pa.default_memory_pool(), pa.proxy_memory_pool(pa.default_memory_pool())
    POOLS.append(pool)
    pa.set_memory_pool(pool)
    yield lambda: pool.max_memory() >> 20
    pa.set_memory_pool(usual)


POOLS = []  # a pool must outlive all that it gave


@pytest.mark.parametrize(
    "query, answer",
    [
        (f"SELECT {WIDE} FROM {PAIRS}", 10_000),
        (f"SELECT {WIDE} FROM {PAIRS} JOIN p ON p.k = c.k AND p.ts > c.ts + INTERVAL '1' DAY AND p.text > i.text "
         "AND p.ts < c.ts + INTERVAL '2' DAY", None),
        (f"SELECT {WIDE} FROM {HOPS} i WHERE i.text > CAST(window_end AS STRING)", 10_000),
        (f"SELECT {WIDE} FROM (SELECT i.text, ROW_NUMBER() OVER (PARTITION BY i.k ORDER BY c.ts) AS rn FROM {PAIRS}) i "
         "WHERE rn = 1", 1),
    ],
    ids=["into an aggregate", "into a join", "through windows", "into a keep-first"],
)  # fmt: skip
def test_wide_rows_with_many_matches(peak_mb, query, answer):
    assert run_plan(plan_of(TABLES + query)).rows == [{"n": answer}]
    assert 5 < peak_mb() < 100


def test_the_sizes_of_nested_rows():
    rows = pa.record_batch(
        {
            "tags": pa.array([["a" * 1000], None, ["b", "c" * 100]]),
            "pairs": pa.array([[("k", "v" * 10)], [], None], pa.map_(pa.string(), pa.string())),
        }
    )
    assert row_bytes(rows).tolist() == [1031, 8, 117]
    assert (row_bytes(rows[2:]).tolist(), widest_row_bytes(rows[1:])) == ([117], 117)

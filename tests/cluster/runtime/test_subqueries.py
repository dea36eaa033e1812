"""When the rows of subqueries come, what is held for them, and what a change of script does. Times are in seconds."""

import os
from collections import Counter

import duckdb
import pytest
import random_early
from harness import plan_of, published, run_plan, write_json_lines
from live import into_files, once, tables
from random_jobs import interval_condition
from random_updates import combined, table
from runtime.test_random_early import follow
from seeds import each_seed

from shardjoin.plan.core.errors import UserError

EARLY_QUERIES = int(os.environ.get("SHARDJOIN_QUERIES", 5))
BANNED = (
    "CREATE TABLE banned (k STRING, v INT) WITH ('connector' = 'filesystem', 'path' = 'banned', 'format' = 'json');"
)
IS_BANNED = "k IN (SELECT k FROM banned)"


def clicks(range_s=10):
    return f"FROM c WHERE c.k = i.k AND c.ts BETWEEN i.ts AND i.ts + INTERVAL '{range_s}' SECOND"


def on_files(query, banned, rows):
    write_json_lines("banned", banned)
    write_json_lines("t", rows)
    script = f"{BANNED}{BANNED.replace('banned', 't')}\n{query}"
    return Counter(tuple(row.values()) for row in run_plan(plan_of(script)).rows)


def changed(live, old, new, columns):
    """For 40 s, each impression is clicked 12 s and 13 s later. The change comes at a watermark of 29."""

    def run(query, seconds, **options):
        live.start(into_files(query, columns), **options)
        for second in seconds:
            live.send("i", f"r{second}" if second < 40 else "tick", second)
            live.send("c", f"r{second - 12}", second).send("c", f"r{second - 13}", second)
        return live.wait()

    run(old, range(30)).stop()
    return run(new, range(30, 54), shards=3).stop(drain=True).written()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT v, SUM(v * (SELECT MAX(v) FROM banned)) OVER (ORDER BY v) AS n FROM t",
        f"SELECT v, ROW_NUMBER() OVER (PARTITION BY {IS_BANNED} ORDER BY v) AS n FROM t",
        "SELECT k, SUM(SUM(v) + (SELECT COUNT(*) FROM banned WHERE k = t.k)) OVER (ORDER BY k) n FROM t GROUP BY k",
    ],
)
def test_a_subquery_within_a_call_with_over(here, query):
    banned, rows = [{"k": "a", "v": 3}], [{"k": k, "v": v} for v, k in enumerate("abacb")]
    found = on_files(query, banned, rows)
    views = "WITH banned AS (FROM read_json('banned')), t AS (FROM read_json('t'))"
    assert found == Counter(duckdb.connect().sql(f"{views} {query}").fetchall())


def test_exists_gives_each_row_at_its_first_match_and_frees_all(live):
    live.start(f"SELECT k, ts FROM i WHERE EXISTS (SELECT 1 {clicks()});")
    live.send("i", "a", 1).send("i", "a", 1).send("i", "b", 1).send("c", "a", 2).send("c", "a", 3).wait()
    assert live.printed() == once(("a", 1), ("a", 1))
    assert live.send("c", "a", 4).send("i", "a", 4).wait().printed() == once(("a", 4))
    assert not live.tick(15, "ic").printed()
    assert live.status.rows_held == 0


def test_not_exists_gives_a_row_when_its_range_has_passed_and_a_window_can_follow(live):
    window = "ts, INTERVAL '5' SECOND"
    unclicked = f"FROM i WHERE NOT EXISTS (SELECT 1 {clicks()})"
    live.start(
        into_files(
            f"SELECT TUMBLE_END({window}), COUNT(*) {unclicked} GROUP BY TUMBLE({window})", "w TIMESTAMP(3), n BIGINT"
        )
    )
    live.send("i", "a", 1).send("i", "b", 1).send("i", "b", 1).send("c", "a", 11)
    assert not live.tick(14, "ic").written()
    assert live.tick(15, "ic").written() == once((5, 2))
    assert live.status.rows_held == 0


def test_an_aggregate_in_a_range_only_appends_and_frees_all(live):
    live.start(into_files(f"SELECT k, (SELECT COUNT(*) {clicks()}) FROM i", "k STRING, n BIGINT"))
    live.send("i", "a", 1).send("i", "a", 1).send("i", "b", 1).send("c", "a", 2).send("c", "a", 11)
    assert not live.tick(11, "ic").written()
    assert live.tick(12, "ic").written() == once(("a", 2), ("a", 2), ("b", 0))
    assert live.tick(30, "ic").status.rows_held == 0


def test_a_late_row_meets_what_is_held_and_is_reported(live):
    live.start(f"SELECT k FROM i WHERE NOT EXISTS (SELECT 1 {clicks()});")
    live.send("i", "gone", 1).send("i", "held", 9).tick(12, "ic").send("c", "gone", 2).send("c", "held", 10).wait()
    assert live.tick(30, "ic").printed() == once(("gone",))
    assert live.late() == [("c_log", "gone", False), ("c_log", "held", True)]


def test_without_a_bound_a_row_is_withdrawn_at_its_first_match(live):
    live.start("SELECT k FROM i WHERE k NOT IN (SELECT k FROM c);").send("i", "a", 1).wait()
    assert live.printed() == once(("a", False))
    assert live.send("c", "a", 2).send("c", "a", 3).wait().printed() == once(("a", True))
    assert not live.send("c", "a", 4).send("i", "a", 5).wait().printed()
    assert live.status.rows_held == 2  # the key, for each of the two joins


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT k FROM i WHERE k NOT IN (SELECT k FROM banned)", "bb"),
        ("SELECT k FROM i WHERE k IN (SELECT k FROM banned)", "a"),
        ("SELECT k FROM i WHERE v NOT IN (SELECT v FROM banned)", ""),
        ("SELECT k FROM i WHERE 1 = (SELECT COUNT(*) FROM banned WHERE banned.v < i.v)", "bb"),
        ("SELECT k FROM i EXCEPT SELECT k FROM banned", "b"),
        ("SELECT k FROM i EXCEPT ALL (SELECT k FROM banned UNION ALL SELECT 'b')", "b"),
        ("SELECT k FROM i INTERSECT ALL (SELECT k FROM banned UNION ALL SELECT 'b')", "ab"),
        ("SELECT k FROM i INTERSECT SELECT k FROM banned", "a"),
    ],
)
def test_against_a_finite_table_the_result_only_appends(live, query, expected):
    write_json_lines("banned", [{"k": "a", "v": 1}, {"k": "a", "v": None}])
    live.start(into_files(query, "k STRING"), declared=tables() + BANNED)
    live.send("i", "a", 1, v=1).send("i", "b", 1, v=2).send("i", "b", 1, v=2)
    assert live.tick(2, "i").written() == Counter((key,) for key in expected)


def test_a_scalar_subquery_fails_only_for_an_outer_row_that_meets_several_rows(here):
    banned = [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "b", "v": 3}]
    query = "SELECT k, (SELECT {} FROM banned WHERE k = t.k{}) AS v FROM t;"
    assert on_files(query.format("v", ""), banned, [{"k": "a"}, {"k": "c"}]) == once(("a", 1), ("c", None))
    with pytest.raises(UserError, match=r"(?s):2: this subquery stands for one value, but gives 2 rows.*MAX.*LIMIT 1"):
        on_files(query.format("v", ""), banned, [{"k": "b"}])
    for fixed in query.format("MAX(v)", ""), query.format("v", " ORDER BY v DESC LIMIT 1"):
        assert on_files(fixed, banned, [{"k": "b"}]) == once(("b", 3))


def test_a_scalar_subquery_that_fails_can_be_rejected(live):
    write_json_lines("banned", [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "b", "v": 3}])
    query = "SET 'shardjoin.on-expression-error' = 'reject'; SELECT (SELECT v FROM banned WHERE k = i.k) FROM i;"
    assert live.start(query, declared=tables() + BANNED).send("i", "a", 1).send("i", "b", 1).wait().printed() == once(
        (1,)
    )
    assert ["gives 2 rows" in row["cause"] for row in published(".shardjoin/job/rejected")] == [True]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT v, (k, v) IN (SELECT k, v FROM banned) AS x FROM t", [(1, True), (2, None), (3, False), (None, None)]),
        (f"SELECT {IS_BANNED} AS x, COUNT(*) AS n FROM t GROUP BY {IS_BANNED}", [(True, 3), (False, 1)]),
        (
            "SELECT v FROM t WHERE k IN (SELECT 'a') AND k NOT IN (SELECT 'A') AND NOT k IN (SELECT 'b')",
            [(1,), (None,)],
        ),
        (
            "SELECT x, CARDINALITY(y) AS n FROM t, "
            "LATERAL (SELECT JSON_ARRAYAGG(v) AS x, COLLECT(v) AS y FROM banned WHERE v = t.v) WHERE v < 3",
            [("[1]", 1), ("[]", 0)],
        ),
        ("SELECT y FROM t, LATERAL (SELECT v * 2 AS y) WHERE v < 3", [(2,), (4,)]),
        ("SELECT y FROM t, LATERAL (VALUES (v), (7)) AS x (y) WHERE v = 1", [(1,), (7,)]),
        ("SELECT v FROM t WHERE v IN ((SELECT v FROM banned) UNION (SELECT 3))", [(1,), (3,)]),
        ("SELECT (SELECT ARRAY[k] FROM banned WHERE v = t.v)[1] AS x FROM t WHERE v < 3", [("a",), (None,)]),
        (
            "SELECT v FROM (SELECT v, ARRAY[k, 'z'] AS tags FROM t) s "
            "WHERE EXISTS (SELECT 1 FROM UNNEST(s.tags) AS u (tag) WHERE tag IN (SELECT k FROM banned))",
            [(1,), (2,), (None,)],
        ),
        (
            "SELECT t.v, b.v AS w FROM t LEFT JOIN banned b ON t.k = b.k AND b.v IN (SELECT v FROM t) WHERE t.v < 3",
            [(1, 1), (2, None)],
        ),
    ],
)
def test_forms_that_duckdb_or_flink_lack(here, query, expected):
    rows = [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "c", "v": 3}, {"k": "a", "v": None}]
    assert on_files(f"{query};", [{"k": "a", "v": 1}, {"k": "b", "v": None}], rows) == Counter(expected)


@pytest.mark.parametrize(
    ("test", "old_s", "new_s", "seconds"),
    [
        ("NOT EXISTS", 10, 30, range(19)),
        ("NOT EXISTS", 30, 5, range(18, 40)),
        ("EXISTS", 10, 30, range(19, 40)),
        ("EXISTS", 30, 20, range(40)),
    ],
)
def test_a_changed_range_decides_only_the_rows_that_still_wait(live, test, old_s, new_s, seconds):
    old, new = (f"SELECT ts FROM i WHERE {test} (SELECT 1 {clicks(range_s)})" for range_s in (old_s, new_s))
    assert changed(live, old, new, "ts TIMESTAMP(3)") == Counter((each,) for each in seconds)


def test_open_windows_follow_a_changed_aggregate_in_a_range(live):
    window = "ts, INTERVAL '10' SECOND"
    old, new = (
        f"SELECT TUMBLE_START({window}), SUM((SELECT COUNT(*) {clicks(range_s)})) FROM i GROUP BY TUMBLE({window})"
        for range_s in (12, 13)
    )
    assert changed(live, old, new, "w TIMESTAMP(3), n BIGINT") == once((0, 10), (10, 20), (20, 20), (30, 20))


def test_early_results_are_right_after_every_round():
    def with_subquery(random, source):
        other = random_early._waiting(random, 1) if random.random() < 0.3 else table(random)
        condition = random.choice((*[interval_condition(random, "l", "r")] * 4, "l.k = r.k AND l.v = r.v"))
        rows = f"FROM ({{}}) r WHERE {condition}"
        tests = f"EXISTS (SELECT 1 {rows})", f"l.n IN (SELECT r.n {rows})", f"(SELECT COUNT(*) {rows}) = 1"
        test = random.choice(("", "NOT ", "l.v > 5 OR ")) + random.choice(tests)
        return combined(f"SELECT k, n, v, ts FROM ({{}}) l WHERE {test}", *random.sample([source, other], 2))

    def check(seed, monkeypatch):
        monkeypatch.setattr(random_early, "_interval_join", with_subquery)
        monkeypatch.setattr(random_early, "_keep_first", with_subquery)
        return follow(seed, monkeypatch)

    assert sum(each_seed(range(EARLY_QUERIES), check), Counter())["rows before they are final"]

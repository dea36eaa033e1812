"""A reader passes over the members of a ROW or a MAP that a query does not read, and no result shows it."""

import json

import duckdb
import pytest
from harness import bag, plan_of, run_plan, write_json_lines

from shardjoin.plan.core.errors import UserError

TABLES = """
CREATE TABLE shows (
    id INT, ts TIMESTAMP(3), device ROW<os STRING, width INT {required}, app ROW<title STRING, build INT>>,
    tags MAP<STRING, INT>, WATERMARK FOR ts AS ts
) WITH ('connector' = 'filesystem', 'path' = 'shows', 'format' = 'json' {options});
CREATE TABLE taps (id INT, ts TIMESTAMP(3), os STRING, WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'taps', 'format' = 'json' {options});
"""
JOIN = "FROM shows s LEFT JOIN taps t ON s.id = t.id AND t.ts BETWEEN s.ts AND s.ts + INTERVAL '1' MINUTE"


def show(n):
    device = {"os": f"os{n % 3}", "width": n, "app": {"title": f"t{n % 5}", "build": n} if n % 4 else None}
    tags = dict.fromkeys("abc"[n % 4 :], n % 9)
    return {"id": n, "ts": "2026-01-01 00:00:00", "device": device if n % 7 else None, "tags": tags if n % 5 else None}


@pytest.fixture(autouse=True)
def logs(here):
    write_json_lines("shows", map(show, range(100)))
    write_json_lines("taps", [{"id": n, "ts": "2026-01-01 00:00:01", "os": "os1"} for n in range(0, 100, 2)])


def planned(query, required="", options=""):
    return plan_of(TABLES.format(required=required, options=options) + query)


def paths_of(plan):
    fields = [field for scan in plan.scans.values() for field in scan.fields]
    return {".".join((field.name, *path)) for field in fields for path in field.paths}


@pytest.mark.parametrize(
    ("query", "paths"),
    [
        (
            "SELECT device.app.title AS a, tags['b'] AS b FROM shows WHERE tags['c'] > 1",
            "device.app.title tags.b tags.c",
        ),
        ("SELECT device.app AS a, device.app.build AS b FROM shows", "device.app device.app.build"),
        ("SELECT device, device.os AS a, tags['a'] AS b, CARDINALITY(tags) AS c FROM shows", ""),
        (
            f"SELECT s.device.os AS a, s.tags['a'] AS b, t.os {JOIN} WHERE s.device.width > 9",
            "device.os device.width tags.a",
        ),
        (f"SELECT s.device.width AS a, t.os {JOIN} AND (s.device.os = t.os OR s.device.width > 50)", ""),
        ("SELECT d.os AS a, n FROM (SELECT device AS d, COUNT(*) AS n FROM shows GROUP BY device)", ""),
        ("SELECT device.os AS a FROM shows UNION ALL SELECT device.app.title FROM shows", "device.os device.app.title"),
    ],
)
def test_only_what_a_query_reads_is_asked_for(query, paths):
    plan, db = planned(query), duckdb.connect()
    columns = "id INT, ts TIMESTAMP, device STRUCT(os TEXT, width INT, app STRUCT(title TEXT, build INT))"
    db.execute(f"CREATE TABLE shows ({columns}, tags MAP(TEXT, INT)); COPY shows FROM 'shows' (FORMAT json)")
    db.execute("CREATE TABLE taps (id INT, ts TIMESTAMP, os TEXT); COPY taps FROM 'taps' (FORMAT json)")
    assert bag(run_plan(plan).rows) == bag(db.sql(query).to_arrow_table().to_pylist())
    assert paths_of(plan) == set(paths.split())


def test_an_unbounded_join_holds_whole_rows_for_a_later_script():
    follows = ", 'source.monitor-interval' = '1 s'"
    assert paths_of(planned(f"SELECT s.device.os {JOIN}", options=follows)) == set()
    assert paths_of(planned(f"SELECT s.id {JOIN} WHERE s.device.os = 'a'", options=follows)) == {"device.os"}


def test_an_unread_member_is_checked_only_if_it_decides_whether_its_row_counts():
    with open("shows", "a") as file:
        print(json.dumps(show(1) | {"device": {"os": "a", "width": "wide"}, "tags": {"a": 1, "z": "x"}}), file=file)
    query = "SELECT device.os, tags['a'] AS a FROM shows"
    assert run_plan(planned(query)).rows[-1] == {"os": "a", "a": 1}
    with pytest.raises(UserError, match=r"shows:101: device\.width is 'wide'"):
        run_plan(planned(query, required="NOT NULL"))

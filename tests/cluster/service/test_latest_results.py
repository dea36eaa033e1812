"""What the page is given to show of a result. Jobs run in this process, and their samples go the usual way."""

import json
from datetime import datetime, timedelta

import pytest
from harness import plan_of, write_json_lines
from live import tables

from shardjoin.cluster.coordinator.results import Sample
from shardjoin.cluster.launch.run import Run, RunOptions
from shardjoin.cluster.monitor.latest_results import LatestResults

TABLE = """CREATE TABLE t (ad STRING, campaign BIGINT, country STRING, shown BIGINT, clicked BIGINT, ts TIMESTAMP(3),
WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = 't.jsonl', 'format' = 'json');"""
MINUTE = "TUMBLE(ts, INTERVAL '1' MINUTE)"
START = "TUMBLE_START(ts, INTERVAL '1' MINUTE) AS window_start"
CTR = "SUM(shown) AS impressions, CAST(SUM(clicked) AS DOUBLE) / SUM(shown) AS ctr"


def row(minute, shown, clicked, ad="a", country="de", campaign=1):
    ts = str(datetime(2026, 1, 1) + timedelta(minutes=minute))
    return {"ad": ad, "campaign": campaign, "country": country, "shown": shown, "clicked": clicked, "ts": ts}


def shown(query, rows, **settings):
    write_json_lines("t.jsonl", rows)
    plan = plan_of(TABLE + query, **settings)
    results = LatestResults(plan, plan.outputs[0])
    for event in Run(plan, RunOptions("job", runtime="inline")).events():
        if isinstance(event, Sample):
            results.add(event.batch)
    return results.view()


def lines(view):
    return {line["label"]: [value for _, value in line["points"]] for line in view["plot"]["lines"]}


TWO_GROUPS = [row(0, 1000, 10), row(0, 10, 5, country="fr", campaign=2)]


@pytest.mark.parametrize(
    ("key", "labels"),
    [("country", ("a · de", "a · fr")), ("campaign", ("a · 1", "a · 2")), ("shown < 50", ("a · False", "a · True"))],
)
def test_each_group_has_a_line_of_its_own(key, labels):
    view = shown(f"SELECT {START}, ad, {key} AS k, {CTR} FROM t GROUP BY ad, {key}, {MINUTE}", TWO_GROUPS)
    assert lines(view) == dict(zip(labels, ([0.01], [0.5]), strict=True))


def test_groups_that_the_result_does_not_name_are_not_plotted():
    view = shown(f"SELECT {START}, ad, {CTR} FROM t GROUP BY ad, country, {MINUTE}", TWO_GROUPS)
    assert (view["plot"], len(view["rows"])) == (None, 2)


def test_cumulating_windows_are_plotted_by_their_end():
    windows = "TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE))"
    query = f"SELECT window_start, window_end, ad, {CTR} FROM {windows} GROUP BY window_start, window_end, ad"
    assert lines(shown(query, [row(0, 10, 1), row(1, 10, 3)])) == {"a": [0.1, 0.2]}


@pytest.mark.parametrize(
    ("rate", "is_quotient"),
    [
        ("1.0 * SUM(clicked) / SUM(shown) AS ctr", True),
        ("AVG(CASE WHEN clicked IS NULL THEN 0.0 ELSE 1.0 END) AS click_rate", True),
        ("100.0 * SUM(clicked) / SUM(shown) AS ctr", False),
        ("ROUND(CAST(SUM(clicked) AS DOUBLE) / SUM(shown) * 100, 2) AS ctr", False),
        ("SUM(clicked) / 60.0 AS click_rate", False),
        ("AVG(CAST(clicked AS DOUBLE)) AS exchange_rate", False),
    ],
)
def test_only_a_plain_quotient_may_be_shown_as_a_percentage(rate, is_quotient):
    assert shown(f"SELECT {START}, {rate} FROM t GROUP BY {MINUTE}", TWO_GROUPS)["plot"]["is_quotient"] == is_quotient


def test_a_duration_is_no_ratio():
    assert shown(f"SELECT {START}, AVG(0.5 * shown) AS duration FROM t GROUP BY {MINUTE}", TWO_GROUPS)["plot"] is None


MANY = [
    row(minute, (10**6 if ad == 0 else 1000 - ad) * (100 - minute), minute, f"ad{ad}", campaign=ad)
    for minute in range(100)
    for ad in range(40)
]


@pytest.mark.parametrize("aggregators", [1, 3])
@pytest.mark.parametrize(("key", "prefix"), [("ad", "ad"), ("campaign", "")])
def test_a_large_batch_shows_its_last_windows_and_its_six_largest_groups(aggregators, key, prefix):
    view = shown(f"SELECT {START}, {key}, {CTR} FROM t GROUP BY {key}, {MINUTE}", MANY, aggregators=aggregators)
    assert [cells[:2] for cells in view["rows"]] == [["2026-01-01 01:39:00", f"{prefix}{ad}"] for ad in range(12)]
    assert lines(view) == {
        f"{prefix}{ad}": [each["clicked"] / each["shown"] for each in MANY[40 * 40 + ad :: 40]] for ad in range(6)
    }


def test_a_result_without_a_rate_shows_its_last_windows_too():
    view = shown(f"SELECT {START}, ad, SUM(shown) AS n FROM t GROUP BY ad, {MINUTE}", MANY, aggregators=3)
    assert [cells[0] for cells in view["rows"]] == ["2026-01-01 01:39:00"] * 12


@pytest.mark.parametrize("ads", [2, 100])
def test_a_result_that_updates_shows_no_withdrawn_figure(live, ads):
    hour = "FLOOR(ts TO HOUR)"
    query = f"SELECT {hour} AS h, k, COUNT(*) AS n, CAST(SUM(v) AS DOUBLE) / COUNT(*) AS ctr FROM i GROUP BY {hour}, k"
    plan = plan_of(tables() + query)
    results = LatestResults(plan, plan.outputs[0])
    live.start(query)

    def send(keys, clicked):
        rows_out = live.status.rows_out
        for key in keys:
            live.send("i", f"ad{key}", 1, v=clicked)
        for event in live.events:
            if isinstance(event, Sample):
                results.add(event.batch)
            elif getattr(event, "rows_out", 0) > rows_out:
                live.status = event
                break
        return results.view()

    assert lines(send([0], 1)) == {"ad0": [1.0]}
    view = send([0, *[*range(1, ads)] * 4], 0)
    assert lines(view).get("ad0", [0.5]) == [0.5] and len(lines(view)) == min(ads, 6)
    assert all(float(cells[3]) < 1 for cells in view["rows"])


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP(0)", "TIMESTAMP(9)", "TIMESTAMP_LTZ(3)"])
def test_rows_of_any_types_and_nulls_are_sampled(kind):
    kinds = ("TINYINT", "SMALLINT", "INT", "BIGINT", "FLOAT", "STRING")
    others = "".join(f"CAST(clicked AS {each}) AS `{each}_`, " for each in kinds) + "ARRAY[ad] AS a, clicked > 1 AS b"
    query = f"SELECT CAST(ts AS {kind}) AS d, {others}, CAST(clicked AS DECIMAL(9, 2)) AS rate FROM u"
    rows = [row(number * 1440, 1, number or None) | ({} if number % 7 else {"ts": None}) for number in range(100)]
    view = shown(f"CREATE TABLE u LIKE t (EXCLUDING WATERMARKS); {query}", rows)
    assert [cells[-1] for cells in view["rows"]] == [f"{number}.00" for number in range(99, 87, -1)]
    assert len(view["plot"]["lines"]) == 6


def carried(query, first, then, is_exact):
    """The view of a job that takes `then`, after one that took `first`."""
    earlier = json.loads(json.dumps(shown(query, first)))
    write_json_lines("t.jsonl", then)
    plan = plan_of(TABLE + query)
    results = LatestResults(plan, plan.outputs[0], earlier, is_exact)
    assert json.loads(json.dumps(results.view())) == earlier
    for event in Run(plan, RunOptions("job", runtime="inline")).events():
        if isinstance(event, Sample):
            results.add(event.batch)
    return results.view()


def test_results_stay_below_those_that_follow_a_stop():
    view = carried(f"SELECT {START}, ad, {CTR} FROM t GROUP BY ad, {MINUTE}", [row(0, 10, 1)], [row(1, 20, 4)], True)
    assert ([cells[2] for cells in view["rows"]], lines(view)) == (["20", "10"], {"a": [0.1, 0.2]})


def test_results_that_come_again_after_a_crash_show_once_and_as_they_now_are():
    first, again = [row(0, 10, 1), row(1, 10, 2)], [row(1, 20, 6)]
    view = carried(f"SELECT {START}, ad, {CTR} FROM t GROUP BY ad, {MINUTE}", first, again, False)
    assert ([cells[2] for cells in view["rows"]], lines(view)) == (["20"], {"a": [0.1, 0.3]})

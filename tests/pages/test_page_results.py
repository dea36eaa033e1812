"""What the dashboard shows of results, and of each kind of job."""

import json
import re
from pathlib import Path

import pytest
from harness import write_json_lines
from pages.looks import PHONE, dashboard, rows_of, running, stage, unreadable
from pages.scripts import CTR, many_reports
from playwright.sync_api import expect
from service.ads import Traffic, succeed, wait_for_view
from services.declared import with_clause
from services.kafka_topics import Kafka

pytestmark = pytest.mark.slow


def test_figures_that_may_still_change_are_marked(visit):
    Path("job.sql").write_text("""
        SET 'table.exec.emit.early-fire.enabled' = 'true';
        CREATE TABLE t (clicked INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 't.jsonl', 'format' = 'json', 'source.monitor-interval' = '50 ms');
        SELECT TUMBLE_START(ts, INTERVAL '1' MINUTE) AS window_start, AVG(CAST(clicked AS DOUBLE)) AS ctr, IS_FINAL()
        FROM t GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE);""")
    write_json_lines("t.jsonl", [{"clicked": n % 2, "ts": f"2026-01-01 00:0{n}:01"} for n in range(3)])
    with running("job.sql"), dashboard() as address:
        wait_for_view(lambda view: view["results"] and sorted(view["results"][0]["early"]) == [False, False, True])
        page = visit(address)
        expect(page.locator("#results .early")).to_have_count(1)
    assert [page.locator(f"#plot path[class='{kind}']").count() for kind in ("line", "line early")] == [1, 1]
    expect(page.locator("#plot-title")).to_contain_text("dashed figures are early")


def test_each_groups_rate_the_last_windows_and_what_is_set_aside(visit):
    Path("job.sql").write_text("""
        CREATE TABLE t (ad STRING, country STRING, shown BIGINT, clicked BIGINT, ts TIMESTAMP(3),
                        WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 't.jsonl', 'format' = 'json', 'json.ignore-parse-errors' = 'true');
        SELECT TUMBLE_START(ts, INTERVAL '1' MINUTE) AS window_start, ad, country, SUM(shown) AS impressions,
               CAST(SUM(clicked) AS DOUBLE) / SUM(shown) AS ctr
        FROM t GROUP BY ad, country, TUMBLE(ts, INTERVAL '1' MINUTE);""")
    groups = [("a", "de", 1000, 10), ("a", "fr", 10, 5), *((f"b{n}", "de", 8 - n // 4 * 7, 2) for n in range(8))]
    rows = [
        dict(zip(("ad", "country", "shown", "clicked"), group, strict=True), ts=f"2026-01-01 00:{minute:02}:00")
        for minute in range(50)
        for group in groups
    ]
    write_json_lines("t.jsonl", [*rows, *[{"ad": "without a time"}] * 20])
    succeed("run", "job.sql")
    with dashboard() as address:
        page = visit(address)
        legend = ["a · de1%", "a · fr50%", *(f"b{n} · de25%" for n in range(4))]
        expect(page.locator("#plot .legend span")).to_have_text(legend)
    expect(page.locator("#plot-title")).to_contain_text("CTR by ad, country")
    assert [row[0][11:16] for row in rows_of(page, "#results")] == ["00:49"] * 10 + ["00:48"] * 2
    warning = "Over 1% of recent rows are set aside (20 rejected, against 500 read)."
    expect(page.locator("#warning")).to_have_text(warning)


# Follows the drawn lines up from each stage's node, and gives the numbers of the stages that they come from.
FEEDERS = """items => {
  const above = new Map();
  return items.map((item) => {
    const node = item.querySelector(".node").x.baseVal.value, found = [], onward = new Map();
    const number = item.querySelector(".index")?.textContent.trim();
    for (const path of item.querySelectorAll(".edge")) {
      const [start, end] = [0, path.getTotalLength()].map((length) => path.getPointAtLength(length));
      const lane = Math.round(start.x * 10), isAtNode = Math.abs(end.x - node) < 0.1;
      if (start.y > 1) onward.set(lane, isAtNode && number);
      else if (end.y > 99) onward.set(lane, above.get(lane));
      else if (isAtNode) found.push(above.get(lane));
    }
    above.clear();
    onward.forEach((value, lane) => above.set(lane, value));
    return [number ?? item.querySelector("b").textContent, found.sort()];
  });
}"""


def test_thirty_stages_with_several_joins_and_outputs_are_drawn_as_explain_has_them(visit, here):
    Path("job.sql").write_text(many_reports(14))
    Traffic(here).step(40)
    sections = re.split(r"(?m)^(?:Stage (?=\d)|Output: )", succeed("explain", "job.sql").stdout)[1:]
    explained = {re.match(r"\d+|.*", text)[0]: sorted(set(re.findall(r"stage (\d+) \(", text))) for text in sections}
    assert len(explained) >= 30 + 14
    with running("job.sql"), dashboard() as address:
        page = visit(address)
        expect(page.locator("#results table")).to_have_count(14)
        expect(stage(page, "read i").first).to_contain_text(re.compile(r"/s2,000 in all.*1 Jan 2026 00:00:39"))
        expect(
            page.locator("#stages li", has_text="join").filter(has_text=re.compile(r"held.*matched.*2026"))
        ).to_have_count(15)
        expect(stage(page, "insert into within_1")).to_contain_text("7 in all")
        expect(page.locator("#plot svg, #more-plots svg")).to_have_count(14)
        assert dict(page.locator("#stages li").evaluate_all(FEEDERS)) == explained
        assert unreadable(page) == []
        phone = visit(address, PHONE)
        expect(phone.locator("#stages li")).to_have_count(len(explained))
        assert dict(phone.locator("#stages li").evaluate_all(FEEDERS)) == explained
        assert unreadable(phone) == []


def test_a_kafka_job_shows_its_partitions_and_names_a_silent_topic(visit, bootstrap, request):
    kafka = Kafka(bootstrap)
    request.addfinalizer(kafka.delete_topics)
    shown, clicks = kafka.topic(2), kafka.topic(1)
    script = CTR
    for name, topic in {"i": shown, "c": clicks}.items():
        script = re.sub(rf"WITH \(.*'path' = '{name}'\)", with_clause(topic.options()), script)
    Path("job.sql").write_text(f"SET 'table.exec.source.idle-timeout' = '3 s';\n{script}")
    for partition in range(2):
        events = [{"id": 2 * n + partition, "ad": "boots", "ts": f"2026-01-01 00:00:{n:02}"} for n in range(40)]
        shown.send(*map(json.dumps, events), partition=partition)
    with running("job.sql"), dashboard() as address:
        page = visit(address, PHONE)
        expect(page.locator("#cautions")).to_contain_text(re.compile(rf"Table c has had no row .* topic {clicks.name}"))
        expect(stage(page, "read i")).to_contain_text(re.compile(rf"topic {shown.name}.*80 in all"))
        expect(page.locator("#partitions td[data-label=State]")).to_have_text(["idle"] * 3)
        expect(page.locator("#results td[data-label=impressions]")).to_have_text(["10"] * 5)
        assert sorted((row[0], row[2]) for row in rows_of(page, "#partitions")) == [
            (f"c · {clicks.name} partition 0", "0"),
            *((f"i · {shown.name} partition {number}", "0") for number in range(2)),
        ]
        assert unreadable(page) == []


def test_a_job_with_its_state_on_s3_is_shown_without_its_keys(visit, here, s3_uri):
    Path("job.sql").write_text(CTR)
    Traffic(here).step(40)
    with running("job.sql", "--state-dir", s3_uri) as job:
        wait_for_view(lambda view: view["rows_out"], s3_uri)
        with dashboard("--state-dir", s3_uri) as address:
            page = visit(address)
            expect(page.locator("#results tbody tr")).to_have_count(12)
            succeed("stop", "job", "--state-dir", s3_uri)
            expect(page.locator("#state")).to_have_text("stopped")
            expect(page.locator("#sentence code")).to_contain_text("shardjoin resume job --state-dir s3://")
            answer = page.request.get(f"{address}jobs.json").text()
        assert job.wait() == 0
    assert not re.search("topsecret|AKIDEXAMPLE", page.url + page.content() + answer)

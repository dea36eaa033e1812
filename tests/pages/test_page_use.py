"""The dashboard in a browser: by keyboard, on a phone, in another zone, and while things hang."""

import re
import signal
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import Background, write_json_lines
from pages.looks import PHONE, address_of, dashboard, refreshed, rows_of, running, stage, unreadable
from pages.scripts import CTR
from playwright.sync_api import expect
from service.ads import ADS, Traffic, succeed, wait_for_view

pytestmark = pytest.mark.slow
NAME = '<i>"ctr"'


# The job's zone, the type of its times, the hours by which they are written ahead of UTC, and the page's zone.
ZONES = [
    ("UTC", "TIMESTAMP", 0, "UTC", 0),
    ("Asia/Kolkata", "TIMESTAMP", 5.5, "Asia/Kolkata (UTC+05:30)", 5.5),
    ("Asia/Kolkata", "TIMESTAMP", 0, "UTC", 0),
    ("America/Bogota", "TIMESTAMP_LTZ", 0, "America/Bogota (UTC−05:00)", -5),
]


@pytest.mark.parametrize(("zone", "kind", "written_h", "label", "shown_h"), ZONES)
def test_a_browser_in_shanghai_shows_one_labelled_zone(visit, zone, kind, written_h, label, shown_h):
    began = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    Path("job.sql").write_text(f"""SET 'table.local-time-zone' = '{zone}';
        CREATE TABLE t (ts {kind}(3), WATERMARK FOR ts AS ts)
        WITH ('connector' = 'filesystem', 'path' = 't.jsonl', 'format' = 'json', 'source.monitor-interval' = '50 ms');
        SELECT ts FROM t;""")
    write_json_lines("t.jsonl", [{"ts": f"{began + timedelta(hours=written_h)}{'Z' * kind.endswith('LTZ')}"}])
    with running("job.sql"), dashboard() as address:
        wait_for_view(lambda view: view["results"][0]["rows"] and any(point["lag_s"] for point in view["history"]))
        page = visit(address, timezone_id="Asia/Shanghai")
        expect(page.locator("#updated")).to_contain_text(f"All times in {label}")
        clocks = re.findall(r"\b(\d\d):(\d\d):(\d\d)\b", page.inner_text("body"))
    start = began + timedelta(hours=shown_h)
    later_s = [(start.replace(hour=int(h), minute=int(m), second=int(s)) - start).seconds for h, m, s in clocks]
    assert len(later_s) >= 7 and max(later_s) < 1200


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A job with traffic, and one that has finished."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder := tmp_path_factory.mktemp("site"))
        monkeypatch.setenv("SHARDJOIN_HOME", str(folder / "home"))
        Path("job.sql").write_text(CTR)
        Path("batch.sql").write_text(CTR.replace(", 'source.monitor-interval' = '100 ms'", "").replace("'out'", "'b'"))
        traffic = Traffic(folder).step(40)
        succeed("run", "batch.sql")
        with (
            traffic,
            running("job.sql", "--shards", 3, "--name", NAME) as job,
            Background("dashboard", "--port", 0) as server,
        ):
            wait_for_view(has_every_chart, f".shardjoin/{NAME}")
            yield SimpleNamespace(address=address_of(server), job=job, server=server)


def has_every_chart(view):
    """Results, lag and the share matched each begin at a moment of their own."""
    has_figures = any(point["lag_s"] and point["share_matched"] for point in view["history"])
    return has_figures and {row[1] for row in view["results"][0]["rows"]} == set(ADS)


@pytest.fixture
def page(site, visit):
    page = visit(site.address)
    expect(page.locator("#state")).to_have_text("running")
    return page


@contextmanager
def hanging(command):
    command.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        command.process.send_signal(signal.SIGCONT)


def test_a_running_job_is_shown_and_its_data_stays_text(page, site, visit):
    expect(page.locator("#name")).to_have_text(NAME)
    expect(page.locator("#warning")).to_be_empty()
    for ad in ADS:
        expect(page.locator("#plot .legend")).to_contain_text(ad)
        expect(page.locator("#results")).to_contain_text(ad)
    expect(page.locator("#results")).to_contain_text("<b>window</b>")
    assert [page.locator(tag).count() for tag in ("script", "img", "i")] == [1, 1, 0]
    for name, lines in {"plot": len(ADS), "throughput": 2, "lag": 1, "matched": 1}.items():
        expect(page.locator(f"#{name} path.line")).to_have_count(lines)
        expect(page.locator(f"#{name}").get_by_role("img")).to_have_accessible_name(re.compile("goes from"))
    assert len(rows_of(page, "#shards")) == 3
    stranger = visit(site.address.rsplit("/", 2)[0])
    expect(stranger.locator("body")).to_have_text("Open the whole address that the dashboard printed.")


def test_each_job_has_its_state_in_words(page):
    expect(page.get_by_role("navigation").get_by_role("link")).to_have_text([f"{NAME} running", "batch finished"])


def test_focus_stays_through_refreshes_and_keys_choose_a_job(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    focused = page.evaluate_handle("document.activeElement")
    refreshed(page)
    assert focused.evaluate("link => link === document.activeElement && link.textContent") == "batch finished"
    assert focused.evaluate("link => getComputedStyle(link).outlineStyle") == "solid"
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("batch")
    assert focused.evaluate("link => link === document.activeElement")


@pytest.mark.parametrize("selector", ["#tiles dd + dd", "#results td"])
def test_selected_figures_stay_while_the_rest_goes_on(page, selector):
    target, other = page.locator(selector).first, stage(page, "read i")
    target.select_text()
    selected, before = page.evaluate("getSelection().toString()"), other.text_content()
    refreshed(page)
    expect(other).not_to_have_text(before)
    assert page.evaluate("getSelection().toString()") == selected == target.text_content()
    expect(page.locator("#updated")).to_contain_text("Paused where text is selected")
    page.evaluate("getSelection().empty()")
    expect(target).not_to_have_text(selected)


@pytest.mark.parametrize(("width", "scheme"), [(PHONE, "light"), (PHONE, "dark"), (768, "light"), (1400, "dark")])
def test_every_figure_is_readable(site, visit, width, scheme):
    page = visit(site.address, width, color_scheme=scheme)
    expect(page.locator("#results td[data-label=ctr]")).to_have_count(12)
    assert unreadable(page) == []


def test_a_server_that_hangs_is_noticed_before_the_request_is_given_up(page, site):
    given_up, where = [], "() => document.querySelector('main').offsetTop"
    page.on("requestfailed", lambda request: given_up.append(request))
    top = page.evaluate(where)
    with hanging(site.server):
        expect(page.get_by_role("alert")).to_contain_text("not answering")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(page.locator("#state")).to_contain_text("last seen")
        assert (given_up, page.evaluate(where)) == ([], top)
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.locator("#state")).to_have_text("running")


def test_a_job_that_hangs_is_noticed_before_it_counts_as_lost(page, site):
    with hanging(site.job):
        expect(page.get_by_role("alert")).to_contain_text("The job has stopped reporting")
        expect(page.locator("#state")).to_have_text("last seen running")
    expect(page.locator("#state")).to_have_text("running")


def test_durations_are_written_as_people_say_them(page):
    spelled = {4.52: "4.5 s", 90: "90 s", 130: "2 min 10 s", 179.7: "3 min", 754: "12 min", 11_100: "3 h 5 min"}
    in_browser = "seconds => import('./format.js').then(({span}) => seconds.map(each => span(each)))"
    assert page.evaluate(in_browser, list(spelled)) == list(spelled.values())
    expect(page.locator("#tiles")).to_contain_text(re.compile(r"Watermark lag[\d,]+ d"))

"""What the dashboard says of a job in trouble or at its end, and whether its advice works."""

import os
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import COMMAND, Background, shardjoin, wait_for
from pages.looks import address_of, dashboard, metrics_of, refreshed, rows_of, running, stage
from pages.scripts import CTR
from playwright.sync_api import expect
from service.ads import Traffic, report_of, succeed, wait_for_view

pytestmark = pytest.mark.slow


@contextmanager
def every(seconds, act):
    def repeat():
        while not closing.wait(seconds):
            act()

    closing, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        closing.set()
        thread.join()


def test_dead_clicks_are_named_with_their_path_after_the_suggested_idle_timeout(visit, here):
    Path("job.sql").write_text(CTR)
    Path("logs").mkdir()
    traffic = Traffic(here / "logs")
    Path("i").symlink_to("logs/i")
    Path("c").mkdir()
    with every(0.3, traffic.step), dashboard() as address:
        page = visit(address)
        with running("job.sql"):
            expect(page.locator("#sentence")).to_contain_text(f"Check what writes to {here / 'c'}.")
            expect(stage(page, "read c")).to_contain_text("stalled")
            option = re.search(r"SET '([^']+)' = '1 min'", page.text_content("#sentence"))[1]
        with running("job.sql", "--set", f"{option}=5s") as job:
            expect(page.locator("#plot .legend b")).to_have_text(["0%"] * 4)
            expect(page.locator("#warning")).to_have_text("Table c is silent.")
            expect(page.locator("#state")).to_have_text("degraded")
            expect(page.locator("#sentence")).to_contain_text("The result may be incomplete")
            expect(page.locator("#cautions")).to_contain_text(f"from {here / 'c'}.")
            expect(stage(page, "read c")).to_contain_text("silent")
            assert "c" in [labels["table"] for labels in metrics_of(page, "input_silent")]
            assert re.search(rf"Mind: Table c has had no row .* from {here / 'c'}\.", succeed("status", "job").stdout)
            assert "table c is silent" in report_of("list")[0]["warning"]
            assert "table c is silent" in succeed("logs", "job").stdout
            wait_for(lambda: "table c is silent" in job.log.read_text())

            def click():
                shutil.copy(max(Path("logs/c").iterdir()), "copy")
                Path("copy").rename(f"c/{time.time_ns()}.jsonl")

            with every(0.3, click):
                expect(page.locator("#warning")).not_to_contain_text("silent")
                wait_for(lambda: not metrics_of(page, "input_silent"))


def test_times_that_fall_ever_further_behind(visit, here):
    Path("job.sql").write_text(CTR)
    traffic = Traffic(here).step(20)
    with running("job.sql"), dashboard() as address:
        page = visit(address)
        with every(3, traffic.step):
            expect(page.locator("#warning")).to_have_text("Falling behind.")
            expect(page.locator("#state")).to_have_text("degraded")
            expect(page.locator("#cautions")).to_contain_text(re.compile(r"has lost \d+ s .* reach it ever later"))
            wait_for(lambda: metrics_of(page, "job_falling_behind"))
            wait_for(lambda: "; falling behind" in succeed("status", "job").stdout)
            wait_for(lambda: report_of("list")[0]["warning"] == "falling behind")
        with traffic:
            expect(page.locator("#sentence")).to_contain_text("Output is flowing")


@pytest.fixture
def cluster():
    try:
        yield succeed("cluster", "start", "--cpus", 1)
    finally:
        shardjoin("cluster", "stop")


def test_a_stopped_job_stays_shown_and_its_suggested_command_resumes_it_with_its_results(visit, here, cluster):
    name = "-ad's $(touch x) report"
    Path("job.sql").write_text(CTR)
    Path("other.sql").write_text(CTR.replace("'out'", "'other'"))
    traffic, state = Traffic(here).step(40), here / "state of ads"
    flags = f"--name={name}", "--state-dir", state, "--shards", 1, "--set", "shardjoin.routers=1"
    with running("job.sql", *flags) as job, running("other.sql"), dashboard() as address:
        wait_for_view(lambda view: view["rows_out"] == 5 * 4, state)
        wait_for_view(lambda view: view["rows_out"], ".shardjoin/other")
        page = visit(address)
        expect(page.locator("#name")).to_have_text(name)
        job.process.send_signal(signal.SIGINT)
        expect(page.get_by_role("link", name=name)).to_contain_text("stopped")
        assert (page.text_content("#name"), page.text_content("#state")) == (name, "stopped")
        assert [row[-1] for row in rows_of(page, "#partitions")] == ["stopped"] * 2
        expect(stage(page, "read i")).to_contain_text("stopped")
        assert len(re.findall(r"(?m)^[ic] +files .* stopped$", succeed("status", "--", name).stdout)) == 2
        results, legend = rows_of(page, "#results"), page.text_content("#plot .legend")
        assert len(results) == 12

        path = {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}
        command = page.text_content("#sentence code")
        done = subprocess.run(command, shell=True, cwd="c", env=os.environ | path, capture_output=True, timeout=240)
        assert (done.returncode, Path("c/x").exists()) == (0, False), done.stderr
        expect(page.locator("#state")).not_to_have_text("stopped")
        refreshed(page)
        assert (rows_of(page, "#results"), page.text_content("#plot .legend")) == (results, legend)
        traffic.step(5)
        expect(page.locator("#results td", has_text="00:00:25")).to_have_count(4)
        assert rows_of(page, "#results")[4:] == results[:8]
        assert page.locator("#plot .c0 .target").count() == 6


def test_a_job_whose_folder_goes_is_not_swapped_for_another(visit, here):
    Path("job.sql").write_text(CTR.replace(", 'source.monitor-interval' = '100 ms'", ""))
    Traffic(here).step(5)
    succeed("run", "job.sql")
    shutil.copytree(".shardjoin/job", ".shardjoin/twin")
    with dashboard() as address:
        page = visit(address)
        links = page.get_by_role("navigation").get_by_role("link")
        expect(links).to_have_text([f"job {here}/.shardjoin/{folder} finished" for folder in ("job", "twin")])
        shutil.rmtree(".shardjoin/job")
        expect(page.get_by_role("alert")).to_contain_text("state folder is gone")
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("not known here. Choose one above.")
        expect(page.locator("main")).to_be_hidden()


def test_the_live_demo_gives_only_advice_that_is_true_of_it(visit, here):
    Path("scratch").mkdir()
    with Background("demo", "--live", env={"TMPDIR": str(here / "scratch")}) as demo:
        page = visit(address_of(demo))
        # Its first seconds may be over before the browser is there.
        page.route("**/jobs.json", lambda route: route.fulfill(json=[]))
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("The demo is starting.")
        page.unroute("**/jobs.json")
        expect(page.locator("#plot .legend")).to_contain_text("headphones")
        demo.tree()
        demo.process.send_signal(signal.SIGINT)
        expect(page.get_by_role("alert")).to_have_text("The demo has ended. To start another: shardjoin demo --live")
        assert (demo.wait(), demo.tree()) == (0, []), demo.log.read_text()
    assert not re.search("shardjoin (resume|submit)|resumes", page.inner_text("body") + demo.log.read_text())
    assert list(Path("scratch").iterdir()) == []

"""A job that sets aside over 1% of its recent rows says so everywhere, and only for as long as it does."""

import json
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml
from harness import Background, plan_of, run_plan, wait_for, write_json_lines
from live import PAIRS as LIVE_PAIRS
from live import into_files
from prometheus_client.parser import text_string_to_metric_families
from service.ads import PAIRS, Traffic, require, view_of, wait_for_view
from typer.testing import CliRunner

from shardjoin.cli.main import app
from shardjoin.cli.progress import ProgressLine
from shardjoin.cli.status_text import overview, status_text
from shardjoin.cluster.coordinator import statistics
from shardjoin.cluster.monitor.diagnosis import cautions, set_aside, verdict
from shardjoin.cluster.monitor.metrics import exposition
from shardjoin.cluster.protocol.job import JobGraph, Layout, WorkerId
from shardjoin.cluster.protocol.messages import PartitionReport, Report
from shardjoin.cluster.protocol.recent import strays_counter
from shardjoin.cluster.protocol.status import PartitionStatus, RowCounts, Status, StrayPartition
from shardjoin.connectors.storage.folder import Folder

ALERTS = Path(__file__).parents[3] / "deploy/alerts.yaml"
JOB = JobGraph("job", plan_of(PAIRS), Layout(), Folder("/state"))


class Rounds:
    """A statistics that is fed by hand, on a clock of its own."""

    def __init__(self, monkeypatch):
        self.now_s = 1_000_000
        monkeypatch.setattr(statistics, "wall_clock_ms", lambda: self.now_s * 1000)
        self.statistics = statistics.Statistics(JOB, {})

    def read(self, rounds, every_s, rows, late=0, rejected=0, strays=0, partition="0"):
        for _ in range(rounds):
            self.now_s += every_s
            counters = Counter(rows_in=rows, late_rows=late, rejected_rows=rejected, stray_rows=strays)
            counters[strays_counter(0, partition)] = strays
            report = Report(counters, False, 0, partitions={(0, partition): PartitionReport(None, 0, rows)})
            self.statistics.note_round({(WorkerId("router", 0), "read"): report})

    def resume(self, after_s):
        self.statistics.note_committed(self.statistics.snapshot_counters(0, 0))
        self.now_s += after_s
        self.statistics = statistics.Statistics(JOB, json.loads(json.dumps(self.statistics.counters)))


@pytest.fixture
def rounds(monkeypatch):
    return Rounds(monkeypatch)


# Each step is a number of rounds, the seconds between them, and each round's rows, late rows and rejected records.
HISTORIES = {
    "nothing read": ([], False),
    "just 1%": ([(100, 1, 1000, 10)], False),
    "just over 1%": ([(100, 1, 1000, 11)], True),
    "late and rejected add up": ([(100, 1, 1000, 6, 6)], True),
    "all rejected": ([(1, 1, 0, 0, 3)], True),
    "every row has a bad field": ([(5, 1, 100, 0, 100)], True),
    "a long healthy past": ([(2000, 1, 10**6), (12, 1, 1000, 20)], True),
    "a backlog, then bad rows, then silence": ([(1, 1, 10**7), (1, 1, 50, 50), (1, 10, 0)], True),
    "a backlog, then one late row, then silence": ([(1, 1, 10**7), (1, 1, 1, 1), (1, 100, 0)], False),
    "one bad batch in the last minute": ([(30, 1, 1000), (1, 1, 1000, 1000), (29, 1, 1000)], True),
    "a minute of good rows clears it": ([(2000, 1, 10**6, 10**6), (60, 1, 10)], False),
    "silence does not clear it": ([(1, 1, 10**6, 10_100), (1, 86_400, 0)], True),
    "sparse": ([(1, 1, 10**6), *[(29, 600, 1), (1, 600, 1, 1)] * 3], True),
    "sparse, and rarely late": ([(300, 600, 1), (1, 600, 1, 1)], False),
    "sparse, and mended": ([(50, 600, 1, 1), (200, 600, 1)], False),
}


@pytest.mark.parametrize(("steps", "warns"), HISTORIES.values(), ids=HISTORIES)
def test_only_recent_rows_count_and_a_resume_keeps_the_answer(rounds, steps, warns):
    for step in steps:
        rounds.read(*step)
    assert bool(set_aside(rounds.statistics.status())) == warns
    rounds.resume(after_s=3600)
    assert bool(set_aside(rounds.statistics.status())) == warns
    rounds.read(1, 1, 1000)
    assert not set_aside(rounds.statistics.status())


def test_a_partition_of_strays_is_named_until_it_is_mended(rounds):
    rounds.read(100, 1, 1000, partition="fast")
    rounds.read(1, 1, 1000, strays=1000, partition="fast")
    assert not rounds.statistics.status().stray_partitions
    for _ in range(12):
        rounds.read(1, 1, 1000, strays=200, partition="mixed")
        rounds.read(1, 0, 1000, strays=990, partition="fast")
    status = rounds.statistics.status()
    assert status.stray_partitions == (StrayPartition("i", "fast"),)
    assert "Nearly all recent rows of fast of table i have a time far ahead" in cautions(status, JOB)[0]
    held = PartitionStatus("i", "fast", 5, 0, 0, True, False, False, True)
    stalled = Status("job", partitions=(held,), stray_partitions=status.stray_partitions)
    assert "by fast of table i: nearly all its recent rows" in verdict(stalled, JOB, True, 0, 60_000).sentence
    rounds.read(10, 1, 1000, partition="fast")
    assert not rounds.statistics.status().stray_partitions


def test_late_rows_of_a_running_job_are_still_known_after_a_stop(live):
    live.start(into_files(LIVE_PAIRS)).tick(100)
    assert not set_aside(live.status)
    live.send("i", "old", 1).wait(1).stop()
    assert live.start(into_files(LIVE_PAIRS)).status.recent.late_rows == 1
    assert verdict(live.status, JOB, True, 0, 0).health == "degraded"


def test_a_finite_job_whose_records_are_all_rejected(here):
    Path("in.jsonl").write_text("{oops\n" * 5)
    options = "'connector' = 'filesystem', 'path' = 'in.jsonl', 'format' = 'json', 'json.ignore-parse-errors' = 'true'"
    status = run_plan(plan_of(f"CREATE TABLE t (x INT) WITH ({options}); SELECT x FROM t")).status
    assert set_aside(status) == "over 1% of recent rows are set aside (5 rejected, against 0 read)"


def test_a_job_near_the_limit_says_so_once(capsys):
    with ProgressLine("job") as line:
        for second in range(200):
            line.show(Status("job", seconds=second, recent=RowCounts(1000, 10 + (second < 100 and second % 2))))
    assert [text[:20] for text in capsys.readouterr().err.splitlines()] == [
        "job: over 1% of rece",
        "job: at most 1% of r",
    ]


def metric(view, name):
    families = text_string_to_metric_families(exposition([view]))
    return [sample.value for family in families for sample in family.samples if sample.name == f"shardjoin_{name}"]


def test_every_command_shows_it_and_the_state_stays_running(here):
    def call(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    Path("job.sql").write_text(PAIRS)
    with Traffic(here).step(20), Background("run", "job.sql", "--runtime", "inline") as job:
        healthy = wait_for_view(lambda view: view["rows_out"] and view["watermark_ms"] and view["attempt"])
        assert (healthy["warning"], metric(healthy, "job_setting_aside")) == (None, [0])
        write_json_lines("draft", [{"id": 1, "ts": "2025-01-01 00:00:00"}] * 1000)
        Path("draft").rename("c/old.jsonl")
        wait_for_view(lambda view: view["warning"])
        first, second, *_ = call("status", "job").splitlines()
        assert first.startswith("job: running") and "over 1% of recent rows are set aside (1,000 late" in first
        assert "flowing" not in second and ".shardjoin/job/late" in second
        view = json.loads(call("status", "job", "--format", "json"))
        assert (view["state"], view["health"], view["recent"]["late_rows"]) == ("running", "degraded", 1000)
        assert "degraded" in call("list") and "1,000 late" in call("list")
        assert (metric(view, "job_setting_aside"), metric(view, "recent_late_rows")) == ([1], [1000])
        wait_for(lambda: "1,000 late" in job.log.read_text() and "1,000 late" in call("logs", "job"))
    assert metric(view_of(), "job_setting_aside") == [0]  # a job that has ended has alerts of its own

    earlier = {key: value for key, value in view.items() if key not in ("warning", "recent", "stray_partitions")}
    assert "over 1%" not in status_text(earlier) and overview(earlier)["warning"] is None
    assert metric(earlier, "job_setting_aside") == [0]


def test_prometheus_fires_the_alerts_and_clears_them():
    require("promtool")
    labels = 'name="ctr", state_dir="/s"'
    series = {
        f"shardjoin_job_setting_aside{{{labels}}}": "0x9 1 0 0 1 0x20",
        f'shardjoin_partition_far_ahead{{{labels}, table="c", partition="taps partition 3"}}': "_x9 1x5 stale",
    }
    aside = {
        "exp_labels": {"name": "ctr", "state_dir": "/s", "severity": "critical"},
        "exp_annotations": {"summary": "Over 1% of the recent rows of ctr are late or rejected. See shardjoin status."},
    }
    ahead = {
        "exp_labels": aside["exp_labels"] | {"table": "c", "partition": "taps partition 3", "severity": "warning"},
        "exp_annotations": {"summary": "Nearly all rows of taps partition 3 of ctr have a time far ahead."},
    }
    expected = {
        "ShardjoinSettingRowsAside": {9: [], 10: [aside], 12: [aside], 19: []},
        "ShardjoinPartitionFarAhead": {9: [], 13: [ahead], 17: []},
    }
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [
            {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": alerts}
            for name, moments in expected.items()
            for minute, alerts in moments.items()
        ],
    }
    Path("test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

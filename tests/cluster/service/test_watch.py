"""Silent inputs, falling behind, and the words for them. Statuses are made up, on a clock of their own."""

import shlex
import subprocess
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
import yaml
from harness import plan_of
from service.ads import PAIRS, TABLES, require

from shardjoin.cli.summary import summary
from shardjoin.cluster.monitor.diagnosis import verdict
from shardjoin.cluster.monitor.watch import Watch
from shardjoin.cluster.monitor.wording import job_command, spell_elapsed
from shardjoin.cluster.protocol.job import JobGraph, Layout
from shardjoin.cluster.protocol.scratch import Scratch
from shardjoin.cluster.protocol.status import PartitionStatus, StageStatus, Status
from shardjoin.connectors.storage.folder import Folder

PLAN = plan_of(PAIRS)
UNTIMED = TABLES.replace(", WATERMARK FOR ts AS ts", "")
NOW_S = 1_800_000_000


def partition(table, name="0", **changes):
    return replace(PartitionStatus(table, name, 0, 2 * NOW_S * 1000, 0, True, False, False, True), **changes)


def status_at(second, partitions, **figures):
    """Only the first table has rows."""
    stages = StageStatus(second), StageStatus(), StageStatus()
    return Status(
        "job", rows_in=second, rows_out=second, seconds=second, stages=stages, partitions=partitions, **figures
    )


# The lag at each second, and the seconds between which the warning must begin.
LAGS = {
    "steady": (lambda second: 3600, None),
    "catching up": (lambda second: 3600 - second, None),
    "in batches": (lambda second: 2 + second % 9, None),
    "noisy": (lambda second: 10 + Random(second).uniform(0, 8), None),
    "one step": (lambda second: 5 if second < 300 else 65, None),
    "at half pace": (lambda second: second / 2, (30, 31)),
    "at half pace, in batches": (lambda second: second / 2 + second % 4, (30, 31)),
    "5% slow": (lambda second: second / 20, (160, 161)),
    "2% slow, later on": (lambda second: max(second - 200, 0) / 50, (690, 710)),
}


@pytest.mark.parametrize(("lag_s", "begins"), LAGS.values(), ids=LAGS)
def test_only_a_lag_that_keeps_growing_is_falling_behind(lag_s, begins):
    watch, partitions = Watch(PLAN), (partition("i"), partition("c"))
    told = [
        second
        for second in range(720)
        if watch.note(
            status_at(second, partitions, watermark_ms=(NOW_S + second - lag_s(second)) * 1000), (NOW_S + second) * 1000
        )
    ]
    assert told == [] if begins is None else len(told) == 1 and begins[0] <= told[0] <= begins[1]


def test_a_job_without_a_watermark_falls_behind_by_its_backlog_until_that_shrinks():
    watch, notes = Watch(plan_of(f"{UNTIMED} SELECT id FROM i")), []
    for second in range(120):
        waiting = partition("i", timed=False, caught_up=False, lag=1000 * second * (second < 40))
        notes += watch.note(status_at(second, (waiting,)), (NOW_S + second) * 1000)
    assert notes == [
        "job: falling behind. The records that wait to be read have grown by 20,000 in 20 s. "
        "Rows wait to be read, so the job may need more shards or routers.",
        "job: the warning has ended: falling behind.",
    ]


@pytest.mark.parametrize(
    ("script", "clicks", "warning", "words"),
    [
        (PAIRS, [{"idle": True}] * 2, "table c is silent", "Table c has had no row for 60 s from c."),
        (PAIRS, [{"idle": True}, {}], "", "1 of the 2 partitions of table c is idle, and no window waits for 0."),
        (PAIRS, [], "table c is silent", "No partition of it has been found."),
        (f"{UNTIMED} SELECT i.id FROM i JOIN c ON i.id = c.id", [{"timed": False}], "", "Table c has had no row"),
        (
            PAIRS.replace("ts TIMESTAMP(3), WATERMARK FOR ts AS ts", "ts AS PROCTIME()"),
            [{"timed": False}],
            "table c is silent",
            "Table c has had no row",
        ),
        (
            PAIRS.replace("'path' = 'c'", "'path' = 's3://key:secret@logs/c?region=eu-west-1'"),
            [{"idle": True}],
            "table c is silent",
            "from s3://logs/c. ",
        ),
    ],
    ids=["all idle", "one idle", "no partition", "no time", "processing time", "keys in the path"],
)
def test_each_kind_of_silence(script, clicks, warning, words):
    watch = Watch(plan_of(script))
    partitions = partition("i"), *(partition("c", str(number), **each) for number, each in enumerate(clicks))
    for second in (0, 60):
        watch.note(status_at(second, partitions), (NOW_S + second) * 1000)
    [concern] = watch.concerns
    assert concern.warning == warning and words in concern.caution
    watch.note(replace(status_at(61, partitions), state="stopped"), (NOW_S + 61) * 1000)
    assert watch.concerns == []


def test_output_that_has_dried_up_is_not_said_to_flow():
    watch, status = Watch(PLAN), status_at(5, (partition("i"), partition("c")))
    for second in (0, 130):
        watch.note(status, second * 1000)
    job = JobGraph("job", PLAN, Layout(), Folder("/state"))
    found = verdict(status, job, True, 0, 130_000, watch.concerns, watch.without_output_ms(130_000))
    assert found.sentence.startswith("No row has come out for 2 min 10 s.")


def test_a_stopped_job_is_told_to_go_on_only_if_it_can():
    def words(plan, state):
        job, status = JobGraph("job", plan, Layout(), Folder(str(state))), Status("job", "stopped")
        return verdict(status, job, False, 0, 0).sentence, "resumes" in summary(status, job, 1)

    resume = "shardjoin resume job --state-dir /s"
    assert words(PLAN, "/s") == (f"The job was stopped. To go on: {resume}", True)
    sentence, resumes = words(plan_of(f"{TABLES} SELECT id FROM i"), "/s")
    assert sentence.endswith(f"To start it anew: {resume}") and not resumes
    scratch = Scratch()
    scratch.close()
    sentence, resumes = words(PLAN, scratch.path / "state")
    assert "shardjoin" not in sentence and not resumes


@pytest.mark.parametrize("name", ["ctr", "my job", "it's", "$HOME; `x` *", "广告"])
def test_a_shell_reads_a_suggested_command_back_as_its_words(name):
    command = job_command("resume", name, f"/a b/{name}").replace("shardjoin", f"printf {shlex.quote('%s|')}", 1)
    assert subprocess.check_output(command, shell=True, text=True) == f"resume|{name}|--state-dir|/a b/{name}|"


def test_durations_are_written_as_people_say_them():
    spelled = {
        -2: "0 s",
        90: "90 s",
        130: "2 min 10 s",
        179.7: "3 min",
        754: "12 min",
        11_100: "3 h 5 min",
        1e6: "11 d",
    }
    assert {seconds: spell_elapsed(seconds) for seconds in spelled} == spelled


def test_prometheus_fires_the_alerts_and_clears_them():
    require("promtool")
    job = {"name": "ctr", "state_dir": "/s"}
    series = {
        'shardjoin_job_falling_behind{name="ctr", state_dir="/s"}': "0 0 1 0x6 1 1 1 1 1 0 1 1 0x10",
        'shardjoin_input_silent{name="ctr", state_dir="/s", table="c"}': "0 0 1 0x6 1x7 0x10",
    }
    alerts = {
        "ShardjoinFallingBehind": (
            {"severity": "warning"},
            "ctr falls ever further behind. shardjoin status says why.",
        ),
        "ShardjoinInputSilent": (
            {"severity": "critical", "table": "c"},
            "ctr gets no rows from c. shardjoin status gives its path.",
        ),
    }
    checks = [
        {
            "alertname": name,
            "eval_time": f"{minute}m",
            "exp_alerts": [{"exp_labels": job | labels, "exp_annotations": {"summary": text}}] * fires,
        }
        for name, (labels, text) in alerts.items()
        for minute, fires in {4: False, 16: True, 24: False}.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "alert_rule_test": checks}
    rules = Path(__file__).parents[3] / "deploy/alerts.yaml"
    Path("test.yaml").write_text(yaml.safe_dump({"rule_files": [str(rules)], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

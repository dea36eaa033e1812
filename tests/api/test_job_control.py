"""Jobs that a program starts, as the commands see them."""

import base64
import json
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from harness import bag, published
from harness import shardjoin as command
from service.ads import PAIRS, TABLES, Traffic, refusal, report_of, stored_text, succeed, view_of, wait_for_view

import shardjoin
from shardjoin import UserError
from shardjoin.cli import control
from shardjoin.cli.flags import FormatName
from shardjoin.cluster.launch.run import Run, RunOptions
from shardjoin.cluster.monitor.job_record import JobRecord
from shardjoin.cluster.monitor.known_jobs import known_jobs
from shardjoin.cluster.ray import connection
from shardjoin.cluster.remote.client import reach
from shardjoin.connectors.storage.folder import Folder
from shardjoin.plan.core.settings import Settings
from shardjoin.recording import record_of

DECLARED = PAIRS.partition("INSERT")[0]
FINITE = DECLARED.replace(", 'source.monitor-interval' = '100 ms'", "")

BESIDE = """
def pair(shown, click, context):
    return {"id": shown["id"], "ad": shown["ad"], "clicked": click["ts"]}
"""
PROGRAM = """
import sys
from datetime import timedelta
from pathlib import Path
import beside, shardjoin

pipeline = shardjoin.sql(Path(__file__).with_name("tables.sql"))
join = pipeline.stream("i").key_by("id").interval_join(pipeline.stream("c").key_by("id"))
join = join.between(timedelta(0), timedelta(seconds=10))
join.process(lambda *pair: beside.pair(*pair), "id BIGINT, ad STRING, clicked TIMESTAMP(3)").write_to("o")
join.unmatched_left().select("id", "ad", "CAST(NULL AS TIMESTAMP(3)) AS clicked").write_to("o")
"""


@pytest.fixture(autouse=True)
def empty_home(here, monkeypatch):
    monkeypatch.setenv("SHARDJOIN_HOME", str(here / "home"))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


def as_pair(shown, click, context):
    return {"id": shown["id"], "ad": shown["ad"], "clicked": click["ts"]}


def fluent(script=DECLARED, function=as_pair, **arguments):
    pipeline = shardjoin.sql(script, **arguments)
    join = pipeline.stream("i").key_by("id").interval_join(pipeline.stream("c").key_by("id"))
    join = join.between(timedelta(0), timedelta(seconds=10))
    join.process(function, "id BIGINT, ad STRING, clicked TIMESTAMP(3)").write_to("o")
    join.unmatched_left().select("id", "ad", "CAST(NULL AS TIMESTAMP(3)) AS clicked").write_to("o")
    return pipeline


def recorded(pipeline):
    """Without running it."""
    planner = pipeline._planner
    record_of("job", planner, planner.targets, planner.plan_for(planner.targets, None)).save(Folder.at("state"))
    return JobRecord.load(Folder.at("state"))


def all_that_is_stored(record):
    return stored_text("state") + (base64.b64decode(record.stored_plan.pickled) if record.stored_plan else b"")


def listed():
    return {view["name"]: view["state"] for _, view in known_jobs(pytest.fail)}


def test_a_programs_job_is_listed_and_stopped_and_its_record_goes_on_with_it(here, monkeypatch):
    traffic = Traffic(here).step(15)
    with fluent().start(name="job", runtime="inline") as job:
        wait_for_view(lambda view: view["rows_in"] == traffic.rows)
        monkeypatch.chdir("/")
        assert listed() == {"job": "running"}
        control.stop_job("job", None, Settings(), False, FormatName.table)
        assert job.wait(120).state == "stopped"
    record = JobRecord.load(state := Folder.at(str(here / ".shardjoin/job")))
    run = Run(record.plan(), RunOptions("job", runtime="inline", state_dir=state.location), record)
    monkeypatch.chdir(here)
    traffic.step(5)
    resumed = threading.Thread(target=list, args=(run.events(),))
    resumed.start()
    try:
        wait_for_view(lambda view: view["rows_in"] == traffic.rows)
    finally:
        run.stop(drain=True)
        resumed.join()
    assert bag(published("out")) == bag(traffic.pairs())


def test_short_queries_are_not_listed(here):
    Traffic(here).step(2)
    assert len(shardjoin.sql(f"{FINITE} SELECT id FROM i").table()) == 100
    assert len(shardjoin.sql(f"{TABLES} SELECT id FROM i LIMIT 3").table(runtime="inline")) == 3
    assert listed() == {}
    shardjoin.sql(FINITE).sql("INSERT INTO o SELECT * FROM i -- all of them").run(name="copy")
    assert listed() == {"copy": "finished"}


def test_a_job_that_is_all_sql_is_stored_as_its_script():
    pipeline = shardjoin.sql(f"{FINITE} -- a comment", variables={"t": "i"})
    record = recorded(pipeline.sql("INSERT INTO o SELECT * FROM ${t};"))
    assert record.stored_plan is None and record.plan().scans[0].table.name == "i"


def test_a_stored_plan_holds_no_secret_and_takes_them_from_the_environment(monkeypatch):
    monkeypatch.setenv("PW", "hunter2-env")
    kafka = """WITH ('connector' = 'kafka', 'topic' = 't', 'properties.bootstrap.servers' = '${env:PW}:1',
        'format' = 'json', 'properties.security.protocol' = 'SASL_PLAINTEXT', 'properties.sasl.mechanism' = 'PLAIN',
        'properties.sasl.username' = 'me', 'properties.sasl.password' = '${password}');"""
    options = {"s3.endpoint": "127.0.0.1:1", "s3.access-key": "hunter2-id", "s3.secret-key": "hunter2-key"}
    options["state.checkpoints.dir"] = "s3://me:hunter2-uri@bucket/state?endpoint_override=127.0.0.1:1"
    script = f"{TABLES} CREATE TABLE o (id BIGINT, ad STRING, clicked TIMESTAMP(3)) {kafka}"
    record = recorded(fluent(script, variables={"password": "hunter2-var"}, options=options))
    assert b"hunter2" not in all_that_is_stored(record)
    monkeypatch.delenv("PW")
    with pytest.raises(UserError, match=r"(?s)Run .* again.*PW to .*SHARDJOIN_SECRET_1 to .*sasl.password"):
        record.plan()
    monkeypatch.setenv("PW", "host")
    monkeypatch.setenv("SHARDJOIN_SECRET_1", "new")
    found = record.plan().outputs[0].table.options
    assert (found["properties.bootstrap.servers"], found["properties.sasl.password"]) == ("host:1", "new")


def holding(value):
    return lambda shown, click, context: value


FETCHED = "hunter2"


class Client:
    def __init__(self, given):
        self.given = given

    def pair(self, shown, click, context):
        return self.given


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (holding("hunter2"), "secret"),
        (lambda shown, click, context: [FETCHED for _ in shown], "secret"),
        (Client(b"hunter2").pair, "secret"),
        (partial(lambda *_, k: k, k=[Client("hunter2")]), "secret"),
        (lambda shown, click, context, password="hunter2": None, "secret"),
        (holding({"headers": {"Authorization": "hunter2"}}), "secret"),
        (lambda *_: "postgresql://me:hunter2@db/ads", "secret"),
        (lambda *_: "Bearer hunter2-from-env", "secret"),
        (lambda *_: "hunter2-from-options", "secret"),
        (holding(threading.Lock()), "secret"),
        (holding(np.zeros(17 << 20, np.uint8)), "more than 16 MiB"),
    ],
)
def test_a_function_that_may_not_be_stored_leaves_the_job_to_its_program(monkeypatch, function, words):
    monkeypatch.setenv("PRICES_TOKEN", "hunter2-from-env")
    record = recorded(fluent(function=function, options={"s3.secret-key": "hunter2-from-options"}))
    assert b"hunter2" not in all_that_is_stored(record)
    with pytest.raises(UserError, match=f"only its program can start this job.*{words}.*\nRun .* again"):
        record.plan()


def test_neither_values_nor_a_column_named_like_a_secret_keeps_a_plan_from_being_stored():
    pipeline = shardjoin.sql(f"{DECLARED} INSERT INTO o SELECT i.* FROM i JOIN (VALUES ('a')) v (x) ON ad = x")
    shown = pipeline.stream("i").select("id", "ad AS token", "ts").key_by("id")
    join = shown.interval_join(pipeline.stream("c").key_by("id")).between(timedelta(0), timedelta(0))
    join.process(holding([1, Client(2.5).pair, pa.array, len]), "id BIGINT, ad STRING, clicked TIMESTAMP(3)").write_to(
        "o"
    )
    assert recorded(pipeline).plan().calls_python


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"release": "0.0.1"}, "built by shardjoin 0.0.1"),
        ({"python": "3.9"}, "need Python 3.9"),
        ({"pickled": ""}, "loaded"),
    ],
)
def test_a_stored_plan_that_does_not_fit_says_how_to_go_on(change, words):
    record = recorded(fluent())
    with pytest.raises(UserError, match=f"{words}.*\nRun .* again"):
        replace(record, stored_plan=replace(record.stored_plan, **change)).plan()


def test_what_cannot_outlive_the_program_is_refused():
    reads_a_frame = shardjoin.sql(DECLARED, {"ads": pa.table({"ad": ["boots"]})})
    reads_a_frame.sql("INSERT INTO o SELECT i.* FROM i JOIN ads ON i.ad = ads.ad")
    for pipeline, arguments, words in [
        (reads_a_frame, {}, "ads is in this program's memory"),
        (shardjoin.sql(f"{TABLES} SELECT * FROM i"), {}, "writes to no table"),
        (shardjoin.sql(PAIRS, fixtures={}), {}, "fixtures"),
        (fluent(), {"runtime": "inline"}, "runs on Ray"),
        (fluent(), {}, "no cluster is running"),
    ]:
        with pytest.raises(UserError, match=words):
            pipeline.submit(**arguments)
    with pytest.raises(UserError, match="reads a frame"):
        recorded(reads_a_frame).plan()


def run_program(last_lines):
    """From a folder that is gone afterwards, so that nothing can import from it."""
    files = {"main.py": PROGRAM + last_lines, "beside.py": BESIDE, "tables.sql": DECLARED}
    Path("program").mkdir()
    for name, text in files.items():
        Path("program", name).write_text(text)
    done = subprocess.run([sys.executable, "-B", "program/main.py"], capture_output=True, text=True, timeout=480)
    for name in files:
        Path("program", name).unlink()
    Path("program").rmdir()
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def cluster():
    try:
        yield report_of("cluster", "start", "--cpus", 1)[0]
    finally:
        command("cluster", "stop")


@pytest.mark.slow
def test_a_submitted_job_outlives_its_program_and_takes_every_command(here, cluster, monkeypatch):
    traffic = Traffic(here).step(15)

    def feed():
        traffic.step(5)
        wait_for_view(lambda view: view["rows_in"] == traffic.rows and view["state"] == "running")

    done = run_program("print(pipeline.submit(name='job', shards=1).status.state, 'ray' in sys.modules)")
    assert done.stdout.split() == ["running", "False"]
    feed()
    assert [(job["name"], job["state"]) for job in report_of("list")] == [("job", "running")]
    succeed("rescale", "job", "--shards", 2)
    saved = report_of("savepoint", "job")[0]["savepoint"]
    assert json.loads(Path(saved, "savepoint.json").read_text().splitlines()[1])["contents"]["0"] is not None
    succeed("stop", "job")
    assert "only a running job" in refusal("rescale", "job", "--shards", 1)
    succeed("resume", "job", "--shards", 1)
    feed()
    claim = view_of()["claim"]

    # Other code takes the running job over, by way of the head, as from a machine that is not a node.
    monkeypatch.setattr(connection, "remote_head", reach)
    changed = fluent(function=lambda shown, click, _: {"id": shown["id"], "ad": shown["ad"], "clicked": click["ts"]})
    job = changed.submit(name="job", shards=1, address=cluster["address"])
    assert view_of()["claim"] > claim
    feed()
    with pytest.raises(TimeoutError):
        job.wait(0.1)
    status = job.drain(240)
    assert (status.state, status.rows_in, status.joins[0].pairs > 0) == ("finished", traffic.rows, True)
    assert bag(published("out")) == bag(traffic.pairs())
    assert "Asked to rescale 2" in succeed("logs", "job").stdout

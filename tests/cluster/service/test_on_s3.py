"""Input, output and state on a real S3 server, which is killed, as the job is."""

import signal
from pathlib import Path

import pytest
from harness import Background, bag, json_lines, plan_of, run_plan, shardjoin, wait_for
from service.ads import PAIRS, Traffic, stored_text, succeed, view_of, wait_for_view
from services.kafka_broker import free_port
from services.s3_server import ACCESS_KEY

from shardjoin.connectors.filesystem.table import FileTable
from shardjoin.connectors.options import TableOptions
from shardjoin.connectors.storage.folder import Folder
from shardjoin.connectors.storage.input_files import StoredFile
from shardjoin.connectors.storage.listing import list_files
from shardjoin.plan.core.errors import UserError

pytestmark = pytest.mark.slow

FINITE = PAIRS.replace(", 'source.monitor-interval' = '100 ms'", "")
# It holds the job at a row, so that a fault is sure to come while the job is under way.
GATE = """
import os, time
from shardjoin.udf import udf

@udf(result_type="BIGINT")
def gate(number):
    while os.path.exists(f"closed-at-{number}"):
        open(f"reached-{number}", "w").close()
        time.sleep(0.02)
    return number
"""


class Bucket:
    def __init__(self, server):
        self.server, self.name, self._sent = server, server.new_bucket(), set()
        self.state = server.uri(f"{self.name}/state/job")

    def prepare(self, script, options=None):
        """Gives the command that runs the script on this bucket."""
        for name in ("i", "c", "out"):
            script = script.replace(f"'path' = '{name}'", f"'path' = 's3://{self.name}/{name}'")
        Path("job.sql").write_text(script)
        options = self.server.options | {"state.checkpoints.dir": f"s3://{self.name}/state"} | (options or {})
        Path("flink-conf.yaml").write_text("".join(f"{key}: {value}\n" for key, value in options.items()))
        return "run", "job.sql", "--conf", "flink-conf.yaml"

    def folder(self, inner=""):
        return Folder.at(self.server.uri(f"{self.name}/{inner}"))

    def upload(self):
        for path in sorted({*Path().glob("[ic]/*.jsonl")} - self._sent, key=lambda path: path.name):
            self.folder(path.parent.name).write(path.name, path.read_bytes())
            self._sent.add(path)

    def contents(self, inner=""):
        folder = self.folder(inner)
        return b"".join(folder.read(file.inner).to_pybytes() for file in list_files(folder) or [])

    def rows(self):
        return json_lines(self.contents("out"))


@pytest.fixture
def bucket(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")  # should the options go astray
    return Bucket(s3_server)


def wait_for_words(job, words, times=1):
    wait_for(lambda: job.process.poll() is not None or job.log.read_text().count(words) >= times)
    assert job.log.read_text().count(words) >= times, job.log.read_text()


def assert_no_keys(bucket):
    kept = bucket.contents() + stored_text("home") + b"".join(path.read_bytes() for path in Path().glob("log-*"))
    assert b"topsecretkey" not in kept and ACCESS_KEY.encode() not in kept


def test_followed_folders_through_a_restart_of_the_server_and_sigkill(here, bucket):
    traffic, command = Traffic(here).step(15), bucket.prepare(PAIRS)

    def feed():
        before = len(bucket.rows())
        traffic.step(15)
        bucket.upload()
        wait_for(lambda: len(bucket.rows()) > before)

    bucket.upload()
    with Background(*command, "--runtime", "ray") as job:
        feed()
        bucket.server.kill()
        wait_for_words(job, "The state folder waits: S3 at")
        bucket.server.start()
        feed()
        job.kill_all()
    bucket.server.kill()
    refused = shardjoin(*command)
    assert refused.returncode == 2 and "does not answer" in refused.stderr
    bucket.server.start()
    with Background(*command, "--runtime", "inline") as job:
        wait_for_words(job, "resumes from snapshot")
        feed()
        wait_for(lambda: view_of(bucket.state)["rows_in"] == traffic.rows)
        succeed("stop", "job", "--drain")
        assert job.wait() == 0
    assert bag(bucket.rows()) == bag(traffic.pairs())
    assert_no_keys(bucket)


def test_finite_input_through_sigkill_and_a_restart_of_the_server(here, bucket):
    traffic = Traffic(here).step(60)
    Path("gates.py").write_text(GATE)
    script = "CREATE FUNCTION gate AS 'gates.gate' LANGUAGE PYTHON;" + FINITE.replace(
        "SELECT i.id", "SELECT gate(i.id)"
    )
    command = bucket.prepare(script.replace("300 ms", "1 ms"), {"shardjoin.read-size": "8 kb"})
    bucket.upload()
    for number in (1000, 2000):
        Path(f"closed-at-{number}").touch()
    with Background(*command):
        wait_for(Path("reached-1000").exists)
    Path("closed-at-1000").unlink()
    with Background(*command) as job:
        wait_for_words(job, "resumes from snapshot")
        wait_for(Path("reached-2000").exists)
        bucket.server.kill()
        Path("closed-at-2000").unlink()
        wait_for_words(job, "The state folder waits")
        bucket.server.start()
        assert job.wait() == 0, job.log.read_text()
    assert bag(bucket.rows()) == bag(traffic.pairs())
    assert_no_keys(bucket)


def test_a_job_whose_state_is_local_tells_of_the_outage_and_can_stop_and_resume_in_it(here, bucket):
    traffic = Traffic(here).step(20)
    command = *bucket.prepare(PAIRS, {"state.checkpoints.dir": ".shardjoin"}), "--runtime", "inline"

    def is_waiting(view):
        return view["state"] == "recovering" and "Table i waits: S3 at" in view["sentence"]

    bucket.upload()
    with Background(*command) as job:
        wait_for(bucket.rows)
        bucket.server.process.send_signal(signal.SIGSTOP)  # it takes connections, and answers none
        wait_for_view(is_waiting)
        bucket.server.kill()
        succeed("stop", "job")
        assert job.wait() == 0
    with Background(*command) as job:
        wait_for_view(is_waiting)
        bucket.server.start()
        traffic.step(5)
        bucket.upload()
        wait_for_view(lambda view: view["rows_in"] == traffic.rows)
        succeed("stop", "job", "--drain")
    assert bag(bucket.rows()) == bag(traffic.pairs())


@pytest.mark.parametrize("place", ["i", "out", "state"])
def test_a_store_that_cannot_be_used_is_refused_at_the_start(here, bucket, place):
    Traffic(here).step()
    bucket.upload()

    def run(script, options, name=bucket.name):
        settings = "".join(f"SET '{key}' = '{value}';" for key, value in (bucket.server.options | options).items())
        plan = plan_of(settings + script.replace(f"'path' = '{place}'", f"'path' = 's3://{name}/{place}'"))
        return run_plan(plan, state_dir=f"s3://{name}/state" if place == "state" else None)

    for options, name, words in [
        ({"s3.secret-key": "hunter2"}, bucket.name, "refuses the keys.*\n.*'s3.secret-key'"),
        ({"s3.access-key": "hunter2"}, bucket.name, "refuses the keys"),
        ({"s3.session-token": "hunter2"}, bucket.name, "refuses the keys"),
        ({}, "missing", "has no bucket missing"),
        ({}, "Not_A_Bucket", "bucket is not valid"),
        ({"s3.endpoint": f"http://127.0.0.1:{free_port()}"}, bucket.name, "does not answer"),
        ({"s3.endpoint": bucket.server.endpoint}, bucket.name, "https://.* does not answer.*\n.*http://"),
    ]:
        with pytest.raises(UserError, match=words) as caught:
            run(PAIRS, options, name)
        assert "hunter2" not in str(caught.value) and "topsecretkey" not in str(caught.value)
    assert run(FINITE, {}).status.state == "finished"


def test_an_outage_is_taken_neither_for_a_damaged_file_nor_for_a_folder_without_a_log(bucket):
    folder = bucket.folder("compressed/day=1")
    table = plan_of(FINITE.replace("'i'", f"'{folder.location}'")).scans[0].table
    file = StoredFile(folder.filesystem, f"{folder.path}/a.gz", "a.gz", 1).decoded("utf-8")
    bucket.server.kill()
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        file.read(0, 1)
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        FileTable(TableOptions(table)).logs.refuse_as_output()

"""The command on a real Ray: killed, interrupted and watched from outside."""

import ipaddress
import json
import os
import signal
from pathlib import Path
from random import Random

import duckdb
import psutil
import pytest
from harness import CASES, Background, bag, json_lines, published, shardjoin, wait_for, write_json_lines

from shardjoin.cluster.snapshots.state_folder import StateFolder
from shardjoin.connectors.storage.folder import Folder

JOB = """
SET 'execution.checkpointing.interval' = '300 ms';
CREATE TABLE shows (id INT, ad INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'shows', 'format' = 'json' {following});
CREATE TABLE taps (id INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'taps', 'format' = 'json' {following});
CREATE TABLE ctr (ad INT, opens TIMESTAMP(3), shown BIGINT, hits BIGINT)
WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json');
INSERT INTO ctr SELECT s.ad, TUMBLE_START(s.ts, INTERVAL '5' SECOND), COUNT(*), COUNT(t.id)
FROM shows s LEFT JOIN taps t ON s.id = t.id AND t.ts BETWEEN s.ts AND s.ts + INTERVAL '20' SECOND
GROUP BY s.ad, TUMBLE(s.ts, INTERVAL '5' SECOND);
"""


@pytest.fixture(autouse=True)
def folders(here, monkeypatch):
    for name in ("shows", "taps", "scratch"):
        Path(name).mkdir()
    monkeypatch.setenv("TMPDIR", str(here / "scratch"))


def add_traffic(step):
    """Ten more seconds of each log. Taps refer to shows of the last thirty."""
    random, times = Random(step), range(step * 10_000, (step + 1) * 10_000, 10)
    shows = [{"id": ms, "ad": random.randrange(5), "ms": ms} for ms in times]
    taps = [{"id": ms - 10 * random.randrange(3000), "ms": ms} for ms in times[::3]]
    for name, rows in (("shows", shows), ("taps", taps)):
        write_json_lines(f"{name}/.draft", rows)
        os.rename(f"{name}/.draft", f"{name}/{step:04}.json")
    return len(shows) + len(taps)


def answer(before_ms=10**12):
    cursor = duckdb.execute(
        "SELECT s.ad, epoch_ms(s.ms // 5000 * 5000) AS opens, COUNT(*) AS shown, COUNT(t.id) AS hits "
        "FROM 'shows/*.json' s LEFT JOIN 'taps/*.json' t ON s.id = t.id AND t.ms BETWEEN s.ms AND s.ms + 20000 "
        f"WHERE s.ms < {before_ms} GROUP BY ALL"
    )
    return bag(dict(zip(("ad", "opens", "shown", "hits"), row, strict=True)) for row in cursor.fetchall())


def saved_rows():
    manifest = StateFolder(Folder.at(".shardjoin/job")).newest()
    return manifest.counters.get("rows_in", 0) if manifest and manifest.contents is not None else 0


def ray_folder(job):
    (raylet,) = (process for process in job.tree() if process.name() == "raylet")
    return Path(next(part for part in raylet.cmdline() if part.startswith("--temp_dir=")).partition("=")[2])


def test_no_row_is_lost_or_repeated_whatever_is_killed():
    Path("job.sql").write_text(JOB.format(following=", 'source.monitor-interval' = '100 ms'"))
    steps, sent = iter(range(100)), 0

    def feed_and_wait():
        nonlocal sent
        sent += add_traffic(next(steps))
        wait_for(lambda: saved_rows() == sent)

    with Background("run", "job.sql", "--shards", 2, "--set", "shardjoin.routers=1") as job:
        for role in ("router", "shard", "aggregator", "publisher"):
            feed_and_wait()
            sent += add_traffic(next(steps))
            job.actors(role)[0].kill()
            wait_for(lambda: saved_rows() == sent)  # noqa: B023
        feed_and_wait()
        assert job.log.read_text().count("is recovering") == 4
        sent += add_traffic(next(steps))
        abandoned = ray_folder(job)

    with Background("run", "job.sql", "--shards", 3, "--report", "report.json") as job:
        feed_and_wait()
        wait_for(lambda: bag(published("out")) == answer(before_ms=85_000))
        job.tree()
        job.process.terminate()
        assert job.wait() == 0
        assert not job.tree()
    assert bag(published("out")) == answer(before_ms=85_000)
    report = json.loads(Path("report.json").read_text())
    assert (report["state"], report["rows_in"], report["late_rows"], len(report["shards"])) == ("stopped", sent, 0, 3)
    assert not abandoned.exists()
    assert not os.listdir("scratch")


@pytest.mark.slow
def test_ctrl_c_takes_a_snapshot_and_leaves_nothing_behind():
    Path("job.sql").write_text(JOB.format(following=""))
    sent = sum(add_traffic(step) for step in range(100))
    with Background("run", "job.sql", "--runtime", "ray", "--set", "shardjoin.read-size=4kb") as job:
        wait_for(lambda: published("out"))
        sockets = [socket for process in job.tree() for socket in process.net_connections()]
        folder = ray_folder(job)
        os.killpg(job.process.pid, signal.SIGINT)
        assert job.wait() == 130
        assert not job.tree()
        assert "Traceback" not in job.log.read_text()
    assert any(socket.status == psutil.CONN_LISTEN for socket in sockets)
    hosts = {ipaddress.ip_address(end.ip.removeprefix("::ffff:")) for s in sockets for end in (s.laddr, s.raddr) if end}
    assert all(host.is_loopback for host in hosts)
    assert not folder.exists()
    assert not os.listdir("scratch")
    assert 0 < saved_rows() < sent

    resumed = shardjoin("run", "job.sql")
    assert (resumed.returncode, "resumes from snapshot" in resumed.stderr) == (0, True)
    assert bag(published("out")) == answer()


@pytest.mark.parametrize("case", ["core_ctr", "sql_chained_full"])
def test_a_case(case):
    done = shardjoin("run", f"{case}.sql", "--format", "json", "--runtime", "ray", "--shards", 3, cwd=CASES)
    assert bag(json_lines(done.stdout)) == bag(json_lines((CASES / f"{case}.jsonl").read_text()))


def test_a_bad_record_met_by_an_actor_is_a_plain_error():
    Path("job.sql").write_text(JOB.format(following=""))
    add_traffic(0)
    Path("taps/bad.json").write_text('{"id": 1, "ms": 5}\n{"id": "one", "ms": 6}\n')
    done = shardjoin("run", "job.sql", "--runtime", "ray", "--shards", 1)
    assert (done.returncode, done.stderr.startswith("taps/bad.json:2: ")) == (2, True)
    assert "Traceback" not in done.stderr
    assert not Path("out").exists()
    assert not os.listdir("scratch")

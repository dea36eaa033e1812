"""A cluster on loopback, as a user starts it."""

import ipaddress
import os
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest
from harness import COMMAND, bag, json_lines, published, shardjoin, wait_for
from service.ads import PAIRS, TABLES, Traffic, refusal, report_of, stored_text, succeed, view_of, wait_for_view

from shardjoin.cluster.launch.standing import NodeSpec, StartedNode, started_nodes
from shardjoin.cluster.protocol.job import WorkerId
from shardjoin.cluster.ray.sharing import spread
from shardjoin.cluster.remote.client import reach

FINITE = PAIRS.replace(", 'source.monitor-interval' = '100 ms'", "")
ONE_OF_EACH = ("--shards", 1, "--set", "shardjoin.routers=1")


@pytest.fixture
def cluster():
    try:
        yield report_of("cluster", "start", "--cpus", 1)[0]
    finally:
        shardjoin("cluster", "stop")


@pytest.mark.slow
def test_a_cluster_keeps_to_itself_and_runs_several_jobs(cluster, here):
    traffic = Traffic(here).step(30)
    Path("job.sql").write_text(PAIRS)
    Path("batch.sql").write_text(FINITE.replace("'out'", "'batch'"))
    Path("printing.sql").write_text(f"{TABLES} SELECT id, ad FROM i WHERE id = 7;")
    address, token = cluster["address"], Path(cluster["token_file"])
    assert token.stat().st_mode & 0o777 == 0o600
    assert "already running" in succeed("cluster", "start").stderr
    assert "already running" in refusal("cluster", "start", "--port", 7000)

    stranger = os.environ | {"SHARDJOIN_HOME": str(here / "stranger")}
    for command in (("submit", "job.sql"), ("run", "job.sql"), ("cluster", "status")):
        assert "wants a token" in refusal(*command, "--address", address, env=stranger)
    assert "refused this token" in refusal("submit", "job.sql", env=os.environ | {"RAY_AUTH_TOKEN": "guess"})
    assert not Path(".shardjoin").exists()

    succeed("submit", "job.sql", *ONE_OF_EACH)
    assert "already running" in refusal("submit", "job.sql")
    succeed("submit", "printing.sql", *ONE_OF_EACH)
    wait_for(lambda: '"id":7' in succeed("logs", "printing").stdout.replace(" ", ""))
    assert report_of("cluster", "status")[0]["jobs"] == 2
    succeed("stop", "printing")
    succeed("run", "batch.sql", "--address", address, *ONE_OF_EACH)
    assert bag(published("batch")) == bag(traffic.pairs())
    assert "nothing to write" in succeed("submit", "batch.sql").stderr

    [node] = started_nodes()
    processes = node.processes()
    assert set(psutil.Process(node.pid).children(recursive=True)) <= {*processes, *node.processes()}
    ends = [end for each in processes for link in connections(each) for end in (link.laddr, link.raddr) if end]
    assert ends and all(ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback for end in ends)
    assert not Path(node.folder).stat().st_mode & 0o077
    assert token.read_bytes().strip() not in stored_text(".shardjoin", Path(node.folder, "ray/session_latest/logs"))

    before = view_of()
    psutil.Process(before["process"]["pid"]).kill()  # the supervisor
    traffic.step(30)
    wait_for_view(lambda view: view["rows_in"] == traffic.rows, failed_claim=before["claim"])

    processes = node.processes()
    assert "job is stopped" in succeed("cluster", "stop").stderr
    assert [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
    assert not Path(node.folder).exists()
    assert "no cluster is running" in refusal("resume", "job")
    assert len(published("out")) == len(bag(published("out"))) == view_of()["rows_out"]
    assert json_lines(succeed("list", "--format", "json", cwd="/").stdout)[0]["state"] == "stopped"


@pytest.mark.slow
def test_submit_replaces_a_running_job_unless_the_change_is_refused(cluster, here):
    pairs = PAIRS.replace("LEFT JOIN", "JOIN")
    Path("job.sql").write_text(pairs)
    traffic = Traffic(here).step(30)
    succeed("submit", "job.sql", *ONE_OF_EACH)
    before = bag(row for row in traffic.pairs() if row["clicked"])
    wait_for(lambda: bag(published("out")) == before)
    Path("job.sql").write_text(PAIRS.replace("i.id = c.id", "i.id = c.id + 1"))
    assert "So it is refused" in " ".join(succeed("explain", "job.sql", "--name", "job").stdout.split())
    assert "their join has other keys or times" in refusal("submit", "job.sql")
    assert report_of("status", "job")[0]["state"] == "running"

    Path("job.sql").write_text(pairs.replace("i.id = c.id", "i.id = c.id AND i.ad = 'boots'"))
    assert "is read again from" in succeed("submit", "job.sql", *ONE_OF_EACH).stderr
    after = bag(row for row in traffic.step(10).pairs() if row["clicked"] and row["ad"] == "boots") | before
    wait_for(lambda: bag(published("out")) == after)
    succeed("stop", "job", "--drain")
    assert bag(published("out")) == after != before


@pytest.mark.slow
def test_serve_puts_a_control_service_before_a_bare_ray(cluster, here):
    traffic = Traffic(here).step(30)
    Path("batch.sql").write_text(FINITE)
    (served := here / "served").mkdir()
    ray_address = reach(cluster["address"]).ray_address
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        serve = ["cluster", "serve", "--address", ray_address, "--port", str(port)]
        assert "Choose another --listen or --port" in refusal(*serve)
    with subprocess.Popen([COMMAND, *serve], cwd=served, stderr=subprocess.PIPE, text=True) as service:
        try:
            assert "Serving clients" in service.stderr.readline()
            assert reach(f"127.0.0.1:{port}").call(os.getcwd) == str(served)
            succeed("submit", "batch.sql", "--address", f"127.0.0.1:{port}", *ONE_OF_EACH)
            wait_for_view(lambda view: view["state"] == "finished", ".shardjoin/batch")
        finally:
            service.terminate()
    assert bag(published("out")) == bag(traffic.pairs())


def test_each_role_is_dealt_out_by_the_nodes_cpus():
    workers = [WorkerId(role, number) for role in ("router", "shard") for number in range(8)]
    places = spread(workers, {"small": 2, "large": 6})
    shares = Counter((worker.role, node) for worker, node in places.items())
    assert shares == {("router", "small"): 2, ("router", "large"): 6, ("shard", "small"): 2, ("shard", "large"): 6}


def connections(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_stop_spares_a_stranger_that_has_got_a_dead_nodes_id(here):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, start_new_session=True) as other:
        StartedNode(NodeSpec(True, "127.0.0.1:1", "127.0.0.1", 1, 1), other.pid, str(here / "gone")).save()
        succeed("cluster", "stop")
        assert (other.poll(), started_nodes()) == (None, [])
        other.communicate(b"\n")


def test_a_wrong_address_is_refused(here):
    Traffic(here).step()
    Path("job.sql").write_text(PAIRS)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        assert "no cluster answers" in refusal("submit", "job.sql", "--address", f"127.0.0.1:{port}")
        unused.listen()
        assert "cannot listen on port" in refusal("cluster", "start", "--port", port)
    assert "is not an address" in refusal("run", "job.sql", "--address", "auto")
    assert "is not an IPv4 address of this machine" in refusal("cluster", "start", "--listen", "0.0.0.0")
    assert "no cluster is running" in refusal("submit", "job.sql")

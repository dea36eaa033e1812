"""Job control from a machine that has only the package and the token, and what the network sees of it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import pytest
from harness import COMMAND, bag, published, wait_for
from service.ads import ADS, JOINED, TABLES, Traffic, lack, refusal, report_of, require, stored_text, succeed
from service.ads import wait_for_view as wait_on_disk
from service.capture import Capture
from service.hosts import Network, ip
from services.databases import PASSWORD, Database, PostgreSql

import shardjoin

pytestmark = pytest.mark.slow

SCRIPT = f"""{TABLES}
CREATE TABLE owners (ad STRING, owner STRING) WITH (
  'connector' = 'jdbc', 'url' = '${{url}}', 'table-name' = 't', 'username' = 'tester',
  'password' = '${{env:DB_PASSWORD}}'
);
CREATE TABLE o (id BIGINT, owner STRING, clicked TIMESTAMP(3))
WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'json');
CREATE FUNCTION shout AS 'functions.shout' LANGUAGE PYTHON;
CREATE VIEW pairs AS SELECT i.id, i.ad, c.ts AS clicked FROM {JOINED};
INSERT INTO o SELECT id, shout(owner), clicked FROM pairs JOIN owners ON pairs.ad = owners.ad;
"""
MODULES = {
    "functions.py": """from pyflink.table.udf import udf
from marks import MARK

@udf(result_type="STRING")
def shout(text):
    return text.upper() + MARK
""",
    "marks.py": "MARK = '!'\n",
}
COUNT = """CREATE TABLE i (id BIGINT) WITH ('connector' = 'filesystem', 'path' = '${input}', 'format' = 'json');
CREATE TABLE o (n BIGINT, began STRING) WITH ('connector' = 'filesystem', 'path' = '${output}', 'format' = 'json');
INSERT INTO o SELECT COUNT(*), FROM_UNIXTIME(0) FROM i;
"""
TUNNEL = """
import socket, sys, threading

def pump(source, target):
    try:
        while content := source.recv(1 << 16):
            target.sendall(content)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        pass

listener = socket.create_server(("127.0.0.2", 7000))
print(flush=True)
while True:
    ends = listener.accept()[0], socket.create_connection((sys.argv[1], 6379))
    for pair in ends, ends[::-1]:
        threading.Thread(target=pump, args=pair).start()
"""
ASK_IN_THE_CLEAR = """
import socket, sys

for port in sys.argv[3:]:
    try:
        with socket.create_connection((sys.argv[1], port), 60) as link:
            link.sendall(f"GET /{sys.argv[2]} HTTP/1.0\\r\\n\\r\\n".encode())
            print(link.recv(5))
    except ConnectionError:
        pass
"""


class Machine:
    """A host that works in `folder`, and to which `hidden` is an empty folder."""

    def __init__(self, host, folder, hidden):
        self.host, self.ip, self.folder, self._hidden = host, host.ip, folder, hidden
        self.environment = {"SHARDJOIN_HOME": str(host.home), "HOME": str(folder)}
        folder.mkdir(parents=True, exist_ok=True)

    def start(self, *command, **environment):
        hide = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self._hidden]
        return subprocess.Popen(
            ["ip", "netns", "exec", self.host.namespace, *hide, *map(str, command)],
            cwd=self.folder,
            env=os.environ | self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, **environment):
        process = self.start(*command, **environment)
        printed = process.communicate(timeout=400)
        return subprocess.CompletedProcess(command, process.returncode, *printed)

    def __call__(self, *arguments, **environment):
        return self.run(COMMAND, *arguments, **environment)

    @contextmanager
    def running(self, *command, **environment):
        with self.start(*command, **environment) as process:
            try:
                yield process
            finally:
                process.kill()

    def open_ports(self):
        lines = ip("netns", "exec", self.host.namespace, "ss", "-Hltn").splitlines()
        ends = [line.split()[3].rpartition(":") for line in lines]
        return [port for host, _, port in ends if "127.0.0.1" not in host]


class PostgreSqlOn(PostgreSql):
    def __init__(self, host):
        super().__init__()
        self._host = host

    def _spawn(self, command):
        as_owner = ["setpriv", f"--reuid={self.account}", f"--regid={self.account}", "--clear-groups"]
        with (self.folder / "log").open("ab") as log:
            command = ["ip", "netns", "exec", self._host.namespace, *as_owner, *command]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    def _serve(self):
        with (self.folder / "data/pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet scram-sha-256\n")
        return [*super()._serve(), "-h", self._host.ip]


@pytest.fixture
def network(here):
    require("ip", "tcpdump", root=True)
    (here / "cluster").mkdir()
    try:
        network = Network(here / "cluster")
    except subprocess.CalledProcessError as error:
        lack(f"this test needs network namespaces: {error.stderr}")
    with closing(network):
        yield network


@pytest.fixture
def machines(network, here):
    """A head, a worker and a laptop. Neither side sees the other's folders."""
    head, worker = (Machine(network.add_host(), here / "cluster/shared", here / "laptop") for _ in range(2))
    laptop = Machine(network.add_host(), here / "laptop/work", here / "cluster")
    laptop.environment["SHARDJOIN_HOME"] = str(here / "laptop/home")
    return head, worker, laptop


def test_a_laptop_controls_a_job_and_the_network_sees_no_secret(network, machines, here):
    head, worker, laptop = machines
    with PostgreSqlOn(store := network.add_host()) as server, closing(Capture(network, here / "pcap")) as capture:
        rows = ", ".join(f"('{ad}', 'owner {number}')" for number, ad in enumerate(ADS))
        Database(server).run("CREATE TABLE t (ad text, owner text)", f"INSERT INTO t VALUES {rows}")
        assert "could be guessed" in refusal("cluster", "start", "--listen", head.ip, run=head, RAY_AUTH_TOKEN="1234")
        [started] = report_of("cluster", "start", "--listen", head.ip, "--cpus", 1, run=head)
        address, token = started["address"], Path(started["token_file"]).read_text().strip()
        succeed("cluster", "start", "--address", address, "--cpus", 1, run=worker, RAY_AUTH_TOKEN=token)
        traffic = Traffic(head.folder).step(20)

        refuses_strangers(laptop, address, token)
        laptop.environment |= {"RAY_AUTH_TOKEN": token}
        takes_paths_on_the_cluster(laptop, head, address)
        controls_a_job(laptop, head, address, traffic, f"url=jdbc:postgresql://{store.ip}:{server.port}/ads")
        owners = {ad: f"OWNER {number}!" for number, ad in enumerate(ADS)}
        expected = [{"id": row["id"], "owner": owners[row["ad"]], "clicked": row["clicked"]} for row in traffic.pairs()]
        assert bag(published(head.folder / "out")) == bag(expected)

        marker = secrets.token_hex(16)
        for node in head, worker:
            answers = succeed(
                sys.executable, "-c", ASK_IN_THE_CLEAR, node.ip, marker, *node.open_ports(), run=laptop.run
            )
            assert "HTTP" not in answers.stdout
        wait_for(lambda: capture.holds(marker))
        capture.finish()

    assert not capture.holds(token) and not capture.holds(PASSWORD)
    openings = [(ips, first) for ips, _, first in capture.openings() if store.ip not in ips]
    assert {(head.ip, worker.ip), (worker.ip, head.ip), (laptop.ip, head.ip)} <= {ips for ips, _ in openings}
    handshake_or_alert = (b"\x16\x03", b"\x15\x03")
    assert [
        first for _, first in openings if first[:2] not in handshake_or_alert and marker.encode() not in first
    ] == []
    stored = stored_text(head.folder, laptop.folder) + b"".join(map(Path.read_bytes, here.rglob("*.log")))
    assert token.encode() not in stored and PASSWORD.encode() not in stored
    assert [host.tries_to_get_out() for host in network.hosts] == [0] * 4


def refuses_strangers(laptop, address, token):
    listing = partial(refusal, "list", "--address", run=laptop)
    assert "wants a token" in listing(address)
    assert "refused this token" in listing(address, RAY_AUTH_TOKEN=token[::-1])
    for wrong in (address.replace(":6379", ":1"), "10.77.0.99:6379"):
        assert "no cluster answers here" in listing(wrong, RAY_AUTH_TOKEN=token)
    other = laptop.folder.parent / "other release"
    shutil.copytree(Path(shardjoin.__file__).parent, other / "shardjoin")
    with (other / "shardjoin/cli/control.py").open("a") as file:
        file.write("# changed\n")
    assert "Install the cluster's release" in listing(address, RAY_AUTH_TOKEN=token, PYTHONPATH=str(other))


def takes_paths_on_the_cluster(laptop, head, address):
    (laptop.folder / "count.sql").write_text(COUNT)
    (laptop.folder / "conf.yaml").write_text("pipeline:\n  name: counted\n")
    (laptop.folder / "own").mkdir()

    def submit(source, target):
        paths = "--var", f"input={source}", "--var", f"output={target}"
        return "submit", "count.sql", "--address", address, "--conf", "conf.yaml", "--shards", 1, *paths

    words = refusal(*submit("own", "n"), run=laptop)
    assert f"count.sql:1: the input of table i is {head.folder}/own, which the cluster's head does not have" in words
    assert f"head has no {laptop.folder}" in refusal(*submit("i", laptop.folder / "n"), run=laptop)
    succeed(*submit("i", "n"), "--report", "report.json", run=laptop, TZ="Asia/Shanghai")
    assert published(head.folder / "n") == [{"n": 1000, "began": "1970-01-01 08:00:00"}]
    report = json.loads((laptop.folder / "report.json").read_text())
    assert (report["state"], report["rows_in"]) == ("finished", 1000)


def controls_a_job(laptop, head, address, traffic, url):
    for name, text in {"job.sql": SCRIPT, **MODULES}.items():
        (laptop.folder / name).write_text(text)
    caught_up = partial(wait_on_disk, lambda view: view["rows_in"] >= traffic.rows, head.folder / ".shardjoin/job")
    submit = "submit", "job.sql", "--var", url, "--shards", 2, "--set", "shardjoin.routers=1", "--address", address
    said = succeed(*submit, run=laptop, DB_PASSWORD=PASSWORD).stderr
    assert f"See: shardjoin status job --address {address}" in said
    laptop.environment["SHARDJOIN_ADDRESS"] = address
    caught_up()
    assert [node["shards"] for node in report_of("cluster", "status", run=laptop)] == [1, 1]
    assert {job["name"]: job["state"] for job in report_of("list", run=laptop)} == {
        "counted": "finished",
        "job": "running",
    }
    with laptop.running(sys.executable, "-c", TUNNEL, head.ip) as tunnel:
        tunnel.stdout.readline()
        assert report_of("status", "job", "--address", "127.0.0.2:7000", run=laptop)[0]["state"] == "running"

    with laptop.running(COMMAND, "logs", "job", "--follow") as following:
        assert following.stdout.readline()
        assert "on 1 shards" in succeed("rescale", "job", "--shards", 1, run=laptop).stderr
        [saved] = report_of("savepoint", "job", "--to", "saved", run=laptop, DB_PASSWORD=PASSWORD)
        assert saved["savepoint"] == str(head.folder / "saved") and (head.folder / "saved/savepoint.json").exists()
        assert report_of("stop", "job", run=laptop)[0]["state"] == "stopped"
        assert "stopped" in following.communicate(timeout=240)[0].lower() and following.returncode == 0

    for name in "job.sql", *MODULES:
        (laptop.folder / name).unlink()
    traffic.step(20)
    assert "DB_PASSWORD is not set" in refusal("resume", "job", run=laptop)
    assert "job gets DB_PASSWORD" in succeed("resume", "job", run=laptop, DB_PASSWORD=PASSWORD).stderr
    caught_up()
    assert report_of("stop", "job", "--drain", run=laptop)[0]["state"] == "finished"

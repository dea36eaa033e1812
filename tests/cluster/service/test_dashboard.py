import http.client
import re
import signal
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from harness import Background, wait_for
from pages.looks import address_of
from prometheus_client.parser import text_string_to_metric_families
from service.ads import ADS, JOINED, TABLES, Traffic, wait_for_view

CTR = f"""{TABLES}
SELECT TUMBLE_START(i.ts, INTERVAL '5' SECOND) AS `<b>window</b>`, i.ad, COUNT(*) AS impressions,
       CAST(COUNT(c.id) AS DOUBLE) / COUNT(*) AS ctr
FROM {JOINED} GROUP BY i.ad, TUMBLE(i.ts, INTERVAL '5' SECOND);"""
NAME = '<i>"ctr"'


def port_of(command, label="Dashboard"):
    return int(wait_for(lambda: re.search(rf"{label}: http://127.0.0.1:(\d+)/", command.log.read_text()))[1])


def get(port, path, method="GET", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


@contextmanager
def watched_job(here, *flags):
    Path("job.sql").write_text(CTR)
    traffic = Traffic(here).step(40)
    with (
        Background("run", "job.sql", "--runtime", "inline", "--shards", 3, "--name", NAME),
        Background("dashboard", "--port", 0, *flags) as dashboard,
    ):
        yield dashboard, traffic, f".shardjoin/{NAME}"


def test_the_server_only_reads_and_only_for_its_own_host(here):
    with watched_job(here, "--metrics", "127.0.0.1:0") as (dashboard, traffic, state):
        view = wait_for_view(lambda view: view["rows_in"] == traffic.rows and view["history"], state)
        port, metrics_port = port_of(dashboard), port_of(dashboard, "Metrics")
        secret = urlsplit(address_of(dashboard)).path
        status, headers, _ = get(port, secret, Host="localhost:9000")
        policy = headers["Content-Security-Policy"]
        assert (status, "default-src 'none'" in policy, "unsafe" in policy) == (200, True, False)
        for host in ("ads.example", "localhost.ads.example", "127.0.0.1.ads.example:80"):
            assert get(port, f"{secret}jobs.json", Host=host)[0] == 403
        assert (get(port, f"{secret}../job.sql")[0], get(port, secret, "POST")[0]) == (404, 501)
        wait_for(lambda: "boots" in get(port, f"{secret}jobs.json")[2])
        for path in ("/", "/jobs.json", "//jobs.json", f"{secret[:-2]}/jobs.json", f"/{'0' * 32}/jobs.json"):
            status, _, text = get(port, path)
            assert (status, text) == (403, "Open the whole address that the dashboard printed.\n")
        status, _, metrics = get(port, "/metrics")
        assert status == 200 and not any(word in metrics for word in (*ADS, secret.strip("/")))
        assert get(metrics_port, "/jobs.json")[0] == 404

        families = text_string_to_metric_families(get(metrics_port, "/metrics", Host="node7:9464")[2])
        samples = [sample for family in families for sample in family.samples]
        assert {sample.labels["name"] for sample in samples} == {NAME}
        values = {name: [each.value for each in samples if each.name == name] for name, *_ in samples}
        assert values["shardjoin_rows_in_total"] == [traffic.rows]
        assert values["shardjoin_job_state"] == [1, 0, 0, 0, 0]
        assert values["shardjoin_join_rows_total"] == [40 * 50]
        assert values["shardjoin_shard_rows_in_total"] == [shard["rows_in"] for shard in view["shards"]]
        dashboard.process.send_signal(signal.SIGTERM)
        assert dashboard.wait() == 0

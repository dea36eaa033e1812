"""One job through everything that can happen to a cluster's machines."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import bag, published, wait_for
from service.ads import PAIRS, Traffic, refusal, report_of, succeed, wait_for_view


@pytest.mark.slow
def test_a_job_counts_each_row_once_while_machines_come_and_go(network, here):
    head, first, second, third, stranger = (network.add_host() for _ in range(5))
    shared = here / "shared"
    shared.mkdir()
    (shared / "job.sql").write_text(PAIRS)
    state = shared / ".shardjoin/job"

    def join(host, **options):
        host.home.mkdir(exist_ok=True)
        shutil.copy(head.home / "token", host.home)
        succeed("cluster", "start", "--address", address, "--cpus", 1, run=host, **options)

    def nodes():
        return {node["ip"]: node for node in report_of("cluster", "status", run=head) if node["state"] == "alive"}

    def goes_on(restarts=0):
        """Waits until new output has been committed, after so many recoveries."""
        view = wait_for_view(lambda now: now["restarts"] >= restarts and now["attempt"], state)
        view = wait_for_view(lambda now: now["attempt"] and now["rows_out"] > view["rows_out"], state)
        return wait_for_view(lambda now: now["snapshots"]["taken"] > view["snapshots"]["taken"] + 1, state)

    [started] = report_of("cluster", "start", "--listen", head.ip, "--cpus", 1, run=head)
    address = started["address"]
    assert "wants a token" in refusal("cluster", "start", "--address", address, run=first)
    with ThreadPoolExecutor() as pool:
        list(pool.map(join, (first, second)))

    with Traffic(shared).step(20) as traffic:
        succeed("submit", "job.sql", "--shards", 2, "--set", "shardjoin.routers=1", run=first, cwd=shared)
        goes_on()
        assert [job["state"] for job in report_of("list", run=head)] == ["running"]
        assert all(node["routers"] + node["shards"] for node in nodes().values())

        with ThreadPoolExecutor() as pool:
            joining = [pool.submit(join, third), pool.submit(join, stranger, hiding=shared)]
            [each.result() for each in joining]
        (shared / "other.sql").write_text(PAIRS.replace("'out'", "'other'"))
        words = refusal("submit", "other.sql", run=head, cwd=shared)
        assert f"The node at {stranger.ip} does not share the input {shared}/i, " in words
        assert f"the output {shared}/other, the state folder {shared}/.shardjoin/other." in words
        assert not (shared / ".shardjoin/other").exists()

        assert "stays off that node" in succeed("rescale", "job", "--shards", 4, run=head).stderr
        placed = nodes()
        assert [placed[host.ip]["shards"] for host in network.hosts] == [1, 1, 1, 1, 0]
        succeed("cluster", "stop", run=stranger)
        assert stranger.pids() == []
        view = goes_on()

        first.kill()  # the job was submitted from this one
        view = goes_on(view["restarts"] + 1)

        second.cut_off()  # it still has the shared folders, and so could do harm
        goes_on(view["restarts"] + 1)
        assert second.ip not in nodes()
        second.let_back()
        wait_for(lambda: second.ip in nodes(), 240)
        goes_on()

        head.kill()
        [view] = report_of("status", "job", "--state-dir", state, run=second)
        assert (view["state"], "shardjoin resume job" in view["sentence"]) == ("failed", True)
        shutil.rmtree(first.home)
        (shared / "job.sql").unlink()
        succeed("cluster", "start", "--cpus", 1, run=first)
        succeed("resume", "job", "--state-dir", state, "--shards", 1, run=first, cwd="/")
        goes_on()

    wait_for_view(lambda now: now["rows_in"] == traffic.rows, state)
    [view] = report_of("stop", "job", "--drain", run=first)
    assert view["state"] == "finished"
    assert bag(published(shared / "out")) == bag(traffic.pairs())
    assert [host.tries_to_get_out() for host in network.hosts] == [0] * 5

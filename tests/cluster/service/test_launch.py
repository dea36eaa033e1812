"""cluster up and down, over a real sshd on hosts that have no route out."""

import platform
import re
import secrets
import shutil
import sys

import pytest
import yaml
from harness import bag, published, wait_for
from service.ads import PAIRS, Traffic, report_of, require, stored_text, succeed, view_of, wait_for_view
from service.ssh_hosts import FROM_A_WHEEL, HOME, PYTHON, ROOT, SHARED, Site, make_key

pytestmark = pytest.mark.slow

CLUSTER = ".local/share/shardjoin/shardjoin"
JOB = f"""CREATE TABLE unread (id BIGINT)
WITH ('connector' = 'kafka', 'topic' = 't', 'format' = 'json', 'properties.bootstrap.servers' = '127.0.0.1:9092',
      'properties.sasl.password' = '${{env:PASSWORD}}');
{PAIRS.replace("300 ms", "1 s").replace("100 ms", "1 s")}"""
# Each process that runs this line of the second build leaves a file that is named after its program.
NEW_CODE = {
    "cluster/workers/shard.py": "\nimport os, sys\n"
    "open(os.path.expanduser('~/new-code-in-' + os.path.basename(sys.argv[0])), 'w').close()\n"
}


@pytest.fixture
def site(network, here):
    require("sshd", "ssh", "rsync", "unshare", "nsenter")
    return Site(network, here)


def write_config(site, head, *workers, install=None, **more):
    """deploy/machines.yaml, with the site's own values."""
    config = yaml.safe_load((ROOT / "deploy/machines.yaml").read_text())
    config |= {"head": {"host": head, "cpus": 1}, "workers": [{"host": host, "cpus": 1} for host in workers]} | more
    config["install"] |= {"python": PYTHON, "offline": True, "reuse_packages": True} | (install or {})
    (site.laptop.home / "machines.yaml").write_text(yaml.safe_dump(config))


def failure(done):
    assert done.returncode and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_a_cluster_is_launched_grown_upgraded_and_ended_and_its_job_counts_each_row_once(site):
    head, first, second = machines = [site.add_machine() for _ in range(3)]
    state, password = site.shared / ".shardjoin/job", secrets.token_hex(8)
    shell = {"PYTHONPATH": site.build_wheel(), "PASSWORD": password}
    said = []

    def laptop(*arguments, **options):
        said.append(done := site.laptop(*arguments, env=shell, **options))
        return done

    def up(*hosts, secret="PASSWORD"):
        write_config(site, *(host.ip for host in hosts), env={secret: "${env:PASSWORD}"})
        return laptop("cluster", "up", "machines.yaml", "--yes")

    def launch(*hosts):
        return succeed(*hosts, run=up).stderr

    def shards():
        nodes = report_of("cluster", "status", run=laptop)
        return {node["ip"]: node["shards"] for node in nodes if node["state"] == "alive"}

    def goes_on(restarts=0):
        """Waits until new output has been committed, after so many recoveries."""
        view = wait_for_view(lambda now: now["restarts"] >= restarts and now["attempt"], state)
        view = wait_for_view(lambda now: now["attempt"] and now["rows_out"] > view["rows_out"], state)
        return wait_for_view(lambda now: now["snapshots"]["taken"] > view["snapshots"]["taken"] + 1, state)

    # The same user has a cluster of another kind on one of the machines.
    succeed("cluster", "start", "--cpus", 1, run=first)
    others, other_token = first.processes(), (first.home / ".local/state/shardjoin/token").read_text()
    for machine in machines:
        machine.run("mount", "--bind", "/dev/null", shutil.which("rsync"), check=True)  # none is needed

    words = failure(up(head))
    assert re.search(rf"{head.ip}: .*{FROM_A_WHEEL}.*under install.wheels", words, re.DOTALL), words
    site.add_missing_wheel()
    words = launch(head, first)
    shell["SHARDJOIN_ADDRESS"] = re.search(r"export SHARDJOIN_ADDRESS=(\S+)", words)[1]
    token = (site.laptop.home / ".local/state/shardjoin/token").read_text().strip()

    with Traffic(site.shared).step(20) as traffic:
        (site.laptop.home / "job.sql").write_text(JOB)
        succeed("submit", "job.sql", "--shards", 2, "--set", "shardjoin.routers=1", run=laptop)
        before = goes_on()
        assert shards() == {head.ip: 1, first.ip: 1}

        assert re.findall(r"(\S+): the \w+ has started", launch(head, first, second)) == [second.ip]
        assert view_of(state)["claim"] == before["claim"]
        succeed("rescale", "job", "--shards", 3, run=laptop)
        assert shards() == {head.ip: 1, first.ip: 1, second.ip: 1}
        view = goes_on()

        second.power_off()
        goes_on(view["restarts"] + 1)
        assert sorted(shards()) == [head.ip, first.ip]

        shell["PYTHONPATH"] = site.build_wheel(NEW_CODE)
        assert f"{second.ip}: cannot reach it" in failure(up(head, first, second))
        second.boot()
        before = view_of(state)
        assert "No node has been stopped" in failure(laptop("cluster", "up", "machines.yaml", input="n\n"))
        words = failure(up(head, first, second, secret="ANOTHER"))
        assert re.search(rf"{head.ip}: the job job could not go on .*PASSWORD.*under env", words, re.DOTALL), words
        assert goes_on()["claim"] == before["claim"]
        assert not [*head.home.glob("new-code-in-default_worker.py")]
        # Rows that were read before are gone, so the output can be whole only if the snapshot is used.
        moved = [path for name in "ic" for path in sorted((site.shared / name).iterdir())[:20]]
        for path in moved:
            path.rename(site.shared / f"{path.parent.name}-{path.name}")
        assert "job goes on from its snapshot" in launch(head, first, second)
        assert goes_on()["claim"] != before["claim"]
        assert shards() == {head.ip: 1, first.ip: 1, second.ip: 1}
        for machine in machines:
            assert (machine.home / "new-code-in-default_worker.py").exists()
            [build] = (machine.home / CLUSTER / "builds").iterdir()
            lines = "\n".join(machine.processes().values())
            assert set(re.findall(r"/builds/(\w+)", lines)) == {build.name}
            assert token not in lines and password not in lines

        assert f"{second.ip}: Stopped the worker" in launch(head, first)
        assert second.processes() == {}

    wait_for_view(lambda now: now["rows_in"] == traffic.rows, state)
    [view] = report_of("stop", "job", "--drain", run=laptop)
    for path in moved:
        (site.shared / f"{path.parent.name}-{path.name}").rename(path)
    assert (view["state"], bag(published(site.shared / "out"))) == ("finished", bag(traffic.pairs()))

    # A colleague with another token is refused, and one with none is given the cluster's.
    colleague = shell | {"SHARDJOIN_HOME": f"{HOME}/colleague"}
    again = "cluster", "up", "machines.yaml"
    assert "another token" in failure(site.laptop(*again, env=colleague | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}))
    assert "already runs this build" in succeed(*again, run=site.laptop, env=colleague).stderr
    assert (site.laptop.home / "colleague/token").read_text().strip() == token

    succeed("cluster", "down", "machines.yaml", "--yes", run=laptop)
    assert (head.processes(), second.processes()) == ({}, {})
    assert first.processes().keys() == others.keys()
    assert (first.home / ".local/state/shardjoin/token").read_text() == other_token
    assert len(report_of("cluster", "status", run=first)) == 1

    printed = "".join(done.stdout + done.stderr for done in said)
    assert token not in printed and password not in printed
    for machine in machines:
        files = [path for path in machine.home.rglob("*") if path.is_file() and not path.is_symlink()]
        [kept] = [path for path in files if re.search(f"{token}|{password}".encode(), path.read_bytes())]
        assert (kept, kept.stat().st_mode & 0o777) == (machine.home / CLUSTER / "home/token", 0o600)
        assert password not in kept.read_text()
    assert token.encode() not in stored_text(site.shared)
    assert [each.host.tries_to_get_out() for each in (site.laptop, *machines)] == [0] * 4


def test_a_machine_that_cannot_take_part_is_named_with_a_fix_and_nothing_is_started(site):
    good, locked, silent, bare, full = machines = [site.add_machine() for _ in range(5)]
    site.build_wheel()

    def up(*hosts, **more):
        write_config(site, *(getattr(host, "ip", host) for host in hosts), **more)
        return failure(site.laptop("cluster", "up", "machines.yaml", "--yes"))

    (locked.home / ".ssh/authorized_keys").write_text(make_key(locked.home / "another"))
    silent.host.cut_off()
    bare.run("umount", "-l", "/mnt/python", check=True)
    full.run("sh", "-c", f"umount -l {SHARED} && rmdir {SHARED}", check=True)
    words = up(good, locked, silent, bare, full, "nowhere.invalid")
    assert f"{locked.ip}: it refuses the login as shardjoin.\nCheck ssh.user and ssh.key" in words
    assert f"{silent.ip}: cannot reach it: " in words
    assert "nowhere.invalid: cannot reach it: " in words
    assert f"{bare.ip}: there is no {PYTHON} that this user can run.\nInstall Python 3.11 to" in words
    assert f"{full.ip}: {SHARED} is not a folder that this user can write to." in words
    assert good.ip not in words and not (good.home / CLUSTER).exists()

    # Each fix is followed, and leads to the next fault.
    (locked.home / "another").rename(site.laptop.home / "another")
    assert f"{locked.ip}: pip: " in up(locked, ssh={"user": "shardjoin", "key": "~/another"})

    def python_is(change):
        boot = f"import sys; {change}; exec(sys.argv[-1], {{}})"
        (bare.home / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -c "{boot}" "$@"\n')
        (bare.home / "python").chmod(0o755)
        return {"python": "~/python"}

    old = python_is("sys.version_info, sys.version = (3, 9, 2), '3.9.2 (default)'")
    assert f"{bare.ip}: ~/python is Python 3.9.2.\nInstall Python 3.11 to" in up(bare, install=old)
    assert "python3-venv" in up(bare, install=python_is("sys.modules['ensurepip'] = None"))
    (good.home / "python").symlink_to(sys.executable)
    other = python_is("import platform; platform.python_version = lambda: '3.11.99'")
    words = up(good, bare, install=other)
    assert f"{bare.ip}: it has Python 3.11.99, and the head has {platform.python_version()}." in words

    full.run("sh", "-c", f"mkdir {SHARED} .local && mount -t tmpfs -o size=8m none .local", check=True)
    words = up(full)
    assert f"{full.ip}: the disk of {HOME}/{CLUSTER} has " in words and "under install.folder" in words

    good.power_off()
    good.new_host_key()
    good.boot()
    words = up(good)
    assert f"{good.ip}: its host key has changed" in words
    site.laptop.run(*re.search(r"ssh-keygen .*", words)[0].split(), check=True)
    assert f"is at {good.ip} too" in up(good, f"shardjoin@{good.ip}")

    write_config(site, good.ip, locked.ip)
    words = failure(site.laptop("cluster", "down", "machines.yaml", "--yes"))
    assert f"{good.ip}: No node was started" in words and f"{locked.ip}: it refuses the login" in words
    assert [machine.processes() for machine in machines] == [{}] * 5


def test_the_commands_of_the_aws_config_launch_upgrade_and_end_a_cluster_through_rays_launcher(site):
    """The machines are listed and not rented, and have no apt."""
    head, worker = machines = [site.add_machine() for _ in range(2)]
    config = yaml.safe_load((ROOT / "deploy/aws.yaml").read_text())
    config = {key: value for key, value in config.items() if key.endswith(("commands", "mounts", "name"))}
    config["setup_commands"] = [command for command in config["setup_commands"] if "apt-get" not in command]
    config["provider"] = {"type": "local", "head_ip": head.ip, "worker_ips": [worker.ip]}
    config["auth"] = {"ssh_user": "shardjoin", "ssh_private_key": "~/.ssh/id_ed25519"}
    (site.laptop.home / "aws.yaml").write_text(yaml.safe_dump(config))
    for machine in machines:
        machine.make_environment("shardjoin-env")
        (machine.home / ".bashrc").write_text("export PIP_NO_INDEX=1 PIP_DISABLE_PIP_VERSION_CHECK=1\n")
    shell = {"SHARDJOIN_ADDRESS": f"{head.ip}:6379"}

    def laptop(*arguments):
        return site.laptop(*arguments, env=shell)

    def launch(additions=None):
        shell["PYTHONPATH"] = site.build_wheel(additions)
        done = succeed("cluster", "up", "aws.yaml", "--yes", run=laptop)
        wait_for(lambda: [node["state"] for node in report_of("cluster", "status", run=laptop)] == ["alive"] * 2, 600)
        return done.stdout + done.stderr

    printed = launch() + launch(NEW_CODE)
    traffic = Traffic(site.shared).step(20)
    script = re.sub(r"'path' = '", f"'path' = '{SHARED}/", PAIRS).replace(", 'source.monitor-interval' = '100 ms'", "")
    (site.laptop.home / "job.sql").write_text(script)
    succeed("submit", "job.sql", "--shards", 2, "--state-dir", f"{SHARED}/state", "--report", "report.json", run=laptop)
    assert bag(published(site.shared / "out")) == bag(traffic.pairs())
    token = (site.laptop.home / ".ray/auth_token").read_text().strip()
    for machine in machines:
        assert (machine.home / "new-code-in-default_worker.py").exists()
        assert token not in "".join(machine.processes().values()) + printed
        assert (machine.home / ".ray/auth_token").stat().st_mode & 0o777 == 0o600
    assert token not in (head.home / "ray_bootstrap_config.yaml").read_text()

    succeed("cluster", "down", "aws.yaml", "--yes", run=laptop)
    wait_for(lambda: not any(machine.processes() for machine in machines))  # ssh keeps its connections for a moment
    assert [each.host.tries_to_get_out() for each in (site.laptop, *machines)] == [0] * 3

"""The files in deploy/. Nothing is launched, and no other machine is contacted."""

import os
import re
from pathlib import Path

import pytest
import yaml
from harness import shardjoin
from service.ads import refusal

from shardjoin.cluster.launch.launcher import check_config
from shardjoin.cluster.monitor.metrics import METRICS

DEPLOY = Path(__file__).parents[3] / "deploy"
MACHINES = (DEPLOY / "machines.yaml").read_text()


@pytest.mark.parametrize("name", ["machines.yaml", "aws.yaml"])
def test_a_launcher_config_passes_rays_schema_and_inherits_no_command(name):
    from ray.autoscaler._private.util import prepare_config

    config = check_config(DEPLOY / name)
    filled = prepare_config(config)
    commands = {command for key, value in filled.items() if key.endswith("commands") for command in value}
    assert commands == {command for key, value in config.items() if key.endswith("commands") for command in value}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (MACHINES.replace("- shardjoin cluster stop", "- ray stop"), "ends every Ray process"),
        (MACHINES.partition("worker_start_ray_commands")[0], "Ray would use its own"),
        (MACHINES + "clutser_name: x\n", "clutser_name"),
        ("a: [", "not valid YAML"),
    ],
    ids=["ray stop", "default commands", "unknown key", "broken"],
)
def test_a_bad_config_is_refused_before_anything_is_launched(config, words):
    Path("config.yaml").write_text(config)
    assert words in refusal("cluster", "up", "config.yaml", "--yes", env=os.environ | {"PATH": ""})


def test_down_stops_each_listed_machine_without_ray_stop(here):
    """The only ssh on the PATH is a stand-in that writes its arguments down."""
    ssh = here / "bin/ssh"
    ssh.parent.mkdir()
    ssh.write_text(f'#!/bin/sh\necho "$@" >> {here}/calls\n')
    ssh.chmod(0o755)
    Path("dist").mkdir()
    Path("config.yaml").write_text(MACHINES.replace("192.0.2.", "127.0.0."))
    state = '{"127.0.0.10": {"state": "running", "tags": {"ray-node-type": "head", "ray-node-status": "up-to-date"}}}'
    Path("ray").mkdir()
    Path("ray/cluster-shardjoin.state").write_text(state)
    environment = os.environ | {"PATH": str(ssh.parent), "TMPDIR": str(here), "RAY_TMPDIR": str(here)}
    done = shardjoin("cluster", "down", "config.yaml", "--yes", env=environment)
    assert done.returncode == 0, done.stderr
    calls = Path("calls").read_text()
    assert "ray stop" not in calls
    assert sorted(re.findall(r"shardjoin@([\d.]+) .*shardjoin cluster stop", calls)) == [f"127.0.0.1{n}" for n in "012"]


def test_every_pod_of_the_kuberay_manifest_has_the_token_and_the_shared_folder():
    import ray

    spec = yaml.safe_load((DEPLOY / "kuberay.yaml").read_text())["spec"]
    assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        [container] = group["template"]["spec"]["containers"]
        variables = {entry["name"]: entry for entry in container["env"]}
        assert variables["RAY_AUTH_MODE"]["value"] == "token"
        assert "secretKeyRef" in variables["RAY_AUTH_TOKEN"]["valueFrom"]
        assert {"name": "shared", "mountPath": "/shared"} in container["volumeMounts"]


def test_the_alert_rules_use_real_metrics_and_the_docs_list_them_all():
    names = {metric.name for metric in METRICS}
    used = set(re.findall(r"shardjoin_(\w+)", (DEPLOY / "alerts.yaml").read_text()))
    assert used and used <= names
    assert names <= set(re.findall(r"`(\w+)`", (DEPLOY.parent / "docs/operations/monitoring.md").read_text()))

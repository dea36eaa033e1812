"""The files in deploy/. Nothing is launched here, and no other machine is contacted."""

import os
import re
import secrets
import subprocess
import sys
import tomllib
import zipfile
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml
from harness import COMMAND

from shardjoin.cli.clusters.launch import up
from shardjoin.cluster.launch.launcher import check_config
from shardjoin.cluster.launch.machines.config import cluster_of
from shardjoin.cluster.monitor.metrics import METRICS
from shardjoin.cluster.ray.connection import tls_environment
from shardjoin.plan.core.errors import UserError

DEPLOY = Path(__file__).parents[3] / "deploy"
MACHINES, AWS = ((DEPLOY / name).read_text() for name in ("machines.yaml", "aws.yaml"))


def test_the_aws_config_passes_rays_schema_and_inherits_no_command():
    from ray.autoscaler._private.util import prepare_config

    config = check_config(DEPLOY / "aws.yaml")
    filled = prepare_config(config)
    commands = {command for key, value in filled.items() if key.endswith("commands") for command in value}
    assert commands == {command for key, value in config.items() if key.endswith("commands") for command in value}


def test_each_key_that_the_list_of_machines_comments_out_is_known():
    cluster = cluster_of(yaml.safe_load(re.sub(r"(?m)^  # ", "  ", MACHINES)), DEPLOY)
    assert [(machine.ip, machine.cpus) for machine in cluster.machines[2:]] == [(None, None), ("192.0.2.13", 8)]
    assert (cluster.install.offline, cluster.variables_used) == (True, ["KAFKA_PASSWORD"])


BAD_CONFIGS = {
    "ray stop": (AWS.replace("- shardjoin cluster stop", "- ray stop"), "ends every Ray process"),
    "default commands": (AWS.partition("worker_start_ray_commands")[0], "Ray would use its own"),
    "unknown to Ray": (AWS + "clutser_name: x\n", "clutser_name"),
    "placeholder": (AWS, "ami-REPLACE is a placeholder"),
    "no rsync": (AWS.replace("REPLACE", "1"), "needs ssh and rsync on this machine"),
    "broken": ("a: 1\nb: [", "config.yaml:2: this is not valid YAML"),
    "empty": ("", "describes no cluster"),
    "no head": ("workers: [a]", "missing required field `head`"),
    "unknown key": (MACHINES.replace("python:", "pyton:"), "unknown field `pyton` - at `install`"),
    "flag for a host": ("head: -oProxyCommand=x", "Expected a plain name or path - at `head`"),
    "flag for a package": ("{head: a, install: {packages: [--index-url=x]}}", "at `install.packages[0]`"),
    "name that leaves its folder": ("{head: a, name: ../x}", "at `name`"),
    "listed twice": ("{head: a, workers: [b, {host: a}]}", "a is listed twice"),
    "token": ("{head: a, env: {RAY_AUTH_TOKEN: x}}", "sets RAY_AUTH_TOKEN by itself"),
    "unset variable": ("{head: a, env: {A: '${env:NOT_SET}'}}", "refers to NOT_SET"),
    "no wheel": ("{head: a, install: {wheels: none}}", "pip wheel --no-deps --wheel-dir none ."),
    "torn wheel": ("{head: a, install: {wheels: torn}}", "shardjoin-1-py3-none-any.whl: cannot read this wheel"),
    "no ssh": (MACHINES, "this machine has no ssh"),
}


@pytest.mark.parametrize(("config", "words"), BAD_CONFIGS.values(), ids=BAD_CONFIGS)
def test_a_bad_config_is_refused_before_anything_is_launched(config, words, monkeypatch):
    """With no ssh on the PATH and no client for AWS, nothing could be."""
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "boto3", None)
    Path("config.yaml").write_text(config)
    for folder in ("dist", "torn"):
        Path(folder).mkdir()
    zipfile.ZipFile("dist/shardjoin-1-py3-none-any.whl", "w").close()
    Path("torn/shardjoin-1-py3-none-any.whl").write_text("PK")
    with pytest.raises(UserError, match=re.escape(words)):
        up(Path("config.yaml"), yes=True)


@pytest.mark.slow
def test_the_heads_role_allows_each_call_by_which_ray_starts_and_ends_a_worker_on_a_mock_of_aws(monkeypatch):
    import boto3
    import botocore.handlers
    from moto import mock_aws
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config

    calls = []

    def record(model, **_):
        calls.append(f"{model.service_model.service_name}:{model.name}")

    handlers = [*botocore.handlers.BUILTIN_HANDLERS, ("provide-client-params", record)]
    monkeypatch.setattr(botocore.handlers, "BUILTIN_HANDLERS", handlers)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    with mock_aws():
        boto3.client("cloudformation").create_stack(
            StackName="shardjoin",
            TemplateBody=(DEPLOY / "aws-roles.yaml").read_text(),
            Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "ads"}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        image = boto3.client("ec2").describe_images()["Images"][0]["ImageId"]
        config = AWSNodeProvider.bootstrap_config(prepare_config(yaml.safe_load(AWS.replace("ami-REPLACE", image))))
        head, worker = (config["available_node_types"][name]["node_config"] for name in ("head", "worker"))
        iam = boto3.resource("iam")
        profiles = [iam.InstanceProfile(node["IamInstanceProfile"]["Name"]) for node in (head, worker)]
        [head_role], [worker_role] = (profile.roles for profile in profiles)
        [policy] = head_role.policies.all()
        allowed = yaml.safe_load(str(policy.policy_document))["Statement"]  # the mock keeps it as Python's text
        assert [each["Resource"] for each in allowed if "iam:PassRole" in each["Action"]] == [worker_role.arn]

        calls.clear()
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        [node] = provider.create_node(worker, {"ray-node-type": "worker"}, 1)
        assert provider.non_terminated_nodes({}) == [node]
        provider.set_node_tags(node, {"ray-node-status": "up-to-date"})
        tags = provider.node_tags(node)
        provider.terminate_nodes([node])
        assert provider.non_terminated_nodes({}) == []

    facts = {f"aws:ResourceTag/{key}": value for key, value in tags.items()}
    holds = [each for each in allowed if each.get("Condition", {}).get("StringEquals", {}).items() <= facts.items()]
    actions = set(calls)
    assert actions >= {"ec2:RunInstances", "ec2:CreateTags", "ec2:TerminateInstances"}
    assert all(any(fnmatch(action, pattern) for each in holds for pattern in each["Action"]) for action in actions)


def test_every_pod_of_the_kuberay_manifest_has_the_token_tls_and_the_shared_folder(here):
    import ray
    from ray.scripts.scripts import start

    cluster, fence = yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text())
    spec = cluster["spec"]
    assert fence["spec"]["podSelector"]["matchLabels"] == {"ray.io/cluster": cluster["metadata"]["name"]}
    assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    flags = {flag for parameter in start.params for flag in parameter.opts}
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        assert {f"--{name}" for name in group["rayStartParams"]} <= flags
        [container], [first] = (group["template"]["spec"][key] for key in ("containers", "initContainers"))
        variables = {entry["name"]: entry.get("value") or entry["valueFrom"] for entry in container["env"]}
        assert variables["RAY_AUTH_MODE"] == "token" and "secretKeyRef" in variables["RAY_AUTH_TOKEN"]
        assert variables.items() >= tls_environment(Path("/tls")).items()
        assert (first["env"], first["volumeMounts"]) == (container["env"], container["volumeMounts"])
        assert {"name": "shared", "mountPath": "/shared"} in container["volumeMounts"]

    given = {"POD_IP": "192.0.2.1", "FQ_RAY_IP": "head.example", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    command = [word.replace("/tls", str(here)) for word in first["command"]]
    subprocess.run(command, check=True, env=os.environ | given | {"PATH": f"{Path(COMMAND).parent}:{os.defpath}"})
    assert all(Path(value).exists() for name, value in tls_environment(here).items() if name != "RAY_USE_TLS")


def test_the_dockerfile_copies_all_that_the_package_is_built_from():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    copied = {source for line in re.findall(r"(?m)^COPY (.*)", dockerfile) for source in line.split()[:-1]}
    folders = project["tool"]["setuptools"]["package-dir"].values()
    assert copied == {"pyproject.toml", "setup.py", project["project"]["readme"], *folders}
    assert {*re.search(r"'\.\[(.*)\]'", dockerfile)[1].split(",")} <= project["project"]["optional-dependencies"].keys()


def test_the_alert_rules_use_real_metrics_and_the_docs_list_them_all():
    names = {metric.name for metric in METRICS}
    used = set(re.findall(r"shardjoin_(\w+)", (DEPLOY / "alerts.yaml").read_text()))
    assert used and used <= names
    assert names <= set(re.findall(r"`(\w+)`", (DEPLOY.parent / "docs/operations/monitoring.md").read_text()))

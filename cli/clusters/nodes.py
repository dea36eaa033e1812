"""What cluster start, stop and status do."""

import time
from pathlib import Path

from ...cluster.launch import standing
from ...cluster.launch.machines.running_jobs import supervised_jobs
from ...cluster.monitor.known_jobs import KnownJob
from ...cluster.monitor.wording import job_command
from ...cluster.protocol.home import token_path
from ...cluster.ray.connection import is_loopback, nodes_of, remote_head
from ...connectors.base import Json
from ...plan.core.errors import UserError
from ...plan.core.s3 import S3Settings
from ..flags import FormatName
from ..listing import print_records
from ..terminal import say

_JOBS_STOP_S = 60


def start_node(
    address: str | None,
    listen: str | None,
    port: int | None,
    cpus: int | None,
    autoscaling_config: Path | None,
    output_format: FormatName,
) -> None:
    head = next((node.spec for node in standing.running_nodes() if node.spec.is_head), None)
    if address and (port or autoscaling_config):
        raise UserError("--address", "--port and --autoscaling-config are for a head.", "Drop them to add a worker.")
    if address:
        spec = standing.start_worker(address, listen, cpus)
        say(f"This machine has joined the cluster at {address}, as {spec.ip}.")
    elif head and (listen or port or cpus or autoscaling_config):
        raise UserError(
            head.address, "a head is already running here.", "To change it, first run: shardjoin cluster stop"
        )
    elif head:
        spec = head
        say(f"A cluster is already running at {spec.address}.")
    else:
        spec = standing.start_head(listen, port, cpus, autoscaling_config)
        say(f"The cluster is running at {spec.address}. Its token is in {token_path()}.")
        if is_loopback(spec.ip):
            say("Only this machine can reach it. For a cluster that others can join, start it with --listen IP.")
        else:
            say(f"To add a machine, copy that file there and run: shardjoin cluster start --address {spec.address}")
            say(f"With that file, any machine can also run: shardjoin submit JOB.sql --address {spec.address}")
    if output_format != FormatName.table:
        print_records([{"address": spec.address, "ip": spec.ip, "token_file": str(token_path())}], output_format)


def stop_nodes(s3: S3Settings) -> None:
    nodes = standing.started_nodes()
    _stop_jobs(supervised_jobs(nodes, say, s3))
    standing.stop_nodes(nodes)
    for node in nodes:
        say(f"Stopped the {'head' if node.spec.is_head else 'worker'} of the cluster at {node.spec.address}.")
    if not nodes:
        say("No node was started on this machine.")


def show_nodes(address: str | None, output_format: FormatName) -> None:
    address = standing.cluster_address(address)
    if head := remote_head(address):
        head.call(_print_nodes, head.address, output_format, is_passive=True)
    else:
        _print_nodes(address, output_format)


def _print_nodes(address: str, output_format: FormatName) -> None:
    nodes = nodes_of(address)
    alive = {node.ip for node in nodes if node.is_alive}
    say(f"The cluster at {address} has {sum(node.cpus for node in nodes if node.is_alive)} CPUs.")
    records = [
        {
            "node": node.id[:8],
            "ip": node.ip,
            "role": "head" if node.is_head else "worker",
            "state": "alive" if node.is_alive else "lost",
            "cpus": node.cpus,
            "jobs": node.actors.get("supervisor", 0),
            "coordinators": node.actors.get("publisher", 0),  # each is in its job's own process, beside that actor
            **{f"{role}s": node.actors.get(role, 0) for role in ("router", "shard", "aggregator")},
        }
        for node in nodes
        if node.is_alive or node.ip not in alive
    ]
    print_records(records, output_format)


def _stop_jobs(jobs: list[tuple[KnownJob, Json]]) -> None:
    """They get a moment for a last snapshot."""
    for job, view in jobs:
        job.ask(view, "stop")
    deadline_s = time.monotonic() + _JOBS_STOP_S
    for job, view in jobs:
        state = job.wait(view, lambda _: time.monotonic() > deadline_s)["state"]
        say(f"{view['name']} is {state}. To go on from its last snapshot: {job_command('resume', view['name'])}")

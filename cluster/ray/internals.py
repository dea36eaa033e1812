"""All that is used of Ray beyond its public API. tests/cluster/ray/test_internals.py checks each assumption.

Ray reads its settings when it is imported, so each function imports it only when it is called.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

# Settings that Ray's processes take from the environment, though its manual does not list them all.
QUIET_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the current folder
    "RAY_USE_TLS": "0",  # a node on a network turns it on again
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # calls behind a failed one fail too; the first is reported
    "RAY_worker_niceness": "0",  # Ray would let any other busy process go before the job
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback; despite its name, it works on Linux too
}
# For standing nodes. Ray's own would take a minute to give up a node that is cut off.
STANDING_SETTINGS = {
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "5000",
    "RAY_health_check_failure_threshold": "4",
    "RAY_gcs_rpc_server_reconnect_timeout_s": "30",
    "RAY_raylet_liveness_self_check_interval_ms": "5000",
    "RAY_ROTATION_MAX_BYTES": str(16 << 20),
    "RAY_ROTATION_BACKUP_COUNT": "1",
}
HEAD_RESOURCE = "node:__internal_head__"
HEAD_PROCESS = "gcs_server"
SESSION_FOLDERS = "session_2*"  # in a node's temporary folder, one for each start
LIST_NODES = "/ray.rpc.NodeInfoGcsService/GetAllNodeInfo"
LIST_ACTORS = "/ray.rpc.ActorInfoGcsService/GetAllActorInfo"
WORKER_MODULE = "ray._private.workers.default_worker"
RUNTIME_ENV_SETTINGS = ("RAY_JOB_CONFIG_JSON_ENV_VAR", "RAY_RUNTIME_ENV_HOOK")  # by which `ray.init` would get one

# The raylet needs a process for each agent, and waits for the agent's ports unless it is told them. This one costs no
# start of Python, ignores the flags that it is given, and ends with the raylet, whose pipe is its input.
_IDLE_AGENT = "/bin/sh -c 'read line'"
_NO_AGENTS = {
    "--dashboard_agent_command": _IDLE_AGENT,
    "--metrics-agent-port": "-1",
    "--metrics_export_port": "-1",
    "--dashboard_agent_listen_port": "-1",
    "--runtime_env_agent_command": _IDLE_AGENT,
    "--runtime_env_agent_port": "-1",
}


def init_local(temp_dir: str, before_worker: Sequence[str] = (), **options: Any) -> None:
    """`ray.init` for a Ray of this process's own, less the dashboard, agents, autoscaler and log monitor.

    The words `before_worker` stand between Python and the script in the command of each worker.
    """
    import ray
    from ray._private import services
    from ray._private.node import Node

    with ExitStack() as stack:
        stack.enter_context(_without_http())
        stack.enter_context(_without_error_printer())
        if before_worker:
            stack.enter_context(_replaced(services, "_site_flags", lambda: list(before_worker)))
        for monitor in ("start_monitor", "start_log_monitor"):
            stack.enter_context(_replaced(Node, monitor, _nothing))
        ray.init("local", include_dashboard=False, _temp_dir=temp_dir, **options)


def init_on_node(address: str, ip: str, **options: Any) -> None:
    """`ray.init` for a standing cluster, by way of this machine's node at `ip`."""
    import ray

    with _without_error_printer():
        ray.init(address, _node_ip_address=ip, **options)


def started_pids() -> list[int]:
    """The processes that `init_local` has started, if it has got that far."""
    from ray._private import worker

    node: Any = worker._global_node
    return [info.process.pid for infos in node.all_processes.values() for info in infos] if node else []


def start_node(*, joins: str | None, ip: str, **options: Any) -> tuple[str, Callable[[], set[str]]]:
    """Starts a head, on a free port, unless it `joins` one.

    Gives the head's address, and a function that tells which of the node's vital processes have ended.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        node_ip_address=ip,
        gcs_address=joins,
        gcs_server_port=None if joins else 0,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=not options.get("autoscaling_config"),
        **options,
    )
    with _without_http():
        node: Any = Node(parameters, head=not joins)
    # Jobs can do without the monitor, which is the autoscaler.
    return node.gcs_address, lambda: {name for name, _ in node.dead_processes()} - {"monitor"}


def decode_nodes(reply: bytes) -> list[Any]:
    """The answer to LIST_NODES."""
    return list(_messages().GetAllNodeInfoReply.FromString(reply).node_info_list)


def decode_actors(reply: bytes) -> list[Any]:
    """The answer to LIST_ACTORS."""
    return list(_messages().GetAllActorInfoReply.FromString(reply).actor_table_data)


def validate_launcher_config(config: Any) -> None:
    from ray.autoscaler._private.util import prepare_config, validate_config

    validate_config(prepare_config(config))


def launch_cluster(path: str, yes: bool) -> None:
    # The newer autoscaler starts no worker from a list of machines, and does not upgrade one that has joined.
    os.environ["RAY_UP_enable_autoscaler_v2"] = "0"  # noqa: SIM112
    _launcher().create_or_update_cluster(path, None, None, no_restart=False, restart_only=False, yes=yes)


def find_launched_head(config: Any) -> tuple[dict[str, str], str, str]:
    """The config's `auth` with the key that Ray has chosen, and the head's addresses for ssh and for other nodes."""
    launcher = _launcher()
    config = launcher._bootstrap_config(config)
    provider = launcher._get_node_provider(config["provider"], config["cluster_name"])
    head = launcher._get_running_head_node(config, "", None)
    return config["auth"], provider.external_ip(head) or provider.internal_ip(head), provider.internal_ip(head)


def tear_down_cluster(path: str, yes: bool, stop: str, then: Callable[[], None]) -> None:
    """Runs the command `stop` on the head in place of `ray stop`, and calls `then` before the machines are let go."""
    launcher = _launcher()
    on_head = launcher.exec_cluster

    def stop_head(*arguments: object, **options: object) -> None:
        try:
            on_head(*arguments, **options | {"cmd": stop})
        finally:
            then()

    with _replaced(launcher, "exec_cluster", stop_head):
        launcher.teardown_cluster(path, yes, False, None, keep_min_workers=False)


def run_on_listed_workers(config: Any, command: str) -> Iterator[tuple[str, Exception]]:
    """Runs a command on each of the config's `worker_ips`, and gives those where it has failed."""
    launcher = _launcher()
    config = launcher._bootstrap_config(config)
    provider = launcher._get_node_provider(config["provider"], config["cluster_name"])
    for ip in config["provider"].get("worker_ips", ()):
        runner = provider.get_command_runner("", ip, config["auth"], config["cluster_name"], launcher.subprocess, False)
        try:
            runner.run(command)
        except Exception as error:
            yield ip, error


def warn_in_launcher(text: str) -> None:
    _launcher().cli_logger.warning("{}", text)


def _launcher() -> Any:
    from ray.autoscaler._private import commands

    launcher: Any = commands
    launcher.cli_logger.configure("pretty", "auto", 0)
    return launcher


def _messages() -> Any:
    from ray.core.generated import gcs_service_pb2

    return gcs_service_pb2


@contextmanager
def _without_http() -> Iterator[None]:
    """Leaves out Ray's HTTP servers, which its TLS does not cover.

    Its API server would also ask cloud metadata addresses who hosts it, and no option prevents that.
    """
    from ray._private import services
    from ray._private.node import Node

    start_process = services.start_ray_process

    def start(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == "raylet":  # the last of two flags wins
            command = [*command, *map("=".join, _NO_AGENTS.items())]
        elif process_type == "monitor":  # the autoscaler serves its metrics to anybody if it is told its address
            command = [word for word in command if not word.startswith("--monitor-ip=")]
        return start_process(command, process_type, **options)

    with _replaced(Node, "start_api_server", _nothing), _replaced(services, "start_ray_process", start):
        yield


@contextmanager
def _without_error_printer() -> Iterator[None]:
    """Ray would print of each lost actor what the job says itself."""
    from ray._private import worker

    with _replaced(worker, "listen_error_messages", _nothing):
        yield


@contextmanager
def _replaced(owner: object, name: str, substitute: object) -> Iterator[None]:
    """Fails if Ray no longer has the name, so that such a Ray never starts half silenced."""
    original = getattr(owner, name)
    setattr(owner, name, substitute)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _nothing(*_: object, **__: object) -> None:
    pass

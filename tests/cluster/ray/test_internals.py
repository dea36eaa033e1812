"""What is assumed of Ray beyond its public API. These start no Ray; after an upgrade they say what has moved."""

import inspect
import mmap
import re
import subprocess
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray._private import services, worker
from ray._private.node import Node
from ray._private.ray_constants import PROCESS_TYPE_RAYLET
from ray.autoscaler._private import commands, monitor
from ray.autoscaler.v2 import monitor as monitor_v2
from ray.core.generated import gcs_service_pb2

from shardjoin.cluster.ray import internals
from shardjoin.cluster.ray.local import node_options

RAY = Path(ray.__file__).parent
ROOT = Path(__file__).parents[3]


@cache
def python_of_ray():
    return "".join(path.read_text() for name in ("_common", "_private") for path in (RAY / name).rglob("*.py"))


@pytest.mark.parametrize("name", internals.QUIET_SETTINGS | internals.STANDING_SETTINGS)
def test_ray_knows_each_setting(name):
    setting = name.removeprefix("RAY_")
    if setting.isupper() and f'"{name}"' in python_of_ray():
        return
    with (
        (RAY / "_raylet.so").open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as compiled,
    ):
        assert compiled.find(f"{setting}\0".encode()) >= 0


@pytest.mark.parametrize(
    "caller, words",
    [
        (Node.start_head_processes, "self.start_api_server("),
        (Node.start_head_processes, "self.start_monitor("),
        (Node.start_ray_processes, "self.start_log_monitor("),
        (services.start_raylet, "= start_ray_process(\n        command,\n        ray_constants.PROCESS_TYPE_RAYLET,"),
        (services.start_raylet, "+ _site_flags()"),
        (services.start_monitor, '"--monitor-ip=" + monitor_ip'),
        (monitor.Monitor.__init__, "if monitor_ip and prometheus_client:"),
        (monitor_v2.AutoscalerMonitor.__init__, "if monitor_ip and prometheus_client:"),
        (ray.init, "RAY_JOB_CONFIG_JSON_ENV_VAR in os.environ"),
        (worker._maybe_modify_runtime_env, "RAY_RUNTIME_ENV_HOOK in os.environ"),
        (worker.connect, "target=listen_error_messages"),
        (commands.teardown_cluster, 'cmd="ray stop"'),
        (commands.teardown_cluster, " exec_cluster("),
        (ray.init, '"_temp_dir"'),
        (ray.init, '"_node_ip_address"'),
        (ray.init, '"object_spilling_directory"'),
        (Node.__init__, 'f"session_{date_str}'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ray_goes_through_the_names_that_are_replaced_or_passed(caller, words):
    assert words in inspect.getsource(caller)


def test_only_the_api_server_reports_usage_and_so_asks_who_hosts_it():
    files = [path for name in ("_common", "_private", "dashboard") for path in (RAY / name).rglob("*.py")]
    askers = [path for path in files if re.search(r"(?<!def )get_cluster_config_to_report\(", path.read_text())]
    assert [path.name for path in askers] == ["usage_stats_head.py"]
    assert python_of_ray().count("self.start_api_server(") == 1


def test_a_local_ray_is_silenced_while_it_starts_and_no_longer(monkeypatch):
    def replaceable():
        return [
            *(Node.start_api_server, Node.start_monitor, Node.start_log_monitor),
            *(services.start_ray_process, worker.listen_error_messages),
        ]

    before, during = replaceable(), []
    monkeypatch.setattr(ray, "init", lambda *_, **__: during.extend(replaceable()))
    internals.init_local("folder")
    assert len(during) == len(before) and not set(during) & set(before)
    assert replaceable() == before


def test_the_raylet_knows_the_flags_that_leave_its_agents_out(monkeypatch):
    started = []
    monkeypatch.setattr(services, "start_ray_process", lambda command, *_, **__: started.extend(command))
    monkeypatch.setattr(ray, "init", lambda *_, **__: services.start_ray_process([], PROCESS_TYPE_RAYLET))
    internals.init_local("folder")
    known = subprocess.run([services.RAYLET_EXECUTABLE, "--help"], capture_output=True, text=True).stdout
    names = [flag.partition("=")[0].lstrip("-").replace("-", "_") for flag in started]
    assert len(names) == 6 and all(f"-{name} (" in known for name in names)


def test_a_ray_that_lacks_a_replaced_name_does_not_start(monkeypatch):
    monkeypatch.delattr(Node, "start_api_server")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    with pytest.raises(AttributeError, match="start_api_server"):
        internals.init_local("folder")


@pytest.mark.parametrize("joins", ["127.0.0.1:7000", None])
def test_a_node_takes_our_parameters_and_tells_what_has_ended(monkeypatch, tmp_path, joins):
    signature, given = inspect.signature(Node.__init__), {}

    def init(node, *arguments, **options):
        given.update(signature.bind(node, *arguments, **options).arguments)
        ended = [SimpleNamespace(process=SimpleNamespace(poll=lambda: 1, pid=7))]
        node.all_processes = {"monitor": ended, "raylet": ended}
        node._gcs_address = "127.0.0.1:7000"
        monkeypatch.setattr(worker, "_global_node", node)

    assert internals.started_pids() == []
    monkeypatch.setattr(Node, "__init__", init)
    options = node_options(1, 1 << 27, tmp_path) | {"temp_dir": str(tmp_path), "autoscaling_config": None}
    address, ended = internals.start_node(joins=joins, ip="127.0.0.1", **options)
    assert (address, ended()) == ("127.0.0.1:7000", {"raylet"})
    assert (given["head"], given["ray_params"].no_monitor) == (not joins, True)
    assert internals.started_pids() == [7, 7]


def test_the_head_has_a_resource_of_its_own():
    from ray._common.constants import HEAD_NODE_RESOURCE_NAME

    assert internals.HEAD_RESOURCE == HEAD_NODE_RESOURCE_NAME


def test_the_head_lists_its_nodes_and_actors():
    known = {
        f"/{service.full_name}/{method.name}": method.output_type.name
        for service in gcs_service_pb2.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    }
    node = {"node_id": b"n", "node_manager_address": "ip", "is_head_node": True, "resources_total": {"CPU": 2}}
    actor = {"node_id": b"n", "class_name": "Shard", "state": "ALIVE"}
    nodes = getattr(gcs_service_pb2, known[internals.LIST_NODES])(node_info_list=[node | {"state": "ALIVE"}])
    actors = getattr(gcs_service_pb2, known[internals.LIST_ACTORS])(actor_table_data=[actor])
    [node], [actor] = (
        internals.decode_nodes(nodes.SerializeToString()),
        internals.decode_actors(actors.SerializeToString()),
    )
    assert (node.state, node.resources_total["CPU"], actor.state) == (node.ALIVE, 2, actor.ALIVE)


@pytest.mark.parametrize(
    "function, call, first",
    [
        ("create_or_update_cluster", lambda: internals.launch_cluster("c.yaml", True), "override_min_workers"),
        ("teardown_cluster", lambda: internals.tear_down_cluster("c.yaml", True, "stop", print), "workers_only"),
    ],
)
def test_the_launcher_takes_our_arguments(monkeypatch, function, call, first):
    """test_launch.py runs the rest of the launcher, over sshd."""
    signature, given = inspect.signature(getattr(commands, function)), {}
    monkeypatch.setattr(
        commands, function, lambda *each, **named: given.update(signature.bind(*each, **named).arguments)
    )
    call()
    assert (given["config_file"], given["yes"], bool(given[first])) == ("c.yaml", True, False)


def test_no_other_module_reaches_into_ray_or_mocks_anything():
    private = re.compile(r"\bray\.(\w+\.)*_[a-z]|\._remote\b|\b_temp_dir|\b_node_ip_address|ray\.core\.|__internal_")
    folders = ("api", "cli", "cluster", "connectors", "plan", "shards")
    texts = {path: path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py")}
    assert [path for path, text in texts.items() if private.search(text)] == [ROOT / "cluster/ray/internals.py"]
    assert [path for path, text in texts.items() if "unittest" in text] == []

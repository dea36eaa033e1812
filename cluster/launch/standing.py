"""Starts and stops this machine's nodes of a standing cluster."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from ...plan.core.errors import JobError, UserError
from ..protocol import scratch
from ..protocol.home import find_token, home, token_path, write_private
from ..protocol.tls import require_strong
from ..ray.connection import find_ray, is_loopback, is_own_ip, ray_environment
from ..ray.internals import STANDING_SETTINGS
from ..ray.local import store_bytes, wait_until_dead
from ..ray.node import READY
from ..remote.client import split_address

PORT = 6379
_START_S = 180


@dataclass(frozen=True)
class NodeSpec:
    """`address` is the head's, and `ip` the node's own. A head runs its clients' commands in `working_folder`."""

    is_head: bool
    address: str
    ip: str
    cpus: int | None
    store_bytes: int
    autoscaling_config: str | None = None
    working_folder: str | None = None


@dataclass(frozen=True)
class StartedNode:
    """`pid` is the keeper's, which leads a session. Every process of the node runs in `folder`."""

    spec: NodeSpec
    pid: int
    folder: str
    spill_folder: str | None = None  # whoever stops the node may have another TMPDIR, and would not find it

    def save(self) -> None:
        write_private(self._path, json.dumps(asdict(self)))

    def processes(self) -> list[psutil.Process]:
        """An id may pass to a stranger once its process has ended. The session and the folder together do not."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.pid and process.cwd().startswith(self.folder):
                    found.append(process)
        return found

    @property
    def is_running(self) -> bool:
        return any(process.pid == self.pid for process in self.processes())

    def stop(self) -> None:
        while processes := self.processes():
            end_processes(processes)
        for folder in filter(None, (self.folder, self.spill_folder)):
            shutil.rmtree(folder, ignore_errors=True)
        self._path.unlink(missing_ok=True)

    @property
    def _path(self) -> Path:
        return _records() / f"{self.pid}.json"


def started_nodes() -> list[StartedNode]:
    """Those that this user began on this machine and has not stopped. Some may have died."""
    nodes = []
    for path in _records().glob("[!.]*.json"):
        with suppress(FileNotFoundError):
            stored = json.loads(path.read_text())
            nodes.append(StartedNode(**stored | {"spec": NodeSpec(**stored["spec"])}))
    return sorted(nodes, key=lambda node: not node.spec.is_head)


def running_nodes() -> list[StartedNode]:
    return [node for node in started_nodes() if node.is_running]


def known_address(given: str | None) -> str | None:
    return given or next((node.spec.address for node in running_nodes()), os.environ.get("RAY_ADDRESS"))


def cluster_address(given: str | None) -> str:
    if address := known_address(given):
        return address
    raise UserError(None, "no cluster is running on this machine.", "Run shardjoin cluster start, or pass --address.")


def start_head(listen: str | None, port: int | None, cpus: int | None, autoscaling_config: Path | None) -> NodeSpec:
    ip, token = _own_ip(listen or "127.0.0.1"), find_token() or secrets.token_hex(32)
    if not is_loopback(ip):
        require_strong(token)
    try:
        # Only other machines need to know the port in advance.
        with socket.create_server((ip, port or (0 if is_loopback(ip) else PORT))) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        cause = f"cannot listen on port {port or PORT}: {os.strerror(error.errno or 0)}."
        raise UserError("--port", cause, "Choose another.") from None
    config = str(autoscaling_config.expanduser().absolute()) if autoscaling_config else None
    return _start(NodeSpec(True, f"{ip}:{port}", ip, cpus, store_bytes(), config, os.getcwd()), token)


def start_worker(address: str, listen: str | None, cpus: int | None) -> NodeSpec:
    token, ray = find_token(), find_ray(address)
    ray.ask()
    if token is None:
        raise UserError(address, "this cluster asks for no token.", "Start its head with shardjoin cluster start.")
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect(split_address(ray.address))  # this sends nothing, but picks the address that leads to the head
        ip = _own_ip(listen or probe.getsockname()[0])
    return _start(NodeSpec(False, address, ip, cpus, store_bytes()), token)


def stop_nodes(nodes: list[StartedNode]) -> None:
    for node in nodes:
        node.stop()
    scratch.sweep()


def end_processes(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    wait_until_dead(processes)


def _own_ip(host: str) -> str:
    with suppress(OSError, UnicodeError):
        if (ip := socket.gethostbyname(host)) != "0.0.0.0" and is_own_ip(ip):
            return "127.0.0.1" if is_loopback(ip) else ip
    fix = "Give the address by which the other nodes reach it."
    raise UserError("--listen", f"{host} is not an IPv4 address of this machine.", fix)


def _start(spec: NodeSpec, token: str) -> NodeSpec:
    stop_nodes([node for node in started_nodes() if not node.is_running])
    # The node's processes run in another folder, so they are given the home as an absolute path.
    environment = STANDING_SETTINGS | os.environ | ray_environment(token) | {"SHARDJOIN_HOME": str(home())}
    write_private(token_path(), token + "\n")
    log = home() / f"{'head' if spec.is_head else 'worker'}-{socket.gethostname()}.log"
    write_private(log, "")
    with log.open("a") as output:
        keeper = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.keeper", json.dumps(asdict(spec))],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            env={name: value for name, value in environment.items() if name != "RAY_AUTH_TOKEN_PATH"},
            start_new_session=True,
        )
    deadline_s = time.monotonic() + _START_S
    try:
        while not any(Path(node.folder, READY).exists() for node in started_nodes() if node.pid == keeper.pid):
            if keeper.poll() is not None or time.monotonic() > deadline_s:
                last = log.read_text(errors="replace").strip().rpartition("\n")[2] or "it gave no sign in time"
                raise JobError(spec.address, f"the node did not start: {last}", f"See {log}")
            time.sleep(0.1)
    except BaseException:
        keeper.kill()
        stop_nodes([node for node in started_nodes() if node.pid == keeper.pid])
        raise
    return spec


def _records() -> Path:
    return home() / "nodes" / socket.gethostname()  # machines may share a home folder

"""Reaches the Ray of a standing cluster. Ray's own client retries for minutes, so Ray is first asked directly."""

import atexit
import ipaddress
import logging
import os
import re
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from ...plan.core.errors import JobError, UserError
from ..protocol import scratch, tls
from ..protocol.home import find_token, token_path
from ..protocol.release import release
from ..remote.client import BareRayError, Head, NoClusterError, reach, split_address
from ..remote.messages import Greeting, python_version
from . import internals
from .local import QUIET, keeping_sigterm

NAMESPACE = "shardjoin"
_ANSWER_S = 10


@dataclass(frozen=True)
class NodeStatus:
    id: str
    ip: str
    is_head: bool
    is_alive: bool
    cpus: int
    actors: dict[str, int]  # by role


@dataclass(frozen=True)
class RayAddress:
    """Where Ray's own head listens. Only nodes connect to it."""

    address: str
    uses_tls: bool

    def ask(self, method: str = internals.LIST_NODES) -> bytes:
        import grpc

        token = find_token()
        metadata = (("authorization", f"Bearer {token}"),) if token else ()
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        if self.uses_tls:
            own = tls.credentials(token or "")
            secured = grpc.ssl_channel_credentials(own.authority, own.key, own.certificate)
            name = ("grpc.ssl_target_name_override", tls.MEMBER_NAME)
            channel = grpc.secure_channel(self.address, secured, [*options, name])
        else:
            channel = grpc.insecure_channel(self.address, options)
        with channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
            try:
                return call(b"", timeout=_ANSWER_S, metadata=metadata)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                    raise UserError(self.address, "Ray wants another token.", "Set RAY_AUTH_TOKEN to it.") from None
                fix = "A node must reach every port of the other nodes, at their own addresses."
                raise UserError(self.address, "the cluster's Ray does not answer here.", fix) from None

    def living_nodes(self) -> list[tuple[str, str]]:
        """The IP address of each, and the path of its socket."""
        nodes = internals.decode_nodes(self.ask())
        return [(node.node_manager_address, node.raylet_socket_name) for node in nodes if node.state == node.ALIVE]

    def greeting(self, address: str, folder: str) -> Greeting:
        """What the control service of this Ray tells a client."""
        return Greeting(release(), python_version(), folder, address, self.address, self.uses_tls, self.living_nodes())


def find_ray(address: str) -> RayAddress:
    """`address` is a control service's, or Ray's own. The token goes without TLS only to a Ray on this machine."""
    try:
        head = reach(address)
    except BareRayError:
        return RayAddress(address, True)
    except NoClusterError:
        if _is_ray_here(address):
            return RayAddress(address, False)
        raise
    if not (head.ray_uses_tls or _own_node(head.nodes)):
        fix = "Start its head with --listen IP, or use submit."
        raise UserError(address, "this cluster is on loopback, so no other machine can be a node of it.", fix)
    return RayAddress(head.ray_address, head.ray_uses_tls)


def remote_head(address: str) -> Head | None:
    """None if this machine is a node of the cluster, or can only be one."""
    try:
        head = reach(address)
    except BareRayError:
        return None
    except NoClusterError:
        if _is_ray_here(address):
            return None
        raise
    return None if _own_node(head.nodes) else head


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_own_ip(ip: str) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind((ip, 0))
        except OSError:
            return False
    return True


def ray_environment(token: str | None) -> dict[str, str]:
    """The setting for loopback suits every node, since each is told its address. Ray would look for a public one."""
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UserError(None, "the token has characters that no token has.", f"Copy {token_path()} from the head.")
    access = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if token else {"RAY_AUTH_MODE": "disabled"}
    return QUIET | access


def tls_environment(folder: Path) -> dict[str, str]:
    """Ray reads the files again for each new connection."""
    return {
        "RAY_USE_TLS": "1",
        "RAY_TLS_CA_CERT": str(folder / tls.AUTHORITY_FILE),
        "RAY_TLS_SERVER_CERT": str(folder / tls.CERTIFICATE_FILE),
        "RAY_TLS_SERVER_KEY": str(folder / tls.KEY_FILE),
    }


def nodes_of(address: str) -> list[NodeStatus]:
    """The head comes first."""
    ray = find_ray(address)
    nodes, actors = internals.decode_nodes(ray.ask()), internals.decode_actors(ray.ask(internals.LIST_ACTORS))
    found = [
        NodeStatus(
            node.node_id.hex(),
            node.node_manager_address,
            node.is_head_node,
            node.state == node.ALIVE,
            int(node.resources_total.get("CPU", 0)),
            dict(Counter(a.class_name.lower() for a in actors if a.state == a.ALIVE and a.node_id == node.node_id)),
        )
        for node in nodes
    ]
    return sorted(found, key=lambda node: (not node.is_head, not node.is_alive, node.ip))


@contextmanager
def connected_ray(address: str) -> Iterator[None]:
    found, token = find_ray(address), find_token()
    # Ray reads these when it is imported.
    os.environ.update(ray_environment(token) | (tls_environment(_keys_folder()) if found.uses_tls else {}))
    for name in internals.RUNTIME_ENV_SETTINGS:  # they are those of a Ray that runs this program
        os.environ.pop(name, None)
    if not (ip := _own_node(found.living_nodes())):
        fix = f"Use submit, or make this machine a node: shardjoin cluster start --address {address}"
        raise UserError(address, "this machine is not a node of the cluster.", fix)
    if token and found.uses_tls:
        tls.credentials(token, [ip]).write(_keys_folder())
    import ray

    try:
        with keeping_sigterm():
            internals.init_on_node(
                found.address, ip, namespace=NAMESPACE, log_to_driver=False, logging_level=logging.ERROR
            )
    except (ConnectionError, RuntimeError) as error:
        raise JobError(address, f"cannot join the cluster: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _own_node(nodes: list[tuple[str, str]]) -> str | None:
    """The address alone would not tell: behind a tunnel or a NAT, another machine may have the same."""
    return next((ip for ip, path in nodes if is_own_ip(ip) and os.path.exists(path)), None)


def _is_ray_here(address: str) -> bool:
    """Whether a Ray of this machine listens there, and so not a stranger or the near end of a tunnel."""
    host, port = split_address(address)
    with suppress(OSError, UnicodeError):
        ip = socket.gethostbyname(host)
        heads = (each for each in psutil.process_iter(["name"]) if each.info["name"] == internals.HEAD_PROCESS)
        return is_own_ip(ip) and any(end.port == port for head in heads for end in _listening(head))
    return False


def _listening(process: psutil.Process) -> list[Any]:
    try:
        return [link.laddr for link in process.net_connections("tcp") if link.status == psutil.CONN_LISTEN]
    except psutil.Error:
        return []


@cache
def _keys_folder() -> Path:
    """One for the life of this process, since Ray keeps the paths that it has read."""
    folder = scratch.Scratch()
    atexit.register(folder.close)
    return folder.path

"""For a Ray that something else starts, such as KubeRay: its TLS files, and a control service beside its head."""

import os
import socket
from collections.abc import Callable
from pathlib import Path

from ...plan.core.errors import UserError
from ..protocol import tls
from ..protocol.home import find_token
from ..ray.connection import find_ray
from ..remote.client import split_address
from ..remote.server import ControlService


def certify(folder: Path, hosts: list[str]) -> None:
    token = _strong_token()
    try:
        credentials = tls.credentials(token, filter(None, hosts))
    except UnicodeError:
        raise UserError("--host", "one of these is not a host.", "Give IP addresses and DNS names.") from None
    folder.mkdir(0o700, parents=True, exist_ok=True)
    credentials.write(folder)


def serve(ray_address: str, listen: str, port: int, say: Callable[[str], None]) -> None:
    """Ray may start later, or again: it is looked for at each connection."""
    split_address(ray_address)
    folder = os.getcwd()
    service = ControlService(_strong_token(), lambda: find_ray(ray_address).greeting(ray_address, folder))
    try:
        listener = socket.create_server((listen, port))
    except OSError as error:
        cause = f"cannot listen on {listen}:{port}: {error.strerror}."
        raise UserError(None, cause, "Choose another --listen or --port.") from None
    say(f"Serving clients at {listen}:{port}. Their relative paths start at {folder}.")
    service.serve(listener)


def _strong_token() -> str:
    if not (token := find_token()):
        raise UserError(None, "there is no token here.", "Set RAY_AUTH_TOKEN to the cluster's.")
    tls.require_strong(token)
    return token

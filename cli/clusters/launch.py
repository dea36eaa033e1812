"""What cluster up and down do."""

import os
import shlex
import socket
from contextlib import suppress
from pathlib import Path

import typer

from ...cluster.launch import launcher
from ...cluster.launch.machines import rollout
from ...cluster.launch.machines.config import cluster_of
from ...cluster.protocol.home import token_path
from ...plan.core.errors import UserError
from ..terminal import say

_CONNECT_S = 3


def up(path: Path, yes: bool) -> None:
    if launcher.is_for_ray(config := launcher.read_config(path)):
        head = launcher.launch(path, yes)
        say("Of Ray's commands above, use only attach and exec. The head is up, and now starts the workers.")
    else:
        head = rollout.bring_up(cluster_of(config, path), path, say, lambda words: _confirm(words, yes))
    say("To use the cluster from here:\n")
    if not (host := next((name for name in (head.hostname, head.ip) if _is_open(name, head.port)), None)):
        host, tunnel = "127.0.0.1", ["-f", "-N", "-L", f"{head.port}:{head.ip}:{head.port}"]
        say(f"  {shlex.join([*head.login[:-1], *tunnel, head.login[-1]])}   # its port is not open to this machine")
    say(f"  export SHARDJOIN_ADDRESS={host}:{head.port}\n  shardjoin cluster status\n  shardjoin submit JOB.sql\n")
    say(f"Others also need the token, which is in {_token_source()}.")
    say(f"To end the cluster: shardjoin cluster down {shlex.quote(str(path))}")


def down(path: Path, yes: bool) -> None:
    if launcher.is_for_ray(config := launcher.read_config(path)):
        launcher.tear_down(path, yes)
    else:
        cluster = cluster_of(config, path)
        _confirm(f"This stops the cluster on {cluster.machines[0].host}, and its jobs with a snapshot.", yes)
        rollout.take_down(cluster, say)


def _confirm(words: str, yes: bool) -> None:
    with suppress(typer.Abort):
        if yes or typer.confirm(f"{words} Go on?", err=True):
            return
    raise UserError(None, "\nNo node has been stopped.", "To go on without being asked, pass --yes.")


def _token_source() -> str:
    """In the order in which the token is looked for."""
    if os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return "RAY_AUTH_TOKEN"
    return os.environ.get("RAY_AUTH_TOKEN_PATH") or str(token_path() if token_path().exists() else "~/.ray/auth_token")


def _is_open(host: str, port: int) -> bool:
    with suppress(OSError, UnicodeError), socket.socket() as probe:
        probe.settimeout(_CONNECT_S)
        probe.connect((host, port))
        return True
    return False

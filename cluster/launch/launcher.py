"""Drives Ray's cluster launcher, without the `ray stop` that would end every Ray process on a machine."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ...plan.core.errors import JobError, UserError
from ..protocol.home import find_token, token_path
from ..protocol.tls import require_strong
from ..ray import internals
from .machines.ssh import WayIn
from .standing import PORT

_STARTS = ("head_start_ray_commands", "worker_start_ray_commands")
_STOP = "PATH=$HOME/shardjoin-env/bin:$PATH shardjoin cluster stop"
_FIX = "Start from deploy/machines.yaml or deploy/aws.yaml."


def read_config(path: Path) -> dict[str, Any]:
    """A config of Ray's launcher, or a list of machines."""
    try:
        config = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise UserError(str(path), f"cannot read the file: {error.strerror}.", "Check its path.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise UserError(f"{path}:{mark.line + 1}" if mark else str(path), "this is not valid YAML.", _FIX) from None
    if not isinstance(config, dict):
        raise UserError(str(path), "this file describes no cluster.", _FIX)
    return config


def is_for_ray(config: dict[str, Any]) -> bool:
    return "provider" in config


def check_config(path: Path) -> Any:
    """Contacts nothing."""
    config = read_config(path)
    if not all(config.get(key) for key in _STARTS):
        raise UserError(str(path), f"without {' and '.join(_STARTS)}, Ray would use its own, with `ray stop`.", _FIX)
    if any(re.search(r"\bray\s+stop\b", str(value)) for key, value in config.items() if str(key).endswith("commands")):
        cause = "`ray stop` ends every Ray process on a machine, whoever started it."
        raise UserError(str(path), cause, "Use shardjoin cluster stop.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        internals.validate_launcher_config(config)
    except Exception as error:  # Ray raises many kinds for a bad config
        raise UserError(str(path), f"Ray refuses this config: {_first_line(error)}", _FIX) from None
    return config


def launch(path: Path, yes: bool) -> WayIn:
    config = check_config(path)
    if found := re.search(r"[\w-]*REPLACE\b", str(config)):
        raise UserError(str(path), f"{found[0]} is a placeholder.", "Put your own value there.")
    if missing := [name for name in ("ssh", "rsync") if not shutil.which(name)]:
        raise UserError(None, f"Ray's launcher needs {' and '.join(missing)} on this machine.", "Install it.")
    if token := find_token():  # without one, the launcher makes ~/.ray/auth_token. It copies either to the nodes.
        require_strong(token)
        if not os.environ.get("RAY_AUTH_TOKEN") and token_path().exists():
            os.environ.setdefault("RAY_AUTH_TOKEN_PATH", str(token_path()))
    with _reporting(path):
        internals.launch_cluster(str(path), yes)
        auth, outer_ip, ip = internals.find_launched_head(config)
    key = ["-i", os.path.expanduser(auth["ssh_private_key"])] if "ssh_private_key" in auth else []
    port = re.search(r"--port[ =](\d+)", str(config[_STARTS[0]]))
    return WayIn(["ssh", *key, f"{auth['ssh_user']}@{outer_ip}"], outer_ip, ip, int(port[1]) if port else PORT)


def tear_down(path: Path, yes: bool) -> None:
    config = check_config(path)

    def stop_workers() -> None:
        if config["provider"]["type"] == "local":  # Ray only forgets such machines, and would leave their nodes running
            for ip, error in internals.run_on_listed_workers(config, _STOP):
                internals.warn_in_launcher(f"The node at {ip} was not stopped: {_first_line(error)}")

    with _reporting(path):
        internals.tear_down_cluster(str(path), yes, _STOP, then=stop_workers)


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise JobError(str(path), f"Ray's launcher has stopped: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__

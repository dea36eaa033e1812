"""The file that lists a cluster's machines. deploy/machines.yaml is an example."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from ....plan.core.errors import UserError
from ..standing import PORT

_Word = Annotated[str, Meta(pattern=r"^\w[\w.-]*\Z")]
_Login = Annotated[str, Meta(pattern=r"^\w[\w.@-]*\Z")]
_Text = Annotated[str, Meta(pattern=r"^[^\x00-\x1f-][^\x00-\x1f]*\Z")]
_Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z")]
_Port = Annotated[int, Meta(ge=1, le=65535)]
_REFERENCE = re.compile(r"\$\{env:(\w+)\}")
_OURS = ("SHARDJOIN_HOME", "SHARDJOIN_ADDRESS", "RAY_ADDRESS", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")
_FIX = "deploy/machines.yaml shows each key."


class Machine(Struct, frozen=True, forbid_unknown_fields=True):
    """`host` is for ssh. `ip` is for the other nodes, by default the address at which ssh arrives."""

    host: _Login
    ip: _Word | None = None
    cpus: Annotated[int, Meta(ge=1, le=4096)] | None = None


class Ssh(Struct, frozen=True, forbid_unknown_fields=True):
    """What is left out comes from ~/.ssh/config."""

    user: _Login | None = None
    key: _Text | None = None
    port: _Port | None = None
    options: dict[_Word, _Text | int | bool] = field(default_factory=dict)


class Install(Struct, frozen=True, forbid_unknown_fields=True):
    wheels: _Text = "dist"
    python: _Text = "python3"
    folder: _Text = "~/.local/share/shardjoin"
    extras: tuple[_Word, ...] = ()
    packages: tuple[_Text, ...] = ()
    offline: bool = False
    reuse_packages: bool = False


class Cluster(Struct, frozen=True, forbid_unknown_fields=True):
    head: _Login | Machine
    workers: tuple[_Login | Machine, ...] | None = None
    name: _Word = "shardjoin"
    port: _Port = PORT
    folder: _Text | None = None
    ssh: Ssh = Ssh()
    install: Install = Install()
    env: dict[_Variable, str | int] = field(default_factory=dict)

    @property
    def machines(self) -> list[Machine]:
        """The head comes first."""
        return [Machine(each) if isinstance(each, str) else each for each in (self.head, *(self.workers or ()))]

    @property
    def variables_used(self) -> list[str]:
        """Those of this machine to which `env` refers."""
        return sorted({name for value in self.env.values() for name in _REFERENCE.findall(str(value))})

    def environment(self) -> dict[str, str]:
        """The nodes' own. An entry that refers to an unset variable is left out."""
        return {
            name: _REFERENCE.sub(lambda found: os.environ[found[1]], str(value))
            for name, value in self.env.items()
            if os.environ.keys() >= set(_REFERENCE.findall(str(value)))
        }


def cluster_of(document: Any, path: Path) -> Cluster:
    try:
        # A key whose entries are all commented out has the value None.
        cluster = msgspec.convert({key: value for key, value in document.items() if value is not None}, Cluster)
    except msgspec.ValidationError as error:
        cause = re.sub(r"`str` matching regex '.*'", "a plain name or path", str(error)).replace("`$.", "`")
        raise UserError(str(path), f"{cause}.", _FIX) from None
    hosts = [machine.host for machine in cluster.machines]
    if twice := next((host for host in hosts if hosts.count(host) > 1), None):
        raise UserError(str(path), f"{twice} is listed twice.", "List it once. The head does a worker's work too.")
    if name := next((name for name in _OURS if name in cluster.env), None):
        raise UserError(str(path), f"cluster up sets {name} by itself.", "Remove it from env.")
    return cluster

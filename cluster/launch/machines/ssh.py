"""Has the agent take a step on a machine. Orders go by standard input, so no command line shows a token or a secret."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ....plan.core.errors import JobError, UserError
from . import agent
from .config import Cluster

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
_WRONG_PYTHON = 97
# Any Python can run this, and any shell can pass it on.
_BOOT = (
    f"import sys, json; {OLDEST_PYTHON} <= sys.version_info[:2] <= {NEWEST_PYTHON} or "
    f"(sys.stderr.write(sys.version.split()[0]), sys.exit({_WRONG_PYTHON})); "
    "code, order = json.loads(sys.stdin.buffer.readline()); exec(code); answer(order)"
)
_DEFAULTS = {"BatchMode": "yes", "ConnectTimeout": 8, "ServerAliveInterval": 10, "ServerAliveCountMax": 6}
_SSH_FAILED, _NOT_RUNNABLE = 255, (126, 127)
_PYTHONS = "Python {}.{} to {}.{}".format(*OLDEST_PYTHON, *NEWEST_PYTHON)


@dataclass(frozen=True)
class WayIn:
    """How to reach a head. `login` is an ssh command, whose last word is the host."""

    login: list[str]
    hostname: str
    ip: str
    port: int


class Login:
    def __init__(self, cluster: Cluster, host: str) -> None:
        self.host, self._cluster = host, cluster
        if not shutil.which("ssh"):
            raise UserError(None, "this machine has no ssh.", "Install OpenSSH's client.")
        if (key := cluster.ssh.key) and not os.access(os.path.expanduser(key), os.R_OK):
            raise UserError(key, "cannot read this key.", "Check ssh.key.")

    @property
    def hostname(self) -> str:
        """What `host` stands for, if it is an alias or names a user."""
        return self._settings["hostname"]

    @property
    def command(self) -> list[str]:
        """For the user to log in as this does."""
        return ["ssh", *self._flags(), self.host]

    def ask(self, step: str, files: Sequence[Path] = (), **arguments: object) -> Any:
        cluster = self._cluster
        root = f"{cluster.install.folder}/{cluster.name}"
        place = {"root": root, "folder": cluster.folder, "environment": cluster.environment()}
        order = [Path(agent.__file__).read_text(), {"place": place, "step": step, "arguments": arguments}]
        code, output, errors = self._run(json.dumps(order).encode() + b"\n", files)
        if code:
            raise self._failure(code, self._without_secrets(errors.strip()))
        with suppress(ValueError, IndexError):
            match json.loads(output.splitlines()[-1]):
                case {"result": result}:
                    return result
                case {"error": [cause, fix]}:
                    raise JobError(self.host, self._without_secrets(cause), fix)
        raise JobError(self.host, f"{cluster.install.python} gave no answer.", "Check install.python.")

    def _run(self, order: bytes, files: Sequence[Path]) -> tuple[int, str, str]:
        # A key that is not known yet is learnt, unless the user has a rule. One that has changed is always refused.
        learning = {"StrictHostKeyChecking": "accept-new"} if self._settings["stricthostkeychecking"] == "ask" else {}
        defaults = [f"-o{name}={value}" for name, value in (_DEFAULTS | learning).items()]
        python = self._cluster.install.python.removeprefix("~/")  # a login starts in the home folder
        python = f"./{python}" if python != self._cluster.install.python else python
        command = ["ssh", "-T", *self._flags(), *defaults, "--", self.host, shlex.join([python, "-I", "-c", _BOOT])]
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err)
            assert process.stdin
            with suppress(BrokenPipeError), process.stdin:  # the answer says why it has stopped reading
                process.stdin.write(order)
                for path in files:
                    with path.open("rb") as file:
                        shutil.copyfileobj(file, process.stdin)
            process.wait()
            out.seek(0)
            err.seek(0)
            return process.returncode, out.read().decode(errors="replace"), err.read().decode(errors="replace")

    def _flags(self) -> list[str]:
        ssh = self._cluster.ssh
        given = {"-l": ssh.user if "@" not in self.host else None, "-i": ssh.key, "-p": ssh.port}
        flags = [word for flag, value in given.items() if value for word in (flag, str(value))]
        spelt = {
            name: ("no", "yes")[value] if isinstance(value, bool) else value for name, value in ssh.options.items()
        }
        return [*flags, *(f"-o{name}={value}" for name, value in spelt.items())]

    @cached_property
    def _settings(self) -> dict[str, str]:
        done = subprocess.run(["ssh", "-TG", *self._flags(), "--", self.host], capture_output=True, text=True)
        if done.returncode:
            raise UserError("ssh", done.stderr.strip(), "Check ssh.options and ~/.ssh/config.")
        return {name: value for name, _, value in (line.partition(" ") for line in done.stdout.splitlines())}

    def _without_secrets(self, text: str) -> str:
        for name in self._cluster.variables_used:
            if len(value := os.environ.get(name, "")) > 3:
                text = text.replace(value, f"${{env:{name}}}")
        return text

    def _failure(self, code: int, errors: str) -> JobError:
        python, last = self._cluster.install.python, errors.rpartition("\n")[2]
        other_python = f"Install {_PYTHONS} there, and name it under install.python."
        if code == _WRONG_PYTHON:
            return JobError(self.host, f"{python} is Python {last}.", other_python)
        if code in _NOT_RUNNABLE:
            return JobError(self.host, f"there is no {python} that this user can run.", other_python)
        if code != _SSH_FAILED:
            return JobError(self.host, f"{python} has failed: {last or code}", f"It must be {_PYTHONS}.")
        if "HOST IDENTIFICATION HAS CHANGED" in errors:
            name = self.hostname if (port := self._settings["port"]) == "22" else f"[{self.hostname}]:{port}"
            fix = f"If the machine was installed anew, forget the old key: ssh-keygen -R {shlex.quote(name)}"
            return JobError(self.host, "its host key has changed, so it may be another machine.", fix)
        if "Host key verification failed" in errors:
            return JobError(self.host, "its host key is not known here.", f"Log in once: {shlex.join(self.command)}")
        if "UNPROTECTED PRIVATE KEY" in errors:
            return JobError(self.host, "ssh ignores a key that others can read.", "Run chmod 600 on the key's file.")
        if re.search("Permission denied|authentication failures", errors):
            fix = "Check ssh.user and ssh.key, and that the key is in the user's ~/.ssh/authorized_keys there. "
            cause = f"it refuses the login as {self._settings['user']}."
            return JobError(self.host, cause, f"{fix}Give a key with a passphrase to ssh-add first.")
        fix = "Check that it is up and runs sshd. To go on without a worker, remove it from the list."
        return JobError(self.host, f"cannot reach it: {last.rpartition(': ')[2].rstrip('.')}.", fix)

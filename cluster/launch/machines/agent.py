"""What cluster up and down do on one machine. Its text is sent over ssh, and needs only the standard library.

All of a cluster lies in one folder there, its shardjoin home too. So `cluster stop` ends this cluster's node and no
other, and the machine's own token is left alone.
"""

import errno
import fcntl
import importlib.util
import json
import os
import platform
import re
import shlex
import shutil
import site
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_COMPLETE = "complete"
_BUILD_BYTES, _OWN_BYTES = 1500 << 20, 100 << 20  # with all dependencies, and with few
_FREE_SPACE = "Free some space, or name a folder on another disk under install.folder."


class StepError(Exception):
    """Its arguments are the cause and the fix."""


class Installation:
    """Each public method is a step that the launcher may ask for."""

    def __init__(self, root: str, folder: str | None, environment: dict[str, str]) -> None:
        self._root = Path(root).expanduser().absolute()
        self._folder = Path(folder).expanduser().absolute() if folder else self._root
        self._home, self._builds, self._command = self._root / "home", self._root / "builds", self._root / "shardjoin"
        own = self._root / "machines" / socket.gethostname()  # machines may share a home folder
        self._stamp, self._members, self._paused = own / "stamp.json", own / "members.json", own / "paused.json"
        self._node_lock = own / "lock"
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_AUTH_") and name not in ("RAY_ADDRESS", "SHARDJOIN_ADDRESS")
        }
        self._environment = inherited | environment | {"SHARDJOIN_HOME": str(self._home)}

    def describe(self) -> dict[str, Any]:
        if self._folder != self._root and not (self._folder.is_dir() and os.access(self._folder, os.W_OK)):
            cause = f"{self._folder} is not a folder that this user can write to."
            raise StepError(cause, "Mount the shared folder there, or change `folder`.")
        if not importlib.util.find_spec("ensurepip"):
            fix = "Install it, on Debian or Ubuntu as python3-venv, or name another Python under install.python."
            raise StepError(f"{sys.executable} lacks the module ensurepip, and so cannot make an environment.", fix)
        return {
            "python": platform.python_version(),
            "ip": [*os.environ.get("SSH_CONNECTION", "").split()[2:3], ""][0],
            "now_s": time.time(),
            "builds": [path.parent.name for path in self._builds.glob(f"*/{_COMPLETE}")],
            "stamp": _read(self._stamp),
            "members": self.members(),
            "command": str(self._command),
        }

    def members(self) -> dict[str, str]:
        return _read(self._members) or {}

    def cluster(self) -> dict[str, Any] | None:
        """What runs with this machine as its head, if anything does."""
        if not (self._command.exists() and self.members()):
            return None
        done = self._run([self._command, "cluster", "status", "--format", "json"])
        if done.returncode:
            return None
        nodes = [node for node in map(json.loads, done.stdout.splitlines()) if node["state"] == "alive"]
        return {"nodes": nodes, "token": (self._home / "token").read_text().strip()}

    def install(self, build: str, wheels: list[tuple[str, int]], options: dict[str, Any]) -> None:
        """Makes a new environment beside the one in use. The wheels follow the order on standard input."""
        folder = self._builds / build
        with self._locked(self._root / "builds.lock"):
            if (folder / _COMPLETE).exists():
                return
            shutil.rmtree(folder, ignore_errors=True)
            needed = sum(size for _, size in wheels) + (_OWN_BYTES if options["reuse_packages"] else _BUILD_BYTES)
            if (free := shutil.disk_usage(self._root).free) < needed:
                cause = f"the disk of {self._root} has {free >> 20:,} MB free, and shardjoin needs {needed >> 20:,}."
                raise StepError(cause, _FREE_SPACE)
            try:
                self._fill(folder, [_receive(folder / "wheels" / name, size) for name, size in wheels], **options)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            shutil.rmtree(folder / "wheels")
            (folder / _COMPLETE).touch()

    def note_jobs(self, build: str, expected: int) -> list[str]:
        """Writes down the jobs that run, if the new build could resume them all. The note outlasts a failed launch."""
        module = "shardjoin.cluster.launch.machines.running_jobs"
        done = self._checked([self._builds / build / "bin/python", "-P", "-m", module])
        jobs = json.loads(done.stdout.splitlines()[-1])
        if len(jobs) < expected:
            cause = f"{expected} jobs run, but the head can read the state folders of only {len(jobs)}."
            raise StepError(cause, "Put the keys for S3 under env. Or stop those jobs now, and resume them afterwards.")
        _write(self._paused, json.dumps((_read(self._paused) or {}) | jobs))
        return list(jobs.values())

    def stop(self, forget: bool) -> str:
        if not self._command.exists():
            return "No node was started on this machine."
        with self._locked(self._node_lock):
            self._stamp.unlink(missing_ok=True)
            if forget:
                self._paused.unlink(missing_ok=True)
                self._members.unlink(missing_ok=True)
            return self._checked([self._command, "cluster", "stop"]).stderr.strip()

    def start(self, build: str, token: str, flags: list[str], stamp: str) -> None:
        program = shlex.quote(str(self._builds / build / "bin/shardjoin"))
        with self._locked(self._node_lock):
            script = f'#!/bin/sh\nexport SHARDJOIN_HOME={shlex.quote(str(self._home))}\nexec {program} "$@"\n'
            _write(self._command, script, 0o700)
            _write(self._home / "token", token + "\n")
            self._checked([self._command, "cluster", "start", *flags])
            _write(self._stamp, json.dumps(stamp))

    def remember(self, members: dict[str, str]) -> None:
        """The head knows the machines, so that one which leaves the list can still be stopped."""
        _write(self._members, json.dumps(members))

    def resume_jobs(self) -> dict[str, str | None]:
        """The name of each noted job, and why it did not go on. Each is tried once."""
        outcomes = {}
        for state, name in (paused := _read(self._paused) or {}).copy().items():
            listed = self._run([self._command, "status", "--state-dir", state, "--format", "json", "--", name])
            if listed.returncode or json.loads(listed.stdout)["state"] in ("stopped", "failed"):
                done = self._run([self._command, "resume", "--state-dir", state, "--", name])
                outcomes[name] = done.stderr.strip() if done.returncode else None
            del paused[state]
            _write(self._paused, json.dumps(paused))
        return outcomes

    def prune(self, build: str) -> None:
        with self._locked(self._root / "builds.lock"):
            for folder in set(self._builds.iterdir()) - {self._builds / build}:
                (folder / _COMPLETE).unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)

    def _fill(
        self,
        folder: Path,
        wheels: list[Path],
        extras: list[str],
        packages: list[str],
        offline: bool,
        reuse_packages: bool,
    ) -> None:
        self._checked([sys.executable, "-m", "venv", folder])
        pip: list[str | Path] = [folder / "bin/python", "-P", "-m", "pip", "install", "--quiet", "--no-input"]
        pip += ["--disable-pip-version-check", "--retries", "2", "--find-links", wheels[0].parent]
        pip += ["--no-index"] * offline
        if reuse_packages:  # ours goes in first, since pip would be content with one of the same version out there
            self._checked([*pip, "--no-deps", wheels[0]])
            lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
            (next(folder.glob("lib/python*/site-packages")) / "reused.pth").write_text("".join(lines))
        fix = "Put each dependency's wheel, for this machine's Python and processor, under install.wheels."
        if not offline:
            fix = f"The machine must reach a package index. Or else set install.offline. {fix}"
        self._checked([*pip, f"{wheels[0]}[{','.join(extras)}]".removesuffix("[]"), *packages], fix)
        self._checked([folder / "bin/shardjoin", "--version"])

    @contextmanager
    def _locked(self, path: Path) -> Iterator[None]:
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _run(self, command: list[str | Path]) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            cwd=self._folder if self._folder.is_dir() else self._root,
            env=self._environment,
        )

    def _checked(self, command: list[str | Path], fix: str = "") -> subprocess.CompletedProcess[str]:
        if not (done := self._run(command)).returncode:
            return done
        words = "\n".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-8:])
        words = re.sub(r"^ERROR: ", "pip: ", words, flags=re.MULTILINE) or f"{command[0]} ended with {done.returncode}."
        raise StepError(words, _FREE_SPACE if os.strerror(errno.ENOSPC) in words else fix)


def answer(order: dict[str, Any]) -> None:
    """The last line of the output is the answer, since a login may print too."""
    try:
        reply = {"result": getattr(Installation(**order["place"]), order["step"])(**order["arguments"])}
    except StepError as error:
        reply = {"error": error.args}
    except OSError as error:
        fix = _FREE_SPACE if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Mend that, or change install.folder."
        reply = {"error": (f"cannot use {error.filename or order['place']['root']}: {error.strerror}.", fix)}
    print("\n" + json.dumps(reply), flush=True)


def _receive(path: Path, size: int) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.write_bytes(sys.stdin.buffer.read(size)) < size:
        raise StepError(f"{path.name} did not arrive whole.", "Give the command again.")
    return path


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def _write(path: Path, text: str, mode: int = 0o600) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}-{socket.gethostname()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w") as file:
        file.write(text)
    draft.replace(path)

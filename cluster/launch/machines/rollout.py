"""Brings a list of machines to the state that their file describes, and changes only what differs.

No node is stopped before every machine has been checked and has the new build beside the old.
"""

import hashlib
import hmac
import ipaddress
import json
import os
import secrets
import shlex
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ....plan.core.errors import JobError, ShardjoinError, UserError
from ...protocol.home import find_token, token_path, write_private
from ...protocol.tls import require_strong
from .config import Cluster, Machine
from .ssh import Login, WayIn
from .wheels import digest_of, find_wheels

_AT_ONCE = 8  # sshd, and so a jump host, by default refuses some logins once ten are under way
_CLOCK_S = 10
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Say = Callable[[str], None]


@dataclass(frozen=True)
class Node:
    """A machine as it was found. `stamp` stands for all that its node was started with.

    A head's `members` are the hosts of its last launch, with their addresses.
    """

    login: Login
    cpus: int | None
    ip: str
    python: str
    builds: list[str]
    stamp: str | None
    members: dict[str, str]
    command: str


def bring_up(cluster: Cluster, path: Path, say: Say, confirm: Say) -> WayIn:
    """`confirm` is called before a node that runs is stopped."""
    if unset := [name for name in cluster.variables_used if name not in os.environ]:
        raise UserError(str(path), f"env refers to {' and '.join(unset)}, which is not set here.", "Export it.")
    wheels = find_wheels(cluster.install)
    digest = digest_of(wheels)
    head, *workers = nodes = _on_each(cluster.machines, lambda machine: _examine(cluster, machine, say))
    _require_alike(nodes)
    running = head.login.ask("cluster") or {"nodes": [], "token": None}
    token = _token(head, running["token"], path)
    launch = _Launch(cluster, head, _install(cluster, nodes, wheels, digest, say), token, say)

    alive = {node["ip"] for node in running["nodes"]}
    stale = [node for node in nodes if node.stamp != launch.stamp(node) or node.ip not in alive]
    stale = nodes if head in stale else stale
    members = {node.login.host: node.ip for node in nodes}
    gone = {host: ip for host, ip in head.members.items() if host not in members and ip not in members.values()}
    changed = {node.login.host: node.ip for node in stale} | gone
    if interrupted := [host for host, ip in changed.items() if ip in alive]:
        confirm(f"This stops the node on {', '.join(interrupted)}. Running jobs go on from a snapshot.")

    if head in stale:
        launch.stop_head(sum(node["jobs"] for node in running["nodes"]))
    for fault in _stop_each(cluster, gone, say):
        say(f"{fault.place} is no longer listed, but was not stopped: {fault.cause}")
        say(f"If it comes back, run there: {shlex.quote(head.command)} cluster stop")
    head.login.ask("remember", members=members)
    stale_workers = [node for node in workers if node in stale]
    _on_each(stale_workers, lambda node: node.login.ask("stop", forget=True))
    if head in stale:
        launch.start(head)
    _on_each(stale_workers, launch.start)
    if not stale and not gone:
        say("Each machine already runs this build.")
    _on_each([node for node in nodes if {*node.builds} - {launch.build}], launch.prune)
    launch.resume_jobs()
    say(f"The cluster is up. On its machines, the command is {shlex.quote(head.command)}")
    return WayIn(head.login.command, head.login.hostname, head.ip, cluster.port)


def take_down(cluster: Cluster, say: Say) -> None:
    """The head goes first, since its jobs need the workers for their last snapshots."""
    head, *workers = [machine.host for machine in cluster.machines]
    with suppress(ShardjoinError):  # the next step says why
        workers += [host for host in Login(cluster, head).ask("members") if host not in (head, *workers)]
    if faults := _stop_each(cluster, [head], say) + _stop_each(cluster, workers, say):
        fix = "A node may still run there. Give the command again once the machine answers."
        raise JobError(None, "\n".join(f"{fault.place}: {fault.cause}" for fault in faults), fix)


@dataclass(frozen=True)
class _Launch:
    cluster: Cluster
    head: Node
    build: str
    token: str = field(repr=False)
    say: Say

    def stamp(self, node: Node) -> str:
        start = [self.build, self._flags(node), self.cluster.folder, self.cluster.environment()]
        return hmac.new(self.token.encode(), json.dumps(start, sort_keys=True).encode(), "sha256").hexdigest()

    def stop_head(self, jobs: int) -> None:
        if self.head.stamp and (names := self.head.login.ask("note_jobs", build=self.build, expected=jobs)):
            self.say(f"Stopping {', '.join(names)} with a snapshot. If this launch fails, the next one resumes them.")
        self.head.login.ask("stop", forget=False)

    def start(self, node: Node) -> None:
        node.login.ask("start", build=self.build, token=self.token, flags=self._flags(node), stamp=self.stamp(node))
        self.say(f"{node.login.host}: the {'head' if node is self.head else 'worker'} has started.")

    def prune(self, node: Node) -> None:
        node.login.ask("prune", build=self.build)

    def resume_jobs(self) -> None:
        faults = []
        for name, fault in self.head.login.ask("resume_jobs").items():
            if fault:
                faults.append(f"The cluster is up, but {name} did not go on: {fault}")
            else:
                self.say(f"{name} goes on from its snapshot.")
        if faults:
            raise JobError(None, "\n".join(faults), "Its snapshot is kept. Mend that, and run shardjoin resume.")

    def _flags(self, node: Node) -> list[str]:
        port = self.cluster.port
        place = ["--port", str(port)] if node is self.head else ["--address", f"{self.head.ip}:{port}"]
        return [*place, "--listen", node.ip, *(["--cpus", str(node.cpus)] if node.cpus else [])]


def _examine(cluster: Cluster, machine: Machine, say: Say) -> Node:
    login, before_s = Login(cluster, machine.host), time.time()
    found = login.ask("describe")
    if (off_s := max(before_s - found["now_s"], found["now_s"] - time.time())) > _CLOCK_S:
        say(f"{machine.host}: its clock is {off_s:,.0f} s from this machine's. Jobs need them within a few seconds.")
    del found["now_s"]
    found["ip"] = machine.ip or found["ip"]
    try:
        is_usable = not ipaddress.IPv4Address(found["ip"]).is_loopback or not cluster.workers
    except ValueError:
        is_usable = False
    if not is_usable:
        cause = f"other nodes cannot reach it at {found['ip'] or 'the address that ssh used'}."
        raise UserError(machine.host, cause, f"List it with its IPv4 address, as in {{host: {machine.host}, ip: IP}}")
    return Node(login, machine.cpus, **found)


def _require_alike(nodes: list[Node]) -> None:
    head, seen = nodes[0], dict[str, str]()
    for node in nodes:
        if (other := seen.setdefault(node.ip, node.login.host)) != node.login.host:
            raise UserError(node.login.host, f"{other} is at {node.ip} too.", "List each machine once.")
        if node.python != head.python:
            cause = f"it has Python {node.python}, and the head has {head.python}. Ray needs the very same version."
            raise UserError(node.login.host, cause, "Install one version on all, and name it under install.python.")


def _token(head: Node, in_use: str | None, path: Path) -> str:
    """A cluster that runs keeps its token, or else its other users would be locked out."""
    own = find_token()
    if own and in_use and own != in_use:
        fix = (
            "Set SHARDJOIN_HOME to an empty folder, and cluster up fetches the cluster's token into it. "
            f"Or, to change the cluster's token, first run: shardjoin cluster down {shlex.quote(str(path))}"
        )
        raise UserError(head.login.host, "the cluster runs with another token than this machine has.", fix)
    token = own or in_use or secrets.token_hex(32)
    require_strong(token)
    if not own:
        write_private(token_path(), token + "\n")
    return token


def _install(cluster: Cluster, nodes: list[Node], wheels: list[Path], digest: str, say: Say) -> str:
    """Returns the name of the build."""
    options = {name: getattr(cluster.install, name) for name in ("extras", "packages", "offline", "reuse_packages")}
    recipe = json.dumps([digest, options, cluster.install.python, nodes[0].python])
    build = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    sizes = [(path.name, path.stat().st_size) for path in wheels]

    def install(node: Node) -> None:
        say(f"{node.login.host}: installing {wheels[0].name}, as build {build}.")
        node.login.ask("install", wheels, build=build, wheels=sizes, options=options)

    _on_each([node for node in nodes if build not in node.builds], install)
    return build


def _stop_each(cluster: Cluster, hosts: Iterable[str], say: Say) -> list[ShardjoinError]:
    """Gives the faults."""

    def stop(host: str) -> None:
        lines = Login(cluster, host).ask("stop", forget=True).splitlines()
        say("\n".join(f"{host}: {line}" for line in lines))

    return _attempt_each(hosts, stop)[1]


def _on_each(items: Iterable[_Item], act: Callable[[_Item], _Result]) -> list[_Result]:
    """One error names every machine that has failed."""
    results, faults = _attempt_each(items, act)
    places: defaultdict[tuple[str, str], dict[object, None]] = defaultdict(dict)
    for fault in faults:
        places[fault.cause, fault.fix][fault.place] = None
    errors = [ShardjoinError(", ".join(map(str, filter(None, at))), *words) for words, at in places.items()]
    if errors:
        raise type(faults[0])(None, "\n".join(map(str, errors)))
    return results


def _attempt_each(
    items: Iterable[_Item], act: Callable[[_Item], _Result]
) -> tuple[list[_Result], list[ShardjoinError]]:
    results, faults = [], []
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        for future in [pool.submit(act, item) for item in items]:
            try:
                results.append(future.result())
            except ShardjoinError as fault:
                faults.append(fault)
    finally:
        pool.shutdown(cancel_futures=True)  # after Ctrl-C, no further machine is begun
    return results, faults

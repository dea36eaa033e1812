"""The workers as Ray actors. Ray places them, tells of their loss and ends them; they talk over their own connections.

Ray's own restarts stay off: recovery discards every actor and restores a snapshot. The actors belong to their
supervisor, so they die with it.
"""

import logging
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ..coordinator.coordinator import Start
from ..network.endpoint import Address, Directory, Tls, listen
from ..network.runtime import NetworkRuntime
from ..network.station import Station
from ..protocol import home, scratch
from ..protocol.job import JobGraph, WorkerId
from ..snapshots.state_folder import Stamp
from ..supervisor.failures import SentFaultError
from ..supervisor.supervisor import InlineHost, LostError
from .lean import end_imports, keep_lean

# Actors reserve no CPU, so that a small machine can run any layout and jobs can share a cluster.
_OPTIONS: dict[str, Any] = {"num_cpus": 0, "enable_task_events": False}

_log = logging.getLogger("shardjoin")
_warnings: ContextVar[list[str]] = ContextVar("warnings")  # of the job whose coordinator is at work


class _Shell:
    def listen(self, job: JobGraph, identity: WorkerId, stamp: Stamp) -> Address:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, but only the supervisor acts
        with _faults_sent():
            scratch.sweep()
            if not job.plan.calls_python:
                keep_lean()
            self._station = Station()
            _log.addHandler(self._station)
            self._station.build(job, identity, stamp)
            ip = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
            self._tls, self._listener = _tls(), listen(ip)
            end_imports()
        host, port, *_ = self._listener.getsockname()
        return host, port

    def serve(self, directory: Directory) -> None:
        with _faults_sent():
            self._station.serve(directory, self._listener, self._tls)


# One class for each role, because Ray shows the class's name in the list of processes.
_ACTORS: dict[str, Any] = {
    role: ray.remote(type(role.title(), (_Shell,), {})) for role in ("router", "shard", "aggregator", "publisher")
}


class Actors:
    """Those of one attempt. One that has no place among `nodes` is put on this node."""

    def __init__(self, nodes: Mapping[WorkerId, str]) -> None:
        self._nodes = nodes
        self._actors: dict[WorkerId, Any] = {}
        self._calls: dict[WorkerId, Any] = {}  # the one that each is in

    def start(self, job: JobGraph, stamp: Stamp) -> None:
        shared = ray.put(job)
        for worker in job.members:
            # Left to itself, even with SPREAD, Ray may put several such actors on one node and none on another.
            node = self._nodes.get(worker) or ray.get_runtime_context().get_node_id()
            place = NodeAffinitySchedulingStrategy(node, soft=False)
            self._actors[worker] = _ACTORS[worker.role].options(**_OPTIONS, scheduling_strategy=place).remote()
            self._calls[worker] = self._actors[worker].listen.remote(shared, worker, stamp)

    def addresses(self, timeout_s: float) -> dict[WorkerId, Address] | None:
        try:
            return dict(zip(self._calls, ray.get(list(self._calls.values()), timeout=timeout_s), strict=True))
        except GetTimeoutError:
            return None
        except RayError as error:
            raise _plain(error) from error

    def serve(self, directory: Directory) -> None:
        shared = ray.put(directory)
        self._calls = {worker: actor.serve.remote(shared) for worker, actor in self._actors.items()}

    def ended(self) -> list[WorkerId]:
        done = set(ray.wait(list(self._calls.values()), num_returns=len(self._calls), timeout=0)[0])
        return [worker for worker, call in self._calls.items() if call in done]

    def fault_of(self, worker: WorkerId) -> Exception:
        try:
            ray.get(self._calls[worker])
        except RayError as error:
            return _plain(error)
        raise AssertionError("a station ends only with a fault")

    def kill(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)


class RayHost(InlineHost):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: Mapping[WorkerId, str] = {}  # where the next start puts each worker
        self._heard: list[str] = []
        _log.addFilter(_is_for_the_log)

    def start(self, start: Start) -> None:
        self._runtime = runtime = NetworkRuntime(Actors(self.nodes), _tls())
        self._heard = runtime.warnings
        super().start(start)

    def call(self, method: str, *arguments: object) -> Any:
        """Once the job is at work, what its coordinator logs goes the way of the workers' warnings."""
        if method == "begin":
            return super().call(method)
        token = _warnings.set(self._heard)
        try:
            return super().call(method, *arguments)
        finally:
            _warnings.reset(token)

    def discard(self) -> None:
        super().discard()
        scratch.sweep()


def _is_for_the_log(record: logging.LogRecord) -> bool:
    if (warnings := _warnings.get(None)) is not None:
        warnings.append(record.getMessage())
    return warnings is None


def _tls() -> Tls | None:
    """The job's own connections are encrypted wherever Ray's are."""
    if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
        return None
    from ..protocol.tls import client_context, server_context  # a job on loopback never loads its library

    token = home.find_token()
    assert token
    return Tls(client_context(token), server_context(token))


@contextmanager
def _faults_sent() -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        raise SentFaultError.of(fault) from fault


def _plain(error: RayError) -> Exception:
    """What an actor raised, without Ray's wrapping."""
    cause: Any = error
    while isinstance(cause, RayTaskError):
        cause = cause.cause
    if isinstance(cause, SentFaultError):
        cause = cause.unwrapped()
    if isinstance(cause, RayError):
        cause = LostError(f"an actor was lost ({type(cause).__name__})")
    cause.__cause__ = error
    return cast(Exception, cause)

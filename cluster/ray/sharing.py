"""Spreads a job over a cluster, but not onto a node that lacks its folders: a snapshot written there would be lost."""

import os
import random
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...connectors.storage.folder import Folder
from ...connectors.storage.listing import list_files, path_of
from ...plan.core.errors import UserError
from ..coordinator.coordinator import Start
from ..protocol.job import JobGraph, WorkerId
from ..protocol.release import release
from .actors import RayHost

_ANSWER_S = 60


@dataclass(frozen=True)
class _Witness:
    """A file that a node sees as it is here, or grown, only if it shares `subject`."""

    subject: str
    path: str
    size: int
    modified_s: int


class ClusterHost(RayHost):
    """Each start, and so each recovery and rescale, takes in the nodes that have joined since the last."""

    def __init__(self, say: Callable[[str], None], checked: Collection[str]) -> None:
        super().__init__()
        self._say, self._checked = say, set(checked)

    def start(self, start: Start) -> None:
        fit, faults = examine_nodes(start.job, self._checked)
        for fault in faults:
            self._say(f"{fault} The job stays off that node.")
        self._checked = set(fit)
        self.nodes = spread(start.job.workers, fit)
        super().start(start)


def spread(workers: Sequence[WorkerId], cpus: Mapping[str, float]) -> dict[WorkerId, str]:
    """Each role is dealt out by the nodes' CPUs. Ties fall at random, so that small jobs do not all take one node."""
    nodes = random.sample(list(cpus), len(cpus))
    loads: Counter[object] = Counter()
    places = {}
    for worker in workers:
        node = min(nodes, key=lambda node: ((loads[node, worker.role] + 0.5) / cpus[node], loads[node] / cpus[node]))
        loads.update([node, (node, worker.role)])
        places[worker] = node
    return places


def require_shared(job: JobGraph) -> set[str]:
    """The ids of the cluster's nodes, all of which can run the job."""
    fit, faults = examine_nodes(job, ())
    if faults:
        fix = "Each node needs the same release, and the same folders at the same paths: use a shared mount or s3://."
        raise UserError(job.name, "\n".join(faults), fix)
    return set(fit)


def cluster_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 1))


def examine_nodes(job: JobGraph, checked: Collection[str]) -> tuple[dict[str, float], list[str]]:
    """The CPUs of each node that can run the job, and what is wrong with each other."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    alive = {node["NodeID"]: node for node in nodes if node["Alive"]}
    fit = {ray.get_runtime_context().get_node_id(), *(alive.keys() & checked)}
    faults: dict[str, str] = {}
    for _ in range(2):  # an input file may be cleared away just as it is looked for
        if not (unknown := alive.keys() - fit):
            break
        with ExitStack() as stack:
            faults = _ask(unknown, list(_witnesses(job, stack)))
        fit |= unknown - faults.keys()
    cpus = {node: max(alive[node]["Resources"].get("CPU", 0), 0.1) for node in fit}
    return cpus, [f"The node at {alive[node]['NodeManagerAddress']} {fault}." for node, fault in faults.items()]


def _ask(nodes: Collection[str], witnesses: list[_Witness]) -> dict[str, str]:
    look: Any = ray.remote(num_cpus=0, max_retries=0)(_look)
    places = {node: NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes}
    own = release()
    answers = {node: look.options(scheduling_strategy=place).remote(witnesses, own) for node, place in places.items()}
    ray.wait(list(answers.values()), num_returns=len(answers), timeout=_ANSWER_S)
    faults = {}
    for node, answer in answers.items():
        try:
            faults[node] = ray.get(answer, timeout=0)
        except RayError as error:
            faults[node] = f"did not answer, or has no shardjoin ({type(error).__name__})"
    return {node: fault for node, fault in faults.items() if fault}


def _look(witnesses: list[_Witness], wanted: str) -> str:
    if release() != wanted:
        return "has another release of shardjoin"
    unseen = [witness.subject for witness in witnesses if not _is_seen(witness)]
    return f"does not share {', '.join(unseen)}" if unseen else ""


def _is_seen(witness: _Witness) -> bool:
    try:
        os.scandir(os.path.dirname(witness.path)).close()  # NFS then drops what it has cached of the folder
        found = os.stat(witness.path)
    except OSError:
        return False
    return int(found.st_mtime) == witness.modified_s or found.st_size > witness.size


def _witnesses(job: JobGraph, stack: ExitStack) -> Iterator[_Witness]:
    """An input is known by its newest file, and any other folder by a hidden file put there for a moment."""
    tables = [("input", table) for table in job.plan.input_tables]
    tables += [("output", output.table) for output in job.plan.outputs if output.table]
    folders = [(role, Folder.at(table.options["path"])) for role, table in tables if "path" in table.options]
    for role, folder in dict.fromkeys([*folders, *([("state folder", job.state)] if job.state else [])]):
        if not folder.is_local:
            continue
        with suppress(OSError):  # the source or the sink has better words for a path that cannot be used at all
            if role == "input" and (files := list_files(folder)):
                path = Path(path_of(folder, max(files, key=lambda file: file.modified_ns).inner))
            else:
                nearest = next(path for path in (Path(folder.path), *Path(folder.path).parents) if path.exists())
                path = nearest / f".shardjoin-probe-{secrets.token_hex(8)}"
                path.touch()
                stack.callback(path.unlink, missing_ok=True)
            found = path.stat()
            yield _Witness(f"the {role} {folder}", str(path), found.st_size, int(found.st_mtime))

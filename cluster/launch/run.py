"""From a plan and a command's flags to a running job."""

import os
import re
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Literal

from ...connectors.base import Json
from ...connectors.storage.folder import Folder
from ...connectors.storage.s3 import configured
from ...plan.core.errors import UserError
from ...plan.stages.plan import Plan
from ...shards.core.hashing import KEY_GROUPS
from ..monitor.job_record import JobRecord
from ..monitor.journal import Journal
from ..monitor.known_jobs import folder_of_job, state_folder_at
from ..protocol import scratch
from ..protocol.anchoring import anchored
from ..protocol.job import JobGraph, Layout
from ..ray.lean import end_imports
from ..snapshots import filter_history, lineage
from ..snapshots.published_output import require_output
from ..snapshots.state_folder import Manifest
from ..supervisor.opening import Decision, Opening
from ..supervisor.stores import check_state_store, explaining_store_faults
from ..supervisor.supervisor import Event, Host, InlineHost, Note, Supervisor
from ..supervisor.write_faults import explaining_write_faults
from .savepoints import SavepointOpening, refuse_if_succeeded

INLINE_BYTES = 512 << 20  # one process gets through this much in the time that Ray takes to start

RuntimeName = Literal["auto", "inline", "ray"]


@dataclass(frozen=True)
class RunOptions:
    name: str
    shards: int | None = None
    runtime: RuntimeName = "auto"
    address: str | None = None
    state_dir: str | None = None
    fresh: bool = False
    append: bool = False
    accept_partial: bool = False
    submitted: bool = False  # no client waits for it


class Run:
    """Building one refuses all that can be refused before Ray starts or anything is written.

    With a `record`, a job that has a state folder reports there, and other commands can watch and steer it.
    """

    def __init__(self, plan: Plan, options: RunOptions, record: JobRecord | None = None) -> None:
        _check(options)
        self.options, self.record = options, record and replace(record, shards=options.shards)
        self.job = JobGraph(options.name, anchored(plan), Layout(), state_folder_of(plan, options))
        self._notes: deque[str] = deque()
        with explaining_store_faults(options.name):
            self._opening = _opening(self.job, options)
            keeps_state = self._opening.needs_state or options.submitted
            if keeps_state:
                check_state_store(self.job.state)
            self._keep_without_firing()
            if not keeps_state:
                self.job = replace(self.job, state=None)
            self._decision = self._decide_without_filters() or self._opening.decide_at_once()
            if self.job.state:
                refuse_if_succeeded(self.job.state, self._decision.manifest)
                require_output(self._decision.run_of(self.job))
        self._supervisor: Supervisor | None = None
        self._journal: Journal | None = None
        self._early_stop: bool | None = None

    @property
    def nothing_to_do(self) -> bool:
        return self._decision.nothing_to_do

    @property
    def decision(self) -> Decision:
        """What the command will do, unless the state folder changes before it starts."""
        return self._decision

    @property
    def on_ray(self) -> bool:
        if self.nothing_to_do:
            return False
        if self.options.runtime != "auto":
            return self.options.runtime == "ray"
        return bool(self.options.address) or not self.job.plan.ends or self._input_bytes > INLINE_BYTES

    def events(self, host: Host | None = None) -> Generator[Event, None, None]:
        """Runs the job. Closing the iterator abandons it, as a crash would, but leaves no process behind."""
        scratch.sweep()
        with ExitStack() as stack, explaining_store_faults(self.job.name):
            stack.enter_context(closing(self._opening))
            if host is None:
                host = self._ray_host(stack) if self.on_ray else InlineHost()
            end_imports()
            self.job = replace(self.job, layout=self._layout(self.options.shards))
            asked = self.job.plan.settings.shards
            if not self.options.shards and asked and asked > self.job.layout.shards:
                self.say(f"parallelism.default is {asked}, but {self.job.layout.shards} shards are enough here.")
            if self.record and self.job.state:
                self._journal = stack.enter_context(Journal(self.job, self.record, self._obey, self.options.submitted))
            journal = self._journal
            self._supervisor = Supervisor(self.job, self._opening, host, journal.open if journal else None)
            if self._early_stop is not None:
                self._supervisor.stop(self._early_stop)
            for event in self._with_notes(stack.enter_context(closing(self._supervisor.run(self._decision)))):
                if journal:
                    journal.note(event, self._supervisor.attempt)
                yield event

    @property
    def is_at_work(self) -> bool:
        return bool(self._supervisor and self._supervisor.attempt)

    def say(self, text: str) -> None:
        self._notes.append(text)

    def stop(self, drain: bool = False) -> None:
        self._early_stop = drain
        if self._supervisor:
            self._supervisor.stop(drain)

    def snapshot_soon(self) -> None:
        if self._supervisor:
            self._supervisor.snapshot_soon()

    def rescale(self, shards: int) -> None:
        """Routers and aggregators follow too, by the CPUs that there are now."""
        assert self._supervisor
        if self._journal:
            self._journal.keep_shards(shards)
        self.job = replace(self.job, layout=self._layout(shards))
        self._supervisor.rescale(self.job.layout)

    def _saved(self) -> Manifest | None:
        """The snapshot or savepoint that the job may go on from."""
        saved = None if self.options.fresh else filter_history.newest_of(self.job.state)
        if isinstance(self._opening, SavepointOpening) and not (saved and saved.resumable):
            return self._opening.saved
        return saved if saved and saved.epoch and saved.resumable else None

    def _keep_without_firing(self) -> None:
        """Format 1 had no early rows in a result that updates, and ignored a lateness. Its state cannot gain them."""
        plan = self.job.plan
        plain = plan.final_only.with_scans(lambda scan: replace(scan, lateness_ms=0))
        if plan.asks_for_firing or plain.stages == plan.stages or not (saved := self._saved()) or saved.complete:
            return
        if lineage.has_stages_of(saved.description, plain):
            self._opening.close()
            self.job = replace(self.job, plan=anchored(plain))
            self._opening = _opening(self.job, self.options)
            self.say("This run began with no early results and no allowed lateness. It goes on so; a new run has them.")

    def _decide_without_filters(self) -> Decision | None:
        """Goes on with a run whose positions do not fit today's partition filters, by reading every folder."""
        has_filters = any(scan.table.partition_filter for scan in self.job.plan.scans.values())
        if not has_filters or not (saved := self._saved()):
            return None
        job = replace(self.job, plan=filter_history.fitted(self.job.plan, saved))
        if job.plan == self.job.plan or (saved.complete and saved.digest != self._opening.digest):
            return None
        with closing(opening := _opening(job, self.options)):
            decision = opening.decide_at_once()
        if not decision.manifest.epoch:  # a new run
            return None
        self._opening.close()
        self.job, self._opening = job, _opening(job, self.options)
        if not decision.nothing_to_do:
            self.say("This run began with another filter on partitions, or with none, so it reads every folder.")
        return decision

    def _obey(self, request: Json) -> None:
        match request:
            case ["stop" | "drain" as how]:
                self.stop(how == "drain")
            case ["snapshot"]:
                self.snapshot_soon()
            case ["rescale", int(shards)]:
                self.rescale(shards)

    def _with_notes(self, events: Iterator[Event]) -> Iterator[Event]:
        for event in events:
            while self._notes:
                yield Note(self._notes.popleft())
            yield event

    def _ray_host(self, stack: ExitStack) -> Host:
        """Ray reads its settings when it is imported, so each import waits until they are made."""
        if self.options.address:
            from ..ray.connection import connected_ray

            stack.enter_context(connected_ray(self.options.address))
            from ..ray.sharing import ClusterHost, require_shared

            return ClusterHost(self.say, require_shared(self.job))
        from ..ray.local import local_ray

        actors = len(replace(self.job, layout=self._layout(self.options.shards)).members)
        with explaining_write_faults(self.job.name):
            stack.enter_context(local_ray(actors, is_lean=not self.job.plan.calls_python))
        from ..ray.actors import RayHost

        return RayHost()

    def _cpus(self) -> int | None:
        """None for the inline runtime."""
        if not self.on_ray:
            return None
        if not self.options.address:
            return cpus_here()
        from ..ray.sharing import cluster_cpus

        return cluster_cpus()

    def _layout(self, shards: int | None) -> Layout:
        return layout_for(self.job.plan, shards, self._cpus(), self._input_bytes)

    @property
    def _input_bytes(self) -> int:
        return sum(position.get("bytes", 0) for position in self._decision.manifest.sources.values())


def layout_for(plan: Plan, shards: int | None, cpus: int | None, input_bytes: int) -> Layout:
    """`cpus` is None for the inline runtime."""
    settings = plan.settings
    half = max((cpus or 0) // 2, 1)
    # A live job pays for each worker in every round. Over finite input, routers and shards work in separate passes.
    enough, most_routers = (min(cpus, max(half, 2)), cpus) if cpus and plan.finite else (half, half)
    # A parallelism meant for a Flink cluster would swamp a laptop with processes.
    shards = shards or min(settings.shards or enough, max(cpus or 0, 8), KEY_GROUPS)
    reads = -(-input_bytes // settings.read_bytes) if plan.finite else most_routers
    routers = settings.routers or max(min(reads, most_routers), 1)
    return Layout(routers, shards, settings.aggregators or (max(shards // 4, 1) if cpus else 1))


def state_folder_of(plan: Plan, options: RunOptions) -> Folder:
    """--state-dir is the job's own folder. Flink's option names a folder that many jobs share."""
    if options.state_dir:
        return state_folder_at(configured(options.state_dir, plan.settings.s3))
    return folder_of_job(options.name, plan.settings)


def check_shards(shards: int | None) -> None:
    if shards is not None and not 1 <= shards <= KEY_GROUPS:
        raise UserError("--shards", f"{shards} is out of range.", f"Use 1 to {KEY_GROUPS} shards.")


def _opening(job: JobGraph, options: RunOptions) -> Opening:
    flags = options.fresh, options.append, options.accept_partial
    if savepoint := job.plan.settings.savepoint:
        return SavepointOpening(job, configured(savepoint, job.plan.settings.s3), *flags)
    return Opening(job, *flags)


def _check(options: RunOptions) -> None:
    if not re.fullmatch(r"[^/\\?#\x00-\x1f]{1,200}", options.name) or options.name in (".", ".."):
        cause = f"{options.name!r} cannot be a job's name, because that is also the name of its state folder."
        raise UserError("--name", cause, "Use up to 200 characters, and none of / \\ ? #.")
    check_shards(options.shards)
    if options.address and options.runtime == "inline":
        raise UserError("--address", "an inline job runs on no cluster.", "Drop --address or --runtime inline.")


def cpus_here() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

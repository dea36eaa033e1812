"""A job: its plan, its state folder, and how its stages lie on workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ...connectors.base import Delivery
from ...connectors.storage.folder import Folder
from ...plan.repeats import Repeats
from ...plan.stages.base import Role
from ...plan.stages.edges import Feed
from ...plan.stages.plan import Output, Plan
from ...plan.stages.tables import Table
from ...plan.stages.volatile.tracing import is_repeatable
from .records import record_tables

_PRINT_MS = 1000


class WorkerId(NamedTuple):
    role: Role | Literal["publisher", "coordinator"]
    number: int

    def __str__(self) -> str:
        return f"{self.role} {self.number}"


COORDINATOR, PUBLISHER = WorkerId("coordinator", 0), WorkerId("publisher", 0)


@dataclass(frozen=True)
class Layout:
    routers: int = 1
    shards: int = 1
    aggregators: int = 1

    @property
    def reads_per_round(self) -> int:
        """A router makes a parcel for each shard. With many, it reads more, so that parcels cost no more per row."""
        return min(max(self.shards // 8, 1), 16)


@dataclass(frozen=True)
class Edge:
    """A feed into one input of a stage. `number` tells apart the feeds of a UNION ALL."""

    stage: int
    port: int
    number: int
    feed: Feed


@dataclass(frozen=True)
class JobGraph:
    """A sink goes on under the name that it first had in the run. `deliveries` has those that now have another."""

    name: str
    plan: Plan
    layout: Layout
    state: Folder | None
    run_id: str = ""
    deliveries: Mapping[str, str] = field(default_factory=dict)
    is_replay: bool = False  # of rows that an earlier script has read
    fixed_now_ms: int | None = None  # what the clocks of a finite job show: the start of its run

    @cached_property
    def workers(self) -> list[WorkerId]:
        stages = range(len(self.plan.stages))
        return sorted({worker for stage in stages for worker in self.workers_of(stage)}, key=_upstream_first)

    @property
    def members(self) -> list[WorkerId]:
        """All whom the coordinator calls."""
        return [*self.workers, PUBLISHER] if self.state else self.workers

    def workers_of(self, stage: int) -> list[WorkerId]:
        return self._by_role[self.plan.stages[stage].role]

    @cached_property
    def _by_role(self) -> dict[Role, list[WorkerId]]:
        layout = self.layout
        counts: dict[Role, int] = {"router": layout.routers, "shard": layout.shards, "aggregator": layout.aggregators}
        return {role: [WorkerId(role, number) for number in range(count)] for role, count in counts.items()}

    @cached_property
    def edges(self) -> list[Edge]:
        return [
            Edge(index, port, number, feed)
            for index, stage in enumerate(self.plan.stages)
            for port, source in enumerate(stage.inputs)
            for number, feed in enumerate(source.feeds)
        ]

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """The script's own INSERTs, by the names of their sinks."""
        return {str(index): output for index, output in enumerate(self.plan.outputs) if not is_shown(output)}

    @cached_property
    def sinks(self) -> dict[str, Table]:
        """The tables written to, by a name that snapshots use: each INSERT's, and those of late and bad records."""
        tables = {name: output.table for name, output in self.outputs.items() if output.table}
        return tables | (record_tables(self.state) if self.state else {})

    @cached_property
    def inflating_joins(self) -> list[bool]:
        """For each join, whether it harms the result that a row matches more than once."""
        return list(map(Repeats(self.plan).inflate, self.plan.joins))

    def delivery(self, sink: str) -> Delivery:
        overwrite = sink in self.outputs and self.outputs[sink].overwrite
        name = self.deliveries.get(sink, sink)
        folder = (self.state or Folder.at(".")) / "staged" / name  # without a state folder, no sink stages anything
        return Delivery(self.name, f"{self.run_id}-{name}", folder, overwrite)

    @property
    def holds_output_back(self) -> bool:
        """Printed rows cannot be taken back, so a finite job prints at its end and starts over after a fault."""
        return self.plan.finite and any(map(is_shown, self.plan.outputs))

    @cached_property
    def snapshot_interval_ms(self) -> int:
        """Shorter, if snapshots serve only to let rows be printed."""
        interval_ms = self.plan.settings.snapshot_interval_ms
        return min(interval_ms, _PRINT_MS) if shown_once_saved(self.plan) and not self.outputs else interval_ms


def shown_once_saved(plan: Plan) -> set[int]:
    """The outputs whose rows could neither be withdrawn after a recovery, nor be known when they come again."""
    return {
        index
        for index, output in enumerate(plan.outputs)
        if is_shown(output) and not (plan.finite or output.input.changes.updates or is_repeatable(plan, output.input))
    }


def is_shown(output: Output) -> bool:
    """True if the rows go to whoever runs the job."""
    return output.table is None or output.table.options.get("connector") == "print"


def _upstream_first(worker: WorkerId) -> tuple[int, int]:
    return ("router", "shard", "aggregator").index(worker.role), worker.number

"""Decides whether a command resumes a run, begins a new one, or has nothing to do. Deciding writes nothing."""

import os
import secrets
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from ...connectors.base import Delivery, FiniteSource, Json, OutageError, PartitionEnds, Sink
from ...connectors.filesystem.source import unbundled
from ...connectors.outage import giving_up_when
from ...connectors.registry import open_sink, open_source
from ...connectors.reruns import Recognisable
from ...plan.core.errors import JobError, UserError
from ...plan.core.wall_clock import wall_clock_ms
from ...plan.stages.volatile.tracing import is_repeatable
from ..change.change import Change
from ..change.planning import Successor, plan_change
from ..change.scripts import Script
from ..change.succession import Succession
from ..inputs.starts import Starts
from ..protocol import records
from ..protocol.job import JobGraph
from ..snapshots import lineage
from ..snapshots.filter_history import newest_of
from ..snapshots.state_folder import Manifest, StateFolder
from ..workers.lookups import check_lookups
from .stores import check_table_stores

_FRESH = (
    "Undo the change to resume. Or pass --fresh, which forgets the snapshot and reads all input again; "
    "the output so far must then be moved away first, or it would be counted twice."
)


@dataclass(frozen=True)
class Decision:
    """`manifest` is what the run builds on, and `dropped` is the earlier run that a new one replaces.

    A decision to resume is provisional if a server is down, and is made again once that answers.
    """

    manifest: Manifest
    note: str = ""
    dropped: Manifest | None = None
    is_provisional: bool = False
    change: Change | None = None  # if the manifest is that of another script

    @property
    def nothing_to_do(self) -> bool:
        return self.manifest.complete

    def run_of(self, job: JobGraph) -> JobGraph:
        return (self.change.draft if self.change else self.manifest).run_of(job)


class Opening:
    def __init__(self, job: JobGraph, fresh: bool = False, append: bool = False, accepts_partial: bool = False) -> None:
        self._job, self._fresh, self._append, self._accepts_partial = job, fresh, append, accepts_partial
        self._sources = {index: open_source(scan.table, scan.fields) for index, scan in job.plan.scans.items()}
        self._sinks = {name: open_sink(job.sinks[name]) for name in job.outputs}
        self._durable = {name: sink for name, sink in self._sinks.items() if sink.durable}
        self.description = lineage.describe(
            job.plan,
            {index: source.identity for index, source in self._sources.items()},
            {name: sink.identity for name, sink in self._sinks.items()},
        )
        self.digest = lineage.digest(job.plan, self.description)
        self._starts = Starts(job, self._sources)
        self._is_damaged = False
        self._remade: list[str] = []  # the outputs whose run goes on in a target that was made anew

    @property
    def needs_state(self) -> bool:
        skips = any(source.skips_bad_records for source in self._sources.values())
        return bool(self._durable) or not self._job.plan.finite or skips or self._job.plan.settings.rejects_failing_rows

    @cached_property
    def gathering(self) -> dict[str, PartitionEnds | None]:
        """The outputs that choose what each snapshot publishes, with the ends of their partitions if they mark them."""
        plan, outputs = self._job.plan, self._job.outputs
        return {name: sink.partition_ends(plan, outputs[name]) for name, sink in self._sinks.items() if sink.gathers}

    def check_sinks(self) -> None:
        self.gathering  # noqa: B018
        for name, sink in self._sinks.items():
            sink.check()
            output = self._job.outputs[name]
            inside = [source.identity for source in self._sources.values()] + [str(self._job.state), os.getcwd()]
            for path in inside if output.overwrite else ():
                if f"{path}/".startswith(f"{sink.identity}/") and "/." not in path.removeprefix(sink.identity):
                    cause = f"INSERT OVERWRITE would delete the files in {sink.identity}, and so those in {path}."
                    raise UserError(output.place, cause, "Write to a folder that holds nothing but this output.")

    def decide_at_once(self) -> Decision:
        """Checks the tables and decides. A job that resumes leaves an outage to its supervisor, which can show it."""
        prior = self._resumable()
        try:
            with giving_up_when(lambda: prior is not None):
                self.check_tables()
                return self.decide()
        except OutageError as outage:
            if prior is None:
                raise
            return Decision(prior, f"resumes once table {vars(outage)['table']} answers.", is_provisional=True)

    def check_tables(self) -> None:
        check_table_stores(self._job.plan)
        self.check_sinks()
        check_lookups(self._job.plan)

    def decide(self) -> Decision:
        self._is_damaged, self._remade = False, []
        try:
            prior = StateFolder(self._job.state).newest() if self._job.state and self.needs_state else None
        except JobError:
            if not self._fresh:
                raise
            prior, self._is_damaged = None, True
        self._starts.consider(prior, self._is_damaged, self._fresh or self._replaces(prior))
        if prior and self._durable and not self._fresh and (decision := self._build_on(prior, str(self._job.state))):
            return decision
        if prior and prior.resumable and not (self._durable or self._fresh or prior.complete):
            cause = "this folder holds the snapshot of a job with a sink, which a job that only prints would replace."
            raise UserError(str(self._job.state), cause, "Give this job another --name.")
        # Before the user is told to delete any output, it must be known that the input can be read again.
        positions = {str(index): self._starts.position(index) for index in self._sources}
        written_to = sorted({*self._written_to(prior)}) if prior else []
        for name, sink in self._durable.items():
            self._refuse_doubling(name, sink, written_to)
        run_id, now_ms = secrets.token_hex(6), wall_clock_ms()
        manifest = Manifest(self._job.name, run_id, self.description, self.digest, positions, now_ms, written_to)
        note = f"begins a new run. {' '.join(self._starts.notes)}" if self._starts.notes else ""
        return Decision(replace(manifest, resumable=bool(self._durable)), note, prior)

    def prepare(self, manifest: Manifest) -> None:
        """Puts into the claimed state folder whatever the decided manifest needs and it lacks."""
        self._starts.save(adds=not self._fresh and (self._append or not self._durable))
        if self._is_damaged:
            self._clear_records()
        for name, sink in self._durable.items():
            if name in self._remade and isinstance(sink, Recognisable):
                sink.adopt(self._delivery(name, manifest))

    def clear(self, dropped: Manifest) -> None:
        """Removes what a replaced run had staged and, unless its output is added to, its late and bad records."""
        discard_staged(dropped.run_of(self._job))
        self._clear_records()

    def close(self) -> None:
        for sink in self._sinks.values():
            sink.close()

    def _resumable(self) -> Manifest | None:
        """The unfinished run that the script fits as it is, and whose addresses are therefore known to be right."""
        prior = newest_of(self._job.state) if self._durable and not self._fresh else None
        if prior and not prior.complete:
            with suppress(UserError):
                lineage.fit(prior.description, self.description, self._job.plan.finite)
                return prior
        return None

    def _clear_records(self) -> None:
        state = self._job.state
        for folder in (state / name for name in (records.LATE, records.REJECTED) if state and not self._append):
            for name in folder.names():
                if not name.startswith("."):
                    folder.delete(name)

    def _replaces(self, prior: Manifest | None) -> bool:
        """Whether a new run would stand in for the prior one, and not follow it."""
        if not (prior and prior.resumable and self._durable) or self._append:
            return False
        if all("versions" in position for position in prior.sources.values()):  # finite, so it committed nothing
            return bool(prior.epoch) and not prior.complete
        targets = {output["shape"]["target"] for output in prior.description["outputs"]}
        return not prior.complete or any(sink.identity in targets for sink in self._durable.values())

    def _build_on(self, prior: Manifest, place: str) -> Decision | None:
        if prior.complete:
            contents = {name: sink.contents() for name, sink in self._sinks.items()}
            # Nothing says whether a table that was looked up is still the same, and the clocks are not.
            same = (plan := self._job.plan).finite and prior.contents == contents and not plan.lookups
            same = same and all(is_repeatable(plan, output.input) for output in plan.outputs)
            same = same and lineage.has_same_output(plan, prior.description, prior.digest, self.description)
            if same and not self._changed_input(prior, True) and not self._remade_outputs(prior):
                return Decision(
                    prior, "has finished, and its script, input and output are unchanged: nothing to write."
                )
            return None
        succession = self._succession(prior)
        if self._may_change(prior) and (decision := self._change_if_needed(prior, place, succession)):
            return decision
        remade = self._remade_outputs(prior)
        if self._job.plan.finite and (not prior.epoch or self._output_was_deleted(prior) or remade):
            return None
        try:
            prior = replace(prior, description=succession.readdressed())
            lineage.fit(prior.description, self.description, self._job.plan.finite)
            if not prior.finished and (change := self._changed_input(prior, False)):
                raise UserError(None, f"the input has changed under a saved position: {change}.")
        except UserError as misfit:
            if misfit.place:  # not about the snapshot
                raise
            if not prior.counters.get("rows_in"):  # nothing was read, so there is nothing to lose
                return None
            raise UserError(place, misfit.cause, _FRESH) from None
        note, self._remade = f"resumes from snapshot {prior.epoch} in {place}.", remade
        for index in sorted(self._job.plan.reloaded & self._sources.keys()):
            if change := self._change_in(prior.sources[str(index)], index):
                note += f" It reads {self._job.plan.scans[index].table.name} anew, since {change}."
        for name in remade:
            cause = f"{self._durable[name].identity} was deleted or made anew, and lacks the job's output so far."
            if not self._append:
                fix = "Pass --fresh to write all of it again, or --append to go on without it."
                raise UserError(self._job.outputs[name].place, cause, fix)
            note += f" {cause}"
        return Decision(prior, note)

    def _may_change(self, prior: Manifest) -> bool:
        """True for an unbounded run that has read rows."""
        was_unbounded = any("partitions" in position for position in prior.sources.values())
        return was_unbounded and bool(prior.counters.get("rows_in")) and not (self._job.plan.finite or prior.finished)

    def _change_if_needed(self, prior: Manifest, place: str, succession: Succession) -> Decision | None:
        """The state may fit, while an output has other stages, or a table holds rows that no longer stand."""
        description = succession.readdressed()
        try:
            lineage.fit(description, self.description, finite=False)
        except UserError:
            return self._change(prior, place, succession)
        old, new, outputs = Script(description), Script(self.description), self._job.outputs
        tables = [int(name) for name in self._durable if outputs[name].input.changes.updates]
        has_other_stages = any(old.feeds(index) != new.feeds(index) for index in map(int, self._durable))
        if has_other_stages or any(old.outputs[index]["filter"] != new.outputs[index]["filter"] for index in tables):
            return self._change(prior, place, succession)
        if any(old.has_other_values(index, new.outputs[index]["inputs"][0]) for index in tables):
            with suppress(UserError):  # without a replay, each key gets the new values when it next changes
                decision = self._change(prior, place, succession)
                return None if decision.change and decision.change.obstacles else decision
        return None

    def _change(self, prior: Manifest, place: str, succession: Succession) -> Decision:
        plan = self._job.plan
        scans = succession.of_scans()
        if not scans:
            cause = "the script reads none of the sources that the job in this folder has read."
            raise UserError(place, cause, f"If it is another job, give it another --name. {_FRESH}")
        outputs, moved = succession.of_outputs()
        for index, old in scans.items():
            if other := self._changed_scan(prior.sources[str(old)], index, False):
                raise UserError(place, f"the input has changed under a saved position: {other}.", _FRESH)
        for name, sink in self._durable.items():
            if int(name) not in outputs.keys() - moved:
                self._refuse_doubling(name, sink, self._written_to(prior))
        parts = self._sources, scans, outputs, moved, self._starts.position, self._accepts_partial
        change = plan_change(prior, Successor(plan, self.description, self.digest, *parts))
        if change.obstacles and not self._accepts_partial:
            cause = "the job cannot go on exactly with the changed script, so nothing was touched: "
            partial = "; ".join(dict.fromkeys(each.partial for each in change.obstacles))
            fix = f"{_FRESH} Or pass --accept-partial to go on all the same: {partial}."
            raise UserError(place, f"{cause}{'; '.join(each.cause for each in change.obstacles)}.", fix)
        partial_lines = (f"Partial, since {each.cause}: {each.partial}." for each in change.obstacles)
        lines = f"goes on from snapshot {prior.epoch} in {place} with a changed script.", *change.lines, *partial_lines
        return Decision(prior, "\n  ".join(lines), change=change)

    def _succession(self, prior: Manifest) -> Succession:
        return Succession(prior, self._job, self.description, self._sources, self._durable)

    def _changed_input(self, prior: Manifest, finished: bool) -> str:
        changes = (self._changed_scan(prior.sources[str(index)], index, finished) for index in self._sources)
        return next(filter(None, changes), "")

    def _changed_scan(self, saved: Json, index: int, finished: bool) -> str:
        plan, source = self._job.plan, self._sources[index]
        is_fixed = isinstance(source, FiniteSource) and (finished or not source.keeps_splits)
        if not is_fixed or (index in plan.reloaded and not plan.finite):
            return ""
        return self._change_in(saved, index, may_go=not plan.finite)

    def _change_in(self, saved: Json, index: int, may_go: bool = False) -> str:
        """Beside unbounded input, a file `may_go` once all of it has been read."""
        try:
            position = self._starts.position(index)
        except UserError:
            if may_go and not saved["unread"]:  # and its folder with it
                return ""
            raise
        before, now = unbundled(saved["versions"]), unbundled(position["versions"])
        if may_go:
            unread = unbundled({origin: version for origin, version, *_ in saved["unread"]})
            before = {origin: version for origin, version in before.items() if origin in now or origin in unread}
        for origin in sorted({*before, *now}):
            if before.get(origin) != now.get(origin):
                change = "is new" if origin not in before else "was modified" if origin in now else "is gone"
                return f"{origin} {change}"
        if "ends" in saved and saved["ends"] != position.get("ends"):
            return f"{self._sources[index].identity} ends elsewhere"
        return ""

    def _delivery(self, name: str, manifest: Manifest) -> Delivery:
        return manifest.run_of(self._job).delivery(name)

    def _has_written(self, name: str, manifest: Manifest) -> bool | None:
        sink = self._durable[name]
        return sink.has_written(self._delivery(name, manifest), False) if isinstance(sink, Recognisable) else None

    def _remade_outputs(self, prior: Manifest) -> list[str]:
        return [name for name in self._durable if self._has_written(name, prior) is False]

    def _output_was_deleted(self, prior: Manifest) -> bool:
        """Resuming would then leave out the rows that were published before."""
        published = [sink for name, sink in self._durable.items() if name in prior.published]
        return any(sink.contents() == "" for sink in published)

    def _written_to(self, prior: Manifest) -> list[str]:
        outputs = prior.description["outputs"]
        targets = [output["shape"]["target"] for output in outputs] if prior.counters.get("rows_in") else []
        return [*prior.written_to, *targets]

    def _refuse_doubling(self, name: str, sink: Sink, written_to: list[str]) -> None:
        output = self._job.outputs[name]
        if output.overwrite or self._append:
            return
        contents = sink.contents()
        if contents:
            cause = f"{sink.identity} already holds output, and a new run would count on top of it."
            fix = "Delete it, write INSERT OVERWRITE to replace it, or pass --append to add to it."
            raise UserError(output.place, cause, fix)
        known = sink.has_written(self._job.delivery(name), True) if isinstance(sink, Recognisable) else None
        if contents is None and (sink.identity in written_to if known is None else known):
            effect = "add to that"
            if output.table and output.table.primary_key:
                effect += ", replacing the rows of the keys that it writes"
            cause = f"an earlier run of {self._job.name} has written to {sink.identity}, and a new one would {effect}."
            raise UserError(output.place, cause, "Pass --append if that is what you want.")


def discard_staged(job: JobGraph) -> None:
    """Deletes all that the job's run has staged, committed or not."""
    for name, table in job.sinks.items():
        with closing(open_sink(table)) as sink:
            sink.sweep(job.delivery(name), lambda _: True)

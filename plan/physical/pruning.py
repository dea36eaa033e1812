"""Drops the columns that nothing reads, tells sources which members of the others are read, and fuses projections."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from ..core.types import BOOLEAN, MAX_DEPTH
from ..expressions.predicates import substitute, walk
from ..expressions.tree import Call, Column, Expression, Literal, columns_of
from ..stages.base import Stage
from ..stages.columns import FINAL, WINDOW_COLUMNS
from ..stages.edges import (
    AddWindows,
    Apply,
    Feed,
    Filter,
    Input,
    OnlyLate,
    Project,
    Step,
    Unnest,
    WithoutLate,
    only_columns,
)
from ..stages.plan import Plan
from ..stages.tables import MemberPath

_Paths = Mapping[str, Collection[MemberPath]]  # what is read of each column
_WHOLE: Collection[MemberPath] = [()]


def prune_columns(plan: Plan) -> Plan:
    needs: list[set[str]] = [set() for _ in plan.stages]

    def prune(source: Input, needed: Collection[str], filler: str = "$row") -> Input:
        schema = only_columns(source.schema, needed)
        feeds = []
        for feed in source.feeds:
            steps, reads = _prune_steps(feed.steps, set(schema.names))
            needs[feed.stage] |= reads
            if not schema:
                steps.append(Project(((filler, Literal(True, BOOLEAN)),)))
            feeds.append(Feed(feed.stage, tuple(steps)))
        return Input(tuple(feeds), schema or pa.schema([(filler, pa.bool_())]), source.changes.within(schema.names))

    outputs = tuple(replace(output, input=prune(output.input, output.input.schema.names)) for output in plan.outputs)
    # A stage comes before its readers, so going backwards it knows all that they need.
    stages = [stage.pruned(needs[index], prune) for index, stage in reversed(list(enumerate(plan.stages)))]
    return replace(plan, stages=tuple(stages[::-1]), outputs=outputs)


def prune_members(plan: Plan) -> Plan:
    """No type changes. An unbounded job may resume and read other members, so the rows that it holds stay whole."""
    needs: list[dict[str, set[MemberPath]]] = [defaultdict(set) for _ in plan.stages]
    stages = list(plan.stages)

    def note(source: Input, carried: _Paths) -> None:
        after = {name: carried.get(name, _WHOLE) for name in source.schema.names}
        for feed in source.feeds:
            before = _paths_before(feed.steps, after)
            for name in stages[feed.stage].schema.names:
                needs[feed.stage][name].update(_WHOLE if before is None else before.get(name, ()))

    for output in plan.outputs:
        note(output.input, {})
    for index, stage in reversed(list(enumerate(stages))):
        for port, source in enumerate(stage.inputs):
            note(source, {name: needs[index][name] for name in stage.carried(port) if plan.finite})
        if (scan := plan.scans.get(index)) and not scan.gives_changes:
            read = _paths_before([scan.computed], needs[index] | dict.fromkeys(scan.table.primary_key, _WHOLE)) or {}
            partly = {name: frozenset(paths) for name, paths in read.items() if () not in paths}
            fields = tuple(replace(field, paths=partly.get(field.name, frozenset())) for field in scan.fields)
            stages[index] = replace(scan, fields=fields)
    return replace(plan, stages=tuple(stages))


def _paths_before(steps: Sequence[Step], needed: _Paths | None) -> _Paths | None:
    """None stands for all of every column."""
    for step in reversed(steps):
        if isinstance(step, Project):
            reads = [read for name, value in step.columns for read in _paths_in(value, (needed or {}).get(name))]
        elif isinstance(step, Filter) and needed is not None:
            reads = [*needed.items(), *_paths_in(step.condition)]
        else:
            needed = needed if isinstance(step, AddWindows | OnlyLate | WithoutLate) else None
            continue
        merged: dict[str, set[MemberPath]] = defaultdict(set)
        for name, paths in reads:
            merged[name].update(paths)
        needed = merged
    return needed


def _paths_in(
    value: Expression, paths: Collection[MemberPath] | None = None
) -> Iterator[tuple[str, Collection[MemberPath]]]:
    """What an expression reads of each column, if only these paths of its own value are read."""
    match value:
        case Column(name):
            yield name, paths or _WHOLE
        case Call("FIELD", (row,), constants=(str(name),)):
            yield from _paths_in(row, [(name, *path) for path in paths or _WHOLE])
        case Call("ITEM", (entries, Literal(str(key)))) if entries.type.name == "MAP":
            yield from _paths_in(entries, [(key,)])
        case Call(_, arguments):
            for argument in arguments:
                yield from _paths_in(argument)


def drop_idle_projections(plan: Plan) -> Plan:
    stages = tuple(stage.with_inputs([_tidy(each, plan.stages) for each in stage.inputs]) for stage in plan.stages)
    outputs = tuple(replace(output, input=_tidy(output.input, plan.stages)) for output in plan.outputs)
    return replace(plan, stages=stages, outputs=outputs)


def _reads(project: Project) -> set[str]:
    return {name for _, value in project.columns for name in columns_of(value)}


def _prune_steps(steps: Sequence[Step], needed: set[str]) -> tuple[list[Step], set[str]]:
    """Gives the steps that make the `needed` columns, and the columns that they read."""
    kept: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Filter):
            needed = needed | columns_of(step.condition)
        elif isinstance(step, Project):
            step = Project(tuple(column for column in step.columns if column[0] in needed))
            needed = _reads(step)
            if not step.columns:
                continue
            if kept and isinstance(kept[-1], Project) and (fused := _fuse(step, kept[-1])):
                kept.pop()
                step = fused
        elif isinstance(step, AddWindows):
            needed = needed - {*WINDOW_COLUMNS} | {step.window.time}
        elif isinstance(step, Unnest):
            needed = step.before({step.ITEM, *needed, *(columns_of(step.condition) if step.condition else ())})
        elif isinstance(step, Apply):
            needed = set(step.reads) | (needed & {FINAL})
        kept.append(step)
    return kept[::-1], needed


def _fuse(first: Project, second: Project) -> Project | None:
    """None if one projection would compute something twice, or nest too deeply."""
    values: dict[str, Expression] = dict(first.columns)
    uses = Counter(part.name for _, value in second.columns for part in walk(value) if isinstance(part, Column))
    if any(count > 1 and isinstance(values[name], Call) for name, count in uses.items()):
        return None
    fused = Project(tuple((name, substitute(value, values)) for name, value in second.columns))
    return fused if _depth(fused) <= max(MAX_DEPTH, _depth(first), _depth(second)) else None


def _depth(project: Project) -> int:
    level, depth = [value for _, value in project.columns], 0
    while level := [argument for value in level if isinstance(value, Call) for argument in value.arguments]:
        depth += 1
    return depth


def _tidy(source: Input, stages: Sequence[Stage]) -> Input:
    feeds = []
    for feed in source.feeds:
        names = stages[feed.stage].schema.names
        steps: list[Step] = []
        for step in feed.steps:
            if isinstance(step, Project):
                if [(name, getattr(value, "name", None)) for name, value in step.columns] == [(n, n) for n in names]:
                    continue
                names = [name for name, _ in step.columns]
            elif isinstance(step, AddWindows):
                names = [*names, *WINDOW_COLUMNS]
            elif isinstance(step, Unnest):
                names = [*(name for name in names if name != step.COLLECTION), step.ITEM, step.ORDINAL]
            elif isinstance(step, Apply):
                names = [*step.schema.names, *[FINAL] * (FINAL in names)]
            steps.append(step)
        feeds.append(Feed(feed.stage, tuple(steps)))
    return replace(source, feeds=tuple(feeds))

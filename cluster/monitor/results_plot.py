"""The lines to plot for a result that has a rate by time: one for each group, so no two rates are ever merged."""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import pyarrow as pa

from ...connectors.base import Json
from ...plan.expressions.predicates import walk
from ...plan.expressions.tree import Call, Literal
from ...plan.stages.columns import FINAL
from ...plan.stages.edges import AddWindows
from ...plan.stages.origins import expressions_behind, origins
from ...plan.stages.plan import Output, Plan
from ..workers.sampling import TIMES, count_column, is_count, is_fraction, is_rate, is_time, time_column, times_ms

_LINES, _GROUPS, _LABEL_CHARS = 6, 200, 80
_PERCENT = re.compile(r"pct|percent|%", re.IGNORECASE)

Group = tuple[str | None, ...]


@dataclass(frozen=True)
class Shape:
    """What a result's columns are for. `count` says which groups are the largest."""

    is_aggregated: bool
    time: str | None
    rate: str | None
    groups: tuple[str, ...]
    count: str | None
    is_quotient: bool  # the rate is known not to be scaled, so 0.5 may be shown as 50%
    is_early: bool
    has_instants: bool  # its time is no reading of a wall clock
    final: str | None  # the column that holds IS_FINAL(), in an early result


def shape_of(plan: Plan, output: Output) -> Shape:
    final = next((name for name in output.input.schema.names if output.firing and _is_final(plan, output, name)), None)
    fields = [field for field in output.input.schema if field.name != final]
    aggregated = [field for field in fields if _is_measure(plan, output, field.name)]
    measures = aggregated or [field for field in fields if is_fraction(field) or is_count(field)]
    keys = [field for field in fields if field not in measures]
    times = [field for field in keys if is_time(field) and origins(plan, output.input, field.name)]
    rate = next((field.name for field in measures if is_rate(field)), None)
    time = time_column(times, by_end=_cumulates(plan))
    return Shape(
        bool(aggregated),
        time,
        rate,
        tuple(field.name for field in keys if not is_time(field)),
        count_column([field for field in measures if field.type == pa.int64()]),
        rate is not None and not _PERCENT.search(rate) and _is_quotient(plan, output, rate),
        bool(output.firing),
        time is not None and bool(getattr(output.input.schema.field(time).type, "tz", None)),
        final,
    )


def early_rows(rows: pa.RecordBatch, shape: Shape) -> list[bool]:
    """Which may still change. If an early result does not say, that is all."""
    return (
        [not final for final in rows.column(shape.final).to_pylist()] if shape.final else [shape.is_early] * len(rows)
    )


@dataclass(frozen=True)
class _Point:
    rate: float | None
    count: int
    is_early: bool
    is_restored: bool = False  # it may come again, and differ


class Plot:
    def __init__(self, shape: Shape, label: str, updates: bool) -> None:
        self._shape, self._label, self._updates = shape, label, updates
        self._points: dict[int, dict[Group, _Point]] = defaultdict(dict)  # by time and group
        self._ambiguous: set[int] = set()  # times at which one group had two rates

    def add(self, rows: pa.RecordBatch) -> None:
        for time_ms, group, point in self._read(rows):
            if point.rate is not None and math.isfinite(point.rate):
                known = self._points[time_ms].get(group, point)
                if known.rate != point.rate and not (self._updates or known.is_restored):
                    self._ambiguous.add(time_ms)
                self._points[time_ms][group] = point
        self._points = defaultdict(dict, sorted(self._points.items())[-TIMES:])
        self._ambiguous.intersection_update(self._points)
        for time_ms, points in self._points.items():
            if len(points) > 2 * _GROUPS:
                self._points[time_ms] = dict(sorted(points.items(), key=lambda point: point[1].count)[-_GROUPS:])

    def restore(self, view: Json) -> None:
        """Takes the lines of an earlier view, if it plots the same thing."""
        if (view["value"], tuple(view.get("groups", ()))) != (self._shape.rate, self._shape.groups):
            return
        for line in view["lines"]:
            for (time_ms, rate), count in zip(line["points"], line.get("counts", ()), strict=False):
                is_early = line["early_from"] is not None and time_ms >= line["early_from"]
                self._points[time_ms][tuple(line["group"])] = _Point(rate, count, is_early, is_restored=True)
        self._points = defaultdict(dict, sorted(self._points.items()))

    def withdraw(self, rows: pa.RecordBatch) -> None:
        for time_ms, group, _ in self._read(rows):
            self._points.get(time_ms, {}).pop(group, None)

    def forget_times_of(self, rows: pa.RecordBatch) -> None:
        for time_ms in set(times_ms(rows.column(self._shape.time)).to_pylist()):
            self._points.pop(time_ms, None)

    def view(self) -> Json:
        """None if the columns do not tell the rows of one time apart, since any one of their rates would mislead."""
        if self._ambiguous:
            return None
        counts = Counter[Group]()
        for points in self._points.values():
            counts.update({group: point.count for group, point in points.items()})
        lines = [
            {
                "label": self._spell(group),
                "group": group,
                "counts": [point.count for _, point in self._line(group)],
                "points": [[time_ms, point.rate] for time_ms, point in self._line(group)],
                "early_from": next((time_ms for time_ms, point in self._line(group) if point.is_early), None),
            }
            for group in sorted((group for group, _ in counts.most_common(_LINES)), key=self._spell)
        ]
        shape = self._shape
        kinds = {"is_quotient": shape.is_quotient, "has_instants": shape.has_instants}
        return {"value": shape.rate, "groups": shape.groups, **kinds, "lines": lines}

    def _line(self, group: Group) -> list[tuple[int, _Point]]:
        return [(time_ms, points[group]) for time_ms, points in self._points.items() if group in points]

    def _spell(self, group: Group) -> str:
        return " · ".join("NULL" if value is None else value[:_LABEL_CHARS] for value in group) or self._label

    def _read(self, rows: pa.RecordBatch) -> list[tuple[int, Group, _Point]]:
        shape = self._shape
        times = times_ms(rows.column(shape.time)).to_pylist()
        rates = rows.column(shape.rate).cast(pa.float64()).to_pylist()
        counts = rows.column(shape.count).fill_null(0).to_pylist() if shape.count else [1] * len(rows)
        early = early_rows(rows, shape)
        points = [_Point(*point) for point in zip(rates, counts, early, strict=True)]
        keys = [rows.column(name).to_pylist() for name in shape.groups]
        return [
            (time_ms, tuple(None if value is None else str(value) for value in group), point)
            for time_ms, point, *group in zip(times, points, *keys, strict=True)
            if time_ms is not None
        ]


def _is_measure(plan: Plan, output: Output, name: str) -> bool:
    groups = ((plan.stages[index].aggregation, column) for index, column in origins(plan, output.input, name))
    return any(measure.name == column for each, column in groups if each for measure in each.measures)


def _is_final(plan: Plan, output: Output, name: str) -> bool:
    is_computed = any(isinstance(value, Call) for value in expressions_behind(plan, output.input, name))
    return not is_computed and any(column == FINAL for _, column in origins(plan, output.input, name))


def _is_quotient(plan: Plan, output: Output, name: str) -> bool:
    """True of clicks / views and of AVG(CASE ... THEN 1.0 ELSE 0 END), but not of 100.0 * clicks / views."""
    parts = [part for value in expressions_behind(plan, output.input, name) for part in walk(value)]
    factors = [
        factor.value
        for part in parts
        if isinstance(part, Call) and part.function in ("*", "/", "CASE")
        for argument in part.arguments
        for factor in walk(argument)
        if isinstance(factor, Literal) and (factor.type.name == "DECIMAL" or isinstance(factor.value, int | float))
    ]
    is_computed = any(isinstance(part, Call) and part.function in ("/", "CASE") for part in parts)
    return is_computed and all(factor in (None, 0, 1) for factor in factors)


def _cumulates(plan: Plan) -> bool:
    windows = [window for stage in plan.stages for window in stage.windows]
    feeds = [feed for stage in plan.stages for source in stage.inputs for feed in source.feeds]
    windows += [step.window for feed in feeds for step in feed.steps if isinstance(step, AddWindows)]
    return any(window.kind == "cumulate" for window in windows)

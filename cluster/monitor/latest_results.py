"""An output's latest rows as text, and its plot."""

import json
from collections import deque
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from ...connectors.base import Json
from ...connectors.formats.base import encode_json_lines
from ...plan.stages.columns import RETRACT
from ...plan.stages.plan import Output, Plan
from ..workers.sampling import PARTIAL, ROWS
from .results_plot import Plot, early_rows, shape_of

_CELL_CHARS = 80
_WAITING_SAMPLES = 256


class LatestResults:
    """`add` is cheap and may be called from another thread. Work is done only for a `view`.

    `earlier` is the last view before a resume or a recovery. If it `is_exact`, the job goes on just after it, and its
    rows stay below the new ones. Otherwise some will come again, so they show only until the first new row.
    """

    def __init__(self, plan: Plan, output: Output, earlier: Json = None, is_exact: bool = False) -> None:
        self._label, self._shape = output.label, shape_of(plan, output)
        self._updates = output.input.changes.updates
        self._schema = output.input.schema
        self._waiting: deque[pa.RecordBatch] = deque(maxlen=_WAITING_SAMPLES)
        self._is_exact = is_exact
        self._earlier: list[tuple[Json, bool]] = []  # newest first, and whether each may still change
        self._forget()
        if earlier and earlier["columns"] == self._schema.names:
            self._earlier = list(zip_longest(earlier["rows"], earlier.get("early", ()), fillvalue=False))
            if self._plot and earlier["plot"]:
                self._plot.restore(earlier["plot"])

    def add(self, rows: pa.RecordBatch) -> None:
        self._waiting.append(rows)

    def view(self) -> Json:
        if self._updates and len(self._waiting) == _WAITING_SAMPLES:  # a change may have been pushed out
            self._forget()
        for _ in range(len(self._waiting)):
            self._take(self._waiting.popleft())
        new = list(zip(_cells(self._rows), early_rows(self._rows, self._shape), strict=True))
        self._earlier = self._earlier[: ROWS - len(new)]
        shown, plot = [*reversed(new), *self._earlier], self._plot and self._plot.view()
        rows, early = [row for row, _ in shown], [is_early for _, is_early in shown]
        instants = [column for column, field in enumerate(self._schema) if getattr(field.type, "tz", None)]
        columns = {"columns": self._schema.names, "instants": instants}
        return {"label": self._label, **columns, "rows": rows, "early": early, "plot": plot}

    def _forget(self) -> None:
        self._earlier = []
        self._rows = pa.RecordBatch.from_pylist([], self._schema)
        self._plot = Plot(self._shape, self._label, self._updates) if self._shape.time and self._shape.rate else None

    def _take(self, rows: pa.RecordBatch) -> None:
        if not self._is_exact:
            self._earlier = []
        if self._updates:
            self._withdraw(rows)
            rows = rows.filter(pc.invert(rows.column(RETRACT)))
        rows = pa.RecordBatch.from_arrays(rows.select(self._schema.names).columns, schema=self._schema)
        if self._plot:
            self._plot.add(rows)
        rows = pa.concat_batches([self._rows, rows])
        shape = self._shape
        if shape.time and shape.is_aggregated and not self._updates:  # windows come from several workers, in any order
            order = [(name, "ascending") for name in (shape.time, shape.count) if name]
            rows = rows.filter(rows.column(shape.time).is_valid()).sort_by(order)
        self._rows = rows[-ROWS:]

    def _withdraw(self, changes: pa.RecordBatch) -> None:
        withdrawn = changes.filter(changes.column(RETRACT)).select(self._schema.names)
        if PARTIAL in (changes.schema.metadata or {}):  # the rows left out may have changed any that is shown
            self._rows, self._earlier = self._rows[:0], []
            if self._plot:
                self._plot.forget_times_of(changes)
        elif len(withdrawn):
            gone = _cells(withdrawn)
            self._earlier = [entry for entry in self._earlier if entry[0] not in gone]
            self._rows = self._rows.filter(pa.array([row not in gone for row in _cells(self._rows)], pa.bool_()))
            if self._plot:
                self._plot.withdraw(withdrawn)


def _cells(rows: pa.RecordBatch) -> list[list[str | None]]:
    """Numbers stay text, because a browser would round a large one."""
    lines = bytes(encode_json_lines(rows)).splitlines()
    values = [json.loads(line, parse_int=str, parse_float=str).values() for line in lines]
    return [[None if value is None else _text(value) for value in row] for row in values]


def _text(value: Json) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _CELL_CHARS else f"{text[: _CELL_CHARS - 1]}…"

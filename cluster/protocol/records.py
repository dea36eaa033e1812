"""Late and rejected records, as tables in the state folder."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ...connectors.base import Record, Rejected
from ...connectors.formats.base import encode_json_lines
from ...connectors.storage.folder import Folder
from ...plan.core.errors import Place
from ...plan.core.types import BOOLEAN, STRING, TIMESTAMP
from ...plan.stages.tables import Field, Table, schema_of
from ...shards.core.late import LateOutcomes

LATE, REJECTED = "late", "rejected"

_RECORD = tuple(Field(name, STRING) for name in ("source_table", "source_position", "record", "record_base64"))
_FIELDS = {
    LATE: (
        *_RECORD,
        Field("event_time", TIMESTAMP),
        Field("watermark_time", TIMESTAMP),
        Field("reached_result", BOOLEAN),
        Field("still_held", BOOLEAN),
    ),
    REJECTED: (*_RECORD, Field("cause", STRING)),
}


@dataclass(frozen=True)
class LateRow:
    table: str
    record: Record
    time_ms: int
    watermark_ms: int


@dataclass(frozen=True)
class Trace:
    """What one task knows of a round's late rows, by their numbers within that round."""

    round: int
    rows: dict[int, LateRow]
    outcomes: LateOutcomes


def record_tables(state: Folder) -> dict[str, Table]:
    options = {"connector": "filesystem", "format": "json"}
    return {
        name: Table(name, fields, options | {"path": (state / name).location}, Place(str(state), 1))
        for name, fields in _FIELDS.items()
    }


def late_rows(traces: Sequence[Trace]) -> pa.RecordBatch:
    reached = {(trace.round, number) for trace in traces for number in trace.outcomes.reached}
    held = {(trace.round, number) for trace in traces for number in trace.outcomes.held} - reached
    rows = [
        _columns(row.table, row.record)
        | {"event_time": row.time_ms, "watermark_time": row.watermark_ms}
        | {"reached_result": (trace.round, number) in reached, "still_held": (trace.round, number) in held}
        for trace in sorted(traces, key=lambda trace: trace.round)
        for number, row in trace.rows.items()
    ]
    return pa.RecordBatch.from_pylist(rows, schema_of(_FIELDS[LATE]))


def rejected_rows(table: str, rejected: Sequence[Rejected]) -> pa.RecordBatch:
    rows = [_columns(table, reject.record) | {"cause": reject.cause} for reject in rejected]
    return pa.RecordBatch.from_pylist(rows, schema_of(_FIELDS[REJECTED]))


def rows_after_the_end(table: str, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Rows of a result that a late row has brought about, for partitions that are complete."""
    cause = "this row came after its partition was marked as complete."
    lines = encode_json_lines(rows).splitlines()
    return rejected_rows(table, [Rejected(Record(f"the output to {table}", line), cause) for line in lines])


def _columns(table: str, record: Record) -> dict[str, object]:
    text = record.raw.decode(errors="replace")
    exact = None if text.encode() == record.raw else base64.b64encode(record.raw).decode()
    return {"source_table": table, "source_position": record.position, "record": text, "record_base64": exact}

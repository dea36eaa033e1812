"""What CREATE TABLE declares, as connectors see it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from ..core.errors import Place, UserError
from ..core.types import BOOLEAN, SqlType
from ..expressions.tree import Expression
from .columns import DELETED

MemberPath = tuple[str, ...]  # fields of ROWs, and last perhaps a key of a MAP


@dataclass(frozen=True)
class Field:
    """A column that a connector reads or writes. `metadata` is the key of a METADATA column.

    If it has `paths`, nothing else in it is read, and a source may leave the other fields NULL and the other keys out.
    """

    name: str
    type: SqlType
    metadata: str | None = None
    virtual: bool = False
    paths: frozenset[MemberPath] = field(default=frozenset(), compare=False, repr=False)


DELETED_FIELD = Field(DELETED, BOOLEAN)  # a source of changes is asked for it, beside the table's own


@dataclass(frozen=True)
class Table:
    """A declared table, less its computed columns.

    `options` may hold secrets, so it is never printed or stored. `zone` is the job's time zone.
    `partition_filter` reads only partition columns, and a source need not read the rows that fail it.
    """

    name: str
    fields: tuple[Field, ...]
    options: Mapping[str, str] = field(repr=False)
    place: Place
    zone: str = "UTC"
    primary_key: tuple[str, ...] = ()
    partitioned_by: tuple[str, ...] = ()
    option_places: Mapping[str, Place] = field(default_factory=dict, repr=False)
    partition_filter: Expression | None = None


@dataclass(frozen=True, kw_only=True)
class ArrowTable(Table):
    """`rows` have the fields' types. They travel with the plan, or wait in an Arrow file that every process maps."""

    rows: pa.Table | Path = field(compare=False, repr=False)
    digest: str
    identity: str

    @classmethod
    def of(cls, name: str, fields: tuple[Field, ...], rows: pa.Table, place: Place, identity: str) -> "ArrowTable":
        digest = hashlib.sha256()
        for batch in rows.to_batches():
            digest.update(batch.serialize())
        return cls(name, fields, {"connector": "arrow"}, place, rows=rows, digest=digest.hexdigest(), identity=identity)


@dataclass(frozen=True)
class Traits:
    """What the planner must know of a table's connector."""

    finite: bool = True
    takes_updates: bool = False
    notes: tuple[str, ...] = ()
    gives_changes: bool = False
    stamps: tuple[Field, ...] = ()


def schema_of(fields: tuple[Field, ...]) -> pa.Schema:
    return pa.schema([(column.name, column.type.arrow) for column in fields])


class DuplicateKeyError(UserError):
    """Two rows of a table have one PRIMARY KEY."""


def duplicate_key(first: str, second: str, key: pa.RecordBatch) -> DuplicateKeyError:
    """`first` and `second` name the records, and `key` begins with the values that they share."""
    spelled = ", ".join(
        f"{name} = {value!r}" if isinstance(value, str) else f"{name} = {value}"
        for name, value in key[:1].to_pylist()[0].items()
    )
    fix = "Remove one of them. If a key may have several rows, drop the PRIMARY KEY; each then counts."
    return DuplicateKeyError(second, f"this row has the same PRIMARY KEY as {first}: {spelled}.", fix)

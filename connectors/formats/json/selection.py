"""The members of a ROW or a MAP that a query reads. The others are passed over, like unread columns."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from ....plan.core.types import SqlType
from ....plan.stages.tables import Field, MemberPath
from .names import Members


@dataclass(frozen=True)
class Selection(SqlType):
    """A ROW in which only the fields of these `names` have a value, or a MAP that has only these keys."""

    names: tuple[str, ...] = ()


def selected(column: Field) -> Field:
    return replace(column, type=_selection(column.type, column.paths)) if column.paths else column


def fields_read(kind: SqlType) -> Members:
    """Of a ROW."""
    return [member for member in kind.members if not isinstance(kind, Selection) or member[0] in kind.names]


def _selection(kind: SqlType, paths: Collection[MemberPath]) -> SqlType:
    if () in paths or not paths:
        return kind
    names = {path[0] for path in paths}
    if kind.name == "MAP":
        decides = _may_drop_row(replace(kind, nullable=True))
        return kind if decides else Selection("MAP", 0, 0, kind.members, kind.nullable, tuple(sorted(names)))
    members = tuple(
        (name, _selection(member, [path[1:] for path in paths if path[0] == name])) for name, member in kind.members
    )
    kept = tuple(name for name, member in members if name in names or _may_drop_row(member))
    return Selection("ROW", 0, 0, members, kind.nullable, kept)


def _may_drop_row(kind: SqlType) -> bool:
    """A bad value there decides whether its row counts, so it is read in any case."""
    has_typed_keys = kind.name == "MAP" and kind.members[0][1].name != "STRING"
    members = kind.members[1:] if kind.name == "MAP" else kind.members
    return not kind.nullable or has_typed_keys or any(_may_drop_row(member) for _, member in members)

"""How a subquery's expressions name the columns of a query around it, until they are moved into a join."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

from ..expressions.predicates import filled, walk
from ..expressions.tree import Call, Column, Expression, Literal
from .relations import Read, Relation

_OUTER = "$outer "


def outer_prefix(depth: int) -> str:
    """`depth` counts the queries around the one that has the columns."""
    return f"{_OUTER}{depth} "


def is_outer(value: Expression) -> bool:
    return isinstance(value, Column) and value.name.startswith(_OUTER)


def as_outer(value: Expression, depth: int) -> Expression:
    columns = own_columns(value).values()
    return filled(value, {each.name: Column(outer_prefix(depth) + each.name, each.type) for each in columns})


def own_columns(*values: Expression) -> dict[str, Column]:
    """Those that belong to no query around."""
    parts = (part for value in values for part in walk(value))
    return {part.name: part for part in parts if isinstance(part, Column) and not is_outer(part)}


class OuterColumns:
    """Finds what relations read of the query at one depth, by the names that the columns have there."""

    def __init__(self, depth: int) -> None:
        self.prefix = outer_prefix(depth)
        self._found: dict[Relation, dict[str, None]] = {}

    def below(self, relation: Relation) -> dict[str, None]:
        """In a relation and all its sources."""
        if relation not in self._found:
            lower = (name for source in relation.sources for name in self.below(source))
            self._found[relation] = dict.fromkeys([*lower, *self.at(relation)])
        return self._found[relation]

    def at(self, relation: Relation) -> list[str]:
        parts = () if isinstance(relation, Read) else (getattr(relation, each.name) for each in fields(relation))
        return [name for part in parts for name in self.within(part)]

    def within(self, part: object) -> list[str]:
        """In an expression, or in anything that holds some."""
        names = (column.name for column in _columns_in(part))
        return [name.removeprefix(self.prefix) for name in names if name.startswith(self.prefix)]


def _columns_in(part: object) -> Iterator[Column]:
    if isinstance(part, Column | Call | Literal):
        yield from (each for each in walk(part) if isinstance(each, Column))
    elif isinstance(part, Mapping | tuple | list):
        for member in part.values() if isinstance(part, Mapping) else part:
            yield from _columns_in(member)
    elif is_dataclass(part) and not isinstance(part, Relation):
        yield from _columns_in([getattr(part, each.name) for each in fields(part)])

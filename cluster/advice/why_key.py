"""The key that `why` is asked about, and which rows have it. Case and spaces do not count, so near misses show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...plan.core.arrays import Mask, as_mask
from ...plan.core.arrow_types import sql_type_of
from ...plan.core.errors import UserError
from ...plan.core.types import STRING
from ...plan.expressions.casts import cast
from ...plan.expressions.kernels import evaluate
from ...plan.expressions.tree import Column, Literal
from ...plan.logical.scopes import suggest
from ...plan.stages.edges import Project
from ...plan.stages.plan import Plan
from ...plan.stages.scan import Scan

_SPACES = " \t\r\n\xa0\u200b\u3000\ufeff"


def loosely(values: pa.Array) -> pa.Array:
    if not pa.types.is_string(values.type):
        return values
    return pc.utf8_lower(pc.replace_substring(pc.utf8_trim(values, _SPACES), " ", ""))


def _among(values: pa.Array, wanted: pa.Array) -> Mask:
    return as_mask(pc.is_in(loosely(values), loosely(wanted)))


class Key:
    """`values` are by column: one of a table, or one of a join's side, with or without its alias."""

    def __init__(self, plan: Plan, values: Mapping[str, str]) -> None:
        self.values, self._zone = values, plan.settings.zone
        joined = [source.schema.names for join in plan.joins.values() for source in join.inputs]
        stored = [_columns(scan) for scan in plan.scans.values()]
        if not any(self._columns_in(names) for names in (*stored, *joined)):
            known = [_bare(name) for names in (*stored, *joined) for name in names if not name.startswith("$")]
            for name in (name for name in values if _bare(name) not in known):
                raise UserError(
                    "--key", f"nothing that is joined has a column {name}.", suggest(name, known, "columns")
                )
            raise UserError("--key", f"no one table has all of {', '.join(values)}.", "Name the columns of one side.")

    def read_by(self, scan: Scan) -> Scan:
        """The scan with the key's columns, even if the script makes no use of them."""
        wanted = set(self._columns_in(_columns(scan))) - {name for name, _ in scan.computed.columns}
        added = [field for field in scan.table.fields if field.name in wanted]
        columns = (*scan.computed.columns, *((field.name, Column(field.name, field.type)) for field in added))
        read = {field.name: field for field in (*scan.fields, *added)}
        fields = tuple(read[field.name] for field in scan.table.fields if field.name in read)
        return replace(scan, fields=fields, computed=Project(columns))

    def found_in(self, rows: pa.RecordBatch) -> Mask:
        columns = self._columns_in(rows.schema.names)
        found = np.full(len(rows), bool(columns))
        for name, text in columns.items():
            found &= _among(rows.column(name), self._typed(text, name, rows.column(name).type))
        return found

    def gave(self, values: pa.Array) -> bool:
        """True if these values of one part of a join's key are what the user has named."""
        if pa.types.is_binary(values.type):
            return False
        return bool(_among(values.cast(pa.string()), pa.array(self.values.values())).all())

    def _columns_in(self, names: Sequence[str]) -> dict[str, str]:
        """The value for each of these columns that the key names, or nothing unless all of the key is there."""
        columns = [next((name for name in names if _bare(name) == _bare(given)), None) for given in self.values]
        return {} if None in columns else dict(zip(filter(None, columns), self.values.values(), strict=True))

    def _typed(self, text: str, name: str, kind: pa.DataType) -> pa.Array:
        try:
            value = cast(Literal(text, STRING), sql_type_of(kind), self._zone, None)
            return evaluate(value, pa.record_batch({"row": [0]}))
        except UserError:
            cause = f"{_bare(name)} is {sql_type_of(kind)}, which {text[:80]!r} cannot be."
            raise UserError("--key", cause, "Give a value of that type.") from None


def _columns(scan: Scan) -> list[str]:
    return [*(name for name, _ in scan.computed.columns), *(field.name for field in scan.table.fields)]


def _bare(name: str) -> str:
    return name.rpartition(".")[2]

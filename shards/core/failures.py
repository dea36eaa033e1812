"""Rows on which an expression fails. They stop the job, or are left out and set aside.

An expression fails on a withdrawal just as it did on the row that it withdraws, so both are left out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...plan.core.arrays import Ints, Mask, as_mask, gather
from ...plan.core.errors import Place, UserError
from ...plan.core.options import option_for
from ...plan.expressions.batch_cache import batch_cache
from ...plan.expressions.kernels import evaluate
from ...plan.expressions.row_errors import Faults, RowError
from ...plan.expressions.tree import Expression, columns_of
from ...plan.stages.columns import FINAL
from ...plan.stages.early import SIDE_FINALS
from .changes import withdrawals


class Guard:
    """Decides on the rows that fail. This one neither names nor saves them."""

    def __init__(self, rejects: bool = False) -> None:
        self.rejects = rejects

    def name_row(self, rows: pa.RecordBatch, number: int) -> str:
        """A sentence by which a user finds the row."""
        return ""

    def set_aside(self, rows: pa.RecordBatch, numbers: Ints, causes: Sequence[str]) -> None:
        """Takes the rejected rows of a batch, in order."""

    def matches(self, condition: Expression, pairs: pa.RecordBatch, counts: Ints | None = None) -> Mask:
        """A rejected pair is no match. `counts` says how many pairs each adds, if not one."""
        watch = Watch(self, pairs, {})
        holds = as_mask(watch.evaluate(condition, pairs, []))
        watch.finish(counts)
        return holds


@dataclass(frozen=True)
class Watch:
    """Follows one batch through steps, to trace a failure back to its row. Until one comes, it computes nothing.

    `causes` has the first failure of each row of `batch`. `origins` maps the numbers of a step's rows to those.
    """

    guard: Guard
    batch: pa.RecordBatch
    causes: dict[int, str]
    origins: Callable[[Ints], Ints] = lambda numbers: numbers

    def after_filter(self, kept: pa.Array) -> "Watch":
        return self._after(lambda numbers: np.flatnonzero(as_mask(kept))[numbers])

    def after_take(self, taken: Ints) -> "Watch":
        return self._after(lambda numbers: taken[numbers])

    def evaluate(self, expression: Expression, rows: pa.RecordBatch, failed: list[Ints]) -> pa.Array:
        """A rejected row gets NULL, and its number is added to `failed`."""
        try:
            with batch_cache():
                return evaluate(expression, rows)
        except RowError as error:
            if not self.guard.rejects:
                raise self._refusal(error) from None
            return self._evaluate_the_rest(expression, rows, error, failed)

    def fail(self, error: RowError) -> None:
        """Stops the job, or rejects the rows of the error."""
        if not self.guard.rejects:
            raise self._refusal(error) from None
        self._note(error.find_all(), error.place)

    def finish(self, counts: Ints | None = None) -> None:
        """Sets each rejected row aside once: not again as it is withdrawn, and not before it is final."""
        if not self.causes:
            return
        numbers = np.array(sorted(self.causes))
        rows = self.batch.take(numbers)
        is_due = ~withdrawals(rows)
        for mark in {FINAL, *SIDE_FINALS}.intersection(rows.schema.names):
            is_due &= as_mask(rows.column(mark).fill_null(True))
        if len(numbers := np.repeat(numbers, is_due * (1 if counts is None else counts[numbers]))):
            self.guard.set_aside(self.batch, numbers, [self.causes[number] for number in numbers.tolist()])

    def _after(self, earlier: Callable[[Ints], Ints]) -> "Watch":
        return Watch(self.guard, self.batch, self.causes, lambda numbers: self.origins(earlier(numbers)))

    def _note(self, faults: Faults, place: Place | str | None) -> None:
        for number, cause in zip(self.origins(faults.rows).tolist(), faults.causes, strict=True):
            self.causes.setdefault(number, f"{place}: {cause}" if place else cause)

    def _refusal(self, error: RowError) -> UserError:
        row = self.guard.name_row(self.batch, int(self.origins(np.array([error.row]))[0]))
        option = f"SET '{option_for('rejects_failing_rows')}' = 'reject';"
        fix = f"{error.fix}\nTo save such rows in the state folder's rejected/ and go on: {option}"
        return UserError(error.place, f"{error.cause}\n{row}".rstrip(), fix.lstrip())

    def _evaluate_the_rest(
        self, expression: Expression, rows: pa.RecordBatch, error: RowError, failed: list[Ints]
    ) -> pa.Array:
        """Each turn takes out all the rows that one call fails on, so there are no more turns than calls."""
        rest = np.arange(len(rows))
        needed = rows.select(sorted(columns_of(expression))).append_column("$rest", pa.array(rest))  # keeps its length
        while True:
            faults = error.find_all()
            failed.append(rest[faults.rows])
            self._note(Faults(failed[-1], faults.causes), error.place)
            rest = np.delete(rest, faults.rows)
            try:
                pieces = [(pa.array(rest), evaluate(expression, needed.take(rest)))] if len(rest) else []
                return gather(pieces, len(rows), expression.type.arrow)
            except RowError as later:
                error = later

"""Computes typed expressions over Arrow batches."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.arrays import Ints, gather, groups
from ..core.errors import UserError

# Importing these fills the table of functions.
from . import operators, scalars  # noqa: F401
from .aggregates import sequence  # noqa: F401
from .casts import convert, show
from .functions import KERNELS, Kernel
from .predicates import can_fail
from .row_errors import KERNEL_FAILURES, Faults, RowError, failing_arithmetic, failing_rows
from .tree import Call, Column, Expression, Literal, columns_of
from .user_functions import UserFunction
from .volatile import Draws, Use

ONE_ROW = pa.record_batch({"row": pa.nulls(1)})  # to evaluate a constant on


def evaluate(expression: Expression, rows: pa.RecordBatch) -> pa.Array:
    match expression:
        case Literal():
            return pa.repeat(_scalar(expression), len(rows))
        case Column(name):
            values = rows.column(name)
        case Call(constants=(UserFunction() as function,)):
            values = function.apply([evaluate(argument, rows) for argument in expression.arguments], expression.place)
        case Call(constants=(Use() as use,)):
            values = Draws.current().values(expression, use, len(rows))
        case Call("AND" | "OR"):
            values = _connect(expression, rows)
        case Call("CASE"):
            values = _choose(expression, rows)
        case Call("COALESCE"):
            values = _coalesce(expression, rows)
        case Call("CAST" | "TRY_CAST", (argument,)):
            values = convert(expression, evaluate(argument, rows))
        case _:
            values = _apply(expression, [evaluate(argument, rows) for argument in expression.arguments])
    type = expression.type.arrow
    return values if values.type == type else values.cast(type)


def _scalar(literal: Literal) -> pa.Scalar:
    return pa.scalar(literal.value, literal.type.arrow)


def _evaluate_where(wanted: pa.Array, expression: Expression, rows: pa.RecordBatch) -> pa.Array:
    """Right for the wanted rows. The others, on which the expression might fail, hold any value."""
    if not can_fail(expression) or wanted.true_count == len(rows):
        return evaluate(expression, rows)
    positions = pc.indices_nonzero(wanted)
    # A batch without columns would lose its length.
    needed = rows.select(sorted(columns_of(expression))).append_column("$wanted", wanted)
    try:
        return gather([(positions, evaluate(expression, needed.take(positions)))], len(rows), expression.type.arrow)
    except RowError as error:
        raise error.renumbered(positions.to_numpy().astype(np.int64)) from None


def _connect(call: Call, rows: pa.RecordBatch) -> pa.Array:
    conjunction = call.function == "AND"
    result = evaluate(call.arguments[0], rows)
    for argument in call.arguments[1:]:
        undecided = (result if conjunction else pc.invert(result)).fill_null(True)
        result = (pc.and_kleene if conjunction else pc.or_kleene)(result, _evaluate_where(undecided, argument, rows))
    return result


def _choose(call: Call, rows: pa.RecordBatch) -> pa.Array:
    def branch(wanted: pa.Array, value: Expression) -> pa.Array | pa.Scalar:
        return _scalar(value) if isinstance(value, Literal) else _evaluate_where(wanted, value, rows)

    undecided = pa.repeat(True, len(rows))
    branches = []
    for condition, value in zip(call.arguments[:-1:2], call.arguments[1::2], strict=True):
        chosen = pc.and_(undecided, _evaluate_where(undecided, condition, rows).fill_null(False))
        branches.append((chosen, branch(chosen, value)))
        undecided = pc.and_not(undecided, chosen)
    result = branch(undecided, call.arguments[-1])
    for chosen, values in branches:
        result = pc.if_else(chosen, values, result)
    return result


def _coalesce(call: Call, rows: pa.RecordBatch) -> pa.Array:
    result = evaluate(call.arguments[0], rows)
    for argument in call.arguments[1:]:
        missing = result.is_null()
        result = pc.if_else(missing, _evaluate_where(missing, argument, rows), result)
    return result


def _apply(call: Call, arguments: Sequence[pa.Array]) -> pa.Array:
    try:
        return _run(KERNELS[call.function], call, arguments)
    except KERNEL_FAILURES as error:
        raise _explain(call, arguments, error) from None


def _run(kernel: Kernel, call: Call, arguments: Sequence[pa.Array]) -> pa.Array:
    """Runs the kernel once for each combination of settings, which is nearly always once."""
    type, length = call.type.arrow, len(arguments[0])
    settings = {index: call.arguments[index] for index in kernel.settings if index < len(arguments)}
    fixed = {index: setting.value for index, setting in settings.items() if isinstance(setting, Literal)}
    varying = [index for index in settings if index not in fixed]

    def run(values: dict[int, Any], arrays: Sequence[pa.Array]) -> pa.Array:
        if None in values.values():
            return pa.nulls(len(arrays[0]), type)
        with np.errstate(all="ignore"):
            result = kernel.run(call, *(values.get(index, array) for index, array in enumerate(arrays)))
        result = pa.repeat(result, len(arrays[0])) if isinstance(result, pa.Scalar) else result
        return result if result.type == type else result.cast(type)

    if not varying:
        return run(fixed, arguments)
    pieces = [
        (rows, run(fixed | dict(zip(varying, key, strict=True)), [argument.take(rows) for argument in arguments]))
        for key, rows in groups([arguments[index] for index in varying])
    ]
    return gather(pieces, length, type)


def _explain(call: Call, arguments: Sequence[pa.Array], error: Exception) -> UserError:
    run = partial(_run, KERNELS[call.function], call)
    row, own_error = next(failing_rows(run, arguments), (None, error))
    reason, fix = _reason(call, own_error)
    if row is None:  # a constant is at fault, or the size of the whole batch
        return UserError(call.place, f"cannot compute {call.function}: {reason}.", fix)

    def causes(rows: Ints, reasons: Sequence[str]) -> list[str]:
        shown = [show(values.take(rows), typed.type) for values, typed in zip(arguments, call.arguments, strict=True)]
        is_infix = len(shown) == 2 and not call.function[0].isalpha()
        calls = (
            f" {call.function} ".join(values) if is_infix else f"{call.function}({', '.join(values)})"
            for values in zip(*shown, strict=True)
        )
        return [f"cannot compute {what}: {why}." for what, why in zip(calls, reasons, strict=True)]

    def find_all() -> Faults:
        is_sure, sure_error = failing_arithmetic(call, arguments)
        sure, unsure = np.flatnonzero(is_sure), np.flatnonzero(~is_sure)
        found = failing_rows(run, [values.take(unsure) for values in arguments])
        others = {at: _reason(call, each)[0] for at, each in found}
        rows = np.concatenate([sure, unsure[list(others)]])
        return Faults(rows, causes(rows, [*[_reason(call, sure_error)[0]] * len(sure), *others.values()]))

    return RowError(call.place, causes(np.array([row]), [reason])[0], fix, row, find_all)


def _reason(call: Call, error: Exception) -> tuple[str, str]:
    """Why a kernel has failed, and the fix."""
    text = str(error).lower()
    if "by zero" in text:
        return "division by zero", "To get NULL instead, divide by NULLIF(divisor, 0)."
    if isinstance(error, OverflowError) or any(sign in text for sign in ("overflow", "not in range", "not fit")):
        return f"the result does not fit {call.type}", "CAST to a wider type first, or leave out such rows."
    reason, _, fix = str(error).partition("\n")
    return reason, fix

"""Finds out whether a user's code would take any text along into a pickle, beside that of its own source."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pyarrow as pa

_WITHOUT_TEXT = (type(None), int, float, Decimal, date, timedelta, np.number, pa.DataType, pa.Schema)


class CapturedValues:
    """No rule tells a secret from other text, so all text counts. So does an object that cannot be looked into."""

    def __init__(self, pickler: pickle.Pickler) -> None:
        self._pickler = pickler
        self._seen: dict[int, object] = {}

    def have_text(self, value: object) -> bool:
        """For a function, a class, a module or an instance. Our own objects are left to the caller."""
        if id(value) in self._seen or isinstance(value, _WITHOUT_TEXT) or _is_ours(value):
            return False
        self._seen[id(value)] = value
        return (parts := self._parts(value)) is None or any(map(self.have_text, parts))

    def _parts(self, value: Any) -> Iterable[object] | None:
        match value:
            case FunctionType() | type() if self._pickler.reducer_override(value) is NotImplemented:
                return ()  # only its name is stored
            case type() if value.__module__ == "builtins":
                return ()
            case ModuleSpec() | SourceFileLoader():  # they only say where a module was found
                return ()
            case ModuleType() if not _is_by_value(value):
                return ()
            case FunctionType():
                return _captured_by(value)
            case type() | ModuleType():
                members = vars(value).items()
                return [each for name, each in members if not name.startswith("__") or isinstance(each, FunctionType)]
            case MethodType():
                return value.__self__, value.__func__
            case BuiltinFunctionType():
                return [value.__self__]
            case staticmethod() | classmethod():
                return [value.__func__]
            case partial():
                return value.func, *value.args, *value.keywords.values()
            case dict():
                return *value, *value.values()
            case list() | tuple() | set() | frozenset():
                return value
            case np.ndarray():
                return () if value.dtype.kind in "biuf" else None
        with suppress(TypeError, pickle.PicklingError):
            if callable(value) and isinstance(value.__reduce__(), str):  # compiled, and stored by its name
                return ()
        kind: Any = type(value)
        is_plain = hasattr(value, "__dict__") and kind.__new__ is object.__new__ and not hasattr(value, "__slots__")
        return [kind, *vars(value).values()] if is_plain else None


def _is_ours(value: object) -> bool:
    return str(type(value).__module__).partition(".")[0] == "shardjoin"


def _is_by_value(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in cloudpickle.list_registry_pickle_by_value()


def _captured_by(function: FunctionType) -> Iterator[object]:
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *vars(function).values())
    yield from (function.__globals__[name] for name in _names_in(function.__code__) if name in function.__globals__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            yield cell.cell_contents


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()

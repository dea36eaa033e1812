"""The plan of a job that a program has built, and that no script describes, in a form that may be stored.

It is a pickle, so only the same release can load it. The tables' options are beside it, as text without secrets.
"""

import base64
import io
import os
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import cloudpickle

from ...plan.core.errors import Place, UserError
from ...plan.core.s3 import S3Settings
from ...plan.core.variables import UNSET_SECRET, Variables
from ...plan.stages.plan import Plan
from ...plan.stages.tables import ArrowTable, Table
from ..protocol.release import release
from .captured import CapturedValues
from .redaction import has_secret, is_secret_name, is_secret_option, names_a_secret, used_in

_MAX_BYTES = 16 << 20
_SHORTEST_SECRET = 6  # a shorter value would be found in ordinary words


class NotStorableError(Exception):
    """The text says why, as a clause."""


@dataclass(frozen=True)
class StoredPlan:
    """`python` is empty unless the pickle holds compiled code."""

    pickled: str
    table_options: list[dict[str, str]]
    variables: dict[str, str]
    release: str
    python: str

    @classmethod
    def of(
        cls, plan: Plan, written: Mapping[str, str], variables: Mapping[str, str], has_code: bool
    ) -> tuple[Self, dict[str, str]]:
        """`written` has the script's own text for each option's value that came from the environment.

        Also gives the variables of the environment that loading needs, and says what each one is.
        """
        if names_a_secret(plan.settings.job_parameters):
            raise NotStorableError("its job parameters hold a secret, and those are never stored")
        pickler = _Pickler(file := _LimitedFile(), written, variables, _known_secrets(plan))
        try:
            pickler.dump(_without_places(plan))
        except (pickle.PicklingError, TypeError, ValueError, NotImplementedError, RecursionError):
            raise NotStorableError("one of its functions cannot be pickled") from None
        used = used_in(" ".join(text for options in pickler.options for text in options.values()), variables)
        pickled = base64.b64encode(file.getvalue()).decode()
        return cls(pickled, pickler.options, used, release(), _python() * has_code), pickler.withheld

    def load(self, job: str, fix: str) -> Plan:
        if self.release != release():
            raise UserError(job, f"the job was built by shardjoin {self.release}, and this is {release()}.", fix)
        if self.python not in ("", _python()):
            raise UserError(job, f"the job's functions need Python {self.python}, and this is {_python()}.", fix)
        filler, place = Variables(self.variables), Place(job, 1)
        options = [
            {key: filler.fill(text, place, secrets=True) for key, text in each.items()} for each in self.table_options
        ]
        try:
            plan: Plan = _Unpickler(base64.b64decode(self.pickled), options).load()
        except Exception as error:  # loading runs the imports of the user's functions
            cause = f"the job's functions cannot be loaded here: {type(error).__name__}: {error}."
            raise UserError(job, cause, fix) from None
        return plan


def is_frame(table: object) -> bool:
    """The rows of VALUES are in memory too, but are part of the script."""
    return isinstance(table, ArrowTable) and table.identity != "VALUES"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sets the tables' options aside, and gives up at a function that may hold a secret."""

    def __init__(
        self, file: io.BytesIO, written: Mapping[str, str], variables: Mapping[str, str], secrets: set[str]
    ) -> None:
        super().__init__(file)
        self._written, self._variables, self._secrets = written, variables, secrets
        self.options: list[dict[str, str]] = []
        self.withheld: dict[str, str] = {}
        self._numbers: dict[int, int] = {}  # by the id of a table's options
        self._captured = CapturedValues(self)

    def persistent_id(self, value: object) -> int | None:
        if id(value) in self._numbers:
            return self._numbers[id(value)]
        if is_frame(value):
            raise NotStorableError("it reads a frame of its program")
        if isinstance(value, Table) and id(value.options) not in self._numbers:
            self._numbers[id(value.options)] = len(self.options)
            self.options.append({key: self._storable(value, key) for key in value.options})
        if self._may_be_secret(value):
            raise NotStorableError("its functions hold text that may be a secret, and those are never stored")
        return None

    def _storable(self, table: Table, key: str) -> str:
        value, what = table.options[key], f"the value of '{key}' of table {table.name}"
        text = self._written.get(value, value.replace("${", "$${"))
        if is_secret_option(key, text, self._variables):
            name = f"SHARDJOIN_SECRET_{sum(name.startswith('SHARDJOIN_SECRET_') for name in self.withheld) + 1}"
            self.withheld[name] = what
            return f"${{env:{name}}}"
        if value in self._written:
            self.withheld |= dict.fromkeys(UNSET_SECRET.findall(text), f"what it was in {what}")
        return text

    def _may_be_secret(self, value: object) -> bool:
        """The text in a function's own code is stored as that of a script is, unless it is known to be a secret."""
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            return has_secret(text) or any(secret in text for secret in self._secrets)
        return (callable(value) or hasattr(value, "__dict__")) and self._captured.have_text(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, options: list[dict[str, str]]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._options = options

    def persistent_load(self, number: int) -> dict[str, str]:
        return self._options[number]


class _LimitedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MAX_BYTES:
            raise NotStorableError(f"its functions hold more than {_MAX_BYTES >> 20} MiB")
        return super().write(data)


def _known_secrets(plan: Plan) -> set[str]:
    """Those of the environment and of the job's options, which a function may hold under any name."""
    tables = [*plan.input_tables, *(output.table for output in plan.outputs if output.table)]
    found = {value for table in tables for key, value in table.options.items() if is_secret_option(key, value, {})}
    found |= {*plan.settings.s3.keys.values(), *(value for name, value in os.environ.items() if is_secret_name(name))}
    return {value for value in found if len(value) >= _SHORTEST_SECRET}


def _without_places(plan: Plan) -> Plan:
    """These matter only to a first start, or are given anew, and may hold keys."""
    settings = replace(plan.settings, name=None, state_dir=None, savepoint=None, s3=S3Settings())
    plain = plan.without_firing and _without_places(plan.without_firing)
    return replace(plan, settings=settings, notes=(), without_firing=plain)


def _python() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"

"""What `resume` needs to plan a job again. It lies in the state folder, as text that later releases can read."""

import json
import os
from collections.abc import Mapping
from contextlib import chdir, nullcontext, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Self

from ...connectors.registry import inspect
from ...connectors.storage.folder import Folder
from ...connectors.storage.s3 import find_keys, is_s3
from ...plan.core.errors import JobError, UserError
from ...plan.core.options import option_for
from ...plan.core.s3 import S3Settings
from ...plan.stages.plan import Modules, Plan
from ..protocol.anchoring import anchored
from ..snapshots.state_folder import StateFolder
from .redaction import names_a_secret, storable
from .stored_plan import StoredPlan

_FORMAT, _FILE = 1, "job.json"
# These matter only to a first start, and the folders' URIs may hold keys.
_NOT_RECORDED = ("name", "state_dir", "savepoint", "batch_mode", "s3", "python_files")
_PARAMETERS, _PARAMETERS_VARIABLE = option_for("job_parameters"), "SHARDJOIN_JOB_PARAMETERS"


@dataclass(frozen=True)
class JobRecord:
    """`options` are all that were in force, the zone among them. Relative paths start at `folder`.

    `modules` are those of its functions, so that it goes on with the same code wherever it is resumed.
    `s3_keys_file` is the --conf file that had the keys for S3: empty if they were given otherwise, None without any.

    `program` is the Python program that started the job. If no script describes that job, the record has its
    `stored_plan` instead, or else the `obstacle` to storing it.
    """

    name: str
    file: str
    folder: str
    script: str
    variables: dict[str, str]
    withheld: dict[str, str]
    options: dict[str, str]
    shards: int | None = None
    s3_keys_file: str | None = None
    modules: Mapping[str, Modules] = field(default_factory=dict)
    program: str = ""
    stored_plan: StoredPlan | None = None
    obstacle: str = ""

    @classmethod
    def of(cls, name: str, file: str, text: str, variables: Mapping[str, str], plan: Plan) -> Self:
        script, settings = storable(text, variables), plan.settings
        values = {key: value for key, value in asdict(settings).items() if key not in _NOT_RECORDED and value}
        options = {option_for(key): "true" if value is True else str(value) for key, value in values.items()}
        options |= settings.s3.without_keys
        keys_file = settings.s3.keys_file if settings.s3.keys else None
        withheld, modules = dict(script.withheld), plan.modules
        if _PARAMETERS in options and (not modules or names_a_secret(options[_PARAMETERS])):
            del options[_PARAMETERS]
            withheld |= {_PARAMETERS_VARIABLE: f"the value of '{_PARAMETERS}'"} if modules else {}
        return cls(name, file, os.getcwd(), script.text, script.variables, withheld, options, None, keys_file, modules)

    @classmethod
    def load(cls, state: Folder) -> Self | None:
        place, fix = str(state / _FILE), "Submit the job's script again, or run its program, which resumes it too."
        try:
            stored = json.loads(state.read(_FILE).to_pybytes())
            if stored["format"] != _FORMAT:
                raise JobError(place, f"this record has format {stored['format']}, which is not known here.", fix)
            if stored.get("stored_plan"):
                stored["stored_plan"] = StoredPlan(**stored["stored_plan"])
            return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError):
            raise JobError(place, "the job's record is damaged.", fix) from None

    def save(self, state: Folder) -> None:
        state.write(_FILE, json.dumps({"format": _FORMAT, **asdict(self)}, indent=2).encode())

    def has_script_of(self, state: Folder) -> bool:
        """Nothing says whether a program's functions still do the same, so its plan always counts as changed."""
        other = self.load(state)
        return other is None or (other._meaning == self._meaning and not self.stored_plan)

    @property
    def _meaning(self) -> object:
        code = {(name, text) for modules in self.modules.values() for name, (_, text) in modules.items()}
        return self.script, self.variables, code

    def plan(self, s3: S3Settings | None = None) -> Plan:
        """`s3` is what the command was given, which overrides what was recorded."""
        again = f"Run {self.program} again" if self.program else "Submit the script again"
        again += ", which resumes the job."
        if self.obstacle:
            raise UserError(self.name, f"only its program can start this job, because {self.obstacle}.", again)
        if missing := {name: what for name, what in self.withheld.items() if name not in os.environ}:
            wanted = "; ".join(f"{name} to {what}" for name, what in missing.items())
            has = "the job has secrets" if self.program else "the script has secrets written in it"
            cause = f"{has}, and those are never stored."
            raise UserError(self.file, cause, f"{again} Or set {wanted}.")
        with chdir(self.folder) if os.path.isdir(self.folder) else nullcontext():
            plan = self.stored_plan.load(self.name, again) if self.stored_plan else self._plan_of_script()
            tables = [*plan.input_tables, *(output.table for output in plan.outputs)]
            needs_keys = any(is_s3(table.options.get("path", "")) for table in tables if table)
            settings = replace(plan.settings, s3=self.s3_settings(s3 or S3Settings(), needs_keys))
            return anchored(replace(plan, settings=settings))

    def _plan_of_script(self) -> Plan:
        from ...plan.script import plan_script  # slow to load, and a process that is handed its plan never needs it

        withheld = {_PARAMETERS: os.environ[_PARAMETERS_VARIABLE]} if _PARAMETERS_VARIABLE in self.withheld else {}
        return plan_script(
            self.script,
            self.file,
            inspect=inspect,
            overrides=self.options | withheld,
            variables=self.variables,
            modules=self.modules,
        )

    def s3_settings(self, given: S3Settings, needs_keys: bool) -> S3Settings:
        keys = given
        if self.s3_keys_file is not None and not given.keys:
            try:
                keys = find_keys(self.s3_keys_file, self.name)
            except UserError:  # a cluster's file has keys for all its jobs, whether they need them or not
                if needs_keys:
                    raise
        recorded = {key: value for key, value in self.options.items() if key.startswith("s3.")}
        return S3Settings({**recorded, **keys.options, **given.options}, keys.keys_file)


def zone_under_way(state: Folder) -> str | None:
    """The zone of the job in this folder, if it has a snapshot to resume from."""
    with suppress(JobError, OSError):  # the run itself will say what is wrong with the folder
        if (
            (record := JobRecord.load(state))
            and (last := StateFolder(state).newest())
            and last.epoch
            and not last.complete
        ):
            return record.options[option_for("zone")]
    return None

"""Job control from a machine that is not a node. The head runs each command, with what it needs from this machine."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..cluster.launch.run import RunOptions, state_folder_of
from ..cluster.launch.standing import known_address
from ..cluster.monitor.job_record import JobRecord
from ..cluster.monitor.known_jobs import KnownJob
from ..cluster.ray.connection import remote_head
from ..cluster.remote.client import Head, reach
from ..connectors.base import Json
from ..connectors.registry import inspect
from ..connectors.storage.folder import Folder
from ..plan.core.errors import UserError
from ..plan.core.options import JobOptions, read_conf
from ..plan.core.settings import Settings
from ..plan.core.variables import UNSET_SECRET, Variables
from ..plan.core.zones import machine_zone
from ..plan.python.sources import find_modules
from ..plan.script import plan_script
from ..plan.sql.statements import parse_script
from ..plan.sql.syntax import CreateFunction, SetOption
from ..plan.stages.plan import Modules, Plan
from . import control
from .flags import FormatName, ScriptFlags, pairs
from .targets import check_file, client_folders, require_on_head, require_visible
from .terminal import say


def head_elsewhere(address: str | None) -> Head | None:
    """None if the command can run in place: on a node, or where no cluster is known."""
    return remote_head(address) if (address := known_address(address)) else None


@dataclass(frozen=True)
class _SentScript:
    """All that planning would look up on the client's machine. It holds no Path, which Pythons pickle differently."""

    file: str
    text: str
    conf: dict[str, str]
    overrides: dict[str, str]
    variables: dict[str, str]
    modules: dict[str, Modules]
    environment: dict[str, str]
    zone: str

    @classmethod
    def of(cls, flags: ScriptFlags) -> "_SentScript":
        """No module is run, so the client needs none of their libraries."""
        overrides, variables = pairs("--set", flags.overrides), pairs("--var", flags.variables)
        options, filler = JobOptions(flags.conf, overrides), Variables(variables, needs_secrets=False)
        modules: dict[str, Modules] = {}
        for statement in parse_script(flags.text(), flags.file, filler, []):
            match statement:
                case SetOption(str(key), str(value), place):
                    options.set(key, value, place)
                case SetOption(key, _, place):
                    options.reset(key, place)
                case CreateFunction(name, module):
                    modules[module] = find_modules(module, options.settings.python_files, name.place)
        try:
            zone = machine_zone()
        except UserError:  # which stands unless the job names a zone
            zone = options.settings.zone
        conf = {key: value for key, value, _ in read_conf(flags.conf)}
        environment = _values_here(_referred_to(filler.prepare(flags.text(), flags.file)))
        return cls(flags.file, flags.text(), conf, overrides, variables, modules, environment, zone)


class _ReceivedScript(ScriptFlags):
    """Stands on the head for the client's script and flags."""

    def __init__(self, sent: _SentScript, script: str, variables: list[str] | None) -> None:
        super().__init__(Path(script), variables=variables)
        self._sent = sent

    def text(self) -> str:
        return self._sent.text

    def _plan(self, text: str, file: str, zone: str | None = None) -> Plan:
        sent = self._sent
        return plan_script(
            text,
            file,
            inspect=inspect,
            conf=sent.conf,
            overrides=sent.overrides,
            variables=sent.variables,
            modules=sent.modules,
            zone=zone or sent.zone,
        )


def submit(head: Head, flags: ScriptFlags, options: RunOptions, output_format: FormatName, report: Path | None) -> None:
    if report:
        check_file("--report", report, None, None, flags.script, flags.conf)
    script = _SentScript.of(flags), str(flags.script), flags.variables
    options = replace(options, address=head.address)
    state, view = head.call(_start, script, options, client_folders(), output_format)
    if report and view:
        view = head.call(_wait_for_end, state, is_passive=True)
    control.conclude_submission(view, output_format, report, head.dialled)


def resume(
    head: Head, name: str, state_dir: str | None, settings: Settings, shards: int | None, output_format: FormatName
) -> None:
    job = name, state_dir, settings
    view = head.call(_with, _secrets_of(head, *job), control.restart_job, *job, head.address, shards, output_format)
    control.conclude_submission(view, output_format, None, head.dialled)


def save(
    address: str, name: str, state_dir: str | None, settings: Settings, target: str | None, output_format: FormatName
) -> None:
    head, job = reach(address), (name, state_dir, settings)
    head.call(_with, _secrets_of(head, *job), _save, client_folders(), *job, target, output_format)


def _secrets_of(head: Head, name: str, state_dir: str | None, settings: Settings) -> dict[str, str]:
    """Here the head says which variables it wants, so the user is told of each that goes."""
    if found := _values_here(head.call(_secrets_wanted, name, state_dir, settings, is_passive=True)):
        say(f"{name} gets {', '.join(found)} from this machine's environment.")
    return found


def _values_here(names: Iterable[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}


def _referred_to(script: str) -> set[str]:
    return set(re.findall(rf"(?<!\$){UNSET_SECRET.pattern}", script))


# The rest runs on the head.


def _with(environment: Mapping[str, str], function: Callable[..., Json], *arguments: object) -> Json:
    os.environ.update(environment)
    return function(*arguments)


def _start(
    script: tuple[_SentScript, str, list[str] | None],
    options: RunOptions,
    folders: list[str],
    output_format: FormatName,
) -> tuple[str, Json]:
    os.environ.update(script[0].environment)
    plan, options, record = _ReceivedScript(*script).job(options)
    state = state_folder_of(plan, options)
    require_visible(plan, state, folders)
    say(f"The head runs the job in {os.getcwd()}, where relative paths start.")
    return state.location, control.start_job(plan, options, record, output_format)


def _wait_for_end(state: str) -> Json:
    return control.wait_for_end(KnownJob(Folder.at(state)))


def _secrets_wanted(name: str, state_dir: str | None, settings: Settings) -> list[str]:
    record = JobRecord.load(control.state_of(name, state_dir, settings))
    return [*{*_referred_to(record.script), *record.withheld}] if record else []


def _save(
    folders: list[str], name: str, state_dir: str | None, settings: Settings, target: str | None, output: FormatName
) -> None:
    if target:
        require_on_head("--to", "the savepoint's folder", Folder.at(target), folders)
    control.save_job(name, state_dir, settings, target, output)

"""A job's options: --conf, overridden by SET, overridden by --set."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from .durations import DURATION, read_duration_ms
from .errors import Place, UserError
from .s3 import S3Settings, check_s3_value, s3_option
from .settings import Settings
from .zones import machine_zone, read_zone

MAX_CONF_BYTES = 1 << 20
MAX_CONF_DEPTH = 16
MAX_WORKERS = 4096

Conf = Path | Mapping[str, str] | None  # a file, or what was read from one on another machine


@dataclass(frozen=True)
class _Option:
    """`read` gives None for a value that is not as `expected`. An option without a `field` is only checked."""

    field: str | None
    read: Callable[[str], Any]
    expected: str


def _read_count(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,4}", text) and 1 <= int(text) <= MAX_WORKERS else None


def read_size(text: str) -> int:
    """The bytes in a size such as `128 mb`, or 0 if it is none."""
    found = re.fullmatch(r"([0-9]{1,13})\s*([kmgt]?)(i?b|(?:[ei]bi)?bytes?)?", text.strip().lower())
    return int(found[1]) << 10 * ("", "k", "m", "g", "t").index(found[2]) if found else 0


def _read_bytes(text: str) -> int | None:
    return size if 0 < (size := read_size(text)) <= 1 << 30 else None


def _choice(field: str | None, **values: Any) -> _Option:
    return _Option(field, lambda text: values.get(text.lower()), " or ".join(f"'{name}'" for name in values))


def _count(field: str) -> _Option:
    return _Option(field, _read_count, f"a whole number from 1 to {MAX_WORKERS}")


def _text(field: str) -> _Option:
    return _Option(field, lambda text: text or None, "text that is not empty")


_OPTIONS = {
    "table.local-time-zone": _Option("zone", read_zone, "a time zone such as 'Asia/Shanghai', 'UTC' or 'GMT+08:00'"),
    "pipeline.name": _text("name"),
    "parallelism.default": _count("shards"),
    "shardjoin.routers": _count("routers"),
    "shardjoin.aggregators": _count("aggregators"),
    "state.checkpoints.dir": _text("state_dir"),
    "execution.checkpointing.dir": _text("state_dir"),
    "execution.savepoint.path": _text("savepoint"),
    "execution.state-recovery.path": _text("savepoint"),
    "execution.checkpointing.interval": _Option(
        "snapshot_interval_ms", lambda text: read_duration_ms(text) or None, f"{DURATION}, above zero"
    ),
    "table.exec.source.idle-timeout": _Option("idle_timeout_ms", read_duration_ms, DURATION),
    "shardjoin.advance-when-idle": _choice("advance_when_idle", true=True, false=False),
    "table.exec.state.ttl": _Option("state_ttl_ms", read_duration_ms, DURATION),
    "execution.runtime-mode": _choice("batch_mode", streaming=False, batch=True, automatic=False),
    "shardjoin.read-size": _Option("read_bytes", _read_bytes, "a size such as '16 mb', up to '1 gb'"),
    "shardjoin.on-expression-error": _choice("rejects_failing_rows", stop=False, reject=True),
    "table.exec.source.cdc-events-duplicate": _choice("changes_repeat", true=True, false=False),
    "table.exec.emit.early-fire.enabled": _choice("early_fire", true=True, false=False),
    "table.exec.emit.early-fire.delay": _Option("early_delay_ms", read_duration_ms, DURATION),
    "table.exec.emit.late-fire.enabled": _choice("late_fire", true=True, false=False),
    "table.exec.emit.late-fire.delay": _Option("late_delay_ms", read_duration_ms, DURATION),
    "table.exec.emit.allow-lateness": _Option("allowed_lateness_ms", read_duration_ms, DURATION),
    "python.files": _Option("python_files", str, "text"),
    "pipeline.global-job-parameters": _Option("job_parameters", str, "text"),
    # With any other value these change Flink's results, so they cannot be passed over with a note.
    "table.sql-dialect": _choice(None, default=True),
    "table.exec.legacy-cast-behaviour": _choice(None, disabled=True),
    "table.exec.sink.not-null-enforcer": _choice(None, error=True),
    "table.exec.sink.type-length-enforcer": _choice(None, ignore=True),
    "table.exec.sort.default-limit": _choice(None, **{"-1": True}),
}
# Flink's options for its own machinery, and all the options below them.
_WITHOUT_MEANING = (
    *("akka", "blob", "classloader", "cleanup-strategy", "client", "cluster", "collect-sink", "compiler"),
    *("completed-application-store", "containerized", "env", "events", "execution", "external-resource"),
    *("external-resources", "flink", "fs", "heartbeat", "high-availability", "historyserver", "io", "jmx"),
    *("job-event", "job-result-store", "jobmanager", "jobstore", "kubernetes", "materialized-table", "metrics"),
    *("pekko", "pipeline", "plugin", "process", "python", "query", "queryable-state", "resourcemanager", "rest"),
    *("restart-strategy", "s3", "scheduler-mode", "security", "sink.committer", "slot", "slotmanager"),
    *("slow-task-detector", "sql-client", "sql-gateway", "state", "table.builtin-catalog-name"),
    *("table.builtin-database-name", "table.catalog-modification", "table.display", "table.dml-sync"),
    *("table.dynamic-table-options", "table.exec", "table.generated-code", "table.optimizer", "table.plan"),
    *("table.resources", "table.rtas-ctas", "task", "taskmanager", "traces", "web", "yarn", "zookeeper"),
    *("gs", "job.autoscaler", "presto", "s3a"),
)


class JobOptions:
    def __init__(self, conf: Conf, overrides: Mapping[str, str], zone: str | None = None) -> None:
        self._zone = zone
        self._conf_file = str(conf.absolute()) if isinstance(conf, Path) else ""
        self._ignored: list[str] = []
        self._conf: dict[str, Any] = {}
        self._script: dict[str, Any] = {}
        self._overrides: dict[str, Any] = {}
        for key, value, place in read_conf(conf):
            self._conf |= self._read(key, value, place)
        for key, value in overrides.items():
            self._overrides |= self._read(key, value, "--set")

    def set(self, key: str, value: str, place: Place) -> None:
        self._script |= self._read(key, value, place)

    def reset(self, key: str | None, place: Place) -> None:
        if key is None:
            self._script.clear()
        elif name := s3_option(key, place):
            self._script.pop(name, None)
        elif option := _find(key, place):
            self._script.pop(option.field or "", None)

    @property
    def settings(self) -> Settings:
        values = self._conf | self._script | self._overrides
        s3 = S3Settings({key: values.pop(key) for key in list(values) if key.startswith("s3.")})
        settings = Settings(**values)
        is_from_file = s3.keys and s3.keys.items() <= self._conf.items()
        return replace(
            settings,
            zone=values.get("zone") or self._zone or machine_zone(),
            s3=replace(s3, keys_file=self._conf_file if is_from_file else ""),
            # For Flink, zero turns these two off.
            idle_timeout_ms=settings.idle_timeout_ms or None,
            state_ttl_ms=settings.state_ttl_ms or None,
        )

    @property
    def notes(self) -> list[str]:
        keys = ", ".join(dict.fromkeys(self._ignored))
        return [f"These Flink options have no meaning here and are ignored: {keys}."] if keys else []

    def _read(self, key: str, text: str, place: Place | str) -> dict[str, Any]:
        if name := s3_option(key, place):
            check_s3_value(key, name, text.strip(), place)
            return {name: text.strip()}
        option = _find(key, place)
        if option is None:
            self._ignored.append(key)
            return {}
        value = option.read(text.strip())
        if value is None:
            raise UserError(place, f"'{key}' cannot be '{text[:80]}' here.", f"Give it {option.expected}.")
        return {option.field: value} if option.field else {}


def option_for(field: str) -> str:
    return "s3.*" if field == "s3" else next(key for key, option in _OPTIONS.items() if option.field == field)


def _find(key: str, place: Place | str) -> _Option | None:
    """None for an option of Flink's that has no meaning here."""
    if key in _OPTIONS:
        return _OPTIONS[key]
    # A slip in one of our own options must not pass as some other option of the same family.
    slip = get_close_matches(key, _OPTIONS, n=1, cutoff=0.93)
    if not slip and any(f"{key}.".startswith(f"{family}.") for family in _WITHOUT_MEANING):
        return None
    closest = get_close_matches(key[:80], _OPTIONS, n=1, cutoff=0)[0]
    fix = f"The closest known option is '{closest}'. docs/options.md lists them all."
    raise UserError(place, f"there is no option '{key[:80]}'.", fix)


def read_conf(conf: Conf) -> Iterator[tuple[str, str, Place | str]]:
    if isinstance(conf, Path):
        return _read_file(conf)
    return ((key, value, "--conf") for key, value in (conf or {}).items())


def _read_file(path: Path) -> Iterator[tuple[str, str, Place]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONF_BYTES + 1)
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise UserError(str(path), f"this file cannot be read: {cause}.", "Check the path after --conf.") from None
    if len(text) > MAX_CONF_BYTES:
        raise UserError(str(path), "this file is larger than 1 MiB.", "Pass Flink's config.yaml or flink-conf.yaml.")
    # Flink reads flink-conf.yaml line by line, so many such files are not valid YAML.
    return _read_flat(text, str(path)) if path.name == "flink-conf.yaml" else _read_yaml(text, str(path))


def _read_flat(text: str, file: str) -> Iterator[tuple[str, str, Place]]:
    for number, line in enumerate(text.splitlines(), 1):
        key, colon, value = line.partition("#")[0].partition(":")
        if key.strip() not in ("", "---") and not colon:
            raise UserError(Place(file, number), "this line is not an option.", "Write it as key: value")
        if line[:1].isspace() and key.strip() and "." not in key:
            raise UserError(Place(file, number), "flink-conf.yaml cannot nest options.", "Name the file config.yaml.")
        if value.strip():
            yield key.strip(), value.strip().strip("'\""), Place(file, number)


def _read_yaml(text: str, file: str) -> Iterator[tuple[str, str, Place]]:
    """Reads events rather than objects: they have lines, and an alias cannot blow them up."""
    import yaml

    keys: list[str | None] = []  # the key being read in each open mapping
    lists = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            place = Place(file, event.start_mark.line + 1 if event.start_mark else 1)
            is_value = isinstance(event, yaml.ScalarEvent | yaml.SequenceStartEvent)
            if isinstance(event, yaml.AliasEvent) or len(keys) + lists > MAX_CONF_DEPTH or (is_value and not keys):
                cause = f"this file must hold options, without aliases and at most {MAX_CONF_DEPTH} levels deep."
                raise UserError(place, cause, "Write each as key: value")
            if lists:
                lists += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            elif isinstance(event, yaml.MappingStartEvent):
                keys.append(None)
            elif isinstance(event, yaml.MappingEndEvent):
                keys[-2:] = [None] * (len(keys) > 1)
            elif isinstance(event, yaml.ScalarEvent) and keys[-1] is None:
                keys[-1] = event.value
            elif is_value:
                lists = int(isinstance(event, yaml.SequenceStartEvent))
                yield ".".join(map(str, keys)), getattr(event, "value", ""), place
                keys[-1] = None
    except yaml.YAMLError as error:
        # The library's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        fix = "Indent with spaces, and put a value that holds : or # in quotes."
        raise UserError(Place(file, mark.line + 1 if mark else 1), "this is not valid YAML.", fix) from None

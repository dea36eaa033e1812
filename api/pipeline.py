"""A pipeline: tables, functions, SQL and streams that run together as one job."""

import os
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, Unpack

import pyarrow as pa

from shardjoin import frames, launching
from shardjoin.frames import FixtureRows, Frame
from shardjoin.job import Collectable, Job
from shardjoin.launching import RunArguments
from shardjoin.plan.core.errors import UserError
from shardjoin.plan.expressions.user_functions import UserFunction
from shardjoin.plan.physical.outputs import Target
from shardjoin.plan.python.data_types import sql_at
from shardjoin.plan.python.declaring import Function, require_function
from shardjoin.plan.python.functions import require_free_name
from shardjoin.plan.python.tracebacks import caller
from shardjoin.planner import Planner
from shardjoin.streams import Stream
from shardjoin.submitting import SubmittedJob


class Pipeline:
    """`variables`, `options` and `conf` are the command's --var, --set and --conf. A pipeline can run many times.

    With `fixtures` it is a test: it reads them in place of the tables that they name, and connects to nothing.
    """

    def __init__(
        self,
        tables: Mapping[str, Frame] = {},
        *,
        functions: Sequence[Function] = (),
        variables: Mapping[str, str | int] = {},
        options: Mapping[str, str | int] = {},
        conf: str | os.PathLike[str] | None = None,
        fixtures: Mapping[str, FixtureRows] | None = None,
    ) -> None:
        conf_path = None if conf is None else Path(conf)
        read = (
            None
            if fixtures is None
            else {name: frames.fixture_of(name, rows, caller()) for name, rows in fixtures.items()}
        )
        self._planner = Planner(_by_name(functions), _as_text(variables), _as_text(options), conf_path, read)
        self._frames = 0
        for name, rows in tables.items():
            self.add_table(name, rows)

    def sql(self, script: str | os.PathLike[str]) -> Self:
        """Adds statements, from text or from a path object. Each INSERT and bare SELECT becomes an output."""
        if isinstance(script, str):
            if script.endswith(".sql") and len(script.split()) == 1:
                raise UserError(caller(), "text is taken as SQL, not as a file's name.", f"Pass Path({script!r}).")
            self._planner.add_script(script, sql_at(caller()))
            return self
        try:
            text = Path(script).read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise UserError(caller(), f"cannot read the script: {error}.", "Name a file of UTF-8 text.") from None
        self._planner.file = self._planner.file or Path(script)
        self._planner.add_script(text, os.fspath(script))
        return self

    def add_table(self, name: str, rows: Frame | Stream) -> Self:
        """Lets later SQL read a frame or a stream under this name."""
        if isinstance(rows, Stream):
            result = rows._rows_in(self._planner)
        else:
            result = self._planner.adopt(frames.table_of(name, rows, caller()))
        self._planner.add_view(name, result, caller())
        return self

    def stream(self, source: str | Frame) -> Stream:
        """The rows of a table or view, by its name, or of a frame."""
        if isinstance(source, str):
            return Stream(self._planner, self._planner.look_up(source, caller()))
        self._planner.context(caller())
        self._frames += 1
        return Stream(self._planner, self._planner.adopt(frames.table_of(f"frame {self._frames}", source, caller())))

    def start(self, *collect: Stream, **arguments: Unpack[RunArguments]) -> Job:
        """Starts every output in the background. The job collects the bare SELECTs, and then these streams."""
        streams: dict[Collectable, Target] = {stream: stream._target(self._planner) for stream in collect}
        return launching.start(self._planner, self._planner.targets, streams, arguments)

    def run(self, *collect: Stream, **arguments: Unpack[RunArguments]) -> Job:
        """As `start`, but returns when the job has ended. Ctrl-C stops it with a snapshot."""
        with self.start(*collect, **arguments) as job:
            job.wait()
        return job

    def submit(self, **arguments: Unpack[RunArguments]) -> SubmittedJob:
        """Starts every INSERT on this machine's cluster, or on the one at `address`, where it outlives the program."""
        return launching.submit(self._planner, arguments)

    def table(self, **arguments: Unpack[RunArguments]) -> pa.Table:
        """Runs every INSERT and the latest bare SELECT to their end, and gives the rows of that SELECT."""
        return launching.table_of(self._planner, self._planner.latest_targets, arguments)

    def batches(self, **arguments: Unpack[RunArguments]) -> Generator[pa.RecordBatch, None, None]:
        """Runs the same outputs as `table`, for as long as the batches of the SELECT are read."""
        return launching.batches_of(self._planner, self._planner.latest_targets, arguments)

    def explain(self) -> str:
        """What `shardjoin explain` says of every INSERT and the latest bare SELECT. It connects to nothing."""
        return launching.explanation_of(self._planner, self._planner.latest_targets)


def sql(
    script: str | os.PathLike[str],
    tables: Mapping[str, Frame] = {},
    *,
    functions: Sequence[Function] = (),
    variables: Mapping[str, str | int] = {},
    options: Mapping[str, str | int] = {},
    conf: str | os.PathLike[str] | None = None,
    fixtures: Mapping[str, FixtureRows] | None = None,
) -> Pipeline:
    """A pipeline that begins with this script."""
    pipeline = Pipeline(tables, functions=functions, variables=variables, options=options, conf=conf, fixtures=fixtures)
    return pipeline.sql(script)


def _by_name(functions: Sequence[Function]) -> dict[str, UserFunction]:
    """Copies, so that each pipeline opens its functions anew."""
    declared: dict[str, UserFunction] = {}
    for each in functions:
        function = require_function(each, repr(each), caller())
        require_free_name(function.name, caller(), may_hide=True)
        if declared.setdefault(function.name, function) is not function:
            raise UserError(caller(), f"two functions are named {function.name}.", "Give one another name=...")
    return {name: replace(function) for name, function in declared.items()}


def _as_text(values: Mapping[str, str | int]) -> dict[str, str]:
    return {name: str(value) for name, value in values.items()}

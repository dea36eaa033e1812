"""A script that grows call by call, and that can be planned with any of its queries as outputs."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from pathlib import Path

from shardjoin.cluster.fixtures.tables import inspect_without_secrets
from shardjoin.connectors import registry
from shardjoin.connectors.fixture import Fixture
from shardjoin.plan.core.errors import Place, UserError
from shardjoin.plan.core.options import JobOptions
from shardjoin.plan.core.variables import UNSET_SECRET, Variables
from shardjoin.plan.expressions.user_functions import UserFunction
from shardjoin.plan.logical.catalog import adopt, rows_of
from shardjoin.plan.logical.queries import as_view, bind_query
from shardjoin.plan.logical.relations import Result
from shardjoin.plan.logical.scopes import Context
from shardjoin.plan.physical.builder import PlanBuilder
from shardjoin.plan.physical.outputs import Target, insert_into
from shardjoin.plan.physical.staging import Stager
from shardjoin.plan.physical.streams import StagedStream
from shardjoin.plan.python.data_types import sql_at
from shardjoin.plan.python.functions import Functions
from shardjoin.plan.script import Script, discreetly
from shardjoin.plan.sql.statements import parse_script
from shardjoin.plan.sql.syntax import FromItem, Insert, Name, Query, Select, TableName
from shardjoin.plan.stages.join import Join
from shardjoin.plan.stages.plan import Plan
from shardjoin.plan.stages.tables import Table

# A fluent join is planned as FULL. These columns mark its sides' rows, and are pruned unless the unmatched are read.
PRESENT = "$left is present", "$right is present"
_THIS = "this"


def wait_after(time: str) -> str:
    """The column with each row's wait. It is named for the time that it counts from."""
    return f"$wait after {time}"


class _NotedVariables(Variables):
    """Keeps the script's own text for each value that came from the environment, since only that may be stored."""

    def __init__(self, values: Mapping[str, str], needs_secrets: bool) -> None:
        super().__init__(values, needs_secrets)
        self.written: dict[str, str] = {}

    def fill(self, text: str, place: Place, *, secrets: bool = False) -> str:
        filled = super().fill(text, place, secrets=secrets)
        if secrets and UNSET_SECRET.search(text):
            self.written[filled] = text
        return filled


class Planner(Script):
    def __init__(
        self,
        functions: Mapping[str, UserFunction],
        variables: Mapping[str, str],
        options: Mapping[str, str],
        conf: Path | None,
        fixtures: Mapping[str, Fixture] | None,
    ) -> None:
        super().__init__("<python>", JobOptions(conf, options), Functions(functions), (), [])
        self._variables = _NotedVariables(variables, needs_secrets=fixtures is None)
        self.variables, self.written = variables, self._variables.written
        self._inspect = registry.inspect if fixtures is None else inspect_without_secrets
        self.fixtures = fixtures
        self.file: Path | None = None  # the first script that came from one
        self.calls_python = bool(functions)
        self._answered = 0  # so many targets came before the latest script that had a bare SELECT
        self._has_streams = False
        self._scripts: tuple[str, ...] | None = ()  # None once they no longer say all

    @property
    def targets(self) -> Sequence[Target]:
        return self._targets

    @property
    def latest_targets(self) -> Sequence[Target]:
        """Without the bare SELECTs that those of a later script have superseded."""
        return [target for index, target in enumerate(self._targets) if target.table or index >= self._answered]

    @property
    def names(self) -> list[str]:
        """Of the tables and views."""
        return list(self._catalog)

    def script_of(self, targets: Sequence[Target]) -> str | None:
        """The SQL of the job with these outputs, if SQL says all of it."""
        is_whole = list(map(id, targets)) == list(map(id, self._targets))
        if self._scripts and is_whole and not (self._has_streams or self.calls_python):
            return "\n;".join(self._scripts)
        return None

    def add_script(self, text: str, file: str) -> None:
        """A script with a mistake adds nothing, so that it can be given again once it is mended."""
        trial, first = copy(self), len(self._targets)
        trial._targets, trial._options, trial._idle_options = (
            [*self._targets],
            deepcopy(self._options),
            [*self._idle_options],
        )
        trial.place = Place(file, 1)
        with trial.refusing_depth():
            for statement in parse_script(text, file, self._variables, self._notes):
                if isinstance(statement, Query | Insert) and len(trial._targets) == first and trial._can_start_over:
                    trial._targets, trial._settings, first = [], None, 0
                    trial._answered, trial._scripts = 0, None
                trial.run(statement)
                if isinstance(statement, Query):
                    trial._answered = first
        vars(self).update(vars(trial))
        self._scripts = None if self._scripts is None else (*self._scripts, text)

    @property
    def _can_start_over(self) -> bool:
        """True if SET has changed the job's options, and only bare SELECTs were planned with the old ones."""
        has_changed = self._settings and replace(self._options.settings, name=self._settings.name) != self._settings
        return bool(has_changed) and not self._has_streams and not any(target.table for target in self._targets)

    def add_view(self, name: str, rows: Result, place: Place) -> None:
        if name in self._catalog:
            raise UserError(place, f"{name} is already declared.", "Choose another name.")
        self._catalog = {**self._catalog, name: as_view(lambda _: rows)}
        self._scripts = None

    def add_insert(self, rows: Result, sink: str, overwrite: bool, place: Place) -> None:
        context, target = self.context(place), TableName(Name(sink, place))
        table = self._table(target.name).read(context, target).table
        insert = Insert(target, overwrite, (), (), self._parse("*", "", place), by_name=True)
        self._targets.append(insert_into(table, insert, rows, context))

    def context(self, place: Place) -> Context:
        """As a query's, so the job's options are fixed from here on."""
        self._has_streams = True
        return replace(self._start_query(place), file=sql_at(place))

    def adopt(self, table: Table) -> Result:
        return rows_of(adopt(table, self._context()))

    def look_up(self, name: str, place: Place) -> Result:
        every = self._parse("*", "", place)
        assert isinstance(every.body, Select)
        source = FromItem(TableName(Name(name, place)), None, (), place)
        return bind_query(replace(every, body=replace(every.body, source=source)), self._catalog, self.context(place))

    def query(self, rows: Result, items: str, condition: str, place: Place) -> Result:
        """SELECT `items` of the rows WHERE `condition`, if there is one."""
        query = self._parse(items, condition, place)
        return bind_query(query, {_THIS: as_view(lambda _: rows)}, self.context(place))

    def staged(self, rows: Result) -> StagedStream:
        """What is known of the rows once they are in stages, such as their watermarks."""
        inspect = discreetly(self._inspect, self._variables, [])
        return Stager(PlanBuilder(lambda table: inspect(table, "source"), [])).stream(rows.relation)

    def plan_for(self, targets: Sequence[Target], place: Place) -> Plan:
        """The outputs without a table are in the order of their targets."""
        if not targets:
            fix = "Add SELECT or INSERT, call write_to on a stream, or pass the streams to collect."
            raise UserError(place, "the pipeline has no output, so there is nothing to run.", fix)
        script = copy(self)
        script._targets, script._notes = list(targets), list(self._notes)
        plan = script.plan(discreetly(self._inspect, self._variables, script._notes))
        notes = [*script._notes, *(f"The script does not use the variable {n}." for n in self._variables.unused())]
        plan = replace(_with_sides(plan), without_firing=plan.without_firing and _with_sides(plan.without_firing))
        return replace(plan, notes=tuple(dict.fromkeys(notes)), calls_python=self.calls_python or plan.calls_python)

    def _parse(self, items: str, condition: str, place: Place) -> Query:
        text = f"SELECT {items}\nFROM {_THIS}" + (f" WHERE {condition}" if condition else "")
        match parse_script(text, sql_at(place), self._variables, self._notes):
            case [Query((), Select(_, False, FromItem(TableName(), None), _, None, None), (), None) as query]:
                return query
        raise UserError(place, "only expressions may stand here.", "For a whole query, use CREATE VIEW.")


def _with_sides(plan: Plan) -> Plan:
    return plan.with_stages({index: _settled(join) for index, join in plan.joins.items()})


def _settled(join: Join) -> Join:
    """A side of a fluent join is outer only if its unmatched rows are read, and a row expires after its own wait."""
    left, right = join.left, join.right
    if any(read := [marker in join.schema.names for marker in PRESENT]):
        left, right = replace(left, outer=read[0]), replace(right, outer=read[1])
    if left.time and wait_after(left.time) in left.input.schema.names:
        left = replace(left, wait=wait_after(left.time))
    return replace(join, left=left, right=right)

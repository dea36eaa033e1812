"""A script to a plan: parse, bind, push filters down, cut into stages, and run the passes over them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Literal

from .core.errors import Place, UserError
from .core.options import Conf, JobOptions, option_for
from .core.settings import Settings
from .core.variables import Variables
from .expressions.binder import UserFunction
from .logical.catalog import adopt, declare, inherit, rows_of, with_options
from .logical.create_as import with_columns_of
from .logical.databases import Databases
from .logical.from_clause import rename
from .logical.ordered.limits import shown, written
from .logical.ordered.ranking import bound_rankings
from .logical.pushdown import push_filters
from .logical.queries import as_view, bind_ordered, bind_query
from .logical.relations import Read, Relation, Result, unused_name
from .logical.scopes import Catalog, Context, suggest
from .physical.builder import PlanBuilder
from .physical.dimension import mark_dimensions
from .physical.firing import asked_firing, firing_of_updates, firings_upstream, hold_watermarks_back, without_late_rows
from .physical.outputs import Target, insert_into, merge_inserts, require_unwritten, visible
from .physical.partition_filters import add_partition_filters
from .physical.pruning import drop_idle_projections, prune_columns, prune_members
from .physical.staging import Stager
from .physical.steps import pass_on_rejection
from .physical.upsert import plan_upsert
from .physical.volatile.lifting import lift_volatile_calls
from .physical.volatile.rule import needless_draws
from .python.functions import Functions
from .sql.statements import parse_script
from .sql.syntax import (
    CreateDatabase,
    CreateFunction,
    CreateTable,
    CreateView,
    Drop,
    DropDatabase,
    DropFunction,
    Insert,
    Name,
    Query,
    SetOption,
    Statement,
    TableName,
    UseDatabase,
)
from .stages.columns import outer_name
from .stages.edges import Firing
from .stages.plan import Modules, Output, Plan
from .stages.tables import Table, Traits

Role = Literal["source", "sink"]

PASSES: Sequence[Callable[[Plan], Plan]] = (
    prune_columns,
    drop_idle_projections,
    prune_members,
    add_partition_filters,
    mark_dimensions,
    hold_watermarks_back,
    pass_on_rejection,
)


def plan_script(
    text: str,
    file: str,
    *,
    inspect: Callable[[Table, Role], Traits],
    conf: Conf = None,
    overrides: Mapping[str, str] = {},
    variables: Mapping[str, str] = {},
    user_functions: Mapping[str, UserFunction] = {},
    modules: Mapping[str, Modules] = {},  # stand in for the files that CREATE FUNCTION would find
    tables: Sequence[Table] = (),
    zone: str | None = None,  # stands in for the machine's
    needs_secrets: bool = True,
) -> Plan:
    """`inspect` checks a table's options. `tables` are declared before the script, and `overrides` win over SET."""
    filler = Variables(variables, needs_secrets)
    notes: list[str] = []
    script = Script(file, JobOptions(conf, overrides, zone), Functions(user_functions, modules), tables, notes)
    with script.refusing_depth():
        for statement in parse_script(text, file, filler, notes):
            script.run(statement)
        plan = script.plan(discreetly(inspect, filler, notes))
    notes += [f"The script does not use the variable {name}." for name in filler.unused()]
    return replace(plan, notes=tuple(dict.fromkeys(notes)))


def discreetly(
    inspect: Callable[[Table, Role], Traits], filler: Variables, notes: list[str]
) -> Callable[[Table, Role], Traits]:
    """A connector may quote an option's value without knowing that it came from the environment."""

    def inspect_discreetly(table: Table, role: Role) -> Traits:
        try:
            traits = inspect(table, role)
        except UserError as error:
            raise UserError(error.place, *map(filler.hide_secrets, (error.cause, error.fix))) from None
        notes.extend(map(filler.hide_secrets, traits.notes))
        return traits

    return inspect_discreetly


@dataclass(frozen=True, eq=False)
class DeclaredTable:
    """A table in the catalog. It is read once, however often it is named, unless hints change its options."""

    definition: CreateTable | Table
    reads: dict[object, Read]

    def read(self, context: Context, reference: TableName) -> Read:
        key = context.zone, context.functions_version, frozenset(reference.hinted.values.items())
        if key not in self.reads:
            given = self.definition
            read = adopt(given, context) if isinstance(given, Table) else declare(given, context)
            self.reads[key] = replace(read, table=with_options(read.table, reference.hinted))
        return self.reads[key]

    def __call__(self, context: Context, reference: TableName) -> Result:
        return rows_of(self.read(context, reference))


class Script:
    _shows_in_place = False  # true if a result that updates may be sorted and cut where it is shown

    def __init__(
        self,
        file: str,
        options: JobOptions,
        functions: Functions,
        tables: Sequence[Table],
        notes: list[str],
    ) -> None:
        self.place = Place(file, 1)
        self._options, self._functions, self._notes = options, functions, notes
        self._catalog: Catalog = {table.name: DeclaredTable(table, {}) for table in tables}
        self._databases = Databases()
        self._targets: list[Target] = []
        self._settings: Settings | None = None
        self._idle_options: list[Place] = []  # the SETs that no query has followed yet

    def run(self, statement: Statement) -> None:
        match statement:
            case SetOption(key, value, place):
                self._idle_options.append(place)
                if key is None or value is None:
                    self._options.reset(key, place)
                else:
                    self._options.set(key, value, place)
            case CreateTable() | CreateView():
                self._create(statement)
            case CreateDatabase() | DropDatabase() | UseDatabase():
                self._databases, self._catalog = self._databases.after(statement, self._catalog)
            case CreateFunction() | DropFunction():
                self._functions = self._functions.after(statement, self._options.settings)
            case Drop():
                self._drop(statement)
            case Insert():
                context = self._start_query(statement.target.name.place)
                table = self._table(statement.target.name).read(context, statement.target).table
                rows = written(*bind_ordered(statement.query, self._in_sight, context), statement.query)
                self._targets.append(insert_into(table, statement, rows, context))
            case Query():
                rows, order = bind_ordered(statement, self._in_sight, self._start_query(statement.place))
                (rows, order), place = shown(rows, order, statement, self._shows_in_place), statement.place
                order = tuple(replace(each, column=outer_name(each.column)) for each in order)
                self._targets.append(Target(visible(rows, place), place, order=order, limit=statement.limit))

    def plan(self, inspect: Callable[[Table, Role], Traits]) -> Plan:
        if self._settings is None:
            raise UserError(self.place, "the script has no query, so there is nothing to run.", "Add SELECT or INSERT.")
        self._notes += self._options.notes
        self._notes += [f"{place}: no query follows, so this has no effect." for place in self._idle_options]
        targets = merge_inserts(self._targets)
        relations = bound_rankings([target.relation for target in targets])
        relations, settings = push_filters(lift_volatile_calls(relations)), self._settings
        plain = self._staged(targets, relations, [None] * len(targets), settings, inspect)
        if plain.finite:
            return plain
        asked = [asked_firing(relation, settings) for relation in relations]
        firings: list[Firing | None] = []
        for output, firing in zip(plain.outputs, asked, strict=True):
            if output.input.changes.updates:
                firing = firing_of_updates(firing, settings)
            firings.append(firing if not output.table or inspect(output.table, "sink").takes_updates else None)
        if settings.late_fire and not settings.lateness_ms:
            self._notes.append("Late firing corrects nothing until 'table.exec.emit.allow-lateness' is above zero.")
        plan = self._staged(targets, relations, firings, settings, inspect) if any(firings) else plain
        plan = replace(plan, without_firing=plain if plan.stages != plain.stages else None, asks_for_firing=any(asked))
        return without_late_rows(plan, [index for index, firing in enumerate(asked) if firing])

    @contextmanager
    def refusing_depth(self) -> Iterator[None]:
        try:
            yield
        except RecursionError:
            raise UserError(self.place, "the views and queries here nest too deeply.", "Split the job.") from None

    def _staged(
        self,
        targets: Sequence[Target],
        relations: Sequence[Relation],
        firings: Sequence[Firing | None],
        settings: Settings,
        inspect: Callable[[Table, Role], Traits],
        needless: frozenset[str] = frozenset(),
    ) -> Plan:
        ttl_ms, changes_repeat = settings.state_ttl_ms, settings.changes_repeat
        builder = PlanBuilder(lambda table: inspect(table, "source"), self._notes, ttl_ms, changes_repeat, needless)
        stager = Stager(builder, firings_upstream(relations, firings))
        outputs: dict[str, Output] = {}
        for target, relation, firing in zip(targets, relations, firings, strict=True):
            self.place, table = target.place, target.table
            stream = stager.stream(relation) if firing else stager.stream(relation).final_rows()
            firing = firing if stream.early else None
            if table:
                stream = plan_upsert(builder, table, inspect(table, "sink"), stream, target.place)
            if not stream.finite:
                target = self._endless(target, settings, stream.as_updates().input.changes.updates)
            label = unused_name(table.name if table else f"query{len(outputs) + 1}", outputs)
            outputs[label] = Output(
                label,
                stream.as_updates().input,
                table,
                target.overwrite,
                target.order,
                target.limit,
                self.place,
                firing,
            )
        modules = self._functions.modules
        plan = Plan(
            tuple(builder.stages), tuple(outputs.values()), settings, calls_python=bool(modules), modules=modules
        )
        for scan in plan.scans.values():
            if scan.finite:
                require_unwritten(scan.table, targets)
        plan = reduce(lambda plan, run: run(plan), PASSES, plan)
        if more := needless_draws(plan, builder.draws):  # which only the whole plan can tell
            return self._staged(targets, relations, firings, settings, inspect, needless | more)
        return plan

    def _endless(self, target: Target, settings: Settings, updates: bool) -> Target:
        """Refuses what waits for the end of an input that has none, and leaves to the stages what they have done."""
        for needs_end, what in (
            (settings.batch_mode, "'execution.runtime-mode' = 'batch'"),
            (target.overwrite, "INSERT OVERWRITE"),
        ):
            if needs_end:
                fix = "Remove it, or bound the source, as with 'scan.bounded.mode' = 'latest-offset'."
                raise UserError(target.place, f"{what} needs finite input, but this query's input is unbounded.", fix)
        if updates and self._shows_in_place:
            return target
        return replace(target, order=(), limit=None if updates else target.limit)

    @property
    def _in_sight(self) -> Catalog:
        return self._databases.in_sight(self._catalog)

    def _keyed(self, name: Name) -> Name:
        return Name(self._databases.key_of(name), name.place)

    def _context(self) -> Context:
        settings = self._options.settings
        functions, version = self._functions.in_sight(settings), (self._functions.drops, settings.job_parameters)
        return Context(
            self.place.file,
            settings.zone,
            functions,
            settings.state_ttl_ms,
            functions_version=version,
            database=self._databases.current,
        )

    def _start_query(self, place: Place) -> Context:
        self.place = place
        self._idle_options.clear()
        current = self._options.settings
        job = self._settings = self._settings or current
        if current.name != job.name:
            self._notes.append(f"{place}: the script is one job, so it keeps the name it had at its first query.")
        for name in (field.name for field in fields(Settings) if field.name not in ("name", "python_files")):
            if getattr(current, name) != getattr(job, name):
                cause = f"'{option_for(name)}' has changed since the first query, but the script is one job."
                raise UserError(place, cause, "Set it once, before the first query, or split the script.")
        return self._context()

    def _table(self, name: Name) -> DeclaredTable:
        name = self._keyed(name)
        tables = {key: entry for key, entry in self._catalog.items() if isinstance(entry, DeclaredTable)}
        if name.text not in tables:
            cause = (
                f"{name.text} is a view, not a table."
                if name.text in self._catalog
                else f"there is no table {name.text}."
            )
            raise UserError(name.place, cause, suggest(name.text, tables, "tables declared before"))
        return tables[name.text]

    def _create(self, statement: CreateTable | CreateView) -> None:
        name = self._keyed(statement.name)
        statement = replace(statement, name=name)
        self.place = name.place
        if name.text in self._catalog:
            if statement.if_absent:
                return
            raise UserError(name.place, f"{name.text} is already declared.", "Rename one, or DROP the first.")
        entry = self._new_table(statement) if isinstance(statement, CreateTable) else self._new_view(statement)
        # Bound now to find its mistakes even if it is never used, and again only if SET has changed its meaning.
        entry(self._context(), TableName(name))
        self._catalog = {**self._catalog, name.text: entry}

    def _new_table(self, statement: CreateTable) -> DeclaredTable:
        if statement.query:
            statement = with_columns_of(statement, bind_query(statement.query, self._in_sight, self._context()))
        if statement.like:
            base = self._table(statement.like.name).definition
            if isinstance(base, Table):
                raise UserError(self.place, f"LIKE cannot copy {base.name}.", "Name a table of this script.")
            statement = inherit(statement, statement.like, base)
        return DeclaredTable(statement, {})

    def _new_view(self, view: CreateView) -> Callable[[Context, TableName], Result]:
        catalog = self._in_sight
        results: dict[object, Result] = {}

        def rows_for(context: Context) -> Result:
            key = context.zone, context.state_ttl_ms, context.functions_version
            if key not in results:
                results[key] = rename(bind_query(view.query, catalog, context), view.renames)
            return results[key]

        return as_view(rows_for)

    def _drop(self, drop: Drop) -> None:
        entry = self._catalog.get(self._databases.key_of(drop.name))
        if entry is not None and isinstance(entry, DeclaredTable) == (drop.kind == "TABLE"):
            self._catalog = {name: other for name, other in self._catalog.items() if other is not entry}
        elif not drop.if_present:
            cause = f"there is no {drop.kind.lower()} {drop.name.text}."
            raise UserError(drop.name.place, cause, f"Write DROP {drop.kind} IF EXISTS.")

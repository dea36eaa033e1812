"""Every case gives Flink's recorded answer: straight, resumed after a crash, and restored at another size."""

from dataclasses import replace
from random import Random

import pytest
from harness import CASES, bag, json_lines, plan_of, published, run_plan
from live import standing_rows
from simulation import PowerCut, Simulation, faulty_files

from shardjoin.cluster.snapshots.state_folder import StateFolder
from shardjoin.cluster.supervisor.supervisor import InlineHost
from shardjoin.connectors.storage.folder import Folder
from shardjoin.plan.core.arrow_types import sql_type_of
from shardjoin.plan.core.errors import Place
from shardjoin.plan.stages.tables import Field, Table

ALL = sorted(path.stem for path in CASES.glob("*.sql"))


@pytest.fixture(autouse=True)
def data(here):
    (here / "data").symlink_to(CASES / "data")


def script(case):
    return (CASES / f"{case}.sql").read_text()


def answer(case):
    return bag(json_lines((CASES / f"{case}.jsonl").read_text()))


def with_file_sink(plan):
    (output,) = plan.outputs
    fields = tuple(Field(field.name, sql_type_of(field.type)) for field in output.input.schema)
    options = {"connector": "filesystem", "path": "out", "format": "json"}
    return replace(plan, outputs=(replace(output, table=Table("out", fields, options, Place("job.sql", 1))),))


def files_of_held_rows():
    manifest = StateFolder(Folder.at(".shardjoin/job")).newest()
    entries = [entry for parts in manifest.stages.values() for part in parts for entry in part["states"].values()]
    return 0 if manifest.finished else sum(len(entry["files"]) for entry in entries)


@pytest.mark.parametrize("case", ALL)
def test_printed(case):
    assert bag(run_plan(plan_of(script(case))).rows) == answer(case)


@pytest.mark.parametrize(
    "case",
    [case for case in ALL if case.startswith(("update_", "dimension_", "report_", "sql_regular", "sql_running"))],
)
def test_on_unbounded_input(case):
    assert standing_rows(script(case), Random(case), read_bytes=3000, aggregators=2) == answer(case)


@pytest.mark.parametrize("case", [case for case in ALL if " LIMIT " not in " ".join(script(case).split())])
@pytest.mark.parametrize(
    "later_shards",
    [*(pytest.param(each, marks=pytest.mark.slow) for each in (None, 2)), 3],
    ids=["straight", "resumed", "rescaled"],
)
def test_written(case, later_shards):
    plan = with_file_sink(plan_of(script(case), read_bytes=3000, snapshot_interval_ms=40))
    snapshots = 0

    def crash_once_rows_are_held(step):
        nonlocal snapshots
        snapshots += step == "after move marker"
        if later_shards and step in ("after read", "after move marker") and snapshots > 1 and files_of_held_rows():
            raise PowerCut

    with faulty_files(crash_once_rows_are_held):
        if later_shards:
            with pytest.raises(PowerCut):
                run_plan(plan, InlineHost(Simulation(Random(case), crash_once_rows_are_held)), shards=2)
            assert files_of_held_rows() > 0
            snapshots, plan = -(10**9), replace(plan, settings=replace(plan.settings, routers=later_shards - 1))
        outcome = run_plan(plan, InlineHost(Simulation(Random(case))), shards=later_shards or 2)
    assert bool(outcome.status.rows_in_before) == bool(later_shards)
    assert bag(published("out")) == answer(case)

"""What a round leaves out, and what it does not wait for."""

from collections import Counter

from harness import plan_of
from live import PAIRS, ScriptedSource, into_files, tables

from shardjoin.cluster.coordinator import pace
from shardjoin.cluster.coordinator.results import Rows
from shardjoin.cluster.launch.run import Run, RunOptions
from shardjoin.cluster.protocol.job import PUBLISHER
from shardjoin.cluster.workers.publisher import Publisher
from shardjoin.cluster.workers.runtime import InlineRuntime
from shardjoin.shards.operators.base import Operator


def test_a_stage_with_no_rows_and_nothing_due_is_not_run(live, monkeypatch):
    runs, process = Counter(), Operator.process
    monkeypatch.setattr(Operator, "process", lambda self, *given: (runs.update([self]), process(self, *given))[1])
    live.start(PAIRS).send("i", "a", 0).tick(1).wait()
    before, rounds = runs.total(), live.status.rounds
    assert live.wait(60).status.rounds > rounds + 50 and runs.total() == before
    assert [row[0] for row in live.tick(20).printed()] == ["a"]


def test_rounds_go_on_while_output_is_published_but_only_until_the_next_snapshot_is_due(live, monkeypatch):
    live.start(into_files(PAIRS), snapshot_interval_ms=5_000).wait(1)
    runtime, wait, is_down = live.runtime, live.runtime.wait, [True]

    def wait_for_others(any_of, *more, **options):
        others = [each for each in any_of if not (is_down and PUBLISHER in each.awaited)]
        return wait(others, *more, **options)

    def stall(self, *given):
        while is_down:
            yield None
        return publish(self, *given)

    publish = Publisher.publish
    monkeypatch.setattr(Publisher, "publish", stall)
    monkeypatch.setattr(runtime, "wait", wait_for_others)
    live.wait(5).send("i", "a", 0).send("c", "a", 1).wait(2)
    assert (live.status.snapshots.taken, live.status.rows_out) == (1, 1)
    assert live.wait(5).send("c", "a", 2).wait(60).status.rows_out == 1
    is_down.clear()
    assert live.wait(15).written().total() == 2


def test_input_ends_the_pause_of_an_idle_job(live, monkeypatch):
    monkeypatch.setattr(pace.Pace, "adjust", _pause_for_an_hour)
    sleeps = []

    def sleep(_, seconds):
        sleeps.append(seconds)
        assert sum(sleeps) < 1_000
        if len(sleeps) == 5:
            live.send("i", "a", 0).send("c", "a", 1)

    monkeypatch.setattr(InlineRuntime, "sleep", sleep)
    monkeypatch.setattr(ScriptedSource, "has_input", lambda _: bool(live.topics["c"].partitions["0"]))
    events = Run(plan_of(tables() + PAIRS), RunOptions("job", 1, "inline")).events()
    assert next(event for event in events if isinstance(event, Rows)).batch["k"].to_pylist() == ["a"]
    events.close()


def _pause_for_an_hour(self, issued_ms, **_):
    self.pause_ms = 3_600_000
    self.next_round_ms = issued_ms + self.pause_ms

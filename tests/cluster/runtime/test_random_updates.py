"""Random queries whose results update give DuckDB's answer after every round."""

import os
from collections import Counter
from contextlib import closing
from functools import partial
from random import Random

import pytest
from harness import plan_of
from limits import random_layout, shrink_limits
from live import scripted_topics
from random_jobs import Feeder
from random_updates import fold, random_updating_job, tuples
from seeds import each_seed
from simulated_cluster import SimulatedCluster

from shardjoin.cluster.coordinator.results import Rows
from shardjoin.cluster.launch.run import Run, RunOptions
from shardjoin.cluster.protocol.status import Status
from shardjoin.cluster.supervisor.supervisor import Note
from shardjoin.cluster.workers import member
from shardjoin.plan.stages.columns import RETRACT

QUERIES = int(os.environ.get("SHARDJOIN_QUERIES", 25))
FIRST = int(os.environ.get("SHARDJOIN_FIRST_QUERY", 0))


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_every_round(depth):
    outcomes = each_seed(range(FIRST, FIRST + QUERIES), partial(follow, depth))
    assert sum(outcomes) > QUERIES / 2


def follow(depth, seed, monkeypatch):
    """Returns how many rows were withdrawn."""
    random = Random(f"{depth} {seed}")
    job, topics = random_updating_job(random, depth), scripted_topics(monkeypatch)
    print(job.query)
    shrink_limits(monkeypatch, random)
    plan = plan_of(job.in_topics() + job.query, snapshot_interval_ms=10**9, **random_layout(random))
    feeder = Feeder(random, topics, plan, job.rows, portions=5)
    standing, changes, withdrawn = Counter(), [], 0
    feeder.send()
    with closing(Run(plan, RunOptions("job", runtime="inline")).events(SimulatedCluster(random))) as events:
        for event in events:
            if isinstance(event, Rows):
                changes.append(event.batch)
                continue
            assert not isinstance(event, Note), event.text
            if not isinstance(event, Status):
                continue
            # A status follows each round that shows rows. A round that outgrows its bytes goes out in pieces.
            for batches in [changes] if job.equal_rows_meet and member.ROUND_BYTES > 1 << 20 else zip(changes):
                assert not fold(standing, batches), "a row is both withdrawn and added"
            withdrawn += sum(batch[RETRACT].true_count for batch in changes if RETRACT in batch.column_names)
            changes = []
            if event.rows_in == feeder.rows_due:
                assert +standing == tuples(job.answer(feeder.sent))
                if not feeder.portions_left:
                    return withdrawn
                feeder.send()
            assert event.rounds < 100, "the job does not catch up"
    raise AssertionError("the job has ended")

"""Restoring, rescaling, changed scripts, rival runs and damaged snapshots."""

import errno
import itertools
import shutil
from pathlib import Path

import pytest
from live import JOINED, PAIRS, LiveJob, into_files, once, tables
from simulation import PowerCut, faulty_files

from shardjoin.cluster.snapshots.state_folder import ReplacedError
from shardjoin.cluster.supervisor.opening import Opening
from shardjoin.cluster.supervisor.supervisor import LostError
from shardjoin.connectors.storage.folder import Folder
from shardjoin.plan.core.errors import JobError, UserError

JOB = into_files(PAIRS)
STATE = Path(".shardjoin/job")


def strike(step, error, times=1, skip=0):
    left = iter([None] * skip + [error] * times)

    def fault(at):
        if at == step and (due := next(left, None)):
            raise due

    return fault


def test_the_matched_mark_survives(live):
    live.start(JOB).send("i", "a", 0).send("c", "a", 0).tick(3).crash()
    assert live.start(JOB).tick(11).written() == once(("a", 0, 0))


def test_restoring_on_more_shards(live):
    live.start(JOB, shards=2).send("i", "a", 0).send("i", "b", 0).send("c", "a", 1).wait().crash()
    live.start(JOB, shards=3, routers=1).send("c", "b", 2).tick(11)
    assert live.written() == once(("a", 0, 1), ("b", 0, 2))


@pytest.mark.parametrize(
    "step, skip", [("before move output", 0), ("before move output", 1), ("before move marker", 0)]
)
def test_a_crash_around_publishing(live, step, skip):
    live.start(JOB, shards=4, snapshot_interval_ms=10**9).wait()
    for key in "abcdefgh":
        live.send("i", key, 0).send("c", key, 1)
    live.wait().run.snapshot_soon()
    with faulty_files(strike(step, PowerCut(), skip=skip)), pytest.raises(PowerCut):
        live.wait()
    assert bool(live.written()) == (skip > 0 or "marker" in step)
    assert live.start(JOB).tick(11).written() == once(*((key, 0, 1) for key in "abcdefgh"))


def test_an_old_coordinator_cannot_commit_or_publish(live, monkeypatch):
    live.start(JOB).send("i", "a", 0).wait()
    successor = LiveJob(monkeypatch)
    successor.topics.update(live.topics)
    successor.start(JOB).wait()
    live.send("c", "a", 4)
    with pytest.raises(ReplacedError, match="another run has taken this state folder over"):
        live.wait()
    assert live.written() == once()
    assert successor.tick(11).stop().written() == once(("a", 0, 4))


def test_a_recovering_run_does_not_take_the_folder_back(live, monkeypatch):
    live.start(JOB, snapshot_interval_ms=10**9)
    successor = LiveJob(monkeypatch).start(JOB)
    live.runtime.fault = strike("before read", LostError())
    with pytest.raises(ReplacedError):
        live.wait()
    assert successor.wait().stop().status.state == "stopped"


def test_rows_sent_since_the_first_start_are_read_after_an_early_crash(live):
    live.start(JOB, snapshot_interval_ms=10**9).send("i", "a", 0).send("c", "a", 4).wait().crash()
    assert live.start(JOB).wait().written() == once(("a", 0, 4))


def test_a_new_nullable_column_is_null_in_held_rows(live):
    live.start(JOB).send("i", "a", 0).wait().stop()
    wider = into_files(f"SELECT i.k, i.region, c.region FROM {JOINED}", "k STRING, shown_in STRING, clicked_in STRING")
    live.start(wider, declared=tables(", region STRING")).send("c", "a", 4, region="north").wait()
    assert live.written() == once(("a", None, "north"))


def test_new_aliases_and_comments_change_nothing(live):
    live.start(JOB).send("i", "a", 0).wait().stop()
    renamed = JOB.replace("i.", "x.").replace("FROM i", "-- a note\nFROM i AS x")
    assert live.start(renamed).send("c", "a", 4).wait().written() == once(("a", 0, 4))


@pytest.mark.parametrize(
    "script, declared, change",
    [
        (JOB.replace("i.k,", "CAST(i.k AS STRING),"), tables(key_type="INT"), "key has other types or sources"),
        (
            JOB.replace("'10' SECOND", "'20' SECOND AND c.v > 0"),
            tables(),
            "range was 0 to 10000 ms and is now 0 to 20000 ms",
        ),
        (JOB.replace("i.k = c.k", "i.v = c.v"), tables(), "left key was k and is now v"),
        (JOB, tables().replace("'topic' = 'c'", "'topic' = 'p'"), "at a source, it is new"),
    ],
)
def test_a_script_that_no_longer_fits_is_refused_before_anything_is_written(live, script, declared, change):
    live.start(JOB).send("i", "a", 0).wait().stop()
    before = sorted(Path().rglob("*"))
    with pytest.raises(UserError, match=change) as refusal:
        live.start(script, declared=declared)
    assert "--fresh" in refusal.value.fix
    assert sorted(Path().rglob("*")) == before


def test_a_lost_actor_is_survived(live):
    live.start(JOB).send("i", "a", 0).wait()
    live.runtime.fault = strike("after process", LostError(), times=3)
    live.send("c", "a", 4).wait().tick(11)
    assert (live.written(), live.status.restarts, live.status.rows_in) == (once(("a", 0, 4)), 3, 4)


@pytest.mark.parametrize(
    "error, restarts, cause",
    [
        (KeyError("oops"), 1, "same fault came twice.*oops"),
        (LostError("gone"), 9, "10 tries in a row have failed.*gone"),
        (OSError(errno.ENOSPC, "No space left on device"), 0, "a disk is full"),
    ],
)
def test_a_fault_that_repeats_stops_the_job_and_loses_nothing(live, error, restarts, cause):
    live.start(JOB).send("i", "a", 0).wait()
    live.runtime.fault = strike("before process", error, times=100)
    with pytest.raises(JobError, match=cause):
        live.send("c", "a", 4).wait(1000)
    assert live.status.restarts == restarts
    live.runtime.fault = lambda step: None
    assert live.start(JOB).tick(11).written() == once(("a", 0, 4))


def test_a_fault_is_known_again_though_its_message_differs(live):
    tries = itertools.count()

    def fault(step):
        if step == "post parcel":
            raise KeyError(f"chunk {next(tries)}")

    live.start(JOB).send("i", "a", 0).wait().runtime.fault = fault
    with pytest.raises(JobError, match=r"same fault came twice.*chunk 1"):
        live.send("c", "a", 4).wait(1000)


def test_faults_with_one_message_from_two_places_are_both_survived(live):
    tries = itertools.count()

    def fault(step):
        number = next(tries) if step == "before process" else None
        if number == 0:
            raise KeyError("oops")
        if number == 1:
            raise KeyError("oops")

    live.start(JOB).send("i", "a", 0).wait().runtime.fault = fault
    live.send("c", "a", 4).wait().tick(11)
    assert (live.written(), live.status.restarts) == (once(("a", 0, 4)), 2)


def test_a_start_decides_once_before_its_claim_and_once_after(live, monkeypatch):
    decide, calls = Opening.decide, []
    monkeypatch.setattr(Opening, "decide", lambda opening: calls.append(opening) or decide(opening))
    live.start(JOB).send("i", "a", 0).wait()
    assert len(calls) == 2


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("pattern", ["chunks/*.arrow", "chunks/*.marks", "manifests/*.json"])
@pytest.mark.parametrize("damage", [flip_a_byte, Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_damaged_snapshot_stops_the_job_and_names_the_file(live, pattern, damage):
    live.start(JOB).send("i", "a", 0).wait().stop()
    (path,) = STATE.glob(pattern)
    damage(path)
    with pytest.raises(JobError, match="cannot go on without miscounting") as failure:
        live.start(JOB).send("c", "a", 4).tick(11)
    assert path.name in failure.value.place
    assert live.written() == once()


def test_a_snapshot_of_a_later_format_is_refused(live):
    live.start(JOB).stop()
    (path,) = STATE.glob("manifests/*.json")
    path.write_bytes(path.read_bytes().replace(b'"format": 2', b'"format": 99'))
    with pytest.raises(JobError, match="format 99"):
        live.start(JOB)


def test_snapshots_write_each_row_once_and_old_ones_go(live):
    live.start(JOB, shards=1)
    counts = []
    for second in range(60):
        for number in range(200):
            live.send("i", f"key-{second}-{number}", second)
        live.send("c", "other", second).wait(0.6)
        counts.append(sum(path.is_file() for path in STATE.rglob("*")))
    assert max(counts[40:]) <= max(counts[:40])
    assert live.status.snapshots.taken > 50
    assert live.status.snapshots.bytes_new < 60 * 200 * 25


def test_rewriting_counts_as_written_and_not_as_new(live):
    live.start(JOB, shards=1)
    for number in range(2000):
        live.send("i", f"key-{number:020}", 0)
    once_written = live.wait(2).status.snapshots
    for number in range(3):  # the first snapshot after a restore writes all
        live.stop().start(JOB, shards=1).send("i", f"more-{number}", 0).wait(2)
    now = live.status.snapshots
    assert now.bytes_written - once_written.bytes_written > 3 * 2000 * 24
    assert now.bytes_new - once_written.bytes_new < 2000


def test_a_state_folder_on_s3(live, s3_uri):
    options = {"state_dir": s3_uri}
    live.start(JOB, options=options, snapshot_interval_ms=10**9).send("i", "a", 0).tick(6).send(
        "i", "b", 1
    ).wait().stop()
    live.start(JOB, shards=3, options=options, snapshot_interval_ms=10**9).send("c", "a", 7).tick(12).stop()
    assert live.written() == once(("a", 0, 7), ("b", 1, None))
    state = Folder.at(s3_uri)
    assert len([name for name in (state / "late").names() if name.endswith(".json")]) == 1
    assert not any(
        b"topsecretkey" in (state / "manifests").read(name).to_pybytes() for name in (state / "manifests").names()
    )
    assert not STATE.exists()


FIXTURE_JOB = into_files(
    "WITH pairs AS (SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k, shown ORDER BY clicked) AS rn "
    f"FROM ({PAIRS})) WHERE rn = 1) "
    "SELECT window_start, COUNT(*), COUNT(clicked), COUNT(DISTINCT k) "
    "FROM TABLE(TUMBLE(TABLE pairs, DESCRIPTOR(shown), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end",
    "opens TIMESTAMP(3), shown BIGINT, clicked BIGINT, kinds BIGINT",
)


def send_what_the_fixture_has_read(live):
    for key, second in (("a", 0), ("b", 1), ("a", 15), ("c", 16), ("d", 17)):
        live.send("i", key, second)
    live.send("c", "a", 2).send("c", "a", 16).send("c", "c", 18).send("i", "tick", 20).send("c", "tick", 20)


def test_a_snapshot_of_format_1_restores(live, monkeypatch):
    """The fixture has held rows with marks, keep-first candidates and an open window. It must never be made again."""
    shutil.copytree(Path(__file__).with_name("format_1"), STATE)
    monkeypatch.setattr("shardjoin.connectors.filesystem.sink.FileSink.identity", "out")
    send_what_the_fixture_has_read(live)
    live.start(FIXTURE_JOB, shards=3).send("c", "d", 21).tick(75)
    assert (live.written(), live.status.rows_in_before) == (once((0, 5, 4, 4)), 10)


def test_snapshots_slower_than_their_interval_leave_time_for_rounds(live):
    live.runtime.fault = lambda step: live.runtime.sleep(0.1 * (step == "before publish"))
    live.start(JOB, snapshot_interval_ms=1).send("i", "a", 0).send("c", "a", 4).wait()
    assert live.written() == once(("a", 0, 4))

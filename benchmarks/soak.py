"""Runs the CTR job on endless traffic, and prints whether its memory, files and round time stay flat.

Usage: soak.py [--minutes 30] [--rate 20000] [--range-s 300] [--lateness-s 0]
With a lateness it fires early and late too, and some rows come behind the watermark.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import psutil
from measure import memory_mb

from shardjoin.cluster.launch.run import Run, RunOptions
from shardjoin.cluster.protocol.status import Status
from shardjoin.connectors.registry import inspect
from shardjoin.plan.script import plan_script

SCRIPT = """
CREATE TABLE impressions (id BIGINT, ad INT, ts TIMESTAMP_LTZ(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND)
WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}', 'fields.ts.max-past' = '{past_s} s',
      'fields.id.min' = '1', 'fields.id.max' = '{keys}', 'fields.ad.min' = '1', 'fields.ad.max' = '1000');
CREATE TABLE clicks (id BIGINT, ts TIMESTAMP_LTZ(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND)
WITH ('connector' = 'datagen', 'rows-per-second' = '{clicks}', 'fields.ts.max-past' = '{past_s} s',
      'fields.id.min' = '1', 'fields.id.max' = '{keys}');
CREATE TABLE ctr (ad INT, window_start TIMESTAMP(3), impressions BIGINT, clicks BIGINT)
WITH ('connector' = 'filesystem', 'path' = '{folder}/out', 'format' = 'json');
CREATE VIEW figures AS SELECT ad, TUMBLE_START(i.ts, INTERVAL '1' MINUTE), COUNT(*), COUNT(c.id)
FROM impressions i LEFT JOIN clicks c ON i.id = c.id AND c.ts BETWEEN i.ts AND i.ts + INTERVAL '{range_s}' SECOND(9)
GROUP BY ad, TUMBLE(i.ts, INTERVAL '1' MINUTE);
INSERT INTO ctr SELECT * FROM figures;
"""
FIRING = """
SET 'table.exec.emit.early-fire.enabled' = 'true';
SET 'table.exec.emit.early-fire.delay' = '1 s';
SET 'table.exec.emit.late-fire.enabled' = 'true';
SET 'table.exec.emit.late-fire.delay' = '1 s';
SET 'table.exec.emit.allow-lateness' = '{lateness_s} s';
"""
BOARD = """
CREATE TABLE board WITH ('connector' = 'blackhole') LIKE ctr (EXCLUDING OPTIONS);
INSERT INTO board SELECT * FROM figures;
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--rate", type=int, default=20_000, help="impressions per second")
    parser.add_argument("--range-s", type=int, default=300)
    parser.add_argument("--lateness-s", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rate = arguments.rate
        figures = {"clicks": rate // 20, "keys": rate * arguments.range_s, "past_s": 2 + arguments.lateness_s // 2}
        script = FIRING + SCRIPT + BOARD if arguments.lateness_s else SCRIPT
        script = script.format(**vars(arguments), **figures, folder=folder)
        state = Path(folder, "state")
        run = Run(plan_script(script, "soak.sql", inspect=inspect), RunOptions("soak", state_dir=str(state)))
        print(
            "minute  rows held  groups held  anonymous MB  LMDB MB  snapshot MB  median round ms  shard CPU ms/round",
            end="",
        )
        print("  late rows")
        minute, rounds_s, last = 1, [], Status("soak")
        for status in (event for event in run.events() if isinstance(event, Status)):
            rounds_s.append(status.round_s)
            if status.seconds >= minute * 60:
                cpu_s = sum(shard.cpu_s for shard in status.shards) - sum(shard.cpu_s for shard in last.shards)
                lmdb = sum(shard.file_bytes for shard in status.shards)
                groups = sum(aggregator.rows_held for aggregator in status.aggregators)
                print(
                    f"{minute:6} {status.rows_held:10,} {groups:12,} {memory_mb(psutil.Process()):13} "
                    f"{lmdb >> 20:8} {size(state) >> 20:12} {statistics.median(rounds_s) * 1000:16.0f} "
                    f"{cpu_s / (status.rounds - last.rounds) * 1000:19.1f} {status.late_rows:10}",
                    flush=True,
                )
                minute, rounds_s, last = minute + 1, [], status
                if minute > arguments.minutes:
                    run.stop()


def size(folder: Path) -> int:
    while True:
        try:
            return sum(path.stat().st_size for path in folder.rglob("*"))
        except FileNotFoundError:  # a snapshot has just been collected
            continue


if __name__ == "__main__":
    main()

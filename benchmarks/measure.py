"""What the benchmarks share: logs, timed runs of each engine, and DuckDB's answer."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psutil

HERE = Path(__file__).resolve().parent
DATA = Path(os.environ.get("BENCH_DATA", HERE / "data"))
SHARDJOIN = str(Path(sys.executable).with_name("shardjoin"))
ENV = os.environ | {"TZ": "UTC"}

_KEYS = {"ctr": ["request_id"], "long_wait": ["request_id"], "hot_key": ["user_id", "ad_id"]}
_RANGES = {"ctr": "5 MINUTE", "long_wait": "4 HOUR", "hot_key": "5 MINUTE"}


@dataclass(frozen=True)
class Measured:
    seconds: float
    anonymous_mb: int  # the peak, summed over all processes
    report: dict


def logs(impressions: int, hot: float = 0.0, wide: bool = False) -> Path:
    folder = DATA / f"{impressions}-{hot}{'-wide' * wide}"
    if not (folder / "complete").exists():
        flags = ["--impressions", str(impressions), "--hot", str(hot), *["--wide"] * wide]
        subprocess.run([sys.executable, HERE / "make_events.py", folder, *flags], check=True)
        (folder / "complete").touch()
    return folder


def prepare(folder: Path) -> None:
    """Every engine starts with no output and no state, and with the logs in the page cache."""
    for name in ("out", ".shardjoin"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass
    os.sync()


def start(folder: Path, script: Path, *flags: str) -> psutil.Popen:
    prepare(folder)
    command = [SHARDJOIN, "run", script, "--runtime", "ray", "--report", "report.json", *flags]
    return psutil.Popen(command, cwd=folder, env=ENV, stderr=subprocess.PIPE, text=True)


def shardjoin(folder: Path, script: Path, *flags: str) -> Measured:
    """The whole process, Ray's start and end included."""
    process, began = start(folder, script, *flags), time.perf_counter()
    anonymous = 0
    while True:
        try:
            process.wait(0.5)
            break
        except psutil.TimeoutExpired:
            anonymous = max(anonymous, memory_mb(process))
    seconds = time.perf_counter() - began
    if process.returncode:
        sys.exit(process.stderr.read())
    return Measured(seconds, anonymous, json.loads((folder / "report.json").read_text()))


def flink(folder: Path, script: Path, *options: str) -> float:
    prepare(folder)
    command = [HERE / "peer/flink-sql", script, "parallelism.default=2", "pipeline.object-reuse=true", *options]
    (folder / "warm.sql").write_text("CREATE VIEW nothing AS SELECT 1;\n")  # fetches Flink, outside the timing
    subprocess.run([command[0], "warm.sql"], cwd=folder, check=True, capture_output=True)
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def memory_mb(root: psutil.Process) -> int:
    """Anonymous memory over a process tree."""
    anonymous = 0
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(OSError, KeyError):
                fields = dict(
                    line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
                )
                anonymous += int(fields["RssAnon"].split()[0])
    return anonymous >> 10


class Answer:
    """The rows of a batch query in DuckDB."""

    def __init__(self, folder: Path, query: str) -> None:
        prepare(folder)
        self._database, began = duckdb.connect(), time.perf_counter()
        self._database.execute("SET enable_progress_bar = false")
        self._database.execute(f"CREATE TABLE answer AS {query}")
        self.seconds = time.perf_counter() - began

    def check(self, folder: Path) -> None:
        ours = f"FROM read_json('{folder}/out/part-*', format = 'newline_delimited')"
        self._database.execute(f"CREATE OR REPLACE TABLE ours AS FROM answer LIMIT 0; INSERT INTO ours {ours}")
        differences = "(FROM answer EXCEPT ALL FROM ours) UNION ALL (FROM ours EXCEPT ALL FROM answer)"
        ((count,),) = self._database.execute(f"SELECT COUNT(*) FROM ({differences})").fetchall()
        if count:
            sys.exit(f"{count} rows in {folder}/out differ from DuckDB's.")


def ctr_answer(folder: Path, script: str) -> Answer:
    keys = " AND ".join(f"i.{key} = c.{key}" for key in _KEYS[script])
    query = f"""
        SELECT i.ad_id, date_trunc('minute', impression_time::TIMESTAMP) AS window_start,
               COUNT(*) AS impression_count, COUNT(click_time) AS click_count, COUNT(click_time) / COUNT(*) AS ctr
        FROM '{folder}/impressions.jsonl' i LEFT JOIN '{folder}/clicks.jsonl' c ON {keys}
         AND click_time::TIMESTAMP BETWEEN impression_time::TIMESTAMP
                                       AND impression_time::TIMESTAMP + INTERVAL {_RANGES[script]}
        GROUP BY ALL"""
    return Answer(folder, query)


def wide_answer(folder: Path) -> Answer:
    columns = """{request_id: 'VARCHAR', impression_time: 'TIMESTAMP', campaign_id: 'INT', price: 'DECIMAL(6, 4)',
                  device: 'STRUCT(os VARCHAR, dnt BOOLEAN)', geo: 'STRUCT(country VARCHAR)', experiment: 'VARCHAR'}"""
    query = f"""
        SELECT campaign_id, geo.country, device.os, COALESCE(experiment, 'none') AS experiment,
               date_trunc('minute', impression_time) AS window_start,
               COUNT(*) AS impression_count, COUNT(click_time) AS click_count, SUM(price) AS spend
        FROM read_json('{folder}/impressions.jsonl', columns = {columns}) i
        LEFT JOIN '{folder}/clicks.jsonl' c ON i.request_id = c.request_id
         AND click_time::TIMESTAMP BETWEEN impression_time AND impression_time + INTERVAL 5 MINUTE
        WHERE NOT device.dnt
        GROUP BY ALL"""
    return Answer(folder, query)

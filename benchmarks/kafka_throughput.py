"""The CTR job from Kafka to Kafka, on shardjoin and on Flink's Kafka connector, in JSON and in Avro.

With --wide it is wide.sql, on the lines of the wide logs as they are.
Each engine reads the same bounded topics, and its rows are checked against DuckDB's. Needs KAFKA_BOOTSTRAP.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from itertools import islice
from pathlib import Path

import duckdb
import measure

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from services import declared, maven  # noqa: E402
from services.kafka_topics import Kafka  # noqa: E402

from shardjoin.connectors.formats.base import message_format  # noqa: E402
from shardjoin.connectors.options import TableOptions  # noqa: E402

PARTITIONS = 4
RUNS = {"shardjoin": 3, "flink": 1}
COLUMNS = {
    "impressions": "request_id STRING, ad_id STRING, user_id STRING, impression_time TIMESTAMP(3)",
    "clicks": "request_id STRING, ad_id STRING, user_id STRING, click_time TIMESTAMP(3)",
}
EXPECTED = """SELECT i.ad_id, date_trunc('minute', impression_time), count(*), count(click_time)
    FROM impressions i LEFT JOIN clicks c ON i.request_id = c.request_id
    AND click_time BETWEEN impression_time AND impression_time + INTERVAL 5 MINUTE GROUP BY ALL"""


def fill(db, kafka, name, format):
    """Deals the log out to the partitions in turn, so that each is as much in order as the log is."""
    table, topic = declared.table(COLUMNS[name], {"format": format}), kafka.topic(PARTITIONS)
    encode = message_format(TableOptions(table), table.fields).encode
    for rows in db.sql(f"SELECT * FROM {name}").to_arrow_reader(200_000):
        values = encode(rows)
        for partition in range(PARTITIONS):
            topic.send(*values[partition::PARTITIONS], partition=partition)
    return topic


def fill_with_lines(kafka, path):
    topic = kafka.topic(PARTITIONS)
    with path.open("rb") as file:
        while values := [line.rstrip() for line in islice(file, 200_000)]:
            for partition in range(PARTITIONS):
                topic.send(*values[partition::PARTITIONS], partition=partition)
    return topic


def script(text, topics, out, format):
    """With its files replaced."""
    read = {"format": format, "scan.bounded.mode": "latest-offset", "properties.group.id": out.name}
    clauses = iter([*(topic.options(read) for topic in topics), out.options()])
    return re.sub(r"WITH \(.*?\)", lambda _: declared.with_clause(next(clauses)), text)


def timed(command, folder):
    began_s = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.monotonic() - began_s


def rows_of(topic):
    rows = map(json.loads, topic.values())
    return Counter(
        (row["ad_id"], datetime.fromisoformat(row["window_start"]), row["impression_count"], row["click_count"])
        for row in rows
    )


class Flat:
    # Bare Avro needs all of a record's columns declared.
    text = (HERE / "ctr.sql").read_text().replace("request_id STRING, click_time TIMESTAMP(3)", COLUMNS["clicks"])

    def __init__(self, impressions):
        self._db, logs = duckdb.connect(), measure.logs(impressions)
        for name, columns in COLUMNS.items():
            self._db.execute(f"CREATE TABLE {name} ({columns})")
            self._db.execute(f"COPY {name} FROM '{logs}/{name}.jsonl'")
        self._expected = Counter(self._db.sql(EXPECTED).fetchall())

    def fill(self, kafka, name, format):
        return fill(self._db, kafka, name, format)

    def is_right(self, out):
        return rows_of(out) == self._expected


class Wide:
    text = (HERE / "wide.sql").read_text()

    def __init__(self, impressions):
        self._logs = measure.logs(impressions, wide=True)
        self._answer = measure.wide_answer(self._logs)

    def fill(self, kafka, name, format):
        return fill_with_lines(kafka, self._logs / f"{name}.jsonl")

    def is_right(self, out):
        """Exits if it is not."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "out").mkdir()
            Path(folder, "out", "part-0").write_bytes(b"\n".join(out.values()))
            self._answer.check(Path(folder))
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--impressions", type=int, default=10_000_000)
    parser.add_argument("--formats", default="json,avro")
    parser.add_argument("--engines", default="shardjoin,flink")
    parser.add_argument("--wide", action="store_true", help="run wide.sql, in JSON")
    args = parser.parse_args()
    kafka = Kafka(os.environ.get("KAFKA_BOOTSTRAP") or sys.exit("Set KAFKA_BOOTSTRAP. `make kafka` starts a broker."))
    os.environ["FLINK_JARS"] = maven.class_path(maven.FLINK_CONNECTORS, with_dependencies=False)
    flink = [f"parallelism.default={min(os.cpu_count(), PARTITIONS)}", "pipeline.object-reuse=true"]
    commands = {
        "shardjoin": [measure.SHARDJOIN, "run", "job.sql", "--fresh"],
        "flink": [HERE / "peer" / "flink-sql", "job.sql", *flink],
    }
    job, right = (Wide if args.wide else Flat)(args.impressions), True
    print(f"{PARTITIONS} partitions a topic, on {os.cpu_count()} cores with the broker\n")
    print(
        "| Format | Events | Engine | Seconds | Events a second | Rows as DuckDB's |\n" + "|---" * 6 + "|", flush=True
    )
    for format in ["json"] if args.wide else args.formats.split(","):
        try:
            topics = [job.fill(kafka, name, format) for name in COLUMNS]
            events = sum(sum(topic.ends()) for topic in topics)
            for engine in args.engines.split(","):
                times, same = [], True
                for _ in range(RUNS[engine]):
                    with tempfile.TemporaryDirectory() as folder:
                        Path(folder, "job.sql").write_text(script(job.text, topics, out := kafka.topic(), format))
                        times.append(timed(commands[engine], folder))
                    same &= job.is_right(out)
                right &= same
                seconds, every = statistics.median(times), ", ".join(f"{each:.1f}" for each in times)
                cells = [format, f"{events:,}", engine, f"{seconds:.1f} (of {every})", f"{events / seconds:,.0f}"]
                print(f"| {' | '.join(cells)} | {'yes' if same else 'NO'} |", flush=True)
        finally:
            kafka.delete_topics()
    sys.exit(not right)


if __name__ == "__main__":
    main()

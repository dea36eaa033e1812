"""The highest rate at which the job of kafka_latency.py keeps its p99 under a second, on shardjoin and on Flink.

Each engine runs one job, whose rate rises step by step until two steps in a row have failed. Needs KAFKA_BOOTSTRAP.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from kafka_latency import Traffic, connect, cpu_s
from measure import HERE, SHARDJOIN
from services import maven

RATES = (10_000, 20_000, 30_000, 45_000, 70_000, 100_000, 140_000, 200_000, 280_000, 400_000)
COMMANDS = {
    "shardjoin": [SHARDJOIN, "run", "job.sql"],
    "flink": [HERE / "peer/flink-sql", "job.sql", "parallelism.default=2", "pipeline.object-reuse=true"],
}


def climb(engine, job, traffic, seconds):
    traffic.probe()
    traffic.flow(RATES[0], seconds)  # for Java to compile its code
    failures = 0
    for rate in RATES:
        before_s, began_s = cpu_s(job), time.monotonic()
        p99_ms = np.percentile(traffic.flow(rate, seconds, patience_s=20), 99, method="higher")
        cores = (cpu_s(job) - before_s) / (time.monotonic() - began_s)
        print(f"| {engine} | {rate:,} | {p99_ms:,.0f} | {cores:.2f} |", flush=True)
        failures = failures + 1 if p99_ms >= 1000 else 0
        if failures == 2 or np.isinf(p99_ms):
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10, help="of each step, after its warm-up")
    parser.add_argument("--engines", default=",".join(COMMANDS))
    args, kafka = parser.parse_args(), connect()
    os.environ["FLINK_JARS"] = maven.class_path(maven.FLINK_CONNECTORS, with_dependencies=False)
    os.environ["FLINK_GC"] = "G1"
    print("| Engine | Events a second | p99, ms | Cores |\n|---|---|---|---|")
    for engine in args.engines.split(","):
        with tempfile.TemporaryDirectory() as folder, closing(Traffic(kafka)) as traffic:
            Path(folder, "job.sql").write_text(f"{traffic.script}\n")
            with psutil.Popen(COMMANDS[engine], cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr) as job:
                try:
                    climb(engine, job, traffic, args.seconds)
                finally:
                    job.terminate()
        kafka.delete_topics()


if __name__ == "__main__":
    main()

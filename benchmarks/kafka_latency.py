"""The time from sending a click to reading its match, with an at-least-once sink: in a flow, and then after lulls.

The sender, the reader and the job share this machine's clock. Needs KAFKA_BOOTSTRAP.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import Consumer, TopicPartition

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from harness import wait_for
from services.declared import with_clause
from services.kafka_topics import Kafka

PARTITIONS = 4
EVENTS_PER_CLICK = 20
WARM_UP_S = 5
FIRST = {"request_id": "first", "ts": "2000-01-01 00:00:00"}
LULLS, LULL_S = 10, 6  # long enough for a job to slow down as far as it will


def script(impressions, clicks, out):
    timed = "ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '3' SECOND"
    sink = out.options({"sink.delivery-guarantee": "at-least-once"})
    return f"""
        CREATE TABLE impressions (request_id STRING, ad_id STRING, {timed})
        {with_clause(impressions.options({"properties.group.id": impressions.name}))};
        CREATE TABLE clicks (request_id STRING, due_s DOUBLE, {timed}) {with_clause(clicks.options())};
        CREATE TABLE pairs (request_id STRING, ad_id STRING, due_s DOUBLE) {with_clause(sink)};
        INSERT INTO pairs SELECT i.request_id, i.ad_id, c.due_s FROM impressions i JOIN clicks c
        ON i.request_id = c.request_id AND c.ts BETWEEN i.ts AND i.ts + INTERVAL '5' MINUTE;"""


class Traffic:
    """Sends impressions, some with their click, and times the matches.

    Each delay counts from when the click was due, so a sender that falls behind hides nothing.
    """

    def __init__(self, kafka):
        self.impressions, self.clicks, self.out = kafka.topic(PARTITIONS), kafka.topic(PARTITIONS), kafka.topic()
        self.script = script(self.impressions, self.clicks, self.out)
        self._producer, self._sent = kafka.producer, 0
        self._consumer = Consumer(kafka.config | {"group.id": self.out.name, "enable.auto.commit": False})
        self._consumer.assign([TopicPartition(self.out.name, 0, 0)])

    def flow(self, rate, seconds, patience_s=60):
        """The delays in ms after a warm-up. That of a click which is not matched in time is infinite."""
        total, sent, delays = rate * (WARM_UP_S + seconds) // EVENTS_PER_CLICK, 0, {}
        began_s = time.time()
        while len(delays) < total and (now_s := time.time()) < began_s + WARM_UP_S + seconds + patience_s:
            due = min(int((now_s - began_s) * rate / EVENTS_PER_CLICK), total)
            for number in range(sent, sent := min(due, sent + 500)):
                self._send(EVENTS_PER_CLICK - 1, began_s + (number + 1) * EVENTS_PER_CLICK / rate)
            delays |= self._matches(0 if sent < due else 0.002)
        timed = [delay for due_s, delay in delays.items() if due_s > began_s + WARM_UP_S]
        return np.array([*timed, *[np.inf] * (total - len(delays))]) * 1000

    def probe(self):
        """The delay in ms of one click and its impression."""
        self._send(1, sent_s := time.time())
        while not (delays := self._matches(0.002)):
            if time.time() > sent_s + 60:
                sys.exit("A click was not matched.")
        return delays[sent_s] * 1000

    def close(self):
        self._consumer.close()

    def _send(self, impressions, due_s):
        """The last of the impressions is clicked."""
        ts = datetime.fromtimestamp(due_s, UTC).isoformat(" ", "milliseconds")[:23]
        partition, produce, topic = self._sent % PARTITIONS, self._producer.produce, self.impressions.name
        numbers = range(self._sent * EVENTS_PER_CLICK, self._sent * EVENTS_PER_CLICK + impressions)
        for number in numbers:
            produce(topic, f'{{"request_id":"{number:032}","ad_id":"ad-{number % 1000}","ts":"{ts}"}}', None, partition)
        produce(self.clicks.name, f'{{"request_id":"{numbers[-1]:032}","due_s":{due_s},"ts":"{ts}"}}', None, partition)
        self._sent += 1

    def _matches(self, wait_s):
        self._producer.poll(0)
        messages, now_s = self._consumer.consume(10_000, wait_s), time.time()
        return {due_s: now_s - due_s for due_s in (json.loads(message.value())["due_s"] for message in messages)}


def cpu_s(job):
    """Of the command and all that it started."""
    return sum(sum(process.cpu_times()[:2]) for process in [job, *job.children(recursive=True)])


@contextmanager
def running(script, runtime, impressions, first):
    """Gives the job once all of it is running, which it shows by committing a first impression."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.sql").write_text(script)
        command = [Path(sys.executable).with_name("shardjoin"), "run", "job.sql", "--runtime", runtime]
        with psutil.Popen(command, cwd=folder, stdin=subprocess.DEVNULL) as job:
            try:
                impressions.send(json.dumps(first))
                wait_for(lambda: impressions.committed()[0] == 1)
                yield job
            finally:
                job.send_signal(signal.SIGINT)
    impressions.kafka.delete_topics()


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rate", type=int, default=20_000, help="events a second")
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--runtime", default="auto")
    return parser


def connect():
    return Kafka(os.environ.get("KAFKA_BOOTSTRAP") or sys.exit("Set KAFKA_BOOTSTRAP. `make kafka` starts a broker."))


def print_delays(label, delays_ms, rate):
    p50, p99, highest = np.percentile(delays_ms, [50, 99, 100])
    print(f"{len(delays_ms):,} clicks among {rate:,} events a second, on {os.cpu_count()} cores with the broker")
    print(f"{label}: p50 {p50:.0f} ms, p99 {p99:.0f} ms, highest {highest:.0f} ms")


def main():
    args, kafka = parser_for(__doc__).parse_args(), connect()
    with closing(Traffic(kafka)) as traffic, running(traffic.script, args.runtime, traffic.impressions, FIRST) as job:
        before_s = cpu_s(job)
        delays_ms = traffic.flow(args.rate, args.seconds)
        busy = (cpu_s(job) - before_s) / (WARM_UP_S + args.seconds)
        before_s, after_lulls_ms = cpu_s(job), []
        for _ in range(LULLS):
            time.sleep(LULL_S)
            after_lulls_ms.append(traffic.probe())
        idle = (cpu_s(job) - before_s) / (LULLS * LULL_S)
    print_delays("Click to match", delays_ms, args.rate)
    median_ms, highest_ms = np.percentile(after_lulls_ms, [50, 100])
    print(f"After {LULLS} lulls of {LULL_S} s: p50 {median_ms:.0f} ms, highest {highest_ms:.0f} ms")
    print(f"Cores that the job used: {busy:.2f} at that rate, {idle:.3f} over the lulls")


if __name__ == "__main__":
    main()

"""Benchmarks over files. Each of our runs starts afresh, with default settings, and is checked against DuckDB.

Usage: bench.py [PART ...] [--impressions N]. docs/performance.md describes the parts.
"""

import argparse
import statistics
import time
from pathlib import Path

import duckdb
import psutil
from measure import HERE, Answer, Measured, ctr_answer, flink, logs, shardjoin, start, wide_answer

CTR, HOT_KEY, LONG_WAIT = (HERE / f"{name}.sql" for name in ("ctr", "hot_key", "long_wait"))
WIDE = [HERE / f"{name}.sql" for name in ("wide", "wide_map", "wide_text")]


def checked(answer: Answer, folder: Path, script: Path, *flags: str, runs: int = 1) -> Measured:
    """The median of some runs."""
    every = []
    for _ in range(runs):
        every.append(shardjoin(folder, script, *flags))
        answer.check(folder)
    median = sorted(every, key=lambda run: run.seconds)[runs // 2]
    times, report = ", ".join(f"{run.seconds:.1f}" for run in every), median.report
    print(
        f"  shardjoin {script.name} {' '.join(flags)}: {median.seconds:.1f} s (of {times}), "
        f"{report['peak_rows_held']:,} held at most, {median.anonymous_mb} MB anonymous",
        flush=True,
    )
    return median


def beside_flink(folder: Path, script: Path, ours: Measured, mode: str) -> None:
    seconds = flink(folder, script, f"execution.runtime-mode={mode}")
    print(f"  Flink {mode}: {seconds:.1f} s, {seconds / ours.seconds:.1f} times ours", flush=True)


def ctr(impressions: int) -> None:
    folder = logs(impressions)
    answer = ctr_answer(folder, "ctr")
    ours = checked(answer, folder, CTR, runs=3)
    print(f"  DuckDB, as a batch query: {answer.seconds:.1f} s")
    for mode in ("streaming", "batch"):
        beside_flink(folder, CTR, ours, mode)


def wide(impressions: int) -> None:
    """Logs as an ad server writes them, read through ROWs, through MAPs, and by JSON_VALUE over each line's text."""
    folder = logs(impressions, wide=True)
    answer = wide_answer(folder)
    print(f"  DuckDB, as a batch query: {answer.seconds:.1f} s")
    for script in WIDE:
        ours = checked(answer, folder, script, runs=3)
        print(f"  {ours.seconds / answer.seconds:.1f} times as long as DuckDB")
        beside_flink(folder, script, ours, "streaming")


def forms(impressions: int) -> None:
    """The same rows as Parquet, shuffled, and in 10,000 files."""
    source = logs(impressions)
    answer = ctr_answer(source, "ctr")
    plain = checked(answer, source, CTR)
    for form in ("parquet", "shuffled", "small-files"):
        print(f" {form}")
        folder = source.with_name(f"{source.name}-{form}")
        if not (folder / CTR.name).exists():
            rewrite(source, folder, form)
        print(f"  {checked(answer, folder, folder / CTR.name).seconds / plain.seconds:.2f} times as long as plain")


def rewrite(source: Path, folder: Path, form: str) -> None:
    folder.mkdir(exist_ok=True)
    script = CTR.read_text()
    for name, time_column, files in (("impressions", "impression_time", 9500), ("clicks", "click_time", 500)):
        log, target = source / f"{name}.jsonl", folder / f"{name}.jsonl"
        if form == "parquet":
            typed = f"SELECT * REPLACE ({time_column}::TIMESTAMP_MS AS {time_column}) FROM '{log}'"
            duckdb.execute(f"COPY ({typed}) TO '{target.with_suffix('.parquet')}'")
            script = script.replace(f"{name}.jsonl', 'format' = 'json'", f"{name}.parquet', 'format' = 'parquet'")
        elif form == "shuffled":
            rows = f"FROM read_json('{log}', timestampformat = 'none') ORDER BY hash(request_id, {time_column})"
            duckdb.execute(f"COPY ({rows}) TO '{target}' (FORMAT json)")
        else:
            target.mkdir(exist_ok=True)
            with log.open("rb") as lines:
                for number in range(files):
                    share = lines.readlines(log.stat().st_size // files + 1)
                    (target / f"{number:05}.json").write_bytes(b"".join(share))
    (folder / CTR.name).write_text(script)


def dimensions(impressions: int) -> None:
    """Every impression finds its row in the dimension, and the ad's id is made from that row."""
    folder = logs(impressions)
    answer = ctr_answer(folder, "ctr")
    plain = checked(answer, folder, CTR, runs=3)
    for name, rows, runs in (("ad", 10_000, 3), ("user", 20_000_000, 1)):
        if not (table := folder / f"{name}s.parquet").exists():
            columns = f"'{name}-' || i AS id, 'ad-' || i AS label, i % 7 AS segment"
            duckdb.execute(f"COPY (SELECT {columns} FROM range({rows}) r(i)) TO '{table}'")
        declared = "CREATE TABLE dimension (id STRING PRIMARY KEY NOT ENFORCED, label STRING, segment BIGINT) "
        declared += f"WITH ('connector' = 'filesystem', 'path' = '{table.name}', 'format' = 'parquet');\n"
        ad_id = "d.label" if name == "ad" else "CASE WHEN d.segment < 7 THEN i.ad_id END"
        script = CTR.read_text().replace("SELECT i.ad_id,", f"SELECT {ad_id} AS ad_id,")
        script = script.replace("impressions i LEFT", f"impressions i JOIN dimension d ON i.{name}_id = d.id LEFT")
        (path := folder / f"by_{name}.sql").write_text(declared + script)
        print(f"  {rows:,} {name}s: {checked(answer, folder, path, runs=runs).seconds / plain.seconds - 1:+.0%}")


def hot(impressions: int) -> None:
    folder = logs(impressions, hot=0.5)
    answer = ctr_answer(folder, "hot_key")
    ours = checked(answer, folder, HOT_KEY, runs=3)
    loads = [shard["rows_in"] for shard in checked(answer, folder, HOT_KEY, "--shards", "8").report["shards"]]
    print(f"  the busiest of 8 shards got {max(loads) / statistics.mean(loads):.2f} times the mean")
    beside_flink(folder, HOT_KEY, ours, "streaming")


def memory(impressions: int) -> None:
    small, large = logs(impressions * 3 // 10), logs(impressions * 3)
    short, long = (checked(ctr_answer(folder, "ctr"), folder, CTR) for folder in (small, large))
    print(f"  ten times the rows took {long.seconds / short.seconds:.1f} times as long")
    held = checked(ctr_answer(large, "long_wait"), large, LONG_WAIT)
    print(f"  with every impression held: {long.seconds / held.seconds:.2f} times the rate of {CTR.name}")


def snapshots(impressions: int) -> None:
    folder = logs(impressions * 3)
    answer = ctr_answer(folder, "ctr")
    without, often = (
        checked(answer, folder, CTR, "--set", f"execution.checkpointing.interval={interval}", runs=3)
        for interval in ("1h", "2s")
    )
    taken = often.report["snapshots"]
    print(f"  {taken['taken']} snapshots cost {often.seconds / without.seconds - 1:.1%}")
    print(f"  they wrote {taken['bytes_written']:,} bytes for {taken['bytes_new']:,} bytes of new state")
    recover(answer, folder)


def recover(answer: Answer, folder: Path) -> None:
    """With a snapshot after nearly every round, a successor's first new manifest shows that rounds run again."""
    process = start(folder, CTR, "--set", "execution.checkpointing.interval=100ms")

    def wait_for(claim: int, epoch: int) -> int:
        while process.poll() is None:
            for path in folder.glob(f".shardjoin/ctr/manifests/{claim:08}-*.json"):
                if (found := int(path.stem.rpartition("-")[2])) >= epoch:
                    return found
            time.sleep(0.02)
        raise SystemExit("The job ended before a shard could be killed.")

    wait_for(1, 8)
    shard = next(child for child in process.children(recursive=True) if title(child).startswith("ray::Shard"))
    shard.kill()
    began = time.perf_counter()
    restored = wait_for(2, 0)
    wait_for(2, restored + 2)  # the first may hold no new round; the second does
    print(f"  from a shard's death to a snapshot of new rounds: {time.perf_counter() - began:.1f} s")
    process.communicate()
    answer.check(folder)


def title(process: psutil.Process) -> str:
    return " ".join(process.cmdline()) if process.status() != psutil.STATUS_ZOMBIE else ""


def scale(impressions: int) -> None:
    """CPU seconds for each role once its actors have started, with as many routers as shards."""
    folder, small = logs(impressions), logs(impressions // 100)
    answer = ctr_answer(folder, "ctr")
    for shards in (1, 2, 4, 8, 16):
        layout = ("--shards", str(shards), "--set", f"shardjoin.routers={shards}")
        report = checked(answer, folder, CTR, *layout).report
        roles = {role: sum(worker["cpu_s"] for worker in report[role]) for role in ("routers", "shards", "aggregators")}
        print(f"  CPU: {', '.join(f'{role} {seconds:.1f} s' for role, seconds in roles.items())}", end=", ")
        print(f"coordinator {report['coordinator_cpu_s']:.1f} s in {report['rounds']} rounds")
        # The coordinator's work does not depend on the rows, so many small rounds measure it best.
        report = shardjoin(small, CTR, *layout, "--set", f"shardjoin.read-size={256 // shards}kb").report
        print(
            f"  coordinator: {report['coordinator_cpu_s'] / (report['rounds'] - 1) * 1000:.1f} ms a round", flush=True
        )


PARTS = {part.__name__: part for part in (ctr, wide, forms, dimensions, hot, memory, snapshots, scale)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["ctr"], metavar="|".join(PARTS))
    parser.add_argument("--impressions", type=int, default=10_000_000)
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(name, flush=True)
        PARTS[name](arguments.impressions)


if __name__ == "__main__":
    main()

"""Adds up the workers' reports."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, fields
from itertools import starmap

from ...plan.core.wall_clock import wall_clock_ms
from ...plan.stages.base import Role
from ...plan.stages.join import SIDES, Join
from ...shards.operators.enricher import UNMATCHED
from ..protocol.job import JobGraph, WorkerId
from ..protocol.messages import PartitionId, Report, Reporter
from ..protocol.recent import RecentCounts, strays_counter
from ..protocol.status import JoinStatus, RowCounts, SnapshotStatus, StageStatus, Status, StrayPartition, WorkerStatus

Reports = Mapping[Reporter, Report]

_TOTALS = (
    *("rows_in", "rows_out", "late_rows", "rejected_rows", "stray_rows", "tombstones"),
    *("peak_rows_held", "peak_bytes_held", "rounds"),
)


class Statistics:
    def __init__(self, job: JobGraph, saved: Mapping[str, int]) -> None:
        self._job = job
        self._began_cpu_s: float | None = None
        self.counters = Counter(saved)
        self._latest: dict[Reporter, Report] = {}  # each one's last, since not all report in every round
        self._taken = Counter[int | str]()  # rows by stage
        self._at_start = Counter(saved)
        if self.counters["shards"] != job.layout.shards:  # each shard now has other keys
            self.counters = Counter({name: count for name, count in saved.items() if not name.startswith("shard ")})
            self.counters["shards"] = job.layout.shards
        self._recent = RecentCounts(RowCounts.sets_much_aside)
        at_snapshot = RowCounts(*(self.counters[f"recent.{field.name}"] for field in fields(RowCounts)))
        self._recent.add(at_snapshot, self.counters["snapshot_at_ms"] // 1000)
        self._partitions: dict[PartitionId, RecentCounts] = defaultdict(
            lambda: RecentCounts(RowCounts.is_nearly_all_strays)
        )

    def forget_reloaded(self) -> None:
        """A dimension that is read anew still counts once."""
        for index in self._job.plan.reloaded:
            self.counters["rows_in"] -= self.counters[f"{index}.rows"]
            for name in [name for name in self.counters if name.startswith(f"{index}.")]:
                del self.counters[name], self._at_start[name]

    def note_round(self, reports: Reports) -> None:
        self._latest.update(reports)
        self._began_cpu_s = self._began_cpu_s or time.thread_time()
        self.counters["rounds"] += 1
        for (worker, stage), report in reports.items():
            self.counters.update(report.counters)
            self._taken[stage] += report.rows_in
            self.counters[f"{worker}.rows_in"] += report.rows_in + report.counters["rows_in"]
            if worker.role == "router":
                self._note_input(report)
            elif rejected := report.counters["rejected_rows"]:
                self._recent.add(RowCounts(rejected_rows=rejected), _now_s())
        shards = [report for (worker, _), report in self._latest.items() if worker.role == "shard"]
        self.counters |= Counter(
            peak_rows_held=sum(report.peak_rows_held for report in shards),
            peak_bytes_held=sum(report.peak_bytes_held for report in shards),
        )

    def snapshot_counters(self, bytes_written: int, bytes_new: int) -> dict[str, int]:
        """Those that a snapshot changes. They count here only once it is committed."""
        added = {"snapshots": 1, "snapshot_bytes_written": bytes_written, "snapshot_bytes_new": bytes_new}
        changed = {name: self.counters[name] + count for name, count in added.items()}
        changed["snapshot_at_ms"] = wall_clock_ms()
        return changed | {f"recent.{name}": count for name, count in asdict(self._recent.counts(_now_s())).items()}

    def note_committed(self, saved: Mapping[str, int]) -> None:
        for name in saved:
            if name.startswith(("snapshot", "recent.")):
                self.counters[name] = saved[name]

    def status(self, hot_keys: Mapping[int, tuple[str, ...]] | None = None) -> Status:
        counters, shards = self.counters, self._workers("shard")
        return Status(
            self._job.name,
            **{name: counters[name] for name in _TOTALS},  # type: ignore[arg-type]
            rows_without_window=sum(count for name, count in counters.items() if name.endswith("rows_without_window")),
            rows_without_dimension=sum(count for name, count in counters.items() if name.endswith(f".{UNMATCHED}")),
            recent=self._recent_counts(),
            stray_partitions=tuple(dict.fromkeys(self._stray_partitions())),  # a table may be read twice
            empty_columns=tuple(
                f"{scan.table.name}.{field.name}"
                for index, scan in self._job.plan.scans.items()
                for field in scan.declared_fields
                if counters[f"{index}.rows"] and not counters[f"{index}.filled.{field.name}"]
            ),
            rows_held=sum(shard.rows_held for shard in shards),
            coordinator_cpu_s=time.thread_time() - self._began_cpu_s if self._began_cpu_s else 0.0,
            joins=tuple(self._join(i, join, (hot_keys or {}).get(i, ())) for i, join in self._job.plan.joins.items()),
            stages=self._stages(),
            rows_by_output=tuple(self._since_start(f"output {index}") for index in range(len(self._job.plan.outputs))),
            routers=self._workers("router"),
            shards=shards,
            aggregators=self._workers("aggregator"),
            snapshots=SnapshotStatus(
                counters["snapshots"],
                counters["snapshot_at_ms"] or None,
                counters["snapshot_bytes_written"],
                counters["snapshot_bytes_new"],
            ),
        )

    def _note_input(self, report: Report) -> None:
        now_s = _now_s()
        self._recent.add(_row_counts(report.counters), now_s)
        for key, partition in report.partitions.items():
            if (strays := report.counters[strays_counter(*key)]) or partition.rows:
                self._partitions[key].add(RowCounts(partition.rows, stray_rows=strays), now_s)

    def _recent_counts(self) -> RowCounts:
        """A finite job gives one answer, so a fault early in its input still matters at the end."""
        whole = _row_counts(self.counters)
        return whole if self._job.plan.finite and whole.sets_much_aside() else self._recent.counts(_now_s())

    def _stray_partitions(self) -> list[StrayPartition]:
        return [
            StrayPartition(self._job.plan.scans[scan].table.name, name)
            for (scan, name), recent in self._partitions.items()
            if self.counters[strays_counter(scan, name)] and recent.counts(_now_s()).is_nearly_all_strays()
        ]

    def _join(self, index: int, join: Join, hot_keys: tuple[str, ...]) -> JoinStatus:
        side = SIDES[join.leading_port]
        names = (f"{side}_rows", f"{side}_matched", f"{side}_matched_again", "pairs")
        rows, matched, again, pairs = (self.counters[f"{index}.{name}"] for name in names)
        return JoinStatus(str(join.place or ""), rows, matched, again, pairs, hot_keys)

    def _stages(self) -> tuple[StageStatus, ...]:
        by_stage: dict[int | str, list[Report]] = defaultdict(list)
        for (_, stage), report in self._latest.items():
            by_stage[stage].append(report)
        return tuple(
            StageStatus(
                self._taken[index] if stage.inputs else self._since_start(f"{index}.rows"),
                sum(report.rows_held for report in by_stage[index]),
                sum(report.bytes_held for report in by_stage[index]),
                _lowest_watermark_ms(by_stage[index]),
            )
            for index, stage in enumerate(self._job.plan.stages)
        )

    def _since_start(self, counter: str) -> int:
        return self.counters[counter] - self._at_start[counter]

    def _workers(self, role: Role) -> tuple[WorkerStatus, ...]:
        by_worker: dict[WorkerId, list[Report]] = {worker: [] for worker in self._job.workers if worker.role == role}
        for (worker, _), report in self._latest.items():
            if worker.role == role:
                by_worker[worker].append(report)
        return tuple(starmap(self._worker, by_worker.items()))

    def _worker(self, worker: WorkerId, reports: list[Report]) -> WorkerStatus:
        return WorkerStatus(
            self.counters[f"{worker}.rows_in"],
            sum(report.rows_held for report in reports),
            sum(report.bytes_held for report in reports),
            max((report.file_bytes for report in reports), default=0),
            _lowest_watermark_ms(reports),
            max((report.cpu_s for report in reports), default=0.0),
        )


def _lowest_watermark_ms(reports: list[Report]) -> int | None:
    return min((report.watermark_ms for report in reports if report.watermark_ms is not None), default=None)


def _row_counts(counters: Counter[str]) -> RowCounts:
    return RowCounts(counters["rows_in"], counters["late_rows"], counters["rejected_rows"], counters["stray_rows"])


def _now_s() -> int:
    return wall_clock_ms() // 1000

"""A job's stages and outputs as the page draws them: what each is, what feeds it, and its figures."""

from dataclasses import asdict

from ...connectors.base import Json
from ...plan.explain import explain
from ...plan.stages.edges import Input
from ...plan.stages.plan import Plan
from ..protocol.status import StageStatus, Status
from .figures import Figures
from .wording import source_of


class Outline:
    """Stages have the numbers and titles that `explain` gives them. The outputs follow, and have no number."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._titles = [section.title.partition(": ")[2] for section in explain(plan)[1:]]

    def view(self, status: Status, figures: Figures) -> list[Json]:
        plan = self._plan
        stages = [self._stage(index, status, figures) for index in range(len(plan.stages))]
        outputs = [
            {
                "kind": "output",
                "title": title,
                "place": str(output.place or ""),
                "inputs": _feeders(output.input),
                "rows_in": rows,
                "rows_per_s": rate,
            }
            for output, title, rows, rate in zip(
                plan.outputs, self._titles[len(stages) :], status.rows_by_output, figures.output_rates, strict=False
            )
        ]
        return [*stages, *outputs]

    def _stage(self, index: int, status: Status, figures: Figures) -> Json:
        plan, stage = self._plan, self._plan.stages[index]
        timed = [plan.scans[each] for each in (index, *plan.upstream_of(stage.inputs)) if each in plan.scans]
        view = asdict(status.stages[index] if status.stages else StageStatus()) | {
            "kind": "stage",
            "title": self._titles[index].removesuffix(f" ({stage.place})"),
            "place": str(stage.place or ""),
            "inputs": _feeders(*stage.inputs),
            "rows_per_s": figures.stage_rates[index],
            "has_instants": all(scan.zone is None for scan in timed),
            "join": list(plan.joins).index(index) if index in plan.joins else None,
        }
        if scan := plan.scans.get(index):
            view |= {"kind": "source", "table": scan.table.name, "source": source_of(scan)}
            view["watermark_ms"] = _watermark_ms(status, scan.table.name) if scan.time else None
        return view


def _feeders(*sources: Input) -> list[int]:
    return list(dict.fromkeys(feed.stage for source in sources for feed in source.feeds))


def _watermark_ms(status: Status, table: str) -> int | None:
    """That of the table's slowest partition that counts. Finite input has no partitions, and keeps to the job's."""
    if not (partitions := [each for each in status.partitions if each.table == table]):
        return status.watermark_ms if status.share_done is not None else None
    if not (active := [each.watermark_ms for each in partitions if not each.idle]):
        return max((each.watermark_ms for each in partitions if each.watermark_ms is not None), default=None)
    known = [time_ms for time_ms in active if time_ms is not None]
    return min(known) if known == active else None

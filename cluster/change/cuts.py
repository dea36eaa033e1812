"""Where an output of windows passed from one script to the next, which holds for the rest of the run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...connectors.base import Json
from ...plan.core.moments import DAY_MS
from ...plan.stages.columns import WINDOW_END
from ...plan.stages.edges import Between, Feed, Input, Step, Window
from ...plan.stages.plan import Plan
from ...plan.stages.windows import wall_clock_watermark
from ...shards.core.watermarks import END, START
from ..snapshots.state_folder import Manifest


@dataclass(frozen=True)
class Cut:
    """The output takes the windows that end after `end_ms` on their own clock. A winner ends 1 ms after its time.

    Until then, a further stage gives it those of the old kind, the `bridge`, that end after `closed_ms`.
    """

    end_ms: int
    bridge: Window | None = None
    closed_ms: int = START

    @classmethod
    def of(cls, saved: Json) -> "Cut":
        return cls(saved["end_ms"], saved["bridge"] and Window(**saved["bridge"]), saved["closed_ms"])


def cuts_of(manifest: Manifest) -> dict[int, Cut]:
    """Without their bridges, once all of those have given their last window."""
    cuts = {int(name): Cut.of(saved) for name, saved in manifest.cuts.items()}

    def is_open(output: int, stage: int) -> bool:
        bridge, due = cuts[output].bridge, manifest.description["outputs"][output]["due"]
        assert bridge
        time_ms = watermark_of(manifest, due["stage"], due["time"])  # the stage beside it has the same input
        has_passed = time_ms > START // 2 and wall_clock_watermark(bridge, time_ms) >= cuts[output].end_ms
        return str(stage) in manifest.stages and not has_passed

    if any(is_open(*pair) for pair in bridges(len(manifest.description["stages"]), cuts).items()):
        return cuts
    return {output: Cut(cut.end_ms) for output, cut in cuts.items()}


def bridges(stages: int, cuts: Mapping[int, Cut]) -> dict[int, int]:
    """By output, the number of its bridge. They follow the script's own stages."""
    return {output: index for index, output in enumerate(sorted(each for each in cuts if cuts[each].bridge), stages)}


def with_cuts(plan: Plan, cuts: Mapping[int, Cut]) -> Plan:
    """What an earlier script has written is not written again."""
    stages, outputs = list(plan.stages), list(plan.outputs)
    for index, cut in sorted(cuts.items()):
        source = outputs[index].input
        stage = plan.stages[source.feeds[0].stage]
        if stage.due.rule == "by window":
            source = after(Between(WINDOW_END, cut.end_ms, END), source)
        elif stage.due.rule == "by time" and stage.due.time:
            source = after(Between(stage.due.time, cut.end_ms - 1, END), source)
        if cut.bridge and stage.windows:
            window, [rows] = replace(cut.bridge, time=stage.windows[0].time), stage.inputs
            # No wall clock is further from UTC than a day.
            early = Between(window.time, START, cut.end_ms + DAY_MS * (window.zone is not None))
            rows = replace(rows, feeds=tuple(Feed(feed.stage, (*feed.steps, early)) for feed in rows.feeds))
            steps = Between(WINDOW_END, cut.closed_ms, cut.end_ms), *outputs[index].input.feeds[0].steps
            source = replace(source, feeds=(*source.feeds, Feed(len(stages), steps)))
            stages.append(stage.with_window(window).with_inputs([rows]))
        outputs[index] = replace(outputs[index], input=source)
    return replace(plan, stages=tuple(stages), outputs=tuple(outputs))


def after(step: Step, source: Input) -> Input:
    return replace(source, feeds=tuple(Feed(feed.stage, (step, *feed.steps)) for feed in source.feeds))


def watermark_of(manifest: Manifest, stage: int, origin: str | None, port: int = 0) -> int:
    """Of a column that a stage of the snapshot takes in."""
    columns, parts = manifest.description["stages"][stage]["inputs"][port], manifest.stages.get(str(stage))
    times = parts[0]["watermarks"][port]["times"] if parts else {}
    return max((times.get(name, START) for name in columns if columns[name] == origin), default=START)

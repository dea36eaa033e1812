"""The coordinator of a replay, which rebuilds the state for a changed script."""

from collections.abc import Sequence
from dataclasses import replace

from ..change.change import Change
from ..inputs.replay import ReplayInputs
from ..protocol.job import PUBLISHER
from ..protocol.messages import Saved
from ..protocol.status import JobState, Status
from ..snapshots.state_folder import Manifest, Stamp
from ..workers.runtime import Runtime
from .coordinator import Coordinator, Start
from .statistics import Statistics


def make_coordinator(start: Start, runtime: Runtime) -> Coordinator:
    return Replayer(start, start.change, runtime) if start.change else Coordinator(start, runtime)


class Replayer(Coordinator):
    """Its one commit is at its end, so until then the old snapshot stands. It then stops, for the job to go on."""

    def __init__(self, start: Start, change: Change, runtime: Runtime) -> None:
        self._change, job = change, replace(start.job, plan=change.replaying(start.job.plan), is_replay=True)
        manifest = replace(change.draft, sources=dict(change.past), stages={}, staged={}, cuts={})
        self._inheritance = change.inheritance(start.job.plan)
        super().__init__(replace(start, job=job, manifest=manifest), runtime, ReplayInputs)

    def begin(self) -> None:
        """What the old script has staged goes out first. To publish it again does no harm."""
        stamp = Stamp(self._start.claim, self._start.manifest.epoch)
        self._runtime.start(self._job, stamp.next())
        self._await(self._call([PUBLISHER], "publish", stamp, self._change.draft.staged, False))
        if self._inheritance[0]:
            self._await(self._restore(*self._inheritance))
        self._close_partitions()

    def stop(self, drain: bool) -> None:
        """A drain waits for the job that follows."""
        if not drain:
            self.pause()

    def _begin_closing(self, now_ms: int) -> None:
        """First comes a round in which the heirs give what they have held back."""
        assert isinstance(self._inputs, ReplayInputs)
        if self._inputs.ended and not self._inputs.is_over:
            self._inputs.is_over = True
            self._issue_round(now_ms)
        else:
            super()._begin_closing(now_ms)

    def _issue_snapshot(self, now_ms: int) -> None:
        self._gathering.note_round(())  # the stages that keep their state have not spoken
        super()._issue_snapshot(now_ms)

    def _with_parts(self, manifest: Manifest, parts: Sequence[Saved]) -> Manifest:
        return self._change.completed(super()._with_parts(manifest, parts))

    @property
    def _can_resume(self) -> bool:
        return False

    @property
    def _state(self) -> JobState:
        return "running" if super()._state == "running" else "stopped"

    def _status(self) -> Status:
        now, before = super()._status(), Statistics(self._job, self._change.draft.counters).status()
        figures = {name: getattr(now, name) for name in ("state", "rounds", "rows_held", "shards", "watermark_ms")}
        return replace(before, is_replaying=True, share_done=self._inputs.backlog.share_done, **figures)

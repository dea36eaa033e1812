"""Takes a snapshot from the workers' parts to output that is visible, while rounds go on."""

from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any

from ...connectors.base import Cut, Json
from ...shards.state.snapshot_files import files_of
from ..protocol.job import PUBLISHER
from ..protocol.messages import Saved
from ..snapshots.state_folder import Manifest, Stamp, StateFolder, once_published
from ..workers.runtime import Answers, Runtime, to_each
from .gathering import Gathering

Steps = Generator[Answers, list[Any], None]  # work that pauses for answers, and is given their values


class Saver:
    """`manifest` is the last that is committed. Up to `publishes_all_until_ms`, no sink holds rows back."""

    def __init__(self, runtime: Runtime, claim: str, manifest: Manifest, gathering: Gathering) -> None:
        self._runtime, self._claim, self._gathering = runtime, claim, gathering
        self.manifest = manifest
        self.publishes_all_until_ms = 0

    def save(self, folder: StateFolder, parts: Answers, whole: Callable[[Sequence[Saved]], Manifest]) -> Steps:
        """`whole` gives the manifest, less its output, once the workers' files are written."""
        saved: list[Saved] = yield parts
        manifest, staged, gathered = whole(saved), defaultdict[str, list[Json]](list), {}
        for name, items in (each for part in saved for each in part.staged.items()):
            staged[name] += items
        # Sinks that hold rows or mark partitions choose what the snapshot publishes, before it is committed.
        if outputs := self._gathering.outputs(manifest, staged):
            stamp, now_ms = Stamp(self._claim, manifest.epoch), self._runtime.now_ms()
            publishes_all = manifest.finished or now_ms < self.publishes_all_until_ms
            cut = Cut(stamp.claim, stamp.epoch, str(stamp), now_ms, publishes_all, manifest.finished)
            (gathered,) = yield self._runtime.call(to_each([PUBLISHER], "gather", cut, outputs))
        manifest = self._gathering.with_output(manifest, staged, gathered)
        yield self._runtime.call_aside(partial(folder.commit, manifest, self._claim))
        yield from self.publish(folder, manifest)

    def publish(self, folder: StateFolder, manifest: Manifest) -> Steps:
        """For a manifest that is committed. Once its output is out, what it has outdated goes."""
        self.manifest, stamp = manifest, Stamp(self._claim, manifest.epoch)
        publish = to_each([PUBLISHER], "publish", stamp, manifest.staged, manifest.finished)
        (contents,) = yield self._runtime.call(publish)
        yield self._runtime.call_aside(partial(_clear_up, folder, stamp, manifest, contents))
        self.manifest = once_published(manifest, contents)


def stages_in(parts: Sequence[Saved]) -> dict[str, list[Json]]:
    stages: dict[str, list[Json]] = defaultdict(list)
    for stage, state in (each for part in parts for each in part.states.items()):
        stages[str(stage)].append(state)
    return dict(stages)


def _clear_up(folder: StateFolder, stamp: Stamp, manifest: Manifest, contents: Mapping[str, str | None]) -> None:
    folder.mark_published(stamp, dict(contents))
    entries = (entry for parts in manifest.stages.values() for part in parts for entry in part["states"].values())
    folder.collect(stamp, {file["name"] for entry in entries for file in files_of(entry)})

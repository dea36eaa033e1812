"""The publisher: makes each snapshot's output visible, while the workers go on with rounds."""

from collections.abc import Mapping

from ...connectors.base import Cut, Gathered, Json
from ..snapshots.state_folder import Stamp
from .member import Member


class Publisher(Member):
    def gather(self, cut: Cut, outputs: Mapping[str, Gathered]) -> dict[str, Gathered]:
        return {
            name: self._sink(name).gather(self._job.delivery(name), cut, given, self._ends.get(name))
            for name, given in outputs.items()
        }

    def publish(self, stamp: Stamp, staged: Mapping[str, list[Json]], final: bool) -> dict[str, str | None]:
        """For a snapshot that is committed. At the end of input, says what each sink then holds."""
        for name in self._job.sinks:
            delivery = self._job.delivery(name)
            if final or not delivery.overwrite:
                if staged.get(name) or (final and name in self._job.outputs):
                    self._sink(name).publish(delivery, stamp.epoch, staged.get(name, []), final)
                self._sink(name).sweep(delivery, stamp.covers)
        return {name: self._sink(name).contents() for name in self._job.outputs if final}

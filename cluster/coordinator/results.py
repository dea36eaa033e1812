"""The rows of bare SELECTs, on their way to whoever runs the job."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...plan.stages.plan import Output, Plan
from ...shards.core.ordering import ranked
from ...shards.core.sizes import pieces_of, row_bytes
from ..protocol.job import is_shown, shown_once_saved
from ..protocol.messages import Shown
from ..protocol.scratch import Scratch
from .unsaved import Unsaved, Waiting


@dataclass(frozen=True)
class Rows:
    """Rows of one output. An updating result's last column is RETRACT."""

    output: Output
    batch: pa.RecordBatch


@dataclass(frozen=True)
class Sample:
    """A few of the latest rows of the output with this number, to look at. They may not be committed yet."""

    output: int
    batch: pa.RecordBatch


class HeldBack:
    """Passes an unbounded job's rows on, up to LIMIT. A finite job's wait on disk, so that it never half answers."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._scratch: Scratch | None = None
        self._writers: dict[int, pa.ipc.RecordBatchFileWriter] = {}
        appending = {index: each for index, each in enumerate(plan.outputs) if not each.input.changes.updates}
        self._unsaved: dict[int, Unsaved] = {}
        self._unrepeatable, self._waiting = shown_once_saved(plan), Waiting()
        self._room = {index: output.limit for index, output in appending.items() if output.limit is not None}

    @property
    def has_enough(self) -> bool:
        """True once an unbounded job has given all that its LIMITs ask for."""
        return not self._plan.finite and self._plan.ends and not any(self._room.values())

    def take(self, shown: Shown, epoch: int | None = None) -> Iterator[Rows]:
        """`epoch` is that of the snapshot which will cover the rows, in a job that may recover."""
        for index, batches in shown.items():
            output = self._plan.outputs[index]
            for batch in batches:
                if self._plan.finite:
                    self._hold(index, batch)
                    continue
                if epoch is not None and index in self._unrepeatable:
                    self._waiting.put(index, batch, epoch)
                    continue
                if epoch is not None:
                    if index not in self._unsaved:
                        self._unsaved[index] = Unsaved(output.input.changes.updates)
                    batch = self._unsaved[index].pass_on(batch, epoch)
                yield from self._within_limit(index, batch)

    def saved(self, epoch: int) -> Iterator[Rows]:
        """The rows that have waited for this snapshot, which is committed."""
        for index, batch in self._waiting.take(epoch):
            yield from self._within_limit(index, batch)

    def rewind(self, epoch: int) -> Iterator[Rows]:
        """The job goes on from this snapshot, which is not its last. A finite job that prints starts over."""
        self._forget_held()
        self._waiting.clear()
        for index, unsaved in self._unsaved.items():
            yield from (Rows(self._plan.outputs[index], batch) for batch in unsaved.rewind(epoch))

    def release(self) -> Iterator[Rows]:
        """Each output gives at least one batch, so that an empty result still has its columns."""
        for index, output in enumerate(self._plan.outputs):
            if not (self._plan.finite and is_shown(output)):
                continue
            table = output.schema.empty_table()
            if self._scratch and index in self._writers:
                self._writers.pop(index).close()
                table = pa.ipc.open_file(pa.memory_map(str(self._scratch.path / str(index)))).read_all()
            if output.order:
                order = ranked(table, output.order)[: output.limit]
                sizes = np.concatenate([order[:0], *map(row_bytes, table.to_batches())])
                parts = (table.take(order[part]) for part in pieces_of(sizes[order]))
                batches = (batch for part in parts for batch in part.combine_chunks().to_batches())
            else:
                batches = (batch for batch in table[: output.limit].to_batches())
            yield Rows(output, next(batches, pa.RecordBatch.from_pylist([], table.schema)))
            yield from (Rows(output, batch) for batch in batches)

    def close(self) -> None:
        self._forget_held()
        self._waiting.clear()
        for unsaved in self._unsaved.values():
            unsaved.close()

    def _within_limit(self, index: int, batch: pa.RecordBatch) -> Iterator[Rows]:
        if index in self._room:
            batch = batch[: self._room[index]]
            self._room[index] -= len(batch)
        if len(batch):
            yield Rows(self._plan.outputs[index], batch)

    def _forget_held(self) -> None:
        if self._scratch:
            self._scratch.close()
        self._scratch, self._writers = None, {}

    def _hold(self, index: int, batch: pa.RecordBatch) -> None:
        self._scratch = self._scratch or Scratch()
        if index not in self._writers:
            self._writers[index] = pa.ipc.new_file(str(self._scratch.path / str(index)), batch.schema)
        self._writers[index].write_batch(batch)

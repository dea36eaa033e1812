"""Endless made-up traffic, the CTR job over it, and the dashboard."""

import math
import threading
import time
from collections import deque
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...cluster.launch.run import RunOptions
from ...cluster.monitor.known_jobs import KnownJob
from ...cluster.protocol.scratch import Scratch
from ...connectors.formats.base import encode_json_lines
from ...connectors.storage.folder import Folder
from ..dashboard.server import Notices, serving_dashboard, views_of
from ..flags import FormatName, ScriptFlags
from ..run import run_script
from ..terminal import say
from .finite import CLICK_RATES, traffic

_PER_SECOND = 8_000
_PAST_S = 100  # made at the start, so that the first plot is not empty
_KEPT_S = 300
_NOTICES = Notices(
    "The demo is starting. Its figures will be here in a few seconds.",
    "The demo has ended. To start another: shardjoin demo --live",
)


def run_live_demo(output_format: FormatName) -> None:
    with closing(Scratch()) as scratch, closing(_Traffic(scratch.path)):
        flags = ScriptFlags(Path(__file__).with_suffix(".sql"), variables=[f"folder={scratch.path}"])
        state = str(scratch.path / "state")
        plan, options, record = flags.job(RunOptions("demo", runtime="ray", state_dir=state), shown_as="demo_live.sql")
        with serving_dashboard(views_of([KnownJob(Folder.at(state))]), _NOTICES):
            say(f"Joining about {_PER_SECOND:,} made-up impressions a second to their clicks. Ctrl-C ends it.")
            run_script(plan, options, record, output_format)


class _Traffic:
    """Writes a file of impressions and a file of clicks for each second."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._random = folder, np.random.default_rng()
        self._second, self._next_id = int(time.time()) - _PAST_S, 0
        self._clicks: list[pa.RecordBatch] = []  # those still to come
        self._files: deque[Path] = deque()
        self._closing = threading.Event()
        self._catch_up()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_up(self) -> None:
        while not self._closing.wait(1.01 - time.time() % 1):
            self._catch_up()

    def _catch_up(self) -> None:
        # After a laptop's sleep, traffic goes on from the present.
        for second in range(max(self._second, int(time.time()) - _PAST_S), int(time.time())):
            count = int(_PER_SECOND * (1 + 0.25 * math.sin(second / 19)))
            rates = [
                rate * (1 + 0.2 * math.sin(second / (11 + 4 * ad) + ad)) for ad, rate in enumerate(CLICK_RATES.values())
            ]
            impressions, clicks = traffic(self._random, self._next_id, count, second * 1000, 1000, rates, 2_000)
            self._second, self._next_id = second + 1, self._next_id + count
            clicks = pa.concat_batches([*self._clicks, clicks])
            is_due = pc.less(clicks["clicked"].cast(pa.int64()), self._second * 1000)
            self._clicks = [clicks.filter(pc.invert(is_due))]
            self._write(f"impressions/{second}.jsonl", impressions)
            self._write(f"clicks/{second}.jsonl", clicks.filter(is_due))

    def _write(self, name: str, rows: pa.RecordBatch) -> None:
        draft, path = self._folder / "draft", self._folder / name
        path.parent.mkdir(exist_ok=True)
        draft.write_bytes(encode_json_lines(rows))
        self._files.append(draft.rename(path))
        if len(self._files) > 2 * _KEPT_S:
            self._files.popleft().unlink()

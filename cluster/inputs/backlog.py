"""Decides which splits of finite input are read when, so that no row of it is late.

Every split is first surveyed for its lowest time. Splits are then read in that order, and a scan's
watermark is the lowest time of its splits not yet read.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ...connectors.base import Json, Split
from ...connectors.filesystem.source import unbundled
from ...shards.core.watermarks import START

Splits = list[tuple[int, Split]]


class Reread(Split):
    """A split of a dimension that the run has read before, and whose bad records it has therefore saved."""


@dataclass(eq=False)
class _Unread:
    scan: int
    split: Split
    lowest_ms: int | None
    router: int | None = None  # the one that has it spooled


def first_position(splits: Sequence[Split]) -> Json:
    return {
        "versions": {split.origin: split.version for split in splits},
        "bytes": sum(split.size for split in splits),
        "unread": [_entry(split, number, None) for number, split in enumerate(splits)],
    }


def position_anew(saved: Json, splits: Sequence[Split]) -> Json:
    """For reading a table again. `reread` has the numbers of the splits that are as the run has read them."""
    versions, ends = unbundled(saved["versions"]).items(), saved.get("ends", {})
    unread: dict[str, list[Split]] = defaultdict(list)
    for split in (each.split for each in _unread(0, saved) if not isinstance(each.split, Reread)):
        for origin in unbundled({split.origin: split.version}):
            unread[origin].append(split)

    def was_read(split: Split) -> bool:
        ours = unbundled({split.origin: split.version})
        left = (each for origin in ours for each in unread[origin])
        is_left = any(
            each.origin != split.origin or (each.start < split.end and split.start < each.end) for each in left
        )
        return ours.items() <= versions and split.end <= ends.get(split.origin, split.end) and not is_left

    reread = [number for number, split in enumerate(splits) if was_read(split)]
    position = saved | first_position(splits) | {"reread": reread}
    return position | {"ends": {split.origin: split.end for split in splits}} if "ends" in saved else position


class Backlog:
    def __init__(
        self, positions: Mapping[int, Json], routers: int, read_bytes: int, first: Collection[int] = ()
    ) -> None:
        """The scans in `first` are read to their end before any other."""
        self._positions, self._routers, self._read_bytes, self._first = positions, routers, read_bytes, first
        every = [unread for scan, position in positions.items() for unread in _unread(scan, position)]
        self._unsurveyed = deque(unread for unread in every if unread.lowest_ms is None)
        self._awaited = {(unread.scan, unread.split): unread for unread in self._unsurveyed}
        self._queues = {scan: deque(unread for unread in every if unread.scan == scan) for scan in positions}
        self._total_bytes: int = sum(position["bytes"] for position in positions.values())
        self._unread_bytes = sum(unread.split.size for unread in every)
        self._unsurveyed_bytes = sum(unread.split.size for unread in self._unsurveyed)

    @property
    def surveyed(self) -> bool:
        return not self._awaited

    @property
    def share_done(self) -> float:
        """Surveying and reading count as half the work each."""
        return 1 - (self._unread_bytes + self._unsurveyed_bytes) / max(2 * self._total_bytes, 1)

    @property
    def is_loading(self) -> bool:
        return any(queue for scan, queue in self._queues.items() if scan in self._first)

    def next_survey(self, router: int) -> Splits:
        splits: Splits = []
        size = 0
        while self._unsurveyed and (not splits or size + self._unsurveyed[0].split.size <= self._read_bytes):
            unread = self._unsurveyed.popleft()
            unread.router, size = router, size + unread.split.size
            splits.append((unread.scan, unread.split))
        return splits

    def note_survey(self, splits: Splits, lowest_ms: Sequence[int]) -> None:
        for key, time_ms in zip(splits, lowest_ms, strict=True):
            self._awaited.pop(key).lowest_ms = time_ms
            self._unsurveyed_bytes -= key[1].size
        if self.surveyed:
            self._queues = {scan: deque(sorted(queue, key=_lowest)) for scan, queue in self._queues.items()}

    def next_round(self) -> list[Splits]:
        """The earliest splits of all scans together, which keeps the scans abreast and the state small."""
        shares: list[Splits] = [[] for _ in range(self._routers)]
        loads, total, has_splits = [0] * self._routers, 0, False
        scans = [scan for scan in self._queues if scan in self._first or not self.is_loading]
        while queues := [self._queues[scan] for scan in scans if self._queues[scan]]:
            queue = min(queues, key=lambda queue: _lowest(queue[0]))
            if has_splits and total + queue[0].split.size / 2 > self._routers * self._read_bytes:
                break
            unread = queue.popleft()
            router = loads.index(min(loads)) if unread.router is None else unread.router
            shares[router].append((unread.scan, unread.split))
            loads[router] += unread.split.size
            total, has_splits = total + unread.split.size, True
        self._unread_bytes -= total
        return shares

    def watermark_ms(self, scan: int) -> int | None:
        """None once the scan has been read to its end."""
        return _lowest(self._queues[scan][0]) if self._queues[scan] else None

    def positions(self) -> dict[int, Json]:
        return {
            scan: self._positions[scan]
            | {"unread": [_entry(each.split, each.split.number, each.lowest_ms) for each in queue]}
            for scan, queue in self._queues.items()
        }


def _entry(split: Split, number: int, lowest_ms: int | None) -> Json:
    return [split.origin, split.version, split.start, split.end, split.size, number, lowest_ms]


def _unread(scan: int, position: Json) -> list[_Unread]:
    reread = {*position.get("reread", ())}
    return [
        _Unread(scan, (Reread if Split(*fields).number in reread else Split)(*fields), lowest_ms)
        for *fields, lowest_ms in position["unread"]
    ]


def _lowest(unread: _Unread) -> int:
    return START if unread.lowest_ms is None else unread.lowest_ms

"""Follows a folder as one partition: new files, oldest first, and lines that are appended to a text file."""

import re
import sys
import time
import zlib
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from functools import cached_property, partial
from itertools import islice

from ...plan.core.errors import UserError
from ..base import Decoded, Json, Listing, LiveSource, Polled, Split
from ..formats.base import MAX_RECORD_BYTES, InputFile, Part
from ..formats.text_format import TextFormat
from ..replay import UNKNOWN_MS, Past, Replayable
from ..storage.listing import Listed, describe
from .gone_files import GoneFiles
from .reader import MAX_BUNDLE_FILES, FileReader
from .table import by_number

_PARTITION = "files"
_GONE = "/gone"  # the entry of a position that is no file's
_SMALL_BYTES = 1 << 16  # a larger file has rows
_CHECKED_BYTES = 1 << 10
_ROTATED_FILES = 8  # the oldest new files of a like name, among which one that is gone is looked for
_LOCAL_PAUSE_S = 1.0
_PROOF_LASTS_S = 3.0


@dataclass(frozen=True)
class _Progress:
    """How far a file has been read, in its format's units. A position holds one for each file, as a list."""

    version: str
    end: int
    checksum: int  # of a few bytes at both ends of what was read, to know the file after an append or a rename
    is_done: bool


@dataclass(frozen=True)
class _Piece:
    """`seen` is the file as it was listed, and `readable` the same without a last line that may be unfinished."""

    seen: Listed
    readable: Listed
    part: Part
    is_last: bool


class FolderFollower(LiveSource, Replayable):
    def __init__(self, reader: FileReader, interval_s: float) -> None:
        self._reader = reader
        self._interval_s = interval_s
        self.skips_bad_records = reader.files.format.skips_bad_records
        self.gives_changes = reader.files.format.gives_changes
        self._position: dict[str, Json] | None = None
        self._gone: Json = None
        self._files_listed = 0
        self._queue: deque[Listed] = deque()
        self._planned: deque[_Piece] = deque()
        self._first_seen_s: dict[Listed, float] = {}
        self._listed_s = self._next_listing_s = float("-inf")
        self._unfinished: dict[str, float] = {}  # what could not be read at the last listing, and since when
        self._unfinished_before: dict[str, float] = {}

    @cached_property
    def identity(self) -> str:  # type: ignore[override]  # parsing a URI may use the network
        return repr(self._reader.files.connect())

    def discover(self, known: Collection[str]) -> dict[str, Json]:
        if _PARTITION in known:
            return {}
        self._reader.files.list()  # a wrong path is refused at the start
        return {_PARTITION: {}}

    def assign(self, partition: str, position: Json) -> None:
        self._position, self._gone = _files_in(position), position.get(_GONE)
        self._queue, self._planned, self._next_listing_s = deque(), deque(), float("-inf")

    def poll(self, paused: Collection[str], size: int) -> list[Polled]:
        if self._position is None or _PARTITION in paused:
            return []
        if not self._queue and not self._planned and time.monotonic() >= self._next_listing_s:
            self._list(self._position)
        with self._reader.files.explained():
            pieces = self._take(self._position, size)
            decoded = self._read(pieces, self._position) if pieces else None
        has_more = bool(self._queue or self._planned)
        behind_s = None if has_more else time.monotonic() - min([self._listed_s, *self._unfinished.values()])
        caught_up = behind_s is not None and behind_s < _PROOF_LASTS_S and not self._unfinished
        has_several = self._files_listed > 1 or bool(self._gone)
        listing = Listing(has_more, frozenset(self._unfinished), partial(self._read_again, pieces), has_several)
        position = self._position | ({_GONE: self._gone} if self._gone else {})
        return [Polled(_PARTITION, decoded, position, caught_up, None, behind_s, listing)]

    def has_input(self) -> bool:
        return self._position is not None and time.monotonic() >= self._next_listing_s

    def noted(self, times: Json, before: Json, after: Json, highest_ms: int) -> Json:
        """The map has the highest time of each file, and under the empty name that of all files that have gone."""
        before, after = _files_in(before), _files_in(after)
        times = dict.fromkeys(["", *before] if before else (), highest_ms) if times is None else dict(times)
        changed = [name for name in {*before, *after} if before.get(name) != after.get(name)]
        # Rotation passes rows from one name to another, so each of these may have those of all.
        highest_ms = max([highest_ms, *(times[name] for name in changed if name in before)])
        renamed = {tuple(after[name]) for name in changed if name in after}
        for name in changed:
            if name in after:
                times[name] = highest_ms
            elif tuple(before[name]) in renamed:
                del times[name]
            else:
                times[""] = max(times.get("", times[name]), times.pop(name))
        return times

    def past(self, partition: str, position: Json, times: Json, from_ms: int, size: int) -> Past:
        times = dict.fromkeys(["", *_files_in(position)] if position else (), UNKNOWN_MS) if times is None else times
        wanted = {name: time_ms for name, time_ms in times.items() if time_ms >= from_ms}
        splits = []
        with self._reader.files.explained():
            for file in sorted(self._reader.files.list() if wanted else (), key=self._turn_of):
                read = self._as_read(file, _Progress(*position[file.inner]), size) if file.inner in wanted else None
                if read is not None:
                    splits += read
                    del wanted[file.inner]
        return Past(splits, max(wanted.values(), default=None))

    def before(self, split: Split, size: int) -> Iterator[Split]:
        ours = _listed(split.origin, split.version)
        others = (file for file in self._reader.files.list() if file.inner != ours.inner)
        earlier = [file for file in others if self._turn_of(file) < self._turn_of(ours)]
        for file in ours, *sorted(earlier, key=self._turn_of, reverse=True):
            end = split.start if file is ours else sys.maxsize
            yield from reversed(self._splits_to(file, end, size))

    def read(self, split: Split) -> Decoded:
        file = _listed(split.origin, split.version)
        with self._reader.files.explained():
            return self._reader.read([(file, Part(split.start, split.end, split.size))])

    def close(self) -> None:
        self._reader.opened.cache_clear()

    def _as_read(self, file: Listed, progress: _Progress, size: int) -> list[Split] | None:
        """The part of a file that has been read, or None if the file is no longer the same."""
        if progress.version != file.version and not self._has_only_grown(file, progress):
            return None
        return self._splits_to(replace(file, size=progress.end) if self._can_grow(file) else file, progress.end, size)

    def _splits_to(self, file: Listed, end: int, size: int) -> list[Split]:
        parts = self._reader.files.format.cut(self._reader.open(file), size) if file.size else []
        parts = [part for part in parts if part.start < end]
        return [Split(file.inner, file.version, part.start, min(part.end, end), part.size) for part in parts]

    def _list(self, position: dict[str, Json]) -> None:
        self._listed_s = now = time.monotonic()
        files = self._reader.files.list()
        self._files_listed = len(files)
        self._follow_renames(position, {file.inner: file for file in files})
        unread = [file for file in files if not _is_read(file, position)]
        self._first_seen_s = {file: self._first_seen_s.get(file, now) for file in unread}
        self._queue = deque(sorted(unread, key=self._turn_of))
        self._unfinished_before, self._unfinished = self._unfinished, {}
        pause_s = self._interval_s
        if self._reader.files.folder.is_local:  # looking is cheap, and proves that the source is idle
            pause_s = min(pause_s, max(_LOCAL_PAUSE_S, 20 * (time.monotonic() - now)))
        self._next_listing_s = now + pause_s

    def _follow_renames(self, position: dict[str, Json], files: dict[str, Listed]) -> None:
        """A rotated log gets a name like its old one, perhaps after a few more lines, and another takes that."""
        new = [file for file in files.values() if file.inner not in position]
        left = {}  # the files that are no longer under their names
        for inner, saved in position.items():
            file = files.get(inner)
            if not file or (file.version != saved[0] and not self._has_only_grown(file, _Progress(*saved))):
                left[inner] = _Progress(*saved)
        successors = self._successors(left, [*new, *(files[inner] for inner in left if inner in files)])
        removed = [inner for inner in left.keys() - successors.values() if inner in successors or inner not in files]
        for inner in removed:
            if not left[inner].is_done:
                raise self._changed(inner, "was removed or emptied before all of it was read")
            del position[inner]
        position |= {name: position.pop(inner) for name, inner in successors.items()}
        gone = GoneFiles(self._gone)
        for file in (file for file in files.values() if file.inner not in position):
            for end in re.finditer(r"[._-]", file.inner):
                if (original := file.inner[: end.start()]) in position:
                    self._refuse_copy(file, original, _Progress(*position[original]))
            if progress := self._come_back(file, gone):
                position[file.inner] = list(astuple(progress))
        if removed:
            gone.add((_listed(inner, left[inner].version), left[inner].end, left[inner].checksum) for inner in removed)
            self._gone = gone.saved()

    def _come_back(self, file: Listed, gone: GoneFiles) -> _Progress | None:
        """How far a new file had been read before it left the folder, if it was there before."""
        for was, end, checksum in gone.like(file):
            progress = _Progress(was.version, end, checksum, True)
            is_equal = file.size == was.size and self._checksum(file, end) == checksum
            if (is_equal and file == was) or self._has_only_grown(file, progress):
                return progress
            if is_equal and self._has_rows(file):
                raise UserError(
                    self._reader.files.name_of(file.inner),
                    "this file looks like a copy of one of its name that has been read, so its rows would count twice.",
                    "Move it out of the folder. If its rows are new, give it a name of its own.",
                )
        if gone.forgotten_ns is not None and file.modified_ns <= gone.forgotten_ns:
            raise UserError(
                self._reader.files.name_of(file.inner),
                "this file is as old as some that were read and removed long ago, and may be one of them.",
                "If it has been read, move it out of the folder. If not, give it the present time, as with touch.",
            )
        return None

    def _has_rows(self, file: Listed) -> bool:
        if file.size > _SMALL_BYTES:
            return True
        parts = self._reader.files.format.cut(self._reader.open(file), _SMALL_BYTES)
        return any(len(self._reader.read([(file, part)]).rows) for part in parts)

    def _successors(self, left: dict[str, _Progress], candidates: list[Listed]) -> dict[str, str]:
        """The old name of each candidate that has one."""
        by_version, versions = {file.version: file for file in candidates}, {each.version for each in left.values()}
        others = [file for file in candidates if file.version not in versions and self._reader.files.folder.is_local]
        others.sort(key=self._turn_of)
        found: dict[str, str] = {}
        for inner, progress in left.items():
            same, stem = by_version.pop(progress.version, None), _stem(inner)
            if same and self._checksum(same, progress.end) == progress.checksum:
                found[same.inner] = inner
                continue
            alike = (file for file in others if file.inner != inner and _extends(file.inner, stem) and progress.end)
            for file in islice((file for file in alike if file.inner not in found), _ROTATED_FILES):
                if self._has_only_grown(file, progress):
                    found[file.inner] = inner
                    break
                self._refuse_copy(file, inner, progress)
        return found

    def _refuse_copy(self, file: Listed, original: str, progress: _Progress) -> None:
        """The copy may be compressed, and is then unreadable until it is whole."""
        is_copy = False
        with suppress(UserError):
            is_text = isinstance(self._reader.files.format, TextFormat) and progress.end > 0
            is_copy = is_text and _checksum(self._reader.open(file), progress.end) == progress.checksum
        if is_copy:
            raise UserError(
                self._reader.files.name_of(file.inner),
                f"this file looks like a copy of {original}, which has been read, so its rows would count twice.",
                "Move it out of the folder, or leave such files out with 'source.path.regex-pattern'.",
            )

    def _turn_of(self, file: Listed) -> tuple[int, object]:
        return file.modified_ns, by_number(file) if self.gives_changes else file.inner

    def _take(self, position: dict[str, Json], size: int) -> list[_Piece]:
        """The next parts to read, about `size` bytes in all."""
        pieces: list[_Piece] = []
        total = 0
        while (self._planned or self._queue) and len(pieces) < MAX_BUNDLE_FILES:
            if not self._planned:
                self._planned.extend(self._plan(self._queue.popleft(), position, size))
                continue
            total += self._planned[0].part.size
            if pieces and total > size:
                break
            pieces.append(self._planned.popleft())
        return pieces

    def _plan(self, file: Listed, position: dict[str, Json], size: int) -> list[_Piece]:
        progress = _Progress(*position[file.inner]) if file.inner in position else None
        start = progress.end if progress else 0
        if progress and progress.version != file.version and not self._has_only_grown(file, progress):
            raise self._changed(file.inner, "was rewritten after it was read")
        readable = file
        if not self._has_settled(file) or self._is_held_open(file):
            readable = replace(file, size=self._last_line_end(file) if self._can_grow(file) else 0)
        if readable != file:
            name = f"{file.inner} from byte {readable.size}"
            self._unfinished[name] = self._unfinished_before.get(name, self._listed_s)
        parts = self._reader.files.format.cut(self._reader.open(readable), size) if readable.size else []
        # An earlier part's end is a boundary between records, whatever size the file is now cut to.
        parts = [replace(part, start=max(part.start, start)) for part in parts if part.end > start]
        if not parts and readable == file:
            position[file.inner] = [file.version, start, self._checksum(file, start), True]
        return [_Piece(file, readable, part, part is parts[-1] and readable == file) for part in parts]

    def _read(self, pieces: list[_Piece], position: dict[str, Json]) -> Decoded:
        try:
            decoded = self._reader.read([(piece.readable, piece.part) for piece in pieces])
            checksums = [self._checksum(piece.readable, piece.part.end) for piece in pieces]
        finally:
            for file in {piece.seen for piece in pieces}:
                self._refuse_rewritten(file, position)
        for piece, checksum in zip(pieces, checksums, strict=True):
            position[piece.seen.inner] = [piece.seen.version, piece.part.end, checksum, piece.is_last]
        return decoded

    def _read_again(self, pieces: list[_Piece]) -> Decoded:
        with self._reader.files.explained():
            return self._read(pieces, {})

    def _refuse_rewritten(self, file: Listed, position: dict[str, Json]) -> None:
        now = describe(self._reader.files.folder, file.inner)
        if now is None:
            raise self._changed(file.inner, "was removed before all of it was read")
        if now == file:
            return
        is_new = file.inner not in position
        may_have_grown = self._can_grow(now) and now.size >= file.size
        if not may_have_grown or not (is_new or self._has_only_grown(now, _Progress(*position[file.inner]))):
            raise self._changed(file.inner, "was rewritten while it was being read")

    def _has_settled(self, file: Listed) -> bool:
        """Whether a file has stayed as it is for a whole interval, so that its writer seems to have finished."""
        age_s = max(time.time() - file.modified_ns / 1e9, time.monotonic() - self._first_seen_s[file])
        return not self._reader.files.folder.is_local or age_s >= self._interval_s  # an upload appears whole

    def _is_held_open(self, file: Listed) -> bool:
        """Looking for a writer takes a moment, so it is done only for a last line that may be cut short."""
        is_cut = self._reader.files.folder.is_local and self._reader.ends_within_a_line(file)
        return is_cut and self._reader.writers.has_open(file.inner)

    def _can_grow(self, file: Listed) -> bool:
        return isinstance(self._reader.files.format, TextFormat) and not self._reader.opened(file).is_streamed

    def _has_only_grown(self, file: Listed, progress: _Progress) -> bool:
        if not self._can_grow(file) or file.size <= progress.end:
            return False
        seam = self._reader.opened(file).read(max(0, progress.end - 1), progress.end + 1)
        is_between_lines = progress.end == 0 or b"\n" in seam or b"\r" in seam
        return is_between_lines and self._checksum(file, progress.end) == progress.checksum

    def _checksum(self, file: Listed, end: int) -> int:
        return _checksum(self._reader.stored(file), end if self._can_grow(file) else file.size)

    def _last_line_end(self, file: Listed) -> int:
        for length in (_CHECKED_BYTES, MAX_RECORD_BYTES):
            start = max(0, file.size - length)
            if (found := self._reader.opened(file).read(start, file.size).rfind(b"\n")) >= 0:
                return start + found + 1
        return 0

    def _changed(self, inner: str, how: str) -> UserError:
        return UserError(
            self._reader.files.name_of(inner),
            f"this file {how}, so rows may be lost or repeated.",
            "Put it back as it was, or remove it if all of it was read. Give new rows a file of a new name.",
        )


def _files_in(position: Json) -> dict[str, Json]:
    return {inner: progress for inner, progress in position.items() if inner != _GONE}


def _listed(inner: str, version: str) -> Listed:
    return Listed(inner, *map(int, version.split(":")))


def _checksum(file: InputFile, end: int) -> int:
    return zlib.crc32(file.read(0, min(end, _CHECKED_BYTES)) + file.read(max(0, end - _CHECKED_BYTES), end))


def _stem(inner: str) -> str:
    return re.sub(r"\.[^/]*$", "", inner)


def _extends(inner: str, stem: str) -> bool:
    return inner.startswith((f"{stem}.", f"{stem}-", f"{stem}_"))


def _is_read(file: Listed, position: dict[str, Json]) -> bool:
    if file.inner not in position:
        return False
    progress = _Progress(*position[file.inner])
    return progress.is_done and progress.version == file.version

"""When the next round may start: at once while there is a backlog, and ever more rarely while nothing comes."""

IN_FLIGHT = 3
_BUSY_PAUSE_MS, _IDLE_PAUSE_MS = 40, 600  # between the rounds of a job that has caught up
_WAITING_PAUSE_MS, _WAITING_MS = 150, 5_000  # while the last rows may still be waiting for their clock


class Pace:
    def __init__(self, follows_wall_clock: bool) -> None:
        self._follows_wall_clock = follows_wall_clock  # then time always moves, and that is no sign of work
        self._depth = 1  # the first round goes alone, so that hot keys are known before the second
        self._last_rows_ms = 0
        self.pause_ms = self.next_round_ms = 0
        self.workers_are_behind = False  # the last round left work for the next

    def allows_round(self, in_flight: int, now_ms: int) -> bool:
        if self.pause_ms:
            return not in_flight and now_ms >= self.next_round_ms
        return in_flight < self._depth

    @property
    def is_idle(self) -> bool:
        """Then it is worth ending the pause as soon as input comes."""
        return self.pause_ms > _BUSY_PAUSE_MS

    def note_input(self) -> None:
        self.next_round_ms += _BUSY_PAUSE_MS - self.pause_ms
        self.pause_ms = _BUSY_PAUSE_MS

    def note_round(self, workers_are_behind: bool) -> None:
        self._depth, self.workers_are_behind = IN_FLIGHT, workers_are_behind

    def adjust(self, issued_ms: int, *, has_backlog: bool, had_rows: bool, time_moved: bool) -> None:
        """Follows `note_round` on unbounded input. Finite input never pauses."""
        if has_backlog or self.workers_are_behind:
            self.pause_ms, self._last_rows_ms = 0, issued_ms
        elif had_rows:
            self.pause_ms, self._last_rows_ms = _BUSY_PAUSE_MS, issued_ms
        elif not time_moved or self._follows_wall_clock:
            longest_ms = _WAITING_PAUSE_MS if issued_ms < self._last_rows_ms + _WAITING_MS else _IDLE_PAUSE_MS
            self.pause_ms = min(max(2 * self.pause_ms, _BUSY_PAUSE_MS), longest_ms)
        self.next_round_ms = issued_ms + self.pause_ms

"""One connection, which never blocks. Nothing that comes over it is decoded until the peer has shown a secret."""

import socket
import ssl
import struct
from collections import deque
from collections.abc import Callable, Iterator
from selectors import EVENT_READ, EVENT_WRITE

import pyarrow as pa

from .frames import LENGTH

GREETING = struct.Struct("<32sI")  # a secret, and the number of the sender

_READ_BYTES = 64 << 10
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# A peer whose machine is cut off is given up within half a minute, even if only this process has lost sight of it.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}


class Link:
    """`peer` is known from the start to the end that has dialled, and to the other once it has been greeted.

    `check` takes the peer's greeting, and gives its number or raises ConnectionError.
    """

    def __init__(self, connection: socket.socket, check: Callable[[bytes], int], peer: int | None = None) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE.keys() & vars(socket).keys():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
        self.connection, self.peer, self.is_greeted = connection, peer, False
        self.unsent: deque[memoryview] = deque()
        self.events = EVENT_READ  # those that it waits for
        self._check = check
        self._early = b""  # read ahead of the frame at hand
        self._frame: pa.Buffer | None = None
        self._missing = memoryview(b"")  # of that frame

    def write(self) -> None:
        """Sends what the system takes now. TLS shakes hands within the first reads and writes."""
        try:
            while self.unsent:
                sent = self.connection.send(self.unsent[0])
                if rest := self.unsent.popleft()[sent:]:
                    self.unsent.appendleft(rest)
            self.events = EVENT_READ
        except _NOT_NOW as refusal:
            self.events = EVENT_READ if isinstance(refusal, ssl.SSLWantReadError) else EVENT_READ | EVENT_WRITE

    def read(self) -> Iterator[pa.Buffer]:
        """The frames that are whole by now."""
        try:
            while True:
                if self._missing:
                    wanted, got = len(self._missing), self.connection.recv_into(self._missing)
                    self._missing = self._missing[got:]
                else:
                    data = self.connection.recv(wanted := _READ_BYTES)
                    self._early, got = self._early + data, len(data)
                if not got:
                    raise ConnectionError("the peer has closed the connection")
                yield from self._whole_frames()
                if got < wanted and not isinstance(self.connection, ssl.SSLSocket):  # which gives a record at a time
                    return
        except _NOT_NOW as refusal:
            if isinstance(refusal, ssl.SSLWantWriteError):
                self.events = EVENT_READ | EVENT_WRITE

    def _whole_frames(self) -> Iterator[pa.Buffer]:
        early = memoryview(self._early)
        if not self.is_greeted:
            if len(early) < GREETING.size:
                return
            self.peer, self.is_greeted = self._check(bytes(early[: GREETING.size])), True
            early = early[GREETING.size :]
        while not self._missing:
            if self._frame is not None:
                frame, self._frame = self._frame, None
                yield frame
            if len(early) < LENGTH.size:
                break
            (size,) = LENGTH.unpack_from(early)
            known, early = early[LENGTH.size : LENGTH.size + size], early[LENGTH.size + size :]
            self._frame = pa.allocate_buffer(size)
            whole = memoryview(self._frame).cast("B")
            whole[: len(known)], self._missing = known, whole[len(known) :]
        self._early = bytes(early)

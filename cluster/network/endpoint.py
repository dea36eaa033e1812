"""A process's connections to the others of its attempt. Each is made when it is first needed."""

import hmac
import resource
import secrets
import selectors
import socket
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..protocol.job import WorkerId
from ..supervisor.supervisor import LostError
from .frames import decode, encode
from .link import GREETING, Link

Address = tuple[str, int]

_CONNECT_S = 20
_OPEN_FILES = 10_240  # a worker may have two connections with each other


@dataclass(frozen=True)
class Directory:
    """Who takes part in an attempt. The end that dials shows one secret, and the end that answers the other."""

    addresses: Mapping[WorkerId, Address | None]
    dialling: bytes = field(default_factory=partial(secrets.token_bytes, 32), repr=False)
    answering: bytes = field(default_factory=partial(secrets.token_bytes, 32), repr=False)


@dataclass(frozen=True)
class Tls:
    client: ssl.SSLContext
    server: ssl.SSLContext


def listen(host: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)


class Endpoint:
    """It works only within its own methods. While one waits it also reads, so two that send to each other go on.

    `deliver` is given each message, after its sender and its size. The loss of any peer raises LostError.
    """

    def __init__(
        self,
        identity: WorkerId,
        directory: Directory,
        deliver: Callable[[WorkerId, int, Any], None],
        listener: socket.socket | None = None,
        tls: Tls | None = None,
    ) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _OPEN_FILES) if hard >= 0 else _OPEN_FILES, hard))
        self._directory, self._deliver, self._listener, self._tls = directory, deliver, listener, tls
        self._everyone = list(directory.addresses)
        self._number = self._everyone.index(identity)
        self._links: dict[WorkerId, Link] = {}  # all that goes to a peer takes one link, and so stays in order
        self._unsent: set[Link] = set()
        self._selector = selectors.DefaultSelector()
        self._bell, self._clapper = socket.socketpair()
        for each in filter(None, (self._bell, listener)):
            each.setblocking(False)
            self._selector.register(each, selectors.EVENT_READ)

    def send(self, messages: Iterable[tuple[WorkerId, object]]) -> None:
        """Begins to send. A message that several receivers in a row get is encoded once."""
        last: object = self
        for receiver, message in messages:
            if message is not last:
                last, pieces = message, encode(message)
            link = self._links.get(receiver) or self._dial(receiver)
            link.unsent += pieces
            self._serve(link, may_read=False)

    def flush(self) -> None:
        while self._unsent:
            self.wait(None)

    def wait(self, timeout_s: float | None) -> None:
        """Until anything has come or gone, or `wake` is called."""
        for key, events in self._selector.select(timeout_s):
            if key.data:
                self._serve(key.data, may_read=bool(events & selectors.EVENT_READ) or bool(self._tls))
            elif key.fileobj is self._bell:
                self._bell.recv(1024)
            else:
                self._answer()

    def wake(self) -> None:
        """For other threads."""
        with suppress(OSError):  # it has been closed
            self._clapper.send(b".")

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            assert isinstance(key.fileobj, socket.socket)
            key.fileobj.close()
        self._selector.close()
        self._clapper.close()

    def _dial(self, peer: WorkerId) -> Link:
        address = self._directory.addresses[peer]
        assert address, "the coordinator speaks first"
        try:
            connection = socket.create_connection(address, _CONNECT_S)
            if self._tls:
                connection = self._tls.client.wrap_socket(connection, do_handshake_on_connect=False)
        except OSError as error:
            cause = f"{self._everyone[self._number]} cannot reach {peer} at {address[0]}:{address[1]} ({error})"
            raise LostError(cause) from error
        link = self._links[peer] = self._open(connection, self._directory.answering, self._everyone.index(peer))
        link.unsent.append(memoryview(GREETING.pack(self._directory.dialling, self._number)))
        return link

    def _answer(self) -> None:
        assert self._listener
        with suppress(BlockingIOError, ConnectionError, ssl.SSLError):  # the caller has hung up
            connection = self._listener.accept()[0]
            if self._tls:
                connection = self._tls.server.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
            self._open(connection, self._directory.dialling, None)

    def _open(self, connection: socket.socket, secret: bytes, peer: int | None) -> Link:
        def check(greeting: bytes) -> int:
            shown, number = GREETING.unpack(greeting)
            if not hmac.compare_digest(shown, secret):
                raise ConnectionError("the peer is not of this job")
            if peer is None:
                link.unsent.append(memoryview(GREETING.pack(self._directory.answering, self._number)))
                self._links.setdefault(self._everyone[number], link)
            return int(number)

        link = Link(connection, check, peer)
        self._selector.register(connection, link.events, link)
        return link

    def _serve(self, link: Link, may_read: bool) -> None:
        events, frames = link.events, []
        try:
            if link.unsent or events != selectors.EVENT_READ:
                link.write()
            for frame in link.read() if may_read else ():
                frames.append(frame)
            if may_read and link.unsent:
                link.write()
        except OSError as error:
            self._unsent.discard(link)
            self._selector.unregister(link.connection)
            link.connection.close()
            if link.peer is not None:  # a stranger is just dropped
                raise LostError(f"the connection to {self._everyone[link.peer]} was lost") from error
            return
        finally:
            for frame in frames:
                assert link.peer is not None
                self._deliver(self._everyone[link.peer], frame.size, decode(frame))
        (self._unsent.add if link.unsent else self._unsent.discard)(link)
        if link.events != events:
            self._selector.modify(link.connection, link.events, link)

"""The head's control service. It reads nothing from a peer that has not shown the token in the TLS handshake."""

import asyncio
import json
import socket
import sys
from asyncio import StreamReader, StreamWriter
from asyncio.subprocess import PIPE
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict

from ...plan.core.errors import JobError, ShardjoinError
from ..protocol.tls import server_context
from . import callee
from .messages import MAX_BYTES, PROTOCOL, PULSE_S, Greeting, error_line, line

MAX_CALLS = 32  # each is a process
_HANDSHAKE_S, _REQUEST_S = 10, 600


class ControlService:
    def __init__(self, token: str, greet: Callable[[], Greeting]) -> None:
        self._context, self._greet = server_context(token), greet
        self._context.set_alpn_protocols([PROTOCOL])
        self._calls = asyncio.Semaphore(MAX_CALLS)

    def serve(self, listener: socket.socket) -> None:
        """Never returns."""
        asyncio.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        server = await asyncio.start_server(
            self._attend, sock=listener, ssl=self._context, ssl_handshake_timeout=_HANDSHAKE_S
        )
        await server.serve_forever()

    async def _attend(self, reader: StreamReader, writer: StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):  # the client has gone, or wanted no call
            try:
                greeting = await asyncio.to_thread(self._greet)
                writer.write(line(greeting=asdict(greeting)))
                async with asyncio.timeout(_REQUEST_S):
                    header = json.loads(await reader.readline())
                    if header["bytes"] > MAX_BYTES:
                        raise JobError(None, f"the request has more than {MAX_BYTES >> 20} MiB.")
                    call = await reader.readexactly(header["bytes"])
                if self._calls.locked():
                    cause = f"the head is already running {MAX_CALLS} commands for clients."
                    raise JobError(None, cause, "Try again, or end some that wait, such as logs --follow.")
                async with self._calls:
                    await _run(call, greeting.folder, header["is_passive"], writer)
            except ShardjoinError as error:
                writer.write(error_line(error))


async def _run(call: bytes, folder: str, is_passive: bool, writer: StreamWriter) -> None:
    """A call that changes something goes on without its client, so that no job is left half replaced."""
    command = sys.executable, "-P", "-m", callee.__name__, folder
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, limit=MAX_BYTES)
    assert process.stdin and process.stdout
    try:
        process.stdin.write(call)
        while (message := await _next_line(process.stdout)) and not (is_passive and writer.is_closing()):
            if not writer.is_closing():
                writer.write(message)
                with suppress(OSError):
                    await writer.drain()
    finally:
        process.stdin.close()
        await process.stdout.read()
        await process.wait()


async def _next_line(stream: StreamReader) -> bytes:
    try:
        return await asyncio.wait_for(stream.readline(), PULSE_S)
    except TimeoutError:
        return b"\n"

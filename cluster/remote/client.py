"""Has a cluster's head run functions. Nothing is sent before the head has shown that it has the token."""

import json
import os
import re
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from typing import Any

import cloudpickle

from ...plan.core.errors import JobError, UserError
from ..protocol.home import find_token, token_path
from ..protocol.release import release
from ..protocol.tls import AUTHORITY_NAME, client_context
from .messages import MAX_BYTES, PROTOCOL, Greeting, line, python_version

_CONNECT_S, _HANDSHAKE_S, _SILENCE_S = 5, 8, 30
_SUGGESTED = re.compile(r"shardjoin (list|status|logs|stop|resume|rescale|savepoint|submit)\b(?!.*--address)")
_PROTOCOLS = [PROTOCOL, "h2"]  # Ray's gRPC takes the second, and would end a handshake without it


class NoClusterError(UserError):
    """What answers, if anything does, has no certificate of a cluster."""


class BareRayError(UserError):
    """A Ray with this token's TLS answers, and not a control service."""


@dataclass(frozen=True)
class Head(Greeting):
    dialled: str
    token: str = field(repr=False)

    def call(self, function: Callable[..., Any], *arguments: object, is_passive: bool = False) -> Any:
        """Runs a function in a new process on the head. What it prints and raises comes out here; its result is JSON.

        A call that `is_passive` only reads or waits, and ends when its client does.
        """
        if self.release != (own := release()):
            cause = f"the cluster has shardjoin {self.release}, and this machine has {own}."
            raise UserError(self.dialled, cause, "Install the cluster's release here, from the same wheel or commit.")
        if len(call := cloudpickle.dumps((function, arguments))) > MAX_BYTES:
            cause = f"the job and its modules take {len(call) >> 20} MiB, and a cluster accepts {MAX_BYTES >> 20}."
            raise UserError(self.dialled, cause, "Put data in a table, and install libraries on the nodes.")
        with _connected(self.dialled, self.token) as (link, messages):
            next(messages)
            with _reporting_loss(self.dialled):
                link.sendall(line(bytes=len(call), is_passive=is_passive))
                for start in range(0, len(call), 1 << 16):  # the time limit is for each piece
                    link.sendall(call[start : start + (1 << 16)])
            return self._relay(messages)

    def _relay(self, messages: Iterator[Any]) -> Any:
        """The head does not know how it was dialled, so the commands that it suggests lack the address."""
        hint = ""
        try:
            while True:
                match next(messages):
                    case {"stdout": text}:
                        print(text, end="", flush=True)
                    case {"stderr": text}:
                        print(text, end="", file=sys.stderr, flush=True)
                    case {"exit": code}:
                        sys.exit(code)
                    case {"result": result}:
                        return result
                hint = hint or self._hint_for(text)
        except (UserError, JobError) as error:
            if addition := self._hint_for(error.fix):
                raise type(error)(error.place, error.cause, f"{error.fix}\n{addition}") from None
            raise
        finally:
            if hint:
                print(hint, file=sys.stderr)

    def _hint_for(self, text: str) -> str:
        is_needed = os.environ.get("SHARDJOIN_ADDRESS") != self.dialled and not text.startswith("{")
        return f"From this machine, add --address {self.dialled}" if is_needed and _SUGGESTED.search(text) else ""

    def require_same_python(self) -> None:
        """For a call that carries compiled code, as a lambda does."""
        if self.python != python_version():
            cause = f"the cluster runs Python {self.python}, and cannot load functions of Python {python_version()}."
            raise UserError(self.dialled, cause, f"Use Python {self.python} here, or CREATE FUNCTION in a script.")


def reach(address: str) -> Head:
    if not (token := find_token()):
        raise _refusal(address, "the cluster wants a token, and there is none here.")
    with _connected(address, token) as (_, messages):
        greeting = next(messages)["greeting"]
    return Head(**{each.name: greeting.get(each.name) for each in fields(Greeting)}, dialled=address, token=token)


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"([\w.-]+):(\d{1,5})", address)
    if not found or not 0 < int(found[2]) < 1 << 16:
        raise UserError("--address", f"{address!r} is not an address.", "Write HOST:PORT, as cluster start printed it.")
    return found[1], int(found[2])


@contextmanager
def _connected(address: str, token: str) -> Iterator[tuple[ssl.SSLSocket, Iterator[Any]]]:
    try:
        link = _shake_hands(address, client_context(token))
    except ssl.SSLError:
        raise _refusal(address, "the cluster refused this token.") from None
    with link, link.makefile("rb") as stream:
        if link.selected_alpn_protocol() != PROTOCOL:
            fix = "Give the address of shardjoin cluster serve, or run the command on a node."
            raise BareRayError(address, "this is Ray's own port, which serves only the cluster's nodes.", fix)
        link.settimeout(_SILENCE_S)
        yield link, _messages(address, stream.readline)


def _shake_hands(address: str, context: ssl.SSLContext) -> ssl.SSLSocket:
    context.set_alpn_protocols(_PROTOCOLS)
    try:
        with socket.create_connection(split_address(address), _CONNECT_S) as plain:
            plain.settimeout(_HANDSHAKE_S)
            return context.wrap_socket(plain)
    except ssl.SSLError:
        raise
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or (
            "No answer in time" if isinstance(error, OSError) else "No such name"
        )
        raise _no_cluster(address, reason) from None


def _refusal(address: str, cause: str) -> UserError:
    """Looks at the peer's certificate without trusting it, to tell a wrong token from a wrong address."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with _shake_hands(address, context) as link:
            if AUTHORITY_NAME.encode() not in (link.getpeercert(binary_form=True) or b""):
                return _no_cluster(address, "Another service does")
    except ssl.SSLError:
        return _no_cluster(address, "What listens there has no TLS: another service, a plain Ray or an earlier release")
    fix = f"Copy the head's token file to {token_path()}, or set RAY_AUTH_TOKEN to its content."
    return UserError(address, cause, fix)


def _no_cluster(address: str, reason: str) -> NoClusterError:
    fix = "Check the address, and that the head was started with --listen if it is another machine."
    return NoClusterError(address, f"no cluster answers here. {reason}.", fix)


def _messages(address: str, read_line: Callable[[int], bytes]) -> Iterator[Any]:
    while True:
        with _reporting_loss(address):
            if not (text := read_line(MAX_BYTES)).endswith(b"\n"):
                raise ConnectionResetError
        match json.loads(text.strip() or "null"):
            case {"error": [exit_code, *words]}:
                raise (UserError if exit_code == UserError.exit_code else JobError)(*words)
            case dict(message):
                yield message


@contextmanager
def _reporting_loss(address: str) -> Iterator[None]:
    try:
        yield
    except OSError:
        fix = f"A command that it had begun may still take effect. See: shardjoin list --address {address}"
        raise JobError(address, "the head has stopped answering.", fix) from None

"""What a client and a head say to each other, once TLS has shown that both have the token.

The head sends lines of JSON, so a client never unpickles. The first is its greeting. The client may then send one call:
a line with its size, and a pickle. The head answers with what the call prints, and last with how it has ended.
"""

import json
import sys
from dataclasses import dataclass
from typing import Any

from ...plan.core.errors import ShardjoinError

PROTOCOL = "shardjoin"  # its name in the TLS handshake
MAX_BYTES = 64 << 20  # of a call, and of a line
PULSE_S = 2  # the head sends an empty line so often while it has nothing to say


@dataclass(frozen=True)
class Greeting:
    """Releases learn from this that they differ, so later ones may only add to it."""

    release: str
    python: str
    folder: str  # where calls run
    address: str  # the cluster's, as the head itself reaches it
    ray_address: str
    ray_uses_tls: bool
    nodes: list[tuple[str, str]]  # the IP address of each, and the path of its Ray's socket


def line(**fields: Any) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def error_line(error: ShardjoinError) -> bytes:
    return line(error=[error.exit_code, error.place and str(error.place), error.cause, error.fix])


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"

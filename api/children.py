"""Child processes for all that touches Ray.

Ray allows a process one connection, and reads its settings when it is first imported, so sharing the program's would
break a second job, the program's own use of Ray, or staying on loopback.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from shardjoin.plan.core.errors import JobError, ShardjoinError


@contextmanager
def child_running(orders: bytes) -> Iterator[Connection]:
    """`orders` are a pickled function and its arguments. It gets the other end of the connection before them.

    Leaving the block closes the connection, and waits for the child.
    """
    ours, theirs = Pipe()
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
            stdin=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the program, which then stops the job
        )
    with child, ours:
        with suppress(OSError):  # it has died, which `messages_of` says
            ours.send_bytes(orders)
        yield ours


def messages_of(child: Connection, if_it_dies: JobError) -> Iterator[Any]:
    """What the function sends, until it returns. Its error is raised here."""
    try:
        while (message := child.recv()) is not None:
            if isinstance(message, ShardjoinError):
                raise message
            yield message
    except (EOFError, OSError):
        raise if_it_dies from None


def serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    with Connection(descriptor) as parent, suppress(ConnectionError, EOFError):
        orders = parent.recv_bytes()
        try:
            function: Callable[..., None]
            function, *arguments = pickle.loads(orders)
            function(parent, *arguments)
        except ShardjoinError as error:
            parent.send(error)
        except Exception as error:
            parent.send(JobError(None, f"the job could not run on Ray: {type(error).__name__}: {error}"))
        else:
            parent.send(None)

"""A process that has imported what the workers of a local Ray need, so that each can begin as a copy of it.

The raylet starts `stand_in.py` in place of a worker, and that asks for the copy.
"""

import json
import os
import runpy
import select
import signal
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from .lean import keep_lean

_OURS = tuple(f"shardjoin.{folder}." for folder in ("plan", "shards", "connectors"))
_START = "import sys; sys.path[:] = sys.argv[4:]; import {} as template; template.serve(*sys.argv[1:4])"


@contextmanager
def template(folder: Path, modules: Sequence[str], is_lean: bool) -> Iterator[tuple[list[str], int]]:
    """Gives the words to put before a worker's script, and the process whose children the workers will be."""
    address = str(folder / "template")
    listing = folder / "modules"  # as arguments, they would fill each worker's line in ps
    listing.write_text(" ".join([*modules, *(name for name in sys.modules if name.startswith(_OURS))]))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        arguments = str(listener.fileno()), str(listing), "lean" * is_lean
        command = [sys.executable, "-c", _START.format(__name__), *arguments, *sys.path]
        process = Popen(
            command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, pass_fds=[listener.fileno()], process_group=0
        )
    with process:
        try:
            yield ["-I", "-S", str(Path(__file__).with_name("stand_in.py")), address], process.pid
        finally:
            process.kill()


def serve(listener_fd: str, listing: str, is_lean: str) -> None:
    """Ends with the process that started it, whose pipe is its input."""
    if is_lean:
        keep_lean()
    for module in Path(listing).read_text().split():
        import_module(module)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no worker is left a zombie
    with socket.socket(fileno=int(listener_fd)) as listener:
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            request = listener.accept()[0]
            if not os.fork():
                listener.close()
                _become_worker(request)
                return
            request.close()


def _become_worker(request: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # the raylet ends a worker's whole group
    with request, request.makefile() as text:
        for target, stream in enumerate(socket.recv_fds(request, 1, 3)[1]):
            os.dup2(stream, target)
            os.close(stream)
        sys.argv[:], environment = json.load(text)
        request.sendall(b"+")
    os.environ.update(environment)
    if numpy_random := sys.modules.get("numpy.random"):  # Python's own generator is seeded anew by itself
        numpy_random.seed()
    runpy.run_path(sys.argv[0], run_name="__main__")

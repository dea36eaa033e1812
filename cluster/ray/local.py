"""A Ray of the job's own: on loopback, behind a token, silent toward the outside, and gone afterwards."""

import logging
import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from ..protocol import scratch
from . import internals
from .template import template

# Ray reads these when it is imported, and the processes that it starts inherit them.
QUIET = internals.QUIET_SETTINGS | {
    "OPENBLAS_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # so that Arrow and numpy reuse each other's memory
    # glibc would hand each round's large arrays back to the kernel, and fault them in again in the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(96 << 20),
}

SOCKET_ROOT = Path("/tmp")  # a socket's path holds 107 bytes at most, so TMPDIR may be too long
RAY_FOLDER = "ray"  # Ray opens its folders to every user, so each lies inside a private one
_STORE_BYTES = 2 << 30


@contextmanager
def local_ray(actors: int, is_lean: bool = False) -> Iterator[None]:
    """It `is_lean` if its workers will run no code of a user's."""
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)}
    os.environ.update(QUIET | token)
    for name in internals.RUNTIME_ENV_SETTINGS:  # they are those of a Ray that runs this program
        os.environ.pop(name, None)
    scratch.sweep(SOCKET_ROOT)
    with closing(scratch.Scratch(SOCKET_ROOT)) as folder, closing(scratch.Scratch()) as spill, ExitStack() as stack:
        before_worker: list[str] = []
        parents: list[int] = []
        if sys.platform == "linux":  # on macOS, a copy of a process that has loaded the system's libraries may crash
            modules = internals.WORKER_MODULE, f"{__package__}.actors"
            before_worker, pid = stack.enter_context(template(folder.path, modules, is_lean))
            parents.append(pid)
        try:
            with keeping_sigterm():
                internals.init_local(
                    str(folder.path / RAY_FOLDER),
                    before_worker,
                    **node_options(actors, store_bytes(), spill.path),  # Ray starts a process ahead for each CPU
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
            yield
        finally:
            _shut_down(parents)


def node_options(cpus: int | None, store_bytes: int, spill_folder: Path) -> dict[str, Any]:
    """Left to itself, a full object store would spill beside Ray's sockets, and /tmp is often held in memory."""
    spill = spill_folder.absolute() / RAY_FOLDER
    spill.mkdir()
    return {
        "num_cpus": cpus,
        "num_gpus": 0,
        "resources": {"TPU": 0},  # or Ray may ask the cloud about them
        "object_store_memory": store_bytes,
        "object_spilling_directory": str(spill),
    }


def store_bytes() -> int:
    return min(_STORE_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8)


@contextmanager
def keeping_sigterm() -> Iterator[None]:
    """Around ray.init, which would make SIGTERM exit at once."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _shut_down(parents: list[int]) -> None:
    """Nothing in these processes is worth a gentle end, and Ray would not wait for its workers."""
    import ray

    workers = []
    for pid in *parents, *internals.started_pids():
        with suppress(psutil.Error):
            workers += psutil.Process(pid).children(recursive=True)
    ray.shutdown()
    for worker in workers:
        with suppress(psutil.Error):
            worker.kill()
    wait_until_dead(workers)
    scratch.sweep()


def wait_until_dead(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.005)

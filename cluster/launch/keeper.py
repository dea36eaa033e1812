"""Keeps a node of a standing cluster, in the background. A worker that loses its head joins again when it can."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

from ...plan.core.errors import ShardjoinError
from ..protocol import scratch
from ..ray import node
from ..ray.connection import find_ray
from ..ray.internals import SESSION_FOLDERS
from ..ray.local import RAY_FOLDER, SOCKET_ROOT
from .standing import NodeSpec, StartedNode, end_processes

_RETRY_S = 2


def keep(spec: NodeSpec) -> None:
    scratch.sweep(SOCKET_ROOT)
    with closing(scratch.Scratch(SOCKET_ROOT)) as folder:
        os.chdir(folder.path)
        has_joined = False
        while True:
            with closing(scratch.Scratch()) as spill:
                started = StartedNode(spec, os.getpid(), os.getcwd(), str(spill.path))
                started.save()
                subprocess.run([sys.executable, "-m", node.__name__, json.dumps(asdict(spec)), spill.path], check=False)
                end_processes([process for process in started.processes() if process.pid != os.getpid()])
            has_joined |= Path(node.READY).exists()
            Path(node.READY).unlink(missing_ok=True)
            if spec.is_head or not has_joined:
                return
            print(f"{time.ctime()}: this node has lost the cluster, and will join again.", flush=True)
            _wait_for_head(spec.address)
            for session in Path(RAY_FOLDER).glob(SESSION_FOLDERS):
                shutil.rmtree(session, ignore_errors=True)


def _wait_for_head(address: str) -> None:
    while True:
        time.sleep(_RETRY_S)
        with suppress(ShardjoinError):
            find_ray(address).ask()
            return


if __name__ == "__main__":
    keep(NodeSpec(**json.loads(sys.argv[1])))

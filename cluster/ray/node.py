"""One Ray node, in a process of its own, with the control service on a head. It ends when a part of Ray does."""

import json
import os
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from ..protocol import tls
from ..remote.client import split_address
from ..remote.server import ControlService
from . import internals
from .connection import RayAddress, find_ray, is_loopback, tls_environment
from .local import RAY_FOLDER, node_options

READY = "ready"


def run_node(spec: dict[str, Any], spill_folder: Path) -> None:
    """Its folder is the current one, and the environment keeps Ray quiet."""
    token = os.environ["RAY_AUTH_TOKEN"]
    # The cluster's port is taken first, or Ray might pick it.
    listener = socket.create_server(split_address(spec["address"])) if spec["is_head"] else None
    joined = None if listener else find_ray(spec["address"])
    uses_tls = joined.uses_tls if joined else not is_loopback(spec["ip"])
    if uses_tls:
        tls.credentials(token, [spec["ip"]]).write(Path.cwd())
        os.environ.update(tls_environment(Path.cwd()))
    ray_address, ended = internals.start_node(
        joins=joined.address if joined else None,
        ip=spec["ip"],
        temp_dir=os.path.abspath(RAY_FOLDER),
        autoscaling_config=spec["autoscaling_config"],
        **node_options(spec["cpus"], spec["store_bytes"], spill_folder),
    )
    if listener:
        ray = RayAddress(ray_address, uses_tls)
        service = ControlService(token, lambda: ray.greeting(spec["address"], spec["working_folder"]))
        threading.Thread(target=service.serve, args=(listener,), daemon=True).start()
    Path(READY).touch()
    while not (dead := ended()):
        time.sleep(0.5)
    print(f"Ray's {' and '.join(dead)} has ended.", flush=True)
    os._exit(1)  # the keeper ends the rest, and does not wait for a gentle end


if __name__ == "__main__":
    run_node(json.loads(sys.argv[1]), Path(sys.argv[2]))

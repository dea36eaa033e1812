"""What only a running Ray can show. Each is reached from a process of its own, as a job reaches it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from shardjoin.cluster.launch import standing

STORE_BYTES = 80 << 20  # about the least that Ray allows

FILL = """
def fill():
    '''Puts more than the store holds, and names the files that it has spilled below this node's TMPDIR.'''
    import os, pathlib, ray
    refs = [ray.put(bytes([number]) * (10 << 20)) for number in range(12)]
    assert [ray.get(ref)[0] for ref in refs] == list(range(12))
    return [str(path) for path in pathlib.Path(os.environ["TMPDIR"]).rglob("*spilled*/*")]
"""
LOCAL = f"""{FILL}
import json, psutil
from shardjoin.cluster.ray import local

class Born:
    def birth(self):
        import numpy, ray
        return psutil.Process().ppid(), numpy.random.rand(), ray.get_runtime_context().get_worker_id()

def births():
    '''Of more actors than there are processes waiting.'''
    import ray
    born = [ray.remote(num_cpus=0)(Born).remote() for _ in range(3)]
    return born, ray.get([each.birth.remote() for each in born])

def fail(place, text):
    from shardjoin.cluster.ray.actors import _faults_sent
    with _faults_sent():
        if place == 1:
            json.loads(text)
        json.loads(text)

local.store_bytes = lambda: {STORE_BYTES}
with local.local_ray(2):
    from shardjoin.cluster.ray import actors
    from shardjoin.cluster.supervisor.failures import Failure

    import ray

    failures = []
    for arguments in (1, "x"), (1, " x"), (2, " x"):
        try:
            ray.get(ray.remote(fail).remote(*arguments))
        except ray.exceptions.RayError as error:
            assert isinstance(fault := actors._plain(error), json.JSONDecodeError)
            failures.append(Failure.of(fault))
    first, second, third = failures
    found = {{"spilled": fill(), "repeats": [second.repeats(first), third.repeats(second)]}}
    (template,) = [child for child in psutil.Process().children() if "template.serve" in " ".join(child.cmdline())]
    kept, copies = births()
    template.kill()
    print(json.dumps(found | {{"template": template.pid, "copies": copies, "others": births()[1]}}))
"""
STANDING = f"""{FILL}
import json, sys
from shardjoin.cluster.ray.connection import connected_ray

with connected_ray(sys.argv[1]):
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

    tasks = [ray.remote(fill).options(scheduling_strategy=On(node["NodeID"], False)) for node in ray.nodes()]
    print(json.dumps(sum(ray.get([task.remote() for task in tasks]), [])))
"""


def run(code, *arguments):
    done = subprocess.run([sys.executable, "-P", "-c", code, *arguments], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def on_local_ray(tmp_path_factory):
    root = tmp_path_factory.mktemp("scratch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(root))
        return root, run(LOCAL)


def test_a_local_ray_spills_to_the_scratch_root_and_leaves_nothing(on_local_ray):
    root, found = on_local_ray
    assert found["spilled"]
    assert all(path.startswith(f"{root}/shardjoin-scratch-") for path in found["spilled"])
    assert list(root.glob("shardjoin-*")) == []


def test_a_faults_place_comes_from_another_process(on_local_ray):
    assert on_local_ray[1]["repeats"] == [True, False]


def test_workers_are_copies_of_the_template_and_start_without_it_too(on_local_ray):
    found = on_local_ray[1]
    parents, draws, ids = zip(*found["copies"], *found["others"], strict=True)
    assert parents[:3] == (found["template"],) * 3 and found["template"] not in parents[3:]
    assert len(set(draws)) == len(set(ids)) == 6


@pytest.mark.slow
def test_each_standing_node_spills_to_its_own_scratch_root(here, monkeypatch):
    monkeypatch.setenv("SHARDJOIN_HOME", str(here / "home"))
    monkeypatch.setenv("HOME", str(here / "home"))
    monkeypatch.setattr(standing, "store_bytes", lambda: STORE_BYTES)

    def work_in(name):
        (here / name).mkdir()
        monkeypatch.setenv("TMPDIR", str(here / name))

    try:
        work_in("head")
        head = standing.start_head(None, None, 1, None)
        work_in("worker")
        standing.start_worker(head.address, None, 1)
        work_in("client")
        folders = {Path(path).parents[2] for path in run(STANDING, head.address)}
        assert sorted(folder.parent.name for folder in folders) == ["head", "worker"]
        assert [folder.stat().st_mode & 0o077 for folder in folders] == [0, 0]
    finally:
        standing.stop_nodes(standing.started_nodes())
    assert list(here.glob("*/shardjoin-*")) == []

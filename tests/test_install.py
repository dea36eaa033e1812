"""Where the install is refused. The hosts that pass are those for which the index has every wheel."""

import os
import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SETUP = runpy.run_path(str(ROOT / "setup.py"))
LINUX = SETUP["Host"]((3, 12), "CPython", False, "Linux", "x86_64", (2, 28))
MAC = LINUX._replace(system="Darwin", machine="arm64", release=(13, 0))


@pytest.mark.parametrize("host", [SETUP["this_host"](), LINUX, LINUX._replace(machine="aarch64", python=(3, 14)), MAC])
def test_a_supported_host_passes(host):
    assert SETUP["obstacle"](host) == ""


@pytest.mark.parametrize(
    ("host", "words"),
    [
        (LINUX._replace(python=(3, 10)), "3.10 is too old"),
        (MAC._replace(python=(3, 15)), "no wheel for Python 3.15"),
        (LINUX._replace(implementation="PyPy"), "PyPy"),
        (LINUX._replace(is_free_threaded=True), "free-threaded"),
        (MAC._replace(machine="x86_64"), "Intel Macs"),
        (MAC._replace(release=(12, 7)), "before 13"),
        (LINUX._replace(system="Windows", machine="AMD64", release=()), "WSL"),
        (LINUX._replace(system="FreeBSD"), "FreeBSD"),
        (LINUX._replace(machine="ppc64le"), "ppc64le"),
        (LINUX._replace(release=()), "Alpine"),
        (LINUX._replace(release=(2, 17)), "before 2.28"),
    ],
)
def test_any_other_is_told_why(host, words):
    assert words in SETUP["obstacle"](host)


def test_the_metadata_and_ci_name_the_same_pythons():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (_, oldest), (_, newest) = SETUP["OLDEST_PYTHON"], SETUP["NEWEST_PYTHON"]
    assert project["requires-python"] == f">=3.{oldest},<3.{newest + 1}"
    assert re.findall(r"Python :: 3\.(\d+)", str(project["classifiers"])) == [*map(str, range(oldest, newest + 1))]
    assert f"python=3.{newest}" in (ROOT / ".ci/run").read_text()
    assert f"3.{oldest} to 3.{newest}" in SETUP["SUPPORTED"]


def test_a_build_for_an_intel_mac_ends_with_the_reason(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import platform\nplatform.system, platform.machine = lambda: 'Darwin', lambda: 'x86_64'"
    )
    command, environment = [sys.executable, ROOT / "setup.py"], os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=tmp_path)
    assert done.returncode == 1 and "Intel Macs" in done.stderr and "3.11 to 3.14" in done.stderr

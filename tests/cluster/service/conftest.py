import subprocess
from contextlib import closing

import pytest
from service.ads import lack, require
from service.hosts import Network


@pytest.fixture(autouse=True)
def empty_home(here, monkeypatch):
    """No job, node or token is known."""
    monkeypatch.setenv("SHARDJOIN_HOME", str(here / "home"))
    monkeypatch.setenv("HOME", str(here / "home"))
    for name in ("RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH", "RAY_ADDRESS", "SHARDJOIN_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def network(here):
    require("ip", "nft", root=True)
    try:
        network = Network(here)
    except subprocess.CalledProcessError as error:
        lack(f"this test needs network namespaces: {error.stderr}")
    with closing(network):
        yield network

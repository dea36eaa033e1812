import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import pytest
from seeds import IS_THOROUGH
from services.s3_server import Minio, new_bucket, uri_of

os.environ["TZ"] = "UTC"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
time.tzset()

_HAS_MINIO = bool(shutil.which("minio")) or os.environ.get("CI") == "true"


def _has_room_in_memory():
    with suppress(OSError):
        memory = os.statvfs("/dev/shm")
        return memory.f_bavail * memory.f_frsize > 8 << 30 and not memory.f_flag & (os.ST_RDONLY | os.ST_NOEXEC)
    return False


# Jobs sync and delete many small files. Power cuts are simulated, so a real disk would add only its waits.
if "TMPDIR" not in os.environ and _has_room_in_memory():
    os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not IS_THOROUGH:
        pytest.skip("SHARDJOIN_SLOW is not set. Set it to 1 for the long tests of whole clusters and real processes.")


@pytest.fixture(scope="session", autouse=True)
def own_home(tmp_path_factory):
    """Keeps the tests' jobs and tokens apart from the user's."""
    os.environ["SHARDJOIN_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def s3_server():
    """A real server for one test, which may kill it and start it again."""
    if not _HAS_MINIO:
        pytest.skip("minio is not on the PATH. conda-forge has it as minio-server.")
    with Minio() as server:
        yield server


@pytest.fixture(scope="session")
def s3_endpoint():
    """A real server if there is one, as in CI, and else a mock."""
    if _HAS_MINIO:
        with Minio() as server:
            yield server.endpoint
        return
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def s3_uri(s3_endpoint):
    """A folder in a new bucket. The keys are in the URI."""
    return uri_of(s3_endpoint, f"{new_bucket(s3_endpoint)}/data")


@pytest.fixture
def live(here, monkeypatch):
    from live import LiveJob

    job = LiveJob(monkeypatch)
    yield job
    if hasattr(job, "events"):
        job.crash()


@pytest.fixture(scope="session")
def bootstrap():
    """Tests that start a broker of their own ask for this too, as the sign that Kafka can run here."""
    if address := os.environ.get("KAFKA_BOOTSTRAP"):
        return address
    reason = "KAFKA_BOOTSTRAP is not set. Start a broker with `make kafka`, and set it to the address that it prints."
    return (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)

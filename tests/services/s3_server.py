"""MinIO on loopback, in a folder of its own. conda-forge has it as `minio-server`."""

import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pyarrow import fs
from services.kafka_broker import free_port

ACCESS_KEY, SECRET_KEY = "AKIDEXAMPLE", "topsecretkey/+@%41"
_QUIET = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}  # it calls no other host


def new_bucket(endpoint):
    login = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": "us-east-1"}
    store = fs.S3FileSystem(**login, scheme="http", endpoint_override=endpoint, allow_bucket_creation=True)
    store.create_dir(bucket := f"b{uuid.uuid4().hex}")
    return bucket


def uri_of(endpoint, place):
    """The keys are in the URI."""
    login = f"{ACCESS_KEY}:{quote(SECRET_KEY, safe='')}"
    return f"s3://{login}@{place}?scheme=http&region=us-east-1&endpoint_override={endpoint}"


class Minio:
    """Started on entering a `with` block, and gone with its data on leaving it."""

    def __enter__(self):
        self.folder, self.endpoint = Path(tempfile.mkdtemp(prefix="minio-")), f"127.0.0.1:{free_port()}"
        self.process = None
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    @property
    def options(self):
        """As a script, --conf or --set gives them."""
        return {"s3.endpoint": f"http://{self.endpoint}", "s3.access-key": ACCESS_KEY, "s3.secret-key": SECRET_KEY}

    def new_bucket(self):
        return new_bucket(self.endpoint)

    def uri(self, place):
        return uri_of(self.endpoint, place)

    def start(self):
        command = ["minio", "server", "--address", self.endpoint, "--certs-dir", "certs", "data"]
        login = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), **login, **_QUIET}
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder, env=environment)
        direct, deadline = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic() + 120
        while True:
            with suppress(OSError), direct.open(f"http://{self.endpoint}/minio/health/cluster", timeout=30):
                return
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.05)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

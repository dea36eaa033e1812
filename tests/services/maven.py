"""Jars from Maven Central, kept in the user's cache folder."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shardjoin"

KAFKA = ("org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36")
FLINK_CONNECTORS = (
    "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2",
    "org.apache.flink:flink-sql-avro:2.3.0",
    "org.apache.flink:flink-sql-avro-confluent-registry:2.3.0",
)


def class_path(artifacts, with_dependencies=True):
    """A class path with these `group:artifact:version`, which are fetched on first use."""
    jars = CACHE / f"jars-{hashlib.sha256(' '.join(artifacts).encode()).hexdigest()[:12]}"
    if not jars.is_dir():
        if not shutil.which("mvn"):
            raise SystemExit("Maven and Java 17 are needed. On Debian: apt-get install maven openjdk-17-jdk-headless")
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            Path(work, "pom.xml").write_text(_pom(artifacts, with_dependencies))
            copy = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=jars"]
            # Even a quiet Maven prints colour codes, and `make kafka` may print nothing but the broker's address.
            subprocess.run(["mvn", "-q", "-B", *copy], cwd=work, check=True, stdout=sys.__stderr__)
            if not jars.is_dir():  # another process may have been faster
                Path(work, "jars").rename(jars)
    return f"{jars}/*"


def _pom(artifacts, with_dependencies):
    alone = "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"
    dependencies = "".join(
        f"<dependency>{_coordinates(artifact)}{'' if with_dependencies else alone}</dependency>"
        for artifact in artifacts
    )
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{_coordinates('shardjoin:jars:1')}"
        f"<dependencies>{dependencies}</dependencies></project>"
    )


def _coordinates(artifact):
    return "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format(*artifact.split(":"))

"""Refuses, with the reason, an install that cannot work. All else is in pyproject.toml. Older Pythons run this too."""

import platform
import sys
import sysconfig
from typing import NamedTuple

OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
SUPPORTED = (
    "shardjoin runs on CPython 3.11 to 3.14, on Linux with glibc 2.28 or later (x86-64 or arm64), "
    "and on macOS 13 or later with Apple silicon."
)


class Host(NamedTuple):
    """`release` is the version of glibc or of macOS. It is empty if there is neither."""

    python: "tuple[int, ...]"
    implementation: str
    is_free_threaded: bool
    system: str
    machine: str
    release: "tuple[int, ...]"


def this_host() -> Host:
    library, version = platform.libc_ver()
    release = version if library == "glibc" else platform.mac_ver()[0]
    return Host(
        sys.version_info[:2],
        platform.python_implementation(),
        bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        platform.system(),
        platform.machine() if sys.maxsize > 2**32 else "a 32-bit Python",
        tuple(int(part) for part in release.split(".")[:2] if part.isdigit()),
    )


def obstacle(host: Host) -> str:
    """Why shardjoin cannot run there, or nothing."""
    python, another = ".".join(map(str, host.python)), "Use another Python, as in: make install PYTHON=python3.14"
    if host.python < OLDEST_PYTHON:
        return f"Python {python} is too old. {another}"
    if host.python > NEWEST_PYTHON:
        return f"Ray has no wheel for Python {python}. {another}"
    if host.implementation != "CPython" or host.is_free_threaded:
        return f"Ray has no wheel for {'free-threaded ' * host.is_free_threaded}{host.implementation}. {another}"
    if host.system == "Darwin":
        if host.machine != "arm64":
            return "Ray has no wheel for Intel Macs. Use a Linux container, or on Apple silicon a Python for arm64."
        return "confluent-kafka has no wheel for macOS before 13." if host.release < (13,) else ""
    if host.system == "Windows":
        return "it needs the file locks and process groups of Unix, which Windows lacks. Use WSL 2."
    if host.system != "Linux" or host.machine not in ("x86_64", "aarch64"):
        return f"Ray has no wheel for {host.system} on {host.machine}."
    if not host.release:
        return "Ray has no wheel for a Linux without glibc, such as Alpine. Use one like Debian."
    return "confluent-kafka has no wheel for glibc before 2.28." if host.release < (2, 28) else ""


if __name__ == "__main__":
    if reason := obstacle(this_host()):
        sys.exit(f"Cannot install shardjoin here: {reason}\n{SUPPORTED}")
    if sys.argv[1:] != ["--check-host"]:  # make asks before it leaves an environment of this Python behind
        from setuptools import setup

        setup()

"""The wheels that go to each machine."""

import hashlib
import zipfile
from pathlib import Path

from ....plan.core.errors import UserError
from .config import Install


def find_wheels(install: Install) -> list[Path]:
    """First the newest of shardjoin, and then all of other packages."""
    every = sorted(Path(install.wheels).expanduser().glob("*.whl"))
    if not (own := [path for path in every if path.name.startswith("shardjoin-")]):
        raise UserError(install.wheels, "this folder has no wheel of shardjoin.", how_to_build(install))
    return [max(own, key=lambda path: path.stat().st_mtime_ns), *(path for path in every if path not in own)]


def how_to_build(install: Install) -> str:
    command = f"python -m pip wheel{' --no-deps' * (not install.offline)} --wheel-dir {install.wheels} ."
    return f"Build it at the root of shardjoin's repository: {command}"


def digest_of(wheels: list[Path]) -> str:
    """Two builds may share a version number, and two builds of the same code differ in their times."""
    digest = hashlib.sha256()
    for path in wheels:
        try:
            with zipfile.ZipFile(path) as wheel:
                records = [name for name in wheel.namelist() if name.endswith(".dist-info/RECORD")]
                digest.update(b"".join(map(wheel.read, records)))  # they hold a hash of each file
        except (OSError, zipfile.BadZipFile) as error:
            raise UserError(str(path), f"cannot read this wheel: {error}.", "Build or download it again.") from None
    return digest.hexdigest()

"""Tells releases apart. Two builds may share a version number, so a release also has a digest of its code."""

import hashlib
from importlib.metadata import version
from pathlib import Path


def release() -> str:
    """That of the files as they are now, and so of any process that starts now."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(name.encode() + (root / name).read_bytes())
    return f"{version('shardjoin')}+{digest.hexdigest()[:10]}"

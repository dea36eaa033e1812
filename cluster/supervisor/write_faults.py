"""Tells the failed writes that a recovery would only meet again, and says where they happened."""

import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ...connectors.storage.store_faults import is_refusal
from ...plan.core.errors import JobError
from ..protocol.scratch import scratch_root

_DENIED = "access is denied", "Grant it, or use another folder."
_BY_CODE = {
    errno.ENOSPC: ("a disk is full", "Make room."),
    errno.EDQUOT: ("a disk quota is used up", "Make room, or raise the quota."),
    errno.EFBIG: ("a file has reached the largest size allowed", "Raise the limit, as with ulimit -f."),
    errno.EROFS: ("a disk is read-only", "Mount it for writing, or use another folder."),
    # LMDB gives this code for any write that was cut short.
    errno.EIO: ("a disk has failed or is full, or a file may grow no more", "Check the disk, its room and ulimit -f."),
    errno.EACCES: _DENIED,
    errno.EPERM: _DENIED,
}
_STORE_IS_FULL = re.compile(r"QuotaExceeded|StorageFull|InsufficientCapacity|EntityTooLarge|HTTP status 507")


def lasting_fault(fault: Exception, job: str) -> JobError | None:
    """Snapshots, output and LMDB name their files. What names none is a working file, or a read of the input."""
    if not isinstance(fault, OSError):
        return None
    working = " and ".join(sorted({str(scratch_root()), tempfile.gettempdir()}))
    where = f"Working files are in {working}; TMPDIR moves them."
    if fault.errno in _BY_CODE:
        cause, fix = _BY_CODE[fault.errno]
        if not fault.filename:
            return JobError(job, f"{cause}: {fault.strerror}.", f"{fix} {where}")
        is_working = str(fault.filename).startswith(f"{scratch_root()}/shardjoin-")
        return JobError(fault.filename, f"{cause}: {os.strerror(fault.errno)}.", f"{fix} {where * is_working}".strip())
    said = str(fault).rstrip(" .")  # an object store's error names the bucket and the key
    if _STORE_IS_FULL.search(said):
        return JobError(job, f"the store takes no more: {said}.", "Make room, or raise its quota.")
    if is_refusal(fault):
        return JobError(job, f"the store refuses the job: {said}.", "Check the path, and the keys that the job has.")
    return None


@contextmanager
def explaining_write_faults(job: str) -> Iterator[None]:
    try:
        yield
    except OSError as fault:
        raise lasting_fault(fault, job) or fault from None

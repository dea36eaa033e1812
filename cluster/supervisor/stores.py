"""Asks a job's S3 stores whether they serve it: before it starts, and before it recovers."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyarrow import fs

from ...connectors.options import TableOptions
from ...connectors.outage import STATE_FOLDER, UnreachableError
from ...connectors.storage.folder import Folder
from ...connectors.storage.s3 import endpoint_of, is_s3
from ...connectors.storage.store_faults import answer_in, code_of, is_outage, is_store_fault
from ...plan.core.errors import JobError, Place, UserError
from ...plan.stages.plan import Plan
from .write_faults import lasting_fault

_KEYS = "Check 's3.access-key', 's3.secret-key' and 's3.session-token', or else the keys in the URI or the environment."


def check_table_stores(plan: Plan) -> None:
    """The plan must be anchored."""
    for table in [*plan.input_tables, *(output.table for output in plan.outputs if output.table)]:
        if is_s3(path := table.options.get("path", "")):
            _check(Folder.at(path), TableOptions(table).error("path", "", "").place, table.name)


def check_state_store(state: Folder | None) -> None:
    if state and is_s3(state.uri):
        _check(state, str(state), STATE_FOLDER)


@contextmanager
def explaining_store_faults(job: str) -> Iterator[None]:
    """For a fault that comes while a job starts or ends, when nothing would recover from it."""
    try:
        yield
    except OSError as fault:
        if not is_store_fault(fault):
            raise
        fix = "Nothing is lost: once the store answers, the same command goes on from the last snapshot."
        raise lasting_fault(fault, job) or JobError(job, f"the store has failed: {fault}", fix) from None


def _check(folder: Folder, place: Place | str | None, table: str) -> None:
    """Lists an empty folder. Unlike the answer about one key, that to a listing says why it is refused."""
    try:
        folder.filesystem.get_file_info(fs.FileSelector(f"{folder.path}/.probe"))
    except (FileNotFoundError, ValueError):  # a malformed URI is explained where it is opened
        return
    except OSError as error:
        store, code, said = endpoint_of(folder.uri), code_of(error), answer_in(error)
        if is_outage(error):
            fix = "Check 's3.endpoint', with its http:// or https://, and that the server runs."
            outage = UnreachableError(place, f"{store} does not answer: {said}.", fix)
            vars(outage)["table"] = table
            raise outage from None
        if code == "NO_SUCH_BUCKET":
            cause = f"{store} has no bucket {folder.path.partition('/')[0]}."
            raise UserError(place, cause, "Create it, or check its name and 's3.endpoint'.") from None
        if code in ("INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH") or "token" in said.lower():
            raise UserError(place, f"{store} refuses the keys: {said}.", _KEYS) from None
        if code != "ACCESS_DENIED":  # keys may be good for one object, and for no listing
            fix = "Check the path, 's3.endpoint' and 's3.region'."
            raise UserError(place, f"{store} refuses the request: {said}.", fix) from None

"""The jobs that this machine's head runs. A new build runs this as a program, before the old head is stopped."""

import json
import sys
from collections.abc import Callable

from ....connectors.base import Json
from ....connectors.storage.s3 import without_keys
from ....plan.core.errors import ShardjoinError, UserError
from ....plan.core.s3 import S3Settings
from ...monitor.job_record import JobRecord
from ...monitor.known_jobs import KnownJob, is_live, known_jobs, this_process
from ..standing import StartedNode, started_nodes


def supervised_jobs(
    nodes: list[StartedNode], on_fault: Callable[[str], None], s3: S3Settings
) -> list[tuple[KnownJob, Json]]:
    """The live jobs whose supervisors run on a head among these nodes."""
    pids = [process.pid for node in nodes if node.spec.is_head for process in node.processes()]
    processes = [this_process() | {"pid": pid} for pid in pids]
    known = known_jobs(on_fault, s3) if pids else []
    return [(job, view) for job, view in known if is_live(view) and view["process"] in processes]


def resumable_jobs() -> dict[str, str]:
    """Their names, by state folder. It fails if one could not go on with this build and environment."""
    jobs = {}
    for job, view in supervised_jobs(started_nodes(), lambda fault: None, S3Settings()):
        try:
            if (record := JobRecord.load(job.state)) is None:
                raise UserError(str(job.state), "its state folder holds no script.")
            record.plan()
        except ShardjoinError as error:
            place = f"{error.place}: " if error.place else ""
            cause = f"the job {view['name']} could not go on after a restart. {place}{error.cause}"
            wanted = f"Set {' and '.join(record.withheld)}" if record and record.withheld else "Set what it needs"
            fix = f"{wanted} under env. Or stop the job now, and submit it afterwards."
            raise UserError(None, cause, fix) from None
        jobs[without_keys(job.state.location)] = view["name"]
    return jobs


if __name__ == "__main__":
    try:
        print("\n" + json.dumps(resumable_jobs()))
    except ShardjoinError as error:
        sys.exit(str(error))

"""What a program's job leaves in its state folder, so that `shardjoin resume` can start it without the program."""

from collections.abc import Sequence
from dataclasses import replace

from shardjoin.cluster.monitor.job_record import JobRecord
from shardjoin.cluster.monitor.stored_plan import NotStorableError, StoredPlan
from shardjoin.plan.physical.outputs import Target
from shardjoin.plan.python.tracebacks import caller
from shardjoin.plan.stages.plan import Plan
from shardjoin.planner import Planner
from shardjoin.shipping import program_file, with_own_modules


def record_of(name: str, planner: Planner, targets: Sequence[Target], plan: Plan) -> JobRecord:
    """A script is preferred to a plan, since later releases can read it."""
    program = str(file.absolute()) if (file := program_file()) else "its Python code"
    script = planner.script_of(targets)
    record = JobRecord.of(name, str(planner.file or file or caller().file), script or "", planner.variables, plan)
    record = replace(record, program=program)
    if script:
        return record
    try:
        with with_own_modules():
            stored, withheld = StoredPlan.of(plan, planner.written, planner.variables, planner.calls_python)
    except NotStorableError as obstacle:
        return replace(record, obstacle=str(obstacle))
    return replace(record, stored_plan=stored, withheld=withheld)

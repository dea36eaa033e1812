"""Streaming interval joins and windowed CTR from Flink SQL, on Ray.

The command and every actor import this package, so a name's module is loaded only when the name is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardjoin.calls import BatchContext, PairContext, Row
    from shardjoin.cluster.protocol.status import Status
    from shardjoin.declarations import function
    from shardjoin.job import Job
    from shardjoin.pipeline import Pipeline, sql
    from shardjoin.plan.core.errors import JobError, ShardjoinError, UserError
    from shardjoin.plan.python.declaring import Function
    from shardjoin.streams import IntervalJoin, JoinedStreams, KeyedStream, ProcessedStream, Stream
    from shardjoin.submitting import SubmittedJob

    __version__: str

__all__ = [
    "BatchContext",
    "Function",
    "IntervalJoin",
    "Job",
    "JobError",
    "JoinedStreams",
    "KeyedStream",
    "PairContext",
    "Pipeline",
    "ProcessedStream",
    "Row",
    "ShardjoinError",
    "Status",
    "Stream",
    "SubmittedJob",
    "UserError",
    "function",
    "sql",
]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name in __all__:
            light = ("plan.core.errors", "cluster.protocol.status")
            for module in (*light, "calls", "declarations", "job", "streams", "pipeline"):
                if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                    return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__

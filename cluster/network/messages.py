"""What passes between the coordinator and a worker, beside calls and letters."""

from typing import Any, NamedTuple


class Answer(NamedTuple):
    """`call` counts the calls that the worker had been given before."""

    call: int
    value: Any


class Failed(NamedTuple):
    """The worker will answer no more. Its fault comes by way of whoever started its process."""


class Logged(NamedTuple):
    text: str


class Watch(NamedTuple):
    """Asks a router to say when it has input, if that is before its next call. It says so with the same message."""

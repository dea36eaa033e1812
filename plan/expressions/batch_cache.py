"""Lets the calls on one batch share what they make of a column, such as its parsed JSON."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import pyarrow as pa

_Made = TypeVar("_Made")
_cache: ContextVar[dict[Hashable, tuple[pa.Array, Any]] | None] = ContextVar("batch_cache", default=None)


@contextmanager
def batch_cache() -> Iterator[None]:
    """No column may change or be unmapped meanwhile."""
    if _cache.get() is not None:
        yield
        return
    token = _cache.set({})
    try:
        yield
    finally:
        _cache.reset(token)


def cached(make: Callable[[pa.Array], _Made], values: pa.Array) -> _Made:
    """A column is known by its place in memory, which it keeps while it is in the cache."""
    if (cache := _cache.get()) is None:
        return make(values)
    key = make, values.offset, len(values), *(buffer and buffer.address for buffer in values.buffers())
    if key not in cache:
        cache[key] = values, make(values)
    made: _Made = cache[key][1]
    return made

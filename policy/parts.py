"""Work in parts: a generator that yields between its parts, and returns the work's result.

A `yield` waits for nothing. It marks where a busy worker may turn to the same part of another call.
"""

from collections.abc import Generator
from typing import TypeVar, cast

T = TypeVar("T")

InParts = Generator[None, None, T]


def finish(work: InParts[T]) -> T:
    """Runs all the parts, one straight after the other."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return cast(T, end.value)

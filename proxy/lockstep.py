"""Runs the same work for several calls together: the first part of each, then the second.

The code that plans a call does not fit into a processor's nearest cache, but one part of it does,
so this is much quicker than one call after the other. The calls also stay together afterwards, and
share their trips to the store.
"""

import asyncio
from collections import deque
from time import monotonic
from typing import Any, TypeVar

from policy.parts import InParts

# No more than this many run together, so that the store can work on them while the next are run.
MOST_TOGETHER = 16
# Fewer wait for more to join them, but only while the event loop has other things to do.
LONGEST_WAIT_S = 0.003
# A turn of the event loop that is over this soon has had next to nothing to do.
_IDLE_TURN_S = 0.00005

T = TypeVar("T")

_Entry = tuple[InParts[Any], asyncio.Future[Any]]
_waiting: dict[asyncio.AbstractEventLoop, deque[_Entry]] = {}


def in_lockstep(work: InParts[T]) -> asyncio.Future[T]:
    """The futures end in the order in which they were asked for, however many parts each has."""
    loop = asyncio.get_running_loop()
    if loop not in _waiting:
        _waiting[loop] = deque()
        now_s = monotonic()
        loop.call_soon(_run_when_due, loop, now_s + LONGEST_WAIT_S, now_s)
    future = loop.create_future()
    _waiting[loop].append((work, future))
    return future


def _run_when_due(loop: asyncio.AbstractEventLoop, due_s: float, last_turn_s: float) -> None:
    waiting, now_s = _waiting[loop], monotonic()
    if len(waiting) >= MOST_TOGETHER or now_s >= due_s or now_s < last_turn_s + _IDLE_TURN_S:
        _run([waiting.popleft() for _ in range(min(len(waiting), MOST_TOGETHER))])
        due_s = now_s + LONGEST_WAIT_S
    if waiting:
        loop.call_soon(_run_when_due, loop, due_s, now_s)
    else:
        del _waiting[loop]


def _run(entries: list[_Entry]) -> None:
    futures = {work: future for work, future in entries if not future.cancelled()}
    results, errors, unfinished = {}, {}, list(futures)
    while unfinished:
        works, unfinished = unfinished, []
        for work in works:
            try:
                next(work)
                unfinished.append(work)
            except StopIteration as end:
                results[work] = end.value
            except Exception as error:
                errors[work] = error
    for work, future in futures.items():
        if work in errors:
            future.set_exception(errors.pop(work))
        else:
            future.set_result(results[work])

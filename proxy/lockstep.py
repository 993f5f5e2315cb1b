"""Runs the same work for several calls together: the first part of each, then the second.

The code that plans a call does not fit into a processor's nearest cache, but one part of it does,
so this is much quicker than one call after the other. The calls also stay together afterwards, and
share their trips to the store. Compiling the code with Cython or mypyc makes writes no faster.
"""

import asyncio
from collections import deque
from time import monotonic
from typing import Any, TypeVar

from msgspec import Struct

from policy.parts import InParts
from store.shared_runs import MAX_SHARES

# A full group fills one run of a script, so the store works on it while the next group is planned.
MOST_TOGETHER = MAX_SHARES
# Work waits for more to join it only while the event loop is busy, and at most this long.
LONGEST_WAIT_S = 0.005
# A turn of the event loop that is over this soon has had next to nothing to do.
_IDLE_TURN_S = 0.00005

T = TypeVar("T")


class _Entry(Struct):
    due_s: float
    work: InParts[Any]
    future: asyncio.Future[Any]


_waiting: dict[asyncio.AbstractEventLoop, deque[_Entry]] = {}


def in_lockstep(work: InParts[T], *, at_once: bool = False) -> asyncio.Future[T]:
    """The futures end in the order in which they were asked for, however many parts each has.

    With `at_once` the work runs now, unless other work is waiting.
    """
    loop, now_s = asyncio.get_running_loop(), monotonic()
    future = loop.create_future()
    entry = _Entry(now_s + LONGEST_WAIT_S, work, future)
    if loop in _waiting:
        _waiting[loop].append(entry)
    elif at_once:
        _run_oldest(deque([entry]))
    else:
        _waiting[loop] = deque([entry])
        loop.call_soon(_each_turn, loop, now_s)
    return future


def _each_turn(loop: asyncio.AbstractEventLoop, last_turn_s: float) -> None:
    waiting, now_s = _waiting[loop], monotonic()
    if len(waiting) >= MOST_TOGETHER or now_s < last_turn_s + _IDLE_TURN_S:
        _run_oldest(waiting)
    # All overdue work runs, because the store cannot order calls that it has not heard of.
    while waiting and waiting[0].due_s <= now_s:
        _run_oldest(waiting)
    if waiting:
        loop.call_soon(_each_turn, loop, now_s)
    else:
        del _waiting[loop]


def _run_oldest(waiting: deque[_Entry]) -> None:
    """Runs all the parts in one go, so that no reload can come between two of them."""
    oldest = [waiting.popleft() for _ in range(min(len(waiting), MOST_TOGETHER))]
    futures = {entry.work: entry.future for entry in oldest if not entry.future.cancelled()}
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

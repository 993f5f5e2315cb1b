"""Runs the same work for several calls together: the first part of each, then the second, and so on.

The code that plans a call does not fit into a processor's nearest cache, but one part of it does,
so this takes a third less time than one call after the other. The calls also stay together
afterwards, and share their trips to the store.
"""

import asyncio
from time import monotonic
from typing import Any, TypeVar

from policy.parts import InParts

# Work waits for more to join it only while the event loop has other things to do, and then only
# until there is enough, or it has waited this long.
ENOUGH = 16
LONGEST_WAIT_S = 0.003
# A turn of the event loop that is over this soon has had next to nothing to do.
_IDLE_TURN_S = 0.00005

T = TypeVar("T")

_Waiting = dict[InParts[Any], asyncio.Future[Any]]
_waiting: dict[asyncio.AbstractEventLoop, _Waiting] = {}


def in_lockstep(work: InParts[T]) -> asyncio.Future[T]:
    """The futures end in the order in which they were asked for, however many parts each has."""
    loop = asyncio.get_running_loop()
    if loop not in _waiting:
        _waiting[loop] = {}
        now_s = monotonic()
        loop.call_soon(_run_when_due, loop, now_s + LONGEST_WAIT_S, now_s)
    future = _waiting[loop][work] = loop.create_future()
    return future


def _run_when_due(loop: asyncio.AbstractEventLoop, due_s: float, last_turn_s: float) -> None:
    now_s = monotonic()
    if len(_waiting[loop]) < ENOUGH and last_turn_s + _IDLE_TURN_S < now_s < due_s:
        loop.call_soon(_run_when_due, loop, due_s, now_s)
        return
    futures = {work: future for work, future in _waiting.pop(loop).items() if not future.done()}
    results, errors = _run(list(futures))
    for work, future in futures.items():
        if work in errors:
            future.set_exception(errors.pop(work))
        else:
            future.set_result(results[work])


def _run(works: list[InParts[T]]) -> tuple[dict[InParts[T], T], dict[InParts[T], Exception]]:
    results, errors = {}, {}
    while works:
        unfinished = []
        for work in works:
            try:
                next(work)
                unfinished.append(work)
            except StopIteration as end:
                results[work] = end.value
            except Exception as error:
                errors[work] = error
        works = unfinished
    return results, errors

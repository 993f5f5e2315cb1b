"""Work that must outlive its caller, and that shutdown must wait for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from store.connection import StoreUnavailable
from store.steps import StepFailed

T = TypeVar("T")

FIRST_RETRY_S, LONGEST_RETRY_S = 0.05, 0.5
ERRORS_BEFORE_FALLBACK = 4
LONGEST_RETRY_AFTER_ERROR_S = 5.0

Step = Callable[[], Awaitable[object]]


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Future[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Counts as a running task for as long as the block lasts."""
        ended = asyncio.Event()
        self.spawn(ended.wait())
        try:
            yield
        finally:
            ended.set()

    def retry_until_done(self, step: Step, fallback: Step | None = None) -> None:
        """Runs a store step in the background, again and again until the store confirms it.

        If the step keeps raising errors, `fallback` frees what it holds up, and the tries go on.
        """
        begun = step()
        # `ensure_future` would also leave a future as it is, but takes long to recognise one.
        first_try = begun if isinstance(begun, asyncio.Future) else asyncio.ensure_future(begun)
        self._running.add(first_try)
        first_try.add_done_callback(partial(self._tried, step, fallback))

    async def try_now_or_later(
        self, step: Callable[[], Awaitable[T | None]], fallback: Step | None = None
    ) -> T | None:
        """Waits for the first try only, so that an outage never keeps an answer from a caller."""
        try:
            return await step()
        except StoreUnavailable:
            self.retry_until_done(step, fallback)
            return None
        except asyncio.CancelledError:
            self.retry_until_done(step, fallback)
            raise

    async def cancel(self, grace_s: float) -> None:
        """Cancels every task, and gives what they start in order to clean up `grace_s` to run."""
        for task in self._running:
            task.cancel()
        loop = asyncio.get_running_loop()
        give_up_s = loop.time() + grace_s
        while self._running and loop.time() < give_up_s:
            await asyncio.wait(self._running, timeout=give_up_s - loop.time())
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _tried(self, step: Step, fallback: Step | None, first_try: asyncio.Future[Any]) -> None:
        if first_try.cancelled() or not isinstance(first_try.exception(), StoreUnavailable):
            self._ended(first_try)
        else:
            self._running.discard(first_try)
            self.spawn(_until_confirmed(step, fallback))

    def _ended(self, task: asyncio.Future[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logging.getLogger(__name__).error("a task failed", exc_info=error)


async def _until_confirmed(step: Step, fallback: Step | None) -> None:
    pause_s, errors = FIRST_RETRY_S, 0
    while True:
        await asyncio.sleep(pause_s)
        try:
            await step()
            return
        except StepFailed:
            pause_s, errors = min(pause_s * 2, LONGEST_RETRY_AFTER_ERROR_S), errors + 1
            if fallback and errors >= ERRORS_BEFORE_FALLBACK:
                with suppress(StoreUnavailable):
                    await fallback()
                    fallback = None
        except StoreUnavailable:
            pause_s = min(pause_s * 2, LONGEST_RETRY_S)

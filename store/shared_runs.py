"""One run of a script for the calls that ask for its step in one turn of the event loop."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, Protocol, TypeVar

from hiredis import ReplyError

from store.connection import Script, StepError, StoreConnection
from store.shards import Shard

# A full run leaves at once, so that the store works on it while the worker prepares the next.
# With more shares, the worker is more often left waiting for the store; with fewer, less is shared.
# The number was tuned for 32 connections.
MAX_SHARES = 11

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Share(Protocol[T_co]):
    """One call's part in a run. It is packed when the run leaves, as many in a row are quicker."""

    def pack(self) -> tuple[bytes | str, ...]:
        """The step's arguments. Every share has the same number of them."""

    def unpack(self, result: Any) -> T_co: ...


_Shares = dict[asyncio.Future[Any], Share[Any]]


class SharedRuns:
    _loop: asyncio.AbstractEventLoop  # kept, because asking for it costs a system call

    def __init__(
        self,
        connection: StoreConnection,
        script: Script,
        on_step: Callable[[str, float], None],
        on_error: Callable[[StepError], Exception],
        *,
        replicated: bool = False,
    ) -> None:
        self._connection, self._script = connection, script
        self._on_step, self._on_error, self._replicated = on_step, on_error, replicated
        self._open: dict[Shard, _Shares] = {}

    def run(self, shard: Shard, share: Share[T]) -> asyncio.Future[T]:
        """`share` must not change until the future ends. A cancel does not stop the step."""
        if shard not in self._open:
            self._open[shard] = {}
            self._loop = asyncio.get_running_loop()
            self._loop.call_soon(self._send, shard)
        shares, future = self._open[shard], self._loop.create_future()
        shares[future] = share
        if len(shares) == MAX_SHARES:
            self._send(shard)
        return future

    def _send(self, shard: Shard) -> None:
        args: list[bytes | str] = []
        packed: _Shares = {}
        for future, share in self._open.pop(shard, {}).items():  # A full run has left already.
            try:
                args += share.pack()
                packed[future] = share
            except Exception as error:
                _fail(future, error)
        if packed:
            began = perf_counter()
            run = self._connection.run(
                self._script, shard.prefix, *args, replicated=self._replicated
            )
            run.add_done_callback(partial(self._share_out, packed, began))
            self._connection.flush()

    def _share_out(self, shares: _Shares, began: float, run: asyncio.Future[Any]) -> None:
        if failure := run.exception():
            if isinstance(failure, StepError):
                failure = self._on_error(failure)
            for future in shares:
                _fail(future, failure)
            return
        self._on_step(self._script.name, perf_counter() - began)
        # The reply to a lone share is not in a list: see lua/shared_run.lua.
        replies = run.result() if len(shares) > 1 else [run.result()]
        for (future, share), reply in zip(shares.items(), replies, strict=True):
            if type(reply) is ReplyError:
                _fail(future, self._on_error(StepError(self._script.name, str(reply))))
            elif not future.done():
                try:
                    future.set_result(share.unpack(reply))
                except Exception as error:
                    future.set_exception(error)


def _fail(future: asyncio.Future[Any], error: BaseException) -> None:
    if not future.done():
        future.set_exception(error)

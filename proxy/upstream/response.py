"""A tool's reply as it arrives."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Protocol

from policy.messages import Headers
from proxy.upstream.failures import NoAnswer

BUFFER_BYTES = 512 * 1024


class BodySource(Protocol):
    """What a response needs of the connection on which its body arrives."""

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def abandon(self) -> None:
        """Gives up on the rest of the body."""

    def pipe_from(self, source: asyncio.Transport) -> Callable[[bytes], None]:
        """After a 101: a writer to the tool, which pauses `source` while the tool lags."""


class Response:
    """The head of a reply, and its body piece by piece, for one reader at a time.

    The connection fills it through `feed` and `end`, and leaves once the body has arrived.
    """

    __slots__ = (
        "_buffered_bytes",
        "_failure",
        "_pieces",
        "_waiter",
        "connection",
        "headers",
        "reason",
        "status",
    )

    def __init__(
        self, connection: BodySource | None, status: int, reason: str, headers: Headers
    ) -> None:
        self.status = status
        self.reason = reason
        self.headers = headers
        self.connection = connection
        self._pieces: list[bytes] = []
        self._buffered_bytes = 0
        self._failure: NoAnswer | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def complete(self) -> bool:
        """The whole body has arrived and has been handed out."""
        return self.connection is None and self._failure is None and not self._pieces

    @property
    def ends_at_close(self) -> bool:
        codings = ",".join(self.headers.getall("Transfer-Encoding", ()))
        return "Content-Length" not in self.headers and "chunked" not in codings.lower()

    def take(self) -> bytes:
        """What has arrived since the last call, without waiting."""
        data = b"".join(self._pieces)
        self._pieces.clear()
        if self._buffered_bytes >= BUFFER_BYTES and self.connection:
            self.connection.resume_reading()
        self._buffered_bytes = 0
        return data

    async def read(self) -> bytes:
        """The next piece, or b"" at the end. Cancelling it loses nothing.

        A reply that was cut gives all that did arrive, and then raises NoAnswer.
        """
        while not self._pieces:
            if self._failure:
                raise self._failure
            if self.connection is None:
                return b""
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return self.take()

    async def rest(self) -> AsyncIterator[bytes]:
        """For a reply that is being relayed, where a cut can only be passed on as one."""
        try:
            while piece := await self.read():
                yield piece
        except NoAnswer as cut:
            raise ConnectionAbortedError(str(cut)) from None

    def close(self) -> None:
        """Gives up on whatever has not arrived yet. Safe to call at any time, and twice."""
        if self.connection:
            self.connection.abandon()

    def feed(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._buffered_bytes += len(piece)
        if self._buffered_bytes >= BUFFER_BYTES and self.connection:
            self.connection.pause_reading()
        self._wake()

    def end(self, failure: NoAnswer | None = None) -> None:
        self.connection = None
        self._failure = failure
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

"""The `Transport` to a stdio server. The sidecar's own requests share the client's session."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from policy.bodies import jsontext
from policy.mcp.messages import ErrorCode, Message, RequestId
from policy.mcp.results import error_response
from policy.messages import Headers, Request
from proxy.protocols.stdio.lines import Lines
from proxy.upstream import NoAnswer, NotSent, Response

CALL_HEADER = "Effect-Ticket"  # It names a `ClientCall`, and never leaves the sidecar.
SAME_ID = "an unanswered call has the same id"

_EXITED = "its server has exited"


def own_id() -> str:
    """For a request of the sidecar's own, which must not be taken for one of either side's."""
    return f"effectgate-{os.urandom(8).hex()}"


@dataclass(slots=True)
class ClientCall:
    """How one of the client's own calls is to be sent, and whether it has been."""

    id: RequestId
    turn_s: float | None = None  # it takes the turn, and keeps it for at most so long
    after_waiting: Callable[[], Awaitable[None]] | None = None  # for the turn; may raise NotSent
    is_withdrawn: bool = False
    is_sent: bool = False
    sent_or_ended: asyncio.Event = field(default_factory=asyncio.Event)


class StdioTransport:
    def __init__(self, server: Lines, credential: str, turn: asyncio.Lock) -> None:
        """`turn` is shared by all the servers of one name."""
        self._server, self._credential, self._turn = server, credential, turn
        self._replies: dict[RequestId, asyncio.Future[bytes]] = {}
        self._has_exited = False
        self.client_calls: dict[str, ClientCall] = {}
        self.initialized: Message | None = None  # the server's result for a legacy client

    async def send(
        self,
        request: Request,
        *,
        repeatable: bool,
        before_send: Callable[[], None] | None = None,
        connect_timeout_s: float = 10,
    ) -> Response:
        line = b"".join(request.body.chunks())
        if request.headers.get("Authorization", self._credential) != self._credential:
            raise NotSent("destination_unavailable", "it is for another server of this name")
        if CALL_HEADER not in request.headers:
            line = await self._send_own(jsontext.loads(line), before_send)
        elif client_call := self.client_calls.get(request.headers[CALL_HEADER]):
            line = await self._send_in_turn(client_call, line, before_send)
        else:
            raise _withdrawn()
        response = Response(None, 200, "OK", Headers({"Content-Type": "application/json"}))
        response.feed(line)
        return response

    def close(self) -> None:
        """The server belongs to the client, and outlives the sidecar."""

    def awaits(self, request_id: RequestId | None) -> bool:
        reply = None if request_id is None else self._replies.get(request_id)
        return not (reply is None or reply.done())

    def has_taken(self, request_id: RequestId) -> bool:
        """Whether a reply with this id would be taken here, even if nobody waits for it."""
        return request_id in self._replies

    def take_reply(self, request_id: RequestId, line: bytes) -> bool:
        """False if the reply is to a request that did not come through here."""
        reply = self._replies.pop(request_id, None)
        if reply and not reply.done():
            reply.set_result(line)
        return reply is not None

    def give_up(self, request_id: RequestId, cause: str) -> bool:
        """Ends the wait for a reply that will not come. False if there is no such wait."""
        reply = self._replies.pop(request_id, None)
        if reply and not reply.done():
            reply.set_exception(NoAnswer("connection_terminated", cause))
        return reply is not None

    def note_exit(self) -> None:
        self._has_exited = True
        for request_id in list(self._replies):
            self.give_up(request_id, _EXITED)

    async def _send_in_turn(
        self, client_call: ClientCall, line: bytes, before_send: Callable[[], None] | None
    ) -> bytes:
        if client_call.turn_s is None:
            return await self._exchange(client_call, line, before_send)
        must_wait = self._turn.locked()
        await self._turn.acquire()
        has_turn = True

        def pass_turn() -> None:
            nonlocal has_turn
            if has_turn:
                has_turn = False
                self._turn.release()

        timer = asyncio.get_running_loop().call_later(client_call.turn_s, pass_turn)
        try:
            if must_wait and client_call.after_waiting:
                await client_call.after_waiting()
            return await self._exchange(client_call, line, before_send)
        finally:
            timer.cancel()
            pass_turn()

    async def _send_own(self, message: Message, before_send: Callable[[], None] | None) -> bytes:
        """A stdio server has one session, so the sidecar's handshake is answered from the first."""
        method, asked_id = message["method"], message.get("id")
        if asked_id is None:
            return b""
        if method == "initialize" and self.initialized is not None:
            return jsontext.dumps({"jsonrpc": "2.0", "id": asked_id, "result": self.initialized})
        if method == "initialize" or (method == "server/discover" and self.initialized is not None):
            cause = "The client has chosen the other era."
            return jsontext.dumps(error_response(ErrorCode.METHOD_NOT_FOUND, cause, asked_id))
        client_call = ClientCall(own_id())
        line = jsontext.dumps(message | {"id": client_call.id})
        reply = await self._exchange(client_call, line, before_send)
        # The id is random, so nothing else in the reply can look like it.
        return reply.replace(jsontext.dumps(client_call.id), jsontext.dumps(asked_id))

    async def _exchange(
        self, client_call: ClientCall, line: bytes, before_send: Callable[[], None] | None
    ) -> bytes:
        if client_call.is_withdrawn:
            raise _withdrawn()
        if self._has_exited or self._server.is_closed:
            raise NotSent("destination_unavailable", _EXITED)
        if self.has_taken(client_call.id):
            raise NotSent("http_request_error", SAME_ID)
        if before_send:
            before_send()
        client_call.is_sent = True
        client_call.sent_or_ended.set()
        reply = self._replies[client_call.id] = asyncio.Future[bytes]()
        self._server.write(line)
        # If this wait is cancelled, the entry stays, so that the late reply is dropped.
        return await reply


def _withdrawn() -> NotSent:
    return NotSent("http_request_denied", "its client had withdrawn it")

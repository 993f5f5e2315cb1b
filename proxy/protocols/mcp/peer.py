"""Talks to a server in one client's name: with its headers, in its session and its era."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec import Struct

from policy.bodies import encodings, jsontext
from policy.language.scope import header_field
from policy.mcp.events import Splitter
from policy.mcp.messages import RESERVED_META, Message, RequestId, ToolCall, to_header
from policy.mcp.results import may_answer_call, read_response
from policy.messages import Body, Headers, Request
from policy.problems import Problem
from policy.signatures import DEDUPLICATION_HEADER
from proxy.calls.call import Call
from proxy.offload import offload
from proxy.protocols.mcp.old_transport import OldTransport, is_stream
from proxy.upstream import NoAnswer, NotSent, Response, Transport
from proxy.upstream.retry_after import raise_if_asked_to_wait

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_FAILED_RESUMES = 3
RESUME_PAUSE_S, SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 0.05, 30.0
# A stream ends right after its final event. Waiting for that keeps its connection for reuse.
END_OF_STREAM_S = 0.02

_OF_ONE_CALL = ("content-", "effect-", "mcp-method", "mcp-name", "mcp-param-")

OnEvents = Callable[[bytes], Awaitable[None]]


class Final(Struct):
    """The end of an exchange."""

    response: Message | None  # None if the server gave none, as with most HTTP errors
    unsent: bytes  # the bytes that were not passed to `on_events`


def _is_of_one_call(header: str) -> bool:
    """Under a call's deduplication key, a server would take the call and a greeting for one."""
    name = header.lower()
    is_key = "idempotency" in name or DEDUPLICATION_HEADER.fullmatch(name)
    return bool(is_key) or name.startswith(_OF_ONE_CALL)


def without_keys(headers: Headers, keys: frozenset[str]) -> Headers:
    """The headers, less those in `keys`, which are a tool's `key_headers`."""
    return Headers(f for f in headers.items() if header_field(f[0]) not in keys)


def pause_s(wanted_ms: object, default_s: float) -> float:
    """How long to stay away from a server that may have said how long."""
    if not isinstance(wanted_ms, int):
        return default_s
    return max(min(wanted_ms, LONGEST_PAUSE_S * 1000) / 1000, SHORTEST_PAUSE_S)


class Peer(Struct):
    transport: Transport
    target: str
    headers: Headers
    envelope: Message  # what each modern request has in its `_meta`; empty in the legacy era
    keys: frozenset[str] = frozenset()  # its tool's `key_headers`

    @staticmethod
    def of_call(
        transport: Transport, request: Request, call: ToolCall, keys: frozenset[str] = frozenset()
    ) -> "Peer":
        meta = call.meta.items() if call.is_modern else ()
        envelope = {name: value for name, value in meta if name.startswith(RESERVED_META)}
        return Peer(transport, request.target, request.headers, envelope, keys)

    def request(self, method: str, message: Message | None = None) -> Request:
        fields = without_keys(self.headers, self.keys).items()
        headers = Headers(field for field in fields if not _is_of_one_call(field[0]))
        headers["Accept"] = "application/json, text/event-stream"
        headers["Accept-Encoding"] = "identity"
        if message is None:
            return Request(method, self.target, headers)
        headers["Content-Type"] = "application/json"
        message = {"jsonrpc": "2.0", **message}
        if self.envelope:
            params = message.get("params", {})
            message["params"] = params | {"_meta": params.get("_meta", {}) | self.envelope}
            headers["Mcp-Method"] = message["method"]
            if name := params.get("name", params.get("taskId")):
                headers["Mcp-Name"] = to_header(name)
        return Request(method, self.target, headers, Body(jsontext.dumps(message)))

    async def ask(self, method: str, params: Message) -> tuple[Response, Message | None]:
        """One request that changes nothing. Raises NotSent or NoAnswer."""
        own_id = f"effectgate-ask-{os.urandom(8).hex()}"  # the session's own client has ids too
        request = self.request("POST", {"id": own_id, "method": method, "params": params})
        response = await self.transport.send(request, repeatable=False)
        try:
            raise_if_asked_to_wait(response)
            resumer = None if self.envelope else self
            message = (await read_final(response, own_id, resumer)).response
            if message and response.status < 300 and message.get("id") not in (own_id, None):
                message = None  # The server has replayed its reply to another request.
            return response, message
        finally:
            response.close()

    async def tell(self, method: str, message: Message | None = None) -> None:
        await send_unheeded(self.transport, self.request(method, message))


def peer_of(call: Call, tool_call: ToolCall) -> Peer:
    return Peer.of_call(call.tool.transport, call.request, tool_call, call.tool.key_headers)


async def send_unheeded(transport: Transport, request: Request) -> None:
    """For a request whose reply says nothing. Raises NotSent or NoAnswer."""
    response = await transport.send(request, repeatable=False)
    try:
        await _read_whole(response)
    finally:
        response.close()


async def read_final(
    response: Response,
    call_id: RequestId,
    resumer: Peer | None = None,
    on_events: OnEvents | None = None,
    is_resend: bool = False,
) -> Final:
    """Reads to the response to `call_id`. The events before it go to `on_events` at once."""
    if not is_stream(response):
        final = await _read_whole(response)
        message = final.response
        if message and message.get("id") != call_id and not may_answer_call(message):
            final.response = None  # The replay of a greeting's reply says nothing of a call.
        return final
    return await _Stream(call_id, on_events).follow(response, resumer, is_resend)


class _TooLarge(NoAnswer):
    def __init__(self) -> None:
        cause = f"a message in its reply is over {MAX_MESSAGE_BYTES >> 20} MiB"
        super().__init__("http_response_body_size", cause)


async def _read_whole(response: Response) -> Final:
    body = response.take()
    if not response.complete:
        held = bytearray(body)
        while not response.complete:
            held += await response.read()
            if len(held) > MAX_MESSAGE_BYTES:
                raise _TooLarge
        body = bytes(held)
    data = body
    if encoding := ",".join(response.headers.getall("content-encoding", ())):
        with suppress(Problem):
            data = encodings.decode(body, encoding, MAX_MESSAGE_BYTES)
    return Final(await offload(len(data), read_response, data), body)


class _Stream:
    """One call's events, over as many connections as a legacy server spreads them."""

    def __init__(self, call_id: RequestId, on_events: OnEvents | None) -> None:
        self._call_id, self._on_events = call_id, on_events
        self._last_event_id = ""
        self._retry_ms: int | None = None
        self._messages_seen = 0

    async def follow(self, response: Response, resumer: Peer | None, is_resend: bool) -> Final:
        while True:
            try:
                return await self._read(response, may_be_replay=is_resend)
            except NoAnswer as lost:
                if isinstance(lost, _TooLarge) or resumer is None or not self._last_event_id:
                    raise
            finally:
                response.close()
            response, is_resend = await self._resume(resumer), False

    async def _read(self, response: Response, *, may_be_replay: bool) -> Final:
        splitter = Splitter()
        held: Final | None = None
        while piece := await response.read():
            events = splitter.feed(piece)
            if len(splitter.unfinished) > MAX_MESSAGE_BYTES:
                raise _TooLarge
            for index, event in enumerate(events):
                if event.names_endpoint:
                    raise OldTransport
                data = event.data
                message = await offload(len(data), read_response, data) if data else None
                if held and (data or event.id):
                    if self._on_events:
                        await self._on_events(held.unsent)
                    held = None
                self._messages_seen += bool(data)
                if message and self._is_own(message):
                    unsent = b"".join([event.raw for event in events[index:]])
                    return Final(message, unsent + splitter.unfinished + await _end_of(response))
                if event.id is not None:
                    self._last_event_id = event.id
                if event.retry_ms is not None:
                    self._retry_ms = event.retry_ms
                if message and self._counts_if_last(message, may_be_replay=may_be_replay):
                    held = Final(message, event.raw)
                elif self._on_events:
                    await self._on_events(event.raw)
        if held:
            return held
        raise NoAnswer("http_response_incomplete", "its stream ended with no result")

    def _is_own(self, response: Message) -> bool:
        if response.get("id") is None:
            return "error" not in response and may_answer_call(response)
        return bool(response["id"] == self._call_id)

    def _counts_if_last(self, response: Message, *, may_be_replay: bool) -> bool:
        """Old servers share a stream between requests, so this response may be another's.

        A replay ends with the response to an earlier attempt, which had another id. An error with
        no id can be a refusal only if the server has shown no sign of work.
        """
        if response.get("id") is None:
            return "error" in response and self._messages_seen == 1 and not self._last_event_id
        return may_be_replay and may_answer_call(response)

    async def _resume(self, peer: Peer) -> Response:
        request = peer.request("GET")
        request.headers["Last-Event-ID"] = self._last_event_id
        for _ in range(MAX_FAILED_RESUMES):
            await asyncio.sleep(pause_s(self._retry_ms, RESUME_PAUSE_S))
            with suppress(NotSent, NoAnswer):
                response = await peer.transport.send(request, repeatable=True)
                if is_stream(response):
                    return response
                response.close()
        raise NoAnswer("http_response_incomplete", "its stream broke and could not be resumed")


async def _end_of(response: Response) -> bytes:
    if not response.complete:
        with suppress(TimeoutError, NoAnswer):
            async with asyncio.timeout(END_OF_STREAM_S):
                return await response.read()
    return b""

"""Recognises a server of the HTTP+SSE transport, whose clients would wait for ever.

Such a server begins a stream with an `endpoint` event, and sends the results of all calls on that
stream, where the sidecar cannot tie them to their effects.
"""

import asyncio
from contextlib import suppress

from policy.mcp.events import Splitter, StreamEvent
from policy.mcp.messages import SESSION_HEADER, VERSION_HEADER
from policy.messages import Request
from proxy.upstream import NoAnswer, NotSent, Response, Transport

SUMMARY = "The HTTP+SSE transport is not supported"
CAUSE = (
    "the server uses the HTTP+SSE transport of 2024-11-05, which is not supported: "
    "give the URL of its Streamable HTTP endpoint, such as http://host/mcp"
)
FIRST_EVENT_S = 2.0
MAX_START_BYTES = 64 * 1024


class OldTransport(NoAnswer):
    def __init__(self) -> None:
        super().__init__("http_protocol_error", CAUSE)


def is_stream(response: Response) -> bool:
    media_type = response.headers.get("content-type", "").lower()
    return response.status == 200 and media_type.startswith("text/event-stream")


def may_open_stream(request: Request) -> bool:
    """A client that already has a session or a protocol version is past its handshake."""
    is_under_way = SESSION_HEADER in request.headers or VERSION_HEADER in request.headers
    return request.method == "GET" and not is_under_way


async def check_opening(transport: Transport, request: Request, response: Response) -> bytes:
    """For the reply to a client's first request. Returns what it has read, or raises OldTransport.

    The old transport takes no POST at the URL of its stream, so a GET shows what is there.
    """
    if request.method == "POST" and response.status in (404, 405):
        await check_url(transport, request)
    return await _read_start(response)


async def check_url(transport: Transport, request: Request) -> None:
    """Raises OldTransport if a GET in place of this request opens a stream of that transport."""
    headers = request.headers.copy()
    for name in ("Content-Length", "Content-Type", "Content-Encoding"):
        headers.popall(name, None)
    headers["Accept"], headers["Accept-Encoding"] = "text/event-stream", "identity"
    try:
        async with asyncio.timeout(FIRST_EVENT_S):
            response = await transport.send(
                Request("GET", request.target, headers), repeatable=True
            )
    except (NotSent, NoAnswer, TimeoutError):
        return
    try:
        await _read_start(response)
    finally:
        response.close()


async def _read_start(response: Response) -> bytes:
    """Reads a stream up to its first message, unless it stays silent or breaks."""
    if not is_stream(response):
        return b""
    start, splitter = b"", Splitter()
    events: list[StreamEvent] = []
    with suppress(TimeoutError, NoAnswer):
        async with asyncio.timeout(FIRST_EVENT_S):
            while not events and len(start) < MAX_START_BYTES and (piece := await response.read()):
                start += piece
                events = [e for e in splitter.feed(piece) if e.data or e.id or e.names_endpoint]
    if any(event.names_endpoint for event in events):
        raise OldTransport
    return start

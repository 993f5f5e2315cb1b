"""The sidecar as a client in its own right, of a server of either era."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from policy.mcp.messages import (
    LEGACY,
    MODERN,
    RESERVED_META,
    SESSION_HEADER,
    VERSION_HEADER,
    VERSION_META,
    ErrorCode,
    Message,
)
from policy.mcp.results import error_code
from policy.messages import Headers
from proxy import __version__
from proxy.protocols.mcp import old_transport
from proxy.protocols.mcp.peer import Peer
from proxy.upstream import NoAnswer, NotSent, Pool, Response, Transport

PATIENCE_S = 10.0
LOOKUP_S = 5.0
GOODBYE_S = 2.0
MAX_PAGES = 100

_CLIENT = {"name": "effectgate", "version": __version__}
_ENVELOPE = {
    VERSION_META: MODERN,
    f"{RESERVED_META}clientInfo": _CLIENT,
    f"{RESERVED_META}clientCapabilities": {},
}


class NotOffered(NoAnswer):
    """The server says that it has no `tools/list`."""


def endpoint_target(url: str) -> str:
    """The target that reaches `url` itself through a transport, which drops a last slash."""
    path = urlsplit(url).path
    return "/" if path.endswith("/") and path != "/" else ""


async def connect(transport: Transport, target: str, headers: Headers) -> Peer:
    """A modern peer if the server is one, else a new session. Raises NotSent or NoAnswer."""
    headers = headers.copy()
    headers.popall(SESSION_HEADER, None)
    headers[VERSION_HEADER] = MODERN
    peer = Peer(transport, target, headers, _ENVELOPE)
    head, response = await _greet(peer, "server/discover", {})
    versions = ((response or {}).get("result") or {}).get("supportedVersions")
    if isinstance(versions, list) and MODERN in versions:
        return peer

    del headers[VERSION_HEADER]
    peer.envelope = {}
    params = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": _CLIENT}
    head, response = await _greet(peer, "initialize", params)
    if head.status in (404, 405):
        await old_transport.check_url(transport, peer.request("GET"))
    version = _result("initialize", head, response).get("protocolVersion")
    headers[VERSION_HEADER] = version if isinstance(version, str) else LEGACY
    if SESSION_HEADER in head.headers:
        headers[SESSION_HEADER] = head.headers[SESSION_HEADER]
    await peer.tell("POST", {"method": "notifications/initialized"})
    return peer


async def _greet(peer: Peer, method: str, params: Message) -> tuple[Response, Message | None]:
    """A redirect is taken to be about the last slash, so credentials never follow one elsewhere."""
    head, response = await peer.ask(method, params)
    path, mark, query = peer.target.partition("?")
    if head.status not in (307, 308) or path not in ("", "/"):
        return head, response
    peer.target = ("" if path else "/") + mark + query
    return await peer.ask(method, params)


async def disconnect(peer: Peer) -> None:
    if SESSION_HEADER in peer.headers:
        with suppress(NotSent, NoAnswer, TimeoutError):
            async with asyncio.timeout(GOODBYE_S):
                await peer.tell("DELETE")


def _result(method: str, head: Response, response: Message | None) -> Message:
    if response and isinstance(result := response.get("result"), dict):
        return result
    cause = f"the server gave no result for {method} (HTTP {head.status})"
    if head.status in (404, 405):
        cause += ": the URL must be its MCP endpoint, such as http://host/mcp"
    if method == "tools/list" and error_code(response or {}) == ErrorCode.METHOD_NOT_FOUND:
        raise NotOffered("http_protocol_error", cause)
    raise NoAnswer("http_protocol_error", cause)


async def tools_of(peer: Peer) -> list[Message]:
    """Only a missing or null cursor ends the list, so an empty one is followed too.

    Some servers do mean the end by it. They then refuse that cursor, or start again from the top.
    """
    tools: dict[str, Message] = {}
    params: Message = {}
    for _ in range(MAX_PAGES):
        head, response = await peer.ask("tools/list", params)
        may_be_past_end = params.get("cursor") == ""
        if may_be_past_end and response and "result" not in response:
            break
        page = _result("tools/list", head, response)
        if "tools" not in page and not may_be_past_end:
            raise NoAnswer("http_protocol_error", "its result for tools/list has no `tools`")
        named = _by_name(page.get("tools"))
        if may_be_past_end and named and named.keys() <= tools.keys():
            break
        tools |= named
        cursor = page.get("nextCursor")
        if cursor is None or (may_be_past_end and cursor == "" and not named):
            break
        params = {"cursor": cursor}
    else:
        raise NoAnswer("http_protocol_error", f"the server's tools fill over {MAX_PAGES} pages")
    return list(tools.values())


def _by_name(listed: object) -> dict[str, Message]:
    tools = listed if isinstance(listed, list) else []
    return {t["name"]: t for t in tools if isinstance(t, dict) and isinstance(t.get("name"), str)}


async def tools_by_name(peer: Peer) -> dict[str, Message] | None:
    """None if the server does not list them all soon, or lists none at all."""
    try:
        async with asyncio.timeout(LOOKUP_S):
            return _by_name(await tools_of(peer)) or None
    except (NotSent, NoAnswer, TimeoutError):
        return None


async def list_tools(url: str, headers: Mapping[str, str] | None = None) -> list[Message]:
    """Every tool of the server at `url`, as `tools/list` describes it.

    Raises NotSent or NoAnswer, whose text says what went wrong.
    """
    transport = Pool(url)
    query = urlsplit(url).query
    target = endpoint_target(url) + (f"?{query}" if query else "")
    try:
        return await list_tools_at(transport, target, Headers(headers or {}))
    finally:
        transport.close()


async def list_tools_at(transport: Transport, target: str, headers: Headers) -> list[Message]:
    try:
        async with asyncio.timeout(PATIENCE_S):
            peer = await connect(transport, target, headers)
            try:
                return await tools_of(peer)
            finally:
                await disconnect(peer)
    except TimeoutError:
        cause = f"the server did not list its tools in {PATIENCE_S:g} s"
        raise NoAnswer("http_response_timeout", cause) from None

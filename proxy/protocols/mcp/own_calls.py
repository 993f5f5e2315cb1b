"""Tool calls that the sidecar makes itself: probes, follow-up calls and the members of a batch.

Each starts as a bare `tools/call`. On a legacy server it gets a session of its own, because its
caller's may be long gone, and a session that is kept may expire unseen.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from policy.bodies import jsontext
from policy.mcp.messages import Message, is_modern, read_tool_call
from policy.mcp.parameters import mirrored
from policy.messages import Headers, Reply, Request
from policy.problems import Code, Problem
from proxy.calls.call import Call, Reading
from proxy.calls.relay import Relay
from proxy.protocols.mcp import client
from proxy.protocols.mcp.peer import Peer, read_final, without_keys
from proxy.protocols.mcp.reader import is_resend, judged_with_list, plain_reply
from proxy.tasks import Tasks
from proxy.tools import Tool
from proxy.upstream import NoAnswer, NotSent, Response
from proxy.wire.headers import for_caller

_goodbyes = Tasks()  # so that no outcome waits for its session to be closed


@asynccontextmanager
async def prepare(
    tool: Tool, request: Request, effect_id: str | None = None
) -> AsyncIterator[Request]:
    """Raises a Problem if the server will not talk, in which case no tool has run."""
    params = _message(request)["params"]
    # A server may route its replies by id alone, and may compare the bodies under one key.
    call_id = f"effectgate-{effect_id or os.urandom(8).hex()}"
    try:
        async with asyncio.timeout(client.PATIENCE_S):
            target = request.target or client.endpoint_target(tool.upstream.url)
            headers = without_keys(request.headers, tool.key_headers)
            peer = await client.connect(tool.transport, target, headers)
            prepared = await _in_era_of(peer, call_id, params)
    except (NotSent, NoAnswer, TimeoutError) as failure:
        cause = f"No call reached the tool: {str(failure) or 'its server did not answer in time'}."
        code = failure.code if isinstance(failure, NotSent) else Code.UPSTREAM_UNREACHABLE
        raise Problem(code, cause) from failure
    prepared.headers.update(
        field for field in request.headers.items() if field[0] not in prepared.headers
    )
    try:
        yield prepared
    finally:
        _goodbyes.spawn(client.disconnect(peer))


async def _in_era_of(peer: Peer, call_id: str, params: Message) -> Request:
    request = peer.request("POST", {"id": call_id, "method": "tools/call", "params": params})
    for listed in await client.tools_of(peer) if peer.envelope else ():
        if listed["name"] == params["name"]:
            request.headers.update(mirrored(listed.get("inputSchema"), params.get("arguments")))
    return request


async def read_reply(call: Call, response: Response, relay: Relay) -> Reading:
    request = call.request
    peer = Peer(call.tool.transport, request.target, request.headers, {}, call.tool.key_headers)
    resumer = None if is_modern(request.headers) else peer
    tool_call = read_tool_call(_message(request), Headers())
    final = await read_final(response, tool_call.id, resumer, is_resend=is_resend(call))
    return await judged_with_list(call, tool_call, final, _head(response))


async def read_probe(request: Request, response: Response) -> Reply | None:
    """Only a result counts. A 404 is about the endpoint or the session, not about the effect."""
    reply = plain_reply(await read_final(response, _message(request)["id"]), _head(response))
    return reply if reply.status == 200 else None


def _head(response: Response) -> Reply:
    return Reply(response.status, for_caller(response.headers), b"", response.reason)


def _message(request: Request) -> Any:
    return jsontext.loads(b"".join(request.body.chunks()))

"""How the sidecar speaks to a tool when it has no caller to speak for it.

Plain HTTP is the base, and a protocol overrides what it does differently.
"""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from policy.messages import Reply, Request
from proxy.calls.call import Call, Reading
from proxy.calls.relay import Relay
from proxy.protocols.http_reader import MAX_JUDGED_BYTES, read_http_reply
from proxy.protocols.mcp import own_calls
from proxy.protocols.replies import json_reply
from proxy.tools import Tool
from proxy.upstream import Response


class Dialect:
    def prepare(
        self, tool: Tool, request: Request, effect_id: str | None = None
    ) -> AbstractAsyncContextManager[Request]:
        """The request as the tool takes it, good until the block ends. May raise a Problem."""
        return nullcontext(request)

    async def read_reply(self, call: Call, response: Response, relay: Relay) -> Reading:
        """The Reader of a delivery."""
        return await read_http_reply(call, response, relay)

    async def read_probe(self, request: Request, response: Response) -> Reply | None:
        """A probe's whole reply as predicates are to see it, or None if they are not to."""
        body = bytearray(response.take())
        while not response.complete and len(body) <= MAX_JUDGED_BYTES:
            body += await response.read()
        return Reply(response.status, response.headers, bytes(body)) if response.complete else None

    def reply_with(self, body: Any) -> Reply:
        """What to store, so that a repeat gets this JSON value as a success."""
        return json_reply(body)


class _Mcp(Dialect):
    prepare = staticmethod(own_calls.prepare)
    read_reply = staticmethod(own_calls.read_reply)
    read_probe = staticmethod(own_calls.read_probe)


_DIALECTS = {"http": Dialect(), "mcp": _Mcp()}


def dialect_of(tool: Tool) -> Dialect:
    return _DIALECTS[tool.upstream.protocol]

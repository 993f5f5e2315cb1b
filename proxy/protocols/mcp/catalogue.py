"""What a server says of its tools, remembered for a while and apart for each credential."""

import asyncio
from time import monotonic

from policy.messages import Headers
from policy.resend.conversations import Listing
from proxy.protocols.mcp.client import NotOffered, list_tools_at
from proxy.protocols.mcp.peer import without_keys
from proxy.telemetry.log import log_soon, now
from proxy.tools import Tool
from proxy.upstream import NoAnswer, NotSent

FRESH_S = 60.0
FAILED_S = 5.0
MAX_LISTINGS = 256

_Key = tuple[str, str]


class Catalogue:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._listings: dict[_Key, asyncio.Task[Listing]] = {}
        self._stale_at_s: dict[_Key, float] = {}

    async def tools(self, target: str, headers: Headers, credential: str) -> Listing:
        key = target, credential
        if key not in self._listings or self._stale_at_s.get(key, float("inf")) <= monotonic():
            earlier = self._listings.get(key)
            self._forget(key)
            if len(self._listings) >= MAX_LISTINGS:
                self._forget(next(iter(self._listings)))
            self._listings[key] = asyncio.create_task(self._list(key, headers, earlier))
        return await asyncio.shield(self._listings[key])

    def _forget(self, key: _Key) -> None:
        self._listings.pop(key, None)
        self._stale_at_s.pop(key, None)

    async def _list(
        self, key: _Key, headers: Headers, earlier: asyncio.Task[Listing] | None
    ) -> Listing:
        headers = without_keys(headers, self._tool.key_headers)
        try:
            tools = await list_tools_at(self._tool.transport, key[0], headers)
            listing, keep_s = Listing({tool["name"]: tool for tool in tools}), FRESH_S
        except (NotSent, NoAnswer) as failure:
            last_good = (await earlier).tools if earlier else {}
            listing = Listing(last_good, has_failed=not isinstance(failure, NotOffered))
            keep_s = FAILED_S
            line = {"event": "tools_not_listed", "upstream": self._tool.name, "cause": str(failure)}
            log_soon({"time": now(), **line})
        if key in self._listings:
            self._stale_at_s[key] = monotonic() + keep_s
        return listing

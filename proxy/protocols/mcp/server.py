"""What the sidecar knows of one MCP server: where it answers, who may call it, and its tools."""

import re
from functools import cached_property
from urllib.parse import urljoin, urlsplit

from policy.language.scope import Scope
from policy.mcp.messages import Message
from policy.mcp.origins import check_origin
from policy.messages import Request
from policy.plan import Planner
from policy.resend.conversations import Listing
from proxy.protocols.mcp.catalogue import Catalogue
from proxy.protocols.mcp.client import endpoint_target
from proxy.tools import Tool, make_transport
from proxy.upstream import Transport
from proxy.wire import Inbound
from proxy.wire.urls import Rewriter

# RFC 9728 puts it at the root of the server's host. No dot or escape may lead out of it.
_OAUTH_METADATA = re.compile(r"/\.well-known/oauth-protected-resource(/[\w/-]*)?", re.ASCII)


class McpServer:
    def __init__(self, tool: Tool, planner: Planner, listen_host: str) -> None:
        self.tool, self._planner, self._listen_host = tool, planner, listen_host
        upstream = tool.upstream
        self._catalogue = Catalogue(tool)
        self._base_path = urlsplit(upstream.url).path.rstrip("/")
        self._own_target = endpoint_target(upstream.url)
        # With the server's path kept, a redirect from /mcp to /mcp/ does not lead back to /mcp.
        rewriter = Rewriter(upstream.url, (upstream.prefix or "") + self._base_path)
        self.rewriter = None if upstream.rewrite_urls == "none" else rewriter
        self._limits_of: object = None
        self._max_body = 0

    def check_origin(self, inbound: Inbound) -> None:
        """A caller that names the server itself leaves the server able to check it."""
        if not inbound.is_for_tool:
            check_origin(self.tool.upstream, inbound.headers, self._listen_host)

    def largest_body(self) -> int:
        """The most that any route takes. A call's own route applies the exact limit."""
        upstream = self.tool.upstream
        if self._limits_of is not upstream:  # A reload has replaced it.
            self._limits_of = upstream
            self._max_body = max(r.max_body for r in (upstream.defaults, *upstream.routes.values()))
        return self._max_body

    def target_for(self, target: str) -> str:
        """A client finds the server at the sidecar's root, and also under the server's own path."""
        path, mark, query = target.partition("?")
        if path in ("", "/"):
            return self._own_target + mark + query
        if f"{path}/".startswith(f"{self._base_path}/"):
            return target[len(self._base_path) :]
        return target

    def transport_for(self, method: str, target: str) -> Transport:
        is_metadata = method == "GET" and _OAUTH_METADATA.fullmatch(target)
        return self._root_transport if is_metadata else self.tool.transport

    async def listed_tools(self, request: Request, scope: Scope) -> Listing:
        """What the server says of its tools, to the credential of this request."""
        credential = self._planner.credential(self.tool.upstream, scope)
        return await self._catalogue.tools(request.target, request.headers, credential)

    async def annotations(self, name: str, request: Request, scope: Scope) -> Message | None:
        listing = await self.listed_tools(request, scope)
        annotations = listing.tools.get(name, {}).get("annotations")
        return annotations if isinstance(annotations, dict) else None

    @cached_property
    def _root_transport(self) -> Transport:
        upstream = self.tool.upstream
        return make_transport(upstream.model_copy(update={"url": urljoin(upstream.url, "/")}))

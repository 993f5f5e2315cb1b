"""Sends each request on a proxy port to its upstream's endpoint, or to the sidecar's own."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from proxy.endpoints.table import own_segments
from proxy.tools import Tool, choose, on_main_port
from proxy.wire import Inbound
from proxy.wire.inbound import Handler

ServeOwn = Callable[[Inbound, list[str]], Awaitable[None]]


class Endpoint(Protocol):
    """Serves one upstream, in its protocol."""

    def serve(self, inbound: Inbound, target: str) -> Awaitable[object]:
        """`target` is the request's, without the upstream's prefix."""


@dataclass(frozen=True, slots=True)
class Dispatcher:
    endpoints: Mapping[Tool, Endpoint]
    serve_own: ServeOwn

    def handler(self, upstream: str | None) -> Handler:
        own_port = [tool for tool in self.endpoints if tool.name == upstream]
        tools = own_port or on_main_port(self.endpoints)

        def handle(inbound: Inbound) -> Awaitable[object]:
            segments = own_segments(inbound.target)
            if segments is None and inbound.is_for_tool:  # The forward port has chosen the tool.
                return self.endpoints[tools[0]].serve(inbound, inbound.target)
            if segments is None:
                tool, target = choose(tools, inbound.headers.get("host", ""), inbound.target)
                # A client may put `status_url` after a base URL that ends in the prefix.
                segments = own_segments(target) if tool.prefix else None
                if segments is None:
                    return self.endpoints[tool].serve(inbound, target)
            return self.serve_own(inbound, segments)

        return handle

"""The upstreams as a worker holds them, which of them a request is for, and what it may get."""

import ssl
from collections.abc import Iterable, Mapping

from policy.config import Config, ConfigError, Upstream
from policy.language.scope import header_field
from policy.language.templates import Template
from policy.masking import names_a_secret
from policy.messages import Request
from policy.problems import Code, Problem
from policy.routes import Router
from proxy.telemetry.metrics import route_meter
from proxy.upstream import Pool, Transport, tls_context
from proxy.upstream.dialing import OuterProxy
from proxy.wire.headers import for_tool
from proxy.wire.request_urls import RequestRewriter
from proxy.wire.urls import Rewriter


def outgoing(request: Request) -> Request:
    """A request as it may leave for a tool, without what was meant for the sidecar."""
    headers = for_tool(request.headers, request.target)
    return Request(request.method, request.target, headers, request.body)


def make_transport(
    upstream: Upstream, outer: OuterProxy | None = None, usual_tls: ssl.SSLContext | None = None
) -> Transport:
    """The one place that chooses how an upstream's URL is reached."""
    files = upstream.tls
    try:
        tls = tls_context(files.ca, files.cert, files.key) if files else usual_tls
    except OSError as error:
        raise ConfigError(
            f"upstreams.{upstream.name}.tls: cannot use its files ({error.strerror}): "
            "give the paths of PEM files, and a key with no password"
        ) from None
    return Pool(
        upstream.url,
        tls=tls,
        preserve_host=upstream.preserve_host,
        reuse_for_writes=upstream.reuse_connections == "all",
        outer=outer,
    )


def _key_headers(upstream: Upstream) -> frozenset[str]:
    """The headers that each carry a call's whole key, named as in expressions.

    A key may also read one that says who calls, and every request needs that.
    """
    routes = (upstream.defaults, *upstream.routes.values())
    whole_keys = [route.key for route in routes if route.key and len(route.key.chains) == 1]
    read = {name for key in whole_keys for name in _headers_in(key)}
    stated = (*(upstream.credentials or ()), *upstream.scope_headers)
    read -= {
        *map(header_field, stated),
        *_headers_in(upstream.caller),
        "authorization",
        "cookie",
        "host",
    }
    keys = {name for name in read if not (name.startswith("mcp_") or names_a_secret(name))}
    return frozenset(keys | {header_field(upstream.key_header)} if upstream.key_header else keys)


def _headers_in(template: Template | None) -> list[str]:
    chains = template.chains if template else ()
    return [chain[1] for chain in chains if chain[0] == "header" and len(chain) > 1]


class Tool:
    """One upstream: its contracts, and the transport that reaches it."""

    def __init__(self, upstream: Upstream, transport: Transport | None = None) -> None:
        self.name, self.prefix, self.host = upstream.name, upstream.prefix, upstream.host
        self.transport = transport or make_transport(upstream)
        self.rewriter = Rewriter(
            upstream.url, upstream.prefix, preserve_host=upstream.preserve_host
        )
        self._request_rewriter = RequestRewriter(
            upstream.url, upstream.prefix, upstream.host, preserve_host=upstream.preserve_host
        )
        self.configure(upstream)

    def configure(self, upstream: Upstream) -> None:
        """Calls that have their plans keep the contracts that they began with."""
        self.upstream = upstream
        self.router = Router(upstream)
        self.key_headers = _key_headers(upstream)
        self.has_limits = upstream.limits.bound_waiters
        for route in (*upstream.routes, "inferred"):
            route_meter(self.name, route)

    def forwarded(self, request: Request, origin: str | None) -> Request:
        """`outgoing`, and with this tool's URLs in place of those that name `origin`."""
        forwarded = outgoing(request)
        if (
            origin
            and self.upstream.rewrite_urls != "none"
            and RequestRewriter.applies_to(forwarded)
        ):
            self._request_rewriter.rewrite(forwarded, origin)
        return forwarded

    def own_target(self, target: str) -> str | None:
        """The target without this upstream's prefix, or None if it is not under the prefix."""
        prefix = self.prefix
        if not prefix:
            return target
        rest = target[len(prefix) :]
        if not target.startswith(prefix) or rest[:1] not in ("", "/", "?"):
            return None
        return rest


class Tools(dict[str, Tool]):
    """A worker's tools, by name."""

    def __init__(self, config: Config, transports: Mapping[str, Transport] | None = None) -> None:
        """An upstream that is not in `transports` is reached over HTTP."""
        given = transports or {}
        super().__init__({n: Tool(each, given.get(n)) for n, each in config.upstreams.items()})
        self._listen = config.listen
        self.defaults, self.budgets = config.defaults, config.budgets

    def configure(self, config: Config) -> None:
        self.defaults, self.budgets = config.defaults, config.budgets
        for name, tool in self.items():
            tool.configure(config.upstreams[name])

    def listen_host(self, tool: Tool) -> str:
        return (tool.upstream.listen or self._listen).host

    def close(self) -> None:
        for tool in self.values():
            tool.transport.close()


def on_main_port(tools: Iterable[Tool]) -> list[Tool]:
    """Those that the main port serves, the most specific first."""
    tools = list(tools)
    if len(tools) > 1:
        tools = [tool for tool in tools if tool.prefix or tool.host]
    return sorted(tools, key=lambda t: (not t.host, -len(t.prefix or "")))


def choose(tools: list[Tool], host: str, target: str) -> tuple[Tool, str]:
    """The tool that a request is for, and the target as that tool knows it."""
    for tool in tools:
        wanted = tool.host
        if wanted and wanted not in (host.lower(), host.lower().rpartition(":")[0]):
            continue
        own_target = tool.own_target(target)
        if own_target is not None:
            return tool, own_target
    raise Problem(Code.NOT_FOUND, "No upstream is configured for this host and path.")

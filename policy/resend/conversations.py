"""Conversations: whose line of work a call belongs to, and how that agent can look."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from policy import identity
from policy.config import Route, Upstream
from policy.effect import EffectClass
from policy.hints import Hints, check_name, single_value
from policy.language.scope import Scope
from policy.routes import Router
from policy.verbs import only_reads, words_of

HEADER = "Effect-Conversation"
_SESSION_HEADER = "Mcp-Session-Id"
# What mcp-go lists for every tool whose author gave no annotations.
_SDK_DEFAULTS = {
    "readOnlyHint": False,
    "destructiveHint": True,
    "idempotentHint": False,
    "openWorldHint": True,
}


class Listing(NamedTuple):
    """What an MCP server says of its tools."""

    tools: Mapping[str, Any]  # by name
    has_failed: bool = False  # Then `tools` is the last list that it gave, if any.


def conversation_id(tenant: str, upstream: str, caller: str, scope: Scope, hints: Hints) -> str:
    """A digest of the tenant, upstream and caller, a dot, and one of the call's first id."""
    headers = scope.request.headers
    if name := hints.conversation or single_value(headers, HEADER):
        check_name(f"The conversation ({HEADER})", name)
    elif scope.tool is not None:
        name = hints.clients_conversation or headers.get(_SESSION_HEADER)
    owner = identity.digest("conversations", tenant, upstream, caller)
    return f"{owner[:16]}.{identity.digest('conversation', owner, name or '')}"


def seems_to_read(name: str, listed: Mapping[str, Any]) -> bool:
    """For an MCP tool with no route. `listed` is the server's tools, by name."""
    hints = _annotations(listed.get(name, {}))
    if hints.get("readOnlyHint") is True:
        return True
    if not only_reads(name):
        return False
    if hints.items() >= _SDK_DEFAULTS.items():  # They say nothing, unless the server marks reads.
        return not any(_annotations(tool).get("readOnlyHint") is True for tool in listed.values())
    return hints.get("readOnlyHint") is not False and hints.get("destructiveHint") is not True


def _annotations(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    annotations = tool.get("annotations")
    return annotations if isinstance(annotations, dict) else {}


def unrouted_reads(router: Router, listed: Mapping[str, Any]) -> Iterator[str]:
    """The tools of a server that have no route, and seem to read."""
    if router.upstream.unmatched == "deny":
        return iter(())
    return (name for name in listed if seems_to_read(name, listed) and not router.names_tool(name))


def needs_listing(upstream: Upstream, route: Route) -> bool:
    """Whether an MCP write's server must be asked which of its tools read."""
    if not upstream.uses_checked or route.effect is EffectClass.READ:
        return False
    return route.inferred or (route.resend == "checked" and not has_read_route(upstream))


def has_read_route(upstream: Upstream) -> bool:
    return any(route.effect is EffectClass.READ for route in upstream.routes.values())


def reads_to_look_with(
    upstream: Upstream, route: Route, called: str, unrouted: Iterable[str] = ()
) -> list[str]:
    """The reads that count as a look at a write, as an agent would call them, likeliest first."""
    if route.checked_by:
        routes = (upstream.routes.get(name) for name in route.checked_by)
        return [_as_called(read) for read in routes if read]
    reads = [read for read in upstream.routes.values() if read.effect is EffectClass.READ]
    return _likeliest_first([*map(_as_called, reads), *unrouted], f"{route.name} {called}")


def reads_of_resources(upstream: Upstream, route: Route) -> list[str]:
    """The reads that lock resources of the kinds that a write does."""
    kinds = _kinds(route)
    routes = upstream.routes.values()
    return [_as_called(r) for r in routes if r.effect is EffectClass.READ and kinds & _kinds(r)]


def _kinds(route: Route) -> set[str]:
    return {template.source.partition("{")[0] for template in route.resources}


def _as_called(route: Route) -> str:
    if route.match:
        return f"{min(route.match.methods or ['GET'])} {route.match.path}"
    return route.tool or route.name


def _likeliest_first(reads: Sequence[str], write: str) -> list[str]:
    """`list_orders` is the likeliest way to look for what `create_order` did."""
    stems = {word[:3] for word in words_of(write)}
    return sorted(
        dict.fromkeys(reads), key=lambda read: -sum(word[:3] in stems for word in words_of(read))
    )

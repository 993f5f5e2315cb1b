"""Finding a call's contract. A trie of path segments keeps it quick for any number of routes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from policy import inference
from policy.config import Route, Upstream
from policy.effect import EffectClass
from policy.language.scope import Scope
from policy.messages import Request
from policy.missing_fields import fitted, takes
from policy.patterns import Match, normal_segments
from policy.problems import Code, Problem

REMEMBERED_OUTLINES = 2048

# A model or a search may take minutes, and a read is cancelled when its time is up.
KNOWN_CALL_TIMEOUT_S = 900.0

_COMMON_METHODS = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
_AFTER_SEMICOLON = re.compile(r";[^/]*")

_Candidate = tuple[Route, dict[str, str]]  # with the values of its path's parameters
_Entry = tuple[int, Route, Match]  # the first is the route's place in the file
# A path's segments in lower case, with None for each that no route spells out. The paths of one
# route mostly differ only by ids, so they have one outline.
_Outline = tuple[str | None, ...]


@dataclass(slots=True)
class _Node:
    children: dict[str | None, "_Node"] = field(default_factory=dict)  # None takes any segment
    ending: list[_Entry] = field(default_factory=list)
    taking_rest: list[_Entry] = field(default_factory=list)


def _walk(node: _Node, outline: _Outline) -> list[_Entry]:
    if not outline:
        return node.taking_rest + node.ending
    children = (node.children[key] for key in {outline[0], None} & node.children.keys())
    return node.taking_rest + [entry for child in children for entry in _walk(child, outline[1:])]


def _known_route(effect: EffectClass, upstream: Upstream) -> Route:
    """The contract for a call that only a rare method or a protocol shows to be safe."""
    route = Route.infer(effect, upstream.defaults)
    # A default `cache` is meant for GETs, whose URL says all that they ask for.
    settings: dict[str, Any] = {"cache": None}
    if "timeout" not in upstream.defaults.model_fields_set:
        settings["timeout"] = KNOWN_CALL_TIMEOUT_S
    return route.model_copy(update=settings)


def _holds_calls_back(route: Route) -> bool:
    return bool(route.approve or route.spends) or not route.effect.repeatable


def _never_repeated(route: Route) -> Route:
    if not route.effect.repeatable:
        return route
    return route.model_copy(update={"effect": EffectClass.IRREVERSIBLE})


class Router:
    """The routes of one upstream."""

    def __init__(self, upstream: Upstream) -> None:
        self.upstream = upstream
        self._root = _Node()
        self._literals: dict[str, str] = {}
        self._longest_outline = 1  # Past its routes' lengths, a path's segments decide nothing.
        self._tools: dict[str, list[tuple[int, Route]]] = {}
        self._globs: list[tuple[int, Route]] = []
        self._inferred = {effect: Route.infer(effect, upstream.defaults) for effect in EffectClass}
        self._known = {
            effect: _known_route(effect, upstream)
            for effect in (EffectClass.READ, EffectClass.IDEMPOTENT)
        }
        # A caller that sends a key with a read wants a repeat under that key, and no other, to
        # get the first reply.
        self._keyed_read = self._known[EffectClass.IDEMPOTENT].model_copy(update={"window": 0.0})
        self._base_path = urlsplit(upstream.url).path.rstrip("/")
        self._routes_for = lru_cache(REMEMBERED_OUTLINES)(self._find_routes)
        for order, route in enumerate(upstream.routes.values()):
            if route.match:
                self._insert(order, route, route.match)
            elif route.tool and re.search(r"[*?\[]", route.tool):
                self._globs.append((order, route))
            elif route.tool:
                self._tools.setdefault(route.tool, []).append((order, route))

    def _insert(self, order: int, route: Route, match: Match) -> None:
        node = self._root
        for literal in match.outline:
            node = node.children.setdefault(literal, _Node())
            if literal is not None:
                self._literals[literal] = literal
        (node.taking_rest if match.rest else node.ending).append((order, route, match))
        self._longest_outline = max(self._longest_outline, len(match.outline) + 1)

    def _find_routes(self, method: str, outline: _Outline) -> list[tuple[Route, Match | None]]:
        """Those that a path with this outline may match, in the file's order."""
        method = method.upper()
        routes: list[tuple[Route, Match | None]] = [
            (route, match)
            for _, route, match in sorted(_walk(self._root, outline))
            if match.methods is None or method in match.methods
        ]
        if self.upstream.unmatched == "infer":
            effect = inference.by_method(method)
            known = None if method in _COMMON_METHODS else self._known.get(effect)
            routes.append((known or self._inferred[effect], None))
        return routes

    def _candidates(self, method: str, target: str) -> list[_Candidate]:
        """The routes to try, in order, down to the first that needs no `when`."""
        path = target.partition("?")[0]
        candidates = self._matching(method, path)
        if ";" in path and candidates and candidates[-1][0].inferred:
            # Java's servers take /pay;jsessionid=1 for /pay, so it must not pass that route by.
            # Other servers do not, so only a route that holds calls back is taken in this way,
            # and it allows no repeat that the method does not.
            bare = self._matching(method, _AFTER_SEMICOLON.sub("", path))
            may_repeat = inference.by_method(method).repeatable
            candidates[-1:-1] = [
                (route if may_repeat else _never_repeated(route), values)
                for route, values in bare
                if not route.inferred and _holds_calls_back(route)
            ]
        return candidates

    def _matching(self, method: str, path: str) -> list[_Candidate]:
        segments = normal_segments(path)
        lowered = map(str.lower, segments[: self._longest_outline])
        candidates = []
        for route, match in self._routes_for(method, tuple(map(self._literals.get, lowered))):
            if (values := match.values(segments) if match else {}) is not None:
                candidates.append((route, values))
                if route.when is None:
                    break
        return candidates

    def _looked_into(self, by_method: Route, scope: Scope) -> Route:
        """A call with no route may show that it is another class than its method suggests."""
        if by_method.effect is not EffectClass.IRREVERSIBLE:
            is_write = inference.is_hidden_write(scope.request)
            return self._inferred[EffectClass.IRREVERSIBLE] if is_write else by_method
        effect = inference.by_protocol(scope, self._base_path)
        headers, key_header = scope.request.headers, self.upstream.key_header
        has_key = "Idempotency-Key" in headers or (key_header is not None and key_header in headers)
        if effect is EffectClass.READ and has_key:
            return self._keyed_read
        return self._known[effect] if effect else by_method

    def candidates(self, method: str, path: str) -> list[Route]:
        """The routes that a call could take, in the order in which they are tried."""
        return [route for route, _ in self._candidates(method, path)]

    def max_body(self, method: str, target: str) -> int:
        """The most that any route this call could take accepts. `match` applies the exact limit."""
        limits = (route.max_body for route, _ in self._candidates(method, target))
        return max(limits, default=self.upstream.defaults.max_body)

    def match(self, request: Request) -> tuple[Route, Scope]:
        """The first route in the file that matches, else an inferred one, else `route_denied`."""
        scope = None
        for route, values in self._candidates(request.method, request.target):
            scope = scope.extended(path=values) if scope else Scope(request, values)
            if route.inferred:
                route = self._looked_into(route, scope)
            if takes(route, scope):
                return fitted(_within_limit(route, request), scope), scope
        raise Problem(
            Code.ROUTE_DENIED, f"No route of `{self.upstream.name}` matches this method and path."
        )

    def names_tool(self, name: str) -> bool:
        globs = (route.tool or "" for _, route in self._globs)
        return name in self._tools or any(fnmatchcase(name, glob) for glob in globs)

    def match_tool(
        self, name: str, scope: Scope, annotations: Mapping[str, Any] | None = None
    ) -> Route:
        """The same for an MCP tool. Its `annotations` count only with `trust_annotations`."""
        entries = self._tools.get(name, [])
        if self._globs:
            globbed = [entry for entry in self._globs if fnmatchcase(name, entry[1].tool or "")]
            entries = sorted(entries + globbed, key=lambda entry: entry[0])
        for _, route in entries:
            if takes(route, scope):
                return fitted(_within_limit(route, scope.request), scope)
        if self.upstream.unmatched == "deny":
            raise Problem(Code.ROUTE_DENIED, f"No route of `{self.upstream.name}` names this tool.")
        effect = EffectClass.IRREVERSIBLE
        if annotations and self.upstream.trust_annotations:
            if annotations.get("readOnlyHint") is True:
                effect = EffectClass.READ
            elif annotations.get("idempotentHint") is True:
                effect = EffectClass.IDEMPOTENT
        return fitted(_within_limit(self._inferred[effect], scope.request), scope)


def _within_limit(route: Route, request: Request) -> Route:
    if request.body.size > route.max_body:
        raise Problem(Code.TOO_LARGE, f"This route takes a body of up to {route.max_body:,} bytes.")
    return route

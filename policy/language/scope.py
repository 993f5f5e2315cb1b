"""The values that expressions see. Each is worked out when it is first asked for."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from policy.bodies import encodings, forms, jsontext
from policy.bodies.content import Content, read_content
from policy.language import graphql
from policy.messages import Body, Headers, Reply, Request
from policy.problems import Problem

REQUEST_ROOTS = frozenset({"method", "path", "query", "header", "body", "graphql"})
REPLY_ROOTS = frozenset({"response", "probe"})
ROOTS = REQUEST_ROOTS | REPLY_ROOTS | {"effect", "results"}

_SEALED = ".json"


def header_field(name: str) -> str:
    """A header's name as expressions spell it."""
    return name.lower().replace("-", "_")


def _header_values(headers: Headers) -> dict[str, Any]:
    return forms.by_name((header_field(name), text) for name, text in headers.items())


def reply_values(reply: Reply, *, with_body: bool = True) -> dict[str, Any]:
    """A reply as `response` or `probe`. A body that cannot be read is left out, not made null."""
    values = {"status": reply.status, "header": _header_values(reply.headers)}
    if with_body:
        with suppress(Problem):
            values["body"] = read_content(Body(reply.body), reply.headers).value()
    return values


def _arguments_again(request: Request) -> Any:
    """The arguments of a tool call, whose size and shape were checked when it was first read."""
    codings = ",".join(request.headers.getall("Content-Encoding", ()))
    data = encodings.decode(b"".join(request.body.chunks()), codings, sys.maxsize - 1)
    return jsontext.loads(data)["params"].get("arguments") or {}


class Scope:
    """One call's roots. `tool` is set for an MCP call, whose `body` is the tool's arguments."""

    __slots__ = ("_content", "_values", "is_released", "request", "tool")

    def __init__(self, request: Request, path_values: Mapping[str, str] | None = None) -> None:
        self.request = request
        self.tool: str | None = None
        self._values: dict[str, Any] = {"path": path_values or {}}
        self._content: Content | None = None
        self.is_released = False

    @staticmethod
    def for_tool(request: Request, tool: str, arguments: Any) -> "Scope":
        """The scope of an MCP call. The rest of its message is no part of its fingerprint."""
        scope = Scope(request)
        scope.tool = tool
        scope._values["body"] = arguments
        return scope

    @staticmethod
    def from_values(values: Mapping[str, Any]) -> "Scope":
        """A scope with no request behind it, from plain values or from what `values` gave."""
        scope = Scope(Request("", "", Headers()))
        for name, value in values.items():
            is_sealed = name.endswith(_SEALED)
            scope._values[name.removesuffix(_SEALED)] = (
                jsontext.loads(value, max_depth=2 * jsontext.MAX_DEPTH) if is_sealed else value
            )
        return scope

    def values(self, roots: Iterable[str]) -> dict[str, Any]:
        """Those of `roots` that exist, each as JSON text so that no serialiser rounds a number."""
        return {
            root + _SEALED: jsontext.dumps(self[root]).decode()
            for root in sorted(roots)
            if root in REQUEST_ROOTS or root in self._values
        }

    def extended(self, **roots: Any) -> "Scope":
        """A copy that also has `effect`, `response`, `probe` or `results`."""
        scope = Scope(self.request)
        scope.tool, scope._content, scope._values = self.tool, self._content, self._values | roots
        scope.is_released = self.is_released
        return scope

    def with_headers(self, headers: Headers) -> "Scope":
        """A copy whose request has other headers."""
        scope, request = self.extended(header=_header_values(headers)), self.request
        scope.request = Request(request.method, request.target, headers, request.body)
        return scope

    def reworded(self, target: str, content: Content) -> "Scope":
        """The scope that the call would have with another query and body."""
        request = Request(self.request.method, target, self.request.headers, self.request.body)
        if self.tool is not None:
            return Scope.for_tool(request, self.tool, content.data)
        scope = Scope(request, self._values["path"])
        scope._content = content
        return scope

    def release(self) -> None:
        """Frees the parsed body of the request. An expression that needs it parses it again."""
        self._content, self.is_released = None, True
        self._values.pop("body", None)

    @property
    def content(self) -> Content:
        """The parsed request body. Raises a Problem if it cannot be read."""
        if self._content is None:
            self._content = read_content(self.request.body, self.request.headers)
        return self._content

    def __getitem__(self, root: str) -> Any:
        """A root's value: None for one that does not exist here."""
        if root not in self._values:
            if root not in REQUEST_ROOTS:
                return None
            self._values[root] = self._read(root)
        return self._values[root]

    def _read(self, root: str) -> Any:
        if root == "body" and self.tool is not None and self.is_released:
            return _arguments_again(self.request)
        if root == "body":
            return self.content.value()
        if root == "header":
            return _header_values(self.request.headers)
        if root == "query":
            return forms.nest(forms.read_pairs(self.request.target.partition("?")[2]))
        if root == "graphql":
            return graphql.selected_operation(self["body"], self["query"])
        return self.request.method

"""A request as its approver sees it."""

from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from msgspec import DecodeError, json

from policy import identity
from policy.approvals import covered_headers
from policy.bodies import forms, jsontext
from policy.bodies.content import read_content
from policy.config import Route, Upstream
from policy.language.scope import Scope
from policy.masking import MASK, masked_path, masked_value, names_a_secret, sparingly_masked_text
from policy.messages import Request
from policy.problems import Code, Problem

MAX_SHOWN_BYTES = 256 * 1024


def shown_request(upstream: Upstream, route: Route, scope: Scope, request: Request) -> bytes:
    """The whole request as JSON, less its secrets. Raises a Problem if it is too long to show."""
    shown: dict[str, Any]
    path, _, query = request.target.partition("?")
    if scope.tool is None:
        shown = {"method": request.method, "path": _shown_path(route, path)}
        shown["query"], body = _shown_pairs(forms.read_pairs(query)), _shown_body(request)
    else:
        shown = {"tool": scope.tool, "query": _shown_server_query(query)}
        body = masked_value(scope["body"], sparingly_masked_text)
    shown["body"] = None if body is None else _as_text(body)
    secret = {name.lower() for name in identity.credential_headers(upstream, request.headers)}
    secret -= set(map(str.lower, upstream.scope_headers))
    covered = covered_headers(upstream, route, scope) | (set() if upstream.caller else secret)
    shown["headers"], shown["other_headers"] = [], []
    for name, value in request.headers.items():
        is_secret = name.lower() in secret or names_a_secret(name)
        pair = (str(name), MASK if is_secret else sparingly_masked_text(value))
        shown["headers" if name.lower() in covered else "other_headers"].append(pair)
    data = jsontext.dumps(shown)
    if len(data) > MAX_SHOWN_BYTES:
        cause = (
            f"This call needs approval, and a person is shown {MAX_SHOWN_BYTES >> 10} KiB at most."
        )
        raise Problem(Code.TOO_LARGE, cause)
    return data


def _shown_path(route: Route, path: str) -> str:
    """A contract's path names what the call acts on, so only evident secrets in it are masked."""
    return masked_path(path) if route.inferred else sparingly_masked_text(unquote(path))


def _shown_pairs(pairs: forms.Pairs) -> list[tuple[str, str]]:
    return [
        (name, MASK if names_a_secret(name) else sparingly_masked_text(text))
        for name, text in pairs
    ]


def _shown_server_query(query: str) -> list[tuple[str, str]]:
    """It may pick a project. It holds no arguments, so a `key` or a `code` there is a secret."""
    return [
        (name, MASK if name.lower().endswith(("key", "code")) else text)
        for name, text in _shown_pairs(forms.read_pairs(query))
    ]


def _shown_body(request: Request) -> Any:
    try:
        content = read_content(request.body, request.headers)
    except Problem as problem:
        if problem.code is Code.TOO_LARGE:
            raise Problem(
                Code.TOO_LARGE, "This call is too large for a person to approve."
            ) from None
        return sparingly_masked_text(b"".join(request.body.chunks()).decode(errors="replace"))
    if content.kind == "form":  # A name may come twice, and a tool may take either value.
        return [f"{name}={text}" for name, text in _shown_pairs(content.data)]
    return masked_value(content.value(), sparingly_masked_text)


def _as_text(value: Any) -> str:
    """Indented JSON. It is text, as a browser would round a long number, and hides no character."""
    data = jsontext.dumps(value)
    with suppress(DecodeError):  # It has a NaN, or half a surrogate pair.
        data = json.format(data)
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in data.decode())

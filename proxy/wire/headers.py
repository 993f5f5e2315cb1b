"""Which header fields cross the sidecar."""

import re
from collections.abc import Callable

from multidict import istr

from policy.messages import HOP_BY_HOP, Headers, per_layout
from proxy.wire.signed import signed_fields

VIA = "1.1 effectgate"

# These names are set on every call. Headers would make an `istr` of a plain text each time.
EFFECT_CLASS, EFFECT_ID = istr("Effect-Class"), istr("Effect-Id")
EFFECT_SEQUENCE, EFFECT_STATE = istr("Effect-Sequence"), istr("Effect-State")
_VIA_NAME = istr("Via")


def _names_matching(pattern: str) -> Callable[[Headers], list[str]]:
    matches = re.compile(pattern).fullmatch
    return per_layout(lambda names: list(filter(matches, map(str.lower, names))))


# CGI and WSGI tools read Effect_Id as Effect-Id, so that spelling would forge it too.
_OWN = "effect[-_].*"
_NOT_FOR_NEXT_HOP = _names_matching(HOP_BY_HOP)
_NOT_FOR_CALLER = _names_matching(f"{HOP_BY_HOP}|{_OWN}")
_NOT_FOR_TOOL = _names_matching(f"{HOP_BY_HOP}|{_OWN}|expect")
# These would be removed, but do no harm at the tool, and a signature fails without them.
_KEPT_IF_SIGNED = (
    "expect", "connection", "keep-alive", "te", "trailer", "transfer-encoding",
    "effect-group", "effect-name", "effect-after", "effect-position",
)  # fmt: skip


def for_tool(headers: Headers, target: str = "") -> Headers:
    """A copy of a caller's fields that is fit to forward to `target`."""
    kept = _end_to_end(headers, _NOT_FOR_TOOL)
    signed = signed_fields(headers, target)
    if signed:
        kept.extend(
            (name, value)
            for name, value in headers.items()
            if name.lower() in signed and name.lower() in _KEPT_IF_SIGNED
        )
    if "via" not in signed:
        kept.add(_VIA_NAME, VIA)
    return kept


def for_caller(headers: Headers) -> Headers:
    """A copy of a tool's fields that is fit to relay."""
    return _end_to_end(headers, _NOT_FOR_CALLER)


def end_to_end(headers: Headers) -> Headers:
    """A copy of the fields of a message that no contract covers."""
    return _end_to_end(headers, _NOT_FOR_NEXT_HOP)


def tokens(headers: Headers, name: str) -> set[str]:
    """The members of a comma-separated field, in lower case."""
    return {token.strip() for token in ",".join(headers.getall(name, ())).lower().split(",")}


def _end_to_end(headers: Headers, dropped: Callable[[Headers], list[str]]) -> Headers:
    kept = headers.copy()
    for name in dropped(headers):
        kept.popall(name, None)
    if "connection" in kept and kept.popall("connection") != ["keep-alive"]:
        for name in tokens(headers, "Connection"):
            kept.popall(name, None)
    return kept

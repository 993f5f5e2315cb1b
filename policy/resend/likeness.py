"""The plainest wording of a call, which all its lookalikes share.

Two calls are lookalikes if they differ only by a deduplication key, by the spelling of a number or
an instant, by null against absent, or by space around a value. Nothing else is forgiven.
"""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

from policy.bodies import forms
from policy.bodies.content import Content
from policy.bodies.jsontext import Exact
from policy.language.scope import Scope

MAX_BODY_BYTES = 256 * 1024
_LONGEST_SPELLING = 48
_ZEROS = ("0.0", "0.00", "-0.0")

_KEY_NAME = re.compile(
    r"x?(idempoten(cy|ce|t)(key|token|id)?|dedup(e|lication)?(key|token)|client(request)?token)"
    # An AWS SDK also makes up these for each call. Its `requestId` is an argument elsewhere.
    r"|(creation|provision|terminate|execute)token|clienttokenid|(creator|updater)requestid"
)
# A leading zero marks a code, such as a postal one, and a comma counts only between thousands.
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?(?P<whole>0|[1-9]\d{0,2}(,\d{3})+|[1-9]\d*)"
    r"(\.(?P<fraction>\d+))?",
    re.ASCII,
)
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?([Zz]|[-+][\d:]{2,5})?")


class Rewording:
    """Rewords one call. Most are plain already, and then need no second fingerprint."""

    __slots__ = ("_has_changed", "currencies")

    def __init__(self) -> None:
        self._has_changed = False
        # "$5" and "€5" are each a spelling of 5, but not of one another.
        self.currencies: set[str] = set()

    def of(self, scope: Scope) -> Scope | None:
        """None for a call that is plain, or too large. Raises a Problem if it cannot be read."""
        if scope.request.body.size > MAX_BODY_BYTES:
            return None
        target = scope.request.target
        if scope.tool is not None:
            content = Content("json", self._value(scope["body"]))
        else:
            content = scope.content
            if content.kind == "json":
                content = Content("json", self._value(content.data))
            elif content.kind == "form":
                content = Content("form", self._fields(content.data))
            if "?" in target:
                path, _, query = target.partition("?")
                fields = self._fields(forms.read_pairs(query))
                target = f"{path}?{urlencode(fields, errors='surrogateescape')}"
        return scope.reworded(target, content) if self._has_changed else None

    def _fields(self, pairs: forms.Pairs) -> forms.Pairs:
        plain = [(name, str(self._text(text))) for name, text in pairs if not _is_key(name)]
        self._has_changed |= len(plain) < len(pairs)
        return plain

    def _value(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return self._text(value)
        if kind is dict:
            plain = {}
            for name, member in value.items():
                if member is not None and not _is_key(name):
                    plain[name] = member if type(member) is int else self._value(member)
                else:
                    self._has_changed = True
            return plain
        if kind is list:
            return list(map(self._value, value))
        # Decimal spells out an exponent, which must be small for that to be quick.
        if isinstance(value, float) and (1e-20 < abs(value) < 1e20 or repr(value) in _ZEROS):
            return self._text(f"{Decimal(repr(value)):f}")
        return value

    def _text(self, text: str) -> Any:
        plain: Any = text.strip()
        if len(plain) <= _LONGEST_SPELLING and not plain[:1].isalpha():
            if number := _NUMBER.fullmatch(plain):
                self.currencies.update(number["currency"])
                plain = _number(number)
            elif _INSTANT.fullmatch(plain):
                plain = _instant(plain)
        self._has_changed |= plain != text
        return plain


def _is_key(name: str) -> bool:
    return len(name) <= _LONGEST_SPELLING and _names_key(name)


@lru_cache(maxsize=4096)
def _names_key(name: str) -> bool:
    return _KEY_NAME.fullmatch(re.sub(r"[-_. ]", "", name).lower()) is not None


def _number(number: re.Match[str]) -> int | Exact:
    whole = number["sign"].strip("+") + number["whole"].replace(",", "")
    fraction = (number["fraction"] or "").rstrip("0")
    return Exact(f"{whole}.{fraction}") if fraction else int(whole)


def _instant(text: str) -> str:
    """A time with no zone is no instant, so it equals only another with no zone."""
    try:
        moment = datetime.fromisoformat(text.upper())
        return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()
    except (ValueError, OverflowError):
        return text

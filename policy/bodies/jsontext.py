"""JSON that keeps each number as it was written, and refuses what readers could disagree on."""

import json
import re
from typing import Any, Self

import msgspec

from policy.bodies import slices

MAX_DEPTH = 128
_WIDE = 10_000


class Exact(float):
    """A number that a float would round or respell. It computes as a float and prints as itself."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.text,)


# JMESPath's functions recognise a number by the name of its type.
Exact.__name__ = "float"


class JsonError(ValueError):
    """Its text finishes the sentence "The body ..." and quotes nothing from the input."""


class NotJson(JsonError):
    """The text is not JSON at all, as opposed to JSON that is refused."""


def _number(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else Exact(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Fed by a generator, `dict` lets other threads run while it takes in a very wide object.
    members = dict(pairs if len(pairs) < _WIDE else (pair for pair in pairs))
    if len(members) != len(pairs):
        # The tool might act on one value while the sidecar locks the other.
        raise JsonError("has a JSON object that repeats a key")
    return members


def _object_with_equal_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, value in pairs:
        if (first := members.setdefault(name, value)) is not value and first != value:
            raise JsonError("has a JSON object that repeats a key with another value")
    return members


_STRICT, _ALLOWING_EQUAL_REPEATS = (
    json.JSONDecoder(object_pairs_hook=hook, parse_float=_number, parse_constant=Exact)
    for hook in (_object, _object_with_equal_repeats)
)
_decode_unchecked = msgspec.json.Decoder(float_hook=_number).decode


def _parse_compact(text: str) -> Any:
    """The value of a text that is just what `dumps` would write, or else None.

    SDKs mostly send such text. msgspec reads it several times sooner than `json`, but does not
    notice a repeated key. A text that comes back the same has none.
    """
    if '": ' in text:
        return None
    try:
        value = _decode_unchecked(text)
        return value if _encode(value) == text.encode() else None
    except (msgspec.DecodeError, ValueError):
        return None


def _parse(text: str, decoder: json.JSONDecoder) -> Any:
    if len(text) > slices.SLICE_LENGTH:
        return slices.Reader(decoder, text).read()
    value = _parse_compact(text)
    return decoder.decode(text) if value is None else value


def _too_deep(value: Any, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def loads(data: str | bytes, *, max_depth: int = MAX_DEPTH, equal_repeats: bool = False) -> Any:
    """Parse JSON, or raise JsonError. With `equal_repeats`, a key may repeat with its own value."""
    try:
        text = (data if isinstance(data, str) else data.decode()).removeprefix("\ufeff")
        value = _parse(text, _ALLOWING_EQUAL_REPEATS if equal_repeats else _STRICT)
        may_nest = len(text) > 2 * max_depth and text.count("[") + text.count("{") > max_depth
        if not (may_nest and isinstance(value, dict | list) and _too_deep(value, max_depth)):
            return value
    except RecursionError:
        pass
    except JsonError:
        raise
    except json.JSONDecodeError as error:
        raise NotJson(f"is not valid JSON (line {error.lineno}, column {error.colno})") from None
    except UnicodeDecodeError:
        raise NotJson("is not valid JSON (it is not UTF-8)") from None
    except ValueError:
        raise JsonError("has a number with too many digits") from None
    raise JsonError(f"is nested more than {max_depth} levels deep")


def check_charset(content_type: str) -> None:
    """Express obeys `charset=utf-7`, under which plain ASCII can say something else to the tool."""
    if "7" in content_type and "utf7" in re.sub(r"[\W_]", "", content_type.lower()):
        raise JsonError("is labelled UTF-7, but JSON must be UTF-8")


def _as_written(value: Any) -> msgspec.Raw:
    if isinstance(value, Exact):
        return msgspec.Raw(value.text)
    raise TypeError(f"{type(value).__name__} is not a JSON value")


_encode = msgspec.json.Encoder(enc_hook=_as_written).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_as_written, order="deterministic").encode


def _escaped(value: Any, sort: bool) -> str:
    if isinstance(value, dict):
        keys = slices.sorted_keys(value) if sort else value
        members = (f"{json.dumps(key)}:{_escaped(value[key], sort)}" for key in keys)
        return f"{{{','.join(members)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(_escaped(item, sort) for item in value)}]"
    return value.text if isinstance(value, Exact) else json.dumps(value)


def dumps(value: Any, *, sort: bool = False) -> bytes:
    """Compact JSON in UTF-8. With `sort`, equal values give equal bytes."""
    try:
        return slices.write_sorted(value, _encode, _encode_sorted) if sort else _encode(value)
    except UnicodeEncodeError:
        # Half a surrogate pair, such as an emoji cut in two, can be written only as an escape.
        return _escaped(value, sort).encode()

"""Content codings, undone within a limit so that a small body cannot fill the memory."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

import brotli  # type: ignore[import-untyped]

from policy.problems import Code, Problem

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_CODINGS = 4
MAX_FRAMES = 256


def _frames(start: Callable[[], Any], data: bytes, room: int) -> bytes:
    """Decode the frames that follow one another in `data`, up to `room` bytes."""
    decoded = b""
    for _ in range(MAX_FRAMES):
        frame = start()
        piece: bytes = frame.decompress(data, room - len(decoded))
        decoded += piece
        if len(decoded) >= room:
            return decoded
        if not frame.eof:
            break
        if not (data := frame.unused_data):
            return decoded
    raise EOFError


def _gzip(data: bytes, room: int) -> bytes:
    return _frames(lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), data, room)


def _deflate(data: bytes, room: int) -> bytes:
    # Some servers leave out the zlib wrapper, whose first byte names method 8.
    window_bits = zlib.MAX_WBITS if data[0] & 0x0F == 8 else -zlib.MAX_WBITS
    return _frames(lambda: zlib.decompressobj(window_bits), data, room)


def _zstd(data: bytes, room: int) -> bytes:
    return _frames(zstd.ZstdDecompressor, data, room)


def _brotli(data: bytes, room: int) -> bytes:
    stream = brotli.Decompressor()
    decoded: bytes = stream.process(data, output_buffer_limit=room)
    if len(decoded) < room and not stream.is_finished():
        raise EOFError
    return decoded


_DECODERS = {"gzip": _gzip, "deflate": _deflate, "br": _brotli, "zstd": _zstd}


def _name(coding: str) -> str:
    return coding.strip().lower().removeprefix("x-")


def _codings(content_encoding: str | None) -> list[str]:
    names = map(_name, (content_encoding or "").split(","))
    return [name for name in names if name not in ("", "identity")]


def is_gzip(content_encoding: str) -> bool:
    """Whether the outermost coding is gzip."""
    return _codings(content_encoding)[-1:] == ["gzip"]


def decode(body: bytes, content_encoding: str | None, limit: int) -> bytes:
    """The body without its codings. Raises `too_large` past `limit` bytes, or `invalid_request`."""
    codings = _codings(content_encoding) if content_encoding and body else []
    if len(codings) > MAX_CODINGS or any(coding not in _DECODERS for coding in codings):
        raise Problem(
            Code.INVALID_REQUEST,
            f"The body's Content-Encoding is not one of {', '.join(_DECODERS)}.",
        )
    for coding in reversed(codings):
        try:
            body = body and _DECODERS[coding](body, limit + 1)
        except (EOFError, zlib.error, brotli.error, zstd.ZstdError):
            raise Problem(Code.INVALID_REQUEST, f"The body is not valid {coding} data.") from None
        if len(body) > limit:
            break
    if len(body) > limit:
        raise Problem(Code.TOO_LARGE, f"The body is over {limit:,} bytes once decoded.")
    return body


def accepts(accept_encoding: str | None, content_encoding: str | None) -> bool:
    """Whether a caller can read a body in this encoding. One that names none gets plain bytes."""
    welcome = {}
    for entry in (accept_encoding or "").split(","):
        coding, _, weight = entry.lower().partition(";")
        is_zero = "0" in weight and not weight.strip(" \tq=0.")
        welcome[_name(coding)] = not is_zero
    return all(welcome.get(name, welcome.get("*", False)) for name in _codings(content_encoding))

"""Turns a caller's bytes into requests, one at a time. It does no I/O and keeps no time.

llhttp, through httptools, judges the header fields and decodes chunks. The request line is read
here, because llhttp knows only a fixed list of methods and takes no target beyond ASCII.
No error quotes the request, which may hold a secret.
"""

import re
from collections.abc import Sequence
from itertools import repeat

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from msgspec import Struct

from policy.messages import Headers, shared_names
from policy.problems import Code, Problem
from proxy.wire.headers import tokens

MAX_LINE_BYTES = 32 * 1024
MAX_FIELDS = 128
MAX_TRAILER_BYTES = 256 * 1024

_REQUEST_LINE = re.compile(rb"([A-Z][A-Z0-9_-]*+) ++([!-~\x80-\xff]++) ++HTTP/1\.([01])(?=\r\n)")
_FIELD = re.compile(r"\n([^:]++):[ \t]*+(.*[^ \t\r\n]|)")  # splits what llhttp has accepted
_BLANKS = repeat(" \t")
_NEVER_IN_A_HEAD = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]|(?<!\r)\n")
_EMPTY_LINES = re.compile(rb"[\r\n]*")
_SCHEME_AND_HOST = re.compile(r"([A-Za-z]+://[^/?]*)/?")
_CHUNKED = re.compile("chunked", re.ASCII | re.IGNORECASE)
_STAND_IN_LINE = b"POST / HTTP/1.1"  # what llhttp is given in place of the request line
_ONLY_ONCE = (
    "Content-Length", "Content-Location", "Content-Range", "Content-Type", "ETag", "Host",
    "Max-Forwards", "Server", "Transfer-Encoding", "User-Agent",
)  # fmt: skip


class RequestHead(Struct, gc=False):
    method: str
    target: str  # path and query, byte for byte
    headers: Headers
    is_http11: bool
    keep_alive: bool
    site: str = ""  # the target of a CONNECT, or the scheme and host of a target that has them


class RequestParser:
    """Add bytes to `buffer`. Call `next_head`, and then `next_piece` for as long as `in_body`.

    Both raise a Problem for what cannot be read, and nothing after that may be read either.
    """

    def __init__(self, *, takes_connect: bool = False) -> None:
        self._takes_connect = takes_connect
        self.buffer = bytearray()
        self.in_body = False
        self.left_bytes = 0  # of a body with a Content-Length
        self._chunks: _ChunkDecoder | None = None
        self._offers_upgrade = False
        self._llhttp: HttpRequestParser | None = None
        # These hold the last request's field names, bare and with a line feed before each.
        self._names: Sequence[str] = []
        self._line_starts: list[str] = []
        # The last request's fields, as they came and as they were read, if it had nothing more.
        self._last_lines: bytearray | None = None
        self._last_headers = Headers()
        # These say how much of an unfinished head has been checked.
        self._checked_bytes = self._checked_lines = 0

    @property
    def is_at_safe_end(self) -> bool:
        """Whether the request is over, and what follows may be taken for the next one.

        A proxy in front may disagree on where a chunked body ends, or on whether an upgrade has
        begun. A request after chunks, or pipelined behind an offer, could thus be a smuggled one.
        """
        return not (self.in_body or self._chunks or (self._offers_upgrade and self.buffer))

    def next_head(self) -> RequestHead | None:
        """The next request's head, or None until all of it has arrived."""
        buffer = self.buffer
        if buffer and buffer[0] in b"\r\n":  # RFC 9112, 2.2: some clients end a body with these
            del buffer[: _EMPTY_LINES.match(buffer).end()]  # type: ignore[union-attr]
        end = buffer.find(b"\r\n\r\n", self._checked_bytes and max(self._checked_bytes - 3, 0))
        if end < 0:
            self._check_unfinished_head()
            return None
        self._checked_bytes = self._checked_lines = 0
        if end > MAX_LINE_BYTES:
            _check_lengths(buffer[:end], is_first=True)
        line = _REQUEST_LINE.match(buffer)
        if not line:
            raise _malformed()
        raw_method, raw_target, minor_version = line.groups()
        lines = buffer[line.end() : end + 4]
        # A caller's reads mostly differ only in their first line.
        is_repeat = lines == self._last_lines
        headers = self._last_headers.copy() if is_repeat else self._read_fields(lines)
        del buffer[: end + 4]

        method, target = raw_method.decode(), raw_target.decode("utf-8", "surrogateescape")
        site = ""
        if target[0] != "/" or "#" in target or method == "CONNECT":
            is_tunnel = method == "CONNECT" and self._takes_connect
            site, target = (target, "/") if is_tunnel else _site_and_path(method, target)
            if is_tunnel:  # After a CONNECT with `Connection: close`, it would read no more.
                self._llhttp = None
        is_http11 = minor_version == b"1"
        if is_http11 and "host" not in headers:
            raise Problem(Code.INVALID_REQUEST, "Missing 'Host' header in request.")
        keep_alive = is_http11
        if "connection" in headers:
            keep_alive = _asks_to_keep(headers, is_http11)
        if not is_repeat:
            self._expect_body(headers)
            self._last_lines = None
            if keep_alive and end <= MAX_LINE_BYTES and not (self.in_body or self._offers_upgrade):
                self._last_lines, self._last_headers = lines, headers.copy()
        return RequestHead(method, target, headers, is_http11, keep_alive, site)

    def next_piece(self) -> bytes:
        """As much of the body as has arrived since the last piece, which may be nothing."""
        if not self.in_body:
            return b""
        if self._chunks:
            piece = self._chunks.decode(self.buffer)
            self.buffer.clear()
            self.in_body = not self._chunks.has_ended
            return piece
        piece = bytes(self.buffer[: self.left_bytes])
        del self.buffer[: self.left_bytes]
        self.left_bytes -= len(piece)
        self.in_body = self.left_bytes > 0
        if self._llhttp:
            self._llhttp.feed_data(piece)  # it must pass the body to reach the next head
        return piece

    def _read_fields(self, lines: bytearray) -> Headers:
        self._llhttp = self._llhttp or HttpRequestParser(None)
        self._offers_upgrade = False
        try:
            self._llhttp.feed_data(_STAND_IN_LINE + lines)
        except HttpParserUpgrade:
            self._offers_upgrade = True
            self._llhttp = None  # it skips the body of such a request, so it has lost its place
        except HttpParserError:
            raise _malformed() from None
        text = lines[:-4].decode("utf-8", "surrogateescape")
        # A caller's requests mostly have the same names in the same order. Such a head is cut at
        # every ": " and line break, and any other head fails to put those names in their places.
        parts = text.replace("\r", ": ").split(": ")
        if parts[1::2] == self._line_starts:
            values = map(str.strip, parts[2::2], _BLANKS)
            return Headers(zip(self._names, values))  # noqa: B905 (llhttp has seen each colon)
        fields = _FIELD.findall(text)
        names = shared_names(name for name, _ in fields)
        headers = Headers(zip(names, (value for _, value in fields), strict=True))
        _check_names(headers)
        self._names, self._line_starts = names, [f"\n{name}" for name in names]
        return headers

    def _expect_body(self, headers: Headers) -> None:
        """llhttp has refused a length that is no number, and one beside a Transfer-Encoding."""
        if "transfer-encoding" in headers:
            if not _CHUNKED.fullmatch(headers["Transfer-Encoding"]):
                cause = "The only Transfer-Encoding accepted is chunked."
                raise Problem(Code.INVALID_REQUEST, cause)
            self._chunks, self._llhttp, self.in_body = _ChunkDecoder(), None, True
            return
        try:
            self.left_bytes = int(headers.get("content-length", 0))
        except ValueError:  # Python reads no number with thousands of digits, even leading zeros
            raise _malformed() from None
        self._chunks, self.in_body = None, self.left_bytes > 0

    def _check_unfinished_head(self) -> None:
        """Refuses early what can never become a head, which also bounds the buffer."""
        buffer, start = self.buffer, self._checked_bytes
        if _NEVER_IN_A_HEAD.search(buffer, start):
            raise _malformed()
        line_start = buffer.rfind(b"\n", 0, start) + 1
        _check_lengths(buffer[line_start:], is_first=not line_start)
        self._checked_bytes = len(buffer)
        self._checked_lines += buffer.count(b"\n", start)
        if self._checked_lines and not line_start and not _REQUEST_LINE.match(buffer):
            raise _malformed()
        if self._checked_lines > 1 + MAX_FIELDS:
            raise _too_many_fields()


class _ChunkDecoder:
    """Decodes one chunked body, and drops its trailers. The `on_*` methods are llhttp's calls."""

    def __init__(self) -> None:
        self.has_ended = False
        self._pieces: list[bytes] = []
        self._bytes_since_piece = 0
        self.on_body = self._pieces.append
        self._llhttp = HttpRequestParser(self)
        self._llhttp.feed_data(_STAND_IN_LINE + b"\r\nTransfer-Encoding: chunked\r\n\r\n")

    def decode(self, data: bytearray) -> bytes:
        try:
            self._llhttp.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            if not self.has_ended:
                cause = "The chunks of the request's body are malformed."
                raise Problem(Code.INVALID_REQUEST, cause) from None
        piece = b"".join(self._pieces)
        self._pieces.clear()
        self._bytes_since_piece = 0 if piece else self._bytes_since_piece + len(data)
        if self._bytes_since_piece > MAX_TRAILER_BYTES and not self.has_ended:
            cause = f"A chunk's extensions or the trailers exceed {MAX_TRAILER_BYTES} bytes."
            raise Problem(Code.TOO_LARGE, cause)
        return piece

    def on_message_begin(self) -> None:
        if self.has_ended:
            raise HttpParserError("another request follows")

    def on_message_complete(self) -> None:
        self.has_ended = True


def _site_and_path(method: str, target: str) -> tuple[str, str]:
    if method == "CONNECT":
        cause = (
            "This port takes no CONNECT: use its address as the tool's base URL, or set `forward` "
            "and use that port as the proxy."
        )
        raise Problem(Code.INVALID_REQUEST, cause)
    if "#" in target:  # tools differ on where such a path ends, so no route can be sure
        raise Problem(Code.INVALID_REQUEST, "The target has a '#' in it: write it as %23.")
    if target == "*":
        return "", target
    if absolute := _SCHEME_AND_HOST.match(target):
        return absolute[1], "/" + target[absolute.end() :]
    raise _malformed()


def _asks_to_keep(headers: Headers, is_http11: bool) -> bool:
    if is_http11 and headers.getall("connection") == ["keep-alive"]:  # most clients send this
        return True
    options = tokens(headers, "Connection")
    return "close" not in options and (is_http11 or "keep-alive" in options)


def _check_names(headers: Headers) -> None:
    if len(headers) > MAX_FIELDS:
        raise _too_many_fields()
    if len(set(map(str.lower, headers))) < len(headers):
        for name in _ONLY_ONCE:
            if len(headers.getall(name, ())) > 1:
                raise Problem(Code.INVALID_REQUEST, f"Duplicate '{name}' header found.")


def _check_lengths(lines: bytearray, *, is_first: bool) -> None:
    """Checks each line of a head. `is_first` says that they begin with the request line."""
    for line in lines.removesuffix(b"\r").split(b"\r\n"):
        length = max(map(len, line.split(b" ", 2))) if is_first else len(line) - len(": ")
        if length > MAX_LINE_BYTES:
            cause = f"The target or a header field is longer than {MAX_LINE_BYTES} bytes."
            raise Problem(Code.TOO_LARGE, cause)
        is_first = False


def _too_many_fields() -> Problem:
    return Problem(Code.TOO_LARGE, f"The request has more than {MAX_FIELDS} header fields.")


def _malformed() -> Problem:
    return Problem(
        Code.INVALID_REQUEST,
        "The request is not valid plain HTTP/1.1: its first line, a header field or the framing "
        "of its body is malformed.",
    )

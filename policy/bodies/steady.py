"""A body less what its client makes up on each try: the time in a gzip header, and boundaries.

This is for the bodies whose parsed `Content` does not leave those out already.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import chain

from policy.bodies import encodings, forms
from policy.bodies.content import MAX_PARSED_BYTES, Content
from policy.bodies.slices import give_way
from policy.messages import Body, Headers
from policy.problems import Problem

_MAX_DELIMITERS = 4 * forms.MAX_FIELDS
_HEAD_BYTES = 2048  # how far past a delimiter its part's Content-Type is looked for
_LOOKAHEAD_BYTES = 2 * _HEAD_BYTES
_MULTIPART = re.compile(
    rb"^content-type:[ \t]*multipart/(?:.|\n[ \t])*?;\s*boundary="
    rb'(?:"([^"\r\n]{1,256})"|([^";\s]{1,256})(?![^;\s]))',
    re.IGNORECASE | re.MULTILINE,
)
_DELIMITER_END = re.compile(rb"(--)?[ \t]*\r?\n")
_HEAD_END = re.compile(rb"\n(?:\r?\n|--)")


def has_nested_parts(content: Content) -> bool:
    return content.kind == "multipart" and any(
        "multipart/" in part.content_type and "boundary=" in part.content_type
        for part in content.data
    )


def steady_bytes(body: Body, headers: Headers) -> Iterable[bytes] | None:
    """A kind, then bytes that are equal only for bodies that say the same.

    None if nothing can be left out of the body as it came.
    """
    if encoding := ",".join(headers.getall("content-encoding", ())):
        if (decoded := _decoded(body, encoding)) is None:
            return _without_gzip_time(body, encoding)
        body = decoded
    content_type = "content-type:" + headers.get("content-type", "")
    if named := _MULTIPART.match(content_type.encode(errors="surrogatepass")):
        with suppress(OverflowError):
            return b"parts\xff", _digest_pieces(_pieces(body.chunks(), named[1] or named[2]))
    return chain([b"bytes\xff"], body.chunks()) if encoding else None


def _decoded(body: Body, encoding: str) -> Body | None:
    if body.size <= MAX_PARSED_BYTES:
        with suppress(Problem):
            return Body(encodings.decode(b"".join(body.chunks()), encoding, MAX_PARSED_BYTES))
    return None


def _without_gzip_time(body: Body, encoding: str) -> Iterable[bytes] | None:
    """A client compresses the same bytes the same way, so a large body need not be decoded."""
    chunks = body.chunks()
    first = next(chunks, b"")
    if not (encodings.is_gzip(encoding) and first.startswith(b"\x1f\x8b\x08") and first[8:9]):
        return None
    return chain([b"gzip\xff", first[3:4], first[8:]], chunks)


def _digest_pieces(pieces: Iterable[bytes | None]) -> bytes:
    """Each stretch has a digest of its own, so that no content can pass for a boundary."""
    whole, stretch = blake2b(), blake2b()
    for piece in chain(pieces, [None]):
        if piece is None:
            whole.update(stretch.digest())
            stretch = blake2b()
        else:
            stretch.update(piece)
    return whole.digest()


def _pieces(chunks: Iterable[bytes], boundary: bytes) -> Iterator[bytes | None]:
    """A multipart body with None for each boundary, at any depth and with either line ending.

    Raises OverflowError if too many lines start like a delimiter.
    """
    boundaries, room = [boundary], _MAX_DELIMITERS
    data = b"\n"  # A delimiter may be the first line or the last.
    for chunk in chain(chunks, [None]):
        data += b"\n" if chunk is None else chunk
        stop = len(data) if chunk is None else len(data) - _LOOKAHEAD_BYTES
        done = at = 0
        while boundaries and 0 <= (found := data.find(b"\n--" + boundaries[-1], at)) < stop:
            if (room := room - 1) < 0:
                raise OverflowError
            give_way()
            at = found + 3 + len(boundaries[-1])
            if not (ending := _DELIMITER_END.match(data, at, at + _HEAD_BYTES)):
                continue
            yield from (data[done : found + 3], None)
            done = at
            if ending[1]:
                boundaries.pop()
                continue
            end = _HEAD_END.search(data, at, at + _HEAD_BYTES)
            if end and (nested := _MULTIPART.search(data, at, end.start())):
                group = 1 if nested[1] else 2
                boundaries.append(nested[group])
                yield from (data[done : nested.start(group)], None)
                done = at = nested.end(group)
        kept = max(at, stop)
        yield data[done:kept]
        data = data[kept:]

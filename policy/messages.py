"""Requests and replies as values, with no socket behind them."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TYPE_CHECKING, TypeVar

from msgspec import Struct, field
from multidict import CIMultiDict, istr

# Keeps order, letter case and repeats. Bytes that are not UTF-8 are held as surrogate escapes.
# A name is found three times sooner if it is asked for in lower case.
if TYPE_CHECKING:
    Headers = CIMultiDict[str]
else:  # A call through the generic alias would take half as long again.
    Headers = CIMultiDict

CHUNK_BYTES = 256 * 1024
_REMEMBERED_LAYOUTS = 256
_LONGEST_REMEMBERED_LAYOUT = 2048  # characters

T = TypeVar("T")

# As a pattern, and apart from Connection itself and the fields that it names.
HOP_BY_HOP = (
    "keep-alive|proxy-authenticate|proxy-authorization|proxy-connection|te|trailer"
    "|transfer-encoding|upgrade"
)


def per_layout(work: Callable[[tuple[str, ...]], T]) -> Callable[[Iterable[str]], T]:
    """Remembers what `work` makes of a message's layout: its header names, in their order.

    A caller or a tool uses much the same few layouts for all its messages.
    """
    results: dict[tuple[str, ...], T] = {}

    def result_for(headers: Iterable[str]) -> T:
        names = tuple(headers)
        try:
            return results[names]
        except KeyError:
            if len(results) >= _REMEMBERED_LAYOUTS:
                results.clear()
        result = work(names)
        if sum(map(len, names)) <= _LONGEST_REMEMBERED_LAYOUT:
            results[names] = result
        return result

    return result_for


@per_layout
def shared_names(names: tuple[str, ...]) -> list[istr]:
    """One set of names for all messages of a layout, which makes it quick to recognise."""
    return list(map(istr, names))


def read_fields(lines: bytes) -> Headers:
    """From names and values in turn, with a line break between each two."""
    texts = lines.decode("utf-8", "surrogateescape").split("\n")
    names = shared_names(texts[::2])
    return Headers(zip(names, texts[1::2]))  # noqa: B905 (no lines are one empty text)


def has_any_of(*wanted: str) -> Callable[[Headers], bool]:
    """A test for whether a message has a header with one of these names, given in lower case."""
    return per_layout(lambda names: any(name.lower() in wanted for name in names))


class Body(Struct):
    """A request body: `data` in memory or, for a large one, a temporary `file`."""

    data: bytes = b""
    file: IO[bytes] | None = None

    @property
    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size if self.file else len(self.data)

    def chunks(self) -> Iterator[bytes]:
        """The content from its start, any number of times."""
        if self.file:
            for offset in range(0, self.size, CHUNK_BYTES):
                yield os.pread(self.file.fileno(), CHUNK_BYTES, offset)
        elif self.data:
            yield self.data


class Request(Struct):
    method: str
    target: str  # path and query, byte for byte, less the upstream's prefix
    headers: Headers
    body: Body = field(default_factory=Body)


class Reply(Struct):
    status: int
    headers: Headers
    body: bytes = b""  # still in its Content-Encoding
    reason: str = ""
    # Whether the body had no length and no chunks. It is set only if the outcome depends on it.
    ends_at_close: bool = False

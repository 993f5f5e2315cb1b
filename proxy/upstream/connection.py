"""One connection to a tool. It carries one exchange at a time and never repeats a request."""

import asyncio
import select
from collections.abc import Callable
from time import monotonic
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from policy.messages import Request, read_fields
from proxy.upstream.failures import NoAnswer, NoDescriptor, NotSent
from proxy.upstream.response import Response
from proxy.upstream.reuse import KeepAlive
from proxy.upstream.upload import Upload
from proxy.wire import descriptors

MAX_HEAD_BYTES = 256 * 1024
ONE_WRITE_BYTES = 64 * 1024
FLUSH_S = 60.0
# A close that follows a request within a round trip and this much may have crossed it.
CROSSING_S = 0.05


class ToolConnection(asyncio.Protocol):
    """The `on_*` methods are the parser's callbacks.

    `on_idle` is called when it is free for another request. `on_idle_close` is told how long it had
    been idle when the tool closed it.
    """

    transport: asyncio.Transport

    def __init__(
        self, on_idle: Callable[["ToolConnection"], None], on_idle_close: Callable[[float], None]
    ) -> None:
        self.idle_since_s = 0.0
        self.keep_alive = KeepAlive()
        self._on_idle, self._on_idle_close = on_idle, on_idle_close
        self._is_between_replies = False  # one has ended, and no other has begun
        self._sent_s = 0.0
        self.loop = asyncio.get_running_loop()
        self._parser: HttpResponseParser | None = None
        self._poll: select.poll | None = None
        self._reusable = True
        self._request: Request | None = None  # set for as long as an exchange is open
        self._head: asyncio.Future[Response] | None = None  # set until the final head has come
        self._response: Response | None = None
        self._upload: Upload | None = None
        self._source: asyncio.Transport | None = None  # the caller's end of a tunnel
        self._reason = b""
        self._fields: list[bytes] = []  # names and values in turn
        self._bytes_since_body = 0
        self._arrived = False

    def exchange(
        self,
        reply_head: asyncio.Future[Response],
        request: Request,
        head: bytes,
        before_send: Callable[[], None] | None,
    ) -> None:
        """Writes the request, or raises. `reply_head` ends with a Response or with NoAnswer."""
        if self.transport.is_closing():
            raise NotSent("connection_terminated", "the connection was closed before it was used")
        if before_send:
            before_send()
        self._request, self._head = request, reply_head
        self._sent_s = monotonic()
        self._bytes_since_body = 0
        self._arrived = False
        body = request.body
        if body.file is None and len(body.data) <= ONE_WRITE_BYTES:
            self.transport.write(head + body.data)
        else:
            try:
                self._upload = Upload(self.transport, body)
            except OSError as error:
                self._request = self._head = None
                descriptors.make_room()
                raise NoDescriptor from error
            self._upload.proceed()
            self.transport.write(head)

    def is_still_open(self) -> bool:
        """Asks the system about an idle connection, as the event loop may not have heard yet."""
        if self.transport.is_closing():
            return False
        if self._poll is None:
            self._poll = select.poll()
            self._poll.register(self.transport.get_extra_info("socket").fileno(), select.POLLIN)
        if not self._poll.poll(0):
            return True
        self._report_idle_close()
        self.transport.abort()
        return False

    def close(self) -> None:
        """Closes a connection that has no exchange open."""
        self._is_between_replies = False
        self.transport.close()

    def abandon(self) -> None:
        self._is_between_replies = False
        if self._source:  # the caller's last frames may still be on their way out
            self.transport.close()
            self.loop.call_later(FLUSH_S, self.transport.abort)
        else:
            self.transport.abort()
        self._fail("connection_terminated", "the sidecar closed the connection")

    def pause_reading(self) -> None:
        # The tool's idle timer may start long before the end of this reply is read.
        self._reusable = False
        if not self.transport.is_closing():
            self.transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def pipe_from(self, source: asyncio.Transport) -> Callable[[bytes], None]:
        """After a 101: a writer to the tool, which pauses `source` while the tool lags."""
        self._source = source

        def write(data: bytes) -> None:
            if not self.transport.is_closing():
                self.transport.write(data)

        return write

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def pause_writing(self) -> None:
        if self._upload:
            self._upload.pause()
        elif self._source and not self._source.is_closing():
            self._source.pause_reading()

    def resume_writing(self) -> None:
        if self._upload:
            self._upload.proceed()
        elif self._source and not self._source.is_closing():
            self._source.resume_reading()

    def data_received(self, data: bytes) -> None:
        if self._request is None:  # it answers nothing, and must not pass for the next reply
            self._report_idle_close()
            self.transport.abort()
            return
        if self._response and self._response.status == 101:
            self._response.feed(data)
            return
        self._bytes_since_body += len(data)
        try:
            (self._parser or self._new_parser()).feed_data(data)
        except HttpParserUpgrade as upgrade:
            if self._response and (rest := data[upgrade.args[0] :]):
                self._response.feed(rest)
        except HttpParserError:
            self._reusable = False
            if not self._arrived:
                self._reject("http_protocol_error", "the reply is not valid HTTP")
        if self._arrived:
            self._finish()
        elif self._bytes_since_body > MAX_HEAD_BYTES:
            self._reject("http_response_header_section_size", "the reply's head is too large")

    def eof_received(self) -> None:
        self._report_idle_close()
        self._reusable = False
        if self._response and self._response.ends_at_close:
            self._finish()
        elif self._request:
            self.transport.abort()  # a polite close would wait for an upload that nobody reads

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:
            self._report_idle_close()
        self._reusable = False
        if upload := self._upload:
            for data in upload.unread() if exc else ():
                self.data_received(data)
            upload.release()
        if self._response:
            self._fail("http_response_incomplete", "the connection ended inside the reply")
        else:
            self._fail("connection_terminated", "the connection ended before a reply")
        self._parser = None

    def on_message_begin(self) -> None:
        if self._arrived:
            raise HttpParserError("more than one reply")
        self._reason = b""
        self._fields = []

    def on_status(self, reason: bytes) -> None:
        self._reason += reason

    def on_header(self, *name_and_value: bytes) -> None:
        self._fields += name_and_value  # A trailer comes after the fields have been read.

    def on_headers_complete(self) -> None:
        assert self._parser and self._request and self._head
        status = self._parser.get_status_code()
        if status < 100 or (status == 101 and "Upgrade" not in self._request.headers):
            raise HttpParserError("not an answer to this request")
        if status < 200 and status != 101:
            return
        if status == 101 or not self._parser.should_keep_alive():
            self._reusable = False
        reason = self._reason.decode("utf-8", "surrogateescape")
        headers = read_fields(b"\n".join(map(bytes.rstrip, self._fields)))
        self._response = Response(self, status, reason, headers)
        if status == 408:  # which some servers send as they close an idle connection
            self._report_idle_close()
        self._is_between_replies = False
        self.keep_alive.note_reply(headers, monotonic() - self._sent_s)
        if self.keep_alive.requests_left < 1:
            self._reusable = False
        if status == 204 and _declares_body(self._response):
            self._reusable = False  # it may yet come, and would spoil another call's reply
        self._bytes_since_body = 0
        self._arrived = self._request.method == "HEAD"
        head, self._head = self._head, None
        if head.cancelled():
            self._reusable = False  # its sender is about to abandon it
        else:
            head.set_result(self._response)

    def on_body(self, piece: bytes) -> None:
        if self._arrived or not self._response:
            raise HttpParserError("a body where none belongs")
        self._bytes_since_body = 0
        if piece:
            self._response.feed(piece)

    def on_message_complete(self) -> None:
        if self._response and self._response.status != 101:
            self._arrived = True

    def _new_parser(self) -> HttpResponseParser:
        self._parser = HttpResponseParser(self)
        # The tool has acted by now, so a sloppy head is worth reading. Its framing is never
        # relayed, so the caller cannot come to read the message differently.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        return self._parser

    def _finish(self) -> None:
        assert self._request and self._response
        response, upload = self._response, self._upload
        if self._request.method == "HEAD":
            self._parser = None  # it is waiting for the body that the head described
        self._request = self._response = None
        response.end()
        if upload and not upload.finished:
            if response.status < 300:  # the tool said yes early, and may still want the rest
                upload.close_when_written()
                self.loop.call_later(FLUSH_S, self.transport.abort)
            else:
                self.transport.abort()
            return
        if upload:
            upload.release()
            self._upload = None
        if self._reusable:
            self._is_between_replies, self.idle_since_s = True, monotonic()
            self._on_idle(self)
        else:
            self.transport.close()

    def _report_idle_close(self) -> None:
        """The tool has closed the connection. That counts unless it came long after a request."""
        now_s = monotonic()
        crossed_until_s = self._sent_s + self.keep_alive.round_trip_s + CROSSING_S
        if self._is_between_replies and (self._request is None or now_s < crossed_until_s):
            self._on_idle_close(now_s - self.idle_since_s)
        self._is_between_replies = False

    def _reject(self, proxy_error: str, cause: str) -> None:
        self.transport.abort()
        self._fail(proxy_error, cause)

    def _fail(self, proxy_error: str, cause: str) -> None:
        if self._response:
            self._response.end(NoAnswer(proxy_error, cause))
        elif self._head and not self._head.cancelled():
            self._head.set_exception(NoAnswer(proxy_error, cause))
        self._request = self._head = self._response = None


def _declares_body(response: Response) -> bool:
    headers = response.headers
    return "Transfer-Encoding" in headers or headers.get("Content-Length", "0") != "0"

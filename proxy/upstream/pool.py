"""The connections to one tool, and the single attempt made over one of them."""

import asyncio
import re
import ssl
from collections import deque
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from urllib.parse import urlsplit

from msgspec.structs import replace
from multidict import istr

from policy.messages import Headers, Request, per_layout
from policy.sites import Site
from policy.syntax import TOKEN
from proxy.upstream.connection import ToolConnection
from proxy.upstream.dialing import OuterProxy, dial, not_sent
from proxy.upstream.failures import NoDescriptor, NotSent
from proxy.upstream.response import Response
from proxy.upstream.reuse import IdleLimit
from proxy.upstream.upload import as_chunked
from proxy.wire import descriptors
from proxy.wire.bursts import in_burst
from proxy.wire.heads import encode_head, set_field
from proxy.wire.signed import signed_fields

# Whatever a tool advertises, a balancer in front of it may close an idle connection sooner.
FRESH_S = 1.0
IDLE_S = 30.0

_START_LINE = re.compile(rf"(?:{TOKEN.pattern}) [^\x00-\x20\x7f]+ HTTP/1\.1", TOKEN.flags)
# NTLM's opening message proves nobody, and the rest of its handshake needs the same connection.
_CONNECTION_LOGIN = re.compile(r"(?i:ntlm|negotiate|kerberos)\s+(?!\s|TlRMTVNTUAAB)")
_CONTENT_LENGTH, _HOST = istr("Content-Length"), istr("Host")


def tls_context(
    ca: str | Path | None = None, cert: str | Path | None = None, key: str | Path | None = None
) -> ssl.SSLContext:
    """Trusts `ca` in place of the system's authorities, and presents `cert` if there is one."""
    context = ssl.create_default_context(cafile=ca)
    context.set_alpn_protocols(["http/1.1"])
    if cert:
        context.load_cert_chain(cert, key, password="")  # never a prompt on the terminal
    return context


def _signed_framing(request: Request) -> set[str]:
    """The fields that the pool would set for itself, had the caller not signed them."""
    headers = request.headers
    if not ("connection" in headers or "expect" in headers or "transfer-encoding" in headers):
        return set()
    present = {name for name in ("connection", "expect", "transfer-encoding") if name in headers}
    return present & signed_fields(headers, request.target)


def _logs_in_connection(request: Request) -> bool:
    """Whether the tool may run every later request on the connection as this caller."""
    for value in request.headers.getall("authorization", ()):
        # Most values are bearer tokens, which the first test rules out sooner than the pattern.
        if not value.startswith("Bearer ") and _CONNECTION_LOGIN.match(value):
            return True
    return False


@per_layout
def _has_valid_names(names: tuple[str, ...]) -> bool:
    return all(map(TOKEN.fullmatch, names))


def _give_up(
    connection: ToolConnection, reply_head: asyncio.Future[Response], error: BaseException
) -> None:
    if isinstance(error, Exception):
        connection.transport.abort()
    elif isinstance(error, asyncio.CancelledError):
        # A whole reply in the same turn has passed the connection on, to the pool or a call.
        if reply_head.cancelled() or reply_head.exception():
            connection.abandon()
        else:
            reply_head.result().close()


class _Stale(Exception):
    """An idle connection proved unfit just before its use, so nothing was written to it."""


class Pool:
    """The HTTP `Transport`. It opens a connection for each call, as limits are kept elsewhere."""

    def __init__(
        self,
        url: str,
        *,
        tls: ssl.SSLContext | None = None,
        preserve_host: bool = False,
        reuse_for_writes: bool = True,
        outer: OuterProxy | None = None,
    ) -> None:
        parts = urlsplit(url)
        self._tls = (tls or tls_context()) if parts.scheme == "https" else None
        self._host = (parts.hostname or "").encode("idna").decode()
        self._port = parts.port or (443 if self._tls else 80)
        self._authority = f"[{self._host}]" if ":" in self._host else self._host
        if self._port != (443 if self._tls else 80):
            self._authority += f":{self._port}"
        self._base_path = parts.path.rstrip("/")
        # An HTTP proxy tunnels TLS, and takes a plain request with the whole URL as its target.
        self._tunnel_proxy = outer if self._tls or (outer and outer.is_socks) else None
        self._plain_proxy = None if self._tunnel_proxy else outer
        self._preserve_host = preserve_host
        self._reuse_for_writes = reuse_for_writes
        self._idle_limit = IdleLimit()
        self._idle: deque[ToolConnection] = deque()  # the most recently used is last
        self._sweep: asyncio.TimerHandle | None = None
        self._closed = False

    async def send(
        self,
        request: Request,
        *,
        repeatable: bool,
        before_send: Callable[[], None] | None = None,
        connect_timeout_s: float = 10,
    ) -> Response:
        signed = _signed_framing(request)
        # A tool that refuses an `Expect` may leave the body unread, and a caller may have signed
        # `Connection: close`. Either would spoil the connection for the next request.
        may_reuse = (repeatable or self._reuse_for_writes) and not signed
        head = self._head(request, signed, is_last=not may_reuse)
        if "transfer-encoding" in signed:
            request = replace(request, body=as_chunked(request.body))
        exchange = request, head, before_send
        sending: asyncio.Future[Response]
        may_keep = may_reuse and not _logs_in_connection(request)
        if may_reuse and (connection := self._take_idle()):
            if not may_keep:
                connection.keep_alive.requests_left = 1
            sending = in_burst(connection.loop, self._reuse, connection, repeatable, *exchange)
            try:
                return await sending
            except _Stale:  # A new connection takes its place.
                connection.close()
            except BaseException as error:
                _give_up(connection, sending, error)
                raise
        connection = await self._connect(connect_timeout_s)
        if not may_keep:
            connection.keep_alive.requests_left = 1
        sending = in_burst(connection.loop, connection.exchange, *exchange)
        try:
            return await sending
        except BaseException as error:
            _give_up(connection, sending, error)
            raise

    def close(self) -> None:
        """Closes the idle connections now, and the others when their replies have arrived."""
        self._closed = True
        if self._sweep:
            self._sweep.cancel()
        while self._idle:
            self._idle.pop().transport.abort()

    def _head(self, request: Request, signed: set[str], *, is_last: bool) -> bytes:
        headers = request.headers.copy()
        if is_last:
            headers.setdefault("Connection", "close")
        for name in ("transfer-encoding", "expect"):
            if name in headers and name not in signed:
                del headers[name]
        size = request.body.size
        if "transfer-encoding" in signed:
            headers.popall("content-length", None)
        elif size or "content-length" in headers or request.method in ("POST", "PUT", "PATCH"):
            set_field(headers, _CONTENT_LENGTH, str(size))
        target = request.target
        if target != "*":
            target = self._base_path + target
            if not target.startswith("/"):
                target = f"/{target}"
            if outer := self._plain_proxy:
                target = f"http://{self._authority}{target}"
                if outer.authorization:
                    headers["Proxy-Authorization"] = outer.authorization
        start = f"{request.method} {target} HTTP/1.1"
        if "host" not in headers:
            headers = Headers([("Host", self._authority), *headers.items()])
        elif not self._preserve_host:
            set_field(headers, _HOST, self._authority)
        # Batches and follow-up calls are built from text that no HTTP parser has checked.
        if _START_LINE.fullmatch(start) and _has_valid_names(headers):
            try:
                return encode_head(start, headers)
            except UnicodeEncodeError:
                pass
        raise NotSent("http_request_error", "the method, target or a header is not valid HTTP")

    def _take_idle(self) -> ToolConnection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    def _reuse(
        self,
        reply_head: asyncio.Future[Response],
        connection: ToolConnection,
        repeatable: bool,
        request: Request,
        head: bytes,
        before_send: Callable[[], None] | None,
    ) -> None:
        """Checks and writes in one step, since a busy event loop can put any time between two."""
        idle_s = monotonic() - connection.idle_since_s
        if not (
            connection.is_still_open()
            and (repeatable or idle_s < FRESH_S)
            and self._idle_limit.allows(connection.keep_alive, idle_s, repeatable=repeatable)
        ):
            raise _Stale
        connection.exchange(reply_head, request, head, before_send)

    async def _connect(self, timeout_s: float) -> ToolConnection:
        if descriptors.are_short_for_calls():
            raise NoDescriptor
        site = self._plain_proxy.site if self._plain_proxy else Site(self._host, self._port)
        try:
            async with asyncio.timeout(timeout_s):
                connection = await dial(
                    lambda: ToolConnection(self._keep, self._idle_limit.note_close),
                    site,
                    self._tls,
                    self._tunnel_proxy,
                )
        except OSError as error:
            # A name lookup that finds no descriptor fails as if the name were unknown.
            if descriptors.are_short_for_calls(error):
                raise NoDescriptor from error
            raise not_sent(error) from error
        if descriptors.are_short_for_calls():  # other calls took them during the name lookup
            connection.transport.abort()
            raise NoDescriptor
        return connection

    def _keep(self, connection: ToolConnection) -> None:
        if self._closed:
            connection.close()
            return
        self._idle.append(connection)
        if self._sweep is None:
            self._close_stale()

    def _close_stale(self) -> None:
        while self._idle and monotonic() - self._idle[0].idle_since_s >= IDLE_S:
            self._idle.popleft().close()
        self._sweep = None
        if self._idle:
            self._sweep = asyncio.get_running_loop().call_later(IDLE_S / 4, self._close_stale)

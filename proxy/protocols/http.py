"""Plain HTTP: a request is a call, and the tool's reply is its answer."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import closing
from dataclasses import dataclass

from msgspec.structs import replace

from policy.bodies.encodings import accepts, decode
from policy.config import Route
from policy.hints import Hints
from policy.messages import Reply, Request
from policy.parts import InParts, finish
from policy.plan import Planner
from policy.preferences import take_async_preference
from policy.problems import Code, Problem
from proxy.calls.answer import Answer
from proxy.calls.call import Call
from proxy.calls.sealed_request import seal
from proxy.lifecycle.lifecycle import Lifecycle
from proxy.lockstep import in_lockstep
from proxy.offload import SMALL_BYTES, decoded_size, offload
from proxy.protocols.http_reader import read_http_reply
from proxy.protocols.replies import accepted_reply, annotate, problem_reply, refuse_unplanned
from proxy.protocols.websocket import Handshake
from proxy.tools import Tool
from proxy.upstream.tunnel import is_websocket
from proxy.wire import Inbound
from proxy.wire.urls import MAX_BODY_BYTES, has_urls, may_rewrite_body
from store.sealing import Sealer


@dataclass(frozen=True, slots=True)
class HttpEndpoint:
    """Serves one HTTP upstream."""

    tool: Tool
    planner: Planner
    sealer: Sealer
    lifecycle: Lifecycle

    def serve(self, inbound: Inbound, target: str) -> Awaitable[object]:
        if is_websocket(inbound.headers):
            return _WebSocketCaller(self, inbound, target).serve()
        return self.lifecycle.serve(_HttpCaller(self, inbound, target))


class _HttpCaller:
    __slots__ = ("_endpoint", "_inbound", "_route", "_target")

    def __init__(self, endpoint: HttpEndpoint, inbound: Inbound, target: str) -> None:
        self._endpoint, self._inbound, self._target = endpoint, inbound, target
        self._route: Route | None = None

    async def plan(self) -> Call:
        inbound, target, router = self._inbound, self._target, self._endpoint.tool.router
        method, headers = inbound.method, inbound.headers
        body = inbound.take_body() or await inbound.read_body(router.max_body(method, target))
        request, size = Request(method, target, headers, body), decoded_size(body, headers)
        if size <= SMALL_BYTES:
            return await in_lockstep(self._plan(request), at_once=self._endpoint.lifecycle.is_idle)
        return await offload(size, finish, self._plan(request, is_large=True))

    def _plan(self, request: Request, *, is_large: bool = False) -> InParts[Call]:
        endpoint, tool = self._endpoint, self._endpoint.tool
        route, scope = tool.router.match(request)
        self._route = route
        try:
            hints = Hints.from_headers(request.headers)
            yield
            plan = yield from endpoint.planner.plan_in_parts(tool.upstream, route, scope, hints)
            yield
            forwarded = tool.forwarded(request, self._inbound.origin)
            if not route.seals:
                return Call(plan, tool, forwarded, read_http_reply)
            defer = route.outbox and take_async_preference(forwarded.headers)
            sealed = seal(endpoint.sealer, plan, forwarded, defer=defer)
            return Call(plan, tool, forwarded, read_http_reply, sealed=sealed, defer=defer)
        finally:
            if is_large:  # The call may now wait long, and must not keep its body parsed.
                scope.release()

    async def refuse(self, problem: Problem) -> None:
        name, method = self._endpoint.tool.name, self._inbound.method
        reply = problem_reply(problem, self._inbound.headers)
        await self._inbound.send(refuse_unplanned(reply, name, self._route, method, problem))

    async def respond(self, call: Call, answer: Answer) -> None:
        reply, rest = await _present(call, answer, self._inbound)
        annotate(reply.headers, call, answer)
        await self._inbound.send(reply, rest and _cut_on_problem(rest))


class _WebSocketCaller(_HttpCaller):
    """The call, with its locks and its permit, ends before the first message passes."""

    def __init__(self, endpoint: HttpEndpoint, inbound: Inbound, target: str) -> None:
        super().__init__(endpoint, inbound, target)
        self._handshake = Handshake()
        self._agreement: Reply | None = None

    async def serve(self) -> None:
        with closing(self._handshake):
            await self._endpoint.lifecycle.serve(self)
            if self._agreement:
                await self._handshake.pipe(self._inbound, self._agreement)

    async def plan(self) -> Call:
        call = await super().plan()
        return self._handshake.offer(call) if call.is_read else call

    async def respond(self, call: Call, answer: Answer) -> None:
        if not (call.is_handshake and answer.status == 101):
            await super().respond(call, answer)
            return
        self._agreement, _ = await _present(call, answer, self._inbound)
        annotate(self._agreement.headers, call, answer)


def readable(reply: Reply, accept_encoding: str | None) -> Reply:
    """A stored reply in an encoding that this caller accepts."""
    encoding = ", ".join(reply.headers.getall("content-encoding", ()))
    if not encoding or accepts(accept_encoding, encoding):
        return reply
    try:
        body = decode(reply.body, encoding, MAX_BODY_BYTES)
    except Problem:  # the caller may be able to read what the sidecar cannot
        return reply
    headers = reply.headers.copy()
    del headers["Content-Encoding"]
    return replace(reply, headers=headers, body=body)


async def _present(
    call: Call, answer: Answer, inbound: Inbound
) -> tuple[Reply, AsyncIterator[bytes] | None]:
    reply, rest = answer.reply, answer.rest
    if reply is None and call.progress.effect and call.defer and not answer.problem:
        return accepted_reply(call.progress.effect), None
    if reply is None:
        problem = answer.problem or Problem(Code.COMPLETION_UNKNOWN)
        return problem_reply(problem, inbound.headers), None
    if answer.replayed:
        reply = readable(reply, inbound.headers.get("accept-encoding"))
    # A copy, as the tool's own reply may still be on its way into the store.
    reply = Reply(reply.status, reply.headers.copy(), reply.body, reply.reason)
    rewrite_urls = "none" if inbound.is_for_tool else call.plan.upstream.rewrite_urls
    if rewrite_urls != "none" and has_urls(reply.headers):
        call.tool.rewriter.headers(reply.headers, inbound.origin)
    if may_rewrite_body(rewrite_urls, inbound.method, reply):
        rest = rest and await gather_body(reply, rest)
        if rest is None:
            size = decoded_size(reply.body, reply.headers)
            reply = await offload(size, call.tool.rewriter.body, reply, inbound.origin)
    return reply, rest


async def gather_body(reply: Reply, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes] | None:
    """Reads `rest` into `reply.body`. Returns None if that is now whole, or else what is still to
    relay of a body that is too large, or that breaks off."""
    body, left = bytearray(reply.body), None
    try:
        async for piece in _cut_on_problem(rest):
            body += piece
            if len(body) > MAX_BODY_BYTES:
                left = rest
                break
    except ConnectionError as cut:
        left = _broken_off(cut)
    reply.body = bytes(body)
    return left


async def _broken_off(cut: ConnectionError) -> AsyncIterator[bytes]:
    yield b""  # This makes it a generator, so that the cut is raised when it is read.
    raise cut


async def _cut_on_problem(rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Once a reply has begun, all that HTTP can say is that it is not whole."""
    try:
        async for piece in rest:
            yield piece
    except Problem as problem:
        raise ConnectionAbortedError(problem.cause) from None

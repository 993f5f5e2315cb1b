"""Sorts the requests to an MCP upstream into tool calls, cancels, and what passes through."""

from codecs import BOM_UTF8
from dataclasses import dataclass
from functools import partial

from policy.mcp import elicitation
from policy.mcp.messages import (
    SESSION_HEADER,
    TOOLS_CALL,
    ErrorCode,
    Message,
    Rejected,
    ToolCall,
    read_message,
    read_tool_call,
    request_id,
)
from policy.mcp.results import error_response
from policy.messages import Body, Headers, Reply, Request
from policy.plan import Planner
from policy.problems import Problem
from proxy.calls.reporting import report_refusal
from proxy.lifecycle.lifecycle import Lifecycle
from proxy.offload import decoded_size, offload
from proxy.protocols.mcp import old_transport
from proxy.protocols.mcp.exchange import Exchange, refusal_reply
from proxy.protocols.mcp.old_transport import OldTransport, may_open_stream
from proxy.protocols.mcp.passing import pass_on
from proxy.protocols.mcp.server import McpServer
from proxy.protocols.mcp.sessions import Sessions, caller_scope
from proxy.protocols.mcp.user_approval import LegacyClients, record_answer
from proxy.telemetry.log import log
from proxy.tools import outgoing
from proxy.upstream import Response
from proxy.wire import Inbound
from proxy.wire.signed import signed_fields
from store.store import Store


@dataclass(frozen=True, slots=True)
class McpEndpoint:
    server: McpServer
    sessions: Sessions
    planner: Planner
    store: Store
    lifecycle: Lifecycle

    async def serve(self, inbound: Inbound, target: str) -> None:
        server, headers, tool_call = self.server, inbound.headers, None
        message: Message = {}
        try:
            server.check_origin(inbound)
            limit_bytes = server.largest_body()
            body = _without_bom(await inbound.read_body(limit_bytes), headers, target)
            if inbound.method == "POST" or body.size:
                size = decoded_size(body, headers)
                message, tool_call = await offload(size, _read, body, headers, limit_bytes)
        except Problem as problem:
            report_refusal(server.tool.name, None, inbound.method, problem)
            return await inbound.send(rejection(problem))
        request = outgoing(Request(inbound.method, server.target_for(target), headers, body))
        if tool_call is None:
            return await self._pass_on(inbound, request, message)
        exchange = Exchange(
            server,
            self.sessions,
            self.planner,
            self.store,
            inbound,
            request,
            tool_call,
            self.lifecycle,
        )
        if tool_call.is_modern:
            await self.lifecycle.serve(exchange)
            return None
        return await exchange.serve_until_cancelled()

    async def _pass_on(self, inbound: Inbound, request: Request, message: Message) -> None:
        try:
            if held := await self._hold_back(request, message):
                return await inbound.send(held)
            transport = self.server.transport_for(inbound.method, inbound.target)
            is_first = message.get("method") == "initialize" or may_open_stream(request)
            inspect = partial(self._inspect_first_reply, request, message) if is_first else None
            return await pass_on(inbound, request, transport, self.server.rewriter, inspect)
        except OldTransport:
            return await inbound.send(self._refuse_old_transport(request, message))
        except Problem as problem:
            asked = request_id(message) if "method" in message else None
            if asked is None:
                raise
            response = error_response(ErrorCode.INTERNAL, problem.detail, asked, problem)
            return await inbound.send(refusal_reply(problem, response))

    async def _inspect_first_reply(
        self, request: Request, message: Message, response: Response
    ) -> bytes:
        if request.method == "POST":
            await self.sessions.open(self.server.tool, response.headers)
            clients = LegacyClients(self.server.tool.upstream, self.planner, self.store.ledger)
            await clients.note(caller_scope(request), message, response.headers)
        return await old_transport.check_opening(self.server.tool.transport, request, response)

    def _refuse_old_transport(self, request: Request, message: Message) -> Reply:
        cause = f"The connection is refused, as {old_transport.CAUSE}."
        problem = Rejected(ErrorCode.INVALID_REQUEST, cause, request_id(message))
        report_refusal(self.server.tool.name, None, request.method, problem)
        log("warning", upstream=self.server.tool.name, message=cause)
        reply = rejection(problem)
        reply.reason = old_transport.SUMMARY  # most clients show the status line and no body
        return reply

    async def _hold_back(self, request: Request, message: Message) -> Reply | None:
        """The sidecar's own answer to a message that the server is not to see, or not yet."""
        if approval_id := elicitation.answered_approval(message):
            await record_answer(self.store.ledger, approval_id, message.get("result"))
            return Reply(202, Headers())
        if request.method == "DELETE" and SESSION_HEADER in request.headers:
            call_id, status = None, 200
        elif message.get("method") == "notifications/cancelled":
            call_id, status = request_id(message.get("params"), "requestId"), 202
            if call_id is None:
                return None
        else:
            return None
        is_held = await self.sessions.cancel(self.server.tool, request, call_id)
        return Reply(status, Headers()) if is_held else None


def _without_bom(body: Body, headers: Headers, target: str) -> Body:
    """The Python SDK's error for a BOM would leave a call that never ran as unknown."""
    start = next(body.chunks()) if body.file else body.data
    if not start.startswith(BOM_UTF8) or signed_fields(headers, target):
        return body
    return Body(b"".join(body.chunks()).removeprefix(BOM_UTF8))


def _read(body: Body, headers: Headers, limit_bytes: int) -> tuple[Message, ToolCall | None]:
    """A tool call comes without its message, which would keep large arguments parsed."""
    message = read_message(body, headers, limit_bytes)
    if message.get("method") == TOOLS_CALL:
        return {}, read_tool_call(message, headers)
    return message, None


def rejection(problem: Problem) -> Reply:
    """For a request whose id may not be known, so that no tool result can answer it."""
    error, call_id, status = ErrorCode.INVALID_REQUEST, None, problem.kind.status
    if isinstance(problem, Rejected):
        error, call_id, status = problem.error, problem.request_id, problem.status
    return refusal_reply(problem, error_response(error, problem.cause, call_id, problem), status)

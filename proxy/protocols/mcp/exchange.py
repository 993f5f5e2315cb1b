"""One client's `tools/call` over HTTP, from its plan to the last byte of its answer."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

from policy.bodies import jsontext
from policy.mcp import elicitation
from policy.mcp.events import as_event
from policy.mcp.messages import ErrorCode, Message, ToolCall
from policy.mcp.results import error_response, refusal
from policy.messages import Headers, Reply, Request
from policy.plan import Planner
from policy.problems import Code, Problem
from proxy.calls.answer import Answer
from proxy.calls.call import Call
from proxy.calls.caller import NotReceived
from proxy.lifecycle.lifecycle import Lifecycle
from proxy.protocols.mcp.early_stream import EarlyStream
from proxy.protocols.mcp.server import McpServer
from proxy.protocols.mcp.sessions import Sessions, session_name
from proxy.protocols.mcp.tool_caller import ToolCaller
from proxy.protocols.mcp.user_approval import LegacyClients
from proxy.protocols.replies import annotate, problem_reply, refuse_unplanned
from proxy.wire import Inbound
from store.store import Store


def refusal_reply(problem: Problem, response: Message, status: int = 200) -> Reply:
    """`response`, with the header fields that the problem would have over plain HTTP."""
    headers = problem_reply(problem).headers
    headers["Content-Type"] = "application/json"
    return Reply(status, headers, jsontext.dumps(response))


class Exchange(ToolCaller):
    """The `Caller` of a tool call over HTTP."""

    def __init__(
        self,
        server: McpServer,
        sessions: Sessions,
        planner: Planner,
        store: Store,
        inbound: Inbound,
        request: Request,
        tool_call: ToolCall,
        lifecycle: Lifecycle,
    ) -> None:
        headers, is_alone = inbound.headers, lifecycle.is_idle
        super().__init__(
            server, planner, store, headers, request, tool_call, monotonic(), is_alone=is_alone
        )
        self._sessions, self._inbound, self._lifecycle = sessions, inbound, lifecycle
        self._output: Inbound | EarlyStream = inbound
        self._scope: asyncio.Timeout | None = None  # expiring it is how a cancel interrupts
        self._is_cancelled = self._may_be_cancelled = False
        self._has_ended = False  # the last event of its stream is written

    async def plan(self) -> Call:
        call = await super().plan()
        self._request.headers["Accept-Encoding"] = "identity"  # Events are read as they come.
        if call.plan.terms.twin and not self._tool_call.is_modern:
            call.plan.terms.session = session_name(call.tool, self._headers)
        return call

    async def _legacy_client_can_ask(self, call: Call) -> bool:
        clients = LegacyClients(call.tool.upstream, self._planner, self._store.ledger)
        return await clients.can_ask(call.plan.scope)

    def _ask_legacy_client(self, approval_id: str, question: Message) -> None:
        if isinstance(self._output, Inbound):
            self._output = EarlyStream(self._inbound, self.id)
        self._output.ask(elicitation.as_request(approval_id, question))

    async def refuse(self, problem: Problem) -> None:
        reply = refusal_reply(problem, refusal(problem, self.id))
        name = self._server.tool.name
        await self._output.send(refuse_unplanned(reply, name, self._route, "POST", problem))

    async def serve_until_cancelled(self) -> None:
        """For a legacy client, which cancels with a request of its own."""
        # This comes before the plan, which may have to wait for the server's list of tools.
        forget = self._sessions.add(self, self._server.tool, self._request)
        try:
            async with asyncio.timeout(None) as self._scope:
                await self._lifecycle.serve(self)
        except (TimeoutError, NotReceived) as ending:
            if not (self._is_cancelled or isinstance(ending, NotReceived)):
                raise
            if not self._output.replying:
                # It is an event, because a JSON reply crashes a Python client that is closing.
                headers = Headers({"Content-Type": "text/event-stream"})
                await self._output.send(Reply(200, headers, self._cancellation()))
        finally:
            self._scope = None
            if forget and (attempt := self._running_attempt()):
                attempt.add_done_callback(forget)
            elif forget:
                forget()
            if isinstance(self._output, EarlyStream):
                await self._output.close()

    @property
    def is_writing(self) -> bool:
        """A waiting write counts, as one that is cancelled just as it is admitted is sent."""
        is_under_way = self._scope is not None or self._running_attempt() is not None
        return is_under_way and not (self._call is None or self._call.is_read)

    @property
    def is_awaited(self) -> bool:
        return self._scope is not None and not self._is_cancelled

    def suspect_cancel(self) -> None:
        self._may_be_cancelled = True

    def cancel(self, cause: str) -> None:
        """As if the client had hung up, but a dropped connection would kill some clients."""
        assert self._scope is not None
        self._is_cancelled, progress = True, self._call and self._call.progress
        if progress:
            progress.cancel_cause = cause
        if self._output.replying and progress and progress.relay:
            progress.relay.leave()
        else:
            self._scope.reschedule(0)

    def _running_attempt(self) -> asyncio.Task[None] | None:
        relay = self._call and self._call.progress.relay
        return relay.task if relay and not relay.task.done() else None

    def _cancellation(self) -> bytes:
        text = "Request cancelled."
        if self._call and not self._call.is_read:
            text += " If it was sent, it runs on: repeat this very request to learn its result."
        return as_event(jsontext.dumps(error_response(ErrorCode.CANCELLED, text, self.id)))

    async def respond(self, call: Call, answer: Answer) -> None:
        if self._is_cancelled:
            raise NotReceived
        await self._repeat_open_question(call, answer)
        reply = await self._present(call, answer)
        annotate(reply.headers, call, answer)
        try:
            await self._output.send(reply, answer.rest and self._events(call, answer, answer.rest))
        except ConnectionError:
            if not self._has_ended:  # a client hangs up as soon as it has the result
                raise
        may_be_cancelled = self._may_be_cancelled and not call.is_read
        if self._is_cancelled or may_be_cancelled or self._may_be_unreadable(call):
            raise NotReceived

    async def _present(self, call: Call, answer: Answer) -> Reply:
        reply = answer.reply
        if reply is None:
            problem = answer.problem or Problem(Code.COMPLETION_UNKNOWN)
            return refusal_reply(problem, refusal(problem, self.id))
        if reply is self._reader.stored:
            reply = self._reader.verbatim
        elif answer.rest is None:
            headers = reply.headers.copy()
            headers.popall("Content-Encoding", None)
            headers["Content-Type"] = "application/json"
            response = await self._stored_response(call, answer, reply)
            return Reply(200, headers, jsontext.dumps(response))
        if self._server.rewriter:
            self._server.rewriter.headers(reply.headers, self._inbound.origin)
        return reply

    async def _events(
        self, call: Call, answer: Answer, rest: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        try:
            async for piece in rest:
                yield piece
        except Problem as problem:
            answer.problem, answer.next = problem, problem.kind.next
            yield as_event(jsontext.dumps(refusal(problem, self.id)))
        else:
            if self._is_cancelled:
                yield self._cancellation()
        self._has_ended = True
        if call.progress.effect:  # the stream began before its outcome was known
            answer.state = call.progress.effect.state
        elif not answer.problem:
            answer.state = self._reader.state

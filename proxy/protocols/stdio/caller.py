"""One client's `tools/call` over stdio."""

import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from policy.mcp import elicitation
from policy.mcp.messages import Message, ToolCall
from policy.mcp.results import refusal
from policy.messages import Body, Headers, Request
from policy.plan import Planner
from policy.problems import Code, Problem
from proxy.calls.answer import Answer
from proxy.calls.call import Call
from proxy.calls.caller import NotReceived
from proxy.calls.reporting import report_refusal
from proxy.lifecycle.lifecycle import Lifecycle
from proxy.protocols.mcp.server import McpServer
from proxy.protocols.mcp.sessions import Sessions, session_name
from proxy.protocols.mcp.tool_caller import ToolCaller
from proxy.protocols.mcp.user_approval import record_answer
from proxy.protocols.stdio.client import Client
from proxy.protocols.stdio.transport import CALL_HEADER, ClientCall, StdioTransport
from proxy.tasks import Tasks
from proxy.upstream.failures import NotSent, Paused
from store.connection import StoreUnavailable
from store.pauses import Pauses
from store.store import Store

_TIMED_OUT = re.compile(r"time[ds]?[ _-]?out|deadline", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class StdioEndpoint:
    """What a stdio session needs of its sidecar."""

    server: McpServer
    sessions: Sessions
    planner: Planner
    store: Store
    lifecycle: Lifecycle
    questions: Tasks = field(default_factory=Tasks)  # each ends with its answer, or its client


class StdioCaller(ToolCaller):
    has_default_summary = True

    def __init__(
        self,
        endpoint: StdioEndpoint,
        client: Client,
        transport: StdioTransport,
        headers: Headers,
        line: bytes,
        tool_call: ToolCall,
        arrived_s: float,
    ) -> None:
        """`headers` say of the session what a request over HTTP would."""
        self._client_call, self._call_name = ClientCall(tool_call.id), os.urandom(8).hex()
        request = Request(
            "POST", "", Headers(headers, **{CALL_HEADER: self._call_name}), Body(line)
        )
        super().__init__(
            endpoint.server,
            endpoint.planner,
            endpoint.store,
            headers,
            request,
            tool_call,
            arrived_s,
            is_alone=True,  # A session plans one call at a time.
        )
        self._lifecycle, self._client, self._transport = endpoint.lifecycle, client, transport
        self._questions = endpoint.questions

    async def serve(self, on_planned: Callable[[bool, ClientCall], Awaitable[None]]) -> None:
        """`on_planned` is told whether the call reads, and the call goes on when it returns."""
        self._on_planned = on_planned
        self._transport.client_calls[self._call_name] = self._client_call
        try:
            with suppress(NotReceived):
                await self._lifecycle.serve(self)
        finally:
            self._client_call.is_withdrawn = True
            self._client_call.sent_or_ended.set()
            del self._transport.client_calls[self._call_name]

    async def plan(self) -> Call:
        call = await super().plan()
        route, terms = call.plan.route, call.plan.terms
        if terms.twin:
            terms.session = session_name(call.tool, self._headers)
        reads = call.is_read or bool(terms.seems_to_read)
        if route.inferred and not reads:
            self._client_call.turn_s = route.wait
            self._client_call.after_waiting = self._stop_if_paused
        await self._on_planned(reads, self._client_call)
        return call

    async def _stop_if_paused(self) -> None:
        """A write waits for its turn when it is `sent` already, so a pause may come meanwhile."""
        assert self._call is not None
        try:
            pause = await Pauses(self._store.ledger).stopping(self._call.plan.terms)
        except StoreUnavailable:
            raise NotSent("proxy_internal_error", "the sidecar's store is unavailable") from None
        if pause:
            raise Paused(pause.reason)

    async def _legacy_client_can_ask(self, call: Call) -> bool:
        return elicitation.can_elicit(self._client.capabilities)

    def _ask_legacy_client(self, approval_id: str, question: Message) -> None:
        async def ask() -> None:
            if response := await self._client.ask("elicitation/create", question):
                with suppress(Problem):  # The request stays open, so a repeat asks again.
                    await record_answer(self._store.ledger, approval_id, response.get("result"))

        self._questions.spawn(ask())

    def withdraw(self, cause: str) -> None:
        """The call is not to be sent any more. A write that has been runs on."""
        self._client_call.is_withdrawn = True
        if self._call:
            self._call.progress.cancel_cause = cause

    def cancel(self, reason: str) -> bool:
        """Whether the server is to hear of the client's cancel, which would abort the call."""
        self.withdraw("client cancelled")
        call = self._call
        if call is None or not self._client_call.is_sent:
            return False
        # A person may have pressed stop, and no contract says that stopping halfway does harm.
        is_stopped = call.plan.route.inferred and not _TIMED_OUT.search(reason)
        if is_stopped and not call.is_read:
            self._transport.give_up(self.id, "its client cancelled it")
        return is_stopped or call.is_read

    async def refuse(self, problem: Problem) -> None:
        report_refusal(self._server.tool.name, self._route, "POST", problem)
        await self._client.send(refusal(problem, self.id))

    async def respond(self, call: Call, answer: Answer) -> None:
        await self._repeat_open_question(call, answer)
        client, reply = self._client, answer.reply
        if answer.rest:  # It is a task's handle, and the attempt goes on to follow the task.
            async for line in answer.rest:
                await client.send(line)
        elif reply is None:
            await client.send(refusal(answer.problem or Problem(Code.COMPLETION_UNKNOWN), self.id))
        elif reply is self._reader.stored:
            await client.send(self._reader.verbatim.body)
        else:
            await client.send(await self._stored_response(call, answer, reply))
        if not client.is_listening or self._may_be_unreadable(call):
            raise NotReceived

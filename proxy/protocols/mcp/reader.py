"""Reads the reply to a `tools/call` until its outcome is known."""

import asyncio
from functools import partial

from policy.bodies import jsontext
from policy.effect import Next, State
from policy.mcp.events import as_event
from policy.mcp.messages import Message, ToolCall, is_modern
from policy.mcp.results import (
    CUT_SHORT,
    UNFINISHED,
    as_reply,
    awaited,
    is_parse_error_with_id,
    is_refusal,
    is_tool_error,
    task_of,
    without_session,
)
from policy.mcp.sdk_errors import complaint_in, is_borne_out
from policy.messages import Reply
from policy.outcome import Outcome
from proxy.calls.answer import Answer
from proxy.calls.call import Call, Reading
from proxy.calls.judging import bytes_to_read_again
from proxy.calls.relay import Relay
from proxy.offload import offload
from proxy.protocols.mcp.client import tools_by_name
from proxy.protocols.mcp.old_transport import is_stream
from proxy.protocols.mcp.peer import Final, peer_of, read_final
from proxy.protocols.mcp.tasks import follow_task
from proxy.upstream import NoAnswer, Response
from proxy.wire.headers import for_caller

_IN_DOUBT = Outcome(State.UNKNOWN, live=True, next=Next.CHECK)


class ToolReader:
    """For a call whose client is on the line, and gets the server's own bytes."""

    __slots__ = ("_is_streaming", "state", "stored", "tool_call", "verbatim")

    verbatim: Reply  # as the server sent it

    def __init__(self, tool_call: ToolCall) -> None:
        self.tool_call = tool_call
        self._is_streaming = False
        self.state = State.SENT
        self.stored: Reply | None = None  # the same reply, as contracts and the store see it

    async def __call__(self, call: Call, response: Response, relay: Relay) -> Reading:
        tool_call = self.tool_call
        verbatim = Reply(response.status, for_caller(response.headers), b"", response.reason)
        self.verbatim = verbatim
        resumer = None if tool_call.is_modern else peer_of(call, tool_call)
        on_events = partial(self._relay, relay)
        final = await read_final(response, tool_call.id, resumer, on_events, is_resend(call))
        if final.response and final.response.get("id") != tool_call.id:
            await self._readdress(final, final.response, is_event=is_stream(response))
        result = final.response and final.response.get("result")
        if result and not call.is_read and (task := task_of(result)):
            await self._relay(relay, final.unsent)
            if relay.answer.done():
                relay.leave()
            return judged_task(call, await follow_task(peer_of(call, tool_call), task), verbatim)
        reading = await judged_with_list(call, tool_call, final, verbatim)
        verbatim.body = reading.tail = final.unsent
        self.stored, self.state = reading.reply, reading.outcome.state
        return reading

    async def _readdress(self, final: Final, response: Message, *, is_event: bool) -> None:
        """A server may replay its reply to a key's first request, whose id no client now awaits."""
        if response.get("id") is not None and self.verbatim.status < 300:
            own = response | {"id": self.tool_call.id}
            data = await offload(len(final.unsent), jsontext.dumps, own)
            final.unsent = as_event(data) if is_event else data
            for name in ("Content-Length", "Content-Encoding"):
                self.verbatim.headers.popall(name, None)

    async def _relay(self, relay: Relay, piece: bytes) -> None:
        """The head waits for the first piece, so a plain result comes with its state."""
        if not self._is_streaming:
            self._is_streaming = True
            head = Reply(self.verbatim.status, self.verbatim.headers.copy())
            head.headers.popall("Content-Length", None)  # the sidecar may have the last word
            relay.begin(Answer(head, state=State.SENT), provisional=True)
        await relay.write(piece)


def is_resend(call: Call) -> bool:
    """Whether it follows an attempt that may have happened, whose reply a server may replay."""
    effect = call.progress.effect
    return bool(effect and effect.attempts and effect.attempts[-1].ground)


def plain_reply(final: Final, head: Reply) -> Reply:
    """Raises NoAnswer for a reply that is neither a response nor an HTTP error."""
    if head.status == 303 or (head.status < 300 and not final.response):
        raise NoAnswer("http_protocol_error", "its reply is not a JSON-RPC response")
    if final.response:
        return as_reply(final.response, head.headers, head.status)
    return Reply(head.status, without_session(head.headers), final.unsent, head.reason)


def judged(call: Call, final: Final, head: Reply) -> Reading:
    reply, response = plain_reply(final, head), final.response
    if response and head.status < 300 and reply.status != 200:
        if reply.status in (UNFINISHED, CUT_SHORT):
            return Reading(_IN_DOUBT, reply, awaited_round=awaited(response, call.continues))
        if is_refusal(response, is_modern=is_modern(call.request.headers)):
            reply.status = 400
    is_tools_own = reply.status != 200 and _may_come_from_tool(call, response, head.status)
    if is_tools_own:
        reply.status = 500
    is_complaint = is_tools_own and response is not None and is_tool_error(response)
    outcome = call.judge(reply)
    return Reading(outcome, reply, is_answer=is_complaint and _may_repeat_after_error(call))


def _may_repeat_after_error(call: Call) -> bool:
    terms = call.plan.terms
    return call.plan.route.inferred and bool(terms.seems_to_read or not terms.is_checked)


async def judged_with_list(call: Call, tool_call: ToolCall, final: Final, head: Reply) -> Reading:
    """As `judged`, but asks for the server's list of tools where that can settle an unknown."""
    size = len(final.unsent) + bytes_to_read_again(call.plan)
    reading = await offload(size, judged, call, final, head)
    is_unknown = reading.outcome.state is State.UNKNOWN and reading.outcome is not _IN_DOUBT
    if call.is_read or call.has_input or not (is_unknown and final.response):
        return reading
    if not await _never_ran(call, tool_call, final.response):
        return reading
    reading.reply.status = 400
    return Reading(call.judge(reading.reply), reading.reply)


async def _never_ran(call: Call, tool_call: ToolCall, response: Message) -> bool:
    """Whether the server's SDK refused the call.

    The list is asked for afresh and in the call's own session, since sessions' tools can differ.
    """
    complaint = complaint_in(response, tool_call.name)
    if complaint is None:
        return False
    peer = peer_of(call, tool_call)
    tools = await tools_by_name(peer)
    if tools is None:
        return False
    return await asyncio.to_thread(is_borne_out, complaint, tool_call, tools.get(tool_call.name))


def _may_come_from_tool(call: Call, response: Message | None, http_status: int) -> bool:
    """A modern server picks the HTTP status by the error's code, even if the tool raised it."""
    if not (response and (is_tool_error(response) or is_parse_error_with_id(response))):
        return False
    if http_status in (400, 404) and is_modern(call.request.headers):
        return response.get("id") is not None
    return http_status < 300


def judged_task(call: Call, response: Message, head: Reply) -> Reading:
    """A task has run, so no error of its own, or of the request for its result, is a refusal."""
    reply = as_reply(response, head.headers)
    if reply.status in (UNFINISHED, CUT_SHORT):
        return Reading(_IN_DOUBT, reply)
    is_answer = is_tool_error(response) and _may_repeat_after_error(call)
    return Reading(call.judge(reply), reply, is_answer=is_answer)

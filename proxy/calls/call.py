"""A call: one request with its plan. It holds no socket, so any source can make one."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import Any, Protocol

from msgspec import Struct, field
from msgspec.structs import force_setattr

from policy.effect import READ
from policy.messages import Reply, Request
from policy.outcome import Outcome, judge
from policy.plan import Plan
from policy.record import Effect
from proxy.calls.answer import Answer
from proxy.calls.relay import Relay
from proxy.telemetry.metrics import RouteMeter, route_meter
from proxy.tools import Tool
from proxy.upstream import Response
from store.conversations import ReadStart


class Reading(Struct):
    """What a protocol made of a tool's reply, once it knows the outcome."""

    outcome: Outcome
    reply: Reply
    whole: bool = True  # `reply.body` is all of the body, so it can be replayed
    tail: bytes = b""  # the end of a relayed stream, held back until the outcome is stored
    awaited_round: str | None = None  # The tool has not finished, and waits for this input.
    is_answer: bool = False  # although unknown, it does not make a twin a retry
    keeps_connection: bool = False  # the reader has taken it over, and will close it
    observed_at_ms: int | None = None  # of a reply that the cache holds


# Reads a reply until its outcome is known, and relays it on the way if it is a stream.
Reader = Callable[["Call", Response, Relay], Awaitable[Reading]]
# Fits a request to its tool for as long as an attempt lasts, for example by opening a session.
# It is given the id of the effect, if there is one.
Prepare = Callable[[Tool, Request, str | None], AbstractAsyncContextManager[Request]]


class Span(Protocol):
    """A call's span in a trace."""

    def waited(self, reason: str, seconds: float) -> None: ...

    def attempted(self) -> None: ...

    def end(self, call: "Call", answer: Answer | None) -> None: ...


class Progress(Struct, eq=False):
    """All that changes about a call. Its source may read this even if the call is cancelled."""

    arrived_s: float = field(default_factory=monotonic)
    waited_s: float = 0.0
    token: str = ""  # what the store knows the call by
    effect: Effect | None = None  # as last seen
    relay: Relay | None = None  # from its latest attempt, while the call lasts
    reply_fields: dict[str, str] = {}  # what the cache and the limits add to its reply
    cancel_cause: str = "caller left"  # what the history says if its task is cancelled
    span: Span | None = None
    read_start: ReadStart | None = None  # of a read that its conversation may need noted


class Call(Struct, frozen=True, eq=False):
    plan: Plan
    tool: Tool
    request: Request  # as the tool is to get it, but for what an attempt adds
    read_reply: Reader

    prepare: Prepare | None = None
    sealed: bytes | None = None  # stored with the effect, for its probe, follow-ups or delivery
    continues: str | None = None  # its round, if its protocol has them
    has_input: bool = False  # it carries the input that an earlier round asked for
    is_handshake: bool = False  # of a WebSocket, so its reader must see the response
    defer: bool = False  # it goes into the outbox, for some worker to deliver
    delivers: str | None = None  # it is that delivery, of this effect
    ask_user: Callable[[str], None] | None = None  # puts a request for approval to its client
    trace_context: Mapping[str, Any] | None = None  # where else its `traceparent` may be
    listed_tools: Mapping[str, Any] = {}  # its MCP server's, if a refusal may have to name one

    progress: Progress = field(default_factory=Progress)

    # These follow from the plan. They are fields, as every stage asks for them.
    is_read: bool = False
    is_recorded: bool = False  # its effect can be looked up afterwards

    def __post_init__(self) -> None:
        terms = self.plan.terms
        is_read = terms.effect is READ
        force_setattr(self, "is_read", is_read)
        force_setattr(self, "is_recorded", not is_read or bool(terms.member or terms.provides))

    @property
    def must_reach_tool(self) -> bool:
        """Whether it is a look that its conversation owes, which no cached reply can stand for."""
        start = self.progress.read_start
        return start is not None and start.is_look_owed

    @property
    def meter(self) -> RouteMeter:
        terms = self.plan.terms
        return route_meter(terms.upstream, terms.route)

    def judge(self, reply: Reply, *, body_complete: bool = True) -> Outcome:
        plan, effect = self.plan, self.progress.effect
        return judge(plan.route, plan.scope, reply, effect, body_complete=body_complete)

"""Answers a read with a kept reply, or with the reply to an identical read that is in flight.

A reply serves another read only if both have the same stamp, which means that no write on their
resources was sent or settled between them, anywhere in the fleet. A read with barriers or a group
is admitted like any other first, and only its trip to the tool is saved.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic, time_ns

from policy import caching, identity
from policy.effect import State
from policy.messages import Reply
from policy.outcome import Outcome
from policy.problems import Code, Problem
from proxy.cache.replies import CachedReplies, CachedReply, Key
from proxy.calls import refusals
from proxy.calls.answer import Answer
from proxy.calls.call import Call, Reading
from proxy.calls.relay import Relay
from proxy.calls.waiting import WaitingRoom
from store.connection import StoreUnavailable
from store.ledger import Ledger
from store.stamps import current_stamp

STREAM_PATIENCE_S = 1.0
_COMMITTED = Outcome(State.COMMITTED, live=False, next=None)

AskTool = Callable[[], Awaitable[Reading]]


@dataclass(slots=True)
class _PendingRead:
    """A read on its way to the tool. Once it has `ended`, it has at most one of the rest."""

    ended: asyncio.Event
    shared: tuple[CachedReply, Outcome] | None = None
    problem: Problem | None = None
    was_left: bool = False  # by its caller, so one of those who joined it takes over


class Cache:
    def __init__(self, ledger: Ledger, waiting_room: WaitingRoom) -> None:
        self._ledger, self._waiting_room = ledger, waiting_room
        self._replies = CachedReplies()
        self._pending: dict[tuple[Key, int | None], _PendingRead] = {}

    async def hit(self, call: Call) -> Answer | None:
        """The short way, with no lock, for a read that nothing orders."""
        terms = call.plan.terms
        if call.must_reach_tool:
            return None
        if call.is_recorded or terms.needs or not (entry := self._find(call, _key(call))):
            return None
        if terms.resources:
            ledger = self._ledger
            shard = ledger.shards.of_tenant(call.plan.tenant)
            try:
                if await current_stamp(ledger, shard, terms.resources) != entry.stamp:
                    return None
            except StoreUnavailable as failure:
                raise refusals.store_down(failure) from None
        reply = _serve(call, entry, "hit")
        return Answer(reply, state=State.COMMITTED, observed_at_ms=entry.observed_at_ms)

    async def read(
        self, call: Call, relay: Relay, unsettled: list[str], ask_tool: AskTool
    ) -> Reading:
        """For a read that has been admitted, with the unknown effects on its resources."""
        if (
            unsettled
            or call.has_input
            or call.must_reach_tool
            or caching.bypasses(call.request.headers)
        ):
            _report(call, "bypass", "fwd=bypass")
            return await ask_tool()
        key = _key(call)
        stamp = (
            call.progress.effect.stamp
            if call.progress.effect and call.plan.terms.resources
            else None
        )
        if (entry := self._find(call, key)) and entry.stamp == stamp:
            return _reading(call, entry, _COMMITTED, "hit")

        wants_its_own = not _oldest_wanted_s(call)
        while not wants_its_own and (pending := self._pending.get((key, stamp))):
            await self._join(call, pending)
            if problem := pending.problem:
                raise Problem(
                    problem.code,
                    problem.cause,
                    retry_after_s=problem.retry_after_s,
                    proxy_error=problem.proxy_error,
                )
            if pending.shared and caching.fits(pending.shared[0].variant, call.request.headers):
                entry, outcome = pending.shared
                return _reading(call, entry, outcome, "joined")
            if not pending.was_left:
                break
        _report(call, "miss", "fwd=request" if wants_its_own else "fwd=miss")
        return await self._lead(call, relay, ask_tool, key, stamp)

    async def _join(self, call: Call, pending: _PendingRead) -> None:
        self._waiting_room.enter(call, "resource")
        try:
            await pending.ended.wait()
        finally:
            self._waiting_room.leave(call)

    async def _lead(
        self,
        call: Call,
        relay: Relay,
        ask_tool: AskTool,
        key: Key,
        stamp: int | None,
    ) -> Reading:
        pending, asked_s = _PendingRead(asyncio.Event()), monotonic()
        self._pending.setdefault((key, stamp), pending)

        def end() -> None:
            if self._pending.get((key, stamp)) is pending:
                del self._pending[key, stamp]
            pending.ended.set()

        def on_answer(answer: "asyncio.Future[Answer | None]") -> None:
            # A stream may never end, and those who joined it are getting none of it.
            if not answer.cancelled() and (given := answer.result()) and given.rest:
                asyncio.get_running_loop().call_later(STREAM_PATIENCE_S, end)

        relay.answer.add_done_callback(on_answer)
        try:
            reading = await ask_tool()
        except Problem as problem:
            # A refusal is this call's own: another may have more patience, or a smaller group.
            pending.was_left = problem.code is Code.OVERLOADED
            pending.problem = None if pending.was_left else problem
            raise
        except asyncio.CancelledError:
            answer = relay.answer
            given = answer.result() if answer.done() and not answer.cancelled() else None
            pending.problem = given.problem if given else None  # its time was up
            pending.was_left = True
            raise
        else:
            pending.shared = self._keep(call, reading, key, stamp, asked_s)
            return reading
        finally:
            end()

    def _keep(
        self, call: Call, reading: Reading, key: Key, stamp: int | None, asked_s: float
    ) -> tuple[CachedReply, Outcome] | None:
        """Returns what those who joined the read may have, which can be more than is kept."""
        route, reply = call.plan.route, reading.reply
        is_shareable = caching.is_shareable_result if call.plan.scope.tool else caching.is_shareable
        if not reading.whole or reading.awaited_round or not is_shareable(reply):
            self._replies.drop(key)
            return None
        assert route.cache is not None
        now_s = monotonic()
        entry = CachedReply(
            Reply(reply.status, reply.headers.copy(), reply.body, reply.reason),
            caching.variant(call.request.headers, reply.headers),
            stamp,
            asked_s=asked_s,
            observed_s=now_s,
            observed_at_ms=time_ns() // 1_000_000,
            expires_s=now_s + route.cache,
        )
        is_good = reading.outcome.state is State.COMMITTED and caching.is_success(reply)
        if not is_good or len(reply.body) > route.max_stored:
            self._replies.drop(key)  # the tool no longer says what was kept
        elif self._replies.keep(key, entry):
            call.progress.reply_fields["Cache-Status"] += "; stored"
            reading.observed_at_ms = entry.observed_at_ms
        return entry, reading.outcome

    def _find(self, call: Call, key: Key) -> CachedReply | None:
        headers = call.request.headers
        entry = self._replies.find(key, headers, _oldest_wanted_s(call))
        return entry if entry and not (call.has_input or caching.bypasses(headers)) else None


def stamp_ms(call: Call) -> int:
    """For how long a cached read needs its stamp: until its reply has come and grown old."""
    route = call.plan.route
    return round((route.wait + route.timeout + (route.cache or 0)) * 1000)


def _key(call: Call) -> Key:
    """Stricter than a write's identity: a difference too many costs only a miss."""
    plan, terms, request = call.plan, call.plan.terms, call.request
    fields = caching.telling_fields(request.headers, with_host=plan.upstream.preserve_host)
    # A read that was ordered after an effect must not get a reply from before it.
    after = (
        [f"after {each.id}" for each in call.progress.effect.predecessors]
        if call.progress.effect
        else []
    )
    who = (plan.tenant, terms.credential)
    what = (terms.upstream, terms.route, request.method, request.target, terms.fingerprint)
    resources = (resource.id for resource in terms.resources)
    return identity.digest("read", *who, *what, *resources, *fields, *after)


def _oldest_wanted_s(call: Call) -> float:
    return caching.oldest_wanted_s(call.request.headers, call.plan.route.cache or 0)


def _reading(call: Call, entry: CachedReply, outcome: Outcome, result: str) -> Reading:
    return Reading(outcome, _serve(call, entry, result), observed_at_ms=entry.observed_at_ms)


def _serve(call: Call, entry: CachedReply, result: str) -> Reply:
    kept, age_s = entry.reply, entry.age_s
    ttl_s = int(max((call.plan.route.cache or 0) - age_s, 0))
    _report(call, result, f"hit; ttl={ttl_s}" if result == "hit" else "fwd=miss; collapsed")
    headers = kept.headers.copy()
    headers["Age"] = str((caching.whole_seconds(headers.get("Age", "")) or 0) + int(age_s))
    return Reply(kept.status, headers, kept.body, kept.reason)


def _report(call: Call, result: str, status: str) -> None:
    call.meter.cache(result).inc()
    call.progress.reply_fields["Cache-Status"] = f"effectgate; {status}"

"""Tells the store what a conversation reads and hears, for `resend: checked` and `stale: refuse`.

Each note is made before the caller is answered, so that any worker knows of it by the caller's next
call. A note that the store misses costs the agent one more refusal, and never holds up an answer.
A view, which is a conversation's last read of a resource, is the exception: without it the next
write would pass unchecked, so its read is refused.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from policy.effect import State
from policy.messages import Reply
from policy.problems import Code, Problem
from policy.resend import advice, conversations, error_texts
from proxy.calls import refusals
from proxy.calls.answer import Answer
from proxy.calls.call import Call, Reading
from proxy.lifecycle.attempt import Attempt
from store.connection import StoreUnavailable
from store.conversations import Heard, ReadEnding, Standing, begin_read, end_read, give_notice
from store.shards import Shard
from store.store import Store

T = TypeVar("T")

NOTE_S = 2.0
_REDIRECTS = (301, 302, 303, 307, 308)
_ABSENT = (404, 410)


@dataclass(frozen=True, slots=True)
class ConversationNotes:
    store: Store

    async def begin(self, call: Call, conversation: str) -> None:
        """Takes the store's time for a read. A locked one with no cache gets it when admitted."""
        plan = call.plan
        may_look = plan.upstream.uses_checked and (call.is_read or plan.terms.seems_to_read)
        if may_look or (call.is_read and plan.route.cache and plan.terms.resources):
            step = partial(begin_read, self.store.ledger, self._shard(call), conversation)
            if self.store.is_usable:
                call.progress.read_start = await _if_in_time(step(_kinds_of_look(call)[-1]))

    async def end(
        self, call: Call, conversation: str, attempt: Attempt | None, answer: Answer
    ) -> None:
        """Notes an answer, and words its refusal. A stream is noted once its outcome is known."""
        if call.delivers:  # The outbox has no caller to hear its answer.
            return
        if attempt and answer.rest and answer.state is State.SENT:
            answer.rest = self._noted_at_end(call, conversation, attempt, answer.rest)
        elif answer.problem:
            await self._note_problem(call, conversation, answer.problem)
        elif answer.reply:
            reply = answer.reply
            try:
                await self._note_reply(call, conversation, answer.state, reply, answer.replayed)
            except Problem as problem:
                answer.reply = answer.rest = answer.state = None
                answer.problem, answer.next = problem, problem.kind.next

    async def _noted_at_end(
        self, call: Call, conversation: str, attempt: Attempt, pieces: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        is_noted = False
        try:
            async for piece in pieces:
                if not is_noted and isinstance(result := attempt.result, Reading):
                    is_noted = True
                    await self._note_reply(call, conversation, result.outcome.state, result.reply)
                yield piece
        except Problem as problem:
            await self._note_problem(call, conversation, problem)
            raise

    async def _note_reply(
        self,
        call: Call,
        conversation: str,
        state: State | None,
        reply: Reply,
        is_replay: bool = False,
    ) -> None:
        if call.is_read or call.plan.terms.seems_to_read:
            if not is_replay:
                await self._note_read(call, conversation, state, reply)
        elif state is State.UNKNOWN and call.plan.terms.is_checked:
            # Over HTTP a refusal has a status of its own, while an MCP tool has one for all errors.
            is_mcp = call.plan.scope.tool is not None
            is_refusal = is_mcp and error_texts.reads_as_refusal(advice.error_text(reply))
            await self._give_notice(call, conversation, "refusal" if is_refusal else "error")

    async def _note_read(
        self, call: Call, conversation: str, state: State | None, reply: Reply
    ) -> None:
        plan, start, effect = call.plan, call.progress.read_start, call.progress.effect
        succeeded = state is State.COMMITTED and reply.status not in _REDIRECTS
        ending = ReadEnding(conversation, start.at_us if start else 0)
        reached_tool = not plan.route.cache or call.must_reach_tool
        shows_data = succeeded and call.request.method != "OPTIONS"
        if shows_data and reached_tool and start and start.may_be_look:
            ending.deeds = ["success", *_kinds_of_look(call)]
        ending.viewed_at = effect.latest_sequence if effect else ending.began_at
        is_viewing = call.is_read and plan.upstream.uses_stale
        if is_viewing and (succeeded or _finds_nothing(call, reply)):
            ending.viewed = [resource.id for resource in plan.terms.resources]
        if ending.viewed and not ending.viewed_at:
            raise refusals.store_down()
        if ending.deeds or ending.viewed:
            try:
                async with asyncio.timeout(NOTE_S):
                    await end_read(self.store.ledger, self._shard(call), ending)
            except (StoreUnavailable, TimeoutError):
                if ending.viewed:
                    raise refusals.store_down() from None

    async def _note_problem(self, call: Call, conversation: str, problem: Problem) -> None:
        plan = call.plan
        if problem.code is Code.STALE_READ:
            reads = conversations.reads_of_resources(plan.upstream, plan.route)
            advice.advise_read_again(problem, reads)
        elif problem.code is Code.COMPLETION_UNKNOWN and plan.terms.is_checked:
            standing = await self._give_notice(call, conversation, "unknown")
            if standing and (doubt := _doubt(call, standing)):
                advice.advise_look(problem, doubt)

    async def _give_notice(self, call: Call, conversation: str, heard: Heard) -> Standing | None:
        effect = call.progress.effect
        if not (effect and effect.terms.is_checked and self.store.is_usable):
            return None
        ledger, shard = self.store.ledger, self._shard(call)
        return await _if_in_time(give_notice(ledger, shard, conversation, effect.id, heard))

    def _shard(self, call: Call) -> Shard:
        return self.store.shards.of_tenant(call.plan.tenant)


async def _if_in_time(step: Awaitable[T]) -> T | None:
    with suppress(StoreUnavailable, TimeoutError):
        async with asyncio.timeout(NOTE_S):
            return await step
    return None


def _kinds_of_look(call: Call) -> list[str]:
    route = call.plan.route
    return ["look"] if route.inferred else ["look", f"look:{route.name}"]


def _finds_nothing(call: Call, reply: Reply) -> bool:
    if call.plan.scope.tool is None:
        return reply.status in _ABSENT
    return reply.status == 500 and error_texts.says_absent(advice.error_text(reply))


def _doubt(call: Call, standing: Standing) -> advice.Doubt | None:
    """None if nothing that the agent can do would free its repeat."""
    plan, terms, effect = call.plan, call.plan.terms, call.progress.effect
    if effect is None or (terms.cannot_look and standing.settles_in_ms is None):
        return None
    unrouted = conversations.unrouted_reads(call.tool.router, call.listed_tools)
    is_alike = terms.likeness is not None and terms.likeness == effect.terms.likeness
    return advice.Doubt(
        conversations.reads_to_look_with(plan.upstream, plan.route, terms.call or "", unrouted),
        only_those=bool(plan.route.checked_by),
        is_open=standing.is_open,
        live_ms=standing.live_ms,
        error=standing.reply if standing.reply and standing.reply.status >= 400 else None,
        freed_in_ms=standing.settles_in_ms,
        can_look=not terms.cannot_look,
        is_reworded=not is_alike and terms.fingerprint != effect.terms.fingerprint,
    )

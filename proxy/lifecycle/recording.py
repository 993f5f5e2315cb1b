"""The fourth stage: tells the store how an attempt ended, and whether its caller heard of it.

The caller waits for the first try of a record only. In an outage the tries go on behind it.
"""

import math
from dataclasses import dataclass
from functools import partial
from time import time

from policy.backpressure import retry_after_s
from policy.effect import COMMITTED, FAILED, READ, SENT, UNKNOWN, Next
from policy.messages import Reply
from policy.problems import Problem
from policy.record import Delivery, Effect
from proxy.calls import evidence
from proxy.calls.answer import Answer
from proxy.calls.call import Call, Reading
from proxy.calls.reporting import Reporter
from proxy.lifecycle.attempt import Attempt, Result, Unanswered
from proxy.tasks import Tasks
from store.steps import CallEnd, Ending
from store.store import Store


@dataclass(frozen=True, slots=True)
class Recorder:
    store: Store
    tasks: Tasks
    reporter: Reporter

    async def record(self, attempt: Attempt, result: Result) -> None:
        attempt.result, call, effect = result, attempt.call, attempt.clearance.effect
        if effect is None:
            return
        try:
            if isinstance(result, Unanswered):
                await self._write(attempt, _without_reply(call, effect, result), None)
                return
            ending, reply = _with_reply(attempt, effect, result), result.reply
            if attempt.receipts and ending.state is COMMITTED:
                evidence.add_to_ending(ending, self.store, call, result)
            is_kept = result.whole and len(reply.body) <= call.plan.route.max_stored
            await self._write(attempt, ending, reply if is_kept and call.is_recorded else None)
        except Exception:
            # This worker's lease goes on, so no sweeper would ever free the attempt's locks.
            shard = self.store.shards.of_tenant(call.plan.tenant)
            ended = (call.progress.token, effect.id, attempt.clearance.try_number)
            self.tasks.retry_until_done(partial(self.store.ledger.abandon, shard, *ended))
            raise

    def record_overdue(self, attempt: Attempt, problem: Problem) -> None:
        """Makes a write unknown while it is still at the tool, and then answers its caller."""

        async def record_and_answer() -> None:
            if effect := attempt.clearance.effect:
                overdue = Unanswered(UNKNOWN, "timeout", problem)
                ending = _without_reply(attempt.call, effect, overdue)
                ending.open = True
                await self._write(attempt, ending, None)
            attempt.fail(problem)

        self.tasks.spawn(record_and_answer())

    def record_call_end(
        self, call: Call, attempt: Attempt | None, answer: Answer | None, *, was_received: bool
    ) -> None:
        """A caller that did not learn the outcome will retry, and the store must expect that."""
        effect, token = call.progress.effect, call.progress.token
        if effect is None or not call.is_recorded:
            return
        result = attempt and attempt.result
        is_answer = isinstance(result, Reading) and result.is_answer
        in_doubt = answer is None or (answer.next is Next.CHECK and not is_answer)
        if attempt and isinstance(result, Reading):  # A stream's answer is older than its outcome.
            in_doubt |= _leaves_in_doubt(attempt, result)
        delivery: Delivery = "answered" if was_received and not in_doubt else "abandoned"
        cancelled = call.progress.cancel_cause if attempt and not was_received else None
        is_news = effect.caller == token and effect.delivery not in (delivery, "abandoned")
        if cancelled or is_news:
            ledger, shard = self.store.ledger, self.store.shards.of_tenant(call.plan.tenant)
            is_sending = attempt is not None and result is None
            end = CallEnd(effect.id, token, delivery, cancelled, is_sending)
            self.tasks.retry_until_done(
                partial(ledger.answered, shard, end, effect.terms),
                fallback=partial(ledger.abandon, shard, token, effect.id),
            )

    async def _write(self, attempt: Attempt, ending: Ending, reply: Reply | None) -> None:
        ending.receipts, progress = attempt.receipts, attempt.call.progress
        record = partial(self._record, attempt, ending, reply)
        # An attempt that is still at the tool must keep its locks.
        abandon = None if ending.open else partial(self._abandon, attempt, ending.id)
        if effect := await self.tasks.try_now_or_later(record, abandon):
            progress.effect = effect
        elif progress.effect and progress.effect.state is SENT:
            progress.effect.state = ending.state

    async def _record(self, attempt: Attempt, ending: Ending, reply: Reply | None) -> Effect | None:
        ledger, sent = self.store.ledger, attempt.clearance.effect
        shard = self.store.shards.of_tenant(attempt.call.plan.tenant)
        if ending.witness:
            effect = await evidence.record(ledger, shard, ending, reply)
        else:
            effect = await ledger.record(shard, ending, reply, sent.terms if sent else None)
        if effect and _was_settled_by(ending, effect):
            self.reporter.settled(effect)
        return effect

    async def _abandon(self, attempt: Attempt, effect_id: str) -> None:
        call, try_number = attempt.call, attempt.clearance.try_number
        shard = self.store.shards.of_tenant(call.plan.tenant)
        await self.store.ledger.abandon(shard, call.progress.token, effect_id, try_number)


def _was_settled_by(ending: Ending, effect: Effect) -> bool:
    """The store reports every settlement but that of a sent write by its latest attempt."""
    latest = effect.attempts[-1]
    return (
        effect.state is ending.state is not UNKNOWN
        and effect.history[-2].state is SENT
        and (latest.sequence, latest.ended_at) == (ending.sequence, effect.since)
        and effect.terms.effect is not READ
    )


def _leaves_in_doubt(attempt: Attempt, reading: Reading) -> bool:
    """Whether a caller that has this reply still cannot tell if its effect happened."""
    state, sent = reading.outcome.state, attempt.clearance.effect
    if state is FAILED:  # The refusal of a resend says nothing about the attempts before it.
        return sent is not None and sent.state is UNKNOWN
    return state is UNKNOWN and not reading.is_answer


def _with_reply(attempt: Attempt, effect: Effect, reading: Reading) -> Ending:
    call, outcome, terms = attempt.call, reading.outcome, attempt.call.plan.terms
    ending = Ending(effect.id, effect.attempts[-1].sequence, outcome.state, call.progress.token)
    ending.live, ending.awaited_round = outcome.live, reading.awaited_round
    ending.status, ending.next = reading.reply.status, outcome.next
    if outcome.state is not COMMITTED:
        ending.reply_lost = reading.reply.status >= 500 and not outcome.is_tools_error
        ending.retry_after_ms = math.ceil(retry_after_s(reading.reply, time()) * 1000) or None
    is_named = terms.identity or (terms.member and terms.member.name)
    if _leaves_in_doubt(attempt, reading):
        ending.delivery = "abandoned"
    elif is_named and not attempt.relay.answer.done():
        ending.delivery = "answered"  # If this reply is lost, its key or name finds it.
    return ending


def _without_reply(call: Call, effect: Effect, result: Unanswered) -> Ending:
    ending = Ending(effect.id, effect.attempts[-1].sequence, result.state, call.progress.token)
    ending.cause = result.cause
    if result.state is FAILED:
        ending.next = Next.RETRY
    else:
        ending.live, ending.delivery = True, "abandoned" if result.problem else None
    return ending

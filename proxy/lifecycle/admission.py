"""The second stage: asks the store whether a call may go, and waits while it says "not yet".

The rules themselves are the store's checks. This module only acts on the store's instructions.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from policy.effect import COMMITTED, WAITING
from policy.messages import Reply
from policy.problems import Code, Problem
from policy.record import Effect
from proxy.cache.reads import stamp_ms
from proxy.calls import control_refusals, refusals
from proxy.calls.answer import Answer
from proxy.calls.approvals import question_about
from proxy.calls.call import Call
from proxy.calls.waiting import WaitingRoom
from proxy.capacity.limiter import Limiter
from proxy.capacity.reservation import Reservation
from proxy.drain import Drain
from proxy.lease_renewer import LeaseRenewer
from proxy.lifecycle.attempt import Attempt, Clearance
from proxy.tasks import Tasks
from store.connection import StoreUnavailable
from store.shards import Shard
from store.steps import Admission, Admitted, Instruction, Withdrawal
from store.store import Store
from store.wakeups import Wakeup

# A call that first asks within this time states no age, which keeps it on the store's short path.
PROMPT_S = 0.25


@dataclass(frozen=True, slots=True)
class Admitter:
    store: Store
    renewer: LeaseRenewer
    limiter: Limiter
    waiting_room: WaitingRoom
    tasks: Tasks
    drain: Drain
    probe: Callable[[Shard, str], Awaitable[object]]

    async def admit(self, call: Call, earlier: Attempt | None) -> Clearance | Answer:
        """A clearance once the effect is `sent`, or else the answer that the call gets instead."""
        if not call.plan.recorded:
            return Clearance()
        applicant = _Applicant(self, call, earlier.clearance.try_number + 1 if earlier else 0)
        try:
            return await applicant.apply()
        except Problem as problem:
            await applicant.withdraw(problem.code)
            if problem.code is Code.OVERLOADED and call.delivers:
                return Answer(state=WAITING)  # Its job comes again.
            return Answer(problem=problem)
        except BaseException:
            applicant.withdraw_unseen()
            raise
        finally:
            applicant.close()


class _Applicant:
    """One try of one call, from its first `admit` step until it is sent, answered or withdrawn."""

    _wakeup: Wakeup

    def __init__(self, admitter: Admitter, call: Call, try_number: int) -> None:
        self._admitter, self._store = admitter, admitter.store
        self._call, self._progress = call, call.progress
        self._shard = self._store.shards.of_tenant(call.plan.tenant)
        self._lease = self._store.leases[self._shard]
        self._give_up_s = monotonic() + call.plan.route.wait
        self._is_in_store = False  # the store may hold something in this call's name
        self._is_unsure = False  # an `admit` is on its way, or its reply was lost
        self._joined_sent = False
        self._has_asked = False
        self._reservation = None
        if call.tool.has_limits and not call.defer:
            new_permit = partial(admitter.limiter.new_permit, call, lambda: self._wakeup.wake())
            self._reservation = Reservation(call, new_permit, self._give_up_s)
        effect = self._progress.effect
        known = call.delivers or (effect.id if effect else None)
        self._admission = Admission(
            self._progress.token, try_number, self._shard.new_effect_id(), call.plan.terms, known
        )

    async def apply(self) -> Clearance | Answer:
        """Raises the Problem that refuses the call."""
        try:
            self._prepare()
            if self._call.plan.terms.approval:
                self._admission.question = await question_about(self._call, self._store.sealer)
            while True:
                try:
                    admitted = await self._ask()
                except Problem as problem:
                    admitted = await self._recall(problem)
                if self._reservation and await self._reservation.follow(admitted.instruction):
                    continue
                if (result := self._final(admitted)) is not None:
                    return result
                await self._before_asking_again(admitted.instruction)
        except Problem:
            raise
        except Exception as error:
            if self._call.defer:  # It may be stored, and then some worker sends it.
                raise
            logging.getLogger(__name__).exception("a call could not be admitted")
            raise refusals.failed_before_sending() from error

    async def withdraw(self, code: Code) -> None:
        """Takes a refused call out of the store, if it is there."""
        if not self._is_in_store:
            return
        withdraw, tasks = self._withdrawal(code), self._admitter.tasks
        if code is Code.STORE_UNAVAILABLE:
            tasks.retry_until_done(withdraw, self._abandon)
        elif effect := await tasks.try_now_or_later(withdraw, self._abandon):
            self._progress.effect = effect

    def withdraw_unseen(self) -> None:
        """The same for a call whose caller has left, and so does not wait for the store."""
        if self._is_in_store:
            withdraw = self._withdrawal(self._progress.cancel_cause, cancelled=True)
            self._admitter.tasks.retry_until_done(withdraw, self._abandon)

    def close(self) -> None:
        if self._reservation:
            self._reservation.close()
        self._admitter.waiting_room.leave(self._call)
        self._store.wakeups.unregister(self._admission.token)

    def _final(self, admitted: Admitted) -> Clearance | Answer | None:
        """What an instruction comes to, or None if the store is to be asked again."""
        instruction, effect, reply = admitted.instruction, admitted.effect, admitted.reply
        match instruction.kind:
            case "send":
                permit = self._reservation.used_permit if self._reservation else None
                return Clearance(self._admission.try_number, effect, permit, instruction.unsettled)
            case "replay":
                assert effect is not None
                return _replay(effect, reply)
            case "accept":
                return Answer(state=effect.state if effect else None)
            case "refuse":
                self._is_in_store = False
                if self._reservation and instruction.reason == "capacity":
                    raise self._reservation.permit.refusal()
                stopped = control_refusals.refused(self._call.plan.terms, instruction)
                raise stopped or refusals.refused(instruction, reply)
            case "unknown" if not (self._must_probe() or self._may_outwait(instruction)):
                self._is_in_store = False
                raise refusals.still_unknown()
            case "wait" | "join" if self._call.delivers:
                return Answer(state=WAITING)  # The store calls its job again.
        return None

    async def _before_asking_again(self, instruction: Instruction) -> None:
        effect = self._progress.effect
        if instruction.kind == "unknown" and effect and self._must_probe():
            self._admission.has_probed = True
            await self._admitter.probe(self._shard, effect.id)
        elif instruction.kind == "unknown":
            await self._wait(instruction)
            self._admission.has_probed = False  # The tool may have stopped working on it by now.
        elif instruction.kind == "lapsed":
            await self._take_new_lease()
        else:
            await self._wait(instruction)

    def _must_probe(self) -> bool:
        effect = self._progress.effect
        return effect is not None and effect.terms.probed and not self._admission.has_probed

    def _may_outwait(self, instruction: Instruction) -> bool:
        """Under `checked`, a repeat waits while the tool may still be working."""
        return instruction.recheck_ms is not None and monotonic() < self._give_up_s

    def _prepare(self) -> None:
        call, admission, terms = self._call, self._admission, self._call.plan.terms
        if not self._progress.token:
            admission.token = self._progress.token = self._lease.new_token()
        self._wakeup = self._store.wakeups.register(admission.token)
        admission.continues, admission.defer = call.continues, call.defer
        admission.delivers = call.delivers is not None
        if call.is_read:
            admission.stamp_ms = terms.retain_ms or None if terms.member else None
            if call.plan.route.cache:
                admission.stamp_ms = max(admission.stamp_ms or 0, stamp_ms(call))
        elif not terms.serves:
            elsewhere = self._store.unsettled_elsewhere(self._shard, terms.upstream)
            admission.room = call.tool.upstream.limits.unsettled - elsewhere

    async def _recall(self, problem: Problem) -> Admitted:
        """A store that takes no writes still knows a repeat, which must get its true answer."""
        store = self._store
        refuses_writes = isinstance(problem, refusals.StoreReadOnly) or store.is_read_only
        if problem.code is not Code.STORE_UNAVAILABLE or not refuses_writes:
            raise problem
        # A call that the store has as a waiter must be withdrawn, whatever it repeats.
        may_be_waiter = self._is_in_store and not self._admission.joined
        if may_be_waiter or not (recalled := await store.recall(self._shard, self._admission)):
            raise problem
        return self._learn(recalled)

    async def _ask(self) -> Admitted:
        store, call, admission = self._store, self._call, self._admission
        if self._admitter.drain.has_begun and not self._joined_sent:
            raise Problem(Code.SHUTTING_DOWN)
        if not store.is_usable or (store.is_read_only and not self._lease.holds):
            raise refusals.store_down()
        if call.plan.fleet_key != store.fleet.digest_key and call.plan.fleet_key:
            raise refusals.store_down()  # Under another key, its digests would match nothing.
        if self._reservation:
            await self._reservation.prepare(admission)
        if call.plan.terms.is_checked:
            age_s = monotonic() - self._progress.arrived_s
            if self._has_asked or age_s > PROMPT_S:
                admission.age_us = int(age_s * 1e6)
        self._has_asked = True
        was_in_store, self._is_in_store, self._is_unsure = self._is_in_store, True, True
        try:
            admitted = await store.ledger.admit(self._shard, admission, call.sealed)
        except StoreUnavailable as failure:
            self._is_in_store, self._is_unsure = was_in_store or failure.unsure, failure.unsure
            if call.defer and failure.unsure:  # If it was stored, some worker is sending it.
                cause = "The store did not confirm this request, which may yet be delivered."
                raise Problem(Code.COMPLETION_UNKNOWN, cause) from None
            raise refusals.store_down(failure) from None
        self._is_unsure = False
        if admitted.instruction.kind == "lapsed":
            self._is_in_store = was_in_store
            return admitted
        return self._learn(admitted)

    def _learn(self, admitted: Admitted) -> Admitted:
        admission = self._admission
        instruction, effect = admitted.instruction, admitted.effect
        self._progress.effect = effect
        if effect and instruction.kind != "send":
            # An unknown effect is not the call's own, so after a probe it is looked for afresh.
            admission.known = None if instruction.kind == "unknown" else effect.id
            admission.joined = effect.id if instruction.kind == "join" else None
            if effect.id == admission.id:
                admission.id = self._shard.new_effect_id()
        return admitted

    async def _take_new_lease(self) -> None:
        """A call that the store already knows under the lost lease cannot go on."""
        token = self._progress.token
        if self._lease.covers(token):
            self._lease.distrust()
        if not await self._admitter.renewer.restore(self._lease):
            raise refusals.store_down()
        if self._lease.covers(token) and monotonic() < self._give_up_s:
            return
        if self._is_in_store or self._admission.try_number or monotonic() >= self._give_up_s:
            raise refusals.store_down()
        self._store.wakeups.unregister(token)
        self._progress.token = ""
        self._prepare()

    async def _wait(self, instruction: Instruction) -> None:
        call, effect = self._call, self._progress.effect
        reason, blocked_by = instruction.reason, instruction.blocked_by
        if instruction.kind == "ready":
            reason = "capacity"
        joined_sent = instruction.kind == "join" and effect is not None and not effect.waiting
        if instruction.kind == "join" and effect and effect.waiting:
            reason, blocked_by = effect.waiting.reason, effect.waiting.blocked_by
        if joined_sent and not self._joined_sent:
            route = call.plan.route
            least_s = route.wait if call.plan.terms.is_checked else 0
            self._give_up_s = monotonic() + max(route.timeout, least_s)
        self._joined_sent = joined_sent
        if reason == "approval" and call.ask_user and blocked_by:
            call.ask_user(blocked_by[0])

        pause_s = self._give_up_s - monotonic()
        if pause_s <= 0:
            if self._reservation and instruction.kind == "ready":
                raise self._reservation.permit.refusal()
            raise refusals.out_of_patience(reason, blocked_by)
        if instruction.recheck_ms is not None:
            pause_s = min(pause_s, instruction.recheck_ms / 1000)
        room_reason = reason if reason in ("barrier", "capacity", "approval") else "resource"
        self._admitter.waiting_room.enter(call, room_reason)
        await self._wakeup.wait(pause_s)

    async def _abandon(self) -> None:
        admission = self._admission
        await self._store.ledger.abandon(
            self._shard, admission.token, ended_try=admission.try_number
        )

    def _withdrawal(
        self, cause: str, *, cancelled: bool = False
    ) -> Callable[[], Awaitable[Effect | None]]:
        admission = self._admission
        withdrawal = Withdrawal(
            admission.token,
            admission.try_number,
            cause,
            admission.known,
            cancelled,
            self._is_unsure,
        )
        return partial(self._store.ledger.withdraw, self._shard, withdrawal)


def _replay(effect: Effect, reply: Reply | None) -> Answer:
    advice = None if effect.state is COMMITTED else effect.attempts[-1].next
    return Answer(reply, state=effect.state, next=advice, replayed=True)

"""The third stage: sends an admitted call, and reads its reply until the outcome is known."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from policy.effect import EffectClass, Next, State
from policy.messages import Request
from policy.order import receipts
from policy.outcome import Outcome
from policy.problems import Problem
from policy.record import Effect
from proxy.cache.reads import Cache
from proxy.calls import refusals
from proxy.calls.call import Call, Prepare, Reading
from proxy.capacity.limiter import Limiter
from proxy.lifecycle.attempt import Attempt, Clearance, Result, Unanswered
from proxy.lifecycle.forwarding import forward, may_resend
from proxy.tasks import Tasks
from proxy.telemetry.metrics import RESENDS
from proxy.upstream import NoAnswer
from proxy.wire.headers import EFFECT_ID, EFFECT_SEQUENCE
from proxy.wire.signed import signed_fields
from store.lease import Lease, OpenAttempt
from store.store import Store

_UNREADABLE = "the sidecar could not read its reply"
_STOPPED = "the sidecar stopped waiting for its reply"


@dataclass(frozen=True, slots=True)
class Sender:
    store: Store
    cache: Cache
    limiter: Limiter
    tasks: Tasks
    on_overdue: Callable[[Attempt, Problem], None]

    def start(
        self,
        call: Call,
        clearance: Clearance,
        run: Callable[[Attempt], Coroutine[None, None, None]],
    ) -> Attempt:
        """Runs an attempt in a task of its own. The caller is answered however that task ends."""
        attempt = Attempt(call, clearance, self.on_overdue)
        call.progress.relay = attempt.relay
        if clearance.effect and (ground := clearance.effect.attempts[-1].ground):
            RESENDS.labels(call.tool.name, call.plan.terms.route, ground).inc()
        attempt.relay.task = self.tasks.spawn(_answered_at_any_cost(attempt, run))
        return attempt

    async def send(self, attempt: Attempt) -> Result:
        """Never raises: whatever goes wrong is a result, which says whether a byte was sent."""
        call = attempt.call
        try:
            if call.plan.route.cache:
                ask_tool = partial(self._within_limits, attempt)
                unsettled = attempt.clearance.unsettled
                reading = await self.cache.read(call, attempt.relay, unsettled, ask_tool)
            else:
                reading = await self._within_limits(attempt)
        except Problem as problem:
            if not attempt.has_response:
                return Unanswered(State.FAILED, problem.code, problem)
            return _lost(attempt, _UNREADABLE, "proxy_internal_error")
        except NoAnswer as lost:
            if _is_sent_again(attempt):
                return Unanswered(State.UNKNOWN, "no reply", None)
            return _lost(attempt, str(lost), lost.proxy_error)
        except asyncio.CancelledError:
            return _lost(attempt, _STOPPED)
        except Exception:
            logging.getLogger(__name__).exception("a task failed")
            return _lost(attempt, _UNREADABLE, "proxy_internal_error")
        if call.is_read and reading.outcome.state is State.UNKNOWN:
            reading.outcome = Outcome(State.FAILED, reading.outcome.live, Next.RETRY)
        return reading

    def _within_limits(self, attempt: Attempt) -> Awaitable[Reading]:
        call = attempt.call
        needs_permit = attempt.permit or (call.is_read and call.tool.upstream.limits.active)
        return self._with_permit(attempt) if needs_permit else self._fitted(attempt)

    async def _with_permit(self, attempt: Attempt) -> Reading:
        """A write brings its permit from admission. A read may have to wait for one here."""
        permit = attempt.permit or await self.limiter.wait_for_permit(attempt.call)
        attempt.permit, reply = permit, None
        try:
            reading = await self._fitted(attempt)
            reply = reading.reply
            return reading
        except Problem as problem:
            permit.note(problem)
            raise
        finally:
            attempt.permit = None
            permit.give_back(reply)

    def _fitted(self, attempt: Attempt) -> Awaitable[Reading]:
        call = attempt.call
        return (
            self._prepared(attempt, call.prepare) if call.prepare else self._exchange(attempt, call)
        )

    async def _prepared(self, attempt: Attempt, prepare: Prepare) -> Reading:
        """This lasts as long as the attempt, since ending an MCP session would abort a write."""
        call, effect = attempt.call, attempt.clearance.effect
        async with prepare(call.tool, call.request, effect.id if effect else None) as request:
            return await self._exchange(attempt, replace(call, request=request))

    async def _exchange(self, attempt: Attempt, call: Call) -> Reading:
        effect, request = attempt.clearance.effect, call.request
        lease = self.store.leases[self.store.shards.of_tenant(call.plan.tenant)]
        if effect and call.is_recorded:
            if receipts.is_ordered(effect.terms):
                attempt.receipts = receipts.for_tool(effect, self.store.signing_keys.signer)
            request = _with_effect_fields(call, effect, attempt.receipts)
        meter = call.meter
        meter.attempt_began()
        try:
            response = await forward(call, request, partial(_before_first_byte, attempt, lease))
            attempt.has_response, reading = True, None
            try:
                reading = await call.read_reply(call, response, attempt.relay)
                return reading
            finally:
                if not (reading and reading.keeps_connection):
                    response.close()
        finally:
            lease.release(call.progress.token)
            meter.attempt_ended(attempt.sent_s)
            attempt.stop_clock()


async def _answered_at_any_cost(
    attempt: Attempt, run: Callable[[Attempt], Coroutine[None, None, None]]
) -> None:
    try:
        await run(attempt)
    except BaseException:
        attempt.fail(refusals.no_answer(attempt.call.is_read, _STOPPED))
        raise


def _before_first_byte(attempt: Attempt, lease: Lease) -> None:
    """A call whose lease has lapsed may have lost its locks, so it must not leave."""
    if effect := attempt.clearance.effect:
        token = attempt.call.progress.token
        if not lease.covers(token):
            raise refusals.store_down()
        lease.keep(OpenAttempt(token, effect.id, effect.latest_sequence, effect.terms))
    attempt.start_clock()


def _with_effect_fields(call: Call, effect: Effect, signed_receipts: list[str] | None) -> Request:
    """The request with what the tool is told about its effect."""
    request, headers = call.request, call.request.headers.copy()
    headers[EFFECT_ID] = effect.id
    if signed_receipts is not None:
        headers["Effect-Receipt"] = ",".join(signed_receipts)
    if not call.is_read:
        headers[EFFECT_SEQUENCE] = str(effect.attempts[-1].sequence)
        key_header = call.plan.upstream.key_header
        is_renamed = (key_header or "").lower() != "idempotency-key"
        if is_renamed and "idempotency-key" not in signed_fields(headers, request.target):
            headers.popall("Idempotency-Key", None)
        if key_header:
            headers[key_header] = effect.terms.tool_key or f'"{effect.id}"'
    return Request(request.method, request.target, headers, request.body)


def _is_sent_again(attempt: Attempt) -> bool:
    """Whether the sidecar repeats a write whose reply was lost, while its caller still waits."""
    call, relay, terms = attempt.call, attempt.relay, attempt.call.plan.terms
    is_idempotent = terms.effect is EffectClass.IDEMPOTENT
    return (
        attempt.sent_s is not None
        and (may_resend(call) if is_idempotent else terms.resend == "keyed")
        and attempt.clearance.try_number < call.plan.route.retries
        and not (relay.answer.done() or relay.is_overdue or call.delivers)
    )


def _lost(attempt: Attempt, cause: str, proxy_error: str | None = None) -> Unanswered:
    if attempt.call.is_read:
        return Unanswered(State.FAILED, "no reply", refusals.no_answer(True, cause, proxy_error))
    if attempt.sent_s is None:
        return Unanswered(State.FAILED, "no reply", refusals.failed_before_sending())
    return Unanswered(State.UNKNOWN, "no reply", refusals.no_answer(False, cause, proxy_error))

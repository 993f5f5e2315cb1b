"""Says for how long an inferred write stays stopped, and how to declare it a read."""

from math import ceil
from time import time_ns

from cachetools import TTLCache

from policy.effect import EffectClass, State
from policy.problems import Code, Problem
from policy.record import Effect
from proxy.calls.call import Call
from proxy.telemetry.log import log

ADVICE_INTERVAL_S = 600

_advised: TTLCache[str, bool] = TTLCache(maxsize=1024, ttl=ADVICE_INTERVAL_S)


def explain_stop(call: Call, problem: Problem) -> None:
    """Completes the refusal of a repeat, if only time or an operator can end it."""
    effect = call.progress.effect
    if problem.code is not Code.COMPLETION_UNKNOWN or effect is None or call.progress.relay:
        return
    if call.plan.scope.tool is not None or effect.terms.resend or not _is_stopped(effect):
        return
    problem.stopped_for_s = seconds = _seconds_left(call, effect)
    # A short Retry-After would be untrue, and SDKs sleep through a long one.
    problem.retry_after_s = None
    problem.cause += (
        f" Unless an operator resolves it, a repeat is refused for another {seconds:,} s. "
        "After that a repeat is sent as a new operation, which may do it twice."
    )
    problem.advice = (
        "The operation may have happened, so do not report it as failed. To learn the result, read "
        "status_url or look at the tool. Do not keep repeating it, reword it or give it a new key."
    )
    _advise(call, effect)


def _is_stopped(effect: Effect) -> bool:
    terms = effect.terms
    may_settle_itself = terms.probed or any(attempt.open for attempt in effect.attempts)
    is_guess = terms.inferred and terms.effect is EffectClass.IRREVERSIBLE
    return is_guess and effect.state is State.UNKNOWN and not may_settle_itself


def _seconds_left(call: Call, effect: Effect) -> int:
    """A key or a name finds the effect for as long as it is kept, and a twin only in its window."""
    ours, theirs = call.plan.terms, effect.terms
    by_key = ours.identity is not None and ours.identity == theirs.identity
    by_name = ours.identity is None and ours.member is not None and ours.member.name is not None
    span_ms = theirs.retain_ms if by_key or by_name else min(theirs.window_ms, theirs.retain_ms)
    age_ms = max(0, time_ns() // 1_000_000 - effect.since)
    return max(1, ceil((span_ms - age_ms) / 1000))


def _advise(call: Call, effect: Effect) -> None:
    upstream, method = call.tool.name, call.request.method
    if upstream in _advised:
        return
    _advised[upstream] = True
    # A path may hold a secret, so the line points to where an operator can read it.
    log(
        "repeat_stopped",
        upstream=upstream,
        effect_id=effect.id,
        message=f"A {method} that matches no route may have happened, so its repeats are refused. "
        f"If it changes nothing, add a route to `upstreams.{upstream}.routes`: "
        f"`my_read: {{match: {method} /its/path, effect: read}}`. "
        f"`effectgate effects show {effect.id}` prints the path.",
    )

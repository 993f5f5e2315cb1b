"""The count, the log line and the span of every call. None holds a path, a header or a body."""

from time import monotonic

from msgspec import UNSET, Struct, UnsetType

from policy.config import Route
from policy.effect import EffectClass, State
from policy.problems import Problem
from policy.record import Effect
from proxy.calls.answer import Answer
from proxy.calls.audit import log_settlement
from proxy.calls.call import Call
from proxy.calls.tracing import start_tracing
from proxy.telemetry.log import log_soon, now
from proxy.telemetry.metrics import route_meter


class _CallLine(Struct, rename={"effect": "class"}, gc=False):
    time: str
    event: str
    upstream: str
    route: str
    method: str
    effect: EffectClass
    outcome: str
    status: int | None
    duration_ms: float
    effect_id: str | UnsetType = UNSET
    state: State | UnsetType = UNSET
    sequence: int | UnsetType | None = UNSET
    group: str | UnsetType = UNSET
    name: str | UnsetType | None = UNSET
    waited_ms: float | UnsetType = UNSET
    delivered: bool | UnsetType = UNSET


class Reporter:
    """Is told when each call begins and ends. This one says nothing, as observe mode needs."""

    def begin(self, call: Call) -> None:
        pass

    def end(self, call: Call, answer: Answer | None, *, was_received: bool) -> None:
        pass

    def settled(self, effect: Effect) -> None:
        pass

    def close(self) -> None:
        pass


class CallReporter(Reporter):
    def __init__(self) -> None:
        self._spans = start_tracing()

    def begin(self, call: Call) -> None:
        if self._spans:
            call.progress.span = self._spans.begin(call)

    def end(self, call: Call, answer: Answer | None, *, was_received: bool) -> None:
        _report_call(call, answer, was_received)
        if span := call.progress.span:
            call.progress.span = None  # Its attempt may run on, and an ended span takes no events.
            span.end(call, answer)

    def settled(self, effect: Effect) -> None:
        log_settlement(effect)

    def close(self) -> None:
        if self._spans:
            self._spans.close()


def _report_call(call: Call, answer: Answer | None, was_received: bool) -> None:
    terms, progress = call.plan.terms, call.progress
    outcome = answer.outcome if answer else "cancelled"
    if call.delivers and outcome == State.WAITING:
        return  # a worker has looked whether a stored request may go yet, which is no call
    call.meter.call_ended(outcome)

    status = answer.status if answer else None
    duration_ms = round((monotonic() - progress.arrived_s) * 10_000) / 10
    line = _CallLine(
        now(),
        "call",
        terms.upstream,
        terms.route,
        call.request.method,
        terms.effect,
        outcome,
        status,
        duration_ms,
    )
    if (effect := progress.effect) and call.is_recorded:
        line.effect_id, line.sequence = effect.id, effect.sequence
        line.state = answer.state if answer and answer.state else effect.state
    if terms.member:
        line.group, line.name = terms.member.group.label, terms.member.name
    if progress.waited_s:
        line.waited_ms = round(progress.waited_s * 1000, 1)
    if not was_received:
        line.delivered = False
    log_soon(line)


def report_refusal(upstream: str, route: Route | None, method: str, problem: Problem) -> None:
    """For a request that was refused before it had a plan."""
    name = route.name if route else "unmatched"
    route_meter(upstream, name).call_ended(problem.code)
    log_soon(
        {
            "time": now(),
            "event": "call",
            "upstream": upstream,
            "route": name,
            "method": method,
            "outcome": problem.code,
            "status": problem.kind.status,
        }
    )

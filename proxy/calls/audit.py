"""The log lines from which an audit can be kept, long after the store has forgotten an effect."""

from typing import Any

from msgspec import Struct

from policy.effect import State
from policy.record import Effect
from policy.timestamps import rfc3339
from proxy.telemetry.log import log, log_soon


class _SettledLine(Struct, omit_defaults=True, gc=False):
    time: str
    event: str
    effect_id: str
    state: State
    upstream: str
    route: str
    caller: str
    summary: str | None = None
    tenant: str | None = None
    cause: str | None = None


def log_settlement(effect: Effect) -> None:
    """For a write that has just become committed, failed or compensated."""
    terms = effect.terms
    line = _SettledLine(
        rfc3339(effect.since),
        "settled",
        effect.id,
        effect.state,
        terms.upstream,
        terms.route,
        terms.caller,
        summary=terms.summary or None,
        tenant=terms.tenant or None,
        cause=effect.history[-1].cause or None,
    )
    log_soon(line)


def log_decision(decision: str, **fields: Any) -> None:
    """For what a person has decided, such as `resolved`. Empty fields are left out."""
    log(decision, **{name: value for name, value in fields.items() if value is not None})

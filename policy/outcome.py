"""What a tool's reply says about an effect.

A reply proves that nothing happened only if it refuses the request before the work began. One that
says that somebody stopped waiting proves nothing, whatever the class of its status.
"""

import re
from dataclasses import dataclass

from policy import gateways
from policy.backpressure import error_text, is_rate_limit
from policy.bodies.content import read_content
from policy.config import Route
from policy.effect import EffectClass, Next, State
from policy.language.expressions import Expression
from policy.language.interpreter import descend
from policy.language.scope import Scope, reply_values
from policy.messages import Body, Reply
from policy.problems import Problem
from policy.record import Effect
from policy.views import effect_values

_WORTH_REPEATING = (408, 425, 503)
# A timeout, nginx's "no response", and "the client has left" as AWS's balancer and nginx say it.
_STOPPED_WAITING = (408, 444, 460, 499)
# Only its body tells whether a reply with one of these is a refusal.
CONFLICTS = (409, 423)
_ABOUT_THE_KEY = re.compile(rb"idempoten", re.IGNORECASE)
_UNDER_WAY = re.compile(
    rb"outstanding|pending|concurrent|in.?(progress|flight|use)|locked"
    rb"|(being|still|currently|already) (process|execut|run|handl)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Outcome:
    state: State
    live: bool  # whether the tool may still be working on it
    next: Next | None
    is_tools_error: bool = False  # a 5xx that the tool wrote, and may have stored under the key


_COMMITTED = Outcome(State.COMMITTED, live=False, next=None)


def needs_body(route: Route) -> bool:
    """Whether `judge` may read the reply's body."""
    rules = route.outcome_tests
    return bool(rules) and any(
        isinstance(test, Expression) and test.reads_body_of("response") for _, test in rules
    )


def _by_contract(
    route: Route, scope: Scope, reply: Reply, effect: Effect | None, body_complete: bool
) -> State | None:
    with_response = None
    for state, test in route.outcome_tests:
        if not isinstance(test, Expression):
            if reply.status in test:
                return state
            continue
        if with_response is None:
            with_body = body_complete and needs_body(route)
            with_response = scope.extended(
                effect=effect and effect_values(effect),
                response=reply_values(reply, with_body=with_body),
            )
        try:
            if not test.holds(with_response):
                continue
        except Problem:
            return State.UNKNOWN
        is_sound = state is _by_status(scope, reply) or _is_meant_for(test, with_response, reply)
        return state if is_sound else State.UNKNOWN
    return None


def _is_meant_for(test: Expression, with_response: Scope, reply: Reply) -> bool:
    """Whether a predicate that holds was written for such a reply.

    `!(response.body.ok)` also holds for a gateway's error page, which knows nothing of the work.
    """
    fields = [list(chain[1:]) for chain in test.chains if chain[0] == "response"]
    if 200 <= reply.status < 300:
        return not _may_have_lost(fields, with_response, reply)
    if not fields or ["status"] in fields:
        return True
    finds_field = any(descend(with_response["response"], field) is not None for field in fields)
    return finds_field and not gateways.written_by_gateway(reply.headers)


def _may_have_lost(fields: list[list[str]], with_response: Scope, reply: Reply) -> bool:
    """Whether the tool may have died before it had written these fields in full.

    A body with no length can end at the close of its connection, and so does a crash.
    """
    values = with_response["response"]
    in_body = [field for field in fields if field[:1] == ["body"]]
    if not in_body or reply.status == 204 or "Content-Length" in reply.headers:
        return False
    if not reply.ends_at_close and any(descend(values, field) is not None for field in in_body):
        return False
    return not (isinstance(values.get("body"), dict | list) and _is_json(reply))


def _is_json(reply: Reply) -> bool:
    """Of a body that parses. JSON shows where it ends, while any part of a form is a form."""
    return read_content(Body(reply.body), reply.headers).kind == "json"


def _by_status(scope: Scope, reply: Reply) -> State:
    status, headers = reply.status, reply.headers
    if 200 <= status < 300 or status == 303 or _is_upload_progress(scope, reply):
        return State.COMMITTED
    if status in (307, 308):
        is_refusal = bool(headers.get("Location"))
    elif status == 503:
        # A gateway also answers 503 when the tool dies at its work, and may add Retry-After.
        is_refusal = "Retry-After" in headers and not gateways.came_through_gateway(headers)
    else:
        is_refusal = (400 <= status < 500 or status == 501) and not _leaves_work_running(reply)
    return State.FAILED if is_refusal else State.UNKNOWN


def _is_upload_progress(scope: Scope, reply: Reply) -> bool:
    """A resumable upload answers a chunk, or a query for its status, with 308 until it is whole."""
    if reply.status != 308 or scope.tool is not None:
        return False
    is_part = "Content-Range" in scope.request.headers
    return "Range" in reply.headers or (is_part and "Location" not in reply.headers)


def _leaves_work_running(reply: Reply) -> bool:
    """Whether a status that looks like a refusal is about work that has begun."""
    if reply.status == 460 and "Tus-Resumable" in reply.headers:
        return False  # tus uses this status for a chunk that it discards for its checksum
    if reply.status in CONFLICTS and (_says_key_is_in_use(reply) or _is_cut_json(reply)):
        return True
    return reply.status in _STOPPED_WAITING or gateways.gateway_lost_reply(reply.headers)


def _says_key_is_in_use(reply: Reply) -> bool:
    """Whether the tool is still at an earlier request with this key, which may yet commit."""
    if text := error_text(reply):
        return bool(_ABOUT_THE_KEY.search(text) and _UNDER_WAY.search(text))
    # The Idempotency-Key draft allows a link to the tool's documentation in place of a body.
    return any("idempoten" in link.lower() for link in reply.headers.getall("Link", ()))


def _is_cut_json(reply: Reply) -> bool:
    """Whether a body with no length stops short, perhaps of saying that the key is in use."""
    if not (reply.ends_at_close and "json" in reply.headers.get("Content-Type", "").lower()):
        return False
    try:
        return not _is_json(reply)
    except Problem:
        return True


def _is_worth_repeating(reply: Reply) -> bool:
    asks_to_wait = reply.status >= 400 and "Retry-After" in reply.headers
    return asks_to_wait or reply.status in _WORTH_REPEATING or is_rate_limit(reply)


def _is_tools_error(reply: Reply) -> bool:
    if reply.status == 500:
        return not gateways.written_by_gateway(reply.headers)
    return reply.status > 500 and not gateways.came_through_gateway(reply.headers)


def judge(
    route: Route,
    scope: Scope,
    reply: Reply,
    effect: Effect | None = None,
    *,
    body_complete: bool = True,
) -> Outcome:
    """The outcome of a reply that was read to its end, though perhaps too large to keep."""
    if 200 <= reply.status < 300 and not route.outcome_tests:
        return _COMMITTED
    state = _by_contract(route, scope, reply, effect, body_complete) or _by_status(scope, reply)
    if state is State.COMMITTED:
        return _COMMITTED
    is_redirect = 300 <= reply.status < 400
    is_read = route.effect is EffectClass.READ
    if is_read and is_redirect:
        # A 304 or a redirect answers a read: there is nothing to repair or check.
        return _COMMITTED
    if state is State.FAILED:
        advice = Next.RETRY if _is_worth_repeating(reply) else Next.REPAIR
        return Outcome(state, live=False, next=advice)
    is_tools_error = _is_tools_error(reply)
    has_ended = is_read or is_redirect or (reply.status == 500 and is_tools_error)
    return Outcome(state, live=not has_ended, next=Next.CHECK, is_tools_error=is_tools_error)

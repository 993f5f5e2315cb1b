"""Reads a plain HTTP reply to its end, relaying it on the way if it is slow or large."""

import asyncio
from contextlib import suppress

from policy.messages import Reply
from policy.outcome import CONFLICTS, needs_body
from proxy.calls.answer import Answer
from proxy.calls.call import Call, Reading
from proxy.calls.judging import judge_reply
from proxy.calls.relay import Relay
from proxy.upstream import Response
from proxy.wire.headers import for_caller

# A body that follows its head this closely is no stream: its caller hears of it once it is stored.
PATIENCE_S = 0.05
MAX_JUDGED_BYTES = 4 * 1024 * 1024


async def read_http_reply(call: Call, response: Response, relay: Relay) -> Reading:
    route = call.plan.route
    reply = Reply(response.status, for_caller(response.headers), response.take(), response.reason)
    is_risky_conflict = reply.status in CONFLICTS and not route.effect.repeatable
    if route.outcome_tests or is_risky_conflict:
        reply.ends_at_close = response.ends_at_close
    if response.complete:
        return Reading(await judge_reply(call, reply), reply)

    must_see_body = needs_body(route) or is_risky_conflict
    limit = max(route.max_stored, MAX_JUDGED_BYTES if must_see_body or route.witness else 0)
    body = bytearray(reply.body)
    with suppress(TimeoutError):
        async with asyncio.timeout(None if must_see_body else PATIENCE_S):
            while len(body) <= limit and not response.complete:
                body += await response.read()
    reply.body = bytes(body)
    if response.complete:
        return Reading(await judge_reply(call, reply), reply)

    outcome = await judge_reply(call, reply, body_complete=False)
    head = Reply(reply.status, reply.headers.copy(), reply.body, reply.reason)
    relay.begin(Answer(head, state=outcome.state, next=outcome.next))
    while True:
        piece = await response.read()
        if len(body) <= limit:
            body += piece
        if response.complete:
            reply.body = bytes(body)
            return Reading(outcome, reply, whole=len(body) <= limit, tail=piece)
        await relay.write(piece)

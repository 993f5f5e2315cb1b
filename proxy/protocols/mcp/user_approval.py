"""Takes a user's answer to `approve: {by: user}`, and remembers which clients can ask for one."""

import sys
from contextlib import suppress
from typing import Any

from policy.bodies import jsontext
from policy.config import Upstream
from policy.identity import digest
from policy.language.interpreter import descend
from policy.language.scope import Scope
from policy.mcp import elicitation
from policy.mcp.messages import SESSION_HEADER, Message, read_message
from policy.messages import Body, Headers, Request
from policy.plan import Planner
from policy.problems import Problem
from proxy.calls import refusals
from proxy.calls.approvals import decide
from store.approvals import ApprovalDecision, Approvals
from store.connection import StoreUnavailable
from store.ledger import Ledger


async def record_answer(ledger: Ledger, approval_id: str, result: Any) -> bool:
    """False if the user gave no decision. The request then goes to the operators."""
    decision = elicitation.decision(result)
    try:
        await decide(ledger, ApprovalDecision(approval_id, decision, by="the user", is_users=True))
    except StoreUnavailable as failure:
        raise refusals.store_down(failure) from None
    return decision is not None


def without_answer(request: Request) -> tuple[Request, str, Any]:
    """A modern client's call as it first came, and the approval's id and answer that it carried."""
    headers = request.headers.copy()
    message = read_message(request.body, headers, sys.maxsize - 1)
    approval_id, result = elicitation.take_answer(message)
    for name in ("Content-Encoding", "Content-Length"):
        headers.popall(name, None)
    body = Body(jsontext.dumps(message))
    return Request(request.method, request.target, headers, body), approval_id, result


class LegacyClients:
    """Over HTTP, a legacy client says only in its `initialize` that it can ask its user."""

    def __init__(self, upstream: Upstream, planner: Planner, ledger: Ledger) -> None:
        self._upstream, self._planner, self._approvals = upstream, planner, Approvals(ledger)

    async def note(self, scope: Scope, initialize: Message, reply_headers: Headers) -> None:
        routes = (self._upstream.defaults, *self._upstream.routes.values())
        if any(route.approve and route.approve.by == "user" for route in routes):
            capabilities = descend(initialize, ["params", "capabilities"])
            with suppress(StoreUnavailable, Problem):  # Its requests then go to the operators.
                name = self._name(scope, reply_headers.get(SESSION_HEADER))
                await self._approvals.note_client(name, elicitation.can_elicit(capabilities))

    async def can_ask(self, scope: Scope) -> bool:
        name = self._name(scope, scope.request.headers.get(SESSION_HEADER))
        with suppress(StoreUnavailable):
            return await self._approvals.client_can_ask(name)
        return False

    def _name(self, scope: Scope, session_id: str | None) -> str:
        """A server with no sessions leaves only the credential and the program to go by."""
        if session_id:
            return digest("session", self._upstream.name, session_id)
        program = scope.request.headers.get("User-Agent", "")
        credential = self._planner.credential(self._upstream, scope)
        return digest("client", self._upstream.name, credential, program)

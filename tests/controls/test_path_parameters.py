"""Java's servers take /limit;x for /limit, so such a path must not pass a route's controls by."""

import pytest

from tests.controls.people import decide

CONFIG = """
budgets: {raises: {limit: 10, per: 1h}}
defaults: {summary: "Set the limit of {body.card}", wait: 0s}
upstreams:
  shop:
    routes:
      limit: {match: "PUT,POST /limit", effect: idempotent, approve: true}
      credit: {match: PUT /credit, effect: idempotent, spends: {raises: "{body.amount}"}}
"""


@pytest.mark.parametrize("method", ["PUT", "POST"])
async def test_it_waits_for_approval(gate, tool, uid, method):
    def call():
        return gate.request(method, "/limit;jsessionid=1", json={"card": uid})

    held = await call()
    assert (tool.paths, held.code) == ([], "approval_pending")
    await decide(gate, uid, "approve")
    assert ((await call()).status, len(tool.ledger)) == (200, 1)


async def test_it_stays_within_the_budget(gate, tool, uid):
    reply = await gate.put("/credit;jsessionid=1", json={"card": uid, "amount": 11})
    assert (tool.paths, reply.code) == ([], "budget_exceeded")


@pytest.mark.parametrize(("method", "arrivals"), [("PUT", 2), ("POST", 1)])
async def test_it_is_sent_again_only_if_its_method_allows(gate, tool, uid, method, arrivals):
    """To another server, the path may name another operation."""

    def call():
        return gate.request(method, "/limit;raise", json={"card": uid})

    await call()
    await decide(gate, uid, "approve")
    tool.drop()
    await call()
    assert len(tool.ledger) == arrivals

"""An operator is not told that nothing changed by a decision that lets a write go."""

import pytest

from tests.controls.people import asked
from tests.support.step_link import StepLink

CONFIG = """
upstreams:
  shop:
    routes:
      refund:
        match: POST /refunds
        effect: irreversible
        summary: "{body}"
        approve: true
        outbox: true
      email: {match: POST /emails, effect: irreversible, wait: 0s}
"""


@pytest.fixture(scope="module")
async def link(redis_server):
    async with StepLink(redis_server.url) as link:
        yield link


@pytest.fixture(scope="module")
async def gate(module_sidecars, link):
    return await module_sidecars.start(CONFIG, store={"url": link.url})


def is_in_doubt(answer):
    assert (answer.status, answer.code) == (503, "store_unavailable")
    return "may have been recorded" in answer.json["detail"] and answer.json["result"] == "unknown"


async def test_an_approval_whose_step_ran_may_have_been_recorded(gate, link, tool, uid):
    refund = await gate.post("/refunds", json=uid, prefer="respond-async")
    request = await asked(gate, uid)
    link.fail("decide", "after")
    answer = await gate.admin.post(f"/api/approvals/{request['id']}/approve")
    await gate.until_state(refund.id, "committed")
    assert tool.paths == ["/refunds"]
    assert is_in_doubt(answer)


async def test_so_may_a_pause_and_its_end(gate, link, tool, uid):
    link.fail("pause", "after")
    paused = await gate.admin.post("/api/pauses")
    assert (await gate.post("/emails", key=uid)).code == "paused"

    [pause] = (await gate.admin.get("/api/pauses")).json["items"]
    link.fail("resume", "after", spared=15)  # The first shard is the last of 16.
    resumed = await gate.admin.delete(f"/api/pauses/{pause['id']}")
    await gate.post("/emails", key=uid)
    assert tool.paths == ["/emails"]
    assert is_in_doubt(paused) and is_in_doubt(resumed)

"""A probe asks about the latest call, so its `absent` says nothing of an attempt that differed."""

import pytest

from tests.resend.talk import Talk
from tests.support.waiting import until

CONFIG = """
defaults: {settle: 0}
upstreams:
  shop:
    routes:
      by_key: &by_key
        match: POST /charges/by-key
        effect: irreversible
        resend: checked
        reconcile: &lookup
          call: GET /found/{effect.key}
          committed: probe.status == `200`
          absent: probe.status == `404`
      by_order:
        <<: *by_key
        match: POST /charges/by-order
        reconcile: {<<: *lookup, call: "GET /found/{body.order}"}
      by_token:
        <<: *by_key
        match: POST /charges/by-token
        reconcile: {<<: *lookup, call: "GET /found/{body.client_token}"}
      by_job:
        <<: *by_key
        match: POST /charges/by-job
        outcome: {unknown: [202]}
        reconcile: {<<: *lookup, call: "GET /found/{response.body.job}"}
      by_header:
        match: POST /charges/by-header
        effect: irreversible
        key: "{body.order}"
        reconcile: {<<: *lookup, call: "GET /found/{header.idempotency_key}"}
"""


class Search:
    """Finds the names in `done`, and is down until the test says otherwise."""

    def __init__(self, gate, tool):
        self._gate, self.done = gate, None
        tool.serve("/found/", self._find)

    def _find(self, probe):
        name = probe.path.removeprefix("/found/")
        probe.answer(500 if self.done is None else 200 if name in self.done else 404)

    async def state_once_it_finds(self, effect_id, *done):
        """The effect's state after a probe that the search has answered."""
        self.done = done

        def has_answered():
            lines = self._gate.logs("probe", effect_id=effect_id)
            return any("absent" in line.get("reason", "absent") for line in lines)

        await until(has_answered, "a probe to get its answer")
        return (await self._gate.effect(effect_id))["state"]


@pytest.fixture
def agent(gate, uid):
    return Talk(gate, uid)


@pytest.fixture
def search(gate, tool):
    return Search(gate, tool)


async def resend_after_a_look(agent, path, told, **fields):
    if told.code != "completion_unknown":
        assert (await agent.post(path, **fields)).code == "completion_unknown"
    await agent.get("/orders")
    await agent.post(path, **fields)


async def test_absence_under_a_new_key_does_not_fail_the_old_one(tool, agent, search):
    tool.answer(500, path="/charges")
    tool.answer(429, path="/charges")
    first = await agent.post("/charges/by-key")
    await resend_after_a_look(agent, "/charges/by-key", first)
    done, refused = (charge.key.strip('"') for charge in tool.arrivals("/charges"))
    assert done != refused
    assert await search.state_once_it_finds(first.id, done) == "unknown"


async def test_absence_in_other_words_does_not_fail_the_first(tool, agent, search):
    tool.drop("/charges")
    tool.answer(429, path="/charges")
    first = await agent.post("/charges/by-token", client_token="a")
    await resend_after_a_look(agent, "/charges/by-token", first, client_token="b")
    assert [charge.json["client_token"] for charge in tool.arrivals("/charges")] == ["a", "b"]
    assert await search.state_once_it_finds(first.id, "a") == "unknown"


async def test_a_second_job_that_came_to_nothing_does_not_fail_the_first(tool, agent, search):
    for job in "ab":
        tool.answer(202, path="/charges", json={"job": job})
    first = await agent.post("/charges/by-job")
    await resend_after_a_look(agent, "/charges/by-job", first)
    assert len(tool.arrivals("/charges")) == 2
    assert await search.state_once_it_finds(first.id, "a") == "unknown"


async def test_absence_under_a_key_that_the_tool_never_got_proves_nothing(tool, agent, search):
    tool.answer(429, path="/charges")
    tool.drop("/charges")
    await agent.post("/charges/by-header", key="a")
    lost = await agent.post("/charges/by-header", key="b")
    assert [charge.key for charge in tool.arrivals("/charges")] == ["a", "a"]
    assert await search.state_once_it_finds(lost.id, "a") == "unknown"


async def test_absence_under_the_key_that_the_tool_got_is_believed(tool, agent, search):
    tool.drop("/charges")
    lost = await agent.post("/charges/by-header", key="a")
    assert await search.state_once_it_finds(lost.id) == "failed"


async def test_absence_by_what_every_attempt_shares_is_believed(tool, agent, search):
    tool.answer(500, path="/charges")
    tool.drop("/charges")
    first = await agent.post("/charges/by-order")
    await resend_after_a_look(agent, "/charges/by-order", first)
    assert len(tool.arrivals("/charges")) == 2
    assert await search.state_once_it_finds(first.id) == "failed"

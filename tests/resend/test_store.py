"""What conversations ask of the store."""

import pytest

from policy.effect import State
from store.steps import Admission, Ending
from tests.policy.contracts import Gate
from tests.resend.talk import Talk
from tests.store.model.rig import Rig, Worker, finish, run_step
from tests.support.link import Link

CONFIG = """
upstreams:
  shop:
    defaults: {resend: checked}
    routes:
      read: {match: GET /doc, effect: read, resources: doc}
      save: {match: PUT /doc, effect: idempotent, resources: doc, stale: refuse}
"""


async def test_all_that_is_kept_for_a_conversation_expires(gate, redis_server, tool, uid):
    agent = Talk(gate, uid)
    await agent.lose(tool, "/pay")
    await agent.get("/doc")
    await agent.put("/doc")
    with redis_server.client() as client:
        for kind in ("notice", "noticed", "conversation", "views", "written"):
            (name,) = client.keys(f"*{gate.config['store']['namespace']}*:{kind}:*")
            assert 0 < client.ttl(name) <= 24 * 3600


@pytest.mark.extended
async def test_a_plain_read_goes_on_without_the_store(sidecars, redis_server, uid):
    async with Link(redis_server.url) as link:
        gate = await sidecars.start(CONFIG, store={"url": link.url})
        link.cut()
        assert (await Talk(gate, uid).get("/payments")).status == 200
        assert (await Talk(gate, uid).post("/pay")).code == "store_unavailable"
        link.restore()


def test_a_lookalike_waits_for_the_answer_to_a_committed_call(redis_server):
    """A worker can die between recording a commit and answering its caller."""
    with redis_server.client() as client:
        rig = Rig(client)
        ledger, shard, lease = rig.ledger, rig.shard, Worker(rig, "w").lease
        first, second = (_admission(lease, name, amount) for name, amount in (("a", 5), ("b", "5")))
        sent = run_step(ledger.admit, shard, first).effect
        ending = Ending(sent.id, sent.sequence, State.COMMITTED, first.token, status=200)
        run_step(ledger.record, shard, ending, None, first.terms)
        rig.now_ms += 5
        assert run_step(ledger.admit, shard, second).instruction.kind == "wait"
        finish(ledger.abandon(shard, first.token, sent.id))
        assert run_step(ledger.admit, shard, second).instruction.code == "already_done"


def _admission(lease, name, amount):
    terms = Gate().terms(json={"amount": amount})
    terms.resend, terms.conversation = "checked", "caller.one"
    return Admission(lease.new_token(), 0, f"eff_0{name}", terms)

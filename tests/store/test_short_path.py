"""The short path leaves the store, and tells the worker, exactly what the general path would."""

import pytest
from msgspec import msgpack

from policy.effect import State
from policy.messages import Headers, Reply
from store.steps import Admission, CallEnd, Ending
from tests.mcp import wire
from tests.store.formats.dumps import dump
from tests.store.model.contracts import terms_of
from tests.store.model.rig import Rig, Worker, finish, run_step

ID = "eff_" + "0" * 31
CALLS = {
    "keyed": {"route": "refund", "key": "k"},
    "keyless": {"route": "refund"},
    "two locks": {"route": "transfer", "key": "k"},
    "shared lock": {"route": "count"},
    "inferred": {"route": "inferred"},
}
REPLIES = {"short": b"done", "long": b"x" * 5000, "not kept": None}
CONFIG = """
upstreams:
  shop:
    prefix: /shop
    routes:
      pay:
        match: "POST /pay/{order}"
        effect: irreversible
        resources: "order:{path.order}"
        summary: "Pay for {path.order}"
        reconcile: {call: "GET /search", committed: probe.body.found}
  tools: {protocol: mcp, prefix: /tools}
"""


def stored_effect(rig):
    stored = rig.client.get(f"{rig.shard.prefix}effect:{ID}")
    end = 4 + int.from_bytes(stored[:4])
    return stored[4:end], stored[end:]


def snapshot(rig):
    """Every key, after a step of the general path has rewritten the effect without changing it."""
    answered(rig, "nobody/1", None)
    progress, rest = stored_effect(rig)
    prefix = rig.shard.prefix
    keys = {name.removeprefix(prefix): row for name, _, *row in dump(rig.client, f"{prefix}*")}
    return keys | {f"effect:{ID}": (msgpack.decode(progress), len(rest))}


def answered(rig, token, terms):
    run_step(rig.ledger.answered, rig.shard, CallEnd(ID, token, "answered"), terms)


def run(client, terms, body, steps):
    """Whether the first `steps` of a call took the short path, their replies, and the keys."""
    rig = Rig(client)
    ledger, shard, lease = rig.ledger, rig.shard, Worker(rig, "w").lease
    token = lease.new_token()
    told = [run_step(ledger.admit, shard, Admission(token, 0, ID, terms, room=9), b"sealed")]
    rig.now_ms += 5
    if steps > 1:
        ending = Ending(ID, told[0].effect.sequence, State.COMMITTED, token, status=201)
        ending.delivery = "answered" if terms.identity else None
        reply = body and Reply(201, Headers(), body)
        told.append(run_step(ledger.record, shard, ending, reply, terms))
    if steps > 2 and terms.identity:
        told.append(run_step(ledger.admit, shard, Admission(lease.new_token(), 0, "eff_2", terms)))
    elif steps > 2 and terms.twin:
        answered(rig, token, terms)
    told.append(finish(ledger.show(ID, whole=True)))
    return stored_effect(rig)[0][0] == 0, told, snapshot(rig)


@pytest.mark.parametrize("steps", [1, 2, 3])
@pytest.mark.parametrize("has_twins", [True, False])
@pytest.mark.parametrize("call", [*CALLS, "checked"])
def test_both_paths_agree(redis_server, monkeypatch, call, has_twins, steps):
    terms = terms_of(**CALLS.get(call, CALLS["keyless"]))
    if call == "checked":
        terms.resend, terms.likeness, terms.conversation = "checked", "a" * 32, "b.c"
    terms.twin = terms.twin if has_twins else None
    with redis_server.client() as client:
        for body in REPLIES.values():
            was_short, *short = run(client, terms, body, steps)
            with monkeypatch.context() as patch:
                patch.setattr("store.shares.pack_short_call", lambda admission: b"")
                was_short_too, *general = run(client, terms, body, steps)

            assert (was_short, was_short_too) == (True, False)
            assert short == general


async def test_a_sidecars_ordinary_writes_take_it(gate, tool, redis_server):
    tool.serve("/", lambda arrival: arrival.answer(json=wire.done()))
    await gate.post("/shop/pay/1", key="k", json={"amount": 30.5})
    await gate.post("/shop/pay/2", json={"amount": 30})
    await gate.put("/shop/unrouted")
    await gate.post("/tools", json=wire.message("send", {"to": "ann"}))
    assert (await gate.post("/shop/pay/1", key="k", json={"amount": 30.5})).replayed

    assert len(tool.ledger) == 4
    for arrival in tool.ledger:
        assert (await gate.effect(arrival.id))["state"] == "committed"
        [key] = redis_server.command("KEYS", f"*:effect:{arrival.id}")
        assert redis_server.command("GET", key)[4] == 0, f"{arrival.path} took the general path"

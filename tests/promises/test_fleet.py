"""The promises hold across sidecars that share a store, and when one of them dies or stops."""

import asyncio
import random
import signal

import pytest

from tests.support.link import Link
from tests.support.waiting import until

pytestmark = pytest.mark.extended

CONFIG = """
upstreams:
  shop:
    routes:
      charge:
        match: "POST /charges/{who}"
        effect: irreversible
        resources: ["account:{body.account}"]
        provides: ["paid:{body.account}"]
        settle: 200ms
      cautious: {match: POST /cautious, effect: irreversible, resources: ["account:{body.account}"]}
      impatient:
        match: POST /impatient
        effect: irreversible
        resources: ["account:{body.account}"]
        wait: 100ms
      balance:
        match: "GET /balance/{account}"
        effect: read
        resources: ["account:{path.account}"]
      email: {match: POST /emails, effect: irreversible, requires: ["paid:{body.account}"]}
"""


@pytest.fixture(scope="module")
async def other(gate, module_sidecars):
    return await module_sidecars.start(gate.config)


@pytest.fixture(scope="module")
async def store_link(redis_server):
    async with Link(redis_server.url) as link:
        yield link


@pytest.fixture
async def mortal(gate, sidecars, store_link):
    """A third member, with a short lease and a link to the store, for the test to mistreat."""
    store_link.restore()
    store = gate.config["store"] | {"lease": "2s", "url": store_link.url}
    return await sidecars.start(gate.config, store=store)


async def test_one_key_through_two_sidecars_is_sent_once(gate, other, tool, uid):
    calls = [each.post("/charges/x", json={"account": uid}, key=uid) for each in [gate, other] * 10]
    charge = await tool.hold()
    assert (await other.effect(charge.id))["state"] == "sent"
    charge.answer(201)

    replies = await asyncio.gather(*calls)

    assert {(reply.status, reply.id) for reply in replies} == {(201, charge.id)}
    assert len(tool.ledger) == 1


async def test_locks_and_sequence_numbers_span_sidecars(gate, other, tool, uid):
    async def work(arrival):
        await asyncio.sleep(0.002)
        arrival.answer()

    tool.serve("/", work)

    await asyncio.gather(
        *(
            each.post(f"/charges/{n}", json={"account": uid})
            for n, each in enumerate([gate, other] * 15)
        )
    )

    sequences = [arrival.sequence for arrival in tool.ledger]
    assert (len(sequences), tool.overlaps()) == (30, [])
    assert sequences == sorted(set(sequences))


async def test_a_barrier_in_one_sidecar_is_opened_from_another(gate, other, tool, uid):
    email = other.post("/emails", json={"account": uid})
    await other.until_waiting(barrier=1)
    await gate.post("/charges/x", json={"account": uid})
    await email
    assert tool.paths == ["/charges/x", "/emails"]


async def test_a_keyless_retry_is_known_to_another_sidecar(gate, other, tool, uid):
    first = gate.post("/charges/x", json={"account": uid})
    charge = await tool.hold()
    await first.leave()
    retry = other.post("/charges/x", json={"account": uid})
    await gate.effect(charge.id)
    charge.answer()
    assert ((await retry).id, len(tool.ledger)) == (charge.id, 1)


async def test_callers_that_leave_at_any_moment_duplicate_and_strand_nothing(
    gate, other, tool, uid
):
    dice, done = random.Random(1), []

    async def work(arrival):
        await asyncio.sleep(dice.random() / 500)
        status = dice.choice([200, 200, 429])
        done.extend([arrival.path] * (status == 200))
        arrival.answer(status)

    async def agent(n):
        def start():
            body = {"account": f"{uid}-{n % 6}"}
            return dice.choice([gate, other]).post(f"/charges/{n}", json=body, key=f"{uid}-{n}")

        for _ in range(4):
            call = start()
            await asyncio.sleep(dice.random() ** 3 / 20)
            await call.leave()
        while (reply := await start()).status == 429:
            pass
        assert reply.state == "committed"

    tool.serve("/", work)

    await asyncio.gather(*map(agent, range(36)))

    assert sorted(done) == sorted(f"/charges/{n}" for n in range(36))
    assert [(a, b) for a, b in tool.overlaps() if a.json == b.json] == []
    for n in range(6):
        assert (await gate.post("/charges/last", json={"account": f"{uid}-{n}"})).code is None
    for each in (gate, other):
        await each.until_metric("waiting", 0)
        await each.until_metric("in_flight", 0)


async def test_another_namespace_shares_nothing(gate, sidecars, tool, uid):
    stranger = await sidecars.start(CONFIG)
    tool.drop()
    await gate.post("/cautious", json={"account": uid}, key=uid)
    assert (await stranger.post("/cautious", json={"account": uid}, key=uid)).status == 200


async def test_a_killed_sidecar_s_effects_are_unknown_and_never_sent_again(gate, mortal, tool, uid):
    def on(name):
        return {"account": f"{uid}-{name}"}

    done = await mortal.post("/charges/done", json=on("done"), key=f"{uid}-done")
    calls = [mortal.post("/charges/keyed", json=on("a"), key=uid)]
    keyed = await tool.hold()
    calls.append(mortal.post("/cautious", json=on("b")))
    keyless = await tool.hold()
    calls.append(mortal.get(f"/balance/{uid}-c"))
    await tool.hold()
    calls.append(mortal.post("/charges/waiter", json=on("a"), key=f"{uid}-waiter"))
    await mortal.until_waiting(resource=1)
    joiner = gate.post("/charges/keyed", json=on("a"), key=uid)

    await mortal.kill()

    assert [reply.status for reply in await asyncio.gather(*calls)] == [None] * 4
    assert ((await joiner).code, (await joiner).id) == ("completion_unknown", keyed.id)
    await gate.until_state(keyless.id, "unknown")
    twin = await gate.post("/cautious", json=on("b"))
    assert (twin.code, twin.id) == ("completion_unknown", keyless.id)
    assert (await gate.post("/charges/done", json=on("done"), key=f"{uid}-done")).body == done.body
    assert len(tool.ledger) == 4

    # The dead sidecar's locks end after `settle`, and what it never sent can be sent.
    assert (await gate.post("/impatient", json=on("b"))).code == "resource_busy"
    assert (await gate.post("/charges/waiter", json=on("a"), key=f"{uid}-waiter")).status == 200
    assert (await gate.post("/charges/after-read", json=on("c"))).status == 200
    assert tool.paths[4:] == ["/charges/waiter", "/charges/after-read"]


async def test_a_keyless_effect_whose_sidecar_died_before_replying_is_adopted(
    gate, mortal, store_link, tool, uid
):
    call = mortal.post("/cautious", json={"account": uid})
    charge = await tool.hold()
    store_link.stall_replies(to=charge.id.encode())
    charge.answer(201)
    await until(lambda: store_link.stalled)

    await mortal.kill()

    assert (await call).status is None
    retry = await gate.post("/cautious", json={"account": uid})
    assert (retry.status, retry.id, len(tool.ledger)) == (201, charge.id, 1)


async def test_a_thawed_sidecar_records_what_it_sent_and_sends_nothing_stale(
    gate, mortal, store_link, tool, uid
):
    call = mortal.post("/cautious", json={"account": uid}, key=uid)
    charge = await tool.hold()
    store_link.stall_replies(to=f"{uid}-stale".encode())
    stale = mortal.post("/charges/stale", json={"account": f"{uid}-stale"}, key=f"{uid}-stale")
    await until(lambda: store_link.stalled)
    mortal.signal(signal.SIGSTOP)
    await gate.until_state(charge.id, "unknown")

    charge.answer(201)
    store_link.restore()
    mortal.signal(signal.SIGCONT)

    assert (await call).status == 201
    assert (await stale).code in ("store_unavailable", "completion_unknown")
    await gate.until_state(charge.id, "committed")

    async def serves_again():
        return (
            await mortal.post("/charges/x", json={"account": uid}, key=f"{uid}-2")
        ).status == 200

    await until(serves_again)
    assert tool.paths == ["/cautious", "/charges/x"]


async def test_sigterm_withdraws_waiters_and_finishes_what_was_sent(gate, sidecars, tool, uid):
    leaving = await sidecars.start(gate.config, drain="25s")
    sent = leaving.post("/charges/sent", json={"account": uid}, key=uid)
    charge = await tool.hold()
    at_lock = leaving.post("/charges/waiter", json={"account": uid}, key=f"{uid}-waiter")
    at_barrier = leaving.post("/emails", json={"account": uid})
    await leaving.until_waiting(resource=1, barrier=1)

    leaving.signal(signal.SIGTERM)

    for reply in await asyncio.gather(at_lock, at_barrier):
        assert (reply.status, reply.code, reply.next) == (503, "shutting_down", "retry")
    assert (await leaving.admin.get("/readyz")).status == 503
    with pytest.raises(ConnectionError):
        await leaving.get("/stock")
    charge.answer(201)
    assert ((await sent).status, await leaving.exited()) == (201, 0)

    assert (await gate.post("/charges/sent", json={"account": uid}, key=uid)).replayed
    await gate.post("/charges/waiter", json={"account": uid}, key=f"{uid}-waiter")
    assert tool.paths == ["/charges/sent", "/charges/waiter"]


async def test_what_outlasts_the_drain_is_unknown(gate, sidecars, tool, uid):
    leaving = await sidecars.start(gate.config, drain="100ms")
    call = leaving.post("/cautious", json={"account": uid}, key=uid)
    charge = await tool.hold()

    assert await leaving.stop() == 0

    assert (await call).code == "completion_unknown"
    assert (await gate.effect(charge.id))["state"] == "unknown"
    assert (await gate.post("/impatient", json={"account": uid})).code == "resource_busy"
    assert len(tool.ledger) == 1


async def test_the_embedded_store_survives_sigkill(sidecars, tool, uid):
    alone = await sidecars.start(CONFIG, store={"url": None, "lease": "2s"}, secret=None)
    done = await alone.post("/charges/done", json={"account": "a"}, key="done", auth="Bearer t")
    call = alone.post("/cautious", json={"account": "b"}, key="cut")
    cut = await tool.hold()

    await alone.restart()

    assert (await call).status is None
    repeat = await alone.post("/charges/done", json={"account": "a"}, key="done", auth="Bearer t")
    assert (repeat.replayed, repeat.body) == (True, done.body)
    repeat = await alone.post("/cautious", json={"account": "b"}, key="cut")
    assert (repeat.code, repeat.id) == ("completion_unknown", cut.id)
    assert (await alone.post("/emails", json={"account": "a"})).sequence > cut.sequence
    assert tool.paths == ["/charges/done", "/cautious", "/emails"]


async def test_a_success_after_a_lapsed_lease_still_expects_the_retry(gate, mortal, tool, uid):
    first = mortal.post("/charges/x", json={"account": uid})
    charge = await tool.hold()
    mortal.signal(signal.SIGSTOP)
    await gate.until_state(charge.id, "unknown")
    assert (await gate.post("/charges/x", json={"account": uid})).code == "completion_unknown"
    mortal.signal(signal.SIGCONT)
    charge.answer(201)
    await first  # The agent has long stopped listening here.

    retry = await mortal.post("/charges/x", json={"account": uid})

    assert (retry.replayed, len(tool.ledger)) == (True, 1)

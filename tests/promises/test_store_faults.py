"""A store that is down, slow to answer or wiped never makes the sidecar guess."""

import asyncio
import signal

import pytest

from tests.support.link import Link
from tests.support.servers import RedisServer
from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    routes:
      charge: {match: "POST /charges/{who}", effect: irreversible, resources: ["a:{body.account}"]}
      balance: {match: "GET /balance/{account}", effect: read, resources: ["a:{path.account}"]}
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("store"), "--appendonly", "yes") as server:
        yield server


@pytest.fixture(scope="module")
async def link(store):
    async with Link(store.url) as link:
        yield link


@pytest.fixture(scope="module")
async def gate(link, module_sidecars):
    return await module_sidecars.start(CONFIG, store={"url": link.url})


@pytest.fixture
async def charge(gate, link, uid):
    """Start a charge of this test's account, keyed by its name. The store is well beforehand."""
    link.restore()
    await until_ready(gate, True)
    return lambda name: gate.post(f"/charges/{name}", json={"account": uid}, key=f"{uid}-{name}")


async def until_ready(gate, ready):
    async def reached():
        return (await gate.admin.get("/readyz")).status == (200 if ready else 503)

    await until(reached, f"readiness to be {ready}")


async def until_answered(start):
    """Repeat a call while the sidecar advises it, as an agent would."""

    async def answered():
        reply = await start()
        return reply.next != "retry" and reply

    return await until(answered)


async def test_without_the_store_writes_are_refused_and_plain_reads_go_on(gate, link, tool, charge):
    link.cut()

    refused = await charge("a")
    assert (refused.status, refused.code, refused.next) == (503, "store_unavailable", "retry")
    assert (await gate.get("/balance/7")).code == "store_unavailable"
    assert (await gate.get("/stock")).status == 200
    await until_ready(gate, False)
    assert (await gate.admin.get("/healthz")).status == 200
    assert tool.paths == ["/stock"]

    link.restore()

    assert (await until_answered(lambda: charge("a"))).state == "committed"
    assert tool.paths == ["/stock", "/charges/a"]


async def test_an_answer_reaches_its_caller_and_is_recorded_later(gate, link, tool, charge):
    call = charge("a")
    held = await tool.hold()
    link.cut()

    held.answer(201, json={"id": "ch_1"})
    assert (await call).json == {"id": "ch_1"}

    link.restore()
    await gate.until_state(held.id, "committed")
    assert (await until_answered(lambda: charge("a"))).json == {"id": "ch_1"}
    assert (await charge("b")).status == 200
    assert tool.paths == ["/charges/a", "/charges/b"]


@pytest.mark.usefixtures("charge")
async def test_an_unrecorded_refusal_leaves_an_earlier_attempt_unknown(gate, link, tool, uid):
    tool.drop()
    call = gate.delete(f"/docs/{uid}")
    retry = await tool.hold()
    link.cut()

    retry.answer(404)

    reply = await call
    assert (reply.status, reply.state, reply.next) == (404, "unknown", "check")


async def test_a_lost_reply_to_an_admission_neither_duplicates_nor_strands(link, tool, charge, uid):
    lost = link.lost
    link.lose_next_reply(to=uid.encode())

    assert (await until_answered(lambda: charge("a"))).state == "committed"

    assert (await until_answered(lambda: charge("b"))).state == "committed"
    assert (link.lost, tool.paths) == (lost + 1, ["/charges/a", "/charges/b"])


async def test_a_lost_reply_to_an_outcome_changes_nothing(link, tool, charge):
    call = charge("a")
    held = await tool.hold()
    lost = link.lost
    link.lose_next_reply(to=held.id.encode())

    held.answer(201)

    assert (await call).status == 201
    assert (await until_answered(lambda: charge("a"))).replayed
    assert (await until_answered(lambda: charge("b"))).state == "committed"
    assert (link.lost, tool.paths) == (lost + 1, ["/charges/a", "/charges/b"])


async def test_an_admission_that_reaches_the_store_late_does_nothing(link, tool, charge):
    link.black_hole()
    assert (await charge("a")).code == "store_unavailable"

    link.restore()

    assert (await until_answered(lambda: charge("b"))).state == "committed"
    assert (await until_answered(lambda: charge("a"))).state == "committed"
    assert tool.paths == ["/charges/b", "/charges/a"]


async def test_a_waiter_whose_wake_up_is_lost_is_still_sent_once(gate, link, tool, charge):
    first = charge("a")
    held = await tool.hold()
    waiter = charge("b")
    await gate.until_waiting(resource=1)
    link.cut()
    held.answer()
    await first

    link.restore()

    assert (await waiter).code in (None, "store_unavailable")
    assert (await until_answered(lambda: charge("b"))).state == "committed"
    assert tool.paths == ["/charges/a", "/charges/b"]


async def test_a_restarted_store_remembers(store, tool, charge):
    first = await charge("a")

    store.stop()
    store.start()

    assert (await until_answered(lambda: charge("a"))).id == first.id
    assert (await until_answered(lambda: charge("b"))).state == "committed"
    assert tool.paths == ["/charges/a", "/charges/b"]


async def test_a_full_store_refuses_new_writes_and_takes_outcomes(gate, store, tool, charge):
    call = charge("a")
    held = await tool.hold()
    store.command("CONFIG", "SET", "maxmemory", 1)
    try:
        assert (await charge("b")).code == "store_unavailable"
        held.answer()
        await call
        await gate.until_state(held.id, "committed")
    finally:
        store.command("CONFIG", "SET", "maxmemory", 0)

    assert (await until_answered(lambda: charge("b"))).state == "committed"
    assert tool.paths == ["/charges/a", "/charges/b"]


async def test_sequence_numbers_grow_across_a_lost_store(store, tool, charge):
    call = charge("a")
    before = await tool.hold()

    store.command("FLUSHALL")
    store.command("SCRIPT", "FLUSH")

    before.answer(201)
    assert (await call).status == 201
    assert (await until_answered(lambda: charge("b"))).sequence > before.sequence
    assert tool.paths == ["/charges/a", "/charges/b"]


async def test_a_repeat_that_gives_up_as_its_effect_commits_is_not_told_to_retry(
    gate, link, sidecars, store, tool, charge, uid
):
    direct = await sidecars.start(gate.config, store=gate.config["store"] | {"url": store.url})
    stopping = await sidecars.start(gate.config)
    options = {"json": {"account": uid}, "key": f"{uid}-b"}
    blocker, held = direct.post("/charges/a", json={"account": uid}), await tool.hold()
    first = direct.post("/charges/b", **options)
    await direct.until_waiting(resource=1)
    link.stall_replies(to=options["key"].encode())
    repeat = stopping.post("/charges/b", **options)
    await until(lambda: link.stalled, "the repeat to ask")
    await until(lambda: store.command("KEYS", "*watchers:effect:*"), "the repeat to join")
    stopping.signal(signal.SIGTERM)
    await until(lambda: stopping.logs("draining"), "the sidecar to drain")
    held.answer()
    await asyncio.gather(blocker, first)

    link.restore()

    reply = await repeat
    assert (reply.code, reply.state, reply.next) == ("completion_unknown", "committed", "check")
    assert tool.paths == ["/charges/a", "/charges/b"]


async def test_an_answer_reaches_its_caller_if_recording_it_is_an_error(sidecars, store, tool, uid):
    gate = await sidecars.start(CONFIG, store={"url": store.url, "namespace": uid})
    call, held = gate.post("/charges/a", json={"account": uid}), await tool.hold()
    [sent] = store.command("KEYS", f"*{uid}*state:sent")
    store.command("SET", sent, "of another type")

    held.answer(201)

    assert ((await call).status, tool.paths) == (201, ["/charges/a"])
    assert "step record failed" in gate.logs("error")[0]["message"]
    store.command("DEL", sent)

"""`Prefer: respond-async`: the request is stored, and some worker sends it."""

import time

import pytest

from tests.support.link import Link
from tests.support.waiting import until

CONFIG = """
store: {lease: 1s}
defaults: {outbox: true, settle: 100ms}
upstreams:
  shop:
    routes:
      email: {match: POST /emails, effect: irreversible}
      receipt: {match: POST /receipts, effect: irreversible, requires: "paid:{body.order}"}
      brief: {match: POST /brief, effect: irreversible, requires: never, retain: 1s, wait: 1m}
      charge: {match: POST /charges, effect: irreversible, provides: "paid:{body.order}"}
      doc: {match: "PUT /docs/{id}", effect: idempotent, resources: "doc:{path.id}"}
      plain: {match: POST /plain, effect: irreversible, outbox: false}
      keyed: {match: POST /keyed, effect: irreversible, resend: keyed}
      judged:
        match: POST /judged
        effect: irreversible
        outcome: {failed: response.body.order != body.order}
      probed:
        match: POST /probed
        effect: irreversible
        reconcile:
          call: GET /lookup
          committed: probe.status == `200`
          absent: probe.status == `404`
"""
ASYNC = "respond-async"
AN_HOUR_AGO = """
local stored = redis.call('GET', KEYS[1])
local progress, rest_at = struct.unpack('>I4c0', stored)
local effect = cmsgpack.unpack(progress)
effect.since = effect.since - 3600000
progress = cmsgpack.pack(effect)
redis.call('SET', KEYS[1], struct.pack('>I4c0', #progress, progress) .. stored:sub(rest_at))
redis.call('ZADD', KEYS[2], 0, ARGV[1])
"""


async def waits_at_its_barrier(gate, accepted):
    return (await gate.effect(accepted.id)).get("waiting_for") == "barrier"


async def test_a_stored_request_is_accepted_then_sent_as_it_was(gate, tool, uid):
    held = tool.hold()
    headers = {"Prefer": "return=minimal, Respond-Async", "X-Note": "caf\udce9"}
    request = {"body": b"\x00\xff", "key": uid, "auth": "Bearer a", "headers": headers}
    accepted = await gate.post("/emails?to=a%2Fb", **request)
    assert (accepted.status, accepted.state) == (202, "waiting")
    assert accepted.headers["Preference-Applied"] == ASYNC
    assert accepted.headers["Location"] == accepted.json["status_url"] == f"/_effects/{accepted.id}"

    email = await held
    assert (email.target, email.body) == ("/emails?to=a%2Fb", b"\x00\xff")
    assert (email.id, email.key) == (accepted.id, uid)
    assert email.headers["Prefer"] == "return=minimal"
    assert (email.headers["Authorization"], email.headers["X-Note"]) == ("Bearer a", "caf\udce9")

    again = await gate.post("/emails?to=a%2Fb", **request)
    assert (again.status, again.id) == (202, accepted.id)
    email.answer(201, json={"id": 7})
    assert (await gate.get(accepted.headers["Location"], prefer="wait=20")).state == "committed"
    replay = await gate.post("/emails?to=a%2Fb", **request)
    assert (replay.status, replay.json, replay.replayed) == (201, {"id": 7}, True)
    assert tool.paths == ["/emails"]


async def test_it_takes_both_the_route_and_the_preference(gate, tool, uid):
    assert (await gate.post("/emails", key=uid)).status == 200
    assert (await gate.post("/plain", key=f"{uid}2", prefer=ASYNC)).status == 200
    assert tool.ledger[1].headers["Prefer"] == ASYNC


async def test_it_outlives_a_crash_a_shutdown_and_its_contract(sidecars, tool, uid):
    gate = await sidecars.start(CONFIG)
    accepted = await gate.post("/receipts", json={"order": uid}, prefer=ASYNC)
    held = tool.hold("/emails")
    on_its_way = await gate.post("/emails", json=uid, prefer=ASYNC)
    await held
    del gate.config["upstreams"]["shop"]["routes"]["receipt"]
    await gate.restart()
    await gate.until_state(on_its_way.id, "unknown")
    assert await gate.stop() == 0
    await gate.start()
    assert (await gate.effect(accepted.id))["state"] == "waiting"
    await gate.post("/charges", json={"order": uid})
    await gate.until_state(accepted.id, "committed")
    assert tool.paths == ["/emails", "/charges", "/receipts"]
    assert "Prefer" not in tool.ledger[2].headers


async def test_writes_to_one_resource_are_sent_in_the_order_of_their_acceptance(gate, tool, uid):
    held = tool.hold()
    puts = [gate.put(f"/docs/{uid}", json=n, prefer=ASYNC) for n in range(20)]
    ids = [(await put).id for put in puts]
    (await held).answer()
    await until(lambda: len(tool.ledger) == 20)
    logged = gate.logs("call", route="doc", status=202)
    accepted = dict.fromkeys(line["effect_id"] for line in logged if line["effect_id"] in ids)
    assert [arrival.id for arrival in tool.ledger] == list(accepted)
    assert not tool.overlaps()


@pytest.mark.parametrize(
    ("method", "path", "first", "state", "sends"),
    [
        ("POST", "/emails", 429, "committed", 2),
        ("POST", "/emails", 400, "failed", 1),
        ("POST", "/emails", None, "unknown", 1),
        ("PUT", "/docs/lost", None, "committed", 2),
    ],
)
async def test_it_is_sent_again_only_if_that_is_safe(
    gate, tool, uid, method, path, first, state, sends
):
    tool.answer(first) if first else tool.drop()
    accepted = await gate.request(method, path, json=uid, prefer=ASYNC)
    await gate.until_state(accepted.id, state)
    # This one is sent twice, so a second try of the first would have come by its end.
    tool.answer(429, path="/charges")
    later = await gate.post("/charges", json={"order": uid}, prefer=ASYNC)
    await gate.until_state(later.id, "committed")
    assert len(tool.arrivals(path)) == sends


@pytest.mark.parametrize("status", [None, 500])
async def test_the_keyless_repeat_of_an_unknown_one_is_not_sent(gate, tool, uid, status):
    tool.answer(status) if status else tool.drop()
    accepted = await gate.post("/emails", json=uid, prefer=ASYNC)
    await gate.until_state(accepted.id, "unknown")
    again = await gate.post("/emails", json=uid)
    assert len(tool.ledger) == 1
    assert (again.json["code"], again.id) == ("completion_unknown", accepted.id)


async def test_the_keyless_repeat_of_one_that_is_being_sent_again_joins_it(gate, tool, uid):
    tool.drop()
    held = tool.hold()
    accepted = await gate.post("/keyed", json=uid, prefer=ASYNC)
    await held
    repeats = [await gate.post("/keyed", json=uid, prefer=ASYNC) for _ in range(2)]
    (await held).answer()
    for repeat in repeats:
        await gate.until_state(repeat.id, "committed")
    assert {arrival.id for arrival in tool.ledger} == {accepted.id}


async def test_one_twin_is_taken_for_the_retry_of_one_that_a_probe_found(gate, tool, uid):
    tool.drop("/probed")
    accepted = await gate.post("/probed", json=uid, prefer=ASYNC)
    await gate.until_state(accepted.id, "committed")
    assert (await gate.post("/probed", json=uid)).id == accepted.id
    assert len(tool.arrivals("/probed")) == 1
    await gate.post("/probed", json=uid)
    assert len(tool.arrivals("/probed")) == 2


async def test_one_that_a_probe_finds_absent_is_sent_again(gate, tool, uid):
    tool.drop("/probed")
    tool.serve("/lookup", lambda probe: probe.answer(404))
    accepted = await gate.post("/probed", json=uid, prefer=ASYNC)
    await gate.until_state(accepted.id, "committed")
    assert len(tool.arrivals("/probed")) == 2


async def test_its_outcome_is_judged_against_the_request(gate, tool, uid):
    tool.serve("/judged", lambda arrival: arrival.answer(json={"order": uid}))
    for order, state in ((uid, "committed"), ("another", "failed")):
        accepted = await gate.post("/judged", json={"order": order}, prefer=ASYNC)
        await gate.until_state(accepted.id, state)


async def test_it_waits_for_as_long_as_retain(gate, tool, uid):
    accepted = await gate.post("/brief", json=uid, prefer=ASYNC)
    ended = (await gate.get(f"/_effects/{accepted.id}", prefer="wait=5")).json
    assert (ended["state"], ended["history"][-1]["cause"]) == ("failed", "dependency_pending")
    assert not tool.ledger


async def test_only_its_acceptance_and_its_sending_count_as_calls(gate, uid):
    accepted = await gate.post("/receipts", json={"order": uid}, prefer=ASYNC)
    await until(lambda: waits_at_its_barrier(gate, accepted))
    await gate.post("/charges", json={"order": uid})
    await until(lambda: gate.logs("call", effect_id=accepted.id, outcome="committed"))
    assert [line["status"] for line in gate.logs("call", effect_id=accepted.id)] == [202, 200]


async def test_one_that_has_waited_long_is_looked_at_rarely_and_still_woken(
    gate, tool, redis_server, uid
):
    def next_look_s():
        return (redis_server.command("ZSCORE", f"{shard}jobs", job) / 1000) - time.time()

    accepted = await gate.post("/receipts", json={"order": uid}, prefer=ASYNC)
    await until(lambda: waits_at_its_barrier(gate, accepted))
    (key,) = redis_server.command("KEYS", f"*effect:{accepted.id}")
    shard, job = key.decode().partition("effect:")[0], f"deliver:{accepted.id}"
    redis_server.command("EVAL", AN_HOUR_AGO, 2, key, f"{shard}jobs", job)
    await until(lambda: next_look_s() > 200)

    watchers = redis_server.command("KEYS", f"{shard}watchers:milestone:*")
    (own,) = [name for name in watchers if redis_server.command("SISMEMBER", name, job)]
    assert redis_server.command("TTL", own) > next_look_s()
    await gate.post("/charges", json={"order": uid})
    await gate.until_state(accepted.id, "committed")
    assert tool.paths == ["/charges", "/receipts"]


async def test_a_request_too_large_to_store_is_refused(gate, tool):
    reply = await gate.post("/emails", body=b"x" * (2**20 + 1), prefer=ASYNC)
    assert (reply.code, reply.id) == ("too_large", None)
    fits = await gate.post("/emails", body=b"x" * 2**20, prefer=ASYNC)
    await gate.until_state(fits.id, "committed")
    assert [len(arrival.body) for arrival in tool.ledger] == [2**20]


async def test_a_request_that_may_be_stored_is_not_called_unsent(sidecars, tool, redis_server, uid):
    async with Link(redis_server.url) as link:
        gate = await sidecars.start(CONFIG, store={"url": link.url})
        await gate.post("/plain")  # so that the store has the script
        link.lose_next_reply(uid.encode())
        unsure = await gate.post("/emails", key=uid, prefer=ASYNC)
        assert (unsure.code, link.lost) == ("completion_unknown", 1)
        await until(lambda: tool.arrivals("/emails"))
        assert (await gate.post("/emails", key=uid)).replayed
        assert len(tool.arrivals("/emails")) == 1
        await gate.stop()

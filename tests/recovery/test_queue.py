"""The operator's queue, through the admin API."""

import json

import pytest

from store.shards import Shards
from tests.recovery import operating
from tests.support.client import Client
from tests.support.sidecar import ADMIN_TOKEN
from tests.support.waiting import until

CONFIG = operating.CONFIG


@pytest.mark.parametrize(
    "auth", [None, "Bearer", "Bearer wrong", f"Basic {ADMIN_TOKEN}", "Bearer caf\udce9"]
)
async def test_all_but_health_and_metrics_needs_the_token(gate, auth):
    stranger = Client(gate.admin.url, {"Authorization": auth} if auth else {})
    for call in (
        stranger.get("/api/effects"),
        stranger.post("/api/effects/resolve", json={}),
        stranger.get("/no/such/page"),
    ):
        refused = await call
        assert (refused.status, refused.code) == (401, "unauthorized")
        assert refused.headers["WWW-Authenticate"].startswith("Bearer")
    assert (await stranger.get("/healthz")).status == 200
    assert (await stranger.get("/api/effects", auth=f"bearer  {ADMIN_TOKEN}")).status == 200
    assert (await gate.get("/api/effects", auth=f"Bearer {ADMIN_TOKEN}")).code == "not_found"


@pytest.mark.parametrize(
    ("method", "target", "body", "status", "mentions"),
    [
        ("GET", "?state=lost", None, 400, "attention"),
        ("GET", "?status=unknown", None, 400, "state"),
        ("GET", "?limit=0", None, 400, "limit"),
        ("GET", "?cursor=x", None, 400, "cursor"),
        ("GET", "/eff_%0A", None, 404, "No effect"),
        ("DELETE", "", None, 405, "Not Allowed"),
        ("POST", "/x/resolve", b"{", 400, "JSON"),
        ("POST", "/x/resolve", b'{"state": "unknown"}', 400, "committed"),
        ("POST", "/x/resolve", b'{"state": "failed", "forse": true}', 400, "forse"),
        ("POST", "/x/resolve", b'{"state": "failed", "body": {}}', 400, "body"),
        ("POST", "/x/resolve", b'{"state": "failed", "note": "\\ud800"}', 400, "note"),
        ("POST", "/x/resolve", b'{"state": "Failed"}', 404, "No effect"),
        ("POST", "/x/acknowledge", b"", 404, "No effect"),
        ("POST", "/resolve", b'{"state": "failed", "ids": []}', 400, "ids"),
        ("POST", "/x/resolve", b'{"state": "failed", "sequence": -1}', 400, "sequence"),
        ("POST", "/resolve", b'{"state": "failed", "ids": "a", "sequence": 1}', 400, "sequence"),
        ("POST", "/resolve", b'{"state": "failed", "ids": "a", "sequence": {"b": 1}}', 400, "ids"),
    ],
)
async def test_an_error_is_a_problem_that_names_its_cause(
    gate, method, target, body, status, mentions
):
    refused = await gate.admin.request(method, f"/api/effects{target}", body=body)
    assert refused.code and (refused.status, refused.json["status"]) == (status, status)
    assert mentions in refused.json["detail"]


async def test_pages_span_shards_and_stay_put_while_the_queue_changes(operator, uid):
    lost = [await operator.lose(f"{uid}{n}", headers={"X-Tenant": f"t{n}"}) for n in range(12)]
    assert len({effect_id[4] for effect_id in lost}) > 4
    oldest_first = await operator.ids("UNKNOWN")
    assert sorted(oldest_first) == sorted(lost)
    newest = await operator.page("order=newest&limit=7")
    rest = await operator.page(f"order=newest&cursor={newest['next']}")
    assert [item["id"] for item in newest["items"] + rest["items"]] == oldest_first[::-1]
    assert (newest["total"], rest["next"]) == (12, None)

    seen, cursor = [], ""
    while cursor is not None:
        page = await operator.page(f"state=unknown&limit=5&cursor={cursor}")
        seen, cursor = seen + page["items"], page["next"]
        await operator.resolve(seen[-1]["id"], "failed")
    assert [item["id"] for item in seen] == oldest_first
    assert [item["since"] for item in seen] == sorted(item["since"] for item in seen)
    assert seen[4]["id"] in await operator.ids("failed")


async def test_entries_of_one_millisecond_are_paged_once_each(gate, operator, redis_server):
    shards = Shards(gate.config["store"]["namespace"], tenants=True).in_use
    entries = [f"group:{n:032x}" for n in range(21)]
    for n, entry in enumerate(entries):
        redis_server.command("HSET", shards[n % 2].prefix + entry, "label", f"order-{n}")
        redis_server.command("ZADD", shards[n % 2].prefix + "attention", 1, entry)
    for order, expected in (("oldest", entries), ("newest", entries[::-1])):
        listed = json.loads((await operator.command("list", "--json", "--limit", 4)).stdout)
        assert [item["group"] for item in listed["items"]] == [f"order-{n}" for n in range(4)]
        seen, cursor = [], ""
        while cursor is not None:
            page = await operator.page(f"state=attention&limit=4&order={order}&cursor={cursor}")
            seen, cursor = seen + [item["id"] for item in page["items"]], page["next"]
        assert seen == expected
    assert (await operator.command("acknowledge", *entries, "-m", "refunded")).exit_code == 0
    assert [line["id"] for line in gate.logs("acknowledged", note="refunded")] == entries
    assert await operator.ids("attention") == []


async def test_an_effect_shows_what_it_blocks_until_it_is_resolved(gate, tool, operator, uid):
    lost = await operator.lose(uid, group=uid, name="pay", auth="Bearer s3cret")
    locked = gate.post("/shop/charges", json=uid, key=f"{uid}2", auth="Bearer b")
    email = await gate.post("/shop/emails", json=uid, prefer="respond-async")

    async def blocks_both():
        effect = await operator.show(lost)
        return len(effect["blocks"]) == 2 and effect

    effect = await until(blocks_both)
    assert [waiter["waiting_for"] for waiter in effect["blocks"]] == ["resource", "barrier"]
    assert effect["blocks"][1]["id"] == email.id and email.id in await operator.ids("waiting")
    assert (effect["key"], effect["resources"]) == (uid, [f"order:{uid}"])
    assert effect["provides"] == [f"paid:{uid}"]
    assert effect["groups"] == [{"group": uid, "name": "pay"}]
    assert "s3cret" not in json.dumps(effect) and len(tool.ledger) == 1

    resolved = await operator.resolve(lost, "committed", note="seen in the bank", body={"id": 1})
    assert (resolved.json["result"], resolved.json["state"]) == ("resolved", "committed")
    event = resolved.json["history"][-1]
    assert (event["cause"], event["note"]) == ("operator", "seen in the bank")
    assert (await locked).state == "committed"
    await gate.until_state(email.id, "committed")
    repeat = await gate.post("/shop/charges", json=uid, key=uid, auth="Bearer s3cret")
    assert (repeat.status, repeat.json, repeat.replayed) == (200, {"id": 1}, True)


async def test_a_resolution_decides_what_a_repeat_gets_and_stands(gate, tool, operator, uid):
    done, undone = await operator.lose(f"{uid}a"), await operator.lose(f"{uid}b")
    await operator.resolve(done, "committed")
    await operator.resolve(undone, "failed")
    assert (await gate.post("/shop/charges", json=f"{uid}a", key=f"{uid}a")).code == "already_done"
    assert (await gate.post("/shop/charges", json=f"{uid}b", key=f"{uid}b")).state == "committed"
    assert [arrival.id for arrival in tool.ledger] == [done, undone, undone]
    assert (await operator.resolve(done, "committed")).json["result"] == "unchanged"
    refused = await operator.resolve(done, "failed", force=True)
    assert (refused.status, refused.code) == (409, "not_in_question")


async def test_a_resolution_of_one_attempt_does_not_fall_on_the_next(operator, uid):
    lost, other = await operator.lose(uid), await operator.lose(f"{uid}2")
    seen = {item["id"]: item["latest_sequence"] for item in (await operator.page(""))["items"]}
    for result in ("resolved", "unchanged"):
        answer = await operator.resolve(lost, "failed", sequence=seen[lost])
        assert answer.json["result"] == result
    assert await operator.lose(uid) == lost

    for sequence in (seen[lost], 0):
        refused = await operator.resolve(lost, "failed", sequence=sequence, force=True)
        assert (refused.status, refused.code) == (409, "not_latest")
    options = ("--sequence", seen[lost], "--sequence", seen[other], "--json")
    both = await operator.command("resolve", lost, other, "failed", *options)
    first, second = json.loads(both.stdout)["items"]
    assert (first["error"]["code"], second["state"]) == ("not_latest", "failed")

    words = ("resolve", lost, "committed", "--body", "{}", "--sequence")
    assert "not this effect's latest" in (await operator.command(*words, seen[lost])).stderr
    effect = await operator.show(lost)
    assert effect["state"] == "unknown"
    assert (await operator.command(*words, effect["latest_sequence"])).exit_code == 0


async def test_only_an_operator_sees_the_path_of_a_call_with_no_route(gate, tool, operator, uid):
    secret, call = "x9Kq2LmZ7pW4vB8n", "PATCH /parcels/***/label"
    tool.drop()
    lost = await gate.patch(f"/shop/parcels/{secret}/label?sig=hunter2", json=uid)
    effect = await operator.show(lost.id)
    assert (effect["call"], effect["resources"]) == (call, ["shop:/parcels/***/label"])
    assert f"shop: {call}" in (await operator.command("list")).stdout
    assert call in (await operator.command("show", lost.id)).stdout
    assert secret not in json.dumps(effect) and "hunter2" not in json.dumps(effect)

    await until(lambda: gate.logs("call", effect_id=lost.id))
    status, metrics = await gate.get(f"/_effects/{lost.id}"), await gate.admin.get("/metrics")
    assert status.state == "unknown"
    assert "parcels" not in gate.output + (status.body + metrics.body + lost.body).decode()


async def test_a_late_success_overrules_a_forced_failure(gate, tool, operator, uid):
    effect_id, straggler = await operator.straggle(uid)
    refused = await operator.resolve(effect_id, "failed")
    assert (refused.status, refused.code) == (409, "still_live")
    assert (await operator.resolve(effect_id, "failed", force=True)).json["state"] == "failed"
    straggler.answer(201)
    await gate.until_state(effect_id, "committed")
    assert await operator.ids("attention") == await operator.ids("queue") == [effect_id]
    assert (await operator.show(effect_id))["attention"] == "contradiction"
    assert (await gate.post("/shop/slow", json=uid, key=uid)).status == 201
    assert len(tool.ledger) == 1

    acknowledged = await operator.resolve(effect_id, "committed", note="refunded")
    assert acknowledged.json["history"][-1]["note"] == "refunded"
    assert await operator.ids("attention") == []


async def test_a_forced_failure_that_is_repeated_does_not_fall_on_a_late_success(
    gate, tool, operator, uid
):
    effect_id, straggler = await operator.straggle(uid)
    decision = {"force": True, "sequence": straggler.sequence}
    await operator.resolve(effect_id, "failed", **decision)
    straggler.answer(201)
    await gate.until_state(effect_id, "committed")
    assert (await operator.resolve(effect_id, "failed", **decision)).code == "not_in_question"
    assert (await gate.post("/shop/slow", json=uid, key=uid)).replayed
    assert len(tool.ledger) == 1
    assert (await operator.resolve(effect_id, "failed")).json["state"] == "failed"


async def test_a_decision_on_an_unknown_does_not_apply_to_a_late_success(gate, tool, operator, uid):
    """As the console sends it, for a row that was ticked before somebody forced it."""
    effect_id, straggler = await operator.straggle(uid)
    decision = {"ids": effect_id, "state": "failed", "only_unknown": True}
    decision["sequence"] = {effect_id: straggler.sequence}

    async def rule(**more):
        reply = await gate.admin.post("/api/effects/resolve", json=decision | more)
        return reply.json["items"][0]

    assert [(await rule(force=True))["result"] for _ in range(2)] == ["resolved", "unchanged"]
    straggler.answer(201)
    await gate.until_state(effect_id, "committed")
    for state in ("failed", "committed"):
        assert (await rule(state=state))["error"]["code"] == "not_in_question"
    assert (await gate.post("/shop/slow", json=uid, key=uid)).replayed
    assert len(tool.ledger) == 1
    assert await operator.ids("attention") == [effect_id]
    await operator.resolve(effect_id, "committed")


@pytest.mark.parametrize("corrects", [True, False])
async def test_a_late_refusal_reopens_a_success_for_the_operator(gate, operator, uid, corrects):
    effect_id, straggler = await operator.straggle(uid)
    await operator.resolve(effect_id, "committed")
    straggler.answer(402)
    await until(lambda: operator.ids("attention"))
    assert (await operator.show(effect_id))["state"] == "committed"
    words = ("resolve", effect_id, "failed") if corrects else ("acknowledge", effect_id)
    assert (await operator.command(*words, "--note", "asked them")).exit_code == 0
    effect = await operator.show(effect_id)
    assert effect["state"] == ("failed" if corrects else "committed")
    assert effect["history"][-1]["note"] == "asked them"
    assert await operator.ids("attention") == []


async def test_only_an_inferred_routes_unknown_effect_expires(gate, operator, uid):
    declared = await operator.lose(f"{uid}a", "/small/charges")
    inferred = await operator.lose(f"{uid}b", "/small/unlisted")
    await gate.until_state(inferred, None)
    assert await operator.ids("unknown") == [declared]


async def test_too_many_unsettled_effects_stop_new_writes_only(gate, tool, operator, uid):
    lost = await operator.lose(uid, "/small/charges")
    assert (await gate.post("/small/emails", prefer="respond-async")).status == 202
    assert (await gate.post("/small/charges", key=f"{uid}2")).code == "overloaded"
    assert (await gate.post("/small/charges", json=uid, key=uid)).code == "completion_unknown"
    assert (await gate.get("/small/charges")).status == 200
    assert (await gate.post("/shop/charges", json=uid)).status == 200
    await operator.resolve(lost, "committed")
    assert (await gate.post("/small/charges", key=f"{uid}2")).status == 200


async def test_too_many_unsettled_effects_do_not_hide_a_keyless_retrys_own(sidecars, tool, uid):
    route = {"match": "POST /charges", "effect": "irreversible"}
    shop = {"limits": {"unsettled": 1}, "routes": {"charge": route}}
    gate = await sidecars.start({"upstreams": {"shop": shop}})
    tool.drop()
    lost = await gate.post("/charges", json=uid)

    retry = await gate.post("/charges", json=uid)

    assert (retry.code, retry.id) == ("completion_unknown", lost.id)
    assert (await gate.post("/charges", json="another")).code == "overloaded"
    assert len(tool.ledger) == 1


@pytest.mark.parametrize("limits", [{"unsettled": 1}, {"concurrency": 1, "queue": 0}])
async def test_a_full_upstream_does_not_hide_a_reworded_retrys_effect(sidecars, tool, uid, limits):
    route = {"match": "POST /charges", "effect": "irreversible", "settle": "1ms"}
    shop = {"limits": limits, "routes": {"charge": route}}
    gate = await sidecars.start({"upstreams": {"shop": shop}})
    tool.drop()
    lost = await gate.post("/charges", json={"order": uid, "amount": 174})
    held = tool.hold()
    slow = gate.get("/slow")
    await held

    retry = await gate.post("/charges", json={"order": uid, "amount": "174.00"})

    assert (retry.code, retry.id) == ("completion_unknown", lost.id)
    assert (await gate.post("/charges", json={"order": uid, "amount": 175})).code == "overloaded"
    (await held).answer()
    await slow
    assert tool.paths == ["/charges", "/slow"]


async def test_too_many_unsettled_effects_do_not_hide_one_that_a_retry_awaits(sidecars, tool, uid):
    route = {"match": "POST /charges", "effect": "irreversible", "timeout": "2s"}
    shop = {"limits": {"unsettled": 1}, "routes": {"charge": route}}
    gate = await sidecars.start({"upstreams": {"shop": shop}})
    first = gate.post("/charges", json=uid, key=f"{uid}-1")
    straggler = await tool.hold()
    lost = await first
    retry = gate.post("/charges", json=uid, key=f"{uid}-1")
    await gate.until_metric("waiting", 1)

    twin = await gate.post("/charges", json=uid, key=f"{uid}-2")

    assert (twin.code, twin.id, len(tool.ledger)) == ("completion_unknown", lost.id, 1)
    straggler.answer()
    await retry


async def test_a_stored_request_that_an_operator_calls_failed_stays_unsent(
    gate, tool, operator, uid
):
    await gate.post("/shop/charges", json=uid)
    tool.drop("/emails")
    email = await gate.post("/shop/emails", json=uid, prefer="respond-async")
    await gate.until_state(email.id, "unknown")
    resolved = (await operator.resolve(email.id, "failed")).json
    assert (resolved["state"], resolved["sealed"]) == ("failed", False)
    assert len(tool.arrivals("/emails")) == 1

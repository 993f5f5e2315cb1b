"""Undoing a group whose rule is unmet, and confirming one whose rule is met."""

import pytest

from tests.groups.kit import (
    batch,
    call,
    errors,
    queue,
    resolve,
    result,
    states,
    trace,
    undoable,
    until_compensation,
    until_member,
    until_trace,
)
from tests.support.waiting import until

RESERVE = call("reserve", "POST /reserve/a")
HOLD = call("hold", "POST /hold/a")
CHARGE = call("charge", "POST /charge")
EMAIL = call("email", "POST /email", "charge")


async def test_a_declined_charge_releases_the_reservation_and_sends_no_email(gate, tool, uid):
    tool.answer(402, path="/charge")
    done = await result(undoable(gate, uid, EMAIL, CHARGE, RESERVE, auth="Bearer own"))

    assert [(a.method, a.target) for a in tool.ledger] == [
        ("POST", "/reserve/a"),
        ("POST", "/charge"),
        ("DELETE", "/release/a?n=1"),
    ]
    assert not tool.overlaps()
    assert tool.ledger[2].headers["Authorization"] == "Bearer own"
    assert (done["outcome"], done["retry"]) == ("unmet", [])
    assert states(done) == {"reserve": "compensated", "charge": "failed", "email": "failed"}
    assert done["compensation"]["state"] == "done"
    undoing = done["branches"]["reserve"]["compensation"]
    assert undoing == {"effect_id": tool.ledger[2].id, "state": "committed"}


async def test_by_default_what_committed_is_kept(gate, tool, uid):
    tool.answer(402, path="/charge")
    done = await result(batch(gate, uid, RESERVE, CHARGE | {"after": "reserve"}))
    assert (states(done)["reserve"], "compensation" in done) == ("committed", False)
    assert tool.paths == ["/reserve/a", "/charge"]


async def test_an_irreversible_call_is_not_sent_when_another_class_has_failed(gate, tool, uid):
    tool.answer(409, path="/reserve/b")
    await result(undoable(gate, uid, CHARGE, RESERVE, call("b", "POST /reserve/b")))
    assert sorted(tool.paths) == ["/release/a", "/reserve/a", "/reserve/b"]


async def test_undoing_goes_in_reverse_causal_order(gate, tool, uid):
    calls = [
        call("a", "POST /reserve/a"),
        call("between", "GET /quotes/1", "a"),
        call("b", f"POST /count/{uid}/b", "between"),
        call("c", f"POST /count/{uid}/c", "between"),  # behind b only by its resource
        call("apart", "POST /reserve/z"),
    ]
    tool.answer(402, path="/charge")
    releases = {name: tool.hold(f"/release/{name}") for name in "cbaz"}
    posted = undoable(gate, uid, *calls, CHARGE)
    apart = await releases["z"]
    for name in "cba":
        release = await releases[name]
        await trace(gate, uid)
        assert [a for a in tool.arrivals("/release") if not a.finished and a is not apart] == [
            release
        ]
        release.answer()
    apart.answer()
    await posted
    await until_compensation(gate, uid, "done")
    assert len(tool.arrivals("/release")) == 4


async def test_a_long_chain_is_undone_without_reading_the_group_for_each_link(gate, tool, uid):
    links = [call(f"c{n}", f"POST /count/{uid}/{n}") for n in range(40)]
    tool.answer(402, path="/charge")
    tool.answer(422, path="/release/39")  # so that the group's job does it all, with no caller
    await undoable(gate, uid, *links, CHARGE)
    reads = await gate.metric("store_seconds_count", step="groups/read")
    await resolve(gate, tool.ledger[-1].id, "committed")
    await until(lambda: tool.arrivals("/release/0"))
    assert tool.paths[41:] == [f"/release/{n}" for n in reversed(range(40))]
    assert not tool.overlaps()
    assert await gate.metric("store_seconds_count", step="groups/read") - reads < 20
    await until_compensation(gate, uid, "done")


@pytest.mark.parametrize("status", [200, 402])
async def test_nothing_is_undone_while_a_member_straggles(gate, tool, uid, status):
    slow = tool.hold("/slow")
    done = await result(undoable(gate, uid, RESERVE, call("slow", "POST /slow")))
    assert (done["outcome"], states(done)["slow"]) == ("undecided", "unknown")
    assert tool.paths == ["/reserve/a", "/slow"]

    (await slow).answer(status)
    if status == 200:
        await until_trace(gate, uid, lambda whole: whole["outcome"] == "met")
    else:
        await until_compensation(gate, uid, "done")
    assert len(tool.arrivals("/release")) == (status != 200)


async def test_an_unmet_rule_waits_for_an_unknown_member_and_then_undoes_it_too(gate, tool, uid):
    tool.drop("/count")
    other = tool.hold("/reserve/b")
    lost = call("lost", f"POST /count/{uid}/lost")
    posted = undoable(gate, uid, RESERVE, lost, call("b", "POST /reserve/b"))
    await until_member(gate, uid, "lost", "unknown")
    (await other).answer(409)
    done = await result(posted)
    assert done["outcome"] == "unmet"
    assert (done["compensation"]["state"], done["compensation"]["members"]) == ("pending", ["lost"])
    assert not tool.arrivals("/release")

    await resolve(gate, done["branches"]["lost"]["effect_id"], "failed")
    await until_compensation(gate, uid, "done")
    assert [a.path for a in tool.arrivals("/release")] == ["/release/a"]


async def test_after_an_irreversible_commit_nothing_is_undone_and_the_rest_can_be_retried(
    gate, tool, uid
):
    tool.answer(429, path="/email")
    done = await result(undoable(gate, uid, RESERVE, CHARGE, EMAIL))
    kept = done["compensation"]
    assert (kept["state"], kept["reason"], kept["members"]) == ("kept", "irreversible", ["charge"])
    assert done["retry"] == ["email"]
    [entry] = [item for item in await queue(gate) if item.get("group") == uid]
    assert entry["attention"] == "not_undone"
    assert (await gate.admin.get(f"/api/groups/{entry['id']}")).json["group"] == uid

    assert (await result(undoable(gate, uid, RESERVE, CHARGE, EMAIL)))["outcome"] == "met"
    assert tool.paths == ["/reserve/a", "/charge", "/email", "/email"]
    assert uid not in [item.get("group") for item in await queue(gate)]


async def test_nothing_is_undone_once_an_outsider_has_replayed_a_member(gate, tool, uid):
    charge = tool.hold("/charge")
    posted = undoable(gate, uid, RESERVE | {"key": uid}, CHARGE)
    await charge
    assert (await gate.post("/reserve/a", key=uid, auth=uid)).replayed
    (await charge).answer(402)
    assert (await result(posted))["compensation"]["reason"] == "shared"
    assert uid in [item.get("group") for item in await queue(gate)]
    assert not tool.arrivals("/release")


async def test_a_group_does_not_undo_what_it_only_replayed(gate, tool, uid):
    await gate.post("/reserve/a", key=uid, auth=uid)
    tool.answer(402, path="/charge")
    done = await result(undoable(gate, uid, RESERVE | {"key": uid}, CHARGE))
    assert (states(done)["reserve"], done["compensation"]["members"]) == ("committed", [])
    assert tool.paths == ["/reserve/a", "/charge"]


async def test_a_closed_group_takes_no_write(gate, tool, uid):
    tool.answer(402, path="/charge")
    await undoable(gate, uid, RESERVE, CHARGE)
    refused = await gate.post("/email", group=uid)
    assert (refused.status, refused.code) == (410, "group_closed")

    again = await result(undoable(gate, uid, RESERVE, CHARGE))
    assert (again["outcome"], again["retry"]) == ("unmet", [])
    assert states(again) == {"reserve": "compensated", "charge": "failed"}
    assert set(errors(again).values()) == {"group_closed"}
    assert tool.paths == ["/reserve/a", "/charge", "/release/a"]


async def test_a_changed_call_to_a_closed_group_does_not_pass_for_the_old_one(gate, tool, uid):
    async def post(seats):
        done = await result(undoable(gate, uid, RESERVE | {"json": seats}, CHARGE))
        return states(done)["reserve"], errors(done).get("reserve")

    tool.answer(402, path="/charge")
    tool.answer(400, path="/release")
    await post(1)
    assert await post(1) == ("committed", "group_closed")
    assert await post(2) == ("failed", "key_reused")
    assert [arrival.json for arrival in tool.arrivals("/reserve")] == [1]


async def test_a_repeat_from_outside_waits_for_the_undoing_and_is_a_new_effect(gate, tool, uid):
    tool.answer(402, path="/charge")
    release = tool.hold("/release")
    posted = undoable(gate, uid, RESERVE | {"key": uid}, CHARGE)
    await release
    repeat = gate.post("/reserve/a", key=uid, auth=uid)
    await gate.until_waiting(resource=1)
    (await release).answer()
    assert not (await repeat).replayed
    await posted
    assert tool.paths == ["/reserve/a", "/charge", "/release/a", "/reserve/a"]
    assert tool.ledger[0].key != tool.ledger[3].key
    assert not tool.overlaps()


async def test_a_compensation_takes_its_members_resources(gate, tool, uid):
    tool.answer(402, path="/charge")
    release = tool.hold("/release")
    posted = undoable(gate, uid, call("count", f"POST /count/{uid}/a"), CHARGE)
    await release
    write = gate.put(f"/stock/{uid}")
    await gate.until_waiting(resource=1)
    (await release).answer()
    await write, await posted
    assert not tool.overlaps()


async def test_a_refused_compensation_is_queued_and_holds_back_those_before_it(gate, tool, uid):
    tool.answer(402, path="/charge")
    tool.answer(422, path="/release/b")
    done = await result(
        undoable(gate, uid, RESERVE, call("b", "POST /reserve/b", "reserve"), CHARGE)
    )
    assert (done["compensation"]["state"], done["compensation"]["members"]) == ("failed", ["b"])
    assert states(done) == {"reserve": "committed", "b": "committed", "charge": "failed"}
    failed = tool.ledger[-1]
    [entry] = [item for item in await queue(gate) if item["id"] == failed.id]
    assert entry["attention"] == "follow_up_failed"
    assert failed.path == "/release/b"

    await resolve(gate, failed.id, "committed")  # the operator has done it by hand
    await until_compensation(gate, uid, "done")
    assert [a.path for a in tool.arrivals("/release")] == ["/release/b", "/release/a"]


async def test_a_compensation_whose_reply_is_lost_is_not_sent_again(gate, tool, uid):
    tool.answer(402, path="/charge")
    tool.drop("/release")
    done = await result(undoable(gate, uid, RESERVE, CHARGE))
    undoing = done["branches"]["reserve"]["compensation"]
    assert (undoing["state"], states(done)["reserve"]) == ("unknown", "committed")
    assert undoing["effect_id"] in [item["id"] for item in await queue(gate)]

    await undoable(gate, uid, RESERVE, CHARGE)
    await resolve(gate, undoing["effect_id"], "committed")
    await until_compensation(gate, uid, "done")
    assert len(tool.arrivals("/release")) == 1


@pytest.mark.parametrize("fault", ["lost, and idempotent", "surely not done"])
async def test_a_compensation_is_sent_again_where_that_is_safe(gate, tool, uid, fault):
    tool.answer(402, path="/charge")
    if fault == "surely not done":
        tool.answer(429, path="/release")
        await undoable(gate, uid, RESERVE, CHARGE)
    else:
        tool.drop("/release")
        await undoable(gate, uid, call("count", f"POST /count/{uid}/a"), CHARGE)
    await until_compensation(gate, uid, "done")
    first, second = tool.arrivals("/release")
    assert first.key == second.key


async def test_a_compensation_that_lacks_a_value_is_queued_and_not_sent(gate, tool, uid):
    tool.answer(path="/reserve", json={"no": "n"})
    tool.answer(402, path="/charge")
    done = await result(undoable(gate, uid, RESERVE, CHARGE))
    assert done["compensation"]["state"] == "failed"
    undoing = await gate.effect(done["branches"]["reserve"]["compensation"]["effect_id"])
    assert "response.body.n" in undoing["history"][-1]["note"]
    assert undoing["id"] in [item["id"] for item in await queue(gate)]
    assert not tool.arrivals("/release")


async def test_a_met_rule_confirms_each_reservation_once(gate, tool, uid):
    for _ in range(2):
        done = await result(undoable(gate, uid, HOLD, CHARGE))
        assert done["branches"]["hold"]["confirmation"]["state"] == "committed"
    assert tool.paths == ["/hold/a", "/charge", "/confirm/a"]
    assert (tool.ledger[2].json, tool.ledger[2].headers["Authorization"]) == ({"n": 1}, uid)


async def test_an_unmet_rule_confirms_nothing_until_a_repeat_meets_it(gate, tool, uid):
    tool.answer(429, path="/charge")
    calls = HOLD, CHARGE | {"after": ["hold"]}
    await batch(gate, uid, *calls)
    await batch(gate, uid, *calls)
    assert tool.paths == ["/hold/a", "/charge", "/charge", "/confirm/a"]


async def test_a_refused_confirmation_is_queued(gate, tool, uid):
    tool.answer(410, path="/confirm")
    done = await result(batch(gate, uid, HOLD))
    assert done["branches"]["hold"]["confirmation"]["state"] == "failed"
    assert tool.ledger[-1].id in [item["id"] for item in await queue(gate)]


async def test_a_caller_that_leaves_stops_the_batch_and_what_it_did_is_undone(gate, tool, uid):
    reserve = tool.hold("/reserve")
    posted = undoable(gate, uid, RESERVE, CHARGE)
    await reserve
    await posted.leave()
    await until_trace(gate, uid, lambda whole: whole["members"]["reserve"]["cancellations"])
    (await reserve).answer()
    await until(lambda: tool.arrivals("/release"))
    await until_compensation(gate, uid, "done")
    assert tool.paths == ["/reserve/a", "/release/a"]


async def test_a_strangers_batch_neither_reads_nor_undoes_the_group(gate, tool, uid):
    await undoable(gate, uid, RESERVE)
    refused = await undoable(gate, uid, RESERVE, auth="Bearer stranger")
    assert refused.code == "caller_mismatch"
    tool.answer(402, path="/charge")
    await undoable(gate, uid, CHARGE, auth="Bearer stranger")
    assert not tool.arrivals("/release")


async def test_a_compensation_is_not_found_absent_within_its_own_routes_settle(sidecars, tool, uid):
    probe = {"call": "GET /seen", "committed": "probe.body.seen", "absent": "!(probe.body.seen)"}
    routes = {
        "pay": {"match": "POST /pay", "effect": "compensatable", "compensate": "POST /refund"},
        "refund": {"match": "POST /refund", "settle": "1h", "reconcile": probe},
    }
    defaults = {"effect": "irreversible", "settle": 0}
    gate = await sidecars.start({"defaults": defaults, "upstreams": {"shop": {"routes": routes}}})
    tool.serve("/seen", lambda probe: probe.answer(json={"seen": False}))
    tool.drop("/refund")
    await gate.post("/pay", group=uid, name="pay")
    await gate.post(f"/_effects/groups/{uid}/compensate")
    first = (await until(lambda: gate.logs("probe")))[0]
    assert (first["outcome"], len(tool.arrivals("/refund"))) == ("unknown", 1)


async def test_a_compensation_does_not_repeat_its_member_s_deduplication_key(gate, tool, uid):
    tool.answer(402, path="/charge")
    reserve = RESERVE | {"headers": {"Idempotence-Key": uid}}
    await result(undoable(gate, uid, reserve, CHARGE | {"after": "reserve"}))
    (release,) = tool.arrivals("/release")
    assert tool.ledger[0].headers["Idempotence-Key"] == uid
    assert release.headers["Idempotence-Key"] != uid


async def test_a_call_that_waited_for_an_undoing_in_vain_is_not_shown_as_done(gate, tool, uid):
    tool.answer(402, path="/charge")
    release = tool.hold("/release")
    reserve = RESERVE | {"key": uid}
    posted = undoable(gate, uid, reserve, CHARGE)
    await release
    rule = {"rule": "all", "deadline": "500ms"}
    done = await result(undoable(gate, f"{uid}-2", reserve, auth=uid, gather=rule))
    (await release).answer()
    await posted
    assert tool.paths == ["/reserve/a", "/charge", "/release/a"]
    assert states(done) == {"reserve": "failed"}
    assert done["branches"]["reserve"]["effect_id"] is None

"""What comes to a group later must not undo what was met, nor hide what was undone or left."""

import pytest

from tests.groups.kit import (
    CONFIG,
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
REWORDED = RESERVE | {"json": {"note": "again"}}
CHARGE = call("charge", "POST /charge")


async def is_queued(gate, group):
    return group in [item.get("group") for item in await queue(gate)]


@pytest.mark.parametrize("between", [[], [call("b", "POST /reserve/b")]])
async def test_a_rule_that_was_met_stays_met(gate, tool, uid, between):
    await undoable(gate, uid, RESERVE)
    for other in between:
        await undoable(gate, uid, other)
    again = await result(undoable(gate, uid, REWORDED))
    assert (again["outcome"], errors(again)) == ("unmet", {"reserve": "key_reused"})
    assert not tool.arrivals("/release")
    assert (await trace(gate, uid))["outcome"] == "met"


async def test_a_repeat_that_fails_does_not_cost_a_met_batch_its_confirmation(gate, tool, uid):
    late, reserve = tool.hold("/hold"), tool.hold("/reserve")
    others = call("hold", "POST /hold/a"), call("b", "POST /reserve/b")
    posted = undoable(gate, uid, RESERVE, *others, gather={"rule": "quorum", "count": 2})
    await late
    (await reserve).answer()
    assert (await result(posted))["outcome"] == "met"
    others = others[0], others[1] | {"json": {}}
    repeat = undoable(gate, uid, REWORDED, *others, gather={"rule": "quorum", "count": 2})
    assert errors(await result(repeat)) == {"reserve": "key_reused", "b": "key_reused"}
    (await late).answer()
    await until(lambda: tool.arrivals("/confirm/a"))


@pytest.mark.extended
async def test_a_caller_that_was_told_met_loses_nothing_to_a_slower_repeat(gate, tool, uid):
    reserve, other = tool.hold("/reserve/a"), call("b", "POST /reserve/b")
    tool.answer(429, path="/reserve/b")
    first = undoable(gate, uid, RESERVE, other, gather="first")
    await reserve
    await until_member(gate, uid, "b", "failed")
    resent = tool.hold("/reserve/b")
    second = undoable(gate, uid, REWORDED, other, gather="first")
    await resent
    (await reserve).answer()
    assert (await result(first))["outcome"] == "met"
    (await resent).answer(409)
    await second
    assert not tool.arrivals("/release")


async def test_only_the_batch_that_was_kept_takes_its_group_off_the_queue(gate, tool, uid):
    calls = RESERVE, CHARGE, call("email", "POST /email", "charge")
    tool.answer(429, path="/email")
    await undoable(gate, uid, *calls)
    await batch(gate, uid, call("look", "GET /quotes/1"))
    assert await is_queued(gate, uid)
    await undoable(gate, uid, *calls)
    assert not await is_queued(gate, uid)

    await gate.post(f"/_effects/groups/{uid}/compensate", auth=uid)
    await undoable(gate, uid, *calls)
    assert await is_queued(gate, uid)


async def test_an_undone_group_keeps_its_members_when_another_repeats_them(gate, tool, uid):
    calls = RESERVE | {"key": uid}, CHARGE | {"key": f"{uid}-charge"}
    tool.answer(402, path="/charge")
    await undoable(gate, uid, *calls)
    assert (await result(undoable(gate, f"{uid}-2", *calls, auth=uid)))["outcome"] == "met"
    first = await trace(gate, uid)
    found = {name: member["state"] for name, member in first["members"].items()}
    assert found == {"reserve": "compensated", "charge": "failed"}
    assert first["compensation"]["members"] == ["reserve"]


async def test_a_success_that_comes_after_the_closing_is_not_called_undone(gate, tool, uid):
    slow = tool.hold("/slow")
    done = await result(undoable(gate, uid, RESERVE, call("slow", "POST /slow")))
    await resolve(gate, done["branches"]["slow"]["effect_id"], "failed")
    await until_compensation(gate, uid, "done")
    (await slow).answer()
    undoing = (await until_member(gate, uid, "slow", "committed"))["compensation"]
    assert (undoing["state"], undoing["members"]) == ("failed", ["slow"])


async def test_undoing_keeps_its_order_across_a_replayed_member(gate, tool, uid):
    await gate.put(f"/stock/{uid}", key=uid, auth=uid)
    between = call("between", f"PUT /stock/{uid}", "reserve", key=uid)
    tool.answer(402, path="/charge")
    tool.answer(422, path="/release/b")
    calls = RESERVE, between, call("b", "POST /reserve/b", "between"), CHARGE
    done = await result(undoable(gate, uid, *calls))
    assert done["branches"]["between"]["replayed"]
    assert states(done)["reserve"] == "committed"
    assert done["compensation"]["waiting"] == ["reserve"]


async def test_an_acknowledged_compensation_can_still_be_resolved(gate, tool, uid):
    tool.answer(402, path="/charge")
    tool.answer(422, path="/release/b")
    await undoable(gate, uid, RESERVE, call("b", "POST /reserve/b", "reserve"), CHARGE)
    refused = tool.ledger[-1].id
    assert (await gate.admin.post(f"/api/effects/{refused}/acknowledge", json={})).status == 200
    await resolve(gate, refused, "committed")
    await until(lambda: tool.arrivals("/release/a"))


@pytest.mark.parametrize("comes", [True, False])
async def test_a_gather_whose_caller_leaves_gives_its_members_their_time(gate, tool, uid, comes):
    await gate.post("/reserve/a", group=uid, name="a", auth=uid)
    rule = {"rule": "all", "deadline": "60s" if comes else "1s"}
    body = {"members": ["a", "b"], "gather": rule, "on_failure": "compensate"}
    posted = gate.post(f"/_effects/groups/{uid}/gather", json=body, auth=uid)
    await until_trace(gate, uid, lambda whole: "gather" in whole)
    await posted.leave()
    if comes:
        await until_trace(gate, uid, lambda whole: "counted" in whole["members"]["a"])
        assert (await gate.post("/reserve/b", group=uid, name="b", auth=uid)).status == 200
        await until_trace(gate, uid, lambda whole: whole["outcome"] == "met")
    else:
        await until_compensation(gate, uid, "done")
    assert len(tool.arrivals("/release")) == (not comes)


async def test_a_repeat_with_a_refreshed_token_is_not_told_that_its_charge_failed(gate, tool, uid):
    charge = call("charge", "POST /charge", "quote", json={"$expr": "results.quote.status"})
    calls = call("quote", "GET /quotes/1"), charge
    await result(batch(gate, uid, *calls))
    again = await result(batch(gate, uid, *calls, auth=f"{uid}-refreshed"))
    assert len(tool.arrivals("/charge")) == 1
    assert (states(again)["charge"], again["retry"]) == ("unknown", [])
    assert errors(again) == {"charge": "caller_mismatch"}


async def test_a_payment_under_an_earlier_token_is_not_called_failed(gate, tool, uid):
    await gate.post(f"/pay/{uid}", auth=f"{uid}-earlier")
    done = await result(batch(gate, uid, call("pay", f"POST /pay/{uid}")))
    assert tool.paths == [f"/pay/{uid}"]
    assert (states(done), errors(done)) == ({"pay": "unknown"}, {"pay": "caller_mismatch"})
    assert done["branches"]["pay"]["body"] is None


async def test_a_payment_under_an_earlier_token_keeps_its_reservation(gate, tool, uid):
    await gate.post(f"/pay/{uid}", auth=f"{uid}-earlier")
    done = await result(undoable(gate, uid, RESERVE, call("pay", f"POST /pay/{uid}")))
    assert tool.paths == [f"/pay/{uid}", "/reserve/a"]
    kept = done["compensation"]
    assert (kept["state"], kept["reason"], kept["members"]) == ("kept", "credential", ["pay"])
    assert await is_queued(gate, uid)

    await gate.post(f"/_effects/groups/{uid}/compensate", auth=uid)
    assert len(tool.arrivals("/release")) == 1


async def test_a_member_that_many_others_replay_still_counts_in_its_batch(gate, tool, uid):
    await gate.put(f"/stock/{uid}", key=uid, auth=uid)
    shared, last = call("shared", f"PUT /stock/{uid}", key=uid), tool.hold("/reserve/a")
    await batch(gate, f"{uid}-first", shared, auth=uid)
    posted = undoable(gate, uid, shared, RESERVE | {"after": ["shared"]})
    await last
    for number in range(40):
        await batch(gate, f"{uid}-{number}", shared, auth=uid)
    (await last).answer()
    done = await result(posted)
    assert tool.paths == [f"/stock/{uid}", "/reserve/a"]
    assert done["outcome"] == "met"


async def test_a_member_that_many_others_replay_is_still_there_for_its_gather(gate, tool, uid):
    await gate.post("/reserve/a", group=uid, name="reserve", auth=uid)
    for group in (f"{uid}-first", uid, *(f"{uid}-{number}" for number in range(40))):
        await gate.post(f"/pay/{uid}", group=group, name="pay", auth=uid)
    body = {"members": ["reserve", "pay"], "gather": "all", "on_failure": "compensate"}
    done = await result(gate.post(f"/_effects/groups/{uid}/gather", json=body, auth=uid))
    assert tool.paths == ["/reserve/a", f"/pay/{uid}"]
    assert (done["outcome"], states(done)["pay"]) == ("met", "committed")


async def test_a_twin_that_was_told_it_is_done_counts_in_a_later_batch(gate, tool, uid):
    held = tool.hold("/charge")
    first = gate.post("/charge", key=f"{uid}-1", auth=uid)
    await held
    await first.leave()
    (await held).answer()
    told = await gate.post("/charge", key=f"{uid}-2", auth=uid)
    assert told.json["code"] == "already_done"
    done = await result(undoable(gate, uid, RESERVE, CHARGE | {"key": f"{uid}-2"}))
    assert tool.paths == ["/charge", "/reserve/a"]
    assert done["outcome"] == "met"


async def test_a_repeat_with_a_new_token_and_a_new_key_is_not_called_failed(gate, tool, uid):
    quote = call("quote", "GET /quotes/1")
    charge = call("charge", "POST /charge", "quote", json={"$expr": "results.quote.status"})
    await batch(gate, uid, quote, charge | {"key": f"{uid}-1"})
    repeat = batch(gate, uid, quote, charge | {"key": f"{uid}-2"}, auth=f"{uid}-refreshed")
    again = await result(repeat)
    assert len(tool.arrivals("/charge")) == 1
    assert (states(again)["charge"], errors(again)) == ("unknown", {"charge": "caller_mismatch"})


async def test_the_trace_does_not_call_a_payment_under_an_earlier_token_failed(gate, tool, uid):
    await gate.post(f"/pay/{uid}", auth=f"{uid}-earlier")
    await batch(gate, uid, RESERVE, call("pay", f"POST /pay/{uid}", "reserve"))
    assert tool.paths == [f"/pay/{uid}", "/reserve/a"]
    pay = (await trace(gate, uid))["members"]["pay"]
    assert (pay["state"], pay["unsent"]) == ("unknown", "caller_mismatch")


async def test_a_twin_that_was_told_it_is_done_waits_for_the_undoing(gate, tool, uid):
    held, release = tool.hold("/reserve"), tool.hold("/release")
    first = gate.post("/reserve/a", key=f"{uid}-1", auth=uid, group=uid)
    await held
    await first.leave()
    (await held).answer()
    told = await gate.post("/reserve/a", key=f"{uid}-2", auth=uid, group=uid)
    assert told.code == "already_done"
    undone = gate.post(f"/_effects/groups/{uid}/compensate", auth=uid)
    await release
    repeat = gate.post("/reserve/a", key=f"{uid}-2", auth=uid)
    await gate.until_waiting(resource=1)
    (await release).answer()
    await repeat
    await undone
    assert tool.paths == ["/reserve/a", "/release/a", "/reserve/a"]
    assert not tool.overlaps()


async def test_nothing_is_undone_that_an_outsider_has_sent_again(sidecars, tool, uid):
    gate = await sidecars.start(CONFIG.replace("unmatched: deny", "defaults: {resend: keyed}"))
    tool.answer(500, path="/reserve")
    assert (await gate.post("/reserve/a", key=uid, auth=uid, group=uid)).state == "unknown"
    assert (await gate.post("/reserve/a", key=uid, auth=uid)).state == "committed"
    done = await result(gate.post(f"/_effects/groups/{uid}/compensate", auth=uid))
    assert not tool.arrivals("/release")
    assert done["compensation"]["reason"] == "shared"


async def test_nothing_is_undone_that_an_outsider_was_told_is_done(gate, tool, uid):
    held = tool.hold("/reserve")
    first = gate.post("/reserve/a", json={"amount": 174}, auth=uid, group=uid)
    await held
    await first.leave()
    await gate.effect((await held).id)
    (await held).answer()
    await gate.until_state((await held).id, "committed")
    outsider = await gate.post("/reserve/a", json={"amount": "174.00"}, auth=uid)
    assert outsider.code == "already_done"
    done = await result(gate.post(f"/_effects/groups/{uid}/compensate", auth=uid))
    assert not tool.arrivals("/release")
    assert done["compensation"]["reason"] == "shared"


@pytest.mark.parametrize("keyed", [True, False], ids=["new key", "reworded"])
async def test_a_retry_in_another_form_waits_for_the_undoing(gate, tool, uid, keyed):
    one, two = ({"key": f"{uid}-{n}"} if keyed else {} for n in (1, 2))
    held, release = tool.hold("/reserve"), tool.hold("/release")
    first = gate.post("/reserve/a", json={"amount": 174}, auth=uid, group=uid, **one)
    await held
    await first.leave()
    (await held).answer()
    undone = gate.post(f"/_effects/groups/{uid}/compensate", auth=uid)
    await release
    amount = 174 if keyed else "174.00"
    retry = gate.post("/reserve/a", json={"amount": amount}, auth=uid, **two)
    await gate.until_waiting(resource=1)
    assert tool.paths == ["/reserve/a", "/release/a"]
    (await release).answer()
    assert (await retry).state == "committed"
    await undone
    assert tool.paths == ["/reserve/a", "/release/a", "/reserve/a"]


async def test_a_failed_calls_retry_waits_for_the_undoing_of_its_twin(sidecars, tool, uid):
    gate = await sidecars.start(CONFIG.replace("unmatched: deny", "defaults: {twins: duplicates}"))
    tool.answer(429, path="/reserve")
    assert (await gate.post("/reserve/a", key=f"{uid}-1", auth=uid)).state == "failed"
    assert (await gate.post("/reserve/a", key=uid, auth=uid, group=uid)).state == "committed"
    release = tool.hold("/release")
    undone = gate.post(f"/_effects/groups/{uid}/compensate", auth=uid)
    await release
    retry = gate.post("/reserve/a", key=f"{uid}-1", auth=uid)
    await gate.until_waiting(resource=1)
    assert tool.paths[2:] == ["/release/a"]
    (await release).answer()
    assert (await retry).state == "committed"
    await undone
    assert tool.paths[2:] == ["/release/a", "/reserve/a"]

"""A member that is refused as a twin or a lookalike stands for that effect, and for no other."""

from functools import partial

import pytest

from tests.groups.kit import CONFIG, batch, call, errors, resolve, result, states, undoable
from tests.support.waiting import until

RESERVE = call("reserve", "POST /reserve/a")


def post_alone(gate, auth, name, request, group, amount):
    """The result of a batch with just this member."""
    return result(batch(gate, group, call(name, request, json={"amount": amount}), auth=auth))


async def respelled_charge(gate, tool, uid):
    """The id of an unknown charge, and a member that says the same in other words."""
    tool.drop("/charge")
    unknown = await gate.post("/charge", json={"amount": 174, "order": uid}, auth=uid)
    return unknown.id, call("charge", "POST /charge", json={"amount": "174.00", "order": uid})


async def test_a_lookalike_stands_for_its_effect_in_every_repeat(gate, tool, uid):
    _, charge = await respelled_charge(gate, tool, uid)
    calls = RESERVE, charge, call("email", "POST /email", "charge")
    for _ in range(2):
        done = await result(undoable(gate, uid, *calls))
        assert (done["outcome"], states(done)["charge"]) == ("undecided", "unknown")
    assert len(tool.ledger) == 2


async def test_a_batch_goes_on_once_its_lookalikes_effect_has_committed(gate, tool, uid):
    effect_id, charge = await respelled_charge(gate, tool, uid)
    calls = charge, call("email", "POST /email", "charge")
    await batch(gate, uid, *calls)
    await resolve(gate, effect_id, "committed")
    for _ in range(2):
        assert (await result(batch(gate, uid, *calls)))["outcome"] == "met"
    assert tool.paths == ["/charge", "/email"]


@pytest.mark.parametrize("amount", [174, "174.00"])
async def test_a_look_frees_a_member_that_is_a_lookalike_with_a_key(sidecars, tool, uid, amount):
    gate = await sidecars.start("defaults: {resend: checked, settle: 50ms}" + CONFIG)
    _, charge = await respelled_charge(gate, tool, uid)
    charge |= {"key": uid, "json": {"amount": amount, "order": uid}}
    assert errors(await result(batch(gate, uid, charge))) == {"charge": "completion_unknown"}
    await gate.get("/fraud", auth=uid)
    assert (await result(batch(gate, uid, charge)))["outcome"] == "met"
    assert tool.paths == ["/charge", "/fraud", "/charge"]


async def test_a_lookalike_with_a_key_stays_done_in_a_repeat(sidecars, tool, uid):
    gate = await sidecars.start("defaults: {resend: checked}" + CONFIG)
    effect_id, charge = await respelled_charge(gate, tool, uid)
    await resolve(gate, effect_id, "committed")
    for _ in range(2):
        done = await result(batch(gate, uid, charge | {"key": uid}))
        assert (done["outcome"], len(tool.ledger)) == ("met", 1)


async def test_a_lookalikes_repeat_leaves_the_effect_to_its_own_callers_retry(gate, tool, uid):
    effect_id, charge = await respelled_charge(gate, tool, uid)
    await resolve(gate, effect_id, "committed")
    for _ in range(2):
        await batch(gate, uid, charge)
    await gate.post("/charge", json={"amount": 174, "order": uid}, auth=uid)
    assert len(tool.ledger) == 1


async def test_another_conversations_lookalike_does_not_adopt_the_effect(sidecars, tool, uid):
    gate = await sidecars.start("defaults: {resend: checked}" + CONFIG)
    effect_id, charge = await respelled_charge(gate, tool, uid)
    await resolve(gate, effect_id, "committed")
    other = {"Effect-Conversation": "other", "Effect-Group": uid, "Effect-Name": "charge"}
    for _ in range(2):
        await gate.post("/charge", json=charge["json"], auth=uid, headers=other)
    await gate.post("/charge", json={"amount": 174, "order": uid}, auth=uid)
    assert len(tool.ledger) == 1


async def test_a_lookalike_does_not_stand_for_the_call_that_replaced_its_effect(gate, tool, uid):
    effect_id, charge = await respelled_charge(gate, tool, uid)
    await batch(gate, uid, charge)
    await resolve(gate, effect_id, "failed")
    await batch(gate, uid, charge | {"json": {"amount": 50, "order": uid}})
    assert errors(await result(batch(gate, uid, charge))) == {"charge": "key_reused"}


async def test_a_read_with_the_name_of_a_write_is_not_told_that_it_is_done(gate, uid):
    member = {"Effect-Group": uid, "Effect-Name": "a"}
    await gate.post("/charge", auth=uid, headers=member)
    assert (await gate.get("/fraud", auth=uid, headers=member)).code == "key_reused"


async def test_two_groups_that_spell_one_failed_charge_differently_pay_once(gate, tool, uid):
    charge = partial(post_alone, gate, uid, "charge", "POST /charge")
    tool.drop("/charge")
    first = await charge(uid, 174)
    await charge(f"{uid}-other", "174.00")
    await resolve(gate, first["branches"]["charge"]["effect_id"], "failed")
    await charge(f"{uid}-other", "174.00")

    assert (await charge(uid, 174))["outcome"] == "met"
    assert [arrival.json["amount"] for arrival in tool.ledger] == [174, "174.00"]


async def test_a_group_waits_for_an_effect_that_a_member_respells_under_its_key(
    sidecars, tool, uid
):
    gate = await sidecars.start("defaults: {resend: checked, settle: 50ms}" + CONFIG)
    tool.drop("/pay/1")
    unknown = await gate.post("/pay/1", json={"amount": 174}, auth=uid)
    calls = RESERVE, call("pay", "POST /pay/1", json={"amount": "174.00"})
    assert (await result(undoable(gate, uid, *calls)))["outcome"] == "undecided"
    await resolve(gate, unknown.id, "committed")
    assert (await result(undoable(gate, uid, *calls)))["outcome"] == "met"
    assert sorted(tool.paths) == ["/pay/1", "/reserve/a"]


async def test_a_changed_call_takes_no_name_in_another_group(gate, tool, uid):
    charge = partial(post_alone, gate, uid, "charge", "POST /charge")
    tool.drop("/charge")
    first = await charge(uid, 174)
    await charge(f"{uid}-other", 174)
    await resolve(gate, first["branches"]["charge"]["effect_id"], "failed")
    await charge(f"{uid}-other", 50)

    assert (await charge(uid, 174))["outcome"] == "met"
    assert [arrival.json["amount"] for arrival in tool.ledger] == [174, 50, 174]


async def test_a_batch_whose_first_member_is_refused_still_confirms_the_rest(gate, tool, uid):
    effect_id, charge = await respelled_charge(gate, tool, uid)
    await resolve(gate, effect_id, "committed")
    await batch(gate, uid, charge, call("hold", "POST /hold/a", "charge"))
    await until(lambda: "/confirm/a" in tool.paths)


async def test_a_group_keeps_an_effect_that_anothers_lookalike_stands_for(gate, tool, uid):
    reserve = partial(post_alone, gate, uid, "reserve", "POST /reserve/a")
    tool.drop("/reserve/a")
    first = await reserve(uid, 174)
    await reserve(f"{uid}-other", "174.00")
    await resolve(gate, first["branches"]["reserve"]["effect_id"], "committed")

    asked = await gate.post(f"/_effects/groups/{uid}/compensate", json={}, auth=uid)

    assert (asked.json["compensation"]["state"], tool.paths) == ("kept", ["/reserve/a"])

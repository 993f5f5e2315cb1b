"""Agents that send no key: a retry is recognised, and a second, meant call is not swallowed."""

import asyncio

import pytest

from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    defaults: {window: 200ms}
    routes:
      charge: {match: POST /charges, effect: irreversible, window: 10m}
      slow: {match: POST /slow, effect: irreversible, timeout: 200ms, window: 10m}
      patient: {match: POST /patient, effect: irreversible, timeout: 2s, window: 10m}
      impatient: {match: POST /impatient, effect: irreversible, wait: 200ms, window: 10m}
      step: {match: POST /steps, effect: irreversible, twins: duplicates, window: 10m}
      recent: {match: POST /recent, effect: irreversible, twins: duplicates}
      unguarded: {match: POST /unguarded, effect: irreversible, window: 0}
      doc: {match: "PUT /docs/{id}", effect: idempotent, twins: duplicates, window: 10m}
      locked: {match: POST /locked, effect: irreversible, resources: a, settle: 100ms, window: 10m}
      order:
        match: POST /orders
        effect: irreversible
        key: "{body.order}"
        fingerprint: [body.amount]
        window: 10m
      own_order:
        match: POST /own-orders
        effect: irreversible
        key: "{body.order}"
        fingerprint: [body.amount]
        window: 0
      declared: {match: POST /declared, effect: irreversible}
"""


async def straggle(gate, tool, order, **options):
    """Make an abandoned effect that then commits: its caller was told `completion_unknown`."""
    call = gate.post("/slow", json=order, **options)
    straggler = await tool.hold()
    assert (await call).code == "completion_unknown"
    straggler.answer(201, json={"id": "ch_1"})
    await gate.until_state(straggler.id, "committed")
    return straggler


async def test_two_identical_calls_that_are_both_answered_both_run(gate, tool, uid):
    replies = [await gate.post("/charges", json={"order": uid}) for _ in range(20)]
    assert [reply.json["n"] for reply in replies] == list(range(1, 21))
    assert len({arrival.key for arrival in tool.ledger}) == 20


async def test_the_retry_of_a_caller_that_left_gets_the_first_reply(gate, tool, uid):
    first = gate.post("/charges", json={"order": uid})
    charge = await tool.hold()
    await first.leave()
    retry = gate.post("/charges", json={"order": uid})
    await gate.until_metric("waiting", 1)

    charge.answer(201, json={"id": "ch_1"})

    retry = await retry
    assert (retry.status, retry.json, retry.id) == (201, {"id": "ch_1"}, charge.id)
    assert len(tool.ledger) == 1


async def test_a_retry_may_come_before_the_first_caller_leaves(gate, tool, uid):
    first = gate.post("/charges", json={"order": uid})
    charge = await tool.hold()
    retry = gate.post("/charges", json={"order": uid})
    await gate.until_metric("waiting", 1)

    await first.leave()
    await gate.effect(charge.id)
    charge.answer()

    assert (await retry).id == charge.id
    assert len(tool.ledger) == 1


async def test_a_retry_that_leaves_too_can_be_retried(gate, tool, uid):
    call = gate.post("/charges", json={"order": uid})
    charge = await tool.hold()
    for _ in range(3):
        await call.leave()
        await gate.until_metric("waiting", 0)
        call = gate.post("/charges", json={"order": uid})
        await gate.until_metric("waiting", 1)

    charge.answer()

    assert ((await call).id, len(tool.ledger)) == (charge.id, 1)


async def test_of_two_twins_waiting_on_an_abandoned_effect_one_is_new(gate, tool, uid):
    first = gate.post("/charges", json={"order": uid})
    charge = await tool.hold()
    twins = [gate.post("/charges", json={"order": uid}) for _ in range(2)]
    await gate.until_metric("waiting", 2)
    await first.leave()
    await gate.effect(charge.id)

    charge.answer()

    assert sorted(twin.id == charge.id for twin in await asyncio.gather(*twins)) == [False, True]
    assert len(tool.ledger) == 2


async def test_one_twin_adopts_an_abandoned_effect_and_the_next_is_new(gate, tool, uid):
    straggler = await straggle(gate, tool, {"order": uid})

    retry = await gate.post("/slow", json={"order": uid})
    assert (retry.replayed, retry.id, len(tool.ledger)) == (True, straggler.id, 1)

    assert (await gate.post("/slow", json={"order": uid})).id != straggler.id
    await until(lambda: len(tool.ledger) == 2)


async def test_of_two_twins_at_once_only_one_adopts(gate, tool, uid):
    straggler = await straggle(gate, tool, {"order": uid})

    twins = await asyncio.gather(*(gate.post("/slow", json={"order": uid}) for _ in range(2)))

    assert sorted(twin.id == straggler.id for twin in twins) == [False, True]
    await until(lambda: len(tool.ledger) == 2)


@pytest.mark.parametrize("status", [None, 500, 502], ids=["lost", "500", "502"])
async def test_the_twins_of_an_unknown_effect_are_never_sent(gate, tool, uid, status):
    tool.answer(status) if status else tool.drop()
    first = await gate.post("/charges", json={"order": uid})

    for _ in range(3):
        retry = await gate.post("/charges", json={"order": uid})
        assert (retry.code, retry.id) == ("completion_unknown", first.id)
    assert len(tool.ledger) == 1


@pytest.mark.parametrize("status", [400, 429])
async def test_the_twin_of_a_failed_effect_is_sent(gate, tool, uid, status):
    tool.answer(status)
    await gate.post("/charges", json={"order": uid})
    assert (await gate.post("/charges", json={"order": uid})).state == "committed"
    assert len(tool.ledger) == 2


async def test_twins_wait_to_see_but_not_for_each_other(gate, tool, uid):
    first = gate.post("/charges", json={"order": uid})
    charge = await tool.hold()
    twins = [gate.post("/charges", json={"order": uid}) for _ in range(2)]
    await gate.until_metric("waiting", 2)
    assert len(tool.ledger) == 1

    both = asyncio.gather(tool.hold(), tool.hold())
    charge.answer()
    for arrival in await both:
        arrival.answer()

    assert len({reply.id for reply in await asyncio.gather(first, *twins)}) == 3


async def test_a_twin_waits_no_longer_than_wait(gate, tool, uid):
    first = gate.post("/impatient", json={"order": uid})
    charge = await tool.hold()

    twin = await gate.post("/impatient", json={"order": uid})

    assert (twin.status, twin.code, twin.next) == (409, "resource_busy", "retry")
    charge.answer()
    await first
    assert len(tool.ledger) == 1


async def test_another_caller_or_another_request_is_no_twin(gate, tool, uid):
    tool.drop()
    await gate.post("/charges", json={"order": uid}, auth="Bearer ann")

    assert (await gate.post("/charges", json={"order": uid}, auth="Bearer bob")).status == 200
    assert (await gate.post("/charges", json={"order": [uid]}, auth="Bearer ann")).status == 200
    assert len(tool.ledger) == 3


async def test_with_duplicates_every_twin_is_the_same_operation(gate, tool, uid):
    replies = [await gate.post("/steps", json={"step": uid}) for _ in range(3)]
    assert [reply.replayed for reply in replies] == [False, True, True]
    assert len(tool.ledger) == 1


async def test_a_settled_effect_has_twins_only_within_the_window(gate, tool, uid):
    await gate.post("/recent", json={"step": uid})

    async def sent_again():
        return not (await gate.post("/recent", json={"step": uid})).replayed

    await until(sent_again)
    assert len(tool.ledger) == 2


async def test_an_unknown_effect_has_twins_beyond_the_window_unless_inferred(gate, tool, uid):
    tool.drop()
    tool.drop()
    await gate.post("/declared", json={"order": uid})
    await gate.post("/may-be-a-read", json={"order": uid})

    async def inferred_is_sent_again():
        return (await gate.post("/may-be-a-read", json={"order": uid})).status == 200

    await until(inferred_is_sent_again)
    assert (await gate.post("/declared", json={"order": uid})).code == "completion_unknown"
    assert tool.paths == ["/declared", "/may-be-a-read", "/may-be-a-read"]


async def test_a_window_of_zero_turns_twins_off(gate, tool, uid):
    tool.drop()
    await gate.post("/unguarded", json={"order": uid})
    assert (await gate.post("/unguarded", json={"order": uid})).status == 200
    assert len(tool.ledger) == 2


async def test_a_twin_with_a_new_key_never_waits(gate, tool, uid):
    first = gate.post("/charges", json={"order": uid}, key=f"{uid}-1")
    charge = await tool.hold()

    second = await gate.post("/charges", json={"order": uid}, key=f"{uid}-2")

    assert (second.status, second.replayed, len(tool.ledger)) == (200, False, 2)
    charge.answer()
    await first


async def test_a_twin_with_a_new_key_that_waited_for_a_lock_is_judged_again(gate, tool, uid):
    first = gate.post("/locked", json={"order": uid}, key=f"{uid}-1")
    charge = await tool.hold()
    twin = gate.post("/locked", json={"order": uid}, key=f"{uid}-2")
    await gate.until_waiting(resource=1)

    charge.answer(500)

    assert (await first).state == "unknown"
    twin = await twin
    assert len(tool.ledger) == 1
    assert (twin.code, twin.json["effect_id"]) == ("completion_unknown", charge.id)


@pytest.mark.parametrize(("path", "sent"), [("/orders", 1), ("/own-orders", 2)])
async def test_a_routes_key_tells_twins_apart_only_with_no_window(gate, tool, uid, path, sent):
    tool.drop()
    await gate.post(path, json={"order": f"{uid}-7", "amount": uid})
    for order in (7, 8, 8):
        await gate.post(path, json={"order": f"{uid}-{order}", "amount": uid})
    assert len(tool.ledger) == sent


async def test_a_twin_with_a_new_key_is_refused_while_the_first_is_unknown(gate, tool, uid):
    tool.drop()
    first = await gate.post("/charges", json={"order": uid}, key=f"{uid}-1")
    twin = await gate.post("/charges", json={"order": uid}, key=f"{uid}-2")
    assert (twin.code, twin.json["effect_id"]) == ("completion_unknown", first.id)
    assert len(tool.ledger) == 1


async def test_a_twin_with_a_new_key_is_refused_while_a_retry_awaits_the_unknown(gate, tool, uid):
    first = gate.post("/patient", json={"order": uid}, key=f"{uid}-1")
    straggler = await tool.hold()
    assert (await first).code == "completion_unknown"
    retry = gate.post("/patient", json={"order": uid}, key=f"{uid}-1")
    await gate.until_metric("waiting", 1)

    twin = await gate.post("/patient", json={"order": uid}, key=f"{uid}-2")

    assert (len(tool.ledger), twin.code) == (1, "completion_unknown")
    straggler.answer()
    await retry


async def test_already_done_answers_an_abandoned_effect_so_the_next_call_is_new(gate, tool, uid):
    straggler = await straggle(gate, tool, {"order": uid}, key=f"{uid}-1")

    twin = await gate.post("/slow", json={"order": uid}, key=f"{uid}-2")
    assert (twin.code, twin.json["effect_id"], twin.replayed) == (
        "already_done",
        straggler.id,
        False,
    )
    assert len(tool.ledger) == 1

    await gate.post("/slow", json={"order": uid}, key=f"{uid}-3")
    await until(lambda: len(tool.ledger) == 2)


async def test_a_replay_by_key_answers_an_abandoned_effect(gate, tool, uid):
    await straggle(gate, tool, {"order": uid}, key=f"{uid}-1")
    assert (await gate.post("/slow", json={"order": uid}, key=f"{uid}-1")).replayed

    assert (await gate.post("/slow", json={"order": uid}, key=f"{uid}-2")).code != "already_done"
    await until(lambda: len(tool.ledger) == 2)


async def test_with_duplicates_a_twin_with_a_new_key_is_already_done(gate, tool, uid):
    await gate.post("/steps", json={"step": uid}, key=f"{uid}-1")
    assert (await gate.post("/steps", json={"step": uid}, key=f"{uid}-2")).code == "already_done"
    assert len(tool.ledger) == 1


@pytest.mark.parametrize("collection", ["docs", "inferred"])
async def test_put_a_put_b_put_a_ends_at_a(gate, tool, uid, collection):
    path = f"/{collection}/{uid}"
    first = gate.put(path, body="A")
    put = await tool.hold()
    await first.leave()
    put.answer()
    await gate.until_state(put.id, "committed")

    await gate.put(path, body="B")
    await gate.put(path, body="A")

    assert [arrival.body for arrival in tool.ledger] == [b"A", b"B", b"A"]

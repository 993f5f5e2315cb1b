"""A step that the store answers with an error leaks no lock, and makes nothing sent `failed`."""

import pytest

from tests.support.altered import altered_product
from tests.support.step_link import ALWAYS, MOMENTS, StepLink
from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    prefix: /shop
    routes:
      pay:
        match: POST /pay/{account}
        effect: irreversible
        resources: ["account:{path.account}"]
        settle: 50ms
      hasty:
        match: POST /hasty/{account}
        effect: irreversible
        resources: ["account:{path.account}"]
        timeout: 100ms
        wait: 100ms
        settle: 50ms
      reserve:
        match: POST /reserve/{account}
        effect: compensatable
        compensate: {call: "POST /release/{path.account}"}
  narrow:
    prefix: /narrow
    limits: {concurrency: 1}
    routes:
      pay: {match: POST /pay, effect: irreversible}
"""
MIDWAY = (1, 2, 4, 6)


@pytest.fixture(scope="module")
async def module_link(redis_server):
    async with StepLink(redis_server.url) as link:
        yield link


@pytest.fixture
def link(module_link):
    yield module_link
    module_link.faults.clear()


@pytest.fixture(scope="module")
async def gate(module_link, module_sidecars):
    return await module_sidecars.start(CONFIG, store={"url": module_link.url})


def resolve(gate, effect_id, state, **more):
    return gate.admin.post(f"/api/effects/{effect_id}/resolve", json={"state": state, **more})


async def answered(call):
    """Repeats a call for as long as it is told that it may."""

    async def once():
        reply = await call()
        return reply.next != "retry" and reply

    return await until(once, "an answer")


@pytest.mark.parametrize("when", [*MOMENTS, *MIDWAY])
async def test_an_outcome_is_recorded_after_an_error(gate, link, tool, uid, when):
    fault = link.fail("record", when)

    first = await gate.post(f"/shop/pay/{uid}", key=uid)
    repeat = await gate.post(f"/shop/pay/{uid}", key=uid)
    other = await gate.post(f"/shop/pay/{uid}", key=f"{uid}-2", json=2)

    assert fault.count == 1
    assert (first.state, repeat.replayed, other.state) == ("committed", True, "committed")
    assert [arrival.id for arrival in tool.ledger] == [first.id, other.id]


async def test_an_error_is_logged_and_counted(gate, link, uid):
    before = await gate.metric("step_errors_total", step="record")
    link.fail("record")

    await gate.post(f"/shop/pay/{uid}", key=uid)

    await gate.until_metric("step_errors_total", before + 1, step="record")
    assert any("step record failed" in line["message"] for line in gate.logs("error"))


async def test_an_outcome_that_cannot_be_recorded_is_unknown_and_frees_its_lock(
    gate, link, tool, uid
):
    link.fail("record", times=ALWAYS)
    first = await gate.post(f"/shop/pay/{uid}", key=uid)

    await gate.until_state(first.id, "unknown")
    assert (await gate.post(f"/shop/pay/{uid}", key=uid)).code == "completion_unknown"
    other = await gate.post(f"/shop/pay/{uid}", key=f"{uid}-2", json=2)
    assert (await resolve(gate, first.id, "committed")).status == 200

    assert (await gate.effect(first.id))["state"] == "committed"
    assert [arrival.id for arrival in tool.ledger] == [first.id, other.id]


async def test_the_true_outcome_follows_once_the_errors_end(gate, link, tool, uid):
    fault = link.fail("record", times=ALWAYS)
    first = await gate.post(f"/shop/pay/{uid}", key=uid)
    await gate.until_state(first.id, "unknown")

    fault.end()

    await gate.until_state(first.id, "committed")
    assert (await gate.post(f"/shop/pay/{uid}", key=uid)).replayed
    assert len(tool.ledger) == 1


async def test_a_write_that_is_still_at_the_tool_keeps_its_lock(gate, link, tool, uid):
    fault, held = link.fail("record", times=ALWAYS), tool.hold()
    assert (await gate.post(f"/shop/hasty/{uid}", key=uid)).code == "completion_unknown"
    await fault.struck(6)

    assert (await gate.post(f"/shop/hasty/{uid}", key=f"{uid}-2", json=2)).code == "resource_busy"
    assert tool.ledger == [await held]


@pytest.mark.parametrize("when", [*MOMENTS, *MIDWAY])
async def test_an_error_in_admission_sends_nothing_and_says_so(gate, link, tool, uid, when):
    link.fail("admit", when)

    refused = await gate.post(f"/shop/pay/{uid}", key=uid)
    assert (refused.code, refused.next, tool.ledger) == ("store_unavailable", "retry", [])

    assert (await answered(lambda: gate.post(f"/shop/pay/{uid}", key=uid))).state == "committed"
    assert (await gate.post(f"/shop/pay/{uid}", key=f"{uid}-2", json=2)).state == "committed"
    assert len(tool.ledger) == 2


@pytest.mark.parametrize(("when", "times"), [("before", 1), ("after", 1), ("before", ALWAYS)])
async def test_a_waiter_that_gave_up_leaves_the_queue(gate, link, tool, uid, when, times):
    held, first = tool.hold(), gate.post(f"/shop/pay/{uid}", key=uid)
    await held
    link.fail("withdraw", when, times)

    assert (await gate.post(f"/shop/hasty/{uid}", key=f"{uid}-2", json=2)).code == "resource_busy"
    (await held).answer()

    assert (await first).state == "committed"
    assert (await gate.post(f"/shop/pay/{uid}", key=f"{uid}-3", json=3)).state == "committed"
    assert tool.paths == [f"/pay/{uid}"] * 2


@pytest.mark.parametrize("when", MOMENTS)
async def test_a_keyless_call_that_was_answered_may_be_made_again(gate, link, tool, uid, when):
    fault = link.fail("answered", when)

    replies = [await gate.post(f"/shop/pay/{uid}") for _ in range(2)]

    assert (fault.count, [reply.replayed for reply in replies]) == (1, [False, False])
    assert len(tool.ledger) == 2


@pytest.mark.parametrize("when", MOMENTS)
async def test_an_operator_can_resolve_again(gate, link, tool, uid, when):
    tool.drop()
    lost = await gate.post(f"/shop/pay/{uid}", key=uid)
    link.fail("resolve", when)

    assert (await resolve(gate, lost.id, "committed")).status == 503
    assert (await resolve(gate, lost.id, "committed")).status == 200

    assert (await gate.post(f"/shop/pay/{uid}", key=uid)).code == "already_done"
    assert len(tool.ledger) == 1


@pytest.mark.parametrize("when", MOMENTS)
@pytest.mark.parametrize("step", ["take_permit", "return_permit", "reap_permits"])
async def test_no_permit_is_lost(gate, link, tool, uid, step, when):
    fault = link.fail(step, when)

    await answered(lambda: gate.post("/narrow/pay", key=uid))
    await fault.struck()

    assert (await gate.post("/narrow/pay", key=f"{uid}-2", json=2)).state == "committed"
    assert len(tool.ledger) == 2


@pytest.mark.parametrize("when", MOMENTS)
async def test_the_sweep_goes_on(gate, link, tool, uid, when):
    await link.fail("sweep", when).struck()
    tool.drop()
    await gate.post(f"/shop/pay/{uid}", key=uid)

    link.fail("sweep", when)

    assert (await gate.post(f"/shop/pay/{uid}", key=f"{uid}-2", json=2)).state == "committed"


@pytest.mark.parametrize("when", MOMENTS)
@pytest.mark.parametrize("step", ["intend", "release", "read", "apply"])
async def test_a_failed_batch_is_undone_once(gate, link, tool, uid, step, when):
    fault = link.fail(f"groups/{step}", when)
    tool.serve("/pay", lambda arrival: arrival.answer(402))
    call = {"upstream": "shop", "method": "POST"}
    calls = [
        call | {"name": "reserve", "path": f"/reserve/{uid}"},
        call | {"name": "pay", "path": f"/pay/{uid}", "after": ["reserve"]},
    ]
    batch = {"group": uid, "calls": calls, "gather": {"rule": "all"}, "on_failure": "compensate"}

    async def is_undone():
        if not tool.ledger:
            reply = await gate.post("/_effects/batch", json=batch)
            assert tool.ledger or reply.next == "retry", reply
        return tool.arrivals("/release")

    await until(is_undone, "the reservation to be released")
    assert fault.count == 1
    assert tool.paths == [f"/reserve/{uid}", f"/pay/{uid}", f"/release/{uid}"]


@pytest.mark.extended
async def test_a_workers_own_error_while_it_records_frees_the_lock(sidecars, tool, tmp_path):
    line = "    ending.live, ending.awaited_round = outcome.live, reading.awaited_round\n"
    fault = "    assert reading.reply.status != 201\n"
    env = altered_product(tmp_path, "proxy/lifecycle/recording.py", line, fault + line)
    gate = await sidecars.start(CONFIG, env=env)
    tool.answer(201)

    first = await gate.post("/shop/pay/ann", key="a")
    await gate.until_state(first.id, "unknown")
    repeat = await gate.post("/shop/pay/ann", key="a")
    other = await gate.post("/shop/pay/ann", key="b", json=2)

    assert (first.code, repeat.code) == ("completion_unknown", "completion_unknown")
    assert (other.state, len(tool.ledger)) == ("committed", 2)
    with pytest.raises(AssertionError, match="traceback"):
        gate.check_output()

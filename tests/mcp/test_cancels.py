"""A legacy cancel is a request of its own, and may reach any sidecar of the fleet."""

import asyncio
import signal

import pytest

from tests.mcp.wire import STREAM, call, cancel, done, event, last, message, progress
from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      email: {tool: email, effect: irreversible, requires: ["paid:{body.order}"]}
      lookups: {tool: get_*, effect: read}
"""


@pytest.fixture(scope="module")
async def other_gate(module_sidecars, gate):
    return await module_sidecars.start(gate.config)


@pytest.fixture(params=["same sidecar", "another"])
def reached(request, gate, other_gate):
    return gate if request.param == "same sidecar" else other_gate


def kinds(tool):
    return [arrival.json["method"] if arrival.body else arrival.method for arrival in tool.ledger]


@pytest.mark.parametrize("streams", [False, True], ids=["json", "stream"])
@pytest.mark.parametrize("how", ["notifications/cancelled", "DELETE"])
async def test_it_is_held_back_until_the_write_has_settled(gate, reached, tool, uid, how, streams):
    pending, write = call(gate, "charge", {"order": uid}, session=uid), await tool.hold()
    if streams:
        write.begin(headers=STREAM)
        await write.send(event(progress()))
        await until(lambda: pending.reply.body)
    if how == "DELETE":
        assert (await reached.delete("/", headers={"Mcp-Session-Id": uid})).status == 200
    else:
        assert (await cancel(reached, uid)).status == 202
    assert last(await pending)["error"]["code"] == -32800

    tool.answer(headers={"Mcp-Session-Id": f"new{uid}"})
    await gate.post("/", json={"jsonrpc": "2.0", "id": 1, "method": "initialize"})
    assert tool.ledger.pop().json["method"] == "initialize"
    retry = call(gate, "charge", {"order": uid}, session=f"new{uid}")
    await gate.until_waiting(resource=1)
    assert (kinds(tool), write.hung_up) == (["tools/call"], False)
    if streams:
        await write.send(event(done()))
        write.end()
    else:
        write.answer(json=done())
    assert (await retry).replayed
    await until(lambda: kinds(tool) == ["tools/call", how], "the server to be told")
    assert tool.ledger[1].started > write.finished
    (noted,) = (await gate.admin.get(f"/api/effects/{write.id}")).json["cancellations"]
    assert noted["cause"] == ("session ended" if how == "DELETE" else "client cancelled")


async def test_a_cancelled_call_ends_in_an_event(gate, tool, uid):
    """A JSON reply raises out of the Python client if it comes while that is closing."""
    pending, _ = call(gate, "get_order", {}, session=uid), await tool.hold()
    await cancel(gate, uid)
    assert (await pending).headers["Content-Type"] == "text/event-stream"


async def test_it_withdraws_a_waiter(gate, reached, tool, uid):
    pending = call(gate, "email", {"order": uid}, session=uid)
    await gate.until_waiting(barrier=1)
    told = tool.hold()
    # It is held back too, since the waiter might be sent before it is withdrawn.
    assert (await cancel(reached, uid)).status == 202
    assert last(await pending)["error"]["code"] == -32800
    await gate.until_waiting(barrier=0)
    (await told).answer(202)
    assert kinds(tool) == ["notifications/cancelled"]


async def test_it_is_passed_on_for_a_read(gate, reached, tool, uid):
    pending, read = call(gate, "get_order", {}, session=uid), await tool.hold()
    await cancel(reached, uid)
    assert kinds(tool) == ["tools/call", "notifications/cancelled"]
    await pending
    await until(lambda: read.hung_up)


async def test_it_leaves_other_calls_alone(gate, reached, tool, uid):
    pending, write = call(gate, "charge", {"order": uid}, session=uid), await tool.hold()
    await cancel(reached, "another session")
    await cancel(reached, uid, id="1")
    assert len(tool.ledger) == 3
    write.answer(json=done())
    assert (await pending).json == done()


async def test_with_no_session_it_counts_only_if_one_call_has_the_id(gate, tool, uid):
    first, write = call(gate, "charge", {"order": uid}, session=""), await tool.hold()
    second, other = call(gate, "charge", {"other": uid}, session=""), await tool.hold()
    assert (await cancel(gate, "")).status == 202
    other.answer(json=done())
    assert (await second).json == done()
    await cancel(gate, "")
    assert last(await first)["error"]["code"] == -32800
    write.answer(json=done())
    await until(lambda: len(tool.ledger) == 4, "both cancels to be passed on")


async def test_with_no_session_it_finds_a_retry_that_has_the_first_calls_id(gate, tool, uid):
    """A client that connects anew for each try gives each the same id."""
    first, write = call(gate, "charge", {"order": uid}, session=""), await tool.hold()
    await cancel(gate, "")
    await first
    second = call(gate, "charge", {"order": uid}, session="")
    await gate.until_waiting(resource=1)
    await cancel(gate, "")
    write.answer(json=done())
    await second
    await call(gate, "charge", {"order": uid}, session="")
    await until(lambda: kinds(tool).count("notifications/cancelled") == 2)
    assert kinds(tool).count("tools/call") == 1
    assert last(second.reply)["error"]["code"] == -32800


async def test_with_no_session_either_call_with_the_id_may_be_retried(gate, tool, uid):
    orders = [{"order": uid}, {"other": uid}]
    held = [(call(gate, "charge", order, session=""), await tool.hold()) for order in orders]
    await cancel(gate, "")
    for pending, write in held:
        write.answer(json=done())
        assert (await pending).json == done()
    for order in orders:
        await call(gate, "charge", order, session="")
    await until(lambda: "notifications/cancelled" in kinds(tool))
    assert kinds(tool).count("tools/call") == 2


async def test_with_no_session_it_ends_a_call_with_the_id_at_each_worker(
    gate, other_gate, tool, uid
):
    """This is a limit that docs/mcp.md states. Each client is told, and no write is sent twice."""
    calls = [(gate, {"order": uid}), (other_gate, {"other": uid})]
    held = [(call(at, "charge", order, session=""), await tool.hold()) for at, order in calls]
    await cancel(gate, "")
    for pending, write in held:
        assert last(await pending)["error"]["code"] == -32800
        write.answer(json=done())
    for at, order in calls:
        assert last(await call(at, "charge", order, session=""))["result"]["content"]
    await until(lambda: "notifications/cancelled" in kinds(tool))
    assert kinds(tool).count("tools/call") == 2


async def test_with_no_session_a_key_in_the_url_tells_clients_apart(gate, tool, uid):
    charge = message("charge", {"order": uid})
    note = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    pending, write = gate.post("/?key=mine", json=charge), await tool.hold()
    await gate.post("/?key=another", json=note)
    assert kinds(tool) == ["tools/call", "notifications/cancelled"]
    await gate.post("/?key=mine", json=note)
    write.answer(json=done())
    await pending
    await gate.post("/?key=mine", json=charge)
    await until(lambda: kinds(tool).count("notifications/cancelled") == 2)
    assert kinds(tool).count("tools/call") == 1


async def test_it_withdraws_a_call_that_waits_for_the_list_of_tools(sidecars, tool, uid):
    gate = await sidecars.start("upstreams: {shop: {protocol: mcp, trust_annotations: true}}")
    pending, lookup = call(gate, "charge", {"order": uid}, session=uid), await tool.hold()
    await cancel(gate, uid)
    lookup.answer(500)
    await pending
    await call(gate, "charge", {"order": uid}, session=uid, id=2)
    assert [a.json["id"] for a in tool.ledger if a.body and a.json["method"] == "tools/call"] == [2]
    assert last(pending.reply)["error"]["code"] == -32800


@pytest.mark.extended
@pytest.mark.parametrize("how", ["hangs up", "cancels", "is silent"])
async def test_a_retry_overtakes_a_call_that_waits_for_the_list_elsewhere(sidecars, tool, uid, how):
    """Only a client that gives up in silence has both sent, which docs/retries.md says."""
    shop = "{protocol: mcp, trust_annotations: true, defaults: {resend: checked}}"
    slow = await sidecars.start(f"upstreams: {{shop: {shop}}}")
    quick = await sidecars.start(slow.config)
    first, lookup = call(slow, "charge", {"order": uid}, session=uid), await tool.hold()
    tool.serve("", lambda arrival: arrival.answer(json=done()))
    if how == "hangs up":
        await first.leave()
    elif how == "cancels":
        await cancel(quick, uid)
    else:
        await asyncio.sleep(4.1)  # Only time makes a write slow.
    await call(quick, "charge", {"order": uid}, session=uid, id=2)
    lookup.answer(500)
    if how != "hangs up":
        await first
    await call(slow, "charge", {"other": uid}, session=uid, id=3)
    sent = [a.json["id"] for a in tool.ledger if a.body and a.json["method"] == "tools/call"]
    assert sent == ([2, 1, 3] if how == "is silent" else [2, 3])


@pytest.mark.parametrize("how", ["before the call", "in an array", "after the reply"])
async def test_the_limit_on_a_cancel_that_goes_unseen(gate, tool, uid, how):
    if how == "before the call":
        await cancel(gate, uid)
    pending, write = call(gate, "charge", {"order": uid}, session=uid), await tool.hold()
    note = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    if how == "in an array":
        await gate.post("/", json=[note], headers={"Mcp-Session-Id": uid})
    write.answer(json=done())
    await pending
    if how == "after the reply":
        await cancel(gate, uid)
    await call(gate, "charge", {"order": uid}, session=uid, id=2)
    assert [a.json["id"] for a in tool.ledger if b"tools/call" in a.body] == [1, 2]


async def test_a_worker_that_lost_its_lease_may_have_missed_one(gate, sidecars, tool, uid):
    frozen = await sidecars.start(gate.config, store=gate.config["store"] | {"lease": "1s"})
    pending, write = call(frozen, "charge", {"order": uid}, session=uid), await tool.hold()
    frozen.signal(signal.SIGSTOP)
    await gate.until_state(write.id, "unknown")
    frozen.signal(signal.SIGCONT)
    write.answer(json=done())
    await pending

    tool.answer(json=done(id=2))
    retry = await call(frozen, "charge", {"order": uid}, session=uid, id=2)

    assert (retry.replayed, kinds(tool)) == (True, ["tools/call"])


async def test_a_client_that_can_read_only_a_task_is_expected_to_retry_again(gate, tool, uid):
    def charge(id):
        return call(gate, "charge", {"order": uid}, session=uid, id=id, task={"ttl": 60000})

    first, write = charge(1), await tool.hold()
    await first.leave()
    write.answer(json=done())
    tool.answer(json=done(id=3))

    assert [(await charge(id)).replayed for id in (2, 3)] == [True, True]
    assert kinds(tool) == ["tools/call"]

"""What the end of a task makes of its effect, against a server that is scripted byte by byte."""

import pytest

from tests.mcp import scripted_shop
from tests.mcp.wire import call, code, done, error, response
from tests.support.waiting import until

CONFIG = scripted_shop.CONFIG


@pytest.mark.parametrize("session", [None, "s"], ids=["modern", "legacy"])
@pytest.mark.parametrize(
    ("status", "ending", "state"),
    [
        ("completed", {"result": done("paid")["result"]}, "committed"),
        ("completed", {"result": done("declined", isError=True)["result"]}, "failed"),
        ("failed", {"error": error(-32602)["error"]}, "unknown"),
        ("cancelled", {}, "unknown"),
    ],
)
async def test_a_task_settles_on_its_outcome(gate, tool, uid, session, status, ending, state):
    task = {"taskId": uid, "status": "working", "pollInterval": 1, "pollIntervalMs": 1}
    handle = response(task=task) if session else response(resultType="task", **task)
    tool.answer(json=handle)
    polled = tool.hold()
    reply = await call(gate, "pay", {"order": uid}, session=session)
    assert (reply.json, reply.state) == (handle, "sent")
    poll = await polled
    assert (poll.json["method"], poll.json["params"]["taskId"]) == ("tasks/get", uid)
    assert poll.headers["Mcp-Session-Id" if session else "Mcp-Name"] == (session or uid)
    assert code(await call(gate, "email", {"order": uid})) == "dependency_pending"

    if state == "committed":
        tool.drop()  # a poll that is lost is made again
    tool.answer(json=response(**task | {"status": status}, **({} if session else ending)))
    tool.answer(json={"jsonrpc": "2.0", "id": 1, **ending})
    poll.answer(json=response(**task))
    await gate.until_state(reply.id, state)
    if state == "committed":
        again = await call(gate, "pay", {"order": uid}, session=session)
        assert again.json["result"]["content"][0]["text"] == "paid"
    assert [a.json["method"] for a in tool.ledger].count("tools/call") == 1


async def test_a_failed_task_is_no_success_though_its_result_lacks_is_error(gate, tool, uid):
    """The TypeScript SDK stores a task's status and its result apart, and never compares them."""
    task = {"taskId": uid, "status": "working", "pollInterval": 1}
    tool.answer(json=response(task=task))
    tool.answer(json=response(**task | {"status": "failed"}))
    tool.answer(json=done("The bank is down."))
    tool.answer(json=done("sent"))
    await call(gate, "pay", {"order": uid}, session=uid, task={})
    await until(lambda: len(tool.ledger) == 3, "the result to be asked for")
    again = await call(gate, "pay", {"order": uid}, session=uid, id=2)
    await call(gate, "email", {"order": uid}, session=uid, id=3)
    assert [a.json["params"].get("name") for a in tool.ledger] == ["pay", None, None]
    assert code(again) == "completion_unknown" or again.json["result"]["isError"]


async def begun_task(gate, tool, name, uid):
    """The reply that is a task's handle, and the sidecar's first poll of that task."""
    tool.answer(json=response(resultType="task", taskId=uid, status="working", pollIntervalMs=1))
    polled = tool.hold()
    reply = await call(gate, name, {"order": uid})
    return reply, await polled


@pytest.mark.parametrize(
    ("name", "ending", "runs"),
    [
        ("checked", {"status": "cancelled"}, 1),
        ("checked", {"status": "completed", "result": done(isError=True)["result"]}, 1),
        ("unrouted", {"status": "cancelled"}, 1),
        ("unrouted", {"status": "completed", "result": done(isError=True)["result"]}, 2),
    ],
)
async def test_the_twin_of_an_unknown_task_fares_as_with_no_task(
    gate, tool, uid, name, ending, runs
):
    reply, poll = await begun_task(gate, tool, name, uid)
    poll.answer(json=response(taskId=uid, **ending))
    await gate.until_state(reply.id, "unknown")
    await call(gate, name, {"order": uid})
    assert [a.json["method"] for a in tool.ledger].count("tools/call") == runs


@pytest.mark.parametrize("name", ["checked", "pay"], ids=["keyless", "keyed"])
async def test_only_a_key_stops_a_repeat_before_a_tasks_end_is_seen(gate, tool, uid, name):
    """This is a limit that docs/mcp.md states."""
    reply, poll = await begun_task(gate, tool, name, uid)
    tool.answer(json=response(id=2))
    cancel = {"jsonrpc": "2.0", "id": 2, "method": "tasks/cancel", "params": {"taskId": uid}}
    await gate.post("/", json=cancel)
    tool.serve("", lambda arrival: arrival.answer(json=done()))
    again = call(gate, name, {"order": uid})
    await (again if name == "checked" else gate.until_waiting(resource=1))
    poll.answer(json=response(taskId=uid, status="cancelled"))
    await gate.until_state(reply.id, "unknown")
    runs = [a.json["method"] for a in tool.ledger].count("tools/call")
    assert (code(await again), runs) == (
        (None, 2) if name == "checked" else ("completion_unknown", 1)
    )


async def test_the_twin_of_a_task_whose_worker_died_is_not_sent(sidecars, tool, uid):
    gate = await sidecars.start("store: {lease: 1s}\ndefaults: {settle: 100ms}" + CONFIG)
    reply, _ = await begun_task(gate, tool, "checked", uid)
    tool.answer(json=done())
    await call(gate, "get_order", {})  # By its end, the store has heard that the handle was taken.
    await gate.restart()
    await gate.until_state(reply.id, "unknown")
    tool.answer(json=done())
    again = await call(gate, "checked", {"order": uid})
    assert [a.json["params"].get("name") for a in tool.ledger].count("checked") == 1
    assert code(again) == "completion_unknown"


async def test_the_twin_of_a_task_that_was_only_slow_is_a_new_call(gate, tool, uid):
    reply, poll = await begun_task(gate, tool, "report", uid)
    await gate.until_state(reply.id, "unknown")
    poll.answer(json=response(taskId=uid, status="completed", result=done()["result"]))
    await gate.until_state(reply.id, "committed")
    await call(gate, "report", {"order": uid})
    assert [a.json["method"] for a in tool.ledger].count("tools/call") == 2


@pytest.mark.parametrize("status", ["completed", "failed"])
async def test_a_task_whose_result_has_expired_is_not_sent_again(gate, tool, uid, status):
    """The error is that of `tasks/result`, though the contract names its code as a refusal."""
    task = {"taskId": uid, "status": "working", "pollInterval": 1}
    tool.answer(json=response(task=task))
    tool.answer(json=response(**task | {"status": status}))
    tool.answer(json=error(-32602, text="Failed to retrieve task: Task has expired"))
    options = {"session": uid, "meta": {"effectgate/key": uid}, "task": {"ttl": 1}}
    await call(gate, "checked", {"order": uid}, **options)
    await until(lambda: len(tool.ledger) == 3, "the result to be asked for")
    again = await call(gate, "checked", {"order": uid}, id=2, **options)
    await call(gate, "checked", {"order": uid}, id=3, **options)
    assert [a.json["method"] for a in tool.ledger].count("tools/call") == 1
    assert code(again) == "completion_unknown"

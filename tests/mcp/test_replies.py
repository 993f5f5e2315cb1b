"""What each kind of reply makes of an effect, against a server that is scripted byte by byte."""

import gzip
import json

import pytest

from proxy.protocols.mcp.peer import MAX_MESSAGE_BYTES
from tests.mcp.wire import STREAM, call, code, done, error, event, last, progress, response
from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      pay:
        tool: pay
        effect: irreversible
        key: "{body.order}"
        provides: ["paid:{body.order}"]
        outcome: {failed: "response.body.content[0].text == 'declined'"}
      checked:
        tool: checked
        effect: irreversible
        outcome: {failed: "response.body.error.code == `-32602`"}
      hasty: {tool: hasty, effect: irreversible, key: "{body.order}", timeout: 200ms}
      report: {tool: report, effect: irreversible, timeout: 300ms}
      email: {tool: email, effect: irreversible, requires: ["paid:{body.order}"], wait: 50ms}
      lookups: {tool: get_*, effect: read}
"""
ASKS = response(resultType="input_required", requestState="round 1")


async def test_the_first_caller_gets_the_servers_bytes_and_a_repeat_its_own_id(gate, tool, uid):
    body = b'{ "id": 1, "jsonrpc": "2.0", "result": {"content": [], "n": 0.10000000000000000001} }'
    tool.answer(body=body, headers={"Content-Type": "application/json", "Mcp-Session-Id": "old"})
    first = await call(gate, "pay", {"order": uid}, session="old")
    assert (first.body, first.state) == (body, "committed")
    assert tool.ledger[0].id == first.id

    for new_id in ("1", 7):
        again = await call(gate, "pay", {"order": uid}, id=new_id, meta={"progressToken": 5})
        assert (again.replayed, again.json["id"]) == (True, new_id)
        assert again.json["result"]["resultType"] == "complete"
        assert b"0.10000000000000000001" in again.body
        assert "Mcp-Session-Id" not in again.headers
    assert len(tool.ledger) == 1


@pytest.mark.parametrize(
    ("status", "body", "state", "advice"),
    [
        (200, done(), "committed", None),
        (200, done("oops", isError=True), "unknown", "check"),
        (200, done("declined", isError=True), "failed", "repair"),
        (200, error(-32602), "unknown", "check"),
        (400, error(-32021), "unknown", "check"),
        (404, error(-32601), "unknown", "check"),
        (400, error(-32600, id=None), "failed", "repair"),
        (400, error(-32020), "failed", "repair"),
        (403, error(-32600), "failed", "repair"),
        (200, error(-32603), "unknown", "check"),
        (200, error(-32800), "unknown", "check"),
        (200, error(0, text="Request cancelled"), "unknown", "check"),
        (200, error(-32042), "unknown", "check"),
        (200, ASKS, "unknown", "check"),
        (200, response(resultType="yet to be invented"), "unknown", "check"),
        (400, error(-32000, id=None), "failed", "repair"),
        (404, error(-32001, id=None), "failed", "repair"),
        (429, {"slow": "down"}, "failed", "retry"),
        (502, {"bad": "gateway"}, "unknown", "check"),
    ],
)
async def test_outcomes(gate, tool, uid, status, body, state, advice):
    tool.answer(status, json=body)
    reply = await call(gate, "pay", {"order": uid})
    assert (reply.status, reply.json, reply.state, reply.next) == (status, body, state, advice)

    tool.serve("", lambda arrival: arrival.answer(json=done()))
    assert (code(await call(gate, "email", {"order": uid})) is None) == (state == "committed")
    again = await call(gate, "pay", {"order": uid})
    is_repeatable = state == "failed" or body == error(-32042)
    is_refused = state == "unknown" and not is_repeatable and body != ASKS
    assert code(again) == ("completion_unknown" if is_refused else None)
    payments = [a for a in tool.ledger if a.json["params"]["name"] == "pay"]
    assert len(payments) == (2 if is_repeatable else 1)


@pytest.mark.parametrize(
    ("status", "body"),
    [(200, b"<html>"), (200, b'{"jsonrpc":"2.0","id":1}'), (202, b""), (303, b""), (200, b"[]")],
)
async def test_a_reply_that_is_no_response_is_not_a_success(gate, tool, uid, status, body):
    tool.answer(status, body=body)
    reply = await call(gate, "pay", {"order": uid})
    assert (code(reply), reply.state) == ("completion_unknown", "unknown")


@pytest.mark.parametrize("status", [400, 404])
async def test_a_legacy_servers_http_error_is_its_transports(gate, tool, uid, status):
    tool.answer(status, json=error(-32600, text="No such session"))
    assert (await call(gate, "pay", {"order": uid}, session=uid)).state == "failed"


@pytest.mark.parametrize(("name", "state"), [("unlisted", "unknown"), ("checked", "failed")])
async def test_an_error_leaves_the_model_free_if_no_route_forbids_it(gate, tool, uid, name, state):
    tool.answer(400, json=error(-32602))
    tool.answer(json=done())
    assert (await call(gate, name, {"order": uid})).state == state
    assert (await call(gate, name, {"order": uid})).json == done()


async def test_a_compressed_result_is_read(gate, tool, uid):
    tool.answer(
        body=gzip.compress(json.dumps(done()).encode()), headers={"Content-Encoding": "gzip"}
    )
    assert (await call(gate, "pay", {"order": uid})).state == "committed"
    assert (await call(gate, "pay", {"order": uid})).json["result"]["content"][0]["text"] == "done"


async def test_a_joiner_is_not_given_the_404_of_another_session(gate, tool, uid):
    first, arrival = call(gate, "pay", {"order": uid}, session="gone"), await tool.hold()
    joiner = call(gate, "pay", {"order": uid}, session="fresh", id=9)
    await gate.until_waiting(resource=1)
    arrival.answer(404, body=b"no such session")
    assert (await first).status == 404
    assert (last(await joiner)["id"], joiner.reply.json["result"]["isError"]) == (9, True)


async def test_a_continuation_is_sent_even_after_one_that_was_refused(gate, tool, uid):
    tool.answer(json=ASKS)
    tool.answer(429)
    tool.answer(json=done())
    first = await call(gate, "pay", {"order": uid})
    await call(gate, "pay", {"order": uid}, requestState="round 1")
    final = await call(gate, "pay", {"order": uid}, requestState="round 1")
    assert (final.state, final.id) == ("committed", first.id)
    assert (await call(gate, "pay", {"order": uid}, requestState="round 1")).replayed
    assert len(tool.ledger) == 3


async def test_a_fresh_start_gets_the_open_question_and_is_not_sent(gate, tool, uid):
    tool.answer(json=ASKS)
    first = await call(gate, "pay", {"order": uid})
    again = await call(gate, "pay", {"order": uid}, id=2)
    assert (again.json["id"], again.json["result"]["requestState"]) == (2, "round 1")
    assert (again.id, again.state, again.replayed) == (first.id, "unknown", True)
    assert code(await call(gate, "pay", {"order": uid, "tip": 1})) == "completion_unknown"
    stranger = await call(gate, "pay", {"order": uid}, headers={"Authorization": "Bearer other"})
    assert (code(stranger), len(tool.ledger)) == ("caller_mismatch", 1)


async def test_a_legacy_client_cannot_start_a_paused_call_afresh(gate, tool, uid):
    tool.answer(json=ASKS)
    await call(gate, "pay", {"order": uid})
    assert code(await call(gate, "pay", {"order": uid}, session=uid)) == "completion_unknown"
    assert len(tool.ledger) == 1


@pytest.mark.parametrize("name", ["pay", "unlisted"])
async def test_an_answer_to_an_earlier_round_is_not_sent_again(gate, tool, uid, name):
    tool.answer(json=ASKS)
    tool.answer(json=response(resultType="input_required", requestState="round 2"))
    tool.answer(json=done())
    await call(gate, name, {"order": uid})
    for _ in range(2):
        asked = await call(gate, name, {"order": uid}, requestState="round 1")
        assert asked.json["result"]["requestState"] == "round 2"
    assert (await call(gate, name, {"order": uid}, requestState="round 2")).state == "committed"
    states = [arrival.json["params"].get("requestState") for arrival in tool.ledger]
    assert states == [None, "round 1", "round 2"]


async def test_a_state_that_was_never_seen_is_the_servers_to_judge(gate, tool, uid):
    tool.answer(json=ASKS)
    tool.answer(400, json=error(-32602))
    await call(gate, "pay", {"order": uid})
    assert (await call(gate, "pay", {"order": uid}, requestState="garbled")).json == error(-32602)


async def test_after_a_url_only_the_same_round_is_sent(gate, tool, uid):
    for answer in (ASKS, error(-32042), done()):
        tool.answer(json=answer)
    await call(gate, "pay", {"order": uid})
    await call(gate, "pay", {"order": uid}, requestState="round 1")
    assert code(await call(gate, "pay", {"order": uid}, session=uid)) == "completion_unknown"
    assert (await call(gate, "pay", {"order": uid}, requestState="round 1")).state == "committed"


async def test_a_continuation_whose_reply_was_lost_is_not_sent_again(gate, tool, uid):
    tool.answer(json=ASKS)
    tool.drop()
    await call(gate, "pay", {"order": uid})
    for _ in range(2):
        again = await call(gate, "pay", {"order": uid}, requestState="round 1")
        assert code(again) == "completion_unknown"
    assert len(tool.ledger) == 2


async def streaming(gate, tool, name, uid, first, **options):
    """A call whose stream has begun with `first`, which its client has seen."""
    pending, arrival = call(gate, name, {"order": uid}, **options), await tool.hold()
    arrival.begin(headers=STREAM)
    await arrival.send(first)
    await until(lambda: first in pending.reply.body, "the first event")
    return pending, arrival


@pytest.mark.parametrize("name", ["pay", "get_order"])
async def test_a_stream_is_relayed_as_it_is(gate, tool, uid, name):
    first = b": hello\r\n\r\n" + event(progress()) + event(done(id="another call's"))
    pending, arrival = await streaming(gate, tool, name, uid, first)
    final = b'event: message\r\ndata: {"jsonrpc":"2.0","id":1,\r\ndata: "result":{}}\r\n\r\n'
    await arrival.send(final[:30])
    await arrival.send(final[30:])  # and the server leaves the stream open
    reply = await pending
    assert (reply.body, reply.complete) == (first + final, True)
    if name == "pay":
        assert (await gate.effect(reply.id))["state"] == "committed"


@pytest.mark.parametrize("ending", ["end", "drop", "oversized"])
async def test_a_stream_with_no_result_ends_in_advice(gate, tool, uid, ending):
    pending, arrival = await streaming(gate, tool, "pay", uid, event(progress(), id="e1"))
    if ending == "oversized":
        await arrival.send(b"data: " + b"x" * MAX_MESSAGE_BYTES)
    else:
        getattr(arrival, ending)()
    assert code(await pending) == "completion_unknown"
    assert code(await call(gate, "pay", {"order": uid})) == "completion_unknown"
    assert len(tool.ledger) == 1


async def test_a_stream_that_times_out_is_still_heard_to_its_end(gate, tool, uid):
    pending, arrival = call(gate, "hasty", {"order": uid}), await tool.hold()
    arrival.begin(headers=STREAM)
    await arrival.send(event(progress()))
    assert code(await pending) == "completion_unknown"
    await arrival.send(event(done("late")))
    await gate.until_state(pending.reply.id, "committed")
    assert (await call(gate, "hasty", {"order": uid})).json["result"]["content"][0][
        "text"
    ] == "late"


async def test_a_legacy_stream_is_resumed_from_its_last_whole_event(gate, tool, uid):
    first = b"retry: 1\n" + event(progress(), id="e1")
    pending, arrival = await streaming(gate, tool, "pay", uid, first, session=uid)
    tool.answer(503)
    tool.answer(body=event(done(), id="e2"), headers=STREAM)
    await arrival.send(b"id: e2\ndata: {half")
    arrival.drop()
    assert (await pending).body == first + event(done(), id="e2")
    resumed = tool.ledger[-1]
    assert (resumed.method, resumed.headers["Last-Event-ID"]) == ("GET", "e1")
    assert resumed.headers["Mcp-Session-Id"] == uid
    assert (await gate.effect(pending.reply.id))["state"] == "committed"


async def test_a_stream_that_cannot_be_resumed_is_unknown(gate, tool, uid):
    first = b"retry: 1\n" + event(progress(), id="e1")
    pending, arrival = await streaming(gate, tool, "pay", uid, first, session=uid)
    tool.serve("", lambda arrival: arrival.answer(405))
    arrival.end()
    assert code(await pending) == "completion_unknown"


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


async def test_an_http_error_with_an_id_of_the_servers_own_is_unchanged(gate, tool, uid):
    tool.answer(404, json=error(-32600, id="server-error"))
    reply = await call(gate, "pay", {"order": uid}, session="gone")
    assert (reply.status, reply.json["id"]) == (404, "server-error")

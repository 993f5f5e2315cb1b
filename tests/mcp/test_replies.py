"""What each kind of reply makes of an effect, against a server that is scripted byte by byte."""

import gzip
import json

import pytest

from proxy.protocols.mcp.peer import MAX_MESSAGE_BYTES
from tests.mcp import scripted_shop
from tests.mcp.wire import STREAM, call, code, done, error, event, last, progress, response
from tests.support.waiting import until

CONFIG = scripted_shop.CONFIG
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


@pytest.mark.parametrize("padding", [0, 100_000])
@pytest.mark.parametrize(("kind", "state"), [(b"text", "committed"), (b"image", "unknown")])
async def test_a_result_may_repeat_a_key_with_the_same_value(gate, tool, uid, kind, state, padding):
    """An early release of the Java SDK writes each content's `type` twice."""
    body = json.dumps(done("ok" + " " * padding)).encode()
    body = body.replace(b'"type"', b'"type": "%b", "type"' % kind)
    tool.answer(body=body, headers={"Content-Type": "application/json"})
    first, again = [await call(gate, "pay", {"order": uid}) for _ in range(2)]
    assert (first.state, len(tool.ledger)) == (state, 1)
    if state == "committed":
        assert (first.body, again.json["result"]["content"][0]["text"].strip()) == (body, "ok")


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


async def test_an_http_error_with_an_id_of_the_servers_own_is_unchanged(gate, tool, uid):
    tool.answer(404, json=error(-32600, id="server-error"))
    reply = await call(gate, "pay", {"order": uid}, session="gone")
    assert (reply.status, reply.json["id"]) == (404, "server-error")

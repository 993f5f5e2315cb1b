"""Bad input gets a proper error, and no call slips past its contract."""

import gzip
import json

import pytest

from tests.mcp.wire import call, code, done, message
from tests.support.servers import free_port

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    unmatched: deny
    trusted_hosts: App.Example
    defaults: {max_body: 4KiB}
    routes:
      pay: {tool: pay, effect: irreversible, key: "{body.order}"}
      note: {tool: note, effect: irreversible}
      strict: {tool: strict, effect: irreversible, require_key: true}
"""
PAY = message("pay", {"order": "o"})
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture(autouse=True)
def _answers(tool):
    tool.serve("", lambda arrival: arrival.answer(json=done()))


@pytest.mark.parametrize(
    ("body", "headers", "error"),
    [
        (b"", {}, -32700),
        (b'{"jsonrpc":"2.0",', {}, -32700),
        (json.dumps(PAY).encode("utf-16"), {}, -32700),
        (json.dumps(PAY).encode()[:-1] + b',"method":"ping"}', {}, -32700),
        (b"[" * 2000 + b"]" * 2000, {}, -32700),
        (PAY | {"method": "tools+AC8-call"}, {"Content-Type": "a/json; charset=UTF-7"}, -32700),
        ([], {}, -32600),
        ("tools/call", {}, -32600),
        ([PING, PAY], {}, -32600),
        ([[PAY]], {}, -32600),
        (PAY | {"jsonrpc": "1.0"}, {}, -32600),
        (PAY | {"id": None}, {}, -32600),
        (PAY | {"id": True}, {}, -32600),
        (PAY | {"method": ["tools/call"]}, {}, -32600),
        (PAY | {"method": "Tools/Call"}, {}, -32600),
        (PAY | {"method": "ping", "Method": "tools/call"}, {}, -32600),
        ({"jsonrpc": "2.0", "id": 1}, {}, -32600),
        (PAY | {"params": ["pay"]}, {}, -32602),
        (message(7, {}), {}, -32602),
        (message("pay", '{"order": "o"}'), {}, -32602),
        (message("note", {}, Name="pay"), {}, -32602),
        (PAY, {"Mcp-Method": "ping"}, -32020),
        (PING, {"Mcp-Method": "tools/call"}, -32020),
        (PAY, {"Mcp-Name": "note"}, -32020),
        (PAY, {"Mcp-Name": "=?base64?!?="}, -32020),
        (PAY, [("Mcp-Name", "pay"), ("Mcp-Name", "note")], -32020),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
async def test_unsound_messages_reach_no_server(gate, tool, body, headers, error):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    reply = await gate.post("/", body=body, headers=headers)
    assert (reply.status, reply.json["error"]["code"], tool.ledger) == (400, error, [])


async def test_a_body_past_the_limit_is_refused(gate, tool):
    reply = await call(gate, "note", {"text": "x" * 5000})
    assert (reply.status, reply.json["error"]["code"], tool.ledger) == (413, -32600, [])


async def test_a_call_is_guarded_however_it_is_spelled(gate, tool, uid):
    body = json.dumps(message("pay", {"order": uid})).encode()
    assert (await gate.post("/", body=body)).state == "committed"
    for repeat in (
        gate.post("/", body=b"\xef\xbb\xbf" + body),
        gate.post("/", body=body.replace(b"tools/call", rb"tools\/c\u0061ll")),
        gate.post("/", body=gzip.compress(body), headers={"Content-Encoding": "gzip"}),
        gate.post("/", body=body, headers={"Mcp-Name": "=?base64?cGF5?="}),
        gate.put("/", body=body, headers={"Content-Type": "text/plain"}),
    ):
        assert (await repeat).replayed
    assert code(await gate.post("/elsewhere", body=body)) == "already_done"
    assert len(tool.ledger) == 1


async def test_a_server_gets_no_bom(sidecars, tool, uid):
    gate = await sidecars.start({"upstreams": {"shop": {"protocol": "mcp"}}})
    for sent in (PING, message("pay", {"order": uid}), message("pay", {uid: "x" * 2_000_000})):
        body = json.dumps(sent).encode()
        await gate.post("/", body=b"\xef\xbb\xbf" + body)
        assert tool.ledger[-1].body == body


async def test_everything_else_passes_through_even_with_unmatched_deny(gate, tool):
    answer = {"jsonrpc": "2.0", "id": 4, "result": {"action": "accept"}}
    for body in (PING, [PING, answer], answer):
        assert (await gate.post("/", json=body)).json == done()
        assert tool.ledger[-1].json == body
    for method in ("GET", "DELETE"):
        await gate.request(method, "/", headers={"Mcp-Session-Id": "s"})
        assert tool.ledger[-1].method == method


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "http://localhost.elsewhere.example"}, 403),
        ({"Origin": "http://192.0.2.1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "rebound.example:8080"}, 421),
        ({"Origin": "http://LocalHost:6274"}, 200),
        ({"Origin": "http://[::1]:6274", "Host": "[::1]:8080"}, 200),
        ({"Origin": "https://app.example", "Host": "app.example:8080"}, 200),
    ],
)
async def test_a_foreign_page_gets_not_even_a_replay(gate, tool, uid, headers, status):
    await call(gate, "pay", {"order": uid})
    assert (await call(gate, "pay", {"order": uid}, headers=headers)).status == status
    assert (await gate.get("/", headers=headers)).status == status
    assert len(tool.ledger) == (2 if status == 200 else 1)


@pytest.mark.parametrize(
    ("name", "meta", "expected"),
    [
        ("unlisted", {}, "route_denied"),
        ("pay", {}, "invalid_request"),
        ("strict", {}, "key_required"),
        ("note", {"effectgate/kye": "k"}, "invalid_request"),
        ("note", {"effectgate/key": ["k"]}, "invalid_request"),
        ("note", {"effectgate/key": "a\r\nX-Forged: 1"}, "invalid_request"),
        ("note", {"effectgate/group": "g", "effectgate/position": "first"}, "invalid_request"),
    ],
)
async def test_a_refusal_is_a_result_that_the_model_reads(gate, tool, name, meta, expected):
    reply = await call(gate, name, {}, id="c7", meta=meta)
    result = reply.json["result"]
    assert (code(reply), reply.json["id"], tool.ledger) == (expected, "c7", [])
    assert (result["isError"], result["resultType"]) == (True, "complete")
    assert result["_meta"]["effectgate/error"]["detail"] in result["content"][0]["text"]
    assert "structuredContent" not in result


async def test_meta_wins_over_a_header_that_the_whole_session_sends(gate, tool, uid):
    headers = {"Idempotency-Key": uid, "Effect-Group": uid}
    for n in (1, 2, 2):
        meta = {"effectgate/key": f"{uid}-{n}", "effectgate/name": n}
        reply = await call(gate, "note", {"n": n}, meta=meta, headers=headers)
    assert reply.replayed
    assert [arrival.key for arrival in tool.ledger] == [f"{uid}-1", f"{uid}-2"]


async def test_a_server_that_is_down_kills_no_client(sidecars):
    nowhere = f"http://127.0.0.1:{free_port()}"
    gate = await sidecars.start({"upstreams": {"down": {"protocol": "mcp", "url": nowhere}}})
    reply = await gate.post("/", json=PAY)
    assert (code(reply), reply.next) == ("upstream_unreachable", "retry")
    reply = await gate.post("/", json=PING)
    assert (reply.status, reply.json["id"], reply.json["error"]["code"]) == (200, 1, -32603)

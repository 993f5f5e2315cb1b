"""A server that replays replies under a key."""

import gzip
import json

import pytest

from policy.config import ConfigError, load
from policy.wrapping import configure
from proxy.protocols.mcp.client import list_tools
from proxy.tools import Tool
from proxy.upstream import NoAnswer
from tests.mcp.wire import call, code, done, event, response

KEYED = {"tool": "pay", "effect": "irreversible", "resend": "keyed", "settle": "1ms", "retries": 0}
EVENTS = {"Content-Type": "text/event-stream"}


def shop(route):
    return {"upstreams": {"shop": {"protocol": "mcp", "routes": {"pay": route}}}}


async def test_a_greeting_does_not_use_up_the_key_of_a_call(sidecars, tool, uid):
    seen, ran = {}, []

    async def serve(request):
        key, id = request.headers.get("X-Request-Id"), request.json.get("id")
        reply = response(id, supportedVersions=["2026-07-28"], tools=[{"name": "pay"}])
        if key not in seen and request.json["method"] == "tools/call":
            ran.append(key)
            reply = done("paid", id=id)
        request.answer(json=seen.setdefault(key, reply) if key else reply)

    tool.serve("", serve)
    gate = await sidecars.start(shop(KEYED | {"resend": "checked", "key": "{header.x_request_id}"}))
    await call(gate, "pay", {"order": uid}, headers={"X-Request-Id": uid})
    assert ran == [uid]


def test_a_header_that_is_only_part_of_a_key_stays_on_every_request():
    routes = {
        "pay": KEYED | {"key": "{header.x_shop}:{body.order}"},
        "refund": KEYED | {"tool": "refund", "key": "{header.x_request_id}"},
    }
    upstream = {"protocol": "mcp", "url": "http://shop.invalid", "routes": routes}
    config = load(json.dumps({"upstreams": {"shop": upstream}}), filename="f", environ={})
    assert Tool(config.upstreams["shop"]).key_headers == {"x_request_id", "idempotency_key"}


@pytest.mark.parametrize("result", [{"tools": []}, {"serverInfo": {"name": "shop"}}])
async def test_the_reply_to_a_greeting_commits_no_call(sidecars, tool, uid, result):
    gate = await sidecars.start(shop(KEYED))
    tool.answer(json=response(0, **result))
    assert code(await call(gate, "pay", {"order": uid})) == "completion_unknown"


@pytest.mark.parametrize("is_zipped", [False, True])
async def test_a_reply_that_the_server_replays_gets_the_id_of_the_retry(
    sidecars, tool, uid, is_zipped
):
    gate = await sidecars.start(shop(KEYED))
    body, headers = json.dumps(done("paid", id=1)).encode(), {"Content-Type": "application/json"}
    if is_zipped:
        body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
    tool.answer(504, json={})
    tool.answer(body=body, headers=headers)
    await call(gate, "pay", {"order": uid}, id=1)
    for retry_id in (2, 3):  # A client ignores a response with another id, and tries again.
        retry = await call(gate, "pay", {"order": uid}, id=retry_id)
        if retry.headers.get("Content-Encoding") is None and retry.json["id"] == retry_id:
            break
    assert len({arrival.headers["Idempotency-Key"] for arrival in tool.ledger}) == 1
    assert retry.json == done("paid", id=2)


@pytest.mark.parametrize("is_shared", [False, True])
async def test_a_replayed_stream_gets_the_id_of_the_retry(sidecars, tool, uid, is_shared):
    gate = await sidecars.start(shop(KEYED))
    tool.answer(504, json={})
    other = event(done("other", id=9)) if is_shared else b""
    tool.answer(body=other + event(done("paid", id=2 if is_shared else 1)), headers=EVENTS)
    await call(gate, "pay", {"order": uid}, id=1)
    while len(tool.ledger) < 2:
        retry = await call(gate, "pay", {"order": uid}, id=2)
    last = retry.body.rpartition(b"data:")[2].replace(b" ", b"")
    assert b'"id":2' in last
    assert b"paid" in last


async def test_a_first_attempt_takes_no_other_id_from_a_stream(sidecars, tool, uid):
    gate = await sidecars.start(shop(KEYED))
    tool.answer(body=event(done("other", id=9)), headers=EVENTS)
    assert b"completion_unknown" in (await call(gate, "pay", {"order": uid})).body


def test_keyed_needs_a_key_that_a_stdio_server_sees():
    def wrap(key):
        text = f"""
        upstreams:
          own: {{routes: {{pay: {{tool: pay, effect: irreversible, resend: keyed, {key}}}}}}}
          other: {{url: "http://shop.invalid", defaults: {{resend: keyed}}}}
        """
        return configure(["server"], name="own", use=None, text=text, filename="f", environ={})

    wrap('key: "{body.order}"')
    for unseen in ("", 'key: "{body.order}", missing_fields: skip'):
        with pytest.raises(ConfigError, match="a stdio server gets no headers"):
            wrap(unseen)


@pytest.mark.parametrize("reply", [response("another", tools=[]), response(capabilities={})])
async def test_the_reply_to_another_request_is_no_list_of_tools(tool, reply):
    tool.answer(json=response(supportedVersions=["2026-07-28"]))
    tool.answer(json=reply)
    with pytest.raises(NoAnswer):
        await list_tools(tool.url)

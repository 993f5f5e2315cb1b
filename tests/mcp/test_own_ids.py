"""A server with no sessions may route its replies by id, so the sidecar's calls share none."""

import json
from types import SimpleNamespace

from policy.messages import Body, Headers, Request
from proxy.protocols.mcp import client, own_calls
from proxy.protocols.mcp.peer import Peer
from proxy.upstream import Response
from tests.groups.kit import batch, result
from tests.mcp.wire import done, error, event, message, response


async def test_each_probe_has_its_own_id_and_reads_only_its_own_reply(monkeypatch):
    async def connect(transport, target, headers):
        return Peer(transport, target, headers, {})

    monkeypatch.setattr(client, "connect", connect)
    stored = Request("POST", "/", Headers(), Body(json.dumps(message("find", {})).encode()))
    ids = [1]
    for _ in range(2):
        async with own_calls.prepare(
            SimpleNamespace(transport=None, key_headers=frozenset()), stored
        ) as request:
            own = json.loads(request.body.data)["id"]
            assert own not in ids
            stream = Response(None, 200, "OK", Headers({"Content-Type": "text/event-stream"}))
            stream.feed(event(done("absent", ids[-1])) + event(done("found", own)))
            assert b"found" in (await own_calls.read_probe(request, stream)).body
            ids.append(own)


async def test_the_attempts_of_one_effect_have_one_body(sidecars, tool, uid):
    bodies = []

    async def serve(request):
        method, id = request.json["method"], request.json.get("id")
        if method == "initialize":
            return request.answer(json=response(id, protocolVersion="2025-06-18", capabilities={}))
        if method != "tools/call":
            return request.answer(202) if id is None else request.answer(json=error(-32601, id))
        bodies.append(request.json)
        return request.drop() if len(bodies) == 1 else request.answer(json=done(id=id))

    tool.serve("", serve)
    route = {"tool": "pay", "effect": "irreversible", "resend": "keyed"}
    gate = await sidecars.start({"upstreams": {"b": {"protocol": "mcp", "routes": {"pay": route}}}})
    for name in ("one", "two"):
        member = {"name": name, "tool": "pay", "arguments": {"order": name}}
        assert (await result(batch(gate, uid, member)))["outcome"] == "met"
    lost, resent, other = bodies
    assert lost == resent
    assert other["id"] != lost["id"]

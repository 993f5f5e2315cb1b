"""A server with no sessions may route its replies by id, so the sidecar's calls share none."""

import json
from types import SimpleNamespace

from policy.messages import Body, Headers, Request
from proxy.protocols.mcp import client, own_calls
from proxy.protocols.mcp.peer import Peer
from proxy.upstream import Response
from tests.mcp.wire import done, event, message


async def test_each_probe_has_its_own_id_and_reads_only_its_own_reply(monkeypatch):
    async def connect(transport, target, headers):
        return Peer(transport, target, headers, {})

    monkeypatch.setattr(client, "connect", connect)
    stored = Request("POST", "/", Headers(), Body(json.dumps(message("find", {})).encode()))
    ids = [1]
    for _ in range(2):
        async with own_calls.prepare(SimpleNamespace(transport=None), stored) as request:
            own = json.loads(request.body.data)["id"]
            assert own not in ids
            stream = Response(None, 200, "OK", Headers({"Content-Type": "text/event-stream"}))
            stream.feed(event(done("absent", ids[-1])) + event(done("found", own)))
            assert b"found" in (await own_calls.read_probe(request, stream)).body
            ids.append(own)

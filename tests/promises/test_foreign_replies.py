"""An error that is not the tool's word on this request settles nothing."""

import pytest

CONFIG = """
upstreams:
  shop:
    routes:
      negated: &write
        match: POST /negated
        effect: irreversible
        outcome: {failed: "!(response.body.ok)"}
      unequal: {<<: *write, match: POST /unequal, outcome: {failed: response.body.is != 'paid'}}
      text: {<<: *write, match: POST /text, outcome: {failed: response.body != 'paid'}}
      error: {<<: *write, match: POST /error, outcome: {failed: response.body.error}}
      no_error: {<<: *write, match: POST /no-error, outcome: {committed: "!(response.body.error)"}}
      vouched:
        <<: *write
        match: POST /vouched
        outcome: {failed: "response.status == `500` && !(response.body.id)"}
"""
PAGE = {"body": b"<html>Something went wrong</html>"}
GATEWAYS_OWN = {"Proxy-Status": "edge; error=http_response_timeout"}


@pytest.mark.parametrize(
    ("path", "status", "reply"),
    [
        *((path, status, PAGE) for path in ("/negated", "/unequal") for status in (500, 502, 499)),
        ("/negated", 504, {"json": {"message": "Endpoint request timed out"}}),
        ("/error", 504, {"json": {"error": "Gateway Timeout"}, "headers": GATEWAYS_OWN}),
    ],
)
async def test_a_rule_for_the_tools_replies_does_not_fail_an_error_page(
    gate, tool, uid, path, status, reply
):
    tool.answer(status, **reply)
    first = await gate.post(path, json=uid, key=uid)
    retry = await gate.post(path, json=uid, key=uid)
    assert len(tool.ledger) == 1
    assert (first.state, retry.code) == ("unknown", "completion_unknown")


@pytest.mark.parametrize("status", [429, 502])
async def test_nor_does_it_commit_one(gate, tool, uid, status):
    tool.answer(status, **PAGE)
    first = await gate.post("/no-error", json=uid, key=uid)
    retry = await gate.post("/no-error", json=uid, key=uid)
    assert len(tool.ledger) == 1
    assert (first.state, retry.code) == ("unknown", "completion_unknown")


@pytest.mark.parametrize(
    ("path", "status", "reply"),
    [
        ("/negated", 200, {"json": {}}),
        ("/negated", 429, PAGE),
        ("/negated", 500, {"json": {"ok": False}}),
        ("/error", 502, {"json": {"error": "The bank is closed"}, "headers": {"Server": "nginx"}}),
        ("/vouched", 500, {"json": {}}),
    ],
)
async def test_a_rule_still_fails_what_it_was_written_for(gate, tool, uid, path, status, reply):
    tool.answer(status, **reply)
    assert (await gate.post(path, json=uid, key=uid)).state == "failed"
    await gate.post(path, json=uid, key=uid)
    assert len(tool.ledger) == 2


@pytest.mark.parametrize("path", ["/negated", "/unequal"])
@pytest.mark.parametrize("part", [b"", b'{"id": 7, "o'])
async def test_nor_does_it_fail_a_success_whose_tool_died_before_the_field(
    gate, tool, uid, path, part
):
    """With no length and no chunks, a crash looks just like the end of the body."""
    call = gate.post(path, json=uid, key=uid)
    arrival = await tool.hold()
    arrival.drop(b"HTTP/1.0 200 OK\r\n\r\n" + part)
    await call
    retry = await gate.post(path, json=uid, key=uid)
    assert len(tool.ledger) == 1
    assert retry.code == "completion_unknown"


@pytest.mark.parametrize(("path", "part"), [("/unequal", b"id=7&is=pa"), ("/text", b"pa")])
async def test_nor_one_whose_tool_died_inside_the_value(gate, tool, uid, path, part):
    call = gate.post(path, json=uid, key=uid)
    head = b"HTTP/1.0 200 OK\r\nContent-Type: application/x-www-form-urlencoded\r\n\r\n"
    (await tool.hold()).drop((head if b"=" in part else b"HTTP/1.0 200 OK\r\n\r\n") + part)
    await call
    retry = await gate.post(path, json=uid, key=uid)
    assert len(tool.ledger) == 1
    assert retry.code == "completion_unknown"


async def test_a_refusal_in_chunks_shows_its_end_and_fails_the_write(gate, tool, uid):
    call = gate.post("/text", json=uid, key=uid)
    arrival = await tool.hold()
    arrival.begin(200)
    await arrival.send(b"declined")
    arrival.end()
    assert (await call).state == "failed"

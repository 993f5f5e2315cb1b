"""Equal calls to a modern tool that asks questions."""

import pytest

from tests.mcp.wire import MODERN, call, code, done, error, response
from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      pay: {tool: pay, effect: irreversible}
"""
READ = "      orders: {tool: orders, effect: read}\n"
CHECKED = "defaults: {resend: checked, settle: 1ms}" + CONFIG + READ


def asks(state):
    return response(resultType="input_required", requestState=state)


def states(tool):
    return [arrival.json["params"].get("requestState") for arrival in tool.ledger]


@pytest.mark.parametrize("name", ["pay", "unlisted"])
@pytest.mark.parametrize(("status", "body"), [(429, {}), (401, {}), (400, error(-32020))])
async def test_a_refused_answer_frees_no_fresh_start(gate, tool, uid, name, status, body):
    tool.answer(json=asks("1"))
    tool.answer(status, json=body)
    tool.answer(json=done())
    await call(gate, name, {"order": uid})
    await call(gate, name, {"order": uid}, requestState="1")
    await call(gate, name, {"order": uid})
    assert states(tool) == [None, "1"]


async def test_equal_calls_share_their_rounds_whatever_their_answers(gate, tool, uid):
    """This is a limit that docs/mcp.md states: with no key, the second looks like a retry."""
    for answer in (asks("to whom"), asks("confirm Ann"), done(), done()):
        tool.answer(json=answer)

    async def answer_with(state, **content):
        answers = {"q": {"action": "accept", "content": content}}
        return await call(gate, "pay", {"order": uid}, requestState=state, inputResponses=answers)

    for _ in range(2):
        await call(gate, "pay", {"order": uid})
    for payee in ("Ann", "Bob"):
        asked = await answer_with("to whom", payee=payee)
        assert asked.json["result"]["requestState"] == "confirm Ann"
    for _ in range(2):
        assert code(await answer_with("confirm Ann")) is None
    assert states(tool) == [None, "to whom", "confirm Ann", "confirm Ann"]


async def test_an_equal_call_with_its_own_key_is_not_given_the_open_question(gate, tool, uid):
    tool.answer(json=asks("to whom"))
    await call(gate, "pay", {"order": uid}, meta={"effectgate/key": f"{uid} 1"})
    second = await call(gate, "pay", {"order": uid}, meta={"effectgate/key": f"{uid} 2"})
    assert (code(second), states(tool)) == ("completion_unknown", [None])


async def test_the_rounds_of_a_call_share_one_key(gate, tool, uid):
    """This is a limit that docs/mcp.md states: a server may replay its question to the answer."""
    tool.answer(json=asks("1"))
    tool.answer(json=done())
    await call(gate, "pay", {"order": uid})
    await call(gate, "pay", {"order": uid}, requestState="1")
    first, second = (arrival.headers["Idempotency-Key"] for arrival in tool.ledger)
    assert first == second


@pytest.mark.parametrize("verdict", ["committed", "absent"])
async def test_a_probe_settles_no_call_with_an_open_question(sidecars, tool, uid, verdict):
    async def serve(arrival):
        id, params = arrival.json.get("id"), arrival.json.get("params", {})
        if arrival.json["method"] != "tools/call":
            reply = response(id, supportedVersions=[MODERN], tools=[{"name": "get_order"}])
        elif params["name"] == "pay" and "requestState" not in params:
            reply = asks("1") | {"id": id}
        else:
            reply = done(id=id)
        arrival.answer(json=reply)

    tool.serve("", serve)
    probe = {"tool": "get_order", "committed": "`false`", verdict: "probe.status == `200`"}
    pay = {"tool": "pay", "effect": "irreversible", "reconcile": probe}
    gate = await sidecars.start(
        {"upstreams": {"shop": {"protocol": "mcp", "routes": {"pay": pay}}}}
    )
    await call(gate, "pay", {"order": uid})
    [line, *_] = await until(lambda: gate.logs("probe"))
    assert "asked a question" in line["reason"]

    await call(gate, "pay", {"order": uid}, id=2, requestState="1")

    assert [each.json["params"].get("requestState") for each in tool.ledger].count("1") == 1


async def test_a_look_frees_no_fresh_start_while_a_question_is_open(sidecars, tool, uid):
    gate = await sidecars.start(CHECKED)
    tool.answer(json=asks("1"))
    tool.serve("", lambda arrival: arrival.answer(json=done()))
    for name in ("pay", "pay", "orders", "pay", "orders", "pay"):
        await call(gate, name, {"order": uid})
    assert [arrival.json["params"]["name"] for arrival in tool.ledger].count("pay") == 1


async def test_a_look_frees_a_fresh_start_that_cannot_have_the_question(sidecars, tool, uid):
    gate = await sidecars.start(CHECKED)
    tool.answer(json=asks("1"))
    tool.answer(429, json={})
    tool.serve("", lambda arrival: arrival.answer(json=done()))
    await call(gate, "pay", {"order": uid})
    await call(gate, "pay", {"order": uid}, requestState="1")
    assert code(await call(gate, "pay", {"order": uid})) == "completion_unknown"
    await call(gate, "orders", {})
    assert code(await call(gate, "pay", {"order": uid})) is None

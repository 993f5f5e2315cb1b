"""A group does not undo what a caller outside it has been told is done."""

from tests.mcp.test_replies import ASKS
from tests.mcp.test_sessions import abandoned_and_done
from tests.mcp.wire import call, code, done
from tests.support.waiting import until

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      reserve: {tool: reserve, effect: compensatable, compensate: {tool: release}}
      hold: {tool: hold, effect: compensatable, key: "{body.ref}", compensate: {tool: release}}
      label: {tool: label, effect: idempotent, key: "{body.ref}"}
"""


async def assert_not_undone(gate, tool, group, calls):
    tool.answer(json=done())
    reply = await gate.post(f"/_effects/groups/{group}/compensate")
    assert len(tool.ledger) == calls
    assert reply.json["compensation"]["reason"] == "shared"


async def test_nothing_is_undone_that_another_session_was_told_is_done(gate, tool, uid):
    await abandoned_and_done(
        gate, tool, "reserve", uid, session=f"a{uid}", meta={"effectgate/group": uid}
    )
    assert code(await call(gate, "reserve", {"ref": uid}, session=f"b{uid}")) == "already_done"
    await assert_not_undone(gate, tool, uid, calls=1)


async def test_nothing_is_undone_that_an_outsider_has_continued(gate, tool, uid):
    tool.answer(json=ASKS)
    tool.answer(json=done())
    first = await call(gate, "hold", {"ref": uid}, meta={"effectgate/group": uid})
    final = await call(gate, "hold", {"ref": uid}, requestState="round 1")
    assert (final.state, final.id) == ("committed", first.id)
    await assert_not_undone(gate, tool, uid, calls=2)


async def test_an_outsiders_repeat_of_an_idempotent_member_stops_no_undoing(gate, tool, uid):
    member = {"effectgate/group": uid}
    tool.answer(json=done())
    await call(gate, "reserve", {"ref": uid}, meta=member)
    tool.answer(500)
    first = await call(gate, "label", {"ref": uid}, meta=member)
    tool.serve("", lambda arrival: arrival.answer(json=done()))
    again = await call(gate, "label", {"ref": uid})
    assert (first.state, again.state, again.id) == ("unknown", "committed", first.id)
    reply = await gate.post(f"/_effects/groups/{uid}/compensate")
    assert reply.json["compensation"].get("reason") != "shared"
    await until(lambda: tool.ledger[-1].json["params"].get("name") == "release")

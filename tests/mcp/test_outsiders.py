"""A group does not undo what a caller outside it has been told is done."""

from tests.mcp.test_replies import ASKS
from tests.mcp.test_sessions import abandoned_and_done
from tests.mcp.wire import call, code, done

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      reserve: {tool: reserve, effect: compensatable, compensate: {tool: release}}
      hold: {tool: hold, effect: compensatable, key: "{body.ref}", compensate: {tool: release}}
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

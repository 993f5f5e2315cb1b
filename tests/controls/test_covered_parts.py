"""An approval covers what an upstream's own idea of its callers leaves out of the credential."""

from tests.controls.people import asked, decide
from tests.mcp.wire import code, done, message

CONFIG = """
defaults: {summary: "Drop {body.table}", wait: 0s}
upstreams:
  shop:
    protocol: mcp
    caller: "{header.x_user}"
    routes: {drop: {tool: drop, effect: irreversible, approve: true}}
"""


async def test_it_covers_the_query_of_an_mcp_servers_url(gate, tool, uid):
    def drop(query):
        return gate.post(
            f"/?{query}", json=message("drop", {"table": uid}), headers={"X-User": "a"}
        )

    await drop("project=staging&api_key=old")
    await decide(gate, uid, "approve")
    tool.answer(json=done())
    elsewhere = await drop("project=live&api_key=old")
    assert tool.ledger == []
    assert code(elsewhere) == "approval_pending"
    await drop("api_key=new&project=staging")
    assert len(tool.ledger) == 1


async def test_the_approver_sees_that_query_but_no_secret_in_it(gate, uid):
    secrets = ["api_key", "key", "subscription-key", "code"]
    query = "&".join(["project=live", *(f"{name}=hunter2" for name in secrets)])
    await gate.post(f"/?{query}", json=message("drop", {"table": uid}), headers={"X-User": "a"})
    reply = await gate.admin.get(f"/api/approvals/{(await asked(gate, uid))['id']}")
    assert reply.json["request"]["query"] == [["project", "live"], *([n, "***"] for n in secrets)]
    assert b"hunter2" not in reply.body

"""Errors that sound like refusals, from a tool that has done its work."""

import pytest
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, ValidationError

from tests.mcp.hosting import Host
from tests.mcp.shop import connect, problem
from tests.mcp.wire import STREAM, call, done, error, event, progress, response

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      pay: {tool: pay, effect: irreversible, key: "{body.order}"}
      wary: {tool: wary, effect: irreversible, key: "{body.order}", outcome: {unknown: [400]}}
"""


def calls(tool):
    return [arrival.json["method"] for arrival in tool.ledger if arrival.body].count("tools/call")


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_tool_that_cannot_read_its_banks_reply_is_not_run_again(sidecars, uid, era):
    """The SDK's client raises a parse error for such a reply, and its server passes that on."""
    ledger, bank, shop = [], MCPServer("bank"), MCPServer("shop", log_level="CRITICAL")

    @bank.tool()
    async def transfer(order: str) -> str:
        ledger.append(order)
        return "transferred"

    bank_app = bank.streamable_http_app(json_response=True)

    async def garbling(scope, receive, send):
        async def garble(part):
            if b"transferred" in part.get("body", b""):
                part["body"] = part["body"].replace(b"transferred", b"transf\xe9rred")
            await send(part)

        await bank_app(scope, receive, garble)

    @shop.tool()
    async def pay(order: str) -> None:
        await to_bank.call_tool("transfer", {"order": order})

    async with (
        Host(garbling) as bank_host,
        connect(bank_host.url, "modern") as to_bank,
        Host(shop.streamable_http_app()) as host,
    ):
        gate = await sidecars.start(CONFIG.replace("  shop:", f"  shop:\n    url: {host.url}"))
        async with connect(f"{gate.url}/mcp", era) as client:
            with pytest.raises(MCPError, match="Failed to parse"):
                await client.call_tool("pay", {"order": uid})
            try:
                again = await client.call_tool("pay", {"order": uid})
            finally:
                assert ledger == [uid]
    assert problem(again)["code"] == "completion_unknown"


async def test_only_the_tools_own_model_can_refuse_its_arguments(sidecars, uid):
    """The SDK takes "10" for a number, although the tool's schema does not."""
    ledger, shop = [], MCPServer("shop", log_level="CRITICAL")

    class EmailArguments(BaseModel):
        address: str

    @shop.tool(name="pay")
    async def pay_and_email(order: str, amount: int) -> None:
        ledger.append(amount)
        try:
            EmailArguments()
        except ValidationError as invalid:
            raise ToolError(str(invalid)) from None

    async with Host(shop.streamable_http_app()) as host:
        gate = await sidecars.start(CONFIG.replace("  shop:", f"  shop:\n    url: {host.url}"))
        async with connect(f"{gate.url}/mcp", "modern") as client:
            for amount in ("ten", "10", "10"):
                await client.call_tool("pay", {"order": uid, "amount": amount})
    assert ledger == [10]


@pytest.mark.parametrize(
    ("era", "status", "body", "runs"),
    [
        ("legacy", 200, error(-32020), 1),
        ("legacy", 200, error(-32022), 1),
        ("legacy", 200, error(-32700, id=None), 2),
        ("legacy", 400, error(-32700), 2),
        ("modern", 400, error(-32700, id=None), 2),
        ("modern", 400, error(-32700), 1),  # The Python SDK 2.0 passes a tool's error on like this.
        ("modern", 200, error(-32022), 2),  # A stdio server has no other status.
    ],
)
async def test_a_code_alone_frees_a_retry_only_where_it_is_reserved(
    gate, tool, uid, era, status, body, runs
):
    tool.serve("", lambda arrival: arrival.answer(status, json=body))
    for _ in range(2):
        await call(gate, "pay", {"order": uid}, session=uid if era == "legacy" else None)
    assert calls(tool) == runs


STRAY = event(error(-32700, id=None))


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize(
    ("stream", "state"),
    [
        (event(progress()) + STRAY + event(done()), "committed"),
        (STRAY + event(done()), "committed"),
        (event(progress()) + STRAY, "unknown"),
        (STRAY + event(progress()), "unknown"),
        (STRAY + b"id: 1\nretry: 1\n\n", "unknown"),
        (b"id: 1\nretry: 1\n" + STRAY, "unknown"),
        (event(response(id=None)) + event(done(isError=True)), "unknown"),
        (b": hello\n\n" + STRAY, "failed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_response_with_no_id_counts_only_if_its_stream_has_nothing_else(
    gate, tool, uid, era, stream, state
):
    def serve(arrival):
        is_resume = arrival.method == "GET"
        arrival.answer(405 if is_resume else 200, body=stream, headers=STREAM)

    tool.serve("", serve)
    session = uid if era == "legacy" else None
    first = await call(gate, "pay", {"order": uid}, session=session)
    await gate.until_state(first.id, state)
    await call(gate, "pay", {"order": uid}, session=session)
    assert first.body.startswith(stream)
    assert calls(tool) == (2 if state == "failed" else 1)


@pytest.mark.parametrize(("name", "runs"), [("pay", 2), ("wary", 1)])
@pytest.mark.parametrize(
    ("status", "body"),
    [(400, error(-32020)), (200, done("Input validation error: no amount", isError=True))],
)
async def test_the_limit_on_a_refusal_that_a_tool_passes_on(
    gate, tool, uid, name, runs, status, body
):
    listing = response(tools=[{"name": name, "inputSchema": {"required": ["amount"]}}])

    def serve(arrival):
        is_call = arrival.json["method"] == "tools/call"
        arrival.answer(status if is_call else 200, json=body if is_call else listing)

    tool.serve("", serve)
    for _ in range(2):
        await call(gate, name, {"order": uid})
    assert calls(tool) == runs

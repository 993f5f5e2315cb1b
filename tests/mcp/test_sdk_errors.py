"""An SDK's refusal of a call is `failed`, but only if the server's list of tools bears it out."""

import pytest

from policy.mcp.messages import FIRST_ROUND, ToolCall
from policy.mcp.sdk_errors import Complaint, complaint_in, is_borne_out
from tests.mcp.shop import Shop, connect
from tests.mcp.wire import call, code, done, error, response

CONFIG = """
upstreams:
  shop:
    protocol: mcp
    routes:
      pay: {tool: pay, effect: irreversible, key: "{body.order}"}
      lost: {tool: lost, effect: irreversible, key: "{body.order}"}
"""
SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
LISTED = {"name": "pay", "inputSchema": SCHEMA}
INVALID = [
    "Input validation error: 'ten' is not of type 'integer'",
    "Error executing tool pay: 1 validation error for payArguments\namount\n  Input should be",
    "2 validation errors for call[pay]\namount\n  Input should be a valid integer",
    "Error calling tool 'pay': 1 validation error for call[pay]\namount",
    "MCP error -32602: Input validation error: Invalid arguments for tool pay: Expected number",
    "MCP error -32602: Invalid arguments for tool pay: [",
    "MCP error -32602: Tool 'pay' parameter validation failed: amount: Expected number",
    'validating "arguments": validating root: validating /properties/amount: type',
    'invalid params: validating "arguments": validating root: required',
    "input schema validation failed: amount",
    "Tool (pay) input validation failed: Validation failed: JSON schema validation errors",
    "An error occurred invoking 'pay'.",
    'failed to deserialize parameters: invalid type: string "ten", expected u32',
    "Missing required arguments: amount",
    "Invalid arguments: The property '#/amount' of type string did not match",
    "Invalid parameters for tool 'pay': Property '/amount': Invalid type",
]
NO_SUCH_TOOL = [
    "Unknown tool: pay",
    "Unknown tool: 'pay'",
    'unknown tool "pay"',
    "Unknown tool: invalid_tool_name",
    "MCP error -32602: Tool pay not found",
    "MCP error -32602: Tool pay disabled",
    "tool 'pay' not found: tool not found",
    "tool not found",
    "Tool not found: pay",
    'Tool not found: "pay".',
]


def never_ran(reply, arguments, listed=LISTED):
    complaint = complaint_in(reply, "pay")
    tool_call = ToolCall(1, "pay", lambda: arguments, {}, FIRST_ROUND)
    return complaint is not None and is_borne_out(complaint, tool_call, listed)


def every_shape(text):
    as_data = {"error": {"code": -32602, "message": "Invalid params", "data": text}}
    return done(text, isError=True), error(-32602, text=text), as_data


@pytest.mark.parametrize("text", INVALID)
def test_a_validation_error_counts_only_for_invalid_arguments(text):
    for reply in every_shape(text):
        assert never_ran(reply, {"amount": "ten"}) and never_ran(reply, {})
        assert not never_ran(reply, {"amount": 10})
        assert not never_ran(reply, {"amount": "ten"}, listed=None)
    assert not never_ran(done(text), {})


@pytest.mark.parametrize("value", ["10", "True", "yes", "OFF", "n", "-inf", "[]"])
def test_text_that_an_sdk_converts_does_not_bear_out_another_models_error(value):
    reply = done("1 validation error for EmailArguments\nto", isError=True)
    assert never_ran(reply, {"amount": "ten"})
    assert not never_ran(reply, {"amount": value})


def test_a_tools_own_model_has_the_name_of_its_function():
    reply = done("1 validation error for send_mailArguments\nto", isError=True)
    assert complaint_in(reply, "send-mail") is Complaint.INVALID_ARGUMENTS
    assert complaint_in(reply, "pay") is Complaint.UNEXPLAINED


@pytest.mark.parametrize("text", NO_SUCH_TOOL)
def test_an_unknown_tool_counts_only_if_it_is_not_listed(text):
    for reply in every_shape(text):
        assert never_ran(reply, {}, listed=None)
        assert not never_ran(reply, {})


@pytest.mark.parametrize(
    "text",
    [
        "Error executing tool pay: 1 validation error for Receipt\nid",
        "Error executing tool pay: Error executing tool add: 1 validation error for addArguments\n",
        "Output validation error: 'id' is a required property",
        "Charged, but then: Input validation error: no",
        "An error occurred invoking 'pay'.",
    ],
)
def test_a_lenient_sdk_may_have_run_the_tool_with_invalid_arguments(text):
    assert not never_ran(done(text, isError=True), {"amount": "10"})


@pytest.mark.parametrize(
    ("rule", "value", "is_invalid"),
    [
        ({"$ref": "#/$defs/count"}, "ten", True),
        ({"pattern": r"^\p{L}+$"}, "10", True),
        ({"pattern": r"^\p{L}+$"}, "dix", False),
        ({"format": "date-time"}, "tomorrow", True),
        ({"format": "date-time"}, "2030-01-01T00:00:00Z", False),
        ({"pattern": "^(a|aa)+$"}, "a" * 80 + "!", False),  # too slow to decide
        ({"pattern": "("}, "ten", False),
        ({"type": "number of things"}, "ten", False),
        ({"$ref": "#/properties/amount"}, "ten", False),
        ({"$ref": "#/nowhere"}, "ten", False),
    ],
)
def test_only_a_schema_that_can_be_applied_is_proof(rule, value, is_invalid):
    schema = {"properties": {"amount": rule}, "$defs": {"count": {"type": "integer"}}}
    reply = done(INVALID[0], isError=True)
    assert never_ran(reply, {"amount": value}, {"inputSchema": schema}) == is_invalid


def test_a_schema_is_read_in_the_dialect_that_it_names():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"amount": {"items": [{"type": "integer"}]}},
    }
    assert never_ran(done(INVALID[0], isError=True), {"amount": ["ten"]}, {"inputSchema": schema})


def methods(tool):
    return [arrival.json["method"] if arrival.body else arrival.method for arrival in tool.ledger]


@pytest.mark.parametrize("why", ["valid arguments", "no list", "a remote reference"])
async def test_without_proof_it_stays_unknown(gate, tool, uid, why):
    schema = {"$ref": f"{tool.url}/schema"} if why == "a remote reference" else SCHEMA
    listing = response(tools=[{"name": "pay", "inputSchema": schema}])
    tool.answer(json=done(INVALID[0], isError=True))
    tool.answer(json=error(-32603) if why == "no list" else listing)
    amount = 10 if why == "valid arguments" else "ten"
    first = await call(gate, "pay", {"order": uid, "amount": amount}, session=uid)
    assert (first.state, first.json) == ("unknown", done(INVALID[0], isError=True))
    assert code(await call(gate, "pay", {"order": uid, "amount": 11})) == "completion_unknown"
    assert methods(tool) == ["tools/call", "tools/list"]
    assert tool.ledger[1].headers["Mcp-Session-Id"] == uid


@pytest.fixture(scope="module")
async def shop():
    async with Shop() as shop:
        yield shop


@pytest.fixture(scope="module")
async def shop_gate(module_sidecars, shop):
    return await module_sidecars.start(CONFIG.replace("  shop:", f"  shop:\n    url: {shop.url}"))


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_corrected_call_is_sent(shop_gate, shop, uid, era):
    async with connect(f"{shop_gate.url}/mcp", era) as client:
        assert (await client.call_tool("pay", {"order": uid, "hold": "ten"})).is_error
        assert shop.runs(uid, "pay") == 0
        assert not (await client.call_tool("pay", {"order": uid})).is_error
        assert shop.runs(uid, "pay") == 1


async def test_a_tool_that_the_sdk_does_not_have_has_failed(shop_gate, uid):
    reply = await call(shop_gate, "lost", {"order": uid}, headers={"Accept": "*/*"})
    assert (reply.state, reply.next) == ("failed", "repair")


async def test_a_member_of_a_batch_fails_in_the_same_way(shop_gate, shop, uid):
    member = {
        "name": "pay",
        "upstream": "shop",
        "tool": "pay",
        "arguments": {"order": uid, "hold": "ten"},
    }
    batch = {"group": uid, "gather": {"rule": "all"}, "calls": [member]}
    reply = await shop_gate.post("/_effects/batch", json=batch)
    assert reply.json["branches"]["pay"]["state"] == "failed"
    assert shop.runs(uid, "pay") == 0

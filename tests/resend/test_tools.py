"""`resend: checked` and `stale: refuse` for MCP tools."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from policy.messages import Headers
from policy.resend.error_texts import reads_as_refusal
from policy.verbs import only_reads
from proxy.protocols.mcp import catalogue
from proxy.upstream import Pool
from tests.groups.kit import batch, errors
from tests.mcp import wire
from tests.resend.talk import SETTLE_S
from tests.support.waiting import until

CONFIG = f"""
upstreams:
  bank:
    protocol: mcp
    host: bank
    trusted_hosts: bank
    defaults: {{resend: checked, settle: {SETTLE_S}}}
  files:
    protocol: mcp
    prefix: /files
    routes:
      read: {{tool: read_file, effect: read, resources: &file "file:{{body.order}}"}}
      write: {{tool: write_file, effect: idempotent, resources: *file, stale: refuse}}
"""
TOOLS = [
    {"name": "get_weather"},
    {"name": "pay"},
    {"name": "list_payments"},
    {"name": "balance", "annotations": {"readOnlyHint": True}},
]


class Server:
    """Answers each tool call with the next of `script`, and after that with a success."""

    def __init__(self, tool):
        self.tools, self.script, self.calls = TOOLS, [], []
        self.instead_of_list = None
        tool.serve("", self._serve)

    async def _serve(self, request):
        if request.json["method"] == "tools/list" and self.instead_of_list:
            return await self.instead_of_list(request)
        if request.json["method"] != "tools/call":
            return request.answer(json=wire.response(request.json.get("id"), tools=self.tools))
        self.calls.append(request.json["params"]["name"])
        step = self.script.pop(0) if self.script else None
        if callable(step):
            return await step(request)
        return request.answer(json=wire.done(step or "receipt 7", isError=step is not None))


async def drop(request):
    request.drop()


def streamed(response):
    async def step(request):
        request.begin(headers=wire.STREAM)
        await request.send(wire.event(wire.progress()))
        await asyncio.sleep(0.05)
        if response is None:
            return request.drop()
        await request.send(wire.event(response))
        return request.end()

    return step


@pytest.fixture
def server(tool):
    return Server(tool)


@pytest.fixture
def call(gate, uid, server):
    def call(name, *, session=None, meta=None, headers=(), **arguments):
        headers = {"Host": "bank", "Authorization": uid, **dict(headers)}
        arguments = {"order": uid, **arguments}
        return wire.call(gate, name, arguments, session=session, meta=meta, headers=headers)

    return call


async def code(call):
    return wire.code(await call)


async def text(call):
    return wire.last(await call)["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    "name", ["list_orders", "jira-getIssue", "GetHTTPStatus", "orders.search", "get_refund"]
)
def test_these_names_read(name):
    assert only_reads(name)


@pytest.mark.parametrize(
    "name",
    [
        *("get_or_create", "findAndBook", "mark_read", "add_to_list", "check_in"),
        *("search_replace", "think", "target", ""),
    ],
)
def test_these_names_do_not(name):
    assert not only_reads(name)


@pytest.mark.parametrize("read", ["list_payments", "balance"])
async def test_a_tool_that_seems_to_read_is_a_look(server, call, read):
    server.script = [drop]
    assert "such as `list_payments` or" in await text(call("pay"))
    await asyncio.sleep(SETTLE_S)
    await call("think")
    assert await code(call("pay")) == "completion_unknown"
    await call(read)
    assert await code(call("pay")) is None
    assert server.calls == ["pay", "think", read, "pay"]


async def test_a_tool_that_seems_to_read_may_be_repeated_after_an_error(server, call):
    server.script = ["Busy", "Busy"]
    assert [await text(call("list_payments")) for _ in range(3)] == ["Busy", "Busy", "receipt 7"]


async def test_in_a_batch_a_name_alone_does_not_make_a_tool_read(gate, server, uid):
    server.tools = [*TOOLS, {"name": "deposit_check", "annotations": {"destructiveHint": True}}]
    server.script = ["Timed out"]
    member = {"name": "a", "upstream": "bank", "tool": "deposit_check", "arguments": {"order": uid}}
    for _ in range(2):
        posted = await batch(gate, uid, member)
    assert server.calls == ["deposit_check"]
    assert errors(posted.json) == {"a": "completion_unknown"}


SDK_DEFAULTS = {
    "readOnlyHint": False,
    "destructiveHint": True,
    "idempotentHint": False,
    "openWorldHint": True,
}


@pytest.mark.parametrize(
    "hints", [{"readOnlyHint": False}, {"destructiveHint": True}, SDK_DEFAULTS]
)
async def test_annotations_overrule_a_name_that_reads(server, call, hints):
    server.tools = [*TOOLS, {"name": "deposit_check", "annotations": hints}]
    server.script = ["Busy"]
    await call("deposit_check")
    await call("deposit_check")
    assert server.calls == ["deposit_check"]


def failing(status, error_code):
    async def step(request):
        request.answer(status, json=wire.error(error_code, request.json["id"]))

    return step


@pytest.mark.parametrize("step", [drop, failing(429, 0), failing(500, 0), failing(200, -32603)])
async def test_a_name_alone_does_not_count_if_the_listing_fails(server, call, step):
    server.instead_of_list, server.script = step, ["Busy"]
    await call("deposit_check")
    await call("deposit_check")
    assert server.calls == ["deposit_check"]


@pytest.mark.parametrize("step", [None, failing(200, -32601), failing(404, -32601)])
async def test_a_name_counts_if_the_list_is_empty_or_not_offered(server, call, step):
    server.tools, server.instead_of_list, server.script = [], step, ["Busy"]
    assert [await text(call("list_payments")) for _ in range(2)] == ["Busy", "receipt 7"]


async def test_the_last_list_outlasts_failed_listings(tool, server, monkeypatch):
    monkeypatch.setattr(catalogue, "FRESH_S", 0)
    monkeypatch.setattr(catalogue, "FAILED_S", 0)
    with closing(Pool(tool.url)) as transport:
        listings = catalogue.Catalogue(
            SimpleNamespace(key_headers=frozenset(), name="bank", transport=transport)
        )
        listed = {each["name"]: each for each in TOOLS}
        for step in (None, drop, drop, None):
            server.instead_of_list = step
            assert await listings.tools("", Headers(), "") == (listed, step is drop)


async def test_annotations_that_an_sdk_gives_every_tool_do_not(server, call):
    server.tools = [{"name": n, "annotations": SDK_DEFAULTS} for n in ("pay", "list_payments")]
    server.script = ["Busy"]
    assert [await text(call("list_payments")) for _ in range(2)] == ["Busy", "receipt 7"]


async def test_an_error_passes_and_its_repeat_needs_another_success(gate, server, call):
    server.script = ["No such folder"]
    assert await text(call("pay")) == "No such folder"
    assert '"No such folder"' in await text(call("pay"))
    await call("make_folder")
    assert await text(call("pay")) == "receipt 7"


async def test_with_nothing_to_look_with_time_frees_the_repeat_of_an_error(server, call):
    server.tools, server.script = [{"name": "pay"}], ["Busy"]
    await call("pay")
    await asyncio.sleep(SETTLE_S)
    assert "find out from a person" in await text(call("pay"))
    assert await text(call("pay")) == "receipt 7"


@pytest.mark.parametrize(
    ("error", "is_freed"),
    [("The balance is not enough", True), ("Oops", False)],
)
async def test_an_agent_may_return_to_a_call_that_was_refused(server, call, error, is_freed):
    server.script = [error] * 2
    await call("pay", card=1)
    await call("pay", card=2)
    assert (await code(call("pay", card=1)) is None) == is_freed


@pytest.mark.parametrize(
    "error", ["Insufficient funds", "A shipped order cannot be changed", "The counts should match"]
)
def test_these_errors_are_refusals(error):
    assert reads_as_refusal(error)


@pytest.mark.parametrize(
    "error",
    [
        "Service not available",
        "The payment cannot be confirmed",
        "The card was charged, but the receipt's address is invalid",
        "The result cannot be serialized",
        "We do not know if it went through",
        "Invalid state\n" + "  at pay (pay.js:1)\n" * 20,
    ],
)
def test_these_errors_may_hide_a_commit(error):
    assert not reads_as_refusal(error)


async def test_streamed_answers_are_noted(server, call):
    server.script = [streamed(None), streamed(wire.done()), streamed(wire.done(isError=True))]
    assert "look with" in await text(call("pay"))
    await asyncio.sleep(SETTLE_S)
    await call("list_payments")
    await call("pay")
    await call("think")
    await call("pay")
    assert server.calls.count("pay") == 3


@pytest.mark.parametrize(
    "named",
    [
        lambda name: {"meta": {"effectgate/conversation": name, "threadId": "shared"}},
        lambda name: {"headers": {"Effect-Conversation": name}, "meta": {"threadId": "shared"}},
        lambda name: {"meta": {"vscode.conversationId": name}, "session": "shared"},
        lambda name: {"meta": {"threadId": name}},
        lambda name: {"session": name},
    ],
    ids=["meta", "header", "vscode", "codex", "session"],
)
async def test_a_conversation_is_the_first_id_that_a_call_has(server, call, named):
    server.script = ["Oops"]
    await call("pay", **named("one"))
    await call("think", **named("two"))
    assert await code(call("pay", **named("one"))) == "completion_unknown"
    await call("think", **named("one"))
    assert await code(call("pay", **named("one"))) is None


async def test_another_session_is_sent_as_an_effect_of_its_own(server, call):
    server.script = [drop]
    lost = await call("pay", session="one")
    assert await code(call("pay", session="two")) == "completion_unknown"
    await call("list_payments", session="two")
    paid = await call("pay", session="two")
    assert (paid.state, paid.id == lost.id) == ("committed", False)
    assert await code(call("pay", session="one")) == "completion_unknown"


@pytest.mark.extended
@pytest.mark.parametrize("early", [0, 1], ids=["alone", "beside a call that came at once"])
async def test_equal_calls_of_a_slow_write_are_possible_retries(gate, server, call, early):
    may_answer = asyncio.Event()

    async def slowly(request):
        await may_answer.wait()
        request.answer(json=wire.done("receipt 1"))

    server.script = [slowly]
    first = call("pay")
    await until(lambda: server.calls, "the call to arrive")
    parallel = [call("pay", idempotency_key="at once") for _ in range(early)]
    await asyncio.sleep(4.1)
    assert await code(call("pay", idempotency_key="k", meta={"threadId": "other"})) is None
    retries = [call("pay"), call("pay"), call("pay", idempotency_key="later")]
    await gate.until_waiting(resource=3 + early)
    may_answer.set()

    assert await text(first) == "receipt 1"
    assert [await text(each) for each in parallel] == ["receipt 7"] * early
    # A retry is told of the last slow write that was sent, and the early call may get there first.
    advice = "one more repeat will run it again. Its reply was: receipt " + ("" if early else "1")
    for retry in retries:
        assert await code(retry) == "already_done"
        assert advice in await text(retry)
    assert len(server.calls) == 2 + early
    if not early:  # The early call has waited for 4 s too, so it has possible retries of its own.
        assert await text(call("pay")) == "receipt 7"


@pytest.mark.parametrize(("error", "is_view"), [("ENOENT: no such file", True), ("Busy", False)])
async def test_a_stale_write_needs_a_new_view(gate, uid, server, error, is_view):
    def call(name, session):
        message = wire.message(name, {"order": uid})
        return gate.post("/files", json=message, headers={"Mcp-Session-Id": session})

    await call("read_file", "one")
    await call("write_file", "two")
    assert "read it again with `read_file`" in await text(call("write_file", "one"))
    server.script = [error]
    await call("read_file", "one")
    assert await code(call("write_file", "one")) == (None if is_view else "stale_read")


@pytest.mark.extended
@pytest.mark.parametrize("is_late", [True, False], ids=["a retry", "a call that came at once"])
async def test_the_wait_for_the_list_of_tools_makes_a_write_slow(gate, tool, server, call, is_late):
    was_asked, may_list, may_answer = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def slowly(request):
        if request.json["method"] != "tools/call":
            was_asked.set()
            await may_list.wait()
            return request.answer(json=wire.response(request.json.get("id"), tools=TOOLS))
        server.calls.append("pay")
        await may_answer.wait()
        return request.answer(json=wire.done("receipt 1"))

    tool.serve("", slowly)
    calls = [call("pay") for _ in range(1 if is_late else 2)]
    await was_asked.wait()
    await asyncio.sleep(4.1)  # Only time makes a write slow.
    may_list.set()
    await until(lambda: server.calls, "the call to arrive")
    if is_late:
        calls.append(call("pay"))
    await gate.until_waiting(resource=1)
    may_answer.set()

    assert [await code(each) for each in calls] == [None, "already_done" if is_late else None]
    assert len(server.calls) == (1 if is_late else 2)

"""Tool calls through `wrap`, judged by the scripted server's ledger."""

import json
import os
import signal

import pytest

from tests.support.waiting import until
from tests.wrap.wraps import HELLO, code_of, is_replay, line_of, text_of, wrapped

MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
ROUTED = {"routes": {"write": {"tool": "write", "effect": "irreversible"}}}


async def test_writes_take_turns_across_clients_and_reads_pass(connect, server):
    first, second = await connect(), await connect()
    first.begin(what="held", **server.held)
    await server.until_began("held")
    names = [f"w{n}" for n in range(20)]
    # The first is slow to parse, and must keep its place all the same.
    calls = [second.begin(what=name, pad="x" * 300_000 * (name == "w0")) for name in names]
    assert text_of(await second.call("peek", what="read")) == "read"
    await second.call("list_orders", what="by its name")
    assert server.began == ["held", "read", "by its name"]

    server.release()
    assert [text_of(await second.result(call)) for call in calls] == names
    assert server.began[3:] == server.ended[3:] == names


async def test_a_write_that_blocks_keeps_its_turn_only_for_wait(connect, server):
    client = await connect({"defaults": {"wait": "100ms"}})
    held = client.begin(what="held", **server.held)
    assert text_of(await client.call(what="next")) == "next"
    assert server.ended == ["next"]
    server.release()
    assert text_of(await client.result(held)) == "held"


async def test_a_name_alone_does_not_count_if_the_listing_fails(connect, server):
    client = await connect(env={"LIST_FAILS": "1"})
    for _ in range(2):
        await client.call("deposit_check", what="deposit", fail=True)
    assert server.began == ["deposit"]


async def test_the_servers_own_list_makes_a_tool_a_read(connect, server):
    client = await connect()
    keyed = {"name": "peek", "arguments": {"what": "peek"}, "_meta": {"effectgate/key": "k"}}
    for _ in range(2):
        await client.result(client.send("tools/call", **keyed))
    assert server.began == ["peek", "peek"]


async def test_an_answered_write_runs_again_unless_it_has_a_key(connect, server):
    client = await connect()
    await client.call(what="plain")
    await client.call(what="plain")
    keyed = {"name": "write", "arguments": {"what": "keyed"}, "_meta": {"effectgate/key": "k"}}
    results = [await client.result(client.send("tools/call", **keyed)) for _ in range(2)]
    assert [is_replay(result) for result in results] == [False, True]
    assert server.began == ["plain", "plain", "keyed"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_write_outlives_wrap_and_the_next_client_gets_its_result(connect, server, number):
    first = await connect()
    first.begin(what="pay", **server.held)
    first.begin(what="never sent")
    await server.until_began("pay")
    os.killpg(first.process.pid, number)
    await first.close()

    second = await connect()
    retry = second.begin(what="pay", **server.held)
    await second.call("peek", what="read")
    server.release()
    result = await second.result(retry)
    assert is_replay(result) and text_of(result) == "pay"
    await second.close()
    await server.until_gone()
    assert server.began == ["pay", "read"]


@pytest.mark.parametrize("env, runs", [({"TERM": "b"}, 1), ({"SHOP_API_KEY": "b"}, 2)])
async def test_a_result_is_shared_only_under_the_same_secrets(connect, server, env, runs):
    first = await connect(env={"SHOP_API_KEY": "a"})
    first.begin(what="pay", **server.held)
    await server.until_began("pay")
    first.process.kill()
    await first.close()
    server.release()
    await server.until_gone()
    second = await connect(env={"SHOP_API_KEY": "a"} | env)
    assert text_of(await second.call(what="pay", **server.held)) == "pay"
    assert len(server.began) == runs


@pytest.mark.parametrize(
    "upstream, reason", [(None, "McpError: MCP error -32001: Request timed out"), (ROUTED, "stop")]
)
async def test_a_write_runs_on_after_a_timeout_or_if_it_has_a_route(
    connect, server, upstream, reason
):
    client = await connect(upstream)
    call = client.begin(what="pay", **server.held)
    await server.until_began("pay")
    client.cancel(call, reason)
    await client.call("peek", what="read")
    server.release()
    assert is_replay(await client.call(what="pay", **server.held))
    assert "notifications/cancelled" not in server.methods
    assert server.began == ["pay", "read"]


async def test_a_persons_stop_is_passed_on_and_frees_the_turn(connect, server, listed, uid):
    client = await connect()
    stopped, waiting = client.begin(what="pay", **server.held), client.begin(what="withdrawn")
    await server.until_began("pay")
    client.cancel(waiting, "The user pressed stop")
    client.cancel(stopped, "The user pressed stop")
    await client.call(what="next")
    assert server.began == ["pay", "next"]
    assert server.methods.count("notifications/cancelled") == 1
    assert [effect["state"] for effect in listed(uid)] == ["unknown"]


async def test_the_cancel_of_a_read_is_passed_on(connect, server):
    client = await connect()
    call = client.begin("peek", what="read", **server.held)
    await server.until_began("read")
    client.cancel(call, "timed out")
    await until(lambda: "notifications/cancelled" in server.methods)


async def test_when_the_server_dies_its_write_is_unknown(connect, server):
    first = await connect({"defaults": {"wait": "100ms"}})
    other = first.send("never/answered")
    assert code_of(await first.call(what="pay", exit=3)) == "completion_unknown"
    assert "server exited" in (await first.response(other))["error"]["message"]
    assert await first.process.wait() == 3

    second = await connect({"defaults": {"wait": "100ms"}})
    assert code_of(await second.call(what="pay", exit=3)) == "completion_unknown"
    assert server.began == ["pay"]


async def test_a_write_that_got_an_error_goes_again_after_a_cure(connect, server, listed, uid):
    client = await connect({"defaults": {"wait": "100ms"}})
    assert text_of(await client.call(what="commit", fail=True)) == "commit"
    assert code_of(await client.call(what="commit", fail=True)) == "completion_unknown"
    await client.call(what="stage")
    await client.call(what="commit", fail=True)
    assert server.began == ["commit", "stage", "commit"] and listed(uid) == []


@pytest.mark.parametrize("name, refusal", [("claude-code", None), ("a script", "stale_read")])
async def test_only_claude_code_is_known_by_its_session(
    start, server, data_dir, tmp_path, name, refusal
):
    async def agent():
        command = wrapped(server.command, data_dir, "--use", "filesystem")
        client = await start(command, {"CLAUDE_CODE_SESSION_ID": "1"})
        hello = HELLO | {"clientInfo": {"name": name}}
        await client.result(client.send("initialize", **hello))
        return client

    first, second = await agent(), await agent()
    await first.call("read_file", path="a")
    await second.call("write_file", path=f"{tmp_path}/a")
    assert code_of(await first.call("write_file", path="a")) == refusal


async def test_a_relative_path_is_taken_from_the_clients_root(start, server, data_dir, uid):
    command = wrapped(server.command, data_dir, "--use", "filesystem")
    rooted, other = await start(command), await start(command)
    await rooted.initialize()
    await other.initialize()
    await rooted.call("list_allowed_directories", print=line_of(id=0, method="roots/list").decode())
    rooted.write(line_of(id=0, result={"roots": [{"uri": f"file:///my%20{uid}"}]}))
    await rooted.call("read_file", path="a")
    await other.call("write_file", path=f"/my {uid}/a")
    assert code_of(await rooted.call("write_file", path="a")) == "stale_read"


async def test_a_probe_uses_the_clients_own_session(connect, server):
    probe = {"tool": "peek", "arguments": {"what": "probe"}, "committed": "probe.body.content"}
    route = ROUTED["routes"]["write"] | {"timeout": "100ms", "reconcile": probe}
    client = await connect({"routes": {"write": route}})
    assert code_of(await client.call(what="pay", **server.held)) == "completion_unknown"
    assert code_of(await client.call(what="pay", **server.held)) == "already_done"
    assert set(server.began) == {"pay", "probe"} and server.methods.count("initialize") == 1
    assert len(client.lines) == 3


async def test_the_servers_question_is_answered_by_the_client_or_for_it(connect, server):
    client = await connect()
    call = client.begin(what="first", ask="Sure?")
    await until(lambda: b"elicitation/create" in client.lines[-1])
    client.write(line_of(id=call, result={"action": "accept"}))
    assert json.loads(text_of(await client.result(call)))["result"] == {"action": "accept"}

    client.begin(what="second", ask="Sure?")
    await until(lambda: b"elicitation/create" in client.lines[-1])
    client.process.kill()
    await server.until_gone()
    assert server.ended == ["first", "second"]


async def test_a_modern_client_needs_no_handshake(start, server, data_dir, listed, uid):
    command = wrapped(server.command, data_dir, "--name", uid)
    client = await start(command, {"SERVER_NAME": "sqlite"})
    for name in ("peek", "write_query"):
        call = client.send("tools/call", name=name, arguments={"what": name}, _meta=MODERN)
        assert text_of(await client.result(call)) == name
    assert "initialize" not in server.methods
    assert [effect["route"] for effect in listed(uid, "committed")] == ["write_query"]


async def test_a_script_gets_its_results_and_can_be_run_again(start, server, data_dir):
    for _ in range(2):
        script = await start(wrapped(server.command, data_dir))
        script.send("initialize", **HELLO)
        call = script.begin(what="pay")
        assert await script.close() == 0
        assert text_of(await script.result(call)) == "pay"
    assert server.began == ["pay", "pay"]


async def test_a_modern_script_can_be_run_again(start, server, data_dir):
    for _ in range(2):
        script = await start(wrapped(server.command, data_dir))
        call = script.send("tools/call", name="write", arguments={"what": "pay"}, _meta=MODERN)
        assert await script.close() == 0
        assert text_of(await script.result(call)) == "pay"
    assert server.began == ["pay", "pay"]


async def test_a_modern_client_that_closes_in_its_first_call_counts_as_gone(
    start, server, data_dir
):
    """It has had no handshake, so like a script it has heard nothing."""
    params = {"name": "write", "arguments": {"what": "pay", **server.held}, "_meta": MODERN}
    client = await start(wrapped(server.command, data_dir))
    client.send("tools/call", **params)
    await server.until_began("pay")
    # A line with no end is passed on only when the input has ended.
    client.process.stdin.write(line_of(method="notifications/last").rstrip())
    client.process.stdin.close()
    await until(lambda: "notifications/last" in server.methods)
    server.release()
    await client.close()
    again = await start(wrapped(server.command, data_dir))
    assert is_replay(await again.result(again.send("tools/call", **params)))
    assert server.began == ["pay"]


async def test_a_script_that_reads_before_it_ends_its_input_counts_as_gone(connect, server):
    """This is a limit that docs/wrap.md states: it looks like an SDK that is closing."""
    script = await connect()
    call = script.begin(what="pay", **server.held)
    ask = script.begin("peek", what="ask", ask="Are you there?")
    await server.until_began("pay", "ask")
    script.process.stdin.close()
    await script.result(ask)  # The sidecar answers that question once it has seen the input end.
    server.release()
    assert text_of(await script.result(call)) == "pay"
    await script.close()
    again = await connect()
    assert is_replay(await again.call(what="pay", **server.held))
    assert server.began.count("pay") == 1


async def test_a_read_and_a_write_do_not_overtake_each_other(connect, server):
    """A server that works through its input in order shows each read the writes before it."""
    client, tools = await connect(), ["write", "peek", "write", "write", "peek"]
    calls = [{"name": tool, "arguments": {"what": str(n)}} for n, tool in enumerate(tools)]
    await client.call("peek")
    client.write(
        b"".join(
            line_of(id=str(n), method="tools/call", params=call) for n, call in enumerate(calls)
        )
    )
    for n in range(len(calls)):
        await client.result(str(n))
    heard = [json.loads(line) for line in server.entries("heard", "line")[-len(calls) :]]
    order = [int(message["id"]) for message in heard]
    assert [tools[n] for n in order] == tools


async def test_the_id_of_an_overdue_write_is_not_lent_to_another_request(
    start, server, data_dir, tmp_path, listed, uid
):
    """A modern client may use an id again once it has had an answer, which was the sidecar's."""
    route = ROUTED["routes"]["write"] | {"timeout": "100ms"}
    config = tmp_path / "wrap.yaml"
    config.write_text(json.dumps({"upstreams": {uid: {"routes": {"write": route}}}}))
    client = await start(wrapped(server.command, data_dir, "--name", uid, "-c", config))
    pay = {"name": "write", "arguments": {"what": "pay", **server.held}, "_meta": MODERN}
    call = client.send("tools/call", **pay)
    assert code_of(await client.result(call)) == "completion_unknown"

    client.forget(call)
    client.write(line_of(id=call, method="tools/list", params={"_meta": MODERN}))
    await client.result(client.send("server/discover", _meta=MODERN))
    server.release()
    await until(lambda: listed(uid, "committed"), "the late reply")
    assert text_of(await client.result(client.send("tools/call", **pay))) == "pay"
    assert "same id" in (await client.response(call))["error"]["message"]
    assert server.began == ["pay"]

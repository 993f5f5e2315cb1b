"""What `wrap` passes untouched, and what it does with bad input."""

import fcntl
import json
import signal
import sys

import pytest

from proxy.daemon.folder import LOCK
from proxy.protocols.stdio.lines import MAX_LINE_BYTES, LineEnds
from tests.support.waiting import until
from tests.wrap.wraps import code_of, is_running, line_of, text_of, wrapped


async def test_bytes_surroundings_and_exit_status_pass(connect, server, tmp_path):
    client = await connect(env={"EXIT_STATUS": "7", "MINE": "é"})
    odd = '{ "jsonrpc":"2.0", "id":"a", "method":"tools/call", "params":{"name":"write",'
    odd += '"arguments":{"surroundings":1.0e0},"_meta":{"progressToken":"\\u00e9"}} }\n'
    progress = '{"method": "notifications/progress",  "jsonrpc": "2.0", "params": {"x": 1.50}}\n'
    client.write(b"\r\n" + odd.encode())
    seen = json.loads(text_of(await client.result("a")))
    await client.call(what="noisy", print=progress)

    assert odd in server.entries("heard", "line") and client.lines[-2] == progress.encode()
    assert (seen["folder"], seen["environ"]["MINE"]) == (str(tmp_path), "é")
    assert await client.close() == 7
    assert client.errors == ["doing None", "doing noisy"]


@pytest.mark.parametrize("text", ["Listening on stdio\n", '{"level": "info"}\n', "Loading... "])
async def test_other_text_on_stdout_goes_to_stderr(connect, text):
    client = await connect()
    assert text_of(await client.call(what="pay", print=text)) == "pay"
    [notice] = await until(lambda: client.notices)
    assert "on stdout" in notice and text.strip() in notice
    assert len(client.lines) == 2


@pytest.mark.parametrize("member", ['"method": "tools/call"', '"result": {"content": []}'])
async def test_a_message_that_the_server_only_logs_is_not_taken_for_one(connect, member):
    client = await connect()
    logged = f'debug: {{"jsonrpc": "2.0", "id": 2, {member}}}\n'
    assert text_of(await client.call(what="pay", print=logged)) == "pay"
    await client.close()
    assert len(client.lines) == 2 and "debug" in client.notices[0]


async def test_a_refused_message_fails_the_request_that_it_belongs_to(connect, server):
    client = await connect()
    client.write(
        line_of(id="a", method="tools/call", params={"name": 1, "x": 2}).replace(b'"x"', b'"name"')
    )
    assert "repeats a key" in (await client.response("a"))["error"]["message"]

    call = client.begin(what="pay", ask="Sure?")
    await until(lambda: b"Sure?" in client.lines[-1])
    client.write(line_of(id=call, result={"a": 1, "b": 2}).replace(b'"b"', b'"a"'))
    assert "repeats a key" in json.loads(text_of(await client.result(call)))["error"]["message"]


async def test_a_line_that_starts_with_a_bom_is_answered(connect, server):
    client = await connect()
    client.write(b"\xef\xbb\xbf" + line_of(id="a", method="tools/list"))
    assert "result" in await client.response("a")


async def test_a_line_that_is_no_message_gets_an_error(connect, server):
    client = await connect()
    client.write(b"hello\n" + line_of(id="a", method="tools/call", params={}))
    assert (await client.response(None))["error"]["code"] == -32700
    assert "params.name" in (await client.response("a"))["error"]["message"]
    assert "tools/call" not in server.methods


@pytest.mark.extended
async def test_a_line_past_the_limit_fails_only_its_own_call(connect, server):
    client = await connect()
    too_long = await client.response(client.begin(what="in", pad="x" * MAX_LINE_BYTES))
    assert "over 64 MiB" in too_long["error"]["message"]
    assert code_of(await client.call(what="out", padding=MAX_LINE_BYTES)) == "completion_unknown"
    assert len(text_of(await client.call(what="ok", padding=2**23))) == 2 + 2**23
    assert server.began == ["out", "ok"] and len(client.notices) == 2


@pytest.mark.parametrize(
    "start, end, expected",
    [
        (b'{"jsonrpc": "2.0", "id": "a\\"", "result": {"id": 1, "x', b'x", "id": 2}}\n', 'a"'),
        (b'{"result":{"id":1,"x', b'x"},"jsonrpc":"2.0","id":-7}\r\n', -7),
        (b'{"method":"m","params":{"id":1,"x', b'x","id":2},"jsonrpc":"2.0"}\n', None),
    ],
)
def test_only_the_messages_own_id_is_read_from_a_long_line(start, end, expected):
    assert LineEnds(start, end).id == expected


@pytest.mark.parametrize(
    "program, options, cause, status",
    [
        ("no-such-server", [], "cannot run no-such-server", 127),
        ("./bad.yaml", [], "Permission denied", 126),
        (None, ["--data-dir", "bad.yaml/state"], "cannot use the state folder", 1),
        (None, ["-c", "absent.yaml"], "cannot read absent.yaml", 1),
        (None, ["-c", "bad.yaml"], "bad.yaml:3: upstreams.a.route: unknown setting", 1),
        (None, ["--use", "memroy"], "did you mean `memory`?", 1),
        (None, ["--use", "stripe"], "is for an HTTP API", 1),
    ],
)
async def test_a_failed_start_is_told_to_user_and_client(
    start, server, data_dir, tmp_path, program, options, cause, status
):
    (tmp_path / "bad.yaml").write_text("upstreams:\n  a:\n    route: {}\n")
    client = await start(wrapped([program] if program else server.command, data_dir, *options))
    assert cause in (await client.response(client.send("server/discover")))["error"]["message"]
    assert cause in (await client.initialize())["error"]["message"]
    assert await client.process.wait() == status
    [line] = client.errors
    assert cause in line
    await server.until_gone()


async def test_a_closed_input_counts_as_an_empty_one(start, server, data_dir):
    client = await start(["sh", "-c", 'exec "$@" <&-', "--", *wrapped(server.command, data_dir)])
    assert await client.process.wait() == 0


async def test_a_command_that_is_no_server(start, data_dir):
    client = await start(wrapped([sys.executable, "-c", "input(); exit('usage')"], data_dir))
    assert "server exited" in (await client.initialize())["error"]["message"]
    assert await client.process.wait() == 1 and client.errors == ["usage"]


@pytest.mark.extended
async def test_a_server_that_ignores_the_end_of_its_input_is_stopped(connect, server):
    client = await connect(env={"STUBBORN": "1"})
    client.process.kill()
    await server.until_gone()


@pytest.mark.extended
async def test_a_child_that_keeps_the_pipes_does_not_hide_the_servers_death(
    start, server, data_dir, tmp_path
):
    command = ["sh", "-c", 'sleep 600 & echo $! > child; exec "$@"', "--", *server.command]
    client = await start(wrapped(command, data_dir))
    await client.initialize()
    assert code_of(await client.call(what="pay", exit=3)) == "completion_unknown"
    assert await client.process.wait() == 3
    await until(lambda: not is_running(int((tmp_path / "child").read_text())))


async def test_a_wrap_that_is_stopped_as_it_starts_stops_its_server(start, server, tmp_path):
    with (tmp_path / LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # This looks like a daemon that has yet to stop.
        client = await start(wrapped(server.command, tmp_path), {"STUBBORN": "1"})
        await until(lambda: server.entries("started", "pid"))
        client.process.terminate()
        assert await client.process.wait() == -signal.SIGTERM
    await server.until_gone()

"""The reference servers, through the official SDKs, with no configuration file.

Each test is judged by the server's own data: its graph, files, repository or database.
"""

import asyncio
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from policy import contracts
from policy.config import load
from policy.language.scope import Scope
from policy.messages import Headers, Request
from policy.routes import Router
from tests.support.sidecar import ROOT
from tests.support.waiting import until
from tests.wrap.sdks import HERE, SDKS, Raised, SdkClient, reference_server
from tests.wrap.wraps import EFFECTGATE, ENV, code_of, is_replay, text_of, wrapped

pytestmark = [pytest.mark.extended, pytest.mark.timeout(600)]

each_sdk = pytest.mark.parametrize("sdk", SDKS)


@pytest.fixture
async def connect(data_dir, tmp_path, uid):
    clients = []

    async def connect(sdk, command, *, is_direct=False, **env):
        clients.append(client := SdkClient())
        command = command if is_direct else wrapped(command, data_dir, "--name", uid)
        await client.start(sdk, command, ENV | env, tmp_path)
        return client

    yield connect
    await asyncio.gather(*(client.close() for client in clients))


@pytest.fixture
def files(tmp_path):
    """A folder that is not the server's working one."""
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
def git(files):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", files, *arguments], text=True).splitlines()

    git("init", "--quiet")
    return git


def succeeded(*results):
    return not any(result.get("isError") for result in results)


async def remember(clients, names):
    entities = ({"name": name, "entityType": "t", "observations": []} for name in names)
    calls = (
        clients[n % len(clients)].call("create_entities", entities=[entity])
        for n, entity in enumerate(entities)
    )
    assert succeeded(*await asyncio.gather(*calls))


@each_sdk
async def test_parallel_entities_are_kept_from_one_client_and_from_two(connect, tmp_path, sdk):
    graph, names = tmp_path / "graph.jsonl", [f"e{n}" for n in range(40)]
    command = reference_server("memory")
    clients = [await connect(sdk, command, MEMORY_FILE_PATH=str(graph)) for _ in range(2)]
    await remember(clients[:1], names[:20])
    await remember(clients, names[20:])
    assert {json.loads(line)["name"] for line in graph.open()} == set(names)


@each_sdk
async def test_parallel_edits_are_kept_however_the_path_is_spelt(connect, files, sdk):
    (files / "a.txt").write_text("".join(f"old {n};\n" for n in range(20)))
    client = await connect(sdk, reference_server("filesystem", files))
    paths = [f"{files}/a.txt", "a.txt", f"{files}/./a.txt"]
    edits = ([{"oldText": f"old {n};", "newText": f"new {n};"}] for n in range(20))
    calls = (client.call("edit_file", path=paths[n % 3], edits=e) for n, e in enumerate(edits))
    assert succeeded(*await asyncio.gather(*calls))
    assert (files / "a.txt").read_text().count("new") == 20


@each_sdk
async def test_two_agents_that_read_and_then_write_lose_nothing(connect, files, sdk):
    (files / "a.txt").write_text("")
    both_have_read = asyncio.Barrier(2)

    async def append(path, name):
        client = await connect(sdk, reference_server("filesystem", files))
        for n in range(20):
            text = text_of(await client.call("read_text_file", path=path))
            await both_have_read.wait()
            while code_of(await client.call("write_file", path=path, content=f"{text}{name}{n}\n")):
                text = text_of(await client.call("read_text_file", path=path))

    await asyncio.gather(append("a.txt", "a"), append(f"{files}/a.txt", "b"))
    assert len(set((files / "a.txt").read_text().split())) == 40


@each_sdk
async def test_no_git_add_meets_the_index_lock(connect, files, git, sdk):
    clients = [await connect(sdk, reference_server("git")) for _ in range(2)]
    for n in range(40):
        (files / str(n)).write_text(str(n))
    paths = [str(files), "files"]
    calls = (
        clients[n % 2].call("git_add", repo_path=paths[n % 2], files=[str(n)]) for n in range(40)
    )
    assert succeeded(*await asyncio.gather(*calls))
    assert len(git("ls-files")) == 40


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE orders (id)")
        yield database


@each_sdk
async def test_an_insert_that_is_retried_after_a_timeout_makes_one_row(connect, database, sdk):
    client = await connect(sdk, reference_server("sqlite", "--db-path", "shop.db"))
    [_wrap, server] = psutil.Process(client.process.pid).children(recursive=True)
    server.suspend()
    # The Python SDK 1.x gives up in silence, which is suspected only after 4 s.
    with pytest.raises(Raised, match=r"(?i)timed out"):
        await client.call("write_query", 5, query="INSERT INTO orders VALUES (1)")
    server.resume()
    retry = await client.call("write_query", query="INSERT INTO orders VALUES (1)")
    assert is_replay(retry) or code_of(retry) == "already_done"
    assert database.execute("SELECT * FROM orders").fetchall() == [(1,)]


async def test_a_with_statement_that_kept_some_rows_is_not_repeated(connect, database):
    database.execute("CREATE TABLE items (id NOT NULL)")
    client = await connect("typescript-1", reference_server("sqlite", "--db-path", "shop.db"))
    query = "WITH new(id) AS (VALUES (1), (NULL)) INSERT OR FAIL INTO items SELECT id FROM new"
    assert "NOT NULL" in text_of(await client.call("write_query", query=query))
    await client.call("write_query", query=query)
    assert database.execute("SELECT * FROM items").fetchall() == [(1,)]


@each_sdk
async def test_a_write_goes_through_once_its_cause_is_cured(connect, files, git, listed, uid, sdk):
    filesystem = await connect(sdk, reference_server("filesystem", files))
    write = {"path": "new/a.txt", "content": "a"}
    assert not succeeded(await filesystem.call("write_file", **write))
    await filesystem.call("create_directory", path="new")
    assert succeeded(await filesystem.call("write_file", **write))

    repository, here = await connect(sdk, reference_server("git")), {"repo_path": str(files)}
    assert not succeeded(await repository.call("git_commit", message="Add a", **here))
    await repository.call("git_add", files=["new"], **here)
    assert succeeded(await repository.call("git_commit", message="Add a", **here))
    assert git("log", "--format=%s") == ["Add a"]

    sqlite = await connect(sdk, reference_server("sqlite", "--db-path", "new.db"))
    await sqlite.call("write_query", query="INSERT INTO t VALUES (1)")
    await sqlite.call("create_table", query="CREATE TABLE t (a)")
    await sqlite.call("write_query", query="INSERT INTO t VALUES (1)")
    assert text_of(await sqlite.call("read_query", query="SELECT * FROM t")) == "[{'a': 1}]"
    assert len(listed(uid, "failed")) == 3 and listed(uid) == []


async def test_a_git_error_that_follows_the_change_is_no_failure(
    start, files, git, data_dir, listed, uid
):
    git("-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "--allow-empty", "-m", "First")
    git("branch", "other")
    (files / ".git/hooks/post-checkout").write_text("#!/bin/sh\nexit 1\n")
    (files / ".git/hooks/post-checkout").chmod(0o700)
    (files / ".gitignore").write_text("ignored\n")
    (files / "ignored").touch()
    client = await start(wrapped(reference_server("git"), data_dir, "--name", uid))
    await client.initialize()

    for tool, arguments in [
        ("git_checkout", {"branch_name": "other"}),
        ("git_checkout", {"branch_name": git("rev-parse", "HEAD")[0]}),
        ("git_add", {"files": [".gitignore", "ignored"]}),
    ]:
        call = client.begin(tool, repo_path=str(files), **arguments)
        assert "Cmd('git') failed" in text_of(await client.result(call))

    assert len(git("reflog")) == 3 and git("ls-files") == [".gitignore"]
    assert listed(uid, "failed") == [] and listed(uid) == []


@each_sdk
async def test_a_client_is_killed_in_mid_commit(connect, files, git, tmp_path, sdk):
    hook, runs, release = files / ".git/hooks/pre-commit", tmp_path / "runs", tmp_path / "release"
    hook.write_text(f"#!/bin/sh\necho >> {runs}\nuntil [ -e {release} ]; do sleep 0.01; done\n")
    hook.chmod(0o700)
    (files / "a").touch()
    git("add", "a")

    first = await connect(sdk, reference_server("git"))
    lost = asyncio.create_task(first.call("git_commit", repo_path=str(files), message="Add a"))
    await until(runs.exists)
    first.process.kill()
    lost.cancel()
    second = await connect(sdk, reference_server("git"))
    release.touch()
    retry = await second.call("git_commit", repo_path=str(files), message="Add a")
    [commit] = git("log", "--format=%H")
    assert is_replay(retry) and commit in text_of(retry) and runs.read_text() == "\n"


async def test_a_retry_learns_which_entities_its_first_call_made(start, data_dir, tmp_path):
    command, entity = wrapped(reference_server("memory"), data_dir), {"name": "a"}
    entity |= {"entityType": "t", "observations": []}
    for _ in range(2):
        client = await start(command, {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")})
        await client.initialize()
        call = client.begin("create_entities", entities=[entity])
        await client.close()  # An SDK that does this never reads the result.
        assert (await client.result(call))["structuredContent"] == {"entities": [entity]}


@each_sdk
async def test_everything_else_is_as_it_is_directly(connect, sdk):
    async def tour(client):
        resources = await client.request("resources/list")
        seen = [
            resources,
            await client.request("resources/read", uri=resources["resources"][0]["uri"]),
            await client.request("prompts/list"),
            await client.request("prompts/get", name="args-prompt", arguments={"city": "Oslo"}),
            await client.request("tools/list"),
            await client.call("get-structured-content", location="Chicago"),
            await client.call("get-tiny-image"),
            await client.call("trigger-sampling-request", prompt="Hello"),
            await client.call("trigger-elicitation-request"),
            await client.call("trigger-long-running-operation", duration=0.3, steps=3),
            await client.call("toggle-simulated-logging"),
            await client.call("toggle-simulated-logging"),
        ]
        assert succeeded(*seen)
        # A client may drop the last progress, which comes together with the result.
        assert [note.get("progress") for note in client.heard[:2]] == [1, 2]
        assert {"heard": "log"} in client.heard
        return seen

    command = reference_server("everything")
    direct = await tour(await connect(sdk, command, is_direct=True))
    assert await tour(await connect(sdk, command)) == direct


@each_sdk
async def test_a_write_that_asks_a_question_runs_once_in_either_era(
    connect, tmp_path, listed, uid, sdk
):
    client = await connect(sdk, [sys.executable, str(HERE / "sdk_server.py"), "ledger"])
    assert text_of(await client.call("era")) == ("modern" if sdk.endswith("2") else "legacy")
    assert text_of(await client.call("refund", order="A")) == "refunded"
    assert (tmp_path / "ledger").read_text() == "A\n"
    assert [effect["call"] for effect in listed(uid, "committed")] == ["refund"]


async def test_a_task_is_followed_to_its_end(start, data_dir, listed, uid):
    client = await start(wrapped(reference_server("everything"), data_dir, "--name", uid))
    await client.initialize()
    research = {"name": "simulate-research-query", "arguments": {"topic": "owls"}, "task": {}}
    task = (await client.result(client.send("tools/call", **research)))["task"]
    assert "owls" in text_of(
        await client.result(client.send("tasks/result", taskId=task["taskId"]))
    )
    await until(lambda: listed(uid, "committed"))


def test_the_readmes_example_loses_writes_only_without_wrap(data_dir):
    def kept(command):
        example = [sys.executable, ROOT / "examples/memory/twenty_writes.py", *command]
        return int(subprocess.check_output(example, env=ENV).split()[0])

    assert kept(reference_server("memory")) < 20
    assert kept(wrapped(reference_server("memory"), data_dir)) == 20


async def test_a_client_can_start_what_install_wrote(connect, tmp_path):
    graph, file = tmp_path / "graph.jsonl", tmp_path / "mcp.json"
    file.write_text(json.dumps({"mcpServers": {"m": {"command": reference_server("memory")[0]}}}))
    subprocess.run([*EFFECTGATE, "install", file], env=ENV | {"HOME": str(tmp_path)}, check=True)
    server = json.loads(file.read_text())["mcpServers"]["m"]
    env = {"HOME": str(tmp_path), "MEMORY_FILE_PATH": str(graph)}
    command = [server["command"], *server["args"]]
    await remember([await connect("typescript-1", command, is_direct=True, **env)], "abcdefgh")
    assert len(graph.read_text().splitlines()) == 8


@each_sdk
async def test_an_sdk_shows_why_the_server_did_not_start(connect, sdk):
    with pytest.raises(Raised, match="cannot run no-such-server"):
        await connect(sdk, ["no-such-server"])


@pytest.mark.parametrize("name", ["filesystem", "memory", "git", "sqlite"])
async def test_a_contract_has_a_route_for_each_tool_and_agrees_on_what_reads(connect, files, name):
    arguments = {"filesystem": [files], "sqlite": ["--db-path", "a.db"]}.get(name, [])
    client = await connect("typescript-1", reference_server(name, *arguments), is_direct=True)
    url = {"upstreams": {name: {"url": "http://tool.test"}}}
    config = load(contracts.text(name), filename=name, environ={}, overrides=url)
    router = Router(config.upstreams[name])
    for tool in (await client.request("tools/list"))["tools"]:
        scope = Scope.for_tool(Request("POST", "", Headers()), tool["name"], {})
        route = router.match_tool(tool["name"], scope)
        assert not route.inferred, tool["name"]
        if "annotations" in tool:
            assert (route.effect == "read") == tool["annotations"]["readOnlyHint"], tool["name"]

"""All `wrap`s and `run`s share one store, where a name must stand for one tool."""

import json

import pytest

from tests.run.runs import POST, python
from tests.support.tool import Tool
from tests.wrap.wraps import EFFECTGATE, code_of, is_replay, wrapped

WRITE = {"tool": "write", "effect": "irreversible", "key": "{body.what}"}


@pytest.fixture
def wrap(start, server, data_dir, tmp_path):
    async def wrap(upstreams, name, env=None):
        (tmp_path / "wrap.yaml").write_text(json.dumps({"upstreams": upstreams}))
        options = ("-c", "wrap.yaml", "--name", name)
        client = await start(wrapped(server.command, data_dir, *options), env)
        assert "result" in await client.initialize()
        return client

    return wrap


async def test_a_probe_asks_the_tool_that_its_own_file_named(wrap, server, tool, uid):
    api = f"api-{uid}"
    probe = {"call": "GET /paid", "upstream": api, "committed": "probe.body.paid"}
    route = WRITE | {"settle": 0, "reconcile": probe | {"absent": "probe.status == `404`"}}

    def upstreams(url):
        return {uid: {"routes": {"write": route}}, api: {"url": url}}

    async with Tool() as other_tool:
        other_tool.serve("", lambda arrival: arrival.answer(404))
        tool.serve("", lambda arrival: arrival.answer(500))
        first = await wrap(upstreams(tool.url), uid)
        assert code_of(await first.call(what="pay", exit=1)) == "completion_unknown"
        await first.close()

        # Any wrap may take the probe's job. A repeat makes this one run it at once.
        other = await wrap(upstreams(other_tool.url), uid)
        await other.call(what="pay", exit=1)
        tool.serve("", lambda arrival: arrival.answer(json={"paid": True}))
        again = await (await wrap(upstreams(tool.url), uid)).call(what="pay", exit=1)
        assert (server.began.count("pay"), other_tool.ledger) == (1, [])
        assert code_of(again) == "already_done"


@pytest.mark.extended
async def test_a_wrap_and_a_run_may_give_one_name_to_two_tools(
    wrap, start, server, data_dir, tmp_path, tool, uid
):
    client = await wrap({uid: {}}, uid)
    call = {"name": "write", "arguments": {"what": "pay"}, "_meta": {"effectgate/key": uid}}
    await client.result(client.send("tools/call", **call))

    (tmp_path / "run.yaml").write_text(json.dumps({"upstreams": {uid: {"url": tool.url}}}))
    run = [*EFFECTGATE, "run", "--data-dir", str(data_dir), "-c", "run.yaml", "--"]
    command = python(POST + "post(*sys.argv[1:])", f"{tool.url}/pay", uid)
    assert await (await start([*run, *command])).close() == 0
    assert (server.began, tool.paths) == (["pay"], ["/pay"])


async def test_servers_that_share_a_file_are_kept_apart_by_name(wrap, server, uid):
    upstreams = {"shop": {"routes": {"write": WRITE}}}
    for stage, is_repeat in (("staging", False), ("live", False), ("live", True)):
        client = await wrap(upstreams, f"{stage}-{uid}", {"AWS_PROFILE": stage})
        assert is_replay(await client.call(what="pay")) == is_repeat
    assert server.began == ["pay", "pay"]


async def test_a_name_is_checked_though_the_file_has_another(start, server, data_dir, tmp_path):
    (tmp_path / "wrap.yaml").write_text("upstreams: {shop: {}}")
    client = await start(wrapped(server.command, data_dir, "-c", "wrap.yaml", "--name", "a/b"))
    assert "--name: write a name of" in (await client.initialize())["error"]["message"]


async def test_servers_that_differ_in_a_profile_do_not_share_replies(connect, server):
    upstream = {"routes": {"write": WRITE}}
    await (await connect(upstream, {"AWS_PROFILE": "staging"})).call(what="pay")
    live = await (await connect(upstream, {"AWS_PROFILE": "live"})).call(what="pay")
    assert (code_of(live), server.began) == ("caller_mismatch", ["pay"])


async def test_an_abandoned_call_is_retried_only_by_a_server_of_the_same_data(connect, server):
    first = await connect(env={"KUBECONFIG": "/staging", "PWD": "/a", "ITERM_PROFILE": "dark"})
    first.begin(what="pay", **server.held)
    await server.until_began("pay")
    first.process.kill()
    await first.close()
    server.release()
    await server.until_gone()

    for cluster in ("/live", "/staging"):
        await (await connect(env={"KUBECONFIG": cluster})).call(what="pay", **server.held)
        assert server.began == ["pay", "pay"]

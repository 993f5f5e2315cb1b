"""What a run guards, what it keeps out, and what it says at the end."""

import base64
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from policy.sites import Site
from proxy.run import upstreams
from proxy.run.network import UserNetwork
from tests.forward.kit import Authority, host_of, trusting, wire_to
from tests.run.runs import POST, python
from tests.run.socks import SocksProxy
from tests.support.tool import Tool

extended = pytest.mark.extended


def client_of(run):
    environ = run.environ
    return httpx.AsyncClient(
        proxy=environ["HTTPS_PROXY"], verify=trusting(environ["SSL_CERT_FILE"])
    )


@pytest.fixture(scope="module")
async def impostor(tmp_path_factory):
    async with Tool(tls=Authority(tmp_path_factory.mktemp("fake")).context("127.0.0.1")) as tool:
        yield tool


@pytest.fixture(scope="module")
async def run(module_runs, module_api, impostor):
    return await module_runs.hold_open(["--upstream", module_api.url, "--upstream", impostor.url])


@pytest.mark.parametrize("login", [None, "effectgate:wrong", "effectgate:", "é:é"])
async def test_the_proxy_needs_the_run_s_password(run, api, tool, login):
    proxy = run.environ["HTTPS_PROXY"]
    assert urlsplit(proxy).hostname == "127.0.0.1"
    field = (
        f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
        if login
        else ""
    )
    for url in (api.url, tool.url):
        async with wire_to(proxy) as wire:
            assert (await wire.ask("POST", f"{url}/x", urlsplit(url).netloc, field)).status == 407
            assert await wire.connect(url, fields=field) == 407
    assert api.ledger == tool.ledger == []


async def test_the_tool_s_certificate_is_verified(run, impostor):
    async with client_of(run) as client:
        assert (await client.post(impostor.url)).json()["code"] == "upstream_unreachable"
    assert impostor.ledger == []


async def test_another_host_is_tunnelled_and_verified_by_the_user_s_own_roots(run, authority):
    async with Tool(tls=authority.context("127.0.0.1")) as other, client_of(run) as client:
        for _ in range(2):
            reply = await client.post(other.url, headers={"Idempotency-Key": "k"})
        peer = reply.extensions["network_stream"].get_extra_info("ssl_object").getpeercert()
    assert "authority" in str(peer["issuer"]) and len(other.ledger) == 2


async def test_no_file_holds_a_key_or_a_credential(run, api, data_dir, module_runs, uid):
    async with client_of(run) as client:
        await client.post(f"{api.url}/x?token={uid}", headers={"Authorization": f"Bearer {uid}"})
    assert "Proxy-Authorization" not in api.ledger[0].headers
    files = [
        path for top in (data_dir, module_runs.folder) for path in top.rglob("*") if path.is_file()
    ]
    assert Path(run.environ["SSL_CERT_FILE"]) in files and data_dir / "run.log" in files
    for secret in ("PRIVATE KEY", uid, urlsplit(run.environ["HTTPS_PROXY"]).password):
        assert not [path for path in files if secret.encode() in path.read_bytes()]


@extended
async def test_the_summary_says_what_happened_and_how_to_settle_it(runs, api, tool, uid):
    unused = {"url": tool.url}
    shop = {
        "url": f"{api.url}/v1",
        "routes": {"pay": {"match": "POST /pay", "effect": "irreversible"}},
    }
    run = await runs.hold_open({"upstreams": {uid: shop, "unused": unused}})
    async with client_of(run) as client:
        for body in ("a", "a", "b"):
            await client.post(f"{api.url}/v1/pay", headers={"Idempotency-Key": "1"}, content=body)
        api.drop()
        lost = await client.post(f"{api.url}/v1/pay", headers={"Idempotency-Key": "2"})
        await client.post(f"{api.url}/v2/pay")
    effect_id, errors = lost.json()["effect_id"], (await run.end()).errors
    assert (
        f"{uid}: 4 calls, 1 replayed, 1 refused (1 key_reused), 1 told completion_unknown" in errors
    )
    assert f"1 write may or may not have happened:\n  {effect_id}  {uid}  pay" in errors
    assert f"unused: no call to {tool.url} was seen" in errors
    assert f"1 write to {host_of(api)} went unguarded" in errors

    assert effect_id in await runs.effectgate("effects", "list")
    misspelt = await runs.effectgate("effects", "list", "--upstream", uid.upper())
    assert f"did you mean `{uid}`?" in misspelt
    cure = re.search(r"effectgate (effects resolve .*)", errors)[1]
    await runs.effectgate(*cure.replace("ID committed|failed", f"{effect_id} committed").split())
    assert json.loads(await runs.effectgate("effects", "list", "--json"))["items"] == []


@extended
async def test_two_tools_with_one_name_share_nothing(runs, api, tool, uid):
    for url in (api.url, tool.url, api.url, tool.url):
        command = python(POST + "post(*sys.argv[1:])", url, "key")
        await runs.run({"upstreams": {uid: {"url": url}}}, command)
    assert len(api.ledger) == len(tool.ledger) == 1


@extended
async def test_a_file_may_name_a_store_of_its_own(
    runs, api, redis_server, sidecars, authority, uid
):
    shop = {"url": api.url, "tls": {"ca": str(authority.file)}}
    gate = await sidecars.start({"upstreams": {"shop": shop}})
    await runs.run(gate.config, python(POST + "post(*sys.argv[1:])", f"{api.url}/x", uid))
    assert (await gate.post("/x", key=uid, body=b"{}")).status in (200, 422)
    assert len(api.ledger) == 1


@extended
async def test_every_call_goes_on_through_the_user_s_own_proxy(runs, api, tool, authority, uid):
    """An outer run is that proxy: it needs a password, and gives each call an Effect-Id."""
    async with Tool(tls=authority.context("127.0.0.1")) as guarded, Tool() as exempt:
        spy = await runs.hold_open(
            [f"--upstream={each.url}" for each in (api, tool, guarded, exempt)]
        )
        inner = {
            "mode": "observe",
            "upstreams": {
                f"{uid}{n}": {"url": t.url} for n, t in enumerate((guarded, tool, exempt))
            },
        }
        nested = await runs.hold_open(inner, spy.environ | {"no_proxy": host_of(exempt)})
        async with client_of(nested) as client:
            for each in (api, tool, guarded, exempt):
                assert (await client.post(f"{each.url}/{uid}")).status_code == 200
        assert [bool(each.ledger[0].id) for each in (api, tool, guarded, exempt)] == [
            True,
            True,
            True,
            False,
        ]
    wrong = re.sub(r":\w+@", ":wrong@", spy.environ["HTTPS_PROXY"])
    refused = await runs.hold_open(api.url, {"HTTPS_PROXY": wrong})
    async with client_of(refused) as client:
        assert "answered with 407" in (await client.post(api.url)).json()["detail"]


@extended
async def test_every_call_goes_on_through_the_user_s_socks_proxy(runs, api, tool, authority, uid):
    async with (
        SocksProxy(b"ann", b"p@ss") as socks,
        Tool(tls=authority.context("127.0.0.1")) as other,
    ):
        flags = ["--upstream", api.url, "--upstream", tool.url]
        run = await runs.hold_open(flags, {"ALL_PROXY": f"socks5h://ann:p%40ss@{socks.address}"})
        async with client_of(run) as client:
            for each in (api, tool, other) * 2:
                await client.post(f"{each.url}/x", headers={"Idempotency-Key": uid})
        assert [len(each.ledger) for each in (api, tool, other)] == [1, 1, 2]
        assert socks.ports == {api.port, tool.port, other.port}

        refused = await runs.hold_open(api.url, {"ALL_PROXY": f"socks5://ann:no@{socks.address}"})
        async with client_of(refused) as client:
            assert f"the proxy at {socks.address}" in (await client.post(api.url)).json()["detail"]
        assert len(api.ledger) == 1


@extended
async def test_a_webhook_s_secret_path_is_shown_and_stored_nowhere(runs, api, tool, data_dir):
    path = "/services/T01/B02/xK9fQ2mZpL7vB3nR8sT1wY6c"
    api.drop()
    command = python(POST + "post(*sys.argv[1:])", f"{api.url}{path}/messages", "key")
    run = await runs.run(["--upstream", api.url + path, "--upstream", tool.url + path], command)
    assert "no call to" in run.errors and "  POST /messages\n" in run.errors
    files = [file for file in data_dir.rglob("*") if file.is_file()]
    texts = [run.errors.encode(), *(file.read_bytes() for file in files)]
    assert not [text for text in texts if b"xk9fq2mz" in text.lower()]
    await runs.effectgate("effects", "resolve", re.search(r"eff_\w+", run.errors)[0], "committed")


def test_a_url_has_one_name_however_it_is_spelt_and_whatever_is_beside_it():
    def names(*urls):
        return list(upstreams.load(None, [], list(urls)).upstreams)

    assert names("https://localhost/v1", " HTTPS://LocalHost:443/v1/ ") == ["localhost-v1"]
    alike = [f"https://localhost/{path}" for path in ("a-b", "a/b", "A/b", "hooks/1", "hooks/2")]
    assert names(*alike) == [name for url in alike for name in names(url)]


def test_no_proxy_loses_only_what_covers_a_guarded_host(tmp_path):
    network = UserNetwork({"NO_PROXY": ".b.localhost, 127.0.0.0/8,c.localhost"})
    environ = network.environment("http://p", {Site("a.b.localhost", 443): "https"}, "", tmp_path)
    assert environ["no_proxy"] == environ["NO_PROXY"] == "127.0.0.0/8,c.localhost"
    assert environ["https_proxy"] == environ["HTTPS_PROXY"] == "http://p"
    assert "HTTP_PROXY" not in environ
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"):
        assert len(trusting(environ[name]).get_ca_certs()) > 50, "the usual roots are kept"


async def test_python_keeps_its_own_sitecustomize_and_imports_no_more(run, runs):
    (runs.folder / "sitecustomize.py").write_text("MINE = True")
    path = f"{run.environ['PYTHONPATH']}:{runs.folder}"
    code = "import sys; print(sys.modules['sitecustomize'].MINE, 'ssl' in sys.modules)"
    done = await (await runs.directly(python(code), run.environ | {"PYTHONPATH": path})).end()
    assert (done.output, done.errors) == ("True False\n", "")


async def test_python_trusts_the_run_though_it_looked_for_ssl_before_importing_it(run, runs, api):
    code = """
import importlib.util, sys
importlib.util.find_spec("ssl")
import certifi, ssl, urllib.request
own_roots = ssl.create_default_context(cafile=certifi.where())
print(urllib.request.urlopen(sys.argv[1], context=own_roots).status)
"""
    done = await (await runs.directly(python(code, api.url), run.environ)).end()
    assert done.output == "200\n"


@extended
async def test_a_run_within_a_run_does_not_wait_for_itself(run, runs, api, uid):
    command = python(POST + "print(post(*sys.argv[1:]), post(*sys.argv[1:]))", api.url, uid)
    assert (await runs.run(api.url, command, run.environ)).output == "200 200\n"
    assert len(api.ledger) == 1


@extended
async def test_a_retry_is_recognised_within_a_run_that_guards_other_tools(run, runs, tool, uid):
    command = python(POST + "print(post(*sys.argv[1:]))", tool.url, uid)
    tool.drop()
    first, retry = [await runs.run(tool.url, command, env) for env in (None, run.environ)]
    assert len(tool.ledger) == 1
    assert first.output == retry.output

"""With no route, a call that is known to be safe is never stopped, and any other says why it is."""

from urllib.parse import urlencode

import pytest

CONFIG = """
upstreams:
  shop:
    routes:
      pay: {match: POST /pay, effect: irreversible}
      order: {match: PUT /v1/order, effect: irreversible}
      find: {match: POST /find, effect: read}
"""
COMPLETIONS = "/v1/chat/completions"
TWO_OPERATIONS = "query A { a } mutation B { b }"


def chat(text):
    return {"model": "m", "messages": [{"role": "user", "content": text}]}


async def test_an_interrupted_fetch_is_not_replayed(gate, tool, uid):
    first = gate.post("/a.git/git-upload-pack", body=uid)
    held = await tool.hold()
    await first.leave()
    held.answer(body="old refs")
    tool.answer(body="new refs")

    assert (await gate.post("/a.git/git-upload-pack", body=uid)).body == b"new refs"


@pytest.mark.parametrize("keys", [(None, None), ("a", "a"), ("a", "b")])
async def test_a_completion_is_sent_again_after_a_500(gate, tool, uid, keys):
    tool.answer(500)
    statuses = []
    for key in keys:
        headers = {"Idempotency-Key": uid + key} if key else {}
        statuses.append((await gate.post(COMPLETIONS, json=chat(uid), headers=headers)).status)
    assert (statuses, len(tool.ledger)) == ([500, 200], 2)


async def test_a_completion_with_a_key_is_replayed(gate, tool, uid):
    await gate.post(COMPLETIONS, json=chat(uid), key=uid)
    assert (await gate.post(COMPLETIONS, json=chat(uid), key=uid)).replayed
    assert len(tool.ledger) == 1


@pytest.mark.parametrize(("method", "keyed"), [("POST", False), ("POST", True), ("MOVE", False)])
async def test_only_the_caller_repeats_such_a_call(gate, tool, uid, method, keyed):
    options = {"json": chat(uid)} | ({"key": uid} if keyed else {})
    tool.drop()
    assert (await gate.request(method, COMPLETIONS, **options)).status == 504
    assert len(tool.ledger) == 1
    assert (await gate.request(method, COMPLETIONS, **options)).status == 200
    assert len(tool.ledger) == 2


async def test_the_sidecar_repeats_a_safe_method(gate, tool):
    tool.drop()
    assert (await gate.request("PROPFIND", "/a")).status == 200
    assert len(tool.ledger) == 2


@pytest.mark.parametrize(("keyed", "span_s"), [(False, 600), (True, 86400)])
async def test_a_stopped_write_says_for_how_long(gate, tool, uid, keyed, span_s):
    options = {"key": uid} if keyed else {}
    tool.answer(500)
    await gate.post(f"/{uid}", **options)

    refused = await gate.post(f"/{uid}", **options)

    left_s = refused.json["stopped_for_s"]
    assert (refused.code, len(tool.ledger)) == ("completion_unknown", 1)
    assert span_s - 60 < left_s <= span_s
    assert f"another {left_s:,} s" in refused.json["detail"]
    assert "repeat this very request" not in refused.json["detail"]
    assert "Retry-After" not in refused.headers


async def test_a_declared_write_is_not_said_to_be_freed(gate, tool, uid):
    tool.answer(500)
    await gate.post("/pay", body=uid)
    refused = await gate.post("/pay", body=uid)
    assert (refused.code, refused.json.get("stopped_for_s")) == ("completion_unknown", None)


async def test_the_log_says_once_how_to_declare_a_read(sidecars, tool, uid):
    gate = await sidecars.start(CONFIG)
    tool.answer(500)
    replies = [await gate.post(f"/{uid}") for _ in range(4)]
    await gate.stop()

    [line] = gate.logs("repeat_stopped")
    assert line["effect_id"] == replies[0].id
    assert "effect: read" in line["message"]
    assert uid not in gate.output


@pytest.mark.parametrize(
    ("method", "query", "headers", "arrivals"),
    [
        ("GET", "_method=post", {}, 1),
        ("GET", "", {"X-HTTP-Method-Override": "DELETE"}, 1),
        ("PUT", "", {"X-HTTP-Method": "PATCH"}, 1),
        ("PUT", "comp=appendblock", {}, 1),
        ("PUT", "", {"X-Update-Range": "append"}, 1),
        ("GET", "Action=SendMessage&Version=2012-11-05", {}, 1),
        ("GET", "query=mutation+Pay%7Bpay%7D", {}, 1),
        ("PUT", "comp=appendblock", {"If-Match": "*"}, 1),
        ("GET", urlencode({"query": "# Pays.\nmutation { pay }"}), {}, 1),
        ("GET", urlencode({"query": "fragment F on P { id } mutation { pay { ...F } }"}), {}, 1),
        ("GET", urlencode({"query": "mutation Pay @traced { pay }"}), {}, 1),
        ("GET", urlencode({"query": TWO_OPERATIONS, "operationName": "B"}), {}, 1),
        ("GET", urlencode({"query": TWO_OPERATIONS, "operationName": "A"}), {}, 2),
        ("GET", urlencode({"query": "{ gene { id } mutation { id } }"}), {}, 2),
        ("PUT", "comp=appendblock", {"If-Match": '"v1"'}, 2),
        ("PUT", "", {"X-HTTP-Method": "DELETE"}, 2),
        ("PUT", "comp=appendblock", {"x-ms-blob-condition-appendpos": "0"}, 2),
        ("GET", "Action=ListQueues&Version=2012-11-05", {}, 2),
        ("GET", "Action=view&payment_method=card", {}, 2),
        ("GET", "query=mutation+testing", {}, 2),
    ],
)
async def test_a_write_under_a_harmless_method_is_not_sent_again(
    gate, tool, uid, method, query, headers, arrivals
):
    tool.drop()
    reply = await gate.request(method, f"/{uid}?{query}", headers=headers)
    code = "completion_unknown" if arrivals == 1 else None
    assert (len(tool.ledger), reply.code) == (arrivals, code)


@pytest.mark.parametrize(
    ("query", "arrivals"),
    [
        ("""SELECT pay('{"order": 7}')""", 1),
        ("""SELECT * FROM pay('{"order": 7}')""", 1),
        ("""SELECT (GROUP_CONCAT(?o; separator="'") AS ?all) { ?s ?p ?o }""", 2),
    ],
)
async def test_sql_with_json_in_it_is_not_taken_for_sparql(gate, tool, uid, query, arrivals):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    tool.drop()
    for _ in range(2):
        await gate.post(f"/{uid}/query", body=urlencode({"query": query}), headers=form)
    assert len(tool.ledger) == arrivals


@pytest.mark.parametrize(
    ("path", "arrivals"), [("/incr/stats:search", 1), ("/v1/places:search", 2)]
)
async def test_a_key_with_a_colon_is_not_taken_for_a_google_read(gate, tool, uid, path, arrivals):
    tool.drop()
    for _ in range(2):
        await gate.post(f"{path}?{uid}")
    assert len(tool.ledger) == arrivals


@pytest.mark.parametrize(
    ("path", "arrivals"),
    [("/v1/order;jsessionid=1", 1), ("/v1;a=b/order;c", 1), ("/v1/orders;jsessionid=1", 2)],
)
async def test_a_semicolon_does_not_take_a_write_past_its_route(gate, tool, uid, path, arrivals):
    tool.drop()
    await gate.put(f"{path}?{uid}")
    assert len(tool.ledger) == arrivals


async def test_a_semicolon_does_not_make_a_write_a_read(gate, uid):
    assert (await gate.post(f"/find;delete?{uid}")).headers["Effect-Class"] == "irreversible"

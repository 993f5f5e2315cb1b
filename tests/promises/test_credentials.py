"""A refreshed token does not duplicate, and a stranger does not read."""

import asyncio

import pytest

from tests.resend.talk import SETTLE_S

CONFIG = """
upstreams:
  plain: {prefix: /plain}
  listed: {prefix: /listed, credentials: [X-Session]}
  rotating: {prefix: /rotating, caller: "{header.x_user}"}
  keyed: {prefix: /keyed, key_header: Idempotence-Key, defaults: {twins: duplicates}}
  single: {prefix: /single, caller: the-agent}
  checked: {prefix: /checked, defaults: {resend: checked, settle: SETTLE_S, stale: refuse}}
""".replace("SETTLE_S", str(SETTLE_S))


@pytest.mark.parametrize(
    "header", ["Authorization", "X-Api-Key", "X-ApiKey", "X-Auth", "Private-Token", "Cookie"]
)
async def test_a_reply_goes_only_to_the_credential_that_made_it(gate, tool, uid, header):
    def charge(headers):
        return gate.post("/plain/charges", json={"order": uid}, key=uid, headers=headers)

    tool.answer(json={"card": "4242"})
    await charge({header: "ann"})

    for stranger in (await charge({header: "bob"}), await charge({})):
        assert (stranger.status, stranger.code, stranger.next) == (403, "caller_mismatch", "stop")
        assert b"card" not in stranger.body
    assert (await charge({header.upper(): "ann"})).json == {"card": "4242"}
    assert len(tool.ledger) == 1


async def test_another_credential_cannot_join_or_resend(gate, tool, uid):
    first = gate.post("/plain/charges", key=uid, auth="Bearer old", json={"order": uid})
    charge = await tool.hold()
    in_flight = await gate.post("/plain/charges", key=uid, auth="Bearer new", json={"order": uid})
    charge.drop()
    await first
    unknown = await gate.post("/plain/charges", key=uid, auth="Bearer new", json={"order": uid})

    assert (in_flight.code, unknown.code) == ("caller_mismatch", "caller_mismatch")
    assert len(tool.ledger) == 1


async def test_a_call_refused_for_an_expired_token_goes_through_with_a_fresh_one(gate, tool, uid):
    tool.answer(401)
    await gate.post("/plain/charges", json={"order": uid}, key=uid, auth="Bearer expired")
    fresh = await gate.post("/plain/charges", json={"order": uid}, key=uid, auth="Bearer fresh")
    assert (fresh.state, len(tool.ledger)) == ("committed", 2)


async def test_cookies_do_not_count_beside_authorization(gate, tool, uid):
    for cookie in ("lb=1", "lb=2"):
        reply = await gate.post("/plain/x", key=uid, auth="Bearer ann", headers={"Cookie": cookie})
    assert (reply.replayed, len(tool.ledger)) == (True, 1)


async def test_listed_credentials_replace_the_default_ones(gate, tool, uid):
    def charge(session, auth):
        return gate.post("/listed/charges", key=uid, auth=auth, headers={"X-Session": session})

    await charge("ann", "signed at noon")
    assert (await charge("ann", "signed at one")).replayed
    assert (await charge("bob", "signed at noon")).code == "caller_mismatch"
    assert len(tool.ledger) == 1


async def test_a_caller_keeps_its_keys_across_tokens_and_apart_from_others(gate, tool, uid):
    def charge(user, auth):
        return gate.post("/rotating/charges", key=uid, auth=auth, headers={"X-User": user})

    await charge("ann", "Bearer 1")
    assert (await charge("ann", "Bearer 2")).replayed
    assert (await charge("bob", "Bearer 1")).json == {"n": 2}
    assert [arrival.headers["X-User"] for arrival in tool.ledger] == ["ann", "bob"]


async def test_a_call_that_does_not_name_its_caller_is_refused(gate, tool, uid):
    reply = await gate.post("/rotating/charges", key=uid)
    assert (reply.code, tool.ledger) == ("invalid_request", [])
    assert "x_user" in reply.json["detail"]


async def test_a_constant_caller_finds_twins_across_tokens(gate, tool, uid):
    tool.drop()
    await gate.post("/single/charges", json={"order": uid}, auth="Bearer 1")
    retry = await gate.post("/single/charges", json={"order": uid}, auth="Bearer 2")
    assert (retry.code, len(tool.ledger)) == ("completion_unknown", 1)


async def test_one_caller_s_cookies_do_not_reach_the_next(gate, tool):
    tool.answer(headers={"Set-Cookie": "session=ann"})
    await gate.get("/plain/login")
    await gate.get("/plain/me")
    assert "Cookie" not in tool.ledger[1].headers


@pytest.mark.parametrize("header", ["Idempotence-Key", "X-Idempotent-Key", "X-Amzn-Client-Token"])
async def test_a_tools_own_deduplication_key_is_no_credential(gate, tool, uid, header):
    def pay(key, auth="Basic shop"):
        return gate.post("/plain/payments", json={"order": uid}, auth=auth, headers={header: key})

    tool.drop()
    await pay("1")
    retry = await pay("2")
    assert (len(tool.ledger), retry.code) == (1, "completion_unknown")
    await pay("3", auth="Basic another shop")
    assert len(tool.ledger) == 2


async def test_a_key_header_by_such_a_name_is_no_part_of_the_caller(gate, tool, uid):
    await gate.post("/keyed/payments", json={"order": uid}, headers={"Idempotence-Key": uid})
    repeat = await gate.post("/keyed/payments", json={"order": uid}, key=uid)
    assert (repeat.replayed, len(tool.ledger)) == (True, 1)


async def test_a_read_with_no_deduplication_key_is_a_look_for_a_write_with_one(gate, tool, uid):
    def pay(key):
        return gate.post("/checked/payments", json=uid, auth=uid, headers={"Idempotence-Key": key})

    tool.drop()
    await pay("1")
    await asyncio.sleep(SETTLE_S)
    assert (await pay("2")).code == "completion_unknown"
    await gate.get("/checked/payments", auth=uid)
    paid = await pay("3")
    assert ([a.method for a in tool.ledger], paid.state) == (["POST", "GET", "POST"], "committed")


async def test_a_write_with_a_deduplication_key_can_be_stale(gate, tool, uid):
    def save(name):
        headers = {"Effect-Conversation": name, "Idempotence-Key": name}
        return gate.put("/checked/doc", json=name, auth=uid, headers=headers)

    await gate.get("/checked/doc", auth=uid, headers={"Effect-Conversation": "ann"})
    await save("bob")
    late = await save("ann")
    assert (len(tool.ledger), late.code) == (2, "stale_read")


@pytest.mark.parametrize("first_has_it", [True, False])
async def test_a_retry_may_add_or_drop_a_deduplication_key(gate, tool, uid, first_has_it):
    tool.drop()
    for has_it in (first_has_it, not first_has_it):
        headers = {"Idempotence-Key": "1"} if has_it else {}
        reply = await gate.post("/plain/payments", json=uid, auth="Basic shop", headers=headers)
    assert (len(tool.ledger), reply.code) == (1, "completion_unknown")


async def test_a_client_token_tells_unsigned_callers_apart(gate, tool, uid):
    tool.drop()
    for caller in ("ann", "bob"):
        headers = {"Client-Token": caller, "Idempotence-Key": caller}
        reply = await gate.post("/plain/payments", json=uid, headers=headers)
    assert (len(tool.ledger), reply.state) == (2, "committed")


@pytest.mark.parametrize("own", ["", "session=ann; "])
@pytest.mark.parametrize("keyed", [False, True])
async def test_a_balancers_cookie_does_not_hide_a_retry(gate, tool, uid, own, keyed):
    tool.answer(504)
    for cookies in (own.rstrip("; "), f"{own}AWSALB=1", f"AWSALB=2; {own}__cf_bm=3"):
        headers = {"X-Api-Key": "k"} | ({"Cookie": cookies} if cookies else {})
        key = {"key": uid} if keyed else {}
        reply = await gate.post("/plain/charges", json=uid, headers=headers, **key)
        assert (reply.state, len(tool.ledger)) == ("unknown", 1)
        assert reply.status == 504


@pytest.mark.parametrize("name", ["session", "AWSELBAuthSessionCookie-0"])
async def test_other_cookies_tell_the_users_of_one_key_apart(gate, tool, uid, name):
    for user in ("ann", "bob"):
        headers = {"X-Api-Key": "k", "Cookie": f"AWSALB=1; {name}={user}"}
        reply = await gate.post("/plain/charges", key=uid, headers=headers)
    assert (reply.code, len(tool.ledger)) == ("caller_mismatch", 1)


@pytest.mark.parametrize("upstream", ["plain", "listed", "rotating"])
async def test_a_call_with_no_signer_is_keyless_whatever_its_invocation_id(
    gate, tool, uid, upstream
):
    def charge(call):
        headers = {"amz-sdk-invocation-id": f"{uid}-{call}", "X-User": "ann"}
        return gate.post(f"/{upstream}/charges", json=uid, headers=headers)

    first, arrival = charge(1), await tool.hold()
    retry = charge(2)
    await gate.until_waiting(resource=1)
    await first.leave()
    arrival.answer(201)

    assert ((await retry).replayed, len(tool.ledger)) == (True, 1)

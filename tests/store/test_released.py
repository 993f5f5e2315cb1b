"""An effect that the released build stored is still recognised where its digests have changed."""

import pytest

from tests.groups import kit
from tests.support.released import start_released, upgrade

pytestmark = pytest.mark.extended

CONFIG = """
upstreams:
  shop:
    routes:
      pay: {match: "POST /pay/{n}", effect: irreversible}
      step: {match: "POST /step/{n}", effect: irreversible, twins: duplicates}
      edit:
        match: POST /edit
        effect: irreversible
        resources: "file:{body.path}"
        hold: forever
        wait: 200ms
"""
SIGV4 = "AWS4-HMAC-SHA256 Credential=ann/20260101/eu/s3/aws4_request, Signature=1"
CHANGED = [
    ("", {"Upload-Concat": "final;/a /b"}),
    ("", {"Stripe-Account": "acct_1", "Authorization": "Bearer a"}),
    ("", {"Authorization": SIGV4, "X-Amz-Target": "a.B", "amz-sdk-invocation-id": "{n}"}),
    ("", {"Authorization": "DPoP a", "DPoP": "1"}),
    ("", {"X-Api-Key": "k", "Cookie": "session=a; AWSALB=1"}),
    ("?X-Amz-Credential=ann%2F20260101&X-Amz-Signature=1", {}),
]


def calls(gate, path, *, keyed=False):
    for n, (query, headers) in enumerate(CHANGED):
        target = f"{path}{n}"
        headers = {name: value.format(n=target) for name, value in headers.items()}
        yield gate.post(target + query, headers=headers, **({"key": target} if keyed else {}))


async def test_its_retry_is_replayed_or_refused(sidecars, tool):
    old = await start_released(sidecars, CONFIG)
    tool.serve("/pay/lost", lambda arrival: arrival.drop())
    kinds = {
        ("/pay/done", True): {200},
        ("/pay/lost-keyed", True): {504},
        ("/pay/lost", False): {504},
        ("/step/", False): {200, 422},
    }

    async def make_all(gate):
        for (path, keyed), statuses in kinds.items():
            assert {(await call).status for call in calls(gate, path, keyed=keyed)} <= statuses
        assert len(tool.ledger) == len(kinds) * len(CHANGED)

    await make_all(old)
    # The released build has the old fault, so it is not this build that made the effects.
    other = await old.post("/step/0", headers={"Upload-Concat": "final;/c /d"})
    assert other.replayed

    await make_all(await upgrade(sidecars, old))


async def test_one_that_was_at_the_tool_when_its_sidecar_died_is_not_sent_again(sidecars, tool):
    old = await start_released(sidecars, CONFIG, store={"lease": "1s"})
    old.post("/pay/1", headers={"Slug": "a"})
    payment = await tool.hold()
    await old.kill()

    retry = await (await sidecars.start(old.config)).post("/pay/1", headers={"Slug": "a"})

    assert (retry.id, retry.code, len(tool.ledger)) == (payment.id, "completion_unknown", 1)


async def test_its_lock_still_blocks(sidecars, tool):
    old = await start_released(sidecars, CONFIG)
    paths = ["src/a.py", "./src/b.py", "src//c.py", "file:///src/d%20e.py"]
    for path in paths:
        tool.drop()
        assert (await old.post("/edit", json={"path": path})).state == "unknown"

    new = await upgrade(sidecars, old)

    for path in paths:
        assert (await new.post("/edit", json={"path": path, "n": 2})).code == "resource_busy"
    assert len(tool.ledger) == len(paths)


async def test_its_lock_on_a_signed_puts_path_still_blocks(sidecars, tool):
    old = await start_released(sidecars, "upstreams: {shop: {defaults: {wait: 200ms, settle: 1h}}}")
    tool.serve("/a", lambda arrival: arrival.drop())
    assert (await old.put("/a", body=b"1", auth=SIGV4)).state == "unknown"
    new = await upgrade(sidecars, old)
    assert (await new.put("/a", body=b"2", auth=SIGV4)).code == "resource_busy"
    assert {arrival.body for arrival in tool.ledger} == {b"1"}


@pytest.mark.parametrize("account", [{"Stripe-Account": "acct_1"}, {"Cookie": "a=1; AWSALB=1"}])
async def test_its_batch_is_replayed(sidecars, tool, account):
    calls = [
        kit.call("look", "GET /price", headers=account),
        kit.call("pay", "POST /pay/1", headers=account),
    ]
    old = await start_released(sidecars, CONFIG)
    await kit.result(kit.batch(old, "order", *calls))
    again = await kit.result(kit.batch(await upgrade(sidecars, old), "order", *calls))
    assert (again["outcome"], len(tool.ledger)) == ("met", 2)

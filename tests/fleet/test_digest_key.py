"""After a rotation, only the store can tell a new worker the key of its fleet's digests."""

import json

from policy.config import load
from policy.hints import Hints
from policy.messages import Body, Headers, Request
from policy.problems import Code
from proxy.calls.call import Call
from proxy.calls.caller import OwnCaller
from proxy.protocols.http_reader import read_http_reply
from proxy.sidecar import Sidecar
from tests.support.link import Link
from tests.support.waiting import until

CONFIG = "upstreams: {shop: {routes: {charge: {match: POST /charges, effect: irreversible}}}}"


def planned(worker):
    """A large body is planned on a thread, so the store may answer before the call goes on."""
    shop, request = worker._tools["shop"], Request("POST", "/charges", Headers(), Body(b""))
    plan = worker._planner.plan(shop.upstream, *shop.router.match(request), Hints())
    return OwnCaller(Call(plan, shop, request, read_http_reply))


async def test_a_call_planned_before_the_store_answers_does_not_miss_its_twin(
    sidecars, tool, redis_server
):
    old = await sidecars.start(CONFIG, secret="old")
    tool.drop("/charges")
    assert (await old.post("/charges")).code == "completion_unknown"

    config = load(json.dumps(old.config), filename="test", environ={})
    async with Link(redis_server.url) as link:
        link.cut()
        worker = Sidecar(config, link.url, ["new", "old"])
        try:
            await worker.start()
            early = planned(worker)
            link.restore()
            await until(lambda: worker.why_not_ready() is None)
            answers = [await worker._lifecycle.serve(one) for one in (early, planned(worker))]
        finally:
            await worker.close()

    assert tool.paths == ["/charges"]
    codes = [answer.problem.code for answer in answers]
    assert codes == [Code.STORE_UNAVAILABLE, Code.COMPLETION_UNKNOWN]

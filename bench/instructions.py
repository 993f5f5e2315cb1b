"""How many instructions Redis runs for the steps of one call that arrives alone.

Cachegrind counts them, so other load on the machine does not matter. Each figure is the difference
between a long run and a short one. It leaves out the kernel, and forgetting the effect later.
"""

import asyncio
import json
import re
from typing import Any

from bench import stage
from bench.load import Work, shop
from policy.config import load
from policy.effect import State
from policy.hints import Hints
from policy.messages import Body, Headers, Reply, Request
from policy.plan import Planner
from policy.routes import Router
from store.connection import StoreConnection
from store.lease import Lease
from store.ledger import Ledger
from store.shards import Shards
from store.steps import Admission, CallEnd, Ending
from tests.support.servers import HOST, free_port

TARGET = 350_000
WARM_UP = 200
REPLY_FIELDS = {
    "Server": "nginx/1.22.1",
    "Date": "Thu, 01 Jan 2026 00:00:00 GMT",
    "Content-Type": "application/json",
    "Content-Length": str(len(stage.CONSTANT_REPLY)),
}


def _request(work: Work, number: int) -> Request:
    """As load.lua makes it."""
    name = f"1a2b3c4d-{number % 100 if work == 'replay' else number}"
    headers = Headers({"Authorization": "Bearer sk_test", "Content-Type": "application/json"})
    if work != "keyless":
        headers["Idempotency-Key"] = name
    body = json.dumps({"order_id": name, "amount": 3000, "currency": "eur"})
    return Request("POST", f"/accounts/{name}/charges", headers, Body(body.encode()))


async def make_calls(url: str, work: Work, calls: int, **settings: Any) -> None:
    """Runs the steps that a sidecar runs for calls that its tool answers with a success."""
    contracts = shop("http://shop.test")
    contracts["upstreams"]["shop"]["routes"]["charge"] |= settings
    config = load(None, filename="", environ={}, overrides=contracts)
    upstream, planner = config.upstreams["shop"], Planner(config, b"key")
    connection, shards = StoreConnection(url, timeout_s=60), Shards("default", tenants=False)
    router, ledger, shard = Router(upstream), Ledger(connection, shards), shards.first
    lease = Lease(connection, shard, "0123456789ab", 3600)
    reply = Reply(200, Headers(REPLY_FIELDS), stage.CONSTANT_REPLY.encode(), "OK")
    await lease.renew()
    for number in range(calls):
        request, token = _request(work, number), lease.new_token()
        hints = Hints.from_headers(request.headers)
        terms = planner.plan(upstream, *router.match(request), hints).terms
        admission = Admission(token, 0, shard.new_effect_id(), terms, room=1000)
        admitted = await ledger.admit(shard, admission)
        instruction, effect = admitted.instruction, admitted.effect
        assert effect and instruction.kind == ("replay" if effect.replied else "send")
        if instruction.kind == "send":
            ending = Ending(effect.id, effect.latest_sequence, State.COMMITTED, token, status=200)
            ending.delivery = "answered" if terms.identity else None
            await ledger.record(shard, ending, reply, terms)
            if not terms.identity:
                await ledger.answered(shard, CallEnd(effect.id, token, "answered"), terms)
    await connection.close()


def _instructions(work: Work, calls: int, **settings: Any) -> int:
    port = free_port()
    with stage.scratch() as directory:
        counts = directory / "counts"
        command = [stage.program("valgrind"), "--tool=cachegrind", "--cache-sim=no"]
        command += [f"--cachegrind-out-file={counts}", stage.program("redis-server"), "--hz", "1"]
        command += ["--bind", HOST, "--port", str(port), "--save", "", "--dir", str(directory)]
        with stage.process(command, port):
            asyncio.run(make_calls(f"redis://{HOST}:{port}", work, calls, **settings))
        return int(re.findall(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)[0])


def each(work: Work, calls: int, **settings: Any) -> float:
    short, long = (_instructions(work, WARM_UP + more, **settings) for more in (0, calls))
    return (long - short) / calls


def main() -> None:
    calls = 200 if stage.is_quick(__doc__) else 2000
    keyed = each("keyed", calls)
    stage.report("keyed, locked write", f"{keyed:,.0f}", f"<= {TARGET:,}", keyed <= TARGET)
    stage.report("keyless, locked write", f"{each('keyless', calls):,.0f}")
    checked = each("keyless", calls, resend="checked")
    stage.report("the same under `resend: checked`", f"{checked:,.0f}")
    stage.report("replay", f"{each('replay', calls):,.0f}")
    general = each("keyed", calls, provides=["paid:{path.account}"])
    stage.report("keyed, locked write that provides a milestone", f"{general:,.0f}")


if __name__ == "__main__":
    main()

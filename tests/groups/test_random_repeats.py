"""Random posts to one group, judged by the tool's ledger. BATCH_SEEDS=300 runs more of them."""

import os
import random

import pytest

from tests.groups.kit import batch, call

CONFIG = """
upstreams:
  shop:
    routes:
      read: {match: "GET /{group}/{name}/{version}", effect: read, max_stored: 1024}
      write: {match: "POST /{group}/{name}/{version}", effect: irreversible, max_stored: 1024}
"""
TELLING_SEEDS = {31, 49, 55, 80, 87, 92, 119, 123, 150, 198, 218, 224, 347, 361, 382, 390}
SEEDS = sorted(TELLING_SEEDS.union(range(int(os.environ.get("BATCH_SEEDS", "20")))))
NAMES = "abc"
RULES = [{"rule": "all"}, {"rule": "first"}, {"rule": "quorum", "count": 2}, {"rule": "deadline"}]


@pytest.fixture(scope="module")
async def gate(module_sidecars):
    return await module_sidecars.start(CONFIG)


def random_call(rng, group, name):
    method = rng.choice(["GET", "POST", "POST"])
    after = [other for other in NAMES[: NAMES.index(name)] if rng.random() < 0.4]
    one = call(name, f"{method} /{group}/{name}/{rng.randrange(2)}", *after)
    if after and method == "POST" and rng.random() < 0.5:
        one["json"] = {"$expr": f"results.{after[0]}.body.path"}
    return one


@pytest.mark.parametrize("seed", SEEDS)
async def test_repeats_show_what_the_tool_did_and_do_nothing_twice(gate, tool, uid, seed):
    rng, successes, story = random.Random(seed), [], []
    large = {name for name in NAMES if rng.random() < 0.25}
    failing, winners = set(), set()

    def serve(arrival):
        name = arrival.path.split("/")[2]
        if name in failing:
            return arrival.answer(402)
        successes.append(arrival)
        return arrival.answer(json={"path": arrival.path, "pad": "x" * 2000 * (name in large)})

    def is_done(one, calls, who):
        bodies = [
            arrival.body
            for arrival in successes
            if (arrival.method, arrival.path) == (one["method"], one["path"])
            and (arrival.method == "GET" or who in arrival.headers["Authorization"])
        ]
        if "json" not in one:
            return b"" in bodies
        source = calls[one["after"][0]]["path"].encode()
        return any(source in body for body in bodies)

    tool.serve(f"/{uid}/", serve)
    original = {name: random_call(rng, uid, name) for name in NAMES}
    rule, callers = rng.choice(RULES), set()
    for turn in range(5):
        calls = {
            name: random_call(rng, uid, name) if turn and rng.random() < 0.25 else one
            for name, one in original.items()
        }
        failing = {name for name in NAMES if rng.random() < 0.25}
        callers.add(who := uid + ("-other" if rng.random() < 0.12 else "-own"))
        gather = rule | {"deadline": rng.choice(["5s", "5s", "6s"])}
        reply = await batch(gate, uid, *calls.values(), auth=who, gather=gather)
        story.append(f"{who} {gather} {failing=} {large=} {list(calls.values())} -> {reply.json}")
        told = "\n".join([*story, *map(repr, successes)])
        if reply.status != 200:
            assert "caller_mismatch" in str(reply.json), told
            continue

        branches = reply.json["branches"]
        for name, branch in branches.items():
            one = calls[name]
            # The limit in docs/groups.md: a result whose body is out of reach cannot be compared.
            is_out_of_reach = "json" in one and (one["after"][0] in large or len(callers) > 1)
            is_blind = is_out_of_reach and not branch["replayed"]
            if (branch["state"] == "committed" or branch["counted"]) and not is_blind:
                assert is_done(one, calls, who), f"{name} was not sent\n{told}"

        writes = [one for one in successes if one.method == "POST"]
        distinct = {(one.path, one.body) for one in writes}
        assert len(distinct) == len(writes), f"a write was done twice\n{told}"

        if winners:
            late = {one.path.split("/")[2] for one in writes} - winners
            assert not late, f"{late} won after the race\n{told}"
        elif rule["rule"] in ("first", "quorum") and reply.json["outcome"] == "met":
            # A changed read opens its race again, and writes that were already sent run on.
            methods = {calls[n]["method"] for n, b in branches.items() if b["counted"]}
            ran = {n for n, b in branches.items() if b["state"] in ("committed", "sent")}
            winners = set() if "GET" in methods else ran | {w.path.split("/")[2] for w in writes}

"""The gather rules, required members and workflows."""

import pytest

from tests.groups.kit import batch, call, errors, result, states, trace, until_member, until_trace
from tests.support.waiting import until

QUOTES = [call(f"q{n}", f"GET /quotes/{n}") for n in range(3)]
FRAUD = call("fraud", "GET /fraud")


def counted(done):
    return [name for name, branch in done["branches"].items() if branch["counted"]]


async def held_quotes(tool):
    return [await hold for hold in [tool.hold(f"/quotes/{n}") for n in range(3)]]


async def test_all_is_met_by_every_member(gate, tool, uid):
    done = await result(batch(gate, uid, *QUOTES))
    assert (done["outcome"], done["gather"]) == ("met", {"rule": "all"})
    assert counted(done) == ["q0", "q1", "q2"]


async def test_all_is_unmet_by_one_failure_and_still_tells_how_a_sent_write_ended(gate, tool, uid):
    write, quote, other = tool.hold("/charge"), tool.hold("/quotes/0"), tool.hold("/quotes/1")
    posted = batch(gate, uid, call("charge", "POST /charge"), *QUOTES[:2])
    write, quote, other = await write, await quote, await other
    quote.answer(404)
    await until(lambda: other.hung_up, "the other read to be cancelled")
    write.answer(201)
    done = await result(posted)
    assert done["outcome"] == "unmet"
    assert states(done) == {"charge": "committed", "q0": "failed", "q1": "failed"}


async def test_a_quorum_is_met_without_the_slowest_whose_read_is_cancelled(gate, tool, uid):
    slowest = tool.hold("/quotes/1")
    second = tool.hold("/quotes/2")
    posted = batch(gate, uid, *QUOTES, gather={"rule": "quorum", "count": 2})
    slowest = await slowest
    (await second).answer()
    done = await result(posted)
    assert (done["outcome"], counted(done)) == ("met", ["q0", "q2"])
    assert (states(done)["q1"], done["branches"]["q1"]["cancelled"]) == ("failed", "rule met")
    await until(lambda: slowest.hung_up)


async def test_a_quorum_is_unmet_as_soon_as_it_is_out_of_reach(gate, tool, uid):
    posted = batch(gate, uid, *QUOTES, gather={"rule": "quorum", "count": 2})
    for quote in (await held_quotes(tool))[:2]:
        quote.answer(500)
    assert (await result(posted))["outcome"] == "unmet"


async def test_first_takes_the_first_reply_that_is_verified(gate, tool, uid):
    gather = {"rule": "first", "verified": "response.body.price > `0`"}
    posted = batch(gate, uid, *QUOTES, gather=gather)
    quick, sound, _ = await held_quotes(tool)
    quick.answer(json={"price": 0})
    await until_member(gate, uid, "q0", "committed")
    sound.answer(json={"price": 9})
    done = await result(posted)
    assert (done["outcome"], counted(done), states(done)["q0"]) == ("met", ["q1"], "committed")
    assert done["branches"]["q1"]["body"] == {"price": 9}


@pytest.mark.parametrize("gather", [{"rule": "first"}, {"rule": "quorum", "count": 1}])
async def test_a_repeat_of_a_race_that_was_won_makes_no_second_winner(gate, tool, uid, gather):
    # They share a resource, so they run in turn: one fails, one wins, and one is never sent.
    calls = [call(name, f"POST /count/{uid}/{name}") for name in ("full", "won", "spare")]
    tool.answer(429)
    first = await result(batch(gate, uid, *calls, gather=gather))
    again = await result(batch(gate, uid, *calls, gather=gather))
    assert (again["outcome"], counted(again), states(again)) == ("met", ["won"], states(first))
    assert again["branches"]["won"]["replayed"]
    assert [path.rpartition("/")[2] for path in tool.paths] == ["full", "won"]


async def test_a_repeat_makes_no_second_winner_while_the_first_is_at_the_tool(gate, tool, uid):
    calls = [call(name, f"POST /count/{uid}/{name}") for name in ("full", "won")]
    tool.answer(429, path=f"/count/{uid}/full")
    held, first = tool.hold(f"/count/{uid}/won"), batch(gate, uid, *calls, gather="first")
    won = await held
    await first.leave()
    again = batch(gate, uid, *calls, gather="first")
    await gate.until_waiting(resource=1)
    won.answer()

    assert counted(await result(again)) == ["won"]
    assert [path.rpartition("/")[2] for path in tool.paths] == ["full", "won"]


async def test_a_repeat_makes_no_second_winner_while_the_first_waits_for_a_lock(gate, tool, uid):
    calls = [call(name, f"POST /count/{uid}/{name}") for name in ("full", "won")]
    held_full, held_other = (tool.hold(f"/count/{uid}/{name}") for name in ("full", "other"))
    first = batch(gate, uid, *calls, gather="first")
    full = await held_full
    outsider = gate.post(f"/count/{uid}/other", auth="another")
    await gate.until_waiting(resource=1)
    full.answer(429)
    other = await held_other
    await until_member(gate, uid, "won", "waiting")
    again = batch(gate, uid, *calls, gather="first")
    await gate.until_waiting(resource=2)
    other.answer()
    await outsider

    assert [counted(await result(each)) for each in (first, again)] == [["won"], ["won"]]
    assert [path.rpartition("/")[2] for path in tool.paths] == ["full", "other", "won"]


async def test_a_repeat_tries_the_next_call_if_the_one_at_the_tool_fails(gate, tool, uid):
    calls = [call(name, f"POST /count/{uid}/{name}") for name in ("full", "won")]
    held, first = tool.hold(f"/count/{uid}/full"), batch(gate, uid, *calls, gather="first")
    full = await held
    await first.leave()
    again = batch(gate, uid, *calls, gather="first")
    await gate.until_waiting(resource=1)
    full.answer(402)
    assert counted(await result(again)) == ["won"]


async def test_a_race_stays_won_after_another_batch_in_its_group(gate, tool, uid):
    calls = [call(name, f"POST /count/{uid}/{name}") for name in ("full", "won")]
    tool.answer(429)
    await batch(gate, uid, *calls, gather="first")
    await batch(gate, uid, QUOTES[0])
    again = await result(batch(gate, uid, *calls, gather="first"))
    assert (again["outcome"], counted(again)) == ("met", ["won"])
    assert len(tool.arrivals("/count")) == 2


async def test_a_reply_that_cannot_be_read_is_not_verified(gate, tool, uid):
    tool.answer(body=b"{", headers={"Content-Type": "application/json"})
    gather = {"rule": "all", "verified": "!(response.body.error)"}
    assert (await result(batch(gate, uid, QUOTES[0], gather=gather)))["outcome"] == "unmet"


async def test_once_decided_a_sent_write_runs_on_and_unsent_members_are_withdrawn(gate, tool, uid):
    blocker = tool.hold("/stock")
    outside = gate.put(f"/stock/{uid}", json="outside")
    blocker = await blocker
    charge, quote = tool.hold("/charge"), tool.hold("/quotes")
    calls = [
        call("charge", "POST /charge"),
        call("email", "POST /email", "charge"),
        call("queued", f"PUT /stock/{uid}"),
        QUOTES[0],
    ]
    posted = batch(gate, uid, *calls, gather="first")
    charge = await charge
    await gate.until_waiting(resource=1)
    (await quote).answer()
    done = await result(posted)
    assert states(done) == {
        "charge": "sent",
        "email": "failed",
        "queued": "failed",
        "q0": "committed",
    }

    blocker.answer(), charge.answer()
    await outside
    members = (await until_member(gate, uid, "charge", "committed"))["members"]
    assert not charge.hung_up
    assert sorted(tool.paths) == ["/charge", "/quotes/0", f"/stock/{uid}"]
    honoured = {n: [c["honoured"] for c in m["cancellations"]] for n, m in members.items()}
    assert honoured == {"charge": [False], "queued": [True], "email": [], "q0": []}


async def test_deadline_takes_all_that_come_in_time(gate, tool, uid):
    last = tool.hold("/quotes/2")
    posted = batch(gate, uid, *QUOTES, gather={"rule": "deadline", "deadline": "1m"})
    await until_member(gate, uid, "q0", "committed")
    (await last).answer()
    assert counted(await result(posted)) == ["q0", "q1", "q2"]


@pytest.mark.parametrize(("rule", "outcome"), [("deadline", "met"), ("all", "unmet")])
async def test_a_deadline_ends_the_wait(gate, tool, uid, rule, outcome):
    await batch(gate, uid, QUOTES[0])  # a replay is in time on any machine
    tool.serve("/quotes/1", lambda arrival: None)
    done = await result(batch(gate, uid, *QUOTES[:2], gather={"rule": rule, "deadline": "400ms"}))
    assert (done["outcome"], counted(done)) == (outcome, ["q0"])
    assert done["branches"]["q1"]["cancelled"] == "deadline"


async def test_a_deadline_that_nothing_meets_is_unmet(gate, tool, uid):
    tool.serve("/quotes", lambda arrival: None)
    done = await result(batch(gate, uid, *QUOTES, gather={"rule": "deadline", "deadline": "50ms"}))
    assert (done["outcome"], done["retry"]) == ("unmet", ["q0", "q1", "q2"])


REQUIRED = {
    "by the call": (FRAUD | {"required": True}, {"gather": "first"}),
    "by its route": (call("fraud", "GET /audit", required=False), {"gather": "first"}),
    "by the workflow": (FRAUD, {"workflow": "quotes"}),
}


@pytest.mark.parametrize(("status", "outcome"), [(200, "met"), (403, "unmet")])
@pytest.mark.parametrize("how", REQUIRED)
async def test_no_rule_is_met_without_a_required_member(gate, tool, uid, how, status, outcome):
    check, rules = REQUIRED[how]
    held = tool.hold(check["path"])
    posted = batch(gate, uid, QUOTES[0], check, **rules)
    await until_member(gate, uid, "q0", "committed")
    (await held).answer(status)
    done = await result(posted)
    assert (done["outcome"], done["branches"]["fraud"]["status"]) == (outcome, status)


async def test_a_workflow_brings_its_rules(gate, tool, uid):
    fraud = tool.hold("/fraud")
    calls = call("charge", "POST /charge"), call("reserve", "POST /reserve/a"), FRAUD
    posted = batch(gate, uid, *calls, workflow="checkout")
    await until_member(gate, uid, "reserve", "committed")
    (await fraud).answer(403)
    done = await result(posted)
    assert (done["workflow"], done["on_failure"]) == ("checkout", "compensate")
    assert sorted(tool.paths) == ["/fraud", "/release/a", "/reserve/a"]
    assert (await trace(gate, uid))["workflow"] == "checkout"


async def test_an_unknown_member_leaves_its_rule_and_its_dependents_undecided(gate, tool, uid):
    slow = tool.hold("/slow")
    calls = call("slow", "POST /slow"), call("email", "POST /email", "slow")
    done = await result(batch(gate, uid, *calls))
    assert (done["outcome"], done["retry"]) == ("undecided", ["email"])
    assert errors(done) == {"slow": "completion_unknown", "email": "dependency_pending"}

    (await slow).answer()
    await until_trace(gate, uid, lambda whole: whole["outcome"] == "unmet")
    assert (await result(batch(gate, uid, *calls)))["outcome"] == "met"
    assert tool.paths == ["/slow", "/email"]

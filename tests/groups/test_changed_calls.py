"""A changed call that its batch never reaches must not pass for the earlier call of its name."""

from tests.groups.kit import batch, call, errors, result, states


def pay(name, order, *after):
    return call(name, "POST /charge", *after, json={"order": order})


def shown_as_done(done):
    branches = done["branches"].items()
    return [n for n, b in branches if b["state"] == "committed" or b["counted"] or b["body"]]


async def test_a_changed_call_behind_a_refused_one_is_refused_too(gate, tool, uid):
    original = pay("first", "A"), pay("second", "B", "first")
    await batch(gate, uid, *original)
    again = await result(batch(gate, uid, pay("first", "C"), pay("second", "D", "first")))
    assert (len(tool.ledger), shown_as_done(again), again["retry"]) == (2, [], [])
    assert errors(again) == {"first": "key_reused", "second": "key_reused"}

    same = await result(batch(gate, uid, *original))
    assert (len(tool.ledger), same["outcome"], errors(same)) == (2, "met", {})


async def test_an_unchanged_call_behind_a_refused_one_is_still_committed(gate, tool, uid):
    rest = pay("second", "B", "first"), pay("third", {"$expr": "results.second.status"}, "second")
    rest[1]["after"].append("first")
    await batch(gate, uid, pay("first", "A"), *rest)
    again = await result(batch(gate, uid, pay("first", "C"), *rest))
    assert len(tool.ledger) == 3
    assert states(again) == {"first": "failed", "second": "committed", "third": "committed"}


async def test_calls_that_use_the_result_of_a_refused_one_are_refused_too(gate, tool, uid):
    second = pay("second", {"$expr": "results.first.body.n"}, "first")
    third = pay("third", {"$expr": "results.second.body.n"}, "second")
    await batch(gate, uid, third, second, pay("first", "A"))
    again = await result(batch(gate, uid, third, second, pay("first", "C")))
    assert (len(tool.ledger), shown_as_done(again)) == (3, [])
    assert set(errors(again).values()) == {"key_reused"}


async def test_a_call_that_uses_a_changed_read_which_failed_is_not_shown_as_done(gate, tool, uid):
    charge = pay("charge", {"$expr": "results.quote.body.n"}, "quote")
    await batch(gate, uid, call("quote", "GET /quotes/1"), charge)
    tool.answer(404, path="/quotes/2")
    again = await result(batch(gate, uid, call("quote", "GET /quotes/2"), charge))
    assert len(tool.arrivals("/charge")) == 1
    assert "charge" not in shown_as_done(again)


async def test_a_changed_winner_of_a_race_never_meets_the_rule(gate, tool, uid):
    await batch(gate, uid, pay("only", "A"), gather="first")
    for _ in range(2):
        again = await result(batch(gate, uid, pay("only", "C"), gather="first"))
        assert (len(tool.ledger), again["outcome"], shown_as_done(again)) == (1, "unmet", [])


async def test_a_reworded_call_with_the_key_of_its_route_is_still_committed(gate, tool, uid):
    second = call("second", f"POST /pay/{uid}", "first")
    await batch(gate, uid, pay("first", "A"), second)
    again = await result(batch(gate, uid, pay("first", "C"), second | {"json": {"note": "again"}}))
    assert (len(tool.ledger), states(again)["second"]) == (2, "committed")

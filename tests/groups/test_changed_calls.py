"""A changed call that its batch never reaches must not pass for the earlier call of its name."""

from tests.groups.kit import batch, call, errors, result, states, undoable, until_member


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
    for _ in range(2):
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


async def test_a_changed_winner_that_uses_a_result_is_refused_every_time(gate, tool, uid):
    def post(order):
        charge = pay("charge", [order, {"$expr": "results.quote.body.n"}], "quote")
        calls = call("quote", "GET /quotes/1"), charge
        return result(batch(gate, uid, *calls, gather={"rule": "quorum", "count": 2}))

    await post("A")
    for _ in range(2):
        again = await post("B")
        assert (again["outcome"], errors(again)) == ("unmet", {"charge": "key_reused"})
    same = await post("A")
    assert (same["outcome"], same["branches"]["charge"]["replayed"]) == ("met", True)
    assert len(tool.arrivals("/charge")) == 1


async def test_a_changed_expression_that_finds_nothing_is_not_the_old_call(gate, tool, uid):
    first, nothing = pay("first", "A"), {"$expr": "results.first.body.nothing"}
    await batch(gate, uid, first, pay("second", "B", "first"))
    again = await result(batch(gate, uid, first, pay("second", nothing, "first")))
    assert (len(tool.ledger), again["outcome"], shown_as_done(again)) == (2, "unmet", ["first"])


async def test_a_changed_call_with_an_unchanged_result_is_compared_out_of_turn(gate, tool, uid):
    def post(second, third):
        last = pay("third", [third, {"$expr": "results.first.body.n"}], "first", "second")
        return result(batch(gate, uid, pay("first", "A"), pay("second", second, "first"), last))

    await post("B", "C")
    assert errors(await post("X", "C")) == {"second": "key_reused"}
    assert errors(await post("X", "Y")) == {"second": "key_reused", "third": "key_reused"}
    assert len(tool.ledger) == 3


async def test_a_changed_batch_is_not_shown_the_charge_of_one_that_it_overlaps(gate, tool, uid):
    def post(order):
        quote = call("quote", f"GET /quotes/{order}")
        reserve = call("reserve", f"POST /reserve/{order}", "quote")
        return undoable(gate, uid, quote, reserve, pay("charge", order, "reserve"))

    held = tool.hold("/reserve/A")
    first = post("A")
    await held
    quoted = tool.hold("/quotes/B")
    second = post("B")
    await quoted  # It has read the group, which has no charge yet.
    (await held).answer()
    await until_member(gate, uid, "charge", "committed")
    (await quoted).answer()
    first, second = await result(first), await result(second)
    assert (first["outcome"], shown_as_done(second)) == ("met", ["quote"])
    assert first["branches"]["quote"]["body"] != second["branches"]["quote"]["body"]
    assert [arrival.json for arrival in tool.arrivals("/charge")] == [{"order": "A"}]


async def test_a_changed_read_has_not_won_the_race_that_its_name_won(gate, tool, uid):
    def post(quote):
        calls = call("quote", f"GET /quotes/{quote}"), pay("charge", "A")
        return result(batch(gate, uid, *calls, gather={"rule": "first"}))

    tool.answer(402, path="/charge")
    held = tool.hold("/quotes/1")
    posted = batch(
        gate, uid, call("quote", "GET /quotes/1"), pay("charge", "A"), gather={"rule": "first"}
    )
    quote = await held
    await until_member(gate, uid, "charge", "failed")
    quote.answer()
    assert (await result(posted))["outcome"] == "met"
    tool.answer(404, path="/quotes/2")
    assert ((await post(2))["outcome"], len(tool.arrivals("/charge"))) == ("met", 2)


async def test_an_unreached_call_does_not_show_another_credentials_write(gate, tool, uid):
    charge = pay("charge", {"$expr": "results.quote.body.n"}, "quote", "check")
    calls = call("quote", "GET /quotes/1"), call("check", "GET /fraud", "quote"), charge
    for who, status in (("a", 200), ("b", 404)):
        tool.answer(path="/quotes/1", json={"n": 5})
        tool.answer(status, path="/fraud")
        done = await result(batch(gate, uid, *calls, auth=uid + who))
    assert (errors(done)["charge"], states(done)["charge"]) == ("caller_mismatch", "unknown")
    assert len(tool.arrivals("/charge")) == 1


async def test_the_repeat_of_a_race_that_a_filled_in_read_helped_win_sends_no_loser(
    gate, tool, uid
):
    quote = call("quote", "GET /quotes/1", "find")
    quote["path"] = ["quotes", {"$expr": "results.find.status"}]
    writes = call("a", "POST /email", "quote"), pay("b", "B", "quote")
    calls, gather = (call("find", "GET /fraud"), quote, *writes), {"rule": "quorum", "count": 3}
    tool.answer(402, path="/charge")
    held, first = tool.hold("/email"), batch(gate, uid, *calls, gather=gather)
    email = await held
    await until_member(gate, uid, "b", "failed")
    email.answer()
    await first

    again = await result(batch(gate, uid, *calls, gather=gather))

    assert (again["outcome"], len(tool.arrivals("/charge"))) == ("met", 1)


async def test_a_call_that_reads_an_unknown_result_is_not_the_earlier_one(gate, tool, uid):
    await batch(gate, uid, pay("charge", "A"))
    tool.drop("/email")
    charge = pay("charge", {"$expr": "results.order.body.n"}, "order")
    again = await result(batch(gate, uid, call("order", "POST /email"), charge))
    assert (shown_as_done(again), errors(again)["charge"]) == ([], "key_reused")

"""The API and the command say what became of a decision, and keep what is owed in the queue."""

import asyncio
import json
from threading import Event

import pytest

from proxy.cli import decisions
from tests.groups import kit
from tests.groups.kit import call, queue, until_compensation
from tests.recovery.operating import Operator
from tests.support.link import Link
from tests.support.step_link import StepLink
from tests.support.tool import Tool
from tests.support.waiting import until

CHAIN = call("a", "POST /reserve/a"), call("b", "POST /reserve/b", "a")
BESIDE, CHARGE = call("c", "POST /reserve/c"), call("charge", "POST /charge")


@pytest.fixture(scope="module")
async def link(redis_server):
    async with StepLink(redis_server.url) as link:
        yield link


@pytest.fixture(scope="module")
async def gate(module_sidecars, link):
    return await module_sidecars.start(
        "defaults: {settle: 0}" + kit.CONFIG, store={"url": link.url}
    )


@pytest.fixture
def operator(gate, tool):
    return Operator(gate, tool)


@pytest.fixture
async def stuck(gate, tool, uid):
    """The refused compensation of `b`, for which `a` waits."""
    tool.answer(402, path="/charge")
    tool.answer(403, path="/release/b", json={"error": "packed"})
    await kit.undoable(gate, uid, *CHAIN, CHARGE)
    return tool.ledger[-1].id


async def queued(gate):
    return {item["id"]: item.get("attention") for item in await queue(gate)}


async def test_a_decision_whose_step_may_have_run_is_unknown(gate, link, operator, uid):
    lost = await operator.lose(uid, "/charge")
    link.fail("resolve", "after", times=2)
    one = await operator.resolve(lost, "committed", by="Ann")
    assert (one.status, one.code, one.json["result"]) == (503, "store_unavailable", "unknown")
    again = {"ids": [lost], "state": "committed", "decision_id": one.json["decision_id"]}
    for result in ("unknown", "resolved"):
        [row] = (await gate.admin.post("/api/effects/resolve", json=again)).json["items"]
        assert row["result"] == result
    assert [event.get("by") for event in (await gate.effect(lost))["history"]].count("Ann") == 1


@pytest.mark.extended
async def test_the_command_repeats_a_request_whose_answer_is_lost(gate, operator, uid):
    lost = await operator.lose(uid, "/charge")
    async with Link(gate.admin.url) as way:
        way.lose_next_reply(to=b"/resolve")
        done = await operator.command("resolve", lost, "failed", "--admin", way.url)
    assert (way.lost, done.exit_code, done.stdout.split()[-2:]) == (1, 0, ["resolved", "failed"])


@pytest.mark.extended
async def test_the_command_asks_until_it_has_the_true_result(link, operator, uid):
    lost = await operator.lose(uid, "/charge")
    link.fail("resolve", "after")
    done = await operator.command("resolve", lost, "committed")
    assert "may have been recorded" in done.stderr
    assert (done.exit_code, done.stdout.split()[-2:]) == (0, ["resolved", "committed"])


@pytest.mark.parametrize(("state", "exit_code"), [("committed", 0), ("failed", 1)])
async def test_the_second_operator_is_told_of_the_first(gate, operator, uid, state, exit_code):
    lost = await operator.lose(uid, "/charge")
    await operator.command("resolve", lost, "committed", "--by", "Ann\x1b[2J", "-m", uid)
    second = await operator.command("resolve", lost, state, "--by", "Bob", "-m", "mine")
    assert second.exit_code == exit_code
    for text in (r"Ann\x1b[2J resolved it as committed", uid, "No note or reply of yours"):
        assert text in second.stderr


async def test_the_second_to_acknowledge_a_group_is_told_of_the_first(gate, tool, operator, uid):
    tool.answer(422, path="/email")
    await kit.undoable(gate, uid, CHARGE, call("email", "POST /email", "charge"))
    [entry] = [item["id"] for item in await queue(gate) if item.get("group") == uid]
    for _ in range(2):
        decision = {"by": "Ann", "decision_id": uid}
        first = await gate.admin.post(f"/api/effects/{entry}/acknowledge", json=decision)
        assert first.json["result"] == "acknowledged"
    assert "Ann acknowledged it" in (await operator.command("acknowledge", entry)).stderr


@pytest.mark.parametrize("words", [("acknowledge", "{}"), ("resolve", "{}", "failed")])
async def test_a_compensation_stays_queued_while_others_wait_for_it(
    gate, tool, operator, uid, stuck, words
):
    assert (await operator.command(*(word.format(stuck) for word in words))).exit_code == 0
    assert (await queued(gate))[stuck] == "holds_up_undoing"
    assert "--rest undo" in (await operator.command("acknowledge", stuck)).stderr
    await operator.command("acknowledge", stuck, "--rest", "Undo")
    undoing = (await until_compensation(gate, uid, "partial"))["compensation"]
    assert (undoing["members"], undoing["left"]) == (["a"], ["b"])
    assert stuck not in await queued(gate)
    assert (await operator.command("retry", stuck)).exit_code == 1
    assert [arrival.path for arrival in tool.arrivals("/release")] == ["/release/b", "/release/a"]


async def test_keeping_the_rest_spares_only_what_waited_for_that_one(gate, tool, operator, uid):
    tool.answer(402, path="/charge")
    tool.answer(403, path="/release/b")
    tool.answer(403, path="/release/d")
    await kit.undoable(gate, uid, *CHAIN, BESIDE, call("d", "POST /reserve/d", "c"), CHARGE)
    b, d = (tool.arrivals(f"/release/{name}")[0].id for name in "bd")
    await operator.command("acknowledge", b, "--rest", "keep")
    await operator.command("retry", d)
    undoing = (await until_compensation(gate, uid, "partial"))["compensation"]
    assert (sorted(undoing["members"]), undoing["left"]) == (["c", "d"], ["a", "b"])
    assert not tool.arrivals("/release/a")


async def test_a_repeated_retry_is_sent_once(gate, tool, operator, uid, stuck):
    shown = json.loads((await operator.command("show", stuck, "--json")).stdout)
    assert shown["request"] == {"call": f"DELETE {tool.ledger[-1].target}"}
    assert shown["answer"] == {"status": 403, "body": "error: packed"}
    assert "packed" in (await operator.command("show", stuck)).stdout

    tool.answer(403, path="/release/b")
    for _ in range(2):
        retried = await gate.admin.post(f"/api/effects/{stuck}/retry", json={"decision_id": uid})
        assert retried.json["result"] == "retried"
        await gate.until_state(stuck, "failed")
    late = {"sequence": shown["latest_sequence"]}
    assert (await gate.admin.post(f"/api/effects/{stuck}/retry", json=late)).code == "not_latest"
    assert len(tool.arrivals("/release")) == 2


async def test_only_a_follow_up_is_sent_again_by_an_operator(gate, tool, operator, uid):
    lost = await operator.lose(uid, "/charge")
    assert (await gate.admin.post(f"/api/effects/{lost}/retry")).code == "not_in_question"
    assert (await gate.effect(lost))["state"] == "unknown"


@pytest.mark.extended
async def test_a_command_that_asks_again_does_not_fail_a_later_attempt(
    gate, link, tool, operator, uid, monkeypatch
):
    is_pausing, may_go_on = Event(), Event()
    monkeypatch.setattr(decisions, "sleep", lambda _: (is_pausing.set(), may_go_on.wait(30)))
    lost = await operator.lose(uid, "/charge")
    link.fail("resolve", "before")
    command = asyncio.create_task(operator.command("resolve", lost, "failed"))
    await until(is_pausing.is_set)
    await operator.resolve(lost, "failed")
    assert await operator.lose(uid, "/charge") == lost  # This time the tool did it.
    may_go_on.set()
    done = await command
    await gate.post("/charge", json=uid, key=uid)
    assert len(tool.ledger) == 2
    assert done.exit_code == 1 and "not this effect's latest" in done.stderr


@pytest.mark.extended
async def test_a_gateways_error_is_no_refusal(gate, operator, uid):
    async def pass_on(arrival):
        if arrival.method == "GET" and "Authorization" not in arrival.headers:
            return arrival.answer(401, json={"code": "unauthorized"})
        answer = await gate.admin.post(arrival.target, body=arrival.body)
        if len(gateway.arrivals(arrival.path)) == 1:
            return arrival.answer(504, json={"detail": "The upstream timed out."})
        return arrival.answer(json=answer.json)

    lost = await operator.lose(uid, "/charge")
    async with Tool() as gateway:
        gateway.serve("", pass_on)
        done = await operator.command("resolve", lost, "committed", "--admin", gateway.url)
    assert (done.exit_code, done.stdout.split()[-2:]) == (0, ["resolved", "committed"])

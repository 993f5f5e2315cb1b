"""Work that runs in lockstep ends as it would have alone, and in the order in which it came."""

import asyncio

import pytest

from policy.parts import finish
from proxy import lockstep
from proxy.lockstep import MOST_TOGETHER, in_lockstep


def work(name, parts, done):
    for part in range(1, parts):
        done.append(f"{name}{part}")
        yield
    done.append(f"{name}{parts}")
    return name


def broken():
    yield
    raise ValueError("broken")


def test_alone_its_parts_follow_one_another():
    done = []
    assert finish(work("a", 3, done)) == "a"
    assert done == ["a1", "a2", "a3"]


async def test_together_each_part_runs_for_all_before_the_next():
    done = []
    results = await asyncio.gather(*(in_lockstep(work(name, 2, done)) for name in "abc"))
    assert results == ["a", "b", "c"]
    assert done == ["a1", "b1", "c1", "a2", "b2", "c2"]


async def test_short_work_does_not_overtake_long_work():
    count, resumed = 3 * MOST_TOGETHER + 1, []

    async def call(number):
        resumed.append(await in_lockstep(work(number, count - number, [])))

    await asyncio.gather(*map(call, range(count)))
    assert resumed == list(range(count))


async def test_an_error_ends_only_its_own_work():
    before, failing, after = map(in_lockstep, [work("a", 3, []), broken(), work("b", 3, [])])
    with pytest.raises(ValueError, match="broken"):
        await failing
    assert (await before, await after) == ("a", "b")


async def test_work_whose_caller_has_left_is_not_begun():
    done = []
    in_lockstep(work("a", 2, done)).cancel()
    assert await in_lockstep(work("b", 2, done)) == "b"
    assert done == ["b1", "b2"]


async def test_a_loop_that_is_never_idle_still_runs_it(monkeypatch):
    monkeypatch.setattr(lockstep, "_IDLE_TURN_S", 0)
    assert await in_lockstep(work("a", 2, [])) == "a"


async def test_an_idle_loop_does_not_wait_for_more(monkeypatch):
    monkeypatch.setattr(lockstep, "LONGEST_WAIT_S", 3600)
    monkeypatch.setattr(lockstep, "_IDLE_TURN_S", 60)
    assert await in_lockstep(work("a", 2, [])) == "a"


async def test_a_backlog_that_is_due_ends_in_one_turn(monkeypatch):
    monkeypatch.setattr(lockstep, "LONGEST_WAIT_S", 0)
    futures = [in_lockstep(work(number, 2, [])) for number in range(10 * MOST_TOGETHER)]
    await futures[0]
    assert all(future.done() for future in futures)


async def test_work_runs_at_once_only_if_it_passes_no_other():
    done = []
    assert in_lockstep(work("a", 1, done), at_once=True).result() == "a"
    await asyncio.gather(
        in_lockstep(work("b", 1, done)), in_lockstep(work("c", 1, done), at_once=True)
    )
    assert done == ["a1", "b1", "c1"]

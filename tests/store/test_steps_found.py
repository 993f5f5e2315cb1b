"""Orders of steps in which the state machine of test_steps.py once found a fault."""

import pytest

from store.lease import OpenAttempt
from store.steps import CallEnd
from tests.store.model.contracts import SETTLE_MS, terms_of
from tests.store.model.rig import LEASE_MS, run_step
from tests.store.model.world import World


@pytest.fixture
def world(redis_server):
    with redis_server.client() as client:
        world = World(client)
        yield world
        world.wind_up()


def test_a_read_that_is_turned_away_twice_joins_its_group_once(world):
    world.withdraw(world.begin(terms_of("email", name="y"), stop_before_sent=True))

    read = world.begin(terms_of("get", name="x", after="y"), timing="twice")

    assert read.instruction.code == "dependency_failed"
    assert world.rig.client.hget(f"{world.shard.prefix}group:g", "size") == b"2"


def test_a_failed_effect_is_not_tried_again_once_its_duplicate_has_happened(world):
    for key, answer in (("first", "429"), ("second", "200")):
        call = world.begin(terms_of("email", key=key))
        world.send(call, answer)
        world.reply(call)

    retry = world.begin(terms_of("email", key="first"))

    assert (retry.instruction.code, retry.effect.id) == ("already_done", call.effect.id)


def test_a_twin_that_adopts_an_effect_twice_makes_no_other(world):
    first = world.begin(terms_of("inferred"))
    world.send(first, "429")
    twin = world.begin(terms_of("inferred"))
    world.reply(first, delivered=False)

    world.ask(twin, timing="twice")

    assert (twin.instruction.kind, twin.effect.id) == ("send", first.effect.id)


def test_a_caller_that_adopted_an_effect_unawares_lets_go_of_it(world):
    first = world.begin(terms_of("inferred"))
    twin = world.begin(terms_of("inferred"))
    world.leave(first)
    world.ask(twin, timing="late")
    admission, withdrawal, answer = world.post

    for step in (admission, answer, withdrawal):
        world.arrive(step)

    assert world.rig.effect(first.effect.id).delivery == "abandoned"


def test_an_earlier_attempt_that_was_restored_ends_with_its_worker(world):
    first, mortal = world.begin(terms_of("put", key="k")), world.workers[0]
    world.send(first)
    mortal.lease.keep(
        OpenAttempt(first.token, first.effect.id, first.work.sequence, first.work.terms)
    )
    mortal.is_frozen = True
    for _ in range(3):
        world.pass_time(LEASE_MS)
        world.sweep(worker=1)
    retry = world.begin(terms_of("put", key="k"), worker=1)
    world.send(retry)
    world.reply(retry)
    world.thaw(mortal)
    world.time_out(first)
    assert world.rig.effect(first.effect.id).attempts[0].open

    world.kill(mortal)
    for pause_ms in (*[LEASE_MS] * 4, SETTLE_MS + 1):
        world.pass_time(pause_ms)
        world.sweep()

    assert world.begin(terms_of("put", key="next")).instruction.kind == "send"


def test_a_202_that_the_store_hears_of_late_leaves_its_unknown_effect_abandoned(world):
    accepted = world.begin(terms_of("refund"), defer=True)
    world.sweep()
    delivery = world.calls[-1]
    world.send(delivery, "500 after the commit")
    world.reply(delivery)
    world.resolve(world.rig.effect(accepted.effect.id))

    end = CallEnd(accepted.effect.id, accepted.token, "answered")
    run_step(world.ledger.answered, world.shard, end, accepted.effect.terms)
    twin = world.begin(terms_of("refund"))

    if twin.phase == "cleared":
        world.send(twin)
    assert len(world.tool.ledger) == 1

"""Workers that act on a group at once. The steps are run by hand, in the unlucky order."""

import pytest
import redis

from policy import identity
from policy.effect import EffectClass, State
from policy.terms import Membership, Name, Terms
from store.groups import GroupLedger
from store.steps import Admission, Ending
from tests.store.model.rig import Rig, Worker, finish, run_step


class Store:
    def __init__(self, client):
        self._rig = Rig(client)
        self._lease = Worker(self._rig, "w").lease
        self.group = GroupLedger.named(self._rig.ledger, "", "g")

    def admit(self, terms, **fields):
        shard, terms.retain_ms = self._rig.shard, 60_000
        admission = Admission(self._lease.new_token(), 0, shard.new_effect_id(), terms, **fields)
        return run_step(self._rig.ledger.admit, shard, admission)

    def send(self, name):
        member = Membership(Name(identity.group_id("", "g"), "g"), name)
        return self.admit(Terms("shop", "hold", EffectClass.COMPENSATABLE, member=member)).effect

    def commit(self, effect):
        ending = Ending(effect.id, effect.sequence, State.COMMITTED)
        return run_step(self._rig.ledger.record, self._rig.shard, ending, None)

    def follow_up(self, served, *, undoes):
        terms = Terms("shop", "after", EffectClass.IRREVERSIBLE, serves=served.id, undoes=undoes)
        return self.admit(terms, defer=True).instruction.kind

    def read(self):
        return finish(self.group.read())

    def close(self, as_read, effect):
        return finish(self.group.close(as_read, [effect.id]))


@pytest.fixture
def store(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield Store(client)


def test_a_group_is_not_closed_on_a_reading_that_misses_a_sent_member(store):
    first = store.commit(store.send("a"))
    as_read = store.read()
    store.send("b")
    assert not store.close(as_read, first)
    assert store.read().closed_at is None


def test_a_confirmation_that_loses_to_the_closing_leaves_room_for_one_compensation(store):
    held = store.commit(store.send("a"))
    assert store.close(store.read(), held)
    kinds = [store.follow_up(held, undoes=undoes) for undoes in (False, True, True)]
    assert kinds == ["refuse", "accept", "refuse"]


def test_a_closing_that_loses_to_a_confirmation_undoes_nothing(store):
    held = store.commit(store.send("a"))
    as_read = store.read()
    assert store.follow_up(held, undoes=False) == "accept"
    assert not store.close(as_read, held)
    assert store.follow_up(held, undoes=True) == "refuse"

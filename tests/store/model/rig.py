"""The real ledger and its Lua on a real server, with a clock that the test sets.

Wake-ups go into a set per worker instead of being published, so the test can tell who was woken.
"""

import atexit
import functools
import uuid

import uvloop

from store.lease import Lease
from store.ledger import Ledger
from store.shards import Shards

CLOCK = "redis_call('TIME')"
LEASE_MS = 100_000
START_MS = 4_000_000_000_000  # In the future, or the server would expire some keys at once.


_loop = uvloop.new_event_loop()
atexit.register(_loop.close)
finish = _loop.run_until_complete  # Hypothesis cannot await


def run_step(step, *args):
    """`finish` for a step that joins a shared run, which it can do only inside the event loop."""

    async def run():
        return await step(*args)

    return finish(run())


@functools.cache
def _with_clock(client, source):
    assert source.count(CLOCK) == 1
    source = source.replace(CLOCK, "{ 0, KEYS[2] }")
    return client.script_load(source.replace("'PUBLISH', key('wake'", "'SADD', key('wake'"))


class Rig:
    """Stands in for the ledger's connection. `client` is a blocking redis-py client."""

    def __init__(self, client, now_ms=START_MS):
        self.client, self.now_ms = client, now_ms
        self.shards = Shards(uuid.uuid4().hex, tenants=False)
        self.shard = self.shards.first
        self.ledger = Ledger(self, self.shards)

    def run(self, script, key, *args, replicated=False):
        return _loop.create_task(self._run(script, key, args))

    async def _run(self, script, key, args):
        digest = _with_clock(self.client, script.source)
        reply = self.client.evalsha(digest, 2, key, self.now_ms * 1000, *args)
        for share in reply if isinstance(reply, list) else ():
            assert not isinstance(share, Exception), f"{script.name} failed: {share}"
        return reply

    def flush(self):
        """Nothing is ever queued here."""

    def key_names(self, pattern="*"):
        prefix = self.shard.prefix
        return sorted(
            key.decode().removeprefix(prefix) for key in self.client.keys(prefix + pattern)
        )

    def members(self, zset):
        return {member.decode() for member in self.client.zrange(self.shard.prefix + zset, 0, -1)}

    def effect(self, effect_id):
        shown = finish(self.ledger.show(effect_id))
        return shown and shown.effect

    def effects(self):
        return [self.effect(key.removeprefix("effect:")) for key in self.key_names("effect:*")]


class Worker:
    """A lease, judged by the rig's clock."""

    def __init__(self, rig, name):
        self._rig, self.name = rig, name
        self.lease = Lease(rig, rig.shard, name, LEASE_MS / 1000)
        self.is_frozen = False
        self.renew()

    def renew(self):
        finish(self.lease.renew())
        self.lapses_at_ms = self._rig.now_ms + LEASE_MS

    def was_woken(self, token):
        """Since this was last asked."""
        return self._rig.client.srem(f"{self._rig.shard.prefix}wake:{self.name}", token) == 1

    def covers(self, token):
        return self._rig.now_ms < self.lapses_at_ms and self.lease.covers(token)

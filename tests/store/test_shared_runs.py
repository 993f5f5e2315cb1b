"""Calls share a run of a script, but not their faults."""

import asyncio
from dataclasses import dataclass

from store.connection import Script, StoreConnection
from store.shards import Shards
from store.shared_runs import SharedRuns

ECHO = Script("echo", "return ARGV")


@dataclass
class Number:
    text: str | None

    def pack(self):
        return (self.text.strip(),)

    def unpack(self, result):
        return int(result)


async def test_a_share_that_cannot_be_packed_or_unpacked_fails_alone(redis_server):
    steps = []
    connection = StoreConnection(redis_server.url)
    try:
        runs = SharedRuns(connection, ECHO, lambda name, seconds: steps.append(name), RuntimeError)
        shard = Shards("test", tenants=False).first
        futures = [runs.run(shard, Number(text)) for text in ("1", None, "3", "four", "5")]
        one, unpackable, three, unreadable, five = await asyncio.gather(
            *futures, return_exceptions=True
        )
    finally:
        await connection.close()
    assert (one, three, five) == (1, 3, 5)
    assert (type(unpackable), type(unreadable)) == (AttributeError, ValueError)
    assert steps == ["echo"]

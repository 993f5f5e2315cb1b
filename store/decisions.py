"""An operator's decisions other than resolutions. The rules are in lua/steps/queue/."""

import asyncio
import re
from typing import cast

from msgspec import msgpack

from policy.record import Effect
from policy.terms import Stored
from store.codec import pack, unpack_effect_if_any
from store.connection import Script
from store.ledger import Ledger
from store.scripts import load_step
from store.steps import Decided, OperatorDecision

_ACKNOWLEDGE = load_step("queue/acknowledge")
_ACKNOWLEDGE_GROUP = load_step("queue/acknowledge_group")
_RETRY = load_step("queue/retry")

_GROUP_ENTRY = re.compile(r"group:[0-9a-f]{32}")


class GroupAcknowledgement(Stored):
    at: int
    decision_id: str
    note: str | None = None
    by: str | None = None


async def acknowledge(ledger: Ledger, decision: OperatorDecision) -> tuple[Decided, Effect | None]:
    return await _decide(ledger, _ACKNOWLEDGE, decision)


async def retry(ledger: Ledger, decision: OperatorDecision) -> tuple[Decided, Effect | None]:
    return await _decide(ledger, _RETRY, decision)


async def acknowledge_group(
    ledger: Ledger, decision: OperatorDecision
) -> GroupAcknowledgement | None:
    """Gives the acknowledgement that stands, which may be an earlier one."""
    shards = ledger.shards.in_use if _GROUP_ENTRY.fullmatch(decision.id) else []
    steps = (ledger.run(_ACKNOWLEDGE_GROUP, shard, pack(decision)) for shard in shards)
    packed = next(filter(None, await asyncio.gather(*steps)), None)
    return msgpack.decode(packed, type=GroupAcknowledgement) if packed else None


async def _decide(
    ledger: Ledger, step: Script, decision: OperatorDecision
) -> tuple[Decided, Effect | None]:
    shard = ledger.shards.of_effect(decision.id)
    if shard is None:
        return "missing", None
    result, record = await ledger.run(step, shard, pack(decision))
    return cast(Decided, result.decode()), unpack_effect_if_any(record)

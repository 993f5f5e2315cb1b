"""Answers repeats from a store that can be read but takes no writes, such as a full one."""

from policy.problems import Code
from store.connection import StepError, StoreConnection, StoreUnavailable
from store.scripts import load_step
from store.shards import Shard
from store.shares import AdmitShare, pack_admission
from store.steps import Admission, Admitted

_RECALL = load_step("recall")
_REFUSALS_OF_REPEATS = (
    Code.ALREADY_DONE, Code.COMPLETION_UNKNOWN, Code.KEY_REUSED, Code.CALLER_MISMATCH,
)  # fmt: skip
_JOINER_RECHECK_MS = 250


async def recall(
    connection: StoreConnection, shard: Shard, admission: Admission
) -> Admitted | None:
    """What `admit` would say to a repeat. None for any other call, or if the store cannot tell."""
    try:
        result = await connection.run(_RECALL, shard.prefix, *pack_admission(admission))
    except (StoreUnavailable, StepError):
        return None
    admitted = AdmitShare(admission).unpack(result)
    instruction = admitted.instruction
    is_repeat = (
        instruction.kind in ("replay", "join", "unknown")
        or instruction.code in _REFUSALS_OF_REPEATS
    )
    if not (is_repeat and admitted.effect):
        return None
    instruction.recheck_ms = _JOINER_RECHECK_MS  # the store could not note whom to wake
    return admitted

"""One typed method per atomic step in an effect's life. The rules are in lua/steps/.

Every step is safe to run twice, and raises `StoreUnavailable` if it got no result, or an error.
"""

from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any, cast

from policy.messages import Reply
from policy.record import Effect
from policy.terms import Terms
from store.codec import (
    pack,
    pack_reply,
    unpack_effect,
    unpack_effect_if_any,
    unpack_reply,
)
from store.connection import Script, StepError, StoreConnection, StoreUnavailable
from store.scripts import load_step
from store.shards import Shard, Shards
from store.shared_runs import SharedRuns
from store.shares import AdmitShare, AnsweredShare, RecordShare
from store.steps import (
    Admission,
    Admitted,
    CallEnd,
    Ending,
    Resolution,
    Resolved,
    Shown,
    StepFailed,
    Swept,
    Withdrawal,
)

_ADMIT = load_step("admit", per_call=5)
_RECORD = load_step("record", per_call=3)
_WITHDRAW = load_step("withdraw")
_ANSWERED = load_step("answered", per_call=2)
_ABANDON = load_step("abandon")
_RESOLVE = load_step("resolve")
_SHOW = load_step("show")
_SWEEP = load_step("sweep")
_POSTPONE = load_step("postpone")


class Ledger:
    def __init__(
        self,
        connection: StoreConnection,
        shards: Shards,
        on_step: Callable[[str, float], None] = lambda name, seconds: None,
    ) -> None:
        self.shards = shards
        self._connection = connection
        self._on_step = on_step
        # A step would take a record of another format for a damaged one, and set it aside.
        self.knows_format = True
        self.on_error: Callable[[StepError], None] = lambda error: None
        self._admit = SharedRuns(connection, _ADMIT, on_step, self._failed, replicated=True).run
        self._record = SharedRuns(connection, _RECORD, on_step, self._failed).run
        self._answered = SharedRuns(connection, _ANSWERED, on_step, self._failed).run

    async def run(
        self, script: Script, shard: Shard, *args: bytes | str | int, replicated: bool = False
    ) -> Any:
        if not self.knows_format:
            raise StoreUnavailable("the store has not been reached yet, or is being upgraded")
        began = perf_counter()
        try:
            reply = await self._connection.run(script, shard.prefix, *args, replicated=replicated)
        except StepError as error:
            raise self._failed(error) from error
        self._on_step(script.name, perf_counter() - began)
        return reply

    def admit(
        self, shard: Shard, admission: Admission, sealed: bytes | None = None
    ) -> Awaitable[Admitted]:
        return self._admit(shard, AdmitShare(admission, sealed))

    def record(
        self, shard: Shard, ending: Ending, reply: Reply | None, terms: Terms | None = None
    ) -> Awaitable[Effect | None]:
        """The `terms` of the effect, as `admit` gave them, let the store take its short path."""
        return self._record(shard, RecordShare(ending, reply, terms))

    async def withdraw(self, shard: Shard, withdrawal: Withdrawal) -> Effect | None:
        return unpack_effect_if_any(await self.run(_WITHDRAW, shard, pack(withdrawal)))

    def answered(self, shard: Shard, end: CallEnd, terms: Terms | None = None) -> Awaitable[None]:
        """Queued at once, so that the store hears of it before the caller's next call.

        The effect's `terms` let the store take its short path.
        """
        return self._answered(shard, AnsweredShare(end, terms))

    async def abandon(
        self, shard: Shard, token: str, effect_id: str = "", ended_try: int = -1
    ) -> None:
        """For a call whose own step keeps failing. Its attempt `ended_try` becomes unknown."""
        await self.run(_ABANDON, shard, token, effect_id, ended_try)

    async def resolve(
        self, resolution: Resolution, reply: Reply | None = None
    ) -> tuple[Resolved, Effect | None]:
        shard = self.shards.of_effect(resolution.id)
        if shard is None:
            return "missing", None
        result, record = await self.run(_RESOLVE, shard, pack(resolution), pack_reply(reply))
        return cast(Resolved, result.decode()), unpack_effect_if_any(record)

    async def show(self, effect_id: str, *, whole: bool = False, wake: str = "") -> Shown | None:
        """`whole` adds the reply and the sealed request. The token `wake` is woken on news."""
        shard = self.shards.of_effect(effect_id)
        shown = shard and await self.run(_SHOW, shard, effect_id, int(whole), wake)
        if not shown:
            return None
        record, now_ms, reply, sealed = shown
        return Shown(unpack_effect(record), now_ms, unpack_reply(reply), sealed)

    async def sweep(self, shard: Shard, room: int, reserve_ms: int) -> Swept:
        next_ms, reserved_until, jobs, reports = await self.run(_SWEEP, shard, room, reserve_ms)
        jobs, reports = (
            [text.decode(errors="replace") for text in part] for part in (jobs, reports)
        )
        set_aside = dict(zip(reports[::2], reports[1::2], strict=True))
        return Swept(None if next_ms < 0 else next_ms, reserved_until, jobs, set_aside)

    async def postpone(
        self, shard: Shard, job: str, reserved_until: int, delay_ms: int
    ) -> int | None:
        return cast(int | None, await self.run(_POSTPONE, shard, job, reserved_until, delay_ms))

    def _failed(self, error: StepError) -> StepFailed:
        self.on_error(error)
        return StepFailed(str(error))

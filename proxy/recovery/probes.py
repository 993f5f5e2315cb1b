"""Asks a tool whether an unknown effect happened. A probe takes no lock and joins no queue."""

import asyncio
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from time import monotonic

from policy import gateways
from policy.config import Reconcile
from policy.effect import State
from policy.language.scope import Scope, header_field, reply_values
from policy.mcp.messages import FIRST_ROUND
from policy.messages import Headers, Reply, Request
from policy.problems import Problem
from policy.proof import NoProof, proven_state
from policy.record import Effect
from proxy.calls import evidence
from proxy.calls.sealed_request import SealedRequest, unseal
from proxy.protocols.dialects import dialect_of
from proxy.tasks import Tasks
from proxy.telemetry.log import log, log_soon, now
from proxy.tools import Tool
from proxy.upstream import NoAnswer, NotSent
from proxy.upstream.retry_after import raise_if_asked_to_wait, wait_asked_s
from store.connection import StoreUnavailable
from store.probe_pauses import pause_probes, probe_pause_left_s
from store.shards import Shard
from store.steps import Probe, Resolution, Shown
from store.store import Store

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.25, 600.0
LANE_PROBES = 32  # half of a worker's jobs
STALLED_S = 1.0
LONGEST_HANDOVER_S = 5.0


class _Lane:
    """A worker's routine probes of one tool. If it hangs, they must not hold up every other job."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(LANE_PROBES)
        self._moved_s = 0.0

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._moved_s + STALLED_S - monotonic()):
                await self._places.acquire()
        except TimeoutError:
            raise NoProof("the tool has yet to answer earlier probes") from None
        self._moved_s = monotonic()
        try:
            yield
        finally:
            self._places.release()


class Prober:
    def __init__(self, store: Store, tools: Mapping[str, Tool]) -> None:
        self._store, self._tools = store, tools
        self._tasks = Tasks()
        self._under_way: dict[str, asyncio.Task[float]] = {}
        self._lanes: dict[str, _Lane] = defaultdict(_Lane)
        self._reported_missing: set[str] = set()

    async def probe(self, shard: Shard, effect_id: str, *, routine: bool = False) -> float:
        """Runs a probe, or shares the one under way. Returns the seconds until the next is due.

        A `routine` one has no caller waiting for it, so it may be skipped.
        """
        task = self._under_way.get(effect_id)
        if task is None or task.done():
            task = self._under_way[effect_id] = self._tasks.spawn(
                self._run(shard, effect_id, routine)
            )
        await asyncio.wait([task])  # which leaves it running for the others if this caller goes
        return FIRST_PAUSE_S if task.cancelled() or task.exception() else task.result()

    async def stop(self) -> None:
        await self._tasks.cancel(grace_s=0)

    async def _run(self, shard: Shard, effect_id: str, routine: bool) -> float:
        try:
            shown = await self._store.ledger.show(effect_id, whole=True)
            if shown is None or shown.effect.state is not State.UNKNOWN:
                return FIRST_PAUSE_S
            sealed = unseal(self._store.sealer, shown)
            if sealed is None or sealed.route.reconcile is None:
                return next_probe_s(shown, 0)
            own = shown.effect.terms.upstream
            if self._lacks(own) or self._lacks(sealed.route.reconcile.upstream or own):
                # Another worker may have the upstream, so the job must come round again soon.
                return min(next_probe_s(shown, 0), LONGEST_HANDOVER_S)
            if left_s := await probe_pause_left_s(self._store.ledger, shard, effect_id):
                return left_s
            if wait_s := await self._settle(shown, sealed, sealed.route.reconcile, routine):
                await pause_probes(self._store.ledger, shard, effect_id, wait_s)
            return max(wait_s, next_probe_s(shown, sealed.route.reconcile.absent_after))
        except StoreUnavailable:
            return FIRST_PAUSE_S
        finally:
            del self._under_way[effect_id]

    async def _settle(
        self, shown: Shown, sealed: SealedRequest, reconcile: Reconcile, routine: bool
    ) -> float:
        """Returns the seconds for which the tool wants no further probe, if it has said so."""
        effect, route, wait_s = shown.effect, sealed.route, 0.0
        line = {"upstream": effect.terms.upstream, "route": route.name, "effect_id": effect.id}
        try:
            own = self._tools[effect.terms.upstream]
            asked = self._tools[reconcile.upstream or own.name]
            async with self._lanes[asked.name].place() if routine else nullcontext():
                reply = await _ask(asked, sealed.render(reconcile), route.timeout)
            scope = sealed.scope.extended(probe=reply_values(reply))
            state = proven_state(reconcile, scope)
            _check_rounds(effect, state)
            if state is State.FAILED:
                _check_absence(reply, scope, effect, reconcile, own)
        except (NoProof, Problem, NotSent, NoAnswer) as failure:
            line |= {"outcome": State.UNKNOWN, "reason": str(failure)}
            wait_s = wait_asked_s(failure)
        else:
            began = Probe(
                effect.attempts[-1].sequence,
                began_at=shown.now_ms,
                began_quiet=not effect.is_live(shown.now_ms),
                absent_after_ms=round(reconcile.absent_after * 1000),
            )
            result = _result(own, asked, reconcile, scope, reply)
            resolution = Resolution(effect.id, state, "probe", probe=began)
            resolution.digest = evidence.outcome_digest(self._store, effect.id, result)
            if result:
                resolution.witness = evidence.witness_in(result, route, scope, effect)
            # An MCP client holds a result to the output schema of the tool that it called.
            is_foreign = own.upstream.protocol == "mcp" and reconcile.result is None
            if is_foreign or (result and len(result.body) > route.max_stored):
                result = None
            resolved, settled = await self._store.ledger.resolve(resolution, result)
            if resolved == "resolved" and settled and state is State.COMMITTED:
                evidence.report_reversal(settled)
            line["outcome"] = state if resolved == "resolved" else State.UNKNOWN
            if resolved == "live":
                line["reason"] = "it is absent, but may yet appear"
            elif resolved == "conflict":
                line["reason"] = "it is absent, but an earlier attempt had other words"
            elif resolved != "resolved":
                line["reason"] = "the effect changed while the probe ran"
        log_soon({"time": now(), "event": "probe", **line})
        return wait_s

    def _lacks(self, upstream: str) -> bool:
        if upstream not in self._tools and upstream not in self._reported_missing:
            self._reported_missing.add(upstream)
            log("warning", message=f"this sidecar has no upstream `{upstream}`, so cannot probe it")
        return upstream not in self._tools


def _check_rounds(effect: Effect, found: State) -> None:
    """An MCP tool may work before it asks a question, and a probe cannot tell the rounds apart."""
    rounds = [attempt for attempt in effect.attempts if attempt.state is not State.FAILED]
    asked = [attempt.awaited_round not in (None, FIRST_ROUND) for attempt in rounds]
    is_waiting = any(asked[-1:])
    if is_waiting or (any(asked) and found is State.FAILED):
        raise NoProof("the tool asked a question, so a part of its work may be done")


async def _ask(tool: Tool, request: Request, timeout_s: float) -> Reply:
    dialect = dialect_of(tool)
    request.headers.setdefault("Cache-Control", "no-cache")
    try:
        async with asyncio.timeout(timeout_s), dialect.prepare(tool, request) as prepared:
            response = await tool.transport.send(prepared, repeatable=False)
            try:
                if response.status not in (404, 410):
                    raise_if_asked_to_wait(response)
                if response.status >= 400 and gateways.written_by_gateway(response.headers):
                    raise NoProof(f"a gateway answered {response.status} in the tool's place")
                if not (200 <= response.status < 300 or response.status in (404, 410)):
                    raise NoProof(f"the tool answered {response.status}")
                reply = await dialect.read_probe(prepared, response)
            finally:
                response.close()
    except TimeoutError:
        raise NoProof(f"no reply came in {timeout_s:g} s") from None
    if reply is None:
        raise NoProof("the reply is too large, or is no result")
    return reply


def _check_absence(
    reply: Reply, scope: Scope, effect: Effect, reconcile: Reconcile, own: Tool
) -> None:
    """Raises NoProof if the probe could have missed an effect that did happen."""
    if gateways.served_from_cache(reply.headers):
        raise NoProof("it is absent from a cached reply, which may be older than the effect")
    terms, chains = effect.terms, reconcile.chains
    key_header = header_field(own.upstream.key_header or "")
    names = [name for name in (key_header, "idempotency_key") if ("header", name) in chains]
    if names and terms.tool_key not in (scope["header"].get(name) for name in names):
        raise NoProof("it is absent under the caller's key, but the tool got another")
    if ("effect", "key") in chains and _is_unknown_under_old_key(effect):
        raise NoProof("it is absent under its new key, but may have happened under the old one")
    # Under `keyed`, the tool answers every attempt about the same work.
    earlier = effect.attempts[:-1] if terms.resend != "keyed" else []
    in_doubt = any(each.state is State.UNKNOWN and not each.awaited_round for each in earlier)
    if in_doubt and "response" in reconcile.roots:
        raise NoProof("its latest attempt is absent, but an earlier one may have happened")


def _is_unknown_under_old_key(effect: Effect) -> bool:
    """A renewed key ends in the number of attempts that came before it."""
    if not effect.renewed_key or effect.terms.key_from_template:
        return False
    since = effect.attempt_count - int(effect.renewed_key.rpartition("-")[2])
    return any(each.state is State.UNKNOWN for each in effect.attempts[: -since or None])


def _result(
    own: Tool, asked: Tool, reconcile: Reconcile, scope: Scope, reply: Reply
) -> Reply | None:
    """What stands in for the reply that was lost."""
    if reconcile.result is None and own.upstream.protocol == asked.upstream.protocol:
        names = ("content-type", "content-encoding")
        kept = [(name, value) for name, value in reply.headers.items() if name.lower() in names]
        return Reply(200, Headers(kept), reply.body)
    try:
        body = reconcile.result.search(scope) if reconcile.result else scope["probe"].get("body")
    except Problem:
        return None
    return None if body is None else dialect_of(own).reply_with(body)


def next_probe_s(shown: Shown, absent_after_s: float) -> float:
    """Half the time since the effect last changed, so the back-off needs no state of its own."""
    effect, now_ms = shown.effect, shown.now_ms
    latest = effect.attempts[-1]
    quiet_ms = max(each.live_until or each.ended_at or each.sent_at for each in effect.attempts)
    lag_ends_ms = quiet_ms + absent_after_s * 1000
    changes_ms = (effect.since, latest.ended_at or 0, latest.live_until or 0, lag_ends_ms)
    age_s = (now_ms - max(at for at in changes_ms if at <= now_ms)) / 1000
    pause_s = min(max(age_s / 2, FIRST_PAUSE_S), LONGEST_PAUSE_S) * random.uniform(0.8, 1)
    return min(pause_s, (lag_ends_ms - now_ms) / 1000) if lag_ends_ms > now_ms else pause_s

"""/api/effects/…/resolve, acknowledge and retry: a person's decisions, which empty the queue.

A decision is applied, changes nothing, is refused, or is unknown because the store's answer was
lost. It has an id, so that repeating an unknown one gives its true result.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from aiohttp import web

from policy.effect import State
from policy.record import Effect
from policy.views import present
from proxy.admin.decided import decided_view, group_decided_view
from proxy.admin.decision_requests import (
    Acknowledgement,
    DecisionRequest,
    Resolve,
    ResolveMany,
    ResolveOne,
    Retry,
)
from proxy.admin.detail import Details, missing, tidy_id
from proxy.admin.effects import filter_of
from proxy.admin.follow_ups import held_up_by
from proxy.admin.replies import Refusal, json_response, read_json, store_down
from proxy.calls.audit import log_decision
from proxy.calls.evidence import outcome_digest
from proxy.protocols.dialects import Dialect, dialect_of
from proxy.tools import Tools
from store import decisions
from store.connection import StoreUnavailable
from store.lists import Lists, Query
from store.steps import OperatorDecision, Resolution
from store.store import Store

BULK_PAGE = 50  # of steps at a time, so that calls get their turn at the store


def routes(store: Store, tools: Tools) -> list[web.RouteDef]:
    api = _Api(store, tools)
    return [
        web.post("/api/effects/resolve", api.resolve_many),
        web.post("/api/effects/{id}/resolve", api.resolve),
        web.post("/api/effects/{id}/acknowledge", api.acknowledge),
        web.post("/api/effects/{id}/retry", api.retry),
    ]


class _Api:
    def __init__(self, store: Store, tools: Tools) -> None:
        self._store, self._tools, self._ledger = store, tools, store.ledger
        self._details = Details(store)

    async def resolve(self, request: web.Request) -> web.Response:
        effect_id, asked = tidy_id(request.match_info["id"]), await read_json(request, ResolveOne)
        result, _ = await self._resolve(effect_id, asked, asked.sequence, asked.body)
        return await self._answer(effect_id, result, asked)

    async def resolve_many(self, request: web.Request) -> web.Response:
        """Each effect stands alone: one that is refused hides nothing about the others."""
        asked = await read_json(request, ResolveMany)
        if asked.filter is not None:
            seen = await self._matching(asked.filter, asked.count or 0)
            pinned = {"ids": list(seen), "sequence": seen, "only_unknown": True}
            asked = asked.model_copy(update=pinned)
        ids = list(dict.fromkeys(map(tidy_id, asked.ids)))
        rows: list[dict[str, Any]] = []
        for start in range(0, len(ids), BULK_PAGE):
            page = await asyncio.gather(
                *(self._row(one, asked) for one in ids[start : start + BULK_PAGE])
            )
            rows += page
            # Every later page would wait out the same outage, long after the client had left.
            if all(row.get("error", {}).get("status") == 503 for row in page):
                break
        rows += [_unapplied_row(one, store_down()) for one in ids[len(rows) :]]
        return json_response({"items": rows})

    async def acknowledge(self, request: web.Request) -> web.Response:
        entry, asked = tidy_id(request.match_info["id"]), await read_json(request, Acknowledgement)
        if entry.startswith("group:"):
            return await self._acknowledge_group(entry, asked)
        decision = _for_store(entry, asked, asked.sequence)
        decision.rest = asked.rest
        result, _ = await self._acknowledge(decision, asked)
        return await self._answer(entry, "acknowledged" if result == "done" else result, asked)

    async def retry(self, request: web.Request) -> web.Response:
        effect_id, asked = tidy_id(request.match_info["id"]), await read_json(request, Retry)
        with _may_be_recorded(effect_id, asked):
            decision = _for_store(effect_id, asked, asked.sequence)
            result, effect = await decisions.retry(self._ledger, decision)
        effect = _as_seen(effect_id, result, effect)
        if result == "conflict":
            detail = (
                f"This effect is {effect.state}, and stays so. Only a failed compensation or "
                "confirmation that is in the queue, and whose call was kept, can be sent again."
            )
            raise _overtaken("not_in_question", detail, effect)
        _log("retried", asked, effect_id=effect_id)
        return await self._answer(effect_id, "retried", asked)

    async def _matching(self, given: dict[str, str], count: int) -> dict[str, int]:
        """The latest sequence of each unknown effect that matches, if there are `count` of them."""
        query = Query([State.UNKNOWN], filter_of(given, self._tools))
        page = await Lists(self._ledger).page(query, count + 1)
        seen = {one.id: one.latest_sequence for one in page.items if isinstance(one, Effect)}
        if len(seen) != count:
            detail = f"{page.total:,} unknown effects match, not {count:,}. None was resolved."
            raise Refusal(409, "count_changed", detail, members={"total": page.total})
        return seen

    async def _answer(self, effect_id: str, result: str, asked: DecisionRequest) -> web.Response:
        """An outage that hides the details must not hide the result, which is known by now."""
        try:
            details = await self._details.of(effect_id)
        except StoreUnavailable:
            details = {"id": effect_id, "kind": "effect"}
        return json_response(details | {"result": result, "decision_id": asked.decision_id})

    async def _row(self, effect_id: str, asked: ResolveMany) -> dict[str, Any]:
        try:
            sequence = (asked.sequence or {}).get(effect_id)
            result, effect = await self._resolve(effect_id, asked, sequence)
        except Refusal as refusal:
            return _unapplied_row(effect_id, refusal)
        except StoreUnavailable:
            return _unapplied_row(effect_id, store_down())
        decided = decided_view(effect) if result == "unchanged" else None
        return present(id=effect_id, result=result, state=effect.state.value, decided=decided)

    async def _resolve(
        self, effect_id: str, asked: Resolve, sequence: int | None, body: Any = None
    ) -> tuple[str, Effect]:
        reply = None
        if body is not None and (shown := await self._ledger.show(effect_id)):
            tool = self._tools.get(shown.effect.terms.upstream)
            reply = (dialect_of(tool) if tool else Dialect()).reply_with(body)
        resolution = Resolution(
            effect_id,
            asked.state,
            cause="operator, forced" if asked.force else "operator",
            note=asked.note,
            force=asked.force,
            sequence=sequence,
            digest=outcome_digest(self._store, effect_id, reply),
            only_unknown=asked.only_unknown,
            by=asked.by,
            decision_id=asked.decision_id,
        )
        with _may_be_recorded(effect_id, asked):
            result, effect = await self._ledger.resolve(resolution, reply)
        effect = _as_seen(effect_id, result, effect)
        if result == "owed":
            noted, effect = await self._acknowledge(_for_store(effect_id, asked, sequence), asked)
            return "resolved" if noted == "done" else noted, effect
        if result == "live":
            raise Refusal(
                409,
                "still_live",
                "The tool may still be working on this effect, so a retry could do it twice. Wait "
                "until it is no longer live, or force it (`--force`) if you know that the tool has "
                "stopped.",
                # The record that stands in for a lost one cannot tell when its call has ended.
                members={"record_lost": effect.history[0].cause == "record lost"},
            )
        if result == "conflict":
            raise _not_in_question(effect, asked)
        if result == "resolved":
            facts = {"state": asked.state, "forced": asked.force, "summary": effect.terms.summary}
            _log("resolved", asked, effect_id=effect_id, **facts)
        return result, effect

    async def _acknowledge(
        self, decision: OperatorDecision, asked: DecisionRequest
    ) -> tuple[str, Effect]:
        if shown := await self._ledger.show(decision.id):
            decision.held_up = [m.effect.id for m in await held_up_by(self._ledger, shown.effect)]
        with _may_be_recorded(decision.id, asked):
            result, effect = await decisions.acknowledge(self._ledger, decision)
        effect = _as_seen(decision.id, result, effect)
        if result == "done":
            _log("acknowledged", asked, id=decision.id, rest=decision.rest)
        return result, effect

    async def _acknowledge_group(self, entry: str, asked: DecisionRequest) -> web.Response:
        with _may_be_recorded(entry, asked):
            standing = await decisions.acknowledge_group(self._ledger, _for_store(entry, asked))
        if standing is None:
            raise missing(entry)
        if standing.decision_id != asked.decision_id:
            detail = "This group has left the queue, since it can only be acknowledged once."
            raise Refusal(
                404, "not_found", detail, members={"decided": group_decided_view(standing)}
            )
        _log("acknowledged", asked, id=entry)
        answer = {"id": entry, "kind": "group", "result": "acknowledged"}
        return json_response(answer | {"decision_id": asked.decision_id})


def _for_store(entry: str, asked: DecisionRequest, sequence: int | None = None) -> OperatorDecision:
    return OperatorDecision(entry, asked.decision_id, asked.note, asked.by, sequence)


def _log(event: str, asked: DecisionRequest, **fields: Any) -> None:
    log_decision(event, **fields, by=asked.by, note=asked.note, decision_id=asked.decision_id)


@contextmanager
def _may_be_recorded(entry: str, asked: DecisionRequest) -> Iterator[None]:
    """For a step that writes. One that reached the store may run, though no answer came."""
    try:
        yield
    except StoreUnavailable as outage:
        if not outage.unsure:
            raise
        _log("decision_unknown", asked, id=entry)
        detail = (
            "The store did not answer, so this may have been recorded. It is safe to repeat with "
            "the same `decision_id`, which gives its true result."
        )
        members = {"result": "unknown", "decision_id": asked.decision_id}
        raise Refusal(503, "store_unavailable", detail, store_down().headers, members) from None


def _as_seen(effect_id: str, result: str, effect: Effect | None) -> Effect:
    """Refuses a decision about an effect that is gone, or that has been sent again since."""
    if effect is None:
        raise missing(effect_id)
    if result == "stale":
        detail = "The attempt that you named is not this effect's latest. Look into that one."
        raise _overtaken("not_latest", detail, effect)
    return effect


def _not_in_question(effect: Effect, asked: Resolve) -> Refusal:
    detail = f"This effect is {effect.state}, which is not in question, and stays so."
    if asked.only_unknown and effect.attention:
        detail = f"This effect is {effect.state} by now, and needs attention. Open it."
    elif effect.state is State.COMMITTED and effect.attention == "contradiction":
        detail = (
            "The tool has answered late, and this effect is committed. Read its history. "
            "To call it failed all the same, do so without `force`."
        )
    return _overtaken("not_in_question", detail, effect)


def _overtaken(code: str, detail: str, effect: Effect) -> Refusal:
    return Refusal(409, code, detail, members=present(decided=decided_view(effect)))


def _unapplied_row(effect_id: str, refusal: Refusal) -> dict[str, Any]:
    error = refusal.document()
    return {"id": effect_id, "result": error.get("result", "refused"), "error": error}

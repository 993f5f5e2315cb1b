"""/api/approvals: the calls that wait for a person, and that person's decision."""

from typing import Any

from aiohttp import web

from policy.bodies import jsontext
from policy.timestamps import rfc3339
from policy.views import present
from proxy.admin.decision_requests import DecisionRequest
from proxy.admin.query import read_paging, read_query
from proxy.admin.replies import Refusal, json_response, may_be_recorded, read_json
from proxy.calls.approvals import decide
from store.approvals import Answered, ApprovalDecision, ApprovalRequest, Approvals
from store.store import Store

DEFAULT_PAGE, LARGEST_PAGE = 100, 1000


def routes(store: Store) -> list[web.RouteDef]:
    approvals = Approvals(store.ledger)

    async def list_pending(request: web.Request) -> web.Response:
        query = read_query(request, "limit", "cursor")
        page = await approvals.pending(*read_paging(query, DEFAULT_PAGE, LARGEST_PAGE))
        items, following = list(map(_view, page.items)), page.next and str(page.next)
        return json_response({"items": items, "next": following, "total": page.total})

    async def show(request: web.Request) -> web.Response:
        found = await approvals.show(_id_in(request))
        if found is None:
            raise _missing()
        approval, sealed = found
        shown = sealed and store.sealer.open(sealed)
        call = jsontext.loads(shown) if shown else None
        return json_response(_view(approval) | present(request=call))

    async def answer(state: Answered, request: web.Request) -> web.Response:
        signed = await read_json(request, DecisionRequest)
        decision = ApprovalDecision(_id_in(request), state, signed.note, signed.by)
        with may_be_recorded():
            result, approval = await decide(store.ledger, decision)
        if approval is None:
            raise _missing()
        if result == "too_late":
            by = f" by {approval.by}" if approval.by else ""
            detail = f"This request was already {approval.state}{by}, and that decision stands."
            raise Refusal(409, "already_decided", detail)
        return json_response(_view(approval))

    async def approve(request: web.Request) -> web.Response:
        return await answer("approved", request)

    async def deny(request: web.Request) -> web.Response:
        return await answer("denied", request)

    return [
        web.get("/api/approvals", list_pending),
        web.get("/api/approvals/{id}", show),
        web.post("/api/approvals/{id}/approve", approve),
        web.post("/api/approvals/{id}/deny", deny),
    ]


def _id_in(request: web.Request) -> str:
    return request.match_info["id"].strip().lower()


def _missing() -> Refusal:
    detail = "No request has this id. It may have expired: a repeat of its call asks again."
    return Refusal(404, "not_found", detail)


def _view(approval: ApprovalRequest) -> dict[str, Any]:
    return present(
        id=approval.id,
        state=approval.state,
        summary=approval.summary,
        upstream=approval.upstream,
        route=approval.route,
        tenant=approval.tenant,
        caller=approval.caller,
        asked_at=rfc3339(approval.asked_at),
        expires_at=rfc3339(approval.expires_at),
        asks_user=approval.asks_user or None,
        decided_at=approval.decided_at and rfc3339(approval.decided_at),
        by=approval.by,
        note=approval.note,
        effect_id=approval.used_by or approval.effect,
    )

"""/api/pauses: stops the writes that a person names, across the fleet, and lets them go again."""

import re
from typing import Annotated, Any

from aiohttp import web
from pydantic import AfterValidator, AliasChoices, Field

from policy import identity
from policy.config import Upstream
from policy.config.values import Label
from policy.hints import MAX_NAME_CHARACTERS
from policy.spelling import suggest
from policy.terms import CALLER_DIGITS
from policy.timestamps import rfc3339
from policy.views import present
from proxy.admin.decision_requests import MAX_NOTE_CHARACTERS
from proxy.admin.decision_requests import DecisionRequest as Signed
from proxy.admin.replies import Refusal, invalid, json_response, may_be_recorded, read_json
from proxy.calls.audit import log_decision
from proxy.tools import Tools
from store.pauses import Pause, Pauses, new_pause_id
from store.store import Store

_CALLER = re.compile(rf"[0-9a-f]{{{CALLER_DIGITS}}}")
_ONLY_A_CREDENTIAL = (
    "With no `caller` set on the upstream, a caller is only a credential: an agent that gets a new "
    "token is no longer paused."
)


def _not_blank(text: str) -> str:
    """An unset shell variable must not widen a pause, or make it match nothing."""
    if not text.strip():
        raise ValueError("is empty: give it a value, or leave it out")
    return text.strip()


_Name = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS), AfterValidator(_not_blank)]


class _Wanted(Signed):
    upstream: Label | None = None
    route: Label | None = None
    tenant: _Name | None = None
    caller: _Name | None = None
    note: Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS)] | None = Field(
        default=None, validation_alias=AliasChoices("reason", "note")
    )


def routes(store: Store, tools: Tools, has_tenants: bool) -> list[web.RouteDef]:
    pauses = Pauses(store.ledger)

    async def list_all(request: web.Request) -> web.Response:
        return json_response({"items": [_view(pause) for pause in await pauses.all()]})

    async def pause(request: web.Request) -> web.Response:
        wanted = await read_json(request, _Wanted)
        upstreams = [t.upstream for t in tools.values() if wanted.upstream in (None, t.name)]
        new = Pause(new_pause_id(), wanted.upstream, wanted.route, tenant=wanted.tenant)
        if wanted.caller:
            digest_key = store.fleet.digest_key
            new.caller, new.caller_if_named = _callers(wanted.caller, upstreams, digest_key)
        new.reason, new.by = wanted.note or None, wanted.by
        with may_be_recorded(has_many_steps=True):
            standing = await pauses.add(new)
        if standing is None:
            raise Refusal(409, "too_many_pauses", "There are 1,000 pauses: resume some first.")
        if standing.id == new.id:
            log_decision("paused", **_view(standing))
        warning = " ".join(_warnings(standing, upstreams, tools, has_tenants))
        return json_response(_view(standing) | present(warning=warning or None))

    async def resume(request: web.Request) -> web.Response:
        signed, wanted_id = await read_json(request, Signed), request.match_info["id"]
        found = [pause for pause in await pauses.all() if pause.id == wanted_id.strip().lower()]
        if not found:
            raise Refusal(404, "not_found", "No pause has this id. It may have been resumed.")
        with may_be_recorded(has_many_steps=True):
            await pauses.remove(found[0])
        view = _view(found[0])
        log_decision("resumed", **view | {"by": signed.by, "note": signed.note})
        return json_response(view)

    return [
        web.get("/api/pauses", list_all),
        web.post("/api/pauses", pause),
        web.delete("/api/pauses/{id}", resume),
    ]


def _callers(text: str, upstreams: list[Upstream], digest_key: bytes) -> tuple[str, str | None]:
    """Takes the digest that lists show, or the value of an upstream's `caller`.

    An AWS account's or a container's id could be either, so it gives both.
    """
    has_names = any(upstream.caller for upstream in upstreams)
    named = identity.named_caller(text, digest_key)[:CALLER_DIGITS] if has_names else None
    if _CALLER.fullmatch(text.lower()):
        return text.lower(), named
    if named:
        return named, None
    raise invalid(f"`caller` must be the {CALLER_DIGITS} digits that an effect shows.")


def _warnings(
    pause: Pause, upstreams: list[Upstream], tools: Tools, has_tenants: bool
) -> list[str]:
    """A name that this sidecar lacks is no error, since another of the fleet may have it."""
    warnings, routes = [], {"inferred", *(name for each in upstreams for name in each.routes)}
    if pause.upstream and tools and not upstreams:
        warnings.append(f"This sidecar has no such upstream: {suggest(pause.upstream, tools)}.")
    elif pause.route and tools and pause.route not in routes:
        warnings.append(f"This sidecar has no such route: {suggest(pause.route, routes)}.")
    if pause.tenant and not has_tenants:
        warnings.append("This sidecar has no `tenant` setting, so none of its calls has a tenant.")
    if pause.caller and not (upstreams and all(upstream.caller for upstream in upstreams)):
        warnings.append(_ONLY_A_CREDENTIAL)
    return warnings


def _view(pause: Pause) -> dict[str, Any]:
    return present(
        id=pause.id,
        upstream=pause.upstream,
        route=pause.route,
        tenant=pause.tenant,
        caller=pause.caller,
        reason=pause.reason,
        by=pause.by,
        since=rfc3339(pause.since),
    )

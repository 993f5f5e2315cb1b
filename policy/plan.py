"""A request and its contract give a plan: who the call is, what it locks and what it waits for."""

from hashlib import blake2b
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from policy import identity
from policy.approvals import approval
from policy.budgets import spends
from policy.config import Config, Route, Upstream
from policy.effect import READ
from policy.hints import MAX_NAME_CHARACTERS, Hints, check_name
from policy.language.scope import Scope
from policy.language.templates import MAX_ENTRIES, Template
from policy.masking import masked_path
from policy.parts import InParts, finish
from policy.problems import Code, Problem
from policy.resend.planning import join_conversation, set_resend_terms
from policy.signatures import Signature, find_signature
from policy.summaries import summary
from policy.terms import Former, Membership, Name, Need, Resource, Terms

_LOCKS_ITS_PATH = ("PUT", "PATCH", "DELETE")
# The AWS SDKs make up this id for each call, and keep it through their own retries.
_SDK_CALL_ID = "amz-sdk-invocation-id"


class Plan(Struct, frozen=True):
    upstream: Upstream
    route: Route
    scope: Scope
    terms: Terms
    tenant: str  # empty with no `tenant` setting
    recorded: bool  # False for a read that the store need not hear of
    # The fleet's key when planning began. It is None if the digests came from the store.
    fleet_key: bytes | None = None


def safe_label(text: str) -> str:
    """A name that is safe to store and show, and still distinct if it had to be changed."""
    if len(text) <= MAX_NAME_CHARACTERS and text.isprintable():
        return text
    shown = "".join(c if c.isprintable() else "\ufffd" for c in text[:200])
    return f"{shown}~{identity.digest('label', text)}"


def _bounded(count: int, what: str) -> None:
    if count > MAX_ENTRIES:
        raise Problem(Code.INVALID_REQUEST, f"The call has more than {MAX_ENTRIES:,} {what}.")


def _milestones(templates: list[Template], scope: Scope, tenant: str) -> dict[str, str]:
    """Labels by id."""
    names = (name for template in templates for name in template.texts(scope))
    return {identity.milestone_id(tenant, name): safe_label(name) for name in names}


class Planner:
    def __init__(self, config: Config, digest_key: bytes) -> None:
        self._tenant = config.tenant
        self.use_digest_key(digest_key)

    def use_digest_key(self, digest_key: bytes) -> None:
        """A worker learns its fleet's key from the store, which may answer late."""
        fits = len(digest_key) <= blake2b.MAX_KEY_SIZE
        self._digest_key = digest_key if fits else blake2b(digest_key).digest()
        self._fleet_key = digest_key  # This is set last, because a thread may be planning.

    def tenant(self, scope: Scope) -> str:
        if self._tenant is None:
            return ""
        tenant = self._tenant.text(scope)
        check_name("The tenant", tenant)
        return tenant

    def credential(self, upstream: Upstream, scope: Scope) -> str:
        return identity.credential(upstream, scope, self._digest_key)

    def former_credential(self, upstream: Upstream, scope: Scope) -> str | None:
        return identity.former_credential(upstream, scope, self._digest_key)

    def plan(self, upstream: Upstream, route: Route, scope: Scope, hints: Hints) -> Plan:
        """Raises a Problem if the call cannot be guarded as its contract asks."""
        return finish(self.plan_in_parts(upstream, route, scope, hints))

    def plan_in_parts(
        self, upstream: Upstream, route: Route, scope: Scope, hints: Hints
    ) -> InParts[Plan]:
        """The same as `plan`, with a `yield` after each costly part."""
        tenant, fleet_key = self.tenant(scope), self._fleet_key
        # The copy is shallow, so it gets new lists for what is appended to.
        terms = replace(route.common_terms, upstream=upstream.name, resources=[], needs=[])
        is_read = terms.effect is READ
        if hints.group or route.group or hints.name or hints.after or hints.position:
            _join_group(terms, route, scope, hints, tenant)
        if route.require_order and not (hints.position or hints.after):
            raise Problem(
                Code.INVALID_REQUEST,
                "This route needs its order stated: send Effect-Group, and Effect-Position "
                "(from 1) or Effect-After.",
            )
        if route.has_barriers:
            _set_barriers(terms, route, scope, tenant)
        if route.resources:
            _set_resources(terms, route, scope, tenant)
            yield

        views_path = is_read and terms.inferred and upstream.defaults.stale == "refuse"
        views_path = views_path and scope.tool is None and scope.request.method == "GET"
        recorded = (
            not is_read
            or views_path
            or bool(terms.resources or terms.needs or terms.provides or terms.member)
        )
        if recorded or route.cache or upstream.limits.active:
            terms.credential = self.credential(upstream, scope)
        if not is_read:
            signature = find_signature(scope)
            yield
            identity.parse_body(route, scope)
            yield
            self._set_digests(terms, upstream, route, scope, signature, tenant)
            yield
            _identify(terms, upstream, route, scope, hints, tenant)
            if terms.inferred:
                _infer(terms, scope, signature, tenant)
            yield
            set_resend_terms(terms, upstream, route, scope, signature, tenant, self._digest_key)
        elif route.cache:
            terms.fingerprint = identity.fingerprint(upstream, route, scope, self._digest_key)
        if views_path:
            self._view_path(terms, upstream, scope, tenant)
        if upstream.uses_checked or upstream.uses_stale:
            join_conversation(terms, upstream, route, scope, hints, tenant, self._digest_key)
        if recorded:
            if len(terms.resources) + len(terms.needs) > MAX_ENTRIES:
                _bounded(len(terms.resource_labels), "resources")
                _bounded(len(terms.needs), "dependencies")
            terms.summary, terms.tenant = summary(route, scope), tenant
        if route.spends:
            terms.spends = spends(upstream, route, scope, terms)
        if route.approve:
            terms.approval = approval(upstream, route, scope, terms, self._digest_key)
        return Plan(upstream, route, scope, terms, tenant, recorded, fleet_key)

    def _view_path(self, terms: Terms, upstream: Upstream, scope: Scope, tenant: str) -> None:
        """A GET with no route takes the lock that a PUT to its path would, and so has a view."""
        signature = find_signature(scope)
        if signature:
            terms.signer = identity.signer(upstream, scope, signature, self._digest_key)
        _lock_path(terms, scope, signature, tenant)

    def _set_digests(
        self,
        terms: Terms,
        upstream: Upstream,
        route: Route,
        scope: Scope,
        signature: Signature | None,
        tenant: str,
    ) -> None:
        """Sets what a repeat of this write will have in common with it."""
        key = self._digest_key
        terms.fingerprint, former = identity.fingerprints(upstream, route, scope, key, signature)
        if signature and (signer := identity.signer(upstream, scope, signature, key)):
            terms.signer = signer
            terms.signature = identity.digest("signature", *signature.values, key=key)
        if route.window:
            caller = terms.signer or terms.credential
            terms.twin = identity.twin_id(tenant, terms.upstream, caller, terms.fingerprint)
        has_cookies = "cookie" in scope.request.headers
        credential = identity.former_credential(upstream, scope, key) if has_cookies else None
        if terms.signer or credential or former != terms.fingerprint:
            caller = credential or terms.credential
            twin = terms.twin and identity.twin_id(tenant, upstream.name, caller, former)
            terms.former = Former(former, twin, credential)


def _set_resources(terms: Terms, route: Route, scope: Scope, tenant: str) -> None:
    resources: dict[str, Resource] = {}
    for template in route.resources:
        for name in template.texts(scope):
            resource_id, former_id = identity.resource_ids(tenant, name)
            if resource_id not in resources:
                resources[resource_id] = Resource(resource_id, safe_label(name))
            if former_id not in resources:
                resources[former_id] = Resource(former_id, safe_label(name), former=True)
    terms.resources = list(resources.values())


def _infer(terms: Terms, scope: Scope, signature: Signature | None, tenant: str) -> None:
    """A write with no route is known by its tool or its path, and may lock that path."""
    if scope.tool is not None:
        terms.call = safe_label(scope.tool)
        return
    method = scope.request.method
    terms.call = safe_label(f"{method} {masked_path(scope.request.target)}")
    if method in _LOCKS_ITS_PATH:
        _lock_path(terms, scope, signature, tenant)


def _lock_path(terms: Terms, scope: Scope, signature: Signature | None, tenant: str) -> None:
    target = scope.request.target
    resource_id = identity.path_resource_id(tenant, terms.upstream, terms.credential, target)
    label = safe_label(f"{terms.upstream}:{masked_path(target)}")
    former_id = resource_id
    if terms.former and (credential := terms.former.credential):
        former_id = identity.path_resource_id(tenant, terms.upstream, credential, target)
    if signature:
        caller, fields = terms.signer or terms.credential, signature.fields
        resource_id = identity.path_resource_id(tenant, terms.upstream, caller, target, fields)
    terms.resources.append(Resource(id=resource_id, label=label))
    if former_id != resource_id:
        terms.resources.append(Resource(id=former_id, label=label, former=True))


def _set_barriers(terms: Terms, route: Route, scope: Scope, tenant: str) -> None:
    provides = _milestones(route.provides, scope, tenant)
    requires = _milestones(route.requires, scope, tenant)
    _bounded(len(provides), "milestones")
    if own := [label for milestone_id, label in requires.items() if milestone_id in provides]:
        raise Problem(
            Code.DEPENDENCY_CYCLE, "The call requires a milestone that it provides.", blocked_by=own
        )
    terms.provides = [Name(id=key, label=label) for key, label in provides.items()]
    for milestone_id, label in (requires | _milestones(route.follows, scope, tenant)).items():
        kind: Literal["requires", "follows"] = "requires" if milestone_id in requires else "follows"
        terms.needs.append(Need(id=milestone_id, label=label, kind=kind))


def _join_group(terms: Terms, route: Route, scope: Scope, hints: Hints, tenant: str) -> None:
    group = hints.group or (route.group and route.group.text(scope))
    if not group:
        raise Problem(
            Code.INVALID_REQUEST,
            "Effect-Name, Effect-After and Effect-Position need an Effect-Group.",
        )
    check_name("The group", group)
    names = [hints.name] if hints.name else []
    after = list(hints.after)
    if hints.position:
        names.append(identity.position_name(hints.position))
        if hints.position > 1:
            after.append(identity.position_name(hints.position - 1))
    if own := [name for name in names if name in after]:
        raise Problem(Code.DEPENDENCY_CYCLE, "The call depends on itself.", blocked_by=own)
    terms.member = Membership(
        group=Name(id=identity.group_id(tenant, group), label=group),
        name=names[0] if names else None,
        position=hints.position,
        marks=[identity.mark_id(tenant, group, name) for name in dict.fromkeys(names)],
        required=hints.required or route.required,
    )
    terms.needs = [
        Need(id=identity.mark_id(tenant, group, name), label=name, kind="after")
        for name in dict.fromkeys(after)
    ]


def _identify(
    terms: Terms, upstream: Upstream, route: Route, scope: Scope, hints: Hints, tenant: str
) -> None:
    headers, key_header = scope.request.headers, upstream.key_header
    if hints.key is None and scope.tool is None and key_header and key_header in headers:
        # The tool's own SDK sends its key under the tool's own name for it.
        hints = Hints.from_headers(headers, key_header)
    terms.tool_key = hints.verbatim_key or hints.key
    caller = upstream.caller.text(scope) if upstream.caller else ""
    if route.key:
        key = route.key.text(scope)
        terms.identity = identity.template_key_id(tenant, upstream.name, route.name, key, caller)
        terms.key, terms.key_from_template = safe_label(key), True
    elif hints.key:
        terms.identity = identity.header_key_id(tenant, terms.upstream, hints.key, caller)
        terms.key = hints.key
    elif route.require_key:
        raise Problem(Code.KEY_REQUIRED, f"`{route.name}` takes no write without a key.")
    elif (call_id := headers.get(_SDK_CALL_ID)) and terms.signer:
        if route.effect.repeatable or hints.name or scope.tool:
            return
        # This finds the SDK's retry even if the sidecar did not see that the reply was lost.
        terms.identity = identity.header_key_id(tenant, upstream.name, call_id)
        terms.key = safe_label(call_id)

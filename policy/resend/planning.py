"""The part of a plan that `resend`, lookalikes and `stale` need."""

from policy import identity
from policy.config import Route, Upstream
from policy.effect import EffectClass
from policy.hints import Hints
from policy.language.scope import Scope
from policy.problems import Problem
from policy.resend.conversations import (
    Listing,
    conversation_id,
    has_read_route,
    seems_to_read,
    unrouted_reads,
)
from policy.resend.likeness import Rewording
from policy.routes import Router
from policy.signatures import Signature, find_signature
from policy.terms import Terms
from policy.verbs import only_reads


def set_resend_terms(
    terms: Terms,
    upstream: Upstream,
    route: Route,
    scope: Scope,
    signature: Signature | None,
    tenant: str,
    digest_key: bytes,
) -> None:
    """For a write whose key and twin are known."""
    if route.resend != "proven":
        terms.resend = route.resend
    if is_checked := terms.is_checked:
        terms.checked_by = route.checked_by
        terms.cannot_look = upstream.unmatched == "deny" and not has_read_route(upstream)
    # A key that a call may also leave out can be the very argument that a retry has added.
    may_follow_keyless = not terms.identity or route.missing_fields == "skip"
    # An AWS SDK makes up both a key and a token in the body for each call, so a retry has new ones.
    has_sdks_key = terms.signer and not terms.key_from_template
    has_lookalikes = (may_follow_keyless or has_sdks_key) and not route.effect.repeatable
    if is_checked or (has_lookalikes and terms.twin):
        _set_likeness(terms, upstream, route, scope, signature, tenant, digest_key)


def _set_likeness(
    terms: Terms,
    upstream: Upstream,
    route: Route,
    scope: Scope,
    signature: Signature | None,
    tenant: str,
    digest_key: bytes,
) -> None:
    """A call's likeness is the digest that its plainest wording would share with its twins."""
    rewording, fingerprint = Rewording(), terms.fingerprint
    try:
        if plain := rewording.of(scope):
            fingerprint, _ = identity.fingerprints(upstream, route, plain, digest_key, signature)
            terms.currencies = "".join(sorted(rewording.currencies)) or None
    except Problem:
        pass  # A call that cannot be reworded has no lookalikes but its twins.
    terms.likeness = terms.twin
    if fingerprint != terms.fingerprint or not terms.twin:
        caller = terms.signer or terms.credential
        terms.likeness = identity.twin_id(tenant, upstream.name, caller, fingerprint)


def join_conversation(
    terms: Terms,
    upstream: Upstream,
    route: Route,
    scope: Scope,
    hints: Hints,
    tenant: str,
    digest_key: bytes,
) -> None:
    """For any call to an upstream that uses `checked` or `stale`."""
    signature = find_signature(scope)
    signer = signature and identity.signer(upstream, scope, signature, digest_key)
    try:
        caller = signer or terms.credential or identity.credential(upstream, scope, digest_key)
    except Problem:
        return  # A plain read goes on even if it lacks a field of the upstream's `caller`.
    terms.conversation = conversation_id(tenant, upstream.name, caller, scope, hints)
    if route.effect is EffectClass.READ:
        return
    terms.outdates_views = upstream.uses_stale and bool(terms.resources)
    terms.refuses_stale = route.stale == "refuse" and bool(terms.resources)
    if route.inferred and scope.tool is not None and upstream.uses_checked:
        terms.seems_to_read = only_reads(scope.tool)


def heed_listing(terms: Terms, router: Router, tool: str, listing: Listing) -> None:
    """Adds what an MCP server's own list of tools tells about a write."""
    listed = listing.tools
    may_overrule_name = listing.has_failed and tool not in listed
    terms.seems_to_read = terms.inferred and not may_overrule_name and seems_to_read(tool, listed)
    if terms.is_checked and listed:
        terms.cannot_look = not (
            any(unrouted_reads(router, listed)) or has_read_route(router.upstream)
        )

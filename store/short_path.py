"""Decides which steps may try lua/short/, the short path for a write that meets no other call.

A field that this module does not name sends a call down the general path whenever it is set. So a
new rule is never skipped by oversight.
"""

import math
from struct import Struct as Binary

from msgspec.structs import astuple

from policy.effect import COMMITTED, READ, EffectClass
from policy.terms import Terms
from store.codec import RULES, picker
from store.steps import Admission, CallEnd, Ending

MAX_RESOURCES = 16

# The short path either honours these fields, or they matter only once something has gone wrong.
_SHORT_RULES = {
    "upstream", "route", "effect", "inferred", "key_from_template", "signer", "signature",
    "session", "revised", "shares", "hold_forever", "witnessed", "probed", "probe_can_fail", "span",
    "grace_ms", "window_ms", "settle_ms", "retain_ms", "summary", "tenant", "spends",
    "resend", "checked_by", "conversation", "likeness", "currencies", "seems_to_read",
    "cannot_look",
}  # fmt: skip
_other_rules = picker(Terms, set(RULES) - _SHORT_RULES)
_PLAIN_RULES = _other_rules(astuple(Terms("", "", EffectClass.IRREVERSIBLE)))

_CALL_NUMBERS = Binary(">d?")
_ENDING_NUMBERS = Binary(">QH??Q")


def pack_short_call(admission: Admission) -> bytes:
    """Numbers, and then texts with zero bytes between them. Empty if the call needs more."""
    token, terms, room = admission.token, admission.terms, admission.room
    first_try = Admission(token, 0, admission.id, terms, room=room, continues=admission.continues)
    if (
        admission != first_try
        or terms.effect is READ
        or len(terms.resources) > MAX_RESOURCES
        or _other_rules(astuple(terms)) != _PLAIN_RULES
    ):
        return b""
    numbers = _CALL_NUMBERS.pack(
        math.inf if room is None else room, terms.resend and _is_watched(terms)
    )
    texts = (
        f"{token}\0{token.partition('/')[0]}\0{admission.id}\0{terms.identity or ''}\0"
        f"{terms.twin or ''}\0{terms.likeness or ''}\0{_resource_ids(terms)}\0"
        f"{terms.upstream}\0{terms.shares or 'alone'}"
    )
    return numbers + texts.encode()


def pack_short_ending(ending: Ending, terms: Terms) -> bytes:
    """Numbers, and then fields that each end in a zero byte. Empty if the ending needs more."""
    token, status, delivery = ending.token, ending.status, ending.delivery
    success = Ending(ending.id, ending.sequence, COMMITTED, token, status=status, delivery=delivery)
    if not (ending == success and status and token) or delivery == "abandoned":
        return b""
    # An effect with no twins has no caller to wait for.
    is_answered = delivery == "answered" or not terms.twin
    is_watched = terms.resend and _is_watched(terms)
    numbers = _ENDING_NUMBERS.pack(
        ending.sequence, status, is_answered, is_watched, terms.retain_ms
    )
    texts = (
        f"{token.partition('/')[0]}\0{ending.id}\0{terms.twin or ''}\0{_resource_ids(terms)}\0"
        f"{terms.conversation or ''}\0"
    )
    return numbers + texts.encode()


def pack_short_call_end(end: CallEnd, terms: Terms) -> bytes:
    """Fields that each end in a zero byte. Empty if the call's end needs more."""
    if not terms.twin or end.delivery != "answered" or end.cancel_cause:
        return b""
    likeness = (terms.is_checked and terms.likeness) or ""
    return f"{end.id}\0{end.token}\0{terms.twin}\0{likeness}\0".encode()


def _is_watched(terms: Terms) -> bool:
    """Whether its lookalikes can find the effect until it is answered, as in lua/twins.lua."""
    is_keyless = terms.twin is not None and terms.identity is None
    return is_keyless and terms.is_checked and not terms.seems_to_read


def _resource_ids(terms: Terms) -> str:
    ids = ""
    for resource in terms.resources:
        ids += resource.id
    return ids

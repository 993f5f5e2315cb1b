"""The terms of one effect: all that the store needs to know about a call.

They are stored with the effect, so a reload changes nothing about one that has begun. A field is
either a *detail*, which never changes and which Lua cannot see, or a *rule*, which Lua reads and
which a retry after `failed` replaces. Defaults are not stored, and Lua reads an absent rule as nil.
"""

from typing import Literal

from msgspec import Struct

from policy.amounts import Units
from policy.effect import EffectClass

# The fields of `Terms` that are details. All others are rules.
DETAILS = ("call", "key", "tool_key")

CALLER_DIGITS = 12


class Stored(Struct, omit_defaults=True, gc=False):
    """A value that Python and Lua share as MessagePack."""


class Name(Stored):
    """A resource or a milestone. Users' text reaches a store key only as a digest."""

    id: str
    label: str


class Resource(Name):
    """A lock. A `former` one repeats another of the call's, under the id that the first release
    gave it, so that an effect which that release stored still blocks the call."""

    former: bool = False


class Need(Name):
    """A barrier. Names and positions in a group are milestones too, needed with `after`."""

    kind: Literal["requires", "follows", "after"]


class Membership(Stored):
    """A call's place in a group."""

    group: Name
    name: str | None = None  # without one, the store names the member after its route
    position: int | None = None
    marks: list[str] = []  # ids of the milestones that stand for its name and position
    required: bool = False
    batch: str | None = None  # digest of the batch that lists it, whose calls are never twins
    joined_at: int | None = None  # set by the store
    needs: list[Need] = []  # set by the store, if they are not those of the effect's terms
    lookalike: str | None = None  # set by the store: the fingerprint of a call refused as one


class Former(Stored):
    """A call's digests as the first release made them, if they were other ones.

    They are compared only with an effect that is not `revised`. Between newer effects they would
    take two operations for one again.
    """

    fingerprint: str
    twin: str | None = None
    credential: str | None = None  # absent if it is the same


class Approval(Stored):
    """What a call needs of a person."""

    covers: str  # digest of the whole request and its caller
    expires_ms: int
    by_user: bool = False


class Spend(Stored):
    """What a call takes from one budget."""

    budget: str
    pot: str  # digest of the budget, the tenant and the holder
    amount: Units
    limit: Units
    per_ms: int
    holder: str = ""  # whose pot it is, for operators
    tenant: str = ""


class Terms(Stored):
    upstream: str
    route: str
    effect: EffectClass
    inferred: bool = False
    call: str | None = None  # an inferred write's tool, or method and masked path; for operators
    summary: str | None = None  # for operators; a rule, since a retry may be a corrected request
    tenant: str = ""

    identity: str | None = None  # digest of the key, in its scope
    key: str | None = None  # the key as people know it
    key_from_template: bool = False
    tool_key: str | None = None  # the caller's Idempotency-Key header, verbatim
    fingerprint: str = ""
    credential: str = ""  # digest of the credential, or of the upstream's `caller`
    signer: str | None = None  # digest of its key's id, if each request is signed afresh
    signature: str | None = None  # digest of that signature, without which no reply is replayed
    twin: str | None = None  # digest shared by twins; absent for reads and with `window: 0`
    twins_are_duplicates: bool = False
    session: str | None = None  # digest of the MCP session, for a call that can have twins
    revised: bool = False  # set on every write, except on those that the first release stored
    former: Former | None = None

    resend: Literal["keyed", "checked"] | None = None  # absent for `proven`
    checked_by: list[str] = []
    conversation: str | None = None  # its digest, on an upstream that uses `checked` or `stale`
    likeness: str | None = None  # digest shared by lookalikes
    currencies: str | None = None  # the signs that its likeness leaves out
    seems_to_read: bool = False  # an MCP tool with no route, whose success counts as a look
    cannot_look: bool = False  # its upstream is known to have no read
    outdates_views: bool = False  # a write on an upstream that uses `stale`
    refuses_stale: bool = False

    resources: list[Resource] = []
    shares: str | None = None  # "read" or "commutes:<name>"; absent holds them alone
    hold_forever: bool = False

    approval: Approval | None = None
    spends: list[Spend] = []

    provides: list[Name] = []
    needs: list[Need] = []
    member: Membership | None = None
    witnessed: bool = False  # its route reads a witness from the reply

    probed: bool = False  # a probe runs while it is unknown
    probe_can_fail: bool = False  # that probe can find it absent
    followed_up: bool = False  # once committed, it may still be compensated or confirmed
    serves: str | None = None  # the effect that this one compensates or confirms
    undoes: bool = False

    span: str | None = None  # its call's, as a `traceparent`, for dependents to link to

    grace_ms: int = 0
    window_ms: int = 0
    settle_ms: int = 0
    retain_ms: int = 0

    @property
    def caller(self) -> str:
        """Tells callers apart for an operator, and is no secret. lua/filters.lua does the same."""
        return (self.signer or self.credential)[:CALLER_DIGITS]

    @property
    def is_checked(self) -> bool:
        """Whether its repeat needs a look. An idempotent write is sent again without one."""
        return self.resend == "checked" and not self.effect.repeatable

    @property
    def resource_labels(self) -> list[str]:
        return [resource.label for resource in self.resources if not resource.former]

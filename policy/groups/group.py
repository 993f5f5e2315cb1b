"""A group as the store holds it: its members, what it is meant to do, and what was decided."""

from dataclasses import dataclass, field
from typing import Any, Literal

from policy.effect import EffectClass, State
from policy.record import Effect
from policy.terms import Membership, Name, Stored, Terms

Outcome = Literal["met", "unmet", "undecided"]


def credential_of(terms: Terms) -> str:
    """Who may see an effect's reply, and have it undone or confirmed."""
    return credential_at(terms.upstream, terms.credential)


def credentials_of(terms: Terms) -> list[str]:
    """A call's credential, and the one under which the first release may have stored it."""
    former = terms.former and terms.former.credential
    return [credential_of(terms), *([credential_at(terms.upstream, former)] if former else [])]


def credential_at(upstream: str, digest: str) -> str:
    return f"{upstream}:{digest}"


def is_in_doubt(effect: Effect) -> bool:
    is_write = effect.terms.effect is not EffectClass.READ
    return is_write and effect.state in (State.SENT, State.UNKNOWN)


def is_same_operation(old: Terms, new: Terms) -> bool:
    """Whether the store would take a call for a repeat of the member that has its name."""
    digests = new if old.revised else new.former or new
    is_reworded = new.key_from_template and new.identity == old.identity
    is_lookalike = (
        old.resend == new.resend == "checked"
        and new.effect is not EffectClass.IDEMPOTENT
        and new.likeness is not None
        and (old.likeness, old.identity) == (new.likeness, new.identity)
        and (not (old.currencies and new.currencies) or old.currencies == new.currencies)
    )
    is_exact = old.fingerprint == digests.fingerprint
    return old.upstream == new.upstream and (is_exact or is_reworded or is_lookalike)


class Expected(Stored):
    """A member that a gather rule is about. All but the name may be unknown until it arrives."""

    name: str
    required: bool = False
    upstream: str | None = None
    route: str | None = None
    effect: EffectClass | None = None
    after: list[str] = []


class Intent(Stored):
    """All that another worker needs in order to finish a batch or a gather."""

    digest: str  # the same for a repeat of it
    gather: dict[str, Any]
    on_failure: Literal["keep", "compensate"]
    members: list[Expected]
    credentials: list[str]
    workflow: str | None = None
    must_include: list[str] = []
    plan: dict[str, Any] | None = None  # of a batch


class Decision(Stored):
    outcome: Outcome
    at: int
    counted: list[str] = []
    stale: list[str] = []


class Kept(Stored):
    """Why a group that was to be undone was not."""

    reason: Literal["irreversible", "confirmed", "shared", "credential"]
    members: list[str] = []


@dataclass(slots=True)
class Member:
    name: str
    effect: Effect
    follow_up: Effect | None = None  # its compensation or confirmation
    stale: bool = False  # a read whose resources have been written since


@dataclass(slots=True)
class Group:
    id: str
    label: str
    now_ms: int
    members: dict[str, Member] = field(default_factory=dict)  # by name, in order of arrival
    revision: int = 0  # grows with every change that a decision could rest on
    intent: Intent | None = None
    unsent: dict[str, str] = field(default_factory=dict)  # why a batch's call made no effect
    decision: Decision | None = None
    met: Decision | None = None  # by which some run of this very intent met its rule
    awaits_until: int = 0  # of a gather that was cut short: members may come until then
    undo_asked: list[str] | None = None  # the credentials of whoever asked
    kept: Kept | None = None
    closed_at: int | None = None
    queued_at: int | None = None  # for the operator
    shared: bool = False
    driven: bool = False
    running: bool = False  # a live worker is still sending or awaiting its members

    def membership(self, member: Member) -> Membership:
        """The member's place in this group. Its effect may have other names, here or elsewhere."""
        places = (place for place in member.effect.members if place.group.id == self.id)
        unbound = Membership(Name(self.id, self.label), member.name)
        return next((place for place in places if place.name == member.name), unbound)

    def intends(self, intent: Intent) -> bool:
        """Whether that is its latest intent, the only one that `decision` and `met` are about."""
        return self.intent is not None and self.intent.digest == intent.digest

    def has_met(self, intent: Intent) -> bool:
        return self.intends(intent) and self.met is not None

    def made(self, effect: Effect) -> bool:
        """False for an effect that the group has only replayed."""
        home = effect.terms.member
        return home is not None and home.group.id == self.id

    @property
    def in_doubt(self) -> list[str]:
        """The members that may or may not have happened."""
        return [name for name, member in self.members.items() if is_in_doubt(member.effect)]

    @property
    def awaits_s(self) -> float:
        """For how much longer a member that is missing may yet come."""
        return max(self.awaits_until - self.now_ms, 0) / 1000

    @property
    def must_undo(self) -> bool:
        """Whether it is to be undone, as soon as no member is in doubt."""
        if self.closed_at or self.undo_asked is not None:
            return not self.closed_at
        if not (self.intent and self.decision) or self.kept or self.met:
            return False
        return self.intent.on_failure == "compensate" and self.decision.outcome == "unmet"

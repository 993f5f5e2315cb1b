"""An effect's record, as the store's steps write it. Times are the store's, in epoch milliseconds.

The fields after `id` and `terms` are the effect's *progress*, which steps change. `Effect` and
`BOOKKEEPING` declare them all, and a step that saves any other field raises an error.
"""

from typing import Literal

from policy.effect import COMMITTED, Next, State
from policy.terms import Membership, Name, Need, Stored, Terms

Delivery = Literal["pending", "answered", "abandoned"]
WaitReason = Literal["barrier", "twin", "undoing", "resource", "capacity", "approval", "paused"]
Attention = Literal[
    "reversal", "contradiction", "follow_up_failed", "holds_up_undoing", "not_delivered"
]
# Why an unknown effect is sent again: its tool has the key; the agent has looked; after an error,
# another call succeeded, another was refused too, or `settle` passed; or the tool seems to read.
Ground = Literal["key", "look", "success", "refusals", "settle", "read"]

# The progress that only steps read.
BOOKKEEPING = (
    "waiter",  # the token of the call, or the name of the job, that is waiting to send it
    "arrival",  # the serial number at which it began to wait
    "age_us",  # how long its client had already waited by then, if that was long enough to matter
    "grace_until",  # until when a provider that it follows may still arrive
    "twinned",  # the serial number since which twins can find it
    "twin_since",  # the serial number at which it began to wait for a twin
    "ground",  # on which its waiter may send it again
    "resent_at",  # when it was last sent on a ground
    "refused_at",  # the serial number at which a possible retry was first told that it is done
    "views",  # when its conversation had last read each of its resources, as its call arrived
    "ticket",  # its place in the queues of its resources
    "stuck",  # a lingering holder is in its way
    "resumes_at",  # when its pause between two deliveries ends
    "retry_at",  # before when the tool wants no other attempt
    "dismissed",  # the waiter that a gather has withdrawn
    "promised",  # its caller got a 202
    "succeeded",  # another effect has taken over its key
    "undone",  # its compensation has committed
    "replaces_lost",  # it stands in for an effect whose record was lost
    "floors",  # the highest witness on each clock among its ancestors
    "approved",  # the digest of the request that was last sent under an approval
    "charges",  # what its attempts have taken from budgets (see lua/charges.lua)
    "indexed",  # what the indexes say of it
)


class Event(Stored):
    state: State
    at: int
    cause: str | None = None
    note: str | None = None
    by: str | None = None  # the name that an operator gave
    decision_id: str | None = None  # by which a repeat of that operator's decision is known


class AttemptRecord(Stored, rename={"awaited_round": "paused"}):
    sequence: int
    state: State
    sent_at: int
    ended_at: int | None = None
    open: bool = False  # its connection to the tool is
    live_until: int | None = None
    status: int | None = None
    next: Next | None = None
    resolved: bool = False  # its state is a probe's or an operator's word
    # The tool waits for this round of input. Stores hold it as `paused`, so that name must stay.
    awaited_round: str | None = None
    ground: Ground | None = None  # if it is a resend
    receipts: list[str] = []  # as the tool got them
    reversed: bool = False  # recording its reply found a reversal


class Cancellation(Stored):
    at: int
    cause: str
    honoured: bool  # a sent write runs on


class Waiting(Stored):
    reason: WaitReason
    blocked_by: list[str] = []


class Witness(Stored):
    """Where the tool says that an effect landed."""

    clock: Name
    value: str
    rank: str  # digits of one fixed width, in the order of the values


class Predecessor(Stored):
    """What an effect keeps of one that it was ordered after."""

    id: str
    sequence: int
    committed_at: int
    digest: str | None = None
    witness: Witness | None = None
    need: Need | None = None  # the barrier that it opened
    span: str | None = None


class Reversal(Stored):
    earlier: Predecessor
    ordered_by: Literal["barrier", "lock"]


class Effect(Stored):
    id: str
    terms: Terms
    state: State
    since: int  # when it entered this state
    history: list[Event]
    attempts: list[AttemptRecord]  # the latest; `attempt_count` counts them all
    attempt_count: int = 0
    cancellations: list[Cancellation] = []

    waiting: Waiting | None = None
    holds: bool = False  # its resources
    caller: str | None = None  # the token of the call that it answers to
    delivery: Delivery | None = None
    deliver_by: int | None = None  # set if it has no caller, and workers deliver it
    replied: bool = False  # a reply is stored
    sealed: bool = False  # a sealed request is stored

    members: list[Membership] = []  # every name bound to it; `terms.member` is where it was made
    succeeds: str | None = None
    key_is_spent: bool = False  # the tool must not get the caller's key again
    renewed_key: str | None = None  # what the tool gets once its old key may replay a failure
    stamp: int | None = None  # of a read's resources, when it was sent
    undoing: bool = False
    left: bool = False  # its group was to undo it, and an operator chose to leave it
    follow_up: str | None = None  # the effect that compensates or confirms it

    predecessors: list[Predecessor] = []
    digest: str | None = None  # of its outcome
    witness: Witness | None = None
    reversal: Reversal | None = None
    attention: Attention | None = None

    @property
    def sequence(self) -> int | None:
        """That of the attempt that committed, else of the latest."""
        for attempt in self.attempts:
            if attempt.state is COMMITTED:
                return attempt.sequence
        return self.attempts[-1].sequence if self.attempts else None

    @property
    def latest_sequence(self) -> int:
        """0 if it has never been sent."""
        return self.attempts[-1].sequence if self.attempts else 0

    def is_live(self, now_ms: int) -> bool:
        """Whether the tool may still be working on it."""
        return any(attempt.open or (attempt.live_until or 0) > now_ms for attempt in self.attempts)

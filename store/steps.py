"""What the ledger's steps are told, and what they say."""

from typing import Literal, NamedTuple

from msgspec import Struct

from policy.amounts import Units
from policy.effect import Next, State
from policy.messages import Reply
from policy.problems import Code
from policy.record import Delivery, Effect, WaitReason, Witness
from policy.terms import Stored, Terms
from store.connection import StoreUnavailable


class StepFailed(StoreUnavailable):
    """A step raised an error. Its writes up to the error stand, so it is handled like a step whose
    reply was lost: it may have run, and it is safe to run again."""

    def __init__(self, message: str) -> None:
        super().__init__(message, unsure=True)


class Question(Stored):
    """What a request for approval is opened with, besides the call's terms."""

    caller: str
    sealed_request: str  # as the approver is to see it; text, since Lua unpacks no bytes
    asks_user: bool = False  # the call's client can put the question to its user


class Shortfall(Stored):
    budget: str
    spent: Units
    more_in_ms: int | None = None


class Admission(Stored, rename={"try_number": "try"}):
    token: str
    try_number: int  # a call sends an idempotent write again under the same token
    id: str  # for the effect, if it is new
    terms: Terms
    known: str | None = None  # the effect that the call is already waiting for, or sending
    joined: str | None = None  # the effect whose answer the call is waiting to share
    room: int | None = None  # for unknown and outbox entries of its upstream, on this shard
    stop_before_sent: bool = False  # the call has no capacity permit yet
    shed: bool = False  # nor a place in the line for one, so it is refused unless it is a repeat
    stamp_ms: int | None = None  # for how long a read wants to tell whether it is stale
    continues: str | None = None  # its round: "first", or an attempt's `awaited_round`
    age_us: int = 0  # under `checked`, how long ago the call reached the sidecar
    has_probed: bool = False  # the unknown effect that it repeats
    defer: bool = False  # leave the effect for a worker to deliver
    delivers: bool = False  # the call is that delivery, of the effect `known`
    question: Question | None = None  # for a call that needs approval


class Instruction(Stored):
    """
    send     `sent` is written: forward the request
    ready    only a capacity permit is missing
    wait     ask again when woken
    join     another call is sending this effect: ask again when woken
    replay   answer with the stored reply
    unknown  it repeats an effect that may have happened; with `recheck_ms`, wait and ask again
    accept   the effect is left for a worker to deliver
    refuse   answer with the problem `code`
    lapsed   the token's lease has run out, and nothing was done
    """

    kind: Literal[
        "send", "ready", "wait", "join", "replay", "unknown", "accept", "refuse", "lapsed"
    ]
    code: Code | None = None
    reason: WaitReason | Literal[
        "key", "name", "session", "reworded", "signature", "no_reply", "unsettled", "group",
        "lookalike", "possible_retry",
    ] | None = None  # fmt: skip
    blocked_by: list[str] = []
    recheck_ms: int | None = None  # when time alone may end the wait
    unsettled: list[str] = []  # unknown effects on a read's resources
    note: str | None = None  # from the person who paused or denied the call
    shortfall: Shortfall | None = None


class Admitted(Struct, gc=False):
    instruction: Instruction
    effect: Effect | None
    reply: Reply | None


class Ending(Stored):
    id: str
    sequence: int
    state: State
    token: str | None = None  # of its call, whose role ends even if the record is lost
    open: bool = False  # a straggler: its connection is still open
    live: bool = False
    status: int | None = None
    reply_lost: bool = False  # the status is a 5xx that stands in for the tool's own reply
    retry_after_ms: int | None = None  # how long the tool wants the next attempt to wait
    next: Next | None = None
    awaited_round: str | None = None
    cause: str | None = None
    delivery: Delivery | None = None  # if it is known already, which saves the step `answered`
    digest: str | None = None
    witness: Witness | None = None
    receipts: list[str] | None = None


class CallEnd(Stored):
    """Whether a call's caller has learnt the outcome."""

    id: str
    token: str
    delivery: Delivery
    cancel_cause: str | None = None
    is_sending: bool = False  # its attempt is still under way


class Withdrawal(Stored, rename={"try_number": "try"}):
    token: str
    try_number: int
    cause: str
    known: str | None = None
    cancelled: bool = False  # its caller has left
    cancels_admission: bool = False  # one may still be on its way, and must then take nothing


class Probe(Stored):
    """How things stood when a probe began."""

    sequence: int  # of the latest attempt
    began_at: int
    began_quiet: bool  # no attempt was live
    absent_after_ms: int = 0


class Resolution(Stored):
    id: str
    state: State  # committed or failed
    cause: str
    note: str | None = None
    force: bool = False
    sequence: int | None = None  # of the attempt that an operator looked into; 0 for none
    probe: Probe | None = None  # absent for an operator's word
    digest: str | None = None
    witness: Witness | None = None
    only_unknown: bool = False  # the operator has not seen what else it may need attention for
    by: str | None = None
    decision_id: str | None = None


class OperatorDecision(Stored):
    """An acknowledgement, or a request to send a failed follow-up again."""

    id: str  # an effect's, or group:<group>
    decision_id: str
    note: str | None = None
    by: str | None = None
    sequence: int | None = None  # as in a Resolution
    rest: Literal["undo", "keep"] | None = None  # what is to become of `held_up`
    held_up: list[str] = []  # the effects whose undoing waits for this compensation


Resolved = Literal["resolved", "unchanged", "live", "stale", "conflict", "missing", "owed"]
Decided = Literal["done", "unchanged", "stale", "conflict", "missing"]


class Shown(NamedTuple):
    effect: Effect
    now_ms: int
    reply: Reply | None
    sealed: bytes | None


class Backlog(NamedTuple):
    """One upstream's open questions on one shard."""

    unknown: int
    oldest_unknown_ms: int
    unsettled: int  # unknown and outbox entries on declared routes


class Swept(NamedTuple):
    next_ms: int | None  # until there is more to do
    reserved_until: int  # the jobs come due again then, unless they are postponed
    jobs: list[str]  # <kind>:<id>
    set_aside: dict[str, str]  # entries that steps could not use, and why

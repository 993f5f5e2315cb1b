"""The gather rules: when a group has done enough."""

from collections.abc import Container, Mapping
from typing import Any, Literal

from policy.config import Gather
from policy.effect import EffectClass, State
from policy.groups.group import Decision, Group, Intent, Member, Outcome, is_in_doubt
from policy.language.scope import Scope
from policy.problems import Code, Problem

Standing = Literal["counted", "lost", "open"]

# The name may be bound to an effect, but not to the one that this call asked for.
NOT_ITS_OWN = (Code.KEY_REUSED, Code.CALLER_MISMATCH)


class Tally:
    """Follows a rule as members come in, each in constant time."""

    def __init__(self, gather: Gather, required: Mapping[str, bool]) -> None:
        self._gather, self._required = gather, required
        self._needed = len(required) if gather.rule == "all" else gather.count or 1
        self._possible = len(required)
        self._required_open = sum(required.values())
        self._required_lost = False
        self.counted: list[str] = []

    def add(self, name: str, standing: Standing) -> None:
        if standing == "counted":
            self.counted.append(name)
            self._required_open -= self._required[name]
        elif standing == "lost":
            self._possible -= 1
            self._required_lost |= self._required[name]

    @property
    def outcome(self) -> Outcome:
        """What it would be if the waiting ended now."""
        if self._required_lost or self._possible < self._needed:
            return "unmet"
        is_met = len(self.counted) >= self._needed and not self._required_open
        return "met" if is_met else "undecided"

    @property
    def is_decided(self) -> bool:
        return ends_waiting(self._gather, self.outcome)


def ends_waiting(gather: Gather, outcome: Outcome) -> bool:
    """The rule `deadline` takes all that come in time, however many it has."""
    return outcome == "unmet" or (outcome == "met" and gather.rule != "deadline")


def is_verified(gather: Gather, response: Mapping[str, Any] | None) -> bool:
    """A reply that is missing or cannot be read does not pass."""
    try:
        scope = Scope.from_values({"response": response})
        return gather.verified is None or gather.verified.holds(scope)
    except Problem:
        return False


def state_without_effect(why: str | None) -> State:
    """The state of a member that has made no effect, by the code of its refusal.

    An effect of another credential may be this very operation, made before a token changed.
    """
    return State.UNKNOWN if why == Code.CALLER_MISMATCH else State.FAILED


def own_member(group: Group, name: str) -> Member | None:
    """The member, unless the name's latest call was not the one that made its effect."""
    member, unsent = group.members.get(name), group.unsent.get(name)
    if member and unsent:
        effect = member.effect
        has_ended = effect.replied or effect.state is State.COMMITTED
        is_old_read = effect.terms.effect is EffectClass.READ and has_ended
        return None if is_old_read or unsent in NOT_ITS_OWN else member
    return member


def judge(
    group: Group, intent: Intent, unverified: Container[str], *, more_may_come: bool = False
) -> Decision:
    """How the rule stands. `unverified` holds the ids of effects whose replies did not pass."""
    members = {expected.name: own_member(group, expected.name) for expected in intent.members}
    # A call that was never tried may only have been held up by the one that is in doubt.
    any_in_doubt = any(member and is_in_doubt(member.effect) for member in members.values())

    def standing(member: Member | None) -> Standing:
        if member is None:
            return "open" if any_in_doubt or more_may_come else "lost"
        effect = member.effect
        if effect.state is State.COMMITTED:
            return "lost" if effect.undoing or effect.id in unverified else "counted"
        may_be_held_up = any_in_doubt and not effect.attempts
        return "open" if may_be_held_up or not effect.state.settled else "lost"

    def is_required(member: Member) -> bool:
        return group.membership(member).required or member.effect.terms.route in intent.must_include

    required = {expected.name: expected.required for expected in intent.members}
    required |= {name: True for name, member in members.items() if member and is_required(member)}
    tally = Tally(Gather.model_validate(intent.gather), required)
    standings = {name: standing(member) for name, member in members.items()}
    for name, own in standings.items():
        tally.add(name, own)

    # Leaving a member off the list does not get round its being required.
    unlisted = [] if intent.plan else [m for n, m in group.members.items() if n not in members]
    conditions = {standing(member) for member in unlisted if is_required(member)}
    routes = {group.members[name].effect.terms.route for name in tally.counted}
    if not routes.issuperset(intent.must_include):
        conditions.add("open" if "open" in standings.values() else "lost")

    outcome = tally.outcome
    if "lost" in conditions or group.closed_at:
        outcome = "unmet"
    elif "open" in conditions and outcome == "met":
        outcome = "undecided"
    stale = [name for name, member in members.items() if member and member.stale]
    return Decision(outcome, group.now_ms, tally.counted, stale)

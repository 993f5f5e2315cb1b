"""Which calls the repeat of a `first` or `quorum` batch leaves out, to make no extra winner."""

from collections.abc import Iterator
from dataclasses import replace

from policy.effect import EffectClass, State
from policy.groups.gather import NOT_ITS_OWN, own_member
from policy.groups.group import Group, is_in_doubt, is_same_operation
from policy.record import Effect
from proxy.groups.members import PlannedMember
from proxy.groups.run import GroupRun


async def needless_calls(
    run: GroupRun, earlier: Group, drafts: list[PlannedMember]
) -> dict[str, str]:
    """The losers of a race that an earlier run may have won, each with why it is not sent."""
    intent, replies = run.intent, run.replies
    if replies.gather.rule not in ("first", "quorum"):
        return {}
    # A winner stays one, even if a changed call has since been refused under its name.
    unsent = {name: why for name, why in earlier.unsent.items() if why not in NOT_ITS_OWN}
    changed = set()  # A read stands only for the call that made it.
    for draft in drafts:
        old = earlier.members.get(name := draft.posted.name)
        if old and draft.call and old.effect.terms.effect is EffectClass.READ:
            unsent.pop(name, None)
            # A call with an `$expr` has only stand-in values yet, so it cannot be compared.
            if not (draft.blanks or is_same_operation(old.effect.terms, draft.call.plan.terms)):
                changed.add(name)
    kept = {name: member for name, member in earlier.members.items() if name not in changed}
    race = replace(earlier, members=kept, unsent=unsent)
    is_won = earlier.met and earlier.intends(intent) and changed.isdisjoint(earlier.met.counted)
    members = {expected.name: own_member(race, expected.name) for expected in intent.members}
    if is_won or (decision := await replies.judge(race, intent)).outcome == "met":
        did_nothing = (State.FAILED, State.WAITING)
        losers = (n for n, one in members.items() if not one or one.effect.state in did_nothing)
        return dict.fromkeys(losers, "rule met")
    effects = {name: one.effect for name, one in members.items() if one}
    pending = {name for name, effect in effects.items() if _may_yet_commit(effect, earlier)}
    may_count = pending.union(decision.counted)
    required = {expected.name for expected in intent.members if expected.required}
    if len(may_count) < (replies.gather.count or 1) or not required <= may_count:
        return {}
    return dict.fromkeys(_had_their_turn(effects, pending), "rule undecided")


def _may_yet_commit(effect: Effect, group: Group) -> bool:
    return is_in_doubt(effect) or (group.running and effect.state is State.WAITING)


def _had_their_turn(effects: dict[str, Effect], pending: set[str]) -> Iterator[str]:
    """Calls on one resource run in turn, so a failed one would go again before the pending one."""
    wanted = {resource.id for name in pending for resource in effects[name].terms.resources}
    for name, effect in effects.items():
        has_failed = effect.state is State.FAILED and effect.attempts
        if has_failed and any(resource.id in wanted for resource in effect.terms.resources):
            yield name

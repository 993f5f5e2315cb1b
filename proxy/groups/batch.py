"""POST /_effects/batch"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from policy.config import Workflow
from policy.effect import EffectClass, State
from policy.groups.batch import (
    MAX_BATCH_BYTES,
    Batch,
    Rules,
    about_call,
    invalid,
    parse_batch,
    rules_of,
)
from policy.groups.gather import judge, own_member
from policy.groups.group import (
    Group,
    Intent,
    Member,
    credential_of,
    credentials_of,
)
from policy.groups.schedule import schedule
from policy.hints import Hints
from policy.messages import Headers, Reply
from policy.problems import Code, Problem
from policy.views import present
from proxy.groups.branches import result
from proxy.groups.fan_out import FanOut
from proxy.groups.finding import GroupFinder
from proxy.groups.members import CallMaker, PlannedMember, without_body
from proxy.groups.races import needless_calls
from proxy.groups.recall import recall
from proxy.groups.run import GroupRun, make_intent
from proxy.groups.watching import GroupWatcher
from proxy.lifecycle.lifecycle import Lifecycle
from proxy.offload import MEDIUM_BYTES, offload
from proxy.protocols.replies import json_reply
from proxy.tasks import Tasks
from proxy.wire import Inbound
from store.connection import StoreUnavailable
from store.groups import GroupLedger


async def read_posted(inbound: Inbound) -> bytes:
    return b"".join((await inbound.read_body(MAX_BATCH_BYTES)).chunks())


@dataclass(frozen=True, slots=True)
class Batches:
    workflows: Mapping[str, Workflow]
    finder: GroupFinder
    watcher: GroupWatcher
    new_maker: Callable[[GroupLedger, Rules, Headers, list[str]], CallMaker]
    lifecycle: Lifecycle
    tasks: Tasks

    async def post(self, inbound: Inbound) -> Reply:
        posted = await read_posted(inbound)
        batch = await offload(len(posted), _parse_outline, posted)
        rules = rules_of(batch, self.workflows)
        rules.check_quorum(len(batch.calls))
        hints = Hints.from_headers(inbound.headers)
        label = batch.group if batch.group is not None else hints.group or hints.key
        ledger = self.finder.find(
            inbound, f"batch-{os.urandom(12).hex()}" if label is None else label
        )
        if not batch.dry_run:  # first, as the fleet's digest key comes from the store
            await self.watcher.check_store(ledger)

        maker = self.new_maker(ledger, rules, inbound.headers, [call.name for call in batch.calls])
        drafts = await offload(len(posted), _draft_all, maker, batch, posted)
        _check_whole(batch, rules, drafts, is_named=label is not None)
        may_be_undone = rules.workflow.on_failure == "compensate"
        demands = [draft.demand for draft in drafts]
        planned = await offload(len(posted), lambda: schedule(demands, may_be_undone=may_be_undone))
        del posted
        calls = [draft.call for draft in drafts if draft.call]
        credentials = {each for call in calls for each in credentials_of(call.plan.terms)}
        intent = make_intent(rules, [draft.expected for draft in drafts], sorted(credentials))
        intent.plan = planned.view()
        if batch.dry_run:
            return json_reply(_dry_run(label, intent))

        earlier = await ledger.read()
        if earlier:
            _check_caller(earlier, drafts, intent)
        confirms = any(draft.route is None or draft.route.confirm for draft in drafts)
        run = GroupRun(self.watcher, self.tasks, ledger, intent, owes=confirms)
        fan_out = FanOut(self.lifecycle, self.tasks, maker, drafts, planned, run, earlier)
        if earlier:
            fan_out.leave_out(await needless_calls(run, earlier, drafts))
        # Between its calls and after them, a batch has no call that a drain would wait for.
        with self.tasks.busy():
            try:
                async with run.running() as is_open:
                    if is_open:
                        await fan_out.run()
                    else:
                        await fan_out.refuse_as_closed()
            except StoreUnavailable as failure:
                if failure.full and earlier:
                    in_order = [drafts[index] for index in planned.order]
                    if known := await recall(maker, in_order, run, earlier):
                        return json_reply(known)
                raise
            return json_reply(await _result(ledger, run, fan_out, earlier))


def _parse_outline(posted: bytes) -> Batch:
    """A large batch must not hold its parsed bodies while it waits for the store."""
    batch = parse_batch(posted)
    if len(posted) <= MEDIUM_BYTES:
        return batch
    return batch.model_copy(update={"calls": [without_body(call) for call in batch.calls]})


def _draft_all(maker: CallMaker, outline: Batch, posted: bytes) -> list[PlannedMember]:
    if len(posted) <= MEDIUM_BYTES:
        return [maker.draft(call) for call in outline.calls]
    return [maker.draft(call).released() for call in parse_batch(posted).calls]


def _check_whole(
    batch: Batch, rules: Rules, drafts: list[PlannedMember], *, is_named: bool
) -> None:
    routes = {draft.expected.route for draft in drafts}
    for route in rules.workflow.must_include:
        if route not in routes:
            cause = f"The workflow `{rules.name}` needs a call of the route `{route}`."
            raise Problem(Code.INVALID_REQUEST, cause, blocked_by=[route])
    writes = any(draft.expected.effect is not EffectClass.READ for draft in drafts)
    if writes and not (is_named or batch.dry_run):
        raise invalid("A batch that writes needs a `group`, by which a repeat of it is known.")


def _check_caller(earlier: Group, drafts: list[PlannedMember], intent: Intent) -> None:
    """A stranger's batch would fail on every write, and must not get the group undone for it."""
    for draft in drafts:
        member = earlier.members.get(draft.posted.name)
        if not member or member.effect.state in (State.FAILED, State.COMPENSATED):
            continue
        terms = member.effect.terms
        is_foreign = credential_of(terms) not in intent.credentials and not draft.blanks
        if is_foreign and terms.effect is not EffectClass.READ:
            raise about_call(member.name, Problem(Code.CALLER_MISMATCH))
    before = earlier.intent
    if before and not set(before.credentials).isdisjoint(intent.credentials):
        return
    if earlier.intends(intent) and earlier.driven:
        raise Problem(Code.CALLER_MISMATCH, "Another credential is running this batch.")


def _dry_run(label: str | None, intent: Intent) -> dict[str, Any]:
    calls = {
        one.name: present(
            upstream=one.upstream, route=one.route, effect=one.effect, required=one.required
        )
        for one in intent.members
    }
    return present(
        group=label,
        dry_run=True,
        workflow=intent.workflow,
        gather=intent.gather,
        on_failure=intent.on_failure,
        plan=intent.plan,
        calls=calls,
    )


async def _result(
    ledger: GroupLedger, run: GroupRun, fan_out: FanOut, earlier: Group | None
) -> dict[str, Any]:
    intent, replies, seen = run.intent, run.replies, fan_out.branches

    def is_moving(group: Group) -> bool:
        """Whether the store has yet to hear of a withdrawal."""
        members = (group.members.get(name) for name, branch in seen.items() if branch.cancelled)
        return any(
            member.effect.state is State.WAITING
            or (
                member.effect.state is State.SENT and member.effect.terms.effect is EffectClass.READ
            )
            for member in members
            if member
        )

    try:
        group, decision = await run.conclude(is_moving, fan_out.disown_changed)
        members = (own_member(group, name) for name in seen)
        await replies.load(member.effect for member in members if member)
    except StoreUnavailable:  # what the batch saw is still true, and its caller must have it
        group = Group(ledger.id, ledger.label, 0, unsent=run.unsent)
        if earlier:  # a member that this repeat did not reach may have committed before
            group.members, group.closed_at = earlier.members, earlier.closed_at
        group.members |= {name: Member(name, b.effect) for name, b in seen.items() if b.effect}
        decision = judge(group, intent, replies.unverified)
        may_yet_be_undone = run.compensates and not (earlier and earlier.has_met(intent))
        if may_yet_be_undone and decision.outcome == "met":
            decision.outcome = "undecided"
    return result(group, intent, decision, replies, seen)

"""Sends the calls of a batch through the lifecycle, each as soon as its schedule allows."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from policy.config import Limits
from policy.effect import EffectClass, State
from policy.groups.batch import MAX_CALLS
from policy.groups.gather import NOT_ITS_OWN, Standing, Tally
from policy.groups.group import (
    Group,
    Member,
    credential_at,
    credential_of,
    credentials_of,
    is_in_doubt,
    is_same_operation,
)
from policy.groups.schedule import MAX_NAMES_SHOWN, Countdown, Schedule, Wait
from policy.messages import Reply
from policy.problems import KINDS, Code, Problem
from policy.record import Effect
from proxy.calls import refusals
from proxy.calls.answer import Answer
from proxy.calls.call import Call
from proxy.calls.caller import OwnCaller
from proxy.groups.branches import Branch
from proxy.groups.members import CallMaker, PlannedMember
from proxy.groups.run import GroupRun
from proxy.lifecycle.lifecycle import Lifecycle
from proxy.tasks import Tasks
from store.connection import StoreUnavailable


@dataclass(slots=True, eq=False)
class _Leg:
    draft: PlannedMember
    branch: Branch
    call: Call | None = None
    task: asyncio.Task[None] | None = None
    committed: bool = False
    is_undecided: bool = False  # it is in doubt, or is held up by a call that is
    holds_on: bool = False  # its resources may stay out of reach for long


class FanOut:
    def __init__(
        self,
        lifecycle: Lifecycle,
        tasks: Tasks,
        maker: CallMaker,
        drafts: list[PlannedMember],
        schedule: Schedule,
        group_run: GroupRun,
        earlier: Group | None,
    ) -> None:
        self._lifecycle, self._tasks = lifecycle, tasks
        self._maker, self._schedule, self._group_run = maker, schedule, group_run
        self._gather, self._earlier = group_run.replies.gather, earlier.members if earlier else {}
        self._legs = [_Leg(draft, Branch()) for draft in drafts]
        self._by_name = {leg.draft.posted.name: leg for leg in self._legs}
        self._tally = Tally(self._gather, {d.posted.name: d.expected.required for d in drafts})
        self._ended: asyncio.Queue[int] = asyncio.Queue()
        self._under_way: set[int] = set()
        self._obstacles: dict[Wait, Problem | None] = {}
        self._room = {
            name: asyncio.Semaphore(_width(tool.upstream.limits))
            for name, tool in maker.tools.items()
        }
        self.branches = {name: leg.branch for name, leg in self._by_name.items()}

    def leave_out(self, causes: dict[str, str]) -> None:
        """Before it runs, for calls that its rule has been met without, or may have been."""
        for name, cause in causes.items():
            self.branches[name].cancelled = self._group_run.unsent[name] = cause

    async def refuse_as_closed(self) -> None:
        """Refuses every call. A closed group gets this in place of `run`."""
        for branch in self.branches.values():
            branch.problem = Problem(Code.GROUP_CLOSED)
        await self.disown_changed(self._earlier)

    async def run(self) -> None:
        """Returns once the rule is decided, its deadline has passed, or no call is left."""
        cause = "caller left"
        try:
            async with asyncio.timeout(self._gather.deadline):
                await self._send_all()
                cause = f"rule {self._tally.outcome}"
                if self._tally.outcome == "unmet":
                    # Whoever must clear up needs to know what became of the sent writes.
                    self._withdraw(cause, spare_sent_writes=True)
                    while self._under_way:
                        self._under_way.remove(await self._ended.get())
        except TimeoutError:
            cause = "deadline"
        finally:
            self._withdraw(cause)
            if tasks := [task for index in self._under_way if (task := self._legs[index].task)]:
                await asyncio.wait(tasks)
            # This must come before the group's job decides.
            await self.disown_changed(self._earlier)

    async def disown_changed(self, members: dict[str, Member]) -> None:
        """Keeps a changed call from passing for the earlier member of its name.

        Every reading of the group goes through this before it is judged or shown. It updates
        `members`, `unsent` and the branches' problems, so it runs only after the calls have ended.
        """
        own: dict[str, Effect] = {}
        unsent = self._group_run.unsent
        for leg in (self._legs[index] for index in self._schedule.order):
            name, answered = leg.draft.posted.name, leg.branch.effect
            member, was_sent = members.get(name), leg.call and leg.call.progress.relay
            is_refused = unsent.get(name) == Code.KEY_REUSED
            if answered:
                if member and leg.call and _is_another(member.effect, answered, leg.call):
                    member = members[name] = Member(name, answered)
                own[name] = member.effect if member and not leg.committed else answered
            elif not member or member.effect.state is State.FAILED or is_refused or was_sent:
                continue
            elif unsent.get(name) in NOT_ITS_OWN or await self._repeats(leg, member.effect, own):
                own[name] = member.effect  # Under another credential it may be this very call.
                if unsent.get(name) not in NOT_ITS_OWN and self._is_foreign(leg, member.effect):
                    leg.branch.problem = Problem(Code.CALLER_MISMATCH)
                    unsent[name] = Code.CALLER_MISMATCH
            elif member.effect.terms.effect is EffectClass.READ:
                unsent.setdefault(name, Code.GROUP_CLOSED)  # Any other cause has left its reason.
            elif member.effect.state is not State.COMPENSATED:
                cause = "An earlier call with this name may have happened, with other arguments."
                leg.branch.problem, unsent[name] = Problem(Code.KEY_REUSED, cause), Code.KEY_REUSED

    def _is_foreign(self, leg: _Leg, effect: Effect) -> bool:
        """Whether it is a write that may stand, and that another credential made."""
        terms = effect.terms
        if terms.effect is EffectClass.READ or effect.state is State.COMPENSATED:
            return False
        if leg.call:
            return credential_of(terms) not in credentials_of(leg.call.plan.terms)
        at_upstream = credential_at(terms.upstream, "")
        known = [one for one in self._group_run.intent.credentials if one.startswith(at_upstream)]
        return bool(known) and credential_of(terms) not in known

    async def _repeats(self, leg: _Leg, effect: Effect, own: dict[str, Effect]) -> bool:
        """Whether the call is that effect's, given the results that are this batch's `own`."""
        draft, replies = leg.draft, self._group_run.replies
        if leg.call is None:
            names = list(filter(draft.blanks.reads, draft.posted.after))
            has_result = (State.COMMITTED, State.COMPENSATED)
            if any(name not in own or own[name].state not in has_result for name in names):
                return False
            with suppress(StoreUnavailable):
                await replies.load(own[name] for name in names)
            results = {name: replies.of(own[name]) for name in names}
            try:
                leg.call = self._maker.finish(draft, dict(results))
            except Problem:  # An exact repeat also fails here if a result is out of reach.
                return any("body" not in (result or ()) for result in results.values())
        terms = leg.call.plan.terms
        bound = [place.lookalike for place in effect.members if place.name == draft.posted.name]
        is_bound_lookalike = terms.fingerprint in bound and terms.upstream == effect.terms.upstream
        return is_bound_lookalike or is_same_operation(effect.terms, terms)

    async def _send_all(self) -> None:
        countdown = Countdown(self._schedule.waits)
        free = deque(countdown.free())
        while not self._tally.is_decided and (free or self._under_way):
            while free:
                self._start(free.popleft())
            index = await self._ended.get()
            self._under_way.remove(index)
            leg = self._legs[index]
            self._tally.add(leg.draft.posted.name, self._standing(leg))
            free.extend(countdown.end(index))

    def _start(self, index: int) -> None:
        self._under_way.add(index)
        task = self._legs[index].task = self._tasks.spawn(self._send(index))
        task.add_done_callback(lambda _: self._ended.put_nowait(index))

    def _standing(self, leg: _Leg) -> Standing:
        effect = leg.branch.effect
        if leg.committed and effect and effect.id not in self._group_run.replies.unverified:
            return "counted"
        return "open" if leg.is_undecided else "lost"

    def _withdraw(self, cause: str, *, spare_sent_writes: bool = False) -> None:
        for name, leg in self._by_name.items():
            call, task = leg.call, leg.task
            is_sent_write = (
                call is not None and call.progress.relay is not None and not call.is_read
            )
            if (
                leg.branch.cancelled
                or (task and task.done())
                or (spare_sent_writes and is_sent_write)
            ):
                continue
            leg.branch.cancelled = cause
            if call:
                call.progress.cancel_cause = cause
            if not (call and call.progress.relay):
                self._group_run.unsent[name] = cause
            if task:
                task.cancel()

    async def _send(self, index: int) -> None:
        leg = self._legs[index]
        if leg.branch.cancelled:
            return
        try:
            self._check_waits(leg, self._schedule.waits[index])
            call = leg.call = self._maker.finish(leg.draft, self._results(leg))
            for credential in credentials_of(call.plan.terms):
                await self._group_run.add_credential(credential)
            if not (call.is_read and await self._replay_read(leg, call)):
                async with self._room[call.tool.name]:
                    await self._serve(leg, call)
        except Problem as problem:
            leg.branch.problem = problem
        if problem_met := leg.branch.problem:
            leg.holds_on |= problem_met.code is Code.RESOURCE_BUSY
            self._group_run.unsent[leg.draft.posted.name] = problem_met.code

    def _check_waits(self, leg: _Leg, waits: list[Wait]) -> None:
        """Raises what the store would say, with no wait for calls that the batch has seen end."""
        is_read = leg.draft.expected.effect is EffectClass.READ
        for wait in waits:
            if wait not in self._obstacles:
                self._obstacles[wait] = self._obstacle(wait)
        found = [problem for wait in waits if (problem := self._obstacles[wait])]
        for code in (Code.DEPENDENCY_FAILED, Code.DEPENDENCY_PENDING, Code.RESOURCE_BUSY):
            for problem in (problem for problem in found if problem.code is code):
                leg.holds_on = any(other.code is Code.RESOURCE_BUSY for other in found)
                if not (is_read and code is Code.RESOURCE_BUSY):  # reads pass an unknown write
                    leg.is_undecided = code is not Code.DEPENDENCY_FAILED
                    raise Problem(code, problem.cause, blocked_by=problem.blocked_by)

    def _obstacle(self, wait: Wait) -> Problem | None:
        legs = [self._legs[index] for index in wait.calls]
        demands = wait.because in ("after", "requires")
        if wait.because == "conflict":
            code, blocking = Code.RESOURCE_BUSY, [leg for leg in legs if leg.holds_on]
        elif demands and any(leg.committed for leg in legs):
            return None
        elif demands and not any(leg.is_undecided for leg in legs):
            code, blocking = Code.DEPENDENCY_FAILED, legs
        else:
            code, blocking = Code.DEPENDENCY_PENDING, [leg for leg in legs if leg.is_undecided]
        names = [leg.draft.posted.name for leg in blocking[:MAX_NAMES_SHOWN]]
        return (
            Problem(code, f"{KINDS[code].title}: {', '.join(names)}.", blocked_by=names)
            if names
            else None
        )

    def _results(self, leg: _Leg) -> dict[str, object]:
        names = leg.draft.posted.after if leg.draft.blanks else ()
        effects = {name: self.branches[name].effect for name in names}
        return {
            name: self._group_run.replies.of(effect) for name, effect in effects.items() if effect
        }

    async def _replay_read(self, leg: _Leg, call: Call) -> bool:
        """A read that counted is not made again: the writes that used it must stay the same."""
        member, terms = self._earlier.get(leg.draft.posted.name), call.plan.terms
        if not (member and member.effect.state is State.COMMITTED and member.effect.replied):
            return False
        effect, replies = member.effect, self._group_run.replies
        digests = terms if effect.terms.revised else terms.former or terms
        is_same_caller = effect.terms.credential in (terms.credential, digests.credential)
        is_same_call = effect.terms.fingerprint == digests.fingerprint
        if not (is_same_caller and is_same_call and effect.terms.upstream == terms.upstream):
            return False
        with suppress(StoreUnavailable):
            await replies.load([effect])
            if replies.of(effect) and effect.id not in replies.unverified:
                leg.branch.effect, leg.branch.replayed, leg.committed = effect, True, True
        return leg.committed

    async def _serve(self, leg: _Leg, call: Call) -> None:
        branch = leg.branch
        call.progress.arrived_s = monotonic()
        reply: Reply | None = None
        limit = call.plan.route.max_stored

        async def read_whole(answer: Answer) -> None:
            nonlocal reply
            branch.unsettled = list(answer.unsettled)
            reply = answer.reply and await _whole(
                answer.reply, answer, limit, call.plan.route.timeout
            )

        try:
            answer = await self._lifecycle.serve(OwnCaller(call, read_whole))
        except TimeoutError:
            answer = Answer(
                problem=refusals.no_answer(call.is_read, "its reply did not end in time")
            )
        except Problem as problem:  # its reply was cut short
            answer = Answer(problem=problem)
        finally:
            branch.effect = None if _only_met_an_undoing(call) else call.progress.effect
        branch.problem, branch.replayed = answer.problem, answer.replayed
        if answer.problem and answer.problem.code in NOT_ITS_OWN:
            branch.effect = None
        elif call.progress.effect:
            self._note(leg, call.progress.effect, reply, limit)

    def _note(self, leg: _Leg, effect: Effect, reply: Reply | None, limit: int) -> None:
        self._group_run.replies.add(
            effect, reply, whole=reply is not None and len(reply.body) <= limit
        )
        leg.committed = effect.state is State.COMMITTED and not effect.undoing
        leg.is_undecided = is_in_doubt(effect)
        leg.holds_on = leg.is_undecided and effect.holds


def _is_another(effect: Effect, answered: Effect, call: Call) -> bool:
    """A failed write or a read gives up its name, and even its id, to a changed call."""
    is_unchanged = effect.terms.fingerprint == answered.terms.fingerprint
    return not (is_unchanged or is_same_operation(effect.terms, call.plan.terms))


def _only_met_an_undoing(call: Call) -> bool:
    """Whether all that it saw is an earlier call's effect, which is being undone."""
    effect = call.progress.effect
    is_being_undone = effect is not None and effect.state is State.COMMITTED and effect.undoing
    return is_being_undone and call.progress.relay is None


def _width(limits: Limits) -> int:
    """Calls at a time. A batch that overflowed a queue by itself could never meet `all`."""
    return max(limits.queue, limits.concurrency or 1) if limits.active else MAX_CALLS


async def _whole(head: Reply, answer: Answer, limit: int, timeout_s: float) -> Reply:
    """Reads a streamed reply to its end, which is when its outcome is stored."""
    if answer.rest is None:
        return head
    body = bytearray(head.body)
    async with asyncio.timeout(timeout_s):
        async for piece in answer.rest:
            if len(body) <= limit:
                body += piece
    return Reply(head.status, head.headers, bytes(body), head.reason)

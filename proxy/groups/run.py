"""One run of a batch or a gather: it states its intent, lets go of it, and learns the result."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from policy import identity
from policy.bodies import jsontext
from policy.groups.batch import Rules
from policy.groups.group import Decision, Expected, Group, Intent, Member
from policy.problems import Code, Problem
from proxy.calls import refusals
from proxy.groups.watching import GroupWatcher
from proxy.tasks import Tasks
from store.connection import StoreUnavailable
from store.groups import GroupLedger, Intended


def make_intent(rules: Rules, members: list[Expected], credentials: list[str]) -> Intent:
    workflow = rules.workflow
    gather = workflow.gather.model_dump(mode="json", exclude_none=True)
    names = sorted((member.name, member.required) for member in members)
    terms = jsontext.dumps([gather, workflow.on_failure, rules.name, names]).decode()
    return Intent(
        identity.digest("intent", terms),
        gather,
        workflow.on_failure,
        members,
        credentials,
        rules.name,
        workflow.must_include,
    )


class GroupRun:
    """The group's job leaves the group alone while it runs, and takes over if its worker dies."""

    def __init__(
        self,
        watcher: GroupWatcher,
        tasks: Tasks,
        ledger: GroupLedger,
        intent: Intent,
        *,
        owes: bool,
        wait_s: float = 0,
    ) -> None:
        """Members that others send have `wait_s` to come, even if this run does not last."""
        self._watcher, self._tasks, self._ledger, self.intent = watcher, tasks, ledger, intent
        self.compensates = intent.on_failure == "compensate"
        self._owes, self._wait_s = owes or self.compensates, wait_s if self.compensates else 0
        self._token = watcher.new_token(ledger)
        self._driver = watcher.driver(ledger)
        self.replies = self._driver.replies(intent)
        self.unsent: dict[str, str] = {}
        self.withdraw: list[str] = []  # waiting effects whose callers are elsewhere

    @asynccontextmanager
    async def running(self) -> AsyncIterator[bool]:
        """Gives False if the group is closed."""
        must_release = True  # even if the store's reply is lost
        cut_short = True
        try:
            status = await self._intend()
            must_release = status == "running"
            if status == "busy":
                cause = "The group is still finishing a batch or gather with other rules or names."
                raise Problem(Code.RESOURCE_BUSY, cause)
            yield status == "running"
            cut_short = False
        finally:
            if must_release:
                await self._tasks.try_now_or_later(
                    lambda: self._ledger.release(
                        self._token, self.intent, self.unsent, self.withdraw, cut_short=cut_short
                    )
                )

    async def add_credential(self, credential: str) -> None:
        """For a credential that came of a result, before the call that bears it is sent."""
        if credential not in self.intent.credentials:
            self.intent.credentials.append(credential)
            try:
                await self._intend()
            except StoreUnavailable as failure:
                raise refusals.store_down(failure) from None

    async def conclude(
        self,
        is_moving: Callable[[Group], bool],
        disown_changed: Callable[[dict[str, Member]], Awaitable[None]] | None = None,
    ) -> tuple[Group, Decision]:
        async def as_own(group: Group) -> Group:
            if disown_changed:
                await disown_changed(group.members)
            group.unsent = self.unsent
            return group

        group = await self._watcher.drive_to_rest(
            self._ledger,
            self._driver,
            lambda group: self.compensates if group.running else is_moving(group),
        )
        decision = await self.replies.judge(await as_own(group), self.intent)
        if self.compensates and decision.outcome == "met" and not self._is_stored_as_met(group):
            is_open = await self._ledger.mark_met(self.intent, decision)
            group = await as_own(await self._ledger.read() or group)
            if not is_open:
                decision = await self.replies.judge(group, self.intent)
        return group, decision

    def _is_stored_as_met(self, group: Group) -> bool:
        is_own = group.intends(self.intent)
        return is_own and group.decision is not None and group.decision.outcome == "met"

    async def _intend(self) -> Intended:
        return await self._ledger.intend(
            self._token, self.intent, owes=self._owes, wait_s=self._wait_s
        )

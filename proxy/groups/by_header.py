"""Gathering and undoing members that joined their group by header."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from policy.config import Workflow
from policy.effect import State
from policy.groups.batch import Credentials, invalid, parse_credentials, parse_gathering, rules_of
from policy.groups.gather import ends_waiting
from policy.groups.group import Expected, Group, credential_at, credential_of
from policy.groups.trace import compensation_view
from policy.groups.undoing import undoable
from policy.language.scope import Scope
from policy.messages import Headers, Reply, Request
from policy.plan import Planner
from policy.problems import Code, Problem
from policy.spelling import suggest
from proxy.groups.batch import read_posted
from proxy.groups.branches import Branch, branch_view, result
from proxy.groups.finding import GroupFinder, existing
from proxy.groups.replies import Replies
from proxy.groups.run import GroupRun, make_intent
from proxy.groups.watching import GroupWatcher
from proxy.protocols.replies import json_reply
from proxy.tasks import Tasks
from proxy.tools import Tools
from proxy.wire import Inbound
from store.groups import GroupLedger


@dataclass(frozen=True, slots=True)
class HeaderGroups:
    workflows: Mapping[str, Workflow]
    finder: GroupFinder
    watcher: GroupWatcher
    tools: Tools
    planner: Planner
    tasks: Tasks

    async def gather(self, inbound: Inbound, label: str) -> Reply:
        """POST /_effects/groups/{group}/gather"""
        gathering = parse_gathering(await read_posted(inbound))
        rules = rules_of(gathering, self.workflows)
        if not gathering.members:
            raise invalid("`members` must list the names to wait for.")
        rules.check_quorum(len(gathering.members))
        ledger = self.finder.find(inbound, label)
        await self.watcher.check_store(ledger)
        credentials = self._credentials(inbound, gathering)
        members = [Expected(member.name, member.required) for member in gathering.members]
        intent = make_intent(rules, members, credentials)
        routes = (route for tool in self.tools.values() for route in tool.upstream.routes.values())
        confirms = any(route.confirm for route in routes)
        wait_s = rules.workflow.gather.deadline or self.tools.defaults.wait
        run = GroupRun(self.watcher, self.tasks, ledger, intent, owes=confirms, wait_s=wait_s)

        group = await ledger.read()
        if group and intent.on_failure == "compensate":
            _check_may_undo(group, credentials)
        if group and group.members and not _owned(group, credentials):
            # An onlooker sees states, and leaves the group as it is.
            group = await self._await_members(ledger, run, wait_s)
            decision = await run.replies.judge(group, intent)
        else:
            async with run.running() as is_open:
                if is_open:
                    owned = _owned(await self._await_members(ledger, run, wait_s), credentials)
                    run.withdraw = [owned[one.name] for one in members if one.name in owned]
            group, decision = await run.conclude(
                lambda group: any(
                    member.effect.state is State.WAITING and member.effect.id in run.withdraw
                    for member in group.members.values()
                )
            )
        listed = (group.members.get(member.name) for member in members)
        await run.replies.load(member.effect for member in listed if member)
        missing = Problem(Code.NOT_FOUND, "No call has joined the group under this name.")
        seen = {
            one.name: Branch(problem=missing) for one in members if one.name not in group.members
        }
        return json_reply(result(group, intent, decision, run.replies, seen))

    async def compensate(self, inbound: Inbound, label: str) -> Reply:
        """POST /_effects/groups/{group}/compensate"""
        posted = parse_credentials(await read_posted(inbound))
        ledger = self.finder.find(inbound, label)
        await self.watcher.check_store(ledger)
        credentials = self._credentials(inbound, posted)
        group = await existing(ledger)
        _check_may_undo(group, credentials)
        if not _owned(group, credentials):
            raise Problem(
                Code.CALLER_MISMATCH, "No member of the group was made with this credential."
            )
        await ledger.ask_undo(credentials)
        driver = self.watcher.driver(ledger)
        group = await self.watcher.drive_to_rest(ledger, driver, lambda group: group.running)
        replies = Replies(self.finder.ledger, None, credentials)
        await replies.load(member.effect for member in group.members.values())
        branches = {n: branch_view(group, Expected(n), replies, Branch()) for n in group.members}
        view = {"group": label, "compensation": compensation_view(group), "branches": branches}
        return json_reply(view)

    async def _await_members(self, ledger: GroupLedger, run: GroupRun, wait_s: float) -> Group:
        """Until the rule is decided, all that is left is unknown, or the deadline has passed."""
        intent, gather = run.intent, run.replies.gather
        give_up_s = monotonic() + wait_s
        with self.watcher.listening(ledger) as (token, wakeup):
            while True:
                group = await ledger.read(wake=token) or Group(ledger.id, ledger.label, 0)
                decision = await run.replies.judge(group, intent, more_may_come=True)
                members = [group.members.get(expected.name) for expected in intent.members]
                states = {member.effect.state if member else State.WAITING for member in members}
                # As in a batch, an unmet rule still waits to hear what became of what was sent.
                is_decided = ends_waiting(gather, decision.outcome) and not (
                    decision.outcome == "unmet" and State.SENT in states
                )
                if (
                    is_decided
                    or not states & {State.WAITING, State.SENT}
                    or monotonic() >= give_up_s
                ):
                    return group
                if self.watcher.drain.has_begun:
                    raise Problem(Code.SHUTTING_DOWN)
                await wakeup.wait(give_up_s - monotonic())

    def _credentials(self, inbound: Inbound, posted: Credentials) -> list[str]:
        """Who the caller is to each upstream. They are only compared, and go to no tool."""
        for name in posted.credentials.keys() - self.tools.keys():
            raise invalid(f"`credentials` goes by upstream: {suggest(name, self.tools)}")
        found = []
        for name, tool in self.tools.items():
            own = (
                Headers(posted.credentials[name]) if name in posted.credentials else inbound.headers
            )
            request = Request(inbound.method, inbound.target, own)
            scopes = [Scope(request)]
            if tool.upstream.protocol == "mcp":  # where the query may be a part of the credential
                scopes.append(Scope.for_tool(request, "", {}))
            for scope in scopes:
                with suppress(Problem):  # the upstream's `caller` is not in this request
                    found.append(credential_at(name, self.planner.credential(tool.upstream, scope)))
                if former := self.planner.former_credential(tool.upstream, scope):
                    found.append(credential_at(name, former))
        return list(dict.fromkeys(found))


def _owned(group: Group, credentials: list[str]) -> dict[str, str]:
    """The effect ids, by name, of the members that these credentials made."""
    effects = {name: member.effect for name, member in group.members.items()}
    return {
        name: one.id for name, one in effects.items() if credential_of(one.terms) in credentials
    }


def _check_may_undo(group: Group, credentials: list[str]) -> None:
    for member in undoable(group):
        if credential_of(member.effect.terms) not in credentials:
            cause = f"Undoing `{member.name}` needs the credential that made it."
            raise Problem(Code.CALLER_MISMATCH, cause, blocked_by=[member.name])

"""Turns the calls of a batch into planned calls."""

from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from msgspec.structs import replace

from policy import identity
from policy.config import Route
from policy.effect import EffectClass
from policy.groups.batch import BatchCall, Rules, about_call, invalid
from policy.groups.batch_request import headers_of, http_request, target_of, text_of, tool_request
from policy.groups.group import Expected
from policy.groups.results import Allowance, Blanks
from policy.groups.schedule import Demand
from policy.hints import Hints, single_value
from policy.language.scope import Scope, header_field
from policy.language.templates import Template
from policy.mcp.origins import check_origin
from policy.messages import Headers
from policy.plan import Plan, Planner
from policy.problems import Code, Problem
from policy.resend import conversations
from policy.signatures import DEDUPLICATION_HEADER
from policy.spelling import suggest
from policy.terms import Former, Terms
from proxy.calls.call import Call
from proxy.calls.sealed_request import seal
from proxy.protocols.dialects import dialect_of
from proxy.tools import Tool, Tools, choose, on_main_port, outgoing
from store.groups import GroupLedger
from store.store import Store


def _match_http(tool: Tool, call: BatchCall, headers: Headers) -> tuple[Route, Scope]:
    target = target_of(call)
    if call.upstream is None and (own_target := tool.own_target(target)) is not None:
        target = own_target
    return tool.router.match(http_request(call, target, headers))


def _match_mcp(tool: Tool, call: BatchCall, headers: Headers) -> tuple[Route, Scope]:
    """A plan is made before the server is asked anything, so annotations do not count."""
    request, name, arguments = tool_request(call, headers)
    scope = Scope.for_tool(request, name, arguments)
    return tool.router.match_tool(name, scope), scope


def _check_outline(tool: Tool | None, call: BatchCall) -> None:
    """Raises what is wrong with a call whatever its results will be."""
    headers = headers_of(call, Headers())
    if call.key is not None:
        Hints(text_of(call.key, "`key`"))
    if tool and tool.upstream.protocol == "mcp":
        tool_request(call, headers)
    else:
        http_request(call, target_of(call), headers)


def without_body(call: BatchCall) -> BatchCall:
    return call.model_copy(update={"json_": None, "form": None, "text": None})


@dataclass(slots=True)
class PlannedMember:
    """A call as far as it is known before anything is sent."""

    posted: BatchCall
    blanks: Blanks
    route: Route | None  # None if a result is to choose it
    call: Call | None  # with stand-ins for any results, if its contract can take those
    expected: Expected

    @property
    def demand(self) -> Demand:
        effect = self.expected.effect or EffectClass.IRREVERSIBLE
        terms = self.call.plan.terms if self.call else Terms("", "", effect)
        return Demand(self.posted.name, self.posted.after, terms)

    def released(self) -> "PlannedMember":
        """The draft without its parsed body, unless results are still to be filled into that."""
        if self.call is None or self.blanks:
            return self
        self.call.plan.scope.release()
        posted = without_body(self.posted)
        return PlannedMember(posted, Blanks(posted), self.route, self.call, self.expected)


class CallMaker:
    """Makes the calls of one batch, which was posted with `headers` and lists `names`."""

    def __init__(
        self,
        tools: Tools,
        planner: Planner,
        store: Store,
        tenant: Template | None,
        ledger: GroupLedger,
        rules: Rules,
        headers: Headers,
        names: list[str],
    ) -> None:
        self._batch_id = identity.batch_id(ledger.id, names)
        self.tools, self._planner, self._store, self._tenant = tools, planner, store, tenant
        self._ledger, self._rules = ledger, rules
        self._headers, self._allowance = headers, Allowance()
        self._by_path = on_main_port(tools.values())
        self._inherited = {name: self._inherit(tool, headers) for name, tool in tools.items()}

    def draft(self, posted: BatchCall) -> PlannedMember:
        """Raises a Problem that names the call, if it is sure to be refused."""
        try:
            return self._draft(posted)
        except Problem as problem:
            raise about_call(posted.name, problem) from None

    def finish(self, draft: PlannedMember, results: dict[str, object]) -> Call:
        """The call to send, now that the results it may read are known."""
        if draft.call and not draft.blanks:
            return draft.call
        filled = draft.blanks.fill(results, self._allowance)
        tool = self._tool(filled)
        route, scope = self._match(tool, filled)
        planned = draft.route
        if planned and planned.name != route.name and self._differs(planned, route):
            raise invalid(f"A result made it a call of `{route.name}`, not of `{planned.name}`.")
        return self._call(tool, filled, route, scope)

    def _draft(self, posted: BatchCall) -> PlannedMember:
        blanks = Blanks(posted)
        preview, tool, route, call = blanks.preview, None, None, None
        if posted.upstream or not blanks.hides_route or len(self.tools) == 1:
            tool = self._tool(preview)
        if blanks:
            _check_outline(tool, blanks.outline)
        if tool and not blanks.hides_route:
            try:
                route, scope = self._match(tool, preview)
            except Problem as problem:
                may_match = any(route.when for route in tool.upstream.routes.values())
                if not blanks or (problem.code is Code.ROUTE_DENIED and not may_match):
                    raise
            else:
                # A stand-in is text, and the contract may need a list or an object in its place.
                with suppress(*([Problem] if blanks else [])):
                    call = self._call(tool, preview, route, scope)
        expected = Expected(
            posted.name,
            posted.required or bool(route and self._is_required(route)),
            tool.name if tool else None,
            route.name if route else None,
            route.effect if route else None,
            list(posted.after),
        )
        return PlannedMember(posted, blanks, route, call, expected)

    def _tool(self, call: BatchCall) -> Tool:
        tools = self.tools
        if call.upstream is not None:
            if call.upstream not in tools:
                raise invalid(f"No upstream has this name: {suggest(call.upstream, tools)}")
            return tools[call.upstream]
        if len(tools) == 1:
            return next(iter(tools.values()))
        with suppress(Problem):
            return choose(self._by_path, "", target_of(call))[0]
        raise invalid(f"It needs an `upstream`: {suggest('', tools)}.")

    def _match(self, tool: Tool, call: BatchCall) -> tuple[Route, Scope]:
        """The call's contract. The scope's request is what gets sent."""
        upstream, headers = tool.upstream, headers_of(call, self._inherited[tool.name])
        if call.key is not None:
            headers["Idempotency-Key"] = key = text_of(call.key, "`key`")
            Hints(key)
        if upstream.protocol != "mcp":
            return _match_http(tool, call, headers)
        check_origin(upstream, self._headers, self.tools.listen_host(tool))
        return _match_mcp(tool, call, headers)

    def _call(self, tool: Tool, posted: BatchCall, route: Route, scope: Scope) -> Call:
        request = scope.request
        keyed = Hints.from_headers(request.headers)
        hints = Hints(
            keyed.key,
            self._ledger.label,
            posted.name,
            posted.after,
            required=posted.required or self._is_required(route),
            verbatim_key=keyed.verbatim_key,
            conversation=single_value(self._headers, conversations.HEADER) or None,
        )
        plan = self._planner.plan(tool.upstream, route, scope, hints)
        if plan.tenant != self._ledger.tenant:
            raise invalid("It is for another tenant than the batch.")
        plan.terms.seems_to_read = False  # Annotations, unknown here, may overrule the name.
        if plan.terms.member:
            plan.terms.member.batch = self._batch_id
        if route.effect is EffectClass.READ:  # so that a repeat of the batch knows it again
            digest_key = self._store.fleet.digest_key
            current, former = identity.fingerprints(tool.upstream, route, scope, digest_key)
            plan.terms.fingerprint, plan.terms.revised = current, True
            credential = self._planner.former_credential(tool.upstream, scope)
            if credential or former != current:
                plan.terms.former = Former(former, credential=credential)
        plan = self._with_own_keys(tool, posted, plan)
        forwarded, dialect = outgoing(plan.scope.request), dialect_of(tool)
        sealed = seal(self._store.sealer, plan, forwarded)
        return Call(
            plan,
            tool,
            forwarded,
            dialect.read_reply,
            dialect.prepare,
            sealed,
            trace_context=self._headers,
        )

    def _with_own_keys(self, tool: Tool, posted: BatchCall, plan: Plan) -> Plan:
        """Under the batch's one deduplication key, a tool would take each call for the first.

        That header counts as a credential, so it changes only after the terms are set.
        """
        shared = {n.lower() for n in self._inherited[tool.name]}
        shared = set(filter(DEDUPLICATION_HEADER.fullmatch, shared))
        if not shared:
            return plan
        shared -= set(map(str.lower, headers_of(posted, Headers())))
        member = self._ledger.id, posted.name, plan.terms.fingerprint or ""
        headers = Headers()
        for name, value in plan.scope.request.headers.items():
            if name.lower() in shared:
                own_key = UUID(identity.digest("member key", value, *member), version=4)
                headers.add(name, str(own_key))
            else:
                headers.add(name, value)
        return replace(plan, scope=plan.scope.with_headers(headers))

    def _is_required(self, route: Route) -> bool:
        return route.required or route.name in self._rules.workflow.must_include

    def _differs(self, planned: Route, route: Route) -> bool:
        """Whether the plan would have been another one."""
        return planned.effect != route.effect or any(map(self._is_required, (planned, route)))

    def _inherit(self, tool: Tool, headers: Headers) -> Headers:
        """A credential is never handed to one of several upstreams: it may be another's."""
        upstream, inherited, templates = tool.upstream, Headers(), [self._tenant]
        if len(self.tools) == 1:
            inherited = identity.credential_headers(upstream, headers)
            templates.append(upstream.caller)
        read = {chain for template in templates if template for chain in template.chains}
        for name, value in headers.items():
            is_read = ("header", header_field(name)) in read
            if is_read or (upstream.preserve_host and name.lower() == "host"):
                inherited[name] = value
        return inherited

"""What a client's `tools/call` needs over any transport: its plan, and a stored response."""

from abc import ABC, abstractmethod

from msgspec.structs import replace

from policy.config import Route
from policy.language.scope import Scope
from policy.mcp import elicitation, structured
from policy.mcp.messages import FIRST_ROUND, Message, ToolCall, is_modern, read_hints
from policy.mcp.results import as_reply, replayed, stored_response
from policy.messages import Headers, Reply, Request
from policy.parts import InParts, finish
from policy.plan import Planner
from policy.problems import Code
from policy.resend import conversations
from policy.resend.planning import heed_listing
from policy.summaries import tool_summary
from proxy.calls.answer import Answer
from proxy.calls.call import Call, Progress
from proxy.calls.control_refusals import awaits_approval
from proxy.calls.sealed_request import seal
from proxy.lockstep import in_lockstep
from proxy.offload import SMALL_BYTES, decoded_size, offload, release_if_large
from proxy.protocols.mcp.client import tools_by_name
from proxy.protocols.mcp.peer import peer_of
from proxy.protocols.mcp.questions import open_question
from proxy.protocols.mcp.reader import ToolReader
from proxy.protocols.mcp.server import McpServer
from proxy.protocols.mcp.user_approval import record_answer, without_answer
from store.store import Store


class ToolCaller(ABC):
    """A transport's subclass adds `refuse` and `respond`, which make it a `Caller`."""

    has_default_summary = False  # Arguments are stored in clear only where the store is the user's.

    def __init__(
        self,
        server: McpServer,
        planner: Planner,
        store: Store,
        clients_headers: Headers,
        request: Request,
        tool_call: ToolCall,
        arrived_s: float,
        *,
        is_alone: bool,
    ) -> None:
        """A call that `is_alone` is planned at once, as no other would join it in lockstep."""
        self._is_alone = is_alone
        self._server, self._planner, self._store = server, planner, store
        self._headers, self._request, self._tool_call = clients_headers, request, tool_call
        self.id = tool_call.id
        self._arrived_s = arrived_s  # Its plan may come much later.
        self._reader = ToolReader(tool_call)
        self._route: Route | None = None
        self._listed: conversations.Listing | None = None
        self._call: Call | None = None
        self._asked_about: str | None = None  # the request for approval that its user was given

    async def plan(self) -> Call:
        is_answer = self._tool_call.continues == elicitation.APPROVAL_ROUND
        was_dismissed = is_answer and not await self._take_users_answer()
        call = await self._plan_call()
        approval = call.plan.terms.approval
        if approval and approval.by_user and not was_dismissed and await self._can_ask_user(call):
            call = self._call = replace(call, ask_user=self._ask_user)
        return call

    @abstractmethod
    async def _legacy_client_can_ask(self, call: Call) -> bool: ...

    @abstractmethod
    def _ask_legacy_client(self, approval_id: str, question: Message) -> None:
        """The answer is to be recorded whenever it comes, even after the call has ended."""

    async def _can_ask_user(self, call: Call) -> bool:
        tool_call = self._tool_call
        if not tool_call.is_modern:
            return await self._legacy_client_can_ask(call)
        # A question in the middle of the tool's own would make the client drop its answer to that.
        capabilities = elicitation.modern_capabilities(tool_call)
        return elicitation.can_elicit(capabilities) and not tool_call.has_input

    def _ask_user(self, approval_id: str) -> None:
        is_new, self._asked_about = approval_id != self._asked_about, approval_id
        if self._tool_call.is_modern:
            raise awaits_approval([approval_id])  # Its answer is the question.
        if is_new:
            self._ask_legacy_client(approval_id, self._question())

    def _question(self) -> Message:
        assert self._call is not None
        return elicitation.question(self._call.plan.terms.summary or "", self._tool_call)

    async def _take_users_answer(self) -> bool:
        request = self._request
        size = decoded_size(request.body, request.headers)
        self._request, approval_id, result = await offload(size, without_answer, request)
        self._headers = self._headers.copy()
        self._headers.popall("Content-Encoding", None)
        self._tool_call.continues = FIRST_ROUND
        return await record_answer(self._store.ledger, approval_id, result)

    async def _plan_call(self) -> Call:
        tool, request, tool_call = self._server.tool, self._request, self._tool_call
        as_sent = Request(request.method, request.target, self._headers, request.body)
        scope = Scope.for_tool(as_sent, tool_call.name, tool_call.arguments)
        size = decoded_size(request.body, as_sent.headers)
        route = self._route = await offload(size, tool.router.match_tool, tool_call.name, scope)
        if route.inferred and tool.upstream.trust_annotations:
            release_if_large(scope, tool_call)
            annotations = await self._server.annotations(tool_call.name, request, scope)
            route = self._route = tool.router.match_tool(tool_call.name, scope, annotations)
        if conversations.needs_listing(tool.upstream, route):
            release_if_large(scope, tool_call)
            self._listed = await self._server.listed_tools(request, scope)
        if size <= SMALL_BYTES:
            call = await in_lockstep(self._plan(route, scope), at_once=self._is_alone)
        else:
            call = await offload(size, finish, self._plan(route, scope))
        self._call = call
        return call

    def _plan(self, route: Route, scope: Scope) -> InParts[Call]:
        tool, tool_call = self._server.tool, self._tool_call
        hints = read_hints(tool_call.meta, self._headers)
        yield
        plan = yield from self._planner.plan_in_parts(tool.upstream, route, scope, hints)
        yield
        if (
            (self.has_default_summary or plan.terms.approval)
            and plan.recorded
            and route.summary is None
        ):
            plan.terms.summary = tool_summary(tool_call.name, tool_call.arguments)
        if self._listed:
            heed_listing(plan.terms, tool.router, tool_call.name, self._listed)
        call = Call(
            plan,
            tool,
            self._request,
            self._reader,
            sealed=seal(self._store.sealer, plan, self._request) if route.seals else None,
            continues=tool_call.continues,
            has_input=tool_call.has_input,
            trace_context=tool_call.meta,
            listed_tools=self._listed.tools if self._listed else {},
            progress=Progress(self._arrived_s),
        )
        release_if_large(scope, tool_call)
        return call

    async def _repeat_open_question(self, call: Call, answer: Answer) -> None:
        """Turns a refusal into the question that the tool or an approval waits on, if any."""
        is_pending = answer.problem and answer.problem.code is Code.APPROVAL_PENDING
        if is_pending and self._asked_about and self._tool_call.is_modern:
            result = elicitation.as_result(self._asked_about, self._question())
            answer.reply = as_reply({"result": result}, Headers())
        is_unknown = answer.problem and answer.problem.code is Code.COMPLETION_UNKNOWN
        can_be_asked = is_unknown and (call.has_input or is_modern(call.request.headers))
        if can_be_asked and (question := await open_question(self._store.ledger, call)):
            answer.reply, answer.problem, answer.replayed = question, None, True

    def _may_be_unreadable(self, call: Call) -> bool:
        """The sidecar's own answer is never a task's handle, so such a client will retry."""
        return self._tool_call.asks_for_task and call.progress.relay is None

    async def _stored_response(self, call: Call, answer: Answer, reply: Reply) -> Message:
        """A reply that another call got, as the response to this one."""
        meta: Message = {"effectgate/replayed": True} if answer.replayed else {}
        if (effect := call.progress.effect) and call.is_recorded:
            meta["effectgate/effect_id"] = effect.id
        stored = stored_response(reply)
        if "result" in stored:
            stored["result"] = await self._in_clients_era(call, stored["result"])
        return replayed(stored, self.id, meta)

    async def _in_clients_era(self, call: Call, result: Message) -> Message:
        tool_call, schema = self._tool_call, None
        if structured.depends_on_schema(result, is_modern=tool_call.is_modern):
            peer = peer_of(call, tool_call)
            tools = await tools_by_name(peer) or {}
            schema = tools.get(tool_call.name, {}).get("outputSchema")
        return structured.fitted(result, schema, is_modern=tool_call.is_modern)

"""Sorts the messages of a stdio client and its server into tool calls and what passes untouched."""

import asyncio
import json
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from policy.bodies import jsontext
from policy.mcp.messages import (
    TOOLS_CALL,
    ErrorCode,
    Message,
    Rejected,
    RequestId,
    ToolCall,
    read_message,
    read_tool_call,
    request_id,
)
from policy.mcp.results import error_response
from policy.messages import Body, Headers
from policy.wrapping import ROOT_HEADER
from proxy.offload import offload
from proxy.protocols.stdio.calls import Calls, OpenEndpoint
from proxy.protocols.stdio.client import Client
from proxy.protocols.stdio.lines import MAX_LINE_BYTES, TOO_LONG, LineEnds, Lines
from proxy.protocols.stdio.transport import SAME_ID, StdioTransport

_SHOWN_CHARACTERS = 500
_CLEAN_REPLY_S = 0.5


class Session:
    def __init__(
        self,
        client: Lines,
        server: Lines,
        transport: StdioTransport,
        headers: Headers,
        open_endpoint: OpenEndpoint,
        tell_user: Callable[[str], None],
    ) -> None:
        self._client, self._server, self._transport = Client(client), server, transport
        self._headers, self._tell_user = headers, tell_user
        self.calls = Calls(self._client, transport, headers, open_endpoint)
        # The methods of the requests that have passed through, and have yet to be answered.
        self._asked_of_server: dict[RequestId, str] = {}
        self._asked_of_client: dict[RequestId, str] = {}
        self._replies_after_text: dict[RequestId, tuple[bytes, Message]] = {}

    async def read_client(self) -> None:
        """Returns when the client's input has ended, and each of its calls has been answered."""
        async for line in self._client.lines:
            if isinstance(line, LineEnds):
                cause = f"dropped {TOO_LONG} from the client"
                self._tell_user(cause)
                await self._fail(line, cause, _error(ErrorCode.INVALID_REQUEST, cause, line.id))
            else:
                await self._from_client(line)
        self.end_client()
        await self.calls.until_answered()

    async def read_server(self) -> None:
        """Returns when the server's output has ended."""
        async for line in self._server:
            if isinstance(line, LineEnds):
                await self._drop_from_server(line)
            else:
                await self._from_server(line)
        for asked in list(self._replies_after_text):
            self._use_reply_after_text(asked)
        self._transport.note_exit()
        self.calls.end_handshake(None)
        for asked in list(self._asked_of_server):
            await self._answer_for_server(asked, "the server exited without answering")

    def end_client(self) -> None:
        """A write that waits for the client's answer to a question would otherwise never end."""
        is_mid_call = any(call.is_sent for call in self._transport.client_calls.values())
        self._client.note_end_of_input(is_mid_call=is_mid_call)
        for asked in list(self._asked_of_client):
            self._answer_for_client(asked, "the client has gone")

    async def _from_client(self, line: bytes) -> None:
        line = line.removeprefix(BOM_UTF8)  # A server may drop a line that has one, in silence.
        try:
            message, tool_call = await offload(len(line), _read_from_client, line)
        except Rejected as rejected:
            cause, ends = f"refused a message from the client: {rejected.cause}", LineEnds.of(line)
            self._tell_user(cause)
            asked = ends.id if rejected.request_id is None else rejected.request_id
            refusal = error_response(rejected.error, rejected.cause, asked, rejected)
            return await self._fail(ends, cause, refusal)
        if tool_call:
            return self.calls.start(line, tool_call)
        method, params, asked = message.get("method"), message.get("params"), request_id(message)
        params = params if isinstance(params, dict) else {}
        if method == "notifications/cancelled":
            cancelled = request_id(params, "requestId")
            if not self.calls.cancel(cancelled, str(params.get("reason"))):
                return None
            if cancelled is not None:
                self._asked_of_server.pop(cancelled, None)
        elif method and asked is not None:
            # The client may have had the sidecar's answer to a call that the server still runs.
            if self._transport.has_taken(asked):
                return await self._client.send(_error(ErrorCode.INVALID_REQUEST, SAME_ID, asked))
            self._asked_of_server[asked] = method
            if method == "initialize":
                self._client.info = params.get("clientInfo")
                self._client.capabilities = params.get("capabilities") or {}
                self.calls.begin_handshake()
        elif asked is not None:
            if self._client.take_answer(asked, message):
                return None
            if self._asked_of_client.pop(asked, None) == "roots/list":
                self._note_roots(message)
        return await self._server.send(line)

    async def _from_server(self, line: bytes) -> None:
        text, line, message = await offload(len(line), _read_from_server, line)
        method, asked = message.get("method"), request_id(message)
        if text:
            shown = text.decode(errors="replace").strip()[:_SHOWN_CHARACTERS]
            self._tell_user(f"the server printed this on stdout, which is for MCP alone: {shown!r}")
            if asked is not None and not method:
                self._keep_reply_after_text(asked, line, message)
            return None
        if asked is not None and method:
            self._asked_of_client[asked] = method
            if self._client.has_ended_input:
                return self._answer_for_client(asked, "the client has gone")
        elif asked is not None and not self._is_for_client(asked, line, message):
            return None
        return await self._client.send(line)

    def _is_for_client(self, asked: RequestId, line: bytes, reply: Message) -> bool:
        """Takes note of a reply. That to a tool call goes to the transport, which waits for it."""
        self._replies_after_text.pop(asked, None)
        if self._transport.take_reply(asked, line):
            return False
        self._note_reply(asked, reply.get("result"))
        return True

    def _keep_reply_after_text(self, asked: RequestId, line: bytes, reply: Message) -> None:
        """The text may just lack a line end. If it is a log's line, a clean reply follows."""
        if asked in self._asked_of_server or self._transport.awaits(asked):
            self._replies_after_text[asked] = line, reply
            asyncio.get_running_loop().call_later(_CLEAN_REPLY_S, self._use_reply_after_text, asked)

    def _use_reply_after_text(self, asked: RequestId) -> None:
        if (kept := self._replies_after_text.get(asked)) and self._is_for_client(asked, *kept):
            self._client.write(kept[0])

    def _note_reply(self, asked: RequestId, result: object) -> None:
        method = self._asked_of_server.pop(asked, None)
        handshake = result if isinstance(result, dict) else None
        if method == "initialize" and handshake is not None:
            self._transport.initialized = handshake
        if method == "initialize" or (method == "server/discover" and handshake is not None):
            self.calls.end_handshake(handshake)

    def _note_roots(self, response: Message) -> None:
        with suppress(LookupError, TypeError, ValueError):
            root = urlsplit(str(response["result"]["roots"][0]["uri"]))
            self._headers[ROOT_HEADER] = unquote(root.path)

    async def _fail(self, line: LineEnds, cause: str, refusal: bytes | Message) -> None:
        """Whoever waits on a client's line that is not passed on gets an error."""
        if not line.is_response:
            await self._client.send(refusal)
        elif line.id is not None and not self._client.take_answer(line.id, None):
            self._answer_for_client(line.id, cause)

    async def _drop_from_server(self, line: LineEnds) -> None:
        cause, asked = f"dropped {TOO_LONG} from the server", line.id
        self._tell_user(cause)
        if asked is None:
            return
        if not line.is_response:
            self._answer_for_client(asked, cause)
        elif not self._transport.give_up(asked, f"its reply is {TOO_LONG}"):
            await self._answer_for_server(asked, cause)

    async def _answer_for_server(self, asked: RequestId, cause: str) -> None:
        self._note_reply(asked, None)
        await self._client.send(_error(ErrorCode.INTERNAL, cause, asked))

    def _answer_for_client(self, asked: RequestId, cause: str) -> None:
        self._asked_of_client.pop(asked, None)
        self._server.write(_error(ErrorCode.INTERNAL, cause, asked))


def _error(code: ErrorCode, cause: str, asked: RequestId | None) -> bytes:
    return jsontext.dumps(error_response(code, f"effectgate: {cause}", asked))


def _read_from_client(line: bytes) -> tuple[Message, ToolCall | None]:
    message = read_message(Body(line), Headers(), MAX_LINE_BYTES)
    if message.get("method") == TOOLS_CALL:
        return {}, read_tool_call(message, Headers())
    return message, None


def _read_from_server(line: bytes) -> tuple[bytes, bytes, Message]:
    """Any other text at the start of the line, the message after it, and that message parsed."""
    for start in dict.fromkeys((0, max(line.find(b'{"'), 0))):
        with suppress(ValueError, RecursionError):
            value = json.loads(line[start:].decode(errors="replace"))
            first = value[0] if isinstance(value, list) and value else value
            if isinstance(first, dict) and "jsonrpc" in first:
                return line[:start], line[start:], first if first is value else {}
    return line, b"", {}

"""Reads what a client sends. Whatever a server might take for a tool call is one, or is refused."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from enum import IntEnum
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import asdict

from policy.bodies import encodings, jsontext
from policy.hints import Hints
from policy.identity import digest
from policy.messages import Body, Headers
from policy.problems import Code, Problem

MODERN, LEGACY = "2026-07-28", "2025-11-25"
TOOLS_CALL = "tools/call"
SESSION_HEADER = "Mcp-Session-Id"
VERSION_HEADER = "MCP-Protocol-Version"
RESERVED_META = "io.modelcontextprotocol/"
VERSION_META = f"{RESERVED_META}protocolVersion"
FIRST_ROUND = "first"  # the store knows this name too

_MEMBERS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_PARAMS = frozenset({"name", "arguments", "_meta"})
_HINTS = ("key", "group", "name", "after", "position", "conversation")
# VS Code and Codex put these in the `_meta` of every tool call.
_CLIENTS_CONVERSATIONS = ("vscode.conversationId", "threadId")
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_DICT_OR_NONE = (dict, type(None))

Message = dict[str, Any]
RequestId = str | int | float


class ErrorCode(IntEnum):
    PARSE = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL = -32603
    CONNECTION_CLOSED = -32000
    TIMEOUT = -32001
    HEADER_MISMATCH = -32020
    MISSING_CAPABILITY = -32021
    UNSUPPORTED_VERSION = -32022
    URL_ELICITATION = -32042
    CANCELLED = -32800


class Rejected(Problem):
    """A request that is not sound MCP. It is refused as a server would, with a JSON-RPC error."""

    def __init__(
        self, error: ErrorCode, cause: str, request_id: RequestId | None = None, status: int = 400
    ) -> None:
        super().__init__(Code.INVALID_REQUEST, cause)
        self.error, self.request_id, self.status = error, request_id, status


class ToolCall(Struct):
    id: RequestId
    name: str
    find_arguments: Callable[[], dict[str, Any]]  # so that large ones need not stay parsed
    meta: dict[str, Any]
    continues: str  # the round of `input_required` that it answers, or else FIRST_ROUND
    asks_for_task: bool = False  # Its legacy client may be able to read only a task's handle.

    @property
    def arguments(self) -> dict[str, Any]:
        return self.find_arguments()

    @property
    def is_modern(self) -> bool:
        return VERSION_META in self.meta

    @property
    def has_input(self) -> bool:
        return self.continues != FIRST_ROUND


def round_of(holder: Message) -> str:
    """One name for an `input_required` and for the call that answers it."""
    return digest("round", str(holder.get("requestState") or ""))


def bare_call(name: str, arguments: Any) -> bytes:
    """A `tools/call` that is not yet fitted to a server's era."""
    params = {"name": name, "arguments": arguments}
    return jsontext.dumps({"jsonrpc": "2.0", "id": 1, "method": TOOLS_CALL, "params": params})


def read_message(body: Body, headers: Headers, limit_bytes: int) -> Message:
    """One message. An array of them, which holds no tool call, is an empty one."""
    data = b"".join(body.chunks()) if body.file else body.data
    if "content-encoding" in headers:
        data = encodings.decode(data, ",".join(headers.getall("Content-Encoding")), limit_bytes)
    try:
        jsontext.check_charset(",".join(headers.getall("content-type", ())))
        value = jsontext.loads(data)
    except jsontext.JsonError as error:
        raise Rejected(ErrorCode.PARSE, f"The body {error}.") from None
    if not (isinstance(value, list) and value):
        return _checked(value, headers)
    if any(_checked(item, headers).get("method") == TOOLS_CALL for item in value):
        raise Rejected(ErrorCode.INVALID_REQUEST, "Send each tools/call alone, not in an array.")
    return {}


def is_modern(headers: Headers) -> bool:
    """Whether a server takes a request for a modern one. Revisions are dates."""
    return headers.get(VERSION_HEADER, "") >= MODERN


def request_id(holder: Any, field: str = "id") -> RequestId | None:
    value = holder.get(field) if isinstance(holder, dict) else None
    return value if isinstance(value, RequestId) and not isinstance(value, bool) else None


def _checked(message: Any, headers: Headers) -> Message:
    if fault := _fault_of(message):
        raise Rejected(ErrorCode.INVALID_REQUEST, fault, request_id(message))
    for stated in headers.getall("mcp-method", ()):
        if "method" in message and stated != message["method"]:
            cause = "Mcp-Method contradicts the body's method."
            raise Rejected(ErrorCode.HEADER_MISMATCH, cause, request_id(message))
    return cast(Message, message)


def _fault_of(message: Any) -> str | None:
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return 'A message must be a JSON object with "jsonrpc": "2.0".'
    if not _MEMBERS.issuperset(message) and _has_lookalike(message, _MEMBERS):
        return "The names of a message's members must be in lower case."
    if "method" not in message:
        is_response = "result" in message or "error" in message
        return None if is_response else "A message needs a method, a result or an error."
    method = message["method"]
    if not isinstance(method, str):
        return "The method must be a string."
    if method != TOOLS_CALL and method.strip().casefold() == TOOLS_CALL:
        return f"Write the method as {TOOLS_CALL}."
    return None


def _has_lookalike(members: dict[str, Any], names: frozenset[str]) -> bool:
    """Go's JSON decoder ignores case, so its server could read `Name` where this reads `name`."""
    return any(member.casefold() in names for member in members.keys() - names)


def read_tool_call(message: Message, headers: Headers) -> ToolCall:
    call_id, params = request_id(message), message.get("params")
    if call_id is None:
        raise Rejected(ErrorCode.INVALID_REQUEST, "A tools/call needs a string or number as id.")
    if not (isinstance(params, dict) and isinstance(name := params.get("name"), str)):
        raise Rejected(ErrorCode.INVALID_PARAMS, "params.name must name a tool.", call_id)
    if not _PARAMS.issuperset(params) and _has_lookalike(params, _PARAMS):
        cause = "Write params.name, params.arguments and params._meta in lower case."
        raise Rejected(ErrorCode.INVALID_PARAMS, cause, call_id)
    arguments, meta = params.get("arguments"), params.get("_meta")
    if not (isinstance(arguments, _DICT_OR_NONE) and isinstance(meta, _DICT_OR_NONE)):
        cause = "params.arguments and params._meta must be JSON objects."
        raise Rejected(ErrorCode.INVALID_PARAMS, cause, call_id)
    for stated in headers.getall("mcp-name", ()):
        if _from_header(stated) != name:
            cause = "Mcp-Name contradicts the tool's name in the body."
            raise Rejected(ErrorCode.HEADER_MISMATCH, cause, call_id)
    has_input = params.get("inputResponses") is not None or params.get("requestState") is not None
    continues = round_of(params) if has_input else FIRST_ROUND
    asks_for_task = params.get("task") is not None and VERSION_META not in (meta or ())
    return ToolCall(call_id, name, lambda: arguments or {}, meta or {}, continues, asks_for_task)


def _from_header(text: str) -> str | None:
    wrapped = text.startswith("=?") and _WRAPPED.fullmatch(text)
    try:
        return b64decode(wrapped[1], validate=True).decode() if wrapped else text
    except ValueError:
        return None


def to_header(text: str) -> str:
    """A value of the body as the header that mirrors it."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _WRAPPED.match(text):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="


def read_hints(meta: dict[str, Any], headers: Headers) -> Hints:
    """`_meta` is the call's own and a header may be its whole session's, so `_meta` wins."""
    stated: dict[str, Any] = {}
    for field, value in meta.items():
        if field[:11].lower() != "effectgate/" or value is None:
            continue
        name = field[11:].lower()
        if name not in _HINTS or name in stated:
            known = ", ".join(f"effectgate/{hint}" for hint in _HINTS)
            raise Problem(Code.INVALID_REQUEST, f"_meta takes each of these once: {known}.")
        stated[name] = _hint(name, value)
    for field in _CLIENTS_CONVERSATIONS:
        if isinstance(value := meta.get(field), str) and value:
            stated.setdefault("clients_conversation", value)
    hints = Hints.from_headers(headers)
    if "key" in stated:
        stated["verbatim_key"] = None
    return Hints(**asdict(hints) | stated) if stated else hints


def _hint(name: str, value: Any) -> Any:
    if name == "position":
        is_digits = isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value)
        return (
            int(value) if is_digits or (isinstance(value, float) and value.is_integer()) else value
        )
    if name != "after":
        return str(value) if type(value) is int else value
    if isinstance(value, list):
        return tuple(_hint("name", item) for item in value)
    if isinstance(value, str):
        return Hints.from_headers(Headers({"Effect-After": value})).after
    return (_hint("name", value),)

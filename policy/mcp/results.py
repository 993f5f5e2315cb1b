"""A server's response as the reply that contracts judge and the store keeps, and the way back.

The reply's body is the result, with no JSON-RPC around it, and its status says what kind it is:

    200   a result
    202   not finished: it needs input, is a task's handle, or has an unknown `resultType`
    400   an error that the call's reader has found to be a refusal, so that no tool has run
    500   a result with `isError`, or any other error
    502   an error that leaves the tool's work cut short or still running
"""

from typing import Any

from policy.bodies import jsontext
from policy.language.scope import reply_values
from policy.mcp.messages import SESSION_HEADER, ErrorCode, Message, RequestId, round_of
from policy.messages import Headers, Reply
from policy.problems import Code, Problem

UNFINISHED, CUT_SHORT = 202, 502

_ERROR_TYPE = "application/vnd.effectgate.rpc-error+json"
_ERROR_STATUS: dict[Any, int] = {
    ErrorCode.URL_ELICITATION: UNFINISHED,
    ErrorCode.CONNECTION_CLOSED: CUT_SHORT,
    ErrorCode.TIMEOUT: CUT_SHORT,
    ErrorCode.CANCELLED: CUT_SHORT,
}
# These sound like refusals, but a tool can raise them when its work is done: for one, it passes on
# the error of a client that cannot be asked a question.
_TOOL_ERRORS = (
    ErrorCode.INVALID_REQUEST,
    ErrorCode.METHOD_NOT_FOUND,
    ErrorCode.INVALID_PARAMS,
    ErrorCode.MISSING_CAPABILITY,
)


def read_response(data: bytes) -> Message | None:
    """None for anything but a response with either a result or an error."""
    try:
        message = jsontext.loads(data, equal_repeats=True)  # An early Java SDK repeats keys.
    except jsontext.JsonError:
        return None
    if not isinstance(message, dict) or "method" in message:
        return None
    has_result = isinstance(message.get("result"), dict)
    return message if has_result != isinstance(message.get("error"), dict) else None


def without_session(headers: Headers) -> Headers:
    """A copy that other clients may get, as a replay or by joining the call."""
    headers = headers.copy()
    headers.popall(SESSION_HEADER, None)
    headers.popall("set-cookie", None)
    return headers


def as_reply(response: Message, headers: Headers, http_status: int = 200) -> Reply:
    headers = without_session(headers)
    headers.popall("content-length", None)
    headers.popall("content-encoding", None)
    result = response.get("result")
    if isinstance(result, dict):
        headers["Content-Type"] = "application/json"
        status, body = _result_status(result), result
    else:
        headers["Content-Type"] = _ERROR_TYPE
        status, body = _error_status(response["error"]), {"error": response["error"]}
    return Reply(http_status if http_status >= 300 else status, headers, jsontext.dumps(body))


def _result_status(result: Message) -> int:
    if result.get("resultType") not in (None, "complete") or task_of(result):
        return UNFINISHED
    return 500 if result.get("isError") else 200


def _error_status(error: Message) -> int:
    code = error.get("code")
    if code == 0 and error.get("message") == "Request cancelled":  # the Python SDK 1.x
        return CUT_SHORT
    return _ERROR_STATUS.get(code, 500) if isinstance(code, int) else 500


def error_code(response: Message) -> object:
    error = response.get("error")
    return error.get("code") if isinstance(error, dict) else None


def is_refusal(response: Message, *, is_modern: bool) -> bool:
    """Whether an error shows that no tool has run, even with no HTTP status to say so.

    A tool that cannot read another server's reply passes on a parse error, but that has the call's
    id. The other two codes are reserved only in the modern era, so a legacy tool may have its own.
    """
    code = error_code(response)
    if code == ErrorCode.PARSE:
        return response.get("id") is None
    return is_modern and code in (ErrorCode.HEADER_MISMATCH, ErrorCode.UNSUPPORTED_VERSION)


def is_tool_error(response: Message) -> bool:
    """Whether it may be the tool's own complaint, be that of its arguments or after its effect."""
    if isinstance(result := response.get("result"), dict):
        return bool(result.get("isError"))
    return response["error"].get("code") in _TOOL_ERRORS


def is_parse_error_with_id(response: Message) -> bool:
    """Such an error may be a tool's, which could not read another server's reply."""
    return error_code(response) == ErrorCode.PARSE and response.get("id") is not None


def may_answer_call(response: Message) -> bool:
    """False for a result that is plainly another method's, such as that of `initialize`."""
    result = response.get("result")
    if not isinstance(result, dict) or task_of(result):
        return True
    is_question = result.get("resultType") == "input_required"
    return is_question or "content" in result or "structuredContent" in result


def task_of(result: Message) -> Message | None:
    """The task, if the result is only its handle."""
    task = result if result.get("resultType") == "task" else result.get("task")
    return task if isinstance(task, dict) and isinstance(task.get("taskId"), str) else None


def awaited(response: Message, this_round: str | None) -> str | None:
    """The round that the tool waits for. Once its user has visited a URL, that is the same one."""
    if isinstance(result := response.get("result"), dict):
        return round_of(result) if result.get("resultType") == "input_required" else None
    return this_round if response["error"].get("code") == ErrorCode.URL_ELICITATION else None


def is_question(reply: Reply) -> bool:
    """Whether a stored reply is an `input_required`."""
    body = reply_values(reply).get("body")
    return isinstance(body, dict) and body.get("resultType") == "input_required"


def stored_response(reply: Reply) -> Message:
    """The `result` or `error` that a stored reply stands for."""
    body: Any = reply_values(reply).get("body")
    if reply.headers.get("Content-Type") == _ERROR_TYPE and body:
        return {"error": body["error"]}
    return {"result": body if _is_result(body, reply.status) else _wrapped(body, reply.status)}


def replayed(stored: Message, call_id: RequestId, meta: dict[str, Any]) -> Message:
    """A stored response as the response to a new request. A result gains `meta`."""
    if "error" in stored:
        return {"jsonrpc": "2.0", "id": call_id, **stored}
    result = stored["result"]
    own_meta = result.get("_meta")
    result["_meta"] = (own_meta if isinstance(own_meta, dict) else {}) | meta
    result.setdefault("resultType", "complete")
    return {"jsonrpc": "2.0", "id": call_id, "result": result}


def _is_result(body: Any, status: int) -> bool:
    return isinstance(body, dict) and (
        status == UNFINISHED or isinstance(body.get("content"), list) or "structuredContent" in body
    )


def _wrapped(body: Any, status: int) -> Message:
    """What a probe or an operator gave, or an HTTP error that the call had joined."""
    if status >= 300:
        return _text(f"The server answered this call with HTTP {status}.") | {"isError": True}
    if body is None:
        return _text("This operation has already happened.")
    result = _text(body if isinstance(body, str) else jsontext.dumps(body).decode())
    return result | {"structuredContent": body}


def _text(text: str) -> Message:
    return {"content": [{"type": "text", "text": text}]}


def stored_text(body: Any) -> str:
    """What a model would have read in a stored result."""
    content = body.get("content") if isinstance(body, dict) else None
    parts = content if isinstance(content, list) else []
    texts = [part.get("text") for part in parts if isinstance(part, dict)]
    if text := "\n".join(text for text in texts if isinstance(text, str)):
        return text
    return body if isinstance(body, str) else jsontext.dumps(body).decode("utf-8", "replace")


def refusal(problem: Problem, call_id: RequestId) -> Message:
    """The one shape of error that every client survives and shows to its model.

    An HTTP error would end some clients, and most frameworks hide a JSON-RPC error from the model.
    """
    text = f"{problem.code}: {problem.detail}"
    if problem.code is Code.KEY_REQUIRED:
        text += ' Over MCP the key may also go in _meta["effectgate/key"].'
    if "reply" in problem.members:
        text += f" Its reply was: {stored_text(problem.members['reply'].get('body'))}"
    if problem.effect_id:
        text += f" (status_url: /_effects/{problem.effect_id})"
    result = _text(text) | {"isError": True, "resultType": "complete"}
    result["_meta"] = {"effectgate/error": problem.document()}
    return {"jsonrpc": "2.0", "id": call_id, "result": result}


def error_response(
    code: ErrorCode, text: str, call_id: RequestId | None, problem: Problem | None = None
) -> Message:
    error: Message = {"code": code.value, "message": text}
    if problem:
        error["data"] = {"effectgate/error": problem.document()}
    return {"jsonrpc": "2.0", "id": call_id, "error": error}

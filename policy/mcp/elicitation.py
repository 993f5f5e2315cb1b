"""The messages by which a client's user is asked to approve a call.

A legacy client gets a request of the sidecar's own. A modern one gets an `input_required`, and
repeats its call with the answer. Either way the answer names the approval, for any worker to take.
"""

import os
from typing import Any, Literal

from policy.bodies import jsontext
from policy.masking import masked_value, sparingly_masked_text
from policy.mcp.messages import RESERVED_META, Message, ToolCall, round_of

_STATE = "effectgate-approval"
_SHOWN_CHARACTERS = 2000
_DECISIONS: dict[str, Literal["approved", "denied"]] = {"accept": "approved", "decline": "denied"}

APPROVAL_ROUND = round_of({"requestState": _STATE})


def can_elicit(capabilities: Any) -> bool:
    """An empty `elicitation` stands for forms. A client that can only open URLs cannot ask this."""
    modes = capabilities.get("elicitation") if isinstance(capabilities, dict) else None
    return isinstance(modes, dict) and ("form" in modes or "url" not in modes)


def modern_capabilities(tool_call: ToolCall) -> Any:
    return tool_call.meta.get(f"{RESERVED_META}clientCapabilities")


def question(summary: str, tool_call: ToolCall) -> Message:
    """The parameters of an `elicitation/create`. The arguments come last, and on one line."""
    arguments = masked_value(tool_call.arguments, sparingly_masked_text)
    shown = f"{tool_call.name} {jsontext.dumps(arguments).decode()}"
    if len(shown) > _SHOWN_CHARACTERS:
        shown = f"{tool_call.name} {jsontext.dumps(_shortest_first(arguments)).decode()}"
        shown = f"{shown[:_SHOWN_CHARACTERS]}\u2026 (`effectgate approvals` shows the rest)"
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    message = f"Approve this call?\n\n{summary}\n\n{shown}"
    return {"message": message, "requestedSchema": {"type": "object", "properties": {}}}


def _shortest_first(value: Any) -> Any:
    """The end of a long question is cut off, and that must not be where its amount is."""
    if isinstance(value, list):
        return list(map(_shortest_first, value))
    if not isinstance(value, dict):
        return value
    members = sorted(value.items(), key=lambda member: len(jsontext.dumps(member)))
    return {name: _shortest_first(member) for name, member in members}


def as_request(approval_id: str, params: Message) -> Message:
    request_id = f"{_STATE} {approval_id} {os.urandom(4).hex()}"
    return {"jsonrpc": "2.0", "id": request_id, "method": "elicitation/create", "params": params}


def answered_approval(message: Message) -> str | None:
    """The approval's id, if the message is the response to what `as_request` made."""
    words = str(message.get("id")).split(" ")
    is_answer = "method" not in message and len(words) == 3 and words[0] == _STATE
    return words[1] if is_answer else None


def as_result(approval_id: str, params: Message) -> Message:
    request = {"method": "elicitation/create", "params": params | {"mode": "form"}}
    return {
        "resultType": "input_required",
        "inputRequests": {approval_id: request},
        "requestState": _STATE,
    }


def take_answer(call: Message) -> tuple[str, Any]:
    """The approval's id and its answer. It leaves the call as it first came, for the server."""
    del call["params"]["requestState"]
    answers = call["params"].pop("inputResponses", None)
    return next(iter(answers.items()), ("", None)) if isinstance(answers, dict) else ("", None)


def decision(result: Any) -> Literal["approved", "denied"] | None:
    """None if the user dismissed the question, or the client failed to put it."""
    return _DECISIONS.get(str(result.get("action"))) if isinstance(result, dict) else None

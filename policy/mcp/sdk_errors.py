"""Recognises the errors with which an SDK refuses a call before any tool has run.

A tool can print the same words when its work is done, so words alone prove nothing. They count
only if the server's own list of tools bears them out.
"""

import re
from enum import Enum, auto
from typing import Any

from policy.bodies import jsontext
from policy.mcp.messages import Message, ToolCall


class Complaint(Enum):
    NO_SUCH_TOOL = auto()
    INVALID_ARGUMENTS = auto()
    UNEXPLAINED = auto()  # its text may stand for a bad argument or for a crash


_PREFIXES = r"(?:MCP error -3260[12]: |[Ii]nvalid params: )*"
_PYDANTIC = r"(?:Error (?:executing|calling) tool '?TOOL'?: )?\d+ validation errors? for "

# How each text begins. TOOL stands for the name of the tool that was called, and FUNCTION for that
# name as Python would spell it.
_TEXTS = {
    Complaint.NO_SUCH_TOOL: (
        r"""[Uu]nknown tool:? ['"]?TOOL['"]?$""",  # Python, FastMCP, Go and C#
        r"Unknown tool: invalid_tool_name$",  # Java, whatever the name
        r'Tool not found: "?TOOL"?\.?$',  # Ruby, PHP and earlier versions of Java
        r"Tool TOOL (?:not found|disabled)$",  # TypeScript
        r"(?:tool 'TOOL' not found: )?tool not found$",  # mcp-go and Rust
    ),
    Complaint.INVALID_ARGUMENTS: (
        r"Input validation error: ",  # Python 1.x's low-level server, and TypeScript
        r"Invalid arguments for tool TOOL: ",  # earlier versions of TypeScript
        rf"{_PYDANTIC}(?:FUNCTIONArguments|call\[[^\n]+\])\n",  # Python and FastMCP
        r"Tool 'TOOL' parameter validation failed: ",  # FastMCP for TypeScript
        r'validating "arguments": ',  # Go
        r"input schema validation failed: ",  # mcp-go
        r"Tool \(TOOL\) input validation failed: ",  # Java
        r"failed to deserialize parameters: ",  # Rust
        r"(?:Missing required|Invalid) arguments: ",  # Ruby
        r"Invalid parameters for tool 'TOOL': ",  # PHP
    ),
    Complaint.UNEXPLAINED: (
        r"An error occurred invoking 'TOOL'\.$",  # C#
        rf"{_PYDANTIC}\S+Arguments\n",  # Python, for a renamed tool or a model that the tool uses
    ),
}
_MAX_NAME_CHARACTERS = 1000
# Pydantic takes these words for a boolean or a number.
_CONVERTED = re.compile(r"\s*(true|false|yes|no|on|off|[tfyn]|[+-]?(inf|infinity|nan))\s*", re.I)


def complaint_in(response: Message, tool_name: str) -> Complaint | None:
    """What a response would mean, if an SDK and not a tool has written it."""
    text = _error_text(response)
    if not isinstance(text, str) or len(tool_name) > _MAX_NAME_CHARACTERS:
        return None
    names = {"TOOL": re.escape(tool_name), "FUNCTION": re.sub(r"\W", "_", tool_name)}
    for complaint, texts in _TEXTS.items():
        template = f"{_PREFIXES}(?:{'|'.join(texts)})"
        pattern = re.sub("TOOL|FUNCTION", lambda found: names[found[0]], template)
        if re.match(pattern, text):
            return complaint
    return None


def _error_text(response: Message) -> Any:
    match response:
        case {"result": {"isError": True, "content": [{"text": text}]}}:
            return text
        case {"error": {"message": "Invalid params" | "Internal error", "data": str(text)}}:
            return text  # the message is JSON-RPC's stock phrase, so the SDK's words are here
        case {"error": {"message": text}}:
            return text
    return None


def is_borne_out(complaint: Complaint, call: ToolCall, listed: Message | None) -> bool:
    """`listed` is the tool as its server describes it, or None if the server does not list it."""
    if complaint is Complaint.NO_SUCH_TOOL:
        return listed is None
    schema = listed and listed.get("inputSchema")
    if not isinstance(schema, dict):
        return False
    # The library is slow to import, and most workers never need it.
    from policy.mcp.schemas import violations

    found = violations(schema, call.arguments)
    if complaint is Complaint.INVALID_ARGUMENTS:
        return next(found, None) is not None
    # An SDK may ignore most of a schema, so only what it cannot pass to the tool counts.
    return any(
        (error.validator == "required" and not error.path)
        or (error.validator == "type" and len(error.path) == 1 and _is_plain_text(error.instance))
        for error in found
    )


def _is_plain_text(value: Any) -> bool:
    """Whether it is text that a lenient reader cannot take for another type, as it can "10"."""
    if not isinstance(value, str) or any(character.isdigit() for character in value):
        return False
    if _CONVERTED.fullmatch(value):
        return False
    try:
        jsontext.loads(value)
    except jsontext.NotJson:
        return True
    except jsontext.JsonError:
        pass
    return False

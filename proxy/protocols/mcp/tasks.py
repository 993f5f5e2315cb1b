"""Follows a task to its end. The server keeps its result, so the client can fetch it as well."""

import asyncio

from policy.mcp.messages import ErrorCode, Message
from proxy.protocols.mcp.peer import Peer, pause_s
from proxy.upstream import NoAnswer, NotSent
from proxy.upstream.retry_after import wait_asked_s

POLL_S = 0.5
MAX_FAILED_POLLS = 5


async def follow_task(peer: Peer, task: Message) -> Message:
    """The response that the call would have had with no task. Raises NoAnswer if there is none."""
    params = {"taskId": task["taskId"]}
    while True:
        if task.get("status") in ("working", "input_required"):
            wanted_ms = task.get("pollIntervalMs", task.get("pollInterval"))
            await asyncio.sleep(pause_s(wanted_ms, POLL_S))
        task = (await _ask(peer, "tasks/get", params)).get("result") or {}
        if task.get("status") not in ("working", "input_required"):
            break
    if task.get("status") == "cancelled":
        raise NoAnswer("http_response_incomplete", "its task was cancelled part-way")
    if task.get("status") in ("completed", "failed"):
        ending = task if peer.envelope else await _ask(peer, "tasks/result", params)
        if isinstance(result := ending.get("result"), dict):
            # A server may say only in the task's status that it failed.
            return {"result": result | {"isError": True} if task["status"] == "failed" else result}
        if isinstance(error := ending.get("error"), dict):
            # `tasks/result` also gives this code for a task that has expired, whatever it did.
            may_be_lost = not peer.envelope and error.get("code") == ErrorCode.INVALID_PARAMS
            if task["status"] == "failed" and not may_be_lost:
                return {"error": error}
    raise NoAnswer("http_response_incomplete", "the server has lost its task")


async def _ask(peer: Peer, method: str, params: Message) -> Message:
    for _ in range(MAX_FAILED_POLLS):
        try:
            head, response = await peer.ask(method, params)
        except (NotSent, NoAnswer) as failure:
            await asyncio.sleep(max(wait_asked_s(failure), POLL_S))
            continue
        if response and head.status < 500 and head.status not in (408, 429):
            return response
        await asyncio.sleep(POLL_S)
    raise NoAnswer("http_response_incomplete", "its task could not be followed")

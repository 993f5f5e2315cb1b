"""The client's end of a stdio session."""

import asyncio
from contextlib import suppress

from policy.bodies import jsontext
from policy.mcp.messages import Message, RequestId
from proxy.protocols.stdio.lines import Lines
from proxy.protocols.stdio.transport import own_id


class Client:
    def __init__(self, lines: Lines) -> None:
        self.lines = lines
        # A legacy client says these in `initialize`, and a modern one in each request.
        self.info: object = None
        self.capabilities: Message = {}
        self.has_ended_input = False
        self._has_heard = False
        self._is_script = False
        self._answers: dict[RequestId, asyncio.Future[Message | None]] = {}

    @property
    def is_listening(self) -> bool:
        """An SDK that closes its output drops what still comes. A script closes its own first."""
        return not self.lines.is_closed and (self._is_script or not self.has_ended_input)

    async def send(self, message: bytes | Message) -> None:
        self._has_heard = True
        await self.lines.send(message if isinstance(message, bytes) else jsontext.dumps(message))

    def write(self, line: bytes) -> None:
        """Sends a line without waiting for a client that lags."""
        self._has_heard = True
        self.lines.write(line)

    async def ask(self, method: str, params: Message) -> Message | None:
        """Sends a request of the sidecar's own. Gives the response, or None if the client goes."""
        if self.has_ended_input:
            return None
        request_id = own_id()
        answer = self._answers[request_id] = asyncio.Future[Message | None]()
        await self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        return await answer

    def take_answer(self, request_id: RequestId, response: Message | None) -> bool:
        """False if the response is to a request of the server's."""
        if answer := self._answers.pop(request_id, None):
            with suppress(asyncio.InvalidStateError):  # The asker has stopped waiting.
                answer.set_result(response)
        return answer is not None

    def note_end_of_input(self, *, is_mid_call: bool = False) -> None:
        """A script's input ends before it has heard anything, and before any call is sent."""
        if not self.has_ended_input:
            self.has_ended_input, self._is_script = True, not (self._has_heard or is_mid_call)
        for request_id in list(self._answers):
            self.take_answer(request_id, None)

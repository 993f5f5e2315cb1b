"""A scripted tool with a ledger of its own. Promises are judged by this ledger.

Left alone it answers every request with 200 and `{"n": <its place in the ledger, from 1>}`.
`hold`, `answer` and `drop` each script one coming request, in order:

    call = gate.post("/charges")
    charge = await tool.hold()          # the request has arrived, and is not answered
    charge.answer(201, json={"id": 1})  # or .drop(), or .begin() .send() .end()
    assert (await call).status == 201
    assert tool.paths == ["/charges"]
"""

import asyncio
import itertools
from http.client import responses

import httptools
from multidict import CIMultiDict

from tests.support.messages import Message, compose
from tests.support.waiting import PATIENCE_S


class Arrival(Message):
    """One request. The tool is at work on it until it answers or drops it, hung up on or not."""

    method = target = ""
    n = started = finished = None  # `started` and `finished` are ticks of the tool's own clock
    hung_up = False
    path = property(lambda self: self.target.partition("?")[0])
    id = property(lambda self: self.headers.get("Effect-Id"))
    key = property(lambda self: self.headers.get("Idempotency-Key"))
    sequence = property(lambda self: int(self.headers["Effect-Sequence"]))

    def __init__(self, writer, clock):
        super().__init__()
        self._writer = writer
        self._clock = clock

    def on_url(self, piece):
        self.target += piece.decode(errors="surrogateescape")

    def answer(self, status=200, *, json=None, body=None, headers=()):
        if status in (204, 304):
            body = None
        elif json is None and body is None:
            json = {"n": self.n}
        elif isinstance(json, dict) and json.get("id") == 1 and b"effectgate-ask-" in self.body:
            json = json | {"id": self.json["id"]}  # A script cannot know the sidecar's own ids.
        data = compose(_status_line(status), headers, body, json)
        if self.method == "HEAD":
            data = data[: data.index(b"\r\n\r\n") + 4]
        self._finish(data)

    def drop(self, last_bytes=b""):
        """Finish the work, and close the connection with no reply beyond `last_bytes`."""
        self._finish(last_bytes)
        self._writer.close()

    def begin(self, status=200, *, headers=()):
        """Start a streamed reply: `send` its pieces, then `end` or `drop` it."""
        headers = CIMultiDict(headers)
        headers["Transfer-Encoding"] = "chunked"
        self._writer.write(compose(_status_line(status), headers))

    async def send(self, piece):
        self._writer.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        await self._writer.drain()

    def end(self):
        self._finish(b"0\r\n\r\n")

    def _finish(self, data):
        self.finished = next(self._clock)
        if not self._writer.is_closing():
            self._writer.write(data)

    def overlaps(self, other):
        never = float("inf")
        return self.started < (other.finished or never) and other.started < (self.finished or never)

    def __repr__(self):
        return f"<Arrival {self.n}: {self.method} {self.target} {self.body[:200]!r}>"


def _status_line(status):
    return f"HTTP/1.1 {status} {responses.get(status, 'Unusual')}"


class Tool:
    """An async context manager. A `path` below is a prefix; the default takes any request."""

    def __init__(self, *, port=0, tls=None):
        self.port = port
        self.ledger = []  # every Arrival, in order
        self._tls = tls
        self._script = []
        self._handlers = {}
        self._clock = itertools.count(1)
        self._writers = set()
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(
            self._converse, "127.0.0.1", self.port, ssl=self._tls, backlog=1024
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        for task in self._tasks:
            task.cancel()
        await asyncio.sleep(0)

    def hold(self, path=""):
        """Leave the next request unanswered. Await the result for its Arrival."""
        arrived = asyncio.get_running_loop().create_future()
        self._script.append((path, lambda arrival: arrived.done() or arrived.set_result(arrival)))
        return asyncio.ensure_future(asyncio.wait_for(arrived, PATIENCE_S))

    def answer(self, status=200, *, path="", **reply):
        """Answer the next request as `Arrival.answer` does."""
        self._script.append((path, lambda arrival: arrival.answer(status, **reply)))

    def drop(self, path=""):
        """Do the next request's work, then close its connection without a reply."""
        self._script.append((path, Arrival.drop))

    def serve(self, path, handler):
        """Pass every unscripted request to `handler(arrival)`, a plain or async function."""
        self._handlers[path] = handler

    def arrivals(self, path=""):
        return [arrival for arrival in self.ledger if arrival.path.startswith(path)]

    @property
    def paths(self):
        return [arrival.path for arrival in self.ledger]

    def overlaps(self, path=""):
        """Every pair of requests that the tool was working on at the same time."""
        return [(a, b) for a, b in itertools.combinations(self.arrivals(path), 2) if a.overlaps(b)]

    def reset(self):
        """Let go of what is held, and start a new script and ledger."""
        for arrival in self.ledger:
            if not arrival.finished:
                arrival.drop()
        self.ledger, self._script, self._handlers = [], [], {}

    async def _converse(self, reader, writer):
        self._writers.add(writer)
        previous = None
        while True:
            arrival = Arrival(writer, self._clock)
            parser = httptools.HttpRequestParser(arrival)
            await arrival.read(reader, parser)
            if not arrival.complete:
                break
            arrival.method = parser.get_method().decode()
            self.ledger.append(arrival)
            arrival.n, arrival.started = len(self.ledger), next(self._clock)
            self._act(arrival)
            previous = arrival
        if previous and not previous.finished:
            previous.hung_up = True
        self._writers.discard(writer)
        writer.close()

    def _act(self, arrival):
        for step in self._script:
            if arrival.path.startswith(step[0]):
                self._script.remove(step)
                step[1](arrival)
                return
        handlers = (act for path, act in self._handlers.items() if arrival.path.startswith(path))
        work = next(handlers, Arrival.answer)(arrival)
        if asyncio.iscoroutine(work):
            task = asyncio.create_task(work)
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

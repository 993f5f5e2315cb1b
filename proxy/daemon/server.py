"""The daemon's process: start, greet each command, and stop when none is left."""

import asyncio
import os
import signal
import socket
from collections import defaultdict
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

import msgspec
import uvloop

from policy.config import Config, ConfigError
from proxy.admin.server import serving
from proxy.admin.token import ensure_token
from proxy.daemon.folder import SOCKET
from proxy.daemon.messages import PROTOCOL, Greeting, Refusal, Streams, WrapRequest, encode
from proxy.daemon.wrapped import Wrapped
from proxy.loops import Loops
from proxy.process import sockets
from proxy.process.serve import keep_running
from proxy.process.startup import raise_open_file_limit
from proxy.protocols.stdio.lines import Lines
from proxy.sidecar import Sidecar
from proxy.tasks import Tasks
from proxy.telemetry.log import capture_libraries, log
from store.connection import StoreRefused
from store.embedded import Embedded

IDLE_S = 3.0  # long enough for a client to restart its servers
DRAIN_S = 25.0

_POLL_S = 0.05
_MAX_REQUEST_BYTES = 1 << 30  # a request holds a whole configuration file


def run(listener: socket.socket, folder: Path) -> None:
    capture_libraries()
    raise_open_file_limit()
    listener.setblocking(False)
    try:
        with Embedded(folder) as embedded:
            uvloop.run(_serve(listener, embedded, folder))
    except (StoreRefused, OSError) as error:
        log("error", message=str(error))
        _refuse_all(listener, " ".join(str(error).split()))
    (folder / SOCKET).unlink(missing_ok=True)
    log("stopped")


def _refuse_all(listener: socket.socket, reason: str) -> None:
    with suppress(OSError):  # It ends when no command is waiting.
        while True:
            with listener.accept()[0] as connection, suppress(ConnectionError):
                connection.sendall(encode(Refusal(reason)))


async def _serve(listener: socket.socket, embedded: Embedded, folder: Path) -> None:
    token = ensure_token(folder)
    # This sidecar takes no calls. It serves the console, and sweeps while no other is running.
    sidecar = Sidecar(Config(upstreams={}), embedded.url, [embedded.secret])
    watch = Loops().supervise("embedded_store", lambda: keep_running(embedded))
    upkeep = Tasks()
    upkeep.spawn(watch)
    try:
        await sidecar.start()
        admin = socket.create_server(("127.0.0.1", 0))
        admin.setblocking(False)
        async with serving(sidecar.admin_app(token), admin):
            url = sockets.url(admin)
            log("listening", admin=url, pid=os.getpid())
            greeting = Greeting(PROTOCOL, os.getpid(), embedded.url, embedded.secret, url, token)
            await _Daemon(greeting, sidecar, folder).serve(listener)
    finally:
        await sidecar.close()
        await upkeep.cancel(grace_s=0)


class _Daemon:
    def __init__(self, greeting: Greeting, console: Sidecar, folder: Path) -> None:
        self._greeting, self._console, self._folder = greeting, console, folder
        self._commands = Tasks()
        self._connections: set[socket.socket] = set()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stop = asyncio.Event()
        self._idle = asyncio.get_running_loop().call_later(IDLE_S, self._stop.set)

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, self._stop.set)
        loop.add_reader(listener, self._accept, listener)
        await self._stop.wait()
        # A command that comes now is turned away, waits for our lock, and starts the next daemon.
        loop.remove_reader(listener)
        listener.close()
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        give_up_s = loop.time() + DRAIN_S
        while self._commands and loop.time() < give_up_s:
            await asyncio.sleep(_POLL_S)
        await self._commands.cancel(grace_s=1)

    def _accept(self, listener: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            if not self._stop.is_set():
                connection, _ = listener.accept()
                self._idle.cancel()
                self._connections.add(connection)
                self._commands.spawn(self._serve_command(connection))

    async def _serve_command(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            with connection, ExitStack() as stack, suppress(ConnectionError):
                connection.setblocking(False)
                await loop.sock_sendall(connection, encode(self._greeting))
                files = [stack.enter_context(file) for file in await _receive_files(connection)]
                if files:
                    await self._serve_wrap(connection, Streams(*files))
        finally:
            self._connections.remove(connection)
            if not self._connections:
                self._idle = loop.call_later(IDLE_S, self._stop.set)

    async def _serve_wrap(self, connection: socket.socket, streams: Streams[FileIO]) -> None:
        pair = await asyncio.open_unix_connection(sock=connection.dup(), limit=_MAX_REQUEST_BYTES)
        wrap = Lines(*pair)
        try:
            request = msgspec.json.decode(await wrap.reader.readuntil(), type=WrapRequest)
            wrapped = await asyncio.to_thread(
                Wrapped, request, self._greeting, self._folder, self._console.add_tool
            )
        except ConfigError as error:
            await wrap.send(encode(Refusal("; ".join(error.faults))))
        except asyncio.IncompleteReadError:
            pass  # It was killed, and its server's input ends when we close the streams.
        else:
            try:
                await wrapped.serve(streams, wrap, self._turns[wrapped.name])
            finally:
                await wrapped.close()
        finally:
            wrap.writer.close()


async def _receive_files(connection: socket.socket) -> list[FileIO]:
    """The streams that `wrap` sends. For any other command this gives none, when it ends."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(connection)
    _, descriptors, _, _ = socket.recv_fds(connection, 1, len(Streams._fields))
    return [FileIO(descriptor, "r+") for descriptor in descriptors]

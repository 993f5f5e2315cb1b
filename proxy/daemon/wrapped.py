"""The life of one `wrap` in the daemon: its sidecar, its session, and the end of its server."""

import asyncio
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from policy import wrapping
from policy.config import Config, ConfigError
from policy.config.built_in import contract_for_server
from policy.config.values import Label
from policy.mcp.messages import SESSION_HEADER
from policy.messages import Headers
from policy.problems import Code, Problem
from proxy.daemon.messages import Greeting, StderrLine, Streams, WrapRequest, encode
from proxy.daemon.names import own_name, renamed
from proxy.process.stopping import stop_group
from proxy.protocols.stdio.caller import StdioEndpoint
from proxy.protocols.stdio.lines import Lines
from proxy.protocols.stdio.session import Session
from proxy.protocols.stdio.transport import StdioTransport
from proxy.sidecar import Sidecar
from proxy.tools import Tool
from store.connection import StoreRefused

_NAME: TypeAdapter[str] = TypeAdapter(Label)


class Wrapped:
    def __init__(
        self,
        request: WrapRequest,
        greeting: Greeting,
        data_dir: Path,
        on_open: Callable[[Tool], None],
    ) -> None:
        """Raises ConfigError. `on_open` gets the server's tool, once its contract is known."""
        self._request, self._greeting, self._on_open = request, greeting, on_open
        self._data_dir = data_dir
        self.name, self._config = self._configure(request.use)
        self._sidecar: Sidecar | None = None

    async def serve(self, streams: Streams[FileIO], wrap: Lines, turn: asyncio.Lock) -> None:
        """Returns when `wrap` and its server have both gone. `wrap` carries notices to the user."""
        with ExitStack() as stack:
            client, server = await _open(streams, stack)
            headers = self._headers()
            self._transport = StdioTransport(server, headers["Authorization"], turn)

            def tell_user(text: str) -> None:
                wrap.write(encode(StderrLine(text)))

            session = Session(
                client, server, self._transport, headers, self._open_endpoint, tell_user
            )

            async def watch_wrap() -> None:
                with suppress(ConnectionError):
                    await wrap.reader.read()
                client.writer.transport.abort()
                session.end_client()
                session.calls.withdraw_all()
                stack.callback((await _discard(streams.server_errors)).close)

            wrap.write(b"")
            async with asyncio.TaskGroup() as tasks:
                client_done = tasks.create_task(session.read_client())
                server_done = tasks.create_task(session.read_server())
                wrap_gone = tasks.create_task(watch_wrap())
                await _first_of(client_done, server_done, wrap_gone)
                await self._finish_calls(session)
                server.writer.close()
                await _first_of(server_done, wrap_gone)
                client.writer.close()
                wrap.write(b"")
                await wrap_gone
                await _stop_server(self._request.server_pid, server_done)
                client_done.cancel()
                server_done.cancel()

    async def close(self) -> None:
        if sidecar := self._sidecar:
            self._sidecar = None
            await sidecar.close()

    async def _finish_calls(self, session: Session) -> None:
        """Most servers drop their work when their input ends, so this comes before that."""
        await session.calls.stop_opening()
        if self._sidecar:
            await self._sidecar.drain()
        await session.calls.until_answered()
        await self.close()

    def _configure(self, use: str | None) -> tuple[str, Config]:
        request = self._request
        stated, config = wrapping.configure(
            request.command,
            name=request.name,
            use=use,
            text=request.config_text,
            filename=request.config_name or "",
            environ=request.environ,
        )
        # Servers that work on different data may share a file, and only `--name` parts them.
        names = {name: name for name in config.upstreams} | {
            stated: _checked(request.name or stated)
        }
        if config.store.url is None:
            try:
                names = {
                    name: own_name(names[name], each.url, self._data_dir)
                    for name, each in config.upstreams.items()
                }
            except OSError as error:
                raise ConfigError(f"cannot use {self._data_dir}: {error.strerror}") from None
        return names[stated], renamed(config, names)

    def _headers(self) -> Headers:
        request = self._request
        identity = wrapping.server_identity(request.command, request.folder, request.environ)
        paths = (Path(request.folder, word) for word in request.command[1:] if word)
        root = next(filter(os.path.isdir, paths), request.folder)
        return Headers(
            {
                "Authorization": f"Stdio {identity}",
                SESSION_HEADER: os.urandom(16).hex(),
                wrapping.FOLDER_HEADER: request.folder,
                wrapping.ROOT_HEADER: str(root),
                wrapping.CLAUDE_SESSION_HEADER: request.environ.get("CLAUDE_CODE_SESSION_ID", ""),
            }
        )

    async def _open_endpoint(self, server_name: str | None) -> StdioEndpoint:
        config, request, greeting = self._config, self._request, self._greeting
        may_choose = server_name and request.use is None and request.config_text is None
        try:
            if may_choose and (contract := contract_for_server(server_name or "")):
                _, config = self._configure(contract)
            store_url = config.store.url or greeting.store_url
            secrets = config.secret if config.store.url else [greeting.secret]
            self._sidecar = Sidecar(config, store_url, secrets, {self.name: self._transport})
            await self._sidecar.start(greeting.admin_url)
        except (ConfigError, StoreRefused) as error:
            raise Problem(Code.STORE_UNAVAILABLE, str(error)) from None
        endpoint = self._sidecar.stdio_endpoint(self.name)
        self._on_open(endpoint.server.tool)
        return endpoint


def _checked(name: str) -> str:
    try:
        return _NAME.validate_python(name)
    except ValidationError as error:
        raise ConfigError(
            f"--name: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        ) from None


async def _first_of(*tasks: asyncio.Task[None]) -> None:
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)


async def _open(streams: Streams[FileIO], stack: ExitStack) -> tuple[Lines, Lines]:
    """The client's lines and the server's. They are closed with `stack`."""
    loop = asyncio.get_running_loop()
    with streams.client:
        link = socket.socket(fileno=os.dup(streams.client.fileno()))
    client = Lines(*await asyncio.open_unix_connection(sock=link))
    stack.callback(client.writer.close)

    reader = asyncio.StreamReader()
    output, _ = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), streams.server_output
    )
    stack.callback(output.close)
    pipe, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), streams.server_input
    )
    stack.callback(pipe.close)
    return client, Lines(reader, asyncio.StreamWriter(pipe, protocol, None, loop))


async def _discard(pipe: FileIO) -> asyncio.BaseTransport:
    """Reads the server's standard error in the place of `wrap`, or writing to it would block."""
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(asyncio.Protocol, pipe)
    return transport


async def _stop_server(pid: int, output_ended: asyncio.Task[None]) -> None:
    # A thread of its own keeps a slow server from holding up the other sessions' starts.
    with ThreadPoolExecutor(1) as thread:
        await asyncio.wrap_future(
            thread.submit(stop_group, pid, lambda: output_ended.done() and not _is_alive(pid))
        )


def _is_alive(pid: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, 0)
        return True
    return False

"""The process that guards one run: start the sidecar, start the command, outlast it, stop."""

import asyncio
import os
import secrets
import signal
import socket
import tempfile
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from time import monotonic

import uvloop

from policy.config import Config, StoreSettings
from policy.effect import State
from policy.record import Effect
from policy.sites import Site
from proxy.daemon.client import attach, open_log
from proxy.forward.authority import issue
from proxy.forward.port import USER, ForwardPort
from proxy.process.assignment import Channel
from proxy.process.certificates import guarded_hosts
from proxy.process.startup import CannotServe, raise_open_file_limit
from proxy.protocols.replies import problem_reply
from proxy.run import upstreams
from proxy.run.command import Command
from proxy.run.messages import Done, Exited, Ready, Signal, StderrText
from proxy.run.network import UserNetwork
from proxy.run.options import Options
from proxy.run.summary import OpenWrites, describe, still_open
from proxy.sidecar import Sidecar
from proxy.telemetry.log import capture_libraries, finish_log
from proxy.tools import make_transport
from proxy.wire import Listener
from store.connection import StoreRefused

LOG = "run.log"
SILENT_WAIT_S = 1.0

_POLL_S = 0.02
_DESCENDANTS_POLL_S = 0.25
_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # what a shell exits with


def guard(options: Options, config: Config, front: socket.socket) -> None:
    """Raises CannotServe, ConfigError or OSError."""
    command, network = Command(options.arguments), UserNetwork(os.environ)
    with ExitStack() as stack:
        store_url, store_secrets = config.store.url, list(config.secret)
        if store_url is None:
            greeting = stack.enter_context(attach(options.folder)).greeting
            store_url, store_secrets = greeting.store_url, [greeting.secret]
            # The console and the other commands know only the default namespace.
            admin = config.admin.model_copy(update={"url": config.admin.url or greeting.admin_url})
            config = config.model_copy(update={"store": StoreSettings(), "admin": admin})
            config = upstreams.with_own_names(config, options.folder, network.is_guarded_outside)
        _log_to(options.folder)
        stack.callback(finish_log)
        run = _Run(options, command, config, network)
        try:
            uvloop.run(run.serve(front.dup(), store_url, store_secrets))
        except StoreRefused as refusal:
            raise CannotServe(refusal) from None


def _log_to(folder: Path) -> None:
    """Standard error is the command's."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_log(folder / LOG) as log:
        os.dup2(log.fileno(), 2)
    capture_libraries()


class _Run:
    _front: Channel
    _sidecar: Sidecar

    def __init__(
        self, options: Options, command: Command, config: Config, network: UserNetwork
    ) -> None:
        self._options, self._command, self._config = options, command, config
        self._network = network
        self._writes = OpenWrites()
        self._must_stop = False

    async def serve(self, front: socket.socket, store_url: str, store_secrets: list[str]) -> None:
        self._front = await Channel.over(front)
        async with AsyncExitStack() as stack:
            port, environ = await self._start(stack, store_url, store_secrets)
            self._front.send(Ready())
            if await self._front.receive(Ready) and self._start_command(environ):
                stack.callback(asyncio.create_task(self._pass_on_signals()).cancel)
                self._front.send(Exited(await self._command.wait()))
                await self._summarise(port)
                # The front ends when we do, unless something keeps us for long.
                patience_s = 0 if self._command.has_descendants() else SILENT_WAIT_S
                asyncio.get_running_loop().call_later(patience_s, self._front.send, Done())
                while self._command.has_descendants() and not self._must_stop:
                    await asyncio.sleep(_DESCENDANTS_POLL_S)
                await self._sidecar.drain()

    async def _start(
        self, stack: AsyncExitStack, store_url: str, store_secrets: list[str]
    ) -> tuple[ForwardPort, dict[str, str]]:
        config, egress = self._config, self._network.egress()
        transports = {
            name: make_transport(
                each, egress.outer_proxy(each.url.partition(":")[0], Site.of(each.url)), egress.tls
            )
            for name, each in config.upstreams.items()
        }
        self._sidecar = Sidecar(config, store_url, store_secrets, transports, self._writes)
        stack.push_async_callback(self._sidecar.close)
        await self._sidecar.start()

        certificates, password = issue(guarded_hosts(config)), secrets.token_hex(16)
        tls = certificates.server_context()
        port = ForwardPort(config, self._sidecar.handler, tls, egress, password)
        stack.callback(port.close)
        sock = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        listener = Listener(port.handle, problem_reply, takes_connect=True)
        await listener.start(sock)
        stack.push_async_callback(listener.close)

        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="effectgate-")))
        folder.chmod(0o755)  # It holds no secret, and the command may change its user.
        url = f"http://{USER}:{password}@127.0.0.1:{sock.getsockname()[1]}"
        schemes = {site: host.scheme for site, host in port.hosts.items()}
        environ = self._network.environment(url, schemes, certificates.root, folder)
        return port, environ | self._network.for_inner_runs(config.upstreams)

    def _start_command(self, environ: dict[str, str]) -> bool:
        try:
            self._command.start(environ)
        except OSError as error:
            self._say(f"cannot run {self._command.arguments[0]!r}: {error.strerror}")
            is_missing = isinstance(error, FileNotFoundError)
            self._front.send(Exited(_NOT_FOUND if is_missing else _NOT_RUNNABLE))
            return False
        # These come after the start, so that the command inherits what the user had set.
        raise_open_file_limit()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._stop, number)
        return True

    def _stop(self, number: int) -> None:
        """A signal to the guard itself means that it must not stay for what is left behind."""
        self._must_stop = True
        self._command.send(number)

    async def _pass_on_signals(self) -> None:
        while message := await self._front.receive(Signal):
            self._command.send(message.number, was_for_group=message.was_for_group)
        self._command.send(signal.SIGKILL)  # The front was killed, and it stands for the command.

    async def _summarise(self, port: ForwardPort) -> None:
        unsettled = await self._wait_for_writes()
        # A store that the file names is reached through any sidecar that serves it.
        options = " --admin ADDR" if self._config.store.url else self._options.for_other_commands
        observes = self._config.mode == "observe"
        for line in describe(port.hosts.values(), unsettled, options, observes=observes):
            self._say(line)
        if self._command.has_descendants():
            self._say("The command has left processes running. Their calls are still guarded.")

    async def _wait_for_writes(self) -> list[Effect]:
        """Returns what is unsettled once the writes in flight have ended, or `drain` is over."""
        began_s, has_said = monotonic(), False
        effects = await still_open(self._writes.so_far(), self._sidecar.look_up)
        in_flight = [effect for effect in effects if effect.state is State.SENT]
        while in_flight and monotonic() < began_s + self._config.drain:
            if not has_said and monotonic() > began_s + SILENT_WAIT_S:
                self._say("Waiting for writes in flight. Ctrl-C leaves them to finish unseen.")
                has_said = True
            await asyncio.sleep(_POLL_S)
            in_flight = await still_open(in_flight, self._sidecar.look_up)
            in_flight = [effect for effect in in_flight if effect.state is State.SENT]
        return await still_open(self._writes.so_far(), self._sidecar.look_up)

    def _say(self, text: str) -> None:
        self._front.send(StderrText(f"effectgate: {text}"))

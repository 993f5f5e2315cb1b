"""How a command reaches a running sidecar's admin API, and the options that say where it is."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode, urlsplit

from typer import Option

from proxy.cli.common import DEFAULT_DATA_DIR, DataDir, fail
from proxy.cli.terminal import printable

if TYPE_CHECKING:
    from proxy.daemon.client import Attachment

DEFAULT_ADDRESS = "127.0.0.1:9464"
TIMEOUT_S = 30
_PIECE_BYTES = 64 * 1024

_PANEL = "Finding the sidecar"


@dataclass(frozen=True)
class AdminOptions:
    address: Annotated[
        str | None,
        Option(
            "--admin",
            metavar="ADDR",
            envvar="EFFECTGATE_ADMIN",
            help=f"Its admin address or URL ({DEFAULT_ADDRESS}).",
            rich_help_panel=_PANEL,
        ),
    ] = None
    token: Annotated[
        str | None,
        Option(
            "--token",
            metavar="TOKEN",
            envvar="EFFECTGATE_ADMIN_TOKEN",
            help="Its admin token.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    config: Annotated[
        Path | None,
        Option(
            "--config",
            "-c",
            metavar="FILE",
            help="Its configuration, for the address and the token.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    data_dir: DataDir = DEFAULT_DATA_DIR


class Refused(Exception):
    """The API's answer was this problem document."""

    def __init__(self, document: dict[str, Any]) -> None:
        super().__init__(printable(document["detail"]))
        self.document = document


class AdminSilent(Exception):
    """The request may have reached the sidecar."""


class AdminClient:
    """Takes each setting from its flag or variable, else the file, else the data directory.

    With none of these it asks the daemon of the user's `wrap`s and `run`s.
    """

    def __init__(self, options: AdminOptions) -> None:
        address, token = options.address, options.token
        config, data_dir = options.config, options.data_dir
        if not (address or token or config) and (daemon := _attach_to_daemon(data_dir)):
            self._daemon = daemon  # It runs for as long as this stays open.
            address, token = daemon.greeting.admin_url, daemon.greeting.admin_token
        if config and not address:
            address = _setting(config, "admin", "listen")
        scheme = "https" if config and _setting(config, "tls", "cert") else "http"
        self.url = _url(address or DEFAULT_ADDRESS, scheme)
        self._token_source = "--token or EFFECTGATE_ADMIN_TOKEN"
        if config and not token:
            token, self._token_source = _setting(config, "admin", "token"), str(config)
        if not token:
            token, self._token_source = _made_token(data_dir), str(data_dir)
        if not token.strip().isprintable():
            fail(f"the admin token from {self._token_source} is not one line of text")
        self._authorization = f"Bearer {token.strip()}".encode()
        self._check_address()

    def get(self, *segments: str, **query: str | int | None) -> Any:
        """The JSON at /api/<segments>. A refusal ends the command."""
        given = _encoded(query)
        try:
            with self._reaching():
                return self._request(segments, f"?{given}" if given else "", None)
        except Refused as refusal:
            fail(refusal)

    def find(self, *segments: str) -> Any:
        """As `get`, but None for what does not exist."""
        try:
            with self._reaching():
                return self._request(segments, "", None)
        except Refused as refusal:
            return None if refusal.document["code"] == "not_found" else fail(refusal)

    def post(self, *segments: str, body: bytes) -> Any:
        """Raises Refused or AdminSilent, so that the command can go on with its other arguments."""
        from http.client import HTTPException

        try:
            return self._request(segments, "", body)
        except (OSError, HTTPException, ValueError) as error:
            raise AdminSilent from error

    def delete(self, *segments: str, body: bytes) -> Any:
        with self._reaching():
            return self._request(segments, "", body, "DELETE")

    def export(self, query: Mapping[str, str]) -> Iterator[bytes]:
        """A whole list, piece by piece. One that breaks off ends the command."""
        from http.client import HTTPException

        url = f"{self.url}/api/effects/export?{_encoded(query)}"
        with self._reaching():
            response = _open(url, None, self._authorization)
            if response.status != 200:
                self._refuse_token(response.status)
                fail(Refused(json.load(response)))
        with response:
            try:
                while piece := response.read(_PIECE_BYTES):
                    yield piece
            except (OSError, HTTPException):
                fail("the list is incomplete, because the sidecar or its store stopped answering")

    def export_items(self, query: Mapping[str, str]) -> list[dict[str, Any]]:
        return [json.loads(line) for line in b"".join(self.export(query)).splitlines()]

    def _refuse_token(self, status: int) -> None:
        if status == 401:
            fail(f"{self.url} does not accept the admin token from {self._token_source}")

    def _check_address(self) -> None:
        """Asks with no token first: the proxy port would pass that on to the tool."""
        with self._reaching():
            status, document = _exchange(f"{self.url}/api/effects", None, None)
            if (status, document["code"]) != (401, "unauthorized"):
                raise ValueError

    def _request(
        self, segments: tuple[str, ...], query: str, body: bytes | None, method: str | None = None
    ) -> Any:
        if not all(map(str.strip, segments)):  # an unset shell variable, most likely
            fail("an id or a name is empty")
        path = "/".join(quote(os.fsencode(segment), safe="") for segment in segments)
        url = f"{self.url}/api/{path}{query}"
        status, document = _exchange(url, body, self._authorization, method)
        self._refuse_token(status)
        if status >= 500 and not (isinstance(document, dict) and "code" in document):
            raise ConnectionError(f"a proxy in front of it answered {status}")
        if status != 200:
            raise Refused(document)
        return document

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        from http.client import HTTPException

        try:
            yield
        except OSError as error:
            fail(
                f"cannot reach the sidecar at {self.url} ({getattr(error, 'reason', error)}): "
                "start it, or give its admin address with --admin or -c FILE"
            )
        except (HTTPException, ValueError, LookupError, TypeError):
            fail(f"{self.url} is not an effectgate admin port: give that one with --admin")


def _attach_to_daemon(data_dir: Path) -> "Attachment | None":
    from proxy.daemon.client import attach
    from proxy.daemon.folder import has_had_daemon, state_folder
    from proxy.process.startup import CannotServe

    if data_dir == DEFAULT_DATA_DIR and not os.path.lexists(data_dir):
        data_dir = state_folder()
    try:
        return attach(data_dir) if has_had_daemon(data_dir) else None
    except CannotServe as error:
        fail(error)


def _exchange(
    url: str, body: bytes | None, authorization: bytes | None, method: str | None = None
) -> tuple[int, Any]:
    """The answer's status and JSON."""
    with _open(url, body, authorization, method) as response:
        return response.status, json.load(response)


def _open(
    url: str, body: bytes | None, authorization: bytes | None, method: str | None = None
) -> Any:
    from urllib.error import HTTPError
    from urllib.request import ProxyHandler, Request, build_opener

    request = Request(url, body, {"Content-Type": "application/json"}, method=method)
    if authorization:
        # The token goes to this address alone: through no proxy, and after no redirect.
        request.add_unredirected_header("Authorization", authorization.decode("latin-1"))
    try:
        return build_opener(ProxyHandler({})).open(request, timeout=TIMEOUT_S)
    except HTTPError as error:
        return error


def _encoded(query: Mapping[str, str | int | None]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return urlencode(given, errors="surrogateescape")


def _url(address: str, scheme: str) -> str:
    from policy.config.values import parse_address

    if address.strip().lower().startswith(("http://", "https://")):
        try:
            _ = urlsplit(address.strip()).port
        except ValueError as error:
            fail(f"the admin address is not valid: {error}")
        return address.strip().rstrip("/")
    try:
        listening = parse_address(address)
    except ValueError as error:
        fail(f"the admin address is not valid: {error}")
    # A sidecar that listens on every interface is reached on loopback.
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listening.host, listening.host)
    return f"{scheme}://{listening._replace(host=host)}"


def _setting(config: Path, section: str, name: str) -> str | None:
    """Only this is read, as an operator's shell seldom has the variables that the rest needs."""
    from policy.config.document import Document
    from proxy.process.source import Source
    from proxy.process.startup import CannotServe

    try:
        document = Document(Source.read(config, {}).text or "", os.environ)
    except CannotServe as error:
        fail(error)
    for fault in document.faults:
        if fault.place == (section, name)[: len(fault.place)]:
            fail(f"{config}: {'.'.join(map(str, fault.place)) or 'the file'}: {fault.message}")
    settings = document.data.get(section) if isinstance(document.data, dict) else None
    value = settings.get(name) if isinstance(settings, dict) else None
    return None if value is None else str(value)


def _made_token(data_dir: Path) -> str:
    from proxy.admin.token import TOKEN_FILE, read_token

    try:
        token = read_token(data_dir)
    except OSError as error:
        fail(f"cannot read {data_dir / TOKEN_FILE}: {error.strerror}")
    return token or fail(
        f"no admin token in {data_dir / TOKEN_FILE}: give --data-dir or -c FILE as you did to "
        "`serve`, or set EFFECTGATE_ADMIN_TOKEN. If you use `wrap` or `run`, neither has run yet"
    )

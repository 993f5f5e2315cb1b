"""What `wrap` makes of a server's command line: its name, its identity and its configuration."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from policy import contracts
from policy.config import Config, ConfigError, Upstream, load
from policy.config.built_in import is_for_mcp, with_contracts
from policy.config.document import Document
from policy.config.route import RouteSettings
from policy.identity import digest
from policy.masking import names_a_secret
from policy.spelling import suggest

# Contracts read these as `header.server_folder` and `header.server_root`.
FOLDER_HEADER, ROOT_HEADER = "Server-Folder", "Server-Root"
CLAUDE_SESSION_HEADER = "Claude-Code-Session"

_NO_URL = "http://stdio.invalid"
# A client has a timeout of its own, and a server that has exited cannot be tried again.
_DEFAULTS = {"timeout": "1h", "retries": 0, "resend": "checked"}
_DRAIN = "2h"  # longer than `timeout` and `linger`, so that a write runs to its end

_LAUNCHERS = re.compile(
    r"npx|npm|pnpm|yarn|bunx?|deno|node|tsx|uvx?|pipx|python[\d.]*|docker|podman|java|go|dotnet"
    r"|env|sh|bash|run|exec|dlx|tool"
)
_PLAIN_FLAGS = re.compile(
    r"-[yqiumcBIOPS]|-it|-jar|--(yes|quiet|rm|init|interactive|no-.*|.*=.*)|--"
)
_SAYS_NOTHING = frozenset(("index", "main", "__main__", "server", "cli", "dist", "build", "src"))
# These say whose data a server works on, as a secret does.
_NAMES_DATA = re.compile(
    r"(^|_)(KEY|PAT|URL|URI|HOST|ENDPOINT|DOMAIN|DB|DATABASE|SCHEMA|BUCKET|PROFILE|REGION|ACCOUNT"
    r"|PROJECT|TENANT|SUBSCRIPTION|ORG|ORGANIZATION|WORKSPACE|TEAM|CLUSTER|CONTEXT|NAMESPACE"
    r"|ENV|ENVIRONMENT|STAGE)(_ID|_NAME)?$|_(USER|USERNAME|EMAIL|CLIENT_ID)$"
    r"|(^|_)(FILE|DB|VAULT)_PATH$|_CONFIG_(FILE|PATH|NAME)$|(DB|SQL|POSTGRES|REDIS)_PORT$"
    r"|^(PG|KUBECONFIG$|VAULT_ADDR$)",
    re.I,
)
# These come from a shell, a terminal or an editor. A client that starts again may have new ones,
# and must still be known by its retry.
_NAMES_SURROUNDINGS = re.compile(
    r"SESSION|^(PWD|(VIRTUAL|CONDA_DEFAULT|BASH)_ENV)$"
    r"|^(GITHUB|GITEA|FORGEJO)_ENV$"  # a file that a CI job makes anew for each step
    r"|^(ITERM2?|KITTY|KONSOLE|WT|VSCODE|npm_(package|lifecycle))_"
    r"|^(GEMINI_CLI_IDE|CLAUDE_CODE_MESSAGING)_"
)


def default_name(command: Sequence[str]) -> str:
    """`server-memory` for `npx -y @modelcontextprotocol/server-memory@latest`."""
    words = iter(command)
    for word in words:
        if word.startswith("-"):
            if not _PLAIN_FLAGS.fullmatch(word):
                next(words, None)  # It is the flag's value.
        elif not (_LAUNCHERS.fullmatch(PurePosixPath(word).name) or re.match(r"\w+=[^=]", word)):
            parts = reversed(PurePosixPath(word.partition(" ")[0]).parts)
            names = (re.match(r"[\w-]*", part.lstrip("@."), re.ASCII) for part in parts)
            telling = (name[0] for name in names if name and name[0] not in _SAYS_NOTHING)
            return next(telling, "").lstrip("-")[:64] or "server"
    return "server"


def server_identity(command: Sequence[str], folder: str, environ: Mapping[str, str]) -> str:
    """Servers with the same identity work on the same data, so one's reply holds for another."""
    names = (name for name in environ if names_a_secret(name) or _NAMES_DATA.search(name))
    variables = [f"{n}={environ[n]}" for n in sorted(names) if not _NAMES_SURROUNDINGS.search(n)]
    return digest("stdio server", str(len(command)), *command, folder, *variables)


def configure(
    command: Sequence[str],
    *,
    name: str | None,
    use: str | None,
    text: str | None,
    filename: str,
    environ: Mapping[str, str],
) -> tuple[str, Config]:
    """The server's upstream by name, and a configuration that has it. Raises ConfigError."""
    if use and use.lower() in contracts.names() and not is_for_mcp(use.lower()):
        raise ConfigError(f"--use {use}: that contract is for an HTTP API, which `run` can guard")
    stated = _section(Document(text or "", environ).data)
    upstreams = _section(stated.get("upstreams"))
    name = _chosen(name, list(upstreams), filename) if upstreams else name or default_name(command)

    # These only satisfy the checks that are made for `serve`.
    overrides: dict[str, dict[str, Any]] = {other: {"prefix": f"/{other}"} for other in upstreams}
    for other, upstream in _section(with_contracts(stated).get("upstreams")).items():
        if "url" not in _section(upstream):
            overrides[other] |= {"url": _NO_URL, "protocol": "mcp"}
    own = {"url": _NO_URL, "protocol": "mcp"} | ({"use": use} if use else {})
    trust = _section(upstreams.get(name)).get("trust_annotations", True)
    overrides[name] = overrides.get(name, {}) | own | {"trust_annotations": trust}

    settings = _with_defaults(overrides, stated)
    config = load(text, filename=filename, environ=environ, overrides=settings)
    if config.mode == "observe":
        raise ConfigError(f"{filename}: mode: `wrap` cannot observe: remove this setting")
    _refuse_keyed(config.upstreams[name], filename)
    reachable = {k: v for k, v in config.upstreams.items() if k == name or v.url != _NO_URL}
    return name, config.model_copy(update={"upstreams": reachable})


def _refuse_keyed(upstream: Upstream, filename: str) -> None:
    """A stdio server gets no headers, so it can deduplicate only on a key in the arguments."""
    writes: dict[str, RouteSettings] = {
        f"routes.{name}": route
        for name, route in upstream.routes.items()
        if not route.effect.repeatable
    }
    if upstream.unmatched != "deny":
        writes["defaults"] = upstream.defaults
    for place, settings in writes.items():
        is_in_arguments = settings.key and "body" in settings.key.roots
        is_always_there = is_in_arguments and settings.missing_fields == "refuse"
        if settings.resend == "keyed" and not is_always_there:
            raise ConfigError(
                f"{filename}: upstreams.{upstream.name}.{place}.resend: `keyed` needs the tool to "
                "get a key, and a stdio server gets no headers: use `checked`, or take `key` from "
                "the argument that the server deduplicates on, with `missing_fields: refuse`"
            )


def overrides_for_wrap(text: str, environ: Mapping[str, str]) -> dict[str, Any]:
    """The overrides that load a file which only `wrap` can use. Any other file gets none."""
    stated = _section(Document(text, environ).data)
    upstreams = _section(stated.get("upstreams"))
    if not upstreams or not all(map(_is_only_for_wrap, map(_section, upstreams.values()))):
        return {}
    overrides = {
        name: {
            "url": _NO_URL,
            "protocol": "mcp",
            "prefix": f"/{name}",
            "trust_annotations": upstream.get("trust_annotations", True),
        }
        for name, upstream in upstreams.items()
    }
    return _with_defaults(overrides, stated)


def _with_defaults(upstreams: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    defaults = {k: v for k, v in _DEFAULTS.items() if k not in _section(stated.get("defaults"))}
    return {"upstreams": upstreams, "defaults": defaults, "drain": _DRAIN}


def _is_only_for_wrap(upstream: dict[str, Any]) -> bool:
    """One that states its `protocol` may be meant for `serve`, with its `url` forgotten."""
    has_tools = any("tool" in _section(r) for r in _section(upstream.get("routes")).values())
    return has_tools and not upstream.keys() & {"url", "protocol"}


def _section(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _chosen(name: str | None, names: list[str], filename: str) -> str:
    if name and name in names:
        return name
    if len(names) == 1:
        return names[0]
    cure = suggest(name, names) if name else f"give --name one of {', '.join(names)}"
    raise ConfigError(f"{filename}: which upstream is this server? {cure}")

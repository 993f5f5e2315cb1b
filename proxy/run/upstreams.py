"""The configuration of a run, from its file and flags, with names that suit a shared store."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from policy.config import Config, ConfigError
from policy.config.built_in import is_for_mcp, usual_url
from policy.config.values import parse_upstream_url
from policy.masking import masked_path
from policy.sites import USUAL_PORTS, Site
from proxy.daemon.names import own_name, renamed, tool_at, with_digest
from proxy.process.source import Source


def load(file: Path | None, used: list[str], urls: list[str]) -> Config:
    """A contract that has no usual URL, such as `aws`, is for each of `urls`."""
    without_url = [name for name in used if usual_url(name) is None]
    for name in without_url if file is None else ():
        if is_for_mcp(name):
            raise ConfigError(
                f"{name} is the contract of an MCP server: start that with `effectgate wrap`, or "
                f"give its `url` and `use: {name}` in a file"
            )
        if not urls:
            raise ConfigError(f"{name} has no one URL: give each with --upstream URL")
    contract = next((name for name in without_url if urls and not is_for_mcp(name)), None)
    upstreams: dict[str, Any] = {name: {"use": name} for name in used if name != contract}
    for tool, url in {tool_at(url): url for url in map(_checked, urls)}.items():
        name = _name_for(url)
        name = with_digest(name, tool) if name in upstreams else name
        upstreams[name] = {"url": url} | ({"use": contract} if contract else {})
    ports = {"listen": 0, "admin": {"listen": 0}, "forward": {"listen": 0}}
    return Source.read(file, ports | ({"upstreams": upstreams} if upstreams else {})).load()


def _checked(given: str) -> str:
    try:
        url = parse_upstream_url(given).rstrip("/")
        Site.of(url)
    except ValueError as error:
        raise ConfigError(f"--upstream: {error}") from None
    return url


def _name_for(url: str) -> str:
    """It is the same for every spelling of a URL, as keys are kept under it.

    A name is logged and stored in clear, while a webhook's path is its secret. So a digest stands
    for whatever the name does not show.
    """
    parts, site = urlsplit(url), Site.of(url)
    port = "" if site.port == USUAL_PORTS[parts.scheme] else site.port
    path = masked_path(parts.path)
    name = "-".join(re.findall(r"\w[\w.]*", f"{site.host} {port} {path}".lower()))[:100]
    return name if re.fullmatch(r"(/[a-z0-9]+)*", path) else with_digest(name, tool_at(url))


def with_own_names(
    config: Config, folder: Path, is_guarded_outside: Callable[[str], bool]
) -> Config:
    """An outer run that has the same name would take each call for a repeat of this run's."""
    names = {name: own_name(name, each.url, folder) for name, each in config.upstreams.items()}
    inner = {name: f"{own}-inner" for name, own in names.items() if is_guarded_outside(own)}
    return renamed(config, names | inner)

"""Upstreams' names in the store that all of a user's `wrap`s and `run`s share.

Keys are kept under a name, and any sidecar that has it may make that upstream's probes and
deliveries. Yet two projects may each call a different tool `api`.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from policy.config import Config, RouteSettings
from policy.config.route import FOLLOW_UPS
from policy.sites import Site

_Settings = TypeVar("_Settings", bound=RouteSettings)


def own_name(name: str, url: str, folder: Path) -> str:
    """The first URL to have a name in this store keeps it, and any other gets a suffix."""
    tool = tool_at(url)
    # A symbolic link is made with its text in one step, so of two commands exactly one is first.
    link = folder / "upstreams" / name
    link.parent.mkdir(exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(_digest(tool))
    return name if os.fspath(link.readlink()) == _digest(tool) else with_digest(name, tool)


def renamed(config: Config, names: Mapping[str, str]) -> Config:
    """`names` has the new name of each upstream."""

    def with_new_names(settings: _Settings) -> _Settings:
        calls = {field: getattr(settings, field) for field in FOLLOW_UPS}
        return settings.model_copy(
            update={
                field: call.model_copy(update={"upstream": names[call.upstream]})
                for field, call in calls.items()
                if call and call.upstream in names
            }
        )

    upstreams = {
        names[name]: upstream.model_copy(
            update={
                "name": names[name],
                "defaults": with_new_names(upstream.defaults),
                "routes": {key: with_new_names(route) for key, route in upstream.routes.items()},
            }
        )
        for name, upstream in config.upstreams.items()
    }
    defaults = with_new_names(config.defaults)
    return config.model_copy(update={"upstreams": upstreams, "defaults": defaults})


def tool_at(url: str) -> str:
    """It is the same for every spelling of a URL."""
    parts = urlsplit(url)
    return f"{parts.scheme} {Site.of(url)} {parts.path.rstrip('/')}"


def with_digest(name: str, text: str) -> str:
    return f"{name[:110]}-{_digest(text)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]

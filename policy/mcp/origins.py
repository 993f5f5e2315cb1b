"""Keeps web pages away from an MCP server.

The server cannot do that itself behind the sidecar: it sees its own `Host`, and never a replay.
"""

import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address

from policy.config import Upstream
from policy.mcp.messages import ErrorCode, Rejected
from policy.messages import Headers

_PORT = re.compile(r":\d*$")


def check_origin(upstream: Upstream, headers: Headers, listen_host: str) -> None:
    for origin in headers.getall("origin", ()):
        host = origin.partition("://")[2]
        if not (_is_loopback(host) or _is_trusted(upstream, host)):
            raise _foreign("Origin", 403)
    # Only a name can be rebound, and beyond loopback the sidecar's own names are not known.
    host = headers.get("host", "")
    if _is_foreign_name(host) and _is_loopback(listen_host) and not _is_trusted(upstream, host):
        raise _foreign("Host", 421)


def _foreign(header: str, status: int) -> Rejected:
    cause = f"This {header} is not trusted: add its host to the upstream's `trusted_hosts`."
    return Rejected(ErrorCode.INVALID_REQUEST, cause, status=status)


def _is_trusted(upstream: Upstream, host: str) -> bool:
    host = host.lower()
    return not {host, _PORT.sub("", host)}.isdisjoint([upstream.host, *upstream.trusted_hosts])


def _address(host: str) -> IPv4Address | IPv6Address | None:
    for text in (host, _PORT.sub("", host).strip("[]")):
        try:
            return ip_address(text)
        except ValueError:
            continue
    return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else _PORT.sub("", host).lower() == "localhost"


@lru_cache(maxsize=64)
def _is_foreign_name(host: str) -> bool:
    return bool(host) and _address(host) is None and not _is_loopback(host)

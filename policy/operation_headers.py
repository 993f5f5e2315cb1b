"""The request headers that a protocol defines as a part of what a call means.

They count in the fingerprint. A header that may differ between a call and its retry must never be
among them, since that retry would be taken for a new operation and sent.
"""

import re
from typing import Literal

from policy.messages import Headers, per_layout

Role = Literal["account", "operation"]

# These choose the account that a call acts on, whatever the call is.
_ACCOUNT = re.compile(
    r"""
    stripe-(account|context) | paypal-auth-assertion | openai-(organization|project)
    | dropbox-api-(select-user|select-admin|path-root) | (x-)?on-behalf-of | sudo
    | (x-)?impersonate(-.+)? | (x-)?(act|run)-as | mscrmcallerid | callerobjectid | x-anchormailbox
    | x-goog-user-project | x-scope-orgid | x-hasura-role | x-shopify-shop-domain
    | fiware-service(path)?
    | ([\w-]+-)?(
        (sub)?account | tenant | org | organi[sz]ation | workspace | project | merchant | company
        | team | customer | user | namespace | database | catalog | schema
    )(-?id)?
    """,
    re.VERBOSE,
)

# These name the operation, its target, or a condition on it.
_OPERATION = re.compile(
    r"""
    (x-)?(http-)?method(-override)? | soapaction                         # any operation, as a POST
    | if-(match|none-match|modified-since|unmodified-since|range|schedule-tag-match)
    | (content-|x-update-)?range | content-disposition | slug | link     # what is put where
    | destination | depth | overwrite | if | lock-token | label | position | ordering-type # WebDAV
    | apply-to-redirect-ref | schedule-reply | oc-(total-length|chunk-offset)
    | upload-(concat|offset|length|defer-length|metadata|complete|incomplete)  # tus and its heirs
    | x-upload-content-(type|length) | x-file-?name
    | dropbox-api-arg | content-(profile|language|location) | if-none-exist | (x-)?dry-?run
    | ce-(id|source|type|subject) | x-(github|gitlab|gitea)-event | x-event-key  # which event it is
    | ([\w-]+-)?topic | apns-(push-type|collapse-id) | brokerproperties | nats-msg-id
    | dapr-app-id | rpc-(service|procedure) | x-amzn-sagemaker-target-.+         # who is called
    | x-wopi-(override|(old)?lock|(relative|suggested)target|requestedname)
    | x-(copy-from|copy-from-account|object-manifest|symlink-target|delete-at|delete-after)  # Swift
    | destination-account | x-(remove-)?(object|container|account)-(meta-.+|read|write)
    | x-(tc|acs)-action | x-tc-region | x-bz-(file-name|part-number|info-.+)
    """,
    re.VERBOSE,
)

# SOAP 1.2 has moved SOAPAction into a parameter of its media type.
_SOAP_ACTION = re.compile(r'application/soap\+xml\b.*?;\s*action="?([^";]*)', re.IGNORECASE)

# The cloud vendors define hundreds of headers, and most are arguments. So all of them count, but
# for those with a word in their name that speaks of one request, its sender or its encoding.
_VENDOR = re.compile(r"x-(amz|ms|goog|oss|cos|obs)-")
_ARGUMENT = re.compile(
    r"-(meta|copy-source|object-lock|immutability-policy|expiry|client-context|custom-time)\b"
)
_OF_ONE_REQUEST = re.compile(
    r"""
    date(\b|time) | time | expires | deadline | ttl | nonce | retr[yi] | attempt | trac[ei] | span
    | request(?!-payer) | correlation | activity | invocation-id | operation-id | root-id | cf-id
    | idempotency | client | agent | sdk | telemetry | diagnostic | session | routing | reason
    | sign | token | auth | credential | algorithm | region-set | api-key
    | sha256 | md5 | crc | checksum | hash | trailer | decoded-content-length | \bte\b | \bcv\b
    """,
    re.VERBOSE,
)

# These speak of the connection, of the way that a request took, or of the run that made it.
_IN_TRANSIT = re.compile(
    r"""
    host | connection | keep-alive | expect | upgrade | transfer-encoding | prefer | priority
    | accept(-.+)? | content-(length|encoding) | (.+-)?digest | cache-control | pragma | cookie
    | origin | referer | via | forwarded | cdn-loop | x-real-ip | dpop
    | baggage | b3 | newrelic | sw8(-.+)?
    | (effect|mcp|proxy|sec|cf|l5d|ot|x-(forwarded|envoy|b3|datadog|newrelic|stainless|instana))-.+
    | (.+-)?(run|call|message|event|turn|thread|conversation|transaction|req)-?id
    """,
    re.VERBOSE,
)


def may_differ_between_tries(name: str) -> bool:
    """Whether a header's name, in lower case, suggests that a retry has another value in it."""
    return bool(_IN_TRANSIT.fullmatch(name) or _OF_ONE_REQUEST.search(name))


def role_of(name: str) -> Role | None:
    """What a header says of its call: the account, the operation, or neither."""
    name = name.lower()
    if _VENDOR.match(name) and name != "x-goog-user-project":
        is_argument = _ARGUMENT.search(name) and not name.endswith("-authorization")
        return "operation" if is_argument or not _OF_ONE_REQUEST.search(name) else None
    if _OPERATION.fullmatch(name):
        return "operation"
    return "account" if _ACCOUNT.fullmatch(name) else None


@per_layout
def _roles(names: tuple[str, ...]) -> list[tuple[str, Role]]:
    return [(name, role) for name in sorted(set(map(str.lower, names))) if (role := role_of(name))]


def operation_headers(headers: Headers, *, accounts_only: bool) -> list[tuple[str, str]]:
    """Those that a request has, by their names in lower case and in the order of the names."""
    roles = _roles(headers)
    content_type = "" if accounts_only else headers.get("content-type", "")
    action = _SOAP_ACTION.match(content_type) if ";" in content_type else None
    named = [("content-type", action[1])] if action else []
    if not roles:
        return named
    # A retry may come through another replica, so the sidecar's own address does not count.
    host = headers.get("Host", "")
    return named + [
        (name, value.strip().replace(f"http://{host}/", "/").replace(f"https://{host}/", "/"))
        for name, role in roles
        if not accounts_only or role == "account"
        for value in headers.getall(name)
    ]

"""Digests: what makes two calls, callers or names the same.

Stored records outlive the build, so a change to any of these makes a fleet forget what it has
done. Golden vectors in the tests hold them still. Where one has had to change, a call also carries
its former value: see `Former` in terms.py.
"""

from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b

from policy.bodies import forms, jsontext, steady
from policy.bodies.content import Content, canonical_pairs
from policy.config import Route, Upstream
from policy.cookies import callers_own
from policy.language.scope import Scope
from policy.messages import Headers, per_layout
from policy.operation_headers import operation_headers
from policy.patterns import decoded_segments, normal_segments
from policy.problems import Problem
from policy.resource_names import plain_name, plain_text
from policy.signatures import DEDUPLICATION_HEADER, Signature, without_chunk_signatures

_UNSIGNED = Signature()
_SECRET_ENDINGS = ("-key", "-token", "apikey", "-secret", "-password", "-auth")
# An AWS SDK makes up a value for one of these on each call, so it says nothing of who signed.
_CLIENT_TOKENS = {"client-token", "x-client-token", "x-amz-client-token", "x-amzn-client-token"}


def _framed(parts: tuple[str, ...]) -> bytes:
    # UTF-8 never has the byte 0xFF, so no text can pass for the end of a part.
    if "".join(parts).isascii():  # the same bytes, several times sooner
        return ("\xff".join(parts) + "\xff").encode("latin-1")
    return b"\xff".join([part.encode("utf-8", "surrogatepass") for part in parts]) + b"\xff"


@lru_cache(maxsize=8)
def _blank_hash(key: bytes) -> blake2b:
    """Copying this is quicker than making a new one."""
    return blake2b(digest_size=16, key=key)


_UNKEYED = _blank_hash(b"")  # Most digests have no key, and need not ask the cache.


def digest(*parts: str, key: bytes = b"") -> str:
    """128 bits in hex. The first part says what kind of thing it identifies."""
    state = (_blank_hash(key) if key else _UNKEYED).copy()
    state.update(_framed(parts))
    return state.hexdigest()


def resource_ids(tenant: str, name: str) -> tuple[str, str]:
    """A resource's id, and the first release's, which told the spellings of one path apart."""
    text = plain_text(name)
    plain, former = plain_name(name, text), digest("resource", tenant, text)
    return former if plain == text else digest("resource", tenant, plain), former


def resource_id(tenant: str, name: str) -> str:
    return resource_ids(tenant, name)[0]


def _pairs_without(names: Container[str], pairs: forms.Pairs) -> forms.Pairs:
    return [pair for pair in pairs if pair[0] not in names]


def path_resource_id(
    tenant: str, upstream: str, credential: str, target: str, ignored_fields: Container[str] = ()
) -> str:
    """The resource of an inferred write. Everyone's `/me` is their own."""
    path, _, query = target.partition("?")
    pairs = _pairs_without(ignored_fields, forms.read_pairs(query))
    fields = sorted(plain_text("=".join(pair)) for pair in pairs)
    place = plain_text("/".join(normal_segments(path)))
    return digest("path", tenant, upstream, credential, place, *fields)


def milestone_id(tenant: str, name: str) -> str:
    """Exact, unlike a resource: two milestones taken for one would open a barrier too soon."""
    return digest("milestone", tenant, name)


def group_id(tenant: str, group: str) -> str:
    return digest("group", tenant, group)


def batch_id(group: str, names: Iterable[str]) -> str:
    """A batch whose calls have other names may be a reworded retry, so it is another batch."""
    return digest("batch", group, *sorted(names))


def position_name(position: int) -> str:
    return f"#{position}"


def mark_id(tenant: str, group: str, name: str) -> str:
    """The milestone that stands for a member's name, or for a `position_name`."""
    return digest("mark", tenant, group, name)


def header_key_id(tenant: str, upstream: str, key: str, caller: str = "") -> str:
    return digest("header key", tenant, upstream, caller, key)


def template_key_id(tenant: str, upstream: str, route: str, key: str, caller: str = "") -> str:
    return digest("template key", tenant, upstream, caller, route, key)


def twin_id(tenant: str, upstream: str, credential: str, fingerprint: str) -> str:
    return digest("twin", tenant, upstream, credential, fingerprint)


def _looks_secret(name: str) -> bool:
    name = name.lower()
    if "idempotency" in name or name.startswith(("effect-", "sec-websocket-")):
        return False
    return name == "authorization" or name.endswith(_SECRET_ENDINGS)


@per_layout
def _secret_names(names: tuple[str, ...]) -> tuple[str, ...]:
    secret = {name.lower() for name in names if _looks_secret(name)}
    if "authorization" not in secret and "cookie" in map(str.lower, names):
        secret.add("cookie")
    return tuple(sorted(secret))


def _usual_credentials(upstream: Upstream, headers: Headers) -> Sequence[str]:
    """The names of those that a request has, sorted and in lower case."""
    names, key_header = _secret_names(headers), (upstream.key_header or "").lower()
    return sorted(set(names) - {key_header}) if key_header in names else names


def credential_headers(upstream: Upstream, headers: Headers) -> Headers:
    """What a follow-up or batch call carries over: the credential and the scope headers."""
    names = set(_usual_credentials(upstream, headers))
    names.update(map(str.lower, [*(upstream.credentials or ()), *upstream.scope_headers]))
    return Headers((name, value) for name, value in headers.items() if name.lower() in names)


def _header_parts(
    names: Iterable[str], headers: Headers, ignored: Container[str] = ()
) -> list[str]:
    parts = []
    for name in names:
        if name not in ignored:
            for value in headers.getall(name, ()):
                parts.append(f"{name}:{value}")
    return parts


def named_caller(name: str, digest_key: bytes) -> str:
    return digest("caller", name, key=digest_key)


def credential(upstream: Upstream, scope: Scope, digest_key: bytes) -> str:
    """Who made a call: the digest of its credential, or of the upstream's `caller`."""
    if upstream.caller:
        return named_caller(upstream.caller.text(scope), digest_key)
    return digest("credential", *_credential_parts(upstream, scope), key=digest_key)


def former_credential(upstream: Upstream, scope: Scope, digest_key: bytes) -> str | None:
    """The credential as 0.1.0 made it, with balancers' cookies. None if it is the same."""
    cookies = scope.request.headers.getall("cookie", ())
    if not cookies or upstream.caller or all(callers_own(value) == value for value in cookies):
        return None
    parts = _credential_parts(upstream, scope, every_cookie=True)
    if parts == _credential_parts(upstream, scope):
        return None
    return digest("credential", *parts, key=digest_key)


def signer(upstream: Upstream, scope: Scope, signature: Signature, digest_key: bytes) -> str | None:
    """Who a signed call claims to be: its credential, with the key's id for the signature.

    None if the upstream knows its callers by something else.
    """
    if upstream.caller:
        return None
    key_header = (upstream.key_header or "").lower()
    is_key = signature.headers == {key_header} and DEDUPLICATION_HEADER.fullmatch(key_header)
    if is_key and not signature.fields:
        return None
    is_named = upstream.credentials is None or any(
        name.lower() in signature.headers for name in upstream.credentials
    )
    if not (is_named or signature.fields):
        return None
    if not signature.fields and all(map(DEDUPLICATION_HEADER.fullmatch, signature.headers)):
        # The same caller's reads have no such header, so this must equal their credential.
        parts = _credential_parts(upstream, scope, signature.headers)
        return digest("credential", *parts, key=digest_key)
    others = _credential_parts(upstream, scope, signature.headers | _CLIENT_TOKENS)
    return digest("signer", str(len(others)), *others, *signature.key_ids, key=digest_key)


def _credential_parts(
    upstream: Upstream, scope: Scope, ignored: Container[str] = (), *, every_cookie: bool = False
) -> list[str]:
    headers = scope.request.headers
    if upstream.credentials is None:
        names = _usual_credentials(upstream, headers)
    else:
        names = sorted(set(map(str.lower, upstream.credentials)))
    parts = _header_parts(names, headers, ignored)
    if "cookie" in names and upstream.credentials is None and not every_cookie:
        parts = list(filter(None, map(_without_infrastructure, parts)))
    # Some MCP servers take their key in the URL, which is no part of a tool call's fingerprint.
    if scope.tool is not None and (query := scope.request.target.partition("?")[2]):
        parts.append(f"?{query}")
    return parts


def _without_infrastructure(part: str) -> str | None:
    name, _, value = part.partition(":")
    if name != "cookie" or (own := callers_own(value)) == value:
        return part
    return f"cookie:{own}" if own else None


def parse_body(route: Route, scope: Scope) -> None:
    """Has `scope` parse and keep a body in memory that the fingerprint is going to read."""
    if scope.tool is None and not (route.fingerprint or scope.request.body.file):
        try:
            _ = scope.content
        except Problem:
            return  # The fingerprint takes such a body byte for byte.


def fingerprint(upstream: Upstream, route: Route, scope: Scope, digest_key: bytes) -> str:
    """What a call says, whichever way it is spelled."""
    return fingerprints(upstream, route, scope, digest_key)[0]


def fingerprints(
    upstream: Upstream,
    route: Route,
    scope: Scope,
    digest_key: bytes,
    signature: Signature | None = None,
) -> tuple[str, str]:
    """A call's fingerprint less its `signature`, and the one that the first release gave it.

    They are the same for most calls.
    """
    current = former = _arguments_digest(upstream, route, scope, digest_key, _UNSIGNED)
    if signature and (signature.fields or signature.in_body):
        current = _arguments_digest(upstream, route, scope, digest_key, signature)
    headers = scope.request.headers
    accounts_only = bool(route.fingerprint) or scope.tool is not None
    is_wrapped = not accounts_only and (
        "content-encoding" in headers or "multipart/" in headers.get("content-type", "").lower()
    )
    if is_wrapped and (body := _steady_body(scope, signature)):
        current = _arguments_digest(
            upstream, route, scope, digest_key, signature or _UNSIGNED, body
        )
    if named := operation_headers(headers, accounts_only=accounts_only):
        # Scope headers have been counted already, and a key is no argument.
        counted = {name.lower() for name in (*upstream.scope_headers, upstream.key_header or "")}
        if parts := [f"{name}:{value}" for name, value in named if name not in counted]:
            current = digest("operation", current, *parts, key=digest_key)
    if is_wrapped and any(filenames := _encoded_filenames(scope)):
        current = digest("filenames", current, *filenames, key=digest_key)
    return current, former


def _steady_body(scope: Scope, signature: Signature | None) -> Iterable[bytes] | None:
    """What stands for a body in which `_add_body` would count a boundary or an encoding."""
    if signature and signature.in_body:
        return None
    with suppress(Problem):
        if not steady.has_nested_parts(scope.content):
            return None
    return steady.steady_bytes(scope.request.body, scope.request.headers)


def _encoded_filenames(scope: Scope) -> list[str]:
    """Each part's `filename*`. Beside one, `filename` may be a stand-in that many names share."""
    if "multipart/" not in scope.request.headers.get("content-type", "").lower():
        return []
    try:
        content = scope.content
    except Problem:  # Such a body counts byte for byte.
        return []
    parts = content.data if content.kind == "multipart" else []
    return [part.encoded_filename for part in sorted(parts, key=lambda part: part.name)]


def _arguments_digest(
    upstream: Upstream,
    route: Route,
    scope: Scope,
    digest_key: bytes,
    signature: Signature,
    steady_body: Iterable[bytes] | None = None,
) -> str:
    request = scope.request
    names = upstream.scope_headers
    scoped = _header_parts(sorted(set(map(str.lower, names))), request.headers) if names else []
    if scope.tool is not None:  # a server may have an endpoint for each of its users or projects
        scoped += (f"/{segment}" for segment in normal_segments(request.target.partition("?")[0]))
    opening = (str(len(scoped)), *scoped)
    state = _blank_hash(digest_key).copy()
    if route.fingerprint:
        picked = [expression.search(scope) for expression in route.fingerprint]
        if all(value is None for value in picked):
            raise route.fingerprint[0].problem("is missing")
        state.update(_framed((*opening, "picked", route.name, scope.tool or "")))
        state.update(jsontext.dumps(picked, sort=True))
    elif scope.tool is not None:
        state.update(_framed((*opening, "tool", scope.tool)))
        state.update(jsontext.dumps(scope["body"] or {}, sort=True))
    else:
        path, _, query = request.target.partition("?")
        segments = decoded_segments(path)
        fields = "[]"
        if query:
            pairs = _pairs_without(signature.fields, forms.read_pairs(query))
            fields = canonical_pairs(pairs).decode()
        line = ("http", request.method, fields, str(len(segments)), *segments)
        state.update(_framed(opening + line))
        if steady_body is None:
            _add_body(state, scope, signature)
        else:
            for chunk in steady_body:
                state.update(chunk)
    return state.hexdigest()


def _add_body(state: blake2b, scope: Scope, signature: Signature) -> None:
    if signature.in_body:
        state.update(b"signed pieces\xff")
        for chunk in without_chunk_signatures(scope.request.body.chunks()):
            state.update(chunk)
        return
    try:
        content = scope.content
    except Problem:
        # No expression has needed this body, so the tool may make of it what it will.
        state.update(b"bytes\xff")
        for chunk in scope.request.body.chunks():
            state.update(chunk)
    else:
        if content.kind == "form" and signature.fields:
            content = Content("form", _pairs_without(signature.fields, content.data))
        state.update(content.kind.encode() + b"\xff")
        state.update(content.canonical())

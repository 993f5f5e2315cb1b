"""The stored form of terms, effects and replies. lua/layout.lua says how they lie in the store.

Packed terms have three parts, of which the first two follow their lengths:

    digests   16 bytes each, or zeros for none: identity, fingerprint, credential, twin, resources
    rules     a map of the other fields that steps decide by
    details   a map of the fields that no step reads
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from operator import itemgetter
from struct import Struct as Binary
from typing import Any

from msgspec import Struct, defstruct, msgpack
from msgspec.structs import asdict, astuple, fields

from policy.effect import COMMITTED, SENT, WAITING, EffectClass
from policy.messages import Headers, Reply, read_fields
from policy.record import BOOKKEEPING, AttemptRecord, Effect, Event
from policy.terms import DETAILS, Resource, Stored, Terms

Record = Sequence[bytes]  # an effect's id, its progress and its terms

DIGESTS = ("identity", "fingerprint", "credential", "twin", "resources")
RULES = tuple(name for name in Terms.__struct_fields__ if name not in (*DIGESTS, *DETAILS))
PROGRESS_FIELDS = (*Effect.__struct_fields__[2:], *BOOKKEEPING)

# The stored names of the fields that most effects have. Any other is stored under its own name.
SHORT_NAMES = {
    "upstream": "u", "route": "r", "effect": "e", "labels": "l", "revised": "v", "key": "k",
    "tool_key": "t", "grace_ms": "g", "window_ms": "w", "settle_ms": "s", "retain_ms": "n",
    "summary": "m", "tenant": "o",
}  # fmt: skip

pack = msgpack.Encoder().encode


def part_of(whole: type[Struct], names: Collection[str], *more: Any, **options: Any) -> Any:
    """A struct with only the named fields of `whole`, and then any `more`."""
    kept = [
        (it.name, it.type, it.default_factory() if callable(it.default_factory) else it.default)
        for it in fields(whole)
        if it.name in names
    ]
    return defstruct(whole.__name__, [*kept, *more], bases=(Stored,), **options)


def picker(whole: type[Struct], names: Iterable[str]) -> Callable[[tuple[Any, ...]], Any]:
    """Picks the named fields out of a struct's `astuple`, which is quicker than by name."""
    return itemgetter(*map(whole.__struct_fields__.index, names))


_Rules = part_of(
    Terms,
    set(RULES) - {"effect"},
    ("effect", EffectClass, EffectClass.IRREVERSIBLE),
    ("labels", list[tuple[str, bool]], []),  # of the resources, and whether each is `former`
    rename=SHORT_NAMES,
)
_Details = part_of(Terms, DETAILS, rename=SHORT_NAMES)
_Progress = part_of(Effect, PROGRESS_FIELDS)

_rules_of = picker(Terms, _Rules.__struct_fields__[:-1])
_details_of = picker(Terms, _Details.__struct_fields__)
_unpack_rules = msgpack.Decoder(_Rules).decode
_unpack_details = msgpack.Decoder(_Details).decode
_unpack_progress = msgpack.Decoder(_Progress).decode
_unpack_reply = msgpack.Decoder(tuple[int, bytes, bytes, bytes]).decode

_SHORT_PROGRESS = Binary(">xQQQH???")  # and then the token
_NO_DIGEST = "0" * 32
_SAME_AS_KEY = ""


def pack_terms(terms: Terms) -> bytes:
    text = (
        f"{terms.identity or _NO_DIGEST}{terms.fingerprint or _NO_DIGEST}"
        f"{terms.credential or _NO_DIGEST}{terms.twin or _NO_DIGEST}"
    )
    labels = []
    for resource in terms.resources:
        text += resource.id
        labels.append((resource.label, resource.former))
    if len(text) != 32 * (4 + len(labels)):
        raise ValueError("a digest must have 32 hexadecimal digits")
    values = astuple(terms)
    rules, details = _Rules(*_rules_of(values), labels), _Details(*_details_of(values))
    if details.tool_key and details.tool_key == details.key:
        details.tool_key = _SAME_AS_KEY
    digests, packed = bytes.fromhex(text), pack(rules)
    return len(digests).to_bytes(2) + digests + len(packed).to_bytes(4) + packed + pack(details)


def unpack_terms(data: bytes) -> Terms:
    digests_end = 2 + int.from_bytes(data[:2])
    rules_end = digests_end + 4 + int.from_bytes(data[digests_end : digests_end + 4])
    digests = data[2:digests_end].hex(" ", 16).replace(_NO_DIGEST, "").split(" ")
    identity, fingerprint, credential, twin, *ids = digests
    rules = asdict(_unpack_rules(data[digests_end + 4 : rules_end]))
    labels, details = rules.pop("labels"), _unpack_details(data[rules_end:])
    if details.tool_key == _SAME_AS_KEY:
        details.tool_key = details.key
    return Terms(
        identity=identity or None,
        fingerprint=fingerprint,
        credential=credential,
        twin=twin or None,
        resources=[Resource(id, *label) for id, label in zip(ids, labels, strict=True)],
        **rules,
        **asdict(details),
    )


def unpack_effect(record: Record) -> Effect:
    effect_id, progress, terms = record[0].decode(), record[1], unpack_terms(record[2])
    if progress[0] == 0:
        return expand_effect(effect_id, terms, progress)
    effect = Effect(effect_id, terms, *astuple(_unpack_progress(progress)))
    if effect.key_is_spent:
        terms.tool_key = effect.renewed_key and f'"{effect.renewed_key}"'
    return effect


def unpack_effect_if_any(record: Record | None) -> Effect | None:
    return unpack_effect(record) if record else None


def expand_effect(effect_id: str, terms: Terms, progress: bytes) -> Effect:
    """The effect that the short path's progress stands for, as `expand` in lua/records.lua."""
    numbers = _SHORT_PROGRESS.unpack_from(progress)
    sequence, sent_at, ended_at, status, sealed, replied, answered = numbers
    history = [Event(WAITING, sent_at), Event(SENT, sent_at)]
    if ended_at:
        history.append(Event(COMMITTED, ended_at))
        attempt = AttemptRecord(sequence, COMMITTED, sent_at, ended_at, status=status)
    else:
        attempt = AttemptRecord(sequence, SENT, sent_at, open=True)
    effect = Effect(effect_id, terms, attempt.state, ended_at or sent_at, history, [attempt], 1)
    effect.sealed, effect.replied = sealed, replied
    effect.holds = attempt.open and bool(terms.resources)
    if terms.twin:
        effect.caller = progress[_SHORT_PROGRESS.size : -1].decode()
        effect.delivery = "answered" if answered else "pending"
    return effect


def pack_headers(headers: Headers) -> bytes:
    """Lines of names and values in turn: neither can hold a line break."""
    return _bytes("\n".join(chain.from_iterable(headers.items())))


def pack_reply(reply: Reply | None) -> bytes:
    if reply is None:
        return b""
    return pack((reply.status, _bytes(reply.reason), pack_headers(reply.headers), reply.body))


def unpack_reply(data: bytes | None) -> Reply | None:
    if not data:
        return None
    status, reason, headers, body = _unpack_reply(data)
    return Reply(status, read_fields(headers), body, _text(reason))


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")

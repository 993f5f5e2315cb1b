"""Whether an operation's name says that it reads or that it writes."""

import re
from functools import lru_cache
from itertools import pairwise

_READS = frozenset({
    "browse", "check", "count", "describe", "download", "estimate", "fetch", "find", "get",
    "history", "info", "inquire", "inquiry", "inspect", "list", "lookup", "preview", "query",
    "read", "retrieve", "search", "show", "view",
})  # fmt: skip
_ONLY_VERBS = frozenset({"describe", "fetch", "find", "get", "lookup", "retrieve", "search"})
_WRITES = frozenset({
    "activate", "add", "approve", "assign", "cancel", "confirm", "create", "deactivate", "delete",
    "destroy", "disable", "enable", "execute", "generate", "insert", "login", "logout", "modify",
    "notify", "publish", "purge", "regenerate", "reject", "remove", "rename", "resend", "reset",
    "restart", "revoke", "rotate", "save", "send", "set", "start", "stop", "submit", "subscribe",
    "trigger", "uninstall", "unsubscribe", "update", "upsert", "write",
})  # fmt: skip
# These are often nouns or adjectives, as in `open_issues` and `refund_policy`.
_MAY_WRITE = frozenset({
    "accept", "append", "apply", "archive", "book", "capture", "charge", "claim", "clear", "close",
    "commit", "connect", "copy", "drop", "edit", "exchange", "import", "increment", "indicate",
    "install", "invite", "join", "leave", "mark", "merge", "move", "open", "patch", "pay", "pop",
    "post", "push", "put", "record", "refund", "register", "replace", "request", "reserve",
    "restore", "run", "schedule", "share", "sync", "toggle", "transfer", "upload", "void",
})  # fmt: skip
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_VERB_AND_OBJECT = re.compile(r"\W*([a-z]+?)s? (?:a|an|the|that|this)\b")


def says_it_writes(name: str, summary: str = "") -> bool:
    """`name` is in snake case. Its first verb counts, even after a noun, as in `messages_send`.

    If it has no verb, a summary such as "Exchanges a code" decides.
    """
    words = name.split("_")
    if _joins_a_write(words):
        return True
    if verb := next((word for word in words if word in _READS | _WRITES), None):
        return verb in _WRITES
    opening = _VERB_AND_OBJECT.match(summary.lower())
    return words[-1] in _MAY_WRITE or bool(opening and opening[1] in _WRITES | _MAY_WRITE)


def says_it_reads(name: str) -> bool:
    """It begins with a reading verb, or has one later and no writing one, as in `accounts_get`."""
    words = re.split(r"[_\d]+", name)
    if words[0] in _READS:
        return not _joins_a_write(words)
    has_verb = words[-1] in _READS or not _ONLY_VERBS.isdisjoint(words)
    return has_verb and _WRITES.isdisjoint(words) and "mark" not in words


def words_of(name: str) -> list[str]:
    """`jira-getIssue` has the words jira, get and issue."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=1024)
def only_reads(name: str) -> bool:
    """Whether a name in any style has a reading verb and no writing one.

    This is stricter than `says_it_reads`, because no person reviews its answer.
    """
    words = words_of(name)
    first = next((at for at, word in enumerate(words) if word in _READS), None)
    if first is None or not (_WRITES.isdisjoint(words) and _MAY_WRITE.isdisjoint(words[:first])):
        return False
    return not any(
        (word in ("and", "or", "then") and following in _MAY_WRITE)
        or (word in ("find", "search") and following == "replace")
        or (word == "check" and following in ("in", "out"))
        for word, following in pairwise(words)
    )


def _joins_a_write(words: list[str]) -> bool:
    """As in `get_or_create`."""
    return any(word in ("or", "and") and verb in _WRITES for word, verb in pairwise(words))

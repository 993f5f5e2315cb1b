"""Shards: a tenant's keys share one hash tag, so a step can touch them all, in a cluster too."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b
from string import hexdigits

# Chosen so that each falls into its own sixteenth of a cluster's slots. Part of the store format.
_TAGS = (18, 3, 61, 58, 19, 2, 60, 141, 106, 1, 67, 49, 107, 0, 66, 48)
_EFFECT_ID = re.compile(r"eff_([0-9a-f])[0-9a-f]{30}")


def _random_digits() -> Iterator[str]:
    """Thirty at a time. One system call serves many ids."""
    while True:
        yield from os.urandom(15 * 64).hex(" ", 15).split()


_digits = _random_digits()


@dataclass(frozen=True, slots=True, eq=False)
class Shard:
    number: int
    prefix: str

    def new_effect_id(self) -> str:
        return f"eff_{hexdigits[self.number]}{next(_digits)}"


class Shards:
    def __init__(self, namespace: str, *, tenants: bool) -> None:
        self.all = [
            Shard(number, f"effectgate:{{{tag}}}:{namespace}:") for number, tag in enumerate(_TAGS)
        ]
        self.first = self.all[0]
        self.in_use = self.all if tenants else [self.first]

    def of_tenant(self, tenant: str) -> Shard:
        if not tenant:
            return self.first
        return self.all[blake2b(tenant.encode(), digest_size=1).digest()[0] % len(_TAGS)]

    def of_effect(self, effect_id: str) -> Shard | None:
        """None for text that is no effect id, which therefore never reaches a key."""
        match = _EFFECT_ID.fullmatch(effect_id)
        return self.all[int(match[1], 16)] if match else None

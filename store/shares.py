"""One call's arguments to each step that has a short path, and what it makes of the reply."""

from typing import Any

from msgspec import UNSET, Struct, msgpack
from msgspec.structs import replace

from policy.messages import Reply
from policy.record import Effect
from policy.terms import Terms
from store.codec import (
    expand_effect,
    pack,
    pack_reply,
    pack_terms,
    unpack_effect_if_any,
    unpack_reply,
)
from store.short_path import pack_short_call, pack_short_call_end, pack_short_ending
from store.steps import Admission, Admitted, CallEnd, Ending, Instruction

_unpack_instruction = msgpack.Decoder(Instruction).decode
_SEND, _REPLAY = Instruction("send"), Instruction("replay")


def pack_admission(admission: Admission) -> tuple[bytes, bytes]:
    return pack(replace(admission, terms=UNSET)), pack_terms(admission.terms)


class AdmitShare(Struct):
    admission: Admission
    sealed: bytes | None = None

    def pack(self) -> tuple[bytes, ...]:
        admission = self.admission
        spends = pack(admission.terms.spends) if admission.terms.spends else b""
        return *pack_admission(admission), self.sealed or b"", pack_short_call(admission), spends

    def unpack(self, result: Any) -> Admitted:
        admission = self.admission
        if type(result) is bytes:  # The short path gives only the effect's progress.
            return Admitted(_SEND, expand_effect(admission.id, admission.terms, result), None)
        instruction, record, reply = result
        if instruction == b"replay":  # This is the short path too, with no terms.
            effect = expand_effect(record[0].decode(), admission.terms, record[1])
            return Admitted(_REPLAY, effect, unpack_reply(reply))
        known = unpack_effect_if_any(record)
        return Admitted(_unpack_instruction(instruction), known, unpack_reply(reply))


class RecordShare(Struct):
    ending: Ending
    reply: Reply | None
    terms: Terms | None

    def pack(self) -> tuple[bytes, ...]:
        short = pack_short_ending(self.ending, self.terms) if self.terms else b""
        return pack(self.ending), pack_reply(self.reply), short

    def unpack(self, result: Any) -> Effect | None:
        if self.terms and type(result) is bytes:
            return expand_effect(self.ending.id, self.terms, result)
        return unpack_effect_if_any(result)


class AnsweredShare(Struct):
    end: CallEnd
    terms: Terms | None

    def pack(self) -> tuple[bytes, ...]:
        return pack(self.end), pack_short_call_end(self.end, self.terms) if self.terms else b""

    def unpack(self, result: Any) -> None:
        pass

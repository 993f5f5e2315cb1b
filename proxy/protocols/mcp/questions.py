"""A client that restarts an unfinished call, or answers an earlier round, gets the open question.

Sending the call again could repeat what the tool did before it asked, and a refusal would leave a
client that lost or dropped the question with no way to go on.
"""

from contextlib import suppress

from policy.mcp.results import is_question
from policy.messages import Reply
from proxy.calls.call import Call
from store.connection import StoreUnavailable
from store.ledger import Ledger


async def open_question(ledger: Ledger, call: Call) -> Reply | None:
    """The stored `input_required`, if this call's answer to it would be sent."""
    effect, terms = call.progress.effect, call.plan.terms
    if not (effect and effect.attempts and effect.attempts[-1].awaited_round):
        return None
    first = effect.terms
    is_same_request = (terms.fingerprint, terms.credential) == (first.fingerprint, first.credential)
    is_same_signature = not first.signature or terms.signature == first.signature
    if is_same_request and is_same_signature and terms.identity in (None, first.identity):
        with suppress(StoreUnavailable):
            shown = await ledger.show(effect.id, whole=True)
            if shown and shown.reply and is_question(shown.reply):
                return shown.reply
    return None

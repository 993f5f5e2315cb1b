"""The one path that every call takes, whoever made it."""

from dataclasses import dataclass

from policy.problems import Problem
from proxy.calls.answer import Answer
from proxy.calls.caller import Caller
from proxy.calls.reporting import Reporter
from proxy.drain import Drain
from proxy.lifecycle import answering
from proxy.lifecycle.admission import Admitter
from proxy.lifecycle.attempt import Attempt
from proxy.lifecycle.conversation_notes import ConversationNotes
from proxy.lifecycle.plain_reads import PlainReads
from proxy.lifecycle.recording import Recorder
from proxy.lifecycle.sending import Sender


@dataclass(frozen=True, slots=True)
class Lifecycle:
    plain_reads: PlainReads
    admitter: Admitter
    sender: Sender
    recorder: Recorder
    notes: ConversationNotes
    reporter: Reporter
    drain: Drain

    @property
    def is_idle(self) -> bool:
        return not self.drain.under_way

    async def serve(self, caller: Caller) -> Answer:
        """Plan, admit, send, record, answer.

        Cancelling this means that the caller has left. That withdraws a waiting call and stops a
        read, but it never stops a write that has been sent.
        """
        try:
            call = await caller.plan()
        except Problem as problem:
            await caller.refuse(problem)
            return Answer(problem=problem)

        async def send_and_record(attempt: Attempt) -> None:
            """Runs in a task of its own, so that a write goes on without its caller."""
            result = await self.sender.send(attempt)
            await self.recorder.record(attempt, result)
            attempt.conclude(result)

        answer, attempt, was_received = None, None, False
        self.drain.under_way += 1
        try:
            self.reporter.begin(call)
            if conversation := call.plan.terms.conversation:
                await self.notes.begin(call, conversation)
            answer = await self.plain_reads.answer(call) if call.is_read else None
            while answer is None:  # It loops only to resend an idempotent or keyed write.
                admitted = await self.admitter.admit(call, attempt)
                if isinstance(admitted, Answer):  # A repeat or a refusal is not sent.
                    answer = admitted
                else:
                    attempt = self.sender.start(call, admitted, send_and_record)
                    answer = await attempt.answer()
            answering.explain(call, answer)
            if conversation:
                await self.notes.end(call, conversation, attempt, answer)
            await caller.respond(call, answer)
            was_received = True
            return answer
        finally:
            self.drain.under_way -= 1
            answering.release(call, answer)
            self.reporter.end(call, answer, was_received=was_received)
            self.recorder.record_call_end(call, attempt, answer, was_received=was_received)

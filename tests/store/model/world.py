"""Workers that use the store's steps as the sidecar does, one move at a time.

A step's `timing` is one of TIMINGS. A late step is put in the `post`, and arrives when the test
says so, even after its worker has died.
"""

import copy
import itertools
from dataclasses import dataclass

from policy.effect import EffectClass, Next, State
from policy.messages import Headers, Reply
from store.settlements import report_settlements
from store.steps import Admission, CallEnd, Ending, Probe, Resolution, Withdrawal
from tests.store.model.contracts import RETAIN_MS, SETTLE_MS
from tests.store.model.rig import LEASE_MS, Rig, Worker, finish, run_step
from tests.store.model.tool import Tool, Work

TIMINGS = ("once", "twice", "late", "now and late")
WAITS = ("wait", "join")
MAX_SWEEPS = 100
REPLY = Reply(200, Headers(), b"done", "OK")
# What the tool answers: whether it happens, and the state, status and advice to record.
ANSWERS = {
    "200": (True, State.COMMITTED, 200, None),
    "400": (False, State.FAILED, 400, Next.REPAIR),
    "429": (False, State.FAILED, 429, Next.RETRY),
    "500 after the commit": (True, State.UNKNOWN, 500, Next.CHECK),
    "500": (False, State.UNKNOWN, 500, Next.CHECK),
}


@dataclass(eq=False)
class Call:
    worker: Worker
    admission: Admission
    phase: str = "waiting"  # then "cleared" once the store says send, "sent", and "over"
    has_caller: bool = True
    is_straggler: bool = False
    instruction = effect = work = answer = None

    token = property(lambda self: self.admission.token)
    is_read = property(lambda self: self.admission.terms.effect is EffectClass.READ)


class World:
    def __init__(self, client):
        self.rig, self.tool = Rig(client), Tool()
        self.ledger, self.shard = self.rig.ledger, self.rig.shard
        self._numbers = itertools.count(1)
        self.workers = [self._new_worker() for _ in range(2)]
        self.calls, self.post = [], []

    def _new_worker(self):
        return Worker(self.rig, f"w{next(self._numbers)}")

    def _new_id(self):
        return f"eff_{next(self._numbers):031x}"

    def _run(self, step, timing):
        if "late" in timing:
            self.post.append(step)
        if timing == "twice":
            run_step(step)
        return None if timing == "late" else run_step(step)

    def able(self, *phases):
        return [call for call in self.calls if call.phase in phases and not call.worker.is_frozen]

    def arrive(self, step):
        self.post.remove(step)
        run_step(step)

    # A call's life

    def begin(self, terms, worker=0, timing="once", **admission):
        worker = self.workers[worker]
        self.thaw(worker)
        call = Call(
            worker, Admission(worker.lease.new_token(), 0, self._new_id(), terms, **admission)
        )
        call.has_caller = not call.admission.delivers
        self.calls.append(call)
        self.ask(call, timing)
        return call

    def ask(self, call, timing="once"):
        """With a late timing the worker gets no reply, so it withdraws the call."""
        admission, asked = call.admission, copy.copy(call.admission)
        earlier, was_woken = call.instruction, call.worker.was_woken(call.token)
        admitted = self._run(lambda: self.ledger.admit(self.shard, asked, b"sealed"), timing)
        if "late" in timing or admitted.instruction.kind == "lapsed":
            return self.withdraw(call, cancels_admission="late" in timing, timing="late")
        call.instruction, call.effect = admitted.instruction, admitted.effect
        kind = call.instruction.kind
        if earlier and earlier.kind in WAITS and not earlier.recheck_ms and self.tool.is_judging:
            assert was_woken or kind in WAITS, f"lost wake-up: {earlier}, then {call.instruction}"
        if kind == "send":
            call.phase = "cleared"
        elif kind in (*WAITS, "ready") and not admission.delivers:
            admission.known, admission.stop_before_sent = call.effect.id, False
            admission.joined = call.effect.id if kind == "join" else None
            admission.id = self._new_id()
        else:
            call.phase = "over"
            in_doubt = kind == "unknown" or call.instruction.code == "completion_unknown"
            self._tell(call, knows=not in_doubt)
        return None

    def withdraw(self, call, *, leaves=False, cancels_admission=False, timing="once"):
        admission = call.admission
        withdrawal = Withdrawal(
            call.token, admission.try_number, "gave up", admission.known, leaves, cancels_admission
        )
        call.effect = (
            self._run(lambda: self.ledger.withdraw(self.shard, withdrawal), timing) or call.effect
        )
        call.phase = "over"
        in_doubt = call.effect and call.effect.state in (State.SENT, State.UNKNOWN)
        self._tell(call, knows=not (leaves or in_doubt), timing=timing)

    def send(self, call, answer="200", timing="once"):
        """The first byte leaves, if the lease still holds."""
        if not call.worker.covers(call.token):
            return self._end(call, State.FAILED, timing, next=Next.RETRY)
        call.phase, call.answer = "sent", ANSWERS[answer]

        def is_attended():
            return call.phase == "sent" and not call.is_straggler and call.worker.covers(call.token)

        sequence = call.effect.attempts[-1].sequence
        call.work = Work(
            call.effect.id, call.admission.terms, sequence, call.answer[0], is_attended
        )
        self.tool.receive(call.work, call.effect.predecessors)
        return None

    def reply(self, call, timing="once", *, delivered=True):
        call.work.is_over = True
        _, state, status, advice = call.answer
        delivery = "answered" if call.admission.terms.identity and call.has_caller else None
        if state is State.UNKNOWN:
            state, delivery = State.FAILED if call.is_read else state, "abandoned"
        fields = {"status": status, "next": advice, "delivery": delivery}
        self._end(call, state, timing, REPLY, delivered=delivered, **fields)

    def lose(self, call, timing="once"):
        """The connection ends with no reply. The tool may go on for `settle`."""
        self._cut(call)
        admission = call.admission
        is_idempotent = admission.terms.effect is EffectClass.IDEMPOTENT
        if call.is_read:
            self._end(call, State.FAILED, timing, next=Next.RETRY)
        elif is_idempotent and call.has_caller and not admission.try_number:
            self._record(call, State.UNKNOWN, timing, live=True)
            call.phase = "waiting"
            call.admission = Admission(
                call.token, 1, self._new_id(), admission.terms, known=call.effect.id
            )
        else:
            self._end(call, State.UNKNOWN, timing, live=True, delivery="abandoned")

    def time_out(self, call, timing="once"):
        if call.is_read:
            self.lose(call, timing)
        elif not call.is_straggler:
            call.is_straggler = True
            self._record(call, State.UNKNOWN, timing, open=True, live=True, delivery="abandoned")
            self._tell(call, knows=False, timing=timing)

    def leave(self, call, timing="once"):
        if call.phase == "waiting":
            self.withdraw(call, leaves=True, timing=timing)
        else:
            self._tell(call, knows=False, timing=timing, cancelled="caller left")

    def _cut(self, call):
        if call.work:
            call.work.over_by_ms = min(call.work.over_by_ms, self.rig.now_ms + SETTLE_MS)

    def _record(self, call, state, timing, reply=None, **fields):
        sequence = call.work.sequence if call.phase == "sent" else call.effect.attempts[-1].sequence
        ending = Ending(call.effect.id, sequence, state, call.token, **fields)
        terms = call.effect.terms
        recorded = self._run(lambda: self.ledger.record(self.shard, ending, reply, terms), timing)
        call.effect = recorded or call.effect

    def _end(self, call, state, timing, reply=None, *, delivered=True, **fields):
        self._record(call, state, timing, reply, **fields)
        call.phase = "over"
        in_doubt = State.UNKNOWN in (state, call.effect.state)
        self._tell(call, knows=delivered and not in_doubt, timing=timing)

    def _tell(self, call, *, knows, timing="once", cancelled=None):
        effect, delivery = call.effect, "answered" if knows else "abandoned"
        had_caller, call.has_caller = call.has_caller, False
        if not (effect and had_caller):
            return
        if cancelled or (
            effect.caller == call.token and effect.delivery not in (delivery, "abandoned")
        ):
            end = CallEnd(effect.id, call.token, delivery, cancelled)
            self._run(lambda: self.ledger.answered(self.shard, end, effect.terms), timing)

    # Workers and time

    def kill(self, worker):
        for call in self.calls:
            if call.worker is worker:
                self._cut(call)
                call.phase = "over"
        self.workers[self.workers.index(worker)] = self._new_worker()

    def thaw(self, worker):
        if worker.is_frozen:
            worker.is_frozen = False
            worker.renew()

    def pass_time(self, ms):
        self.rig.now_ms += ms
        for worker in self.workers:
            if not worker.is_frozen:
                worker.renew()
        for call in self.calls:
            if call.phase == "sent" and not call.worker.covers(call.token):
                by_ms = min(call.worker.lapses_at_ms, self.rig.now_ms - ms) + SETTLE_MS
                call.work.over_by_ms = min(call.work.over_by_ms, by_ms)
        for work in self.tool.ledger:
            work.is_over |= work.over_by_ms <= self.rig.now_ms

    def sweep(self, worker=0):
        """Runs the jobs that it reserves. A probe's finding goes in the post."""
        swept = finish(self.ledger.sweep(self.shard, 8, LEASE_MS))
        for kind, _, effect_id in (job.partition(":") for job in swept.jobs):
            if kind == "audit":
                finish(report_settlements(self.ledger, lambda effect: None, self.shard, effect_id))
                continue
            effect = self.rig.effect(effect_id)
            assert effect, f"the job {kind} outlived its effect"
            if kind == "deliver":
                self.begin(effect.terms, worker, known=effect_id, delivers=True)
            else:
                self._probe(effect)
        return swept

    def _probe(self, effect):
        now_ms = self.rig.now_ms
        probe = Probe(effect.attempts[-1].sequence, now_ms, not effect.is_live(now_ms))
        resolution = Resolution(effect.id, self.truth(effect), "probe", probe=probe)
        self.post.append(lambda: self.ledger.resolve(resolution, REPLY))

    # Operators

    def truth(self, effect):
        return State.COMMITTED if self.tool.happened(effect.id) else State.FAILED

    def resolve(self, effect, state=None, *, force=False, timing="once"):
        """Promises are not judged once an operator has forced a resolution or given a false one."""
        resolution = Resolution(effect.id, state or self.truth(effect), "operator", force=force)
        result, _ = self._run(lambda: self.ledger.resolve(resolution), timing)
        if result in ("resolved", "unchanged") and (
            force or resolution.state != self.truth(effect)
        ):
            self.tool.is_judging = False
        return result

    # The end

    def check(self):
        effects, awaited = self.rig.effects(), self.rig.members("awaited")
        for effect in effects:
            self.tool.check(effect)
        assert {f"queue:{one}" for one in awaited} == set(self.rig.key_names("queue:*"))
        lingering = {one.id for one in effects if one.holds and one.state is not State.SENT}
        assert self.rig.members("lingering") == lingering

    def wind_up(self):
        """With no more faults, everything settles; after `retain`, it is all forgotten."""
        for worker in self.workers:
            self.thaw(worker)
        for pause_ms in (0, *[LEASE_MS] * 4, *[RETAIN_MS] * 9):
            self.pass_time(pause_ms)
            self.tool.is_judging &= pause_ms < RETAIN_MS
            for _ in range(MAX_SWEEPS):  # One sweep frees what one lapsed lease held.
                if self.sweep().next_ms != 0:
                    break
            self._finish_calls()
            for effect in self.rig.effects():
                if effect.state is State.UNKNOWN or effect.attention:
                    self.resolve(effect)
            self.check()
        prefix, client = self.shard.prefix, self.rig.client
        lasting = {key for key in self.rig.key_names() if client.pttl(prefix + key) == -1}
        lasting = {key for key in lasting if not key.startswith("wake:")}
        assert lasting <= {"sequence", "leases", "unsettled"}, f"never forgotten: {lasting}"
        assert set(client.hvals(prefix + "unsettled")) <= {b"0"}

    def _finish_calls(self):
        while self.post or self.able("waiting", "cleared", "sent"):
            for step in list(self.post):
                self.arrive(step)
            for call in self.able("cleared"):
                self.send(call)
            for call in self.able("sent"):
                self.reply(call)
            for call in self.able("waiting")[:1]:
                self.ask(call)
                if call.phase == "waiting":
                    self.withdraw(call)

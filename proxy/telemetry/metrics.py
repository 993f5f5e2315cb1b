"""The metrics. Labels come from the configuration or from short fixed lists, never from a call."""

import asyncio
import collections
import logging
from functools import cache
from time import monotonic

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from policy.problems import Code

disable_created_metrics()  # type: ignore[no-untyped-call]

PUBLISH_S = 0.05

_ROUTE = ("upstream", "route")
_CALL_BUCKETS_S = (0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_STORE_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 3)

REQUESTS = Counter(
    "effectgate_requests",
    "Calls, by how they ended: the effect's state, `replayed`, `cancelled` or an error code.",
    (*_ROUTE, "outcome"),
)
REPLAYS = Counter("effectgate_replays", "Calls answered with a stored reply.", _ROUTE)
RESENDS = Counter(
    "effectgate_resends",
    "Unknown effects that `resend` let out again, by ground: `key`, `look`, `success`, "
    "`refusals`, `settle` or `read`.",
    (*_ROUTE, "ground"),
)
SHED = Counter("effectgate_shed", "Calls refused as `overloaded`.", _ROUTE)
REVERSALS = Counter("effectgate_reversals", "Effects that the tool applied out of order.", _ROUTE)
CACHE = Counter(
    "effectgate_cache",
    "Reads on routes with `cache`, by result: `hit`, `joined`, `miss` or `bypass`.",
    (*_ROUTE, "result"),
)
OBSERVED = Counter(
    "effectgate_observed",
    "In observe mode, calls by what enforcing `would` have done with them, and for what `reason`.",
    (*_ROUTE, "would", "reason"),
)
LOOP_FAILURES = Counter("effectgate_loop_failures", "Errors in background loops.", ("loop",))
IN_FLIGHT = Gauge(
    "effectgate_in_flight", "Attempts open at the tool.", _ROUTE, multiprocess_mode="livesum"
)
WAITING = Gauge(
    "effectgate_waiting",
    "Calls held back, by reason: `barrier`, `resource`, `capacity` or `approval`.",
    (*_ROUTE, "reason"),
    multiprocess_mode="livesum",
)
WAIT_SECONDS = Histogram(
    "effectgate_wait_seconds",
    "How long calls that had to wait were held back.",
    (*_ROUTE, "reason"),
    buckets=_CALL_BUCKETS_S,
)
UPSTREAM_SECONDS = Histogram(
    "effectgate_upstream_seconds", "How long attempts took.", _ROUTE, buckets=_CALL_BUCKETS_S
)
STORE_SECONDS = Histogram(
    "effectgate_store_seconds", "Round trips to the store.", ("step",), buckets=_STORE_BUCKETS_S
)
STEP_ERRORS = Counter(
    "effectgate_step_errors", "Steps that the store answered with an error.", ("step",)
)
SET_ASIDE = Counter(
    "effectgate_set_aside", "Entries in the store that were lost or unusable, and were set aside."
)
STORE_UP = Gauge(
    "effectgate_store_up", "1 while the store takes writes, else 0.", multiprocess_mode="livemin"
)
LOG_LINES_DROPPED = Counter(
    "effectgate_log_lines_dropped", "Log lines that standard error did not take."
)
NOTICES = Counter(
    "effectgate_notices",
    "Tries to post a notice, by outcome: `delivered` or `failed`.",
    ("receiver", "event", "outcome"),
)
OLDEST_NOTICE_SECONDS = Gauge(
    "effectgate_oldest_notice_seconds",
    "Age of the notice that a receiver has not yet taken, fleet-wide.",
    ("receiver", "event"),
    multiprocess_mode="livemostrecent",
)
CONCURRENCY_LIMIT = Gauge(
    "effectgate_concurrency_limit",
    "Most calls that the tool may have at once, as adapted, fleet-wide.",
    ("upstream",),
    multiprocess_mode="livemostrecent",
)
UNKNOWN_EFFECTS = Gauge(
    "effectgate_unknown_effects",
    "Effects that are unknown, fleet-wide.",
    ("upstream",),
    multiprocess_mode="livemostrecent",
)
OLDEST_UNKNOWN_SECONDS = Gauge(
    "effectgate_oldest_unknown_seconds",
    "Age of the oldest unknown effect, fleet-wide.",
    ("upstream",),
    multiprocess_mode="livemostrecent",
)
BUDGET_LIMIT = Gauge(
    "effectgate_budget_limit",
    "The most that one pot of a budget may spend.",
    ("budget",),
    multiprocess_mode="livemostrecent",
)
BUDGET_REMAINING = Gauge(
    "effectgate_budget_remaining",
    "What is left in a budget's fullest pot, fleet-wide.",
    ("budget",),
    multiprocess_mode="livemostrecent",
)


class RouteMeter:
    """One route's series. They exist from the start, so that a first increase is seen as one.

    What every call changes is noted here, and reaches the series in bulk: before a scrape of this
    worker, and otherwise within PUBLISH_S.
    """

    def __init__(self, upstream: str, route: str) -> None:
        labels = (upstream, route)
        reasons = ("barrier", "resource", "capacity", "approval")
        self._requests = cache(lambda outcome: REQUESTS.labels(*labels, outcome))
        self.wait_seconds = cache(lambda reason: WAIT_SECONDS.labels(*labels, reason))
        self.cache = cache(lambda result: CACHE.labels(*labels, result))
        self.waiting = {reason: WAITING.labels(*labels, reason) for reason in reasons}
        self._replays = REPLAYS.labels(*labels)
        self._shed = SHED.labels(*labels)
        self.reversals = REVERSALS.labels(*labels)
        self._in_flight = IN_FLIGHT.labels(*labels)
        self._requests("resource_busy")  # an alert watches it
        self._upstream_seconds = UPSTREAM_SECONDS.labels(*labels)
        self._open_attempts = 0
        self._attempts_s: list[float] = []
        self._outcomes: list[str] = []

    def attempt_began(self) -> None:
        self._open_attempts += 1
        if self not in _unpublished:
            _publish_soon(self)

    def attempt_ended(self, sent_s: float | None) -> None:
        self._open_attempts -= 1
        if sent_s is not None:
            self._attempts_s.append(monotonic() - sent_s)
        if self not in _unpublished:
            _publish_soon(self)

    def call_ended(self, outcome: str) -> None:
        self._outcomes.append(outcome)
        if self not in _unpublished:
            _publish_soon(self)

    def publish(self) -> None:
        self._in_flight.set(self._open_attempts)
        for seconds in self._attempts_s:
            self._upstream_seconds.observe(seconds)
        counts = collections.Counter(self._outcomes)
        for outcome, count in counts.items():
            self._requests(outcome).inc(count)
        self._replays.inc(counts["replayed"])
        self._shed.inc(counts[Code.OVERLOADED])
        self._attempts_s, self._outcomes = [], []


class _StepMeter:
    """The times of one step of the store, which also reach their series in bulk."""

    def __init__(self, step: str) -> None:
        self._seconds = STORE_SECONDS.labels(step)
        self.times_s: list[float] = []

    def publish(self) -> None:
        times_s, self.times_s = self.times_s, []
        for seconds in times_s:
            self._seconds.observe(seconds)


_unpublished: set[RouteMeter | _StepMeter] = set()


def publish() -> None:
    while _unpublished:
        try:
            _unpublished.pop().publish()
        except Exception:  # a meter left in the set would keep the next timer from being started
            LOOP_FAILURES.labels("metrics").inc()
            logging.getLogger(__name__).exception("the metrics loop failed")


def _publish_soon(meter: RouteMeter | _StepMeter) -> None:
    if not _unpublished:
        asyncio.get_running_loop().call_later(PUBLISH_S, publish)
    _unpublished.add(meter)


route_meter = cache(RouteMeter)
_step_meter = cache(_StepMeter)


def observe_step(step: str, seconds: float) -> None:
    meter = _step_meter(step)
    meter.times_s.append(seconds)
    _publish_soon(meter)

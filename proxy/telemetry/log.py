"""One JSON line per event, on standard error. A reader that falls behind loses lines."""

import asyncio
import atexit
import logging
from collections import deque
from contextlib import suppress
from time import time_ns
from typing import Any

from msgspec import Struct, json

from policy.timestamps import rfc3339
from proxy.telemetry.metrics import LOG_LINES_DROPPED
from proxy.telemetry.outlet import Outlet

_STDERR = 2
_GATHER_S = 0.005
_LAST_LINES_S = 1.0


def _gap_notice(lines: int) -> bytes:
    return _encode({"time": now(), "event": "log_dropped", "lines": lines}) + b"\n"


_encode = json.Encoder(enc_hook=str).encode
_outlet = Outlet(_STDERR, LOG_LINES_DROPPED.inc, _gap_notice)
# Any thread may log. A deque's `append` and `popleft` need no lock.
_batch: deque[bytes] = deque()


def log(event: str, **fields: Any) -> None:
    _batch.append(_encode({"time": now(), "event": event, **fields}))
    flush()


class JsonHandler(logging.Handler):
    """Turns what libraries log, and every traceback, into an `error` line."""

    def emit(self, record: logging.LogRecord) -> None:
        log(
            "error",
            logger=record.name,
            message=self.format(record).encode(errors="replace").decode(),
        )


def capture_libraries() -> None:
    """Left alone, `logging` and `warnings` write to standard error and wait for its reader."""
    logging.basicConfig(format="%(message)s", handlers=[JsonHandler()])
    logging.captureWarnings(True)


def log_soon(fields: Struct | dict[str, Any]) -> None:
    """For frequent events: the lines of a few milliseconds share a write."""
    if not _batch:
        asyncio.get_running_loop().call_later(_GATHER_S, flush)
    _batch.append(_encode(fields))


def flush() -> None:
    lines = []
    with suppress(IndexError):  # another thread has taken the rest
        while _batch:
            lines.append(_batch.popleft())
    if lines:
        _outlet.write(b"\n".join(lines) + b"\n")


@atexit.register
def finish_log() -> None:
    """Gives the reader a moment to take the last lines."""
    flush()
    _outlet.wait_until_written(_LAST_LINES_S)


def now() -> str:
    return rfc3339(time_ns() // 1_000_000)

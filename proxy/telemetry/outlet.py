"""Writes to a descriptor whose reader may stop reading, without ever making the caller wait."""

import fcntl
import os
import select
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

MAX_WAITING_BYTES = 1024 * 1024
# The thread rests after each write, so that a busy worker wakes it rarely.
_REST_S = 0.005


class Outlet:
    """A file is written at once. A pipe, socket or terminal is written by a thread.

    The descriptor is never made non-blocking, because other processes share that flag with us.
    `on_drop` hears of lines as they are lost, and `notice` makes the line that marks the gap.
    """

    def __init__(
        self, descriptor: int, on_drop: Callable[[int], None], notice: Callable[[int], bytes]
    ) -> None:
        self._descriptor, self._on_drop, self._notice = descriptor, on_drop, notice
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._dropped_lines = 0  # since the last notice
        self._is_writing = False
        self._thread: threading.Thread | None = None

    def write(self, lines: bytes) -> None:
        """Takes whole lines. They are dropped if too much is waiting, or cannot be written."""
        if self._is_file:
            return self._write_now(lines)
        with self._changed:
            if len(self._waiting) >= MAX_WAITING_BYTES:
                self._dropped_lines += lines.count(b"\n")
                return self._on_drop(lines.count(b"\n"))
            if self._thread is None:
                self._thread = threading.Thread(target=self._keep_writing, name="log", daemon=True)
                self._thread.start()
            self._waiting += lines
            return self._changed.notify_all()

    def wait_until_written(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._is_writing), timeout_s)

    @cached_property
    def _is_file(self) -> bool:
        try:
            return stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        except OSError:
            return False

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                lines, self._waiting, self._is_writing = bytes(self._waiting), bytearray(), True
                dropped, self._dropped_lines = self._dropped_lines, 0
            # A pipe mixes up long writes of different workers, unless they take turns.
            self._lock(fcntl.LOCK_EX)
            self._write_now(lines + self._notice(dropped) if dropped else lines)
            self._lock(fcntl.LOCK_UN)
            time.sleep(_REST_S)

    def _lock(self, operation: int) -> None:
        with suppress(OSError):  # not every system can lock a pipe
            fcntl.lockf(self._descriptor, operation)

    def _write_now(self, lines: bytes) -> None:
        while lines:
            try:
                lines = lines[os.write(self._descriptor, lines) :]
            except BlockingIOError:  # a process that shares the descriptor made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:  # the reader is gone, or the disk is full
                self._on_drop(lines.count(b"\n"))
                return

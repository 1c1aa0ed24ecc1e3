"""Runs builds side by side. The engine keeps their compiles within one limit."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import TypeVar

T = TypeVar("T")

_own = threading.local()


def check_stop() -> None:
    """Raises in a worker thread after Ctrl-C, which itself reaches only the main thread.

    The engine calls this while it waits.
    """
    stop = getattr(_own, "stop", None)
    if stop and stop.is_set():
        raise KeyboardInterrupt


def calling_frame() -> FrameType | None:
    """The current frame, or in a worker thread the one that started the batch."""
    return getattr(_own, "caller", None) or sys._getframe()


def run_all(
    tasks: Sequence[Callable[[], T]], is_fatal: Callable[[int], bool] = lambda _: False
) -> list[T | Exception]:
    """Runs the tasks in threads, and gives each one's result or exception.

    After a failure for which `is_fatal` is true, no more tasks start, so the list may be shorter.
    """
    results = dict(as_completed(tasks, is_fatal))
    return [results[index] for index in sorted(results)]


def as_completed(
    tasks: Sequence[Callable[[], T]], is_fatal: Callable[[int], bool] = lambda _: False
) -> Iterator[tuple[int, T | Exception]]:
    """Like `run_all`, but yields each index and result once it is there. Closing stops the rest."""
    import queue

    # A thread puts None last.
    results: queue.SimpleQueue[tuple[int, T | Exception] | None] = queue.SimpleQueue()
    pending, stop, has_failed = list(enumerate(tasks))[::-1], threading.Event(), threading.Event()
    lock, caller = threading.Lock(), sys._getframe().f_back

    def work() -> None:
        _own.stop, _own.caller = stop, caller
        try:
            while not stop.is_set() and not has_failed.is_set():
                with lock:
                    if not pending:
                        return
                    index, task = pending.pop()
                try:
                    results.put((index, task()))
                except Exception as error:
                    results.put((index, error))
                    if is_fatal(index):
                        has_failed.set()
        except KeyboardInterrupt:
            stop.set()
        finally:
            results.put(None)

    # Use more threads than job slots, so that no slot is idle while a build plans or links.
    jobs = os.environ.get("MAX_JOBS", "").strip()
    count = min(len(tasks), 2 * max(int(jobs) if jobs.isdecimal() else 0, os.cpu_count() or 1))
    for _ in range(count):
        threading.Thread(target=work, name="ferrule").start()
    try:
        while count:
            try:
                result = results.get(timeout=0.1)
            except queue.Empty:
                continue
            if result is None:
                count -= 1
            else:
                yield result
    except BaseException:
        stop.set()
        while count:
            count -= results.get() is None
        raise
    if stop.is_set():
        raise KeyboardInterrupt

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
    if hasattr(_own, "is_stopped") and _own.is_stopped():
        raise KeyboardInterrupt


def calling_files() -> list[tuple[str, object]]:
    """The file and package of each caller, innermost first. A worker has those of its batch."""
    if hasattr(_own, "callers"):
        return list(_own.callers)
    found: list[tuple[str, object]] = []
    frame: FrameType | None = sys._getframe()
    while frame:
        found.append((frame.f_code.co_filename, frame.f_globals.get("__package__")))
        frame = frame.f_back
    return found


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
    lock, callers = threading.Lock(), calling_files()

    owner = threading.current_thread()

    def is_stopped() -> bool:
        # A program may end with its iterator still open, and Python then waits for the workers.
        return stop.is_set() or (owner is threading.main_thread() and not owner.is_alive())

    def work() -> None:
        _own.is_stopped, _own.callers = is_stopped, callers
        try:
            while not is_stopped() and not has_failed.is_set():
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

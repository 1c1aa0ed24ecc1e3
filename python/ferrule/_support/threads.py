"""Runs builds side by side. The engine keeps their compiles within one limit."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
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


def run_all(
    tasks: Sequence[Callable[[], T]], is_fatal: Callable[[int], bool] = lambda _: False
) -> list[T | Exception]:
    """Runs the tasks in threads, and gives each one's result or exception.

    After a failure for which `is_fatal` is true, no more tasks start, so the list may be shorter.
    """
    results: dict[int, T | Exception] = {}
    pending, stop, has_failed = list(enumerate(tasks))[::-1], threading.Event(), threading.Event()
    lock, ended = threading.Lock(), threading.Semaphore(0)

    def work() -> None:
        _own.stop = stop
        try:
            while not stop.is_set() and not has_failed.is_set():
                with lock:
                    if not pending:
                        return
                    index, task = pending.pop()
                try:
                    results[index] = task()
                except Exception as error:
                    results[index] = error
                    if is_fatal(index):
                        has_failed.set()
        except KeyboardInterrupt:
            stop.set()
        finally:
            ended.release()

    # Use more threads than job slots, so that no slot is idle while a build plans or links.
    jobs = os.environ.get("MAX_JOBS", "").strip()
    count = min(len(tasks), 2 * max(int(jobs) if jobs.isdecimal() else 0, os.cpu_count() or 1))
    for _ in range(count):
        threading.Thread(target=work, name="ferrule").start()
    try:
        while count:
            count -= ended.acquire(timeout=0.1)
    except BaseException:
        stop.set()
        while count:
            count -= ended.acquire()
        raise
    if stop.is_set():
        raise KeyboardInterrupt
    return [results[index] for index in sorted(results)]

"""Keeps operators from being registered twice, which torch answers with an abort."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import resource
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import TypeVar

from ferrule import _native

T = TypeVar("T")

_TRIAL_SECONDS = 60
_SURVIVED = b"\0survived"

# For each loaded library's path: whether it defines operators, and in which namespaces. None if it
# registers nothing.
_loaded: dict[str, tuple[bool, list[str]] | None] = {}
# By extension name, the library whose kernels are in force.
_latest: dict[str, str] = {}
_collisions: dict[str, str] = {}


def guard(name: str, path: str, load: Callable[[], T]) -> T:
    """Calls `load`, unless that would abort the process."""
    is_new = path not in _loaded
    registrations = _native.registrations(path) if is_new else _loaded[path]
    defines, namespaces = registrations or (False, [])
    if is_new and defines and path not in _collisions and _may_collide(namespaces):
        _trial_load(path)
    if path in _collisions:
        raise ImportError(f"its operators are already registered: {_collisions[path]}")
    result = load()
    # Going back to an earlier version must bring its kernels back.
    if not is_new and registrations and not defines and _latest.get(name, path) != path:
        _load_again(path)
    _loaded[path], _latest[name] = registrations, path
    return result


def _may_collide(namespaces: list[str]) -> bool:
    """Whether operators in `namespaces` may be defined already.

    An empty list stands for a stripped library, whose namespaces are not known.
    """
    earlier = [known for defines, known in filter(None, _loaded.values()) if defines]
    if earlier and not (namespaces and all(earlier)):
        return True
    operators = sys.modules["torch"]._C._dispatch_get_all_op_names()
    taken = {operator.partition("::")[0] for operator in operators}.union(*earlier)
    return not taken.isdisjoint(namespaces)


def _trial_load(path: str) -> None:
    """Loads the library in a forked copy of this process, and notes how that died, if it did."""
    with tempfile.TemporaryFile() as log, warnings.catch_warnings():
        # Python warns of a fork among threads. The alarm below ends a child that hangs.
        warnings.simplefilter("ignore")
        alive, child_end = os.pipe()
        child = os.fork()
        if child == 0:
            _load_and_exit(path, log.fileno())
        os.close(child_end)
        # Wait for the pipe to close. Unlike the exit status, that works even if SIGCHLD is ignored.
        with open(alive, "rb") as pipe:
            pipe.read()
        try:
            is_hung = os.waitpid(child, 0)[1] == signal.SIGALRM
        except ChildProcessError:
            is_hung = False
        log.seek(0)
        output = log.read()
    if not is_hung and _SURVIVED not in output:
        text = output.decode(errors="replace")
        _collisions[path] = (text.partition("what():")[2] or text).strip().partition("\n")[0]


def _load_and_exit(path: str, log: int) -> None:
    try:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for number in signal.SIGABRT, signal.SIGALRM:
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(_TRIAL_SECONDS)
        os.dup2(log, 1)
        os.dup2(log, 2)
        ctypes.CDLL(path)
    finally:
        # Report survival after an exception too: it is no abort, and the real load will raise it.
        os.write(log, _SURVIVED)
        os._exit(0)


def _load_again(path: str) -> None:
    """Runs a library's initialisers once more, from a copy that `dlopen` has not seen."""
    # The descriptor stays open, so that no other copy gets the same path under /proc.
    copy = os.memfd_create(os.path.basename(path))
    with open(path, "rb") as source, open(copy, "wb", closefd=False) as target:
        shutil.copyfileobj(source, target)
    ctypes.CDLL(f"/proc/self/fd/{copy}")

"""Imports built libraries."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from ferrule import _native

if TYPE_CHECKING:
    from ferrule._native import Host, Request, TritonRequest

T = TypeVar("T")

# The imported modules, by their library's path. The store never gives two libraries one path.
_modules: dict[str, ModuleType] = {}
_versions: dict[str, dict[str, int]] = {}
_dll_folders: set[str] = set()
_lock = threading.RLock()


def _forget_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_lock)


def load(
    request: Request | TritonRequest, host: Host, verbose: bool, opener: Callable[[str, str], T]
) -> tuple[T, str]:
    """Builds or finds a library, and opens it with `opener(name, library)`.

    Gives the result of `opener`, and the path to show to the caller.
    """
    loading = _native.Loading(request, host, verbose)
    while True:
        name, library, shown, dll_folders = loading.offer()
        add_dll_folders(dll_folders)
        try:
            return _open(name, library, opener), shown
        except ImportError as error:
            loading.refuse(error)


def load_file(name: str, file: str, host: Host, opener: Callable[[str, str], T]) -> T:
    library = _native.library_for(name, file, host)
    try:
        return _open(name, library, opener)
    except ImportError as error:
        raise _native.explain(name, library, error, host) from error


def _open(name: str, library: str, opener: Callable[[str, str], T]) -> T:
    with _lock:
        if sys.modules.get("torch") is None or sys.platform != "linux":
            return opener(name, library)
        if _registrations(library) is None:
            return opener(name, library)
        from ferrule._torch import operators as _operators

        return _operators.guard(name, library, lambda: opener(name, library))


_registrations = functools.cache(_native.registrations)


def add_dll_folders(folders: list[str]) -> None:
    """Tells Windows where DLLs are. It has no run path, and Python does not search PATH."""
    if sys.platform == "win32":
        for folder in set(folders) - _dll_folders:
            os.add_dll_directory(os.path.normpath(folder))
        _dll_folders.update(folders)


def version(subject: str, path: str) -> int:
    """Numbers the libraries that this process has used for `subject`, from 0."""
    with _lock:
        known = _versions.setdefault(subject, {})
        return known.setdefault(path, len(known))


def import_module(name: str, path: str) -> ModuleType:
    """Imports the library once, and makes it the one that `import name` gives."""
    previous = sys.modules.get(name)
    try:
        sys.modules[name] = open_module(name, path)
    finally:
        # A Python file often loads an extension of its own name, and must stay importable.
        if previous is not None and (path not in _modules or not _is_extension(previous)):
            sys.modules[name] = previous
    return _modules[path]


def open_module(name: str, path: str) -> ModuleType:
    """Imports the library once, and leaves it out of `sys.modules`: thousands may share a name."""
    if path not in _modules:
        _modules[path] = _import(name, path)
    return _modules[path]


def _import(name: str, path: str) -> ModuleType:
    loader = ExtensionFileLoader(name, path)
    spec = ModuleSpec(name, loader, origin=path)
    spec.has_location = True
    module, first_spec = loader.create_module(spec), spec
    # pybind11 3 caches modules by the spec's name. If it gave an earlier one, use a unique name.
    if getattr(module, "__file__", path) != path:
        first_spec = ModuleSpec(f"_{len(_modules)}.{name}", loader, origin=path)
        module = loader.create_module(first_spec)
        module.__name__ = name
    module.__loader__, module.__file__, module.__package__ = loader, path, spec.parent
    module.__spec__ = first_spec
    loader.exec_module(module)
    module.__spec__ = spec
    return module


def _is_extension(module: ModuleType) -> bool:
    return isinstance(getattr(module, "__loader__", None), ExtensionFileLoader)

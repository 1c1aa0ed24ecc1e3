"""The interface that needs no framework."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, overload

from ferrule import _host, _loader, _native
from ferrule._support import arguments as _arguments
from ferrule._support import threads as _threads
from ferrule._support.arguments import Functions, Paths, Texts

if TYPE_CHECKING:
    from ferrule._native import Flags, Inline, Request


class Build:
    """What `build` gives."""

    __module__ = "ferrule"

    def __init__(self, path: Path, cached: bool, _report: str = "{}") -> None:
        self.path = path
        """The library, in the cache. Copy it to keep it."""
        self.cached = cached
        """Whether this call compiled and linked nothing."""
        self._report = _report

    @property
    def report(self) -> dict[str, Any]:
        """What this call did for each source and link: hit or miss, time, and fast paths."""
        import json  # Imported here, since most callers never ask.

        report: dict[str, Any] = json.loads(self._report)
        return report

    def __repr__(self) -> str:
        return f"Build(path={self.path!r}, cached={self.cached})"


def build(
    name: str,
    sources: Paths,
    *,
    deps: str | Iterable[str] = (),
    cflags: str | Iterable[str] = (),
    cuda_flags: str | Iterable[str] = (),
    ldflags: str | Iterable[str] = (),
    include_dirs: Paths = (),
    cuda_archs: str | Iterable[str] | None = None,
    verbose: bool = False,
    force: bool = False,
    timeout: float | None = None,
) -> Build:
    """Build an extension from C, C++, CUDA and HIP files, or find it in the cache.

    Args:
        name: The module's name, as in its PyInit function or module macro.
        sources: The files to compile.
        deps: Any of "torch", "cuda", "hip", "pybind11", "nanobind" and "numpy", or a library
            such as "cudnn" or "nccl[static] @ third_party/nccl".
        cflags: Flags for C and C++: a list of arguments, or one string to split as a shell would.
        cuda_flags: Flags for nvcc or hipcc, likewise.
        ldflags: Flags for the link, likewise.
        include_dirs: Folders to search for headers.
        cuda_archs: GPU architectures, such as "8.0;9.0+PTX" or "gfx942".
        verbose: Print each command, and what it prints. A hit prints what the compilers printed.
        force: Compile and link everything, whatever the cache holds.
        timeout: The seconds after which to end the build, and raise BuildTimeoutError.

    Raises:
        BuildError: A tool failed, or (as ToolchainError) is missing.
    """
    options = deps, cflags, cuda_flags, ldflags, include_dirs, cuda_archs, force, timeout
    return _build(_request(name, sources, None, *options), verbose)


def load(
    name: str,
    sources: Paths,
    *,
    deps: str | Iterable[str] = (),
    cflags: str | Iterable[str] = (),
    cuda_flags: str | Iterable[str] = (),
    ldflags: str | Iterable[str] = (),
    include_dirs: Paths = (),
    cuda_archs: str | Iterable[str] | None = None,
    verbose: bool = False,
    force: bool = False,
    timeout: float | None = None,
) -> ModuleType:
    """Build an extension as `build` does, and import it.

    Raises:
        BuildError: A tool failed, or (as ToolchainError) is missing.
        LoadError: The library does not load.
    """
    options = deps, cflags, cuda_flags, ldflags, include_dirs, cuda_archs, force, timeout
    return _load(_request(name, sources, None, *options), verbose)


def load_inline(
    name: str,
    cpp_source: Texts | None = None,
    *,
    c_source: Texts | None = None,
    cuda_source: Texts | None = None,
    functions: Functions | None = None,
    deps: str | Iterable[str] = (),
    cflags: str | Iterable[str] = (),
    cuda_flags: str | Iterable[str] = (),
    ldflags: str | Iterable[str] = (),
    include_dirs: Paths = (),
    cuda_archs: str | Iterable[str] | None = None,
    verbose: bool = False,
    force: bool = False,
    timeout: float | None = None,
) -> ModuleType:
    """Build an extension from source text, and import it. Other arguments are as for `build`.

    Args:
        cpp_source: C++ text, or a list of pieces of one file.
        c_source: C text, likewise.
        cuda_source: CUDA text, or with the dependency "hip" HIP text, likewise.
        functions: Names of functions in `cpp_source`, or a mapping from names to docstrings. They
            are bound with torch, pybind11 or nanobind, whichever `deps` names, and its header is
            put first. Without `functions`, the sources must define the module.
    """
    texts = cpp_source, c_source, cuda_source, functions
    options = deps, cflags, cuda_flags, ldflags, include_dirs, cuda_archs, force, timeout
    return _load(_inline_request(name, *texts, *options), verbose)


@overload
def build_many(
    requests: Iterable[Mapping[str, Any]], *, as_completed: Literal[False] = False
) -> list[Build | Exception]: ...
@overload
def build_many(
    requests: Iterable[Mapping[str, Any]], *, as_completed: Literal[True]
) -> Iterator[tuple[int, Build | Exception]]: ...
def build_many(
    requests: Iterable[Mapping[str, Any]], *, as_completed: bool = False
) -> list[Build | Exception] | Iterator[tuple[int, Build | Exception]]:
    """Build a batch side by side, within one limit of jobs and memory.

    Each request has the arguments of `build`, or those of `load_inline`. The list has each one's
    result, or else the exception that it raised, in the same order. With `as_completed`, an
    iterator gives each request's index and result as soon as that is known.
    """

    def build_one(arguments: Mapping[str, Any]) -> Build:
        options = {key: arguments[key] for key in arguments if key != "verbose"}
        request = (
            _request(inline=None, **options) if "sources" in options else _inline_request(**options)
        )
        return _build({**request, "is_in_batch": True}, arguments.get("verbose", False))

    tasks = [functools.partial(build_one, it) for it in requests]
    return _threads.as_completed(tasks) if as_completed else _threads.run_all(tasks)


def compile_commands(
    name: str,
    sources: Paths,
    *,
    deps: str | Iterable[str] = (),
    cflags: str | Iterable[str] = (),
    cuda_flags: str | Iterable[str] = (),
    ldflags: str | Iterable[str] = (),
    include_dirs: Paths = (),
    cuda_archs: str | Iterable[str] | None = None,
) -> str:
    """The text of a `compile_commands.json` for the arguments of `build`. It compiles nothing."""
    options = deps, cflags, cuda_flags, ldflags, include_dirs, cuda_archs
    request = _request(name, sources, None, *options)
    return _native.compile_commands(request, _host.describe(request["deps"]))


def _inline_request(
    name: str,
    cpp_source: Texts | None = None,
    c_source: Texts | None = None,
    cuda_source: Texts | None = None,
    functions: Functions | None = None,
    *positional: Any,
    **options: Any,
) -> Request:
    inline: Inline = {
        "cpp": _arguments.texts("cpp_source", cpp_source),
        "c": _arguments.texts("c_source", c_source),
        "cuda": _arguments.texts("cuda_source", cuda_source),
        "functions": _arguments.functions(functions),
        "torch_headers": False,
        "torch_error_handling": True,
        "gil_not_used": False,
        "is_cell": False,
    }
    return _request(name, (), inline, *positional, **options)


def _build(request: Request, verbose: bool) -> Build:
    path, cached, report = _native.build(request, _host.describe(request["deps"]), bool(verbose))
    return Build(Path(path), cached, report)


def _load(request: Request, verbose: bool) -> ModuleType:
    host = _host.describe(request["deps"])
    return _loader.load(request, host, bool(verbose), _loader.import_module)[0]


def _request(
    name: str,
    sources: Paths,
    inline: Inline | None,
    deps: object = (),
    cflags: object = (),
    cuda_flags: object = (),
    ldflags: object = (),
    include_dirs: Paths = (),
    cuda_archs: object = None,
    force: object = False,
    timeout: object = None,
) -> Request:
    return {
        **_arguments.request(name),
        "sources": _arguments.strings("sources", sources),
        "inline": inline,
        "deps": _arguments.strings("deps", deps),
        "cflags": _flags("cflags", cflags),
        "cuda_flags": _flags("cuda_flags", cuda_flags),
        "ldflags": _flags("ldflags", ldflags),
        "include_dirs": _arguments.strings("include_dirs", include_dirs),
        "cuda_archs": ";".join(_arguments.strings("cuda_archs", cuda_archs)) or None,
        "force": bool(force),
        "timeout": _arguments.timeout(timeout),
    }


def _flags(argument: str, value: object) -> Flags:
    return value if isinstance(value, str) else _arguments.strings(argument, value)

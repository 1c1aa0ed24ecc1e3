"""For the `setup.py` of a package with prebuilt wheels. It needs neither torch nor nvcc."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import setuptools
from setuptools.errors import SetupError

from ferrule import _host, _native
from ferrule._errors import BuildError
from ferrule._setuptools import build_ext as _build_ext
from ferrule._setuptools.build_ext import BuildExtension
from ferrule._support import arguments as _arguments
from ferrule._support.arguments import Paths, StrPath

__all__ = ["BuildExtension", "Extension", "prebuilt_or_build", "version"]


def version(path: StrPath, *, local: bool = False) -> str:
    """The `__version__` in a file, which is read and not run.

    With `local`, it ends in what the wheel is built against: `1.0+cu132torch2.16cxx11abiTRUE`.
    """
    public = _native.version_in(os.fspath(path))
    label = _native.local_version(_host.describe(["torch"])) if local else ""
    return f"{public.partition('+')[0]}+{label}" if label else public


class Extension(setuptools.Extension):
    """An extension whose dependencies are sought only when it is built.

    Args:
        deps: As for `ferrule.build`.
        source_lists: Generated files, each with the `KEY` of its line of sources: `KEY=a.cu;b.cu`.
        bundle: Shared libraries, or patterns for them, to ship beside the extension.
        options: As for `setuptools.Extension`. `extra_compile_args` may be by "cxx" and "nvcc".
    """

    def __init__(
        self,
        name: str,
        sources: Paths,
        *,
        deps: str | Iterable[str] = (),
        source_lists: Mapping[StrPath, str] | None = None,
        bundle: Paths = (),
        **options: Any,
    ) -> None:
        super().__init__(name, _arguments.strings("sources", sources), **options)
        self.deps = _arguments.strings("deps", deps)
        self.source_lists = dict(source_lists or {})
        self.bundle = _arguments.strings("bundle", bundle)


def prebuilt_or_build(base_url: StrPath) -> type[setuptools.Command]:
    """A `bdist_wheel` that takes a fitting wheel from a release, and otherwise builds."""
    # Before setuptools 70.1, the command is in the `wheel` package.
    home = _first_module("setuptools.command.bdist_wheel", "wheel.bdist_wheel")
    if home is None:
        return _MissingBdistWheel

    class bdist_wheel(home.bdist_wheel):  # type: ignore[misc, name-defined]
        def __init__(self, distribution: Any, **options: Any) -> None:
            super().__init__(distribution, **options)
            if any(isinstance(it, Extension) for it in distribution.ext_modules or ()):
                distribution.cmdclass.setdefault("build_ext", BuildExtension)

        def run(self) -> None:
            _take_or_build(self, os.fspath(base_url), super().run)

    return bdist_wheel


class _MissingBdistWheel(setuptools.Command):
    """Fails only when it is used, since pip runs `setup.py` once before it installs `wheel`."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self.run()

    def run(self) -> None:
        raise SetupError(
            f"setuptools {setuptools.__version__} cannot make wheels by itself: "
            "run `pip install 'setuptools>=71'`"
        )

    initialize_options = finalize_options = run
    user_options: ClassVar[list[Any]] = []


def _first_module(*names: str) -> Any:
    for name in names:
        with contextlib.suppress(ImportError):
            return importlib.import_module(name)
    return None


def _take_or_build(command: Any, base_url: str, build: Callable[[], None]) -> None:
    """Raises if there is neither a wheel nor a way to build one."""
    distribution = command.distribution
    extensions = distribution.ext_modules or []
    own = [it for it in extensions if isinstance(it, Extension)]
    needs_torch = any("torch" in [*it.libraries, *getattr(it, "deps", ())] for it in extensions)
    host = _host.describe(["torch"])
    if not host["torch"] and any("torch" in it.deps for it in own):
        raise SetupError(
            "torch is not installed where this package is built, so no wheel can be chosen or "
            "built: install torch first, and give pip --no-build-isolation"
        )
    # A package that leaves its extensions out would otherwise ask for a pure wheel.
    is_pure, command.root_is_pure = command.root_is_pure, False
    own_tag, command.root_is_pure = "-".join(command.get_tag()), is_pure
    # Before version 71, setuptools keeps its own copy of `packaging` under another name.
    tags = _first_module("packaging.tags", "setuptools.extern.packaging.tags")
    wanted: _native.Wanted = {
        "project": command.wheel_dist_name.partition("-")[0],
        "version": distribution.get_version(),
        "base_url": base_url,
        "own_tag": own_tag,
        "supported_tags": [own_tag, *map(str, tags.sys_tags())],
        "folder": os.path.abspath(command.dist_dir),
        "extensions": [it.name for it in extensions if not it.optional],
        "requirements": [str(it) for it in distribution.install_requires or ()],
        "needs_torch": needs_torch,
        "may_use_torch": needs_torch or not own or len(own) < len(extensions),
        "root": os.getcwd(),
        "declared": [
            *command.get_finalized_command("build_py").get_source_files(),
            *(distribution.scripts or ()),
            *(os.fspath(file) for it in extensions for file in [*it.sources, *it.depends]),
        ],
        "include_dirs": [os.fspath(folder) for it in extensions for folder in it.include_dirs],
    }
    try:
        wheel, log, may_build, sources = _native.fetch_wheel(wanted, host)
    except ValueError as error:
        raise SetupError(str(error)) from None
    for line in log:
        print(f"ferrule: {line}", flush=True)
    if wheel:
        distribution.dist_files.append(("bdist_wheel", host["python_tag"], wheel))
        return
    obstacle = _obstacle(distribution) if may_build else "FERRULE_PREBUILT_ONLY is set"
    if obstacle:
        reasons = "".join(f"\n  {line}" for line in log)
        raise SetupError(
            f"no prebuilt wheel was taken:{reasons}\nand none can be built: {obstacle}"
        )
    print("ferrule: building from source", flush=True)
    build()
    _native.finish_wheel(
        os.path.abspath(distribution.dist_files[-1][2]), sources, needs_torch, host
    )


def _obstacle(distribution: Any) -> str | None:
    """What would make a build fail, found before any time is spent on compiling."""
    if not distribution.ext_modules:
        return "this copy of the package has no extensions to build"
    builder = distribution.get_command_class("build_ext")
    # A command of the package's own may generate sources, and build libraries.
    steps = [getattr(builder, step) for step in ("run", "build_extensions", "build_extension")]
    homes = {
        step.__module__.partition(".")[0]
        for step in [*steps, distribution.get_command_class("build")]
    }
    is_custom = bool(homes - {"ferrule", "setuptools", "distutils", "torch"})
    for extension in (it for it in distribution.ext_modules if not it.optional):
        try:
            subject = setuptools.Extension("", []) if is_custom else extension
            sources = [it for it in extension.sources if not is_custom or os.path.exists(it)]
            request = _build_ext.request_for(
                subject, extension.name, sources, getattr(builder, "_is_torchs", False)
            )
            request["sources"] = [
                it for it in request["sources"] if not it.endswith((".pyx", ".i"))
            ]
            if request["sources"] or not (is_custom or extension.sources):
                _native.check(request, _host.describe(request["deps"]))
        except (BuildError, OSError, ValueError) as error:
            return str(error)
    return None

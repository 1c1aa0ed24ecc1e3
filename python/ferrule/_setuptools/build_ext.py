"""setuptools' `build_ext`, with the engine in place of its compiler."""

from __future__ import annotations

import copy
import functools
import glob
import importlib
import os
from typing import TYPE_CHECKING, Any

from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError
from setuptools.extension import Library

from ferrule import _host, _native
from ferrule._errors import BuildError
from ferrule._setuptools import editable as _editable
from ferrule._support import arguments as _arguments
from ferrule._support import threads as _threads
from ferrule._torch import original as _torch_original

if TYPE_CHECKING:
    from ferrule._native import Request

_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".c++", ".C", ".cu", ".hip", ".S", ".s"}
_HEADERS = {".h", ".hh", ".hpp", ".hxx", ".cuh"}
# The kinds of source that setuptools turns into C or C++ first.
_TRANSLATED = {".pyx", ".i"}
# Link flags that are dropped, because the engine adds its own equivalents.
_LINK_FLAGS_DROPPED = {"-shared", "-bundle", "--torch-rocm-dlink", "--hip-link"}


class _FailedBuild(BuildError, CompileError):
    """A build error that setuptools prints with no traceback, or skips if it is optional."""


class BuildExtension(build_ext):
    """Builds extensions in C, C++, CUDA and HIP, side by side and from Ferrule's cache."""

    # torch's class gives torch's macros to every extension, not only to its own kinds.
    _is_torchs = False

    @classmethod
    def with_options(cls, **options: Any) -> type[BuildExtension]:
        """A subclass that is always given these arguments."""

        def init(self: Any, *arguments: Any, **more: Any) -> None:
            cls.__init__(self, *arguments, **{**more, **options})

        return type(cls.__name__, (cls,), {"__init__": init})

    def __init__(self, *arguments: Any, **options: Any) -> None:
        # `use_ninja` is kept for subclasses, and for builds that torch does itself.
        self.no_python_abi_suffix, self.use_ninja, self.rebuild_on_import = False, True, False
        self._requests: dict[str, Request] = {}
        super().__init__(*arguments, **options)

    def finalize_options(self) -> None:
        super().finalize_options()
        # Always ask the engine: setuptools' check of file times cannot tell what is up to date.
        self.force = True

    def run(self) -> None:
        # Remember `inplace`, which setuptools turns off while it builds.
        self._is_in_place = bool(self.inplace)
        super().run()
        if self.rebuild_on_import and getattr(self, "editable_mode", False):
            # During an editable install, that command's folder is the unpacked wheel.
            install: Any = self.get_finalized_command("install")
            built = {
                self.get_ext_fullname(name): (self.get_ext_fullpath(name), request)
                for name, request in self._requests.items()
            }
            _editable.write_hook(install.install_lib, self.distribution.get_name(), built)

    def get_ext_filename(self, fullname: str) -> str:
        usual: Any = super().get_ext_filename
        folder, name = os.path.split(usual(fullname))
        parts = name.split(".")
        return os.path.join(
            folder, f"{parts[0]}.{parts[-1]}" if self.no_python_abi_suffix else name
        )

    def build_extensions(self) -> None:
        self.check_extensions_list(self.extensions)
        tasks = [functools.partial(self._build_unless_optional, it) for it in self.extensions]
        if self._may_depend_on_order():
            for task in tasks:
                task()
            return
        for result in _threads.run_all(tasks, is_fatal=lambda _: True):
            if isinstance(result, Exception):
                raise result

    def build_extension(self, ext: Any) -> None:
        if isinstance(ext, Library):
            super().build_extension(ext)
            return
        # Run setuptools' usual steps on a copy of this command. The copy's compiler only records
        # its arguments, and the engine builds everything when the link is asked for.
        command: Any = copy.copy(self)
        command.compiler = copy.copy(self.compiler)
        noted: dict[str, Any] = {}

        def note(sources: list[str], **options: Any) -> list[str]:
            noted.update(options, sources=sources)
            return []

        def link(objects: list[str], target: str, **options: Any) -> None:
            request = self._request(ext, target, noted, objects, options)
            try:
                host = _host.describe(request["deps"])
                if _native.build_into(
                    target, os.getcwd(), {}, request, host, int(self.verbose or 0) > 1
                ):
                    print(f"ferrule: '{ext.name}' is cached", flush=True)
                self._requests[ext.name] = request
            except BuildError as error:
                failure = _FailedBuild(*error.args)
                vars(failure).update(vars(error))
                raise failure from None

        command.compiler.compile, command.compiler.link_shared_object = note, link
        build_ext.build_extension(command, ext)

    def _build_unless_optional(self, extension: Any) -> None:
        try:
            self.build_extension(extension)
        except CompileError as error:
            if not extension.optional:
                raise
            self.warn(f'building extension "{extension.name}" failed: {error}')

    def _may_depend_on_order(self) -> bool:
        """Whether the extensions must be built one at a time.

        A subclass may not expect threads, and one extension may link with another.
        """
        is_overridden = type(self).build_extension is not BuildExtension.build_extension
        outputs = os.path.abspath(self.build_lib), os.path.abspath(self.build_temp)
        words = [
            word.removeprefix("-L")
            for it in self.extensions
            for word in _arguments.strings(
                "paths", [*it.library_dirs, *it.extra_objects, *it.extra_link_args]
            )
        ]
        is_linked = any(os.path.abspath(word).startswith(outputs) for word in words)
        return is_linked or bool(self.shlibs) or (is_overridden and not self.parallel)

    def _request(
        self,
        ext: Any,
        target: str,
        compile: dict[str, Any],
        objects: list[str],
        link: dict[str, Any],
    ) -> Request:
        compiler: Any = self.compiler
        extra = compile["extra_postargs"]
        lists = extra if isinstance(extra, dict) else {"cxx": extra, "nvcc": extra}
        macros = [*compile["macros"], *compiler.macros]
        folders = _arguments.strings(
            "include_dirs", [*compile["include_dirs"], *compiler.include_dirs]
        )
        common = [
            *(["-g"] if compile["debug"] else []),
            *map(_macro_flag, macros),
            *(f"-I{it}" for it in folders),
        ]

        def flags(form: str, own: str, commands: str) -> list[str]:
            values = _arguments.strings(own, [*(link[own] or ()), *getattr(compiler, commands)])
            return [form.format(value) for value in values]

        command = link["target_lang"] == "c++" and getattr(compiler, "linker_so_cxx", None)
        linker = [
            # setuptools links C++ by the compiler's own command, flags and all.
            *_flags_of(compiler.compiler_cxx if command else []),
            *_flags_of(command or getattr(compiler, "linker_so", [])),
            *_arguments.strings("extra_objects", [*objects, *compiler.objects]),
        ]
        linker += flags("-L{}", "library_dirs", "library_dirs")
        linker += flags("-Wl,-rpath,{}", "runtime_library_dirs", "runtime_library_dirs")
        linker += [_library_flag(name) for name in flags("{}", "libraries", "libraries")]
        linker += _arguments.strings("extra_link_args", link["extra_postargs"])

        request = request_for(
            ext, self.get_ext_fullname(ext.name), compile["sources"], self._is_torchs
        )
        request["cflags"] = _arguments.strings("extra_compile_args", lists.get("cxx"))
        request["cuda_flags"] = _arguments.strings("extra_compile_args", lists.get("nvcc"))
        request["ldflags"] = [flag for flag in linker if flag not in _LINK_FLAGS_DROPPED]
        request["package_call"] = {
            "file_name": os.path.basename(target),
            "is_in_place": getattr(self, "_is_in_place", bool(self.inplace)),
            "names_its_libraries": self._is_torchs and not hasattr(ext, "source_lists"),
            "has_limited_api": bool(ext.py_limited_api),
            "python_flags": _flags_of(getattr(compiler, "compiler_so", ["cl", "/O2", "/DNDEBUG"])),
            "common_flags": common,
            "device_link_flags": lists.get("nvcc_dlink"),
            "bundle": [
                file for it in getattr(ext, "bundle", ()) for file in sorted(glob.glob(it)) or [it]
            ],
            "all_sources": [os.fspath(file) for it in self.extensions for file in it.sources],
        }
        if "torch" in request["deps"]:
            importlib.import_module("ferrule._torch.requests").add_settings(request)
        return request


class TorchBuildExtension(BuildExtension):
    """Stands in for torch's `BuildExtension`, and leaves to torch what only torch can build."""

    _is_torchs = True

    def build_extensions(self) -> None:
        self.check_extensions_list(self.extensions)
        if reason := self._reason_to_hand_over():
            _torch_original.hand_over_package(reason, self)
        else:
            super().build_extensions()

    def _reason_to_hand_over(self) -> str | None:
        if hooks := _torch_original.replaced_hooks():
            return f"`{hooks[0]}` has been replaced"
        suffixes = {os.path.splitext(file)[1] for it in self.extensions for file in it.sources}
        foreign = sorted(suffixes - _SUFFIXES - _HEADERS - _TRANSLATED)
        return f"it has a `{foreign[0]}` source" if foreign else None


def request_for(extension: Any, name: str, sources: list[str], with_torch: bool) -> Request:
    """An extension's sources and dependencies, without its flags."""
    request = _arguments.request(name.replace("/", "."))
    files = _arguments.strings("sources", sources)
    for file, key in getattr(extension, "source_lists", {}).items():
        files += _native.listed_sources(os.fspath(file), key)
    request["sources"] = [file for file in files if os.path.splitext(file)[1] not in _HEADERS]
    own = getattr(extension, "deps", None)
    request["deps"] = [*(["torch"] if with_torch else []), *(own if isinstance(own, list) else ())]
    return request


def _flags_of(command: list[str]) -> list[str]:
    """The flags of a command, without the compiler or a launcher before it."""
    first = next(
        (index for index, word in enumerate(command) if word.startswith(("-", "/O"))), len(command)
    )
    return command[first:]


def _macro_flag(macro: tuple[str, ...]) -> str:
    if len(macro) == 1:
        return f"-U{macro[0]}"
    return f"-D{macro[0]}" if macro[1] is None else f"-D{macro[0]}={macro[1]}"


def _library_flag(name: str) -> str:
    """The linker's argument for a library, whose name may have a folder before it."""
    folder, bare = os.path.split(name)
    files = [os.path.join(folder, f"lib{bare}{suffix}") for suffix in (".dylib", ".so", ".a")]
    return next(filter(os.path.exists, files if folder else ()), f"-l{name}")

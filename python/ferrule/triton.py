"""A drop-in for `triton.runtime.build`, and for the older `triton.common.build`."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ferrule import _host, _loader, _native
from ferrule._support import arguments as _arguments
from ferrule._support.arguments import StrPath

if TYPE_CHECKING:
    from ferrule._native import TritonRequest

__all__ = [
    "compile_module_from_file",
    "compile_module_from_src",
    "compile_so_from_file",
    "compile_so_from_src",
    "cuda_include_dir",
    "is_hip",
    "libcuda_dirs",
    "platform_key",
    "rocm_path_dir",
]

_SUFFIXES = {"c": [".c"], "c++": [".cpp", ".cc", ".cxx"]}


def compile_module_from_src(
    src: str,
    name: str,
    library_dirs: Iterable[StrPath] | None = None,
    include_dirs: Iterable[StrPath] | None = None,
    libraries: Iterable[str] | None = None,
    ccflags: Iterable[str] | None = None,
    language: str = "c",
) -> ModuleType:
    """Build a module from source text, and load it."""
    source = _from_text(src, name, language)
    return _load(_request(name, *source, library_dirs, include_dirs, libraries, ccflags))


def compile_module_from_file(
    src_path: StrPath,
    name: str,
    library_dirs: Iterable[StrPath] | None = None,
    include_dirs: Iterable[StrPath] | None = None,
    libraries: Iterable[str] | None = None,
    ccflags: Iterable[str] | None = None,
) -> ModuleType:
    """Build a module from a C or C++ file, and load it."""
    source = _from_file(src_path)
    return _load(_request(name, *source, library_dirs, include_dirs, libraries, ccflags))


def compile_so_from_src(
    src: str,
    name: str,
    library_dirs: Iterable[StrPath] | None = None,
    include_dirs: Iterable[StrPath] | None = None,
    libraries: Iterable[str] | None = None,
    ccflags: Iterable[str] | None = None,
    language: str = "c",
) -> str:
    """Build a library from source text, and give its path in the cache."""
    source = _from_text(src, name, language)
    return _library(_request(name, *source, library_dirs, include_dirs, libraries, ccflags))


def compile_so_from_file(
    src_path: StrPath,
    name: str,
    library_dirs: Iterable[StrPath] | None = None,
    include_dirs: Iterable[StrPath] | None = None,
    libraries: Iterable[str] | None = None,
    ccflags: Iterable[str] | None = None,
) -> str:
    """Build a library from a C or C++ file, and give its path in the cache."""
    source = _from_file(src_path)
    return _library(_request(name, *source, library_dirs, include_dirs, libraries, ccflags))


@functools.cache
def platform_key() -> str:
    import platform

    return ",".join([platform.machine(), platform.system(), *platform.architecture()])


def libcuda_dirs() -> list[str]:
    """The folder of NVIDIA's driver library."""
    assigned = _knob("nvidia", "libcuda_path")
    return [assigned] if assigned else _native.driver_folders()


def cuda_include_dir() -> str:
    return _native.cuda_include_dir(_host.describe([]))


def rocm_path_dir() -> str:
    return _native.rocm_home(_host.describe([])) or "/opt/rocm"


def is_hip() -> bool:
    """Whether the installed torch is for ROCm."""
    has_torch = "torch" in sys.modules or importlib.util.find_spec("torch")
    return bool(has_torch and importlib.import_module("torch").version.hip)


def _build(
    name: str,
    src: StrPath,
    srcdir: StrPath,
    library_dirs: Iterable[StrPath] | None = None,
    include_dirs: Iterable[StrPath] | None = None,
    libraries: Iterable[str] | None = None,
    ccflags: Iterable[str] | None = None,
    language: str = "c",
) -> str:
    """Builds the file `src` into `srcdir`. With three arguments, it adds the GPU's driver."""
    is_old_form = library_dirs is None and include_dirs is None and libraries is None
    if is_old_form and is_hip():
        home = rocm_path_dir()
        library_dirs, include_dirs = [os.path.join(home, "lib")], [os.path.join(home, "include")]
        libraries, ccflags = ["amdhip64"], ["-D__HIP_PLATFORM_AMD__"]
    elif is_old_form:
        library_dirs, include_dirs, libraries = [*libcuda_dirs()], [cuda_include_dir()], ["cuda"]
    _suffix_of(language)
    request = _request(name, *_from_file(src), library_dirs, include_dirs, libraries, ccflags)
    if _knob("build", "impl"):
        return _call_impl(request, request["file"], os.fspath(srcdir))
    request["include_dirs"].append(os.fspath(srcdir))
    target = os.path.join(srcdir, name + request["suffix"])
    _native.place_copy(_library(request), target)
    return target


def _suffix_of(language: str) -> str:
    if language not in _SUFFIXES:
        raise ValueError(f'`language` must be "c" or "c++", not {language!r}')
    return _SUFFIXES[language][0]


def _from_text(text: str, name: str, language: str) -> tuple[str, bytes]:
    return f"{name}{_suffix_of(language)}", b"".join(_arguments.texts("src", [text]))


def _from_file(path: StrPath) -> tuple[str, None]:
    known = [*_SUFFIXES["c"], *_SUFFIXES["c++"]]
    if os.path.splitext(path)[1] not in known:
        raise ValueError(
            f"the language of `{os.fspath(path)}` is unknown: name it {', '.join(known)}"
        )
    return os.path.abspath(path), None


def _request(
    name: str,
    file: str,
    text: bytes | None,
    library_dirs: object,
    include_dirs: object,
    libraries: object,
    ccflags: object,
) -> TritonRequest:
    given = [it for it in _arguments.items("include_dirs", include_dirs) if it is not None]
    return {
        "name": _arguments.name(name),
        "file": file,
        "text": text,
        "library_dirs": _arguments.strings("library_dirs", library_dirs),
        "include_dirs": _arguments.strings("include_dirs", given),
        "libraries": _arguments.strings("libraries", libraries),
        "flags": _arguments.strings("ccflags", ccflags),
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "is_module": False,
    }


def _with_backend_dirs(request: TritonRequest) -> TritonRequest:
    folders = _knob("build", "backend_dirs")
    if folders is None:
        folders = filter(None, map(os.environ.get, ["TRITON_CUDACRT_PATH", "TRITON_CUDART_PATH"]))
    return {**request, "include_dirs": [*request["include_dirs"], *sorted(folders)]}


def _knob(group: str, name: str) -> Any:
    """One of Triton's settings, or None if Triton is not imported and so none can be set."""
    return getattr(getattr(sys.modules.get("triton.knobs"), group, None), name, None)


def _load(request: TritonRequest) -> ModuleType:
    if _knob("build", "impl"):
        return _loader.open_module(request["name"], _library(request))
    request = {**_with_backend_dirs(request), "is_module": True}
    return _loader.load(request, _host.describe([]), False, _loader.open_module)[0]


def _library(request: TritonRequest) -> str:
    if not _knob("build", "impl"):
        return _native.build(_with_backend_dirs(request), _host.describe([]), False)[0]
    import tempfile

    # Nothing is known of what the program's builder reads, so it runs every time.
    with tempfile.TemporaryDirectory() as folder:
        source = os.path.join(folder, request["file"])
        if request["text"] is not None:
            with open(source, "wb") as file:
                file.write(request["text"])
        return _native.keep_copy(request["name"], _call_impl(request, source, folder))


def _call_impl(request: TritonRequest, source: str, folder: str) -> str:
    lists = request["library_dirs"], request["include_dirs"], request["libraries"]
    return str(_knob("build", "impl")(request["name"], source, folder, *lists))

"""A drop-in for `torch.utils.cpp_extension`. Any name that is not defined here is torch's own."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

try:
    import torch
except ModuleNotFoundError as error:
    if error.name == "torch":
        error.msg += (
            ". Install it, or if pip or uv is building a package, add `--no-build-isolation`"
        )
    raise

from ferrule import _host, _loader, _messages, _native
from ferrule._support import arguments as _arguments
from ferrule._support.arguments import Functions, Paths, StrPath, Texts
from ferrule._torch import original as _torch_original
from ferrule._torch import requests as _requests

if TYPE_CHECKING:
    import setuptools

    from ferrule._native import Host, Inline

# torch's own list, and SGLang's wrapper. `__getattr__` supplies the names that are not below.
__all__ = [  # noqa: F822
    "BuildExtension",
    "CUDAExtension",
    "CppExtension",
    "check_compiler_is_gcc",
    "check_compiler_ok_for_platform",
    "get_compiler_abi_compatibility_and_version",
    "get_cxx_compiler",
    "get_default_build_root",
    "include_paths",
    "is_ninja_available",
    "library_paths",
    "load",
    "load_extension_with_recovery",
    "load_inline",
    "remove_extension_h_precompiler_headers",
    "verify_ninja_availability",
]
if torch.__version__ >= "2.7":
    __all__ += ["SyclExtension"]  # noqa: F822


@_torch_original.in_installed_order
def load(
    name: str,
    sources: Paths,
    extra_cflags: Iterable[str] | None = None,
    extra_cuda_cflags: Iterable[str] | None = None,
    extra_sycl_cflags: Iterable[str] | None = None,
    extra_ldflags: Iterable[str] | None = None,
    extra_include_paths: Paths | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Build an extension from files and load it, with the arguments of torch's `load`.

    Gives the module, or a path with `is_python_module=False`.
    """
    sources = _arguments.strings("sources", sources)
    arguments = dict(locals())
    uses_sycl = any(path.endswith(".sycl") for path in sources) if with_sycl is None else with_sycl
    if reason := _reason_to_hand_over(uses_sycl):
        return _hand_over(reason, "load", arguments)
    return _build_and_load(arguments, sources, None)


@_torch_original.in_installed_order
def load_inline(
    name: str,
    cpp_sources: Texts,
    cuda_sources: Texts | None = None,
    sycl_sources: Texts | None = None,
    functions: Functions | None = None,
    extra_cflags: Iterable[str] | None = None,
    extra_cuda_cflags: Iterable[str] | None = None,
    extra_sycl_cflags: Iterable[str] | None = None,
    extra_ldflags: Iterable[str] | None = None,
    extra_include_paths: Paths | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
) -> Any:
    """Build an extension from text and load it, with the arguments of torch's `load_inline`.

    Headers are precompiled with or without `use_pch`, which only starts that one build sooner.
    """
    arguments = dict(locals())
    if reason := _reason_to_hand_over(bool(sycl_sources or with_sycl)):
        return _hand_over(reason, "load_inline", arguments)
    if functions is not None and not isinstance(functions, Iterable):
        raise ValueError(f"`functions` must be a list or a dict, not {type(functions).__name__}")
    inline: Inline = {
        "cpp": _arguments.texts("cpp_sources", cpp_sources),
        "c": [],
        "cuda": _arguments.texts("cuda_sources", cuda_sources),
        "functions": _arguments.functions(functions),
        "torch_headers": not no_implicit_headers,
        "torch_error_handling": bool(with_pytorch_error_handling),
        "gil_not_used": bool(gil_not_used),
        "is_cell": False,
    }
    return _build_and_load(arguments, [], inline)


def load_extension_with_recovery(
    name: str,
    sources: Paths,
    extra_cflags: Iterable[str] | None = None,
    extra_cuda_cflags: Iterable[str] | None = None,
    verbose: bool = False,
) -> Any:
    """SGLang's name for `load`, which repairs and rebuilds what does not load anyway."""
    return load(name, sources, extra_cflags, extra_cuda_cflags, verbose=verbose)


def include_paths(
    device_type: str | bool = "cpu", torch_include_dirs: bool = True, *, cuda: bool = False
) -> list[str]:
    """The include folders of torch, and for "cuda" those of the toolkit that builds would use."""
    if device_type == "xpu":
        return list(_torch_original.function("include_paths")(device_type, torch_include_dirs))
    return _requests.search_paths(cuda or device_type in ("cuda", True), torch_include_dirs)[0]


def library_paths(
    device_type: str | bool = "cpu",
    torch_include_dirs: bool = True,
    cross_target_platform: str | None = None,
    *,
    cuda: bool = False,
) -> list[str]:
    """The library folders of torch, and for "cuda" those of the toolkit that builds would use."""
    if device_type == "xpu" or cross_target_platform:
        options = "cuda" if cuda else device_type, torch_include_dirs, cross_target_platform
        return list(_torch_original.function("library_paths")(*options))
    return _requests.search_paths(cuda or device_type in ("cuda", True), torch_include_dirs)[1]


def CppExtension(name: str, sources: Any, *arguments: Any, **options: Any) -> setuptools.Extension:
    """An extension with torch's headers and libraries."""
    from ferrule._setuptools import torch_extensions

    return torch_extensions.for_cpu(_paths, name, sources, arguments, options)


def CUDAExtension(name: str, sources: Any, *arguments: Any, **options: Any) -> setuptools.Extension:
    """An extension with torch's and CUDA's headers and libraries.

    The toolkit need not be there until the extension is built.
    """
    from ferrule._setuptools import torch_extensions

    return torch_extensions.for_gpus(_paths, name, sources, arguments, options)


def _paths(*device: Any) -> tuple[list[str], list[str]]:
    return include_paths(*device), library_paths(*device)


def get_default_build_root() -> str:
    return _native.default_build_root()


def get_cxx_compiler() -> str:
    return os.environ.get("CXX", "cl" if os.name == "nt" else "c++")


def check_compiler_ok_for_platform(compiler: str) -> bool:
    """Whether it is of the kind that torch is built with, behind any link or launcher."""
    return _native.judge_compiler(compiler, _describe())[0]


def get_compiler_abi_compatibility_and_version(compiler: str) -> tuple[bool, Any]:
    """Whether its code works with torch, and its version. It warns if not."""
    _, objection, version = _native.judge_compiler(compiler, _describe())
    if objection:
        _messages.warn(objection)
    return not objection, type(torch.__version__)(version)


def check_compiler_abi_compatibility(compiler: str) -> bool:
    """The older form of `get_compiler_abi_compatibility_and_version`."""
    return get_compiler_abi_compatibility_and_version(compiler)[0]


def __getattr__(name: str) -> Any:
    # These follow the environment, which packages set just before a call.
    if name == "CUDA_HOME":
        return _torch_original.assigned_cuda_home() or _native.cuda_home(_describe())
    if name in ("ROCM_HOME", "HIP_HOME", "IS_HIP_EXTENSION"):
        home = (
            globals().get("ROCM_HOME") or _native.rocm_home(_describe())
            if torch.version.hip
            else None
        )
        values = {"ROCM_HOME": home, "HIP_HOME": home and os.path.join(home, "hip")}
        return values.get(name, home is not None)
    if name in ("CUDNN_HOME", "MIOPEN_HOME"):
        return os.environ.get(name) or os.environ.get(name.replace("HOME", "PATH"))
    # This imports setuptools, which takes longer than a whole load from the cache.
    if name == "BuildExtension":
        return importlib.import_module("ferrule._setuptools.build_ext").TorchBuildExtension
    # The import system asks for `__path__` in every `from ferrule.torch import ...`.
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_torch_original.module(), name)


def _jit_compile(
    name: str,
    sources: Paths,
    extra_cflags: Iterable[str] | None,
    extra_cuda_cflags: Iterable[str] | None,
    *rest: Any,
    **options: Any,
) -> Any:
    if _torch_original.is_building():
        own = _torch_original.function("_jit_compile")
        return own(name, sources, extra_cflags, extra_cuda_cflags, *rest, **options)
    # torch 2.7 put `extra_sycl_cflags` and `with_sycl` in the middle of the positional arguments.
    order = ["extra_ldflags", "extra_include_paths", "build_directory", "verbose", "with_cuda"]
    if len(rest) + len(options.keys() - {"keep_intermediates"}) > 8:
        order = ["extra_sycl_cflags", *order, "with_sycl"]
    order += ["is_python_module", "is_standalone", "keep_intermediates"]
    return load(name, sources, extra_cflags, extra_cuda_cflags, **dict(zip(order, rest)), **options)


def _get_build_directory(name: str, verbose: bool) -> str:
    folder = _native.build_folder(name, _describe())
    os.makedirs(folder, exist_ok=True)
    return folder


def _import_module_from_library(module_name: str, path: StrPath, is_python_module: bool) -> Any:
    library = os.path.abspath(
        os.path.join(path, module_name + (".pyd" if os.name == "nt" else ".so"))
    )
    if is_python_module:
        return _loader.load_file(module_name, library, _describe(), _loader.import_module)
    _loader.load_file(module_name, library, _describe(), _load_operators)
    return library


def _get_cuda_arch_flags(cflags: Iterable[str] | None = None) -> list[str]:
    return _native.arch_flags(_arguments.strings("cflags", cflags), _describe())


def _describe() -> Host:
    return _host.describe(["torch"])


_OWN_HOOKS = {name: globals().get(name) for name in _torch_original.HOOKS}


def _assigned_hooks() -> dict[str, Any]:
    now = globals()
    names = [it for it in _torch_original.HOOKS if now.get(it) is not _OWN_HOOKS[it]]
    # Undoing a patch leaves the original function assigned here.
    return {
        name: now[name] for name in names if name in now and not _torch_original.is_own(now[name])
    }


def _reason_to_hand_over(uses_sycl: bool) -> str | None:
    if hooks := [*_assigned_hooks(), *_torch_original.replaced_hooks()]:
        return f"`{hooks[0]}` has been replaced"
    return "the extension uses SYCL" if uses_sycl else None


def _hand_over(reason: str, function: str, arguments: dict[str, Any]) -> Any:
    names: list[str] = ["CUDA_HOME", "COMMON_NVCC_FLAGS"]
    settings = {name: globals()[name] for name in names if name in globals()}
    return _torch_original.hand_over(reason, function, arguments, {**settings, **_assigned_hooks()})


def _build_and_load(arguments: dict[str, Any], sources: list[str], inline: Inline | None) -> Any:
    name, host = _arguments.name(arguments["name"]), _describe()
    is_module, is_standalone = arguments["is_python_module"], arguments.get("is_standalone")
    if is_module and is_standalone:
        raise ValueError("`is_standalone=True` needs `is_python_module=False`")
    has_kernels = bool(inline and inline["cuda"]) or any(
        path.endswith((".cu", ".hip")) for path in sources
    )
    if has_kernels and arguments["with_cuda"] is False:
        raise ValueError(f"extension '{name}' has CUDA sources, but `with_cuda` is False")
    is_translated = torch.version.hip and (has_kernels or arguments["with_cuda"])
    if not arguments["build_directory"]:
        arguments["build_directory"] = _native.build_folder(name, host) if is_translated else ""

    request, verbose = _requests.request_for(arguments, sources, inline), bool(arguments["verbose"])
    if is_translated:
        from ferrule._torch import hipify as _hipify

        folder, files = os.path.abspath(arguments["build_directory"]), _native.show_sources(request)
        files = _hipify.translate(files, folder, request["include_dirs"], verbose)
        request = {**request, "sources": files, "inline": None}
    if is_module:
        return _loader.load(request, host, verbose, _loader.import_module)[0]
    if is_standalone:
        return _native.Loading(request, host, verbose).offer()[2]
    return _loader.load(request, host, verbose, _load_operators)[1]


def _load_operators(name: str, path: str) -> None:
    operators: Any = torch.ops
    try:
        operators.load_library(path)
    except OSError as error:
        raise ImportError(str(error.__cause__ or error)) from error

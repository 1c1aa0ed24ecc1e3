"""Ferrule's versions of torch's `CppExtension` and `CUDAExtension`."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable

import setuptools
import torch

from ferrule._errors import ToolchainError
from ferrule._torch import original as _torch_original

# Gives the folders of headers and of libraries, for a kind of device if one is named.
Paths = Callable[..., tuple[list[str], list[str]]]


def for_cpu(
    paths: Paths, name: str, sources: Any, arguments: Any, options: dict[str, Any]
) -> setuptools.Extension:
    more = ["sleef"] if sys.platform == "win32" else []
    return _extension(paths, name, sources, arguments, options, "cpu", more)


def for_gpus(
    paths: Paths, name: str, sources: Any, arguments: Any, options: dict[str, Any]
) -> setuptools.Extension:
    if torch.version.hip:
        return _for_rocm(name, sources, *arguments, **options)
    device_libraries = options.pop("dlink_libraries", None) or []
    if options.pop("dlink", False) or device_libraries:
        extra = options.get("extra_compile_args") or {}
        extra = dict(extra) if isinstance(extra, dict) else {"cxx": extra, "nvcc": extra}
        own = [f"-L{folder}" for folder in options.get("library_dirs") or ()]
        own += [f"-l{library}" for library in device_libraries]
        options["extra_compile_args"] = {
            **extra,
            "nvcc_dlink": [*extra.get("nvcc_dlink", ()), "-dlink", *own],
        }
    extension = _extension(
        paths, name, sources, arguments, options, "cuda", ["cudart", "c10_cuda", "torch_cuda"]
    )
    vars(extension)["deps"] = ["cuda"]
    return extension


def _extension(
    paths: Paths,
    name: str,
    sources: Any,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
    device: str,
    more: list[str],
) -> setuptools.Extension:
    includes, folders = paths()
    with contextlib.suppress(ToolchainError):
        includes, folders = paths(device)
    libraries = [
        "c10",
        "torch",
        "torch_cpu",
        *([] if options.get("py_limited_api") else ["torch_python"]),
        *more,
    ]
    for key, added in (
        ("include_dirs", includes),
        ("library_dirs", folders),
        ("libraries", libraries),
    ):
        options[key] = [*(options.get(key) or ()), *added]
    return setuptools.Extension(name, sources, *arguments, **{**options, "language": "c++"})


def _for_rocm(*arguments: Any, **options: Any) -> setuptools.Extension:
    """A `CUDAExtension` for ROCm. torch translates the sources, and this translates the flags."""
    extension: Any = _torch_original.function("CUDAExtension")(*arguments, **options)
    extension.deps = ["hip"]
    if isinstance(extension.extra_compile_args, dict):
        flags = [it.partition("=") for it in extension.extra_compile_args.get("nvcc", ())]
        extension.extra_compile_args = {
            **extension.extra_compile_args,
            "nvcc": [
                (name.replace("CUDA", "HIP", 1) if name[:1] == "-" and name[:2] != "-I" else name)
                + sign
                + value
                for name, sign, value in flags
            ],
        }
    return extension  # type: ignore[no-any-return]

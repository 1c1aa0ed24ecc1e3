"""Turns the arguments of torch's functions, and a program's settings, into the engine's request."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

import torch

from ferrule import _host, _native
from ferrule._support import arguments as _arguments
from ferrule._torch import original as _torch_original

if TYPE_CHECKING:
    from ferrule._native import Inline, Request, TorchCall


def request_for(arguments: dict[str, Any], sources: list[str], inline: Inline | None) -> Request:
    def flags(argument: str) -> list[str]:
        return _arguments.strings(argument, arguments.get(argument))

    call: TorchCall = {
        "build_folder": os.fspath(arguments["build_directory"]),
        "is_python_module": bool(arguments.get("is_python_module", True)),
        "is_standalone": bool(arguments.get("is_standalone")),
        "wants_pch": bool(arguments.get("use_pch")),
    }
    include_dirs = _arguments.strings("extra_include_paths", arguments.get("extra_include_paths"))
    request: Request = {
        **_arguments.request(arguments["name"]),
        # As in torch, `..` cancels the name before it, even that of a link.
        "sources": [os.path.abspath(source) for source in sources],
        "inline": inline,
        "deps": ["torch", "cuda"] if arguments["with_cuda"] else ["torch"],
        "cflags": flags("extra_cflags"),
        "cuda_flags": flags("extra_cuda_cflags"),
        "ldflags": flags("extra_ldflags"),
        "include_dirs": [os.path.abspath(folder.strip()) for folder in include_dirs],
        "torch_call": call,
    }
    add_settings(request)
    return request


def add_settings(request: Request) -> None:
    """Those that a program has assigned or edited, in `ferrule.torch` or in torch's module."""
    assigned = getattr(sys.modules.get("ferrule.torch"), "__dict__", {})
    if torch.version.hip:
        home, lists = assigned.get("ROCM_HOME"), ["COMMON_HIP_FLAGS", "COMMON_HIPCC_FLAGS"]
    else:
        home, lists = (
            assigned.get("CUDA_HOME") or _torch_original.assigned_cuda_home(),
            ["COMMON_NVCC_FLAGS"],
        )
    is_edited = any(name in assigned or _torch_original.setting(name) is not None for name in lists)
    common = (
        flag
        for name in lists
        for flag in (
            assigned[name] if name in assigned else getattr(_torch_original.module(), name)
        )
    )
    request["gpu_home"] = os.fspath(home) if home else None
    request["common_gpu_flags"] = " ".join(common) if is_edited else None


def search_paths(with_cuda: bool, with_torch: bool) -> tuple[list[str], list[str]]:
    def paths(with_cuda: bool) -> tuple[list[str], list[str]]:
        arguments = {"name": "", "build_directory": "", "with_cuda": with_cuda}
        return _native.search_paths(request_for(arguments, [], None), _host.describe(["torch"]))

    includes, libraries = paths(with_cuda)
    own_includes, own_libraries = ([], []) if with_torch else paths(False)
    return includes[len(own_includes) :], libraries[len(own_libraries) :]

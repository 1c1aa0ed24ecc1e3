"""Sends the compiles of builders that write ninja files through the launcher."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ferrule import _host, _native

_FLASHINFER_VARIABLES = ("FLASHINFER_CXX_LAUNCHER", "FLASHINFER_NVCC_LAUNCHER")


def _launcher() -> str | None:
    path = _host.launcher()
    return path and _native.ninja_launcher(path)


def _routed(text: bytes) -> bytes:
    launcher = _launcher()
    return _native.routed_ninja(text, launcher) if launcher else text


def patch_flashinfer(_: ModuleType) -> None:
    if launcher := _launcher():
        for name in _FLASHINFER_VARIABLES:
            os.environ.setdefault(name, launcher)


def patch_tvm_ffi(module: ModuleType) -> None:
    """It has no variable for nvcc, so its ninja file is changed on its way to the disk."""
    generate = getattr(module, "_generate_ninja_build", None)
    if generate is None or hasattr(generate, "__wrapped__"):
        return

    @functools.wraps(generate)
    def generate_routed(*arguments: Any, **options: Any) -> str:
        text = os.fsdecode(_routed(os.fsencode(generate(*arguments, **options))))
        find_toolkit = getattr(module, "_find_cuda_home", None)
        flag = find_toolkit and "-lcudart" in text and _native.run_path_flag(find_toolkit())
        return text.replace("-lcudart", f"-lcudart {flag}") if flag else text

    vars(module)["_generate_ninja_build"] = generate_routed


def routing(run_ninja: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps torch's `_run_ninja_build`, which runs the file that a program's own code wrote."""

    def run_routed(build_directory: str, *arguments: Any, **options: Any) -> Any:
        with open(os.path.join(build_directory, "build.ninja"), "r+b") as file:
            text = _routed(file.read())
            file.seek(0)
            file.write(text)
        return run_ninja(build_directory, *arguments, **options)

    return run_routed


PATCHES = {"flashinfer.jit.cpp_ext": patch_flashinfer, "tvm_ffi.cpp.extension": patch_tvm_ffi}

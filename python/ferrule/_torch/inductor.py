"""Sends the compiles of `torch.compile` through the launcher.

Inductor's settings stay as they are, since they are in the keys of its own caches.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from ferrule import _host, _native

NAME = "torch._inductor.codecache"


def patch(codecache: ModuleType) -> None:
    builder = sys.modules.get("torch._inductor.cpp_builder")
    run = getattr(builder, "run_compile_cmd", None)
    launcher = _host.launcher()
    prefix = launcher and _native.command_prefix(launcher)
    if not prefix or run is None or hasattr(run, "__wrapped__"):
        return

    @functools.wraps(run)
    def run_routed(cmd_line: str, *arguments: Any, **options: Any) -> Any:
        return run(f"env {prefix} {cmd_line}", *arguments, **options)

    vars(builder)["run_compile_cmd"] = run_routed
    precompile = getattr(codecache, "_precompile_header", None)
    if precompile is None:
        return

    @functools.wraps(precompile)
    def precompile_unless_ferrule_does(header: str, hashable_cmd_line: str, **options: Any) -> Any:
        if _native.precompiles_for_inductor(header, hashable_cmd_line):
            return None
        return precompile(header, hashable_cmd_line, **options)

    vars(codecache)["_precompile_header"] = precompile_unless_ferrule_does

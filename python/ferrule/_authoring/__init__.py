"""What an extension's author asks about it. The larger parts are imported on first use."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from ferrule import _host, _native
from ferrule._api import Build
from ferrule._support.arguments import StrPath


def kernels(extension: ModuleType | Build | StrPath) -> list[dict[str, Any]]:
    """The registers and memory that each CUDA kernel uses, with an item for each architecture."""
    import json

    found: list[dict[str, Any]] = json.loads(_native.kernels(_library(extension))[0])
    return found


def disassemble(extension: ModuleType | Build | StrPath, kernel: str, *, ptx: bool = False) -> str:
    """One kernel's machine code, which needs nvdisasm, or with `ptx` its PTX."""
    return _native.disassemble(_library(extension), kernel, bool(ptx), _host.describe([]))


def stub(module: ModuleType) -> str:
    """The text of a `.pyi` file for a loaded extension."""
    from ferrule._authoring.stubs import Stub

    if not isinstance(module, ModuleType):
        raise TypeError(f"`module` must be a loaded module, not {type(module).__name__}")
    return Stub(module).text()


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext ferrule`."""
    from ferrule._authoring import notebook

    notebook.register(shell)


def _library(extension: ModuleType | Build | StrPath) -> str:
    if isinstance(extension, ModuleType):
        if extension.__file__ is None:
            raise ValueError(f"{extension!r} was not loaded from a file")
        return extension.__file__
    return os.fspath(extension.path if isinstance(extension, Build) else extension)

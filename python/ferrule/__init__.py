"""Compile, cache and load native Python extensions."""

from ferrule._api import Build, build, build_many, compile_commands, load, load_inline
from ferrule._authoring import disassemble, kernels, stub
from ferrule._authoring import load_ipython_extension as load_ipython_extension
from ferrule._errors import BuildError, BuildTimeoutError, Error, LoadError, ToolchainError
from ferrule._install import install
from ferrule._native import VERSION as __version__

__all__ = [
    "Build",
    "BuildError",
    "BuildTimeoutError",
    "Error",
    "LoadError",
    "ToolchainError",
    "__version__",
    "build",
    "build_many",
    "compile_commands",
    "disassemble",
    "install",
    "kernels",
    "load",
    "load_inline",
    "stub",
]

"""Describes this interpreter and its packages to the engine."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING

from ferrule._support import threads as _threads

if TYPE_CHECKING:
    from ferrule._native import Host, Torch

_HEADER_PACKAGES = ("pybind11", "nanobind", "numpy")
_IMPORTED = ("nvidia", "torch", "triton")

# Before Python 3.12, a second thread can see these half loaded.
sysconfig.get_config_vars()


def describe(deps: Sequence[str]) -> Host:
    """Imports torch if `deps` names it, and nothing else."""
    names = {name.strip().lower() for name in deps}
    # The engine finds other packages on the import path.
    packages = [*names.intersection(_HEADER_PACKAGES), *filter(sys.modules.get, _IMPORTED)]
    folders = {name: _folders_of(name) for name in packages}
    has_torch = "torch" in names and (folders.get("torch") or _folders_of("torch"))
    return {
        "python_tag": _python_tag(),
        "platform": sys.platform,
        "glibc": _glibc(),
        "windows_home": sys.base_exec_prefix if sys.platform == "win32" else None,
        "compiler": sysconfig.get_config_var("CC"),
        "package_flags": sysconfig.get_config_var("CFLAGS"),
        "import_path": [entry or os.curdir for entry in sys.path if isinstance(entry, str)],
        "prefix": sys.prefix,
        "site_packages": _site_packages(),
        "include_dirs": _include_dirs(),
        "packages": folders,
        "torch": _torch() if has_torch else None,
        "background_command": _background_command(),
        "is_notebook": type(sys.stderr).__module__.startswith("ipykernel."),
        "check_stop": _threads.check_stop,
    }


def launcher() -> str | None:
    """The path of `ferrule-cc`: in a `--target` folder, the environment, or the user's folder."""
    site = os.path.dirname(os.path.dirname(__file__))
    folders = [
        os.path.join(site, "bin"),
        # Under `ferrule run`, this Python may belong to another environment.
        os.path.normpath(os.path.join(site, "../../../bin")),
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", f"{os.name}_user"),
        os.path.join(sys.base_prefix, "bin"),
    ]
    return next(filter(os.path.isfile, (os.path.join(it, "ferrule-cc") for it in folders)), None)


@functools.cache
def _python_tag() -> str:
    # Windows has no `abiflags`.
    threading = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return f"{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', threading)}"


@functools.cache
def _glibc() -> str | None:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    except (AttributeError, OSError, ValueError):
        return None


@functools.cache
def _site_packages() -> str:
    return sysconfig.get_path("platlib")


@functools.cache
def _include_dirs() -> list[str]:
    # Debian's default scheme points into /usr/local, where the headers are not.
    paths = sysconfig.get_paths("nt" if os.name == "nt" else "posix_prefix")
    general, specific = paths["include"], paths["platinclude"]
    has_config = os.path.exists(os.path.join(general, "pyconfig.h"))
    return [general] if has_config else [general, specific]


def _folders_of(package: str) -> list[str]:
    if package in sys.modules:
        folders = getattr(sys.modules[package], "__path__", None)
    else:
        spec = importlib.util.find_spec(package)
        folders = spec.submodule_search_locations if spec else None
    return [os.path.abspath(folder) for folder in folders or ()]


def _torch() -> Torch:
    import torch

    root, loader, pybind11_abi = _static_facts_of(torch)
    return {
        "root": root,
        "loader": loader,
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "hip": torch.version.hip,
        "rocm": getattr(torch.version, "rocm", None),
        "built_for": (torch.version.hip and torch._C._cuda_getArchFlags()) or "",
        "cxx11_abi": bool(getattr(torch._C, "_GLIBCXX_USE_CXX11_ABI", True)),
        "pybind11_abi": pybind11_abi,
        "gpus": _torch_gpus,
        "amd_gpus": _torch_amd_gpus if torch.version.hip else None,
    }


@functools.cache
def _static_facts_of(torch: ModuleType) -> tuple[str, str, list[tuple[str, str]]]:
    parts = [f"PYBIND11_{part}" for part in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")]
    values = [(part, getattr(torch._C, f"_{part}", None)) for part in parts]
    return (
        # An editable torch keeps its built files apart from its Python.
        os.path.dirname(torch._C.__file__),
        os.path.join(torch.__path__[0], "utils", "cpp_extension.py"),
        [(part, value) for part, value in values if value is not None],
    )


def _torch_gpus() -> list[tuple[int, int]]:
    cuda = importlib.import_module("torch").cuda
    count = cuda.device_count() if cuda.is_available() else 0
    return [cuda.get_device_capability(index) for index in range(count)]


def _torch_amd_gpus() -> list[str]:
    cuda = importlib.import_module("torch").cuda
    return [cuda.get_device_properties(index).gcnArchName for index in range(cuda.device_count())]


@functools.cache
def _background_command() -> list[str]:
    # In an embedded or frozen interpreter, `sys.executable` is the application itself.
    executable = sys.executable or ""
    if getattr(sys, "frozen", False) or not os.path.basename(executable).startswith("python"):
        return []
    return [executable, "-S", os.path.join(os.path.dirname(__file__), "_support", "background.py")]

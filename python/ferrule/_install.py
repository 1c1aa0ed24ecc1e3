"""Makes an unmodified torch, Triton, tvm-ffi and flashinfer build with Ferrule."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

from ferrule._startup import _ferrule_hook

_TORCH_NAMES = (
    "load",
    "load_inline",
    "BuildExtension",
    "CppExtension",
    "CUDAExtension",
    "include_paths",
    "library_paths",
    "_jit_compile",
    "_import_module_from_library",
    "_get_cuda_arch_flags",
)
_TRITON_NAMES = (
    "compile_module_from_src",
    "compile_module_from_file",
    "compile_so_from_src",
    "compile_so_from_file",
    "_build",
    # triton-windows has a `libcuda_dirs` of its own that works.
    *(["libcuda_dirs"] if sys.platform == "linux" else []),
)


def install() -> None:
    """Make torch, Triton, tvm-ffi and flashinfer build with Ferrule, imported yet or not."""
    _ferrule_hook.add(_ferrule_hook.FerruleFinder(patch))
    replacements = {}
    for name in _ferrule_hook.TARGETS:
        if name in sys.modules:
            replacements.update(patch(sys.modules[name]))
    # Patch the modules that have imported a function by name too, since they hold the original.
    for module in list(sys.modules.values()) if replacements else ():
        names = vars(module) if issubclass(type(module), ModuleType) else {}
        names.update(
            {
                key: replacements[id(old)]
                for key, old in list(names.items())
                if id(old) in replacements
            }
        )


def patch(module: ModuleType) -> dict[int, object]:
    """Puts Ferrule's functions into `module`, and gives them by the `id` of what they replaced."""
    from ferrule._support import ninja_builders
    from ferrule._torch import inductor
    from ferrule._torch import original as _torch_original

    through_launcher = {**ninja_builders.PATCHES, inductor.NAME: inductor.patch}
    if module.__name__ in through_launcher:
        through_launcher[module.__name__](module)
        return {}
    is_torch = module.__name__ == _torch_original.NAME
    ours = importlib.import_module("ferrule.torch" if is_torch else "ferrule.triton")
    replacements = {}
    for name in _TORCH_NAMES if is_torch else _TRITON_NAMES:
        if name == "BuildExtension" and name not in vars(module) and "__getattr__" in vars(module):
            _replace_on_first_use(module, name, ours)
            continue
        old, new = getattr(module, name, None), getattr(ours, name)
        # Leave a function alone if the program has already replaced it.
        if getattr(old, "__module__", None) != module.__name__ or old is new:
            continue
        if is_torch and name in _torch_original.HOOKS and not _torch_original.is_own(old):
            continue
        _torch_original.replaced[module.__name__, name] = old
        replacements[id(old)] = new
        setattr(module, name, new)
    if is_torch:
        _give_toolkit(vars(module), ours)
    return replacements


def _give_toolkit(names: dict[str, Any], ours: ModuleType) -> None:
    """Where torch has found no toolkit, or only the folder of `ferrule run`, it gets Ferrule's."""
    from ferrule import _native

    def is_own(home: str | None) -> bool:
        return home is not None and not _native.is_wrappers(home)

    if not is_own(names.get("CUDA_HOME")):
        names["CUDA_HOME"] = ours.CUDA_HOME
    find = names.get("_find_cuda_home")
    if find and find.__module__ == names["__name__"]:
        names["_find_cuda_home"] = lambda: home if is_own(home := find()) else ours.CUDA_HOME


def _replace_on_first_use(module: ModuleType, name: str, ours: ModuleType) -> None:
    """Newer torches make a name only when it is used, since that imports Cython."""
    from ferrule._torch import original as _torch_original

    own = vars(module)["__getattr__"]

    def __getattr__(wanted: str) -> object:
        value = own(wanted)
        if wanted == name:
            _torch_original.replaced[module.__name__, name] = value
            value = vars(module)[name] = getattr(ours, name)
        return value

    if own.__module__ == module.__name__:
        vars(module)["__getattr__"] = __getattr__

"""Access to torch's own `cpp_extension`, whose slow import is put off until it is needed."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeVar, cast

from ferrule import _messages, _native
from ferrule._errors import BuildError

F = TypeVar("F", bound=Callable[..., Any])

NAME = "torch.utils.cpp_extension"

# The functions of torch's that programs replace to change what gets built. Ignoring such a
# replacement would build the wrong code.
HOOKS = (
    "_write_ninja_file",
    "_write_ninja_file_and_build_library",
    "_write_ninja_file_to_build_library",
    "_run_ninja_build",
    "_prepare_ldflags",
    "_get_cuda_arch_flags",
    "_get_build_directory",
    "get_default_build_root",
    "get_cxx_compiler",
    "include_paths",
)
_SINCE_2_7 = (
    "sycl_sources",
    "extra_sycl_cflags",
    "with_sycl",
    "no_implicit_headers",
    "gil_not_used",
)

# The originals that `install` replaced, by the module's name and the function's.
replaced: dict[tuple[str, str], Any] = {}
_thread = threading.local()


def module() -> ModuleType:
    return importlib.import_module(NAME)


def function(name: str) -> Any:
    """torch's own function of this name, even after `install` has replaced it."""
    current = getattr(module(), name)
    is_ours = getattr(current, "__module__", "").startswith("ferrule.")
    return replaced.get((NAME, name), current) if is_ours else current


def in_installed_order(function: F) -> F:
    """Gives `function` the installed torch's positional arguments. 2.7 put SYCL's among them."""
    torch = sys.modules["torch"]
    if _native.has_sycl_arguments(os.path.join(torch.__path__[0], "utils", "cpp_extension.py")):
        return function
    import inspect

    signature = inspect.signature(function)
    parameters = [
        it.replace(kind=it.KEYWORD_ONLY) if it.name in _SINCE_2_7 else it
        for it in signature.parameters.values()
    ]
    older = signature.replace(parameters=sorted(parameters, key=lambda it: it.kind))

    @functools.wraps(function)
    def reordered(*arguments: Any, **options: Any) -> Any:
        return function(**older.bind(*arguments, **options).arguments)

    vars(reordered)["__signature__"] = older
    return cast(F, reordered)


def is_building() -> bool:
    """Whether this thread is in a build that Ferrule has handed over to torch."""
    return bool(getattr(_thread, "is_building", False))


def is_own(function: object) -> bool:
    """Whether a function is torch's or Ferrule's, and not a program's replacement.

    This goes by the file of its code, since wrappers copy the name.
    """
    homes = NAME, "ferrule.torch", "ferrule._support.ninja_builders"
    return any(_is_defined_in(function, home) for home in homes)


def _is_defined_in(function: object, module_name: str) -> bool:
    code, home = getattr(function, "__code__", None), sys.modules.get(module_name)
    return bool(code and home and code.co_filename == home.__file__)


def replaced_hooks() -> list[str]:
    defined = vars(sys.modules[NAME]) if NAME in sys.modules else {}
    return [name for name in HOOKS if name in defined and not is_own(defined[name])]


def setting(name: str) -> Any:
    """A variable of torch's module, or `None` if that is not imported and so is unchanged."""
    return getattr(sys.modules.get(NAME), name, None)


def assigned_cuda_home() -> str | None:
    """torch's `CUDA_HOME`, if a program has put something else there than torch's own guess."""
    home: str | None = getattr(sys.modules.get(NAME), "CUDA_HOME", None)
    if home is None or os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return None
    import shutil

    beside_nvcc = os.path.dirname(os.path.dirname(shutil.which("nvcc") or ""))
    return None if home in (beside_nvcc, "/usr/local/cuda") else home


def _route_compiles() -> None:
    """Sends the compiles of the builds that torch takes over through the launcher."""
    from ferrule._support import ninja_builders

    run_ninja = getattr(module(), "_run_ninja_build", None)
    if run_ninja and replaced_hooks() and _is_defined_in(run_ninja, NAME):
        vars(module())["_run_ninja_build"] = ninja_builders.routing(run_ninja)


def hand_over(
    reason: str, entry: str, arguments: Mapping[str, Any], assigned: Mapping[str, Any]
) -> Any:
    """Lets torch do a build, with what was assigned in `ferrule.torch` assigned there too."""
    name, original = arguments["name"], module()
    build = function(entry)
    if _is_defined_in(getattr(build, "__wrapped__", build), "ferrule.torch"):
        raise BuildError(
            f"Error building extension '{name}': {reason}, so torch must build it, but torch's "
            f"`{entry}` has been replaced by Ferrule's"
        )
    _messages.warn(f"{reason}, so torch builds '{name}' itself")
    _route_compiles()
    # Older versions lack some arguments, which is harmless while they are unused.
    known = build.__code__.co_varnames
    given = {key: value for key, value in arguments.items() if key in known or value}
    saved = {key: getattr(original, key, None) for key in assigned}
    vars(original).update(assigned)
    try:
        _thread.is_building = True
        return build(**given)
    finally:
        _thread.is_building = False
        vars(original).update(saved)


def hand_over_package(reason: str, command: Any) -> None:
    """Lets torch's `BuildExtension` go on from where Ferrule's is."""
    _messages.warn(f"{reason}, so torch builds this package itself")
    _route_compiles()
    own = function("BuildExtension")(command.distribution, use_ninja=command.use_ninja)
    vars(own).update(vars(command), use_ninja=own.use_ninja)
    own.get_ext_filename = command.get_ext_filename
    own.build_extensions()

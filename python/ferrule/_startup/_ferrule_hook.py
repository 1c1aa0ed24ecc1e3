"""Watches for the imports of the modules that Ferrule stands in for."""

from __future__ import annotations

import sys

# This avoids importing `typing`, the slowest import of a process that never builds.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

TARGETS = (
    "torch.utils.cpp_extension",
    "torch._inductor.codecache",
    "triton.runtime.build",
    "triton.common.build",
    "triton.backends.nvidia.driver",
    "flashinfer.jit.cpp_ext",
    "tvm_ffi.cpp.extension",
)


class FerruleFinder:
    """An import hook that patches each module in `TARGETS` as soon as that module has run."""

    def __init__(self, patch: Callable[[ModuleType], object]) -> None:
        self.patch = patch

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in TARGETS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (it.find_spec(name, path, target) for it in later if hasattr(it, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        run = spec.loader.exec_module

        def run_and_patch(module: ModuleType) -> None:
            run(module)
            # Check the name, since a zip file has one loader for all of its modules.
            if module.__name__ == name:
                self.patch(module)

        vars(spec.loader)["exec_module"] = run_and_patch
        return spec


def add(finder: FerruleFinder) -> None:
    # Compare by name: this file is imported under two names, so the class may exist twice.
    if not any(type(other).__name__ == "FerruleFinder" for other in sys.meta_path):
        sys.meta_path.insert(0, finder)

"""Every Python under `ferrule run` runs this. It imports Ferrule only once a loader is imported."""

import os
import sys

import _ferrule_hook  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_FOLDER = os.path.dirname(__file__)


def _patch(module: "ModuleType") -> None:
    """Patches `module`. If this Python has no Ferrule, the one beside this file is used."""
    import importlib.util

    if not importlib.util.find_spec("ferrule"):
        file = os.path.join(os.path.dirname(_FOLDER), "__init__.py")
        spec = importlib.util.spec_from_file_location("ferrule", file)
        assert spec and spec.loader
        sys.modules["ferrule"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules["ferrule"])
        except ImportError as error:
            del sys.modules["ferrule"]
            print(
                f"ferrule: not used, since {sys.executable} cannot import it: {error}",
                file=sys.stderr,
            )
            return
    importlib.import_module("ferrule._install").patch(module)


def _run_the_users_own() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)


if sys.version_info >= (3, 9):  # noqa: UP036
    _ferrule_hook.add(_ferrule_hook.FerruleFinder(_patch))
_run_the_users_own()

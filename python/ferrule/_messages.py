"""Prints the engine's messages through Python's streams, the only ones that notebooks show."""

import sys
import warnings

from ferrule._support import threads as _threads


def tell(text: str) -> None:
    if sys.stderr is not None:
        print(text, file=sys.stderr, flush=True)


def overwrite(text: str) -> None:
    """Prints part of a progress line, which starts by going back to the line's start."""
    print(text, end="", file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Prints on standard output, where torch's loader prints commands and their output."""
    if sys.stdout is not None:
        print(text, flush=True)


def warn(text: str) -> None:
    """Issues a warning that points at the caller's line, however deep in Ferrule it arose."""
    level, frame = 1, sys._getframe()
    while frame.f_back and _is_ferrules(frame.f_globals.get("__package__")):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"ferrule: {text}", stacklevel=level)


def program_files() -> list[tuple[str, str]]:
    """The name and text of each file or notebook cell that led to this call, innermost first."""
    import linecache

    names = {name: None for name, package in _threads.calling_files() if not _is_ferrules(package)}
    # IPython has a temporary file for each cell, and a name for it that its user knows.
    cells = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    shown = getattr(getattr(cells, "compile", None), "format_code_name", lambda _: None)
    return [(" ".join(shown(it) or [it]), "".join(linecache.getlines(it))) for it in names]


def _is_ferrules(package: object) -> bool:
    return str(package).partition(".")[0] == __package__

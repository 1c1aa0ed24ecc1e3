"""Where the engine's words go. Notebooks show `sys.stderr`, but not the process's own."""

import sys
import warnings


def tell(text: str) -> None:
    if sys.stderr is not None:
        print(text, file=sys.stderr, flush=True)


def show(text: str) -> None:
    """torch has the commands and their output on standard output."""
    if sys.stdout is not None:
        print(text, flush=True)


def warn(text: str) -> None:
    """Points at the caller's line, however deep in this package the warning arose."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(f"ferrule: {text}", stacklevel=level)

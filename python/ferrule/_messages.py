"""Prints the engine's messages through Python's streams, the only ones that notebooks show."""

import sys
import warnings
from types import FrameType


def tell(text: str) -> None:
    if sys.stderr is not None:
        print(text, file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Prints on standard output, where torch's loader prints commands and their output."""
    if sys.stdout is not None:
        print(text, flush=True)


def warn(text: str) -> None:
    """Issues a warning that points at the caller's line, however deep in Ferrule it arose."""
    level, frame = 1, sys._getframe()
    while frame.f_back and _is_ferrules(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"ferrule: {text}", stacklevel=level)


def _is_ferrules(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).partition(".")[0] == __package__

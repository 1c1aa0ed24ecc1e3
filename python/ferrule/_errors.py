"""The exceptions. Bad arguments raise Python's own instead."""

from __future__ import annotations

from pathlib import Path


class Error(Exception):
    """The base of Ferrule's exceptions."""

    __module__ = "ferrule"

    hint: str | None = None
    """What to do about it, if that is known."""


class BuildError(Error, RuntimeError):
    """An extension could not be built."""

    __module__ = "ferrule"

    diagnostic: str = ""
    """The first real error."""
    command: str | None = None
    """The command that failed, ready for a shell."""
    output: str | None = None
    """All that the command printed."""
    log_path: Path | None = None


# An OSError too, as torch's is when it finds no CUDA.
class ToolchainError(BuildError, OSError):
    """A compiler, toolkit or package is missing or unfit."""

    __module__ = "ferrule"


class BuildTimeoutError(BuildError, TimeoutError):
    """A build reached its time limit, and its compilers were ended."""

    __module__ = "ferrule"


class LoadError(Error, ImportError):
    """An extension was built, but does not load."""

    __module__ = "ferrule"

"""Rebuilds an editable package's extensions as they are imported.

A copy of this file goes into site-packages, with a call of `Rebuilder` at its end. Each Python that
starts there runs it, so it imports Ferrule only once an extension is asked for.
"""

from __future__ import annotations

import sys


class Rebuilder:
    """An import hook that brings a library up to date, and leaves finding it to the next hook."""

    def __init__(self, extensions: dict[str, dict[str, object]]) -> None:
        self.extensions = extensions
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name not in self.extensions or name in sys.modules:
            return
        try:
            from ferrule._setuptools import editable
        except ModuleNotFoundError:
            import warnings

            warnings.warn(f"'{name}' is not rebuilt, since Ferrule is not installed", stacklevel=2)
        else:
            editable.rebuild(self.extensions[name])

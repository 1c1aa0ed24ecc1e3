"""Brings the arguments of the public functions into the shapes that the engine takes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Union

if TYPE_CHECKING:
    from ferrule._native import Request

StrPath = Union[str, "os.PathLike[str]"]
Paths = Union[StrPath, Iterable[StrPath]]
Texts = Union[str, bytes, Iterable[Union[str, bytes]]]
Functions = Union[str, Iterable[str], Mapping[str, str]]


def items(argument: str, value: object) -> list[object]:
    """Makes a list of an argument, which may also be a single item, or None for no items."""
    if value is None:
        return []
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, (str, bytes, os.PathLike)):
        return [value]
    if not isinstance(value, Iterable) or isinstance(value, Mapping):
        raise TypeError(f"`{argument}` must be a string or a list, not {type(value).__name__}")
    # A set's order changes from one process to the next, and so would the key.
    return sorted(value, key=str) if isinstance(value, (set, frozenset)) else list(value)


def strings(argument: str, value: object) -> list[str]:
    found = []
    for item in items(argument, value):
        if not isinstance(item, (str, bytes, os.PathLike)):
            raise TypeError(f"`{argument}` must hold strings or paths, not {item!r}")
        found.append(os.fsdecode(item))
    return found


def texts(argument: str, value: object) -> list[bytes]:
    found = []
    for item in items(argument, value or None):
        if not isinstance(item, (str, bytes)):
            raise TypeError(f"`{argument}` must hold source text, not {item!r}")
        found.append(item.encode(errors="surrogateescape") if isinstance(item, str) else item)
    return found


def functions(value: Functions | None) -> list[tuple[str, str]] | None:
    """Names with their docstrings. As in torch, a bare name is its own docstring."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        return list(zip(strings("functions", list(value)), map(str, value.values())))
    return [(name, name) for name in dict.fromkeys(strings("functions", value))]


def name(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"`name` must be a string, not {type(value).__name__}")
    return value


def timeout(value: object) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"`timeout` must be a number of seconds, not {type(value).__name__}")
    if not 0.001 <= value < 1e6:
        raise ValueError(f"`timeout` must be from 0.001 to below a million seconds, not {value}")
    return float(value)


def request(extension: object) -> Request:
    """A request with only its name filled in."""
    return {
        "name": name(extension),
        "sources": [],
        "inline": None,
        "deps": [],
        "cflags": [],
        "cuda_flags": [],
        "ldflags": [],
        "include_dirs": [],
        "cuda_archs": None,
        "torch_call": None,
        "package_call": None,
        "gpu_home": None,
        "common_gpu_flags": None,
        "force": False,
        "timeout": None,
        "is_in_batch": False,
    }

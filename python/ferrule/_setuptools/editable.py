"""Lets an editable install rebuild its extensions on import. It does not import setuptools."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferrule import _host, _messages, _native
from ferrule._errors import BuildError
from ferrule._support import arguments as _arguments

if TYPE_CHECKING:
    from ferrule._native import Request

_SCRIPTS = ("setup.py", "setup.cfg", "pyproject.toml")
# These chose the install's tools and GPUs, and often are set for that one command.
_VARIABLES = """CC CXX CUDA_HOME CUDA_PATH ROCM_HOME ROCM_PATH TORCH_CUDA_ARCH_LIST
    PYTORCH_ROCM_ARCH NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS"""


def write_hook(folder: str, project: str, extensions: dict[str, tuple[str, Request]]) -> None:
    """Adds the hook to the unpacked wheel in `folder`. `extensions` has each library's path."""
    scripts = {it: os.stat(it).st_mtime_ns for it in _SCRIPTS if os.path.exists(it)}
    variables = {it: os.environ[it] for it in _VARIABLES.split() if it in os.environ}
    common = {"version": 1, "project": os.getcwd(), "scripts": scripts, "variables": variables}
    records = {
        name: {
            **common,
            "file": os.path.abspath(file),
            "request": request,
            "outside": _outside(request),
        }
        for name, (file, request) in extensions.items()
    }
    module = "_ferrule_editable_" + re.sub(r"\W", "_", project, flags=re.ASCII)
    hook = Path(__file__).with_name("editable_hook.py").read_text()
    os.makedirs(folder, exist_ok=True)
    Path(folder, f"{module}.py").write_text(f"{hook}\n\nRebuilder({records!a})\n")
    Path(folder, f"{module}.pth").write_text(f"import {module}\n")


def _outside(request: Request) -> list[str]:
    """The sources and folders outside the project that the build needs. pip's are soon deleted."""
    call = request["package_call"]
    flags = [*(call["common_flags"] if call else ()), *request["cflags"], *request["ldflags"]]
    paths = [*request["sources"], *(it[2:] for it in flags if it.startswith(("-I", "-L")))]
    project = os.path.join(os.getcwd(), "")
    return [
        it
        for it in paths
        if os.path.isabs(it) and os.path.exists(it) and not it.startswith(project)
    ]


def rebuild(record: dict[str, Any]) -> None:
    """Installed hooks call this by its name, with the records of whichever Ferrule wrote them."""
    project, file = record["project"], record["file"]
    for name, time in record["scripts"].items():
        script = os.path.join(project, name)
        if os.path.exists(script) and os.stat(script).st_mtime_ns != time:
            _messages.warn(f"`{script}` has changed: run `pip install -e` again to apply that")
    for path in record["outside"]:
        if not os.path.exists(path):
            remedy = "run `pip install --no-build-isolation -e` to install it again"
            _messages.warn(
                f"'{record['request']['name']}' is not rebuilt, since `{path}` is gone: {remedy}"
            )
            return
    request = _arguments.request(record["request"]["name"])
    request.update(record["request"])
    host, variables = _host.describe(request["deps"]), record["variables"]
    output = _native.translate_again(
        sys.executable, project, variables, request["sources"], file, host
    )
    if output is not None:
        raise BuildError(f"Error translating the Cython files in `{project}`:\n{output}")
    _native.build_into(file, project, variables, request, host, False)
    # Python remembers a folder's listing, from which the library may have been missing.
    sys.path_importer_cache.pop(os.path.dirname(file), None)

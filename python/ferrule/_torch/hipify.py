"""Has torch's hipify translate CUDA sources for a ROCm build of torch."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
from typing import Any

import torch

from ferrule import _host, _native


def translate(sources: list[str], folder: str, include_dirs: list[str], verbose: bool) -> list[str]:
    """Translates the sources, and gives the files to compile. Each is beside its original."""
    hipify: Any = importlib.import_module("torch.utils.hipify.hipify_python")
    os.makedirs(folder, exist_ok=True)
    rocm = _native.rocm_home(_host.describe([]))
    left_alone = [
        os.path.dirname(torch.__file__),
        *([os.path.join(rocm, "include")] if rocm else []),
    ]
    # Take a lock, or the ranks of a distributed job would read each other's half-written files.
    with _native.NamedLock("hipify"), contextlib.ExitStack() as quiet:
        if not verbose:
            quiet.enter_context(contextlib.redirect_stdout(io.StringIO()))
            quiet.enter_context(contextlib.redirect_stderr(io.StringIO()))
        # Clear hipify's record of the headers that it has seen, or it would miss an edit to one.
        hipify.HIPIFY_FINAL_RESULT.clear()
        results = hipify.hipify(
            project_directory=folder,
            output_directory=folder,
            header_include_dirs=include_dirs,
            extra_files=sources,
            ignores=[os.path.join(home, "*") for home in left_alone],
            show_detailed=verbose,
            show_progress=verbose,
            is_pytorch_extension=True,
        )
        return [getattr(results.get(path), "hipified_path", None) or path for path in sources]

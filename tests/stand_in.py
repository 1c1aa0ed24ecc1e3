"""A small library in the place of torch. Its prelude, and a plain compile, take only seconds."""

import os

from support import run, write

PACKAGE = """
import types
__version__ = "2.16.0"
version = types.SimpleNamespace(cuda="%s", hip=None)
_C = types.SimpleNamespace(__file__=__file__)
"""
LIBRARIES = "c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python"


def make_library(site, header, cuda="13.2"):
    """Gives the folder for PYTHONPATH. `header` is the text of <torch/extension.h>."""
    write(site / "torch/__init__.py", PACKAGE % cuda)
    write(site / "torch/include/torch/extension.h", header)
    (site / "torch/lib").mkdir()
    for name in LIBRARIES:
        library = site / f"torch/lib/lib{name}.so"
        run("cc", "-shared", f"-Wl,-soname,{library.name}", "-x", "c", os.devnull, "-o", library)
    return site

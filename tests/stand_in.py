"""A small library in the place of torch. Its prelude, and a plain compile, take only seconds."""

import contextlib
import os
from pathlib import Path

from support import run, run_python, wait_until, wheel_toolkit, write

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


def use_library(site, header, monkeypatch):
    """Makes the library, and has the test's builds use it. Gives its folder of headers."""
    monkeypatch.setenv("PYTHONPATH", str(make_library(site, header)), prepend=os.pathsep)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    return site / "torch/include"


def value_of(library, is_cuda):
    """What `value()` gives in a library that was built against the one in use."""
    needed = [*Path(os.environ["PYTHONPATH"].split(os.pathsep)[0]).glob("torch/lib/*")]
    needed += wheel_toolkit().glob("lib/libcudart.so.*") if is_cuda else []
    code = f"import ctypes\nprint([*map(ctypes.CDLL, {[*map(str, needed), library]})][-1].value())"
    return int(run_python(code))


def padding(size):
    """This many bytes of declarations that nothing uses. Another size gives other names."""
    return "".join(
        f"namespace unused {{ int {'n' * 960}{size + it}(); }}\n" for it in range(size // 1000)
    )


def wait_for_makers():
    """Returns once no background process works for this test's cache."""
    own = f"FERRULE_CACHE_DIR={os.environ['FERRULE_CACHE_DIR']}\0".encode()

    def is_maker(process):
        with contextlib.suppress(OSError):
            is_background = b"background.py" in (process / "cmdline").read_bytes()
            return is_background and own in (process / "environ").read_bytes()

    wait_until(lambda: not any(map(is_maker, Path("/proc").glob("[0-9]*"))))

"""Ferrule's defaults are those of the installed torch. Each side builds the same source."""

import json
import os
import sys
from pathlib import Path

import pytest

import ferrule
from support import need_old_torch, need_package, need_tool, run, write

SOURCE = """
#define QUOTED_AS_IS(text) #text
#define QUOTED(text) QUOTED_AS_IS(text)
extern "C" const char *facts() {
  return QUOTED(__cplusplus|Py_LIMITED_API|TORCH_EXTENSION_NAME|TORCH_API_INCLUDE_EXTENSION_H|WHO|
                PYBIND11_COMPILER_TYPE|_GLIBCXX_USE_CXX11_ABI);
}
"""
COMPARE = """
import ctypes, glob, inspect, json, os, setuptools, torch, ferrule.torch
from torch.utils import cpp_extension

def facts(library):
    function = ctypes.CDLL(os.path.abspath(library)).facts
    function.restype = ctypes.c_char_p
    return function().decode()

def answers(module):
    folder = module.__name__.partition(".")[0] + "_side"
    os.mkdir(folder)
    found = {}
    for name in "load", "load_inline":
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        found[name] = [it.name for it in parameters if it.kind != it.KEYWORD_ONLY]
    given = {"name": "jit", "sources": ["main.cpp"], "extra_cflags": ["-DWHO=positional"]}
    given.update(build_directory=folder, is_python_module=False, keep_intermediates=True)
    defaults = inspect.signature(cpp_extension.load).parameters
    module.load(*(given.get(name, it.default) for name, it in defaults.items()))
    found["jit"] = facts(f"{folder}/jit.so")
    for name, is_limited in ("whole", False), ("limited", True):
        flags = ["-DWHO=flag", "-DTORCH_EXTENSION_NAME=mine", "-UTORCH_API_INCLUDE_EXTENSION_H"]
        options = {"define_macros": [("WHO", "macro")], "extra_compile_args": flags}
        options.update(py_limited_api=is_limited)
        setuptools.setup(
            ext_modules=[module.CppExtension(name, ["main.cpp"], **options)],
            cmdclass={"build_ext": module.BuildExtension},
            script_args=["build_ext", "-b", folder, "-t", f"{folder}/{name}"],
        )
        found[name] = facts(*glob.glob(f"{folder}/{name}*.so"))
    del os.environ["TORCH_EXTENSIONS_DIR"]
    found["folder"] = module._get_build_directory("name", False)
    os.environ["TORCH_EXTENSIONS_DIR"] = folder
    return found

print(json.dumps([torch.__version__, answers(ferrule.torch), answers(cpp_extension)]))
"""


@pytest.mark.parametrize(
    "version, python",
    [
        pytest.param("2.4", "torch-2.4.1/bin/python", marks=pytest.mark.exhaustive),
        pytest.param("2.6", "python-3.9/bin/python", marks=pytest.mark.exhaustive),
        pytest.param("2.8", "torch-2.8.0/bin/python", marks=pytest.mark.exhaustive),
        ("", None),
    ],
    ids=["2.4", "2.6", "2.8", "newest"],
)
def test_arguments_standard_and_macros(version, python, tmp_path, monkeypatch):
    need_package("torch")
    if version == "2.6":
        need_old_torch()
    (tmp_path / "site").mkdir()
    (tmp_path / "site/ferrule").symlink_to(Path(ferrule.__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # torch's own side needs ninja.
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=":")
    write(tmp_path / "main.cpp", SOURCE)
    printed = run(need_tool(python) if python else sys.executable, "-c", COMPARE)
    found, ours, theirs = json.loads(printed.splitlines()[-1])
    assert found.startswith(version) and "|positional|" in ours["jit"]
    # Arguments of later versions may follow.
    del ours["load_inline"][len(theirs["load_inline"]) :]
    assert ours == theirs

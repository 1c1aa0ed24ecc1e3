"""Editable installs that rebuild on import."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import module_text, need_package, need_tool, run, write

SETUP = """from setuptools import setup
from ferrule import wheels
setup(
    name="my-pkg",
    packages=["pkg"],
    ext_modules=[wheels.Extension("pkg.tiny", ["tiny.c"], include_dirs=["include"])],
    cmdclass={"build_ext": wheels.BuildExtension.with_options(rebuild_on_import=True)},
)
"""
PIP = sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-deps", "--no-index"


@pytest.fixture
def package():
    need_package("setuptools")
    root = Path("it's caf\xe9").absolute()
    write(root / "setup.py", SETUP)
    write(
        root / "pyproject.toml",
        '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"',
    )
    write(root / "pkg/__init__.py")
    write(root / "tiny.c", module_text())
    write(root / "include/value.h", "#define VALUE 1")
    return root


def imported(first=""):
    code = f"import site, sys; site.addsitedir('site'); {first}\n"
    code += "from pkg import tiny; print(tiny.value())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    return done.stdout.strip(), done.stderr


def test_an_edit_is_seen_at_the_next_import(package):
    run(*PIP, "--target", "site", "--editable", package)
    (library,) = package.glob("pkg/*.so")
    before = library.stat().st_ino
    assert imported() == ("1", "") and library.stat().st_ino == before

    write(package / "include/value.h", "#define VALUE 2")
    value, printed = imported("sys.modules['ferrule'] = None")
    assert value == "1" and "'pkg.tiny' is not rebuilt, since Ferrule is not installed" in printed
    assert imported() == ("2", "")
    library.unlink()
    assert imported() == ("2", "")

    os.utime(package / "setup.py", (0, 0))
    assert "setup.py` has changed: run `pip install -e` again" in imported()[1]
    write(package / "include/value.h", "#define VALUE missing")
    value, printed = imported()
    assert value == "" and "ferrule.BuildError" in printed


def test_an_ordinary_install_has_no_hook(package):
    run(*PIP, "--target", "site", package)
    assert not list(Path("site").glob("_ferrule*")) and imported() == ("1", "")


def test_the_installs_compiler_and_folders_are_remembered(package, spy, tmp_path, monkeypatch):
    (tmp_path / "isolated").mkdir()
    write(package / "setup.py", SETUP.replace('"include"', f'"include", "{tmp_path}/isolated"'))
    run(*PIP, "--target", "site", "--editable", package)
    monkeypatch.delenv("CC")
    write(package / "include/value.h", "#define VALUE 2")
    assert imported() == ("2", "") and len(spy.started()) == 2
    (tmp_path / "isolated").rmdir()
    value, printed = imported()
    assert value == "2" and f"is not rebuilt, since `{tmp_path}/isolated` is gone" in printed


def test_cython_translates_again_with_the_options_of_setup_py(package, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(need_tool("cython")), prepend=":")
    monkeypatch.setenv("CFLAGS", "-O0")
    sources = '[wheels.Extension("pkg.tiny", ["tiny.c"], include_dirs=["include"])]'
    cythonized = (
        f"cythonize({sources.replace('.c', '.pyx')}, compiler_directives=dict(cdivision=True))"
    )
    write(
        package / "setup.py",
        "from Cython.Build import cythonize\n" + SETUP.replace(sources, cythonized),
    )
    (package / "tiny.c").unlink()
    write(package / "tiny.pyx", 'include "a.pxi"\ndef value():\n    return a // 2\n')
    write(package / "a.pxi", "cdef int a = -3\n")
    run(*PIP, "--target", "site", "--editable", package)
    assert imported() == ("-1", "")
    write(package / "a.pxi", "cdef int a = -5\n")
    assert imported() == ("-2", "")
    write(package / "a.pxi", "cdef int a =\n")
    value, printed = imported()
    assert value == "" and "BuildError: Error translating" in printed and "a.pxi:1" in printed

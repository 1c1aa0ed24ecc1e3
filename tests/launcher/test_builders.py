"""`ferrule run` with the real build tools of Python packages, each in its isolated environment."""

import sys
from pathlib import Path

import pytest

from support import counts, module_text, need_program, run, run_ferrule, run_python, script, write

FERRULE_RUN = sys.executable, "-m", "ferrule", "run", "--"
# This header is in the isolated environment, whose path is new in every build.
SOURCE = module_text('#include <pybind11/conduit/wrap_include_python_h.h>\n#include "value.h"')
PYPROJECT = """[build-system]
requires = ["pybind11==3.0.1", %s]
build-backend = "%s"
[project]
name = "tiny"
version = "1"
"""
SETUP = """import os, pybind11, setuptools
folders = [os.path.abspath("include"), pybind11.get_include()]
extension = setuptools.Extension("tiny", ["%s"], include_dirs=folders)
setuptools.setup(packages=[], ext_modules=[extension])
"""
SETUPTOOLS = {
    "pyproject.toml": PYPROJECT % ('"setuptools==80.9.0"', "setuptools.build_meta"),
    "setup.py": SETUP % "tiny.c",
    "tiny.c": SOURCE,
}
CYTHON = {
    "pyproject.toml": PYPROJECT
    % ('"setuptools==80.9.0", "cython==3.1.4"', "setuptools.build_meta"),
    "setup.py": SETUP % "tiny.pyx",
    "tiny.pyx": 'cdef extern from "value.h":\n    int VALUE\ndef value():\n    return VALUE\n',
}
SCIKIT_BUILD = {
    "pyproject.toml": PYPROJECT % ('"scikit-build-core==0.11.6"', "scikit_build_core.build"),
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.20)
        project(tiny C)
        find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
        execute_process(COMMAND ${Python_EXECUTABLE}
                        -c "import pybind11; print(pybind11.get_include())"
                        OUTPUT_VARIABLE ISOLATED OUTPUT_STRIP_TRAILING_WHITESPACE)
        python_add_library(tiny MODULE tiny.c WITH_SOABI)
        target_include_directories(tiny PRIVATE include ${ISOLATED})
        install(TARGETS tiny DESTINATION .)
    """,
    "tiny.c": SOURCE,
}
MESON = {
    "pyproject.toml": PYPROJECT % ('"meson-python==0.18.0"', "mesonpy"),
    "meson.build": """project('tiny', 'c')
        python = import('python').find_installation(pure: false)
        code = 'import pybind11; print(pybind11.get_include())'
        isolated = run_command(python, '-c', code, check: true)
        python.extension_module('tiny', 'tiny.c', install: true,
                                include_directories: ['include', isolated.stdout().strip()])
    """,
    "tiny.c": SOURCE,
}
PIP = sys.executable, "-m", "pip", "install", "--no-cache-dir"
UV = Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable


@pytest.mark.parametrize(
    ("files", "installer"),
    [
        pytest.param(SETUPTOOLS, PIP, id="pip"),
        pytest.param(SETUPTOOLS, [*UV, "--editable"], id="editable", marks=pytest.mark.exhaustive),
        pytest.param(CYTHON, UV, id="Cython"),
        pytest.param(SCIKIT_BUILD, UV, id="scikit-build-core", marks=pytest.mark.exhaustive),
        pytest.param(MESON, UV, id="meson-python", marks=pytest.mark.exhaustive),
        pytest.param(SCIKIT_BUILD, PIP, id="scikit-build-core, pip", marks=pytest.mark.exhaustive),
        pytest.param(MESON, PIP, id="meson-python, pip", marks=pytest.mark.exhaustive),
    ],
)
def test_a_new_folder_compiles_nothing_and_an_edited_header_is_seen(files, installer, tmp_path):
    def install(name, value):
        """Gives how many hits and builds that took."""
        folder, site, before = tmp_path / name, tmp_path / f"{name}-site", counts()
        for file, text in {**files, "include/value.h": f"#define VALUE {value}\n"}.items():
            write(folder / file, text)
        run(*FERRULE_RUN, *installer, folder, "--target", site)
        code = f"""
            import site; site.addsitedir({str(site)!r})
            import tiny; print(tiny.value(), tiny.__file__)
        """
        found, library = run_python(code).split()
        assert int(found) == value and bytes(tmp_path) not in Path(library).read_bytes()
        return [now - old for now, old in zip(counts()[:2], before)]

    _, builds = install("first", 1)
    assert builds > 0 and install("second", 1) == [builds, 0]
    assert install("edited", 2)[1] == 1


def compiles_under_run(command, **variables):
    """Whether this shell command's compile was counted."""
    before = counts()
    write(Path("a.c"), "int a;")
    done = run_ferrule("run", "sh", "-ec", command, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return counts() != before


def test_the_users_compiler_is_kept(tmp_path):
    clang = need_program("clang-19")
    mine = script(tmp_path / "tools/my-cc", 'exec gcc "$@"')
    for compiler, mark in ("clang-19", b"clang"), (f"{clang} -w", b"clang"), (str(mine), b"GCC"):
        assert compiles_under_run("$CC -c a.c", CC=compiler) and mark in Path("a.o").read_bytes()
    assert not compiles_under_run("cc -c a.c", FERRULE_NO_CC="1")


@pytest.mark.parametrize("name", ["CC", "CMAKE_C_COMPILER_LAUNCHER"])
def test_the_users_launcher_is_left_alone(name, tmp_path):
    value = str(script(tmp_path / "tools/ccache", 'exec "$@"')) + " cc" * (name == "CC")
    assert not compiles_under_run(f'cc -c a.c; [ "${name}" = "{value}" ]', **{name: value})


def test_ferrules_own_builds_are_the_same_under_it(project, monkeypatch):
    monkeypatch.setenv("CC", need_program("gcc"))
    project.build()
    run(*FERRULE_RUN, *FERRULE_RUN, sys.executable, "-c", f"import ferrule; {project.load_code()}")
    assert counts() == (1, 1, {})


def test_what_cmake_would_record_outlasts_the_command_the_cache_and_ferrule(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "it's $data"))
    printed = run(*FERRULE_RUN, "sh", "-c", "command -v cc; echo $CMAKE_C_COMPILER_LAUNCHER")
    wrapper = Path(printed.splitlines()[0])
    assert wrapper.is_relative_to(tmp_path / "it's $data")
    assert printed == run(
        *FERRULE_RUN, "sh", "-c", "command -v cc; echo $CMAKE_C_COMPILER_LAUNCHER"
    )
    write(Path("a.c"))
    run(wrapper, "-c", "a.c")
    assert counts() == (0, 1, {})
    wrapper.write_text(wrapper.read_text().replace("/ferrule-cc", "/uninstalled"))
    run(wrapper, "-c", "a.c", "-o", "b.o")
    assert counts() == (0, 1, {}) and Path("b.o").exists()


def test_without_a_folder_for_the_wrappers_the_command_still_runs():
    done = run_ferrule("run", "cc", "--version", XDG_DATA_HOME="/dev/null")
    assert done.returncode == 0 and "note: Ferrule reaches only torch and Triton" in done.stderr

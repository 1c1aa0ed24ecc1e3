"""A program's `__FILE__` and `std::source_location` are those of a plain build."""

import ctypes
import os
import sys
from pathlib import Path

import pytest

import ferrule
from support import counts, need_package, run, run_python, wheel_toolkit, write

FERRULE_RUN = sys.executable, "-m", "ferrule", "run", "--"
HEADER = """#include <source_location>
#include <string.h>
#define HERE __FILE__
inline const char *header() { return __FILE__; }
inline const char *caller(std::source_location it = std::source_location::current()) {
  return it.file_name();
}
#define COPIED ({ char copy[] = __FILE__; strdup(copy); })
"""
USES = {
    "HERE": "src/a.cpp",
    "header()": "include/a.h",
    "caller()": "src/a.cpp",
    "COPIED": "src/a.cpp",
}


def make_project(root, use):
    # The launcher keeps the path of every file that has `__FILE__`.
    is_needed = use not in ("caller()", '"none"')
    write(root / "include/a.h", HEADER if is_needed else HEADER.replace("__FILE__", '""'))
    return write(root / "src/a.cpp", f'#include "a.h"\nextern "C" auto name() {{ return {use}; }}')


def name_in(library):
    function = ctypes.CDLL(str(library)).name
    function.restype = ctypes.c_char_p
    return os.fsdecode(function())


def load(root, use, flags=()):
    options = {"include_dirs": root / "include", "cflags": ["-std=c++20", *flags]}
    return name_in(ferrule.build("a", make_project(root, use), **options).path)


def under_run(root, use):
    flags = "-std=c++20", "-O2", "-g", "-fPIC", f"-I{root}/include"
    run(*FERRULE_RUN, "g++", *flags, "-c", make_project(root, use), "-o", "a.o")
    run("g++", "-shared", "a.o", "-o", root / "a.so")
    return name_in(root / "a.so")


@pytest.mark.parametrize("build", [load, under_run])
@pytest.mark.parametrize("use", USES)
def test_each_copy_of_a_project_has_its_own_paths(build, use, tmp_path):
    for root in tmp_path / "one", tmp_path / "two", tmp_path / "one":
        assert build(root, use) == f"{root}/{USES[use]}"
    assert counts() == (1, 2, {})


@pytest.mark.parametrize("build", [load, under_run])
def test_copies_share_code_that_holds_no_path(build, tmp_path):
    assert [build(tmp_path / name, '"none"') for name in ("one", "two")] == ["none"] * 2
    assert counts() == (1, 1, {})


@pytest.mark.parametrize("build", [load, under_run])
@pytest.mark.parametrize("start, omit", [("pip-install-", ""), ("copy-", "1")])
def test_paths_are_left_out_for_an_installer_or_on_request(
    build, start, omit, tmp_path, monkeypatch
):
    if omit:
        monkeypatch.setenv("FERRULE_OMIT_PATHS", omit)
    for name in "one", "two":
        assert build(tmp_path / f"{start}{name}", "caller()") == "a.cpp"
    assert counts() == (1, 1, {})


def test_a_path_in_compressed_code_is_not_shared(tmp_path):
    wheel_toolkit()
    for root in tmp_path / "one", tmp_path / "two":
        assert load(root, "HERE", ["-flto"]) == f"{root}/src/a.cpp"
        kernel = write(root / "k.cu", "#include <cassert>\n__global__ void k(int a) { assert(a); }")
        flags = "-Xfatbin", "-compress-all"
        assert not ferrule.build("k", kernel, cuda_archs="9.0", cuda_flags=flags).cached


def test_inline_text_is_in_torchs_build_folder(compiler, tmp_path):
    need_package("torch")
    code = """
        import ctypes, sys
        from ferrule.torch import load_inline
        text = '#include <cstdio>\\nextern "C" void name() { std::puts(__FILE__); }'
        for folder, flags in ("one", []), ("two", []), ("three", ["-g"]):
            options = dict(is_python_module=False, no_implicit_headers=True, extra_cflags=flags)
            ctypes.CDLL(load_inline("a", text, build_directory=folder, **options)).name()
    """
    expected = [f"{tmp_path}/{name}/main.cpp" for name in ("one", "two", "three")]
    assert run_python(code).splitlines() == expected and Path(expected[0]).exists()


def test_an_installers_build_does_not_serve_a_checkout(tmp_path):
    assert load(tmp_path / "pip-install-1", "caller()") == "a.cpp"
    assert load(tmp_path / "checkout", "caller()") == f"{tmp_path}/checkout/src/a.cpp"


def test_a_wide_string(tmp_path):
    for root in tmp_path / "one", tmp_path / "two":
        write(root / "a.h", '#define WIDE L"" __FILE__')
        built = ferrule.build("a", write(root / "a.c", '#include "a.h"\nconst void *name = WIDE;'))
        assert ctypes.c_wchar_p.in_dll(ctypes.CDLL(built.path), "name").value == f"{root}/a.c"

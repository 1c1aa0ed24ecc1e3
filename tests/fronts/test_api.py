"""`ferrule.build`, `load` and `load_inline`."""

import stat
import sys
import types
from pathlib import Path

import pytest

import ferrule
from support import module_text, need_package, run_python, write

AWKWARD_DOC = 'says "hi" \\ ??/ %s\n\té1\x01"); abort(); //'


def test_build_tells_a_miss_from_a_hit_and_a_hit_is_silent(project, compiler, capfd):
    first, second = project.build(), project.build()
    assert (first.cached, second.cached) == (False, True)
    assert first.path == second.path and first.path.name == "tiny.so"
    assert project.value() == 1
    assert capfd.readouterr() == ("", "")


def test_c_and_cpp_mix_and_each_takes_its_own_standard(project, compiler):
    project.source("long standard(void);\n#define VALUE (__STDC_VERSION__ + standard())")
    other = 'extern "C" long standard() { return *new long(__cplusplus); }'
    project.sources.append(write(project.root / "other" / "main.cpp", other))
    assert project.value(cflags=["-std=c11", "-std=c++14"]) == 201112 + 201402


def test_a_string_of_flags_is_split_and_a_list_is_not(project):
    project.source("")
    assert project.value(cflags="-Wall '-DVALUE=1 + 2'") == 3
    assert project.value(cflags=["-DVALUE=2 + 2"]) == 4


def test_code_is_optimised_unless_told_otherwise(project):
    project.source("#ifdef __OPTIMIZE__\n#define VALUE 1\n#else\n#define VALUE 0\n#endif")
    assert (project.value(), project.value(cflags="-O0")) == (1, 0)


def test_relative_paths_start_at_the_current_folder(project, monkeypatch):
    monkeypatch.chdir(project.root)
    assert ferrule.load("tiny", "src/main.c", cflags="-Iinclude").value() == 1


@pytest.mark.parametrize("library", ["pybind11", "nanobind"])
def test_functions_are_bound_with_their_docstrings(library):
    need_package(library)
    source = "int add(int a, int b) { return a + b; }"
    module = ferrule.load_inline(
        f"with_{library}", source, functions={"add": AWKWARD_DOC}, deps=[library], cflags="-O0"
    )
    assert module.add(2, 3) == 5
    assert AWKWARD_DOC in module.add.__doc__


def test_numpy_headers_are_found():
    need_package("numpy")
    text = module_text("#include <numpy/ndarraytypes.h>\n#define VALUE sizeof(npy_float64)")
    assert ferrule.load_inline("tiny", c_source=text, deps="numpy").value() == 8


def test_an_edit_in_one_process_gives_the_new_code_and_keeps_the_old(warm_shared_cache):
    warm_shared_cache("--dep", "pybind11", "--cflags=-O0")

    def load(value):
        # The static is a unique symbol, which gcc would share between the two versions.
        source = f"""
            __attribute__((visibility("default")))
            inline int& stored() {{ static int value = {value}; return value; }}
            int get() {{ return stored(); }}
        """
        return ferrule.load_inline("edited", source, functions="get", deps="pybind11", cflags="-O0")

    old, new = load(1), load(2)
    assert (old.get(), new.get()) == (1, 2)
    assert new.__name__ == "edited" and sys.modules["edited"] is new
    assert load(1) is old and sys.modules["edited"] is old


def test_a_python_module_of_the_same_name_stays_importable(project, monkeypatch):
    wrapper = types.ModuleType("tiny")
    monkeypatch.setitem(sys.modules, "tiny", wrapper)
    assert project.value() == 1
    assert sys.modules["tiny"] is wrapper


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: f"// caf\xe9\n{text}".encode("latin-1"),
    ],
    ids=["bom-crlf", "latin-1"],
)
def test_sources_are_taken_as_editors_save_them(project, encode):
    write(project.main, encode(module_text()))
    project.expect(1)
    project.header(2, "first")
    project.expect(2)
    pieces = ["#define VALUE 3", encode(module_text(""))]
    assert ferrule.load_inline("tiny", c_source=pieces).value() == 3


def test_the_default_cache_is_private_and_follows_xdg(project, tmp_path, monkeypatch):
    monkeypatch.delenv("FERRULE_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for xdg, folder in ("", "home/.cache/ferrule"), (str(tmp_path / "xdg"), "xdg/ferrule"):
        monkeypatch.setenv("XDG_CACHE_HOME", xdg)
        assert tmp_path / folder in project.build().path.parents
        assert stat.S_IMODE((tmp_path / folder).stat().st_mode) == 0o700


def test_importing_ferrule_imports_no_framework():
    code = "import sys, ferrule; print({'torch', 'setuptools', 'subprocess'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_the_public_names_are_these():
    public = {name for name in dir(ferrule) if not name.startswith("_")} - {
        "torch",
        "triton",
        "wheels",
    }
    errors = {"Error", "BuildError", "BuildTimeoutError", "ToolchainError", "LoadError"}
    builds = {"build", "build_many", "install", "load", "load_inline", "Build"}
    authoring = {"compile_commands", "disassemble", "kernels", "stub", "load_ipython_extension"}
    assert public == errors | builds | authoring
    assert Path(ferrule.__file__).with_name("py.typed").exists()

"""One support object serves many builds, where it means the same. The torch here is a miniature."""

import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import stand_in
from reports import applied, last_report
from support import (
    ask_ferrule,
    need_program,
    run,
    run_ferrule,
    wheel_toolkit,
    write,
)

HEADER = """#pragma once
#include <c10/core/inner.h>
namespace torch {
inline int count() { static int calls; return ++calls; }
inline int ask() { return c10::which(); }
using real = double;
inline bool is_fused(real a, real b) { return a * b - 1 != 0; }
inline double product(double a, double b) { return a * b; }
namespace nn { inline int inner() { return 9; } }
inline int outer() { return nn::inner(); }
}
"""
INNER = "#pragma once\nnamespace c10 { inline int which() { return %s; } }\n"
FIRST = "#include <torch/extension.h>\n"
# No prelude can stand before code, so such a source gets the header cut.
LATER = f"int code;\n{FIRST}"


@pytest.fixture
def include(tmp_path, monkeypatch):
    include = stand_in.use_library(tmp_path / "site", HEADER, monkeypatch)
    write(include / "c10/core/inner.h", INNER % 1)
    return include


def warm(*options):
    """Gives the support objects that it names, and whether it compiled one."""
    done = run_ferrule("warm", "--cflags=", "--verbose", *options)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    objects = {Path(it) for it in done.stdout.splitlines() if it.endswith("support.o")}
    return objects, "/support.o\n" in done.stderr


def build(opening, value, *options, name="main.cpp"):
    """Gives the value, the fast paths, and whether a body came from the support object."""
    source = write(Path(name).absolute(), f'{opening}extern "C" int value() {{ return {value}; }}')
    library = ask_ferrule("build", "tiny", source, "--dep", "torch", *options)["path"]
    found = stand_in.value_of(library, name.endswith(".cu"))
    # A copied function is not exported, whereas the source's own inline function is.
    is_merged = " t torch::" in run("nm", "--demangle", library)
    return found, applied(last_report("tiny")).get(name), is_merged


def test_one_serves_every_level_both_languages_and_macros_that_it_does_not_use(include):
    wheel_toolkit()
    (first,), is_compiled = warm()
    assert is_compiled
    for options in ["--cflags=-O3 -g -D_OWN"], ["--dep", "cuda", "--cuda-archs", "8.0"]:
        assert warm(*options) == ({first}, False)
    assert warm("--cflags=-O2 -fwrapv")[1]


def test_it_is_made_from_the_text_that_its_bodies_were_listed_in(include):
    commands = run_ferrule("warm", "--cflags=", "--verbose").stderr.splitlines()
    (compile_support,) = [it for it in commands if it.endswith("/support.o")]
    folder = str(Path(compile_support.split()[-1]).parent)
    assert not [it for it in commands if folder in it and " -E " in it]
    assert build(FIRST, "torch::ask()") == (1, {"prelude"}, True)


def test_plain_warm_covers_the_usual_flags_of_loads_and_of_wheels(include):
    assert run_ferrule("warm", "--dep", "cuda").returncode == 0
    for flags in [], ["--cflags=-O3", "--cuda-flags=-O3"]:
        assert build(FIRST, "torch::ask()", *flags) == (1, {"prelude"}, True)
        assert build(FIRST, "torch::ask()", *flags, name="main.cu") == (1, {"cuda_split"}, True)
    write(Path("part.cpp"), f"{FIRST}int value() {{ return torch::count(); }}")
    extension = "wheels.Extension('part', ['part.cpp'], deps=['torch'])"
    arguments = f"ext_modules=[{extension}], cmdclass={{'build_ext': wheels.BuildExtension}}"
    write(
        Path("setup.py"),
        f"import setuptools\nfrom ferrule import wheels\nsetuptools.setup({arguments})",
    )
    run(sys.executable, "setup.py", "build_ext", "--build-lib", "out")
    assert " t torch::count" in run("nm", "--demangle", *Path("out").glob("part*.so"))


@pytest.mark.parametrize("name", ["main.cpp", "main.cu"])
def test_the_header_cut_takes_its_bodies(include, compiler, name):
    assert build(LATER, "torch::count()", name=name) == (1, {"header_cut"}, False)
    warm()
    value = "torch::count() + torch::count()"
    assert build(LATER, value, "--cflags=-DOWN", name=name) == (3, {"header_cut"}, True)


@pytest.mark.parametrize("opening", [FIRST, LATER], ids=["prelude", "cut"])
def test_no_body_is_taken_if_a_function_that_it_could_call_differs(include, opening):
    write(include / "c10/core/inner.h", INNER % "\n#ifdef __CUDACC__\n2 *\n#endif\n1")
    warm("--dep", "cuda")
    assert build(opening, "torch::ask()")[::2] == (1, True)
    assert build(opening, "torch::ask()", name="main.cu")[::2] == (2, False)


@pytest.mark.parametrize("line", ["#define NDEBUG", "#pragma pack(1)"])
def test_nor_if_the_source_changes_the_headers_settings(include, line):
    write(include / "c10/core/inner.h", "#include <cassert>\n" + INNER % 1)
    warm()
    assert build(f"{line}\n{LATER}", "torch::count()") == (1, {"header_cut"}, False)


def test_each_level_keeps_its_rounding(include):
    if " fma " not in Path("/proc/cpuinfo").read_text():
        pytest.skip("the processor has no fused instructions; run it on x86-64 from 2013 or later")
    warm("--cflags=-O2 -mfma")
    value = "torch::is_fused(3, 1.0 / 3)"
    assert build(FIRST, value, "--cflags=-O2 -mfma")[0] == 1
    assert build(LATER, value, "--cflags=-mfma")[0] == 0
    volatile = "volatile double three = 3, third = 1.0 / 3;"
    value = "torch::is_fused(three, third)"
    assert build(f"{LATER}{volatile}", value, "--cflags=-O1 -mfma")[0] == 0
    value = "torch::count() + (torch::product(three, third) - 1 != 0)"
    assert build(f"{LATER}{volatile}", value, "--cflags=-O2 -mfma") == (2, {"header_cut"}, True)


def test_a_body_that_calls_one_which_was_left_out_is_not_taken(include, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    sources = [write(Path(f"{number}.cpp").absolute(), FIRST) for number in range(7)]
    ask_ferrule("build", "many", *sources, "--dep", "torch")
    assert build(LATER, "torch::count()")[2]
    assert build(LATER, "torch::outer()") == (9, {"header_cut"}, False)


def move_to_another_machine(include, monkeypatch):
    site = shutil.copytree(include.parents[1], Path("other/site").absolute())
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(site.with_name("cache")))


@pytest.mark.parametrize("way", ["written", "pushed"])
def test_it_goes_through_a_shared_cache(include, monkeypatch, tmp_path, way):
    (tmp_path / "shared").mkdir()
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1" if way == "written" else "")
    assert warm()[1]
    assert way == "written" or ask_ferrule("cache", "push")["objects"] == 1
    move_to_another_machine(include, monkeypatch)
    assert not warm()[1]
    assert build(FIRST, "torch::ask()") == (1, {"prelude"}, True)


def test_it_goes_through_a_bundle_and_serves_only_the_same_headers(include, monkeypatch):
    warm()
    assert "1 support object exported" in run_ferrule("cache", "export", "warm.zip").stdout
    move_to_another_machine(include, monkeypatch)
    assert ask_ferrule("cache", "import", "warm.zip")["extensions"] == 0
    assert build(FIRST, "torch::ask()") == (1, {"header_cut"}, True)
    write(Path("other/site/torch/include/c10/core/inner.h"), INNER % 2)
    assert build(LATER, "torch::ask()") == (2, {"header_cut"}, False)


def test_a_prelude_in_a_layer_that_has_moved_serves_new_sources(include, cache, monkeypatch):
    warm("--dep", "cuda")
    layer = cache.rename(cache.with_name("image"))
    before = {it: it.stat()[stat.ST_MTIME] for it in layer.rglob("*")}
    monkeypatch.setenv("FERRULE_CACHE_LAYERS", str(layer))
    assert build(FIRST, "torch::ask()") == (1, {"prelude"}, True)
    assert build(FIRST, "torch::ask()", name="main.cu") == (1, {"cuda_split"}, True)
    assert before == {it: it.stat()[stat.ST_MTIME] for it in layer.rglob("*")}
    assert not list(cache.rglob("*.gch"))


@pytest.mark.parametrize("variable", ["FERRULE_CACHE_LAYERS", "FERRULE_CACHE_DIR"])
def test_the_manuals_image_serves_another_user_who_cannot_write_it(include, cache, variable):
    # The user may pass through the private folders of the test and of its Python, but not write.
    user = [need_program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups"]
    user += [f"--{it}-caps=+dac_read_search" for it in ("inh", "ambient")]
    if subprocess.run([*user, "true"], check=False).returncode:
        pytest.skip("this process cannot become another user; run the tests as root")
    warm("--dep", "cuda")
    run("chmod", "-R", "a+rX", cache)
    with tempfile.TemporaryDirectory(dir="/tmp") as own:
        os.chown(own, 65534, 65534)
        source = str(write(Path(own, "k.cu"), f"{FIRST}int a = torch::ask();"))
        variables = {"TMPDIR": own, "FERRULE_CACHE_DIR": f"{own}/cache", variable: cache}
        command = "env", *(f"{it}={value}" for it, value in variables.items()), sys.executable
        built = f"ferrule.build('k', {source!r}, deps='torch')"
        code = f"import ferrule, json; print(json.dumps({built}.report))"
        report = json.loads(run(*user, *command, "-c", code, cwd=own))
    assert applied(report)["k.cu"] == {"cuda_split"}


def test_whoever_waits_for_one_is_told_how_long_in_a_pipe_too(include):
    told = "'prelude' is precompiling <torch/extension.h>, which later builds share: about 60 s"
    assert run_ferrule("warm", "--cflags=").stderr.splitlines() == [told]

"""C++ behind a prelude, mostly with a small library in the place of pybind11.

A prelude for that library takes a second or two to make. test_cpp_with_torch.py has the real torch.
"""

import ctypes
import itertools
import re
import sys
from pathlib import Path

import pytest

import ferrule
from reports import applied, fast_path, last_report
from support import need_package, need_program, run, run_ferrule, run_python, wait_until, write

NUMBERS = itertools.count()
INCLUDE = "#include <pybind11/pybind11.h>\n"
LIBRARY = """#pragma once
#include <library_base.h>
#if __has_include(<library_option.h>)
#include <library_option.h>
#endif
#ifndef OFFSET
#define OFFSET 0
#endif
#define LIBRARY_VERSION 3
namespace lib {
inline int get() { return BASE + OFFSET; }
struct Pair { char a; int b; };
}
"""
EXPORT = 'extern "C" __attribute__((visibility("default")))'
VALUE = EXPORT + " int value() { return %s; }\n"


def make_library(folder):
    write(folder / "pybind11/pybind11.h", LIBRARY)
    write(folder / "library_base.h", "#define BASE 1\n")
    return folder


def warm(*options):
    done = run_ferrule("warm", "--cflags=", *options)
    assert done.returncode == 0 and "support.o" in done.stdout, done.stderr


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return make_library(tmp_path_factory.mktemp("library")), tmp_path_factory.mktemp("warm")


@pytest.fixture
def library(tmp_path):
    """A library that has no prelude yet."""
    return make_library(tmp_path / "library")


@pytest.fixture
def build(shared, monkeypatch):
    """Builds with the library's prelude made, and gives the value and the prelude's status."""
    library, cache = shared
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(cache))
    warm("--dep", "pybind11", "-I", library)
    return lambda *arguments, **options: build_with(library, *arguments, **options)


def build_with(library, opening, value="lib::get()", cflags=(), name=None):
    source = write(Path("src/main.cpp"), opening + VALUE % value)
    name = name or f"tiny_{next(NUMBERS)}"
    options = {"deps": "pybind11", "cflags": [*cflags, f"-I{library}"]}
    built = ferrule.build(name, source, **options)
    return ctypes.CDLL(built.path).value(), fast_path(built.report, "prelude")


@pytest.mark.parametrize(
    "opening",
    [
        f"#include <vector>\n#include <math.h>\n#include <Python.h>\n{INCLUDE}",
        '#include "own.h"\nint code;\n',
        f"#define OWN 1\n#if OWN && __cplusplus\n#include <omp.h>\n#endif\n{INCLUDE}",
        f"#ifdef _WIN32\n#include <windows.h>\n#define OFFSET 1\nint code;\n#endif\n{INCLUDE}",
        f"\ufeff/* é */\r\n#pragma GCC diagnostic push\r\n{INCLUDE}",
    ],
    ids=["system headers", "own header", "own macros", "dead branch", "saved on Windows"],
)
def test_the_header_need_not_come_first(build, opening):
    write(Path("src/own.h"), '#ifndef OWN_H\n#define OWN_H\n#include "my dir/inner.h"\n#endif\n')
    write(Path("src/my dir/inner.h"), f"#pragma once\n#include <cstdint>\n{INCLUDE}")
    assert build(opening) == (1, "applied")


@pytest.mark.parametrize(
    ("opening", "value", "expected", "reason"),
    [
        ("#define OFFSET 4\n", "lib::get()", 5, "line 1 of `main.cpp` changes `OFFSET` before"),
        ('\n#include "own.h"\n', "lib::get()", 8, "line 2 of `own.h` changes `OFFSET` before"),
        (
            "#define IS_NEW LIBRARY_VERSION\n#if IS_NEW\n#define A 1\n#else\n#define A 2\n#endif\n",
            "A",
            2,
            "line 2 of `main.cpp` tests `LIBRARY_VERSION` before",
        ),
        ("#pragma pack(1)\n", "sizeof(lib::Pair)", 5, "which has `#pragma pack(1)`"),
        ("#include <elf.h>\n", "lib::get()", 1, "which includes `elf.h`"),
        ("int code;\n", "lib::get()", 1, "before line 1 of `main.cpp`, which has code"),
    ],
    ids=["define", "own header", "condition", "pragma", "unknown header", "code"],
)
def test_earlier_lines_keep_their_effect(build, opening, value, expected, reason):
    write(Path("src/own.h"), "#if 1\n#define OFFSET 7\n#endif\n")
    result, status = build(opening + INCLUDE, value)
    assert result == expected and status.startswith("skipped") and reason in status


def test_a_header_that_depends_on_the_order_keeps_its_place(build, shared):
    write(shared[0] / "pybind11/early.h", "#define OFFSET 6\n")
    write(
        shared[0] / "pybind11/late.h",
        "#ifdef LIBRARY_VERSION\n#define A 1\n#else\n#define A 2\n#endif\n",
    )
    write(shared[0] / "pybind11/free.h", "inline int own() { return 9; }\n")
    for name, value, expected in ("early", "lib::get()", 7), ("late", "A", 2):
        result, status = build(f"#include <pybind11/{name}.h>\n{INCLUDE}", value)
        assert result == expected and "changes if <pybind11/pybind11.h> is read before" in status
    assert build(f"#include <pybind11/free.h>\n{INCLUDE}", "own()") == (9, "applied")


def build_behind(library, addition, *arguments, **options):
    write(library / "pybind11/pybind11.h", LIBRARY + addition)
    warm("--dep", "pybind11", "-I", library)
    return build_with(library, *arguments, **options)


def test_a_macro_whose_name_the_header_pastes_together_keeps_its_effect(library, compiler):
    test = "#define HAS(name) USE_##name\n"
    test += "#if HAS(FAST)\nenum { A = 1 };\n#else\nenum { A = 2 };\n#endif\n"
    assert build_behind(library, test, INCLUDE, "A") == (2, "applied")
    assert build_with(library, INCLUDE, "A", ["-DUSE_FAST"])[0] == 1
    assert build_with(library, f"#define USE_FAST 1\n{INCLUDE}", "A")[0] == 1


@pytest.mark.parametrize(
    ("addition", "value", "expected"),
    [
        ("static int a = 5; inline int next() { return ++a; }", "next() > 0 ? a : 0", 6),
        ("namespace { int a(5); } inline int next() { return ++a; }", "next() > 0 ? a : 0", 6),
        ("static struct { int b; } a; inline int next() { return ++a.b; }", "next() ? a.b : 0", 1),
        ("inline int runs; inline int run() { return ++runs; } static int a = run();", "runs", 1),
        (
            "inline int runs; inline int run() { return ++runs + 6; }\n"
            "static const int a = run(); inline int read() { return a; }",
            "read() + runs",
            8,
        ),
    ],
    ids=["static", "anonymous", "class", "initialiser", "constant"],
)
def test_a_headers_private_variable_exists_once(library, compiler, addition, value, expected):
    assert build_behind(library, addition, INCLUDE, value) == (expected, "applied")


def test_an_initialiser_that_only_a_removed_body_instantiates_still_runs(library, compiler):
    addition = """inline int runs;
    template <class> struct Registered { static inline int a = ++runs; };
    inline int unused() { return Registered<int>::a; }"""
    value, status = build_behind(library, addition, INCLUDE, "runs")
    assert value == 1 and status.startswith("fell_back: only the library's inline functions")


def test_every_entry_of_a_constructor_or_a_virtual_function_is_there(library, compiler):
    addition = """struct A { A() {} ~A() {} virtual int a() { return 1; } };
    struct B { virtual int b() { return 2; } };
    struct C : A, B { int b() override { return 3; } };
    """
    assert build_behind(library, addition, INCLUDE, "A().a()") == (1, "applied")
    # Without a constructor of its own, only the source has the class's vtable.
    assert build_with(library, f"{INCLUDE}B* any = new C;\n", "any->b()")[0] == 3


def test_a_section_that_the_merge_does_not_know_is_refused(library, compiler):
    addition = '__attribute__((section("odd"))) inline int odd() { return 4; }'
    status = "fell_back: the code needs the unknown section `odd`"
    assert build_behind(library, addition, INCLUDE, "odd()") == (4, status)


def test_a_header_that_may_not_be_included_is_not_forced_on_the_source(build):
    opening = (
        f"#if OWN\n{INCLUDE}#endif\n#ifndef LIBRARY_VERSION\n#define LIBRARY_VERSION 0\n#endif\n"
    )
    assert build(opening, "LIBRARY_VERSION")[0] == 0
    opening = opening.replace("#if OWN", "#ifdef OWN")
    assert build(opening, "LIBRARY_VERSION", ["-DOWN"]) == (3, "applied")


def test_flags_that_the_header_cannot_see_share_its_prelude(build):
    write(Path("include/own.h"), INCLUDE)
    write(Path("include/pybind11/own.h"))
    flags = ["-DOWN=5", "-UOTHER", "-Iinclude", "-Imissing", "-Wall", "-Wextra", "-Werror"]
    assert build("#include <own.h>\n", "lib::get() + OWN", flags) == (6, "applied")


def test_a_warning_flag_that_sets_a_macro_keeps_its_effect(build):
    opening = f"{INCLUDE}#ifdef __DEPRECATED\n#define IS_SET 1\n#else\n#define IS_SET 0\n#endif\n"
    assert build(opening, "IS_SET") == (1, "applied")
    value, status = build(opening, "IS_SET", ["-Wno-deprecated"])
    assert value == 0 and status.endswith("has not been made")


@pytest.mark.parametrize(
    ("flag", "file", "text"),
    [
        ("-DOFFSET=2", "unused.h", ""),
        ("-Iinclude", "library_base.h", "#define BASE 3"),
        ("-Iinclude", "library_option.h", "#define OFFSET 2"),
    ],
    ids=["macro", "shadowed", "tested"],
)
def test_flags_that_it_can_see_do_not(build, flag, file, text):
    write(Path("include", file), text)
    value, status = build(INCLUDE, cflags=[flag])
    assert value == 3 and status.endswith("has not been made")


def test_later_edits_that_change_the_header_are_seen(build):
    write(Path("include/own.h"), INCLUDE)
    options = {
        "opening": "#include <own.h> // Edited.\n",
        "cflags": ["-Iinclude"],
        "name": "edited",
    }
    assert build(**options) == (1, "applied")
    write(Path("include/own.h"), f"#define OFFSET 10\n{INCLUDE}")
    assert build(**options)[0] == 11
    write(Path("include/own.h"), INCLUDE)
    write(Path("include/library_base.h"), "#define BASE 2")
    assert build(**options)[0] == 2


def test_the_second_build_orders_it(library, cache):
    assert build_with(library, INCLUDE, "1")[1].endswith("has not been made")
    assert build_with(library, INCLUDE, "2")[1].endswith("being made for later compiles")
    wait_until(
        lambda: {"support.o", "prelude.h.gch"} <= {it.name for it in cache.glob("*files-v1/*/*/*")}
    )
    assert build_with(library, INCLUDE) == (1, "applied")


def test_gdb_steps_through_the_users_code(library, compiler):
    gdb = need_program("gdb")
    warm("--dep", "pybind11", "-I", library, "--cflags", "-O0 -g")
    code = EXPORT + " int value() {\n  int first = lib::get();\n  return first + 1;\n}\n"
    source = write(Path("main.cpp"), INCLUDE + code)
    built = ferrule.build("tiny", source, deps="pybind11", cflags="-O0 -g", include_dirs=library)
    assert applied(built.report) == {"main.cpp": {"prelude"}}
    commands = "set breakpoint pending on", "break main.cpp:3", "run", "next", "print first"
    call = f"import ctypes; ctypes.CDLL({str(built.path)!r}).value()"
    options = "--nx", "--batch", *(f"--ex={it}" for it in commands)
    printed = run(gdb, *options, "--args", sys.executable, "-c", call)
    assert re.search(r"4\s+return first \+ 1;\n\$1 = 1\n", printed), printed


def build_package(folder, library, count, link_flags=(), **variables):
    """Builds `count` extensions of one source each, and gives their libraries."""
    names = [f"{folder}_{number}" for number in range(count)]
    write(Path(folder, "include/own.h"), f"#pragma once\n{INCLUDE}")
    for name in names:
        write(Path(folder, f"{name}.cpp"), '#include "own.h"\n' + VALUE % "lib::get()")
    options = {
        "include_dirs": ["include", str(library)],
        "define_macros": [(f"WITH_{folder}", None)],
        "extra_compile_args": ["-g", "-Wall", "-Werror"],
        "extra_link_args": list(link_flags),
    }
    setup = f"""if True:
        import setuptools, ferrule.wheels
        setuptools.setup(
            name="package",
            ext_modules=[setuptools.Extension(it, [it + ".cpp"], **{options}) for it in {names}],
            cmdclass={{"build_ext": ferrule.wheels.BuildExtension}},
        )"""
    write(Path(folder, "setup.py"), setup)
    settings = [f"{name}={value}" for name, value in {"MAX_JOBS": 1, **variables}.items()]
    run("env", *settings, sys.executable, "setup.py", "build_ext", "-b", "lib", cwd=folder)
    return sorted(Path(folder, "lib").absolute().iterdir())


def test_a_package_makes_one_for_all_its_extensions_and_the_next_starts_warm(library, tmp_path):
    build_package("large", library, 4)
    (fast,) = build_package("next", library, 1)
    for name in "large_0", "large_3", "next_0":
        assert applied(last_report(name)) == {f"{name}.cpp": {"prelude"}}
    assert ctypes.CDLL(fast).value() == 1 and bytes(tmp_path) not in fast.read_bytes()

    (plain,) = build_package("plain", library, 1, FERRULE_NO_FAST_PATHS=1)
    symbols = [run("nm", "--dynamic", "--just-symbols", it) for it in (fast, plain)]
    assert symbols[0] == symbols[1]


def test_small_packages_make_one_once_they_have_lost_the_time_that_it_takes(library, tmp_path):
    def statuses(folder, library, count):
        build_package(folder, library, count, MAX_JOBS=2 if count == 1 else 1)
        return {fast_path(last_report(f"{folder}_{it}"), "prelude") for it in range(count)}

    (status,) = statuses("first", library, 2) | statuses("second", library, 1)
    assert status.endswith("too few sources have needed it to repay that")
    assert statuses("isolated", make_library(tmp_path / "temporary"), 1) == {status}
    assert statuses("third", library, 1) == {"applied"}


# A compiler that holds the support object back until one of the package's sources is compiled.
SLOW_SUPPORT = """#!/bin/sh
case "$*" in
*c++-cpp-output*)
    timeout 60 sh -c 'until [ -e "$0" ]; do sleep 0.1; done' "$0.done" && %s g++ "$@" ;;
*" -c "*early_*.cpp*) g++ "$@" && touch "$0.done" ;;
*) exec g++ "$@" ;;
esac
"""


@pytest.mark.parametrize(("launcher", "status"), [("exec", "applied"), ("false", "fell_back")])
def test_sources_are_compiled_while_the_support_object_is_made(library, launcher, status, tmp_path):
    compiler = write(tmp_path / "bin/slow-g++", SLOW_SUPPORT % launcher)
    compiler.chmod(0o755)
    files = build_package("early", library, 7, MAX_JOBS=2, CXX=compiler)
    assert [ctypes.CDLL(it).value() for it in files] == [1] * 7
    statuses = {fast_path(last_report(f"early_{it}"), "prelude").split(":")[0] for it in range(7)}
    assert statuses - {"skipped"} == {status} and ("skipped" in statuses) == (launcher == "false")


def test_a_stripped_package_is_the_same_without_writing_debugging_information(library, cache):
    def build(folder, **variables):
        (library_file,) = build_package(
            folder, library, 1, ["-s", "-Wl,--build-id=none"], **variables
        )
        objects = [it.read_bytes() for it in cache.rglob(f"{folder}_0.o")]
        return library_file.read_bytes(), any(b".debug_info" in it for it in objects)

    fast, plain = build("fast"), build("plain", FERRULE_NO_FAST_PATHS=1)
    assert fast == (plain[0], False) and plain[1]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "header"), [("pybind11", "stl.h"), ("nanobind", "stl/vector.h")])
def test_the_real_binding_libraries(name, header, compiler, warm_shared_cache):
    need_package(name)
    warm_shared_cache("--dep", name, "--cflags=-O0")
    source = f"""#include <stdexcept>
        #include <{name}/{header}>
        int last(std::vector<int> all) {{ return all.at(all.size() - 1); }}"""
    code = f"""
        import ferrule
        options = dict(functions="last", deps={name!r}, cflags="-O0")
        module = ferrule.load_inline("bound", {source!r}, **options)
        for argument in [1, 2], [], "wrong":
            try:
                print(module.last(argument))
            except Exception as error:
                print(type(error).__name__)
    """
    assert run_python(code).split() == ["2", "IndexError", "TypeError"]
    assert "prelude" in applied(last_report("bound"))["main.cpp"]

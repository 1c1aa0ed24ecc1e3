"""Large headers get a small support object and a precompiled cut, and a source means the same.

The torch here is a miniature with padding, so that a compile takes a second or two.
"""

import json
import os
from pathlib import Path

import pytest

import stand_in
from reports import applied, last_report
from support import run_ferrule, run_python, script, wheel_toolkit, write

HEADER = """#pragma once
#include <ATen/core/ivalue.h>
namespace at {
inline int count() { static int calls; return ++calls; }
struct Tensor { int numel() const { return count(); } int seldom() const { return 7; } };
inline int empty(...) { return 1; }
inline int ones() { return c10::unbox(); }
struct Odd {};
inline int empty(Odd) { return 2; }
inline int uncommon() { return 10 * count(); }
}
namespace torch { using namespace at; }
"""
RARE = """#pragma once
namespace c10 {
inline int unbox() { return 3; }
struct Boxed {
  Boxed(int a) : value(a) {}
  Boxed(int, int);
  virtual ~Boxed() {}
  virtual int get() { return value; }
  int later();
  friend int open(Boxed& a) { return a.value; }
  int value;
};
inline Boxed::Boxed(int a, int b) : value(a + b) {}
inline int Boxed::later() { return value + 1; }
}
"""
FIRST = "#include <torch/extension.h>\n"


@pytest.fixture
def include(tmp_path, monkeypatch):
    include = stand_in.use_library(
        tmp_path / "a site", HEADER + stand_in.padding(7 << 20), monkeypatch
    )
    write(include / "ATen/core/ivalue.h", RARE)
    # The cache's path goes into a pragma.
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "a cache"))
    return include


@pytest.fixture
def gcc(monkeypatch):
    monkeypatch.setenv("CXX", "g++")


def attempt(value, *options, start=FIRST, file="main.cpp"):
    source = write(Path(file).absolute(), f'{start}extern "C" int value() {{ return {value}; }}\n')
    done = run_ferrule("build", "tiny", source, "--dep", "torch", "--json", "--verbose", *options)
    stand_in.wait_for_makers()
    return done


def build(*arguments, file="main.cpp", **options):
    """Gives the value, whether a cut header served, and the parts that were made."""
    before = made_parts()
    done = attempt(*arguments, file=file, **options)
    assert done.returncode == 0, done.stderr
    paths = applied(last_report("tiny"))[file]
    assert paths - {"cut_header"} == {"header_cut"}
    value = stand_in.value_of(json.loads(done.stdout)["path"], file.endswith(".cu"))
    return value, "cut_header" in paths, sorted(it.name for it in made_parts() - before)


def made_parts():
    cache = Path(os.environ["FERRULE_CACHE_DIR"])
    return {it for name in ("support.o", "*.gch") for it in cache.rglob(name)}


def warm_up(*arguments, **options):
    assert build("1", *arguments, **options) == (1, False, ["support.o"])
    assert build("2", *arguments, **options) == (2, False, ["cut.h.gch"])


def test_the_third_build_has_a_cut_header_and_the_later_ones_extend_it(include, compiler):
    flags = "--cflags=-O2 -g"
    warm_up(flags)
    assert build("torch::Tensor().numel() + 100 * torch::empty()", flags) == (101, True, [])
    # An overload, a member and a function that the common names do not reach.
    value = "empty(at::Odd()) + 10 * at::Tensor().seldom() + 100 * at::uncommon()"
    assert build(value, flags) == (1072, False, ["cut.h.gch"])
    assert build(f"{value} + 1", flags) == (1073, True, [])


def test_a_stream_of_new_files_shares_one(include, gcc):
    warm_up()
    assert build("torch::empty()", start=f"// A notice\n{FIRST}", file="b.cpp") == (1, True, [])
    start = f"{FIRST}#include <cstdint>\n"
    assert build("torch::empty() * sizeof(int8_t)", start=start, file="c.cpp") == (1, True, [])


def test_inline_cpp_gets_one_at_its_first_miss(include, gcc):
    assert build("1") == (1, False, ["support.o"])
    before = made_parts()
    module = "#include <Python.h>\nstatic PyModuleDef own{PyModuleDef_HEAD_INIT};\n"
    module += "PyMODINIT_FUNC PyInit_tiny() { return PyModuleDef_Init(&own); }"
    source = f"{FIRST}#include <c10/more.h>\n{module}"
    write(include / "c10/more.h", "int more();")
    run_python(
        f"import ferrule; ferrule.load_inline('tiny', {source!r}, deps='torch', cflags='-g')"
    )
    stand_in.wait_for_makers()
    assert [it.name for it in made_parts() - before] == ["cut.h.gch"]


def test_a_compile_starts_again_when_the_support_object_comes(include, monkeypatch):
    parts, hidden = Path(os.environ["FERRULE_CACHE_DIR"], "pch-v1"), Path("hidden").absolute()
    # A compile that has the bodies is slow. It brings hidden parts back, and then hangs.
    body = f"""for word; do case $word in */cut.ii) grep -q ++calls "$word" && is_slow=1; esac; done
    if [ "$is_slow" ]; then
      if [ -d '{hidden}' ]; then cp -r '{hidden}'/* '{parts}'; sleep 300; exit 1; fi
      sleep 15
    fi
    exec g++ "$@"
    """
    monkeypatch.setenv("CXX", str(script(Path("slow-g++").absolute(), body)))
    assert build("at::count()") == (1, False, ["support.o"])
    parts.rename(hidden)
    parts.mkdir()
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", "1G")
    assert build("at::count() + 1") == (2, False, [])


def test_no_body_comes_from_it_if_earlier_code_may_change_the_headers(include, gcc):
    header = include / "torch/extension.h"
    caller = "inline int pick(...) { return 1; } inline int ones(int a) { return pick(a); }"
    write(header, f"{header.read_text()}{caller}")
    assert build("ones(0)") == (1, False, ["support.o"])
    start = f"inline int pick(int) {{ return 20; }}\n{FIRST}"
    assert attempt("ones(0)", start=start).returncode == 0
    assert build("ones(0) + 1", start=start)[0] == 21


def test_it_holds_nothing_of_the_sources_own_code(include, gcc):
    start = '#include "own.h"\n#include <c10/more.h>\n'
    write(include / "c10/more.h", "namespace c10 { inline int more() { return 20; } }")
    own = f"#pragma once\n{FIRST}constexpr int own = %d;\n"
    write(Path("own.h"), own % 1)
    warm_up(start=start)
    assert build("own + c10::more()", start=start) == (21, True, [])
    write(Path("own.h"), own % 2)
    assert build("own + c10::more()", start=start)[0] == 22


def test_an_edit_to_the_headers_is_seen(include, gcc):
    warm_up()
    assert build("torch::empty()") == (1, True, [])
    header = include / "torch/extension.h"
    write(header, header.read_text().replace("(...) { return 1;", "(...) { return 5;"))
    assert build("torch::empty()")[:2] == (5, False)


def test_one_source_that_can_have_none_does_not_bring_a_prelude(include, gcc):
    warm_up()
    # The last header starts inside a declaration, so the headers' runs cannot be precompiled.
    write(include / "torch/all.h", "int more();")
    assert build("3", start=f"{FIRST}namespace own {{\n#include <torch/all.h>\n}}\n") == (
        3,
        False,
        [],
    )
    assert build("4") == (4, True, [])


def test_a_removed_cut_header_is_made_again(include, gcc):
    warm_up()
    next(it for it in made_parts() if it.suffix == ".gch").unlink()
    assert build("3") == (3, False, ["cut.h.gch"])
    assert build("4") == (4, True, [])


def test_mistakes_have_their_place_and_verdict(include, gcc):
    warm_up()
    done = attempt("missing", start=f"\n\n{FIRST}")
    assert done.returncode and f"{Path('main.cpp').absolute()}:4:" in done.stderr
    assert "header_cut" in applied(last_report("tiny"))["main.cpp"]
    assert "private" in attempt("A().a", start=f"{FIRST}class A {{ int a; }};\n").stderr


@pytest.mark.parametrize(
    ("value", "expected", "level"),
    [
        ("at::ones()", 3, "-O2"),
        ("c10::Boxed(4).value", 4, "-O2"),
        ("c10::Boxed(4, 1).later()", 6, "-O0"),
        ("[](c10::Boxed a) { return open(a) + (&a)->get(); }(4)", 8, "-O0"),
    ],
    ids=["through a common function", "constructor", "outside its class", "friend and virtual"],
)
def test_a_call_into_a_rare_header_gets_its_body(include, compiler, value, expected, level):
    write(include / "torch/extension.h", HEADER)
    for more, compiles in (0, 2), (1, 1):
        done = attempt(f"{value} + {more}", f"--cflags={level}", start=f"int code;\n{FIRST}")
        assert done.stderr.count("c++-cpp-output") == compiles
        assert stand_in.value_of(json.loads(done.stdout)["path"], False) == expected + more


def test_so_does_one_from_the_common_support_object(include, gcc):
    assert build("1") == (1, False, ["support.o"])
    assert build("at::ones()")[0] == 3
    # The wrong guess leads to a fuller object.
    assert "support.o" in build("at::ones() + 1")[2] + build("at::ones() + 2")[2]


def test_a_second_try_does_not_preprocess_again(include, compiler):
    assert build("1")[0] == 1
    commands = attempt("at::ones()").stderr.splitlines()
    assert len([it for it in commands if "/cut.ii" in it]) > 1
    if compiler == "clang":  # gcc preprocesses only what follows its cached start.
        assert len([it for it in commands if "/whole.ii" in it]) == 1
    assert build("at::ones()")[0] == 3


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_supported_caller_of_a_disabled_body_is_not_given_the_real_one(include, gcc, level):
    rare = "[[gnu::noinline]] inline int unbox(int a) { if (a < 0) throw a; return a; }"
    write(include / "ATen/core/ivalue.h", f"{RARE}namespace c10 {{ {rare} }}")
    header = include / "torch/extension.h"
    guard = "struct Guard { ~Guard() { count(); } };"
    caller = "inline int zeros(int a) { Guard guard; return c10::unbox(a) + 1; }"
    write(header, f"{header.read_text()}namespace at {{ {guard} {caller} }}")
    assert build("1", f"--cflags={level}") == (1, False, ["support.o"])
    calls = "try { c10::unbox(1); at::zeros(-1); } catch (int) {}"
    value = f"[] {{ {calls} int a = at::zeros(3); return a + 10 * at::count(); }}()"
    assert build(value, f"--cflags={level}")[0] == 34


def test_edits_to_code_in_the_head_make_none(include, gcc):
    write(include / "torch/all.h", "namespace torch { int more(); }")
    for number in range(3):
        start = f"{FIRST}constexpr int own = {number};\n#include <torch/all.h>\n"
        assert build("own", start=start)[::2] == (number, [] if number else ["support.o"])


def test_a_headers_pragma_still_silences_a_warning(include, gcc):
    header = include / "torch/extension.h"
    write(header, f'{header.read_text()}#pragma GCC diagnostic ignored "-Wunused-variable"\n')
    warm_up("--cflags=-Wall")
    done = attempt("[] { int idle; return 1; }()", "--cflags=-Wall")
    assert "cut_header" in applied(last_report("tiny"))["main.cpp"] and "idle" not in done.stderr


@pytest.mark.parametrize("setting", ["push, 1", "1"])
def test_so_does_one_still_set_the_layout(include, gcc, setting):
    header = include / "torch/extension.h"
    write(header, f"{header.read_text()}#pragma pack({setting})\n")
    for more in range(3):
        start = f"{FIRST}struct S {{ char a; int b; }};\n"
        assert build(f"sizeof(S) + {more}", start=start)[:2] == (5 + more, False)


def test_a_partial_specialisation_before_the_header_changes_its_bodies(include, gcc):
    write(include / "c10/a.h", "#pragma once\ntemplate <class> struct A { enum { value = 1 }; };")
    header = include / "torch/extension.h"
    caller = "#include <c10/a.h>\ninline int ones(int) { return A<int *>::value; }"
    write(header, f"{header.read_text()}{caller}")
    assert build("ones(0)") == (1, False, ["support.o"])
    own = "struct Own { enum { value = 2 }; }; template <class T> struct A<T *> : Own {};"
    done = attempt("ones(0)", start=f"#include <c10/a.h>\n{own}\n{FIRST}")
    assert stand_in.value_of(json.loads(done.stdout)["path"], False) == 2


def test_a_source_that_calls_none_is_compiled_once(include, gcc):
    assert attempt("sizeof(c10::Boxed) + torch::empty()").stderr.count("c++-cpp-output") == 1


def test_a_kernel_gets_one_whatever_its_device_code_uses(include, monkeypatch):
    wheel_toolkit()
    more = "namespace c10 { inline int more() { return at::empty(); } }\n"
    write(include / "c10/more.h", f"#pragma once\n{more}{stand_in.padding(300_000)}")
    header = include / "torch/extension.h"
    device = (
        "#ifdef __CUDACC__\nnamespace at { __device__ inline int lane() { return 3; } }\n#endif"
    )
    write(header, header.read_text() + device)
    warm_up(file="main.cu")
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    kernel = "__global__ void k(int* p) { *p = at::lane(); }\nvoid f() { k<<<1, 1>>>(nullptr); }\n"
    assert build("torch::empty()", start=FIRST + kernel, file="main.cu") == (1, True, [])
    start = f"{FIRST}#include <c10/more.h>\n{kernel}"
    assert build("c10::more() + torch::empty()", start=start, file="main.cu") == (2, True, [])

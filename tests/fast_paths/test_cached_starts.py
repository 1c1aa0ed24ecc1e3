"""A source that starts like an earlier one is not preprocessed whole, and means the same.

The torch here is a miniature, so that a compile takes a second.
"""

import json
import shutil
from pathlib import Path

import pytest

import stand_in
from reports import applied, last_report
from support import run_ferrule, write

HEADER = """#pragma once
#include <c10/once.h>
#include <cassert>
#include <vector>
#define TWICE(a) (2 * (a))
#define GONE 1
#undef GONE
#define POPPED 5
#pragma push_macro("POPPED")
#undef POPPED
#define POPPED 6
#pragma pop_macro("POPPED")
#define THROUGH POPPED
#define HAS_POPPED defined(POPPED)
#pragma GCC  poison poisoned
#define NEXT __COUNTER__
#define HAS_OWN __has_include("own.h")
namespace torch {
constexpr int counted = NEXT + NEXT;
inline int one() { return 1; }
inline int two() { return 2; }
template <class> struct Box { int unnamed() { return 3; } };
}
"""
ONCE = "#pragma once\nnamespace c10 { inline int inner() { return %d; } }\n"
MORE = "namespace c10 { inline int more() { return inner() + 1; } }\n"
# No prelude can stand before code, so such a source gets the header cut.
START = "constexpr int early = 4;\n#define OWN 7\n#include <torch/extension.h>\n"


@pytest.fixture
def include(tmp_path, monkeypatch):
    include = stand_in.use_library(tmp_path / "site", HEADER, monkeypatch)
    write(include / "c10/once.h", ONCE % 8)
    monkeypatch.setenv("CXX", "g++")
    # The cache is too small for anything to be made in the background.
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", "1GB")
    return include


def attempt(value, rest="", *options, start=START, file="main.cpp", name="tiny"):
    text = f'{start}{rest}\nextern "C" int value() {{ return {value}; }}\n'
    source = write(Path(file).absolute(), text)
    return run_ferrule("build", name, source, "--dep", "torch", "--verbose", "--json", *options)


def build(*arguments, file="main.cpp", name="tiny", **options):
    """Gives the value, and whether the source's start came from the cache."""
    done = attempt(*arguments, file=file, name=name, **options)
    assert done.returncode == 0, done.stderr
    assert applied(last_report(name))[Path(file).name] == {"header_cut"}
    passes = [it for it in done.stderr.splitlines() if " -dD" in it]
    is_cached = all("ferrule-rest.cpp" in it for it in passes)
    assert passes
    return stand_in.value_of(json.loads(done.stdout)["path"], file.endswith(".cu")), is_cached


@pytest.mark.parametrize("file", ["main.cpp", "main.cu"])
def test_another_rest_gets_its_own_cut_and_the_starts_macros(include, file):
    kernel = "#ifdef __CUDACC__\n__global__ void k(int* p) { *p = TWICE(OWN); }\n#endif"
    assert build("torch::one()", file=file) == (1, False)
    rest = f"#include <c10/once.h>\n#include <vector>\n#ifdef GONE\n#error\n#endif\n{kernel}"
    value = "torch::two() + TWICE(early) + 100 * OWN + 1000 * __LINE__"
    assert build(value, rest, file=f"other.{file}", name="other") == (12710, True)


def test_flags_that_change_no_macro_share_a_start(include):
    rest = "#ifdef __OPTIMIZE__\n#define LEVEL 1\n#else\n#define LEVEL 0\n#endif"
    for flag, expected in [("-O2", (1, False)), ("-O3", (1, True)), ("-O0", (0, False))]:
        assert build("LEVEL", rest, f"--cflags={flag}") == expected
    # Line information has the headers' columns, which other builds go without.
    for flag, is_cached in [("-O3", False), ("-O2 -Xptxas -O1", True), ("-O3 -lineinfo", False)]:
        assert build("LEVEL", rest, f"--cuda-flags={flag}", file="main.cu") == (1, is_cached)


def test_the_rest_has_its_own_path_and_the_extensions_name(include):
    build("1")
    rest = "#define TEXT(a) #a\n#define SPELL(a) TEXT(a)"
    value = "sizeof SPELL(TORCH_EXTENSION_NAME) * 1000 + sizeof __FILE__"
    expected = 7000 + len(str(Path("longer.cpp").absolute())) + 1
    assert build(value, rest, file="longer.cpp", name="longer") == (expected, True)


@pytest.mark.parametrize(
    ("rest", "value", "expected"),
    [
        ("", "POPPED", 5),
        ("", "THROUGH", 5),
        ("#if THROUGH == 5\nint a = 1;\n#endif", "a", 1),
        ("#ifdef POPPED\nint a = 1;\n#endif", "a", 1),
        ("#if HAS_POPPED\nint a = 1;\n#endif", "a", 1),
        ("#define PASTE(a, b) a##b", "PASTE(POP, PED)", 5),
        ("", "NEXT", 2),
        ("#if NEXT == 2\nint a = 1;\n#endif", "a", 1),
        ("#if HAS_OWN\nint a = 1;\n#endif", "a", 1),
        ("#include <c10/beside.h>", "c10::inner()", 8),
        ("#include <other/copy.h>", "c10::inner()", 8),
        ("#warning heard", "1", 1),
        ("", '__builtin_strstr(__BASE_FILE__, "main.cpp") != 0', 1),
    ],
)
def test_a_rest_that_needs_more_than_macros_is_preprocessed_whole(include, rest, value, expected):
    write(Path("own.h"), "int own = 9;")
    write(include / "c10/beside.h", '#include "once.h"\n')
    (include / "other").mkdir()
    shutil.copy2(include / "c10/once.h", include / "other/copy.h")
    build("-1")
    assert build("-2") == (-2, True)
    assert build(value, rest) == (expected, False)


@pytest.mark.parametrize("file", ["main.cpp", "main.cu"])
def test_the_rest_may_include_more_headers(include, file):
    write(include / "c10/more.h", "#pragma once\n#include <c10/once.h>\n" + MORE)
    write(Path("own.h"), "#pragma once\n#include <torch/extension.h>\nint own = torch::two();")
    build("1", file=file)
    rest = '#include <map>\n#include <c10/more.h>\n#include "own.h"\n#include "own.h"'
    value = "c10::more() + 100 * own + 1000 * std::map<int, int>{{1, 2}}.size()"
    assert build(value, rest, file=file) == (1209, True)


def test_only_the_librarys_headers_may_count_after_the_start(include):
    counting = """#define JOIN(a, b) a##b
        #define WITH(id) namespace c10 { int JOIN(a, id) = 2; int get() { return JOIN(a, id); } }
        WITH(NEXT)\n"""
    write(include / "c10/counting.h", counting)
    write(Path("own.h"), "int own = NEXT;")
    build("1")
    assert build("c10::get()", "#include <c10/counting.h>") == (2, True)
    assert build("own", '#include <c10/counting.h>\n#include "own.h"') == (3, False)


def test_an_edit_to_a_header_of_the_rest_is_seen_and_keeps_the_start(include):
    for number in 1, 2:
        write(Path("own.h"), f"#pragma once\nint own = {number};")
        assert build("own", '#include "own.h"') == (number, number == 2)


def test_the_start_may_test_for_a_header_that_only_the_rest_reads(include):
    start = f'#if __has_include("own.h")\n#define HAS 1\n#else\n#define HAS 0\n#endif\n{START}'
    write(Path("own.h"), "int own;")
    assert build("HAS", '#include "own.h"', start=start) == (1, False)
    Path("own.h").unlink()
    assert build("HAS", start=start) == (0, False)


def test_a_header_of_the_start_stays_tracked_if_the_rest_has_another_name_for_it(include):
    start = f'#include "own.h"\n{START}'
    Path("link.h").symlink_to("own.h")
    for number in 1, 2:
        write(Path("own.h"), f"#ifndef OWN_H\n#define OWN_H {number}\n#endif\n")
        assert build("OWN_H", '#include "link.h"', start=start) == (number, False)


def test_headers_that_recur_after_the_start_join_it(include):
    write(include / "c10/more.h", f"#pragma once\n{MORE}{stand_in.padding(300_000)}")
    found = [build(f"c10::more() + {it}", "#include <c10/more.h>") for it in range(4)]
    assert found == [(9, False), (10, True), (11, False), (12, True)]


def test_comments_before_the_includes_are_no_part_of_the_start(include):
    start = "#include <torch/extension.h>\n"
    build("1", start=start)
    assert build("__LINE__", start=f"// A notice\n\n{start}") == (5, True)


def test_a_poisoned_name_is_still_refused(include):
    build("1")
    assert "poisoned" in attempt("1", "int poisoned;").stderr.partition("error")[2]


def test_a_header_that_may_be_read_again_is(include):
    build("1")
    rest = "#define NDEBUG\n#include <cassert>"
    assert build("(assert(false), 3)", rest) == (3, True)


def test_an_explicit_instantiation_in_the_rest_has_every_member(include):
    build("1")
    done = attempt("1", "template struct torch::Box<int>;")
    assert b"unnamed" in Path(json.loads(done.stdout)["path"]).read_bytes()


def test_any_change_to_the_start_or_to_what_it_reads_is_seen(include):
    Path("own").mkdir()
    flags = "--cflags=-Iown"
    assert build("c10::inner()", "", flags) == (8, False)
    write(include / "c10/once.h", ONCE % 9)
    assert build("c10::inner() + 0", "", flags) == (9, False)
    assert build("c10::inner() + 1", "", flags) == (10, True)
    # The object that was built behind the cached start depends on the start's headers too.
    write(Path("own/c10/once.h"), ONCE % 20)
    assert build("c10::inner() + 1", "", flags) == (21, False)
    assert build("OWN", "", flags, start=START.replace("7", "6")) == (6, False)


@pytest.mark.parametrize(
    "line",
    [
        '#include "named.h"',
        "#ifdef TORCH_EXTENSION_NAME\n#endif",
        "constexpr int own_length = sizeof __FILE__;",
        "#warning heard",
    ],
)
def test_a_start_that_another_build_would_read_otherwise_is_not_cached(include, line):
    write(Path("named.h"), "int TORCH_EXTENSION_NAME;")
    start = f"{line}\n{START}"
    build("1", start=start)
    assert build("2", start=start) == (2, False)


def test_a_start_that_is_quoted_serves_only_its_own_folder(include):
    start = f'#include "own.h"\n{START}'
    for folder, value in ("a", 1), ("b", 2):
        write(Path(folder, "own.h"), f"int own = {value};")
        assert build("own", start=start, file=f"{folder}/main.cpp") == (value, False)
    assert build("own + 2", start=start, file="a/main.cpp") == (3, True)


def test_an_error_in_the_rest_has_its_place(include):
    build("1")
    done = attempt("missing", "\n\n")
    assert "ferrule-rest.cpp" in done.stderr
    assert f"{Path('main.cpp').absolute()}:7:" in done.stderr
    assert "included from" not in done.stderr


@pytest.mark.parametrize(
    "start",
    [f"{START}#if 1\n#include <map>\n#endif\n", f'#include "own.h"\n{START}#include "own.h"\n'],
)
def test_an_include_right_after_the_start_is_no_part_of_it(include, start):
    write(Path("own.h"), "#pragma once\n")
    write(Path("more/fast.h"), "#define FAST 1\n")
    default, flags = "#ifndef FAST\n#define FAST 0\n#endif", "--cflags=-Imore"
    assert build("FAST", f"#include <fast.h>\n{default}", flags, start=start) == (1, False)
    assert build("FAST", default, flags, start=start) == (0, True)


def test_the_name_may_reach_the_start_through_a_flag(include):
    start = f'#define TEXT(a) #a\n#define SPELL(a) TEXT(a)\n#include "own.h"\n{START}'
    write(Path("own.h"), "constexpr int own_length = sizeof SPELL(MODULE);")
    for name in "tiny", "longer":
        found = build(
            "own_length", "", "--cflags=-DMODULE=TORCH_EXTENSION_NAME", start=start, name=name
        )
        assert found == (len(name) + 1, False)


def test_a_source_that_includes_itself_is_seen_whole(include):
    start = '#ifndef OWN_INNER\n#define OWN_INNER\n#include "./main.cpp"\n#undef OWN_INNER\n'
    start += f"{START}#endif\n"
    for number in 1, 2:
        rest = f"#ifdef OWN_INNER\nint own_value = {number};\n#else"
        # The function is only in the outer pass.
        assert build("own_value; }\n#endif\n//", rest, start=start) == (number, False)


def test_a_pragma_may_come_from_a_macro(include):
    write(Path("more/macro.h"), '#define OWN_ONCE _Pragma("once")\n')
    write(Path("more/single.h"), "OWN_ONCE\n#define OWN_K 1\n")
    start = f"#include <macro.h>\n#include <single.h>\n#undef OWN_K\n{START}"
    build("1", "", "--cflags=-Imore", start=start)
    rest = "#include <single.h>\n#ifndef OWN_K\n#define OWN_K 0\n#endif"
    assert build("OWN_K", rest, "--cflags=-Imore", start=start) == (0, False)


def test_a_string_that_equals_the_first_sources_path_stays(include):
    path = Path("main.cpp").absolute()
    start = f'#define OWN_PATH "{path}"\n{START}'
    for file in "main.cpp", "longer.cpp":
        assert build("sizeof OWN_PATH", start=start, file=file) == (len(str(path)) + 1, False)

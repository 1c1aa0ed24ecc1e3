"""A `-std` that torch's headers refuse is raised, for the sources that reach them."""

import json
from pathlib import Path

import pytest

from stand_in import use_library, value_of
from support import launcher, run, run_ferrule, wheel_toolkit, write

CHECK = """#pragma once
#if __cplusplus < 202002L
#error C++20 or later compatible compiler is required to use ATen.
#endif
"""
VALUE = 'extern "C" int value() { return __cplusplus / 100; }'
OLD = "--cflags=-std=c++17", "--cuda-flags=-std=c++17"


@pytest.fixture(autouse=True)
def include(tmp_path, monkeypatch):
    include = use_library(tmp_path / "site", "#pragma once\n#include <ATen/ATen.h>\n", monkeypatch)
    write(include / "ATen/ATen.h", CHECK)
    write(include / "c10/new.h", "template <class T> concept Any = true;")
    write(include / "c10/old.h", "template <class T> struct Box { typename T::type held; };")
    return include


def build(*sources, **variables):
    return run_ferrule("build", "tiny", *sources, "--dep=torch", "--json", *OLD, **variables)


@pytest.mark.parametrize("suffix", [".cpp", ".cu"])
@pytest.mark.parametrize(
    "header, year", [("torch/extension.h", 2020), ("c10/new.h", 2020), ("c10/old.h", 2017)]
)
def test_only_a_source_that_could_not_be_built_is_changed(header, year, suffix):
    wheel_toolkit()
    source = write(Path(f"a{suffix}"), f"#include <{header}>\n{VALUE}")
    done = build(source)
    assert done.returncode == 0, done.stderr
    assert value_of(json.loads(done.stdout)["path"], suffix == ".cu") == year
    assert ("using C++20" in done.stderr) == (year == 2020)
    again = build(source)
    assert json.loads(again.stdout)["cached"] and not again.stderr


def test_it_is_said_once_and_other_sources_keep_their_standard():
    sources = [write(Path(f"{it}.cpp"), "#include <torch/extension.h>") for it in "ab"]
    done = build(*sources, write(Path("own.cpp"), VALUE))
    assert done.stderr.count("using C++20") == 1
    assert value_of(json.loads(done.stdout)["path"], False) == 2017


@pytest.mark.parametrize("header", ["torch/extension.h", "c10/new.h"])
def test_the_switch_gives_torchs_verdict_even_after_a_cached_success(header):
    source = write(Path("a.cpp"), f"#include <{header}>")
    assert build(source).returncode == 0
    done = build(source, FERRULE_STRICT="1")
    assert done.returncode == 1 and "hint: this torch's headers need -std=c++20" in done.stderr


def test_a_mistake_is_reported_as_the_users_own():
    done = build(write(Path("a.cpp"), "#include <c10/new.h>\nint a = misspelt;"))
    assert done.returncode == 1 and "misspelt" in done.stderr and "concept" not in done.stderr
    done = build(write(Path("b.cpp"), "#include <c10/old.h>\ntemplate <class T> concept A = true;"))
    assert done.returncode == 1 and "using C++20" not in done.stderr


def test_another_builders_compile_is_mended_too(include):
    write(Path("a.cpp"), "#include <c10/new.h>\nstatic_assert(__cplusplus >= 202002L);")
    run(launcher(), "g++", "-std=gnu++17", f"-I{include}", "-c", "a.cpp")
    assert Path("a.o").exists()


def test_an_error_that_both_standards_have_gets_no_warning():
    done = build(write(Path("a.cpp"), "#include <c10/old.h>\nBox<int> box;"))
    assert done.returncode == 1 and "using C++20" not in done.stderr


def test_a_header_that_only_the_old_standard_reads_is_tracked():
    write(Path("a.cpp"), f'#if __cplusplus < 202002L\n#include "own.h"\n#endif\n{VALUE}')
    for text, year in ("#include <ATen/ATen.h>", 2020), ("", 2017):
        write(Path("own.h"), text)
        assert value_of(json.loads(build("a.cpp").stdout)["path"], False) == year
        assert json.loads(build("a.cpp").stdout)["cached"]


def test_a_bundle_gives_no_mended_result_under_the_switch(tmp_path):
    source = write(Path("a.cpp"), "#include <torch/extension.h>")
    build(source), run_ferrule("cache", "export", "all.zip")
    elsewhere = {"FERRULE_CACHE_DIR": str(tmp_path / "other"), "FERRULE_NO_BUILD": "1"}
    run_ferrule("cache", "import", "all.zip", **elsewhere)
    assert build(source, **elsewhere).returncode == 0
    assert build(source, FERRULE_STRICT="1", **elsewhere).returncode == 1

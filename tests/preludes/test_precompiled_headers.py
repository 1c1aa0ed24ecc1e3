"""Ordinary precompiled headers, on pybind11's because torch's take a minute."""

import itertools
import os
import re
from pathlib import Path

import pytest

import ferrule
from reports import applied, fast_path, last_report
from support import commands_in, module_text, run_ferrule, script, wait_until, write

NUMBERS = itertools.count()
UNKNOWN_FLAG = "-fno-common"
HEADER = "#include <pybind11/pybind11.h>\n"


@pytest.fixture(autouse=True)
def no_prelude(request, monkeypatch):
    """A source gets a prelude instead, unless a flag is not known to be safe with one."""
    if "compiler" in request.fixturenames:
        request.getfixturevalue("compiler")
    monkeypatch.setenv("CXX", f"{os.environ.get('CXX', 'g++')} {UNKNOWN_FLAG}")


@pytest.fixture
def light_header(tmp_path):
    """Stands in for pybind11's header where only the bookkeeping is under test."""
    write(tmp_path / "include/inner.h", "#define VALUE 1\n")
    outer = "#pragma once\n#include <Python.h>\n#include <inner.h>\n"
    write(tmp_path / "include/pybind11/pybind11.h", outer)
    return tmp_path / "include"


def warm(*options):
    done = run_ferrule("warm", "--dep", "pybind11", *options)
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


def build_light(capsys, prefix="", number=None, **options):
    """Gives a new extension's value, and what its build printed."""
    name = f"light_{next(NUMBERS) if number is None else number}"
    text = prefix + HEADER + module_text("", name)
    options = {"deps": "pybind11", "include_dirs": ["first", "include"], **options}
    return ferrule.load_inline(name, text, verbose=True, **options).value(), capsys.readouterr().err


def status_in(printed):
    """What the report of the build that printed this says of the precompiled header."""
    name = re.search(r"extension '(\w+)' is built", printed)[1]
    return fast_path(last_report(name), "precompiled_header")


def uses_pch(printed):
    is_applied = status_in(printed) == "applied"
    assert is_applied == ("pch-files-v1" in printed)
    return is_applied


def test_the_second_build_orders_one_and_later_builds_share_it(compiler, cache, capsys):
    def build():
        number = next(NUMBERS)
        source = f"std::string get() {{ return std::to_string({number}); }}"
        options = {"functions": "get", "deps": "pybind11", "cflags": "-O0", "verbose": True}
        assert ferrule.load_inline(f"shared_{number}", source, **options).get() == str(number)
        return capsys.readouterr().err

    missing = "skipped: the precompiled header for <pybind11/pybind11.h> and these flags"
    printed = build()
    assert "precompiling" not in printed and status_in(printed) == f"{missing} has not been made"
    printed = build()
    assert "precompiling <pybind11/pybind11.h> in the background" in printed
    assert status_in(printed) == f"{missing} is not ready yet; it is being made for later compiles"
    wait_until(lambda: list(cache.glob("pch-v1/*/*/[!.]*")))
    printed = build()
    assert uses_pch(printed) and len(commands_in(printed)) == 2


def test_many_sources_count_as_one_build(light_header, tmp_path, capsys):
    sources = [write(tmp_path / f"{n}.cpp", f"{HEADER}int v{n};") for n in range(3)]
    ferrule.build("many", sources, include_dirs=light_header, verbose=True)
    assert "precompiling" not in capsys.readouterr().err


def test_with_one_job_the_maker_waits_for_the_compile(light_header, cache, capsys, monkeypatch):
    log = cache.with_name("log")
    slow = f'case "$*" in *" -c "*main.cpp*) sleep 2;; esac\ng++ "$@" && echo "$*" >>{log}'
    monkeypatch.setenv("CXX", f"{script(cache.with_name('cxx'), slow)} {UNKNOWN_FLAG}")
    monkeypatch.setenv("MAX_JOBS", "1")
    build_light(capsys), build_light(capsys)
    wait_until(lambda: list(cache.glob("pch-v1/*/*/[!.]*")))
    assert log.read_text().rindex("main.cpp") < log.read_text().index("c++-header")


@pytest.mark.parametrize("folder", ["include", "first"], ids=["edited", "shadowed"])
def test_its_headers_are_inputs_of_its_users(compiler, light_header, tmp_path, capsys, folder):
    warm("-I", "first", "-I", "include")
    number = next(NUMBERS)
    value, printed = build_light(capsys, number=number)
    assert value == 1 and uses_pch(printed)
    assert "is cached" in build_light(capsys, number=number)[1]
    write(tmp_path / folder / "inner.h", "#define VALUE 2\n")
    value, printed = build_light(capsys, number=number)
    assert value == 2 and not uses_pch(printed)


def test_it_is_used_only_where_it_means_the_same(light_header, tmp_path, capsys, monkeypatch):
    warm("-I", "first", "-I", "include")
    assert uses_pch(build_light(capsys, prefix="// A comment.\n")[1])
    write(tmp_path / "first/own.h", f"#pragma once\n#include <vector>\n{HEADER}")
    assert uses_pch(build_light(capsys, prefix='#include "own.h"\nint code;\n')[1])
    assert not uses_pch(build_light(capsys, prefix="#define BEFORE\n")[1])
    assert not uses_pch(build_light(capsys, cflags="-DOTHER")[1])
    assert not uses_pch(build_light(capsys, cflags=f"-include {write(tmp_path / 'a.h')}")[1])
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    assert not uses_pch(build_light(capsys)[1])


def test_a_damaged_one_is_not_used(compiler, light_header, capsys):
    header = warm("-I", "first", "-I", "include")
    header.write_bytes(header.read_bytes()[:-100])
    value, printed = build_light(capsys)
    assert value == 1 and not uses_pch(printed)


def test_a_failure_with_it_is_retried_without(light_header, tmp_path, capsys, monkeypatch):
    choke = 'case "$*" in *-Winvalid-pch*) echo "error: choked"; exit 1;; esac\nexec g++ "$@"'
    monkeypatch.setenv("CXX", f"{script(tmp_path / 'cxx', choke)} {UNKNOWN_FLAG}")
    header = warm("-I", "first", "-I", "include")
    with pytest.raises(ferrule.BuildError, match="not declared") as caught:
        build_light(capsys, prefix=f"{HEADER}int a = b;\n")
    assert "choked" not in caught.value.output and header.exists()
    value, printed = build_light(capsys)
    assert value == 1 and re.fullmatch("fell_back: .*: error: choked", status_in(printed))
    assert not header.exists()


def test_a_header_that_asks_for_the_extension_name_is_refused(light_header):
    write(light_header / "inner.h", "#ifdef TORCH_EXTENSION_NAME\n#endif\n")
    done = run_ferrule("warm", "--dep", "pybind11", "-I", light_header)
    assert done.returncode == 1 and "uses TORCH_EXTENSION_NAME" in done.stderr


def test_a_cold_build_of_many_sources_shares_one(light_header, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    sources = [write(tmp_path / f"{n}.cpp", f"{HEADER}int v{n} = VALUE;") for n in range(4)]
    built = ferrule.build("many", sources, include_dirs=light_header, verbose=True)
    assert applied(built.report) == {f"{n}.cpp": {"precompiled_header"} for n in range(4)}
    header, *compiles, _ = (it for it in commands_in(capsys.readouterr().err) if "-E" not in it)
    assert (
        "c++-header" in header and ["pch-files-v1" in " ".join(it) for it in compiles] == [True] * 4
    )


def test_it_is_not_read_before_a_header_that_would_change(compiler, light_header, capsys):
    write(light_header / "pybind11/free.h", "int other;\n")
    write(light_header / "pybind11/late.h", "#ifdef VALUE\nint first = 1;\n#endif\n")
    warm("-I", "first", "-I", "include")
    assert uses_pch(build_light(capsys, prefix="#include <pybind11/free.h>\n")[1])
    printed = build_light(capsys, prefix="#include <pybind11/late.h>\n")[1]
    assert "late.h` changes if <pybind11/pybind11.h> is read before" in status_in(printed)


def test_none_is_made_of_a_header_that_leaves_a_layout_in_force(light_header):
    write(light_header / "inner.h", "#pragma pack(push, 1)\n")
    done = run_ferrule("warm", "--dep", "pybind11", "-I", light_header)
    assert done.returncode == 1 and "a pragma is still in force" in done.stderr

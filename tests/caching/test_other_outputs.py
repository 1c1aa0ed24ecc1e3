"""A flag that makes the compiler write other files gives those files in every build."""

import os
from pathlib import Path

import pytest

import ferrule
from support import counts, launcher, need_program, run, run_python, script, write


def files_here():
    return {it.name for it in Path().iterdir() if it.is_file()}


@pytest.mark.parametrize(
    "program, flags, product",
    [
        ("gcc", "-g -gsplit-dwarf", "main.dwo"),
        ("gcc", "-fstack-usage", "main.su"),
        ("gcc", "--stack-usage", "main.su"),
        ("gcc", "--test-coverage", "main.gcno"),
        ("gcc", "-Xassembler -al=listing", "listing"),
        ("gcc", "-fopt-info-all=notes", "notes"),
        ("clang-19", "-g -gsplit-dwarf", "main.dwo"),
        ("clang-19", "-ftime-trace", "main.json"),
        ("clang-19", "-save-stats", "main.stats"),
        ("clang-19", "-MJentry", "entry"),
    ],
)
@pytest.mark.filterwarnings("ignore:ferrule.*not cached")
def test_loads_and_the_launcher(program, flags, product, project, monkeypatch):
    monkeypatch.setenv("CC", need_program(program))
    write(Path("main.o"), "the user's own")
    for _ in range(2):
        assert project.value(cflags=flags) == 1
        assert (
            files_here() == {"main.o", product} and Path("main.o").read_text() == "the user's own"
        )
        os.remove(product)
    source = write(Path("src/main.c"), "int f() { return 1; }")
    for _ in range(2):
        run(launcher(), program, *flags.split(), "-c", source)
        os.remove(product)
    assert sum(counts()[2].values()) == 2


def test_coverage_is_counted_beside_its_notes(project):
    for _ in range(2):
        code = project.load_code("cflags='--coverage', ldflags='--coverage'")
        run_python(f"import ferrule; {code}")
        assert files_here() == {"main.gcno", "main.gcda"}
        assert "Lines executed:100" in run(need_program("gcov"), "--no-output", "main.gcda")
        os.remove("main.gcno"), os.remove("main.gcda")


def test_a_file_that_no_known_flag_asks_for(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(script(tmp_path / "bin/cc", 'exec gcc -fstack-usage "$@"')))
    for _ in range(2):
        with pytest.warns(UserWarning, match="not cached: a flag makes the compiler write other"):
            assert project.value() == 1
        os.remove("main.su")
        run(launcher(), os.environ["CC"], "-c", write(Path("a.c"), "int f() {}"), "-o", "b.o")
        os.remove("b.su")


def test_sources_of_one_name_keep_their_own_files():
    sources = [write(Path(name, "util.c"), f"int {name}() {{ return 1; }}") for name in "ab"]
    ferrule.build("a", sources, cflags="-fstack-usage")
    ferrule.build_many(
        {"name": it, "c_source": "void f() {}", "cflags": "-fstack-usage"} for it in "cd"
    )
    assert ":a\t" in Path("util.su").read_text() and ":b\t" in Path("2-util.su").read_text()
    assert {it[:2] for it in files_here()} == {"ut", "2-", "c-", "d-"}


def test_a_map_of_the_link(project):
    for _ in range(2):
        with pytest.warns(UserWarning, match="`-Map` asks for a file"):
            project.build(ldflags="-Wl,-Map=.")
        (name,) = files_here()
        os.remove(name)

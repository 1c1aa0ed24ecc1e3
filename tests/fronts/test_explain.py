"""`ferrule explain`"""

import re
import shutil

import pytest

import ferrule
from support import ask_ferrule, run_ferrule, script, write


def why(project):
    project.build()
    return ask_ferrule("explain", "tiny")["reason"]


def test_it_answers_in_a_sentence_and_a_hit_changes_nothing(project):
    project.build()
    header = project.header(2)
    project.expect(2)
    sentence = rf"'tiny' was last built \d+ seconds? ago, because `{header}` changed\."
    assert re.fullmatch(sentence, run_ferrule("explain", "tiny").stdout.splitlines()[0])


def test_changes_to_files(project, tmp_path, monkeypatch):
    assert why(project) == "this cache had no earlier build of it"
    shadow = project.header(2, "first")
    assert why(project) == f"`{shadow}` appeared on a search path"
    shadow.unlink()
    project.header(3)
    assert why(project) == f"`{shadow}` is gone"
    project.source(4)
    assert why(project) == "`main.c` changed"
    tool = script(tmp_path / "bin/as", f'exec {shutil.which("as")} "$@"')
    monkeypatch.setenv("PATH", f"{tool.parent}:/usr/bin:/bin")
    assert why(project) == f"the toolchain changed, at `{tool}`"
    project.build().path.unlink()
    assert why(project) == "its entry had been removed from the cache"


def test_changes_to_the_request(project, monkeypatch):
    project.build()
    project.options["cflags"] = "-O1"
    assert why(project) == "the compile flags changed (added `-O1`; removed `-O2`)"
    project.options["ldflags"] = "-lm"
    project.source(2)
    assert why(project) == "`main.c` changed, and the link flags changed (added `-lm`)"
    project.options["include_dirs"].pop(0)
    assert why(project) == "the folders or files on the compile command changed"
    project.add_sources(6)
    added = "added `0.c`, `1.c`, `2.c`, `3.c` and 2 more"
    assert why(project) == f"the list of sources changed ({added})"
    monkeypatch.setenv("CPATH", "/a")
    assert why(project) == "the environment changed (added `CPATH=/a`)"
    monkeypatch.setenv("CC", "cc -Wall")
    assert why(project) == "the compiler changed"


def test_builds_that_left_no_entry(project):
    project.header("oops // .incbin")
    with pytest.raises(ferrule.BuildError):
        project.build()
    assert run_ferrule("explain", "tiny").stdout.splitlines()[0].endswith(". That build failed.")
    write(project.root / "include/value.h", "#define VALUE 1 // .incbin")
    with pytest.warns(UserWarning, match="not cached"):
        assert why(project) == "the build before it failed"
        assert why(project).startswith("the build before it was not cached: ")
    assert ask_ferrule("explain", "tiny")["outcome"] == "not_cached"


def test_an_unknown_name():
    done = run_ferrule("explain", "never")
    assert done.returncode == 1 and "no record of a build of 'never'" in done.stderr

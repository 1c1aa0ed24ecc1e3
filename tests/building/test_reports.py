"""`Build.report`, and what `ferrule explain` shows of it."""

import pytest

import ferrule
from messages import messages_fixture  # noqa: F401
from reports import applied, fast_path, last_report, outcomes, steps
from support import module_text, need_package, run_ferrule, script, write

FAST_PATHS = {
    "remote_workers",
    "cuda_split",
    "prelude",
    "header_cut",
    "precompiled_header",
    "nvcc_steps",
}


def reasons(report):
    return {file: step["reason"] for file, step in steps(report).items()}


def test_each_source_says_whether_it_hit_and_why_not(project):
    project.add_sources(2)
    first = project.build().report
    assert set(outcomes(first).values()) == {"built"}
    assert reasons(first)["0.c"] == first["reason"] == "this cache had no earlier build of it"

    header = project.header(2)
    write(project.root / "1.c", "int edited;")
    project.sources.append(write(project.root / "new.c", "int added;"))
    report = project.build().report
    assert [it["file"] for it in report["sources"]] == list(map(str, project.sources))
    assert reasons(report) == {
        "main.c": f"`{header}` changed",
        "0.c": None,
        "1.c": "`1.c` changed",
        "new.c": "the build before it did not have this source",
        "tiny.so": "it has new objects",
    }
    assert [file for file, it in outcomes(report).items() if it != "built"] == ["0.c"]

    report = project.build(ldflags="-lm").report
    assert {it["outcome"] for it in report["sources"]} == {"hit"}
    assert reasons(report)["tiny.so"] == "the link flags changed (added `-lm`)"
    assert reasons(project.build(ldflags="-lm", cflags="-DA").report)["0.c"] == (
        "the compile flags changed (added `-DA`)"
    )


def test_a_steps_time_is_its_own(project, tmp_path, monkeypatch):
    slow = 'case "$*" in *main.c*) sleep 0.3;; esac\nexec gcc "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", slow)))
    report = project.build().report
    compile_time, link_time = (it["seconds"] for it in steps(report).values())
    assert compile_time >= 0.3 and link_time > 0
    assert compile_time + link_time <= report["seconds"]


def test_a_hit_has_a_report_and_leaves_the_last_builds_alone(project):
    built = project.build().report
    hit = project.build().report
    assert (hit["reason"], hit["links"], outcomes(hit)) == (None, [], {"main.c": "hit"})
    explained = last_report("tiny")
    assert explained.pop("time") and explained.pop("outcome") == "built"
    assert explained == {**built, "kernel_changes": [], "stages": []}


def test_every_fast_path_is_accounted_for(project, monkeypatch):
    report = project.build().report
    source, link = (it["fast_paths"] for it in steps(report).values())
    assert (set(source), set(link)) == (FAST_PATHS, {"fast_linker"})
    assert all(it["status"] == "skipped" and it["reason"] for it in (source | link).values())
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    assert fast_path(project.build().report, "header_cut") == (
        "skipped: FERRULE_NO_FAST_PATHS is set"
    )


def test_a_failed_build_names_the_source_that_failed(project, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    project.add_sources(1)
    project.header("oops")
    with pytest.raises(ferrule.BuildError):
        project.build()
    assert outcomes(last_report("tiny")) == {"main.c": "failed", "0.c": "not_run"}


def test_what_came_from_the_shared_cache(project, tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")
    project.add_sources(1)
    project.build()
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "second"))
    assert outcomes(project.build().report) == {"main.c": "remote_hit", "0.c": "remote_hit"}
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "third"))
    project.source(2)
    expected = {"main.c": "built", "0.c": "remote_hit", "tiny.so": "built"}
    assert outcomes(project.build().report) == expected


def test_a_faster_linker_that_fails_is_given_up(tmp_path, monkeypatch):
    need_package("torch")
    monkeypatch.setenv("CXX", "g++")
    script(tmp_path / "bin/ld.mold", "echo 'mold: error: broken' >&2; exit 1")
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:/usr/bin:/bin")
    report = ferrule.build("tiny", write(tmp_path / "a.cpp", module_text(1)), deps="torch").report
    linker = report["links"][0]["fast_paths"]["fast_linker"]
    assert linker["status"] == "fell_back" and linker["reason"].endswith("mold: error: broken")
    assert applied(report) == {}


def test_the_commands_output(project, messages, monkeypatch):
    project.add_sources(1)
    project.build()
    project.header(2)
    project.build()
    messages.command("explain", "tiny")
    messages.command("explain", "tiny", "--verbose")
    messages.command("explain", "tiny", "--json")

    # An empty header takes the place of pybind11's, which takes seconds to parse.
    write(project.root / "include/pybind11/pybind11.h")
    late = write(project.root / "late.cpp", "int earlier;\n#include <pybind11/pybind11.h>\n")
    ferrule.build("late", late, deps="pybind11", include_dirs=project.root / "include")
    messages.command("explain", "late")

    monkeypatch.setenv("MAX_JOBS", "1")
    project.header("oops")
    with pytest.raises(ferrule.BuildError):
        project.build()
    messages.command("explain", "tiny")
    messages.command("explain", "never")
    messages.process(run_ferrule("explain", "--help"))

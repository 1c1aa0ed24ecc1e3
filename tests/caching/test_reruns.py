"""What a hit prints, and the requests that a hit cannot serve."""

import ctypes
import shutil
from pathlib import Path

import pytest

import ferrule
from reports import outcomes
from support import files_in, run_ferrule, wheel_toolkit, write


def test_a_verbose_hit_repeats_the_warnings_of_a_quiet_build(
    elsewhere, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")

    def warnings_of(project, **options):
        write(project.root / "include/value.h", "#warning old\n#define VALUE 1")
        built = project.build(**options)
        place = f"{project.root}/include/value.h:1:2: warning: #warning old"
        return capsys.readouterr().err.count(place), built.cached

    project = elsewhere()
    assert [warnings_of(project, verbose=it) for it in (False, False, True)] == [
        (0, False),
        (0, True),
        (1, True),
    ]
    project.add_sources(1)
    assert warnings_of(project, verbose=True) == (1, False)
    copy = elsewhere()
    assert warnings_of(copy, verbose=True) == (1, True)


def test_force_compiles_and_links_again(project, spy):
    project.expect(1)
    built = project.build(force=True)
    assert not built.cached and set(outcomes(built.report).values()) == {"built"}
    assert built.report["reason"] == "`force` is set" and project.build().cached
    command = "build", "tiny", project.main, "-I", project.root / "include", "--json", "--force"
    assert all('"cached":false' in run_ferrule(*command).stdout for _ in range(2))
    assert len(spy.started()) == 4


def test_force_runs_nvccs_steps_again(tmp_path, monkeypatch):
    wheel_toolkit()
    source = write(Path("k.cu"), "__global__ void k() {}")
    monkeypatch.setenv("FERRULE_TRACE", str(tmp_path / "trace"))
    for force in False, True:
        ferrule.build("k", source, cuda_archs="9.0", force=force)
    assert (tmp_path / "trace").read_text().count('"name":"ptxas"') == 2


def kept_by_each_of_two_builds(build):
    for _ in range(2):
        Path("work").mkdir()
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir("work")
            build()
        yield {it.suffix for it in files_in(Path("work"))}
        shutil.rmtree("work")


def test_save_temps_keeps_files_on_every_call(project, compiler):
    for kept in kept_by_each_of_two_builds(lambda: project.build(cflags="-save-temps")):
        assert {".i", ".s"} <= kept


def test_keep_keeps_files_on_every_call(tmp_path, monkeypatch):
    wheel_toolkit()
    source = write(tmp_path / "k.cu", "__global__ void k() {}")

    def build():
        return ferrule.build("k", source, cuda_archs="9.0", cuda_flags="--keep")

    for kept in kept_by_each_of_two_builds(build):
        assert {".ptx", ".cubin"} <= kept
    monkeypatch.setenv("FERRULE_NO_BUILD", "1")
    with pytest.warns(match="`--keep` keeps nothing, since FERRULE_NO_BUILD is set"):
        assert build().cached


def test_sources_of_one_name_do_not_read_each_others_kept_files(spy, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "2")
    texts = [f"int value(void) {{ return {n}; }}" for n in range(4)]
    built = ferrule.build_many(
        {"name": "a", "c_source": it, "cflags": "-save-temps"} for it in texts
    )
    assert [ctypes.CDLL(it.path).value() for it in built] == [0, 1, 2, 3]
    assert spy.most_at_once() == 1

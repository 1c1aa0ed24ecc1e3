"""A copy of a compiler in another folder, as on a colleague's machine."""

import os
import shutil
from pathlib import Path

import pytest

from reports import outcomes
from support import need_program, run, write


@pytest.fixture
def install(compiler, tmp_path, monkeypatch):
    """Copies the driver and its own headers to a new home, and gives the headers' folder."""
    program = Path(need_program(os.environ["CC"])).resolve()
    headers = Path(run(program, "-print-file-name=include").strip())

    def install_as(name):
        home = tmp_path / name
        copy = home / headers.relative_to(program.parents[1])
        write(copy / "stddef.h", f'#include "{headers}/stddef.h"\n')
        for entry in [*headers.iterdir(), *headers.parent.iterdir()]:
            link = home / entry.relative_to(program.parents[1])
            if not link.exists():
                link.symlink_to(entry)
        write(copy / "value.h", "#define VALUE 1\n")
        (home / "bin").mkdir()
        monkeypatch.setenv("CC", shutil.copy(program, home / "bin"))
        return copy

    return install_as


@pytest.fixture
def project(project):
    project.source("#include <value.h>")
    project.options = {}
    return project


def test_the_shared_cache_serves_a_copy_and_sees_its_headers(
    install, project, tmp_path, cache, monkeypatch
):
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", str(tmp_path / "shared"))
    monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")
    install("one")
    project.expect(1)
    shutil.rmtree(cache), shutil.rmtree("one")
    headers = install("other home")
    assert set(outcomes(project.build().report).values()) == {"remote_hit"}
    install("third")
    assert project.build().cached
    write(headers / "value.h", "#define VALUE 2\n")
    monkeypatch.setenv("CC", str(next(tmp_path.glob("other home/bin/*"))))
    project.expect(2)


def test_a_result_with_the_compilers_path_is_not_shared(install, project):
    for name in "one", "longer":
        header = install(name) / "value.h"
        write(header, "static const char file[] = __FILE__;\n#define VALUE (long) file")
        assert f"/{name}/".encode() in project.build().path.read_bytes()


def test_a_flag_that_names_one_copy_still_means_that_copy(install, project, monkeypatch):
    first, _ = (write(Path(it, "more/value.h"), "#define VALUE 1") for it in ("one", "two"))
    monkeypatch.setenv("CPATH", str(first.absolute().parent))
    install("one")
    project.expect(1)
    install("two")
    write(first, "#define VALUE 2")
    project.expect(2)

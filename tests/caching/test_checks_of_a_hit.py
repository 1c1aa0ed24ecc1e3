"""The checks that spare a hit its work miss no change."""

import os
import sys
import time

import pytest

import ferrule
from support import Project, module_text, need_package, run_python, script, write

SETTLING = 2.1


@pytest.fixture(autouse=True)
def first_on_path(cache, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The include folder of the dependency "pybind11"."""
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.delitem(sys.modules, "pybind11", raising=False)
    write(tmp_path / "site/pybind11/__init__.py")
    return tmp_path / "site/pybind11/include"


def overwrite_keeping_times(path, old, new):
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("after", ["a build", "a hit"])
def test_a_repeated_request_sees_each_change(after, tmp_path, monkeypatch):
    changes = [
        lambda it: it.source("#define VALUE 2"),
        lambda it: it.header(2),
        lambda it: overwrite_keeping_times(it.root / "include/value.h", b"1", b"2"),
        lambda it: it.header(2, "first"),
        lambda it: write(it.main.parent / "value.h", "#define VALUE 2"),
        lambda it: it.options.update(cflags="-DOTHER"),
        lambda it: (path := it.build().path).write_bytes(bytes(path.stat().st_size)),
        lambda it: it.build().path.unlink(),
        lambda _: monkeypatch.setenv("CPATH", "."),
        lambda _: script(tmp_path / "bin/as", 'exec /usr/bin/as "$@"'),
    ]

    def create(index):
        project = Project(tmp_path / str(index))
        project.source(f'#include "value.h"\nint only_in_{index};')
        return project

    if after == "a hit":
        builds = [create(index).load_code() for index in range(len(changes))]
        run_python("\n".join(["import ferrule", *builds]))
        projects = [create(index) for index in range(len(changes))]
    time.sleep(SETTLING)
    for index, change in enumerate(changes):
        monkeypatch.delenv("CPATH", raising=False)
        # A new project's files are too young for their stamps to count.
        project = projects[index] if after == "a hit" else create(index)
        assert project.build().cached == (after == "a hit")
        assert project.build().cached
        change(project)
        assert not project.build().cached


def test_a_repeat_sees_a_header_that_appears_below_the_working_folder(tmp_path):
    write(tmp_path / "include/sub/value.h", "#define VALUE 1")
    (tmp_path / "sub").mkdir()
    text = module_text('#include "sub/value.h"')

    def value():
        return ferrule.load_inline("tiny", c_source=text, include_dirs="include").value()

    time.sleep(SETTLING)
    assert [value(), value()] == [1, 1]
    write(tmp_path / "sub/value.h", "#define VALUE 2")
    assert value() == 2


def test_a_repeat_fills_torchs_build_folder_again(tmp_path):
    load_inline = need_package("ferrule.torch").load_inline

    def load():
        return load_inline("tiny", module_text(1), no_implicit_headers=True)

    assert load() is load()
    shown = [tmp_path / "torch_extensions/tiny" / name for name in ("main.cpp", "tiny.so")]
    for path in shown:
        path.unlink()
    assert load().value() == 1 and all(path.exists() for path in shown)


def test_an_installed_header_that_is_overwritten_is_seen_at_once(project, tmp_path, installed):
    own = project.root / "include"
    for folder, name in (installed, "theirs"), (own, "mine"):
        parts = [write(folder / f"{name}{n}.h").name for n in range(60)]
        write(folder / f"{name}.h", "".join(f"#include <{part}>\n" for part in parts))
        write(folder / f"{name}0.h", f"#define {name} 1")
    project.source("#include <theirs.h>\n#include <mine.h>\n#define VALUE theirs * 10 + mine")
    project.options["deps"] = "pybind11"
    time.sleep(SETTLING)
    project.expect(11)
    overwrite_keeping_times(installed / "theirs0.h", b"1", b"2")
    project.expect(21)
    write(own / "mine0.h", "#define mine 2")
    project.expect(22)
    write(tmp_path / "new.h", "#define theirs 3").replace(installed / "theirs0.h")
    project.expect(32)


def test_a_new_process_sees_one_of_many_missing_headers_arrive(project, tmp_path, installed):
    tests = "".join(f"#elif __has_include(<h{n}.h>)\n#define VALUE {n}\n" for n in range(60))
    project.source(f"#if 0\n{tests}#else\n#define VALUE -1\n#endif")
    installed.mkdir()
    (installed / "h9.h").symlink_to(tmp_path / "target.h")
    load = project.load_code("deps='pybind11'")
    code = f"import ferrule; print({load})"
    arrivals = {
        9: tmp_path / "target.h",
        8: installed / "h8.h",
        7: project.root / "include/h7.h",
        6: project.root / "first/h6.h",
    }
    assert not (project.root / "first").exists()
    time.sleep(SETTLING)
    assert [run_python(code), run_python(code)] == ["-1", "-1"]
    for value, path in arrivals.items():
        write(path)
        assert [run_python(code), run_python(code)] == [str(value)] * 2

"""Full, read-only and noexec disks, no home folder, and the C locale. The mounts are real."""

import pytest

from support import Project, module_text, run_python, script, start_python, write


def read_only(folder):
    return f"mount --bind {folder} {folder}; mount -o remount,bind,ro {folder}"


def refuge(tmp_path):
    """The user is root in a namespace of its own."""
    return tmp_path / "tmp/ferrule-0"


def test_a_read_only_cache_serves_hits_and_misses_go_elsewhere(project, spy, cache, tmp_path):
    project.expect(1)
    assert project.start(mounts=read_only(cache)).communicate() == ("1\n", "")
    project.header(2)
    output, warning = project.start(mounts=read_only(cache)).communicate()
    assert output == "2\n"
    assert "Read-only file system" in warning and f"kept in `{refuge(tmp_path)}`" in warning
    assert project.start(mounts=read_only(cache)).communicate() == ("2\n", "")
    assert len(spy.started()) == 2


def test_a_stand_in_that_others_can_write_is_not_used(project, cache, tmp_path):
    cache.mkdir()
    refuge(tmp_path).mkdir()
    refuge(tmp_path).chmod(0o777)
    # The next choice is /tmp, which may hold this test.
    mounts = (
        f"{read_only(cache)}; mkdir -p /tmp/ferrule-0; mount -t tmpfs -o mode=700 x /tmp/ferrule-0"
    )
    output, warning = project.start(mounts=mounts).communicate()
    assert output == "1\n" and "kept in `/tmp/ferrule-0`" in warning
    assert list(refuge(tmp_path).iterdir()) == []


def test_a_noexec_cache(project, spy, cache):
    cache.mkdir()
    mounts = f"mount --bind {cache} {cache}; mount -o remount,bind,noexec {cache}"
    for value in 1, 2, 1:
        project.header(value)
        assert project.start(mounts=mounts).communicate() == (f"{value}\n", "")
    assert len(spy.started()) == 2


@pytest.mark.parametrize("home", [None, "/dev/null", "/proc/nobody"])
def test_no_home(project, tmp_path, monkeypatch, home):
    for name in "FERRULE_CACHE_DIR", "XDG_CACHE_HOME", "HOME":
        monkeypatch.delenv(name, raising=False)
    if home:
        monkeypatch.setenv("HOME", home)
    unknown_user = f"mount --bind {write(tmp_path / 'nobody')} /etc/passwd; "
    unknown_user += f"mount --bind {write(tmp_path / 'nss', 'passwd: files')} /etc/nsswitch.conf"
    output, warning = project.start(mounts=unknown_user).communicate()
    assert output == "1\n" and f"kept in `{refuge(tmp_path)}`" in warning
    assert project.start(mounts=unknown_user).communicate() == ("1\n", "")


def test_a_disk_that_fills_at_any_point_gives_an_error_and_no_bad_entry(project, cache):
    cache.mkdir()
    code = f"""
        import os, pathlib, shutil, ferrule
        cache, header = pathlib.Path("{cache}"), pathlib.Path("{project.header(1)}")
        for free in range(0, 400_000, 3 * 4096):
            for bucket in cache.glob("*-v1"):
                shutil.rmtree(bucket)
            (cache / "filler").write_bytes(bytes(shutil.disk_usage(cache).free - free))
            header.write_text(f"#define VALUE {{free}}")
            try:
                assert {project.load_code()} == free
                print("built")
                break
            except ferrule.BuildError as error:
                assert error.hint.startswith("free some space"), error
                print("full")
            (cache / "filler").unlink()
            assert {project.load_code()} == free
            header.write_text("#define VALUE -1")
            assert {project.load_code()} == -1
    """
    *before, last = run_python(code, mounts=f"mount -t tmpfs -o size=2m x {cache}").split()
    assert last == "built" and len(before) > 5


def test_a_cache_that_fills_its_disk_makes_room(cache):
    cache.mkdir()
    code = f"""
        import ferrule
        for value in range(30):
            flags = f"-DVALUE={{value}}"
            module = ferrule.load_inline("tiny", c_source={module_text("")!r}, cflags=flags)
            assert module.value() == value
            # A loaded library keeps its blocks, so most of the space goes to others.
            for other in range(3):
                open("other.c", "w").write(f"char filler[30000] = {{{{{{value}}, {{other}}}}}};")
                ferrule.build("other", "other.c")
        print("done")
    """
    assert run_python(code, mounts=f"mount -t tmpfs -o size=2m x {cache}") == "done"


def test_the_c_locale(tmp_path, monkeypatch):
    for name, value in ("LC_ALL", "C"), ("PYTHONUTF8", "0"), ("PYTHONCOERCECLOCALE", "0"):
        monkeypatch.setenv(name, value)
    project = Project(tmp_path / "é")
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "ü"))
    code = """
        import sys, ferrule
        assert sys.getfilesystemencoding() == "ascii"
        print(ferrule.load("tiny", "src/main.c", include_dirs="include", verbose=True).value())
    """

    def load():
        return start_python(code, cwd=project.root, errors="replace").communicate()

    assert load()[0] == "1\n" and "is cached" in load()[1]
    project.header("größe")
    assert "BuildError" in load()[1]
    project.source("extern int absent;\n#define VALUE absent")
    assert "LoadError: Error loading extension 'tiny': undefined symbol: absent" in load()[1]


@pytest.mark.parametrize(
    "error, is_pruned", [("cannot go on", True), ("a.c:1:1: error: no", False)]
)
def test_a_full_disk_is_known_whatever_the_tool_says(
    error, is_pruned, cache, tmp_path, monkeypatch
):
    cache.mkdir()
    fail = (
        f'case "$*" in -MD*new.c*) [ -e failed ] || {{ : >failed; echo "{error}"; exit 1; }}; esac'
    )
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'{fail}\nexec gcc "$@"')))
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    write(tmp_path / "old.c", "int a;"), write(tmp_path / "new.c", "int b;")
    code = """
        import ferrule
        old = ferrule.build("old", "old.c").path
        try:
            print(ferrule.build("new", "new.c").cached)
        except ferrule.BuildError as error:
            print(old.exists(), error.hint)
    """
    printed = run_python(code, mounts=f"mount -t tmpfs -o size=8m x {cache}")
    assert printed == ("False" if is_pruned else "True None")

"""A cached result behaves as a clean build would, and nothing needless is rebuilt."""

import functools
import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferrule
from support import Project, commands_in, module_text, need_program, script, write


def switch_on(condition):
    return f"#if {condition}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"


def make_library(path, value):
    source = write(path.with_name("dep.c"), f"int dep = {value};\n")
    compiled = source.with_suffix(".o")
    subprocess.run(["cc", "-fPIC", "-c", source, "-o", compiled], check=True)
    archive = ["ar", "rcs", path] if path.suffix == ".a" else ["cc", "-shared", "-o", path]
    subprocess.run([*archive, compiled], check=True)


@pytest.mark.usefixtures("compiler")
class TestHeaders:
    def test_an_edit_that_keeps_size_and_time(self, project):
        header = project.header(1)
        old = header.stat()
        project.expect(1)
        os.utime(project.header(2), ns=(old.st_atime_ns, old.st_mtime_ns))
        project.expect(2)

    @pytest.mark.parametrize("folder", ["first", "src"])
    @pytest.mark.parametrize("include", ['#include "value.h"', '#define H "value.h"\n#include H'])
    def test_one_that_shadows_and_then_vanishes(self, project, folder, include):
        project.source(include)
        project.expect(1)
        shadow = project.header(2, folder)
        project.expect(2)
        shadow.unlink()
        assert project.build().cached and project.value() == 1

    def test_one_that_shadows_a_system_header(self, project):
        project.source("#ifndef VALUE\n#define VALUE 1\n#endif")
        project.expect(1)
        shadow = "#include_next <sys/types.h>\n#define VALUE 2\n"
        write(project.root / "include/sys/types.h", shadow)
        project.expect(2)

    def test_one_between_a_header_and_its_include_next(self, project):
        write(project.root / "first/value.h", "#include_next <value.h>\n")
        project.options["include_dirs"].insert(1, project.root / "middle")
        (project.root / "middle").mkdir()
        project.expect(1)
        project.header(2, "middle")
        project.expect(2)

    @pytest.mark.parametrize(
        "prelude",
        [
            switch_on('__has_include("sub/new.h")'),
            "#define HAVE(x) __has_include(x)\n" + switch_on("HAVE(<sub/new.h>)"),
            "#define NAME <sub/new.h>\n" + switch_on("__has_include(NAME)"),
            "#define UNUSED(x) __has_include(#x)\n" + switch_on("__has_include(<sub/new.h>)"),
        ],
        ids=["plain", "wrapped", "computed", "beside-an-unused-macro"],
    )
    def test_has_include_flips_both_ways(self, project, prelude):
        project.source(prelude)
        header = write(project.root / "include/sub/new.h")
        project.expect(2)
        header.unlink()
        project.expect(1)
        write(project.root / "first/sub/new.h")
        project.expect(2)

    def test_a_test_in_a_macro_looks_beside_its_user(self, project):
        write(project.root / "include/test.h", '#define HAVE __has_include("new.h")\n')
        project.source("#include <test.h>\n" + switch_on("HAVE"))
        project.expect(1)
        write(project.root / "src/new.h")
        project.expect(2)

    @pytest.mark.parametrize("macro, argument", [("<x/new.h>", "sub"), ("#x", "sub/new.h")])
    def test_a_tested_name_that_is_put_together(self, project, macro, argument):
        project.source(f"#define HAVE(x) __has_include({macro})\n" + switch_on(f"HAVE({argument})"))
        with pytest.warns(UserWarning, match="`HAVE` tests a computed name"):
            assert project.value() == 1
            write(project.root / "include/sub/new.h")
            assert project.value() == 2

    def test_a_computed_include_of_a_header_that_is_also_written_out(self, project):
        project.source('#if 0\n#include <value.h>\n#endif\n#define H "value.h"\n#include H')
        project.expect(1)
        project.header(2, "src")
        project.expect(2)

    def test_a_folder_that_is_reached_directly_and_by_a_link(self, project):
        include = project.root / "include"
        for value in 1, 2:
            project.header(value, f"include/v{value}")
            write(include / f"v{value}/outer.h", '#undef VALUE\n#include "value.h"\n')
        project.source("#include <v1/outer.h>\n#include <current/outer.h>")
        for value in 1, 2:
            (include / "current").unlink(missing_ok=True)
            (include / "current").symlink_to(f"v{value}")
            project.expect(value)

    def test_a_file_that_becomes_an_include_folder(self, project):
        blocker = write(project.root / "first")
        project.expect(1)
        blocker.unlink()
        project.header(2, "first")
        project.expect(2)

    def test_a_header_that_includes_itself_by_its_file_macro(self, project):
        text = "#ifndef AGAIN\n#define AGAIN\n#include __FILE__\n#else\n#define VALUE 3\n#endif\n"
        write(project.root / "src/sub/twice.h", text)
        project.source('#include "sub/twice.h"')
        project.expect(3)

    def test_a_compiler_that_would_leave_out_system_headers(self, project, tmp_path, monkeypatch):
        project.options, real = {"cflags": f"-isystem {project.root}/include"}, os.environ["CC"]
        monkeypatch.setenv("CC", f"{real} -MMD")
        for value in 1, 2:
            project.header(value)
            project.expect(value)
        monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'exec {real} "$@" -MMD')))
        with pytest.warns(UserWarning, match="does not say what it reads"):
            assert project.value() == 2

    def test_a_system_folder_behind_a_link(self, project):
        link = project.root / "a-link-with-a-long-name"
        link.symlink_to(project.header(1, "a").parent)
        project.options = {"cflags": ["-isystem", str(link)]}
        project.expect(1)
        link.unlink()
        link.symlink_to(project.header(2, "b").parent)
        project.expect(2)

    def test_a_forced_include_from_a_response_file(self, project):
        project.source("")
        flags = write(project.root / "flags", "-MMD -include value.h")
        project.options["cflags"] = [f"@{flags}"]
        project.expect(1)
        project.header(2, "first")
        project.expect(2)
        write(flags, "-DVALUE=3")
        project.expect(3)

    def test_cpath(self, project, monkeypatch):
        project.options = {}
        for value, folder in (1, "include"), (2, "other"):
            monkeypatch.setenv("CPATH", str(project.header(value, folder).parent))
            project.expect(value)


def test_an_edit_is_seen_behind_a_trusted_stamp(project):
    padding = "//" + "x" * 100_000
    header = write(project.root / "include/value.h", f"#define VALUE 1\n{padding}")
    old = header.stat()
    time.sleep(2.1)  # Younger stamps are not trusted anyway.
    project.expect(1)
    write(header, f"#define VALUE 2\n{padding}")
    os.utime(header, ns=(old.st_atime_ns, old.st_mtime_ns))
    project.expect(2)


def test_a_second_copy_of_a_once_only_header_counts(project):
    project.source('#include "value.h"\n#include "copy.h"')
    original = write(project.root / "include/value.h", "#pragma once\n#define VALUE 1\n")
    copy = shutil.copy2(original, original.with_name("copy.h"))
    project.expect(1)
    write(copy, "#undef VALUE\n#define VALUE 2\n")
    project.expect(2)


def test_a_stray_precompiled_header_is_not_used(project):
    write(project.main, '#include "value.h"\n' + module_text(""))
    subprocess.run(["cc", "-O2", "-fPIC", project.header(7)], check=True)
    assert (project.root / "include/value.h.gch").exists()
    project.header(1)
    project.expect(1)


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_libraries_that_change_or_are_shadowed(project, compiler, linker):
    flags = [f"-fuse-ld={linker}"]
    if linker == "lld":
        flags.append(f"-B{os.path.dirname(os.path.realpath(need_program('ld.lld-19', 'ld.lld')))}")
    early, late = project.root / "early dir", project.root / "late$dir"
    project.source("extern int dep;\n#define VALUE dep")
    project.options["ldflags"] = [*flags, f"-L{early}", f"-L{late}", "-ldep"]
    for value, folder in (1, late), (2, late), (3, early):
        make_library(folder / "libdep.a", value)
        project.expect(value)


def test_a_version_script_counts(project):
    versions = write(project.root / "exports", "{ global: PyInit_*; local: *; };")
    project.options["ldflags"] = [f"-Wl,--version-script={versions}"]
    project.expect(1)
    write(versions, "{ local: *; };")
    with pytest.raises(ferrule.LoadError):
        project.value()


def test_the_compiler_and_what_it_runs_count(project, tmp_path, monkeypatch):
    project.source("")
    for value in 1, 2:
        monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'exec gcc -DVALUE={value} "$@"')))
        project.expect(value)
    monkeypatch.setenv("CC", "gcc -DVALUE=3")
    project.expect(3)
    real = {name: need_program(name) for name in ("as", "ld")}
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    assert project.build().cached
    for name, path in real.items():
        script(tmp_path / "bin" / name, f'exec {path} "$@"')
        assert not project.build().cached, name


@pytest.mark.parametrize("flags, part", [("cflags", "cc1"), ("cflags", "as"), ("ldflags", "ld")])
def test_a_part_that_appears_in_a_tool_folder(project, tmp_path, flags, part):
    project.options[flags] = f"-B {tmp_path}/parts/"
    project.expect(1)
    script(tmp_path / "parts" / part, "echo 'error: the new part ran' >&2; exit 1")
    with pytest.raises(ferrule.BuildError, match="the new part ran"):
        project.build()


def test_the_link_time_optimiser_counts(project, cache):
    project.options.update(cflags="-flto", ldflags="-flto")
    project.expect(1)
    records = [*cache.glob("links-v1/*/*/*"), *cache.glob("facts-v1/*/*")]
    assert any(b"/lto1" in record.read_bytes() for record in records)


def test_a_source_among_the_linker_flags(project, compiler):
    project.source("extern int dep;\n#define VALUE dep")
    project.options["ldflags"] = [
        "-fPIC",
        write(project.root / "dep.c", 'int dep =\n#include "n"\n;'),
    ]
    for value in 1, 2:
        write(project.root / "n", str(value))
        with pytest.warns(UserWarning, match="such as a source among its flags"):
            assert project.value() == value


def test_inline_text_does_not_open_the_current_folder_to_its_headers(project, tmp_path):
    write(project.root / "first/outer.h", '#include "value.h"')
    write(tmp_path / "value.h", "#define VALUE 2")
    text = module_text('#include "outer.h"')
    assert ferrule.load_inline("tiny", c_source=text, **project.options).value() == 1
    write(tmp_path / "outer.h", "#define VALUE 3")
    assert ferrule.load_inline("tiny", c_source=text, **project.options).value() == 3


def test_what_cannot_be_tracked_is_not_cached(project):
    data = project.root / "data"
    embed = f'__asm__(".pushsection .rodata; data: .incbin \\"{data}\\"; .popsection");'
    declare = 'extern const char data __attribute__((visibility("hidden")));'
    project.source(f"{embed}\n{declare}\n#define VALUE data")
    for value in 1, 2:
        write(data, bytes([value]))
        with pytest.warns(UserWarning, match="not cached: .* makes the assembler read a file"):
            assert project.value() == value


def test_a_linker_that_lists_no_inputs_links_every_time(project, tmp_path, monkeypatch):
    refuse = 'case "$*" in *--dependency-file*|*--verbose*) echo "bad option $*"; exit 1; esac'
    script(tmp_path / "bin/ld", f'{refuse}\nexec {need_program("ld")} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    with pytest.warns(UserWarning, match="the linker does not say what it reads"):
        assert project.value() == 1
        assert not project.build().cached


@pytest.mark.parametrize("point", ["before", "after"])
def test_an_edit_during_the_compile_is_not_remembered(project, spy, point):
    with pytest.warns(UserWarning, match="changed during the build"):
        while_held(project, spy, point, lambda: project.header(2))
    for value in 2, 1:
        project.header(value)
        project.expect(value)


def while_held(project, spy, point, act):
    """Builds, and calls `act` at that point of the compile."""
    gate = spy.hold(point)
    with ThreadPoolExecutor() as pool:
        building = pool.submit(project.build)
        spy.wait_until_held()
        act()
        gate.unlink()
        building.result()


@pytest.mark.parametrize("point", ["before", "after"])
@pytest.mark.parametrize("change", ["link", "unlink", "link beside it"])
def test_a_hard_link_during_the_build_changes_nothing(project, spy, tmp_path, point, change):
    project.source('#include "value.h"\nextern int dep;\nint *needed = &dep;')
    make_library(project.root / "lib/libdep.a", 1)
    inputs = [project.root / "include/value.h", project.root / "lib/libdep.a", spy.path]
    project.options["ldflags"] = [str(inputs[1])]
    (tmp_path / "other").mkdir()

    def link(name):
        for path in inputs:
            folder = path.parent if change == "link beside it" else tmp_path / "other"
            os.link(path, folder / f"{path.name}.{name}")

    link("first")
    remove = functools.partial(shutil.rmtree, tmp_path / "other")
    link_again = functools.partial(link, "second")
    if change == "unlink":
        # As with uv, one more link stays in its own cache.
        os.rename(tmp_path / "other", tmp_path / "uv")
        (tmp_path / "other").mkdir()
        link_again()
    while_held(project, spy, point, remove if change == "unlink" else link_again)
    assert project.build().cached and project.value() == 1


def test_a_link_in_every_compile_does_not_keep_it_from_the_cache(project, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    link = f"/bin/ln {project.header(1)} {tmp_path}/other/$$"
    monkeypatch.setenv("CC", str(script(tmp_path / "bin/cc", f'{link}; exec gcc "$@"')))
    project.expect(1)


@pytest.mark.filterwarnings("ignore:ferrule.*not cached")
@pytest.mark.parametrize("point", ["before", "after"])
@pytest.mark.parametrize("change", ["edit", "shadow"])
def test_a_hard_link_hides_no_change(project, spy, tmp_path, point, change):
    header, other = project.header(1), project.header(2, "elsewhere")
    (project.root / "first").mkdir()

    def edit():
        old = header.stat()
        os.link(header, tmp_path / "link.h")
        os.utime(project.header(2), ns=(old.st_atime_ns, old.st_mtime_ns))

    shadow = functools.partial(os.link, other, project.root / "first/value.h")
    while_held(project, spy, point, edit if change == "edit" else shadow)
    project.expect(2)
    (project.root / "first/value.h").unlink(missing_ok=True)
    project.header(1)
    project.expect(1)


class TestNothingNeedless:
    def test_touch_revert_and_another_spelling_of_the_compiler(self, project, monkeypatch):
        project.expect(1)
        project.header(2)
        project.expect(2)
        project.header(1)
        project.main.touch()
        monkeypatch.setenv("CC", os.path.realpath(need_program("cc")))
        assert project.build().cached and project.value() == 1

    def test_only_the_edited_source_is_compiled(self, project, capsys):
        other = write(project.root / "other.c", "int other;")
        project.sources.append(other)
        project.build()
        write(other, "int other = 1;")
        project.build(verbose=True)
        compile_command, _ = commands_in(capsys.readouterr().err)
        assert str(other) in compile_command

    def test_a_hit_starts_no_process_and_writes_only_its_count(
        self, project, cache, tmp_path, monkeypatch
    ):
        calls = tmp_path / "calls"
        monkeypatch.setenv("CC", str(script(tmp_path / "cc", 'exec gcc -Wall "$@"')))
        monkeypatch.setenv("FERRULE_TRACE", str(calls))
        # The first hit notes the stamps of the installed headers.
        project.expect(1)

        def state():
            files = [
                path for path in cache.rglob("*") if not {"stamps-v1", "counts"} & {*path.parts}
            ]
            runs = calls.read_text().count('"name":"cc"')
            return runs, {path: path.stat().st_mtime_ns for path in files}

        before = state()
        assert before[0] > 0 and project.build().cached
        assert state() == before

    def test_a_copy_shares_the_build_but_follows_its_own_files(self, project, compiler, tmp_path):
        project.expect(1)
        copy = Project(tmp_path / "a copy, $elsewhere é")
        assert copy.build().cached
        assert os.fsencode(project.root) not in copy.build().path.read_bytes()
        copy.header(2)
        copy.expect(2)

    def test_a_restored_cache(self, project, cache, tmp_path, monkeypatch, capsys):
        def build():
            ferrule.load_inline("tiny", c_source=module_text(), verbose=True, **project.options)

        build()
        archive = shutil.make_archive(tmp_path / "saved", "zip", cache)
        shutil.rmtree(cache)
        shutil.unpack_archive(archive, tmp_path / "restored")
        monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "restored"))
        capsys.readouterr()
        build()
        assert "is cached" in capsys.readouterr().err

    def test_a_copy_still_follows_a_header_named_by_its_full_path(self, project, tmp_path):
        copy = Project(tmp_path / "copy")
        for each in project, copy:
            each.source(f'#include "{project.header(1)}"')
            each.expect(1)
        project.header(2)
        copy.expect(2)

    @pytest.mark.parametrize(
        "prelude, flags",
        [("#define VALUE 1", "-g"), ("const char *path = __FILE__;\n#define VALUE 1", "")],
        ids=["debug-info", "file-macro"],
    )
    def test_a_copy_is_rebuilt_if_its_path_matters(self, tmp_path, compiler, prelude, flags):
        for name in "original", "copy":
            project = Project(tmp_path / name)
            project.source(prelude)
            project.options["include_dirs"].append(project.root)
            assert os.fsencode(project.main.parent) in project.build(cflags=flags).path.read_bytes()


def test_a_remembered_probe_does_not_hide_a_new_tool_or_folder(project, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:/usr/bin:/bin")
    time.sleep(2.1)

    def probes():
        monkeypatch.setenv("FERRULE_TRACE", str(write(tmp_path / "trace")))
        project.expect(project.value())
        events = json.loads((tmp_path / "trace").read_text())
        return sum(" -v " in it["args"]["detail"] or "###" in it["args"]["detail"] for it in events)

    assert probes() == 3
    project.source('#include "value.h"\n')
    assert probes() == 0
    project.header(2, "first")
    assert (probes(), project.value()) == (1, 2)
    script(tmp_path / "bin/ld", 'exec /usr/bin/ld "$@"')
    assert probes() == 1
    script(tmp_path / "bin/ld", "exit 1")
    with pytest.raises(ferrule.BuildError):
        project.build()

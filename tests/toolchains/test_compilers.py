"""The compilers besides gcc and clang, and how one is chosen."""

import struct
from pathlib import Path

import pytest

import ferrule
from support import (
    Project,
    commands_in,
    module_text,
    need_package,
    need_program,
    only_on_path,
    run,
    script,
    write,
)

USES_LIBRARY = "int part(void);\n#define VALUE part()"


def zig():
    return Path(need_package("ziglang").__file__).with_name("zig")


def make_archive(folder, value):
    source = write(folder / "part.c", f"int part(void) {{ return {value}; }}")
    run("gcc", "-fPIC", "-c", source, "-o", folder / "part.o")
    run("ar", "rcs", folder / "libpart.a", folder / "part.o")


@pytest.fixture(params=["tcc", "zig", "old ld"])
def unusual(request, tmp_path, monkeypatch):
    """Each is called `cc`, so only its behaviour can tell what it is."""
    refusal = (
        'case "$*" in *--dependency-file*) echo "ld: unknown --dependency-file"; exit 1;; esac'
    )
    body = {
        "tcc": lambda: f'exec {need_program("tcc")} "$@"',
        "zig": lambda: f'exec {zig()} cc "$@"',
        "old ld": lambda: f'{refusal}\nexec gcc "$@"',
    }
    monkeypatch.setenv("CC", str(script(tmp_path / "tools/cc", body[request.param]())))


def test_headers_are_tracked(unusual, project, tmp_path, monkeypatch):
    project.expect(1)
    project.header(2)
    project.expect(2)
    project.header(3, "first")
    project.expect(3)
    project.source("#include <system.h>")
    project.options["cflags"] = ["-isystem", str(tmp_path / "system")]
    for value in 4, 5:
        write(tmp_path / "system/system.h", f"#define VALUE {value}")
        project.expect(value)


def test_libraries_are_tracked(unusual, project, tmp_path):
    project.source(USES_LIBRARY)
    (tmp_path / "early").mkdir()
    for name in "-lpart", "-l:libpart.a":
        project.options["ldflags"] = ["-Learly", "-Llate", name]
        for value, folder in (1, "late"), (2, "late"), (3, "early"):
            make_archive(tmp_path / folder, value)
            project.expect(value)
        (tmp_path / "early/libpart.a").unlink()


def test_errors_lead_with_the_diagnostic(unusual, project):
    project.source("#error broken")
    with pytest.raises(ferrule.BuildError, match=r"'tiny': \S*main.c:2:.*broken") as caught:
        project.build()
    assert "Python.h" not in caught.value.output


def test_a_script_that_comes_to_run_another_kind_of_compiler(project, tmp_path, monkeypatch):
    link = tmp_path / "current"
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", f'exec {link} "$@"')))
    project.source("#ifdef __clang__\n#define VALUE 2\n#else\n#define VALUE 1\n#endif")
    for value, name in (1, "gcc"), (2, "clang-19"):
        link.unlink(missing_ok=True)
        link.symlink_to(need_program(name))
        project.expect(value)


def test_an_unknown_compiler_builds_without_caching(project, tmp_path, monkeypatch):
    disguise = 'case "$*" in *kind.c*) exec gcc -undef -E kind.c;; esac\nexec gcc "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "cc", disguise)))
    with pytest.warns(UserWarning, match="not cached: .* does not say what it reads"):
        assert project.value() == 1


def test_zig_serves_where_there_is_no_compiler(project, tmp_path, monkeypatch, capsys):
    zig()
    only_on_path(monkeypatch, tmp_path / "bin")
    project.source("#ifdef __SSE4_2__\n#error built for this processor\n#endif\n#define VALUE 7")
    assert project.value(verbose=True) == 7
    compile, link = commands_in(capsys.readouterr().err)
    assert compile[:2] == link[:2] == [str(zig()), "cc"] and "-O2" in link
    assert project.build().cached


@pytest.mark.slow
@pytest.mark.exhaustive
def test_zig_builds_cpp(tmp_path, monkeypatch):
    zig()
    only_on_path(monkeypatch, tmp_path / "bin")
    project = Project(tmp_path / "project", ".cpp")
    f = 'int f() { try { throw std::string("four"); } catch (std::string &s) { return s.size(); } }'
    project.source(f"#include <string>\n{f}\n#define VALUE f()")
    project.expect(4)


def test_zig_never_builds_for_torch_unasked(tmp_path, monkeypatch):
    need_package("torch")
    only_on_path(monkeypatch, tmp_path / "bin")
    with pytest.raises(ferrule.ToolchainError, match=r"no C\+\+ compiler") as caught:
        ferrule.load_inline("tiny", module_text(1), deps="torch")
    assert "g++" in caught.value.hint and "zig" not in caught.value.hint


def test_a_launcher_and_arguments(project, monkeypatch):
    monkeypatch.setenv("CC", f"env {need_program('tcc')} -DVALUE=9")
    project.source("")
    project.expect(9)


def test_macos_flags_make_a_library_that_finds_python_at_load(project, tmp_path, monkeypatch):
    """Compiled only. With no SDK here, the source includes none of its headers."""
    need_program("ld64.lld-19")
    target = f"{need_program('clang-19')} --target=arm64-apple-macos12"
    monkeypatch.setenv("CC", target)
    write(
        project.main,
        '#include "value.h"\nint Py_Get(), part(); int f() { return Py_Get() + part() + VALUE; }',
    )
    project.options["ldflags"] = "-fuse-ld=lld -nostdlib -Llib -lpart"
    libraries = set()
    for value in 1, 2:
        source = write(tmp_path / "lib/part.c", f"int part() {{ return {value}; }}")
        run(*target.split(), "-c", source, "-o", "part.o")
        run(need_program("llvm-ar-19"), "rcs", "lib/libpart.a", "part.o")
        libraries.add(project.build().path)
        assert project.build().cached
    assert len(libraries) == 2
    assert struct.unpack_from("<II", libraries.pop().read_bytes()) == (0xFEEDFACF, 0x0100000C)


def test_torchs_checks_of_a_compiler(tmp_path, monkeypatch):
    ours, theirs = need_package("ferrule.torch"), need_package("torch.utils.cpp_extension")
    for compiler in "g++", need_program("clang++-19"):
        verdict = ours.get_compiler_abi_compatibility_and_version(compiler)
        assert verdict == theirs.get_compiler_abi_compatibility_and_version(compiler)
    assert ours.check_compiler_ok_for_platform(str(script(tmp_path / "x", 'exec g++ "$@"')))
    assert ours.check_compiler_ok_for_platform("env g++")
    assert not ours.check_compiler_ok_for_platform("no-such-compiler")
    with pytest.warns(UserWarning, match="needs gcc 5 or later, but the compiler is gcc 4"):
        assert not ours.check_compiler_abi_compatibility("g++ -U__GNUC__ -D__GNUC__=4")
    monkeypatch.setenv("CXX", need_program("tcc"))
    objection = "needs g.. or clang.., but the compiler is TinyCC"
    with pytest.warns(UserWarning, match=objection), pytest.raises(ferrule.BuildError):
        ours.load_inline("tiny", "class A {};", no_implicit_headers=True)
    monkeypatch.setenv("TORCH_DONT_CHECK_COMPILER_ABI", "1")
    assert ours.get_compiler_abi_compatibility_and_version("tcc") == (True, "0.0.0")
    monkeypatch.delenv("TORCH_DONT_CHECK_COMPILER_ABI")
    monkeypatch.setattr("torch.__version__", type(verdict[1])("2.17.0a0+git1234"))
    assert ours.check_compiler_abi_compatibility("tcc")


@pytest.mark.parametrize("flags", ["", "-g", "-save-temps"])
def test_gccs_pipe_changes_neither_the_library_nor_the_output(flags, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("CC", need_program("gcc"))
    monkeypatch.chdir(tmp_path)
    source = write(tmp_path / "piped.c", module_text(1))
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    plain = ferrule.build("piped", [source], cflags=flags)
    monkeypatch.delenv("FERRULE_NO_FAST_PATHS")
    fast = ferrule.build("piped", [source], cflags=flags, verbose=True)
    printed = "".join(capfd.readouterr())
    assert not fast.cached and fast.path.read_bytes() == plain.path.read_bytes()
    assert (" -pipe " in printed) == (flags != "-save-temps") and "warning" not in printed

"""Inputs that a compiler does not list: the clock, wrappers, `#embed` and the assembler's files."""

import ctypes
import os
import time
from pathlib import Path

import pytest

import ferrule
from support import counts, launcher, need_program, run, script, wheel_toolkit, write


def text_in(library):
    return ctypes.c_char_p.in_dll(ctypes.CDLL(str(library)), "text").value.decode()


def by_launcher(source, *flags, compiler="cc"):
    library = Path(f"{time.monotonic_ns()}.so").absolute()
    run(launcher(), compiler, "-fPIC", *flags, "-c", source, "-o", "a.o")
    run("cc", "-shared", "a.o", "-o", library)
    return text_in(library)


@pytest.mark.parametrize("directive", ['.include\t"part"', '.INCLUDE "part"', '.IncBin "part"'])
def test_the_assemblers_own_includes(directive):
    source = f".data\n.globl text\ntext: .quad 1f\n1: {directive}\n.byte 0\n"
    write(Path("a.S"), source + '.section .note.GNU-stack,""\n')
    for word in "one", "two":
        write(Path("part"), word if "Bin" in directive else f'.ascii "{word}"\n')
        assert by_launcher("a.S") == word


@pytest.mark.parametrize("flags", [["--embed-dir=near"], ["-Xclang", "--embed-dir=near"]])
def test_a_file_that_appears_for_embed(flags, monkeypatch):
    monkeypatch.setenv("CC", need_program("clang-19"))
    body = "#if __has_embed(<word>)\n#embed <word> suffix(,)\n#endif\n"
    source = write(Path("a.c"), f"static char all[] = {{\n{body}0}};\nchar *text = all;")
    flags = ["-std=c23", *flags, *(it.replace("near", "far") for it in flags)]
    for folder in "", "far", "near":
        write(Path(folder or "unused", "word"), folder)
        assert text_in(ferrule.build("a", source, cflags=flags).path) == folder
        assert ferrule.build("a", source, cflags=flags).cached


CLOCKS = {
    "source": ("#define STAMP __TIME__", []),
    "forced": ("", ["-include", "stamp.h"]),
    "flag": ("", ["-DSTAMP=__TIME__"]),
    "computed": ("#include NAME", ['-DNAME="stamp.h"']),
    "system header": ("#include <stamp.h>", ["-isystem", ".", "-w"]),
}


def test_the_clock_is_read_by_every_build(compiler):
    write(Path("stamp.h"), "#define STAMP __TIME__\n")

    def times():
        for name, (start, flags) in CLOCKS.items():
            source = write(Path(f"{name}.c"), f"{start}\nconst char *text = STAMP;")
            yield by_launcher(source, *flags, compiler=os.environ["CC"])
            with pytest.warns(UserWarning, match="has `__TIME__`; set SOURCE_DATE_EPOCH"):
                yield text_in(ferrule.build("a", source, cflags=flags).path)

    first = list(times())
    time.sleep(1.1)
    assert not set(first) & set(times())


def test_a_fixed_date_is_cached_but_a_files_own_time_is_not(compiler, monkeypatch):
    source = write(Path("a.c"), "const char *text = __DATE__;")
    for days in 1, 2:
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(days * 86400))
        assert text_in(ferrule.build("a", source).path) == f"Jan  {days + 1} 1970"
        assert ferrule.build("a", source).cached
    monkeypatch.delenv("SOURCE_DATE_EPOCH")
    flags = ['-D__DATE__="redacted"', "-w"]
    assert [ferrule.build("a", source, cflags=flags).cached for _ in "12"] == [False, True]
    with pytest.warns(UserWarning, match="has `__TIMESTAMP__`$"):
        ferrule.build("a", write(source, "const char *text = __TIMESTAMP__;"))


@pytest.mark.parametrize("suffix", [".cpp", ".cu"])
def test_a_header_that_only_mentions_the_clock_costs_no_hit(suffix):
    wheel_toolkit()
    write(Path("a.h"), "// __DATE__\n#define STAMP __TIME__\n#if 0\n__TIMESTAMP__\n#endif\n")
    source = write(Path(f"a{suffix}"), '#include "a.h"\nint a;')
    assert [ferrule.build("a", source, cuda_archs="9.0").cached for _ in "12"] == [False, True]
    with pytest.warns(UserWarning, match="has `__TIME__`"):
        ferrule.build("a", write(source, '#include "a.h"\nauto a = STAMP;'), cuda_archs="9.0")


WRAPPERS = {
    "variable": 'exec REAL -DVALUE=$NUMBER "$@"',
    "file": 'exec REAL -DVALUE=$(cat number) "$@"',
    "response file": 'exec REAL @HERE/flags "$@"',
    "only to compile": 'case " $* " in *" -c "*) more=-DVALUE=$NUMBER;; esac; exec REAL $more "$@"',
    "by suffix": 'for it; do case $it in *.c) more=-DVALUE=$NUMBER; esac; done; REAL $more "$@"',
    "search path": 'CPATH=$NUMBER exec REAL "$@"',
    "another wrapper": 'exec INNER "$@"',
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_wrapper_is_keyed_on_what_it_runs(name, compiler, project, tmp_path, monkeypatch):
    real = os.environ["CC"]
    inner = script(tmp_path / "inner", WRAPPERS["variable"].replace("REAL", real))
    body = WRAPPERS[name].replace("REAL", real).replace("INNER", str(inner))
    body = body.replace("HERE", str(tmp_path))
    monkeypatch.setenv("CC", str(script(tmp_path / "mpicc", body)))
    project.source("#ifndef VALUE\n#include <number.h>\n#endif")
    for number in "2", "4":
        monkeypatch.setenv("NUMBER", number)
        write(Path("number"), number), write(Path("flags"), f"-DVALUE={number}")
        write(Path(number, "number.h"), f"#define VALUE {number}")
        project.expect(int(number))
    monkeypatch.setenv("UNRELATED", "1")
    assert project.build().cached


def test_a_wrapper_hits_with_a_temporary_folder_that_it_quotes(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(write(tmp_path / "a $b/file").parent))
    monkeypatch.setenv("CC", str(script(tmp_path / "mpicc", 'exec cc $MORE "$@"')))
    project.expect(1)
    assert project.build().cached


def test_a_compiled_wrapper_with_a_compilers_name(project, tmp_path, monkeypatch):
    text = """#include <unistd.h>
        int main(int count, char **words) {
          char *all[999] = {"sh", "-c", "exec gcc -DVALUE=$NUMBER \\"$@\\""};
          for (int index = 0; index < count; index++) all[index + 3] = words[index];
          return execvp("sh", all);
        }"""
    run("cc", write(Path("wrapper.c"), text), "-o", "site-gcc")
    monkeypatch.setenv("CC", str(tmp_path / "site-gcc"))
    project.source("")
    for number in "2", "4":
        monkeypatch.setenv("NUMBER", number)
        project.expect(int(number))


def test_a_wrappers_link_flags_and_the_launcher(project, tmp_path, monkeypatch):
    body = 'case " $* " in *" -c "*) more=$COMPILING;; *) more=$LINKING;; esac; exec gcc $more "$@"'
    monkeypatch.setenv("CC", str(script(tmp_path / "mpicc", body)))
    source = write(Path("a.c"), "const char *text = WORD;")
    for word in "one", "two", "one":
        monkeypatch.setenv("COMPILING", f'-DWORD="{word}"')
        assert by_launcher(source, compiler=os.environ["CC"]) == word
    assert counts() == (1, 2, {})
    for name in "first", "second":
        monkeypatch.setenv("LINKING", f"-Wl,-soname,{name}")
        built = project.build()
        assert f"[{name}]" in run("readelf", "-d", built.path)
    assert "the compiler's wrapper runs another command" in built.report["reason"]


@pytest.mark.parametrize("variable", ["CC", "PYTORCH_NVCC"])
def test_a_wrapper_of_nvcc_or_of_its_host_compiler(variable, tmp_path, monkeypatch):
    real = {"CC": "gcc", "PYTORCH_NVCC": wheel_toolkit() / "bin/nvcc"}[variable]
    wrapper = script(tmp_path / "wrapper" / Path(real).name, f'exec {real} -DWORD=$WORD "$@"')
    monkeypatch.setenv(variable, str(wrapper))
    source = write(Path("a.cu"), "#define S(x) #x\n#define T(x) S(x)\nconst char *text = T(WORD);")
    for word in "one", "two":
        monkeypatch.setenv("WORD", word)
        assert text_in(ferrule.build("a", source, cuda_archs="9.0").path) == word
    assert ferrule.build("a", source, cuda_archs="9.0").cached

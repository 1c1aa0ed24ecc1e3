"""Options that come from files and variables count as if they stood on the command line."""

import ctypes
from pathlib import Path

import pytest

import ferrule
from support import device_code, need_program, wheel_toolkit, write

# With no `Python.h`, nvcc takes a second less.
SOURCE = "int one(void) { return 1; }\nint two(void) { return 2; }\n"
BY_MACRO = "int value(void) { return VALUE; }"
BY_ASSEMBLER = 'int value(void) { int v; __asm__("movl $VALUE, %0" : "=r"(v)); return v; }'
KERNEL = """__global__ void kernel(int *out) {
  int all[64];
  for (int i = 0; i < 64; i++) all[i] = out[i * out[64]];
  __syncthreads();
  for (int i = 0; i < 64; i++) out[i] = all[i] * all[63 - i];
}"""


def follows(source, inner, values=(1, 2), **options):
    """`inner` is the text of the innermost file. Each edit to it shows, and is then cached."""
    for expected, value in enumerate(values, 1):
        write(Path("inner.txt"), inner % value)
        assert ctypes.CDLL(ferrule.build("tiny", source, **options).path).value() == expected
        assert ferrule.build("tiny", source, **options).cached


@pytest.fixture(autouse=True)
def outer(tmp_path, monkeypatch):
    write(tmp_path / "outer.txt", "@middle.txt\r\n")
    write(tmp_path / "middle.txt", "@inner.txt")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")


@pytest.mark.parametrize(
    "flags", ["-Wl,@outer.txt", "-Wl,-z,now,@outer.txt", "-Xlinker @outer.txt"]
)
def test_the_linkers(flags, compiler):
    follows(write(Path("a.c"), SOURCE), "--defsym=value=%s", ["one", "two"], ldflags=flags)


@pytest.mark.parametrize(
    "flags, source, inner",
    [
        ("-Wp,@outer.txt", BY_MACRO, "-DVALUE=%d"),
        ("-Wa,@outer.txt", BY_ASSEMBLER, "--defsym VALUE=%d"),
        ("-specs=outer.specs", BY_MACRO, "*cpp:\n+ -DVALUE=%d\n"),
        ("-specs=nested.specs", BY_MACRO, "-DVALUE=%d"),
    ],
    ids=["preprocessor", "assembler", "specs", "named-by-specs"],
)
def test_gccs(flags, source, inner, monkeypatch):
    monkeypatch.setenv("CC", need_program("gcc"))
    write(Path("outer.specs"), "%include <inner.txt>\n")
    write(Path("nested.specs"), "*cpp:\n+ @outer.txt\n")
    follows(write(Path("a.c"), source), inner, cflags=flags)


@pytest.mark.parametrize("command", ["cc @outer.txt", "cc -Wp,@outer.txt"])
def test_one_in_the_compilers_variable(command, monkeypatch):
    monkeypatch.setenv("CC", command)
    follows(write(Path("a.c"), BY_MACRO), "-DVALUE=%d")


@pytest.mark.parametrize("way", ["flag", "folder", "variable"])
def test_clangs(way, monkeypatch):
    monkeypatch.setenv("CC", need_program("clang-19"))
    write(Path("settings/clang.cfg"), "# Relative to this file.\n@../inner.txt\n")
    flags = {"flag": "--config settings/clang.cfg", "folder": "--config-user-dir=settings"}
    if way == "variable":
        monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", "# +--config=settings/clang.cfg")
    follows(write(Path("a.c"), BY_MACRO), "-DVALUE=%d", cflags=flags.get(way, ""))


def test_a_file_that_is_named_inside_counts_too():
    write(Path("outer.txt"), "-include inner.txt")
    follows(write(Path("a.c"), BY_MACRO), "#define VALUE %d", cflags="-Wp,@outer.txt")


@pytest.mark.parametrize(
    "flags, variable",
    [
        ("--options-file nvcc.txt", None),
        ("-Xcompiler @outer.txt", None),
        ("-optf=nvcc.txt", "NVCC_APPEND_FLAGS"),
        ("-Xcompiler=-Wall,@outer.txt", None),
        ("-Xcompiler @outer.txt", "NVCC_PREPEND_FLAGS"),
    ],
)
def test_nvccs(flags, variable, monkeypatch):
    wheel_toolkit()
    write(Path("nvcc.txt"), "--options-file inner.txt")
    if variable:
        monkeypatch.setenv(variable, flags)
    # nvcc itself would refuse the second flag.
    inner = "-DVALUE=%d -fno-plt" if "-Xcompiler" in flags else "-DVALUE=%d"
    follows(
        write(Path("a.cu"), f'extern "C" {BY_MACRO}'), inner, cuda_flags="" if variable else flags
    )


@pytest.mark.filterwarnings("ignore:ferrule. registers spill")
def test_ptxass(capsys):
    wheel_toolkit()
    source = write(Path("a.cu"), KERNEL)
    for most in 32, 48:
        write(Path("ptxas.txt"), f"--verbose --maxrregcount={most}")
        ferrule.build("tiny", source, cuda_flags="-Xptxas --options-file=ptxas.txt", verbose=True)
        assert f"Used {most} registers" in capsys.readouterr().err


def test_what_nvccs_variables_set_is_not_set_again(monkeypatch):
    wheel_toolkit()
    write(Path("nvcc.txt"), "-gencode arch=compute_80,code=sm_80 -rdc=true")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--options-file nvcc.txt")
    near = write(Path("a.cu"), "__device__ int far();\n__global__ void k(int *v) { *v = far(); }")
    far = write(Path("b.cu"), "__device__ int far() { return 1; }")
    library = ferrule.build("tiny", [near, far]).path
    ctypes.CDLL(library)
    assert device_code(library) == {"sm_80"}

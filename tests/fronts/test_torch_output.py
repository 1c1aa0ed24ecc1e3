"""What `ferrule.torch` prints and raises is where programs that read torch's output look for it."""

import shlex
from pathlib import Path

import pytest

from support import commands_in, module_text, need_package, wheel_toolkit, write

drop_in = need_package("ferrule.torch")


@pytest.fixture
def broken():
    return write(Path("a.cpp"), "#warning mild\nint a = first_error;\nint b = second_error;")


def test_a_quiet_build_has_every_diagnostic_in_its_error(broken, capsys):
    with pytest.raises(RuntimeError, match=r"^Error building extension 'tiny': ") as caught:
        drop_in.load("tiny", broken)
    assert all(it in str(caught.value) for it in ("mild", "first_error", "second_error"))
    assert capsys.readouterr().out == ""


def test_a_verbose_build_prints_them_instead_and_keeps_the_hint(broken, capsys):
    with pytest.raises(RuntimeError, match=r"^Error building extension 'tiny'\n") as caught:
        drop_in.load("tiny", broken, verbose=True)
    printed, remarks = capsys.readouterr()
    assert all(printed.count(f"int {it}_error") == 1 for it in ("a = first", "b = second"))
    assert commands_in(printed) and "_error" not in remarks + str(caught.value).split("log: ")[0]
    with pytest.raises(RuntimeError, match="\nhint: add the header's folder"):
        drop_in.load("tiny", write(Path("b.cpp"), "#include <absent.h>"), verbose=True)


def test_a_verbose_hit_prints_the_commands_that_it_came_from(capsys):
    source = write(Path("main.cpp"), module_text(""))
    first = drop_in.load("tiny", source, ["-DVALUE=1"], extra_ldflags=["-lm"])
    assert drop_in.load("tiny", source, ["-DVALUE=1"], extra_ldflags=["-lm"], verbose=True) is first
    printed, remarks = capsys.readouterr()
    compile, link = commands_in(printed)
    assert {"-DVALUE=1", "-DTORCH_EXTENSION_NAME=tiny", str(source.resolve())} <= set(compile)
    assert {"-shared", "-lm"} <= set(link) and "is cached" in remarks


def test_nvccs_command_and_ptxass_figures_are_printed(monkeypatch, capsys):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    source, flags = write(Path("k.cu"), "__global__ void k() {}"), ["-Xptxas=-v"]
    drop_in.load("k", source, extra_cuda_cflags=flags, is_python_module=False, verbose=True)
    printed = capsys.readouterr().out
    assert (
        f"{shlex.quote(str(wheel_toolkit() / 'bin/nvcc'))} " in printed and "registers" in printed
    )

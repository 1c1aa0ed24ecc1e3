"""Errors in source text are given at the line that the user wrote."""

import re
import runpy
from pathlib import Path

import pytest

import ferrule
from support import module_text, need_package, wheel_toolkit, write

PROGRAM = '''import textwrap, ferrule
SIMILAR = """
int first() { return 1; }
"""
SOURCE = textwrap.dedent(f"""\\
    int first() {{ return 1; }}
    int second(int count) {{
        return cuont; // caf\xe9
    }}
""")
CALL
'''


def error_of(call, program=PROGRAM, newline="\n"):
    text = program.replace("CALL", call).replace("\n", newline)
    with pytest.raises(ferrule.BuildError) as caught:
        runpy.run_path(str(write(Path("my train.py"), text)))
    return caught.value


@pytest.mark.parametrize(
    ("call", "newline"),
    [
        ("ferrule.load_inline('tiny', ['// first', SOURCE])", "\n"),
        ("raise ferrule.build_many([{'name': 'tiny', 'c_source': SOURCE}])[0]", "\r\n"),
    ],
)
def test_a_string_in_the_program_gives_its_file_and_line(compiler, call, newline):
    error = error_of(call, newline=newline)
    assert re.match(
        r"my train.py:8:12: error: .*cuont.*\n +8 \|     return cuont", error.diagnostic
    )
    assert "my train.py:8:12: error" in error.output


def test_torchs_added_headers_do_not_count(monkeypatch):
    need_package("torch"), wheel_toolkit()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    # Empty headers keep the compile short, and still take their lines.
    for header in "torch/types.h", "torch/extension.h":
        write(Path("first", header))
    call = "import ferrule.torch as it; it.load_inline('tiny', '', %s, extra_include_paths='first')"
    start = "Error building extension 'tiny': %s(:\\d+)?: error: .*cuont"
    assert re.match(start % "my train.py:8", str(error_of(call % "SOURCE")))
    write(Path("read.cu"), "\n" * 3 + "int third() { return %s; }".replace("%s", "cuont"))
    assert re.match(start % "cuda_sources:4", str(error_of(call % "open('read.cu').read()")))


def test_a_warning_on_a_hit_follows_the_string_when_it_moves(capsys):
    for blank_lines in 0, 5:
        text = f"{module_text(1)}#warning look here\n"
        call = f'ferrule.load_inline("tiny", c_source="""{text}""", verbose=True)'
        program = "import ferrule\n" + "\n" * blank_lines + call
        runpy.run_path(str(write(Path(f"{blank_lines}.py"), program)))
        printed = capsys.readouterr().err
        assert f"{blank_lines}.py:{8 + blank_lines}:2: warning" in printed
    assert "is cached" in printed


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_other_strings_give_their_own_line(newline):
    generated = [f"int v{n} = {value};" for n, value in enumerate(["1", "2", "nothing"])]
    with pytest.raises(ferrule.BuildError, match=r"'tiny': c_source\[1\]:2:10: error"):
        ferrule.load_inline("tiny", c_source=[generated[0] + newline, newline.join(generated[1:])])


TEMPLATE = """#include <algorithm>
struct Point { int x; };
Point least(Point a, Point b) {
  return std::min(a, b);
}
"""


def first_lines(suffix):
    with pytest.raises(ferrule.BuildError) as caught:
        ferrule.build("tiny", write(Path(f"mine{suffix}"), TEMPLATE), cuda_archs="9.0")
    return caught.value.diagnostic.splitlines()[:2]


def test_the_users_line_leads_a_templates_error(compiler):
    own, deep = first_lines(".cpp")
    assert re.search(r"/mine.cpp:4:\d+: error: .*(operator<|invalid operands)", own)
    assert "stl_algobase.h:" in deep


def test_the_users_line_leads_a_templates_error_with_nvcc():
    wheel_toolkit()
    own, deep = first_lines(".cu")
    assert '/mine.cu(4): error: no operator "<"' in own and "stl_algobase.h(" in deep

"""A source that could tell the lean headers from the whole ones gets the whole ones.

The torch here is a miniature with the real one's layout, so that a compile takes a second.
"""

import ctypes
from pathlib import Path

import pytest

import ferrule
from reports import applied, fast_path, last_report
from support import need_package, write

HEADERS = {
    "extension.h": "#include <torch/all.h>\n#include <torch/python.h>",
    "all.h": "#include <torch/types.h>\n#include <torch/nn.h>",
    "python.h": "#include <torch/csrc/python_headers.h>\n#include <torch/csrc/casters.h>",
    "csrc/python_headers.h": "",
    "types.h": """#include <functional>
        #include <queue>
        #include <valarray>
        #define SIZE(type) (sizeof(type))
        namespace at { struct Tensor {}; inline int rank(...) { return 1; } }
        namespace torch { using namespace at; struct Library {}; }
        namespace binder { template <class T> struct caster { enum { value = 1 }; }; }""",
    "nn.h": """#define HAS_MODULES 1
        namespace at { inline int rank(Tensor) { return 2; } }
        namespace torch { template <class T> int load(T&&) { return 2; } }""",
    "csrc/casters.h": """namespace binder {
        template <> struct caster<at::Tensor> { enum { value = 2 }; }; }""",
}
CASTS = "#define VALUE binder::caster<at::Tensor>::value"


@pytest.fixture
def build(tmp_path, monkeypatch, capsys):
    """Gives the source's VALUE, and what the report says of the lean headers."""
    root, describe = tmp_path / "torch", ferrule._host.describe
    for name, text in HEADERS.items():
        is_api = name in ("all.h", "python.h")
        folder = root / ("include/torch/csrc/api/include" if is_api else "include")
        write(folder / "torch" / name, f"#pragma once\n{text}\n")
    (root / "lib").symlink_to(Path(need_package("torch").__file__).parent / "lib")

    def with_miniature(deps):
        host = describe(deps)
        return {**host, "torch": {**host["torch"], "root": str(root)}, "background_command": []}

    def build(text, name="tiny", cflags=()):
        source = f'#include <torch/extension.h>\n{text}\nextern "C" int value() {{ return VALUE; }}'
        path = write(tmp_path / "src/main.cpp", source)
        # A prelude, which would take the place of the lean headers, is not used with this flag.
        built = ferrule.build(
            name, path, deps="torch", verbose=True, cflags=[*cflags, "-fno-common"]
        )
        compiles = [it for it in capsys.readouterr().err.splitlines() if " -c " in it]
        status = fast_path(built.report, "lean_headers").partition(":")[0]
        assert ("/overlay " in compiles[-1]) == (status == "applied")
        return ctypes.CDLL(built.path).value(), status

    monkeypatch.setattr(ferrule._host, "describe", with_miniature)
    return build


def test_a_source_that_cannot_tell_has_them(build, compiler):
    text = "int load(int v) { return v; }\n#define VALUE load(SIZE(torch::Tensor) + 0)"
    assert build(text) == (1, "applied")


@pytest.mark.parametrize(
    "text",
    [
        "#ifdef HAS_MODULES\n#define VALUE 2\n#else\n#define VALUE 1\n#endif",
        "#define VALUE rank(at::Tensor())",
        "int load(...) { return 1; }\n#define VALUE load(torch::Library())",
        CASTS,
    ],
    ids=["macro", "overload", "found-by-argument", "specialisation"],
)
def test_what_was_cut_is_not_missed(build, text):
    assert build(text) == (2, "fell_back")


@pytest.mark.parametrize("way", ["CPATH", "CPLUS_INCLUDE_PATH", "-include"])
def test_nor_by_a_header_that_only_the_compiler_finds(build, way, tmp_path, monkeypatch):
    text = f"#include <torch/extension.h>\n{CASTS}\nconst int found = VALUE;\n#undef VALUE\n"
    header = write(tmp_path / "elsewhere/far.h", f"#pragma once\n{text}#define VALUE found")
    if way == "-include":
        assert build("", cflags=[way, header])[0] == 2
    else:
        monkeypatch.setenv(way, str(header.parent))
        assert build("#include <far.h>")[0] == 2


def test_an_edit_to_a_header_that_was_left_out_is_seen(build, tmp_path):
    text = "#ifdef LATER\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"
    assert build(text) == (1, "applied")
    header = tmp_path / "torch/include/torch/nn.h"
    write(header, f"{header.read_text()}#define LATER\n")
    assert build(text)[0] == 2


def test_a_fallback_is_remembered_only_for_the_text_that_caused_it(build, tmp_path):
    # The name is in the code, so each new name compiles it again.
    named = "#ifdef TORCH_EXTENSION_NAME\n#endif\n"
    header = write(tmp_path / "src/own.h", f"{named}#define VALUE rank(at::Tensor())\n")
    assert build('#include "own.h"') == (2, "fell_back")
    assert fast_path(last_report("tiny"), "lean_headers") == (
        "fell_back: they lack `inline int rank ( Tensor )`"
    )
    assert build('#include "own.h"', name="same_text") == (2, "skipped")
    write(header, f"{named}#define VALUE 3\n")
    assert build('#include "own.h"') == (3, "applied")
    assert build("#define VALUE rank(at::Tensor())") == (2, "fell_back")
    assert build("#define VALUE 4") == (4, "applied")


def test_a_fallback_leaves_the_other_fast_paths_on(build):
    assert build("#define VALUE rank(at::Tensor())") == (2, "fell_back")
    assert applied(last_report("tiny"))["main.cpp"] == {"late_naming"}


def test_a_skip_says_what_to_change(build):
    assert build("namespace nn { int size; }\n#define VALUE nn::size") == (0, "skipped")
    assert last_report("tiny")["sources"][0]["fast_paths"]["lean_headers"] == {
        "status": "skipped",
        "reason": "the source or one of its headers has `nn::`, "
        "which needs the whole of <torch/extension.h>",
        "advice": "move that code to a source of its own",
    }

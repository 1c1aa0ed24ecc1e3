"""The placeholder for the extension's name never shows. The macro here is pybind11's in outline."""

import ctypes
from pathlib import Path

import pytest

import ferrule
from reports import fast_path, last_report, outcomes
from support import need_package, write

BINDER = """#include <string>
#include <typeinfo>
#define QUOTED(name) #name
#define DEFINE_MODULE(name, m) \\
  extern "C" const char *module_name() { return QUOTED(name); } \\
  static void pybind11_init_##name(std::string &); \\
  extern "C" const char *text() { \\
    static std::string m; pybind11_init_##name(m); return m.c_str(); } \\
  void pybind11_init_##name(std::string &m)
#define PYBIND11_MODULE(name, m) DEFINE_MODULE(name, m)
"""


def texts(name, body, **options):
    need_package("torch")
    write(Path("binder.h"), BINDER)
    text = f'#include "binder.h"\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ {body} }}'
    built = ferrule.build(name, write(Path("main.cpp"), text), deps="torch", **options)
    library = ctypes.CDLL(built.path)
    library.text.restype = library.module_name.restype = ctypes.c_char_p
    return library.module_name().decode(), library.text().decode()


def test_an_ordinary_module_is_renamed_by_a_link(compiler, capsys):
    assert texts("first", 'm = "same";') == ("first", "same")
    assert texts("the_second", 'm = "same";', verbose=True) == ("the_second", "same")
    assert " -c " not in capsys.readouterr().err
    report = last_report("the_second")
    assert (outcomes(report)["main.cpp"], fast_path(report, "late_naming")) == ("hit", "applied")


@pytest.mark.parametrize(
    "body, status",
    [
        ("m = std::string(__func__);", "skipped"),
        ("m = std::to_string(sizeof __PRETTY_FUNCTION__);", "skipped"),
        ("struct Config {}; m = typeid(Config).name();", "skipped"),
        ("auto lambda = [] {}; m = typeid(lambda).name();", "fell_back"),
        ("m = HERE;", "fell_back"),
    ],
    ids=["function", "length", "type", "lambda", "by-a-flag"],
)
def test_the_body_sees_the_real_name(body, status, monkeypatch):
    flags = ["-O2", "-DHERE=__func__"]
    fast = texts("first", body, cflags=flags)
    assert fast_path(last_report("first"), "late_naming").startswith(f"{status}: ")
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    assert fast == texts("first", body, cflags=flags)

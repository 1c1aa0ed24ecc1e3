"""Windows, as far as Wine shows it: Ferrule itself with mingw, and clang-cl's modules."""

import json
import os
import shutil
import subprocess
import textwrap
from types import SimpleNamespace

import pytest

import ferrule
from support import (
    FAKE_NVML,
    REPOSITORY,
    module_text,
    need_package,
    need_program,
    need_tool,
    run,
    write,
)

pytestmark = pytest.mark.slow

# It needs none of the SDK's headers, which are not here.
BARE_MODULE = """#include "value.h"
__declspec(dllimport) void *PyLong_FromLong(long), *PyModule_Create2(void *, int);
static void *value(void *self, void *args) { return PyLong_FromLong(VALUE); }
static struct { const char *name; void *call; int flags; const char *doc; } methods[2] = {
    {"value", value, 4}};
static void *definition[13] = {(void *)1, 0, 0, 0, 0, "tiny", 0, (void *)-1, methods};
__declspec(dllexport) void *PyInit_tiny(void) { return PyModule_Create2(definition, 1013); }
"""


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """Runs Python for Windows, and gives what it printed."""
    need_program("wine")
    python, prefix = need_tool("python-windows/python.exe"), tmp_path_factory.mktemp("wine")
    settings = {"WINEPREFIX": str(prefix), "WINEDEBUG": "-all"}

    def run_code(code, **variables):
        command = need_program("wine"), python, "-c", textwrap.dedent(code)
        return run(*command, env={**os.environ, **settings, **variables}, input="", timeout=600)

    # Started by a later command, the server and its services would hold that one's pipes open.
    for command in ["wineserver", "--persistent"], ["wineboot"]:
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(command, env={**os.environ, **settings}, check=True, **silent)
    yield run_code
    subprocess.run(["wineserver", "--kill"], env={**os.environ, **settings}, check=False)


@pytest.fixture(scope="module")
def windows_package():
    need_tool("rust-windows")
    run(REPOSITORY / "tests/windows/build.sh")
    return REPOSITORY / "target/windows"


@pytest.fixture
def windows(wine, windows_package, tmp_path):
    """Runs code that has Ferrule imported, and mingw on its path."""
    variables = {
        "PYTHONPATH": on_windows(windows_package),
        "WINEPATH": on_windows(need_tool("mingw-windows/Library/mingw-w64/bin")),
        "FERRULE_CACHE_DIR": on_windows(tmp_path / "the cache"),
        "PYTHONWARNINGS": "error:ferrule",
    }
    start = "import ferrule, os, pathlib\n"
    return lambda code: wine(start + textwrap.dedent(code), **variables)


def test_the_edit_loop_with_mingw(windows, project, tmp_path):
    more = """#include <string>
        extern "C" int twice(int x) { return x * std::to_string(10).size(); }"""
    write(tmp_path / "more code.cpp", more)
    project.source("""#include "value.h"
        int twice(int), base = VALUE;
        #undef VALUE
        #define VALUE twice(base)""")
    printed = windows("""
        request = "tiny", ["project/src/main.c", "more code.cpp"]
        options = {"include_dirs": ["project/first", "project/include"]}
        def show():
            module = ferrule.load(*request, **options)
            print(module.value(), module.__file__[-4:], ferrule.build(*request, **options).cached)
        show()
        pathlib.Path("project/include/value.h").write_text("#define VALUE 2")
        show()
        os.mkdir("project/first")
        pathlib.Path("project/first/value.h").write_text("#define VALUE 3")
        show()
    """)
    assert printed.splitlines() == ["2 .pyd True", "4 .pyd True", "6 .pyd True"]


def test_triton_a_long_command_damage_and_upkeep(windows, tmp_path):
    write(tmp_path / "tiny.c", module_text(""))
    build = """
        import ferrule.triton
        flags = [f"-DUNUSED_{n}={n}" for n in range(700)] + ['-DVALUE=sizeof("a \\\\\\\\b")']
        path = ferrule.triton.compile_so_from_file("tiny.c", "tiny", ccflags=flags)
    """
    load = 'print(ferrule.triton.compile_module_from_file("tiny.c", "tiny", ccflags=flags).value())'
    assert (
        windows(f"{build}    print(path[-20:]); os.truncate(path, 100)").strip()
        == ".cp311-win_amd64.pyd"
    )
    clean = 'ferrule._native.main(["ferrule", "cache", "clean"], ferrule._host.describe)'
    assert windows(f"{build}    {load}; print({clean})").split()[0] == "5"


def test_errors_and_the_doctor(windows, tmp_path):
    printed = windows("""
        try:
            ferrule.load_inline("broken", c_source="int f() { return nowhere; }")
        except ferrule.BuildError as error:
            print(error.diagnostic.splitlines()[0], flush=True)
        ferrule._native.main(["ferrule", "doctor", "--json"], ferrule._host.describe)
    """)
    diagnostic, report = printed.splitlines()
    assert diagnostic.startswith("c_source:1:18: error: 'nowhere' undeclared")
    checks = {check["subject"]: check for check in json.loads(report)["checks"]}
    assert "mingw gcc" in checks["C compiler"]["detail"]
    assert [checks[name]["status"] for name in ["C build", "C++ build"]] == ["ok", "ok"]


def test_clang_cl_and_lld_link(wine, project, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CC", need_program("clang-cl-19"))
    write(project.main, BARE_MODULE)
    libs = need_tool("python-windows/libs")
    project.options["ldflags"] = [
        "/NODEFAULTLIB",
        "/NOENTRY",
        "/LIBPATH:early",
        f"-L{libs}",
        "-lpython311",
    ]

    def value():
        shutil.copy(project.build(verbose=True).path, tmp_path)
        assert project.build().cached
        return int(wine("import tiny; print(tiny.value())"))

    assert value() == 1
    compile, link = [
        line.split() for line in capsys.readouterr().err.splitlines() if "/nologo" in line
    ]
    assert {"/O2", "/MD", "/c"} <= set(compile) and "-fPIC" not in compile
    assert link[0].endswith("lld-link") and {"/DLL", "python311.lib"} <= set(link)
    project.header(2)
    assert value() == 2
    # Microsoft's rule: a header's own includes are also sought beside the source.
    write(project.root / "include/value.h", '#include "inner.h"')
    write(project.root / "first/inner.h", "#define VALUE 3")
    assert value() == 3
    write(project.root / "src/inner.h", "#define VALUE 4")
    assert value() == 4
    write(tmp_path / "early/python311.lib", "not a library")
    with pytest.raises(ferrule.BuildError, match=r"python311\.lib"):
        project.build()


def test_nvml_is_found_where_older_drivers_put_it(windows, tmp_path):
    library = write(tmp_path / "programs/NVIDIA Corporation/NVSMI/nvml.dll")
    compiler = need_program("x86_64-w64-mingw32-gcc-posix")
    run(compiler, "-shared", write(tmp_path / "nvml.c", FAKE_NVML), "-o", library)
    printed = windows(f"""
        os.environ["ProgramW6432"] = {on_windows(tmp_path / "programs")!r}
        os.environ["CUDA_VISIBLE_DEVICES"] = "0"
        print(*ferrule._native.arch_flags([], ferrule._host.describe([])))
    """)
    assert "code=sm_86" in printed


def test_torchs_extensions_link_sleef(monkeypatch):
    kind = need_package("ferrule.torch").CppExtension
    monkeypatch.setattr(
        "ferrule._setuptools.torch_extensions.sys", SimpleNamespace(platform="win32"), raising=False
    )
    assert "sleef" in kind("tiny", ["main.cpp"]).libraries


def test_hipcc_is_told_of_microsofts_headers_and_runtime(tmp_path, monkeypatch):
    need_program("hipcc")
    host = {**ferrule._host.describe([]), "platform": "win32"}
    monkeypatch.setattr(ferrule._host, "describe", lambda _: host)
    with pytest.raises(ferrule.BuildError) as caught:
        ferrule.build("tiny", write(tmp_path / "a.hip", "#error stop"), cuda_archs="gfx90a")
    assert {"-fms-extensions", "-fms-runtime-lib=dll"} <= set(caught.value.command.split())

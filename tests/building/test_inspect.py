"""Why a library does not load: in a LoadError, and from `ferrule inspect`."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

import ferrule
from support import (
    ask_ferrule,
    module_text,
    need_package,
    need_program,
    need_tool,
    run,
    run_ferrule,
    wheel_toolkit,
    write,
)


def make_library(path, text, *flags):
    source = write(path.with_name(f"{path.name}.cpp"), text)
    command = ["c++", "-shared", "-fPIC", source, f"-Wl,-soname,{path.name}", *flags, "-o", path]
    subprocess.run(command, check=True)
    return path


def linked_to(library):
    return [f"-L{library.parent}", f"-l:{library.name}", f"-Wl,-rpath,{library.parent}"]


def refusal(prelude, *sources, **options):
    """The load's error, once it is checked that `inspect` says the same."""
    main = write(Path("main.cpp"), module_text(prelude))
    with pytest.raises(ferrule.LoadError) as caught:
        ferrule.load("tiny", [main, *sources], **options)
    error = caught.value
    assert isinstance(error.__cause__, ImportError) and error.name == "tiny"
    (problem,) = ask_ferrule("inspect", error.path, status=1)["libraries"][0]["problems"]
    lines = f"Error loading extension 'tiny': {problem['message']}", f"hint: {problem['hint']}"
    assert str(error).splitlines() == [*lines, f"library: {error.path}"]
    assert error.hint == problem["hint"]
    return problem["message"], problem["hint"]


def test_a_wrong_name():
    with pytest.raises(ImportError, match="hint: the name must be"):
        ferrule.load_inline("tiny", c_source=module_text(1, name="other"))


@pytest.mark.parametrize(
    "other, hint",
    [
        ("", "add the source or library that defines it"),
        ("long f(long) { return 1; }", "has `f(long)`: make the declaration and the definition"),
        ('extern "C" long f(int) { return 1; }', 'declare it `extern "C"` on both sides'),
    ],
)
def test_an_undefined_function(other, hint):
    found = refusal("long f(int);\n#define VALUE f(1)", write(Path("other.cpp"), other))
    assert found[0] == "undefined symbol: f(int) [_Z1fi]" and hint in found[1]


@pytest.mark.parametrize(
    "name, hint",
    [
        ("PyFrom_TheFuture", "another version of Python"),
        ("cuLaunchKernel", "add -lcuda to"),
        ("cublasNoSuchThing", "add -lcublas to"),
        ("cube", "add the source or library"),
    ],
)
def test_an_undefined_c_function(name, hint):
    assert hint in refusal(f'extern "C" long {name}();\n#define VALUE {name}()')[1]


@pytest.mark.parametrize("abi", [0, 1])
@pytest.mark.parametrize(
    "function, use",
    [("long ns::f(const std::vector<std::string>&)", "f({})"), ("std::string ns::f()", "f()[0]")],
)
def test_the_other_string_abi(tmp_path, abi, function, use):
    declared = "#include <string>\n#include <vector>\n"
    declared += f"namespace ns {{ {function.replace('ns::', '')}; }}\n"
    flag = "-D_GLIBCXX_USE_CXX11_ABI="
    text = f"{declared}{function} {{ return {{}}; }}"
    library = make_library(tmp_path / f"libabi{abi}{len(use)}.so", text, f"{flag}{abi}")
    options = {"cflags": f"{flag}{1 - abi}", "ldflags": ["-Wl,--no-as-needed", *linked_to(library)]}
    message, hint = refusal(f"{declared}#define VALUE ns::{use}", **options)
    assert message.startswith("undefined symbol: ns::f")
    assert hint == f"`{library}` has it with the other C++ string ABI: compile with {flag}{abi}"


@pytest.mark.parametrize(
    "declaration, call, hint",
    [
        (
            "namespace at { long get_num_threads(int); }",
            "at::get_num_threads(1)",
            "this one has `at::get_num_threads()`",
        ),
        (
            "namespace c10 { long long_gone(); }",
            "c10::long_gone()",
            "against another version of torch",
        ),
    ],
)
def test_another_torch(declaration, call, hint):
    need_package("torch")
    options = {"deps": "torch", "ldflags": "-Wl,--no-as-needed"}
    assert hint in refusal(f"{declaration}\n#define VALUE {call}", **options)[1]


@pytest.mark.parametrize("space, hint", [("c10", 'add "torch"'), ("c10::cuda", "with_cuda=True")])
def test_torch_left_out(space, hint):
    assert hint in refusal(f"namespace {space} {{ long f(); }}\n#define VALUE {space}::f()")[1]


def test_a_missing_library(tmp_path):
    library = make_library(tmp_path / "libfar.so", "int far;")
    message, hint = refusal("extern int far;\n#define VALUE far", ldflags=linked_to(library)[:2])
    assert message.endswith("tiny.so` needs libfar.so, which cannot be found") and "-rpath" in hint


@pytest.mark.parametrize(
    "name, version, hint",
    [
        ("libstdc++.so.6", "GLIBCXX_3.4.99", "on LD_LIBRARY_PATH"),
        ("libm.so.6", "GLIBC_2.99", "built on a newer Linux"),
    ],
)
def test_a_missing_version_names_both_files(tmp_path, name, version, hint):
    versions = write(tmp_path / "versions", f"{version} {{ newer; }};")
    future = make_library(
        tmp_path / "future" / name, "int newer;", "-nostdlib", f"-Wl,--version-script={versions}"
    )
    found = refusal("extern int newer;\n#define VALUE newer", ldflags=[future])
    asker, provider = (Path(part) for part in found[0].split("`")[1::2])
    assert asker.name == "tiny.so" and provider.name.startswith(name) and provider.exists()
    assert f"needs version {version}, but" in found[0] and f"goes up to {version[:-2]}" in found[0]
    assert hint in found[1]


def test_a_sound_library_is_described_and_not_loaded(project, tmp_path):
    project.source(
        f'__attribute__((constructor)) static void run(void) {{ fopen("{tmp_path}/ran", "w"); }}\n'
        "#define VALUE 1"
    )
    library = project.build().path
    (report,) = ask_ferrule("inspect", library)["libraries"]
    assert (report["modules"], report["problems"], report["gpu_architectures"]) == (
        ["tiny"],
        [],
        [],
    )
    assert report["machine"] == os.uname().machine and report["versions"][0].startswith("GLIBC_2.")
    assert Path(report["needs"][0]["path"]).name == "libc.so.6"
    assert "  modules: tiny\n" in run_ferrule("inspect", library).stdout
    assert not (tmp_path / "ran").exists()


@pytest.mark.exhaustive
def test_torchs_own_libraries_are_sound():
    torch = need_package("torch")
    assert ask_ferrule("inspect", torch._C.__file__)["libraries"][0]["modules"] == ["_C"]
    (report,) = ask_ferrule("inspect", Path(torch.__path__[0], "lib/libtorch_cuda.so"))["libraries"]
    assert set(torch._C._cuda_getArchFlags().split()) <= set(report["gpu_architectures"])


def test_files_that_are_unfit(project, tmp_path):
    whole = project.build().path.read_bytes()
    for name, data, expected in [
        ("cut.so", whole[:5000], "it is cut short, at 5000 bytes"),
        ("arm.so", whole[:18] + b"\x15\0" + whole[20:], "it is for powerpc64, but this Python"),
        ("a.cpython-36m-x86_64-linux-gnu.so", whole, "it is for cpython-36m, but this is"),
    ]:
        done = run_ferrule("inspect", write(tmp_path / name, data))
        assert done.returncode == 1 and expected in done.stdout
    for path, expected in [
        (write(tmp_path / "page.whl", "<html>"), "neither an ELF library nor a wheel"),
        (write(tmp_path / "cut.whl", "PK\3\4"), "cannot unpack"),
        (tmp_path / "absent.so", "No such file"),
        (tmp_path, "not a regular file"),
    ]:
        done = run_ferrule("inspect", path)
        assert done.returncode == 2 and expected in done.stderr


def test_a_wheel(tmp_path):
    bundled = make_library(tmp_path / "libbundled.so.1", "int bundled;")
    sound = make_library(
        tmp_path / "a.so",
        "extern int bundled; int f() { return bundled; }",
        bundled,
        "-Wl,-rpath,$ORIGIN/../pkg.libs",
    )
    broken = make_library(tmp_path / "b.so", "int g(); int f() { return g(); }")
    with zipfile.ZipFile(tmp_path / "pkg.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for path, folder in (bundled, "pkg.libs"), (sound, "pkg"), (broken, "pkg"):
            wheel.write(path, f"{folder}/{path.name}")
            path.unlink()
        wheel.writestr("pkg/__init__.py", "")
        wheel.writestr("../escape.so", "")
    reports = {it["file"]: it for it in ask_ferrule("inspect", "pkg.whl", status=1)["libraries"]}
    problems = {
        name: [it["message"] for it in report["problems"]] for name, report in reports.items()
    }
    assert problems == {
        "pkg.libs/libbundled.so.1": [],
        "pkg/a.so": [],
        "pkg/b.so": ["undefined symbol: g() [_Z1gv]"],
    }
    assert not list(tmp_path.rglob("escape.so"))


def test_cuda_architectures(tmp_path):
    wheel_toolkit()
    source = write(tmp_path / "kernel.cu", "__global__ void kernel(int* a) { *a = 1; }")
    library = ferrule.build("kernel", source, cuda_archs="8.0+PTX 9.0a 10.0f").path
    (report,) = ask_ferrule("inspect", library)["libraries"]
    assert report["gpu_architectures"] == ["sm_80", "compute_80", "sm_90a", "sm_100f"]


NESTED_KERNELS = """
__global__ void inner(int *out) { *out = 1; }
__global__ void outer(int *out) { inner<<<1, 1>>>(out); }
"""


def gpu_code(library):
    reports = json.loads(run_ferrule("inspect", "--json", library).stdout)["libraries"]
    return " ".join(reports[0]["gpu_architectures"])


@pytest.mark.parametrize(
    "architectures, expected",
    [
        ("8.0+PTX 9.0a", "sm_80 compute_80 sm_90a"),
        pytest.param("12.0", "sm_120", marks=pytest.mark.exhaustive),
    ],
)
def test_the_device_runtime_adds_no_architectures(tmp_path, architectures, expected):
    wheel_toolkit()
    source = write(tmp_path / "nested.cu", NESTED_KERNELS)
    built = ferrule.build("nested", source, cuda_flags="-rdc=true", cuda_archs=architectures)
    run("strip", built.path, "-o", "stripped.so")
    assert gpu_code(built.path) == gpu_code("stripped.so") == expected


# They compress in different ways.
@pytest.mark.parametrize("toolkit", ["cuda", pytest.param("cuda-12", marks=pytest.mark.exhaustive)])
def test_host_code_and_archives_add_no_architectures(tmp_path, toolkit):
    nvcc = need_tool(f"{toolkit}/bin/nvcc"), "-ccbin=g++", "-Xcompiler=-fPIC", "-c"
    run(*nvcc, "-arch=sm_80", write(tmp_path / "kernel.cu", "__global__ void kernel() {}"))
    run(*nvcc, "-arch=sm_90", write(tmp_path / "host.cu", "int host() { return 1; }"))
    wide = write(tmp_path / "wide.cu", "__global__ void wide() {}")
    run(*nvcc, "-arch=compute_75", "-code=sm_75,sm_80,sm_90", wide)
    run("ar", "rcs", "libwide.a", "wide.o")
    run("c++", "-shared", "host.o", "kernel.o", "-u_Z4widev", "libwide.a", "-o", "all.so")
    assert gpu_code("all.so") == "sm_80 compute_80"


@pytest.mark.parametrize("flags", [[], ["--offload-compress"]])
def test_hip_architectures(tmp_path, flags):
    source = write(tmp_path / "kernel.hip", "__attribute__((device)) int value = 1;")
    targets = "--offload-arch=gfx90a", "--offload-arch=gfx942", *flags
    command = [need_program("clang++-19"), "-x", "hip", "-nogpulib", "-nogpuinc", "-fPIC", *targets]
    subprocess.run([*command, "-c", source, "-o", "kernel.o"], check=True)
    subprocess.run(["cc", "-shared", "kernel.o", "-o", "kernel.so"], check=True)
    (report,) = ask_ferrule("inspect", "kernel.so", status=1)["libraries"]
    assert report["gpu_architectures"] == ["gfx90a", "gfx942"]

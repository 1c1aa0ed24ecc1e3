"""How a CUDA source is split, with real compilers and a small library in the place of torch.

A prelude for that library takes seconds to make. test_kernels.py has the real torch.
"""

import itertools
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import stand_in
from reports import applied, fast_path, last_report
from support import (
    ask_ferrule,
    device_code,
    launcher,
    run,
    run_ferrule,
    run_python,
    script,
    wait_until,
    wheel_toolkit,
    write,
)

HEADER = """#pragma once
#include <cstdio>
#include <stdexcept>
#ifdef __CUDACC__
#define BOTH __host__ __device__
#else
#define BOTH
#endif
namespace lib {
inline int count() { static int calls; return ++calls; }
inline int checked(int a) { if (a < 0) throw std::out_of_range("negative"); return a + %d; }
template <bool> struct Flag {};
template <int N, class> struct Hard {};
template <int N> struct Hard<N, Flag<N<0>> {};
struct Narrow {
  BOTH Narrow(float a) : value(a) {}
  short value;
};
BOTH inline int width(Narrow) { return 16; }
#ifdef __CUDACC__
struct Tag {};
__device__ constexpr Tag unused_tag{};
#endif
}
"""
KERNEL = """#include <torch/extension.h>
template <class T> __global__ void fill(T* out) {
  out[threadIdx.x] = lib::width(1.f);
}
extern "C" int value(int a) {
  if (a == 99) fill<<<1, 1>>>((float*)nullptr);
  try { return lib::checked(a); } catch (const std::out_of_range&) { return -1; }
}
"""
PACKAGE_SETUP = """
import glob, sys, setuptools
from ferrule.torch import BuildExtension, CUDAExtension
sys.stderr = sys.stdout
setuptools.setup(
    name="package",
    ext_modules=[
        CUDAExtension("one", ["one.cu"]),
        CUDAExtension("two", ["two.cu", *glob.glob("empty*.cu")]),
    ],
    cmdclass={"build_ext": BuildExtension},
    script_args=["-vv", "build_ext"],
    script_name="setup.py",
)
"""


def make_library(site):
    return stand_in.make_library(site, HEADER % 1)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return make_library(tmp_path_factory.mktemp("site")), tmp_path_factory.mktemp("warm")


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")


@pytest.fixture
def warmed(shared, monkeypatch):
    site, cache = shared
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(cache))
    if not any(cache.iterdir()):
        warm()


@pytest.fixture
def header(tmp_path, monkeypatch):
    """The header of a library of the test's own, which has no prelude yet."""
    monkeypatch.setenv("PYTHONPATH", str(make_library(tmp_path / "site")), prepend=os.pathsep)
    return tmp_path / "site/torch/include/torch/extension.h"


def warm(*options):
    done = run_ferrule("warm", "--cflags=", "--dep", "cuda", *options)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr


def command(text, *more):
    return "build", "tiny", write(Path("kernel.cu").absolute(), text), "--dep", "torch", *more


def build(text=KERNEL, *more, **variables):
    return ask_ferrule(*command(text, *more), **variables)["path"]


def build_until_split():
    """Builds new texts until the background process has made the prelude."""
    edits = itertools.count(1)

    def attempt():
        library = build(KERNEL + "\n" * next(edits))
        return status() == "applied" and library

    return wait_until(attempt)


def errors_of(text, *more):
    done = run_ferrule(*command(text, *more))
    assert done.returncode == 1, done.stderr
    return done.stderr


def value(library, *arguments):
    """In another process, since this one may have the real torch's libraries."""
    runtime = next(Path(os.environ.get("CUDA_HOME", wheel_toolkit())).glob("lib/libcudart.so.*"))
    code = f"""
        from ctypes import CDLL
        CDLL({str(runtime)!r})
        print(*map(CDLL({library!r}).value, {arguments}))
    """
    return list(map(int, run_python(code).split()))


def status():
    return fast_path(last_report("tiny"), "cuda_split")


def test_a_function_of_the_library_keeps_one_state_and_its_exceptions(warmed, tmp_path):
    other = write(
        tmp_path / "other.cpp", "#include <torch/extension.h>\nint other() { return lib::count(); }"
    )
    plain = write(
        tmp_path / "plain.cpp",
        "int code;\n#include <torch/extension.h>\nint plain() { return lib::count(); }",
    )
    text = KERNEL.replace("extern", "int other(), plain();\nextern").replace(
        "checked(a)", "checked(a ? a : other() + plain() + lib::count())"
    )
    assert value(build(text, other, plain), 0, 4, -5) == [7, 5, -1]
    paths = applied(last_report("tiny"))
    assert "cuda_split" in paths["kernel.cu"] and "prelude" in paths["other.cpp"]
    assert "prelude" not in paths.get("plain.cpp", ())


def test_two_sources_keep_their_own_kernels_of_the_same_name(warmed, tmp_path):
    text = """#include <torch/extension.h>
    namespace { __global__ void hidden() {} __device__ int state; }
    static __global__ void local() {}
    void* %s(int a) { return a == 0 ? (void*)hidden : a == 1 ? (void*)local : &state; }
    """
    compare = """void* other(int);
    extern "C" int value(int a) { return other(a) != own(a); }
    """
    other = write(tmp_path / "other.cu", text % "other")
    assert value(build(text % "own" + compare, other), 0, 1, 2) == [1, 1, 1]
    paths = applied(last_report("tiny"))
    assert "cuda_split" in paths["kernel.cu"] and "cuda_split" in paths["other.cu"]


def test_host_code_has_cudas_own_mathematics(warmed):
    text = KERNEL.replace("checked(a)", "checked(max(a, 3) * 8 * rsqrtf(a) + normcdf(0.0) * 2)")
    assert value(build(text), 4) == [18] and status() == "applied"


@pytest.mark.parametrize(
    "flags",
    [
        "-lineinfo",
        "--use_fast_math -Xptxas -O1",
        "-DTILE=4 -I. -Xcompiler -Wall",
    ],
)
def test_flags_that_the_headers_cannot_see_need_no_other_prelude(warmed, flags):
    build(KERNEL, "--cuda-flags", flags, FERRULE_VERIFY="1")
    assert status() == "applied"


def test_each_architecture_gets_its_own_code(warmed):
    options = "--cuda-archs", "8.0;9.0+PTX;12.0", "--cuda-flags", "-O3 -g --no-compress"
    warm(*options)
    text = KERNEL.replace("  out[", "#if __CUDA_ARCH__ == 800\n  *out = 0;\n#endif\n  out[")
    # The table of addresses has the string here, and also `unused_tag` in a plain compile.
    text = text.replace("1.f", 'printf("a")')
    library = build(text, *options, FERRULE_VERIFY="1")
    assert status() == "applied" and value(library, 1, -1) == [2, -1]
    assert device_code(library) == {"sm_80", "sm_90", "compute_90", "sm_120"}
    assert re.search(r"kernel.cu +10 ", run("readelf", "--debug-dump=decodedline", library))


def test_a_package_makes_its_prelude_and_splits_behind_its_own_header(header, monkeypatch):
    write(Path("own.h"), "#ifndef OWN_H\n#define OWN_H\n#include <torch/extension.h>\n#endif")
    for name in "one", "two":
        write(Path(f"{name}.cu"), KERNEL.replace("<torch/extension.h>", '"own.h"'))
    # Seven sources repay a prelude.
    for number in range(5):
        write(Path(f"empty{number}.cu"), '#include "own.h"')
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0")
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    monkeypatch.setenv("MAX_JOBS", "1")
    printed = run_python(PACKAGE_SETUP)
    assert printed.count("has the device code of a plain compile") == 7
    assert printed.count("c++-cpp-output -DCUDA") == 7
    for name in "one", "two":
        (library,) = Path("build").glob(f"lib*/{name}.*")
        assert "cuda_split" in applied(last_report(name))[f"{name}.cu"]
        assert value(str(library), 1) == [2] and device_code(library) == {"sm_80", "sm_90"}


def test_a_body_that_the_prelude_was_made_without_is_not_missed(header, monkeypatch):
    write(header, HEADER % 1 + "namespace torch::nn { inline int width() { return 5; } }")
    start = "#include <torch/extension.h>\n"
    others = [write(Path(f"{n}.cpp").absolute(), start) for n in range(6)]
    monkeypatch.setenv("MAX_JOBS", "1")

    def status_with(call):
        code = f"{start}#define JOIN(a, b) a##b\nusing namespace torch;\n"
        code += f'extern "C" int value(int) {{ return {call}; }}'
        source = write(Path("main.cpp").absolute(), code)
        library = ask_ferrule("build", "tiny", source, *others, "--dep", "torch")["path"]
        assert value(library, 0) == [5]
        return fast_path(last_report("tiny"), "prelude")

    assert status_with("lib::checked(4)") == "applied"
    assert status_with("JOIN(n, n)::width()").startswith("fell_back: the code uses `torch::nn`")
    assert status_with("nn::width()").endswith("has not been made")
    assert run_ferrule("warm", "--cflags=").returncode == 0
    assert status_with("0 + nn::width()") == "applied"


def test_the_launcher_splits_a_source_too(header, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    nvcc, library = wheel_toolkit() / "bin/nvcc", str(Path("tiny.so").absolute())
    flags = "-arch=sm_90", "-Xcompiler=-fPIC", f"-I{header.parents[1]}", "-c", "src/kernel.cu"
    for number in range(8, 1, -1):
        write(Path("src/kernel.cu"), KERNEL.replace("checked(a)", f"checked(a + {number})"))
        run(launcher(), nvcc, *flags)
    assert applied(last_report("kernel.cu")) == {"kernel.cu": {"cuda_split"}}
    run(
        "c++",
        "-shared",
        "kernel.o",
        next(wheel_toolkit().glob("lib/libcudart.so.*")),
        "-o",
        library,
    )
    assert value(library, 1, -5) == [4, -1]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-rdc=true", r"skipped: relocatable device code \(`-rdc`\)"),
        ("-G", "skipped: `-G` describes every"),
    ],
    ids=["rdc", "debug"],
)
def test_what_cannot_be_split_is_built_whole_and_the_report_says_why(warmed, flags, reason):
    assert value(build(KERNEL, f"--cuda-flags={flags}"), 1) == [2]
    assert re.match(reason, status())


@pytest.mark.parametrize(
    ("addition", "what"),
    [
        ("__device__ int state(5);", "the device variable `state`"),
        ("__constant__ int table[2] = {1, 2};", "the device variable `table`"),
    ],
    ids=["global", "constant"],
)
def test_a_library_with_device_state_of_its_own_is_left_to_nvcc(header, addition, what):
    write(header, f"{HEADER % 1}#ifdef __CUDACC__\n{addition}\n#endif\n")
    warm()
    assert value(build(), 1) == [2]
    assert status() == f"fell_back: the library's own headers have {what}"


@pytest.mark.parametrize(
    ("right", "wrong", "message", "is_sure"),
    [
        ("threadIdx", "thredIdx", r'cu\(3\): error: identifier "thredIdx" is undefined', True),
        ("lib::checked", "lib::chekced", r'cu\(7\): error: .* has no member "chekced"', True),
        ("(1.f);", "(1.f)", r'cu\(4\): error: expected a ";"', True),
        ("lib::checked", "checked", r'cu\(7\): error: identifier "checked" is undefined', False),
        ("width(1.f)", "width()", r"cu\(3\): error.*too few arguments", False),
    ],
    ids=["device", "host", "syntax", "known name", "overload"],
)
def test_only_a_sure_mistake_is_reported_without_a_plain_compile(
    warmed, right, wrong, message, is_sure
):
    assert re.search(message, errors_of(KERNEL.replace(right, wrong)))
    assert (status() == "applied") == is_sure


def test_thrust_and_cub_may_be_partly_in_the_library_as_in_torch(header):
    included = (
        "#ifdef __CUDACC__\n#include <thrust/complex.h>\n#include <cub/util_device.cuh>\n#endif\n"
    )
    write(header, HEADER % 1 + included)
    warm("--cuda-flags=--extended-lambda")
    text = """#include <torch/extension.h>
    #include <thrust/execution_policy.h>
    #include <thrust/for_each.h>
    void clear(float *start, int count) {
      thrust::for_each_n(thrust::device, start, count, [] __device__(float &a) { a = 0; });
    }"""
    build(text, "--cuda-flags=--extended-lambda", FERRULE_VERIFY="1")
    assert status() == "applied"


def test_deep_namespaces_cost_ferrule_little_memory(warmed):
    text = f"#include <torch/extension.h>\n{'namespace a{' * 8000}{'}' * 8000}"
    printed = run_python(f"""
        import contextlib, ferrule
        with contextlib.suppress(ferrule.BuildError):
            ferrule.build("tiny", {str(write(Path("deep.cu"), text))!r}, deps="torch", timeout=5)
        print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10)
    """)
    assert int(printed) < 200


def use_assembler(monkeypatch, edit, only_once=False):
    """Has sed edit the assembly of each source with a kernel, or else of the next one."""
    folder = Path("tools").absolute()
    once = f"[ ! -e {folder}/done ] && touch {folder}/done &&" if only_once else ""
    script(
        folder / "as",
        f"""for word; do
            case $word in *.s) grep -q cudaRegisterAll $word && {once} sed -i '{edit}' $word;; esac
        done
        exec /usr/bin/as "$@" """,
    )
    monkeypatch.setenv("COMPILER_PATH", str(folder))


def test_kernels_are_registered_through_an_old_gccs_constructors(header, monkeypatch):
    use_assembler(monkeypatch, r"s/\.section\t\.init_array,/.section\t.ctors,/")
    warm()
    count = write(
        Path("count.cpp").absolute(),
        'int kernels; extern "C" void __cudaRegisterFunction() { kernels++; }',
    )
    text = KERNEL.replace("extern", "extern int kernels;\nextern").replace("(a);", "(kernels);")
    library = build(text, count, FERRULE_VERIFY="1")
    assert value(library, 0) == [2] and status() == "applied"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (r"s/\.init_array,/.data.lost,/", "`void fill<float>(float*)` is not registered"),
        (r"s/\.globl\tvalue/.weak\tvalue/", "`value` has another linkage"),
    ],
    ids=["registration", "linkage"],
)
def test_verifying_finds_a_fault_in_the_host_code(header, monkeypatch, edit, message):
    use_assembler(monkeypatch, edit, only_once=True)
    warm()
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    assert message in errors_of(KERNEL)


def test_verifying_accepts_stubs_for_old_gpus_and_a_real_mistake(warmed, monkeypatch):
    options = "--cuda-archs", "7.5;9.0"
    warm(*options)
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    old = "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800\n#else\n  if (a == 99) %s\n#endif\n"
    launch = "fill<<<1, 1>>>((float*)nullptr);"
    build(KERNEL.replace(f"  if (a == 99) {launch}\n", old % launch), *options)
    assert status() == "applied"
    errors = errors_of(KERNEL.replace("threadIdx", "thredIdx"), *options, "--verbose")
    assert "fails in a plain compile too" in errors and "FERRULE_VERIFY" not in errors


def test_gcc_does_not_warn_of_a_kernels_parameters(warmed):
    text = "#include <torch/extension.h>\n__global__ void k(int *p) { *p = 1; }\n"
    done = run_ferrule(*command(text, "--cuda-flags=-Xcompiler -Wall,-Wextra", "--verbose"))
    assert "warning:" not in done.stderr and status() == "applied"


def test_a_warning_is_given_once_and_the_cut_adds_none(warmed):
    text = KERNEL.replace("  out[", "  int unused;\n  out[").replace(
        "if (a == 99)", "if (a == LIMIT && only_host())"
    )
    more = (
        "const int LIMIT = 99;\nstatic __host__ __device__ int only_host() { return 1; }\ntemplate"
    )
    done = run_ferrule(*command(text.replace("template", more), "--verbose"))
    assert re.findall(r"warning #.*", done.stderr) == [
        'warning #177-D: variable "unused" was declared but never referenced'
    ]
    assert status() == "applied"


def test_an_edit_to_the_library_is_seen_and_the_prelude_is_made_anew(header):
    warm()
    assert value(build(), 1) == [2] and status() == "applied"
    write(header, HEADER % 10)
    assert value(build(), 1) == [11]
    assert status().endswith("has not been made")
    assert value(build_until_split(), 1) == [11]


def test_flags_that_are_used_once_get_no_prelude(header):
    def ordered(*more):
        return "in the background" in run_ferrule(*command(KERNEL, "--verbose", *more)).stderr

    # The cache's first build orders only the support object.
    assert ordered() and status().endswith("has not been made")
    wait_until(lambda: "1 support object" in run_ferrule("cache", "export", "all.zip").stdout)
    # These flags need a support object of their own.
    flags = "-Xcompiler -fwrapv"
    assert not ordered("--cuda-flags", flags) and status().endswith("has not been made")
    assert ordered("--cuda-flags", f"{flags} -lineinfo") and "is being made" in status()


def test_among_other_flags_the_eighth_miss_orders_a_prelude(header):
    warm()

    def ordered(number, level):
        options = "--verbose", f"--cuda-flags=-O{level}"
        return "in the background" in run_ferrule(*command(KERNEL + "\n" * number, *options)).stderr

    assert [ordered(it, 1 + it % 2) for it in range(15)] == [False] * 14 + [True]


def test_another_main_header_is_another_prelude(header):
    write(header.with_name("types.h"), "int a;")
    warm()
    for name in "extension", "types":
        done = run_ferrule(*command(f"#include <torch/{name}.h>", "--verbose", "--cuda-flags=-O1"))
        assert done.returncode == 0 and "in the background" not in done.stderr


def test_a_heavier_header_after_code_gets_the_header_cut_and_no_lighter_prelude(header):
    write(header.with_name("types.h"), "int a;")
    build(f"#include <torch/types.h>\nint code;\n{KERNEL}")
    assert "surely included before line 2" in status()
    assert fast_path(last_report("tiny"), "header_cut") == "applied"


def test_a_harness_that_kills_each_sample_still_gets_the_prelude(header):
    sample = [sys.executable, "-m", "ferrule", *command(KERNEL), "--verbose"]
    with subprocess.Popen(
        sample, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        assert any("in the background" in line for line in process.stderr)
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: len(list((header.parents[4] / "cache").rglob("support.o"))) > 0)
    assert value(build_until_split(), 1) == [2]


def test_a_prelude_that_cannot_be_made_is_not_ordered_again(header):
    write(header, HEADER % 1 + "// TORCH_EXTENSION_NAME\n")
    assert [run_ferrule("warm", "--cflags=", "--dep", "cuda").returncode for _ in range(2)] == [
        1,
        1,
    ]
    assert value(build(), 1) == [2]
    assert re.match(
        "skipped: the prelude for <torch/extension.h> and these flags could not be made", status()
    )


def test_one_failure_does_not_keep_it_from_being_ordered(header):
    write(header, HEADER % 1 + "#error half installed\n")
    assert run_ferrule("warm", "--cflags=", "--dep", "cuda").returncode == 1
    write(header, HEADER % 1)
    assert value(build_until_split(), 1) == [2]


def test_a_small_cache_gets_no_prelude(header, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_MAX_SIZE", "1GB")
    assert value(build(), 1) == [2] and status().endswith("limit is at least 2048 MiB")
    assert fast_path(last_report("tiny"), "header_cut") == "applied"


def test_sources_that_miss_at_once_do_not_take_each_other_for_a_maker(header):
    others = [write(Path(f"{n}.cu").absolute(), "#include <torch/extension.h>") for n in range(3)]
    build, name, *rest = command(KERNEL, "--verbose")
    assert "in the background" in run_ferrule(build, name, *others, *rest).stderr

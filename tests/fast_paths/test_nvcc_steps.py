"""nvcc's steps, run one by one, give what nvcc gives."""

import ctypes
import json
import os
import re

import pytest

import ferrule
from reports import fast_path, last_report
from support import (
    ask_ferrule,
    device_code,
    launcher,
    module_text,
    need_package,
    run,
    run_ferrule,
    run_python,
    script,
    start_python,
    wait_until,
    wheel_toolkit,
    write,
)

KERNELS = """
__constant__ int table[4] = {1, 2, 3, 4};
static __constant__ float scale = 2;
static __device__ int helper(int x) { return x * table[x & 3]; }
template <class T, int N = 2> __global__ void fill(T *out) {
  __shared__ T shared[N];
#pragma unroll
  for (int i = 0; i < N; i++) shared[i] = helper(i) * scale;
  *out = shared[threadIdx.x];
}
template <class F> __global__ void apply(int *out, F f) { *out = f(*out) ^ CONSTANT; }
extern "C" void launch(int *out, int by) {
  fill<<<1, 1>>>(out);
  fill<float, 3><<<1, 1>>>((float *)out);
  apply<<<1, 1>>>(out, [=] __device__(int x) { return x + by; });
}
"""
WITH_TORCH = """#include <ATen/Dispatch.h>
#include <ATen/core/TensorBase.h>
template <class T>
__global__ void halve(at::PackedTensorAccessor32<T, 1> x, c10::complex<float> by) {
  x[threadIdx.x] = std::abs(by) * float(x[threadIdx.x]) / at::BFloat16(2.f);
}
void run(at::TensorBase x) {
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "run", [&] {
    halve<<<1, x.numel()>>>(x.packed_accessor32<scalar_t, 1>(), {1, 2});
  });
}
"""
OPTIONS = {"cuda_archs": "8.0;9.0+PTX", "cuda_flags": "--extended-lambda --no-compress"}


@pytest.fixture(autouse=True)
def toolkit():
    wheel_toolkit()


def source(constant, value=1):
    return module_text(value) + KERNELS.replace("CONSTANT", str(constant))


def programs_in(printed):
    return {os.path.basename(line.split()[0]) for line in printed.splitlines() if line[:1] == "/"}


def steps_status():
    return fast_path(last_report("tiny"), "nvcc_steps")


def contents(library):
    """Its fat binaries, and the symbols that it offers or needs."""
    binaries = library.parent.parent.parent.parent / "fatbin"
    run("objcopy", "--only-section=.nv_fatbin", "--output-target=binary", library, binaries)
    lines = run("nm", "--dynamic", library).splitlines()
    return binaries.read_bytes(), {line.split()[-1] for line in lines}


def both_ways(monkeypatch, capsys, path, **options):
    fast = ferrule.build("tiny", path, verbose=True, **options).path
    assert steps_status() == "applied"
    printed = capsys.readouterr().err
    assert {"cudafe++", "cicc", "ptxas"} <= programs_in(printed) and f"-c {path}" not in printed
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    plain = ferrule.build("tiny", path, verbose=True, **options).path
    assert f"-c {path}" in capsys.readouterr().err
    return fast, plain


@pytest.mark.parametrize("flags", ["", "-lineinfo -O0 -rdc=true"])
def test_the_code_is_that_of_plain_nvcc(tmp_path, monkeypatch, capsys, flags):
    options = {**OPTIONS, "cuda_flags": f"{OPTIONS['cuda_flags']} {flags}"}
    path = write(tmp_path / "kernels.cu", source(5))
    fast, plain = both_ways(monkeypatch, capsys, path, **options)
    assert {"sm_80", "sm_90"} <= device_code(fast)
    # Relocatable code has the module's id in its names, which FERRULE_VERIFY knows to leave out.
    monkeypatch.delenv("FERRULE_NO_FAST_PATHS")
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    if flags:
        ferrule.build("tiny", path, verbose=True, **options)
        assert "has the device code of a plain compile" in capsys.readouterr().err
        with_id = re.compile(r"(__fatbinwrap|__cudaRegisterLinkedBinary)_.*")
        ours, theirs = (
            sorted(with_id.sub(r"\1", name) for name in contents(it)[1]) for it in (fast, plain)
        )
        assert ours == theirs
    else:
        assert contents(fast) == contents(plain)
    # With no driver, this gets as far as the runtime's refusal.
    ctypes.CDLL(str(fast)).launch(None, 1)


def test_so_it_is_with_torchs_headers_cut(tmp_path, monkeypatch):
    need_package("torch")
    monkeypatch.setenv("FERRULE_VERIFY", "1")
    path = write(tmp_path / "kernels.cu", WITH_TORCH)
    options = {"deps": "torch", "cuda_archs": "9.0+PTX", "cuda_flags": "--no-compress"}
    built = ferrule.build("tiny", path, **options)
    assert fast_path(built.report, "header_cut") == "applied"
    assert len(set(re.findall(rb"\.entry (\w*halve\w*)", built.path.read_bytes()))) == 3


def test_an_edit_to_a_kernel_does_not_recompile_the_host_code(capsys):
    def load(constant, value):
        text = source(constant, value)
        module = ferrule.load_inline("tiny", cuda_source=text, verbose=True, **OPTIONS)
        with open(module.__file__, "rb") as library:
            assert module.value() == value and b"%d" % constant in library.read()
        assert steps_status() == "applied"
        printed = capsys.readouterr().err
        return "cicc" in programs_in(printed), "cudafe++" in programs_in(printed), " -S " in printed

    assert load(1234567, 1) == (True, True, True)
    assert load(7654321, 1) == (True, True, False)
    assert load(7654321, 2) == (True, True, True)


def test_a_build_does_not_fork_the_callers_process():
    code = f"""
        import ctypes, ferrule
        libc = ctypes.CDLL(None)
        libc.__register_atfork(libc.abort, None, None, None)
        print(ferrule.load_inline("tiny", cuda_source={source(1, 5)!r}, **{OPTIONS}).value())
    """
    assert run_python(code) == "5" and steps_status() == "applied"


def test_an_error_in_a_kernel_is_plain_nvccs(tmp_path):
    with pytest.raises(ferrule.BuildError, match='identifier "missing" is undefined') as caught:
        ferrule.build("tiny", write(tmp_path / "kernels.cu", source("missing")), **OPTIONS)
    assert caught.value.log_path.read_text().split()[1].endswith("/nvcc")
    assert re.match('fell_back: .*identifier "missing" is undefined', steps_status())


def test_a_kernel_must_be_valid_in_the_hosts_pass_too(tmp_path):
    with pytest.raises(ferrule.BuildError, match='identifier "__CUDA_ARCH__" is undefined'):
        ferrule.build("tiny", write(tmp_path / "kernels.cu", source("__CUDA_ARCH__")), **OPTIONS)


@pytest.mark.parametrize("cause", ["flag", "wrapper"])
def test_what_is_not_understood_is_left_to_nvcc(tmp_path, monkeypatch, capsys, cause):
    flags = "-Xcompiler -flto" if cause == "flag" else ""
    if cause == "wrapper":
        wrapper = script(tmp_path / "nvcc", f'exec {wheel_toolkit()}/bin/nvcc "$@"')
        monkeypatch.setenv("PYTORCH_NVCC", str(wrapper))
    text = module_text(4) + "__global__ void kernel() {}"
    options = {"cuda_archs": "9.0", "cuda_flags": flags, "verbose": True}
    assert ferrule.load_inline("tiny", cuda_source=text, **options).value() == 4
    assert "cicc" not in programs_in(capsys.readouterr().err)
    expected = {"flag": "fell_back: .* flag `-flto` ", "wrapper": "skipped: .* is a wrapper"}
    assert re.match(expected[cause], steps_status())


@pytest.mark.parametrize(
    "flags",
    [
        "-Xcompiler=-Xassembler,--defsym,-Xassembler,mark=1",
        "-Xcompiler=-g,-gz",
        "-Xcompiler=-g,-gdwarf-3",
        "-Xcompiler=-masm=intel",
    ],
)
def test_the_assembler_gets_what_plain_nvcc_gives_it(tmp_path, monkeypatch, flags):
    marked = r'asm(".ifdef mark\n.globl marked\n.set marked, 1\n.endif");'
    path = write(tmp_path / "kernel.cu", f"{marked}\n__global__ void kernel() {{}}")

    def outline():
        ferrule.build("tiny", path, cuda_archs="9.0", cuda_flags=flags)
        newest = max((tmp_path / "cache").rglob("kernel*.o"), key=os.path.getmtime)
        described = run(
            "readelf", "--wide", "--sections", "--symbols", "--debug-dump=rawline", newest
        )
        return re.findall(r"marked|DWARF Version: +\d| (?:MS)?C +0 ", described)

    fast = outline()
    assert re.match("fell_back: .* is not known to be safe in two steps", steps_status())
    monkeypatch.setenv("FERRULE_NO_FAST_PATHS", "1")
    assert fast == outline()


TEMPLATES_ONLY = """#include <cuda/std/utility>
template <class T> __global__ void fill(T *out) { out[threadIdx.x] = 1; }
template <class T> void run(T *out) { fill<<<1, 32>>>(out); }
template void run<float>(float *);
"""


def device_stages(name):
    """Each run of cicc and ptxas in the last build, and whether the cache had it."""
    stages = ask_ferrule("explain", name)["stages"]
    assert all(it["seconds"] is not None for it in stages)
    return sorted((it["name"], it["cached"]) for it in stages if " for " in it["name"])


def stages_for(number, are_cached):
    return [(f"cicc for compute_{number}", are_cached), (f"ptxas for sm_{number}", are_cached)]


@pytest.mark.parametrize("threads", ["--threads 4", "--threads=0", "-t2", "NVCC_APPEND_FLAGS"])
def test_each_stage_runs_once_with_threads_too(threads, tmp_path, monkeypatch):
    if not threads.startswith("-"):
        monkeypatch.setenv(threads, "-t 4")
    flags = threads if threads.startswith("-") else ""
    path = write(tmp_path / "only.cu", TEMPLATES_ONLY)
    ferrule.build("tiny", path, cuda_archs="8.0;9.0", cuda_flags=flags)
    assert device_stages("tiny") == sorted(stages_for(80, False) + stages_for(90, False))


def test_a_wrong_count_of_threads_is_still_refused(tmp_path):
    with pytest.raises(ferrule.BuildError, match="must be non-negative"):
        ferrule.build("tiny", write(tmp_path / "a.cu"), cuda_archs="9.0", cuda_flags="--threads=-1")


def test_fewer_architectures_share_stages_with_more(tmp_path):
    path = write(tmp_path / "only.cu", TEMPLATES_ONLY)
    ferrule.build("tiny", path, cuda_archs="9.0")
    built = ferrule.build("tiny", path, cuda_archs="8.0;9.0")
    assert device_stages("tiny") == sorted(stages_for(80, False) + stages_for(90, True))
    assert device_code(built.path) == {"sm_80", "sm_90"}


def test_a_wheels_device_stages_serve_an_installers_next_folder_and_another_machine(tmp_path):
    def compile(folder, host_flag, **variables):
        path = write(tmp_path / folder / "only.cu", TEMPLATES_ONLY)
        command = 'cd "$0" && nvcc -O2 -lineinfo -arch=sm_90 -Xcompiler "$1" -c "$2"'
        done = run_ferrule("run", "sh", "-c", command, path.parent, host_flag, path, **variables)
        assert done.returncode == 0, done.stderr
        stages = ask_ferrule("explain", "only.cu", **variables)["stages"]
        return {it["cached"] for it in stages if " for " in it["name"]}

    # The host's flag makes the object miss, as it would after an interrupted build.
    shared = {"FERRULE_REMOTE_CACHE": str(tmp_path / "shared"), "FERRULE_REMOTE_WRITE": "1"}
    (tmp_path / "shared").mkdir()
    assert compile("pip-install-a/it", "-Wall", **shared) == {False}
    assert compile("pip-install-bb/it", "-Wextra") == {True}
    other = {"FERRULE_CACHE_DIR": str(tmp_path / "other"), **shared}
    assert compile("pip-install-c/it", "-Wshadow", **other) == {True}
    assert compile("own/it", "-Wundef") == {False}


def test_a_running_builds_stages_are_explained(tmp_path, monkeypatch):
    gate = tmp_path / "gate"
    held = f'case "$*" in *" -S "*) touch {gate}; while [ -e {gate} ]; do sleep 0.05; done;; esac'
    monkeypatch.setenv("CC", str(script(tmp_path / "gcc", f'{held}\nexec gcc "$@"')))
    write(tmp_path / "only.cu", TEMPLATES_ONLY)
    code = "import ferrule; ferrule.build('tiny', 'only.cu', cuda_archs='9.0')"
    with start_python(code) as build:
        wait_until(lambda: gate.exists() or build.poll() is not None)
        printed = run_ferrule("explain", "tiny").stdout
        gate.unlink()
    assert re.search(r"cicc for compute_90: [\d.]+ s.*gcc: started .* has not ended", printed, re.S)


PRIVATE = """namespace {
__global__ void kernel(int *out) {
#ifdef __CUDA_ARCH__
#include "body.h"
#endif
}
struct Launch { Launch() { kernel<<<1, 1>>>(0); } } launch;
}"""


@pytest.mark.parametrize("difference", ["folder", "-DOTHER", "--use_fast_math", "text"])
def test_sources_that_differ_only_for_the_device_have_their_own_private_names(difference, tmp_path):
    def private_names(folder, flag="-DSAME", text=PRIVATE):
        write(tmp_path / folder / "body.h", f"*out = {len(folder)};")
        path = write(tmp_path / folder / "k.cu", text)
        run(launcher(), wheel_toolkit() / "bin/nvcc", "-arch=sm_80", "-DSAME", flag, "-c", path)
        return set(re.findall(r"_GLOBAL__N__[0-9a-f]{16}", run("nm", "k.o")))

    first = private_names("a")
    other = {
        "folder": lambda: private_names("bb"),
        "text": lambda: private_names("a", text=PRIVATE.replace("#endif", "*out = 9;\n#endif")),
    }.get(difference, lambda: private_names("a", difference))()
    assert first and other and not first & other


def test_a_source_that_waits_comes_before_anothers_second_job(tmp_path, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "2")
    monkeypatch.setenv("FERRULE_TRACE", str(tmp_path / "trace.json"))
    sources = [write(tmp_path / f"{it}.cu", f"__global__ void {it}() {{}}") for it in "abcd"]
    ferrule.build("tiny", sources, cuda_archs="8.0;9.0")
    lines = (tmp_path / "trace.json").read_text().splitlines()
    events = [json.loads(it.rstrip(",")) for it in lines if it.startswith("{")]
    compiles = [it for it in events if it["name"].startswith("compiling")]
    last_start = max(it["ts"] for it in compiles)
    threads = {it["tid"] for it in events if it["name"] == "cicc" and it["ts"] < last_start}
    assert threads and threads <= {it["tid"] for it in compiles}


def test_an_error_in_the_hosts_pass_ends_the_devices_stages(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MAX_JOBS", "2")
    slow = """template <int N> __forceinline__ __device__ void fill(volatile int *p) {
      if constexpr (N) { fill<N - 1>(p); *p = N; fill<N - 1>(p); }
    }
    __global__ void kernel(int *p) { fill<17>(p); }
    #ifndef __CUDA_ARCH__
    int mistake = absent;
    #endif
    """
    with pytest.raises(ferrule.BuildError, match="absent"):
        ferrule.build("tiny", write(tmp_path / "slow.cu", slow), cuda_archs="9.0", verbose=True)
    programs = programs_in(capsys.readouterr().err)
    assert "cicc" in programs and "ptxas" not in programs

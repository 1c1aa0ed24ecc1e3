"""`ferrule run --cuda-archs`, and the targets that nvcc no longer knows."""

import json
import sys
from pathlib import Path

import pytest

import ferrule
from support import (
    device_code,
    fake_gpus,
    launcher,
    need_tool,
    run,
    run_ferrule,
    wheel_toolkit,
    write,
)


def gencode(*numbers):
    return [word for it in numbers for word in ("-gencode", f"arch=compute_{it},code=sm_{it}")]


MANY = gencode(75, 80, 87, 90)


@pytest.fixture(autouse=True)
def source():
    wheel_toolkit()
    write(Path("fill.cu"), "__global__ void fill(float *out) { *out = 1; }")


def build(*options, flags=MANY, **variables):
    """Gives the library's targets, whether it was cached, and what the build printed."""
    command = "build", "fill", "fill.cu", "--json", f"--cuda-flags={' '.join(flags)}"
    done = run_ferrule("run", *options, sys.executable, "-m", "ferrule", *command, **variables)
    assert done.returncode == 0, done.stderr
    built = json.loads(done.stdout)
    return device_code(built["path"]), built["cached"], done.stderr


def test_a_narrowed_result_never_serves_for_the_whole_one(tmp_path):
    assert build("--cuda-archs", "8.9")[:2] == ({"sm_80"}, False)
    assert build(FERRULE_CUDA_ARCHS="8.6")[:2] == ({"sm_80"}, True)
    assert run_ferrule("cache", "export", "all.zip").returncode == 0
    assert build()[:2] == ({"sm_75", "sm_80", "sm_87", "sm_90"}, False)

    elsewhere = {"FERRULE_CACHE_DIR": str(tmp_path / "other"), "FERRULE_NO_BUILD": "1"}
    assert run_ferrule("cache", "import", "all.zip", **elsewhere).returncode == 0
    refused = run_ferrule("build", "fill", "fill.cu", f"--cuda-flags={' '.join(MANY)}", **elsewhere)
    assert "FERRULE_NO_BUILD is set" in refused.stderr


def test_torchs_list_is_narrowed_too_and_nothing_is_added(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0;9.0+PTX")
    assert build("--cuda-archs=12.0", flags=[])[0] == {"compute_90"}
    assert build("--cuda-archs=7.5", flags=[])[0] == {"sm_80", "sm_90", "compute_90"}


def test_another_builders_compile_is_narrowed():
    compile = "nvcc", *MANY, "--threads", "4", "-c", "fill.cu", "-o", "fill.o"
    assert run_ferrule("run", "--cuda-archs", "sm_90", *compile).returncode == 0
    assert device_code("fill.o") == {"sm_90"}


def test_native_is_the_visible_gpu_and_is_suggested(tmp_path, monkeypatch):
    refused = run_ferrule("run", "--cuda-archs", "native", "true")
    assert refused.returncode == 1 and "no NVIDIA GPU is visible" in refused.stderr
    fake_gpus(tmp_path / "driver", monkeypatch, "GPU-1")
    assert build("--cuda-archs", "native") == ({"sm_80"}, False, "")
    assert "sm_86 needs 1: `ferrule run --cuda-archs native" in build()[2]


def test_an_installer_gets_no_cache_for_a_narrowed_wheel(tmp_path):
    bin = Path(sys.executable).parent
    variables = {"PIP_CACHE_DIR": str(tmp_path / "pip"), "UV_CACHE_DIR": str(tmp_path / "uv")}
    for tool in "pip", "uv":
        ask = bin / tool, "cache", "dir"
        assert run_ferrule("run", *ask, **variables).stdout.strip().endswith(tool)
        narrowed = run_ferrule("run", "--cuda-archs=9.0", *ask, **variables)
        assert not narrowed.stdout.strip().endswith(tool)
    refused = run_ferrule("run", "--cuda-archs=9.0", "pip", "install", "--cache-dir=a", "--help")
    assert refused.returncode == 2 and "--cache-dir" in refused.stderr


@pytest.mark.parametrize("text", ["", "9", "gfx942"])
def test_a_wrong_list_is_refused_before_the_command_runs(text):
    done = run_ferrule("run", f"--cuda-archs={text}", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "") and "8.0" in done.stderr


@pytest.mark.parametrize("flags", [[], ["-rdc=true"]], ids=["whole", "relocatable"])
def test_a_target_that_nvcc_no_longer_knows_is_left_out(flags, monkeypatch):
    options = {"cuda_flags": [*gencode(60, 70, 80), *flags]}
    with pytest.warns(UserWarning, match="leaving out sm_60, sm_70, which nvcc 13"):
        assert device_code(ferrule.build("fill", "fill.cu", **options).path) == {"sm_80"}
    with pytest.raises(ferrule.BuildError, match="Unsupported gpu architecture"):
        ferrule.build("fill", "fill.cu", cuda_flags=gencode(70))
    monkeypatch.setenv("FERRULE_STRICT", "1")
    with pytest.raises(ferrule.BuildError, match="Unsupported gpu architecture"):
        ferrule.build("fill", "fill.cu", **options)


@pytest.mark.parametrize("toolkit", ["cuda", "cuda-12"])
def test_just_those_are_left_out_that_this_nvcc_does_not_list(toolkit):
    nvcc = need_tool(f"{toolkit}/bin/nvcc")
    asked = 35, 37, 50, 72, 75
    flags = "-ccbin", "/usr/bin/g++", *gencode(*asked)
    run(launcher(), nvcc, *flags, "-c", "fill.cu", "-o", "fill.o")
    known = set(run(nvcc, "--list-gpu-code").split())
    assert device_code("fill.o") == known & {f"sm_{it}" for it in asked}


def test_an_error_in_host_code_does_not_wait_for_many_kernels(monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "1")
    kernels = [write(Path(f"{it}.cu"), "#error kernel") for it in "abc"]
    with pytest.raises(ferrule.BuildError, match="#error host"):
        ferrule.build("fill", [*kernels, write(Path("z.cpp"), "#error host")], cuda_archs="9.0")

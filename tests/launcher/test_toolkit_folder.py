"""The toolkit that `ferrule run` gives other builders, where only NVIDIA's wheels are installed."""

import sys
from pathlib import Path

import pytest

import ferrule
from support import counts, device_code, need_package, need_tool, run_ferrule, wheel_toolkit, write

KERNEL = "__global__ void fill(float *out) { *out = 1; }"
BUILD = """home=${CUDA_HOME:-$(dirname "$(command -v nvcc)")/..}
    cd "$0" && "$home/bin/nvcc" -arch=sm_90 -Xcompiler -fPIC -c ../fill.cu &&
    c++ -shared fill.o -L"$home/lib64" -lcudart -o fill.so"""


@pytest.mark.parametrize("toolkit", ["wheels", "conda"])
def test_it_is_laid_out_as_builders_expect_and_its_compiles_are_cached(toolkit, monkeypatch):
    wheel_toolkit()
    if toolkit == "conda":
        monkeypatch.setenv("CUDA_HOME", str(need_tool("cuda")))
    write(Path("fill.cu"), KERNEL)
    for folder in "first", "second":
        Path(folder).mkdir()
        done = run_ferrule("run", "sh", "-c", BUILD, folder)
        assert done.returncode == 0 and "sm_90" in device_code(f"{folder}/fill.so"), done.stderr
    assert counts()[:2] == (1, 1)


def test_ferrules_own_builds_use_the_real_toolkit():
    write(Path("fill.cu"), KERNEL)
    ferrule.build("fill", "fill.cu", cuda_archs="9.0")
    code = "import ferrule; print(ferrule.build('fill', 'fill.cu', cuda_archs='9.0').cached)"
    assert run_ferrule("run", sys.executable, "-c", code).stdout == "True\n"


def test_torch_gives_the_real_toolkit_by_either_name():
    need_package("torch")
    code = "import torch.utils.cpp_extension as it; print(it.CUDA_HOME, it._find_cuda_home())"
    assert (
        run_ferrule("run", sys.executable, "-c", code).stdout.split() == [str(wheel_toolkit())] * 2
    )


def test_a_command_can_still_choose_its_own_toolkit():
    wheel_toolkit()
    choose = 'PATH="$0/bin:$PATH"; "${CUDA_HOME:-$0}/bin/nvcc" --version; nvcc --version'
    done = run_ferrule("run", "sh", "-c", choose, need_tool("cuda-12"))
    assert done.stdout.count("release 12.4") == 2


def test_a_toolkit_that_cannot_be_used_stays_named():
    done = run_ferrule("run", "sh", "-c", "echo $CUDA_HOME", CUDA_HOME="/nowhere")
    assert done.stdout == "/nowhere\n"


@pytest.mark.parametrize("variable, ending", [("CUDA_HOME", ""), ("PYTORCH_NVCC", "bin/nvcc")])
def test_a_link_to_nvcc_is_followed(variable, ending, tmp_path, monkeypatch):
    (tmp_path / "view/bin").mkdir(parents=True)
    for part in "include", "lib", "nvvm", "bin/nvcc":
        (tmp_path / "view" / part).symlink_to(wheel_toolkit() / part)
    monkeypatch.setenv(variable, str(tmp_path / "view" / ending))
    built = ferrule.build("fill", write(Path("fill.cu"), KERNEL), cuda_archs="8.0")
    assert device_code(built.path) == {"sm_80"}

"""Toolkits other than the wheels', the driver, cuDNN, and relocatable device code."""

import ctypes
import re
from pathlib import Path

import pytest

import ferrule
from support import (
    Project,
    ask_ferrule,
    commands_in,
    device_code,
    driver_stub,
    module_text,
    need_package,
    need_tool,
    run,
    script,
    wheel_toolkit,
    write,
)

CALLS_FAR = """extern __device__ int far();
__global__ void kernel(int *out) { *out = far(); }
#define VALUE 1"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    return Project(tmp_path / "project", ".cu")


def run_path(library):
    return "".join(re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run("readelf", "-d", library)))


def test_condas_toolkit_takes_what_it_lacks_from_the_wheels(project, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_HOME", str(need_tool("cuda")))
    project.source("#include <cublas_v2.h>\n#define VALUE !!cublasGetStatusName(cublasStatus_t())")
    assert project.value(ldflags="-lcublas", verbose=True) == 1
    assert f"\n{need_tool('cuda')}/" in capsys.readouterr().err
    assert project.build(ldflags="-lcublas").cached


def test_an_nvcc_that_is_apart_from_its_headers(project, tmp_path, monkeypatch):
    home = tmp_path / "site/nvidia/cu13"
    home.mkdir(parents=True)
    for part in "include", "lib":
        (home / part).symlink_to(wheel_toolkit() / part)
    host = {**ferrule._host.describe([]), "packages": {"nvidia": [str(home.parent)]}}
    monkeypatch.setattr(ferrule._host, "describe", lambda _: host)
    monkeypatch.setenv("PATH", f"{tmp_path}/apart/bin:/usr/bin:/bin")
    script(tmp_path / "apart/bin/nvcc", f'exec {wheel_toolkit()}/bin/nvcc "$@"')
    assert project.value() == 1
    script(tmp_path / "apart/bin/nvcc", f'exec {need_tool("cuda-12/bin/nvcc")} "$@"')
    with pytest.raises(
        ferrule.ToolchainError, match=r"is CUDA 12.4, but the headers .* are CUDA 13"
    ):
        project.build()


def test_a_host_compiler_that_is_too_new_stops_the_build_before_it_starts(
    project, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv(
        "CC", str(script(tmp_path / "gcc", 'exec gcc -w -U__GNUC__ -D__GNUC__=39 "$@"'))
    )
    project.sources.append(write(tmp_path / "slow.cpp"))
    with pytest.raises(ferrule.ToolchainError, match="nvcc refuses its host compiler") as caught:
        project.build(verbose=True)
    assert re.fullmatch(r"set CC=\S+/gcc-\d+, which this nvcc supports", caught.value.hint)
    assert commands_in(capsys.readouterr().err) == []


def test_the_driver_is_linked_by_its_stub_or_its_versioned_name(project, tmp_path, monkeypatch):
    project.source("#include <cuda.h>\n#define VALUE cuInit(0)")
    monkeypatch.setenv("CUDA_HOME", str(need_tool("cuda")))
    library = project.build(ldflags="-lcuda").path
    assert "libcuda.so.1" in run("readelf", "-d", library) and "stubs" not in run_path(library)
    monkeypatch.delenv("CUDA_HOME")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_stub(tmp_path / "driver")))
    stub_library_error = "34"
    assert project.start("ldflags='-lcuda'").communicate()[0].strip() == stub_library_error


def test_cudnn_from_its_wheel():
    text = module_text("#include <cudnn.h>\n#define VALUE cudnnGetVersion()")
    version = need_package("torch").backends.cudnn.version()
    assert ferrule.load_inline("tiny", text, deps="cudnn").value() == version
    options = {"with_cuda": True, "extra_ldflags": ["-lcudnn"], "no_implicit_headers": True}
    assert need_package("ferrule.torch").load_inline("tiny", text, **options).value() == version


@pytest.mark.parametrize("flag", ["-rdc=true", "-dc"])
def test_relocatable_device_code_is_linked(project, tmp_path, flag):
    project.source(CALLS_FAR)
    project.options["cuda_flags"] = [flag]
    project.sources.append(tmp_path / "far.cu")
    write(project.sources[1], "__device__ int far() { return 1; }")
    project.expect(1)
    assert device_code(project.build().path) == {"sm_90"}
    write(project.sources[1], "__device__ int near() { return 1; }")
    with pytest.raises(ferrule.BuildError, match="Undefined reference to '_Z3farv'"):
        project.build()


def test_an_archive_of_device_code_is_tracked(project, tmp_path):
    project.source(CALLS_FAR)
    project.options.update(cuda_flags="-rdc=true --no-compress", ldflags="-L. -lfar")
    for mark in 0x5EED1001, 0x5EED1002:
        source = write(tmp_path / "far.cu", f"__device__ int far() {{ return {mark}; }}")
        run(wheel_toolkit() / "bin/nvcc", "-arch=sm_90", "-dc", "-Xcompiler=-fPIC", source)
        run("ar", "rcs", "libfar.a", "far.o")
        assert mark.to_bytes(4, "little") in project.build().path.read_bytes()
        project.expect(1)


@pytest.mark.parametrize(
    "flags, archs",
    [
        ("-dlto", "8.0;9.0"),
        ("-gencode=arch=compute_80,code=lto_80", None),
        ("-dlto -arch=sm_80", None),
    ],
)
def test_device_code_is_optimised_at_the_link(tmp_path, flags, archs):
    wheel_toolkit()
    far = write(tmp_path / "far.cu", "__device__ int far() { return 0x5EED0001; }")
    sources = [write(tmp_path / "near.cu", CALLS_FAR), far]
    options = {"cuda_flags": f"-rdc=true --no-compress {flags}", "cuda_archs": archs}
    library = ferrule.build("tiny", sources, **options).path
    ctypes.CDLL(library)
    found = ask_ferrule("inspect", library)["libraries"][0]["gpu_architectures"]
    assert [it for it in found if "sm_" in it] == (["sm_80", "sm_90"] if archs else ["sm_80"])
    assert ferrule.build("tiny", sources, **options).cached


class TestTorchFromPipAndNvccFromTheSystem:
    """torch's wheels bring the runtime's headers, but not those that come with nvcc."""

    @pytest.fixture
    def system(self, tmp_path, monkeypatch):
        wheel, describe = tmp_path / "site/nvidia/cu13", ferrule._host.describe
        (wheel / "include").mkdir(parents=True)
        (wheel / "lib").symlink_to(wheel_toolkit() / "lib")
        for header in (wheel_toolkit() / "include").glob("*.h"):
            (wheel / "include" / header.name).symlink_to(header)
        packages = {"packages": {"nvidia": [str(wheel.parent)]}}
        monkeypatch.setattr(ferrule._host, "describe", lambda deps: {**describe(deps), **packages})
        monkeypatch.setenv("PATH", str(need_tool("cuda/bin")), prepend=":")
        return need_tool("cuda/targets/x86_64-linux/include").resolve()

    def test_cpp_alone_has_whole_headers(self, system):
        text = module_text("#include <cuda_runtime.h>\n#define VALUE CUDART_VERSION")
        options = {"with_cuda": True, "no_implicit_headers": True}
        assert need_package("ferrule.torch").load_inline("tiny", text, **options).value() == 13020

    def test_the_paths_are_those_of_nvccs_toolkit(self, system):
        drop_in = need_package("ferrule.torch")
        extension = drop_in.CUDAExtension("tiny", ["kernel.cu"])
        for folders in drop_in.include_paths("cuda"), extension.include_dirs:
            first = next(it for it in map(Path, folders) if (it / "cuda_runtime.h").exists())
            assert first.resolve() == system


def test_paths_are_given_for_a_toolkit_of_another_major_version(monkeypatch):
    drop_in, home = need_package("ferrule.torch"), need_tool("cuda-12")
    monkeypatch.setenv("CUDA_HOME", str(home))
    assert any(it.startswith(str(home)) for it in drop_in.include_paths("cuda"))
    assert any(it.startswith(str(home)) for it in drop_in.library_paths("cuda"))

"""HIP, with Debian's hipcc and with a newer clang and device libraries. There is no GPU."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import ferrule
from support import (
    Project,
    ask_ferrule,
    commands_in,
    module_text,
    need_package,
    need_program,
    need_tool,
    run,
    run_python,
    write,
)

RUNTIME = "#include <hip/hip_runtime.h>\n"
KERNEL = RUNTIME + '#include "value.h"\n__global__ void kernel(int *out) { *out = VALUE; }'


def architectures(library):
    return ask_ferrule("inspect", library)["libraries"][0]["gpu_architectures"]


def rocm_without_hipcc(home):
    parts = {
        "include/hip": "/usr/include/hip",
        "lib/libamdhip64.so": next(Path("/usr/lib").glob("*/libamdhip64.so")),
        "amdgcn": need_tool("hip/lib/amdgcn"),
    }
    for part, target in parts.items():
        (home / part).parent.mkdir(parents=True, exist_ok=True)
        (home / part).symlink_to(target)
    return home


@pytest.fixture
def project(tmp_path, monkeypatch):
    need_program("hipcc")
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx90a")
    project = Project(tmp_path / "project", ".hip")
    project.source(KERNEL)
    return project


def test_hipcc_is_found_on_the_path(project, monkeypatch):
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx908;gfx90a")
    project.expect(1)
    assert architectures(project.build().path) == ["gfx90a", "gfx908"]


def test_a_header_that_only_one_device_pass_reads(project, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(rocm_without_hipcc(tmp_path / "rocm")))
    only_there = "#ifdef __gfx942__\n#include <device.h>\n#else\n#define MARK 0\n#endif\n"
    project.source(
        f"{RUNTIME}{only_there}__global__ void k(int *out) {{ *out = MARK; }}\n#define VALUE 1"
    )
    project.options["cuda_archs"] = "gfx90a gfx942"
    for mark, folder in (0x5EED1001, "include"), (0x5EED1002, "include"), (0x5EED1003, "first"):
        write(project.root / folder / "device.h", f"#define MARK {mark}")
        assert mark.to_bytes(4, "little") in project.build().path.read_bytes()
        assert project.build().cached
    assert architectures(project.build().path) == ["gfx90a", "gfx942"]


def test_the_default_is_stated_and_mistakes_are_named(project, monkeypatch):
    monkeypatch.delenv("PYTORCH_ROCM_ARCH")
    with pytest.warns(UserWarning, match="no GPU is visible, so building for gfx90a"):
        project.build()
    with pytest.raises(ValueError, match=r"unknown AMD architecture `9\.0`"):
        project.build(cuda_archs="9.0")
    monkeypatch.setenv("ROCM_HOME", "/nowhere")
    with pytest.raises(ferrule.ToolchainError, match="ROCM_HOME is `/nowhere`, which has no"):
        project.build()


def test_the_sdks_wheel_and_miopen(project, tmp_path, monkeypatch, capsys):
    rocm_without_hipcc(tmp_path / "site/_rocm_sdk_core")
    monkeypatch.syspath_prepend(tmp_path / "site")
    with pytest.raises(ferrule.ToolchainError, match=r"miopen was not found\n.*MIOPEN_HOME"):
        project.build(deps="miopen")
    write(tmp_path / "mi/include/miopen/miopen.h", 'extern "C" int miopen;\n#define VALUE miopen')
    library = write(tmp_path / "mi/lib/libMIOpen.so.1")
    run(
        "cc",
        "-shared",
        "-Wl,-soname,libMIOpen.so.1",
        write(tmp_path / "mi.c", "int miopen = 5;"),
        "-o",
        library,
    )
    monkeypatch.setenv("MIOPEN_HOME", str(tmp_path / "mi"))
    project.source(f"{RUNTIME}#include <miopen/miopen.h>")
    assert project.value(deps="miopen", verbose=True) == 5
    assert f"--rocm-path={tmp_path}/site/_rocm_sdk_core" in commands_in(capsys.readouterr().err)[0]


def test_an_installed_rocm_does_not_select_hip(project, monkeypatch, capsys):
    drop_in = need_package("ferrule.torch")
    monkeypatch.setenv("ROCM_HOME", "/usr")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    assert (drop_in.IS_HIP_EXTENSION, drop_in.ROCM_HOME) == (False, None)
    text = module_text("#define VALUE __NVCC__")
    assert drop_in.load_inline("tiny", [], text, no_implicit_headers=True).value() == 1


def test_a_rocm_torch_gets_cuda_sources_translated(project, tmp_path, monkeypatch):
    """torch's hipify and hipcc are real. This torch is for CUDA, so its HIP libraries are empty."""
    drop_in = need_package("ferrule.torch")
    monkeypatch.setattr("torch.version.hip", "5.2.21153")
    for name in "c10_hip", "torch_hip":
        run("cc", "-shared", write(tmp_path / "empty.c"), "-o", f"lib{name}.so")
    assert (drop_in.IS_HIP_EXTENSION, drop_in.ROCM_HOME) == (True, "/usr")
    text = module_text('#include <cuda_runtime.h>\n#include "value.cuh"\n__global__ void k() {}')
    options = {
        "extra_ldflags": [f"-L{tmp_path}", "-Wl,--as-needed"],
        "extra_include_paths": ["src"],
    }
    for number in 1, 2:
        write(tmp_path / "src/value.cuh", f"#define VALUE cudaSuccess + USE_ROCM * {number}\n")
        module = drop_in.load("tiny", write(tmp_path / "src/main.cu", text), **options)
        assert module.value() == number
    inline = module_text("#include <cuda_runtime.h>\n#define VALUE cudaSuccess + 3")
    assert drop_in.load_inline("tiny", [], inline, no_implicit_headers=True, **options).value() == 3
    assert architectures(module.__file__) == ["gfx90a"]


class TestTorchForRocm:
    """This torch is for CUDA, so it is told to describe itself as one for ROCm."""

    @pytest.fixture
    def drop_in(self, monkeypatch):
        need_program("hipcc")
        drop_in = need_package("ferrule.torch")
        monkeypatch.setattr("torch.version.hip", "5.2.21153-abc")
        monkeypatch.setattr("torch.version.rocm", "5.2.0", raising=False)
        monkeypatch.setattr("torch.version.cuda", None)
        return drop_in

    def test_torch_is_asked_for_the_gpus(self, drop_in, monkeypatch):
        gpus = [SimpleNamespace(gcnArchName=it) for it in ("gfx908:sramecc+:xnack-", "gfx1030")]
        monkeypatch.setattr("torch.cuda.device_count", gpus.__len__)
        monkeypatch.setattr("torch.cuda.get_device_properties", gpus.__getitem__)
        for name in "c10_hip", "torch_hip":
            run("cc", "-shared", write(Path("empty.c")), "-o", f"lib{name}.so")
        source = write(Path("kernel.hip"), f"{RUNTIME}__global__ void k() {{}}")
        library = ferrule.build("tiny", source, deps="torch", ldflags="-L.").path
        assert architectures(library) == ["gfx908", "gfx1030"]

    def test_the_build_folder_is_torchs(self, drop_in, tmp_path, monkeypatch):
        monkeypatch.delenv("TORCH_EXTENSIONS_DIR")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        theirs = need_package("torch.utils.cpp_extension")._get_build_directory("name", False)
        assert drop_in._get_build_directory("name", False) == theirs and "rocm" in theirs

    def test_the_folder_of_the_algorithm_libraries(self, drop_in, tmp_path, monkeypatch):
        monkeypatch.setenv("ROCM_HOME", str(rocm_without_hipcc(tmp_path / "rocm")))
        folder = write(tmp_path / "rocm/include/hipccl/thrust/version.h").parents[1]
        assert str(folder) in drop_in.include_paths("cuda")


@pytest.mark.parametrize(
    "variable, value, expected",
    [("HIP_VISIBLE_DEVICES", "1", "gfx908"), ("HSA_OVERRIDE_GFX_VERSION", "10.3.0", "gfx1030")],
)
def test_without_torch_the_kernel_is_asked(variable, value, expected, tmp_path, monkeypatch):
    need_program("hipcc")
    for node, version in enumerate([0, 90010, 90008]):
        write(
            tmp_path / f"class/kfd/kfd/topology/nodes/{node}/properties",
            f"gfx_target_version {version}\n",
        )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv(variable, value)
    write(tmp_path / "kernel.hip", f"{RUNTIME}__global__ void k() {{}}")
    code = "import ferrule; print(ferrule.build('tiny', 'kernel.hip').path)"
    assert architectures(run_python(code, mounts="mount --bind class /sys/class")) == [expected]

"""CUDA through NVIDIA's wheels, with nothing set and no GPU."""

import os

import pytest

import ferrule
from support import (
    Project,
    commands_in,
    device_code,
    fake_gpus,
    module_text,
    run_python,
    script,
    wheel_toolkit,
    write,
)

KERNEL = '#include "value.h"\n__global__ void kernel(int *out) { *out = VALUE; }'


@pytest.fixture
def project(tmp_path, monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    project = Project(tmp_path / "project", ".cu")
    project.source(KERNEL)
    return project


@pytest.mark.parametrize(
    "variable, options, expected",
    [
        ("8.0, 9.0;", {}, {"sm_80", "sm_90"}),
        pytest.param("Hopper", {}, {"sm_90", "compute_90"}, marks=pytest.mark.exhaustive),
        ("9.0", {"cuda_archs": ["sm_86", "compute_75"]}, {"sm_86", "compute_75"}),
        ("9.0", {"cuda_flags": "-gencode arch=compute_89,code=sm_89"}, {"sm_89"}),
        pytest.param(
            "9.0",
            {"cuda_flags": "-Xcompiler -march=native -DSEARCH"},
            {"sm_90"},
            marks=pytest.mark.exhaustive,
        ),
    ],
)
def test_only_the_architectures_asked_for(project, monkeypatch, variable, options, expected):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", variable)
    assert device_code(project.build(**options).path) == expected
    assert project.value(**options) == 1


def test_an_architecture_with_its_own_features(project):
    check = "#if __CUDA_ARCH__ && !defined __CUDA_ARCH_FEAT_SM90_ALL\n#error plain sm_90\n#endif\n"
    project.source(check + KERNEL)
    assert device_code(project.build(cuda_archs="sm_90a").path) == {"sm_90"}
    with pytest.raises(ferrule.BuildError, match="plain sm_90"):
        project.build()


def test_the_default_is_stated_when_it_is_built(project, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST")
    with pytest.warns(UserWarning, match=r"no GPU is visible, so building for 8\.0\+PTX"):
        assert device_code(project.build().path) == {"sm_80", "compute_80"}
    assert project.build().cached


def test_the_visible_gpus_decide_otherwise(project, tmp_path, monkeypatch):
    fake_gpus(tmp_path, monkeypatch, "")
    includes = str(project.root / "include")
    build = f"ferrule.build('tiny', {str(project.main)!r}, include_dirs={includes!r})"
    for visible, expected in [
        ("0,1", {"sm_86", "sm_90", "compute_90"}),
        ("GPU-1", {"sm_86", "compute_86"}),
    ]:
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": visible, "TORCH_CUDA_ARCH_LIST": ""}
        path = run_python(f"import ferrule; print({build}.path)", env=environment)
        assert device_code(path) == expected


def test_bad_architectures_are_explained(project, monkeypatch):
    with pytest.raises(ValueError, match="given twice"):
        project.build(cuda_archs="9.0", cuda_flags="-arch=sm_80")
    with pytest.raises(ferrule.BuildError, match=r"(?s)compute_35.*nvcc --list-gpu-code"):
        project.build(cuda_archs="3.5")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0;Hoper")
    with pytest.raises(ValueError, match="TORCH_CUDA_ARCH_LIST: unknown CUDA architecture `hoper`"):
        project.build()


def test_the_runtime_is_linked_and_found_in_a_new_process(project):
    version = "static int version() { int v; cudaRuntimeGetVersion(&v); return v; }"
    project.source(f"{version}\n#define VALUE version()")
    assert run_python(f"import ferrule; print({project.load_code()})") == "13020"


def test_cpp_can_use_the_runtime_without_a_kernel():
    wheel_toolkit()
    prelude = "#include <cuda_runtime.h>\n#define VALUE strlen(cudaGetErrorName(cudaSuccess))"
    module = ferrule.load_inline("tiny", module_text(prelude), deps=["cuda"])
    assert module.value() == len("cudaSuccess")


def test_headers_of_both_passes_are_tracked(project):
    project.source(f'#ifdef __CUDA_ARCH__\n#include "device.h"\n#endif\n{KERNEL}')
    write(project.root / "include/device.h")
    project.expect(1)
    project.header(2, "first")
    project.expect(2)
    write(project.root / "include/device.h", "#error only on the device")
    with pytest.raises(ferrule.BuildError, match="only on the device"):
        project.build()


def test_inline_text_includes_from_the_current_folder_only_in_quotes(project, tmp_path):
    write(tmp_path / "stdio.h", "#error shadowed")
    for value in 1, 2:
        write(tmp_path / "value.h", f"#define VALUE {value}")
        assert ferrule.load_inline("tiny", cuda_source=module_text(KERNEL)).value() == value


def test_the_host_compiler_is_cc_and_counts(project, tmp_path, monkeypatch):
    project.source("")
    for value in 1, 2:
        host = script(tmp_path / "gcc", f'exec gcc -DBASE={value} "$@"')
        monkeypatch.setenv("CC", f"{host} '-DPICK(a,b)=b' '-DVALUE=PICK(0, BASE)'")
        project.expect(value)


def test_paths_that_nvcc_cannot_take(tmp_path, monkeypatch):
    wheel_toolkit()
    odd = tmp_path / 'it\'s $odd, `very` "odd"'
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(odd / "cache"))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    project = Project(odd, ".cu")
    project.expect(1)
    assert Project(tmp_path / "just spaces & (brackets)", ".cu").build().cached
    project.header("oops")
    with pytest.raises(ferrule.BuildError) as caught:
        project.build()
    assert caught.value.diagnostic.startswith(f"{project.main}(")


def test_a_conda_layout_is_found(project, tmp_path, monkeypatch, capsys):
    home, prefix = wheel_toolkit(), tmp_path / "conda"
    script(prefix / "bin/nvcc", f'exec {home}/bin/nvcc "$@"')
    (prefix / "targets").mkdir()
    (prefix / "targets/x86_64-linux").symlink_to(home)
    monkeypatch.setenv("CUDA_HOME", str(prefix))
    assert project.value(verbose=True) == 1
    compile_command, link_command = commands_in(capsys.readouterr().err)
    assert compile_command[0] == str(prefix / "bin/nvcc")
    assert f"-L{prefix}/targets/x86_64-linux/lib" in link_command


def test_a_wrong_cuda_home_is_refused_with_the_way_out(project, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(ferrule.ToolchainError, match=r"CUDA_HOME is .* has no include") as caught:
        project.build()
    assert caught.value.hint == f"unset CUDA_HOME to use the toolkit in `{wheel_toolkit()}`"

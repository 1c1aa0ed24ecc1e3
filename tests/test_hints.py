"""Each hint works when it is followed."""

import re
from pathlib import Path

import pytest

import ferrule
import ferrule.triton
from support import (
    module_text,
    need_package,
    need_program,
    need_tool,
    run,
    run_python,
    wheel_toolkit,
    write,
)


def hint_of(call, *arguments, **options):
    with pytest.raises(ferrule.Error) as caught:
        call(*arguments, **options)
    return caught.value.hint


@pytest.mark.parametrize("library", ["cuda", "libcuda.so.1"])
def test_the_variable_for_the_drivers_folder(library, tmp_path, monkeypatch):
    assert "TRITON_LIBCUDA_PATH" in hint_of(ferrule.triton.libcuda_dirs)
    source, driver = write(Path("driver.c"), "int driver = 42;"), write(tmp_path / "d/libcuda.so.1")
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", driver)
    monkeypatch.setenv("TRITON_LIBCUDA_PATH", str(driver.parent))
    text = module_text("extern int driver;\n#define VALUE driver")
    code = f"""
        from ferrule.triton import compile_module_from_src, libcuda_dirs
        print(compile_module_from_src({text!r}, "tiny", libcuda_dirs(), [], [{library!r}]).value())
    """
    assert run_python(code) == "42"


def test_condas_stub_for_the_driver(monkeypatch):
    wheel_toolkit()
    source = write(Path("a.c"), "int cuInit(int); int start(void) { return cuInit(0); }")
    options = {"deps": "cuda", "ldflags": "-lcuda"}
    assert "cuda-driver-dev" in hint_of(ferrule.build, "tiny", source, **options)
    monkeypatch.setenv("CONDA_PREFIX", str(need_tool("cuda")))
    assert "libcuda.so.1" in run("readelf", "-d", ferrule.build("tiny", source, **options).path)


@pytest.mark.parametrize(
    "header, dependency",
    [("cuda_runtime.h", "cuda"), ("numpy/numpyconfig.h", "numpy"), ("cudnn_version.h", "cudnn")],
)
def test_a_missing_dependency(header, dependency):
    source = write(Path("a.cpp"), f"#include <{header}>")
    named = re.match(r'add "(\w+)" to the dependencies', hint_of(ferrule.build, "tiny", source))
    assert named[1] == dependency and ferrule.build("tiny", source, deps=named[1]).path.exists()


@pytest.mark.parametrize("header", ["cuda_runtime.h", "cudnn_version.h", "cuda/std/version"])
def test_a_missing_header_in_torchs_words(header):
    load = need_package("ferrule.torch").load
    source, options = write(Path("a.cpp"), f"#include <{header}>"), {"is_python_module": False}
    hint = hint_of(load, "tiny", source, **options)
    options.update(eval(f"dict({', '.join(re.findall('`(.*?)`', hint))})"))
    if header.startswith("cuda/"):
        folder = re.match("add `(.*)` to the include", hint_of(load, "tiny", source, **options))[1]
        options["extra_include_paths"] = [folder]
    assert Path(load("tiny", source, **options)).exists()


@pytest.mark.parametrize(
    "suffix, variable, bad, origin",
    [
        (".cu", "TORCH_CUDA_ARCH_LIST", "3.5", "TORCH_CUDA_ARCH_LIST, which is `3.5`"),
        (".cu", "NVCC_APPEND_FLAGS", "-arch=sm_35", "NVCC_APPEND_FLAGS"),
        (".hip", "PYTORCH_ROCM_ARCH", "gfx999", "PYTORCH_ROCM_ARCH, which is `gfx999`"),
    ],
)
def test_an_unknown_architecture_is_traced_to_its_variable(
    suffix, variable, bad, origin, monkeypatch
):
    wheel_toolkit(), need_program("hipcc")
    monkeypatch.setenv(variable, bad)
    assert f"comes from {origin}:" in hint_of(ferrule.build, "tiny", write(Path(f"a{suffix}")))

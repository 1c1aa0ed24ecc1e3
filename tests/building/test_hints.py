"""Each hint works when it is followed."""

import importlib.metadata
import re
from pathlib import Path

import pytest

import ferrule
import ferrule.triton
from messages import messages_fixture  # noqa: F401
from support import (
    module_text,
    need_package,
    need_program,
    need_tool,
    run,
    run_python,
    script,
    wheel_toolkit,
    write,
)


@pytest.mark.parametrize("library", ["cuda", "libcuda.so.1"])
def test_the_variable_for_the_drivers_folder(library, tmp_path, monkeypatch, messages):
    messages.error(ferrule.triton.libcuda_dirs)
    source, driver = write(Path("driver.c"), "int driver = 42;"), write(tmp_path / "d/libcuda.so.1")
    run("cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", driver)
    monkeypatch.setenv("TRITON_LIBCUDA_PATH", str(driver.parent))
    text = module_text("extern int driver;\n#define VALUE driver")
    code = f"""
        from ferrule.triton import compile_module_from_src, libcuda_dirs
        print(compile_module_from_src({text!r}, "tiny", libcuda_dirs(), [], [{library!r}]).value())
    """
    assert run_python(code) == "42"


def test_condas_stub_for_the_driver(monkeypatch, messages):
    wheel_toolkit()
    source = write(Path("a.c"), "int cuInit(int); int start(void) { return cuInit(0); }")
    options = {"deps": "cuda", "ldflags": "-lcuda"}
    messages.error(ferrule.build, "tiny", source, **options)
    monkeypatch.setenv("CONDA_PREFIX", str(need_tool("cuda")))
    assert "libcuda.so.1" in run("readelf", "-d", ferrule.build("tiny", source, **options).path)


@pytest.mark.parametrize(
    "header, dependency",
    [("cuda_runtime.h", "cuda"), ("numpy/numpyconfig.h", "numpy"), ("cudnn_version.h", "cudnn")],
)
def test_a_missing_dependency(header, dependency, messages):
    source = write(Path("a.cpp"), f"#include <{header}>")
    hint = messages.error(ferrule.build, "tiny", source).hint
    named = re.match(r'add "(\w+)" to the dependencies', hint)
    assert named[1] == dependency and ferrule.build("tiny", source, deps=named[1]).path.exists()


@pytest.mark.parametrize("header", ["cuda_runtime.h", "cudnn_version.h", "cuda/std/version"])
def test_a_missing_header_in_torchs_words(header, messages):
    load = need_package("ferrule.torch").load
    source, options = write(Path("a.cpp"), f"#include <{header}>"), {"is_python_module": False}
    hint = messages.error(load, "tiny", source, **options).hint
    options.update(eval(f"dict({', '.join(re.findall('`(.*?)`', hint))})"))
    if header.startswith("cuda/"):
        hint = messages.error(load, "tiny", source, **options).hint
        options["extra_include_paths"] = [re.match("add `(.*)` to the include", hint)[1]]
    assert Path(load("tiny", source, **options)).exists()


@pytest.mark.parametrize(
    "suffix, variable, bad",
    [
        (".cu", "TORCH_CUDA_ARCH_LIST", "3.5"),
        (".cu", "NVCC_APPEND_FLAGS", "-arch=sm_35"),
        (".hip", "PYTORCH_ROCM_ARCH", "gfx999"),
    ],
)
def test_an_unknown_architecture_is_traced_to_its_variable(
    suffix, variable, bad, monkeypatch, messages
):
    wheel_toolkit(), need_program("hipcc")
    monkeypatch.setenv(variable, bad)
    messages.error(ferrule.build, "tiny", write(Path(f"a{suffix}")))


# A script prints these, since each real tool gives only some. They have no column, so that the
# snapshots keep their words.
TOOL_OUTPUT = {
    "long command": "cc: fatal error: cannot execute 'cc1': execv: Argument list too long",
    "Python.h": "a.c:1: fatal error: Python.h: No such file or directory",
    "omp.h": "a.c:1: fatal error: 'omp.h' file not found",
    "header, by TinyCC": "a.c:1: error: include file 'absent.h' not found",
    "C++ standard": "a.h:4: error: #error C++20 or later compatible compiler is required",
    "driver by its file": "ld: cannot find -l:libcuda.so.1: No such file or directory",
    "library, by lld": "ld.lld: error: unable to find library -lnowhere",
    "stray byte": "a.c:1: error: stray '\\342' in program",
    "extended character": "a.c:1: error: extended character \u201c is not valid in an identifier",
    "dlto": "nvcc fatal   : '-dlto' conflicts with '-gencode' to control what is generated",
    "newer nvvm": "ptxas a.ptx; fatal   : Unsupported .version 9.4; current version is 9.2",
    "Objective-C": "cc: fatal error: cannot execute 'cc1objplus': execvp: No such file",
    "fPIC": "ld: a.o: relocation R_X86_64_32 against `a' can not be used; recompile with -fPIC",
    "defined twice": "ld: b.o:(.bss+0x0): multiple definition of `a'; a.o: first defined here",
    "second module": "a.c:1: error: redefinition of 'PyObject* PyInit_tiny()'",
    "second module, linked": "ld: b.o: multiple definition of `PyInit_tiny'; a.o: first defined",
    "a tensor's type": (
        'a.cu(1): error: no suitable conversion function from "const at::DeprecatedTypeProperties"'
        ' to "c10::ScalarType" exists'
    ),
    "undefined": "a.c:(.text+0x5): undefined reference to `g'\ncollect2: error: ld returned 1",
    "flag, by gcc": "cc: error: unrecognized command-line option '-fnothing'",
    "flag, by clang": "clang: error: unknown argument: '-fnothing'",
    "flag, by nvcc": "nvcc fatal   : Unknown option '-fPIC'",
    "full disk": "a.c:9: fatal error: error writing to a.s: No space left on device",
    "no hint": (
        "a.c:1: warning: mild\na.c:2: error: first\n    2 | int a = b;\n      |         ^\n"
        "a.c:2: note: declared here\na.c:3: error: second\na.c:4: error: third"
    ),
}


def build_that_fails_with(output, monkeypatch):
    file = write(Path("output").absolute(), f"{output}\n")
    monkeypatch.setenv("CC", str(script(file.with_name("cc"), f'cat "{file}"; exit 1')))
    ferrule.build("tiny", write(Path("a.c")))


@pytest.mark.parametrize("case", TOOL_OUTPUT)
def test_the_hint_for_a_tools_output(case, monkeypatch, messages):
    messages.error(build_that_fails_with, TOOL_OUTPUT[case], monkeypatch)


@pytest.mark.parametrize("folder, header", [("src", "chip/x.h"), ("errors/torch", "x.h")])
def test_a_part_of_a_path_names_no_dependency(folder, header):
    with pytest.raises(ferrule.BuildError) as caught:
        ferrule.build("tiny", [write(Path(folder, "a.cpp"), f"#include <{header}>")])
    assert "to the dependencies" not in str(caught.value)


def test_the_hint_for_a_missing_libnvvm(monkeypatch):
    with pytest.raises(ferrule.BuildError, match="hint: link-time optimisation needs libnvvm"):
        build_that_fails_with("nvlink fatal   : elfLink linker library load error", monkeypatch)


def test_a_missing_cuda_header_names_its_package():
    metadata = importlib.metadata.metadata("cuda-toolkit")
    with pytest.raises(ferrule.BuildError) as caught:
        ferrule.build("tiny", write(Path("a.cu"), "#include <nvjpeg.h>"), cuda_archs="9.0")
    extra, version = re.search(r"cuda-toolkit\[(\w+)\]==([\d.]+)\*", caught.value.hint).groups()
    assert extra in metadata.get_all("Provides-Extra") and metadata["Version"].startswith(version)


@pytest.mark.parametrize("file", ["a.cpp", "a.cu"])
@pytest.mark.parametrize(
    "name", ["C10_CUDA_KERNEL_LAUNCH_CHECK", "cuda::CUDAGuard", "cuda::getCurrentCUDAStream"]
)
def test_a_name_of_torchs_gives_its_header(file, name):
    source = write(Path(file), f"namespace cuda {{}}\nvoid f() {{ {name}(); }}")
    with pytest.raises(ferrule.BuildError) as caught:
        ferrule.build("tiny", source, cuda_archs="9.0")
    header = re.fullmatch(f"include `<(.*)>`, and use its `.*{name}`", caught.value.hint)[1]
    folder = Path(need_package("torch").__file__).parent / "include"
    text = (folder / header).read_text()
    text += "".join((folder / it).read_text() for it in re.findall("#include <(c10/.*)>", text))
    assert name.removeprefix("cuda::") in text


def test_a_bound_function_is_not_declared(compiler):
    options = {"cpp_source": "", "functions": ["absent"], "deps": "pybind11"}
    with pytest.raises(ferrule.BuildError, match="hint: declare `absent` in `cpp_source`"):
        ferrule.load_inline("tiny", **options)


def test_pybind11_under_the_limited_api():
    source = write(Path("a.cpp"), "#include <pybind11/pytypes.h>")
    with pytest.raises(ferrule.BuildError, match="hint: pybind11 does not support Python's"):
        ferrule.build("tiny", source, deps="pybind11", cflags="-DPy_LIMITED_API=0x03090000")


def test_torch_is_missing_from_an_isolated_build():
    code = """
        import sys
        sys.modules["torch"] = None
        try:
            import ferrule.torch
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "add `--no-build-isolation`" in run_python(code)

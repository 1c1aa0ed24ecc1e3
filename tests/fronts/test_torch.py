"""`ferrule.torch`, mostly on sources that leave out torch's slow headers."""

import ctypes
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from support import (
    module_text,
    need_package,
    need_program,
    run_python,
    script,
    second_torch,
    wheel_toolkit,
    write,
)

torch = need_package("torch")
original = need_package("torch.utils.cpp_extension")
drop_in = need_package("ferrule.torch")


def inline(prelude, name="tiny", **options):
    text = module_text(prelude, name)
    return drop_in.load_inline(name, text, no_implicit_headers=True, **options)


@pytest.mark.parametrize("name", ["load", "load_inline", "include_paths", "library_paths"])
def test_signatures_are_torchs(name):
    def positional(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(it.name, it.default) for it in parameters if it.kind != it.KEYWORD_ONLY]

    assert positional(drop_in) == positional(original)


def test_other_names_are_torchs_own():
    assert set(original.__all__) <= set(drop_in.__all__)
    assert all(hasattr(drop_in, name) for name in drop_in.__all__)
    for name in "SyclExtension", "_is_cuda_file", "COMMON_NVCC_FLAGS", "IS_HIP_EXTENSION":
        assert getattr(drop_in, name) is getattr(original, name)
    assert not hasattr(drop_in, "no_such_name")


def test_answers_agree_with_torchs(monkeypatch, tmp_path):
    monkeypatch.setattr(original, "CUDA_HOME", str(wheel_toolkit()))
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "Ampere;9.0a 12.0+PTX")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    questions = [
        lambda module: module.get_cxx_compiler(),
        lambda module: module.get_default_build_root(),
        lambda module: module._get_build_directory("name", False),
        lambda module: module._get_cuda_arch_flags(),
        lambda module: (module.include_paths(), module.library_paths()),
        lambda module: (module.include_paths("cuda"), module.library_paths("cuda")),
        lambda module: (module.include_paths("cuda", False), module.library_paths("cuda", False)),
    ]
    assert [ask(drop_in) for ask in questions] == [ask(original) for ask in questions]
    monkeypatch.delenv("TORCH_EXTENSIONS_DIR")
    folder = drop_in._get_build_directory("name", False)
    assert os.path.isdir(folder) and folder == original._get_build_directory("name", False)
    assert drop_in.include_paths(cuda=True) == original.include_paths("cuda")
    assert drop_in.check_compiler_abi_compatibility("g++") is True


def test_a_load_leaves_torchs_loader_unimported(tmp_path):
    source = write(tmp_path / "main.cpp", module_text(1))
    code = f"""if True:
        import sys
        from ferrule.torch import load, CUDA_HOME
        load("tiny", {str(source)!r})
        import tiny
        print(tiny.value(), CUDA_HOME, {{"setuptools", {original.__name__!r}}} & set(sys.modules))
    """
    assert run_python(code) == f"1 {wheel_toolkit()} set()"


def test_flags_are_split_as_by_a_shell():
    flags = ["-O0 -DA=1", "-DB=2\n", '-DTEXT=\\"abc\\"', "'-DC=1 + 2'"]
    assert inline("#define VALUE (A + B + C + sizeof TEXT)", extra_cflags=flags).value() == 10


def test_c_files_are_cpp_and_paths_may_be_paths(tmp_path):
    source = write(tmp_path / "main.c", module_text('#include "a.h"'))
    header = write(tmp_path / "include/a.h", "#define VALUE sizeof('a')")
    assert drop_in.load("tiny", source, extra_include_paths=[header.parent]).value() == 1


def test_objective_cpp_is_left_to_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", need_program("clang++-19"))
    source = write(tmp_path / "main.mm", module_text("#define VALUE __OBJC__"))
    assert drop_in.load("tiny", source, ["-fno-exceptions"]).value() == 1


def test_the_callers_lists_are_left_alone():
    sources, flags = [module_text(1)], ["-lm"]
    drop_in.load_inline("tiny", sources, extra_ldflags=flags, no_implicit_headers=True)
    assert (sources, flags) == ([module_text(1)], ["-lm"])


def test_the_build_folder_shows_the_result_and_is_the_callers(tmp_path, monkeypatch, capsys):
    folder = Path(drop_in._get_build_directory("tiny", False))
    write(folder / "value.h", "#define VALUE 1")
    module = inline('#include "value.h"')
    assert module.value() == 1
    assert (folder / "tiny.so").read_bytes() == Path(module.__file__).read_bytes()
    assert (folder / "main.cpp").read_text() == module_text()
    assert drop_in._import_module_from_library("tiny", folder, True) is module

    write(folder / "value.h", "#define VALUE 2")
    assert inline('#include "value.h"').value() == 2
    assert drop_in._import_module_from_library("tiny", folder, True).value() == 2

    elsewhere = write(tmp_path / "elsewhere/value.h", "#define VALUE 1").parent
    assert inline('#include "value.h"', build_directory=elsewhere, verbose=True) is module
    assert "is cached" in capsys.readouterr().err and (elsewhere / "tiny.so").exists()


def test_relative_flags_and_origin_mean_the_build_folder(tmp_path):
    folder = tmp_path / "build"
    source = write(folder / "near.c", "int near = 6;")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libnear.so"], check=True)
    flags = ["-L. -lnear", "-Wl,-rpath,'$$ORIGIN'"]
    prelude = "extern int near;\n#define VALUE near"
    assert inline(prelude, extra_ldflags=flags, build_directory=str(folder)).value() == 6


def test_a_standalone_program(tmp_path):
    text = """
        #include <c10/core/DeviceType.h>
        #include <cstdio>
        int main() { std::puts(c10::DeviceTypeName(c10::kCPU).c_str()); }
    """
    source = write(tmp_path / "main.cpp", text)
    program = drop_in.load("a-program", source, is_python_module=False, is_standalone=True)
    assert program == os.path.join(drop_in._get_build_directory("a-program", False), "a-program")
    assert subprocess.check_output([program]) == b"CPU\n"


@pytest.mark.parametrize("sycl", [[], [None]], ids=["torch-2.4", "torch-2.16"])
def test_jit_compile_in_both_forms(tmp_path, sycl):
    source = write(tmp_path / "main.cpp", module_text(""))
    start = ["tiny", [source], ["-DVALUE=8"], None, *sycl, None, None, str(tmp_path), False, None]
    assert drop_in._jit_compile(*start, *sycl, True, False).value() == 8
    path = drop_in._jit_compile(*start, *sycl, is_python_module=False, is_standalone=False)
    assert path == str(tmp_path / "tiny.so")


def test_each_version_of_a_library_or_program_has_a_path_of_its_own(tmp_path):
    def load(value, **options):
        source = write(tmp_path / "main.cpp", f"int main() {{ return {value}; }}")
        return drop_in.load("edited", source, is_python_module=False, **options)

    libraries = [load(value) for value in (1, 2, 1)]
    assert [ctypes.CDLL(path).main() for path in libraries] == [1, 2, 1]
    assert [Path(path).name for path in libraries] == ["edited.so", "edited_v1.so", "edited.so"]
    programs = [load(value, is_standalone=True) for value in (1, 2, 1)]
    assert [subprocess.call([path]) for path in programs] == [1, 2, 1]
    os.chmod(programs[0], 0o644)
    assert subprocess.call([load(1, is_standalone=True)]) == 1


def test_a_short_library_in_the_build_folder_is_refused(tmp_path):
    whole = Path(inline(1).__file__).read_bytes()
    write(tmp_path / "tiny.so", whole[:5000])
    with pytest.raises(ferrule.LoadError, match="cut short, at 5000 bytes"):
        drop_in._import_module_from_library("tiny", tmp_path, True)


@pytest.mark.exhaustive
def test_a_second_environment_with_the_same_torch_compiles_nothing(tmp_path):
    second = second_torch(tmp_path / "site") / "torch"
    prelude = "#include <c10/core/DeviceType.h>\n#define VALUE int(c10::kCUDA)"
    source = str(write(tmp_path / "main.cpp", module_text(prelude)))
    code = f"""
        import torch, ferrule
        print(torch._C.__file__, ferrule.build("tiny", {source!r}, deps="torch").cached)
    """
    assert drop_in.load("tiny", source).value() == 1
    found, cached = run_python(code, env={**os.environ, "PYTHONPATH": str(second.parent)}).split()
    assert Path(found).parent == second and cached == "True"


def test_errors_are_of_torchs_kinds(tmp_path):
    with pytest.raises(RuntimeError, match=r"^Error building extension 'tiny': .*deliberate"):
        inline("#error deliberate")
    for is_python_module in True, False:
        with pytest.raises(ImportError, match="undefined symbol"):
            inline("extern int absent;\n#define VALUE absent", is_python_module=is_python_module)
    with pytest.raises(ValueError, match="is_standalone"):
        drop_in.load("tiny", "main.cpp", is_standalone=True)
    with pytest.raises(ValueError, match="with_cuda"):
        inline(1, cuda_sources="int a;", with_cuda=False)
    with pytest.raises(ValueError, match="must be a list or a dict"):
        inline(1, functions=1)


def test_sglangs_wrapper_repairs_a_short_library(tmp_path):
    source = str(write(tmp_path / "main.cpp", module_text(4)))
    library = Path(drop_in.load("tiny", source, is_python_module=False))
    stored = next((tmp_path / "cache").rglob("tiny.so"))
    # This process has the old file mapped, so that one must stay whole.
    stored.unlink()
    stored.write_bytes(library.read_bytes()[:5000])
    call = f"load_extension_with_recovery('tiny', [{source!r}])"
    assert run_python(f"from ferrule.torch import *; print({call}.value())") == "4"


@pytest.mark.parametrize("patched", [original, drop_in], ids=["on-torch", "on-ferrule"])
def test_a_replaced_ninja_writer_is_obeyed(patched, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    write_ninja_file, name = patched._write_ninja_file, f"by_{patched.__name__.partition('.')[0]}"

    def with_value(**arguments):
        write_ninja_file(**{**arguments, "cflags": [*arguments["cflags"], "-DVALUE=9"]})

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="has been replaced"):
        patch.setattr(patched, "_write_ninja_file", with_value)
        assert inline("", name).value() == 9
    assert original._write_ninja_file is write_ninja_file
    assert inline(1).value() == 1


def test_a_replaced_build_folder_is_obeyed_but_ferrules_own_is_no_replacement(monkeypatch):
    monkeypatch.setattr(original, "_get_build_directory", drop_in._get_build_directory)
    assert inline(1).value() == 1
    monkeypatch.setattr(original, "_get_build_directory", lambda name, verbose: "elsewhere")
    monkeypatch.setattr(original, "load_inline", drop_in.load_inline)
    with pytest.raises(ferrule.BuildError, match="`_get_build_directory` has been replaced"):
        inline(1)


def test_torch_does_not_take_ferrules_library_for_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    source = str(write(tmp_path / "main.cpp", module_text("")))
    call = f"load('tiny', [{source!r}], ['-DVALUE=1'])"
    code = f"from {original.__name__} import load; print({call}.value())"
    assert run_python(code) == "1"
    assert drop_in.load("tiny", source, ["-DVALUE=2"]).value() == 2
    assert run_python(code) == "1"


def test_dots_in_paths_cancel_links_as_in_torch(tmp_path):
    write(tmp_path / "main.cpp", module_text(1))
    (tmp_path / "link").symlink_to("/usr/include")
    assert drop_in.load("tiny", "link/../main.cpp").value() == 1


def test_sycl_is_handed_to_torch(monkeypatch):
    monkeypatch.setattr(original, "load", lambda name, sources, **_: f"torch got {sources}")
    with pytest.warns(UserWarning, match="uses SYCL"):
        assert drop_in.load("tiny", "a.sycl") == "torch got ['a.sycl']"


class TestToolkitChoice:
    @pytest.fixture(autouse=True)
    def architectures(self, monkeypatch):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")

    @staticmethod
    def toolkit(home, version):
        write(home / "include/cuda_runtime_api.h", f"#define CUDART_VERSION {version}\n")
        script(home / "bin/nvcc", f'echo "error: this is {version}"; exit 1')
        return home

    def test_the_one_that_matches_torch_wins(self, tmp_path, monkeypatch):
        monkeypatch.setenv("CONDA_PREFIX", str(self.toolkit(tmp_path / "conda", 12010)))
        monkeypatch.setenv("PATH", f"{self.toolkit(tmp_path / 'path', 12040)}/bin:/usr/bin:/bin")
        for version, home in [
            ("13.2", wheel_toolkit()),
            ("12.4", tmp_path / "path"),
            ("12.1", tmp_path / "conda"),
            ("12.99", tmp_path / "conda"),
        ]:
            monkeypatch.setattr(torch.version, "cuda", version)
            assert str(home) == drop_in.CUDA_HOME

    def test_another_major_version_is_an_error(self, tmp_path, monkeypatch):
        monkeypatch.setenv("CUDA_HOME", str(self.toolkit(tmp_path, 12040)))
        with pytest.raises(OSError, match=r"is CUDA 12\.4, but torch was built with CUDA 13\.2"):
            inline(1, cuda_sources="int a;")

    @pytest.mark.parametrize("module", [original, drop_in], ids=["on-torch", "on-ferrule"])
    def test_an_assigned_home_is_used_and_a_minor_mismatch_told(
        self, tmp_path, monkeypatch, module
    ):
        monkeypatch.setitem(vars(module), "CUDA_HOME", str(self.toolkit(tmp_path, 13000)))
        failing = pytest.raises(ferrule.BuildError, match="this is 13000")
        with failing, pytest.warns(UserWarning, match=r"using CUDA 13\.0"):
            inline(1, cuda_sources="int a;")

    def test_with_none_the_hint_names_what_to_install(self, monkeypatch):
        monkeypatch.setattr(torch.version, "cuda", "14.1")
        with pytest.raises(ferrule.ToolchainError, match=r"pip install 'cuda-toolkit.*==14\.1"):
            inline(1, cuda_sources="int a;")

    def test_pytorch_nvcc_takes_nvccs_place(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PYTORCH_NVCC", f"{self.toolkit(tmp_path, 7)}/bin/nvcc --flag")
        with pytest.raises(ferrule.BuildError, match="this is 7"):
            inline(1, cuda_sources="int a;")

    def test_torch_is_asked_for_the_gpus(self, monkeypatch):
        monkeypatch.delenv("TORCH_CUDA_ARCH_LIST")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.setattr(torch.cuda, "get_device_capability", [(9, 0), (8, 0)].__getitem__)
        assert drop_in._get_cuda_arch_flags() == original._get_cuda_arch_flags() != []

"""`ferrule.triton`, and `ferrule.install`."""

import inspect
import os
import sysconfig
from pathlib import Path

import pytest

import ferrule
import ferrule.triton as ours
from support import (
    ask_ferrule,
    driver_stub,
    module_text,
    need_package,
    need_program,
    only_on_path,
    run,
    run_python,
    script,
    write,
)

theirs = need_package("triton.runtime.build")
knobs = need_package("triton.knobs")
USES_DRIVER = "#include <cuda.h>\n#define VALUE (cuInit(0) == CUDA_ERROR_STUB_LIBRARY)"


def test_the_signatures_are_tritons():
    for name in [name for name in ours.__all__ if name.startswith("compile")] + ["_build"]:
        names = [list(inspect.signature(getattr(it, name)).parameters) for it in (ours, theirs)]
        assert names[0] == names[1]
    assert ours.platform_key() == theirs.platform_key()


def test_headers_count_and_the_file_is_stable(project, compiler):
    def load():
        folders = [project.root / "include", None]
        return ours.compile_module_from_src(module_text(), "tiny", include_dirs=folders)

    first = load()
    assert (first.value(), load().__file__) == (1, first.__file__)
    assert first.__file__.endswith(f"tiny{sysconfig.get_config_var('EXT_SUFFIX')}")
    project.header(2)
    assert load().value() == 2


@pytest.mark.parametrize(
    "language, suffix, macro, expected",
    [("c", ".c", "__STDC_VERSION__", 201112), ("c++", ".cxx", "__cplusplus", 201703)],
)
def test_languages(tmp_path, language, suffix, macro, expected):
    text = module_text(f"#define VALUE {macro} * __OPTIMIZE__")
    assert ours.compile_module_from_src(text, "tiny", language=language).value() == expected
    file = write(tmp_path / f"launcher{suffix}", text)
    module = ours.compile_module_from_file(file, "tiny")
    assert (module.value(), ours.compile_so_from_file(file, "tiny")) == (expected, module.__file__)


def test_unknown_languages():
    with pytest.raises(ValueError, match="'rust'"):
        ours.compile_so_from_src("", "tiny", language="rust")
    with pytest.raises(ValueError, match=r"the language of `a\.rs` is unknown"):
        ours.compile_so_from_file("a.rs", "tiny")


def test_exact_library_names_and_flags_for_each_step(tmp_path, compiler):
    run("cc", "-fPIC", "-c", write(tmp_path / "a.c", "int a = 1;"))
    run("ar", "rcs", "liba.a", "a.o")
    run("cc", "-shared", "-fPIC", write(tmp_path / "b.c", "int b = 20;"), "-o", "libb.so.1")
    source = module_text("extern int a, b, c;\n#define VALUE a + b + c + D")
    flags = [
        "-Werror",
        "-D",
        "D=4000",
        f"-Wl,-rpath,{tmp_path}",
        "-lm",
        str(write(tmp_path / "c.c", "int c = 300;")),
    ]
    module = ours.compile_module_from_src(
        source, "tiny", [tmp_path], None, ["liba.a", "libb.so.1"], flags
    )
    assert module.value() == 4321


def test_build_in_a_new_folder_each_time_compiles_once(tmp_path, spy):
    for name in "one", "two":
        source = write(tmp_path / name / "main.c", module_text("#include <beside.h>"))
        write(tmp_path / name / "beside.h", "#define VALUE 6")
        library = ours._build("tiny", str(source), str(source.parent), [], [], [], [])
        assert Path(library).parent == source.parent
        assert theirs._load_module_from_path("tiny", library).value() == 6
    assert len(spy.started()) == 1


def test_the_old_form_adds_the_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_stub(tmp_path / "driver")))
    assert (ours.libcuda_dirs(), ours.is_hip()) == ([str(tmp_path / "driver")], False)
    ours._build("tiny", write(tmp_path / "main.c", module_text(USES_DRIVER)), tmp_path)
    assert run_python("import tiny; print(tiny.value())") == "1"


def test_the_old_form_on_rocm(tmp_path, monkeypatch):
    need_program("hipcc")
    monkeypatch.setattr("torch.version.hip", "5.2")
    source = module_text("#include <hip/hip_runtime_api.h>\n#define VALUE !!hipGetErrorName(0)")
    ours._build("tiny", write(tmp_path / "main.c", source), tmp_path)
    assert (ours.rocm_path_dir(), run_python("import tiny; print(tiny.value())")) == ("/usr", "1")


def test_a_missing_driver_says_what_to_do(monkeypatch):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has a driver; run on a machine without NVIDIA's driver")
    with pytest.raises(
        ferrule.ToolchainError, match=r"libcuda\.so\.1, was not found\nhint: install"
    ):
        ours.libcuda_dirs()


def test_tritons_knobs(tmp_path, monkeypatch):
    write(tmp_path / "backend/value.h", "#define VALUE 8")
    monkeypatch.setenv("TRITON_CUDART_PATH", str(tmp_path / "backend"))
    assert ours.compile_module_from_src(module_text(), "tiny").value() == 8

    def impl(name, source, folder, library_dirs, include_dirs, libraries):
        python = sysconfig.get_path("include")
        run("cc", "-shared", "-fPIC", "-DVALUE=5", f"-I{python}", source, "-o", f"{folder}/x.so")
        return f"{folder}/x.so"

    monkeypatch.setattr(knobs.build, "impl", impl)
    modules = [ours.compile_module_from_src(module_text(""), "tiny") for _ in range(2)]
    assert (modules[0].value(), modules[0].__file__) == (5, modules[1].__file__)


def test_the_order_of_compilers(tmp_path, monkeypatch):
    """Those of Windows are stand-ins, which mark the code and call gcc."""
    gcc, describe = need_program("gcc"), ferrule._host.describe
    only_on_path(monkeypatch, tmp_path / "bin", "as", "ld")
    packages = {name: [str(tmp_path / name)] for name in ["triton", "_rocm_sdk_core"]}
    host = {**describe([]), "platform": "win32", "packages": packages}
    monkeypatch.setattr(ferrule._host, "describe", lambda _: host)
    monkeypatch.setenv("VCToolsInstallDir", str(tmp_path / "vc"))
    places = ["bin/clang", "bin/gcc", "bin/cl", "triton/runtime/tcc/tcc", "vc/bin/Hostx64/x64/cl"]
    for rank, place in enumerate([*places, "_rocm_sdk_core/lib/llvm/bin/clang-cl"]):
        script(tmp_path / place, f'exec {gcc} -DVALUE={rank} "$@"')
        assert ours.compile_module_from_src(module_text(""), "tiny").value() == rank


INSTALL = "import ferrule; ferrule.install(); ferrule.install()"


@pytest.mark.parametrize("order", ["{install}\n{imports}", "{imports}\n{install}"])
def test_tritons_own_driver_builds_through_ferrule(tmp_path, monkeypatch, order):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver_stub(tmp_path / "driver")))
    imports = "from triton.backends.nvidia import driver"
    code = order.format(install=INSTALL, imports=imports)
    library = run_python(f"{code}\nprint(driver.CudaUtils().load_binary.__self__.__file__)")
    assert [entry["path"] for entry in ask_ferrule("cache", "list")["extensions"]] == [library]
    assert not (tmp_path / "triton").exists()


@pytest.mark.parametrize("order", ["{install}\n{imports}", "{imports}\n{install}"])
def test_torchs_own_loader_builds_through_ferrule(tmp_path, cache, order):
    need_package("torch")
    imports = "from torch.utils.cpp_extension import load\nkept = [load]"
    write(tmp_path / "main.cpp", module_text(3))
    code = order.format(install=INSTALL, imports=imports)
    show = "for it in load, kept[0]: print(it('tiny', ['main.cpp']).__file__)"
    first, second = run_python(f"{code}\n{show}").split()
    assert first == second and first.startswith(str(cache))


def test_install_imports_neither():
    assert (
        run_python(f"{INSTALL}; import sys; print({{'torch', 'triton'}} & set(sys.modules))")
        == "set()"
    )


def test_after_install_a_replaced_hook_still_gets_torchs_build(tmp_path, monkeypatch):
    need_package("torch")
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
    write(tmp_path / "main.cpp", module_text(3))
    code = """
        import torch.utils.cpp_extension as loader
        write = loader._write_ninja_file
        loader._write_ninja_file = lambda **arguments: write(**arguments)
        print(loader.load("tiny", ["main.cpp"]).value())
    """
    assert run_python(f"\n        {INSTALL}{code}") == "3"
    assert (tmp_path / "torch_extensions/tiny/build.ninja").exists()

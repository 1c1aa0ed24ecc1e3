"""`BuildExtension` and its kinds of extension, with sources that leave torch's headers out."""

import importlib
import os
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from support import (
    commands_in,
    device_code,
    module_text,
    need_package,
    need_program,
    run,
    run_python,
    wheel_toolkit,
    write,
)

drop_in = need_package("ferrule.torch")
setuptools = need_package("setuptools")
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def setup(*extensions, command="build_ext --inplace", builder=None):
    write(Path("pkg/__init__.py"))
    setuptools.setup(
        name="pkg",
        packages=["pkg"],
        ext_modules=list(extensions),
        cmdclass={"build_ext": builder or drop_in.BuildExtension},
        script_name="setup.py",
        script_args=command.split(),
    )


def tiny(name="tiny", prelude=1, kind=None, more=(), **options):
    write(Path(f"{name}.cpp"), module_text(prelude, name))
    return (kind or drop_in.CppExtension)(f"pkg.{name}", [f"{name}.cpp", *more], **options)


def value(name="tiny", first=""):
    return int(run_python(f"{first}\nimport pkg.{name}; print(pkg.{name}.value())"))


def test_c_cpp_and_cuda_with_their_own_flags(monkeypatch):
    wheel_toolkit()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    write(Path("plain.c"), "int class = HOST + ALL; int c(void) { return class; }")
    write(Path("kernel.cu"), "__global__ void k() {}\nint cuda = DEVICE + ALL;")
    extension = tiny(
        prelude='extern "C" int c();\nextern int cuda;\n#define VALUE c() * 100 + cuda',
        kind=drop_in.CUDAExtension,
        more=["plain.c", "kernel.cu"],
        define_macros=[("ALL", "1")],
        extra_compile_args={"cxx": ["-DHOST=10"], "nvcc": ["-DDEVICE=20"]},
    )
    setup(extension)
    assert value(first="import torch") == 1121
    assert device_code(f"pkg/tiny{SUFFIX}") == {"sm_90"}


def test_hip(monkeypatch):
    need_program("hipcc")
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx90a")
    write(Path("kernel.hip"), "#include <hip/hip_runtime.h>\n__global__ void k() {}")
    setup(tiny(kind=setuptools.Extension, more=["kernel.hip"]))
    assert value() == 1 and b"gfx90a" in Path(f"pkg/tiny{SUFFIX}").read_bytes()


def test_the_flags_are_torchs(monkeypatch, capfd, caplog):
    original = need_package("torch.utils.cpp_extension")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    options = {"extra_compile_args": ["-O1"], "define_macros": [("A", None)], "libraries": ["m"]}

    def commands(module, verbosity):
        extension = tiny(kind=module.CppExtension, **{key: [*it] for key, it in options.items()})
        setup(extension, command=f"{verbosity} build_ext", builder=module.BuildExtension)
        lines = "\n".join([*capfd.readouterr(), *caplog.messages])
        # An earlier test may have put the launcher before the compiler in ninja's commands.
        lines = re.sub(r"\] (\S+ )*?c\+\+ ", "\n/c++ ", lines).replace("\ng++", "\n/g++")
        starts = "-D", "-I", "-O", "-std", "-l", "-L", "-W", "-g", "-fPIC", "-shared"
        return [{it for it in line if it.startswith(starts)} for line in commands_in(lines)]

    ours = commands(drop_in, "-vv")
    theirs = commands(original, "-v")
    assert len(ours) == len(theirs) == 2
    assert [one ^ other for one, other in zip(ours, theirs)] == [set(), set()]


def test_an_edit_to_a_header_is_seen_in_place():
    for number in 1, 2:
        header = write(Path("include/value.h"), f"#define VALUE {number}")
        os.utime(header, (0, 0))
        setup(tiny(prelude="#include <value.h>", include_dirs=["include"]))
        assert value(first="import torch") == number


def test_options_and_subclasses():
    class Builder(drop_in.BuildExtension.with_options(no_python_abi_suffix=True, use_ninja=False)):
        def build_extensions(self):
            self.compiler.compile([str(write(Path("feature.c")))], output_dir="probe")
            self.compiler.compiler_so.append("-DFIRST=20")
            super().build_extensions()

        def build_extension(self, extension):
            extension.extra_compile_args.append("-DSECOND=3")
            super().build_extension(extension)
            assert os.path.exists(self.get_ext_fullpath(extension.name))

    setup(tiny(prelude="#define VALUE FIRST + SECOND"), builder=Builder)
    assert Path("pkg/tiny.so").exists() and Path("probe/feature.o").exists()
    assert value(first="import torch") == 23


def test_the_limited_api():
    setup(tiny(prelude="#define VALUE Py_LIMITED_API", py_limited_api=True))
    assert "libtorch_python" not in run("readelf", "-d", "pkg/tiny.abi3.so")
    assert value(first="import torch") == 0x030A0000


def test_dlink(monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    far = write(Path("far.cu"), "__device__ int far() { return 1; }")
    run(wheel_toolkit() / "bin/nvcc", "-arch=sm_90", "-dc", "-Xcompiler=-fPIC", far)
    run("ar", "rcs", "libfar.a", "far.o")
    write(Path("k.cu"), "extern __device__ int far();\n__global__ void k(int *p) { *p = far(); }")
    options = {"library_dirs": ["."], "libraries": ["far"], "extra_compile_args": {"nvcc": ["-dc"]}}
    setup(tiny(kind=drop_in.CUDAExtension, more=["k.cu"], dlink_libraries=["far"], **options))
    assert value(first="import torch") == 1


@pytest.mark.parametrize("jobs", [1, 2])
def test_extensions_build_side_by_side_within_one_limit(tmp_path, monkeypatch, spy, jobs):
    monkeypatch.setenv("MAX_JOBS", str(jobs))
    slow = "#include <Python.h>\nint v;"
    names = "abcd"
    setup(*(setuptools.Extension(it, [str(write(Path(f"{it}.c"), slow))]) for it in names))
    assert (len(spy.started()), spy.most_at_once()) == (4, jobs)


def test_a_failure_is_an_error_unless_the_extension_is_optional():
    setup(tiny("broken", "#error no", optional=True), tiny())
    assert value(first="import torch") == 1
    with pytest.raises(SystemExit, match=r"Error building extension 'pkg\.broken': .*#error no"):
        setup(tiny("broken", "#error no"), tiny())


def test_a_wheel_is_reused_from_another_folder_and_stands_alone(
    tmp_path, cache, monkeypatch, capsys
):
    wheel_toolkit()
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    for folder in tmp_path / "pip-install-one", tmp_path / "pip-install-two":
        monkeypatch.chdir(
            write(folder / "k.cu", "const char *f = __FILE__; __global__ void k() {}").parent
        )
        flags = {"nvcc": ["-g", "-lineinfo"]}
        extension = tiny(kind=drop_in.CUDAExtension, more=["k.cu"], extra_compile_args=flags)
        setup(extension, command="bdist_wheel")
    assert capsys.readouterr().out.count("ferrule: 'pkg.tiny' is cached") == 1
    (wheel,) = Path("dist").iterdir()
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    monkeypatch.chdir(tmp_path / "site")
    assert os.fsencode(cache) not in Path(f"pkg/tiny{SUFFIX}").read_bytes()
    shutil.rmtree(cache)
    assert value(first="import sys, torch; sys.modules['ferrule'] = None") == 1


def test_a_hit_repeats_the_warnings(capsys):
    for is_cached in False, True:
        setup(tiny(prelude="#warning old\n#define VALUE 1"), command="-v build_ext --inplace")
        output, errors = capsys.readouterr()
        assert ("'pkg.tiny' is cached" in output) == is_cached
        assert "warning: #warning old" in output + errors


def test_an_editable_install(tmp_path):
    write(Path("project/pkg/__init__.py"))
    write(Path("project/tiny.cpp"), module_text(4))
    write(
        Path("project/setup.py"),
        """from setuptools import Extension, setup
from ferrule.wheels import BuildExtension
setup(name="pkg", packages=["pkg"], ext_modules=[Extension("pkg.tiny", ["tiny.cpp"])],
      cmdclass={"build_ext": BuildExtension})""",
    )
    pip = sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"
    run(*pip, "--prefix", tmp_path / "prefix", "--editable", "project")
    (site,) = tmp_path.glob("prefix/lib/*/site-packages")
    assert value(first=f"import site; site.addsitedir({str(site)!r})") == 4


def test_a_replaced_hook_gets_torchs_own_build(monkeypatch):
    original = importlib.import_module("torch.utils.cpp_extension")
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    own = original._write_ninja_file

    def hook(**options):
        own(**{**options, "post_cflags": [*options["post_cflags"], "-DVALUE=7"]})

    monkeypatch.setattr(original, "_write_ninja_file", hook)
    with pytest.warns(UserWarning, match="`_write_ninja_file` has been replaced"):
        setup(tiny(prelude=""))
    assert value(first="import torch") == 7
